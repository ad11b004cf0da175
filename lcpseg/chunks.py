"""A batch of consecutive points, and the limits on its size."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

CHUNK_POINTS = 500_000
CHUNK_BYTES = 64 << 20  # wide records reduce the number of points per chunk


def get_chunk_size(record_length: int) -> int:
    return max(1, min(CHUNK_POINTS, CHUNK_BYTES // record_length))


@dataclass(frozen=True)
class PointChunk:
    """Consecutive points. Coordinates are in metres; a field that the file lacks is None."""

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    z: NDArray[np.float64]
    return_number: Bytes | None = None
    number_of_returns: Bytes | None = None
    classification: Bytes | None = None
    withheld: NDArray[np.bool_] | None = None
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)  # the requested fields, unconverted

    def __len__(self) -> int:
        return len(self.x)

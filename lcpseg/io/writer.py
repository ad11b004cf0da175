"""The interface of every writer, whether it copies a scan in its own format or converts it."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

import numpy as np

from lcpseg.io.fields import COLOURS
from lcpseg.io.output import OutputPlan


class Column(Protocol):
    """One value per point, in file order. It may be on disk, so read it once, in ascending slices."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass
class ColumnCursor:
    """Reads the values of `plan.fields` in consecutive batches."""

    plan: OutputPlan
    labels: Column
    extras: Sequence[Column]  # one for each of `plan.extras`
    # Called with the highest label of each batch: a separate pass could read the labels from disk twice.
    validate_code: Callable[[int], None]
    position: int = 0

    def read_batch(self, count: int) -> dict[str, np.ndarray]:
        """Return the next `count` values of each field, by name."""
        rows = slice(self.position, self.position + count)
        self.position += count
        labels = self.labels[rows]
        if labels.dtype != np.uint8 or labels.ndim != 1:
            raise TypeError(f"labels must be a vector of uint8, not {labels.dtype} of shape {labels.shape}")
        self.validate_code(int(labels.max(initial=0)))
        values = {self.plan.label.name: labels}
        for name, column in zip(self.plan.extras, self.extras, strict=True):
            values[name] = np.asarray(column[rows], np.float32)
        if self.plan.palette is not None:
            values |= {name: self.plan.palette[:, index][labels] for index, name in enumerate(COLOURS)}
        return values


# Writes a complete file to a seekable stream, and yields the number of points in each batch.
# Creating a writer raises OutputError for anything that would prevent the write.
ScanWriter = Callable[[BinaryIO, ColumnCursor], Iterator[int]]


def decode_provenance(data: bytes) -> dict[str, Any]:
    """Return the JSON object in `data`, or {} if it is missing or corrupt."""
    try:
        provenance = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return provenance if isinstance(provenance, dict) else {}

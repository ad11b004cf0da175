"""The statistics of a labelled tile, which `inference` computes and the provenance record stores."""

from dataclasses import dataclass, field
from typing import NamedTuple

from lcpseg.boxes import Box


class UncertainRegion(NamedTuple):
    """A square's mean confidence, and the coordinates of its least confident point."""

    confidence: float
    x: float
    y: float
    z: float


@dataclass(frozen=True)
class TileStatistics:
    points: int = 0
    classes: dict[int, int] = field(default_factory=dict)  # point count by output code
    kept: int = 0  # points whose existing class was protected
    replaced: int = 0  # points that had a class other than 0 or 1, and now have another
    not_finite: int = 0  # points with non-finite coordinates, which are copied unchanged
    bounds: Box | None = None
    confidence: float | None = None  # the mean of a sample
    doubts: list[UncertainRegion] = field(default_factory=list)  # least confident first, in the file's units
    neighbours: int = 0  # context tiles that were read

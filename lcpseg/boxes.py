"""Axis-aligned bounding boxes, and a search for those that intersect a rectangle."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


class Box(NamedTuple):
    """The corners in metres: x, y and optionally z."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def union(cls, boxes: Iterable["Box"]) -> "Box":
        lows, highs = zip(*boxes, strict=True)
        return cls(tuple(map(min, zip(*lows, strict=True))), tuple(map(max, zip(*highs, strict=True))))

    def get_size(self, axis: int) -> float:
        return self.high[axis] - self.low[axis]

    def get_centre(self, axis: int) -> float:
        return (self.low[axis] + self.high[axis]) / 2

    @property
    def long_axis(self) -> int:
        return int(self.get_size(1) > self.get_size(0))

    @property
    def length(self) -> float:
        return self.get_size(self.long_axis)

    @property
    def area(self) -> float:
        return self.get_size(0) * self.get_size(1)

    def expand(self, margin: float) -> "Box":
        return Box(tuple(value - margin for value in self.low), tuple(value + margin for value in self.high))

    def intersect(self, other: "Box") -> "Box":
        return Box(tuple(map(max, self.low, other.low)), tuple(map(min, self.high, other.high)))

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (x >= self.low[0]) & (x <= self.high[0]) & (y >= self.low[1]) & (y <= self.high[1])


class SortedBoxes:
    """A spatial index: `boxes` sorted along the axis that spreads them most, so a query tests few."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        corners = np.array([(*box.low[:2], *box.high[:2]) for box in boxes]).reshape(-1, 2, 2)
        max_sizes = (corners[:, 1] - corners[:, 0]).max(axis=0, initial=1e-9)
        self._axis = int(np.argmax(np.ptp(corners[:, 0], axis=0) / max_sizes)) if boxes else 0
        self._max_size = max_sizes[self._axis] + 1e-6
        self._indices = np.argsort(corners[:, 0, self._axis], kind="stable")
        self._low, self._high = np.ascontiguousarray(corners[self._indices].transpose(1, 2, 0))

    def find_intersecting(self, box: Box) -> np.ndarray:
        """Return the indices in `boxes` of those that intersect `box` horizontally."""
        axis, other = self._axis, 1 - self._axis
        start, stop = self._low[axis].searchsorted((box.low[axis] - self._max_size, box.high[axis]), "right")
        low, high = self._low[:, start:stop], self._high[:, start:stop]
        overlaps_other_axis = (high[other] >= box.low[other]) & (low[other] <= box.high[other])
        return self._indices[start:stop][overlaps_other_axis & (high[axis] >= box.low[axis])]

"""Points with one value each, sampling and caching of a stream of them, and robust extent estimates."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lcpseg.chunks import PointChunk
from lcpseg.io import Scan

DEFAULT_SAMPLE_SIZE = 200_000  # enough to measure extent and density
MAX_COORDINATE = 1e12  # a larger one is corrupt, and would overflow later arithmetic
_POINTS_PER_CELL = 5  # more would overestimate the area at the edges, and fewer leave cells empty by chance
MAX_CACHE_BYTES = 256_000_000  # about 20 M points


@dataclass(frozen=True)
class ScalarCloud:
    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    values: np.ndarray  # class codes or any numbers

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: np.ndarray | slice) -> "ScalarCloud":
        return ScalarCloud(*(column[rows] for column in vars(self).values()))

    @classmethod
    def from_chunk(cls, chunk: PointChunk, values: np.ndarray) -> "ScalarCloud":
        return cls(chunk.x, chunk.y, chunk.z, values)

    @classmethod
    def concatenate(cls, clouds: Sequence["ScalarCloud"]) -> "ScalarCloud":
        if not clouds:
            return cls(*np.empty((4, 0)))
        return cls(*map(np.concatenate, zip(*(vars(cloud).values() for cloud in clouds), strict=True)))

    @property
    def xyz(self) -> np.ndarray:
        return np.column_stack([self.x, self.y, self.z]).astype(np.float64, copy=False)

    def select_finite(self) -> "ScalarCloud":
        mask = np.logical_and.reduce([abs(axis) < MAX_COORDINATE for axis in (self.x, self.y, self.z)])
        return self if mask.all() else self[mask]

    def to_metres(self, scan: Scan) -> "ScalarCloud":
        """Convert the coordinates from the units of `scan`."""
        return self.from_chunk(scan.convert_to_metres(PointChunk(self.x, self.y, self.z)), self.values)


class ReservoirSampler:
    """A deterministic uniform sample of up to `capacity` of the added points."""

    def __init__(self, capacity: int = DEFAULT_SAMPLE_SIZE) -> None:
        self.capacity, self.added_count, self._size = capacity, 0, 0
        # Each point gets a random key from 0 to 1, and the points with the lowest keys are kept.
        self._rng, self._max_key = np.random.default_rng(0), 1.0
        self._keys: list[np.ndarray] = []
        self._clouds: list[ScalarCloud] = []

    def add_points(self, points: ScalarCloud) -> None:
        self.added_count += len(points)
        keys = self._rng.random(len(points))
        rows = np.flatnonzero(keys <= self._max_key)
        self._keys.append(keys[rows])
        self._clouds.append(points[rows])
        self._size += len(rows)
        if self._size > 1.5 * self.capacity:
            self._trim()

    def get_sample(self) -> ScalarCloud:
        if self._size > self.capacity:
            self._trim()
        return ScalarCloud.concatenate(self._clouds)

    def _trim(self) -> None:
        keys, points = np.concatenate(self._keys), ScalarCloud.concatenate(self._clouds)
        self._max_key = np.partition(keys, self.capacity - 1)[self.capacity - 1]
        rows = np.flatnonzero(keys <= self._max_key)
        self._keys, self._clouds, self._size = [keys[rows]], [points[rows]], len(rows)


def compute_robust_bounds(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners of a non-degenerate bounding box of the rows of `sample`, excluding outliers."""
    low, high = np.quantile(sample, [0.002, 0.998], axis=0, method="nearest")
    margin = 0.25 * (high - low).max()
    inliers = sample[((sample >= low - margin) & (sample <= high + margin)).all(axis=1)]
    low, high = inliers.min(axis=0), inliers.max(axis=0)
    padding = ((0.05 * (high - low).max() or 1.0) - (high - low)).clip(0) / 2
    return low - padding, high + padding


def estimate_covered_area(xy: np.ndarray) -> float:
    """Return the area that the uniform (n, 2) sample `xy` covers, excluding voids such as lakes."""
    low, high = compute_robust_bounds(xy)
    area, offsets = float((high - low).prod()), xy - low
    for _ in range(2):  # the second iteration's cell size suits a corridor in a mostly empty box
        cell_size = math.sqrt(area * _POINTS_PER_CELL / len(xy))
        column, row = np.floor(offsets / cell_size).T
        area = min(area, len(np.unique(column * 2**24 + row)) * cell_size**2)
    return area


class TwoPassReader:
    """Both passes yield only the points with finite coordinates. `point_count` counts all."""

    def __init__(self, batches: Callable[[], Iterable[ScalarCloud]]) -> None:
        self.point_count, self._batches = 0, batches
        # The median of each batch, and its points as float32 offsets from it.
        self._cache: deque[tuple[np.ndarray, ScalarCloud]] = deque()
        self._free_bytes = MAX_CACHE_BYTES

    def read_first_pass(self) -> Iterator[ScalarCloud]:
        for batch in self._batches():
            self.point_count += len(batch)
            if not (finite_points := batch.select_finite()):
                continue
            self._free_bytes -= 12 * len(finite_points) + finite_points.values.nbytes
            if self._free_bytes >= 0:
                origin = np.median(finite_points[:: len(finite_points) // 100 + 1].xyz, axis=0)
                self._cache.append((origin, _translate(finite_points, -origin, np.float32)))
            else:
                self._cache.clear()
            yield finite_points

    def read_second_pass(self) -> Iterator[ScalarCloud]:
        if self._free_bytes < 0:
            yield from filter(None, map(ScalarCloud.select_finite, self._batches()))
        while self._cache:
            origin, points = self._cache.popleft()
            yield _translate(points, origin, np.float64)


def _translate(points: ScalarCloud, shift: np.ndarray, dtype: type) -> ScalarCloud:
    axes = zip((points.x, points.y, points.z), shift, strict=True)
    x, y, z = (np.add(axis, step, dtype=np.float64).astype(dtype, copy=False) for axis, step in axes)
    return ScalarCloud(x, y, z, points.values.copy())

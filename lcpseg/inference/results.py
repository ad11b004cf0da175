"""A scan's labels and extra fields, stored by input chunk, and their statistics."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from lcpseg.chunks import PointChunk
from lcpseg.classes import UNCLASSIFIED
from lcpseg.geometry.pillars import TICKS
from lcpseg.inference.decoding import ClassRules
from lcpseg.inference.spill import Arrays, SpillStore
from lcpseg.tile_statistics import TileStatistics, UncertainRegion

REGION_TICKS = 16 * TICKS  # the side of an uncertain region
MAX_REGIONS = 8  # for each scan
MIN_REGION_SAMPLES = 8  # the mean of fewer is mostly noise
CELL_SAMPLE_SIZE = 4096  # a dense cell's sample has 1 to 2 times this many points
_FIXED_POINT_SCALE = 2**16  # confidences are summed as integers, so the order of the cells has no effect


def compute_sample_stride(point_count: int) -> int:
    """Return a power of two. A cell of `point_count` points samples the rows that are its multiples."""
    return 1 << max(0, (point_count // CELL_SAMPLE_SIZE).bit_length() - 1)


class ConfidenceStatistics:
    """A scan's mean confidence and least confident regions, from a sample. `tick_size` is in metres."""

    def __init__(self, tick_size: float) -> None:
        self.regions: list[UncertainRegion] = []  # in metres, least confident first
        self._tick_size, self._sum, self._point_count = tick_size, 0, 0

    @property
    def mean(self) -> float | None:
        return round(self._sum / self._point_count / _FIXED_POINT_SCALE, 3) if self._point_count else None

    def add_sample(self, ticks: np.ndarray, confidence: np.ndarray, stride: int) -> None:
        """Add the `confidence` of every `stride`-th point of one cell, at (n, 3) world `ticks`."""
        self._sum += stride * int((confidence * _FIXED_POINT_SCALE).astype(np.int64).sum())
        self._point_count += stride * len(ticks)
        columns, rows = (indices - indices.min() for indices in ticks[:, :2].T // REGION_TICKS)
        keys = columns * (rows.max() + 1) + rows
        counts = np.bincount(keys)
        means = np.where(counts >= MIN_REGION_SAMPLES, np.bincount(keys, confidence) / counts.clip(1), np.inf)
        threshold = self.regions[-1].confidence if len(self.regions) == MAX_REGIONS else 1.0
        for key in np.argsort(means, kind="stable")[:MAX_REGIONS]:
            if means[key] <= threshold:
                region_rows = np.flatnonzero(keys == key)
                position = (ticks[region_rows[confidence[region_rows].argmin()]] + 0.5) * self._tick_size
                self.regions.append(UncertainRegion(float(means[key]), *position.tolist()))
        self.regions = sorted(self.regions)[:MAX_REGIONS]


@dataclass(frozen=True)
class ResultColumn:
    """One output field, assembled from chunks when it is sliced."""

    offsets: list[int]  # each chunk's first row, then the row count
    dtype: type
    read_chunk: Callable[[int], np.ndarray]

    def __len__(self) -> int:
        return self.offsets[-1]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        arrays: list[np.ndarray] = [np.empty(0, self.dtype)]
        while start < stop:
            index = bisect_right(self.offsets, start) - 1
            arrays.append(self.read_chunk(index)[start - self.offsets[index] : stop - self.offsets[index]])
            start += len(arrays[-1])
        return np.concatenate(arrays)


class LabelStore:
    """One scan's output in `store`. Register every chunk, add the predictions, then read the columns."""

    def __init__(
        self, store: SpillStore, rules: ClassRules, extra_count: int, confidence: ConfidenceStatistics | None
    ) -> None:
        self._store, self._rules, self._extra_count, self.confidence = store, rules, extra_count, confidence
        self._offsets, self._excluded_count = [0], 0
        self._chunk_cache: dict[int, Arrays] = {}
        self._assembled_chunks: set[int] = set()
        self._pair_counts = np.zeros(rules.table.size, np.int64)  # of each existing code and class index

    def register_chunk(self, chunk: PointChunk) -> None:
        """Store the existing classification of the scan's next `chunk`."""
        existing = np.zeros(len(chunk), np.uint8) if chunk.classification is None else chunk.classification
        self._store.append((self, "existing", len(self._offsets) - 1), existing)
        self._offsets.append(self._offsets[-1] + len(chunk))
        self._excluded_count += int(np.count_nonzero(self._rules.mask_excluded(chunk)))

    def add_predictions(self, rows: np.ndarray, class_indices: np.ndarray, extras: np.ndarray) -> None:
        """Store the decoder's `class_indices` and `extras` for the ascending `rows` of the scan."""
        first, last = (bisect_right(self._offsets, int(row)) - 1 for row in (rows[0], rows[-1]))
        boundaries = np.searchsorted(rows, np.array(self._offsets[first : last + 2], rows.dtype)).tolist()
        for index, (start, stop) in enumerate(pairwise(boundaries), first):
            if start < stop:
                arrays = (array[start:stop] for array in (rows, class_indices, extras))
                self._store.append((self, "predictions", index), *arrays)

    def get_labels(self) -> ResultColumn:
        return ResultColumn(self._offsets, np.uint8, lambda index: self._read_chunk(index)[0])

    def get_extra(self, column: int) -> ResultColumn:
        """Return the extra field with index `column`. Unscored points have NaN."""
        return ResultColumn(self._offsets, np.float32, lambda index: self._read_chunk(index)[1][:, column])

    def compute_statistics(self) -> TileStatistics:
        """Return the counts and the confidence. The coordinates in `doubts` are still in metres."""
        for index in set(range(len(self._offsets) - 1)) - self._assembled_chunks:
            self._assemble_chunk(index)
        rules, counts = self._rules, self._pair_counts.reshape(self._rules.table.shape)
        code_counts = np.bincount(rules.table.ravel(), self._pair_counts, 256).astype(np.int64).tolist()
        changed_counts = counts * (rules.table != np.arange(256)[:, None])
        return TileStatistics(
            points=self._offsets[-1],
            classes={code: count for code, count in enumerate(code_counts) if count},
            kept=int(counts[rules.is_kept, : rules.unscored_index].sum() + self._excluded_count),
            replaced=int(changed_counts[UNCLASSIFIED + 1 :].sum()) if rules.replaces_classification else 0,
            not_finite=int(counts[:, rules.unscored_index].sum() - self._excluded_count),
            confidence=self.confidence.mean if self.confidence else None,
            doubts=self.confidence.regions if self.confidence else [],
        )

    def close(self) -> None:
        """Delete this scan's entries from the store."""
        self._chunk_cache = {}
        for key in product([self], ("existing", "predictions", "labels"), range(len(self._offsets) - 1)):
            self._store.delete(key)

    def _read_chunk(self, index: int) -> Arrays:
        if index not in self._assembled_chunks:
            self._assemble_chunk(index)
        if index not in self._chunk_cache:
            # A writer's slice may span several chunks, and it requests that slice of every column.
            self._chunk_cache = {i: arrays for i, arrays in self._chunk_cache.items() if abs(i - index) <= 2}
            (self._chunk_cache[index],) = self._store.get((self, "labels", index))
        return self._chunk_cache[index]

    def _assemble_chunk(self, index: int) -> None:
        (existing,) = self._store.pop((self, "existing", index))
        class_indices = np.full(len(existing), self._rules.unscored_index, np.uint8)
        extras = np.full((len(existing), self._extra_count), np.nan, np.float32)
        for rows, entry_indices, entry_extras in self._store.get((self, "predictions", index)):
            chunk_rows = np.subtract(rows, self._offsets[index], dtype=np.intp)
            class_indices[chunk_rows] = entry_indices
            if self._extra_count:
                extras[chunk_rows] = entry_extras
        self._store.delete((self, "predictions", index))
        pairs = existing * np.intp(self._rules.table.shape[1]) + class_indices
        self._pair_counts += np.bincount(pairs, minlength=len(self._pair_counts))
        self._store.append((self, "labels", index), self._rules.table.take(pairs), extras)
        self._assembled_chunks.add(index)

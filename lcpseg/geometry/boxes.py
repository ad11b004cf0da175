"""A grid index for rectangle queries on points."""

from typing import NamedTuple

import numpy as np


class BoxIndex(NamedTuple):
    """Points sorted by square cell in column-major order, so that a rectangle is a few contiguous ranges."""

    cell: float
    keys: np.ndarray  # of the occupied cells
    starts: np.ndarray  # the first point index of each cell, then the point count

    @classmethod
    def build(cls, points: np.ndarray, cell: float) -> tuple["BoxIndex", np.ndarray]:
        """Index `points` in cells `cell` metres wide. Also returns the permutation that sorts them."""
        keys = cls._compute_keys(np.floor(points[:, 0] / cell), np.floor(points[:, 1] / cell))
        permutation = np.argsort(keys, kind="stable")
        occupied_keys, counts = np.unique_counts(keys)
        return cls(cell, occupied_keys, np.append(0, np.cumsum(counts))), permutation

    @staticmethod
    def _compute_keys(columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (columns.astype(np.int64) << 32) + rows.astype(np.int64)

    def query_rectangle(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Ascending indices of all points in the cells that overlap the rectangle from `low` to `high`."""
        first_cell, last_cell = np.floor(low / self.cell), np.floor(high / self.cell)
        columns = np.arange(first_cell[0], last_cell[0] + 1)
        offsets = self.starts[np.searchsorted(self.keys, self._compute_keys(columns, first_cell[1]))]
        last_keys = self._compute_keys(columns, last_cell[1])
        lengths = self.starts[np.searchsorted(self.keys, last_keys, "right")] - offsets
        return np.repeat(offsets - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())

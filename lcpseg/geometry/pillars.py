"""The grid of overlapping square pillars, anchored to world coordinates.

The pillars' edges partition the plane into cells. All points of a cell are in the same pillars, so a point
is stored once, with its cell, and a pillar is a list of cells. Along each axis, step `i` of the grid holds
cell `2i` (up to the end of an earlier pillar) and cell `2i + 1` (the remainder).
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from lcpseg.errors import SettingsError
from lcpseg.geometry.jit import kernel
from lcpseg.geometry.voxels import enumerate_cells
from lcpseg.threads import run_in_ranges

TICKS = 256  # lattice steps in a voxel; points are stored as whole steps, which is exact and compact
EPSILON = 1e-4  # ticks; round decimals often lie on a tick, where the last bit of a float would pick the side
MAX_COORDINATE = 1e8  # metres; a point beyond this in any axis is in no pillar
MAX_PILLAR = 4096  # voxels
MAX_COVER = 10  # pillars over a point, along one axis
NO_CELL = -(2**63)

GridIndex = tuple[int, int]  # of a cell or a pillar, along x and y


class CellChunk(NamedTuple):
    """The points of one chunk that fall in one cell."""

    lattice: np.ndarray  # (n, 3) int32 ticks: x and y from the corner of the cell's step, z from 0
    echoes: np.ndarray  # (n,) uint8
    rows: np.ndarray  # (n,) uint32, ascending: their row indices in the scan
    values: np.ndarray  # (n, any) float32: fields of the scan, as they were read


class PillarGrid:
    def __init__(self, voxel: float, pillar: float, overlap: float) -> None:
        """Sizes are in metres. The pillar and its step are rounded to whole voxels."""
        if not 0.001 <= voxel <= 100:
            raise SettingsError(f"the voxel must be from 0.001 to 100 m, not {voxel:g}")
        min_pillar, max_pillar = max(4 * voxel, 1.0), MAX_PILLAR * voxel
        if not min_pillar <= pillar <= max_pillar:
            raise SettingsError(f"the pillar must be from {min_pillar:g} to {max_pillar:g} m, not {pillar:g}")
        max_overlap = pillar - pillar / MAX_COVER
        if not 0 <= overlap <= max_overlap:
            raise SettingsError(
                f"the overlap must be from 0 to {max_overlap:g} m for a {pillar:g} m pillar, not {overlap:g}"
            )
        self.voxel, self.tick = voxel, voxel / TICKS
        self.width = round(pillar / voxel) * TICKS
        self.step = max(1, round((pillar - overlap) / voxel)) * TICKS
        self.whole_steps, self.remainder = divmod(self.width, self.step)

    def find_covering_pillars(self, cell: GridIndex) -> Iterator[GridIndex]:
        x, y = (range(index // 2 - self.whole_steps + index % 2, index // 2 + 1) for index in cell)
        return product(x, y)

    def count_covering_pillars(self, cell: GridIndex) -> int:
        """The number of pillars that cover `cell`."""
        return (self.whole_steps + 1 - cell[0] % 2) * (self.whole_steps + 1 - cell[1] % 2)

    def get_area_fraction(self, cell: GridIndex) -> float:
        """The area of `cell` as a fraction of a pillar's."""
        east, north = (self.step - self.remainder if index % 2 else self.remainder for index in cell)
        return east * north / self.width**2

    def get_corner(self, cell: GridIndex) -> np.ndarray:
        """The origin of the lattice coordinates of `cell`, in ticks."""
        return np.array([cell[0] // 2 * self.step, cell[1] // 2 * self.step, 0])

    def split(
        self,
        x: np.ndarray,
        y: np.ndarray,
        z: np.ndarray,
        echoes: np.ndarray,
        values: np.ndarray,
        hidden: np.ndarray,
        first_row: int,
    ) -> Iterator[tuple[GridIndex, CellChunk]]:
        """Partition a chunk (float64 metres) by cell, omitting `hidden` and non-finite points."""
        lattice, keys = np.empty((len(x), 3), np.int32), np.empty(len(x), np.int64)
        grid = 1 / self.tick, self.step, self.remainder
        run_in_ranges(_quantise_points, len(x), x, y, z, hidden, *grid, lattice, keys)
        first_rows, cell_of_point = enumerate_cells(keys)
        grouped = (np.empty_like(lattice), np.empty_like(echoes), np.empty(len(x), np.uint32))
        end_offsets = _group_points(cell_of_point, len(first_rows), lattice, echoes, *grouped).tolist()
        values = values.take(grouped[2], axis=0) if values.size else values
        arrays = (*grouped[:2], grouped[2] + np.uint32(first_row), values)
        for key, begin, end in zip(keys[first_rows].tolist(), [0, *end_offsets], end_offsets, strict=False):
            if key != NO_CELL:
                column, row = divmod(key + 2**31, 2**32)
                yield (column, row - 2**31), CellChunk(*(array[begin:end] for array in arrays))

    def to_metres(self, lattice: np.ndarray, shift: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Fill float32 `out` with `lattice + shift`. A point sits mid-tick, so never on a voxel's face."""
        _scale_lattice(lattice, shift + 0.5, self.tick, out)
        return out


@kernel
def _quantise_points(
    start: int,
    stop: int,
    x: np.ndarray,
    y: np.ndarray,
    z: np.ndarray,
    hidden: np.ndarray,
    scale: float,
    step: int,
    remainder: int,
    lattice: np.ndarray,
    keys: np.ndarray,
) -> None:
    inverse_step = 1 / step
    for i in range(np.uint32(start), np.uint32(stop)):
        if hidden[i] or not (
            abs(x[i]) < MAX_COORDINATE and abs(y[i]) < MAX_COORDINATE and abs(z[i]) < MAX_COORDINATE
        ):
            keys[i] = NO_CELL
            continue
        east, north = np.floor(x[i] * scale + EPSILON), np.floor(y[i] * scale + EPSILON)
        column, row = np.floor((east + 0.5) * inverse_step), np.floor((north + 0.5) * inverse_step)
        east, north = east - column * step, north - row * step
        lattice[i, 0], lattice[i, 1] = east, north
        lattice[i, 2] = min(max(np.floor(z[i] * scale + EPSILON), -(2.0**31)), 2.0**31 - 1)
        keys[i] = (2 * int(column) + (east >= remainder) << 32) + 2 * int(row) + (north >= remainder)


@kernel
def _group_points(
    group_of_point: np.ndarray,
    group_count: int,
    lattice: np.ndarray,
    echoes: np.ndarray,
    grouped_lattice: np.ndarray,
    grouped_echoes: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """A counting sort. Returns the end offset of each group."""
    cursors = np.zeros(group_count + 1, np.int64)
    for group in group_of_point:
        cursors[group + 1] += 1
    for group in range(group_count):
        cursors[group + 1] += cursors[group]
    for i in range(len(group_of_point)):
        target = np.uint32(cursors[group_of_point[i]])
        cursors[group_of_point[i]] += 1
        for axis in range(3):
            grouped_lattice[target, axis] = lattice[i, axis]
        grouped_echoes[target], rows[target] = echoes[i], i
    return cursors[:group_count]


@kernel
def _scale_lattice(lattice: np.ndarray, shift: np.ndarray, tick: float, out: np.ndarray) -> None:
    for i in range(len(lattice)):
        for axis in range(3):
            out[i, axis] = (lattice[i, axis] + shift[axis]) * tick

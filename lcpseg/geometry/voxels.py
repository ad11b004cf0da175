"""Voxel thinning on a grid anchored to the origin."""

from typing import NamedTuple

import numpy as np

from lcpseg.geometry.jit import inlined, kernel
from lcpseg.threads import run_in_ranges

AXIS_BITS = 21
EVERY_THIRD_BIT = 0x1249249249249249  # where a Morton code keeps z
# Cell 0 sits at binary 1010..., far from any coarse Morton boundary, so a pillar stays in one run of codes.
CELL_OFFSET = 0b101010101010000000000


class Voxels(NamedTuple):
    """The occupied voxels of a cloud, in Morton order."""

    lowest: np.ndarray  # (voxels,) int32: the point that represents each voxel
    voxel_indices: np.ndarray  # (points,) int32: the voxel of each point


def thin_voxels(points: np.ndarray, size: float) -> Voxels:
    """Keep the lowest point of each voxel (ties: least x, then y), whatever the order of `points`.

    The lowest point is the one most likely to be ground, so coarse levels see the terrain under a canopy.
    """
    return _thin_by_code(points, compute_voxel_codes(points, size))


def thin_columns(points: np.ndarray, size: float) -> Voxels:
    """`thin_voxels` for vertical columns of width `size`."""
    return _thin_by_code(points, compute_voxel_codes(points, size) & ~EVERY_THIRD_BIT)


def _thin_by_code(points: np.ndarray, codes: np.ndarray) -> Voxels:
    first_rows, cell_of_point = enumerate_cells(codes)
    return Voxels(*_find_lowest_points(points, cell_of_point, first_rows, np.argsort(codes[first_rows])))


def compute_voxel_codes(points: np.ndarray, size: float) -> np.ndarray:
    """The Morton code of each point's voxel. Cells over 700,000 from the origin merge into the outermost."""
    codes = np.empty(len(points), np.int64)
    run_in_ranges(_fill_codes, len(points), points, 1.0 / size, codes)
    return codes


@inlined
def _spread_bits(scaled: float) -> int:
    """The cell index along one axis, with two zero bits after each of its bits."""
    bits = np.int64(min(max(np.floor(scaled) + CELL_OFFSET, 0.0), 2.0**AXIS_BITS - 1))
    bits = (bits | bits << 32) & 0x1F00000000FFFF
    bits = (bits | bits << 16) & 0x1F0000FF0000FF
    bits = (bits | bits << 8) & 0x100F00F00F00F00F
    bits = (bits | bits << 4) & 0x10C30C30C30C30C3
    return int((bits | bits << 2) & EVERY_THIRD_BIT)


@kernel
def _fill_codes(start: int, stop: int, points: np.ndarray, scale: float, codes: np.ndarray) -> None:
    points, codes = points[start:stop], codes[start:stop]
    for i in range(len(codes)):
        x, y, z = points[i, 0] * scale, points[i, 1] * scale, points[i, 2] * scale
        codes[i] = _spread_bits(x) << 2 | _spread_bits(y) << 1 | _spread_bits(z)


def enumerate_cells(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number distinct codes as they appear: (index of each one's first use, number of every element)."""
    table = np.full(2 << len(codes).bit_length(), -1, np.int32)
    first_rows, cell_indices = np.empty(len(codes), np.int32), np.empty(len(codes), np.int32)
    return first_rows[: _number_cells(codes, table, first_rows, cell_indices)], cell_indices


@kernel
def _number_cells(codes: np.ndarray, table: np.ndarray, first: np.ndarray, numbers: np.ndarray) -> int:
    count, mask = 0, len(table) - 1
    for i in range(len(codes)):
        code = codes[i]
        # The 8 cells of a block hash to adjacent slots, so successive points of a scan line stay in cache.
        slot = (((code >> 3) * 0x2545F4914F6CDD1D >> 32) + (code & 7)) & mask
        while table[slot] >= 0 and codes[table[slot]] != code:
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot] = first[count] = i
            numbers[i] = count
            count += 1
        else:
            numbers[i] = numbers[table[slot]]
    return count


@kernel
def _find_lowest_points(
    points: np.ndarray, cell_of_point: np.ndarray, first: np.ndarray, permutation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Renumber the cells by `permutation`, and find the lowest point of each."""
    rank, lowest = np.empty_like(first), np.empty_like(first)
    for voxel in range(len(permutation)):
        rank[permutation[voxel]] = voxel
        lowest[voxel] = first[permutation[voxel]]
    for i in range(len(points)):
        voxel = cell_of_point[i] = rank[cell_of_point[i]]
        best = lowest[voxel]
        is_lower = points[i, 2] < points[best, 2]
        wins_tie = (points[i, 2] == points[best, 2]) & (
            (points[i, 0] < points[best, 0])
            | (points[i, 0] == points[best, 0]) & (points[i, 1] < points[best, 1])
        )
        lowest[voxel] = i if is_lower | wins_tie else best
    return lowest, cell_of_point

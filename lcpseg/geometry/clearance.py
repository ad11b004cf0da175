"""A point's height relative to the bottom and top of the surrounding ground, at sub-voxel resolution."""

import numpy as np

from lcpseg.geometry.jit import kernel
from lcpseg.geometry.terrain import fit_plane

CELL_SIZES = (0.5, 2.0)  # voxels; the coarser separates range noise from low vegetation
SEARCH_RADIUS = 24  # cells
FIT_COUNTS = (5, 15)  # cells with ground, through which a plane is fitted
MIN_CELLS = 3
MAX_CLEARANCE = 2  # voxels; beyond this, as on a roof, the planes are uninformative
BOTTOM, TOP = 1.0, -1.0  # factors of z: the top surface is the bottom surface of -z
PLANE_FEATURES = 5
CLEARANCE_FEATURES = len(CELL_SIZES) * 2 * len(FIT_COUNTS) * PLANE_FEATURES

_OFFSETS = np.mgrid[-SEARCH_RADIUS : SEARCH_RADIUS + 1, -SEARCH_RADIUS : SEARCH_RADIUS + 1].reshape(2, -1).T
_SQUARED_DISTANCES = np.square(_OFFSETS).sum(axis=1)
_SEARCH_OFFSETS = _OFFSETS[
    np.argsort(_SQUARED_DISTANCES, kind="stable")[: (_SQUARED_DISTANCES <= SEARCH_RADIUS**2).sum()]
]


def describe_clearance(
    points: np.ndarray, is_confident: np.ndarray, is_candidate: np.ndarray, rows: np.ndarray, voxel: float
) -> np.ndarray:
    """Features of `points[rows]`: (rows, CLEARANCE_FEATURES) float32 of about unit size.

    Planes are fitted to the lowest `is_confident` point of each cell, and to the highest `is_candidate`
    point. Each gives the point's height, the plane's roughness, radius and slope, and the ground's thickness.
    A point is excluded from its own planes, or in a sparse scan it would always lie on them. A point far from
    confident ground gets NaN.
    """
    queries, features = points.take(rows, axis=0), []
    for mask, sign in ((is_confident, BOTTOM), (is_candidate, TOP)):
        ground = points.compress(mask, axis=0)
        for cell in CELL_SIZES:
            planes = np.full((PLANE_FEATURES, len(FIT_COUNTS), len(rows)), np.nan, np.float32)
            if len(rows):
                _fit_planes(ground, queries, sign, cell * voxel, _SEARCH_OFFSETS, planes)
            if (sign, cell) == (BOTTOM, CELL_SIZES[0]):
                planes[..., np.abs(planes[0, 0]) > MAX_CLEARANCE * voxel] = np.nan
            height, roughness, radius, thickness = planes[:-1] / np.float32(2 * cell * voxel)
            features += [
                np.arcsinh(6 * height),
                np.log(roughness + 0.015) + 3,
                np.log(radius),
                np.arcsinh(20 * thickness),
                np.log(planes[-1] + 0.05) + 2,
            ]
    return np.concatenate(features).T


@kernel
def _fit_planes(
    ground: np.ndarray, queries: np.ndarray, sign: float, cell: float, offsets: np.ndarray, planes: np.ndarray
) -> None:
    """Fill `planes` (features, fits, queries): height, roughness, radius, thickness (metres) and slope."""
    nearest, thickness = np.empty(FIT_COUNTS[-1], np.int32), np.empty(FIT_COUNTS[-1], np.float32)
    lowest, top, west, south = _sort_into_cells(ground, queries, sign, cell)
    for i in range(len(queries)):
        x, y, z = queries[i, 0], queries[i, 1], queries[i, 2]
        column, row, hit_count = int(np.floor(x / cell)) - west, int(np.floor(y / cell)) - south, 0
        for step in range(len(offsets)):
            index = column + offsets[step, 0], row + offsets[step, 1]
            j = lowest[index]
            if j >= 0 and (ground[j, 0] != x or ground[j, 1] != y):
                nearest[hit_count], thickness[hit_count] = j, top[index] - sign * ground[j, 2]
                hit_count += 1
                if hit_count == len(nearest):
                    break
        if hit_count < MIN_CELLS:
            continue
        for plane in range(len(FIT_COUNTS)):
            count = min(FIT_COUNTS[plane], hit_count)
            farthest_index = nearest[count - 1]
            radius = (
                np.sqrt((ground[farthest_index, 0] - x) ** 2 + (ground[farthest_index, 1] - y) ** 2)
                + cell / 2
            )
            height, slope_x, slope_y, variance = fit_plane(ground, nearest[:count], x, y, radius)
            planes[0, plane, i], planes[1, plane, i] = z - height, np.sqrt(variance)
            planes[2, plane, i], planes[3, plane, i] = radius, thickness[:count].mean()
            planes[4, plane, i] = np.sqrt(slope_x * slope_x + slope_y * slope_y)


@kernel
def _sort_into_cells(
    ground: np.ndarray, queries: np.ndarray, sign: float, cell: float
) -> tuple[np.ndarray, np.ndarray, int, int]:
    """Grids of the lowest point's index, or -1, and the highest z, with z times `sign`; and their corner.

    They extend SEARCH_RADIUS cells beyond `queries`, so a search needs no bounds check.
    """
    xs, ys = queries[:, 0], queries[:, 1]
    west, east = int(np.floor(xs.min() / cell)) - SEARCH_RADIUS, int(np.floor(xs.max() / cell))
    south, north = int(np.floor(ys.min() / cell)) - SEARCH_RADIUS, int(np.floor(ys.max() / cell))
    column_count, row_count = east - west + 1 + SEARCH_RADIUS, north - south + 1 + SEARCH_RADIUS
    lowest, top = (
        np.full((column_count, row_count), -1, np.int32),
        np.full((column_count, row_count), -np.inf, np.float32),
    )
    for i in range(len(ground)):
        x, y, z = ground[i, 0], ground[i, 1], np.float32(sign) * ground[i, 2]
        column, row = int(np.floor(x / cell)) - west, int(np.floor(y / cell)) - south
        if 0 <= column < column_count and 0 <= row < row_count:
            # Branchless, to avoid mispredictions. Ties are broken by x and y, independently of file order.
            index = np.uint32(column), np.uint32(row)
            j = np.uint32(min(np.uint32(lowest[index]), np.uint32(i)))  # the point itself in an empty cell
            other_x, other_y, other_z = ground[j, 0], ground[j, 1], np.float32(sign) * ground[j, 2]
            is_first = (x < other_x) | (x == other_x) & (y < other_y)
            is_lower = (z < other_z) | (z == other_z) & is_first
            lowest[index], top[index] = j + is_lower * (i - j), max(z, top[index])
    return lowest, top, west, south

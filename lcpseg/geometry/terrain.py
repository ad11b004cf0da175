"""Heights above the surface interpolated from a pillar's ground points."""

import numpy as np

from lcpseg.geometry.jit import inlined, kernel
from lcpseg.geometry.neighbours import find_nearest_neighbours

GROUND_CELLS = 8  # the nearest cells with ground, through which a plane is fitted


def compute_heights_above_ground(points: np.ndarray, is_ground: np.ndarray, cell: float) -> np.ndarray:
    """The height of `points` in metres; 0 where `is_ground`, which must hold for at least one point.

    The ground is averaged in cells `cell` metres wide. Each cell with non-ground points gets its own plane,
    which preserves slopes under a canopy or a roof.
    """
    cells = np.empty(len(points), np.int64)
    ground, queries = _sort_into_cells(points, is_ground, cell, cells)
    heights = np.zeros(len(points), np.float32)
    if len(queries):
        ground_xy = ground * np.array([1, 1, 0], np.float32)
        nearest = find_nearest_neighbours(ground_xy, queries, min(GROUND_CELLS, len(ground)))
        _fill_heights(points, is_ground, cells, queries, _fit_planes(ground, queries, nearest, cell), heights)
    return heights


@kernel
def _sort_into_cells(
    points: np.ndarray, is_ground: np.ndarray, cell: float, query_of_point: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean ground point of each cell that has one, and the centre of each that has other points."""
    west, south = np.floor(points[:, 0].min() / cell), np.floor(points[:, 1].min() / cell)
    column_count = int(np.floor(points[:, 0].max() / cell) - west) + 1
    row_count = int(np.floor(points[:, 1].max() / cell) - south) + 1
    sums, query_of_cell = (
        np.zeros((column_count * row_count, 4)),
        np.full(column_count * row_count, -1, np.int32),
    )
    queries, query_count = np.zeros((min(len(points), column_count * row_count), 3), np.float32), 0
    for i in range(len(points)):
        column, row = np.floor(points[i, 0] / cell), np.floor(points[i, 1] / cell)
        index = int(column - west) * row_count + int(row - south)
        if is_ground[i]:
            for axis in range(3):
                sums[index, axis] += points[i, axis]
            sums[index, 3] += 1
            continue
        if query_of_cell[index] < 0:
            query_of_cell[index] = query_count
            queries[query_count, 0], queries[query_count, 1] = (column + 0.5) * cell, (row + 0.5) * cell
            query_count += 1
        query_of_point[i] = query_of_cell[index]
    ground, ground_count = np.empty((len(sums), 3), np.float32), 0
    for index in range(len(sums)):
        if sums[index, 3]:
            for axis in range(3):
                ground[ground_count, axis] = sums[index, axis] / sums[index, 3]
            ground_count += 1
    return ground[:ground_count], queries[:query_count]


@inlined
def fit_plane(
    ground: np.ndarray, nearest: np.ndarray, query_x: float, query_y: float, width: float
) -> tuple[float, float, float, float]:
    """The height at (`query_x`, `query_y`), the slopes along x and y, and the residual variance.

    A weighted least-squares fit to `ground[nearest]`. The weights decay beyond half of `width`.
    """
    total = x = y = z = xx = xy = yy = xz = yz = zz = 0.0
    for j in nearest:
        dx, dy = np.float64(ground[j, 0] - query_x), np.float64(ground[j, 1] - query_y)
        height, weight = np.float64(ground[j, 2]), 1 / (dx * dx + dy * dy + width * width / 4) ** 2
        total, x, y, z = total + weight, x + weight * dx, y + weight * dy, z + weight * height
        xx, xy, yy = xx + weight * dx * dx, xy + weight * dx * dy, yy + weight * dy * dy
        xz, yz, zz = xz + weight * dx * height, yz + weight * dy * height, zz + weight * height * height
    x, y, z = x / total, y / total, z / total
    # The slope is damped where the ground is far to one side, or noise would be extrapolated.
    damping = 0.02 * (x * x + y * y) + 0.005 * width * width
    xx, xy, yy = xx / total - x * x + damping, xy / total - x * y, yy / total - y * y + damping
    xz, yz, zz = xz / total - x * z, yz / total - y * z, zz / total - z * z
    determinant = xx * yy - xy * xy
    slope_x, slope_y = (yy * xz - xy * yz) / determinant, (xx * yz - xy * xz) / determinant
    variance = zz - slope_x * xz - slope_y * yz - damping * (slope_x * slope_x + slope_y * slope_y)
    return z - slope_x * x - slope_y * y, slope_x, slope_y, max(variance, 0.0)


@kernel
def _fit_planes(ground: np.ndarray, queries: np.ndarray, nearest: np.ndarray, cell: float) -> np.ndarray:
    """(queries, 3): the height at each query and the slopes along x and y."""
    planes = np.empty((len(queries), 3), np.float32)
    for i in range(len(queries)):
        x, y = queries[i, 0], queries[i, 1]
        planes[i, 0], planes[i, 1], planes[i, 2], _ = fit_plane(ground, nearest[i], x, y, cell)
    return planes


@kernel
def _fill_heights(
    points: np.ndarray,
    is_ground: np.ndarray,
    query_of_point: np.ndarray,
    queries: np.ndarray,
    planes: np.ndarray,
    heights: np.ndarray,
) -> None:
    for i in range(len(points)):
        if not is_ground[i]:
            query = query_of_point[i]
            dx, dy = points[i, 0] - queries[query, 0], points[i, 1] - queries[query, 1]
            heights[i] = points[i, 2] - (planes[query, 0] + planes[query, 1] * dx + planes[query, 2] * dy)

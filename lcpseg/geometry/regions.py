"""Features of the smooth surface that a voxel lies on, which may extend beyond the receptive field.

The lowest point of each raster cell represents it. Adjacent cells belong to one region if the height
difference of their points is small for their distance. Lengths are in finest voxels unless stated.
"""

from typing import NamedTuple

import numpy as np

from lcpseg.geometry.features import HEIGHT_LIMIT, compress_height, compute_height_above_opening
from lcpseg.geometry.jit import inlined, kernel

FINE_CELL, COARSE_CELL = 2, 8
MAX_GAP = 4  # cells; an empty cell this close to an occupied one shares its region
VOID_GAP = 2  # cells; from this distance on, an empty cell counts as missing returns
TERRAIN_CELL, TERRAIN_RADIUS, TERRAIN_PIT = 16, 8, 16  # the opening that approximates the terrain
TERRAIN_TOLERANCE = 0.4  # compressed height; 0.7 m
LEVEL_TOLERANCE = 0.5
WINDOWS = ((3, 1), (16, 2))  # radius and stride, in coarse cells
STATISTIC_COUNT, WINDOW_STATISTIC_COUNT = 7, 3


class ConnectionRule(NamedTuple):
    """Two cells are connected if their heights differ by less than `step` + `slope` x their distance."""

    step: float
    slope: float


FINE, COARSE, LEVEL_RULE = ConnectionRule(0.25, 0.35), ConnectionRule(0.3, 0.15), ConnectionRule(0.07, 0.008)


class MinimumRaster(NamedTuple):
    points: np.ndarray  # (n, 3) float32 metres: the lowest point of each occupied cell
    owners: np.ndarray  # (columns, rows) int32: the nearest of `points`, or -1 beyond MAX_GAP
    gaps: np.ndarray  # (columns, rows) int32: the city-block distance to it, in cells
    corner: np.ndarray  # (2,) int64: the grid index of the first cell
    cell: float  # metres


def describe_regions(
    positions: np.ndarray,
    lowest_points: np.ndarray,
    surroundings: np.ndarray,
    voxel: float,
    output: np.ndarray,
) -> None:
    """Fill `output` (positions, REGION_FEATURES).

    `lowest_points` must contain the lowest of `positions` in each fine cell. Fine regions end with the
    pillar; coarse regions continue through its `surroundings`.
    """
    fine = _build_raster(lowest_points, FINE_CELL * voxel)
    coarse = _build_raster(np.concatenate([fine.points, surroundings]), COARSE_CELL * voxel)
    terrain = (coarse.points, TERRAIN_CELL * voxel, TERRAIN_RADIUS, TERRAIN_PIT * voxel)
    fine_on_terrain, coarse_on_terrain = (
        compute_height_above_opening(raster.points, *terrain) < TERRAIN_TOLERANCE for raster in (fine, coarse)
    )
    fine_table = _measure_regions(*fine[:3], fine_on_terrain, *FINE, voxel)
    rules = (COARSE, LEVEL_RULE)
    coarse_columns = [_measure_regions(*coarse[:3], coarse_on_terrain, *rule, voxel) for rule in rules]

    fine_rows, coarse_rows = (
        _find_owners(positions, raster.owners, raster.corner, raster.cell) for raster in (fine, coarse)
    )
    is_used = np.zeros(len(coarse.points), bool)
    is_used[coarse_rows] = True
    for radius, stride in WINDOWS:
        coarse_columns.append(_measure_windows(*coarse[:3], is_used, radius, stride, LEVEL_TOLERANCE * voxel))
    coarse_table = np.concatenate(coarse_columns, axis=1)
    _gather_features(positions, fine_table, fine_rows, coarse_table, coarse_rows, coarse.points, output)


def _build_raster(points: np.ndarray, cell: float) -> MinimumRaster:
    return MinimumRaster._make([*_rasterise_lowest(points, cell), cell])


@kernel
def _rasterise_lowest(
    points: np.ndarray, cell: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The arrays of a `MinimumRaster`. Its border cells have no owner, so neighbours need no bounds check."""
    corner, shape = np.empty(2, np.int64), np.empty(2, np.int64)
    for axis in range(2):
        low, high = points[0, axis], points[0, axis]
        for i in range(len(points)):
            low, high = min(low, points[i, axis]), max(high, points[i, axis])
        corner[axis] = int(np.floor(low / cell)) - MAX_GAP - 1
        shape[axis] = int(np.floor(high / cell)) + MAX_GAP + 2 - corner[axis]
    owners = np.full((shape[0], shape[1]), -1, np.int32)
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        index = int(np.floor(x / cell)) - corner[0], int(np.floor(y / cell)) - corner[1]
        j = owners[index]
        if j < 0 or (z, x, y) < (points[j, 2], points[j, 0], points[j, 1]):  # independent of their order
            owners[index] = i

    gaps = np.full((shape[0], shape[1]), MAX_GAP + 1, np.int32)
    lowest, count = np.empty((min(len(points), owners.size), 3), np.float32), 0
    for column in range(shape[0]):
        for row in range(shape[1]):
            if owners[column, row] >= 0:
                for axis in range(3):
                    lowest[count, axis] = points[owners[column, row], axis]
                owners[column, row], gaps[column, row] = count, 0
                count += 1
    for direction in (1, -1):  # a two-pass distance transform
        for i in range(1, shape[0]):
            column = i if direction > 0 else shape[0] - 1 - i
            for j in range(1, shape[1]):
                row = j if direction > 0 else shape[1] - 1 - j
                for neighbour in ((column - direction, row), (column, row - direction)):
                    if gaps[neighbour] + 1 < gaps[column, row]:
                        owners[column, row], gaps[column, row] = owners[neighbour], gaps[neighbour] + 1
    return lowest[:count], owners, gaps, corner


@inlined
def _find_root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _connect_cells(points: np.ndarray, owners: np.ndarray, max_step: float, slope: float) -> np.ndarray:
    """The region of each of `points`, numbered from 0 in their order. `max_step` is in metres."""
    parents = np.arange(len(points))
    for column in range(1, owners.shape[0]):
        for row in range(1, owners.shape[1]):
            i = owners[column, row]
            for j in (owners[column - 1, row], owners[column, row - 1]):
                if i >= 0 and j >= 0 and i != j:
                    dx, dy = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1]
                    if abs(points[i, 2] - points[j, 2]) < max_step + slope * np.sqrt(dx * dx + dy * dy):
                        root_i, root_j = _find_root(parents, np.int64(i)), _find_root(parents, np.int64(j))
                        parents[max(root_i, root_j)] = min(root_i, root_j)
    regions, region_count = np.empty(len(points), np.int32), 0
    for node in range(len(points)):  # a parent precedes its children
        regions[node] = region_count if parents[node] == node else regions[parents[node]]
        region_count += parents[node] == node
    return regions


def _measure_regions(
    points: np.ndarray,
    owners: np.ndarray,
    gaps: np.ndarray,
    on_terrain: np.ndarray,
    max_step: float,
    slope: float,
    voxel: float,
) -> np.ndarray:
    """(points, STATISTIC_COUNT) float32 of about unit size, for the region of each point."""
    regions = _connect_cells(points, owners, max_step * voxel, slope)
    table = np.empty((regions.max() + 1, STATISTIC_COUNT), np.float32)
    _fill_statistics(points, owners, gaps, on_terrain, regions, voxel, table)
    return table.take(regions, axis=0)


@kernel
def _fill_statistics(
    points: np.ndarray,
    owners: np.ndarray,
    gaps: np.ndarray,
    on_terrain: np.ndarray,
    regions: np.ndarray,
    voxel: float,
    table: np.ndarray,
) -> None:
    """For each region: its area, the deviation of its height, its fractions of missing returns and of cells
    on the terrain, the fractions of its boundary that step down and up, and its mean step down."""
    (
        counts,
        void_counts,
        terrain_counts,
        z_sums,
        z_square_sums,
        edge_counts,
        down_counts,
        up_counts,
        drop_sums,
    ) = np.zeros((9, len(table)))
    for column in range(1, owners.shape[0] - 1):
        for row in range(1, owners.shape[1] - 1):
            i = owners[column, row]
            if i < 0:
                continue
            region, z = regions[i], np.float64(points[i, 2])
            if gaps[column, row] >= VOID_GAP:
                void_counts[region] += 1
            else:
                counts[region] += 1
                terrain_counts[region] += on_terrain[i]
                z_sums[region] += z
                z_square_sums[region] += z * z
            for neighbour in ((column - 1, row), (column + 1, row), (column, row - 1), (column, row + 1)):
                j = owners[neighbour]
                if j < 0:
                    edge_counts[region] += 1
                elif regions[j] != region:
                    drop = z - points[j, 2]
                    edge_counts[region] += 1
                    down_counts[region] += drop > 0
                    up_counts[region] += drop < 0
                    drop_sums[region] += compress_height(min(max(drop, -HEIGHT_LIMIT), HEIGHT_LIMIT))
    for region in range(len(table)):
        count = counts[region]
        deviation = np.sqrt(max(z_square_sums[region] / count - (z_sums[region] / count) ** 2, 0.0))
        table[region, 0] = np.log(count) / 3 - 1.5
        table[region, 1] = np.log(deviation / voxel + 0.02) / 2 + 0.5
        table[region, 2] = 3 * np.sqrt(void_counts[region] / (count + void_counts[region])) - 1
        table[region, 3] = 2 * np.sqrt(terrain_counts[region] / count) - 1
        table[region, 4] = 3 * down_counts[region] / edge_counts[region] - 1.5
        table[region, 5] = 3 * up_counts[region] / edge_counts[region] - 1.5
        table[region, 6] = 1.5 * drop_sums[region] / max(down_counts[region] + up_counts[region], 1.0)


@kernel
def _measure_windows(
    points: np.ndarray,
    owners: np.ndarray,
    gaps: np.ndarray,
    is_used: np.ndarray,
    radius: int,
    stride: int,
    tolerance: float,
) -> np.ndarray:
    """(points, WINDOW_STATISTIC_COUNT), zero unless `is_used`: the fractions of the cells around a point that
    are over `tolerance` metres lower, over `tolerance` higher, and void. Outliers hardly change them."""
    table = np.zeros((len(points), WINDOW_STATISTIC_COUNT), np.float32)
    cell_count = (2 * radius // stride + 1) ** 2
    for column in range(owners.shape[0]):
        for row in range(owners.shape[1]):
            i = owners[column, row]
            if gaps[column, row] > 0 or not is_used[i]:
                continue
            valid_count = lower_count = higher_count = 0
            for x in range(column - radius, column + radius + 1, stride):
                for y in range(row - radius, row + radius + 1, stride):
                    if 0 <= x < owners.shape[0] and 0 <= y < owners.shape[1] and gaps[x, y] < VOID_GAP:
                        dz = points[owners[x, y], 2] - points[i, 2]
                        valid_count += 1
                        lower_count, higher_count = (
                            lower_count + (dz < -tolerance),
                            higher_count + (dz > tolerance),
                        )
            table[i, 0] = 3 * np.sqrt(lower_count / valid_count) - 1.5
            table[i, 1] = 3 * np.sqrt(higher_count / valid_count) - 1.5
            table[i, 2] = 2 * np.sqrt(1 - valid_count / cell_count) - 1
    return table


@kernel
def _find_owners(positions: np.ndarray, owners: np.ndarray, corner: np.ndarray, cell: float) -> np.ndarray:
    rows = np.empty(len(positions), np.int32)
    for i in range(len(positions)):
        column, row = int(np.floor(positions[i, 0] / cell)), int(np.floor(positions[i, 1] / cell))
        rows[i] = owners[column - corner[0], row - corner[1]]
    return rows


@kernel
def _gather_features(
    positions: np.ndarray,
    fine_table: np.ndarray,
    fine_rows: np.ndarray,
    coarse_table: np.ndarray,
    coarse_rows: np.ndarray,
    coarse_points: np.ndarray,
    output: np.ndarray,
) -> None:
    """The last column is the height above the coarse cell's lowest point, which its regions describe."""
    for i in range(len(positions)):
        fine, coarse = np.uint32(fine_rows[i]), np.uint32(coarse_rows[i])
        for column in range(STATISTIC_COUNT):
            output[i, column] = fine_table[fine, column]
        for column in range(coarse_table.shape[1]):
            output[i, STATISTIC_COUNT + column] = coarse_table[coarse, column]
        output[i, -1] = compress_height(min(positions[i, 2] - coarse_points[coarse, 2], HEIGHT_LIMIT))

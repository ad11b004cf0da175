"""Input features of voxels and points. For scans, they are invariant to rotation about the z axis."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lcpseg.geometry.jit import inlined, kernel
from lcpseg.threads import run_in_ranges

# Bits of a point's `echo`. A single return and a scan without returns both have neither.
NOT_LAST_RETURN, NOT_FIRST_RETURN = 1, 2
MAX_ECHO_IMBALANCE = 4  # between first and last returns; real scans stay below 2
MIN_ECHO_SAMPLE_SIZE = 100  # points

VOXEL_STATISTIC_FEATURES = 4
SHAPE_FEATURES, DIRECTION_FEATURES = 7, 6
HEIGHT_LIMIT = 50.0  # metres; heights are clipped to this


def compute_echo_flags(
    return_number: np.ndarray | None, number_of_returns: np.ndarray | None, count: int
) -> np.ndarray:
    """The position of each of `count` returns in its pulse. Missing or invalid fields give single returns."""
    if return_number is None or number_of_returns is None:
        return np.zeros(count, np.uint8)
    is_not_last = (return_number > 0) & (return_number < number_of_returns)
    is_not_first = (return_number > 1) & (return_number <= number_of_returns)
    not_last_flags = is_not_last.view(np.uint8) * np.uint8(NOT_LAST_RETURN)
    return not_last_flags + is_not_first.view(np.uint8) * np.uint8(NOT_FIRST_RETURN)


def count_echoes(echoes: np.ndarray) -> np.ndarray:
    """The numbers of points, of first returns of several, and of last returns of several."""
    return np.array(
        [len(echoes), *(np.count_nonzero(echoes == flag) for flag in (NOT_LAST_RETURN, NOT_FIRST_RETURN))]
    )


def has_plausible_echoes(counts: np.ndarray) -> bool:
    """Whether first and last returns balance in `counts`; a constant or swapped field breaks that."""
    point_count, first_count, last_count = counts.tolist()
    larger, smaller = max(first_count, last_count), min(first_count, last_count)
    return bool(larger <= max(MAX_ECHO_IMBALANCE * smaller, point_count / 50, MIN_ECHO_SAMPLE_SIZE))


@kernel
def compute_voxel_statistics(
    points: np.ndarray,
    echoes: np.ndarray,
    voxel_of_point: np.ndarray,
    voxels: np.ndarray,
    size: float,
    statistics: np.ndarray,
    point_features: np.ndarray,
) -> None:
    """Fill zeroed `statistics` (voxels, 4): 1 / count, thickness and the fraction of each echo flag.

    Also fill five columns of `point_features`: the offset from the voxel's lowest point, and the echo flags.
    """
    scale = np.float32(2 / size)
    for i in range(len(points)):
        voxel = voxel_of_point[i]
        for axis in range(3):
            point_features[i, axis] = (points[i, axis] - voxels[voxel, axis]) * scale
        point_features[i, 3] = echoes[i] & NOT_LAST_RETURN != 0
        point_features[i, 4] = echoes[i] & NOT_FIRST_RETURN != 0
        statistics[voxel, 0] += np.float32(1)
        statistics[voxel, 1] = max(statistics[voxel, 1], point_features[i, 2])
        statistics[voxel, 2] += point_features[i, 3]
        statistics[voxel, 3] += point_features[i, 4]
    for voxel in range(len(statistics)):
        fraction = statistics[voxel, 0] = np.float32(1) / statistics[voxel, 0]
        statistics[voxel, 2] *= 2 * fraction
        statistics[voxel, 3] *= 2 * fraction


def describe_shapes(
    points: np.ndarray, neighbours: np.ndarray, size: float, with_orientation: bool = False
) -> np.ndarray:
    """(points, 7): each neighbourhood's roughness, planarity, slope and width, and its point's height.

    `size` is the voxel size. `with_orientation` adds six columns: the orientation relative to x and y.
    """
    shapes = np.empty(
        (len(points), SHAPE_FEATURES + (DIRECTION_FEATURES if with_orientation else 0)), np.float32
    )
    run_in_ranges(_fill_shapes, len(points), points, neighbours, size, shapes)
    return shapes


@kernel
def _fill_shapes(
    start: int, stop: int, points: np.ndarray, neighbours: np.ndarray, size: float, shapes: np.ndarray
) -> None:
    k = neighbours.shape[1]
    for i in range(start, stop):
        x = y = z = xx = xy = xz = yy = yz = zz = 0.0
        for rank in range(k):
            j = np.uint32(neighbours[i, rank])
            dx = np.float64(points[j, 0] - points[i, 0])
            dy, dz = points[j, 1] - points[i, 1], points[j, 2] - points[i, 2]
            x, y, z = x + dx, y + dy, z + dz
            xx, xy, xz = xx + dx * dx, xy + dx * dy, xz + dx * dz
            yy, yz, zz = yy + np.float64(dy) * dy, yz + np.float64(dy) * dz, zz + np.float64(dz) * dz
        # The covariance in voxels², plus a sensor noise term that keeps every ratio defined.
        mean_scale, moment_scale, noise_variance = 1 / (k * size), 1 / (k * size * size), 1e-4
        x, y, z = x * mean_scale, y * mean_scale, z * mean_scale
        xx, yy, zz = (
            xx * moment_scale - x * x + noise_variance,
            yy * moment_scale - y * y + noise_variance,
            zz * moment_scale - z * z + noise_variance,
        )
        xy, xz, yz = xy * moment_scale - x * y, xz * moment_scale - x * z, yz * moment_scale - y * z
        # The invariants replace the eigenvalues a >= b >= c: a + b + c, ab + ac + bc and abc.
        xy_minor = xx * yy - xy * xy
        trace, minor_sum = xx + yy + zz, xy_minor + xx * zz - xz * xz + yy * zz - yz * yz
        determinant = zz * xy_minor - xx * yz * yz - yy * xz * xz + 2 * xy * xz * yz
        roughness, width = np.sqrt(max(determinant, 0.0) / minor_sum), np.sqrt(trace)
        shapes[i, 0] = 4 * roughness / (roughness + 0.1) - 2
        shapes[i, 1] = 8 * roughness / width - 1  # scattering
        shapes[i, 2] = 12 * minor_sum / (trace * trace) - 3  # -3 on a line, 0 on a plane, 1 in a ball
        shapes[i, 3] = 2 * xy_minor / minor_sum - 1  # from the squared vertical part of the normal
        shapes[i, 4] = 3 * np.sqrt(zz / trace) - 1
        shapes[i, 5] = 8 * width / (width + 2) - 4
        shapes[i, 6] = -compress_height(z) * 2  # height above the neighbours' mean
        if shapes.shape[1] > SHAPE_FEATURES:
            shapes[i, 7], shapes[i, 8] = 3 * (xx - yy) / trace, 6 * xy / trace
            shapes[i, 9], shapes[i, 10] = 6 * xz / trace, 6 * yz / trace
            shapes[i, 11], shapes[i, 12] = -compress_height(x) * 2, -compress_height(y) * 2


@inlined
def compress_height(height: float) -> float:
    """Map `height` through a signed square root, so that both kerbs and towers are resolved."""
    return 0.5 * height / np.sqrt(abs(height) + 0.05)


def compute_height_above_opening(
    points: np.ndarray, lowest_points: np.ndarray, cell: float, radius: int, pit_depth: float = np.inf
) -> np.ndarray:
    """Compressed height of `points` above the morphological opening of `lowest_points`.

    The opening applies a square of 2 `radius` + 1 cells to the minimum height of each cell. Unlike the
    window's minimum, it follows a slope and does not spread a low outlier, unless that is in every window.
    A cell that lies `pit_depth` metres below all adjacent cells is therefore filled first.
    """
    margin = 2 * radius + 1
    corner = np.floor(np.array([points[:, 0].min(), points[:, 1].min()]) / cell) - margin
    far_corner = np.floor(np.array([points[:, 0].max(), points[:, 1].max()]) / cell) + margin
    lowest = np.full((far_corner - corner + 1).astype(int), np.inf, np.float32)
    _rasterise_minimum(lowest_points, cell, corner, lowest)
    occupied = lowest < np.inf
    if pit_depth < np.inf:
        adjacent_min = _compute_adjacent_minimum(lowest)
        lowest = np.where((lowest < adjacent_min - pit_depth) & (adjacent_min < np.inf), adjacent_min, lowest)
    eroded = _filter_minimum(_filter_minimum(lowest, radius), radius)
    opened = -_filter_minimum(_filter_minimum(np.where(occupied, -eroded, np.inf), radius), radius)
    heights = np.empty(len(points), np.float32)
    _fill_heights(points, cell, corner, np.where(occupied, opened, 0), occupied.astype(np.float32), heights)
    return heights


@kernel
def _rasterise_minimum(points: np.ndarray, cell: float, corner: np.ndarray, lowest: np.ndarray) -> None:
    for i in range(len(points)):
        row, column = points[i, 0] / cell - corner[0], points[i, 1] / cell - corner[1]
        if 0 <= row < lowest.shape[0] and 0 <= column < lowest.shape[1]:
            lowest[int(row), int(column)] = min(lowest[int(row), int(column)], points[i, 2])


def _compute_adjacent_minimum(raster: np.ndarray) -> np.ndarray:
    shifted = sliding_window_view(np.pad(raster, 1, constant_values=np.inf), raster.shape)
    return np.minimum.reduce([shifted[i, j] for i in range(3) for j in range(3) if (i, j) != (1, 1)])


def _filter_minimum(raster: np.ndarray, radius: int) -> np.ndarray:
    """The minimum of `raster` within `radius` rows, transposed so that a second call covers the columns."""
    result = raster.copy()
    for shift in range(1, radius + 1):
        np.minimum(result[shift:], raster[:-shift], out=result[shift:])
        np.minimum(result[:-shift], raster[shift:], out=result[:-shift])
    return np.ascontiguousarray(result.T)


@kernel
def _fill_heights(
    points: np.ndarray,
    cell: float,
    corner: np.ndarray,
    surface: np.ndarray,
    occupied: np.ndarray,
    heights: np.ndarray,
) -> None:
    """Interpolate bilinearly between the centres of occupied cells."""
    scale = 1 / cell
    for i in range(len(points)):
        x, y = points[i, 0] * scale - corner[0] - 0.5, points[i, 1] * scale - corner[1] - 0.5
        row, column = np.uint32(x), np.uint32(y)
        fraction_x, fraction_y = x - row, y - column
        surface_sum, weight = 0.0, 1e-12
        for right in range(2):
            for up in range(2):
                fraction = (fraction_x if right else 1 - fraction_x) * (fraction_y if up else 1 - fraction_y)
                surface_sum += fraction * surface[row + right, column + up]
                weight += fraction * occupied[row + right, column + up]
        height = points[i, 2] - surface_sum / weight
        heights[i] = compress_height(min(max(height, -HEIGHT_LIMIT), HEIGHT_LIMIT))

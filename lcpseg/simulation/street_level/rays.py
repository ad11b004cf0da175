"""The rays that a scanner emits, and their traversal of a uniform grid that lists the shapes in each cell."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import njit

from lcpseg.simulation.raycast import (
    GROUND,
    get_shape_axes,
    interpolate_grid,
    intersect_shape,
    to_shape_frame,
)
from lcpseg.simulation.terrain import Terrain

MAX_RAYS = 800_000  # per scene; a scanner of higher resolution covers less road
CELL_SIZE = 1.25  # metres
GROUND_STEP = 0.2  # metres along a ray between terrain samples
MAX_INDEXED_HEIGHT = 50.0  # metres above the highest ground in which shapes are indexed


class RayIndex(NamedTuple):
    shapes: np.ndarray
    axes: np.ndarray  # (shapes, 7), from shape_axes
    starts: np.ndarray  # cell c lists shape_indices[starts[c] : starts[c + 1]]
    shape_indices: np.ndarray
    layers: int  # cells in a column
    min_z: float  # the height of the lowest cell's bottom
    ground_tops: np.ndarray  # (columns, columns), the highest ground in each
    height: np.ndarray  # the terrain's grid
    cell: float


def build_ray_index(terrain: Terrain, shapes: np.ndarray) -> RayIndex:
    column_count, min_z = int(terrain.size / CELL_SIZE), float(terrain.height.min()) - 0.1
    ground_tops = terrain.height
    first_indices = (np.arange(column_count) * CELL_SIZE / terrain.cell).astype(np.intp)
    window = (first_indices[:, None] + np.arange(int(CELL_SIZE / terrain.cell) + 3)).clip(
        max=len(terrain.axis) - 1
    )
    for _ in range(2):
        ground_tops = np.ascontiguousarray(ground_tops[window].max(axis=1).T)
    layer_count = int((ground_tops.max() + MAX_INDEXED_HEIGHT - min_z) / CELL_SIZE)
    cell_lists = _list_shapes(shapes, column_count, layer_count, min_z)
    return RayIndex(shapes, *cell_lists, min_z, ground_tops, terrain.height, terrain.cell)


@njit(cache=True)
def _list_shapes(
    shapes: np.ndarray, columns: int, layers: int, min_z: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Each shape's axes, the cells' lists, and the number of layers."""
    axes, spans = np.empty((len(shapes), 7)), np.empty((len(shapes), 3, 2), np.int64)
    for index, shape in enumerate(shapes):
        axes[index] = get_shape_axes(shape)
        cos, sin, cos_pitch, sin_pitch = np.abs(axes[index, :4])
        horizontal_extent = shape.half_length * cos_pitch + shape.half_height * sin_pitch
        vertical_extent = shape.half_length * sin_pitch + shape.half_height * cos_pitch
        centres = (shape.x, shape.y, shape.z - min_z)
        extents = (
            horizontal_extent * cos + shape.half_width * sin,
            horizontal_extent * sin + shape.half_width * cos,
            vertical_extent,
        )
        for axis, count in enumerate((columns, columns, layers)):
            spans[index, axis, 0] = max(math.floor((centres[axis] - extents[axis]) / CELL_SIZE), 0)
            spans[index, axis, 1] = min(math.floor((centres[axis] + extents[axis]) / CELL_SIZE) + 1, count)
    starts, shape_indices = np.zeros(columns * columns * layers + 1, np.int32), np.empty(0, np.int32)
    for is_fill_pass in (False, True):  # count, then fill each list from its end
        for index, span in enumerate(spans):
            for i in range(span[0, 0], span[0, 1]):
                for j in range(span[1, 0], span[1, 1]):
                    for k in range(span[2, 0], span[2, 1]):
                        cell_index = (i * columns + j) * layers + k
                        starts[cell_index] += -1 if is_fill_pass else 1
                        if is_fill_pass:
                            shape_indices[starts[cell_index]] = index
        if not is_fill_pass:
            starts[:] = np.cumsum(starts)
            shape_indices = np.empty(starts[-1], np.int32)
    return axes, starts, shape_indices, layers


@njit(cache=True, inline="always")
def _start_traversal(position: float, step: float) -> tuple[int, int, float, float]:
    """Along one axis: the cell, the step sign, and the ray lengths to its boundary and across a cell."""
    cell_index = math.floor(position / CELL_SIZE)
    if step == 0:
        return cell_index, 0, math.inf, math.inf
    distance = (cell_index + (step > 0)) * CELL_SIZE - position
    return (cell_index, 1 if step > 0 else -1, distance / step, CELL_SIZE / abs(step))


@njit(cache=True)
def trace_rays(
    ray_index: RayIndex,
    origins: np.ndarray,
    directions: np.ndarray,
    max_range: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Each ray's range, infinite if it hits nothing within `max_range`, and the hit shape's index.

    `origins` and the unit `directions` have shape (3, rays). A ray ignores a solid that it starts inside.
    """
    shapes, all_axes, starts, shape_indices, layer_count, min_z, ground_tops, height, cell = ray_index
    ranges, hit_indices = np.full(origins.shape[1], np.inf), np.full(origins.shape[1], GROUND, np.int32)
    last_ray = np.full(len(shapes), -1, np.int32)  # test each shape once per ray, not once per cell
    column_count = len(ground_tops)
    for ray in range(len(ranges)):
        x, y, z = origins[0, ray], origins[1, ray], origins[2, ray]
        dx, dy, dz = directions[0, ray], directions[1, ray], directions[2, ray]
        i, sign_i, exit_i, delta_i = _start_traversal(x, dx)
        j, sign_j, exit_j, delta_j = _start_traversal(y, dy)
        k, sign_k, exit_k, delta_k = _start_traversal(z - min_z, dz)
        entry_range, nearest_range = 0.0, max_range
        while (
            entry_range < nearest_range
            and 0 <= i < column_count
            and 0 <= j < column_count
            and 0 <= k < layer_count
        ):
            exit_range, cell_index = min(exit_i, exit_j, exit_k), (i * column_count + j) * layer_count + k
            for slot in range(starts[cell_index], starts[cell_index + 1]):
                index = shape_indices[slot]
                if last_ray[index] == ray:
                    continue
                last_ray[index] = ray
                shape, shape_axes = shapes[index], all_axes[index]
                axes = (
                    shape_axes[0],
                    shape_axes[1],
                    shape_axes[2],
                    shape_axes[3],
                    shape_axes[4],
                    shape_axes[5],
                    shape_axes[6],
                )
                origin = to_shape_frame(axes, x - shape.x, y - shape.y, z - shape.z)
                low, high = intersect_shape(shape, origin, to_shape_frame(axes, dx, dy, dz))
                if low < high and high > 0 and low < nearest_range:
                    if shape.opacity < math.inf:
                        low = max(low, 0.0) + rng.standard_exponential() / shape.opacity
                    if 0 < low < min(high, nearest_range):
                        nearest_range, hit_indices[ray] = low, index
            if z + min(dz * entry_range, dz * exit_range) <= ground_tops[i, j]:
                t = previous_t = entry_range
                previous_gap = 1.0
                while True:
                    gap = z + dz * t - interpolate_grid(height, (x + dx * t) / cell, (y + dy * t) / cell)
                    if gap <= 0:
                        t += (previous_t - t) * gap / (gap - previous_gap)
                        if t < nearest_range:
                            nearest_range, hit_indices[ray] = t, GROUND
                    if gap <= 0 or t >= exit_range:
                        break
                    previous_t, previous_gap, t = t, gap, min(t + GROUND_STEP + gap / 2, exit_range)
            entry_range = exit_range
            if exit_range == exit_i:
                i, exit_i = i + sign_i, exit_i + delta_i
            elif exit_range == exit_j:
                j, exit_j = j + sign_j, exit_j + delta_j
            else:
                k, exit_k = k + sign_k, exit_k + delta_k
        if nearest_range < max_range:
            ranges[ray] = nearest_range
    return ranges, hit_indices


class RayBatch(NamedTuple):
    """Rays in firing order that share one registration error: a pass, a sweep or a station."""

    origins: np.ndarray  # (3, n)
    directions: np.ndarray  # (3, n), unit vectors
    travelled: np.ndarray  # (n,) metres that the scanner has moved, as a proxy for time

    @classmethod
    def from_origin(cls, origin: np.ndarray, directions: np.ndarray, travelled: float) -> "RayBatch":
        origins = np.repeat(origin[:, None], directions.shape[1], axis=1)
        return cls(origins, np.ascontiguousarray(directions), np.full(directions.shape[1], travelled))


class ScannerRig(NamedTuple):
    batches: Iterator[RayBatch]
    max_range: float  # metres
    range_noise: float  # metres, one standard deviation
    misregistration: float  # metres, one standard deviation of a batch's position
    keep_fraction: float = 1.0  # of the points, chosen at random
    voxel_size: float | None = None  # metres, for thinning; None draws it from 0.03 to 0.06

"""Trace parallel laser beams against a height grid and a table of shapes.

A beam's origin is the point where it crosses z = 0; at height z it is at origin + slant * z.
"""

import math
from typing import Any

import numpy as np
from numba import njit

from lcpseg.simulation.shapes import BOX, ELLIPSOID, ROD

GROUND = -1  # the shape index of a terrain hit
ROUNDING = 0.77  # a rounded box ends where this times the distance from its centre reaches 1


@njit(cache=True, inline="always")
def interpolate_grid(grid: np.ndarray, x: float, y: float) -> float:
    max_coordinate = len(grid) - 1.000001
    x, y = min(max(x, 0.0), max_coordinate), min(max(y, 0.0), max_coordinate)
    i, j = int(x), int(y)
    lower_value = grid[i, j] + (grid[i, j + 1] - grid[i, j]) * (y - j)
    upper_value = grid[i + 1, j] + (grid[i + 1, j + 1] - grid[i + 1, j]) * (y - j)
    return lower_value + (upper_value - lower_value) * (x - i)


@njit(cache=True)
def interpolate_heights(grid: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Interpolate a square grid at positions given in cells."""
    heights = np.empty(len(x))
    for point in range(len(x)):
        heights[point] = interpolate_grid(grid, x[point], y[point])
    return heights


@njit(cache=True)
def intersect_ground(grid: np.ndarray, top: float, origins: np.ndarray, slant: np.ndarray) -> np.ndarray:
    """The height at which each beam, descending from `top`, hits `grid`. `origins` (2, n) are in cells."""
    heights = np.empty(origins.shape[1])
    for beam in range(len(heights)):
        z, previous_z, previous_height = top, top + 1, 1.0
        while True:
            x, y = origins[0, beam] + slant[0] * z, origins[1, beam] + slant[1] * z
            height_above = z - interpolate_grid(grid, x, y)
            if height_above <= 0:
                break
            previous_z, previous_height = z, height_above
            z -= 0.5 * height_above + 0.1
        heights[beam] = z + (previous_z - z) * height_above / (height_above - previous_height)
    return heights


@njit(cache=True)
def _intersect_ellipsoid(origin: tuple, step: tuple) -> tuple[float, float]:
    """The interval of t in which origin + t * step is inside the unit sphere; reversed if there is none."""
    a = step[0] ** 2 + step[1] ** 2 + step[2] ** 2
    b = origin[0] * step[0] + origin[1] * step[1] + origin[2] * step[2]
    discriminant = b * b - a * (origin[0] ** 2 + origin[1] ** 2 + origin[2] ** 2 - 1)
    if discriminant <= 0:
        return 1.0, 0.0
    root = math.sqrt(discriminant)
    return (-b - root) / a, (-b + root) / a


@njit(cache=True)
def _intersect_box(origin: tuple, step: tuple, top_length: float, top_width: float) -> tuple[float, float]:
    """`_intersect_ellipsoid` for the cube from -1 to 1 with its top face scaled."""
    low, high = -math.inf, math.inf
    for axis, top in enumerate((top_length, top_width, 1.0)):
        taper = (1 - top) / 2
        for side in (-1.0, 1.0):
            slack = 1 - taper - side * origin[axis] - taper * origin[2]
            rate = side * step[axis] + taper * step[2]
            if rate > 0:
                high = min(high, slack / rate)
            elif rate < 0:
                low = max(low, slack / rate)
            elif slack < 0:
                return 1.0, 0.0
    return low, high


@njit(cache=True, inline="always")
def intersect_shape(shape: Any, origin: tuple, step: tuple) -> tuple[float, float]:
    """The intersection interval for any row of a shape table, with the line given in the shape's frame."""
    if shape.form == ELLIPSOID:
        return _intersect_ellipsoid(origin, step)
    low, high = -math.inf, math.inf
    if shape.form != BOX:
        # The box is trimmed by an ellipsoid: a nearly infinite one for a rod.
        x, yz = (1e-6, 1.0) if shape.form == ROD else (ROUNDING, ROUNDING)
        scaled_origin = (origin[0] * x, origin[1] * yz, origin[2] * yz)
        low, high = _intersect_ellipsoid(scaled_origin, (step[0] * x, step[1] * yz, step[2] * yz))
        if high < low:
            return low, high
    box_low, box_high = _intersect_box(origin, step, shape.top_length, shape.top_width)
    return max(low, box_low), min(high, box_high)


@njit(cache=True)
def get_shape_axes(shape: Any) -> tuple:
    angle = (math.cos(shape.heading), math.sin(shape.heading), math.cos(shape.pitch), math.sin(shape.pitch))
    return (*angle, 1 / shape.half_length, 1 / shape.half_width, 1 / shape.half_height)


@njit(cache=True)
def to_shape_frame(axes: tuple, x: float, y: float, z: float) -> tuple[float, float, float]:
    """A map vector in the frame where the shape spans -1 to 1."""
    cos, sin, cos_pitch, sin_pitch, inverse_length, inverse_width, inverse_height = axes
    forward, left = x * cos + y * sin, y * cos - x * sin
    along, up = forward * cos_pitch + z * sin_pitch, z * cos_pitch - forward * sin_pitch
    return along * inverse_length, left * inverse_width, up * inverse_height


@njit(cache=True)
def intersect_shapes(
    shapes: np.ndarray,
    windows: np.ndarray,
    starts: np.ndarray,
    origins: np.ndarray,
    slant: np.ndarray,
    rays: np.ndarray,
    heights: np.ndarray,
    hit_indices: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Raise `heights` (beams, rays) to each ray's first hit, and store its shape in `hit_indices`.

    `rays` (2, rays) are offsets from a beam's axis. `origins` (2, beams) are sorted by bin; bin (i, j)
    starts at starts[i, j]. windows[shape] holds the first i and j and the last i and j that it can occlude.
    """
    for index in range(len(shapes)):
        shape = shapes[index]
        axes = get_shape_axes(shape)
        step = to_shape_frame(axes, slant[0], slant[1], 1.0)
        for i in range(windows[index, 0], windows[index, 2] + 1):
            for beam in range(starts[i, windows[index, 1]], starts[i, windows[index, 3] + 1]):
                free_path = -1.0
                for ray in range(rays.shape[1]):
                    x = origins[0, beam] + rays[0, ray] - shape.x
                    y = origins[1, beam] + rays[1, ray] - shape.y
                    origin = to_shape_frame(axes, x, y, -shape.z)
                    low, z = intersect_shape(shape, origin, step)
                    low = max(low, heights[beam, ray])
                    if z <= low:
                        continue
                    # Leaves are clustered, so neighbouring rays often stop at the same depth.
                    if free_path < 0 or rng.random() < 0.7:
                        free_path = -math.log(1 - rng.random()) / shape.opacity
                    if z - free_path > low:
                        heights[beam, ray], hit_indices[beam, ray] = z - free_path, index


def trace_beams(
    shapes: np.ndarray,
    origins: np.ndarray,
    ground: np.ndarray,
    slant: np.ndarray,
    rays: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The height at which each ray stops and the index of the hit shape, both of shape (beams, rays)."""
    corner = origins.min(axis=1, keepdims=True)
    bin_size = max(float(np.ptp(origins, axis=1).max()), 1.0) / math.sqrt(origins.shape[1])
    i, j = ((origins - corner) / bin_size).astype(np.intp)
    row_count, column_count = i.max() + 1, j.max() + 2
    bins = i * column_count + j
    permutation = np.argsort(bins, kind="stable")
    starts = np.searchsorted(bins[permutation], np.arange(row_count * column_count)).reshape(
        row_count, column_count
    )

    centre, extent = _compute_bounds(shapes, slant)
    extent += abs(rays).max()
    bounds = (np.concatenate([centre - extent - corner, centre + extent - corner]) / bin_size).T
    windows = np.ascontiguousarray(bounds.clip(0, [row_count - 1, column_count - 2] * 2), np.intp)

    heights = np.repeat(ground[permutation, None], rays.shape[1], axis=1)
    hit_indices = np.full(heights.shape, GROUND, np.int32)
    origins = np.ascontiguousarray(origins[:, permutation])
    intersect_shapes(shapes, windows, starts, origins, slant, rays, heights, hit_indices, rng)
    inverse = np.argsort(permutation)
    return heights[inverse], hit_indices[inverse]


def _compute_bounds(shapes: np.ndarray, slant: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centre and half size, each (2, shapes), of the box of origins whose beams can hit each shape."""
    forward = np.array([np.cos(shapes["heading"]), np.sin(shapes["heading"])])
    cos, sin, slant = np.cos(shapes["pitch"]), np.sin(shapes["pitch"]), slant[:, None]
    length_axis = (forward * cos - slant * sin) * shapes["half_length"]
    height_axis = (forward * sin + slant * cos) * shapes["half_height"]
    extents = np.abs([length_axis, forward[::-1] * shapes["half_width"], height_axis])
    extent = np.where(shapes["form"] == ELLIPSOID, np.linalg.norm(extents, axis=0), extents.sum(axis=0))
    return np.array([shapes["x"], shapes["y"]]) - slant * shapes["z"], extent

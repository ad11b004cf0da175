"""Quantised sampling (a random point from each occupied voxel), farthest-point and random sampling."""

import math

import numpy as np

from lcpseg.geometry.jit import kernel
from lcpseg.geometry.voxels import compute_voxel_codes, enumerate_cells


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def sample_by_voxel(points: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    """Indices of one random point in each voxel of edge `size`, in random order."""
    permutation = rng.permutation(len(points))
    return permutation[_select_first_per_voxel(points.take(permutation, axis=0), size)]


def sample_to_count(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices of exactly `count` well-spread points; they repeat only if `count` exceeds `len(points)`.

    The voxel starts at diagonal / sqrt(count), which suits a surface, and halves until enough are found.
    """
    if count == 0:
        return np.empty(0, np.int64)
    if len(points) == 0:
        raise ValueError("cannot sample from an empty cloud")
    # An axis at a time, since numpy is slow along rows of three.
    axes = [(axis - axis.min()).astype(np.float32, copy=False) for axis in points.T]
    local, diagonal = np.stack(axes, axis=1), float(np.linalg.norm([axis.max() for axis in axes]))
    voxel_size = diagonal / np.sqrt(count)
    remaining = rng.permutation(len(points))
    selections, missing_count = [], count
    # float32 resolves nothing finer than 1e-7 of the diagonal.
    while missing_count > 0 and len(remaining) > 0 and voxel_size > diagonal * 1e-7:
        selected = _select_first_per_voxel(local.take(remaining, axis=0), voxel_size)
        selections.append(remaining.take(selected))
        remaining = np.delete(remaining, selected)
        missing_count -= len(selected)
        voxel_size /= 2
    return np.resize(np.concatenate([*selections, remaining]), count)


def _select_first_per_voxel(points: np.ndarray, size: float) -> np.ndarray:
    return enumerate_cells(compute_voxel_codes(points, size))[0]


def sample_at_random(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.resize(rng.permutation(len(points)), count)


def sample_farthest(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """From a random start, each point is the farthest from all before it. Time grows with points x count."""
    selected = np.empty(min(count, len(points)), np.int64)
    x, y, z = np.ascontiguousarray((points - points[0]).T, np.float32)
    distances = np.full(len(points), np.inf, np.float32)
    _select_farthest(x, y, z, int(rng.integers(len(points))), distances, selected)
    return np.resize(selected, count)


@kernel
def _select_farthest(
    x: np.ndarray,
    y: np.ndarray,
    z: np.ndarray,
    last_selected: int,
    distances: np.ndarray,
    selected: np.ndarray,
) -> None:
    # Positive floats order as their bits do, and a maximum over integers is a loop that vectorises.
    bits = distances.view(np.int32)
    for rank in range(len(selected)):
        selected[rank], distances[last_selected] = last_selected, -1
        from_x, from_y, from_z = x[last_selected], y[last_selected], z[last_selected]
        for i in range(len(distances)):
            distance = (x[i] - from_x) ** 2 + (y[i] - from_y) ** 2 + (z[i] - from_z) ** 2
            distances[i] = distance if distance < distances[i] else distances[i]
        farthest_key = -1
        for i in range(len(distances)):
            farthest_key = max(farthest_key, int(bits[i]) << 32 | i)
        last_selected = farthest_key & 0xFFFFFFFF


SAMPLERS = {"quantised": sample_to_count, "farthest": sample_farthest, "random": sample_at_random}

"""The levels of a pyramid: the points that each keeps, and their neighbours."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from lcpseg.geometry import sampling
from lcpseg.geometry.neighbours import find_nearest_neighbours, find_neighbours_in_order
from lcpseg.geometry.preprocessing import Preprocessing
from lcpseg.geometry.voxels import thin_voxels

Array = TypeVar("Array")  # numpy arrays here, tensors in the network
NO_ROWS = np.empty((0, 1), np.int32)


class Level(NamedTuple, Generic[Array]):
    """One level of voxels. Below the finest level are the raw points."""

    positions: Array  # (voxels, 3) float32, metres
    neighbours: Array  # (voxels, k) int32, within this level; unused entries repeat the first
    finer_neighbours: Array  # (voxels, k) int32, in the level below; no rows at the finest level
    parent_of_finer: Array  # (size of the level below,) int32


def build_levels(
    positions: np.ndarray, voxel_of_point: np.ndarray, preprocessing: Preprocessing, rng: np.random.Generator
) -> list[Level[np.ndarray]]:
    """Build all levels, finest first, from the finest voxels' `positions`, which are in Morton order."""
    levels: list[Level[np.ndarray]] = []
    parents, finer_neighbours = voxel_of_point, NO_ROWS
    for index, spec in enumerate(preprocessing.neighbourhoods):
        size = preprocessing.voxel * 2**index
        if levels:
            count = preprocessing.supports[index] if preprocessing.supports else None
            kept_indices, parents = _coarsen_level(positions, size, count, preprocessing.sampling, rng)
            positions = positions.take(kept_indices, axis=0)
            # A kept point is also a point of the level below, where its neighbours are already known.
            finer_neighbours = levels[-1].neighbours.take(kept_indices, axis=0)
        neighbours = find_neighbours_in_order(positions, spec.points, spec.radius * size)
        levels.append(Level(positions, neighbours, finer_neighbours, parents))
    return levels


def _coarsen_level(
    points: np.ndarray, size: float, count: int | None, method: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Indices of the `points` to keep (`count`, or one per voxel of `size`), and each point's parent."""
    if method == "lowest":
        return thin_voxels(points, size)
    if method == "quantised" and count is None:
        kept_indices = sampling.sample_by_voxel(points, size, rng)
    else:
        count = min(count, len(points)) if count else len(thin_voxels(points, size).lowest)
        kept_indices = sampling.SAMPLERS[method](points, count, rng)
    kept_indices.sort()  # back to Morton order
    return kept_indices, find_nearest_neighbours(points[kept_indices], points, 1).ravel()


def concatenate_levels(stacks: list[list[Level[np.ndarray]]]) -> list[Level[np.ndarray]]:
    """Concatenate `stacks` into a ragged batch: no padding, and no neighbours across pillars."""
    levels, finer_offsets = [], [0] * len(stacks)
    for batch in zip(*stacks, strict=True):
        offsets = np.cumsum([0, *(len(level.positions) for level in batch[:-1])]).tolist()
        shifted = []
        for level, offset, finer_offset in zip(batch, offsets, finer_offsets, strict=True):
            neighbours, parents = level.neighbours + offset, level.parent_of_finer + offset
            shifted.append((level.positions, neighbours, level.finer_neighbours + finer_offset, parents))
        levels.append(Level(*map(np.concatenate, zip(*shifted, strict=True))))
        finer_offsets = offsets
    return levels

"""Build the network's input from the points of a pillar, for both training and prediction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple

import numpy as np

from lcpseg.geometry import features
from lcpseg.geometry.attributes import average_attributes
from lcpseg.geometry.levels import Array, Level, build_levels, concatenate_levels
from lcpseg.geometry.preprocessing import OBJECT_GEOMETRY, REGION_FEATURES, SCAN_GEOMETRY, Preprocessing
from lcpseg.geometry.regions import describe_regions
from lcpseg.geometry.voxels import thin_voxels

SHAPE_LEVELS = 3  # the finest levels, whose local shapes are features
# (cell, radius in cells, depth of a pit), in finest voxels. At 0.6 m the windows span 1.2, 6, 22, 53 and
# 163 m. In a small cell, a deep pit is more likely a canopy gap than noise, so it is kept.
HEIGHT_WINDOWS = ((2, 0, np.inf), (2, 2, np.inf), (4, 4, np.inf), (8, 5, 16), (16, 8, 16))
FLOOR_CELL = 8  # finest voxels; the surroundings of a pillar are the lowest points of such columns
FLOOR_RADIUS = max(2 * (radius + 1) * cell for cell, radius, _ in HEIGHT_WINDOWS)  # finest voxels


class Cloud(NamedTuple):
    """The points of one pillar, in float32 metres about a local origin."""

    points: np.ndarray  # (n > 0, 3)
    echoes: np.ndarray  # (n,) uint8
    attributes: np.ndarray  # (n, Preprocessing.attributes)
    surroundings: np.ndarray  # (m, 3) lowest points outside the pillar, to separate wide roofs from ground


@dataclass(frozen=True)
class Pyramid(Generic[Array]):
    """One pillar, or several concatenated with their indices offset."""

    levels: list[Level[Array]]
    voxel_features: Array  # (finest voxels, features), the attributes last
    point_features: Array  # (points, features), a vector first and the attributes last

    def map(self, convert: Callable[[Array], Any]) -> "Pyramid[Any]":
        levels = [Level(*map(convert, level)) for level in self.levels]
        return Pyramid(levels, convert(self.voxel_features), convert(self.point_features))


def build_pyramid(
    cloud: Cloud, preprocessing: Preprocessing, rng: np.random.Generator
) -> Pyramid[np.ndarray]:
    """The pyramid of `cloud`. The default `preprocessing` does not use `rng`."""
    voxel = preprocessing.voxel
    lowest, voxel_of_point = thin_voxels(cloud.points, voxel)
    positions = cloud.points.take(lowest, axis=0)
    statistics = np.zeros((len(positions), features.VOXEL_STATISTIC_FEATURES), np.float32)
    point_features = np.empty((len(cloud.points), preprocessing.point_features), np.float32)
    features.compute_voxel_statistics(
        cloud.points, cloud.echoes, voxel_of_point, positions, voxel, statistics, point_features
    )
    means = average_attributes(cloud.attributes, voxel_of_point, statistics[:, 0].copy(), point_features)

    if preprocessing.supports:
        levels, voxel_indices = _build_sampled_levels(positions, voxel_of_point, preprocessing, rng)
    else:
        levels, voxel_indices = build_levels(positions, voxel_of_point, preprocessing, rng), None
    if preprocessing.geometry == SCAN_GEOMETRY:
        heights = _compute_heights(levels, cloud.surroundings, voxel)
        columns = [statistics, *heights, *_compute_shapes(levels, voxel)]
    elif preprocessing.geometry == OBJECT_GEOMETRY:
        columns = _compute_shapes(levels, voxel, with_orientation=True)
    else:
        columns = [np.ones((len(positions), 1))]
    if preprocessing.regions:
        columns.append(np.empty((len(positions), REGION_FEATURES), np.float32))
        describe_regions(positions, levels[1].positions, cloud.surroundings, voxel, columns[-1])
    voxel_features = np.concatenate([*columns, means], axis=1, dtype=np.float32)
    voxel_features = voxel_features if voxel_indices is None else voxel_features[voxel_indices]
    return Pyramid(levels, voxel_features, point_features)


def _build_sampled_levels(
    positions: np.ndarray, voxel_of_point: np.ndarray, preprocessing: Preprocessing, rng: np.random.Generator
) -> tuple[list[Level[np.ndarray]], np.ndarray]:
    """The paper's procedure: partition the voxels into fixed-size random draws; the last is padded.

    Also returns the voxel in each row of the finest level.
    """
    size, permutation = min(preprocessing.supports[0], len(positions)), rng.permutation(len(positions))
    draws = np.sort(np.resize(permutation, (-(-len(permutation) // size), size)), axis=1)
    no_points = voxel_of_point[:0]
    stacks = [build_levels(positions[draw], no_points, preprocessing, rng) for draw in draws]
    levels = concatenate_levels(stacks)
    row_of_voxel = np.unique(draws, return_index=True)[1].astype(np.int32)
    levels[0] = levels[0]._replace(parent_of_finer=row_of_voxel[voxel_of_point])
    return levels, draws.ravel()


def _compute_heights(
    levels: list[Level[np.ndarray]], surroundings: np.ndarray, voxel: float
) -> list[np.ndarray]:
    lowest_points = np.concatenate([levels[1].positions, surroundings])
    compute_height = partial(features.compute_height_above_opening, levels[0].positions, lowest_points)
    heights = (compute_height(cell * voxel, radius, pit * voxel) for cell, radius, pit in HEIGHT_WINDOWS)
    return [height[:, None] for height in heights]


def _compute_shapes(
    levels: list[Level[np.ndarray]], voxel: float, with_orientation: bool = False
) -> list[np.ndarray]:
    """Each finest voxel's own shape features, then its ancestors'."""
    shapes, ancestor_indices = [], None
    for index, level in enumerate(levels[:SHAPE_LEVELS]):
        level_shapes = features.describe_shapes(
            level.positions, level.neighbours, voxel * 2**index, with_orientation
        )
        if index > 0:
            ancestor_indices = (
                level.parent_of_finer
                if ancestor_indices is None
                else level.parent_of_finer.take(ancestor_indices)
            )
        shapes.append(
            level_shapes if ancestor_indices is None else level_shapes.take(ancestor_indices, axis=0)
        )
    return shapes


def select_points(pyramid: Pyramid[np.ndarray], selection: np.ndarray) -> Pyramid[np.ndarray]:
    """`pyramid` with all its voxels, but only the raw points in `selection`."""
    finest, *coarser = pyramid.levels
    finest = finest._replace(parent_of_finer=finest.parent_of_finer[selection])
    return replace(pyramid, levels=[finest, *coarser], point_features=pyramid.point_features[selection])


def concatenate(pyramids: Sequence[Pyramid[np.ndarray]]) -> Pyramid[np.ndarray]:
    if len(pyramids) == 1:
        return pyramids[0]
    return Pyramid(
        concatenate_levels([pyramid.levels for pyramid in pyramids]),
        np.concatenate([pyramid.voxel_features for pyramid in pyramids]),
        np.concatenate([pyramid.point_features for pyramid in pyramids]),
    )

"""Network input for whole objects: normalised pose and size, several views, many objects per pyramid."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lcpseg.geometry.attributes import standardise
from lcpseg.geometry.levels import NO_ROWS, Level
from lcpseg.geometry.preprocessing import Preprocessing
from lcpseg.geometry.pyramid import Cloud, Pyramid, build_pyramid
from lcpseg.geometry.sampling import sample_to_count
from lcpseg.geometry.voxels import thin_voxels

# Lengths are in radii of the object.
THINNING_VOXEL = 1 / 256
OUTLIER_DISTANCE_RATIO = 2.0  # between consecutive sorted distances from the centre
MAX_OUTLIER_FRACTION = 0.2
HEADINGS = np.radians(np.arange(0, 90, 1.5))
ALIGNMENT_TOLERANCE = np.radians(4)
MAX_OBJECT_LEVELS, MAX_OBJECT_RADIUS = 6, 8.0  # the radius is in voxels of a level
OBJECT_SPACING = 32.0  # between the objects of one pyramid, which is beyond every neighbourhood


class NormalisedObject(NamedTuple):
    """A sample of an object's points in the unit ball."""

    points: np.ndarray  # (n, 3) float32, about their mean
    rows: np.ndarray  # (n,) indices into the input points
    radius: float  # metres
    alignment: np.ndarray  # (3, 3): the rotation about z that aligns the footprint's long side with x

    @property
    def is_axis_aligned(self) -> bool:
        return bool(np.abs(self.alignment[0]).max() > np.cos(ALIGNMENT_TOLERANCE))

    def get_view(self, posed: bool, view_index: int) -> np.ndarray:
        """The points of view `view_index`, which selects the mirroring.

        A `posed` object, as in CAD collections, is only mirrored in x, since its pose is informative. Any
        other is aligned with the axes and mirrored in x or y, since a footprint does not identify the front.
        """
        flips_y = view_index & 2 and not posed
        mirror = np.array([-1 if view_index & 1 else 1, -1 if flips_y else 1, 1], np.float32)
        return mirror * (self.points if posed else self.points @ self.alignment)


def normalise_object(xyz: np.ndarray, max_points: int) -> NormalisedObject:
    """Sample up to `max_points` of `xyz` (finite, z up). The result ignores translation and point order."""
    centred = xyz - np.median(xyz, axis=0)
    distances = np.linalg.norm(centred, axis=1)
    rows = np.flatnonzero(distances <= _find_inlier_radius(distances))
    extent = float(distances[rows].max()) or 1.0
    rows = rows[thin_voxels((centred[rows] / extent).astype(np.float32), THINNING_VOXEL).lowest]
    if len(rows) > max_points:
        rows = rows[sample_to_count(centred[rows], max_points, np.random.default_rng(0))]
    points = centred[rows] - centred[rows].mean(axis=0)
    radius = float(np.linalg.norm(points, axis=1).max()) or 1.0
    return NormalisedObject((points / radius).astype(np.float32), rows, radius, _compute_alignment(points))


def _find_inlier_radius(distances: np.ndarray) -> float:
    """The largest of `distances` below the first wide gap. Density varies too much to identify outliers."""
    distinct_distances = np.unique(distances)
    outer_distances = distinct_distances[int((1 - MAX_OUTLIER_FRACTION) * (len(distinct_distances) - 1)) :]
    return float(
        outer_distances[
            np.argmax(np.append(outer_distances[1:] > OUTLIER_DISTANCE_RATIO * outer_distances[:-1], True))
        ]
    )


def _compute_alignment(points: np.ndarray) -> np.ndarray:
    """The rotation that aligns the minimum-perimeter rectangle around `points[:, :2]` with the axes."""
    cos, sin = np.cos(HEADINGS), np.sin(HEADINGS)
    rotations = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1)  # (headings, 2, 2)
    side_lengths = np.ptp(rotations @ points[:, :2].T, axis=2)
    best_index, matrix = np.argmin(side_lengths.sum(axis=1)), np.eye(3, dtype=np.float32)
    matrix[:2, :2] = rotations[best_index, np.argsort(-side_lengths[best_index])].T
    return matrix


def build_objects_pyramid(
    views: Sequence[np.ndarray],
    radii: Sequence[float],
    preprocessing: Preprocessing,
    rng: np.random.Generator,
) -> Pyramid[np.ndarray]:
    """One pyramid for all `views`, spaced far apart at random offsets from the voxel grids.

    An additional last level has a row for each view.
    """
    view_indices = np.repeat(np.arange(len(views), dtype=np.int32), [len(view) for view in views])
    offsets = rng.uniform(4, 8, (len(views), 3)).astype(np.float32)
    offsets[:, 0] += OBJECT_SPACING * np.arange(len(views))
    points = np.concatenate(views)
    sizes = np.log(radii)[view_indices, None].repeat(len(preprocessing.fields), axis=1)
    attributes = np.column_stack([2 * points, standardise(sizes, points[:, :0], preprocessing)])
    cloud = Cloud(points + offsets[view_indices], np.zeros(len(points), np.uint8), attributes, points[:0])
    pyramid = build_pyramid(cloud, preprocessing, rng)
    parents = (pyramid.levels[-1].positions[:, 0] // OBJECT_SPACING).astype(np.int32)
    return replace(pyramid, levels=[*pyramid.levels, Level(offsets, NO_ROWS, NO_ROWS, parents)])

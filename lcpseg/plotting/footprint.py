"""The ground footprints of the top view and the profile. Lengths are in metres."""

import math
from dataclasses import dataclass

import numpy as np

from lcpseg.evaluation.sampling import ScalarCloud, compute_robust_bounds, estimate_covered_area

Point2D = tuple[float, float]

CORRIDOR_ASPECT_RATIO = 2.5  # a more elongated scan is rotated to be horizontal in the image
_MIN_ROTATION = math.radians(8)
STRIP_ASPECT_RATIO = 50  # a profile is this many times as long as it is wide
_DIRECTION_COUNT, _SEARCH_SAMPLE_SIZE = 12, 40_000  # for `choose_profile_line`
_OBLIQUE_PENALTY = 1.5  # exceeds a square's diagonal ratio, so a uniform tile gets a horizontal profile


@dataclass(frozen=True)
class RigidTransform:
    """A 2D coordinate system at `origin`, whose x axis is rotated by `angle` radians anticlockwise."""

    origin: Point2D
    angle: float

    def to_local(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = x - self.origin[0], y - self.origin[1]
        if not self.angle:
            return x, y
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return cos * x + sin * y, cos * y - sin * x

    def to_world(self, x: float, y: float) -> Point2D:
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return self.origin[0] + cos * x - sin * y, self.origin[1] + sin * x + cos * y


@dataclass(frozen=True)
class Footprint:
    """The rectangle that the top view shows."""

    transform: RigidTransform  # its origin is the lower left corner
    width: float
    height: float
    relief: float  # the z range, excluding outliers
    spacing: float  # the mean distance between points

    @classmethod
    def from_sample(cls, sample: ScalarCloud, point_count: int) -> "Footprint":
        xy = sample.xyz[:, :2]
        rotated = RigidTransform((0.0, 0.0), _compute_corridor_angle(xy))
        local = np.column_stack([*rotated.to_local(*xy.T), sample.z])
        (low, high), (bottom, top) = compute_robust_bounds(local[:, :2]), compute_robust_bounds(local[:, 2:])
        # The sample's outermost points lie a little inside the scan's.
        margin = (0.003 if point_count > len(sample) else 0.0001) * (high - low)
        low, high = low - margin, high + margin
        return cls(
            RigidTransform(rotated.to_world(*low), rotated.angle),
            width=float(high[0] - low[0]),
            height=float(high[1] - low[1]),
            relief=float(top[0] - bottom[0]),
            spacing=math.sqrt(estimate_covered_area(xy) / point_count),
        )


def _compute_corridor_angle(xy: np.ndarray) -> float:
    """Return the angle of the principal axis of `xy` if it is elongated and oblique, and otherwise 0."""
    low, high = compute_robust_bounds(xy)
    inliers = xy[((xy >= low) & (xy <= high)).all(axis=1)] - low
    (minor_variance, major_variance), eigenvectors = np.linalg.eigh(np.cov(inliers.T, bias=True))
    angle = (math.atan2(eigenvectors[1, 1], eigenvectors[0, 1]) + math.pi / 2) % math.pi - math.pi / 2
    is_elongated = major_variance > max(CORRIDOR_ASPECT_RATIO**2 * minor_variance, 0)
    return angle if is_elongated and abs(angle) > _MIN_ROTATION else 0.0


def choose_profile_line(sample: ScalarCloud, footprint: Footprint) -> tuple[Point2D, Point2D]:
    """Return the ends of the profile with the most occupied cells, of those near the middle of `sample`."""
    sample = sample[:: len(sample) // _SEARCH_SAMPLE_SIZE + 1]
    x, y = footprint.transform.to_local(sample.x, sample.y)
    is_visible = (abs(x / footprint.width - 0.5) <= 0.501) & (abs(y / footprint.height - 0.5) <= 0.501)
    visible = sample[is_visible] or sample
    strip_width = max(footprint.width, footprint.height) / STRIP_ASPECT_RATIO
    cell_height = min(strip_width / 2, footprint.relief / 20)
    z_indices = np.floor((visible.z - np.median(visible.z)) / cell_height).clip(-500, 500)
    candidates = []
    for direction_index in range(_DIRECTION_COUNT):
        transform = RigidTransform(
            footprint.transform.origin,
            footprint.transform.angle + math.pi * ((direction_index / _DIRECTION_COUNT + 0.5) % 1 - 0.5),
        )
        along, across = transform.to_local(visible.x, visible.y)
        strip_indices = np.floor(across / strip_width)
        first, last = np.quantile(strip_indices, [0.2, 0.8], method="nearest")
        # A strip's score is the number of occupied cells in its profile.
        cells = np.unique((strip_indices * 1024 + np.floor(along / strip_width)) * 1024 + z_indices)
        strips, cell_counts = np.unique(np.rint(cells / 1024**2), return_counts=True)
        cell_counts *= (strips >= first) & (strips <= last)
        is_in_best_strip = strip_indices == strips[cell_counts.argmax()]
        start, stop = along[is_in_best_strip].min(), along[is_in_best_strip].max()
        margin = max(5 * strip_width - (stop - start), 0) / 2
        # The line passes through a point, so the profile is never empty.
        offset = np.quantile(across[is_in_best_strip], 0.5, method="nearest")
        ends = transform.to_world(start - margin, offset), transform.to_world(stop + margin, offset)
        candidates.append((cell_counts.max() / (_OBLIQUE_PENALTY if direction_index else 1), ends))
    return max(candidates, key=lambda candidate: candidate[0])[1]


@dataclass(frozen=True)
class ProfileStrip:
    """The rectangle of `width` along the line from `start` to `end`, whose points the profile shows."""

    start: Point2D
    end: Point2D
    width: float

    @property
    def length(self) -> float:
        return math.dist(self.start, self.end)

    def select_points(self, points: ScalarCloud) -> ScalarCloud:
        """Return the `points` inside, with x along the strip and y to its left."""
        angle = math.atan2(self.end[1] - self.start[1], self.end[0] - self.start[0])
        along, across = RigidTransform(self.start, angle).to_local(points.x, points.y)
        tolerance = 1e-4 * self.length  # for the points that define the ends
        inside = (abs(across) <= self.width / 2) & (along >= -tolerance) & (along <= self.length + tolerance)
        return ScalarCloud(along, across, points.z, points.values)[np.flatnonzero(inside)]

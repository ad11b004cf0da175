"""The training crop, and basic augmentations that mimic other sensors, flights and landscapes."""

from typing import NamedTuple

import numpy as np

from lcpseg.geometry.sampling import draw_log_uniform
from lcpseg.training.labels import UNLABELLED, LabelMap

HIGH_OUTLIER_HEIGHT = 150  # voxels above a point


class Crop(NamedTuple):
    points: np.ndarray  # (n, 3) float32 metres about the crop's centre
    echoes: np.ndarray  # the flags of `compute_echo_flags`
    labels: np.ndarray
    fields: np.ndarray  # (n, named fields), as they were read
    colours: np.ndarray  # (n, 3) from 0 to 1; black for none
    intensity: np.ndarray  # (n,) float32 ranks from about 0 to 1; NaN for none
    surroundings: np.ndarray  # (m, 3) the lowest point of each cell around the crop

    def select(self, rows: np.ndarray) -> "Crop":
        return Crop._make([*(array.take(rows, axis=0) for array in self[:-1]), self.surroundings])

    def stack_points(self) -> np.ndarray:
        """Return a copy of the points, followed by the surroundings."""
        return np.concatenate([self.points, self.surroundings])

    def replace_points(self, stacked: np.ndarray) -> "Crop":
        """The inverse of `stack_points`."""
        return self._replace(points=stacked[: len(self.points)], surroundings=stacked[len(self.points) :])


class Thinning(NamedTuple):
    kept_share: float  # of the points
    is_regular: bool  # one point per voxel, as in an octree's coarse levels; otherwise random


def draw_direction(rng: np.random.Generator) -> np.ndarray:
    """Return a random horizontal float32 unit vector."""
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle)], np.float32)


def draw_thinning(density: float, voxel: float, rng: np.random.Generator) -> Thinning:
    """Draw a thinning of `density` (points per m²) to 0.07 to 8 points per voxel footprint."""
    target = draw_log_uniform(rng, 0.07, 8) / voxel**2
    return Thinning(min(1.0, target / density), target * voxel**2 < 0.7 and rng.random() < 0.5)


def vary_colours(colours: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change brightness, contrast and saturation by up to 40%. Points without colour stay without."""
    brightness, contrast, saturation = rng.uniform(0.6, 1.4, 3).tolist()
    grey = colours @ np.array([[0.299], [0.587], [0.114]], np.float32)
    mean_grey = grey.sum() / max(np.count_nonzero(grey), 1)
    varied = brightness * (mean_grey + contrast * (grey + saturation * (colours - grey) - mean_grey))
    return np.where(grey > 0, varied.clip(1 / 255, 1), 0)


def reshape_landscape(crop: Crop, voxel: float, is_level: bool, rng: np.random.Generator) -> Crop:
    """Rotate, mirror and stretch; unless `is_level`, also tilt and fold the terrain. Walls stay upright."""
    angle, scale = rng.uniform(0, 2 * np.pi), np.exp(rng.uniform(-0.18, 0.18))
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    matrix = np.zeros((3, 3))
    matrix[:2, :2] = (
        scale * np.exp(rng.uniform(-0.08, 0.08, (2, 1))) * [[rng.choice([-1, 1])], [1]] * rotation
    )
    matrix[2, 2] = scale * np.exp(rng.uniform(-0.15, 0.2))
    if not is_level:
        matrix[:2, 2] = rng.normal(0, rng.choice([0.01, 0.08, 0.3], p=[0.55, 0.3, 0.15]), 2)
    points = crop.stack_points() @ matrix.astype(np.float32)
    if not is_level and rng.random() < 0.3:
        for _ in range(2):
            wavelength, direction = voxel * rng.uniform(80, 500), rng.uniform(0, 2 * np.pi)
            wave = 2 * np.pi / wavelength * np.array([np.cos(direction), np.sin(direction), 0])
            amplitude = rng.uniform(0, 0.25) * wavelength / (2 * np.pi)  # the slope is at most a quarter
            points[:, 2] += float(amplitude) * np.sin(
                points @ wave.astype(np.float32) + rng.uniform(0, 2 * np.pi)
            )
    points += rng.uniform(0, 16 * voxel, 3).astype(np.float32)  # a random offset from the voxel grids
    return crop.replace_points(points)


def add_survey_errors(points: np.ndarray, voxel: float, rng: np.random.Generator) -> np.ndarray:
    """Add flight line misalignment and vertical noise to `points`, in place."""
    if rng.random() < 0.2:  # a second flight line, slightly misaligned
        is_second_line = rng.random(len(points)) < rng.uniform(0.2, 0.5)
        points[is_second_line] += (rng.normal(0, [0.25, 0.25, 0.08]) * voxel).astype(np.float32)
    if rng.random() < 0.4:
        points[:, 2] += rng.standard_normal(len(points), np.float32) * (rng.uniform(0, 0.07) * voxel)
    return points


def erase_echoes(echoes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Clear some or all `echoes`: a scan may lack return numbers, and leaf-on canopy has fewer returns."""
    kept_share = rng.choice([0.0, rng.uniform(0.2, 1), 1.0], p=[0.2, 0.25, 0.55])
    return echoes * (rng.random(len(echoes)) < kept_share) if kept_share < 1 else echoes


def add_outliers(crop: Crop, label_map: LabelMap, voxel: float, rng: np.random.Generator) -> Crop:
    """Add outliers to `crop`. Only those below the ground or far above it are unambiguous and get a label."""
    point_count = len(crop.points)
    outlier_count = min(int(np.exp(rng.uniform(0, 5.5))), 1 + point_count // 20)
    crop = crop.select(np.append(np.arange(point_count), rng.integers(point_count, size=outlier_count)))
    offset_voxels = rng.choice([-1, 1], outlier_count) * np.exp(rng.uniform(1, 6, outlier_count))
    crop.points[point_count:, 2] += offset_voxels * voxel
    is_labelled = (offset_voxels > HIGH_OUTLIER_HEIGHT) | (
        (offset_voxels < 0) & label_map.is_ground[crop.labels[point_count:]]
    )
    crop.labels[point_count:] = np.where(is_labelled, label_map.by_name.get("other", UNLABELLED), UNLABELLED)
    return crop

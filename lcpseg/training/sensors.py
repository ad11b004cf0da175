"""Augmentations that mimic other sensors, their faults and derived products. Lengths are in metres."""

import numpy as np

from lcpseg.geometry.features import NOT_FIRST_RETURN, NOT_LAST_RETURN
from lcpseg.geometry.sampling import draw_log_uniform
from lcpseg.geometry.terrain import compute_heights_above_ground
from lcpseg.geometry.voxels import thin_columns
from lcpseg.training.augment import Crop, draw_direction
from lcpseg.training.landforms import MIN_GROUND_POINTS, compute_signed_distance, compute_waves

INTENSITY_DROPOUT = 0.35
MIN_NOISE_DEPTH = 0.28
MAX_TILT = 0.6  # radians
POINTS_PER_COLUMN = 3  # on average, in the columns whose top hides what is below


def add_range_noise(crop: Crop, rng: np.random.Generator) -> Crop:
    """An old or low-cost sensor: up to 0.12 m of noise, and flight lines up to about 0.3 m apart."""
    points = crop.points.copy()
    points[:, 2] += rng.standard_normal(len(points), np.float32) * draw_log_uniform(rng, 0.025, 0.12)
    if rng.random() < 0.5:
        is_second_line = rng.random(len(points)) < rng.uniform(0.2, 0.5)
        if rng.random() < 0.5:
            is_second_line &= (points[:, :2] - rng.choice(points)[:2]) @ draw_direction(rng) > 0
        points[is_second_line] += rng.normal(0, [0.25, 0.25, 0.12]).astype(np.float32)
    return crop._replace(points=points)


def apply_scan_pattern(crop: Crop, density: float, rng: np.random.Generator) -> Crop:
    """Widely spaced scan lines, fewer returns, duplicates and rounded coordinates. `density` is per m²."""
    if density > 1.5 and rng.random() < 0.5:
        period, duty_cycle = draw_log_uniform(rng, 0.8, 4), max(rng.uniform(0.08, 0.4), 0.3 / density)
        crop = crop.select(np.flatnonzero(crop.points[:, :2] @ draw_direction(rng) / period % 1 < duty_cycle))
    if rng.random() < 0.3:  # first and last returns only, as older sensors recorded
        crop = crop.select(np.flatnonzero(crop.echoes != NOT_LAST_RETURN | NOT_FIRST_RETURN))
    elif rng.random() < 0.2:  # last returns only, without their numbers
        crop = crop.select(np.flatnonzero(crop.echoes & NOT_LAST_RETURN == 0))
        crop.echoes[:] = 0
    point_count = len(crop.points)
    if point_count and rng.random() < 0.3:
        duplicates = np.flatnonzero(rng.random(point_count) < rng.uniform(0.3, 1))
        crop = crop.select(np.append(np.arange(point_count), duplicates))
        crop.points[point_count:, 2] += rng.normal(0, rng.choice([0, 0.04]), len(duplicates))
    if rng.random() < 0.3:
        step = rng.choice([0.03125, 0.1, 0.25, 0.5], 2).astype(np.float32)
        crop.points[:, :2] = np.round(crop.points[:, :2] / step) * step
    return crop


def add_void(crop: Crop, rng: np.random.Generator) -> Crop:
    """A ragged scan boundary, a gap or a narrow corridor."""
    xy = crop.stack_points()[:, :2]
    distance, kind = compute_signed_distance(xy, rng.choice(crop.points)[:2], rng), rng.random()
    if kind < 0.55:
        is_kept = distance < rng.uniform(0, 30)
    elif kind < 0.85:
        is_kept = np.abs(distance) > rng.uniform(1, 15)
    else:
        is_kept = np.abs(distance) < rng.uniform(12, 40)
    point_count = len(crop.points)
    crop = crop._replace(surroundings=crop.surroundings[is_kept[point_count:]])
    return crop.select(np.flatnonzero(is_kept[:point_count]))


def limit_field_of_view(crop: Crop, is_ground: np.ndarray, rng: np.random.Generator) -> Crop:
    """A street scanner with a narrow vertical field of view sees only the lowest few metres."""
    if np.count_nonzero(is_ground) < MIN_GROUND_POINTS:
        return crop
    heights = compute_heights_above_ground(crop.points, is_ground, 1.0)
    distance = np.hypot(*(crop.points[:, :2] - rng.choice(crop.points[is_ground])[:2]).T)
    ceiling = rng.uniform(1.6, 3) + distance * draw_log_uniform(rng, 0.02, 0.25)
    return crop.select(np.flatnonzero(heights < ceiling))


def vary_intensity(crop: Crop, rng: np.random.Generator) -> Crop:
    """Drop the intensity ranks, or add speckle, a smooth gain and another flight line's offset to them."""
    if rng.random() < INTENSITY_DROPOUT:
        return crop._replace(intensity=np.full_like(crop.intensity, np.nan))
    point_count = len(crop.points)
    noise = rng.standard_normal(point_count, np.float32) * draw_log_uniform(rng, 0.002, 0.25)
    if rng.random() < 0.3:
        noise += compute_waves(crop.points[:, :2], (30, 400), rng, 2) * rng.uniform(0, 0.2)
    if rng.random() < 0.15:
        noise += (rng.random(point_count) < rng.uniform(0.2, 0.5)) * np.float32(rng.normal(0, 0.3))
    return crop._replace(intensity=crop.intensity + noise)


def add_low_noise(crop: Crop, is_ground: np.ndarray, label: int, rng: np.random.Generator) -> Crop:
    """Isolated or clustered returns below the ground. `is_ground` is per point."""
    ground_rows = np.flatnonzero(is_ground)
    if len(ground_rows) < MIN_GROUND_POINTS:
        return crop
    # Among sparse ground points, a shallow outlier would be as plausible as the ground itself.
    area = np.ptp(crop.points[:, 0]) * np.ptp(crop.points[:, 1]) / 1.5
    min_depth = float(np.clip(0.4 * np.sqrt(area / len(ground_rows)), MIN_NOISE_DEPTH, 5))
    max_count = 1 + len(ground_rows) // 40
    if rng.random() < 0.6:
        count = (
            int(draw_log_uniform(rng, 1, max_count))
            if rng.random() < 0.6
            else max_count // int(rng.integers(1, 5))
        )
        rows = rng.choice(ground_rows, count)
        max_depth = min_depth * draw_log_uniform(rng, 3, 150)
        offsets = rng.normal(0, [0.15, 0.15, 0], (count, 3))
        offsets[:, 2] = -np.exp(rng.uniform(np.log(min_depth), np.log(max_depth), count))
    else:
        cluster_count = int(draw_log_uniform(rng, 1, 25))
        cluster_size = int(draw_log_uniform(rng, 2, min(200, 2 + max_count)))
        rows = rng.choice(ground_rows, cluster_count).repeat(cluster_size)
        radius, thickness = draw_log_uniform(rng, 0.3, 2.5), draw_log_uniform(rng, 0.03, 0.6)
        offsets = rng.normal(0, [radius, radius, thickness], (len(rows), 3))
        min_offset = min_depth + 2 * thickness + 0.5 * radius
        offsets[:, 2] -= min_offset * np.exp(rng.uniform(0, 2.8, cluster_count)).repeat(cluster_size)
    return _append_noise(crop, rows, offsets, label, NOT_FIRST_RETURN, rng)


def add_high_noise(crop: Crop, label: int, rng: np.random.Generator) -> Crop:
    """Birds, haze or a cloud, above everything else."""
    point_count, heights = len(crop.points), crop.points[:, 2]
    count = int(draw_log_uniform(rng, 1, 2 + point_count / 5))
    if rng.random() < 0.5:
        rows = rng.integers(point_count, size=1 + count // 10)
        offsets = rng.normal(0, [0.5, 0.5, 0], (len(rows), 3))
        offsets[:, 2] = (
            heights.max() - heights[rows] + np.exp(rng.uniform(np.log(12), np.log(600), len(rows)))
        )
    else:
        rows = np.full(count, rng.integers(point_count))
        radius = min(draw_log_uniform(rng, 0.2, 3) * count**0.5, 60)
        thickness = draw_log_uniform(rng, 0.5, 15)
        offsets = rng.normal(0, [radius, radius, thickness], (count, 3))
        offsets[:, 2] += heights.max() - heights[rows] + 3 * thickness + draw_log_uniform(rng, 20, 600)
    return _append_noise(crop, rows, offsets, label, NOT_LAST_RETURN, rng)


def _append_noise(
    crop: Crop, rows: np.ndarray, offsets: np.ndarray, label: int, echo: int, rng: np.random.Generator
) -> Crop:
    """Append copies of the points at `rows`, moved by `offsets`. Some get `echo`, if `crop` has flags."""
    point_count, flagged_share = len(crop.points), rng.choice([0, rng.random()]) * crop.echoes.any()
    crop = crop.select(np.append(np.arange(point_count), rows))
    crop.points[point_count:] += offsets
    crop.labels[point_count:] = label
    crop.echoes[point_count:] = echo * (rng.random(len(rows)) < flagged_share)
    crop.intensity[point_count:] *= rng.random(len(rows)) * rng.choice([0, 0.3, 2])
    return crop


def apply_aerial_variant(crop: Crop, is_ground: np.ndarray, voxel: float, rng: np.random.Generator) -> Crop:
    """Reduce `crop` to its top surface, normalise its heights or tilt it. `is_ground` is per point."""
    kind = rng.random()
    if len(crop.points) == 0:
        return crop
    if kind < 0.65:
        return _keep_top_surface(crop, voxel, rng)
    if kind < 0.8 and is_ground.any():
        heights = compute_heights_above_ground(crop.points, is_ground, 2 * voxel)
        return crop._replace(
            points=np.column_stack([crop.points[:, :2], heights]), surroundings=crop.surroundings[:0]
        )
    angle = rng.uniform(0, MAX_TILT)
    cos, sin = np.cos(angle), np.sin(angle)
    rotation = np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]], np.float32)
    return crop._replace(points=crop.points @ rotation, surroundings=crop.surroundings @ rotation)


def _keep_top_surface(crop: Crop, voxel: float, rng: np.random.Generator) -> Crop:
    """Remove most points far below the local maximum, as in leaf-on scans or photogrammetry."""
    cell_count = len(thin_columns(crop.points, 8 * voxel).lowest)
    width = 8 * voxel * np.sqrt(POINTS_PER_COLUMN * rng.uniform(0.7, 2) * cell_count / len(crop.points))
    highest, column = thin_columns(crop.points * np.array([1, 1, -1], np.float32), width)
    depth = crop.points[highest[column], 2] - crop.points[:, 2]
    is_visible = depth < width * rng.uniform(0.5, 1.2) + rng.exponential(
        rng.uniform(0.1, 1) * voxel, len(depth)
    )
    crop = crop.select(np.flatnonzero(is_visible | (rng.random(len(depth)) < rng.uniform(0, 0.4) ** 2)))
    return crop._replace(echoes=crop.echoes * (rng.random(len(crop.echoes)) < rng.uniform(-0.2, 0.6)))

"""Augmentations of the terrain and its vegetation in an airborne crop. Lengths are in metres."""

from collections.abc import Callable

import numpy as np

from lcpseg.geometry.sampling import draw_log_uniform
from lcpseg.geometry.terrain import compute_heights_above_ground
from lcpseg.training.augment import Crop, draw_direction

MIN_GROUND_POINTS = 20
GROUND_CELL = 1.2


def compute_signed_distance(xy: np.ndarray, anchor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The approximate distance of (n, 2) `xy` to a random straight, wavy or cornered line near `anchor`."""
    normal, offsets = draw_direction(rng), xy - anchor
    across, along = offsets @ normal, offsets @ np.array([-normal[1], normal[0]])
    shape = rng.random()
    if shape < 0.55:
        for wavelength in (rng.uniform(40, 200), rng.uniform(8, 40)):
            amplitude = rng.uniform(0, 0.15) * wavelength
            across += amplitude * np.sin(2 * np.pi / wavelength * along + rng.uniform(0, 7))
    elif shape < 0.8:
        across = np.minimum(across, along) * (1 if rng.random() < 0.5 else -1)
    return np.asarray(across)


def compute_waves(
    xy: np.ndarray, wavelengths: tuple[float, float], rng: np.random.Generator, count: int = 4
) -> np.ndarray:
    """A smooth random field over (n, 2) `xy` with unit variance, as a sum of `count` plane waves."""
    field = np.zeros(len(xy), np.float32)
    for _ in range(count):
        wave_vector = draw_direction(rng) * (2 * np.pi / draw_log_uniform(rng, *wavelengths))
        field += np.sin(xy @ wave_vector + rng.uniform(0, 7))
    return field * (2 / count) ** 0.5


def displace_heights(crop: Crop, compute_rise: Callable[[np.ndarray], np.ndarray]) -> Crop:
    """Raise the points and their surroundings by a function of their (n, 2) horizontal positions."""
    points = crop.stack_points()
    points[:, 2] += compute_rise(np.ascontiguousarray(points[:, :2]))
    return crop.replace_points(points)


def add_terrain_step(crop: Crop, rng: np.random.Generator) -> Crop:
    """A retaining wall, a cliff, terraces, an embankment or a trench. Objects move with the terrain."""

    def compute_rise(xy: np.ndarray) -> np.ndarray:
        distance, kind = compute_signed_distance(xy, rng.choice(crop.points)[:2], rng), rng.random()
        height = draw_log_uniform(rng, 0.6, 25 if kind < 0.45 else 7)
        ramp_width = height * draw_log_uniform(rng, 0.03, 1.5)
        if kind < 0.45:
            return np.asarray(height * (distance / ramp_width).clip(0, 1))
        if kind < 0.8:
            period = ramp_width + max(height * rng.uniform(1, 5), rng.uniform(2.5, 20))
            phase = (distance / period).clip(-int(rng.integers(1, 7)), int(rng.integers(1, 7)))
            terrace = np.floor(phase)
            return np.asarray(height * (terrace + ((phase - terrace) * (period / ramp_width)).clip(0, 1)))
        sign = 1 if rng.random() < 0.5 else -1
        ramp_width = max(ramp_width, 0.7 * height) if sign > 0 else ramp_width  # or it resembles a roof
        profile = (rng.uniform(1, 15) + ramp_width - np.abs(distance)) / ramp_width
        return np.asarray(sign * height * profile.clip(0, 1))

    return displace_heights(crop, compute_rise)


def add_micro_relief(crop: Crop, rng: np.random.Generator) -> Crop:
    """Hummocks, gullies and sharp ridges with wavelengths of 4 to 40 m."""

    def compute_rise(xy: np.ndarray) -> np.ndarray:
        rise, slope = np.zeros(len(xy), np.float32), rng.uniform(0.05, 0.3)
        for _ in range(4):
            wavelength = draw_log_uniform(rng, 4, 40)
            wave = np.sin(xy @ draw_direction(rng) * (2 * np.pi / wavelength) + rng.uniform(0, 7))
            wave = np.abs(wave) * (1 if rng.random() < 0.5 else -1) if rng.random() < 0.3 else wave
            rise += slope * wavelength / (2 * np.pi) * wave
        return rise

    return displace_heights(crop, compute_rise)


def estimate_terrain(crop: Crop, is_ground: np.ndarray, cell: float) -> np.ndarray:
    """The smoothed ground height under each point, ground points included. `is_ground` is per point."""
    reference = crop.points[is_ground]
    is_reference = np.arange(len(reference) + len(crop.points)) < len(reference)
    heights = compute_heights_above_ground(np.concatenate([reference, crop.points]), is_reference, cell)
    return np.asarray(crop.points[:, 2] - heights[len(reference) :])


def flatten_terrain(crop: Crop, is_ground: np.ndarray, relief: float, rng: np.random.Generator) -> Crop:
    """Scale the terrain's heights by `relief`, keeping its texture and the objects on it."""
    if np.count_nonzero(is_ground) < MIN_GROUND_POINTS:
        return crop
    points, surroundings = crop.points.copy(), crop.surroundings.copy()
    points[:, 2] -= (1 - relief) * estimate_terrain(crop, is_ground, rng.uniform(1.5, 4))
    surroundings[:, 2] = relief * surroundings[:, 2] - np.abs(rng.normal(0, 0.04, len(surroundings)))
    return crop._replace(points=points, surroundings=surroundings)


def shorten_vegetation(
    crop: Crop, is_ground: np.ndarray, is_vegetation: np.ndarray, rng: np.random.Generator
) -> Crop:
    """Compress trees into scrub by scaling their heights above 0.5 m. The masks are per point."""
    if np.count_nonzero(is_ground) < MIN_GROUND_POINTS:
        return crop
    heights, points = compute_heights_above_ground(crop.points, is_ground, GROUND_CELL), crop.points.copy()
    points[:, 2] -= is_vegetation * (heights - 0.5).clip(0) * (1 - draw_log_uniform(rng, 0.08, 0.5))
    return crop._replace(points=points)


def close_canopy(crop: Crop, is_ground: np.ndarray, rng: np.random.Generator) -> Crop:
    """Simulate a closed canopy: keep few of the low points under objects taller than 1 m."""
    if np.count_nonzero(is_ground) < MIN_GROUND_POINTS:
        return crop
    heights = compute_heights_above_ground(crop.points, is_ground, GROUND_CELL)
    column, row = (((axis - axis.min()) / 2).astype(np.int64) for axis in crop.points.T[:2])
    cell_index = column * (row.max() + 1) + row
    cover = np.bincount(cell_index, heights > 1) / np.bincount(cell_index).clip(1)
    is_occluded = (cover[cell_index] > 0.3) & (heights < rng.uniform(0.3, 3))
    is_kept = ~is_occluded | (rng.random(len(heights)) < draw_log_uniform(rng, 0.005, 0.3))
    return crop.select(np.flatnonzero(is_kept))

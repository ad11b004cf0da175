"""Add a lake, a sea or level paving to an airborne crop. Lengths are in metres."""

import numpy as np

from lcpseg.geometry.features import NOT_FIRST_RETURN, NOT_LAST_RETURN
from lcpseg.geometry.sampling import draw_log_uniform
from lcpseg.training.augment import Crop, draw_direction
from lcpseg.training.landforms import MIN_GROUND_POINTS, compute_waves, estimate_terrain

SEA_SHARE = 0.5
MIN_DEPTH = 0.05  # shallower terrain stays land


def flood_terrain(crop: Crop, is_ground: np.ndarray, water_label: int, rng: np.random.Generator) -> Crop:
    """Slope the terrain towards one side, and replace the points below a water level by water returns."""
    if np.count_nonzero(is_ground) < MIN_GROUND_POINTS:
        return crop
    point_count, is_sea = len(crop.points), rng.random() < SEA_SHARE
    points = crop.stack_points()
    terrain = np.append(estimate_terrain(crop, is_ground, 3.0), crop.surroundings[:, 2])
    xy, downhill = np.ascontiguousarray(points[:, :2]), draw_direction(rng)
    rise = -(xy @ downhill) * draw_log_uniform(rng, 0.008, 0.15)
    points[:, 2] += rise
    terrain += rise
    level = float(np.quantile(terrain[:point_count], rng.uniform(0.1, 0.9)))
    rows = np.flatnonzero(terrain < level - MIN_DEPTH)
    if len(rows) == 0:
        return crop
    xy, depth = xy[rows], level - terrain[rows]

    # Waves shoal, and far from the shore the water is usually less turbid and reflects less.
    offshore = depth / (depth + float(np.quantile(depth, rng.uniform(0.1, 0.5))))
    swell = _compute_swell(xy, downhill, rng)
    if rng.random() < 0.3:  # another flight line passes at another time
        swell = np.where(
            rng.random(len(rows)) < rng.uniform(0.2, 0.5), _compute_swell(xy, downhill, rng), swell
        )
    amplitude = draw_log_uniform(rng, 0.04, 0.45) if is_sea else draw_log_uniform(rng, 0.002, 0.03)
    roughness = rng.normal(0, draw_log_uniform(rng, 0.012, 0.08 if is_sea else 0.05), len(rows))
    points[rows, 2] = level + amplitude * offshore * swell + roughness

    reflectance = (
        compute_waves(xy, (6, 120), rng, 6) * rng.uniform(0.3, 2.5) + swell * rng.uniform(0, 1) * is_sea
    )
    signal = reflectance + rng.uniform(-2, 5 if is_sea else 3.5) - offshore * rng.uniform(0, 5)
    is_in_crop = rows < point_count
    crop_rows = rows[is_in_crop]
    # A point of the surroundings represents many pulses, so it is likelier to return.
    is_returned = rng.logistic(size=len(rows)) < signal + 3 * ~is_in_crop
    is_returned[is_in_crop] &= crop.echoes[crop_rows] & NOT_FIRST_RETURN == 0
    is_kept = np.ones(len(points), bool)
    is_kept[rows] = is_returned

    flooded = crop.select(np.arange(point_count))._replace(
        points=points[:point_count], surroundings=points[point_count:][is_kept[point_count:]]
    )
    flooded.labels[crop_rows], flooded.echoes[crop_rows] = water_label, 0
    intensity = _draw_intensity(signal[is_in_crop], rng)
    flooded.intensity[crop_rows] = intensity + 0 * crop.intensity[crop_rows]  # keeps NaN
    return flooded.select(np.flatnonzero(is_kept[:point_count]))


def pave_terrain(crop: Crop, is_ground: np.ndarray, label: int, rng: np.random.Generator) -> Crop:
    """Fill the terrain up to one level, as for a sports field: the shape of water, with all its returns.

    `label` is that of the ground. Objects rise with the fill, or are removed.
    """
    if np.count_nonzero(is_ground) < MIN_GROUND_POINTS:
        return crop
    terrain, share = estimate_terrain(crop, is_ground, 3.0), rng.uniform(0.15, 1.2)
    level = float(np.quantile(terrain, min(share, 1)))
    fill, crop = (level - terrain).clip(0), crop.select(np.arange(len(terrain)))
    is_paved = (terrain <= level) & (is_ground | (crop.points[:, 2] < terrain + 0.3) | (rng.random() < 0.4))
    paved_count, roughness = np.count_nonzero(is_paved), draw_log_uniform(rng, 0.002, 0.05)
    crop.points[:, 2] += fill
    drainage = compute_waves(crop.points[is_paved, :2], (40, 250), rng) * rng.choice(
        [0, rng.uniform(0, 0.12)]
    )
    crop.points[is_paved, 2] = level + drainage + rng.normal(0, roughness, paved_count)
    is_kept = ~is_paved | (crop.echoes & NOT_LAST_RETURN == 0)
    crop.labels[is_paved], crop.echoes[is_paved] = label, 0
    if rng.random() < 0.8:  # one material, often dark; adding 0 times the old value keeps NaN
        ranks = rng.normal(rng.random() ** 2.5, rng.uniform(0.01, 0.1), paved_count)
        crop.intensity[is_paved] = ranks + 0 * crop.intensity[is_paved]
    surroundings = crop.surroundings.copy()
    surroundings[:, 2] = surroundings[:, 2].clip(level - roughness, level if share > 1 else None)
    return crop._replace(surroundings=surroundings).select(np.flatnonzero(is_kept))


def _compute_swell(xy: np.ndarray, heading: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Long, peaked crests across `heading` under shorter wind waves, with about unit variance."""
    wavelength = draw_log_uniform(rng, 6, 80)
    phase = xy @ heading * (2 * np.pi / wavelength) + compute_waves(xy, (2 * wavelength, 8 * wavelength), rng)
    crests = np.sin(phase + rng.uniform(0, 7))
    crests = crests + rng.uniform(0, 0.8) * (crests.clip(0) ** 4 - 0.2)
    return np.asarray(crests + compute_waves(xy, (2, 20), rng) * rng.uniform(0.1, 0.7))


def _draw_intensity(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return intensity ranks: mostly dark and speckled, brighter with `signal`, and sometimes specular."""
    mean = rng.uniform(0, 0.2) if rng.random() < 0.6 else rng.uniform(0.1, 0.6)
    ranks = mean + rng.uniform(0, 0.06) * signal + rng.normal(0, rng.uniform(0.03, 0.25), len(signal))
    is_specular = rng.random(len(signal)) < (draw_log_uniform(rng, 0.005, 0.4) if rng.random() < 0.4 else 0)
    return np.where(is_specular, 1 + rng.random(len(signal)), ranks)

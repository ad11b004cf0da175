"""Add objects to a crop: plain roofs, or objects from other scans, so that no class depends on its site."""

import numpy as np

from lcpseg.geometry.features import NOT_FIRST_RETURN, compute_height_above_opening
from lcpseg.geometry.pyramid import HEIGHT_WINDOWS
from lcpseg.geometry.voxels import thin_columns
from lcpseg.training.augment import Crop
from lcpseg.training.labels import UNLABELLED

MIN_PASTE_GROUND_POINTS = 3
MAX_RELIEF = 4  # voxels between the quartiles of the ground; on steeper land a pasted object would float
MIN_HEIGHT = 0.7  # voxels; lower points would be indistinguishable from the new ground
HALL_SIDE, WIDE_HALL_SIDE, HOUSE_SIDE, ROOF_HEIGHT = (90, 270), (90, 520), (8, 40), (5, 30)  # voxels
HALL_SHARE, HOUSE_COUNT = 1 / 3, 3
MIN_ROOF_CLEARANCE = 0.7  # 2 m, on the compressed scale of the height features


def paste_object(
    crop: Crop, donor_crop: Crop, label: int, is_ground: np.ndarray, voxel: float, rng: np.random.Generator
) -> Crop:
    """Copy the points of `donor_crop` with `label` onto the ground of `crop`. `is_ground` is per label."""
    ground, donor_ground = (subset.points[is_ground[subset.labels]] for subset in (crop, donor_crop))
    if min(len(ground), len(donor_ground)) < MIN_PASTE_GROUND_POINTS:
        return crop
    position, radius = rng.choice(ground), np.abs(donor_crop.points[:, :2]).max()
    ground = ground[np.hypot(*(ground - position).T[:2]) <= radius]
    quartiles = np.array([np.quantile(points[:, 2], [0.25, 0.5, 0.75]) for points in (ground, donor_ground)])
    if np.ptp(quartiles, axis=1).max() > MAX_RELIEF * voxel:
        return crop
    level, donor_level = quartiles[:, 1]
    x, y, z = donor_crop.points.T
    min_z = donor_level + MIN_HEIGHT * voxel + np.ptp(quartiles, axis=1).sum()
    donor_crop = donor_crop.select(
        np.flatnonzero((donor_crop.labels == label) & (np.hypot(x, y) < radius) & (z > min_z))
    )
    if len(donor_crop.points) == 0:
        return crop
    donor_crop = donor_crop._replace(
        points=donor_crop.points + np.array([*position[:2], level - donor_level], np.float32),
        echoes=donor_crop.echoes * crop.echoes.any(),
        colours=donor_crop.colours * crop.colours.any(),
        # Adding 0 times the crop's intensity keeps NaN.
        intensity=np.nan_to_num(donor_crop.intensity, nan=rng.random()) + 0 * crop.intensity[0],
    )
    joined = Crop._make(
        [*map(np.concatenate, zip(crop[:-1], donor_crop[:-1], strict=True)), crop.surroundings]
    )
    return joined.select(np.flatnonzero(~_find_occluded(joined.points, len(crop.points), voxel, rng)))


def _find_occluded(
    points: np.ndarray, first_pasted: int, voxel: float, rng: np.random.Generator
) -> np.ndarray:
    """Mask the `points` before `first_pasted` that later ones occlude: about one each, in the same column."""
    column = thin_columns(points, 2 * voxel).voxel_indices
    original_counts, pasted_counts = (
        np.bincount(subset, minlength=column.max() + 1) for subset in np.split(column, [first_pasted])
    )
    top = np.full(len(original_counts), -np.inf, np.float32)
    np.maximum.at(top, column[first_pasted:], points[first_pasted:, 2])
    is_sampled = rng.random(len(points)) * original_counts[column] < pasted_counts[column]
    return is_sampled & (points[:, 2] < top[column]) & (np.arange(len(points)) < first_pasted)


def add_roofs(crop: Crop, label: int, voxel: float, has_regions: bool, rng: np.random.Generator) -> Crop:
    """Add flat roofs without walls to `crop`: one that is wider than most crops, or a few small ones.

    Only a model that `has_regions` can recognise a roof that is wider than the widest height window.
    """
    hall_range = WIDE_HALL_SIDE if has_regions else HALL_SIDE
    for side_range in [hall_range] if rng.random() < HALL_SHARE else [HOUSE_SIDE] * HOUSE_COUNT:
        crop = add_roof(crop, label, side_range, voxel, rng)
    return crop


def add_roof(
    crop: Crop, label: int, side_range: tuple[int, int], voxel: float, rng: np.random.Generator
) -> Crop:
    """Add one roof with `label` to `crop`. Its length and width are drawn from `side_range`, in voxels."""
    if len(crop.points) == 0:
        return crop
    half_size, angle = rng.uniform(*side_range, 2) * voxel / 2, rng.uniform(0, np.pi)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    points = crop.stack_points()
    anchor = rng.choice(crop.points)[:2]
    local_xy = (points[:, :2] - anchor) @ rotation + rng.uniform(-0.9, 0.9, 2) * half_size
    is_covered = (np.abs(local_xy) < half_size).all(axis=1)
    if not is_covered.any():
        return crop
    ground_heights = points[is_covered][thin_columns(points[is_covered], 8 * voxel).lowest, 2]
    top = np.quantile(ground_heights, 0.95) + voxel * rng.uniform(*ROOF_HEIGHT)
    drop = rng.choice([0, rng.uniform(0, 0.03)]) * np.abs(local_xy[is_covered, 0])
    points[is_covered, 2] = (
        top + drop.max() - drop + rng.normal(0, rng.uniform(0.01, 0.07) * voxel, len(drop))
    )

    # Where the scan ends before the roof does, nothing shows that it is raised.
    cell, radius, _ = HEIGHT_WINDOWS[-1]
    point_count = len(crop.points)
    is_raised = (
        compute_height_above_opening(points[:point_count], points, cell * voxel, radius) > MIN_ROOF_CLEARANCE
    )
    if side_range == WIDE_HALL_SIDE:  # ground on three sides distinguishes it from a terrace
        is_alongside = np.abs(local_xy[:, ::-1]) < half_size[::-1]
        is_raised |= (
            sum(((sign * local_xy > half_size) & is_alongside).any(axis=0).sum() for sign in (-1, 1)) >= 3
        )
    roof_intensity = (
        rng.uniform(0, 1.1) + rng.normal(0, 0.05, point_count).astype(np.float32) + 0 * crop.intensity
    )
    is_roof = is_covered[:point_count]
    labels = np.where(is_roof, np.where(is_raised, label, UNLABELLED), crop.labels).astype(np.uint8)
    visible_rows = np.flatnonzero(~is_roof | (crop.echoes & NOT_FIRST_RETURN == 0))
    return crop._replace(
        points=points[:point_count],
        echoes=crop.echoes * ~is_roof,
        labels=labels,
        intensity=np.where(is_roof, roof_intensity, crop.intensity),
        surroundings=points[point_count:],
    ).select(visible_rows)

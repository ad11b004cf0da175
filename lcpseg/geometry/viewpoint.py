"""Statistics of a sample of a scan that indicate its platform: airborne, street-level or indoor."""

from typing import NamedTuple

import numpy as np

from lcpseg.geometry.features import compute_height_above_opening, describe_shapes
from lcpseg.geometry.neighbours import find_neighbours_in_order
from lcpseg.geometry.voxels import thin_columns, thin_voxels

COLUMN_SIZE, VOXEL_SIZE = 2.0, 0.5  # metres
MAX_SCATTERING = -0.2  # the scattering feature of a surface is below this; that of foliage is above
CEILING_HEIGHTS = (1.9, 8.0)  # metres from floor to ceiling
TERRAIN_RADIUS = 6  # cells of two columns
ROOF_HEIGHT = 0.8  # 2.6 m, compressed as the height features are
COPLANARITY_COLUMNS = 8  # across the sample


class Viewpoint(NamedTuple):
    width: float  # metres, excluding outliers
    density: float  # points per m² around a typical point
    density_ratio: float  # `density` divided by that of a typical occupied column
    wall_fraction: float  # fraction of the voxels on vertical surfaces
    roof_fraction: float  # fraction of the voxels on other surfaces, well above the terrain
    ceiling_fraction: float  # fraction of the columns with a floor that also have a ceiling
    coplanarity: float  # fraction of the columns whose lowest points are coplanar


def measure_viewpoint(points: np.ndarray, sample_fraction: float) -> Viewpoint:
    """`points` (n, 3) are float32 metres about their centre: a random `sample_fraction` of the scan."""
    low, high = np.quantile(points, [0.01, 0.99], axis=0)
    width = float(np.max((high - low)[:2]))
    counts = np.bincount(column_indices := thin_columns(points, COLUMN_SIZE).voxel_indices)
    median_count = float(np.median(counts[column_indices]))

    voxels = points[thin_voxels(points, VOXEL_SIZE).lowest]
    shapes = describe_shapes(voxels, find_neighbours_in_order(voxels, 12), VOXEL_SIZE)
    is_surface = (shapes[:, 1] < MAX_SCATTERING) & (shapes[:, 2] > -2)
    is_vertical, is_horizontal = is_surface & (shapes[:, 3] < -0.8), is_surface & (shapes[:, 3] > 0.5)
    is_elevated = compute_height_above_opening(voxels, voxels, 2 * COLUMN_SIZE, TERRAIN_RADIUS) > ROOF_HEIGHT
    lowest, column_indices = thin_columns(voxels, COLUMN_SIZE)
    heights = voxels[:, 2] - voxels[lowest[column_indices], 2]
    has_floor = np.bincount(column_indices, is_horizontal & (heights < 0.5)) > 0
    is_ceiling = is_horizontal & (heights > CEILING_HEIGHTS[0]) & (heights < CEILING_HEIGHTS[1])
    has_ceiling = np.bincount(column_indices, is_ceiling) > 0
    return Viewpoint(
        width,
        median_count / sample_fraction / COLUMN_SIZE**2,
        median_count / float(np.median(counts)),
        float(is_vertical.mean()),
        float(np.mean(is_surface & (shapes[:, 3] > 0) & is_elevated)),
        float((has_floor & has_ceiling).sum() / max(has_floor.sum(), 1)),
        _measure_coplanarity(points, width),
    )


def _measure_coplanarity(points: np.ndarray, width: float) -> float:
    lowest_points = points[thin_columns(points, max(width, 1e-3) / COPLANARITY_COLUMNS).lowest].astype(float)
    design_matrix = np.column_stack([lowest_points[:, :2], np.ones(len(lowest_points))])
    is_inlier = np.ones(len(lowest_points), bool)
    for _ in range(4):
        coefficients = np.linalg.lstsq(design_matrix[is_inlier], lowest_points[is_inlier, 2])[0]
        residuals = lowest_points[:, 2] - design_matrix @ coefficients
        is_inlier = residuals <= np.quantile(residuals, 0.6)
    return float(np.mean(np.abs(residuals) < 0.04 * width))

"""Region features describe whole surfaces; intensity ranks ignore the sensor's scale."""

import numpy as np
import pytest

from lcpseg.errors import SettingsError
from lcpseg.geometry.attributes import rank_intensity
from lcpseg.geometry.preprocessing import REGION_FEATURES, Preprocessing
from lcpseg.geometry.pyramid import Cloud, build_pyramid
from lcpseg.geometry.regions import STATISTIC_COUNT, describe_regions

AREA, DEVIATION, VOID, TERRAIN, DOWN, UP = range(6)
FINE, COARSE = 0, STATISTIC_COUNT  # the first column of each raster's statistics


def sample_surface(compute_height, side=120.0, density=2.0):
    xy = np.random.default_rng(0).uniform(-side / 2, side / 2, (int(density * side**2), 2))
    return np.column_stack([xy, compute_height(*xy.T)]).astype(np.float32)


def compute_features(points, surroundings=None):
    features = np.full((len(points), REGION_FEATURES), np.nan, np.float32)
    describe_regions(points, points, points[:0] if surroundings is None else surroundings, 0.6, features)
    return features


def get_centre_features(points, surroundings=None):
    return compute_features(points, surroundings)[np.hypot(*points.T[:2]).argmin()]


def test_a_ramp_joins_a_platform_to_the_terrain():
    def compute_platform(x, y):
        return 3.0 * (np.maximum(abs(x), abs(y)) < 15)

    def add_ramp(x, y):
        return np.maximum(compute_platform(x, y), (x > 0) * (abs(y) < 8) * np.clip(4.5 - x / 10, 0, 3))

    roof, plaza = (get_centre_features(sample_surface(shape)) for shape in (compute_platform, add_ramp))
    for first in (FINE, COARSE):
        assert roof[first + np.array([TERRAIN, DOWN, UP])] == pytest.approx([-1, 1.5, -1.5])
        assert plaza[first + TERRAIN] > 0.7 and plaza[first + DOWN] < -1.4
        assert plaza[first + AREA] > roof[first + AREA] + 0.8


def test_the_surroundings_show_the_edges_of_a_roof_wider_than_the_pillar():
    pillar = sample_surface(lambda x, y: 0 * x + 10)
    ground = sample_surface(lambda x, y: 10.0 * (np.maximum(abs(x), abs(y)) < 125), side=400, density=0.2)
    assert get_centre_features(pillar)[COARSE + DOWN] == -1.5
    assert get_centre_features(pillar, ground)[COARSE + DOWN] == 1.5


def test_slope_and_missing_returns_are_measured():
    level, sloped = sample_surface(lambda x, y: 0 * x), sample_surface(lambda x, y: 0.02 * x)
    patchy = level[np.sin(level[:, 0] / 4) * np.sin(level[:, 1] / 4) > -0.1]
    assert get_centre_features(level)[DEVIATION] < get_centre_features(sloped)[DEVIATION] - 1.5
    assert get_centre_features(patchy)[VOID] > get_centre_features(level)[VOID] + 0.4


def test_point_order_does_not_matter():
    points = sample_surface(lambda x, y: np.sin(x / 5) + 4 * (y > 10), side=50).round(1)
    permutation = np.random.default_rng(1).permutation(len(points))
    np.testing.assert_array_equal(
        compute_features(points[permutation]), compute_features(points)[permutation]
    )


@pytest.mark.parametrize(
    "points", [[[0, 0, 0]], [[0, 0, 0], [150, -150, 9e3]], [[1, 1, z] for z in range(9)]]
)
def test_degenerate_clouds_give_bounded_features(points):
    assert np.abs(compute_features(np.array(points, np.float32))).max() < 8


def test_regions_leave_the_other_features_unchanged():
    points = sample_surface(lambda x, y: np.sin(x), side=30)
    cloud = Cloud(points, np.zeros(len(points), np.uint8), points[:, :0], points[:0])
    plain, extended = (
        build_pyramid(cloud, Preprocessing(regions=regions), np.random.default_rng(0)).voxel_features
        for regions in (False, True)
    )
    np.testing.assert_array_equal(extended[:, :-REGION_FEATURES], plain)
    with pytest.raises(SettingsError, match="regions need"):
        Preprocessing(regions=True, sampling="random")


def test_intensity_ranks_ignore_a_monotonic_mapping_and_missing_values():
    values = np.array([3, 1, np.nan, 3, 200, np.inf], np.float32)
    expected = [0.5, 0.125, np.nan, 0.5, 0.875, np.nan]
    for mapped in (values, values**2, np.log(values) - 40):
        np.testing.assert_allclose(rank_intensity(mapped), expected)
    assert np.isnan(rank_intensity(np.zeros(5, np.float32))).all()

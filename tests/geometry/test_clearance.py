import numpy as np
import pytest

from lcpseg.geometry.clearance import describe_clearance

VOXEL = 0.6


def sample_slope(density, side=30):
    xy = np.random.default_rng(0).uniform(-side / 2, side / 2, (int(density * side**2), 2))
    return np.column_stack([xy, xy @ [0.3, -0.2]]).astype(np.float32)


def compute_clearance(points, is_ground, rows):
    return describe_clearance(points, is_ground, is_ground, rows, VOXEL)


def decode_heights(features):
    """Above the two planes through the bottom of the finer cells."""
    return np.sinh(features[:, :2]) * VOXEL / 6


@pytest.mark.parametrize("density", [0.5, 50])
@pytest.mark.parametrize("is_labelled_ground", [False, True])
def test_a_raised_point_has_its_height_above_a_slope_even_if_labelled_ground(density, is_labelled_ground):
    points = np.vstack([sample_slope(density), [0, 0, 0.25]], dtype=np.float32)
    is_ground = np.append(np.ones(len(points) - 1, bool), is_labelled_ground)
    features = compute_clearance(points, is_ground, np.array([len(points) - 1]))
    assert decode_heights(features) == pytest.approx(0.25, abs=0.04)


def test_the_order_of_equally_low_points_does_not_matter():
    points = sample_slope(30).round(1)
    permutation, rows = np.random.default_rng(1).permutation(len(points)), np.arange(len(points))
    is_ground = rows % 3 > 0
    shuffled = compute_clearance(points[permutation], is_ground[permutation], rows)
    np.testing.assert_array_equal(shuffled, compute_clearance(points, is_ground, rows)[permutation])


def test_too_little_ground_gives_nan_and_a_line_of_it_does_not():
    line = [[x, 0, 0] for x in range(4)]
    points = np.array([*line, [1, 1, 0.2], [-400, 0, 0]], np.float32)
    features = compute_clearance(points, np.arange(6) < 4, np.array([4, 5]))
    assert np.isfinite(features[0]).all() and np.isnan(features[1]).all()
    assert np.isnan(compute_clearance(points, np.zeros(6, bool), np.arange(6))).all()


def test_the_top_is_that_of_all_possible_ground():
    ground = sample_slope(50)
    points = np.vstack([ground, ground + np.float32([0, 0, 0.2]), [0, 0, 0.2]], dtype=np.float32)
    is_confident, rows = np.arange(len(points)) < len(ground), np.array([len(points) - 1])
    features = describe_clearance(points, is_confident, np.ones_like(is_confident), rows, VOXEL)
    bottom, top = np.hsplit(features, 2)
    assert decode_heights(bottom) == pytest.approx(0.2, abs=0.03)
    assert decode_heights(top) == pytest.approx(0, abs=0.03)


def test_a_point_high_above_the_ground_gives_nan():
    points = np.vstack([sample_slope(5), [0, 0, 1], [0, 0, 3]], dtype=np.float32)
    features = compute_clearance(
        points, np.arange(len(points)) < len(points) - 2, len(points) - np.array([2, 1])
    )
    assert np.isnan(features).any(axis=1).tolist() == [False, True]

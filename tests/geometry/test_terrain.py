import numpy as np

from lcpseg.geometry.terrain import compute_heights_above_ground


def test_a_steep_slope_is_followed_between_sparse_ground_points():
    rng = np.random.default_rng(0)
    xy = rng.uniform(-30, 30, (20_000, 2))
    is_ground = rng.random(len(xy)) < 0.02
    expected = np.where(is_ground, 0, rng.uniform(0.2, 20, len(xy)))
    points = np.column_stack([xy, 0.7 * xy[:, 0] - 0.3 * xy[:, 1] + expected]).astype(np.float32)
    errors = np.abs(compute_heights_above_ground(points, is_ground, 1.2) - expected)
    assert np.quantile(errors, 0.9) < 0.1 and not errors[is_ground].any()


def test_a_slope_is_not_extrapolated_across_a_roof():
    ground = [(x, y, 0.2 * x) for x in (0.5, 1.7) for y in range(8)]
    points = np.array([*ground, (80, 4, 10)], np.float32)
    assert abs(compute_heights_above_ground(points, np.arange(17) < 16, 1.2)[-1] - 10) < 0.5


def test_a_single_ground_point_and_an_all_ground_cloud_are_accepted():
    points = np.array([(0, 0, 1), (5, 5, 4)], np.float32)
    assert compute_heights_above_ground(points, np.array([True, False]), 1.2).tolist() == [0, 3]
    assert compute_heights_above_ground(points, np.array([True, True]), 1.2).tolist() == [0, 0]

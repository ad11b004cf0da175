import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcpseg.geometry.neighbours import find_nearest_neighbours, find_neighbours_in_order
from lcpseg.threads import limit_kernel_threads


def compute_distances(points, queries, result):
    return np.linalg.norm(points[result].astype(float) - queries[:, None], axis=2)


def assert_nearest(points, queries, result):
    """Compares distances, since any of several tied points is correct."""
    count = min(result.shape[1], len(points))
    distances = np.linalg.norm(points[None].astype(float) - queries[:, None], axis=2)
    expected = np.sort(distances, axis=1)[:, :count]
    np.testing.assert_allclose(
        compute_distances(points, queries, result[:, :count]), expected, rtol=1e-5, atol=1e-5
    )
    assert all(len(set(row)) == count for row in result[:, :count].tolist())
    assert (result[:, count:] == result[:, :1]).all()


@given(st.integers(1, 300), st.integers(0, 40), st.integers(1, 33), st.integers(0, 2**16))
def test_matches_brute_force(count, queries, k, seed):
    rng = np.random.default_rng(seed)
    points, queries = rng.normal(size=(count, 3)) * [5, 5, 1], rng.normal(size=(queries, 3)) * 6
    assert_nearest(points, queries, find_nearest_neighbours(points, queries, k))


CLOUDS = {
    "ties": np.stack(np.meshgrid(*[np.arange(7.0)] * 3), axis=-1).reshape(-1, 3),
    "duplicates": np.repeat(np.random.default_rng(0).random((9, 3)), 25, axis=0),
    "all the same": np.ones((40, 3)),
    "fewer than k": np.random.default_rng(1).random((5, 3)),
    "one point": np.zeros((1, 3)),
    "far_outlier": np.vstack([np.random.default_rng(2).random((400, 3)), [[1e6, -1e6, 3e5]]]),
    "map coordinates": np.random.default_rng(3).random((400, 3)) * 10 + [650_000, 6_860_000, 100],
}


@pytest.mark.parametrize("name", CLOUDS)
def test_degenerate_clouds(name):
    points = CLOUDS[name]
    assert_nearest(points, points, find_nearest_neighbours(points, points, 16))


def test_ties_go_to_the_lower_index():
    points = CLOUDS["ties"].astype(np.float32)
    squared = ((points[None] - points[:, None]) ** 2).sum(axis=2)
    assert np.array_equal(
        find_neighbours_in_order(points, 16), np.argsort(squared, axis=1, kind="stable")[:, :16]
    )


def test_entries_beyond_the_radius_repeat_the_point_itself():
    points = np.array([[0, 0, 0], [1, 0, 0], [50, 0, 0]], np.float32)
    assert find_neighbours_in_order(points, 3, radius=10).tolist() == [[0, 1, 0], [1, 0, 1], [2, 2, 2]]


def test_threads_do_not_change_the_result():
    points = np.random.default_rng(4).random((9001, 3))
    with limit_kernel_threads(1):
        single_threaded = find_nearest_neighbours(points, points, 8)
    with limit_kernel_threads(3):
        assert np.array_equal(find_nearest_neighbours(points, points, 8), single_threaded)
    assert_nearest(points, points[::100], single_threaded[::100])


def test_coincident_points_come_in_input_order():
    points = np.tile(np.random.default_rng(5).random((50, 3)), (40, 1))
    assert np.array_equal(find_nearest_neighbours(points, points[:50], 40), np.arange(2000).reshape(40, 50).T)

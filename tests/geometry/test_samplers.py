import numpy as np
import pytest

from lcpseg.choices import SAMPLINGS
from lcpseg.geometry.preprocessing import NeighbourhoodSpec, Preprocessing
from lcpseg.geometry.pyramid import Cloud, build_pyramid
from lcpseg.geometry.sampling import sample_at_random, sample_farthest


@pytest.mark.parametrize("shift", [0, 5e6])
def test_farthest_points_match_brute_force(shift):
    points = np.random.default_rng(0).uniform(0, 10, (300, 3)) + shift
    selected = sample_farthest(points, 60, np.random.default_rng(1)).tolist()
    distances, expected = np.linalg.norm(points[:, None] - points, axis=2), selected[:1]
    while len(expected) < 60:
        expected.append(distances[expected].min(axis=0).argmax())
    assert selected == expected


@pytest.mark.parametrize("sample", [sample_farthest, sample_at_random])
def test_no_point_repeats_until_all_are_taken(sample):
    points = np.repeat(np.eye(3), 4, axis=0)  # coincident in fours
    selected = sample(points, 30, np.random.default_rng(0))
    assert (len(selected), sorted(selected[:12])) == (30, list(range(12)))
    assert sample(points[:1], 2, np.random.default_rng(0)).tolist() == [0, 0]


def test_random_sampling_is_uniform_and_seeded():
    points = np.random.default_rng(0).exponential(size=(20, 3))
    draws = [sample_at_random(points, 5, np.random.default_rng(seed)) for seed in range(1000)]
    assert np.abs(np.bincount(np.concatenate(draws)) - 250).max() < 50
    assert np.array_equal(draws[7], sample_at_random(points, 5, np.random.default_rng(7)))


@pytest.mark.parametrize("sampling", [name for name in SAMPLINGS if name != "lowest"])
def test_a_sampled_level_is_a_subset_and_parents_are_nearest(sampling):
    rng = np.random.default_rng(0)
    points = rng.uniform(0, [12, 12, 1], (600, 3)).astype(np.float32)
    cloud = Cloud(points, np.zeros(600, np.uint8), points[:, :0], points[:0])
    fine, coarse, _ = build_pyramid(
        cloud, Preprocessing(0.5, (NeighbourhoodSpec(),) * 3, sampling), rng
    ).levels
    distances = np.linalg.norm(fine.positions[:, None] - coarse.positions, axis=2)
    assert len(coarse.positions) == len(np.unique(fine.positions // 1, axis=0))
    assert distances.min(axis=0).max() == 0
    assert np.array_equal(coarse.parent_of_finer, distances.argmin(axis=1))

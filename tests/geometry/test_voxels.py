import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcpseg.geometry.boxes import BoxIndex
from lcpseg.geometry.sampling import sample_by_voxel, sample_to_count
from lcpseg.geometry.voxels import thin_columns, thin_voxels

seeds = st.integers(0, 2**16)


def generate_cloud(seed, count):
    """On a coarse lattice about the origin, so that there are ties, duplicates and negative cells."""
    return (np.random.default_rng(seed).integers(-20, 20, (count, 3)) / 4).astype(np.float32)


def compute_cells(points, size):
    return list(map(tuple, np.floor(points / size).astype(int).tolist()))


@given(seeds, st.integers(0, 400), st.sampled_from([0.5, 2.0, 16.0]))
def test_thinning_keeps_the_lowest_point_of_each_voxel(seed, count, size):
    points = generate_cloud(seed, count)
    expected = {}
    for cell, (x, y, z) in zip(compute_cells(points, size), points.tolist(), strict=True):
        expected[cell] = min(expected.get(cell, (np.inf,)), (z, x, y))
    voxels = thin_voxels(points, size)
    kept = points[voxels.lowest]
    assert sorted((z, x, y) for x, y, z in kept.tolist()) == sorted(expected.values())
    assert compute_cells(kept[voxels.voxel_indices], size) == compute_cells(points, size)
    shuffled = np.random.default_rng(seed).permutation(points)
    assert np.array_equal(shuffled[thin_voxels(shuffled, size).lowest], kept)


def test_a_far_outlier_gets_its_own_voxel():
    points = generate_cloud(0, 200)
    with_outlier = np.vstack([points, np.float32([[1e9, 0, -1e9]])])
    assert len(thin_voxels(with_outlier, 0.5).lowest) == len(thin_voxels(points, 0.5).lowest) + 1


def test_columns_ignore_height():
    points = np.float32([[0.2, 0.2, 30], [0.7, 0.4, -8], [1.5, 0.2, 2]])
    assert sorted(thin_columns(points, 1.0).lowest) == [1, 2]


@given(seeds)
def test_sampling_by_voxel_takes_one_point_from_each(seed):
    points = generate_cloud(seed, 300)
    selected = sample_by_voxel(points, 2.0, np.random.default_rng(seed))
    assert sorted(compute_cells(points[selected], 2.0)) == sorted(set(compute_cells(points, 2.0)))


@given(seeds, st.integers(1, 300), st.integers(0, 400))
def test_sampling_to_a_count_repeats_only_when_it_must(seed, size, count):
    selected = sample_to_count(generate_cloud(seed, size), count, np.random.default_rng(seed))
    assert len(selected) == count
    assert len(set(selected.tolist())) == min(count, size)


def test_sampling_to_a_count_follows_the_papers_procedure():
    points = np.random.default_rng(5).random((2000, 3)) * [8, 8, 0.1]
    local = (points - points.min(axis=0)).astype(np.float32)
    size, expected = np.linalg.norm(local.max(axis=0)) / np.sqrt(200), []
    permutation = np.random.default_rng(6).permutation(2000).tolist()
    while len(expected) < 200:
        occupied, cell = set(), compute_cells(local, size)
        for index in permutation:
            if index not in expected and cell[index] not in occupied:
                occupied.add(cell[index])
                expected.append(index)
        size /= 2
    assert sample_to_count(points, 200, np.random.default_rng(6)).tolist() == expected[:200]


@pytest.mark.parametrize("points", [np.ones((50, 3)), np.vstack([generate_cloud(1, 49), [[1e6, 0, 0]]])])
def test_sampling_ends_on_duplicates_and_outliers(points):
    assert len(set(sample_to_count(points, 30, np.random.default_rng(0)).tolist())) == 30


@given(seeds)
def test_a_rectangle_query_returns_the_points_of_the_overlapped_cells(seed):
    points = generate_cloud(seed, 300)
    index, permutation = BoxIndex.build(points, 1.0)
    low = np.random.default_rng(seed).uniform(-7, 5, 2)
    cell = np.floor(points[:, :2])
    expected = np.flatnonzero(((cell >= np.floor(low)) & (cell <= np.floor(low + 3))).all(axis=1))
    assert sorted(permutation[index.query_rectangle(low, low + 3)]) == list(expected)

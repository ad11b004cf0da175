import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcpseg.errors import SettingsError
from lcpseg.geometry.pillars import PillarGrid
from lcpseg.inference.inputs import PointSource
from lcpseg.inference.spill import SpillStore
from lcpseg.inference.tiling import ScoreAccumulator, Tiling, compute_blend_weights

GRIDS = [(8, 0), (8, 2), (8, 4), (8, 5), (8, 6)]


def build_tiling(grid, points, chunk_count=2):
    tiling = Tiling(grid, SpillStore(10**9))
    source = PointSource(grid, tiling.store, labels=object())
    for indices in np.array_split(np.arange(len(points)), chunk_count):
        x, y, z = np.ascontiguousarray(points[indices].T)
        rows = indices[:, None].astype(np.float32)  # a field that identifies each point
        source.add_points(x, y, z, np.zeros(len(indices), np.uint8), rows, np.zeros(len(indices), bool))
    tiling.add_source(source)
    tiling.pop_ready_pillars(0, 1)
    return tiling


@given(st.integers(0, 2**16), st.sampled_from(GRIDS), st.sampled_from([0, 6_860_000]))
def test_each_pillar_holds_exactly_the_points_in_its_square(seed, sizes, offset):
    width, overlap = sizes
    points = np.random.default_rng(seed).uniform(-12, 12, (60, 3)) + offset
    tiling, step = build_tiling(PillarGrid(0.5, width, overlap), points), width - overlap
    expected = {}
    for row, (x, y, _) in enumerate(points):
        for i in range(int((x - width) // step) + 1, int(x // step) + 1):
            for j in range(int((y - width) // step) + 1, int(y // step) + 1):
                expected.setdefault((i, j), []).append(row)
    assert tiling.pillars.keys() == expected.keys()
    for pillar, rows in expected.items():
        pillar_points = tiling.read_pillar(pillar)
        result = pillar_points.values[:, 0].astype(int)
        assert sorted(result) == rows
        from_corner = points[result, :2] - np.multiply(pillar, step)
        np.testing.assert_allclose(
            pillar_points.points[:, :2] - pillar_points.corner, from_corner, atol=0.002
        )


@pytest.mark.parametrize("sizes", GRIDS)
def test_each_point_gets_the_weighted_mean_of_its_pillars(sizes):
    rng, grid = np.random.default_rng(0), PillarGrid(0.5, *sizes)
    tiling = build_tiling(grid, rng.uniform(-10, 10, (400, 3)))
    accumulator, sums, means = ScoreAccumulator(tiling), np.zeros((400, 4)), np.full((400, 3), np.nan)
    for pillar in map(tuple, rng.permutation(list(tiling.pillars)).tolist()):
        pillar_points = tiling.read_pillar(pillar)
        scores, weights = (
            rng.normal(size=(len(pillar_points.points), 3)).astype(np.float32),
            compute_blend_weights(pillar_points, grid),
        )
        sums[pillar_points.values[:, 0].astype(int)] += np.column_stack([scores * weights[:, None], weights])
        for cell, cell_means in accumulator.add_scores(pillar, scores, weights):
            for _, chunk, indices in cell.read_indexed_chunks():
                means[chunk.rows] = cell_means[indices]
    np.testing.assert_allclose(means, sums[:, :3] / sums[:, 3:], atol=1e-5)


def test_the_blend_weight_falls_towards_the_edge():
    grid = PillarGrid(0.5, 8, 2)
    pillar_points = build_tiling(grid, np.array([[0.01, 4, 0], [1, 4, 0], [4, 4, 0]]), 1).read_pillar((0, 0))
    np.testing.assert_allclose(compute_blend_weights(pillar_points, grid), [0, 0.25, 1], atol=0.01)


@pytest.mark.parametrize("sizes", [(0, 0), (1e6, 0), (np.nan, 0), (8, 8), (8, -1), (8, np.nan)])
def test_impossible_grids_are_rejected(sizes):
    with pytest.raises(SettingsError, match="must be from"):
        PillarGrid(0.5, *sizes)

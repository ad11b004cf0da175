import numpy as np
import pytest

from lcpseg.geometry.features import (
    NOT_FIRST_RETURN,
    NOT_LAST_RETURN,
    compute_echo_flags,
    compute_height_above_opening,
    describe_shapes,
)
from lcpseg.geometry.neighbours import find_neighbours_in_order
from lcpseg.geometry.preprocessing import Preprocessing
from lcpseg.geometry.pyramid import Cloud, build_pyramid, concatenate


def build_test_pyramid(points):
    points = points.astype(np.float32)
    cloud = Cloud(points, np.zeros(len(points), np.uint8), points[:, :0], points[:0])
    return build_pyramid(cloud, Preprocessing(), np.random.default_rng(0))


def test_each_level_represents_the_one_below(village):
    finer = village.xyz.astype(np.float32)
    pyramid = build_test_pyramid(finer)
    assert pyramid.voxel_features.shape[1] == Preprocessing().voxel_features
    for depth, level in enumerate(pyramid.levels):
        offsets = finer - level.positions[level.parent_of_finer]
        assert len(level.positions) < len(finer)
        assert np.abs(offsets).max() < 0.6 * 2**depth and offsets[:, 2].min() == 0
        assert np.array_equal(level.neighbours[:, 0], np.arange(len(level.positions)))
        if depth:
            assert np.array_equal(finer[level.finer_neighbours[:, 0]], level.positions)
        finer = level.positions


@pytest.mark.parametrize(
    "points",
    [np.zeros((1, 3)), np.ones((99, 3)), np.arange(50)[:, None] * [0, 0, 1], [[0, 0, 0], [1, 1, 4e6]]],
)
def test_degenerate_pillars_give_bounded_features(points):
    assert np.abs(build_test_pyramid(np.array(points)).voxel_features).max() < 10


def test_a_batch_has_no_neighbours_across_pillars(village):
    pyramids = [build_test_pyramid(village.xyz[:500]), build_test_pyramid(village.xyz[-900:])]
    batch = concatenate(pyramids)
    for depth, level in enumerate(batch.levels):
        expected = [pyramid.levels[depth].positions[pyramid.levels[depth].neighbours] for pyramid in pyramids]
        assert np.array_equal(level.positions[level.neighbours], np.concatenate(expected))


def test_height_finds_a_roof_on_a_slope_and_ignores_a_pit():
    x, y = (axis.ravel() + 0.5 for axis in np.mgrid[:80, :80])
    roof, pit = (abs(x - 40) < 4) & (abs(y - 40) < 4), (x == 20.5) & (y == 60.5)
    points = np.column_stack([x, y, 0.3 * x + 9 * roof - 30 * pit]).astype(np.float32)
    heights = compute_height_above_opening(points, points, 1.0, 6)
    assert heights[roof].min() > 1.2  # compressed: about 6 m
    assert np.abs(heights[(x < 28) & (y < 50)]).max() < 0.01
    assert np.abs(heights[(x > 21) & (x < 28) & (y > 55)]).max() < 0.01


def test_shapes_distinguish_a_floor_a_wall_a_wire_and_a_bush():
    rng = np.random.default_rng(0)

    def compute_median_shape(extent):
        points = (rng.random((400, 3)) * extent).astype(np.float32)
        return np.median(describe_shapes(points, find_neighbours_in_order(points, 16), 0.6), axis=0)

    floor, wall, wire, bush = map(compute_median_shape, [(12, 12, 0), (12, 0, 12), (200, 0, 0), (5, 5, 5)])
    assert floor[3] > 0.95 and wall[3] < -0.95
    assert wire[2] < -2.9 and floor[2] > -0.5
    assert bush[1] > 0 and floor[1] < -0.9


def test_echo_flags_ignore_impossible_returns():
    number, count = np.uint8([1, 1, 2, 3, 0, 2, 0]), np.uint8([1, 3, 3, 3, 0, 1, 2])
    assert compute_echo_flags(number, count, 7).tolist() == [
        0,
        NOT_LAST_RETURN,
        NOT_LAST_RETURN | NOT_FIRST_RETURN,
        NOT_FIRST_RETURN,
        0,
        0,
        0,
    ]

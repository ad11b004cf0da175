import math

import numpy as np
import pytest

from lcpseg.simulation.raycast import GROUND, intersect_ground, trace_beams
from lcpseg.simulation.shapes import ClassCode, Material, Rect, ShapeList

SOLID = Material(ClassCode.BUILDING)
ORIGINS = np.random.default_rng(0).uniform(-20, 20, (2, 20_000))


def trace_shapes(shapes, slant=(0.0, 0.0)):
    """One ray a beam over flat ground at z = 0: the points, shape (3, n), and each one's shape index."""
    slant, ground = np.array(slant), np.zeros(ORIGINS.shape[1])
    heights, hit_indices = trace_beams(
        shapes.build_table(), ORIGINS, ground, slant, np.zeros((2, 1)), np.random.default_rng(1)
    )
    return np.array([*(ORIGINS + slant[:, None] * heights[:, 0]), heights[:, 0]]), hit_indices[:, 0]


def test_a_rotated_gabled_roof_has_its_analytic_height():
    shapes = ShapeList()
    shapes.add_box(Rect(0, 0, 0.6, 20, 10), 3, 7, SOLID, taper=(1, 0))
    (x, y, z), _ = trace_shapes(shapes)
    along, across = x * math.cos(0.6) + y * math.sin(0.6), y * math.cos(0.6) - x * math.sin(0.6)
    np.testing.assert_allclose(z, np.where((abs(along) < 10) & (abs(across) < 5), 7 - 0.8 * abs(across), 0))


def test_oblique_beams_hit_one_wall_and_leave_a_shadow_behind_the_other():
    shapes = ShapeList()
    shapes.add_box(Rect(0, 0, 0, 10, 50), 0, 10, SOLID)
    (x, _, z), hit_indices = trace_shapes(shapes, slant=(0.4, 0.0))
    wall = (z > 0) & (z < 9.999)
    assert wall.sum() > 1000
    np.testing.assert_allclose(x[wall], 5)
    assert x[(hit_indices == GROUND) & (x < 0)].max() == pytest.approx(-9, abs=0.05)


def test_oblique_beams_stop_on_an_ellipsoid_and_none_is_missed():
    shapes = ShapeList()
    shapes.add_ellipsoids(np.array([0, 0, 12.0]), (6, 6, 6), 1.0, SOLID)
    points, hit_indices = trace_shapes(shapes, slant=(0.3, -0.4))
    np.testing.assert_allclose(np.linalg.norm(points[:, hit_indices == 0].T - [0, 0, 12], axis=1), 6)
    to_centre, direction = np.array([*-ORIGINS, np.full(ORIGINS.shape[1], 12)]).T, np.array([0.3, -0.4, 1])
    miss_distance = np.linalg.norm(np.cross(to_centre, direction), axis=1) / np.linalg.norm(direction)
    np.testing.assert_array_equal(hit_indices == 0, miss_distance < 6)


def test_a_sloping_beam_runs_between_its_ends():
    shapes = ShapeList()
    shapes.add_beams(np.array([-15, 0, 5.0]), np.array([15, 0, 20.0]), 0.4, 0.1, SOLID)
    points, hit_indices = trace_shapes(shapes, slant=(0.2, 0.1))
    x, _, z = points[:, hit_indices == 0]
    assert np.ptp(x) > 28
    np.testing.assert_allclose(z, 12.5 + x / 2, atol=0.06)


def test_foliage_transmits_by_the_beer_lambert_law():
    shapes = ShapeList()
    shapes.add_box(Rect(0, 0, 0, 50, 50), 10, 14, Material(ClassCode.VEGETATION, opacity=0.3))
    _, hit_indices = trace_shapes(shapes)
    assert (hit_indices == GROUND).mean() == pytest.approx(math.exp(-1.2), abs=0.01)


def test_oblique_beams_land_on_a_steep_slope():
    slope = np.arange(100.0)[:, None] * np.full(100, 0.8)
    origins, slant = ORIGINS + 50, np.array([-0.3, 0.1])
    z = intersect_ground(slope, 81.0, origins, slant)
    np.testing.assert_allclose(z, 0.8 * (origins[0] + slant[0] * z), atol=1e-6)

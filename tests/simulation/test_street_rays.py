import math

import numpy as np
import pytest

from lcpseg.simulation.raycast import GROUND
from lcpseg.simulation.shapes import BOX, ELLIPSOID, ROUNDED_BOX, ClassCode, Material, Rect, ShapeList
from lcpseg.simulation.street_level.rays import build_ray_index, trace_rays
from lcpseg.simulation.terrain import Terrain

SOLID = Material(ClassCode.OTHER)
EAST = [1.0, 0.0, 0.0]


def trace_shapes(shapes, origins, directions, gradient=0.0, max_range=100.0):
    rng = np.random.default_rng(0)
    terrain = Terrain(rng, 40)
    terrain.height += gradient * terrain.axis[:, None]
    rays = np.broadcast_arrays(np.atleast_2d(origins), np.atleast_2d(directions))
    origins, directions = (np.array(column.T, float, order="C") for column in rays)
    directions /= np.linalg.norm(directions, axis=0)
    return trace_rays(build_ray_index(terrain, shapes.build_table()), origins, directions, max_range, rng)


def test_rays_in_every_direction_land_on_a_slope():
    heading = np.linspace(0, math.tau, 200)
    directions = np.array([np.cos(heading), np.sin(heading), np.full(200, -0.5)]).T
    ranges, hit_indices = trace_shapes(ShapeList(), [20, 20, 6], directions, gradient=0.2)
    x, _, z = ([20, 20, 6] + directions * ranges[:, None] / math.hypot(1, 0.5)).T
    np.testing.assert_allclose(z, 0.2 * x, atol=1e-6)
    assert (hit_indices == GROUND).all()


def test_the_nearest_shape_within_range_stops_a_ray():
    shapes = ShapeList()
    for x in (30, 20):
        shapes.add_box(Rect(x, 20, 0, 2, 2), 0, 3, SOLID)
    ranges, hit_indices = trace_shapes(shapes, [5, 20, 1], [EAST, [-1, 0, 0], [0, 0, 1]])
    np.testing.assert_allclose(ranges, [14, math.inf, math.inf])
    assert hit_indices[0] == 1
    assert trace_shapes(shapes, [5, 20, 1], EAST, max_range=13.0)[0] == math.inf
    assert trace_shapes(shapes, [20, 20, 1], EAST)[0] == pytest.approx(9)  # from inside the first


def test_a_rod_is_round():
    shapes = ShapeList()
    shapes.add_rod((20, 20, 0), (20, 20, 5), 1.0, SOLID)
    offsets = np.linspace(-0.45, 0.45, 7)
    ranges, _ = trace_shapes(shapes, [[5, 20 + offset, 2] for offset in offsets], EAST)
    np.testing.assert_allclose(ranges, 15 - np.sqrt(0.25 - offsets**2), atol=1e-6)
    assert trace_shapes(shapes, [5, 20, 5.1], EAST)[0] == math.inf


@pytest.mark.parametrize(("form", "hits"), [(BOX, 3), (ROUNDED_BOX, 2), (ELLIPSOID, 1)])
def test_forms_differ_at_the_corners(form, hits):
    shapes = ShapeList()
    shapes.add_box(Rect(20, 20, 0, 2, 2), 1, 3, SOLID, form=form)
    ranges, _ = trace_shapes(shapes, [[5, 20 + offset, 2 + offset] for offset in (0, 0.8, 0.97)], EAST)
    assert np.isfinite(ranges).sum() == hits


def test_foliage_across_many_cells_thins_rays_exponentially():
    shapes = ShapeList()
    shapes.add_box(Rect(20, 20, 0, 10, 10), 0, 5, Material(ClassCode.VEGETATION, 0.1))
    ranges, _ = trace_shapes(shapes, np.tile([5, 20, 2], (5000, 1)), EAST)
    assert np.isinf(ranges).mean() == pytest.approx(math.exp(-1), abs=0.03)

import numpy as np
import pytest

from lcpseg.simulation import streets
from lcpseg.simulation.demo import SENSOR
from lcpseg.simulation.scanner import scan_from_air
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import ClassCode, Rect
from lcpseg.simulation.terrain import LandUse, raise_hills
from lcpseg.simulation.vegetation import Species, plant_shrubs, plant_trees, scatter_points


@pytest.fixture
def scene():
    return Scene(np.random.default_rng(0), 40.0)


@pytest.mark.parametrize("pattern", ["parallel", "zigzag", "conical"])
def test_every_pattern_covers_a_steep_hillside_to_its_corners(scene, pattern):
    scene.terrain.height += 0.8 * scene.terrain.axis
    scan = scan_from_air(scene, SENSOR._replace(pattern=pattern, scan_angles=(24,)), 6)
    counts, _, _ = np.histogram2d(*scan.xyz[:, :2].T, bins=8, range=[(0, 40)] * 2)
    assert counts.min() > 0.6 * counts.mean() > 50
    assert (scan.number_of_returns == 1).all()


def test_ground_lies_on_the_terrain_and_plants_clear_it(scene):
    raise_hills(scene.terrain, 0.3, 0.1)
    plant_shrubs(scene, scatter_points(scene, 2, 0.6, 10), 0.6, 1.0)
    scan = scan_from_air(scene, SENSOR._replace(misalignment=0), 10)
    above = scan.xyz[:, 2] - scene.terrain.get_height(scan.xyz[:, :2].T)
    assert abs(above[scan.classification == ClassCode.GROUND]).max() < 0.25
    assert 0.12 <= above[scan.classification == ClassCode.VEGETATION].min() < 0.13


@pytest.mark.parametrize(
    ("opacity", "multiple", "ground"), [(0.06, (0.8, 1), (0.15, 0.5)), (4.0, (0.1, 0.5), (0, 0.05))]
)
def test_leaves_cut_multiple_returns_and_hide_the_ground(scene, opacity, multiple, ground):
    plant_trees(scene, scatter_points(scene, 4.5, 1, 50), Species(18, opacity, 0), 0.1)
    scan = scan_from_air(scene, SENSOR._replace(dead_zone=1.5), 8)
    assert (
        multiple[0]
        < (scan.number_of_returns[scan.classification == ClassCode.VEGETATION] > 1).mean()
        < multiple[1]
    )
    assert ground[0] < (scan.classification == ClassCode.GROUND).mean() < ground[1]


def test_a_street_bridges_a_canal_that_returns_little(scene):
    street = streets.fit_street(scene, Rect(20, 20, 0, 60, 6))
    canal = abs(scene.terrain.axis - 20) < 6
    scene.terrain.height[canal], scene.terrain.use[canal] = -2, LandUse.WATER
    streets.bridge_gaps(scene, street)
    scan = scan_from_air(scene, SENSOR._replace(scan_angles=(20,)), 10)
    deck, water = (scan.xyz[scan.classification == code] for code in (ClassCode.BRIDGE, ClassCode.WATER))
    assert 12 <= np.ptp(deck[:, 0]) < 17
    assert np.median(deck[:, 2]) == pytest.approx(0, abs=0.2)
    assert 0 < len(water) < 0.1 * 10 * 12 * 40
    np.testing.assert_allclose(np.median(water[:, 2]), -2, atol=0.05)

import numpy as np
import pytest

from lcpseg.simulation import simulate_airborne
from lcpseg.simulation.airborne import MAXIMUM_POINTS, MINIMUM_POINTS, simulate_training_scene
from lcpseg.simulation.alignments import build_alignment, draw_alignment
from lcpseg.simulation.coasts import build_coast
from lcpseg.simulation.demo import SENSOR
from lcpseg.simulation.earthworks import subdivide_plot
from lcpseg.simulation.lowlands import build_lowland
from lcpseg.simulation.powerlines import build_transmission_line
from lcpseg.simulation.quarries import build_quarry_scene
from lcpseg.simulation.scanner import scan_from_air
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import ClassCode, Rect
from lcpseg.simulation.terraced_towns import build_terraced_town
from lcpseg.simulation.terrain import LandUse


def create_scene(seed, size, build=None):
    scene = Scene(np.random.default_rng(seed), size)
    if build:
        build(scene)
    return scene


def test_an_embankment_is_ground_and_meets_the_deck_at_its_level():
    scene = create_scene(0, 80)
    route = draw_alignment(scene, Rect(40, 40, 0, 180, 16), is_railway=False)
    route = route._replace(offsets=0 * route.offsets, profile=route.profile + 8)
    build_alignment(scene, route, abs(route.stations) < 20, bank=0.6)
    scan = scan_from_air(scene, SENSOR._replace(misalignment=0), 3)
    x, y, z = scan.xyz.T
    on_road = (abs(y - 40) < 6) & (scan.classification != ClassCode.OTHER) & (z > 7)
    assert set(scan.classification[on_road & (abs(x - 40) < 18)]) == {ClassCode.BRIDGE}
    assert set(scan.classification[on_road & (abs(x - 40) > 24)]) == {ClassCode.GROUND}
    np.testing.assert_allclose(np.quantile(z[on_road], [0.05, 0.95]), 8, atol=0.1)
    assert scene.terrain.get_height(np.array([40.0, 40.0])) == 0


@pytest.mark.parametrize("seed", range(4))
def test_a_viaduct_scene_has_a_deck(seed):
    scan = simulate_airborne(seed, size=120, density=0.5, landscape="viaduct")
    assert (scan.classification == ClassCode.BRIDGE).sum() > 20


@pytest.mark.parametrize("build", [build_quarry_scene, build_terraced_town])
def test_terrain_has_both_level_surfaces_and_steep_faces(build):
    terrain = create_scene(1, 120, build).terrain
    gradient = np.hypot(*np.gradient(terrain.height, terrain.cell))
    assert (gradient < 0.1).mean() > 0.1
    assert (gradient > 1.2).mean() > 0.005


def test_parcels_cover_their_plot_within_the_side_limit():
    parcels = subdivide_plot(create_scene(0, 100), Rect(50, 50, 0.3, 60, 40), maximum_side=10, gap=0)
    assert sum(parcel.length * parcel.width for parcel in parcels) == pytest.approx(60 * 40)
    assert max(parcel.length for parcel in parcels) < 13


def test_dense_housing_covers_over_a_third_of_some_scenes():
    scans = [simulate_airborne(seed, size=80, density=1, landscape="dense_housing") for seed in range(4)]
    assert max((scan.classification == ClassCode.BUILDING).mean() for scan in scans) > 0.35


def test_phase_conductors_have_a_neighbour_at_the_bundle_spacing():
    scene = create_scene(0, 60)
    build_transmission_line(scene, Rect(30, 30, 0, 150, 0), height=40, cleared=True)
    shapes = scene.build_table()
    wires = shapes[shapes["code"] == ClassCode.WIRE]
    section = wires[wires["x"] == wires["x"][0]]
    distances = np.hypot(section["y"] - section["y"][:, None], section["z"] - section["z"][:, None])
    nearest = np.sort(distances, axis=1)[:, 1]
    assert len(section) >= 8
    assert (abs(nearest - 0.4) > 0.01).sum() <= 2  # the earth wires


@pytest.mark.parametrize("seed", range(8))
def test_the_sea_covers_20_to_80_percent_of_a_coast(seed):
    terrain = create_scene(seed, 110, build_coast).terrain
    assert 0.2 <= (terrain.use == LandUse.WATER).mean() <= 0.8


def test_about_half_of_the_lowlands_have_water_and_all_are_level():
    terrains = [create_scene(seed, 60, build_lowland).terrain for seed in range(20)]
    assert 5 <= sum((terrain.use == LandUse.WATER).any() for terrain in terrains) <= 15
    for terrain in terrains:
        assert np.median(np.hypot(*np.gradient(terrain.height, terrain.cell))) < 0.1


def test_a_sparse_warehouse_scene_has_a_wide_roof_and_land_around_it():
    _, scan = simulate_training_scene(1, ["warehouse"])
    area = np.ptp(scan.xyz[:, :2], axis=0).prod()
    assert MINIMUM_POINTS <= len(scan.xyz) <= MAXIMUM_POINTS
    assert 0.45 < len(scan.xyz) / area < 2.2
    assert (scan.classification == ClassCode.BUILDING).mean() * area > 120**2
    assert (scan.classification == ClassCode.GROUND).mean() > 0.15

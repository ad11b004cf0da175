import itertools

import laspy
import numpy as np
import pytest
from click.testing import CliRunner

from lcpseg.errors import SettingsError
from lcpseg.simulation import DISTRICTS, LANDSCAPES, SCANNERS, simulate_street
from lcpseg.simulation.__main__ import main
from lcpseg.simulation.shapes import SOLID, ClassCode, Rect
from lcpseg.simulation.street_level import detector, rigs, vehicles
from lcpseg.simulation.street_level.layout import SIZE, Road, StreetScene

STREET_CODES = {1, 2, 5, 6, 14, 64, 65}


@pytest.fixture(scope="module")
def scans():
    pairs = zip(DISTRICTS, itertools.cycle(SCANNERS))
    return [simulate_street(seed, *pair) for seed, pair in enumerate(pairs)]


@pytest.fixture
def level_road():
    scene = StreetScene(np.random.default_rng(0))
    scene.roads.append(Road(Rect(SIZE / 2, SIZE / 2, 0, 0, 0), 1e-5, 6, 2))
    return scene


def test_every_district_and_scanner_gives_a_valid_scan(scans):
    for scan in scans:
        assert 4_000 < len(scan.xyz) <= detector.MAX_POINTS
        assert np.isfinite(scan.xyz).all()
        assert {2, 5} <= set(np.unique(scan.classification)) <= STREET_CODES
        assert ((scan.return_number >= 1) & (scan.return_number <= scan.number_of_returns)).all()
    assert set(np.concatenate([np.unique(scan.classification) for scan in scans])) == STREET_CODES


def test_the_command_writes_the_scan_of_each_seed_under_its_district(tmp_path):
    result = CliRunner().invoke(main, [str(tmp_path), "--street", "--scenes", "2", "--seed", "42"])
    assert result.exit_code == 0
    written, other = (laspy.read(tmp_path / name) for name in ("downtown/42.laz", "suburb/43.laz"))
    scan = simulate_street(42)
    np.testing.assert_allclose(written.xyz, scan.xyz, atol=0.001)
    np.testing.assert_array_equal(written.classification, scan.classification)
    assert len(other) != len(written)


def test_districts_and_landscapes_can_share_a_directory():
    assert not set(DISTRICTS) & set(LANDSCAPES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((-1,), "negative"), ((0, "moon"), "district 'moon'"), ((0, None, "sonar"), "scanner 'sonar'")],
)
def test_bad_settings_are_rejected(arguments, message):
    with pytest.raises(SettingsError, match=message):
        simulate_street(*arguments)


@pytest.mark.parametrize("curvature", [-0.01, 1e-5, 0.01])
def test_lots_face_a_curved_road(curvature):
    road = Road(Rect(50, 50, 0.3, 0, 0), curvature, 4, 2)
    for side in (-1, 1):
        front = road.get_lot(25, side, 8, 10, 6).to_world(0, -3)
        assert road.get_offset(*front) == pytest.approx(side * 9)


def test_a_parked_car_has_the_size_of_one(level_road):
    assert vehicles.add_vehicle(level_road, level_road.roads[0].get_lot(0, 1, -1), vehicles.CARS[1])
    assert not vehicles.add_vehicle(level_road, level_road.roads[0].get_lot(1, 1, -1), vehicles.CARS[1])
    scan = detector.scan_street(level_road, rigs.create_survey_profiler(level_road))
    car = scan.xyz[scan.classification == ClassCode.VEHICLE]
    assert 1.3 < car[:, 2].max() < 1.7
    assert 3.5 < np.linalg.norm(np.ptp(car[:, :2], axis=0)) < 6.5


def test_a_wall_hides_what_is_behind_it(level_road):
    level_road.add_box(Rect(50, 58, 0, SIZE, 0.3), 0, 4, SOLID)
    vehicles.add_vehicle(level_road, Rect(50, 62, 0, 0, 0), vehicles.CARS[1])
    scan = detector.scan_street(level_road, rigs.create_accumulated_sweeps(level_road))
    assert set(np.unique(scan.classification)) == {ClassCode.OTHER, ClassCode.GROUND}


def test_colour_correlates_with_the_class_and_is_written(tmp_path):
    scan = simulate_street(3, "campus", "single_sweep")
    greenness = scan.colours[:, 1] - scan.colours[:, [0, 2]].mean(axis=1)
    assert greenness[scan.classification == 5].mean() > greenness[scan.classification == 6].mean() + 3
    scan.write(tmp_path / "a.las")
    assert np.array_equal(laspy.read(tmp_path / "a.las").green // 257, scan.colours[:, 1])

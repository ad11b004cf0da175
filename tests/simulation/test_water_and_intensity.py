import laspy
import numpy as np
import pytest

from lcpseg.simulation import scanner, simulate_airborne
from lcpseg.simulation.demo import SENSOR
from lcpseg.simulation.intensity import IntensityModel
from lcpseg.simulation.scene import Scene, WaterModel
from lcpseg.simulation.shapes import ClassCode
from lcpseg.simulation.terrain import LandUse
from lcpseg.simulation.water import draw_water_state

SWELL = WaterModel(
    amplitude=0.6, wavelength=12, wave_heading=0, echo_probability=0.999, patchiness=0, strip_width=0
)


def create_half_flooded_scene(seed, model):
    scene = Scene(np.random.default_rng(seed), 50.0)
    scene.terrain.use[scene.terrain.axis < 25] = LandUse.WATER
    scene.water = model
    return scene


def test_each_flight_line_has_different_waves_and_the_same_land():
    terrain = create_half_flooded_scene(0, SWELL).terrain
    wet = terrain.use == LandUse.WATER
    first, second = (draw_water_state(terrain, SWELL, 0, np.zeros(2), 0).terrain.height for _ in range(2))
    assert first[wet].std() == pytest.approx(SWELL.amplitude / 2, rel=0.4)
    assert (first - second)[wet].std() > 0.2
    assert not first[~wet].any() and not terrain.height.any()


def test_the_tide_moves_the_shoreline_of_a_beach():
    terrain = create_half_flooded_scene(0, SWELL).terrain
    depth = np.zeros_like(terrain.height) + 0.02 * (25 - terrain.axis[:, None])
    terrain.height = (-depth).clip(0)
    model = SWELL._replace(amplitude=0.03, sea_depth=depth)
    for tide, expected_fraction in ((-0.2, 0.3), (0.2, 0.7)):
        state = draw_water_state(terrain, model, 0, np.zeros(2), tide)
        assert (state.terrain.use == LandUse.WATER).mean() == pytest.approx(expected_fraction, abs=0.03)


def test_dark_water_returns_pulses_only_in_the_specular_strip():
    model = SWELL._replace(echo_probability=0.01, strip_width=10)
    state = draw_water_state(create_half_flooded_scene(0, model).terrain, model, 0, np.zeros(2), 0)
    assert state.echo_probability[state.specular > 0.9].min() > 0.7
    assert state.echo_probability[state.specular < 0.01].max() < 0.05


def test_water_is_darker_than_land_in_most_scenes_but_not_all():
    ratios = []
    for seed in range(30):
        scan = scanner.scan_from_air(
            create_half_flooded_scene(seed, SWELL), SENSOR._replace(scan_angles=(15,)), 0.5
        )
        water, land = (
            np.median(scan.intensity[scan.classification == code])
            for code in (ClassCode.WATER, ClassCode.GROUND)
        )
        ratios.append(water / land)
    assert np.median(ratios) < 0.4 and max(ratios) > 0.8


def test_split_pulses_are_weaker_and_intensity_is_written(tmp_path):
    scan = simulate_airborne(3, size=50, density=4, landscape="village")
    is_single = scan.number_of_returns == 1
    assert scan.intensity.dtype == np.uint16
    assert np.median(scan.intensity[~is_single]) < 0.8 * np.median(scan.intensity[is_single])
    scan.write(tmp_path / "scan.las")
    np.testing.assert_array_equal(laspy.read(tmp_path / "scan.las").intensity, scan.intensity)


def test_geometry_is_independent_of_the_intensity_stream(monkeypatch):
    expected = simulate_airborne(3, size=30, density=3, landscape="coast")
    monkeypatch.setattr(
        scanner, "IntensityModel", lambda _, *arguments: IntensityModel(np.random.default_rng(9), *arguments)
    )
    actual = simulate_airborne(3, size=30, density=3, landscape="coast")
    np.testing.assert_array_equal(actual.xyz, expected.xyz)
    assert not np.array_equal(actual.intensity, expected.intensity)

import laspy
import numpy as np
import pytest
from click.testing import CliRunner

from lcpseg.errors import OutputError, SettingsError
from lcpseg.simulation import LANDSCAPES, demo_scan, simulate_airborne
from lcpseg.simulation.__main__ import main
from lcpseg.simulation.landscapes import BASIC_LANDSCAPES


@pytest.fixture(scope="module")
def scan():
    return simulate_airborne(3, size=60, density=4, landscape="village")


def test_a_seed_fixes_the_scan():
    first, again, other = (simulate_airborne(seed, size=30) for seed in (5, 5, 6))
    np.testing.assert_array_equal(first.xyz, again.xyz)
    np.testing.assert_array_equal(first.classification, again.classification)
    assert not np.array_equal(first.xyz, other.xyz)


@pytest.mark.parametrize("landscape", BASIC_LANDSCAPES)
def test_a_landscape_fills_its_square_at_about_the_requested_density(landscape):
    scan = simulate_airborne(2, size=110, density=1.5, landscape=landscape)
    counts, _, _ = np.histogram2d(*scan.xyz[:, :2].T, bins=5)
    densities = counts / 22**2
    assert densities[densities > 0.5].mean() == pytest.approx(1.5, rel=0.25)  # open water returns little
    assert 0 <= scan.xyz[:, :2].min() < scan.xyz[:, :2].max() <= 110
    expected = {2, 5} if landscape in ("forest", "mountain", "crags", "waterside") else {1, 2, 5, 6}
    assert expected <= set(scan.classification) <= {1, 2, 5, 6, 9, 14, 15, 17}


@pytest.mark.parametrize("landscape", LANDSCAPES)
def test_a_square_too_small_for_a_point_is_no_error(landscape):
    assert simulate_airborne(0, size=0.2, density=0.25, landscape=landscape).xyz.shape == (0, 3)


def test_the_returns_of_a_pulse_are_numbered_from_the_top_down(scan):
    assert (scan.return_number >= 1).all() and (scan.return_number <= scan.number_of_returns).all()
    # A pulse near the edge may lose returns to the crop.
    later = np.flatnonzero((scan.return_number > 1) & (abs(scan.xyz[:, :2] - 30) < 18).all(axis=1))
    assert len(later) > 50
    assert (scan.return_number[later - 1] == scan.return_number[later] - 1).all()
    assert (scan.xyz[later - 1, 2] > scan.xyz[later, 2]).all()


@pytest.mark.parametrize(
    "option", [{"landscape": "moon"}, {"size": 0}, {"density": float("nan")}, {"seed": -1}]
)
def test_bad_options_are_rejected(option):
    with pytest.raises(SettingsError):
        simulate_airborne(**{"seed": 0, **option})


@pytest.mark.parametrize(("name", "labelled"), [("a.las", True), ("a.LAZ", True), ("a.laz", False)])
def test_a_written_scan_reads_back(scan, tmp_path, name, labelled):
    scan.write(tmp_path / name, labelled=labelled)
    read = laspy.read(tmp_path / name)
    assert (read.header.version, read.point_format.id) == ("1.4", 6)
    assert read.header.are_points_compressed == (name != "a.las")
    np.testing.assert_allclose(read.xyz, scan.xyz, atol=0.00051, rtol=0)
    np.testing.assert_array_equal(read.return_number, scan.return_number)
    np.testing.assert_array_equal(read.number_of_returns, scan.number_of_returns)
    np.testing.assert_array_equal(read.classification, scan.classification * labelled)


def test_an_unwritable_path_is_an_output_error(scan, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError):
        scan.write(tmp_path / "file" / "a.laz")


def test_the_demo_has_points_of_each_class():
    demo = demo_scan()
    assert 100_000 < len(demo.xyz) < 150_000
    assert (np.bincount(demo.classification)[[1, 2, 5, 6, 14, 15]] > 200).all()


def test_the_command_writes_a_directory_per_landscape(tmp_path):
    result = CliRunner().invoke(main, [str(tmp_path), "--scenes", "2", "--seed", "2", "--processes", "1"])
    assert result.exit_code == 0
    files = sorted(tmp_path.glob("*/*"))
    assert files == [tmp_path / "city" / "2.laz", tmp_path / "industrial" / "3.laz"]
    assert all(60_000 < len(laspy.read(file).points) < 270_000 for file in files)


def test_worker_processes_write_the_same_points_as_a_serial_run(tmp_path):
    for process_count in ("1", "2"):
        options = [
            "--scenes",
            "2",
            "--seed",
            "2",
            "--landscapes",
            "lowland,coast",
            "--processes",
            process_count,
        ]
        assert CliRunner().invoke(main, [str(tmp_path / process_count), *options]).exit_code == 0
    for name in ("lowland/2.laz", "coast/3.laz"):
        serial, parallel = (laspy.read(tmp_path / directory / name).points.array for directory in ("1", "2"))
        np.testing.assert_array_equal(parallel, serial)


def test_an_error_in_a_worker_process_is_reported_without_a_traceback(tmp_path):
    result = CliRunner().invoke(
        main, [str(tmp_path), "--scenes", "2", "--landscapes", "moon", "--processes", "2"]
    )
    assert result.exit_code == 1
    assert "there is no landscape 'moon'" in result.output


def test_a_waterside_has_level_water_under_a_bridge():
    scan = simulate_airborne(271, size=70, density=2, landscape="waterside")
    water, deck = (scan.xyz[scan.classification == code, 2] for code in (9, 17))
    assert water.std() < 0.3 and np.median(deck) > water.mean() + 1

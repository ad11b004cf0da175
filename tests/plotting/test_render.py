import sys
from pathlib import Path

import numpy as np
import pytest
from evaluation.scans import CORNER, PREDICTED, TRUE, get_error_line, positions, run, write

import lcpseg
from lcpseg.classes import get_class_colour
from lcpseg.evaluation.sampling import ScalarCloud
from lcpseg.plotting import scan_figure
from lcpseg.plotting.coloured_cloud import open_coloured_cloud
from lcpseg.progress import SILENT


def read_coloured_points(source, **colours):
    return ScalarCloud.concatenate(
        list(
            open_coloured_cloud(Path(source), lcpseg.ColourOptions(**colours), None, SILENT).read_batches(
                SILENT
            )
        )
    )


def test_a_image_goes_in_the_scans_directory_and_is_replaced_only_on_request():
    Path("out.png").write_text("mine")
    assert "--overwrite" in get_error_line("render", "out.laz")
    assert Path("out.png").read_text() == "mine"
    result = run("render", "out.laz", "--size", "200", "--overwrite")
    assert (result.exit_code, result.stdout) == (0, "")
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    assert sorted(path.name for path in Path().iterdir()) == ["out.laz", "out.png", "truth.laz"]


def test_errors_are_those_that_evaluate_counts():
    write("split.laz", np.where(PREDICTED == 5, 4, PREDICTED))
    expected = np.where(TRUE == 0, np.nan, TRUE != PREDICTED)
    np.testing.assert_array_equal(read_coloured_points("split.laz", truth="truth.laz").values, expected)


def test_a_directory_with_default_outputs_shows_each_tile_once_and_in_metres():
    for name, codes in {"a": 0, "a.labelled": 2, "b": 0, "b.labelled": 6}.items():
        write(f"survey/{name}.laz", [codes], [[1000, 2000, 100]], crs="EPSG:2263")
    points = read_coloured_points("survey")
    assert points.values.tolist() == [2, 6]
    assert points.z == pytest.approx([30.48] * 2, abs=0.001)


@pytest.mark.parametrize("line", ["650000,6800010,650050,6800010", "0%,25%,100%,25%"])
def test_the_profile_runs_where_it_is_told(line, monkeypatch):
    xyz, cuts = positions(5000), []
    write("feet.laz", np.where(abs(xyz[:, 1] - CORNER[1] - 10) < 2, 6, 2), xyz, crs="EPSG:2263")
    monkeypatch.setattr(scan_figure, "draw_profile", lambda *arguments: cuts.append(arguments[2:]))
    assert run("render", "feet.laz", "--profile", line, "--strip", "1", "--size", "200").exit_code == 0
    ((points, colouring, strip),) = cuts
    assert strip.length == pytest.approx(50 * 0.3048, abs=0.05)
    assert len(points) == pytest.approx(5000 / 0.3048 / 40, rel=0.15)
    assert colouring.palette[np.unique(points.values)] == pytest.approx(np.array([get_class_colour(6)]))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("truth.laz --by confidence", 1, "predict --confidence"),
        ("out.laz --by absent", 1, "its fields are x, y, z"),
        ("out.laz --field confidence", 1, "colour it as a number with --by"),
        ("absent.laz", 1, "does not exist"),
        ("out.laz -o out.laz/a.png", 1, "choose another"),
        ("out.laz --by error", 2, "add --truth"),
        ("out.laz --by z --truth truth.laz", 2, "leave it out"),
        ("out.laz --range 0,1", 2, "add --by"),
        ("out.laz --by z --range 1,nan", 2, "a low and a higher number"),
        ("out.laz -o out.laz --overwrite", 2, "end its name with .png"),
        ("out.laz --size 20", 2, "from 200 to"),
        ("out.laz --strip 0", 2, "above 0"),
        ("out.laz --profile 1,2,3", 2, "is not a line"),
        ("out.laz --profile 1%,2,3,4", 2, "is not a line"),
        ("out.laz --profile 0,0,10,10", 2, "misses it"),
    ],
)
def test_invalid_arguments_give_one_line_and_no_image(arguments, status, message):
    assert message in get_error_line("render", *arguments.split(), status=status)
    assert not list(Path().glob("*.png"))


def test_the_window_gets_a_thinned_scan_near_the_origin(open3d):
    write("large.laz", np.full(3000, 6))
    result = run("view", "large.laz", "--max-points", "500")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "showing 500 of 3,000 points" in result.stderr and "building (6): 100.0%" in result.stderr
    assert open3d.cloud.points.shape == (500, 3) and abs(open3d.cloud.points).max() < 26
    assert open3d.cloud.colors[0] == pytest.approx(get_class_colour(6), rel=0.05)


def test_view_says_what_is_missing(open3d, monkeypatch):
    write("empty.laz", [])
    assert "has no points" in get_error_line("view", "empty.laz")
    for create in (lambda *_: False, lambda *_: print("falling back to EGL offscreen rendering") or True):
        open3d.visualization.Visualizer.return_value.create_window = create
        result = run("view", "out.laz")
        assert (result.exit_code, result.stdout) == (1, "") and "cannot open a window" in result.stderr
    monkeypatch.setitem(sys.modules, "open3d", None)
    assert 'pip install "lcpseg[open3d]"' in get_error_line("view", "out.laz")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_view_says_when_there_is_no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert "no display" in get_error_line("view", "out.laz")

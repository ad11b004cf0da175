import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from evaluation.scans import (
    PREDICTED,
    TRUE,
    get_error_line,
    label,
    positions,
    run,
    run_json,
    write,
    write_model,
)

import lcpseg
from lcpseg import shipped
from lcpseg.errors import ScanError
from lcpseg.evaluation import info
from lcpseg.inference.choice import Choice
from lcpseg.shipped import list_shipped_models


@pytest.fixture
def mock_choice(monkeypatch):
    monkeypatch.setattr(info, "choose_model", lambda scans: Choice("aerial", "it is flat"))


@pytest.fixture
def mock_models(monkeypatch, tmp_path):
    """One shipped model of our own making."""
    monkeypatch.setattr(shipped, "MODELS_DIRECTORY", tmp_path / "mock_models")
    Path("mock_models").mkdir()
    write_model("mock_models/kerb.safetensors", {5: "plant", 70: "[b]bin\x1b"}, bands=[[3, "weed", 5, 0.5]])
    scores = {"for": "pavements", "scored_on": "2 towns", "mIoU": 61.25, "IoU": {"plant": 88.84}}
    Path("mock_models/scores.json").write_text(json.dumps({"kerb": scores}))


def test_info_measures_a_scan_in_feet(mock_choice):
    xyz = positions(11_000)
    write("feet.laz", TRUE.repeat(100), xyz, crs="EPSG:2263")
    (scan,) = run_json("info", "feet.laz")
    assert (scan["format"], scan["points"], scan["units"]) == (
        "LAZ 1.4, point format 6",
        11_000,
        ["usft"] * 2,
    )
    assert "Long Island" in scan["crs"] and "gps_time" in scan["fields"]
    assert np.array(list(scan["bounds"].values())) == pytest.approx(np.c_[xyz.min(0), xyz.max(0)], abs=1e-6)
    assert scan["density"] == pytest.approx(11_000 / (50 * 40 * 0.3048**2), rel=0.02)
    assert scan["classes"] == {"0": 1000, "2": 5000, "5": 3000, "6": 2000}
    lines = [" ".join(line.split()) for line in run("info", "feet.laz").stdout.splitlines()]
    assert {"2 ground 5,000 45.5%", "Labelled not by lcpseg", "Model aerial: it is flat"} < set(lines)


def test_info_says_how_a_scan_was_labelled(mock_choice, mock_models):
    label("truth.laz", "kerb.ply", np.where(TRUE == 6, 70, PREDICTED), field="guess", model="kerb")
    scan = lcpseg.describe_scan("kerb.ply")
    assert (scan.classes[70], scan.class_names[5], scan.units_stated) == (20, "plant", False)
    printed = run("info", "kerb.ply").stdout
    assert 'by lcpseg 9.9, with the model kerb and {"field": "guess"}' in printed
    assert r"[b]bin\x1b" in printed


def test_info_takes_text_with_object_numbers_and_gaps(mock_choice):
    rows = np.column_stack([positions(300), range(300)])
    rows[0, 0] = np.nan
    np.savetxt("ids.txt", rows, header="x y z label", comments="")
    scan = lcpseg.describe_scan("ids.txt")
    assert (scan.points, scan.not_finite, scan.classes, scan.record) == (300, 1, {}, None)


def test_no_fitting_model_is_a_line_and_not_a_failure(monkeypatch):
    def raise_error(scans):
        raise ScanError(f"{scans[0].path}: is a room; train a model")

    monkeypatch.setattr(info, "choose_model", raise_error)
    result = run("info", "out.laz")
    assert result.exit_code == 0 and "none: is a room; train a model" in result.stdout


def test_a_bad_scan_fails_alone(mock_choice):
    write("survey/[red]é.laz", [])
    Path("survey/cut.laz").write_bytes(Path("out.laz").read_bytes()[:-200])
    arguments = ["info", "absent", "survey", "out.laz"]
    assert [line["status"] for line in run_json(*arguments)] == ["failed", "done", "failed", "done"]
    result = run(*arguments)
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 2)
    assert "[red]é.laz" in result.stdout


def test_models_shows_classes_bands_and_scores(mock_models):
    assert [" ".join(line.split()) for line in run("models").stdout.splitlines()] == [
        "kerb: for pavements",
        "Network fusion, on 0.25 m voxels; takes geometry, intensity, colour",
        "mIoU 61.2% on 2 towns",
        "Code Class IoU",
        "5 plant 88.8",
        "3 under 0.5 m: weed",
        r"70 [b]bin\x1b -",
    ]


def test_a_file_does_not_get_the_scores_of_a_shipped_model_with_its_name(mock_models):
    write_model("kerb.safetensors", {1: "a", 2: "b"})
    (model,) = run_json("models", "kerb.safetensors")
    assert (model["shipped"], model["miou"], model["classes"]) == (False, None, {"1": "a", "2": "b"})


def test_the_shipped_models_are_described_as_they_load():
    assert [model["name"] for model in run_json("models")] == list(list_shipped_models())
    for name in list_shipped_models():
        assert lcpseg.describe_model(name).classes == lcpseg.load_model(name).settings.classes


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "no such model"), ("out.laz", "not an lcpseg model"), ("half", "not an lcpseg model")],
)
def test_other_files_are_not_models(name, message):
    write_model("half", {}, kind="checkpoint")
    assert message in get_error_line("models", name)


def test_checking_needs_no_torch_and_help_no_numpy():
    script = """
import sys
from lcpseg.cli import main

def run(line):
    try:
        main(line.split())
    except SystemExit as exit:
        assert not exit.code, line

for command_name in ["", "evaluate", "info", "models", "render", "view"]:
    run(command_name + " --help")
assert "numpy" not in sys.modules
for line in ["models", "info 測.laz", "evaluate out.laz truth.laz", "render out.laz --size 200"]:
    run(line)
assert "torch" not in sys.modules
"""
    write("測.laz", TRUE)
    Path("script.py").write_text(script, encoding="utf-8")
    narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}  # as in a pipe on Windows
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, env=narrow)
    assert result.returncode == 0, result.stderr
    assert rb"\u6e2c.laz" in result.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="it has no EPIPE")
def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([sys.executable, "-m", "lcpseg", "models"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert result.stderr == b""


def test_every_readable_format_is_described(corpus, mock_choice):
    described = run_json("info", *(corpus / "formats" / directory for directory in ("las", "ply", "text")))
    assert [Path(scan["input"]).name for scan in described if scan["status"] != "done"] == [
        "v12_f3_short_by_one.las"
    ]
    (degrees,) = (scan for scan in described if scan["input"].endswith("degrees.las"))
    assert (degrees["crs"], degrees["units"]) == ("WGS 84 (EPSG:4326)", ["degrees", "m"])
    assert abs(np.array(degrees["bounds"]["y"])).max() < 90

import errno
import io
import os
import re
import sys

import laspy
import numpy as np
import plyfile
import pytest
from click.testing import CliRunner

from lcpseg.cli import main
from lcpseg.cli.terminal import TerminalProgress


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scan(village, tmp_path):
    village.write(tmp_path / "scan.laz", labelled=False)
    return tmp_path / "scan.laz"


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def get_error_lines(result):
    return [line for line in result.stderr.splitlines() if not re.match("Compiling|.*: using ", line)]


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def test_only_the_class_changes(scan, village):
    original = scan.read_bytes()
    result = run("predict", scan)
    assert (result.exit_code, result.stdout) == (0, "")
    before, after = laspy.read(scan), laspy.read("scan.labelled.laz")
    labels = np.array(after.classification)
    assert np.mean(np.where(np.isin(labels, (3, 4)), 5, labels) == village.classification) > 0.95
    after.classification[:] = 0
    assert after.points.array.tobytes() == before.points.array.tobytes()
    assert scan.read_bytes() == original


def test_every_format_gives_the_same_labels(village, tmp_path):
    xyz = village.xyz[:6000].round(2)
    las = laspy.create(point_format=1)
    las.header.scales = [0.001] * 3
    las.xyz = xyz
    las.write("in.LAS")
    vertices = np.rec.fromarrays(xyz.T, names="x,y,z")
    plyfile.PlyData([plyfile.PlyElement.describe(vertices, "vertex")]).write("in.ply")
    np.savetxt("in.csv", xyz, "%.3f", ",", header="X,Y,Z", comments="")
    assert run("predict", "in.LAS", "in.ply", "in.csv", "-o", "out").exit_code == 0
    labels = np.array(laspy.read("out/in.LAS").classification)
    assert len(set(labels)) > 1
    assert np.array_equal(plyfile.PlyData.read("out/in.ply")["vertex"]["scalar_Classification"], labels)
    assert np.array_equal(np.loadtxt("out/in.csv", delimiter=",", skiprows=1)[:, 3], labels)


@pytest.mark.parametrize("count", [0, 1])
def test_a_scan_of_no_or_one_point_passes_through(count):
    las = laspy.create(point_format=6)
    las.points = laspy.ScaleAwarePointRecord.zeros(count, header=las.header)
    las.write("tiny.laz")
    assert run("predict", "tiny.laz").exit_code == 0
    assert len(laspy.read("tiny.labelled.laz").points) == count


def test_a_directory_keeps_its_tree_and_survives_a_bad_tile(scan, tmp_path):
    (tmp_path / "survey/north").mkdir(parents=True)
    (tmp_path / "survey/a bad.laz").write_bytes(scan.read_bytes()[:9000])
    scan.rename("survey/north/[b]é.laz")
    result = run("predict", "survey", "-o", "survey/out")
    assert (
        result.exit_code == 1
        and "a bad.laz" in get_error_lines(result)[0]
        and "[b]é.laz" in get_error_lines(result)[1]
    )
    run("predict", "survey", "-o", "survey/out", "--overwrite")
    assert list_files(tmp_path / "survey/out") == ["north/[b]é.laz"]


def test_notes_and_hidden_files_are_not_scans(scan, tmp_path):
    (tmp_path / ".trash").mkdir()
    for name in ("README.txt", "licence.TXT", "._scan.laz", ".trash/old.laz"):
        (tmp_path / name).write_text("Flown in May.")
    assert run("predict", ".", "-o", "out").exit_code == 0
    assert list_files(tmp_path / "out") == ["scan.laz"]


def test_a_directory_that_cannot_be_listed_is_reported(scan, tmp_path, monkeypatch):
    def scandir(path, listing=os.scandir):
        if str(path).endswith("locked"):  # permissions would not stop root
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return listing(path)

    (tmp_path / "locked").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        result = run("predict", ".")
    assert result.exit_code == 1 and "locked: cannot be listed" in get_error_lines(result)[0]
    assert "scan.labelled.laz" in list_files(tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("survye", "does not exist"), ("empty", "holds no scans"), ("x" * 300 + ".laz", "check the path")],
    ids=["mistyped", "empty", "too long"],
)
def test_a_bad_path_fails_alone(scan, tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    result = run("predict", name, scan, "-o", "out")
    assert result.exit_code == 1 and message in get_error_lines(result)[0]
    assert list_files(tmp_path / "out") == ["scan.laz"]


@pytest.mark.parametrize("option", ["-o", "--model"])
def test_an_impossible_path_in_an_option_gives_one_line(scan, option):
    result = run("predict", scan, option, "x" * 300 + ".laz")
    assert result.exit_code == 1 and len(get_error_lines(result)) == 1


def test_running_out_of_memory_gives_one_line(scan, tmp_path, monkeypatch):
    monkeypatch.setattr("lcpseg.inference.scoring.build_pyramid", lambda *_: np.empty(2**60, np.uint8))
    result = run("predict", scan)
    assert result.exit_code == 1 and "scan.laz: does not fit in memory" in get_error_lines(result)[0]
    assert list_files(tmp_path) == ["scan.laz"]


def test_earlier_outputs_are_not_inputs(scan, tmp_path):
    assert [run("predict", ".", "--overwrite").exit_code for _ in range(2)] == [0, 0]
    assert list_files(tmp_path) == ["scan.labelled.laz", "scan.laz"]


@pytest.mark.parametrize("damage", ["missing", "empty", "truncated", "foreign"])
def test_a_bad_scan_gives_one_line_and_no_output(scan, tmp_path, damage):
    content = {"empty": b"", "truncated": scan.read_bytes()[:-5000], "foreign": b"%PDF-1.7\n" * 99}
    scan.unlink() if damage == "missing" else scan.write_bytes(content[damage])
    result = run("predict", scan)
    assert result.exit_code == 1
    assert len(get_error_lines(result)) == 1 and "scan.laz" in get_error_lines(result)[0]
    assert set(list_files(tmp_path)) <= {"scan.laz"}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--model", "scan.laz"], 1, "not an lcpseg model"),
        (["--model", "aerial"], 1, "one of: airborne"),
        (["-o", "scan.laz", "--overwrite"], 1, "is the input"),
        (["-o", "."], 2, "would replace"),
        (["-o", "out.e57"], 1, "this format cannot be written"),
        (["--overlap", "500"], 2, "overlap must be"),
        (["--votes", "0"], 2, "votes must be"),
        (["--device", "cuda:99"], 2, "not available"),
    ],
)
def test_bad_options_give_one_line(scan, tmp_path, arguments, status, message):
    result = run("predict", scan, *arguments)
    assert result.exit_code == status
    assert len(get_error_lines(result)) == 1 and message in get_error_lines(result)[0]
    assert list_files(tmp_path) == ["scan.laz"]


def test_an_output_is_replaced_only_on_request(scan, tmp_path):
    (tmp_path / "out.laz").write_text("mine")
    assert "--overwrite" in run("predict", scan, "-o", "out.laz").stderr
    assert (tmp_path / "out.laz").read_text() == "mine"
    assert run("predict", scan, "-o", "out.laz", "--overwrite").exit_code == 0


def test_class_options_affect_the_output(scan):
    arguments = ["--keep", "none", "--only", "2,6", "--map", "6=20", "--map", "2=11", "--confidence"]
    assert run("predict", scan, *arguments).exit_code == 0
    labelled = laspy.read("scan.labelled.laz")
    assert set(labelled.classification) == {0, 11, 20} and labelled["confidence"].min() > 0
    assert "kept their class" in run("predict", "scan.labelled.laz").stderr
    assert [
        run("predict", scan, option, "ground").exit_code for option in ("--keep", "--map", "--units")
    ] == [2] * 3


def test_two_inputs_never_share_an_output(scan, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/scan.laz").write_bytes(scan.read_bytes())
    assert run("predict", scan, "more/scan.laz", "-o", "out", "--overwrite").exit_code == 2
    assert not (tmp_path / "out").exists()


def test_control_characters_in_names_are_shown_as_text():
    assert r"a\x1b[2Jb\n.laz" in run("predict", "a\x1b[2Jb\n.laz").stderr


def test_an_interrupt_leaves_nothing(scan, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("lcpseg.inference.tiling.ScoreAccumulator.add_scores", interrupt)
    assert run("predict", scan).exit_code == 130
    assert list_files(tmp_path) == ["scan.laz"]


def test_a_terminal_shows_the_rate_and_the_time_left(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    with TerminalProgress().stage("Labelling", 100) as advance:
        advance(20)
        advance(20)
    assert re.search(r"Labelling.*40%.*points/s.*\d\d:\d\d.* left", screen.getvalue())


def test_the_demo_labels_and_draws(tmp_path):
    assert run("demo").exit_code == 0
    assert list_files(tmp_path / "lcpseg-demo") == ["village.labelled.laz", "village.laz", "village.png"]
    assert {2, 5, 6, 14} <= set(laspy.read("lcpseg-demo/village.labelled.laz").classification)


@pytest.mark.parametrize("directory", ["new.v2", "new.laz"])
@pytest.mark.parametrize(
    ("inputs", "written"), [("a.txt", "a.txt"), ("a.txt b.txt", "a.txt b.txt"), ("-", "stdin.txt")]
)
def test_a_closing_separator_makes_a_directory(inputs, written, directory, tmp_path):
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text("0 0 0\n")
    result = CliRunner().invoke(main, ["predict", *inputs.split(), "-o", directory + os.sep], input="0 0 0\n")
    assert result.exit_code == 0, result.stderr
    assert [name for name in list_files(tmp_path / directory) if not name.startswith(".")] == written.split()


def test_a_replaced_text_column_is_named(tmp_path):
    (tmp_path / "scan.txt").write_text("x y z confidence\n0 0 0 9\n")
    result = run("predict", "scan.txt", "--confidence")
    assert result.exit_code == 0 and "the input's confidence" in result.stderr


def test_a_scan_delivered_in_two_formats_gets_two_outputs(tmp_path):
    (tmp_path / "in").mkdir()
    laspy.create().write("in/a.laz")
    (tmp_path / "in/a.pcd").write_text("FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS 1\nDATA ascii\n1 2 3\n")
    for arguments in ([], ["--overwrite"], ["-o", "out"]):
        assert run("predict", "in", *arguments).exit_code == 0
    assert list_files(tmp_path / "in") == ["a.labelled.laz", "a.labelled.pcd.laz", "a.laz", "a.pcd"]
    assert list_files(tmp_path / "out") == ["a.laz", "a.pcd.laz"]


def test_an_existing_output_is_rejected_before_a_conversion_reads_the_scan(scan, monkeypatch):
    monkeypatch.delattr("lcpseg.io.convert.conversion.compute_statistics")
    scan.with_name("out.ply").touch()
    assert "already exists" in run("predict", scan, "-o", "out.ply").stderr


def test_an_unwritable_temp_dir_is_rejected_at_the_start(scan, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    result = run("predict", scan, "--temp-dir", ".")
    assert result.exit_code == 2 and "--temp-dir" in result.stderr

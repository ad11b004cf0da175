"""Surveys and pipes on the command line."""

import errno
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from survey.tile_helpers import read_tree, split_tiles, write_las

import lcpseg
from lcpseg.cli import main
from lcpseg.cli.terminal import TerminalProgress

LCPSEG = [sys.executable, "-m", "lcpseg", "predict"]
# The real command, which dies without warning the nth time that it renames a file or takes labels.
DIE_AT_STEP = """
import itertools, os, pathlib, sys
from lcpseg.cli import main
from lcpseg.inference.results import ResultColumn
steps = itertools.count(1)
def exit_at_step(function):
    return lambda *arguments: os._exit(9) if next(steps) == int(sys.argv[1]) else function(*arguments)
pathlib.Path.replace = exit_at_step(pathlib.Path.replace)
ResultColumn.__getitem__ = exit_at_step(ResultColumn.__getitem__)
main(["predict", *sys.argv[2:]])
"""


def predict(*arguments, stdin=None):
    return CliRunner().invoke(main, ["predict", *map(str, arguments)], input=stdin, catch_exceptions=False)


def parse_json_lines(result):
    return {Path(line["input"]).name: line for line in map(json.loads, result.stdout.splitlines())}


@pytest.fixture
def bad_tile_names(xyz):
    first, second, _, fourth = split_tiles(xyz, "in")
    Path("in/north [2]").mkdir()
    first.rename("in/north [2]/Forêt [b] 1.LAZ")
    second.write_bytes(second.read_bytes()[:5000])
    np.savetxt("in/a text.XYZ", xyz[(xyz[:, :2] > np.median(xyz[:, :2], axis=0) + 2).all(axis=1)], "%.2f")
    fourth.unlink()
    write_las("in/no points.laz", xyz[:0])
    Path("in/no bytes.laz").touch()
    return {second.name, "no bytes.laz"}


def test_bad_tiles_fail_alone_and_json_reports_each(bad_tile_names):
    result = predict("in", "-o", "out", "--json")
    lines = parse_json_lines(result)
    assert result.exit_code == 1 and len(lines) == 6
    assert {name for name, line in lines.items() if line["status"] == "failed"} == bad_tile_names
    assert all(name in lines[name]["error"] and name in result.stderr for name in bad_tile_names)
    done = lines["Forêt [b] 1.LAZ"]
    assert done.keys() == {"input", "status", "output", "points", "seconds", "model", "classes", "neighbours"}
    assert Path(done["output"]) == Path("out/north [2]/Forêt [b] 1.LAZ") and done["model"] == "airborne"
    assert sum(done["classes"].values()) == done["points"] > 0 == lines["no points.laz"]["points"]
    again = predict("in", "-o", "out", "--json", "--quiet")
    assert [line["status"] for line in parse_json_lines(again).values()].count("skipped") == 4
    assert [line[:6] for line in again.stderr.splitlines()] == ["Error:"] * 2


def test_killed_again_and_again_it_ends_with_the_same_bytes(bad_tile_names):
    arguments = ["in", "--model", "airborne", "--confidence", "-o"]
    predict(*arguments, "undisturbed")
    for step in (3, 4):
        run = subprocess.run(
            [sys.executable, "-c", DIE_AT_STEP, str(step), *arguments, "out"], capture_output=True
        )
        assert run.returncode == 9
    assert predict(*arguments, "out").stderr.count("Error") == 2
    assert read_tree("out") == read_tree("undisturbed")


def test_an_interrupt_stops_the_threads_and_leaves_only_whole_outputs(xyz):
    def interrupt(_):
        raise KeyboardInterrupt

    for index in range(8):
        write_las(f"in/{index}.laz", xyz[::9] + 999 * index, 2154)
    with pytest.raises(KeyboardInterrupt):
        lcpseg.label_survey("in", "out", on_result=interrupt)
    left = read_tree("out")
    lcpseg.label_survey("in", "out")
    assert 0 < len(left) < 8 and left.items() < read_tree("out").items()


def test_the_choice_is_reported_once_for_a_group(xyz):
    split_tiles(xyz[::9], "in")
    assert (
        predict("in", "-o", "out").stderr.count("and 3 adjoining tiles: using airborne: a test says so") == 1
    )


def test_a_dry_run_writes_nothing_and_predicts_the_rest(bad_tile_names):
    result = predict("in", "-o", "out", "--dry-run", "--json", "--report", "page.html")
    assert (
        sorted(line["status"] for line in parse_json_lines(result).values())
        == ["failed"] * 2 + ["planned"] * 4
    )
    assert result.exit_code == 1 and list(Path().iterdir()) == [Path("in")]


@pytest.mark.parametrize("arguments", [["-o", "out.e57"], ["--field", "x"], ["--map", "2=40"]])
def test_a_dry_run_rejects_what_the_run_would(xyz, arguments):
    scan = write_las("scan.laz", xyz[:50], point_format=1)
    predicted, real = (predict(scan, "--quiet", *arguments, *overrides) for overrides in (["--dry-run"], []))
    assert (predicted.exit_code, predicted.stderr) == (1, real.stderr)


@pytest.mark.parametrize("separator", ["\n", "\r\n", "\0"])
def test_a_list_keeps_its_tree_and_leaves_out_earlier_outputs(xyz, separator):
    for directory in ("in/a b", "in/c"):
        write_las(f"{directory}/scan.laz", xyz[:50])
    for status in ("done", "skipped"):
        found = "".join(f"./{path}{separator}" for path in [*Path().rglob("*.laz")] * 2)
        result = predict("--files-from", "-", "-o", "out", "--json", stdin=found.encode())
        assert [json.loads(line)["status"] for line in result.stdout.splitlines()] == [status] * 2
    assert read_tree("out").keys() == {Path("a b/scan.laz"), Path("c/scan.laz")}


def test_a_glob_that_catches_earlier_outputs_is_a_rerun(xyz):
    predict(write_las("a.laz", xyz[:50]))
    assert list(parse_json_lines(predict("a.labelled.laz", "a.laz", "--json"))) == ["a.laz"]


@pytest.mark.parametrize("suffix", [".laz", ".las", ".ply", ".csv"])
def test_a_pipe_gives_the_bytes_of_a_file(xyz, suffix):
    scan = lcpseg.label_file(write_las("first.laz", xyz[::9], 2154), f"scan{suffix}").output
    Path("temp").mkdir()
    assert predict(scan, "-o", f"out{suffix}").exit_code == 0
    piped = predict("-", "-o", "-", "--temp-dir", "temp", stdin=scan.read_bytes())
    assert piped.stdout_bytes == predict(scan, "-o", "-").stdout_bytes == Path(f"out{suffix}").read_bytes()
    assert "temp" not in piped.stderr and not any(Path("temp").iterdir())
    assert (
        parse_json_lines(predict("-", "-o", f"out{suffix}", "--json", stdin=scan.read_bytes()))["-"]["status"]
        == "skipped"
    )


def test_the_report_of_a_pipe_names_no_temporary_file(xyz):
    predict("-", "--report", "page.html", stdin=write_las("scan.laz", xyz[:50]).read_bytes())
    page = Path("page.html").read_text(encoding="utf-8")
    assert "1 done" in page and "stdin" not in page


def test_a_full_disk_under_stdout_is_one_line(xyz, monkeypatch):
    def fill(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("lcpseg.cli.summary.print", fill, raising=False)
    result = predict(write_las("scan.laz", xyz[:50]), "--json", "--quiet")
    assert (result.exit_code, result.stderr) == (
        1,
        "Error: stdout: No space left on device; free some space\n",
    )


@pytest.mark.parametrize("content", [b"", b"LASF and no more"])
def test_a_bad_pipe_gives_one_line_and_no_points(content):
    result = predict("-", "-o", "-", stdin=content)
    assert (result.exit_code, result.stdout) == (1, "") and re.fullmatch(r"Error: -: .*\n", result.stderr)


@pytest.mark.parametrize(
    "arguments",
    [[], ["-", "a.laz"], ["a.laz", "-o", "-", "--json"], [".", "-o", "-"], ["a.laz", "--report", "a.laz"]],
)
def test_impossible_requests_are_usage_errors(arguments):
    assert predict(*arguments).exit_code == 2


def test_a_closed_pipe_ends_quietly(xyz):
    command = [*LCPSEG, write_las("scan.laz", xyz, 2154), "--model", "airborne", "--quiet", "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_terminal_shows_a_bar_for_the_survey_and_one_for_the_tile(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    progress = TerminalProgress()
    with progress.stage("Survey", 10), progress.stage("[/b]{0}\x1b.laz", 5):
        progress.say("[red]a line")
    assert re.search(r"\[red\]a line\n.*Survey.*\n.*\[/b\]\{0\}\\x1b\.laz", screen.getvalue())

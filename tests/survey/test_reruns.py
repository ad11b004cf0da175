"""What a second run skips, rejects and reports."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import laspy
import numpy as np
import pytest
from survey.tile_helpers import get_statuses, read_tree, split_tiles, write_las

import lcpseg
from lcpseg import PredictOptions
from lcpseg.inference import choice
from lcpseg.inference.choice import Choice
from lcpseg.io.provenance import Provenance, TileContext, read_stored_provenance
from lcpseg.io.reader import Reader
from lcpseg.io.scan import Scan
from lcpseg.survey import groups, jobs, tiles


def label(output="out", **overrides):
    return lcpseg.label_survey("in", output, **overrides)


@pytest.fixture(params=[".laz", ".ply", ".csv"])
def scan(request, xyz):
    """Long enough that its sample leaves most of it out."""
    first = write_las("first.las", xyz, 2154)
    Path("in").mkdir()
    if request.param == ".laz":
        return write_las("in/scan.las", xyz, 2154)
    lcpseg.label_file(first, path := Path(f"in/scan{request.param}"), model="airborne")
    return path


def test_a_rerun_reads_no_points_and_returns_the_same_results(scan, xyz, choose_model_calls, monkeypatch):
    if scan.suffix == ".las":
        split_tiles(xyz + 500, "in")
    first, before = label(), read_tree("out")
    choose_model_calls.clear()
    monkeypatch.delattr(Reader, "read_chunks")
    monkeypatch.delattr(tiles, "compute_full_digest")
    again = label()
    assert sorted(again, key=lambda r: r.input) == [
        replace(result, status="skipped", seconds=0) for result in sorted(first, key=lambda r: r.input)
    ]
    assert choose_model_calls == [] and read_tree("out") == before


def test_a_moved_survey_is_still_finished(scan):
    label()
    shutil.copytree("in", "elsewhere/in", copy_function=shutil.copy)
    shutil.copytree("out", "elsewhere/out", copy_function=shutil.copy)
    assert lcpseg.label_survey("elsewhere/in", "elsewhere/out")[0].status == "skipped"


def test_one_changed_byte_is_another_input_whatever_the_times_say(scan):
    label()
    content, status = bytearray(scan.read_bytes()), scan.stat()
    content[content.index(b"3", len(content) // 4)] = ord("4")
    scan.write_bytes(content)
    os.utime(scan, ns=(status.st_atime_ns, status.st_mtime_ns))
    os.utime("out" / Path(scan.name), (status.st_atime, status.st_mtime + 100))
    assert "another input; pass --overwrite" in str(label()[0].error)
    assert [label(overwrite=True)[0].status, label()[0].status] == ["done", "skipped"]


def test_other_options_or_another_model_fail_until_overwritten(scan, airborne):
    airborne.save(Path("same.safetensors").absolute())
    retuned = replace(airborne, settings=replace(airborne.settings, overlap=9.6))
    retuned.save(Path("other.safetensors").absolute())
    label(model="same.safetensors", options=PredictOptions(keep=[9, 2]))
    assert (
        label(model="same.safetensors", options=PredictOptions(keep=[2, 9], threads=1))[0].status == "skipped"
    )
    assert "other options" in str(label(model="same.safetensors")[0].error)
    assert "another model" in str(
        label(model="other.safetensors", options=PredictOptions(keep=[2, 9]))[0].error
    )
    label(model="airborne", overwrite=True)
    assert label()[0].status == "skipped"


def test_a_damaged_output_is_not_taken_for_finished(scan):
    (result,) = label()
    result.output.write_bytes(result.output.read_bytes()[:-999])
    assert "already exists" in str(label()[0].error)


def test_an_output_of_the_previous_release_says_so(xyz, airborne):
    las = laspy.read(write_las("in/a.laz", xyz[:9]))
    provenance = {
        "version": "0.1.0",
        "model": "airborne",
        "sha256": airborne.sha256,
        "options": {},
        "fields": [],
    }
    las.vlrs.append(laspy.VLR("lcpseg", 1, record_data=json.dumps(provenance).encode()))
    Path("out").mkdir()
    las.write("out/a.laz")
    assert "did not record its input; pass --overwrite" in str(label()[0].error)


def test_a_long_record_survives_ply_in_short_lines(xyz):
    options = PredictOptions(keep=range(20, 256), probabilities=True)
    output = lcpseg.label_file(write_las("a.laz", xyz, 2154), "a.ply", options=options).output
    header = output.read_bytes().partition(b"end_header")[0]
    assert max(map(len, header.splitlines())) < 1024 < len(header)
    assert Provenance.parse(read_stored_provenance(output)).options == options.to_json()


@pytest.mark.parametrize("damage", ["truncated", "inside", "missing"])
def test_the_neighbours_of_a_repaired_tile_are_stale(xyz, monkeypatch, damage):
    monkeypatch.setattr(groups, "SMALL_SURVEY_POINTS", 0)
    bad, *_ = split_tiles(xyz, "in")
    write_las("in/far.laz", xyz[:99] + 2000, 2154)
    label("undisturbed")
    whole = bad.read_bytes()
    bad.write_bytes(whole[:-999] if damage == "truncated" else whole[:-6000] + b"\xff" * 5900 + whole[-100:])
    if damage == "missing":
        bad.unlink()
    assert sum(result.status == "done" for result in label()) == 4
    assert "stale" not in get_statuses(label()).values()
    bad.write_bytes(whole)
    neighbours = dict.fromkeys(["tile_0_1.laz", "tile_1_0.laz", "tile_1_1.laz"], "stale")
    assert get_statuses(label()) == {bad.name: "done", "far.laz": "skipped", **neighbours}
    assert sum(result.status == "done" for result in label(refresh_stale=True)) == 3
    assert read_tree("out") == read_tree("undisturbed")


def test_a_tile_stays_stale_until_it_has_the_model_of_its_group(xyz, monkeypatch):
    monkeypatch.setattr(jobs.TilePartitioner, "get_context", lambda *_: TileContext())  # far apart
    old, new = split_tiles(xyz[::9], "in", 2, 1)
    lcpseg.label_survey(old, "out")
    monkeypatch.setattr(choice, "choose_model", lambda _: Choice("street", "it grew"))
    assert get_statuses(label()) == {old.name: "stale", new.name: "done"}
    assert get_statuses(label(refresh_stale=True)) == {old.name: "done", new.name: "skipped"}
    assert {(result.model, result.stale) for result in label()} == {("street", False)}


def test_a_neighbour_that_could_not_be_read_for_a_while_leaves_its_tile_stale(xyz, monkeypatch):
    monkeypatch.setattr(groups, "SMALL_SURVEY_POINTS", 0)
    bad, good = split_tiles(xyz, "in", 2, 1)
    with monkeypatch.context() as context:
        chunks = Scan.read_chunks
        context.setattr(Scan, "read_chunks", lambda scan, *a: 1 / 0 if scan.path == bad else chunks(scan, *a))
        assert get_statuses(label()) == {bad.name: "failed", good.name: "done"}
    assert get_statuses(label()) == {bad.name: "done", good.name: "stale"}


def test_a_tile_with_a_conflicting_output_is_still_context(xyz):
    split_tiles(xyz, "in")
    label("undisturbed")
    Path("out").mkdir()
    Path("out/tile_0_0.laz").write_text("mine")
    assert list(get_statuses(label()).values()).count("done") == 3
    assert read_tree("out") == read_tree("undisturbed") | {Path("tile_0_0.laz"): b"mine"}


def test_outputs_of_a_run_into_another_directory_are_not_inputs(xyz):
    split_tiles(xyz[::9], "in", 2, 1)
    np.savetxt("in/c.txt", xyz[:50] + 900, "%.2f")
    label("in/first")
    assert [result.input.parent.name for result in label("in/second")] == ["in"] * 3
    assert len(lcpseg.label_survey("in/first", "again")) == 3

"""Tiles that adjoin are labelled as the scan that they were cut from."""

import struct
import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path

import laspy
import numpy as np
import plyfile
import pytest
import torch
from survey.tile_helpers import SMALL_PILLARS, get_statuses, read_field, read_tree, split_tiles, write_las

import lcpseg
from lcpseg.geometry.preprocessing import Preprocessing
from lcpseg.inference import segmenter as engine
from lcpseg.inference.scoring import PillarScorer
from lcpseg.inference.spill import SpillStore
from lcpseg.io.scan import Scan
from lcpseg.nn.architecture import Architecture
from lcpseg.nn.model import Model, ModelSettings
from lcpseg.survey import groups, jobs, run


@pytest.fixture(scope="module")
def whole_scan(xyz, airborne, tmp_path_factory):
    source = write_las(tmp_path_factory.mktemp("uncut") / "scan.laz", xyz, 2154)
    output = lcpseg.label_file(source, model=airborne, options=SMALL_PILLARS).output
    return read_field(output), read_field(output, "confidence")


@pytest.fixture
def trust_headers(monkeypatch):
    """Headers are trusted, as in a survey too large to measure."""
    monkeypatch.setattr(groups, "SMALL_SURVEY_POINTS", 0)


def label(output="out", **overrides):
    return lcpseg.label_survey("in", output, **{"options": SMALL_PILLARS} | overrides)


def compute_agreement(tiles, whole_scan):
    """The fraction of points with the uncut scan's label and, near enough, its confidence."""
    return np.concatenate(
        [
            (read_field(Path("out", path.name)) == whole_scan[0][rows])
            & np.isclose(read_field(Path("out", path.name), "confidence"), whole_scan[1][rows], atol=1e-3)
            for path, rows in tiles.items()
        ]
    ).mean()


@pytest.mark.parametrize(("crs", "buffer"), [(2154, 0), (None, 0), (2154, 4), (None, 4)])
def test_tiles_get_the_labels_of_the_uncut_scan(xyz, whole_scan, trust_headers, crs, buffer):
    tiles = split_tiles(xyz, "in", 3, 2, buffer, crs)
    assert {result.neighbours for result in label()} == {5}
    assert compute_agreement(tiles, whole_scan) > 0.999


def test_without_context_tiles_the_seams_show(xyz, whole_scan):
    tiles = split_tiles(xyz, "in")
    assert {result.neighbours for result in label(borrow=False)} == {0}
    assert compute_agreement(tiles, whole_scan) < 0.9


def test_neighbours_may_differ_in_format_and_unit(xyz, whole_scan):
    laz, las, ply, text = (tiles := split_tiles(xyz, "in")).items()
    write_las("in/b.las", xyz[las[1]], 2154, point_format=1)
    vertices = np.rec.fromarrays(xyz[ply[1]].T, names="x,y,z")
    plyfile.PlyData([plyfile.PlyElement.describe(vertices, "vertex")]).write("in/c.ply")
    np.savetxt("in/d.txt", xyz[text[1]] / 0.3048, "%.9f", header="x(ft) y(ft) z(ft)", comments="")
    for path in list(tiles)[1:]:
        path.unlink()
    label()
    tiles = {laz[0]: laz[1], Path("b.las"): las[1], Path("c.ply"): ply[1], Path("d.txt"): text[1]}
    assert compute_agreement(tiles, whole_scan) > 0.999


def set_bounds(path, low, high):
    with path.open("r+b") as file:
        file.seek(179)
        file.write(struct.pack("<6d", *np.column_stack([high, low]).ravel()))


@pytest.mark.parametrize("fault", ["zeros", "not a number", "of the whole", "elsewhere", "a distant outlier"])
def test_wrong_bounds_are_measured(xyz, whole_scan, trust_headers, fault):
    tiles = split_tiles(xyz, "in")
    low, high = xyz.min(axis=0), xyz.max(axis=0)
    wrong = {"zeros": (low * 0,) * 2, "not a number": (low * np.nan,) * 2, "of the whole": (low, high)}
    path, rows = next(iter(tiles.items()))
    if fault == "a distant outlier":
        write_las(path, np.vstack([xyz[rows], high + 5000]), 2154)
        del tiles[path]
    else:
        set_bounds(path, *wrong.get(fault, (low + 900, high + 900)))
    results = label()
    assert compute_agreement(tiles, whole_scan) > 0.999
    assert all(0 not in result.classes for result in results)


def test_points_beyond_a_plausible_header_are_still_labelled(xyz, whole_scan, trust_headers):
    path, rows = next(iter(split_tiles(xyz[np.argsort(-xyz[:, 0])], "in").items()))
    points = laspy.read(path).xyz
    set_bounds(path, points.min(axis=0) + np.array([10, 0, 0]), points.max(axis=0))
    messages = []
    label(
        progress=type(
            "Listener", (lcpseg.progress.Progress,), {"say": lambda _, line: messages.append(line)}
        )()
    )
    assert any("outside its bounds" in line for line in messages)
    assert np.mean(read_field("out" / Path(path.name)) == whole_scan[0][np.argsort(-xyz[:, 0])][rows]) > 0.95


@pytest.fixture
def corridor(xyz):
    """Longer than a tile's buffer."""
    strip = xyz[xyz[:, 1] < xyz[:, 1].min() + 20]
    return split_tiles(np.vstack([strip + np.array([70 * step, 0, 0]) for step in range(10)]), "in", 10, 2)


def test_the_bytes_do_not_depend_on_how_the_work_is_partitioned(corridor, monkeypatch):
    label("whole")
    monkeypatch.setattr(run, "PartitionLimits", lambda: jobs.PartitionLimits(min_job_count=4))
    monkeypatch.setattr(engine, "SPILL_MEMORY_FRACTION", 2e-5)
    lcpseg.label_survey(reversed(corridor), "shared", options=replace(SMALL_PILLARS, threads=1))
    assert read_tree("shared") == read_tree("whole")


def test_each_tile_is_read_once_and_each_pillar_scored_once(corridor, trust_headers, monkeypatch):
    reads, pillars, written_early = Counter(), Counter(), []
    chunks, prepare = Scan.read_chunks, PillarScorer._prepare_pillar

    def count_reads(scan, *fields):
        reads[scan.path] += 1
        assert threading.current_thread() is not threading.main_thread()
        return chunks(scan, *fields)

    monkeypatch.setattr(Scan, "read_chunks", count_reads)
    monkeypatch.setattr(PillarScorer, "_prepare_pillar", lambda *a: pillars.update([a[2]]) or prepare(*a))
    label(options=replace(SMALL_PILLARS, threads=2), on_result=lambda _: written_early.append(len(pillars)))
    assert set(reads.values()) == set(pillars.values()) == {1}
    assert written_early[0] < len(pillars)


def test_a_run_leaves_nothing_in_its_spill_store(corridor, monkeypatch):
    left = []
    monkeypatch.setattr(SpillStore, "close", lambda store: left.extend([*store._in_memory, *store._spilled]))
    next(iter(corridor)).write_bytes(b"LASF")
    assert Counter(get_statuses(label()).values()) == {"done": 19, "failed": 1}
    assert left == []


def test_spill_file_space_is_reused():
    store = SpillStore(0)
    for key in range(50):
        store.append(key, np.full(1000 + key, key))
        assert key == 0 or set(store.pop(key - 1)[0]) == {key - 1}
    assert store._file.seek(0, 2) < 5 * 8000
    store.close()


def test_colour_is_scaled_tile_by_tile_and_a_tile_may_lack_it(xyz):
    settings = ModelSettings(
        {1: "a", 2: "b"}, Preprocessing(colour="required"), Architecture(network="fusion")
    )
    torch.manual_seed(0)
    model, tiles = Model.build_untrained(settings), split_tiles(xyz, "in", 3, 1)
    for weights in model.network.parameters():
        weights.data *= 0.3  # or it is certain of everything

    def confidence(output, whites):
        for path, white in zip(tiles, whites, strict=True):
            las = laspy.convert(laspy.read(path), point_format_id=7 if white else 6)
            for name in ("red", "green", "blue") if white else ():
                las[name] = np.arange(len(las.points)) % 256 * (white // 255)
            las.write(path)
        assert set(get_statuses(label(output, model=model)).values()) == {"done"}
        return read_field(Path(output, "tile_0_0.laz"), "confidence")

    expected = confidence("alike", [255, 255, 255])
    np.testing.assert_allclose(confidence("mixed", [255, 65535, 255]), expected, atol=1e-5)
    assert not np.allclose(confidence("lacking", [255, 0, 255]), expected, atol=1e-5)


def test_a_real_village_in_four_tiles(corpus, airborne):
    scan = laspy.read(source := corpus / "airborne/val/fr_dordogne/village.laz")
    quarter = 2 * (np.array(scan.x) > np.median(scan.x)) + (np.array(scan.y) > np.median(scan.y))
    Path("in").mkdir()
    for index in range(4):
        scan[quarter == index].write(f"in/{index}.laz")
    whole = read_field(lcpseg.label_file(source, "whole.laz", model=airborne).output)
    lcpseg.label_survey("in", "out", model=airborne)
    same = [read_field(f"out/{index}.laz") == whole[quarter == index] for index in range(4)]
    assert np.concatenate(same).mean() >= 0.998

import tracemalloc
from contextlib import closing

import numpy as np
import pytest

import lcpseg
from lcpseg import PredictOptions, api
from lcpseg.chunks import PointChunk
from lcpseg.errors import OutputError
from lcpseg.inference import scoring, tiling
from lcpseg.inference import segmenter as engine
from lcpseg.inference.spill import SpillStore, concatenate_entries
from lcpseg.progress import SILENT


@pytest.mark.parametrize("budget", [0, 3000, 10**9])
def test_a_spill_store_returns_what_was_appended(tmp_path, budget):
    rng, store, expected = np.random.default_rng(0), SpillStore(budget, tmp_path), {}
    for key in rng.integers(4, size=60).tolist():
        count = rng.integers(1, 30)
        entry = (
            rng.random((count, 3)),
            rng.integers(9, size=2 * count, dtype=np.uint8)[::2],
            np.empty((count, 0)),
        )
        expected.setdefault(key, []).append(entry)
        store.append(key, *entry)
    store.delete(3)
    for key in range(3):
        np.testing.assert_equal(concatenate_entries(store.get(key)), concatenate_entries(expected[key]))
    assert list(store.get(3)) == []
    store.close()
    assert list(tmp_path.iterdir()) == []


def test_a_temporary_directory_that_fails_is_one_line(tmp_path):
    with pytest.raises(OutputError, match="--temp-dir"):
        SpillStore(0, tmp_path / "gone").append("key", np.ones(3))


@pytest.mark.parametrize("is_dense", [False, True])
def test_spilling_changes_nothing(village, tmp_path, monkeypatch, is_dense):
    shuffled = np.random.default_rng(0).permutation(village.xyz)
    np.savetxt(tmp_path / "scan.txt", shuffled, "%.3f", header="x y z", comments="")
    options = PredictOptions(pillar=48, overlap=12, confidence=True, height_above_ground=True, units="m")
    if is_dense:
        monkeypatch.setattr(tiling, "MAX_PILLAR_POINTS", 9000)
        monkeypatch.setattr(tiling, "MIN_CELL_POINT_LIMIT", 500)
    lcpseg.label_file(tmp_path / "scan.txt", tmp_path / "held.txt", options=options)
    spills = []
    monkeypatch.setattr(
        SpillStore, "_spill", lambda self, spill=SpillStore._spill: spills.append(spill(self))
    )
    monkeypatch.setattr(engine, "SPILL_MEMORY_FRACTION", 5e-5)
    lcpseg.label_file(tmp_path / "scan.txt", tmp_path / "spilled.txt", options=options)
    assert len(spills) > 10
    assert (tmp_path / "spilled.txt").read_bytes() == (tmp_path / "held.txt").read_bytes()


def test_a_dense_cell_is_thinned_for_the_network_but_labelled_in_full(village, airborne, monkeypatch):
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.repeat(np.arange(len(village.xyz)), 6))
    dense = village.xyz[rows] + rng.normal(0, 0.002, (len(rows), 3)) + [30, 30, 0]
    whole = lcpseg.label_points(dense, model=airborne)
    values = []
    monkeypatch.setattr(
        scoring,
        "compute_blend_weights",
        lambda *a, f=scoring.compute_blend_weights: values.append(len(a[0].points)) or f(*a),
    )
    monkeypatch.setattr(tiling, "MAX_PILLAR_POINTS", 0)
    monkeypatch.setattr(tiling, "MIN_CELL_POINT_LIMIT", 60_000)
    monkeypatch.setattr(api, "CHUNK_POINTS", 20_000)
    thinned = lcpseg.label_points(dense, model=airborne)
    assert max(values) <= 60_000 < len(dense)
    assert np.mean(thinned == whole) > 0.96
    assert np.array_equal(lcpseg.label_points(dense[::-1], model=airborne), thinned[::-1])


def test_memory_stays_level_as_a_corridor_grows(airborne, monkeypatch):
    monkeypatch.setattr(engine, "SPILL_MEMORY_FRACTION", 5e-4)
    options = PredictOptions(pillar=24, overlap=2.4, threads=1)
    scorer = scoring.PillarScorer(airborne, options)

    def measure_peak(length):
        rng = np.random.default_rng(0)
        chunks = (
            PointChunk(*rng.random((3, 20_000)) * [[3], [20], [0.1]] + [[5], [20 * i], [0]])
            for i in range(length)
        )
        tracemalloc.start()
        with closing(engine.Segmenter(scorer, options)) as segmenter:
            source = segmenter.add_source(chunks, engine.SourceSpec("corridor", 0, scorer.rules), SILENT)
            assert list(segmenter.pop_completed()) == [source]
            assert source.labels.compute_statistics().points == 20_000 * length
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    measure_peak(1)
    assert measure_peak(40) < 1.3 * measure_peak(8)

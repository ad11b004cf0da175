"""Real files from other programs, through the whole product."""

import numpy as np
import pytest

import lcpseg
from lcpseg.errors import ScanError
from lcpseg.io import SCAN_SUFFIXES, open_scan


def read_metres(path):
    return np.concatenate(
        [np.column_stack([chunk.x, chunk.y, chunk.z]) for chunk in open_scan(path).read_chunks()]
    )


def test_every_sample_is_labelled_but_the_short_one(corpus, airborne, tmp_path):
    pytest.importorskip("pye57")
    samples = [
        path
        for path in sorted(corpus.glob("formats/*/*"))
        if path.suffix in SCAN_SUFFIXES and path.parent.name != "LICENSES"
    ]
    rejected = []
    for path in samples:
        suffix = ".laz" if path.parent.name == "other" else path.suffix
        try:
            result = lcpseg.label_file(path, tmp_path / f"{path.name}{suffix}", model=airborne)
        except ScanError:
            rejected.append(path.name)
        else:
            assert sum(map(len, open_scan(result.output).read_chunks())) == result.points
            assert result.points == 0 or result.classes.keys() != {0}, path
    assert len(samples) > 40 and rejected == ["v12_f3_short_by_one.las"]


@pytest.mark.parametrize("suffix", [".ply", ".csv", ".laz"])
@pytest.mark.parametrize("header", ["x(ft) y(ft) z", "x(ft) y(ft) z(m)", "x(m) y(m) z(usft)"])
def test_a_conversion_keeps_the_unit(village, airborne, tmp_path, header, suffix):
    np.savetxt(tmp_path / "scan.txt", village.xyz[:300], "%.3f", header=header, comments="")
    result = lcpseg.label_file(tmp_path / "scan.txt", tmp_path / f"out{suffix}", model=airborne)
    np.testing.assert_allclose(read_metres(result.output), read_metres(tmp_path / "scan.txt"), atol=1e-6)
    assert header.endswith("(m)") == np.allclose(
        read_metres(result.output)[:, 2], village.xyz[:300, 2], atol=1e-3
    )

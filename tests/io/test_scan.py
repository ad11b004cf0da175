import subprocess
import sys

import numpy as np
import pytest

from lcpseg.errors import OutputError, ScanError
from lcpseg.io import OUTPUT_SUFFIXES, OutputPlan, open_scan, source


@pytest.fixture
def scan(tmp_path):
    (tmp_path / "a.XYZ").write_text("1 2 3\n4 5 6\n")
    return open_scan(tmp_path / "a.XYZ")


@pytest.mark.parametrize("suffix", [*sorted(OUTPUT_SUFFIXES), ".obj"])
@pytest.mark.parametrize(
    "content", [None, b"", b"\x89PNG\r\n\x1a\n\0\0" * 50, b"<html>Not found</html>"], ids=list("abcd")
)
def test_missing_empty_and_foreign_files_give_a_one_line_error(tmp_path, suffix, content):
    path = tmp_path / f"scan{suffix}"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ScanError) as error:
        open_scan(path)
    assert str(error.value).startswith(f"{path}: ")
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.XYZ", "is the input"), ("a.pcd", "end the name with"), ("a.XYZ/b.xyz", "not a writable directory")],
)
def test_a_bad_destination_fails_validation(scan, tmp_path, name, message):
    with pytest.raises(OutputError, match=message):
        scan.check_output(tmp_path / name, OutputPlan([2]))


def test_a_failed_write_leaves_nothing(scan, tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(OutputError, match="3 labels for 2 points"):
        scan.write_labelled(tmp_path / "out.xyz", OutputPlan(), np.uint8([1, 2, 3]))
    with pytest.raises(KeyboardInterrupt):
        scan.write_labelled(tmp_path / "out.xyz", OutputPlan(), np.uint8([1, 2]), (), interrupt)
    scan.path.write_text("1 2 3\n")
    with pytest.raises(ScanError, match="changed while it was in use"):
        scan.write_labelled(tmp_path / "out.xyz", OutputPlan(), np.uint8([1, 2]))
    assert list(tmp_path.iterdir()) == [scan.path]


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (OutputPlan([256]), "class 256"),
        (OutputPlan(label_field="two words"), "not a valid field name"),
        (OutputPlan(label_field="Z"), "already in use"),
        (OutputPlan(label_field="a", extras=["A"]), "already in use"),
        (OutputPlan(label_field="a", extras=["classification"]), "already in use"),
        (OutputPlan(extras=[f"f{number}" for number in range(1000)]), "1,000 columns"),
        (OutputPlan(provenance={"a": "b" * 70_000}), "over 64 KB"),
    ],
)
def test_a_bad_plan_fails_validation(scan, tmp_path, plan, message):
    with pytest.raises(OutputError, match=message):
        scan.check_output(tmp_path / "out.xyz", plan)


@pytest.mark.parametrize("name", ["a.las", "a.laz", "a.xyz"])
@pytest.mark.parametrize("extras", [[], ["confidence"]])
def test_a_full_disk_gives_a_one_line_error(make_las, tmp_path, name, extras):
    resource = pytest.importorskip("resource")
    path = make_las(name, count=3000)
    if name == "a.xyz":
        path.write_text("1 2 3\n" * 3000)
    columns = [np.ones(3000, np.uint8), [np.ones(3000)] * len(extras)]
    scan, limits = open_scan(path), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OutputError, match=r"^[^\n]*cannot be written[^\n]*$"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
        try:
            scan.write_labelled(path.with_stem("out"), OutputPlan(extras=extras), *columns)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xyz", b"1 " * 1001 + b"\n", "over 1,000 columns"),
        ("a.xyz", b"a" * 300_000, "line 1 is over 64 KB"),
        ("a.pts", b"4000000001\n1 2 3\n", "too few points"),
        ("a.ply", b"ply\n" + b"comment padding\n" * 70_000, "no end_header"),
        (
            "a.ply",
            b"ply\nformat ascii 1.0\nelement a 0\n" + b"property int b\n" * 1001 + b"end_header\n",
            "1,000",
        ),
    ],
    ids=["columns", "line", "count", "header", "properties"],
)
def test_input_past_a_limit_is_rejected_on_opening(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ScanError, match=message):
        open_scan(tmp_path / name)


def test_text_past_the_point_limit_is_rejected(scan, monkeypatch):
    monkeypatch.setattr(source, "MAX_POINTS", 1)
    with pytest.raises(ScanError, match="over 1 points"):
        list(scan.read_chunks())


def test_importing_loads_nothing_slow():
    code = "import sys, lcpseg.io; sys.exit(bool({'pyproj', 'laspy', 'numba', 'torch'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)

"""Round trips with every member of an OutputPlan."""

import struct
from dataclasses import replace

import laspy
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lcpseg import chunks
from lcpseg.errors import OutputError
from lcpseg.io import OutputPlan, ReadOptions, open_scan

PALETTE = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8)
LABELS = np.random.default_rng(1).integers(0, 32, 300, np.uint8)

plan_strategy = st.builds(
    OutputPlan,
    label_field=st.sampled_from([None, "guess", "user_data"]),
    extras=st.lists(st.sampled_from(["confidence", "above_ground", "p.2"]), unique=True),
    palette=st.sampled_from([None, PALETTE]),
    upgrade=st.booleans(),
    provenance=st.dictionaries(st.text(max_size=5), st.text(max_size=20) | st.integers(), max_size=2),
)
# Each example overwrites the files of the one before.
reusing_tmp_path = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


class SequentialColumn:
    """A column that allows only consecutive slices."""

    def __init__(self, values):
        self.values, self.position, self.longest = values, 0, 0

    def __len__(self):
        return len(self.values)

    def __getitem__(self, rows):
        assert rows.start == self.position
        self.position, self.longest = rows.stop, max(self.longest, rows.stop - rows.start)
        return self.values[rows]


def draw_columns(data, plan, count, highest):
    labels = data.draw(arrays(np.uint8, count, elements=st.integers(0, highest)))
    return labels, data.draw(arrays(np.float32, (len(plan.extras), count)))


def write_twice(path, suffix, plan, labels, extras):
    """The output, which a second run on it must repeat exactly."""
    first, second = path.with_name("first" + suffix), path.with_name("second" + suffix)
    for source, output in ((path, first), (first, second)):
        open_scan(source).write_labelled(
            output, plan, SequentialColumn(labels), list(map(SequentialColumn, extras))
        )
    assert first.read_bytes() == second.read_bytes()
    return first


@pytest.mark.parametrize("point_format", range(11))
@settings(reusing_tmp_path, max_examples=10)
@given(plan=plan_strategy, data=st.data(), count=st.sampled_from([20, 1, 0]), has_extras=st.booleans())
def test_las(make_las, assert_plan_applied, point_format, plan, data, count, has_extras):
    suffix, new_suffix = data.draw(st.tuples(*[st.sampled_from([".las", ".laz"])] * 2))
    path = make_las("a" + suffix, point_format, count, evlr=has_extras, extra_bytes=has_extras)
    if point_format in (0, 1, 4, 6, 9) and plan.palette is not None and not plan.upgrade:
        with pytest.raises(OutputError, match=r"no colour.*--upgrade"):
            open_scan(path).check_output(path.with_stem("out"), plan)
        plan = replace(plan, upgrade=True)
    highest = open_scan(path).get_max_code(path.with_stem("out"), plan)
    assert highest == (255 if point_format > 5 or plan.upgrade or plan.label_field else 31)
    labels, extras = draw_columns(data, plan, count, highest)
    assert_plan_applied(path, write_twice(path, new_suffix, plan, labels, extras), plan, labels, extras)


@pytest.mark.parametrize("kind", ["ascii", "binary_little_endian", "binary_big_endian", " ", "\t", ", ", ";"])
@settings(reusing_tmp_path, max_examples=10)
@given(plan=plan_strategy, data=st.data(), points=arrays(np.float64, (3, 4), elements=st.floats(-1e7, 1e7)))
def test_ply_and_text(tmp_path, kind, plan, data, points):
    is_ply = len(kind) > 2
    path, names = tmp_path / ("a.ply" if is_ply else "a.txt"), ["x", "y", "z", "time"]
    properties = "".join(f"property double {name}\n" for name in names)
    header = (
        f"ply\nformat {kind} 1.0\nelement vertex 3\n{properties}end_header" if is_ply else kind.join(names)
    )
    body = "".join((" " if is_ply else kind).join(map(str, row)) + "\n" for row in points.tolist()).encode()
    if "binary" in kind:
        body = points.astype(">f8" if "big" in kind else "<f8").tobytes()
    path.write_bytes(f"{header}\n".encode() + body)
    labels, extras = draw_columns(data, plan, 3, 255)

    expected = dict(zip(names, points.T, strict=True)) | {plan.label_field or "classification": labels}
    if plan.palette is not None:
        expected |= dict(zip(("red", "green", "blue"), PALETTE[labels].T, strict=True))
    expected |= dict(zip(plan.extras, extras, strict=True))
    scan = open_scan(write_twice(path, path.suffix, plan, labels, extras))
    (chunk,) = scan.read_chunks(list(expected))
    assert len(scan.field_names) == len(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(chunk.fields[name].astype(values.dtype), values)


@pytest.mark.parametrize(
    ("name", "point_format", "suffix", "keep_bytes"),
    [
        ("a.laz", 1, ".laz", 0),
        ("a.laz", 6, ".las", 10**7),
        ("a.laz", 4, ".laz", 10**7),
        ("a.las", 6, ".laz", 0),
    ],
)
def test_columns_are_read_in_slices(
    make_las, assert_plan_applied, monkeypatch, name, point_format, suffix, keep_bytes
):
    monkeypatch.setattr(chunks, "CHUNK_POINTS", 30_000)
    path, plan = make_las(name, point_format, 50_010), OutputPlan(extras=["height"], upgrade=True)
    labels, heights = SequentialColumn(np.resize(LABELS, 50_010)), SequentialColumn(np.arange(50_010.0))
    scan = open_scan(path, ReadOptions(keep_bytes=keep_bytes))
    list(scan.read_chunks())
    assert sum(section.nbytes for section in scan._cache or ()) <= keep_bytes
    scan.write_labelled(path.with_name("out" + suffix), plan, labels, [heights])
    assert labels.longest == heights.longest <= 50_000
    assert_plan_applied(path, path.with_name("out" + suffix), plan, labels.values, [heights.values])


def test_extra_bytes_in_several_vlrs_and_in_none(make_las):
    """Three VLRs describe 5 of 25 bytes, and then a field that the record cannot hold."""

    def vlr(*fields):
        data = b"".join(struct.pack("<2xBB32s4xq144x", *field) for field in fields)
        return struct.pack("<2x16sHH32x", b"LASF_Spec", 4, len(data)) + data

    path = make_las("a.las", 6)
    old = path.read_bytes()
    start = struct.unpack_from("<I", old, 96)[0]
    vlrs = vlr((3, 1, b"deviation", 77)) + vlr((1, 0, b"Confidence", 0))
    vlrs += vlr((3, 0, b"width", 0), (30, 0, b"stale", 0))
    added = np.random.default_rng(0).integers(0, 256, (300, 25), np.uint8)
    header = bytearray(old[:start])
    struct.pack_into("<2IBH", header, 96, start + len(vlrs), 4, 6, 55)
    path.write_bytes(
        header + vlrs + np.hstack([np.frombuffer(old[start:], "u1").reshape(300, 30), added]).tobytes()
    )

    extras = np.float32([LABELS / 32, LABELS * 2])
    las = laspy.read(write_twice(path, ".laz", OutputPlan(extras=["confidence", "height"]), LABELS, extras))
    assert np.array_equal([las.confidence, las.height], extras)
    records = las.points.array.view("u1").reshape(300, -1)
    assert np.array_equal(np.delete(records[:, 30:-4], range(2, 6), 1), np.delete(added, 2, 1))
    (described,) = las.vlrs.get("ExtraBytesVlr")
    assert described.extra_bytes_structs[0].no_data == 77


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (OutputPlan(extras=["intensity"]), "already in use"),
        (OutputPlan(label_field="gps_time"), "already in use"),
        (OutputPlan(extras=["a" * 33]), "too long for LAS"),
        (OutputPlan(extras=[f"f{number}" for number in range(342)]), "so many fields"),
    ],
)
def test_what_las_cannot_hold_fails_validation(make_las, tmp_path, plan, message):
    with pytest.raises(OutputError, match=message):
        open_scan(make_las("a.las")).check_output(tmp_path / "out.las", plan)


def test_provenance_replaces_an_evlr(make_las):
    path = make_las("a.laz", evlr=True)
    path.write_bytes(
        path.read_bytes().replace(b"surveyor" + bytes(8) + b"\x08", b"lcpseg" + bytes(10) + b"\x01")
    )
    output = write_twice(path, ".laz", OutputPlan(provenance={"a": 1}), LABELS, [])
    assert output.read_bytes().count(b"lcpseg") == 1 and not laspy.read(output).evlrs

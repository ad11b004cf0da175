import json

import laspy
import numpy as np
import plyfile
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcpseg.errors import OutputError
from lcpseg.io import SCAN_SUFFIXES, open_scan
from lcpseg.io.convert.conversion import create_converter
from lcpseg.io.convert.digits import count_decimals, format_numbers
from lcpseg.io.output import OutputPlan
from lcpseg.io.writer import ColumnCursor

SUFFIXES = [".las", ".laz", ".ply", ".csv", ".xyz", ".pts"]
COLOURS = ["red", "green", "blue"]


def convert(source, destination, extras=(), **plan):
    """The labels are 0, 1, 2 and so on."""
    scan, plan = open_scan(source), OutputPlan(extras=list(extras), **plan)
    write = create_converter(scan, destination.suffix, plan)
    labels = np.arange(sum(map(len, scan.read_chunks()))).astype(np.uint8)
    with destination.open("w+b") as output:
        batch_sizes = write(output, ColumnCursor(plan, labels, list(dict(extras).values()), lambda _: None))
        assert sum(batch_sizes) == len(labels)
    return destination


def read_field(path, name):
    return np.concatenate([chunk.fields[name] for chunk in open_scan(path).read_chunks([name])])


def write_csv(directory, text):
    (directory / "in.csv").write_text(text, encoding="utf-8")
    return directory / "in.csv"


@given(
    st.lists(st.floats(), min_size=1)
    | st.lists(st.integers(-(10**12), 10**12).map(lambda n: n / 1000), min_size=1)
)
def test_formatted_numbers_round_trip(numbers):
    values = np.array(numbers)
    rows = np.hstack(format_numbers(values, count_decimals(values[np.isfinite(values)], 0, is_axis=False)))
    np.testing.assert_allclose([float(row.tobytes().replace(b"\0", b"")) for row in rows], values, rtol=2e-15)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("seed", range(3))
def test_random_clouds_round_trip(seed, suffix, tmp_path, read_xyz):
    rng = np.random.default_rng(seed)
    count = [1, 300, 9000][seed]
    columns = {axis: np.round(rng.normal(rng.uniform(-6e6, 6e6), 50, count), 2 + seed) for axis in "xyz"}
    columns |= {name: rng.integers(0, 256, count, np.uint8) for name in COLOURS}
    columns |= {name: rng.integers(1, 16, count, np.uint8) for name in ("return_number", "number_of_returns")}
    columns |= {
        "gps_time": rng.uniform(3e8, 4e8, count),
        "intensity": rng.integers(0, 2**16, count, np.uint16),
    }
    columns |= {
        "tilt": rng.normal(size=count).astype("f4"),
        "tree": rng.integers(-(2**31), 2**31, count, np.int32),
    }
    vertices = np.rec.fromarrays(columns.values(), names=list(columns))
    plyfile.PlyData([plyfile.PlyElement.describe(vertices, "vertex")]).write(tmp_path / "in.ply")
    output = convert(tmp_path / "in.ply", tmp_path / f"out{suffix}")
    np.testing.assert_allclose(read_xyz(output), read_xyz(tmp_path / "in.ply"), rtol=0, atol=2e-9)
    for name, values in list(columns.items())[3:]:
        depth = 257 if name in COLOURS and suffix in (".las", ".laz") else 1
        np.testing.assert_array_equal((read_field(output, name) / depth).astype(values.dtype), values)
    np.testing.assert_array_equal(read_field(output, "classification"), np.arange(count) % 256)


@pytest.mark.parametrize("suffix", [".ply", ".csv"])
def test_las_round_trips_through_another_format(suffix, make_las, tmp_path):
    source = make_las("in.las", point_format=8)
    round_trip = convert(convert(source, tmp_path / f"out{suffix}"), tmp_path / "back.laz")
    assert laspy.read(round_trip).point_format.id == 8
    for name in set(open_scan(source).field_names) - {"classification"}:
        converted_name = f"{name}_16bit" if name in COLOURS and suffix == ".ply" else name
        np.testing.assert_allclose(
            read_field(round_trip, converted_name), read_field(source, name), rtol=1e-14
        )


@pytest.mark.parametrize("suffix", [".laz", ".ply", ".csv"])
def test_the_plan_is_honoured(suffix, tmp_path):
    source = write_csv(tmp_path, "x,y,z,Classification,confidence\n1,2,3,7,9\n4,5,6,8,9\n")
    palette = np.arange(768).reshape(256, 3).astype(np.uint8)
    extras = {"confidence": np.array([0.25, np.nan], np.float32)}
    output = convert(
        source, tmp_path / f"o{suffix}", extras, label_field="pred", palette=palette, provenance={"a": "é"}
    )
    assert read_field(output, "classification").tolist() == [7, 8]
    assert read_field(output, "pred").tolist() == [0, 1]
    assert read_field(output, "blue").astype(np.uint8).tolist() == [2, 5]
    np.testing.assert_array_equal(read_field(output, "confidence"), extras["confidence"])
    if suffix == ".laz":
        assert json.loads(laspy.read(output).vlrs.get_by_id("lcpseg", [1])[0].record_data) == {"a": "é"}
    if suffix == ".ply":
        assert plyfile.PlyData.read(output).comments == ['lcpseg {"a":"\\u00e9"}']


@pytest.mark.parametrize("suffix", [".las", ".txt"])
@pytest.mark.parametrize("units", [("ft", "ft"), ("m", "usft"), ("mm", "m")])
def test_units_are_kept(units, suffix, tmp_path, read_xyz):
    source = write_csv(tmp_path, "E ({0}),N ({0}),H ({1})\n1000.25,2000,30\n".format(*units))
    output = convert(source, tmp_path / f"out{suffix}")
    assert read_field(output, "x").tolist() == [1000.25]
    np.testing.assert_allclose(read_xyz(output), read_xyz(source), rtol=1e-12)


def test_text_has_just_enough_decimals_and_harmless_names(tmp_path):
    source = write_csv(tmp_path, "x,y,z,=SUM(A1),@b c\n1.50,-0.125,3,1e3,nan\n10,2,4,0,1\n")
    assert convert(source, tmp_path / "out.csv").read_text().splitlines()[:2] == [
        "x,y,z,_SUM_A1,_b_c,Classification",
        "1.5,-0.125,3,1000,nan,0",
    ]


def test_values_that_do_not_fit_their_las_field_are_kept_in_extra_bytes(tmp_path):
    output = convert(write_csv(tmp_path, "x,y,z,intensity\n1,2,3,0.2\n1,2,3,1\n"), tmp_path / "out.las")
    assert read_field(output, "intensity").tolist() == [13107, 65535]
    assert read_field(output, "original_intensity").tolist() == [0.2, 1]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_no_points(suffix, tmp_path):
    assert not list(
        open_scan(convert(write_csv(tmp_path, "x,y,z\n"), tmp_path / f"out{suffix}")).read_chunks()
    )


@pytest.mark.parametrize(
    ("row", "name", "plan", "cause"),
    [
        ("nan,2,3", "o.las", {}, "NaN"),
        ("90000000.001,2,3", "o.las", {}, "too far"),
        ("1,2,3", "o.e57", {}, "cannot be written"),
        ("1,2,3", "o.copc.laz", {}, "COPC"),
        ("1,2,3", "o.ply", {"label_field": "Z"}, "in use"),
        ("1,2,3", "o.las", {"label_field": "return_number"}, "cannot hold"),
        ("1,2,3", "o.las", {"label_field": "intensity"}, "cannot hold"),
    ],
)
def test_invalid_conversions_are_rejected(row, name, plan, cause, tmp_path):
    scan = open_scan(write_csv(tmp_path, f"x,y,z\n1,2,3\n{row}\n"))
    with pytest.raises(OutputError, match=cause):
        scan.check_output(tmp_path / name, OutputPlan(**plan))


@pytest.mark.parametrize("suffix", [".laz", ".ply", ".csv"])
def test_the_corpus_converts(suffix, corpus, tmp_path):
    for source in sorted((corpus / "formats").glob("*/*")):
        if source.suffix not in SCAN_SUFFIXES or source.parent.name == "LICENSES":
            continue
        if not any(word in source.name for word in ("short_by_one", "degrees", "zero_points")):
            output = convert(source, tmp_path / f"out{suffix}")
            for axis in "xyz":
                np.testing.assert_allclose(
                    read_field(output, axis), read_field(source, axis), 0, 5e-5, err_msg=source.name
                )

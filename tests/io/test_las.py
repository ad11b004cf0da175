import struct

import laspy
import numpy as np
import pytest

from lcpseg import chunks
from lcpseg.errors import OutputError, ScanError
from lcpseg.io import OutputPlan, open_scan


def make_random_labels(count, stop=32):
    return np.random.default_rng(1).integers(0, stop, count, np.uint8)


def patch_file(path, position, code, *values):
    data = bytearray(path.read_bytes())
    struct.pack_into(code, data, position, *values)
    path.write_bytes(data)


def read_number(path, position, code):
    return struct.unpack_from(code, path.read_bytes(), position)[0]


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_every_point_format_is_read_and_round_trips(
    make_las, assert_only_classes_differ, point_format, suffix
):
    path = make_las("scan" + suffix, point_format, evlr=point_format > 2, extra_bytes=point_format % 2 == 0)
    expected = laspy.read(path, laz_backend=laspy.LazBackend.Laszip)
    scan = open_scan(path)
    labels = make_random_labels(300, 256 if point_format > 5 else 32)
    for name in ("out.las", "out.LAZ"):
        (chunk,) = scan.read_chunks()
        for field in ("x", "y", "z", "return_number", "number_of_returns", "classification", "withheld"):
            assert np.array_equal(getattr(chunk, field), np.array(getattr(expected, field)))
        scan.write_labelled(path.with_name(name), OutputPlan(), labels)
        assert_only_classes_differ(path, path.with_name(name), labels)


@pytest.mark.parametrize(
    ("name", "point_format", "read_first"),
    [
        ("a.las", 0, False),
        ("a.las", 9, False),
        ("a.laz", 0, False),
        ("a.laz", 0, True),
        ("a.laz", 6, False),
        ("a.laz", 6, True),
    ],
)
def test_several_batches(make_las, assert_only_classes_differ, monkeypatch, name, point_format, read_first):
    monkeypatch.setattr(chunks, "CHUNK_POINTS", 40_000)
    path = make_las(name, point_format, count=50_001)
    scan, labels, batch_sizes = open_scan(path), make_random_labels(50_001), []
    if read_first:
        assert [len(chunk) for chunk in scan.read_chunks()] == [50_000, 1]
    scan.write_labelled(path.with_name("out.laz"), OutputPlan(), labels, (), batch_sizes.append)
    assert batch_sizes == [50_000, 1]
    assert_only_classes_differ(path, path.with_name("out.laz"), labels)


def test_the_classification_layer_can_vanish_and_return(make_las, assert_only_classes_differ):
    """A chunk of one class has no classification layer."""
    path = make_las("scan.laz", 7)
    all_but_first = np.r_[9, np.full(299, 2)].astype(np.uint8)
    for batch_index, labels in enumerate([np.full(300, 6, np.uint8), make_random_labels(300), all_but_first]):
        output = path.with_name(f"{batch_index}.laz")
        open_scan(path).write_labelled(output, OutputPlan(), labels)
        assert_only_classes_differ(path, output, labels)
        path = output


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("point_format", [1, 8])
def test_unchanged_classes_give_an_identical_file(make_las, read_attribute, name, point_format):
    path = make_las(name, point_format, evlr=True)
    scan = open_scan(path)
    scan.write_labelled(path.with_stem("out"), OutputPlan(), read_attribute(scan, "classification"))
    assert path.with_stem("out").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("point_format", [1, 6])
def test_tiny_scans_pass_through(make_las, assert_only_classes_differ, count, name, point_format):
    path = make_las(name, point_format, count)
    for output in (path.with_name("out.las"), path.with_name("out.laz")):
        open_scan(path).write_labelled(output, OutputPlan(), make_random_labels(count))
        assert_only_classes_differ(path, output, make_random_labels(count))
        assert sum(map(len, open_scan(output).read_chunks())) == count


@pytest.mark.parametrize("point_format", [1, 6])
def test_an_empty_laz_from_lazrs_is_read(tmp_path, point_format):
    laspy.create(point_format=point_format).write(tmp_path / "a.laz", laz_backend=laspy.LazBackend.Lazrs)
    assert list(open_scan(tmp_path / "a.laz").read_chunks()) == []


@pytest.mark.parametrize("upgrade", [False, True])
def test_internal_waveforms_follow_the_points(make_las, upgrade):
    path = make_las("a.las", 4)
    waveforms = struct.pack("<2x16sHQ32x", b"LASF_Spec", 65535, 5) + b"waves"
    patch_file(path, 6, "<H", 2)
    patch_file(path, 227, "<Q", path.stat().st_size)
    path.write_bytes(path.read_bytes() + waveforms)
    for name in ("b.laz", "c.laz", "d.las"):
        plan = OutputPlan(upgrade=upgrade, provenance={"name": name * ord(name[0])})
        open_scan(path).write_labelled(path := path.with_name(name), plan, make_random_labels(300))
        assert path.read_bytes()[read_number(path, 227, "<Q") :] == waveforms
        assert not upgrade or [evlr.record_data for evlr in laspy.read(path).evlrs] == [b"waves"]


def test_a_chunk_table_pointer_at_the_end_of_the_file(make_las, read_attribute):
    path = make_las("a.laz")
    expected, start = read_attribute(open_scan(path), "x"), read_number(path, 96, "<I")
    path.write_bytes(path.read_bytes() + path.read_bytes()[start : start + 8])
    patch_file(path, start, "<q", -1)
    assert np.array_equal(read_attribute(open_scan(path), "x"), expected)


def test_old_point_formats_reject_high_codes(make_las):
    path = make_las("a.las", 3)
    open_scan(path).check_output(path.with_stem("out"), OutputPlan([1, 31]))
    with pytest.raises(OutputError, match=r"point format 3 cannot hold class 32.*--upgrade.*--map"):
        open_scan(path).write_labelled(path.with_stem("out"), OutputPlan(), np.full(300, 32, np.uint8))


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("evlr", [False, True])
def test_a_truncated_file_is_rejected_on_opening(make_las, name, evlr):
    path = make_las(name, evlr=evlr)
    data = path.read_bytes()
    for size in (3, 100, 380, len(data) // 2, len(data) - 30):
        path.write_bytes(data[:size])
        with pytest.raises(ScanError, match=name):
            open_scan(path)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize(
    "corruption",
    [
        (25, "<B", 9),
        (96, "<I", 2**32 - 1),
        (100, "<I", 2**32 - 1),
        (104, "<B", 11),
        (105, "<H", 0),
        (131, "<d", np.nan),
        (243, "<I", 1000),
        (247, "<Q", 0),
        (247, "<Q", 301),
        (247, "<Q", 2**60),
    ],
)
def test_a_corrupt_header_is_rejected(make_las, name, corruption):
    path = make_las(name)
    patch_file(path, *corruption)
    with pytest.raises(ScanError):
        list(open_scan(path).read_chunks())


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("declared_count", [1, 150, 299])
def test_points_beyond_the_count_are_rejected(make_las, name, declared_count):
    path = make_las(name, 3)
    patch_file(path, 107, "<I", declared_count)
    with pytest.raises(ScanError, match="header says"):
        list(open_scan(path).read_chunks())


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("padding", [bytes(500), b"\xff" * 500, b"made by a scanner " * 9], ids=len)
def test_padding_is_not_taken_for_points(make_las, name, padding):
    path = make_las(name, 3)
    path.write_bytes(path.read_bytes() + padding)
    assert sum(map(len, open_scan(path).read_chunks())) == 300


def test_an_unknown_compressor_is_rejected(make_las):
    path = make_las("a.laz", 3)
    patch_file(path, path.read_bytes().index(b"laszip encoded") + 52, "<H", 0)
    with pytest.raises(ScanError, match="unknown compressor"):
        open_scan(path)


def test_corrupt_chunk_sizes_are_rejected(make_las):
    path = make_las("a.laz")
    start = read_number(path, 96, "<I")
    patch_file(path, start + 8 + 30 + 4, "<I", 2**32 - 1)
    with pytest.raises(ScanError, match="chunk at byte"):
        list(open_scan(path).read_chunks())
    patch_file(path, read_number(path, start, "<q") + 4, "<I", 2**32 - 1)
    with pytest.raises(ScanError, match="chunk table"):
        open_scan(path)

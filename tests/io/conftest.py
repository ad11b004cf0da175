import io
import json
import struct

import laspy
import lazrs
import numpy as np
import pytest
from laspy.vlrs.vlrlist import VLRList

from lcpseg.io import open_scan


@pytest.fixture(scope="session")
def read_attribute():
    """Read one field of a scan, whole."""

    def read_attribute(scan, field):
        arrays = [getattr(chunk, field) for chunk in scan.read_chunks()]
        return None if not arrays or arrays[0] is None else np.concatenate(arrays)

    return read_attribute


@pytest.fixture(scope="session")
def read_xyz(read_attribute):
    return lambda path: np.column_stack([read_attribute(open_scan(path), axis) for axis in "xyz"])


@pytest.fixture
def make_las(tmp_path):
    """Random bits in every field, compressed by LASzip as a reference independent of lazrs."""

    def make_las(name, point_format=6, count=300, vlrs=(), evlr=False, extra_bytes=False, wkt_bit=False):
        header = laspy.LasHeader(point_format=point_format, version="1.4" if evlr else None)
        header.scales, header.offsets = [0.01, 0.01, 0.001], [500_000, 6_000_000, 10]
        header.global_encoding.wkt = wkt_bit
        header.vlrs.extend([laspy.VLR("surveyor", 7, "notes", b"keep me"), *vlrs])
        if extra_bytes:
            header.add_extra_dim(laspy.ExtraBytesParams("echo", "3u1"))
        rng = np.random.default_rng(point_format)
        raw = rng.integers(0, 256, (count, header.point_format.size), np.uint8)
        raw[:, :12].view("<i4")[:] = rng.integers(-5000, 5000, (count, 3))
        records = raw.reshape(-1).view(header.point_format.dtype())
        las = laspy.LasData(header, laspy.PackedPointRecord(records, header.point_format))
        if evlr:
            las.evlrs = VLRList([laspy.VLR("surveyor", 8, "more notes", b"and me" * 20)])
        las.write(tmp_path / name, laz_backend=laspy.LazBackend.Laszip)
        return tmp_path / name

    return make_las


def write_copc(plain, path, cyclic=False):
    """Three nodes of 100 points. The last is in a child page, and an EVLR follows the hierarchy."""
    data = plain.read_bytes()
    vlr = lazrs.LazVlr.new_for_compression(6, 0, True)
    packed = io.BytesIO()
    compressor = lazrs.LasZipCompressor(packed, vlr)
    for first in range(3):
        if first:
            compressor.finish_current_chunk()
        compressor.compress_many(data[-9000:][3000 * first :][:3000])
    compressor.done()
    packed.seek(0)
    sizes = [size for _, size in lazrs.read_chunk_table(packed, vlr)]

    def record(code, user, number, content):
        return struct.pack(f"<2x16sH{code}32x", user, number, len(content)) + content

    def entry(*values):
        return struct.pack("<4iQ2i", *values)

    vlrs = data[375:-9000] + record("H", b"laszip encoded", 22204, vlr.record_data())
    points_start = 375 + 54 + 160 + len(vlrs)
    starts = points_start + 8 + np.cumsum([0, *sizes])
    evlrs_start = points_start + len(packed.getvalue())
    root = evlrs_start + 60
    pages = (
        entry(0, 0, 0, 0, starts[0], sizes[0], 100)
        + entry(1, 0, 0, 0, starts[1], sizes[1], 100)
        + entry(1, 1, 0, 0, *((root, 96) if cyclic else (root + 96, 32)), -1)
        + entry(1, 1, 0, 0, starts[2], sizes[2], 100)
    )
    info = struct.pack("<5d2Q104x", 500_000, 6_000_000, 10, 60, 1, root, 96)
    header = bytearray(data[:375])
    struct.pack_into("<2IB", header, 96, points_start, 3, 6 | 0x80)
    struct.pack_into("<QI", header, 235, evlrs_start, 2)
    points = struct.pack("<q", starts[3]) + packed.getvalue()[8:]
    evlrs = record("Q", b"copc", 1000, pages) + record("Q", b"surveyor", 8, b"notes")
    path.write_bytes(header + record("H", b"copc", 1, info) + vlrs + points + evlrs)
    return path


@pytest.fixture
def make_copc(make_las, tmp_path):
    return lambda cyclic=False: write_copc(make_las("a.las"), tmp_path / "a.copc.laz", cyclic)


def list_foreign_vlrs(vlrs, *changed):
    foreign = ("laszip encoded", "copc", "lcpseg", *changed)
    return [(v.user_id, v.record_id, v.record_data_bytes()) for v in vlrs or [] if v.user_id not in foreign]


@pytest.fixture(scope="session")
def assert_only_classes_differ():
    """Compare two LAS or LAZ files through LASzip, and the output through lazrs too."""

    def check(source, output, labels):
        before = laspy.read(source, laz_backend=laspy.LazBackend.Laszip)
        before.classification = labels
        for backend in (laspy.LazBackend.Laszip, laspy.LazBackend.Lazrs):
            after = laspy.read(output, laz_backend=backend)
            assert after.points.array.tobytes() == before.points.array.tobytes()
        assert after.header.are_points_compressed == (output.suffix.lower() == ".laz")
        assert list_foreign_vlrs(after.vlrs) == list_foreign_vlrs(before.vlrs)
        assert list_foreign_vlrs(after.evlrs) == list_foreign_vlrs(before.evlrs)
        old, new = source.read_bytes(), output.read_bytes()
        # All but the offset to the points, the VLR count and the compression bit.
        assert (new[:96], new[105:227]) == (old[:96], old[105:227])

    return check


@pytest.fixture(scope="session")
def assert_plan_applied():
    """Read two LAS or LAZ files with laspy, and account for every field of the second."""

    def check(source, output, plan, labels, extras):
        before, after = (laspy.read(path, laz_backend=laspy.LazBackend.Laszip) for path in (source, output))
        expected = {name: np.array(before[name]) for name in before.point_format.standard_dimension_names}
        if plan.upgrade and before.point_format.id < 6:
            expected["overlap"] = expected["classification"] == 12
            expected["scan_angle"] = np.rint(expected.pop("scan_angle_rank") / 0.006)
        expected[plan.label_field or "classification"] = labels
        expected |= dict(zip(plan.extras, extras, strict=True))
        if plan.palette is not None:
            expected |= dict(
                zip(("red", "green", "blue"), plan.palette[labels].T * np.uint16(257), strict=True)
            )
        for name in {*expected, *after.point_format.standard_dimension_names}:
            np.testing.assert_array_equal(np.array(after[name]), expected.get(name, 0), f"{source}: {name}")

        old, new = open_scan(source), open_scan(output)
        kept = old.field_names[len(list(before.point_format.standard_dimensions)) :]
        kept = [name for name in kept if name not in expected]
        for name in kept if len(labels) else ():
            one, other = (
                np.concatenate([chunk.fields[name] for chunk in scan.read_chunks([name])])
                for scan in (old, new)
            )
            assert one.tobytes() == other.tobytes()

        assert after.header.version == ("1.4" if plan.upgrade else before.header.version)
        for name in ("scales", "offsets", "mins", "maxs", "number_of_points_by_return", "uuid"):
            assert np.array_equal(getattr(after.header, name), getattr(before.header, name))
        # "LAS_Spec" holds waveforms.
        changed = ["LASF_Spec", "LASF_Projection", "LAS_Spec"] if plan.upgrade else ["LASF_Spec"]
        assert list_foreign_vlrs(after.vlrs, *changed) == list_foreign_vlrs(before.vlrs, *changed)
        assert list_foreign_vlrs(after.evlrs, *changed) == list_foreign_vlrs(before.evlrs, *changed)
        records = [json.loads(vlr.record_data) for vlr in after.vlrs if vlr.user_id == "lcpseg"]
        assert records == ([plan.provenance] if plan.provenance else [])

    return check

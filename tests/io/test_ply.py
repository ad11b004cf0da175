import json
import struct

import numpy as np
import pytest
from plyfile import PlyData, PlyElement

from lcpseg import chunks
from lcpseg.errors import OutputError, ScanError
from lcpseg.io import OutputPlan, open_scan

ENCODINGS = pytest.mark.parametrize("encoding", ["ascii", "<", ">"])
LABELS = np.arange(50).astype(np.uint8) * 5


def write_mesh(path, encoding, extra=(), count=50, corners=(3, 4, 3), faces_first=False, red="u1"):
    vertices = np.zeros(count, [("x", "f8"), ("y", "f8"), ("z", "f4"), *extra, ("red", red)])
    for index, name in enumerate(vertices.dtype.names):
        vertices[name] = np.arange(count) + index
    vertices["y"] += 5_648_349.776
    faces = np.empty(len(corners), [("vertex_indices", "O"), ("kind", "i2")])
    faces[:] = [(np.arange(size, dtype="i4"), size) for size in corners]
    elements = [PlyElement.describe(vertices, "vertex"), PlyElement.describe(faces, "face")]
    order = "=" if encoding == "ascii" else encoding
    PlyData(elements[:: -1 if faces_first else 1], encoding == "ascii", order, ["keep me"]).write(path)
    return vertices


@ENCODINGS
@pytest.mark.parametrize("faces_first", [False, True])
@pytest.mark.parametrize("extra", [[], [("scalar_Classification", "f4")], [("class", "i4")]])
def test_a_mesh_is_copied_with_labels(
    tmp_path, read_attribute, read_xyz, monkeypatch, encoding, faces_first, extra
):
    monkeypatch.setattr(chunks, "CHUNK_POINTS", 16)
    path, output = tmp_path / "a.ply", tmp_path / "out.ply"
    vertices = write_mesh(path, encoding, extra, faces_first=faces_first)
    assert read_xyz(path).tolist() == [list(row) for row in vertices[["x", "y", "z"]].tolist()]
    open_scan(path).write_labelled(output, OutputPlan(), LABELS)

    result = PlyData.read(output)
    assert result.comments == ["keep me"]
    assert [face.tolist() for face in result["face"]["vertex_indices"]] == [
        [0, 1, 2],
        [0, 1, 2, 3],
        [0, 1, 2],
    ]
    expected = {name: vertices[name] for name in vertices.dtype.names} | {"scalar_Classification": LABELS}
    assert result["vertex"].data.dtype.names == tuple(expected)
    for name, values in expected.items():
        assert np.array_equal(result["vertex"][name], values)
    assert np.array_equal(read_attribute(open_scan(output), "classification"), LABELS)


@ENCODINGS
def test_returns_are_read_from_synonyms(tmp_path, encoding):
    write_mesh(tmp_path / "a.ply", encoding, [("scalar_Return_Number", "f4"), ("NumberOfReturns", "u1")])
    (chunk,) = open_scan(tmp_path / "a.ply").read_chunks()
    assert (chunk.return_number[0], chunk.number_of_returns[0], chunk.classification) == (3, 4, None)
    assert chunk.return_number.dtype == np.uint8
    assert chunk.y.dtype == np.float64 and chunk.y.flags.c_contiguous


@ENCODINGS
@pytest.mark.parametrize("count", [0, 1])
def test_tiny_scans_pass_through(tmp_path, encoding, count):
    write_mesh(tmp_path / "a.ply", encoding, count=count, corners=())
    open_scan(tmp_path / "a.ply").write_labelled(tmp_path / "out.ply", OutputPlan(), LABELS[:count])
    assert len(PlyData.read(tmp_path / "out.ply")["vertex"]["scalar_Classification"]) == count


def test_ascii_keeps_its_bytes_and_its_precision(tmp_path, read_xyz):
    header = "ply\r\nformat ascii 1.0\r\ncomment Zürich\r\nelement vertex 1\r\n"
    header += "".join(f"property float {axis}\r\n" for axis in "xyz")
    (tmp_path / "a.ply").write_bytes(f"{header}end_header\r\n5648349.776 2 3 \r\n".encode())
    assert read_xyz(tmp_path / "a.ply").tolist() == [[5648349.776, 2, 3]]
    open_scan(tmp_path / "a.ply").write_labelled(tmp_path / "out.ply", OutputPlan(), np.uint8([6]))
    expected = f"{header}property uchar scalar_Classification\r\nend_header\r\n5648349.776 2 3 6 \r\n"
    assert (tmp_path / "out.ply").read_bytes() == expected.encode()


@ENCODINGS
@pytest.mark.parametrize("corners", [(3, 3, 3), (3, 4, 3)])
def test_truncation_and_corrupt_counts_are_rejected(tmp_path, encoding, corners):
    path = tmp_path / "a.ply"
    write_mesh(path, encoding, corners=corners)
    data = path.read_bytes()
    corruptions = [
        data.replace(b"vertex 50", b"vertex 99999999999"),
        data.replace(b"face 3", b"face 99999999999"),
    ]
    for corrupt_bytes in (data[:40], data[: len(data) // 2], data[:-12], *corruptions):
        path.write_bytes(corrupt_bytes)
        with pytest.raises(ScanError):
            list(open_scan(path).read_chunks())


@ENCODINGS
@pytest.mark.parametrize("colour", [None, "u1", "u2", "f4"])
def test_every_plan_option_twice(tmp_path, read_attribute, encoding, colour):
    """Old properties keep their type where it holds the new values."""
    own = [("scalar_confidence", "u1"), ("scalar_Classification", "i1"), ("scalar_height", "f8")]
    own += [(f"diffuse_{name}", colour) for name in ("green", "blue") if colour]
    path = tmp_path / "a.ply"
    vertices = write_mesh(path, encoding, own, red=colour or "u1")
    palette = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8)
    extras = np.random.default_rng(1).normal(size=(3, 50)).astype(np.float32)
    plan = OutputPlan((), None, ["confidence", "height", "entropy"], palette, provenance={"model": "forêt"})
    for name in ("b.ply", "c.ply"):
        open_scan(path).write_labelled(path := tmp_path / name, plan, LABELS, extras)
    assert path.read_bytes() == (tmp_path / "b.ply").read_bytes()

    result = PlyData.read(path)
    after = result["vertex"]
    assert result.comments[0] == "keep me" and len(result["face"]) == 3
    assert [json.loads(line.removeprefix("lcpseg ")) for line in result.comments[1:]] == [plan.provenance]
    assert all(np.array_equal(after[axis], vertices[axis]) for axis in "xyz")
    assert np.array_equal(after["scalar_Classification"], LABELS)
    assert after["scalar_height"].dtype.itemsize == 8
    for name, values in zip(plan.extras, extras, strict=True):
        assert np.array_equal(after[f"scalar_{name}"].astype(np.float32), values)
    channels = ["red", "diffuse_green", "diffuse_blue"] if colour else ["red", "green", "blue"]
    white = {"u2": 65_535, "f4": 1}.get(colour, 255)
    np.testing.assert_allclose([after[name] / white for name in channels], palette[LABELS].T / 255, 1e-6)


@ENCODINGS
def test_labels_go_to_another_field(tmp_path, encoding):
    vertices = write_mesh(tmp_path / "a.ply", encoding, [("scalar_Classification", "f4")])
    open_scan(tmp_path / "a.ply").write_labelled(tmp_path / "b.ply", OutputPlan(label_field="guess"), LABELS)
    after = PlyData.read(tmp_path / "b.ply")["vertex"]
    assert np.array_equal(after["scalar_guess"], LABELS)
    assert np.array_equal(after["scalar_Classification"], vertices["scalar_Classification"])


@ENCODINGS
def test_vertices_with_list_properties_are_read_and_copied(tmp_path, read_xyz, encoding):
    vertices = np.empty(2, [("x", "f8"), ("views", "O"), ("y", "f8"), ("z", "f4")])
    vertices[:] = [(5_648_349.776, np.int32([7, 8]), 2, 3), (4, np.int32([9]), 5, 6)]
    element, path = PlyElement.describe(vertices, "vertex"), tmp_path / "a.ply"
    PlyData([element], encoding == "ascii", "=" if encoding == "ascii" else encoding).write(path)
    if encoding != "ascii":  # plyfile writes the scalars of such an element in native byte order
        rows = [(5_648_349.776, 2, 7, 8, 2, 3), (4, 1, 9, 5, 6)]
        body = struct.pack(f"{encoding}dB2idfdBidf", *rows[0], *rows[1])
        path.write_bytes(path.read_bytes()[: -len(body)] + body)
    assert read_xyz(path).tolist() == [[5_648_349.776, 2, 3], [4, 5, 6]]
    if encoding == ">":
        with pytest.raises(OutputError, match="big-endian"):
            open_scan(path).check_output(tmp_path / "b.ply", OutputPlan())
        return
    open_scan(path).write_labelled(tmp_path / "b.ply", OutputPlan(), LABELS[:2])
    after = PlyData.read(tmp_path / "b.ply")["vertex"]
    assert [views.tolist() for views in after["views"]] == [[7, 8], [9]]
    assert after["scalar_Classification"].tolist() == [0, 5]
    assert read_xyz(tmp_path / "b.ply").tolist() == [[5_648_349.776, 2, 3], [4, 5, 6]]

import sys

import numpy as np
import pytest

from lcpseg.errors import ScanError
from lcpseg.io.formats import e57 as e57_format
from lcpseg.io.formats.e57 import E57Scan


@pytest.fixture
def two_stations(tmp_path):
    """A rotated and translated scan with colour and an invalid record, then a spherical one."""
    pye57 = pytest.importorskip("pye57")
    lib, values = pye57.libe57, np.array([1.0, 2, 3])
    first = {"cartesianX": values, "cartesianY": 0 * values, "cartesianZ": values, "intensity": values / 4}
    first |= {f"color{name}": np.uint8(values * 10) for name in ("Red", "Green", "Blue")}
    first["cartesianInvalidState"] = np.int8([0, 2, 0])
    second = {"sphericalRange": 2.0, "sphericalAzimuth": np.pi / 2, "sphericalElevation": np.pi / 6}
    with pye57.E57(str(tmp_path / "a.e57"), "w") as e57:
        e57.write_scan_raw(first, rotation=np.sqrt([0.5, 0, 0, 0.5]), translation=np.array([5e5, 6e6, 0]))
        image, arrays = e57.image_file, {name: np.array([value]) for name, value in second.items()}
        prototype, node, buffers = (
            lib.StructureNode(image),
            lib.StructureNode(image),
            lib.VectorSourceDestBuffer(),
        )
        for name, array in arrays.items():
            prototype.set(name, lib.FloatNode(image, 0.0))
            buffers.append(lib.SourceDestBuffer(image, name, array, 1, True, True))
        points = lib.CompressedVectorNode(image, prototype, lib.VectorNode(image, True))
        node.set("points", points)
        e57.data3d.append(node)
        writer = points.writer(buffers)
        writer.write(1)
        writer.close()
    return tmp_path / "a.e57"


@pytest.mark.parametrize("chunk_size", [1, 100])
def test_scan_poses_are_applied(chunk_size, two_stations, monkeypatch):
    monkeypatch.setattr(e57_format, "get_chunk_size", lambda _: chunk_size)
    scan = E57Scan(two_stations)
    names = ["x", "y", "z", "intensity", "red", "point_source_id"]
    rows = np.vstack([np.column_stack(list(chunk.fields.values())) for chunk in scan.read_chunks(names)])
    expected = [[5e5, 6e6 + 1, 1, 0.25, 10, 1], [5e5, 6e6 + 3, 3, 0.75, 30, 1], [0, 3**0.5, 1, 0, 0, 2]]
    np.testing.assert_allclose(rows, expected, rtol=0, atol=1e-8)
    assert scan.point_count == 3


@pytest.mark.parametrize("corrupt", [lambda b: b[:-1024], lambda b: b[:9], lambda b: b[:90] + b"?" + b[91:]])
def test_corruption_gives_a_one_line_error(corrupt, two_stations, capfd):
    two_stations.write_bytes(corrupt(two_stations.read_bytes()))
    with pytest.raises(ScanError) as caught:
        list(E57Scan(two_stations).read_chunks())
    assert "\n" not in str(caught.value)
    assert not capfd.readouterr().out


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pye57", None)
    (tmp_path / "a.e57").write_bytes(b"ASTM-E57")
    with pytest.raises(ScanError, match=r"\[e57\]"):
        E57Scan(tmp_path / "a.e57")


def test_real_file(corpus, read_attribute):
    pytest.importorskip("pye57")
    x = read_attribute(E57Scan(corpus / "formats/other/two_scans.e57"), "x")
    assert (len(x), x.min()) == (6, -44.11943817138672)

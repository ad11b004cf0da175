import sys

import numpy as np
import pytest

from lcpseg.errors import ScanError
from lcpseg.io.formats.pcd import PcdScan

HEADER = "# .PCD\nFIELDS x y z rgb ring\nSIZE 8 8 8 4 2\nTYPE F F F F U\nCOUNT 1 1 1 1 1\n"
HEADER += "WIDTH {0}\nHEIGHT 1\nPOINTS {0}\nDATA {1}\n"
POINTS = np.array([(500000.123, 6000000.456, 7, 0x010203, 9), (1, 2, 3, 0x7F0080, 300)], "f8,f8,f8,u4,u2")
COLUMNS = b"".join(POINTS[name].tobytes() for name in POINTS.dtype.names)
LZF = b"".join(b"\x1d" + COLUMNS[start : start + 30] for start in (0, 30))  # two runs of literals
BODIES = {
    "ascii": f"500000.123 6000000.456 7 66051 9\n1 2 3 {POINTS['f3'].view('f4')[1]:.9g} 300\n".encode(),
    "binary": POINTS.tobytes(),
    "binary_compressed": np.array([len(LZF), len(COLUMNS)], "<u4").tobytes() + LZF,
}


def write_and_read_pcd(directory, encoding, count=2, truncate_at=None):
    (directory / "a.pcd").write_bytes(
        HEADER.format(count, encoding).encode() + BODIES.get(encoding, b"")[:truncate_at]
    )
    scan = PcdScan(directory / "a.pcd")
    return list(scan.read_chunks(scan.field_names))


@pytest.mark.parametrize("encoding", BODIES)
def test_every_field_is_read(encoding, tmp_path, capfd):
    if encoding == "binary_compressed":
        pytest.importorskip("open3d")
    (chunk,) = write_and_read_pcd(tmp_path, encoding)
    assert list(chunk.fields) == ["x", "y", "z", "red", "green", "blue", "ring"]
    rows = np.column_stack(list(chunk.fields.values())).tolist()
    assert rows == [[500000.123, 6000000.456, 7, 1, 2, 3, 9], [1, 2, 3, 127, 0, 128, 300]]
    assert not capfd.readouterr().out


@pytest.mark.parametrize("encoding", [*BODIES, "other"])
@pytest.mark.parametrize(
    ("count", "truncate_at"), [(1, None), (3, None), (10**15, None), (-1, None), (2, -8)]
)
def test_corrupt_files_are_rejected(encoding, count, truncate_at, tmp_path):
    with pytest.raises(ScanError):
        write_and_read_pcd(tmp_path, encoding, count, truncate_at)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "open3d", None)
    with pytest.raises(ScanError, match=r"\[open3d\]"):
        write_and_read_pcd(tmp_path, "binary_compressed")


def test_real_file(corpus):
    (chunk,) = PcdScan(corpus / "formats/other/autzen_utm.pcd").read_chunks()
    assert (len(chunk), chunk.y.min(), chunk.return_number.min()) == (1065, 4877429.62, 1)

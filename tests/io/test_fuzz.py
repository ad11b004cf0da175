"""Corrupt files give a one-line error or a readable output. LCPSEG_FUZZ_ROUNDS sets the length."""

import os

import laspy
import numpy as np
import pyproj
import pytest

from lcpseg.errors import LcpsegError
from lcpseg.io import OutputPlan, ReadOptions, open_scan

ROUNDS = int(os.environ.get("LCPSEG_FUZZ_ROUNDS", "60"))
PLANS = [OutputPlan(), OutputPlan((), "guess", ["echo", "n"], np.ones((256, 3), np.uint8), True, {"a": 1})]
WORDS = [
    b"\xff" * 4,
    bytes(4),
    b"\xff\xff\xff\x7f",
    b"\n",
    b"\r",
    b'"',
    b",",
    b";",
    b" ",
    b"-",
    b"9" * 12,
    b"nan",
]

PLY_HEADER = (
    "ply\nformat {} 1.0\ncomment a\nelement vertex 2\nproperty float x\nproperty float y\nproperty float z\n"
    "property uchar scalar_n\nelement face 1\nproperty list uchar uchar vertex_indices\nend_header\n"
)
TEXTS = {
    "ascii.ply": PLY_HEADER.format("ascii").encode() + b"1 2 3 0\n4 5 6 0\n3 0 1 1\n",
    "binary.ply": PLY_HEADER.format("binary_big_endian").encode() + bytes(26) + b"\3\0\1\1",
    "header.csv": b'Title\nx;y;z;class;note\n2\n1,5;2;3;1;"a;b"\n# c\n4;5;6;;d\n',
    "comment.pts": b'//X Y Z Class N\r\n1.5 2 3 1 "a b"\r\n4 5 6 2 d\r\n',
    "degrees.txt": b"lon\tlat\theight (ft)\tr\tg\tb\n1.5\t2\t3\t1\t2\t3\n1.6\t2\t6\t4\t5\t6\n",
    "nameless.xyz": b"1.5 2 3 90 80 70\n4 5 6 20 30 40\n",
    "columns.csv": b"a,b,c,d,n\nP1,1.5,2,3,4\nP2,4,5,6,7\n",
}
PCD_HEADER = (
    "VERSION .7\nFIELDS x y z rgb n _\nSIZE 4 4 4 4 2 1\nTYPE F F F F U U\nCOUNT 1 1 1 1 2 1\n"
    "WIDTH 2\nHEIGHT 1\nPOINTS 2\nDATA {}\n"
)
PCD_BODIES = {"ascii": b"1.5 2 3 66051 1 2 0\n4 5 6 1e-40 3 4 0\n", "binary": bytes(range(42))}
KEYS = np.array([1, 1, 0, 4, 1024, 0, 1, 1, 3072, 0, 1, 2154, 3076, 0, 1, 9002, 4096, 0, 1, 5703], "<u2")


def corrupt_bytes(sample, rng):
    data = bytearray(sample)
    for _ in range(rng.integers(1, 4)):
        # Half of the corruption is near the start, where the header is.
        start, size = rng.integers(min(len(data), rng.choice([400, len(data)])) + 1), rng.integers(1, 9)
        new = [rng.bytes(1), WORDS[rng.integers(len(WORDS))], sample[rng.integers(len(sample)) :][:size]]
        word = new[rng.integers(3)]
        data[start : start + rng.choice([len(word), 0, size, len(data)], p=[0.8, 0.08, 0.08, 0.04])] = word
    return data


def run_fuzz_rounds(path, suffixes, options=None, section=slice(None)):
    sample, rng = path.read_bytes(), np.random.default_rng(0)
    for _ in range(ROUNDS):
        data = bytearray(sample)
        data[section] = corrupt_bytes(sample[section], rng)
        path.write_bytes(data)
        plan, output = PLANS[rng.integers(2)], path.with_name("out" + rng.choice(suffixes))
        try:
            scan = open_scan(path, options)
            scan.read_provenance()
            count = sum(map(len, scan.read_chunks(scan.field_names)))
            scan.write_labelled(output, plan, np.ones(count, np.uint8), np.ones((len(plan.extras), count)))
        except LcpsegError as error:
            assert len(str(error).splitlines()) == 1
        else:
            if output.suffix in (".las", ".laz", ".ply"):
                assert sum(map(len, open_scan(output).read_chunks())) == count


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TEXTS)
def test_ply_and_text(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(TEXTS[name])
    run_fuzz_rounds(path, [path.suffix], ReadOptions(columns="-,x,y,z" if name == "columns.csv" else None))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "point_format"), [("a.las", 1), ("a.las", 9), ("a.laz", 3), ("a.laz", 7)])
def test_las(make_las, name, point_format):
    extended = point_format > 5
    crs = (
        (2112, pyproj.CRS(2229).to_wkt("WKT1_GDAL").encode() + b"\0") if extended else (34735, KEYS.tobytes())
    )
    vlrs = [laspy.VLR("LASF_Projection", crs[0], "", crs[1])]
    run_fuzz_rounds(make_las(name, point_format, 5, vlrs, evlr=extended, extra_bytes=True), [".las", ".laz"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", PCD_BODIES)
def test_pcd(tmp_path, encoding):
    path = tmp_path / "a.pcd"
    path.write_bytes(PCD_HEADER.format(encoding).encode() + PCD_BODIES[encoding])
    run_fuzz_rounds(path, [".las", ".ply", ".csv"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("section", [slice(375, 485), slice(-253, None)], ids=["info", "hierarchy"])
def test_copc_index(make_copc, section):
    run_fuzz_rounds(make_copc(), [".copc.laz"], section=section)

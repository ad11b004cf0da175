import struct

import laspy
import numpy as np
import pyproj
import pytest

from lcpseg import chunks
from lcpseg.errors import ScanError, SettingsError
from lcpseg.io import OutputPlan, ReadOptions, open_scan
from lcpseg.io.text import blocks

FOOT, US_FOOT = 0.3048, 1200 / 3937


def stack_xyz(scan):
    return np.vstack([np.column_stack([chunk.x, chunk.y, chunk.z]) for chunk in scan.read_chunks()])


def make_projection_vlr(number, data):
    return laspy.VLR("LASF_Projection", number, "", data)


def make_key_vlrs(values, *doubles):
    """A value of None refers to the first double."""
    rows = [(key, 34736, 1, 0) if value is None else (key, 0, 1, value) for key, value in values.items()]
    directory = np.array([(1, 1, 0, len(rows)), *rows], "<u2").tobytes()
    return [
        make_projection_vlr(34735, directory),
        make_projection_vlr(34736, np.array(doubles, "<f8").tobytes()),
    ]


def make_invalid_wkt_vlrs(text):
    return [make_projection_vlr(2112, text.encode())]


def make_wkt_vlrs(crs, version="WKT1_GDAL"):
    return [make_projection_vlr(2112, pyproj.CRS(crs).to_wkt(version).encode() + b"\0")]


@pytest.mark.parametrize(
    ("vlrs", "wkt_bit", "horizontal", "vertical"),
    [
        ([], False, 1, 1),
        (make_key_vlrs({1024: 1, 3072: 2229}), False, US_FOOT, US_FOOT),
        (make_key_vlrs({1024: 1, 3072: 26995, 3076: 9003, 4099: 9001}), False, US_FOOT, 1),
        (make_key_vlrs({1024: 1, 2048: 4269, 3072: 32767, 3076: 9002}), False, FOOT, FOOT),
        (make_key_vlrs({1024: 1, 3076: 32767, 3077: None}, 0.5), False, 0.5, 0.5),
        (make_key_vlrs({1024: 1, 3076: 32632}), False, 1, 1),
        (make_key_vlrs({3072: 26915, 4096: 6360}), False, 1, US_FOOT),
        (make_key_vlrs({2048: 4269}), False, 1, 1),  # far too large to be degrees
        (make_wkt_vlrs("EPSG:2992+6360"), True, FOOT, US_FOOT),
        (make_wkt_vlrs("EPSG:2229", "WKT2_2019"), False, US_FOOT, US_FOOT),
        (make_wkt_vlrs("EPSG:2229") + make_key_vlrs({3076: 9001}), True, US_FOOT, US_FOOT),
        (make_wkt_vlrs("EPSG:2229") + make_key_vlrs({3076: 9001}), False, 1, 1),
        ([make_projection_vlr(2112, b"''\0"), *make_key_vlrs({3076: 9002})], True, FOOT, FOOT),
        (make_invalid_wkt_vlrs('PROJCS["Site",UNIT["Foot_US",0.3048006]'), True, US_FOOT, US_FOOT),
        (make_invalid_wkt_vlrs('PROJCS["NAD83 / Oregon GIC Lambert (ft)",GEOGCS['), True, FOOT, FOOT),
        (make_invalid_wkt_vlrs('PROJCS["a",UNIT["foot",0.3048]],VERT_CS["b",UNIT["metre",1'), True, FOOT, 1),
        (
            make_invalid_wkt_vlrs('PROJCS["a",UNIT["metre",1]],VERTCS["b",UNIT["US survey foot"'),
            True,
            1,
            US_FOOT,
        ),
        (make_invalid_wkt_vlrs('PROJCS["Ft Worth foothills",'), True, 1, 1),
        (make_invalid_wkt_vlrs('PROJCS["Once in feet",UNIT["Meter",1'), True, 1, 1),
    ],
)
def test_coordinates_become_metres(make_las, read_xyz, vlrs, wkt_bit, horizontal, vertical):
    path = make_las("a.las", count=5, vlrs=vlrs, wkt_bit=wkt_bit)
    expected = laspy.read(path).xyz * [horizontal, horizontal, vertical]
    np.testing.assert_allclose(read_xyz(path), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("vlrs", "options", "horizontal", "vertical"),
    [
        ([], ReadOptions(), None, 1),
        (make_key_vlrs({4099: 9002}), ReadOptions(), None, FOOT),
        (make_key_vlrs({2048: 4269}), ReadOptions(), None, 1),
        ([], ReadOptions("m"), 1, 1),
        (make_wkt_vlrs("EPSG:2992+6360"), ReadOptions("MM"), 0.001, 0.001),
        (make_wkt_vlrs("EPSG:4978"), ReadOptions("cm, usft"), 0.01, US_FOOT),
        (make_key_vlrs({3076: 9001, 4099: 9001}), ReadOptions(crs="EPSG:2229"), US_FOOT, US_FOOT),
        (make_key_vlrs({3076: 9001, 4099: 9002}), ReadOptions(crs="EPSG:26910"), 1, FOOT),
        ([], ReadOptions(crs="EPSG:26910+6360"), 1, US_FOOT),
        ([], ReadOptions("ft", "EPSG:26910"), FOOT, FOOT),
    ],
)
def test_options_override_the_file(make_las, vlrs, options, horizontal, vertical):
    path = make_las("a.las", count=5, vlrs=vlrs)
    scan = open_scan(path, options)
    assert scan.units_stated == (horizontal is not None)
    np.testing.assert_allclose(
        stack_xyz(scan), laspy.read(path).xyz * [horizontal or 1, horizontal or 1, vertical]
    )


@pytest.mark.parametrize(
    "settings",
    [{"units": "yd"}, {"units": "m,degrees"}, {"units": "m,m,m"}, {"crs": "Paris?"}, {"columns": "x,y"},
     {"columns": "x,y,z,X"}, {"keep_bytes": -1}],
)  # fmt: skip
def test_bad_options_are_rejected(settings):
    with pytest.raises(SettingsError, match=next(iter(settings))):
        ReadOptions(**settings)


@pytest.mark.parametrize(
    "vlrs",
    [make_key_vlrs({1024: 2, 2048: 4326}), make_key_vlrs({2048: 4326}), make_wkt_vlrs("EPSG:4326+5703")],
)
def test_degrees_are_projected_whatever_the_bounds_say(make_las, vlrs):
    path = make_las("a.las", vlrs=vlrs)
    data = bytearray(path.read_bytes())
    struct.pack_into("<6d", data, 131, 1e-7, 1e-7, 0.01, -94.6, 31, 0)
    path.write_bytes(data)
    expected = pyproj.Transformer.from_crs(4326, 32615, always_xy=True).transform(*laspy.read(path).xyz.T)
    np.testing.assert_allclose(stack_xyz(open_scan(path)).T, expected, atol=1e-6)


@pytest.mark.parametrize(("longitude", "latitude"), [(6, 45), (180, -17), (359.5, 51), (20, 89.99)])
def test_the_projection_keeps_distances_and_ignores_order_and_outliers(
    tmp_path, monkeypatch, longitude, latitude
):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
    monkeypatch.setattr(chunks, "CHUNK_POINTS", 10)
    rows = np.random.default_rng(0).uniform(-0.002, 0.003, (2000, 3)) + np.array([longitude, latitude, 0])
    rows[rows[:, 0] > 180, 0] -= 360 * (longitude == 180)
    np.savetxt(tmp_path / "a.txt", rows[:, [1, 0, 2]], header="lat lon height")
    np.savetxt(tmp_path / "b.txt", [(-70, -3, 0), (np.nan, 500, 0), *rows[::-1]])
    points = stack_xyz(open_scan(tmp_path / "a.txt"))
    assert np.array_equal(stack_xyz(open_scan(tmp_path / "b.txt", ReadOptions("degrees")))[:1:-1], points)
    distances = pyproj.Geod(ellps="WGS84").inv(*rows[1:, :2].T, *rows[:-1, :2].T)[2]
    np.testing.assert_allclose(np.hypot(*np.diff(points[:, :2].T)), distances, rtol=1e-3)


@pytest.mark.parametrize(
    ("vlrs", "units", "message"),
    [(make_wkt_vlrs("EPSG:4978"), None, "Earth-centred"), ([], "degrees", "be degrees")],
)
def test_coordinates_that_cannot_be_projected_are_rejected(make_las, vlrs, units, message):
    with pytest.raises(ScanError, match=message):
        stack_xyz(open_scan(make_las("a.las", vlrs=vlrs), ReadOptions(units)))


@pytest.mark.parametrize(
    ("vlrs", "expected"),
    [
        (make_key_vlrs({1024: 1, 3072: 2154}), "EPSG:2154"),
        (make_key_vlrs({1024: 2, 2048: 4326}), "EPSG:4326"),
        (make_key_vlrs({3072: 2229, 4096: 6360}), "EPSG:2229+6360"),
        (make_key_vlrs({3072: 26915, 4096: 5103, 4099: 9003}), "EPSG:26915+6360"),
        (make_key_vlrs({3072: 26995, 3076: 9003}), "EPSG:2255"),
        (make_key_vlrs({3072: 32767, 3076: 9002}) + make_wkt_vlrs("EPSG:2992"), "EPSG:2992"),
        (make_wkt_vlrs("EPSG:2992"), "EPSG:2992"),
        (make_key_vlrs({3072: 32767, 3076: 9002}), None),
        (make_key_vlrs({3072: 32767, 3076: 9002}) + make_wkt_vlrs("EPSG:2154"), None),
        (make_key_vlrs({3072: 2154, 4096: 5030}), None),
    ],
)
def test_an_upgrade_restates_the_keys_where_it_can(make_las, vlrs, expected):
    path = make_las("a.las", 1, count=5, vlrs=vlrs)
    open_scan(path).write_labelled(
        output := path.with_stem("out"), OutputPlan(upgrade=True), np.ones(5, "u1")
    )
    np.testing.assert_allclose(stack_xyz(open_scan(output)), stack_xyz(open_scan(path)), rtol=1e-12)
    header = laspy.read(output).header
    numbers = [vlr.record_id for vlr in header.vlrs if vlr.user_id == "LASF_Projection"]
    if expected is None:
        assert numbers == [vlr.record_id for vlr in vlrs]
    else:
        assert sorted(numbers) == sorted({2112, *(vlr.record_id for vlr in vlrs)})
        assert header.global_encoding.wkt
        position = (7e5, 1e6, 10) if expected != "EPSG:4326" else (3, 45, 10)
        transformed = pyproj.Transformer.from_crs(header.parse_crs(), expected, always_xy=True).transform(
            *position
        )
        np.testing.assert_allclose(transformed, position, atol=1e-3)

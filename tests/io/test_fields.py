import laspy
import numpy as np
import pytest
from plyfile import PlyData, PlyElement

from lcpseg.errors import ScanError
from lcpseg.io import open_scan

RGB = ("red", "green", "blue")


def read_field(scan, name):
    arrays = [chunk.fields[name] for chunk in scan.read_chunks([name])]
    assert all(
        section.ndim == 1 and section.flags.c_contiguous and section.dtype.isnative for section in arrays
    )
    return np.concatenate(arrays)


def open_text(directory, text):
    (directory / "a.txt").write_text(text)
    return open_scan(directory / "a.txt")


@pytest.mark.parametrize(
    ("name", "point_format"), [("a.las", 5), ("a.laz", 3), ("a.laz", 7), ("a.laz", 8), ("a.laz", 10)]
)
def test_each_las_dimension_can_be_read_alone(make_las, name, point_format):
    path = make_las(name, point_format, count=40, extra_bytes=True)
    las, scan = laspy.read(path, laz_backend=laspy.LazBackend.Laszip), open_scan(path)
    standard = [name.lower() for name in las.point_format.standard_dimension_names]
    assert scan.field_names == (*standard, "echo[0]", "echo[1]", "echo[2]")
    for name in standard:
        np.testing.assert_array_equal(read_field(scan, name), np.array(las[name]), err_msg=name)
    assert np.array_equal(read_field(scan, "echo[1]"), las["echo"][:, 1])


def test_extra_bytes_are_scaled(tmp_path):
    las = laspy.create(point_format=6)
    las.add_extra_dim(laspy.ExtraBytesParams("Tree ID", "i8"))
    las.add_extra_dim(laspy.ExtraBytesParams("Reflectance", "i2", scales=[0.5], offsets=[10]))
    las.x, las["Tree ID"], las["Reflectance"], las.intensity = [1, 2], [-1, 2**60], [-3.5, 12], [7, 8]
    las.write(tmp_path / "a.laz")
    (chunk,) = open_scan(tmp_path / "a.laz").read_chunks(["tree_id", "scalar_reflectance", "Intensity"])
    assert {name: values.tolist() for name, values in chunk.fields.items()} == {
        "tree_id": [-1, 2**60],
        "scalar_reflectance": [-3.5, 12],
        "Intensity": [7, 8],
    }


def test_a_missing_field_error_lists_the_available_fields(make_las):
    scan = open_scan(make_las("a.las", 1))
    assert not any(map(scan.has_field, ["red", "", "scalar_"]))
    with pytest.raises(ScanError, match=r"a\.las: has no field 'red'.*gps_time"):
        scan.read_chunks(["red"])


@pytest.mark.parametrize("encoding", [{"text": True}, {"byte_order": "<"}, {"byte_order": ">"}])
def test_ply_properties(tmp_path, encoding):
    names = ["x", "y", "z", "diffuse_red", "scalar_Intensity", "class", "scalar_Classification"]
    vertices = np.array([(0, 0, 0, 200, -5, 70_000, 2)] * 2, [(name, "i4") for name in names])
    PlyData([PlyElement.describe(vertices, "vertex")], **encoding).write(tmp_path / "a.ply")
    scan = open_scan(tmp_path / "a.ply")
    assert (scan.field_names, scan.class_field) == (tuple(names), "scalar_Classification")
    found = [read_field(scan, name)[1] for name in ("red", "intensity", "CLASS", "classification")]
    assert found == [200, -5, 70_000, 2]


def test_text_columns_by_name_and_position(tmp_path):
    scan = open_text(tmp_path, "X;Y;Z;Rf;Range (m);;Class\n1,5;2;3;0,25;8;9;300\n1,5;2;3;;8;9;-1\n")
    assert scan.field_names == ("X", "Y", "Z", "Rf", "Range (m)", "column6", "Class")
    (chunk,) = scan.read_chunks(["red", "range", "Range (m)", "column5", "column6", "class"])
    expected = [[0.25, np.nan], [8, 8], [8, 8], [8, 8], [9, 9], [300, -1]]
    np.testing.assert_array_equal(list(chunk.fields.values()), expected)
    assert not scan.has_field("column8")


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ("r g b", RGB),
        ("r g b label", (*RGB, "column7")),
        ("signed r g b", ("intensity", *RGB)),
        ("byte r g b", ("intensity", *RGB)),
        ("byte r g b label", ("intensity", *RGB, "column8")),
        ("normal normal normal", ("column4", "column5", "column6")),
        ("byte echo echo", ("column4", "column5", "column6")),
        ("byte echo echo label", ("column4", "column5", "column6", "column7")),
    ],
)
def test_colour_in_text_without_a_header(tmp_path, columns, names):
    rng, count = np.random.default_rng(0), 900
    shade = np.r_[np.zeros(300, int), rng.integers(0, 230, 600)]  # the first rows are black
    values = {channel: shade + rng.integers(0, 12, count) for channel in "rgb"} | {
        "label": rng.choice([2, 6, 64], count),
        "signed": rng.integers(-2048, 2048, count),
        "byte": rng.integers(0, 256, count),
        "normal": rng.uniform(-1, 1, count),
        "echo": rng.integers(1, 5, count),
    }
    rows = np.column_stack([rng.random((count, 3)), *map(values.get, columns.split())])
    np.savetxt(tmp_path / "a.txt", rows, "%g")
    scan = open_scan(tmp_path / "a.txt")
    assert scan.field_names == ("x", "y", "z", *names)
    if "green" in names:
        assert np.array_equal(read_field(scan, "green"), values["g"])


def test_extra_bytes_as_other_programs_write_them(corpus):
    oakland = corpus / "street/val/oakland/oakland_part2_ac.laz"
    assert np.array_equal(read_field(open_scan(oakland), "label_id"), laspy.read(oakland)["label_id"])
    arrays = corpus / "formats/las/v14_f3_extrabytes_arrays.las"
    assert np.array_equal(read_field(open_scan(arrays), "Time"), laspy.read(arrays)["Time"])
    assert open_scan(corpus / "formats/las/v14_f8_two_extrabytes_vlrs.laz").has_field("confidence")

import subprocess
import sys

import laspy
import numpy as np
import pytest
from plyfile import PlyData, PlyElement

from lcpseg.errors import ScanError, SettingsError, TrainingError
from lcpseg.training.layouts import LAYOUTS, detect_layout
from lcpseg.training.sources import find_sites

CLASSIFIED = "x y z class part\n0.5 0 0 300 1\n1.5 0 0 -1 2\n"
UNLABELLED_RGB = "0.5 0.1 0.2 3 4 5\n0.6 0.1 0.2 3 4 5\n"


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return [directory]


def find_only_source(inputs, **options):
    ((source,),) = find_sites(inputs, **options).values()
    return source


def read_codes(source, fields=()):
    pairs = list(source.read(fields))
    for chunk, labels in pairs:
        assert (labels.dtype, len(labels), list(chunk.fields)) == (np.int64, len(chunk), list(fields))
    return np.concatenate([labels for _, labels in pairs]).tolist()


def test_sites_follow_directories_and_leave_out_outputs(tmp_path):
    names = [
        "a.txt",
        "a.labelled.txt",
        "b.labelled.txt",
        "town/c.txt",
        "town/d.txt",
        "Annotations/tile_1.txt",
    ]
    write_files(tmp_path, dict.fromkeys(names, CLASSIFIED) | {"README.txt": "Two towns."})
    sites = find_sites([tmp_path, tmp_path / "town/c.txt"])
    assert {site: [source.path.name for source in sources] for site, sources in sites.items()} == {
        "a": ["a.txt"],
        "b.labelled": ["b.labelled.txt"],
        "town": ["c.txt", "d.txt"],
        "Annotations": ["tile_1.txt"],
    }
    assert detect_layout([tmp_path]) is None


def test_label_precedence_is_named_field_then_sidecar_then_classification(tmp_path):
    classified = find_only_source(write_files(tmp_path, {"a.txt": CLASSIFIED}))
    sidecar = find_only_source(write_files(tmp_path, {"a.labels": "\ufeff7\r\n8\r\n\r\n"}))
    named = find_only_source([tmp_path], labels="Part")
    assert [read_codes(classified), read_codes(sidecar, ["part"]), read_codes(named, ["Part"])] == [
        [300, -1],
        [7, 8],
        [1, 2],
    ]
    assert sidecar.files == [tmp_path / "a.txt", tmp_path / "a.labels"]
    assert len({classified.identity, sidecar.identity, named.identity}) == 3


def test_las_labels(tmp_path):
    las = laspy.create(point_format=7)
    las.x, las.classification, las.user_data = [1, 2], [2, 64], [9, 8]
    las.write(tmp_path / "a.laz")
    source = find_only_source([tmp_path])
    assert (read_codes(source, ["red"]), source.estimated_points, source.has_field("nir")) == (
        [2, 64],
        2,
        False,
    )
    assert read_codes(find_only_source([tmp_path / "a.laz"], labels="user_data")) == [9, 8]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "0.5 0 0 7\n"}, r"a\.txt.*column4.*--labels FIELD"),
        ({"a.txt": CLASSIFIED + "2.5 0 0 1.5 3\n"}, r"a\.txt.*point 3 the label 1\.5"),
        ({"a.txt": CLASSIFIED + "2.5 0 0 nan 3\n"}, r"a\.txt.*point 3 the label nan"),
        ({"readme.txt": "Nothing yet."}, "no scans"),
    ],
)
def test_bad_labels_are_explained(tmp_path, files, message):
    with pytest.raises(TrainingError, match=message):
        read_codes(find_only_source(write_files(tmp_path, files)))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("1\n", "holds 1 labels for the 2 points"),
        ("1\n2\n3\n", "holds 3 labels for the 2 points"),
        *((f"1\n{word}\n", f"line 2 is '{word}'") for word in ("car", "2.5", "nan", "1e30")),
    ],
)
def test_a_bad_sidecar_is_explained(tmp_path, labels, message):
    with pytest.raises(ScanError, match=rf"a\.labels: {message}"):
        read_codes(find_only_source(write_files(tmp_path, {"a.txt": UNLABELLED_RGB, "a.labels": labels})))


def test_bad_options_fail_before_any_points_are_read(tmp_path):
    inputs = write_files(tmp_path, {"a.txt": CLASSIFIED})
    with pytest.raises(ScanError, match="no field 'truth'"):
        find_sites(inputs, labels="truth")
    with pytest.raises(SettingsError, match="npm3d"):
        find_sites(inputs, layout="kitti")
    with pytest.raises(ScanError, match="no such file"):
        find_sites([tmp_path / "labeled"])


@pytest.mark.parametrize(("code", "layout"), [(9, "npm3d"), (202020000, None)])
def test_npm3d(tmp_path, code, layout):
    dtype = [*((axis, "f4") for axis in "xyz"), ("reflectance", "u1"), ("label", "u4"), ("class", "u4")]
    vertices = np.array([(0, 0, 0, 9, 501, 0), (1, 0, 0, 9, 502, code)], dtype)
    PlyData([PlyElement.describe(vertices, "vertex")]).write(tmp_path / "Lille1_1.ply")
    assert detect_layout([tmp_path]) == layout
    assert read_codes(find_only_source([tmp_path], layout=layout), ["intensity"]) == [0, code]


def test_semantic3d(tmp_path):
    name = "sg27_station1_intensity_rgb"
    inputs = write_files(tmp_path, {f"{name}.txt": "0.5 0 0 -900 1 2 3\n" * 2, f"{name}.labels": "0\n8\n"})
    assert detect_layout(inputs) == "semantic3d"
    ((chunk, labels),) = find_only_source(inputs, layout="semantic3d").read(["intensity", "blue"])
    assert (chunk.fields["intensity"][0], chunk.fields["blue"][0], labels.tolist()) == (-900, 3, [0, 8])


def test_s3dis(tmp_path):
    files = {"ReadMe.txt": "Terms.", "Area_1/Area_1_alignmentAngle.txt": "## Angles\noffice_1 0\n"}
    for room in ("Area_1/office_1", "Area_1/WC_1", "Area_2/office_1"):
        names = [room.partition("/")[2], "Annotations/chair_1", "Annotations/stairs_1"]
        files |= {f"{room}/{name}.txt": UNLABELLED_RGB for name in names}
    sites = find_sites(write_files(tmp_path, files))
    assert {site: len(rooms) for site, rooms in sites.items()} == {"Area_1": 2, "Area_2": 1}
    assert detect_layout([tmp_path]) == "s3dis"
    room = find_only_source([tmp_path / "Area_2/office_1"])
    assert (room.estimated_points, len(room.files), room.has_field("red")) == (4, 2, True)
    names = [LAYOUTS["s3dis"].classes[code] for code in read_codes(room, ["red"])]
    assert names == ["chair", "chair", "clutter", "clutter"]


def test_a_control_character_in_s3dis_is_ignored_or_located(tmp_path):
    name = "Area_5/office_19/Annotations/ceiling_1.txt"
    ((chunk, _),) = find_only_source(
        write_files(tmp_path, {name: UNLABELLED_RGB + "0.5 0 0 103.0\x100000 4 5\n"})
    ).read(["red"])
    assert chunk.fields["red"].tolist() == [3, 3, 0]
    for character in "\0\x10":
        with pytest.raises(ScanError, match=r"ceiling_1\.txt.*line 3"):
            read_codes(
                find_only_source(
                    write_files(tmp_path, {name: UNLABELLED_RGB + f"0.5 0 0 185{character}187 182\n"})
                )
            )


def test_the_semantic3d_sample(corpus):
    path = corpus / "formats/text/semantic3d_layout.txt"
    assert detect_layout([path]) == "semantic3d"
    assert (
        read_codes(find_only_source([path]), ["intensity", "red"])
        == np.loadtxt(path.with_suffix(".labels")).tolist()
    )


def test_finding_sites_needs_neither_torch_nor_numba():
    script = "import sys, lcpseg.training.sources; assert not {'torch', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)

import json
import struct

import laspy
import numpy as np
import pytest
from plyfile import PlyData

from lcpseg.errors import ScanError
from lcpseg.io import OutputPlan, open_scan

REJECTED = {"v12_f3_short_by_one.las": "holds 1,064 points"}
FOOT, US_FOOT = 0.3048, 1200 / 3937
UNITS = {
    "v11_f1_390_vlrs_usfeet": US_FOOT,
    "v12_f1_metre_epsg_but_feet_key": US_FOOT,
    "v12_f3_8bit_rgb_userdefined_feet": FOOT,
    "v12_f3_wrong_bounds_usfeet": US_FOOT,
    "v14_f6_evlr_usfeet": US_FOOT,
    "v14_f7_xy_feet_z_usfeet.copc": [FOOT, FOOT, US_FOOT],
    "v14_f7_xy_metre_z_usfeet": [1, 1, US_FOOT],
}
UNSTATED = {
    "v12_f2_offsets",
    "v12_f3_old_laszip",
    "v12_f3_synthetic_bad_wkt",
    "v13_f4_waveform_internal",
    "v14_f3_extrabytes_arrays",
    "v14_f5",
    "v14_f6_unregistered_extrabytes",
    "v14_f8_one_point",
    "v14_f9_all_flags",
}


@pytest.fixture
def samples(corpus, read_xyz):
    """The readable samples of one directory with labels for them, each checked against the manifest."""

    def samples(directory):
        for entry in json.loads((corpus / "formats/manifest.json").read_bytes())["files"]:
            path, expected = corpus / "formats" / entry["file"], entry["expected"]
            if path.parent.name != directory or path.suffix == ".labels" or path.name in REJECTED:
                continue
            if expected["points"] and path.stem != "v12_f0_degrees":
                lowest = np.multiply(expected["min"], UNITS.get(path.stem, 1))
                np.testing.assert_allclose(read_xyz(path).min(axis=0), lowest, rtol=1e-9, err_msg=path.name)
            yield path, np.random.default_rng(0).integers(0, 32, expected["points"], np.uint8)

    return samples


def test_unusable_samples_are_rejected(corpus):
    for name, message in REJECTED.items():
        with pytest.raises(ScanError, match=message):
            open_scan(corpus / "formats/las" / name)


def test_only_the_samples_without_a_crs_state_no_unit(samples):
    unstated = {path.stem for path, _ in samples("las") if not open_scan(path).units_stated}
    assert unstated == UNSTATED


def test_the_sample_in_degrees_is_projected(corpus, read_xyz):
    extent = np.ptp(read_xyz(corpus / "formats/las/v12_f0_degrees.las"), axis=0)
    np.testing.assert_allclose(extent, [2180, 1175, 39.04], rtol=0.03)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("upgrade", [False, True])
def test_las_samples_with_more_fields(samples, tmp_path, assert_plan_applied, read_xyz, suffix, upgrade):
    palette = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8) if upgrade else None
    plan = OutputPlan((), None, ["confidence", "height"], palette, upgrade, {"model": "airborne"})
    for path, labels in samples("las"):
        output, extras = tmp_path / (path.stem + suffix), [labels / 32, labels - 0.5]
        open_scan(path).write_labelled(output, plan, labels, extras)
        assert_plan_applied(path, output, plan, labels, extras)
        if len(labels):
            np.testing.assert_allclose(read_xyz(output), read_xyz(path), rtol=1e-12, err_msg=path.name)


def test_provenance_is_all_that_las_samples_gain(samples, tmp_path, read_attribute):
    """Without its VLR and with the old classes, each uncompressed output is the input, byte for byte."""
    vlr = struct.pack("<2x16sHH32x", b"lcpseg", 1, 7) + b'{"a":1}'
    for path, labels in samples("las"):
        if path.suffix == ".las":
            classes = read_attribute(open_scan(path), "classification") if len(labels) else labels
            open_scan(path).write_labelled(tmp_path / "out.las", OutputPlan(provenance={"a": 1}), classes)
            old, new = path.read_bytes(), bytearray((tmp_path / "out.las").read_bytes().replace(vlr, b"", 1))
            shifts = [(96, "<I", len(vlr)), (100, "<I", 1)]
            shifts += [(227, "<Q", len(vlr))] if "waveform" in path.name else []
            shifts += [(235, "<Q", len(vlr))] if "evlr" in path.name else []
            for position, code, shift in shifts:
                struct.pack_into(code, new, position, struct.unpack_from(code, new, position)[0] - shift)
            assert new == old, path.name


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_las_samples(samples, tmp_path, assert_only_classes_differ, suffix):
    for path, labels in samples("las"):
        output = tmp_path / (path.stem + suffix)
        open_scan(path).write_labelled(output, OutputPlan(provenance={"model": "airborne"}), labels)
        assert_only_classes_differ(path, output, labels)
        if output.name.endswith(".copc.laz"):
            with laspy.CopcReader.open(output) as reader:
                assert sorted(reader.query().classification) == sorted(labels)


def test_las_samples_survive_compression_byte_for_byte(samples, tmp_path, read_attribute):
    for path, labels in samples("las"):
        if path.suffix == ".las" and len(labels):
            classes = read_attribute(open_scan(path), "classification")
            open_scan(path).write_labelled(tmp_path / "packed.laz", OutputPlan(), labels)
            open_scan(tmp_path / "packed.laz").write_labelled(tmp_path / "back.las", OutputPlan(), classes)
            assert (tmp_path / "back.las").read_bytes() == path.read_bytes(), path.name


def test_ply_samples(samples, tmp_path):
    for path, labels in samples("ply"):
        open_scan(path).write_labelled(tmp_path / path.name, OutputPlan(), labels)
        before, after = PlyData.read(path), PlyData.read(tmp_path / path.name)
        assert (after.comments, after.obj_info) == (before.comments, before.obj_info)
        assert np.array_equal(after["vertex"]["scalar_Classification"], labels)
        for element in before:
            for name in set(element.data.dtype.names) - {"scalar_Classification"}:
                assert all(map(np.array_equal, element[name], after[element.name][name]))


def test_text_samples(samples, tmp_path):
    for path, labels in samples("text"):
        open_scan(path).write_labelled(tmp_path / path.name, OutputPlan(), labels)
        before, after = (
            file.read_bytes().splitlines()[-len(labels) :] for file in (path, tmp_path / path.name)
        )
        for old, new, label in zip(before, after, labels, strict=True):
            kept = old.rstrip(b"0123456789.")[:-1] if path.name.startswith("cloudcompare") else old
            assert new in [kept + separator + b"%d" % label for separator in (b" ", b",", b";")]

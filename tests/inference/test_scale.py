import laspy
import numpy as np
import pytest

import lcpseg
from lcpseg import PredictOptions
from lcpseg.chunks import PointChunk
from lcpseg.errors import ScanError
from lcpseg.inference.scale import UnitCheck

US_FOOT = 1200 / 3937


def write(path, xyz):
    np.savetxt(path, xyz, "%.9f", header="x y z", comments="")
    return path


def label_and_read(path, **options):
    return np.loadtxt(lcpseg.label_file(path, options=PredictOptions(**options)).output, skiprows=1)[:, 3]


@pytest.mark.parametrize(
    ("scale", "remedy"),
    [(1 / US_FOOT, "--units ft"), (1000, "--units mm"), (100, "cm"), ([1 / 78_000, 1 / 111_000, 1], "--crs")],
)
def test_other_units_are_stopped(village, tmp_path, scale, remedy):
    with pytest.raises(ScanError, match=f"states no unit.*{remedy}"):
        label_and_read(write(tmp_path / "scan.txt", village.xyz * scale))
    assert [path.name for path in tmp_path.iterdir()] == ["scan.txt"]


def test_metres_feet_shuffling_and_an_outlier_agree(village, tmp_path):
    in_metres = label_and_read(write(tmp_path / "metres.txt", village.xyz))
    permutation = np.random.default_rng(0).permutation(len(village.xyz))
    in_feet = label_and_read(write(tmp_path / "feet.txt", village.xyz[permutation] / US_FOOT), units="usft")
    with_outlier = label_and_read(write(tmp_path / "outlier.txt", np.vstack([[1e6, 0, 0], village.xyz])))
    assert np.mean(in_feet == in_metres[permutation]) > 0.99
    assert np.mean(with_outlier[1:] == in_metres) > 0.99


def check_unit(xyz):
    return list(
        UnitCheck(PredictOptions()).observe_scan([PointChunk(*np.ascontiguousarray(xyz.T))], len(xyz), "scan")
    )


def test_a_room_a_pole_and_a_field_pass():
    rng = np.random.default_rng(0)
    for extent in ([5, 4, 2.7], [0.2, 0.2, 9], [500, 500, 0.2]):
        assert len(check_unit(rng.random((5000, 3)) * extent)) == 1


def test_real_towns_are_stopped_in_feet_only(corpus):
    for name in ("fr_dordogne/village.laz", "nl_amsterdam/2397_9705.laz"):
        xyz = laspy.read(corpus / "airborne/val" / name).xyz
        check_unit(xyz)
        with pytest.raises(ScanError, match="feet"):
            check_unit(xyz / US_FOOT)

from dataclasses import replace

import laspy
import numpy as np
import pytest

from lcpseg.errors import OutputError
from lcpseg.io import OutputPlan, open_scan

LABELS = np.arange(300).clip(100).astype(np.uint8) % 7  # one class in the first chunk, which shrinks it


def test_copc_stays_copc(make_copc, tmp_path, assert_only_classes_differ):
    path, output = make_copc(), tmp_path / "out.copc.laz"
    open_scan(path).write_labelled(output, OutputPlan(), LABELS)
    assert output.stat().st_size != path.stat().st_size
    assert_only_classes_differ(path, output, LABELS)
    with laspy.CopcReader.open(output) as reader:
        assert np.array_equal(reader.query(level=0).classification, LABELS[:100])
        assert np.array_equal(reader.query().classification, LABELS)


@pytest.mark.parametrize(
    "plan_options", [{}, {"extras": ["height"], "palette": np.zeros((256, 3), np.uint8)}]
)
def test_the_index_follows_a_longer_header_and_wider_records(make_copc, tmp_path, plan_options):
    path, plan = make_copc(), OutputPlan(upgrade=True, **plan_options)
    for name in ("a long name.copc.laz", "b.copc.laz"):
        extras = [LABELS / 2] * len(plan.extras)
        open_scan(path).write_labelled(
            path := tmp_path / name, replace(plan, provenance={"a": name}), LABELS, extras
        )
        with laspy.CopcReader.open(path) as reader:
            assert np.array_equal(reader.query(level=1).classification, LABELS[100:])
            assert all(np.array_equal(reader.query()[extra], LABELS / 2) for extra in plan.extras)


def test_copc_to_las_drops_the_index(make_copc, tmp_path, assert_only_classes_differ):
    path, output = make_copc(), tmp_path / "out.las"
    open_scan(path).write_labelled(output, OutputPlan(), LABELS)
    assert_only_classes_differ(path, output, LABELS)
    assert b"copc" not in output.read_bytes()


def test_a_corrupt_index_is_found_before_writing(make_copc, tmp_path):
    scan = open_scan(make_copc(cyclic=True))
    scan.check_output(tmp_path / "out.las", OutputPlan([2]))
    with pytest.raises(OutputError, match="COPC index is corrupt"):
        scan.check_output(tmp_path / "out.laz", OutputPlan([2]))


def test_a_plain_scan_rejects_a_copc_output_name(make_las, tmp_path):
    with pytest.raises(OutputError, match="only a COPC input"):
        open_scan(make_las("a.laz")).check_output(tmp_path / "out.copc.laz", OutputPlan([2]))

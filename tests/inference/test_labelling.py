import subprocess
import sys

import laspy
import numpy as np
import pytest
import torch

import lcpseg
from lcpseg import PredictOptions, api
from lcpseg.errors import ScanError
from lcpseg.simulation import simulate_airborne


@pytest.fixture(scope="module")
def label(village, airborne):
    def label(rows=slice(None), shift=0.0, **options):
        returns = village.return_number[rows], village.number_of_returns[rows]
        return lcpseg.label_points(
            village.xyz[rows] + shift, *returns, model=airborne, options=PredictOptions(**options)
        )

    return label


@pytest.fixture(scope="module")
def baseline(label):
    return label()


def test_the_shipped_model_labels_a_village_with_and_without_returns(village, baseline):
    for labels, min_accuracy in [(baseline, 0.95), (lcpseg.label_points(village.xyz), 0.94)]:
        assert np.mean(np.where(np.isin(labels, (3, 4)), 5, labels) == village.classification) > min_accuracy


def test_labels_ignore_point_order_chunks_and_threads(village, label, baseline, monkeypatch):
    permutation = np.random.default_rng(0).permutation(len(village.xyz))
    monkeypatch.setattr(api, "CHUNK_POINTS", 7000)
    assert np.array_equal(label(permutation, threads=1), baseline[permutation])
    assert np.array_equal(label(threads=3), baseline)


def test_map_coordinates_lose_no_precision(label, baseline):
    on_every_grid = 0.6 * 256 * np.array([4000, 45000, 20])
    assert np.mean(label(shift=on_every_grid) == baseline) > 0.9995


@pytest.mark.parametrize(
    "options", [{"pillar": 48, "overlap": 19.2}, {"pillar": 40, "overlap": 30}, {"votes": 3}]
)
def test_other_tilings_and_votes_agree(label, baseline, options):
    labels = label(**options)
    assert 0.98 < np.mean(labels == baseline) < 1


def test_more_votes_do_no_harm(village, label, baseline):
    accuracy = [np.mean(labels == village.classification) for labels in (baseline, label(votes=4))]
    assert accuracy[1] > accuracy[0] - 0.002


def test_outliers_and_non_finite_points_disturb_nothing(village, airborne):
    clean = lcpseg.label_points(village.xyz, model=airborne)
    outliers = [[1e6, 0, 0], [30, 30, -4e6], [np.nan, 0, 0], [0, np.inf, 0], [1e300, 0, 0]]
    labels = lcpseg.label_points(np.vstack([village.xyz, outliers]), model=airborne)
    assert np.mean(labels[:-5] == clean) > 0.99
    assert labels[-5:-3].all() and not labels[-3:].any()


def test_points_in_one_voxel_are_told_apart(village, baseline):
    """One label for a whole voxel could be right for its ground or for the rest, never for both."""
    voxel = np.unique(np.floor(village.xyz / 0.6), axis=0, return_inverse=True)[1].ravel()
    ground = village.classification == 2

    def with_both(rows):
        return np.count_nonzero(np.bincount(voxel, rows & ground) * np.bincount(voxel, rows & ~ground))

    assert with_both((baseline == 2) == ground) > 0.2 * with_both(np.ones_like(ground)) > 10


def test_a_roof_wider_than_the_pillar_is_still_a_roof(airborne):
    roofs = []
    for seed in (1003, 1004, 1005):
        scan = simulate_airborne(seed, size=200.0, density=2.0, landscape="industrial")
        labels = lcpseg.label_points(scan.xyz, model=airborne, options=PredictOptions(pillar=40, overlap=10))
        roofs.append(labels[scan.classification == 6])
    assert np.mean(np.concatenate(roofs) == 6) > 0.9


def test_torch_s_default_dtype_changes_nothing(village, label):
    torch.set_default_dtype(torch.float64)
    try:
        labels = lcpseg.label_points(
            village.xyz[:500], village.return_number[:500], village.number_of_returns[:500]
        )
    finally:
        torch.set_default_dtype(torch.float32)
    assert np.array_equal(labels, label(slice(500)))


FORK_AFTER_WORK = """
import os, signal, time
from lcpseg import threads

def work():
    with threads.limit_kernel_threads(2):
        threads.run_in_ranges(lambda start, stop: None, 10_000)

work()
time.sleep(0.1)  # until the pool's thread is idle
if os.fork() == 0:
    signal.alarm(10)
    work()
    os._exit(0)
assert os.wait()[1] == 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_kernels_run_in_a_forked_child():
    subprocess.run([sys.executable, "-c", FORK_AFTER_WORK], check=True)


def test_no_points_and_wrong_shapes(airborne):
    assert lcpseg.label_points(np.empty((0, 3)), model=airborne).shape == (0,)
    with pytest.raises(ScanError, match="shape"):
        lcpseg.label_points(np.zeros((4, 2)), model=airborne)
    with pytest.raises(ScanError, match="both"):
        lcpseg.label_points(np.zeros((4, 3)), np.ones(4), model=airborne)


def test_accuracy_on_a_real_scan(corpus, airborne):
    scan = laspy.read(corpus / "airborne/val/fr_alsace/2_67.laz")
    truth = np.array(scan.classification)
    labels = lcpseg.label_points(scan.xyz, scan.return_number, scan.number_of_returns, model=airborne)
    for code, min_iou in {2: 0.97, 5: 0.95, 6: 0.75}.items():
        values, true = (np.where(np.isin(labels, (3, 4)), 5, labels) == code) & (truth != 28), truth == code
        assert (values & true).sum() / (values | true).sum() > min_iou

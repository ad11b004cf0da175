"""The GPU path, as far as it can be run with fake tensors and on the CPU; the last test needs a GPU."""

import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import lcpseg
from lcpseg import PredictOptions
from lcpseg.geometry.pyramid import Cloud, build_pyramid
from lcpseg.inference import scoring
from lcpseg.inference.scoring import GpuBackend
from lcpseg.nn.ops import plain_torch
from lcpseg.nn.scoring import compute_summed_scores

SMALL_PILLARS = PredictOptions(pillar=30, overlap=6, device="cpu")


@pytest.fixture
def pyramid(village, airborne):
    points = village.xyz[(village.xyz[:, :2] < 30).all(axis=1)].astype(np.float32)
    attributes = np.zeros((len(points), airborne.settings.preprocessing.attributes), np.float32)
    cloud = Cloud(points, np.zeros(len(points), np.uint8), attributes, points[:0])
    return build_pyramid(cloud, airborne.settings.preprocessing, np.random.default_rng(0)).map(
        torch.from_numpy
    )


def test_fused_kernels_equal_plain_torch_on_the_whole_network(airborne, pyramid):
    with plain_torch():
        expected = compute_summed_scores(airborne.network, pyramid, 2)
    torch.testing.assert_close(
        compute_summed_scores(airborne.network, pyramid, 2), expected, rtol=1e-3, atol=1e-3
    )


def test_half_precision_gives_the_same_labels(airborne, pyramid):
    expected = compute_summed_scores(airborne.network, pyramid, 1)
    with plain_torch(), torch.no_grad(), torch.autocast("cpu", torch.float16):
        scores = airborne.network(pyramid)
    assert scores.dtype == torch.float32 and not torch.equal(scores, expected)
    assert (scores.argmax(dim=1) == expected.argmax(dim=1)).float().mean() > 0.998


def test_nothing_is_left_on_the_host(airborne, pyramid, monkeypatch):
    """Fake tensors reject an operation that mixes devices, as real ones do."""
    device = "cuda" if torch.cuda.is_available() else "meta"  # a CPU build cannot index a fake CUDA tensor
    if device == "meta":
        monkeypatch.setattr(lcpseg.nn.scoring, "use_reduced_precision", lambda _: nullcontext())
    network = copy.deepcopy(airborne.network)
    state = network.state_dict()
    with FakeTensorMode():

        def fake(tensor):
            return torch.empty(tensor.shape, dtype=tensor.dtype, device=device)

        network.requires_grad_(False)
        network.load_state_dict({name: fake(tensor) for name, tensor in state.items()}, assign=True)
        scores = compute_summed_scores(network, pyramid.map(fake), votes=2)
    assert scores.device.type == device and scores.dtype == torch.float32
    assert scores.shape == (len(pyramid.point_features), len(airborne.settings.classes))


@pytest.mark.parametrize("capacity", [10**9, 12_000, 0])
def test_batches_shrink_when_memory_runs_out(village, airborne, monkeypatch, capacity):
    expected = lcpseg.label_points(village.xyz, model=airborne, options=SMALL_PILLARS)
    attempts = []

    class Limited(GpuBackend):
        _cpu_backend = scoring.CpuBackend(airborne.network, 1, 1)  # the fallback must not be patched

        def _run_network(self, pinned):
            attempts.append(len(pinned.point_features))
            if attempts[-1] > capacity:
                raise torch.OutOfMemoryError
            return super()._run_network(pinned)

    monkeypatch.setattr(scoring, "CpuBackend", lambda *values: Limited(*values, torch.device("cpu")))
    assert np.array_equal(lcpseg.label_points(village.xyz, model=airborne, options=SMALL_PILLARS), expected)
    assert attempts[0] > len(village.xyz)  # every pillar at once
    assert (len(attempts) > 1) == (capacity < attempts[0])


def test_a_gpu_that_cannot_run_gives_one_line(airborne, monkeypatch):
    class TooOld(GpuBackend):
        def _run_network(self, pinned):
            raise RuntimeError("CUDA error: no kernel image is available\nFor debugging consider...")

    monkeypatch.setattr(scoring, "CpuBackend", lambda *values: TooOld(*values, torch.device("cpu")))
    with pytest.raises(lcpseg.LcpsegError, match=r"is available\); pass --device cpu$"):
        lcpseg.label_points(np.zeros((1, 3)), model=airborne, options=SMALL_PILLARS)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
def test_the_gpu_agrees_with_the_cpu(village, airborne):
    on_cpu, on_gpu = (
        lcpseg.label_points(village.xyz, model=airborne, options=PredictOptions(device=name))
        for name in ("cpu", "cuda")
    )
    assert np.mean(on_cpu == on_gpu) > 0.998

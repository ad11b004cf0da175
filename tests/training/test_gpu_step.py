"""The parts of a GPU training step. Without a GPU they run on the CPU."""

import copy
import json
import multiprocessing
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from training.toys import Transcript, build_recipe

from lcpseg.errors import TrainingError
from lcpseg.nn.folding import ConstantBuilder, flatten_tensors
from lcpseg.nn.lcp import LCP
from lcpseg.nn.model import Model
from lcpseg.nn.triton_check import compute_relative_error
from lcpseg.training import loop
from lcpseg.training.batches import BatchSampler
from lcpseg.training.cluster import ProcessGroup
from lcpseg.training.muon import Muon
from lcpseg.training.optimisation import Trainer
from lcpseg.training.scenes import SceneTask
from lcpseg.training.task import OptimiserConfig

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def trainer_and_batch(scans, prepare):
    dataset = prepare(scans)
    sampler = BatchSampler(dataset.training, dataset.label_map, dataset.settings, build_recipe())
    batch = sampler.draw(5000, np.random.default_rng(0))
    torch.manual_seed(0)
    network = Model.build_untrained(dataset.settings).network.to(DEVICE)
    trainer = Trainer(
        network,
        network,
        SceneTask(dataset, build_recipe()).build_loss(DEVICE),
        OptimiserConfig(),
        ProcessGroup(DEVICE, 1),
    )
    trainer.calibrate([batch])
    return trainer, batch


@pytest.fixture
def train_as_on_gpu(train, scans, monkeypatch):
    monkeypatch.setattr(loop.TrainingRun, "on_gpu", True)
    monkeypatch.setattr(loop, "GPU_COST", 5000)
    return lambda steps, **options: train(scans, steps, device=DEVICE.type, threads=3, **options)


@pytest.mark.parametrize("pads", [False, True])
def test_muon_matches_torch_and_loads_its_state(pads):
    torch.manual_seed(0)
    shapes = [(16, 32), (32, 16), (16, 32), (32, 32), (48, 300), (16, 2100)]
    expected = [torch.randn(shape, device=DEVICE) for shape in shapes]
    reference = torch.optim.Muon(expected, 0.1, weight_decay=0.03, momentum=0.9)
    for matrix in expected:
        matrix.grad = torch.randn_like(matrix)
    reference.step()

    initial, actual = ([matrix.clone() for matrix in expected] for _ in range(2))
    optimiser = Muon(actual, 0.1, 0.03, 0.9, pads)
    optimiser.load_state_dict(copy.deepcopy(reference.state_dict()))
    for first, second in zip(actual, expected, strict=True):
        first.grad = second.grad = torch.randn_like(first)
    optimiser.step()
    reference.step()
    for first, second, start in zip(actual, expected, initial, strict=True):
        assert compute_relative_error(first - start, second - start) < 0.08  # bfloat16 in the reference
    torch.testing.assert_close(optimiser.state_dict()["state"], reference.state_dict()["state"])


def test_batched_constants_equal_those_of_each_layer(trainer_and_batch):
    trainer, batch = trainer_and_batch
    trainer.update([trainer.compute_gradients(batch)[1]], 1.0)  # no parameter keeps its initial value
    builder = ConstantBuilder(trainer.network)
    for layer, value in builder.build_constants().items():
        torch.testing.assert_close(
            value, layer.pack_weights() if isinstance(layer, LCP) else layer.fold_norm()
        )
    gradients = []
    for trainer.constant_builder in (builder, None):
        gradients.append(flatten_tensors(trainer.compute_gradients(batch)[1]))
    assert compute_relative_error(*gradients) < (0.2 if DEVICE.type == "cuda" else 1e-4)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_non_finite_gradient_reaches_neither_weights_nor_moments(trainer_and_batch, value):
    trainer, batch = trainer_and_batch
    first, *rest = trainer.compute_gradients(batch)[1]
    assert trainer.update([[first, *rest]], 1.0)
    assert not trainer.update([[torch.full_like(first, value), *rest]], 1.0)
    assert (
        flatten_tensors([*trainer.parameters, *trainer.averages, *trainer.get_state().values()])
        .isfinite()
        .all()
    )


def test_a_run_reports_its_throughput_and_stops_its_workers(train_as_on_gpu, tmp_path):
    transcript = Transcript()
    train_as_on_gpu(6, progress=transcript)
    entries = list(map(json.loads, (tmp_path / "model.metrics.jsonl").read_text().splitlines()))
    assert entries[-1]["loss"] < entries[0]["loss"] and entries[-1]["batch_wait_fraction"] >= 0
    assert "LCP layers: " in transcript.text and "waiting for batches" in transcript.text
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("failure_count", [1, loop.GPU_NON_FINITE_LIMIT])
def test_only_consecutive_non_finite_steps_end_a_run(train_as_on_gpu, monkeypatch, failure_count):
    transcript, update = Transcript(), Trainer.update

    def update_with_nan(trainer, gradients, rate):
        factor = torch.nan if 2 <= trainer.step_count < 2 + failure_count else 1.0
        return update(trainer, [[factor * gradient for gradient in gradients[0]]], rate)

    monkeypatch.setattr(Trainer, "update", update_with_nan)
    with pytest.raises(TrainingError, match="NaN") if failure_count > 1 else nullcontext():
        train_as_on_gpu(8, progress=transcript)
    assert "Skipped the non-finite gradient of step 2" in transcript.text
    assert not multiprocessing.active_children()

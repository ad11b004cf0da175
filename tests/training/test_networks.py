"""Every network learns, through the one trainer."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from training.toys import (
    Transcript,
    build_recipe,
    compute_min_recall,
    generate_colours,
    generate_scene,
    write_las,
)

from lcpseg import PredictOptions, label_points, load_model
from lcpseg.geometry.pyramid import Cloud, build_pyramid
from lcpseg.nn import devices
from lcpseg.nn.model import Model
from lcpseg.nn.ops import plain_torch
from lcpseg.training import optimisation
from lcpseg.training.batches import BatchSampler
from lcpseg.training.cluster import ProcessGroup
from lcpseg.training.optimisation import Trainer
from lcpseg.training.scenes import SceneTask, compute_partial_label_loss
from lcpseg.training.task import OptimiserConfig

CPU = torch.device("cpu")
SINGLE_THREAD = PredictOptions(device="cpu", threads=1)


def build_crop_pyramid(xyz, preprocessing):
    attributes = np.ones((len(xyz), preprocessing.attributes), np.float32)
    cloud = Cloud(xyz.astype("f4"), np.zeros(len(xyz), np.uint8), attributes, np.empty((0, 3), "f4"))
    return build_pyramid(cloud, preprocessing, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"network": "lcp"}, 30),
        ({"network": "fusion"}, 45),
        ({"network": "kpconv"}, 30),
        ({"network": "kpconv-deformable"}, 30),
        ({"sampling": "quantised"}, 30),
        ({"sampling": "farthest"}, 30),
        ({"sampling": "random"}, 30),
        ({"preset": "paper"}, 120),
    ],
    ids=lambda value: next(iter(value.values())) if isinstance(value, dict) else "",
)
def test_learns_a_toy_task_and_survives_saving(tmp_path, train, settings, steps):
    (xyz, codes), (unseen, truth) = generate_scene(0), generate_scene(1)
    coloured = settings.get("network") == "fusion"
    scan = write_las(tmp_path / "a.las", xyz, codes, **generate_colours(codes) if coloured else {})
    model = train(scan, steps, recipe=build_recipe(holdout=0, thinning=0, **settings))
    loaded = load_model(tmp_path / "model.safetensors")
    predicted = label_points(unseen, fields=generate_colours(truth), model=loaded, options=SINGLE_THREAD)
    assert compute_min_recall(predicted, truth) > 0.75
    assert loaded.settings == model.settings
    pyramid = build_crop_pyramid(unseen, model.settings.preprocessing).map(torch.from_numpy)
    with torch.no_grad():
        assert torch.equal(loaded.network(pyramid), model.network(pyramid))


def test_the_paper_preset_has_the_published_size(scans, prepare):
    settings = prepare(scans, preset="paper", architecture={}, voxel=0.1).settings
    assert (settings.pillar, settings.overlap) == (8, 6)
    assert settings.preprocessing.supports == (8192, 512, 128, 32, 8)
    network = Model.build_untrained(
        replace(settings, classes={code: str(code) for code in range(10)})
    ).network
    assert round(sum(parameter.numel() for parameter in network.parameters()) / 1e6, 1) == 10.7


def test_the_papers_sampling_scores_every_point_from_its_own_voxel(scans, prepare):
    settings = prepare(scans, preset="paper", voxel=0.1).settings
    xyz = np.random.default_rng(0).uniform(0, 8, (10_000, 3))
    pyramid = build_crop_pyramid(xyz, settings.preprocessing)
    assert [len(level.positions) for level in pyramid.levels] == [2 * 8192, 2 * 512, 2 * 128]
    finest = pyramid.levels[0]
    assert np.abs(finest.positions[finest.parent_of_finer] - xyz).max() < 0.1
    assert np.all(finest.neighbours // 8192 == np.arange(2 * 8192)[:, None] // 8192)
    with torch.no_grad():
        scores = Model.build_untrained(settings).network(pyramid.map(torch.from_numpy))
    assert scores.shape == (10_000, 3)
    assert scores.isfinite().all()


def test_fusion_trains_colour_on_the_scans_that_have_it_and_falls_back_without(tmp_path, train, monkeypatch):
    xyz, codes = generate_scene()
    write_las(tmp_path / "scans/colour.las", xyz, codes, **generate_colours(codes))
    write_las(tmp_path / "scans/none.las", *generate_scene(1))
    black = dict.fromkeys(generate_colours(codes), 0 * codes)
    write_las(tmp_path / "scans/black.las", xyz + 1, codes, **black)
    seen, transcript, gradients = {}, Transcript(), Trainer.compute_gradients

    def spy(trainer, batch):
        seen.setdefault(trainer.trained_module, set()).update(path.stem for path in batch.scans)
        return gradients(trainer, batch)

    monkeypatch.setattr(Trainer, "compute_gradients", spy)
    model = train(
        tmp_path / "scans", 30, recipe=build_recipe(network="fusion", holdout=0), progress=transcript
    )
    network = model.network
    assert seen == {
        network.geometry: {"colour", "none", "black"},
        network.colour: {"colour"},
        network.fusion: {"colour"},
    }
    assert "colour (in 1 of 3 scans)" in transcript.text
    assert "colour: training on the 1 scan" in transcript.text

    def label(fields, model=model):
        transcript = Transcript()
        return label_points(
            xyz, fields=fields, model=model, options=SINGLE_THREAD, progress=transcript
        ).tolist(), transcript.text

    eight_bit = label(generate_colours(codes))
    assert eight_bit == label({name: 257 * values for name, values in generate_colours(codes).items()})
    assert (set(eight_bit[0]), eight_bit[1]) == (set(codes), "")
    for fields in ({}, black):
        labels, message = label(fields)
        assert labels == label({}, model.get_branch(colour=False))[0]
        assert "geometry branch" in message


def test_a_partial_label_costs_the_probability_outside_its_classes():
    logits = torch.tensor([[0.5, 0.3, 0.2]] * 3).log() + 7
    allowed = torch.tensor([[0, 1, 0], [1, 0, 1], [1, 1, 1]], dtype=torch.bool)
    torch.testing.assert_close(
        compute_partial_label_loss(logits, allowed), -torch.tensor([0.3, 0.7, 1]).log()
    )


def test_a_gpu_trains_in_tf32_and_restores_the_setting():
    with devices.use_reduced_precision(torch.device("cuda"), training=True):
        assert torch.backends.cuda.matmul.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize("network", ["lcp", "fusion", "kpconv-deformable"])
def test_mixed_precision_gives_the_gradient_of_full_precision(tmp_path, prepare, monkeypatch, network):
    """The plain layers under the CPU's autocast."""
    xyz, codes = generate_scene()
    dataset = prepare(write_las(tmp_path / "a.las", xyz, codes, **generate_colours(codes)), network=network)
    sampler = BatchSampler(dataset.training, dataset.label_map, dataset.settings, build_recipe())
    batch = sampler.draw(5000, np.random.default_rng(0))
    torch.manual_seed(0)
    full_network = Model.build_untrained(dataset.settings).network
    trainer = Trainer(
        full_network,
        getattr(full_network, "fusion", full_network),
        SceneTask(dataset, build_recipe()).build_loss(CPU),
        OptimiserConfig(),
        ProcessGroup(CPU, 1),
    )
    with plain_torch():
        trainer.calibrate([batch])
        loss, gradient = trainer.compute_gradients(batch)
        monkeypatch.setattr(optimisation, "use_reduced_precision", lambda *_, **__: torch.autocast("cpu"))
        mixed_loss, mixed = trainer.compute_gradients(batch)
    assert {tensor.dtype for tensor in (mixed_loss, *mixed)} == {torch.float32}
    assert 0 < abs(mixed_loss - loss) < 0.05 * loss
    flat = [torch.cat([tensor.flatten() for tensor in tensors]) for tensors in (gradient, mixed)]
    assert torch.cosine_similarity(*flat, dim=0) > 0.95
    assert trainer.update([mixed], 1.0)

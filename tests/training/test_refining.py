"""The ground refiner, from a recipe to a prediction."""

from dataclasses import replace

import laspy
import numpy as np
import pytest
import torch
from training.toys import (
    GROUND,
    TREE,
    Transcript,
    build_recipe,
    generate_colours,
    generate_scene,
    write_las,
)

import lcpseg
from lcpseg.errors import SettingsError
from lcpseg.training import refining
from lcpseg.training.recipe import LabelClass


@pytest.fixture(autouse=True)
def shorten_fitting(monkeypatch):
    monkeypatch.setattr(refining, "CROP_COUNT", 6)
    monkeypatch.setattr(refining, "STEP_COUNT", 200)


def generate_meadow(seed):
    """Rolling ground, of which a fifth is grass, 0.15 m high."""
    rng = np.random.default_rng(seed)
    xy, grass = rng.uniform(0, 30, (9000, 2)), rng.random(9000) < 0.2
    heights = np.sin(xy / 3).sum(axis=1) + 0.15 * grass
    return np.column_stack([xy, heights]), np.where(grass, TREE, GROUND)


def test_the_refiner_is_fitted_to_an_unchanged_network_and_saved(tmp_path, train):
    scan = write_las(tmp_path / "meadow.las", *generate_meadow(0))
    plain = train(scan, 15, "plain")
    recipe = lcpseg.Recipe(refine_ground=True)
    (other_run := tmp_path / "model.checkpoint").write_text("not this run's")
    fitted = train(scan, 0, init=tmp_path / "plain.safetensors", recipe=recipe)
    assert other_run.exists()
    loaded = lcpseg.load_model(tmp_path / "model.safetensors")
    assert all(
        torch.equal(tensor, loaded.get_tensors()[name]) for name, tensor in plain.get_tensors().items()
    )
    xyz, truth = generate_meadow(1)
    before, after, stored = (lcpseg.label_points(xyz, model=model) for model in (plain, fitted, loaded))
    assert np.mean(after != truth) < 0.5 * np.mean(before != truth)
    np.testing.assert_array_equal(after, stored)


def test_a_model_gets_a_refiner_only_if_requested(tmp_path, scans, train):
    assert train(scans, 2, recipe=build_recipe(refine_ground=True, holdout=0)).refiner.layers[-1].weight.any()
    recipe = lcpseg.Recipe(refine_ground=False)
    assert train(scans, 1, "tuned", init=tmp_path / "model.safetensors", recipe=recipe).refiner is None


def test_invalid_refiner_settings_are_rejected_before_training(tmp_path, scans, train):
    classes = [LabelClass("tree", 5), LabelClass("roof", 6)]
    with pytest.raises(SettingsError, match="needs a class named ground"):
        train(scans, 1, recipe=build_recipe(refine_ground=True, classes=classes))
    with pytest.raises(SettingsError, match="fusion"):
        train(scans, 1, recipe=build_recipe(refine_ground=True, network="fusion"))
    with pytest.raises(SettingsError, match="minutes must be positive"):
        train(scans, 0, recipe=build_recipe(refine_ground=True))
    two_classes = [LabelClass("ground", GROUND), LabelClass("vegetation", TREE)]
    with pytest.raises(SettingsError, match="cannot change the classes"):
        train(scans, 0, init="airborne", recipe=lcpseg.Recipe(refine_ground=True, classes=two_classes))
    train(scans, 1, "grey")
    xyz, codes = generate_scene()
    coloured = write_las(tmp_path / "coloured.las", xyz, codes, **generate_colours(codes))
    with pytest.raises(SettingsError, match="cannot add colour"):
        train(coloured, 0, init=tmp_path / "grey.safetensors", recipe=lcpseg.Recipe(refine_ground=True))


def test_a_refiner_that_lowers_the_score_is_discarded(tmp_path, scans, train, monkeypatch):
    monkeypatch.setattr(
        refining, "_fit_parameters", lambda model, *_: model.refiner.layers[-1].bias.data.fill_(-50)
    )
    validation_path, transcript = write_las(tmp_path / "val.las", *generate_scene(1)), Transcript()
    train(scans, 4, recipe=build_recipe(refine_ground=True), validation=validation_path, progress=transcript)
    assert "so it is left out" in transcript.text
    assert lcpseg.load_model(tmp_path / "model.safetensors").refiner is None


def test_votes_share_one_correction(airborne):
    xyz = generate_meadow(0)[0].astype(np.float32)
    once = (
        np.random.default_rng(0).normal(0, 2, (len(xyz), len(airborne.settings.classes))).astype(np.float32)
    )
    unrefined, fourfold = once.copy(), 4 * once
    airborne.refiner.refine(once, xyz, 1)
    airborne.refiner.refine(fourfold, xyz, np.int64(4))
    np.testing.assert_allclose(fourfold, 4 * once, atol=1e-5)
    assert (once != unrefined).any(axis=0).tolist() == [code == 2 for code in airborne.settings.classes]


@pytest.mark.parametrize(("noise", "max_ratio"), [(0, 0.8), (0.1, 1.1)])
def test_the_refiner_improves_a_real_site_and_tolerates_range_noise(airborne, corpus, noise, max_ratio):
    """The network is trained on range noise, so there the refiner only has to do no harm."""
    scan = laspy.read(corpus / "airborne/val/fr_alsace/2_67.laz")
    truth = np.array(scan.classification)
    xyz = scan.xyz + np.random.default_rng(0).normal(0, [0, 0, noise], (len(truth), 3))
    refined, plain = (
        ((lcpseg.label_points(xyz, model=model) == 2) != (truth == 2))[~np.isin(truth, [0, 28])].sum()
        for model in (airborne, replace(airborne, refiner=None))
    )
    assert refined < max_ratio * plain and refined < 0.015 * len(truth)

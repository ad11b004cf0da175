"""The files that release 0.3 wrote, by `generate.py`, still load, resume and count as up to date."""

import json
import shutil
import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path

import pytest
import safetensors.torch
from training.toys import Transcript, count_steps

import lcpseg
from lcpseg.container import CURRENT_REVISION, REVISIONS, read_checkpoint_revision, read_model_description
from lcpseg.errors import ModelError
from lcpseg.nn.model import ModelSettings, serialise_settings
from lcpseg.training.cache import compute_digest
from lcpseg.training.recipe import Recipe, serialise_recipe


@pytest.fixture(autouse=True)
def fixture_copies(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "release_0_3", tmp_path / "copy"))


@pytest.mark.parametrize("name", ["model.safetensors", "parts.safetensors"])
def test_a_model_loads_and_is_saved_byte_for_byte(name):
    lcpseg.load_model(name).save(Path("saved.safetensors"))
    assert Path("saved.safetensors").read_bytes() == Path(name).read_bytes()


def test_a_description_is_migrated_without_torch():
    description = read_model_description(Path("model.safetensors"))
    assert (description["task"], description["preprocessing"]["regions"]) == ("scene", False)
    script = "import sys, lcpseg.container as c; c.read_model_description('model.safetensors')"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules"], check=True)


def test_a_key_of_a_later_release_is_rejected():
    description = read_model_description(Path("model.safetensors")) | {"kind": "model", "format": 1, "new": 1}
    tensors = safetensors.torch.load_file("model.safetensors")
    safetensors.torch.save_file(tensors, "later.safetensors", {"lcpseg": json.dumps(description)})
    with pytest.raises(ModelError, match=r"later release.*'new'"):
        lcpseg.load_model("later.safetensors")


@pytest.mark.parametrize(("is_resumed", "class_name"), [(True, "class 10"), (False, "rail")])
def test_a_checkpoint_resumes_under_its_own_revision(monkeypatch, is_resumed, class_name):
    count_steps(monkeypatch.setattr)
    if is_resumed:
        shutil.copy("checkpoint.bin", "run.checkpoint")
    revision = read_checkpoint_revision(Path("run.checkpoint"))
    assert revision is (REVISIONS[0] if is_resumed else CURRENT_REVISION)
    recipe, transcript = lcpseg.load_recipe("recipe.toml"), Transcript()
    options = {"minutes": 3 / 60, "device": "cpu", "threads": 1, "progress": transcript}
    model = lcpseg.train("scan.laz", "run.safetensors", recipe=recipe, **options)
    assert ("Resuming" in transcript.text, model.settings.classes[10]) == (is_resumed, class_name)


def test_outputs_are_skipped_on_a_rerun():
    (labelled,) = lcpseg.label_survey("scan.laz", model="model.safetensors")
    (classified,) = lcpseg.classify("scan.laz", "parts.safetensors", "scan.parts.laz", votes=2)
    assert (labelled.status, classified.status) == ("skipped", "skipped") and not labelled.stale


def test_the_run_identity_of_release_0_1_is_unchanged():
    stored = serialise_recipe(Recipe()), serialise_settings(ModelSettings({1: "a", 2: "b"}))
    assert compute_digest(*stored) == "6c8ca8ab19c344b4efdd822b759bfad6"


def test_every_recipe_setting_changes_the_run_identity():
    default = serialise_recipe(Recipe())
    optional = {key for revision in REVISIONS for key in revision.optional_keys["recipe"]}
    assert default.keys() | optional == {field.name for field in fields(Recipe)}
    assert serialise_recipe(replace(Recipe(), canopy=0.5)) == default | {"canopy": 0.5}

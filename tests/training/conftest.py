from contextlib import nullcontext

import pytest
from click.testing import CliRunner
from training.toys import SMALL_TOML, build_recipe, count_steps, generate_scene, write_las

import lcpseg
from lcpseg.cli import main, process
from lcpseg.progress import SILENT
from lcpseg.training.dataset import prepare_dataset


@pytest.fixture
def scans(tmp_path):
    return write_las(tmp_path / "scans/a.las", *generate_scene()).parent


@pytest.fixture
def prepare(tmp_path):
    def run(directory, validation=None, start=None, progress=SILENT, **settings):
        return prepare_dataset(
            [directory], validation, build_recipe(**settings), start, tmp_path / "cache", progress
        )

    return run


@pytest.fixture
def train(tmp_path, monkeypatch):
    """`lcpseg.train` for a number of steps."""
    count_steps(monkeypatch.setattr)

    def run(directory, steps, name="model", **options):
        options = {
            "recipe": None if "init" in options else build_recipe(),
            "device": "cpu",
            "threads": 1,
        } | options
        return lcpseg.train(directory, tmp_path / f"{name}.safetensors", minutes=steps / 60, **options)

    return run


@pytest.fixture
def command(tmp_path, monkeypatch):
    """`lcpseg train` in this process, for a number of steps, writing model.safetensors."""
    count_steps(monkeypatch.setattr)
    monkeypatch.setattr(process, "configure_process", lambda *_: nullcontext())

    def run(*arguments, steps=1, recipe=SMALL_TOML):
        (tmp_path / "recipe.toml").write_text(recipe)
        default = ["-o", tmp_path / "model.safetensors", "--recipe", tmp_path / "recipe.toml"]
        default += ["--minutes", steps / 60, "--device", "cpu", "--threads", 1]
        return CliRunner().invoke(main, ["train", *map(str, [*default, *arguments])], catch_exceptions=False)

    return run

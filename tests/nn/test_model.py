import json
import pickle

import pytest
import safetensors.torch
import torch

from lcpseg.errors import ModelError
from lcpseg.nn.model import load_model
from lcpseg.shipped import find_model


def test_a_saved_model_comes_back_whole(airborne, tmp_path):
    airborne.save(tmp_path / "copy.safetensors")
    copy = load_model(tmp_path / "copy.safetensors")
    assert copy.settings == airborne.settings
    torch.testing.assert_close(copy.network.state_dict(), airborne.network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"not a model",
        pickle.dumps({"weights": [1.0]}),
        safetensors.torch.save({"weights": torch.ones(2)}),
        find_model("airborne").read_bytes()[:100_000],
    ],
    ids=["empty", "text", "pickle", "foreign", "cut"],
)
def test_other_files_are_rejected(tmp_path, content):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(ModelError, match="bad: not an lcpseg model"):
        load_model(tmp_path / "bad")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tensors, description: description.update(format=2), "format 2"),
        (lambda tensors, description: description.pop("classes"), "damaged"),
        (lambda tensors, description: description["architecture"].update(widths=[2**30] * 5), "widths"),
        (lambda tensors, description: description["preprocessing"].update(geometry="new"), "later release"),
        (lambda tensors, description: description["preprocessing"].update(voxel=0), "voxel"),
        (lambda tensors, description: description["classes"].pop(), "head.scores.bias does not match"),
        (lambda tensors, description: tensors.pop("stem.weight"), "stem.weight does not match"),
        (lambda tensors, description: tensors["stem.weight"].fill_(torch.nan), "not finite"),
    ],
)
def test_a_damaged_model_says_what_is_wrong(tmp_path, damage, message):
    with safetensors.safe_open(find_model("airborne"), "pt") as file:
        description = json.loads(file.metadata()["lcpseg"])
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    damage(tensors, description)
    safetensors.torch.save_file(tensors, tmp_path / "bad", {"lcpseg": json.dumps(description)})
    with pytest.raises(ModelError, match=message):
        load_model(tmp_path / "bad")

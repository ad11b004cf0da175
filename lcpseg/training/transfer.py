"""Initialise a network from the weights of a trained one."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from lcpseg.errors import SettingsError
from lcpseg.nn.blocks import ConvolutionStem
from lcpseg.nn.model import Model, ModelSettings
from lcpseg.nn.network import Fusion, Network

MAX_CLASS_INPUT = 2.0  # of GroundRefiner, for a class whose logit is MAX_DEFICIT below the highest


def inherit_weights(target: Model, source: Model) -> None:
    """Copy the weights of `source` into `target`, of the same architecture. A shared class keeps its scores.

    A new class starts from the mean of the old ones, so that it is never predicted before training.
    """
    if isinstance(target.network, Fusion) != isinstance(source.network, Fusion):
        # They share only the geometry network.
        target, source = (
            model.get_branch(colour=False) if isinstance(model.network, Fusion) else model
            for model in (target, source)
        )
    if target.settings.preprocessing.voxel_features != source.settings.preprocessing.voxel_features:
        original_network = source.network
        source = Model.build_untrained(replace(source.settings, preprocessing=target.settings.preprocessing))
        assert isinstance(original_network, Network) and isinstance(source.network, Network)
        add_inputs(source.network, original_network)
    class_indices = match_classes(
        target.settings.classes, source.settings.classes, target.settings.task == "scene"
    )
    has_same_classes = class_indices == list(range(len(source.settings.classes)))
    state = target.network.state_dict()
    for name, tensor in source.network.state_dict().items():
        if "head.scores." in name or (name.startswith("heads.") and ".scores." in name):
            state[name] = torch.cat([tensor, tensor.mean(dim=0, keepdim=True)])[class_indices]
        elif not name.startswith("fusion.scores.") or has_same_classes:
            state[name] = tensor
    target.network.load_state_dict(state)


@torch.no_grad()
def inherit_refiner(target: Model, source: Model) -> None:
    """Copy the refiner. A new class's input gets weight 0, and a removed class's is fixed at its maximum."""
    assert target.refiner and source.refiner
    state, class_count = source.refiner.state_dict(), len(source.settings.classes)
    indices = match_classes(target.settings.classes, source.settings.classes, match_codes=True)
    class_weights, clearance_weights = state["layers.0.weight"].tensor_split([class_count], dim=1)
    removed = sorted(set(range(class_count)) - set(indices))
    state["layers.0.bias"] = state["layers.0.bias"] + MAX_CLASS_INPUT * class_weights[:, removed].sum(dim=1)
    columns = functional.pad(class_weights, (0, 1))[:, indices]
    state["layers.0.weight"] = torch.cat([columns, clearance_weights], dim=1)
    target.refiner.load_state_dict(state)


def validate_unchanged_network(target: ModelSettings, source: ModelSettings) -> None:
    """Reject a `target` whose classes or inputs differ from those of `source`, which requires training."""
    indices = match_classes(target.classes, source.classes, match_codes=True)
    if sorted(indices) != list(range(len(source.classes))):
        names = ", ".join(source.classes.values())
        raise SettingsError(f"--minutes 0 cannot change the classes; list the model's with --class: {names}")
    if target.preprocessing != source.preprocessing:
        raise SettingsError(
            "--minutes 0 cannot add colour, regions or intensity; pass --colour none or drop them"
        )


def match_classes(new: dict[int, str], old: dict[int, str], match_codes: bool) -> list[int]:
    """Return the index in `old` of each class in `new`, or -1.

    Classes match by name first, since datasets number them freely, and then by code if `match_codes`.
    """
    by_name = {name: index for index, name in enumerate(old.values())}
    by_code = {code: index for index, code in enumerate(old) if match_codes and old[code] not in new.values()}
    return [by_name.get(name, by_code.get(code, -1)) for code, name in new.items()]


def add_inputs(target: Network, source: Network) -> None:
    """Copy `source` into `target`, whose additional inputs come last and start with zero weights."""

    def pad_inputs(tensor: Tensor, like: Tensor) -> Tensor:
        has_same_shape = tensor.shape == like.shape
        return tensor if has_same_shape else functional.pad(tensor, (0, like.shape[-1] - tensor.shape[-1]))

    source_state, target_state = source.state_dict(), target.state_dict()
    if isinstance(source.stem, ConvolutionStem):
        # Each kernel element has a weight for every input, then untrained ones for the padding channels.
        name = "stem.convolution.kernel.weight"
        old = source_state[name].unflatten(1, (-1, source.stem.channels))
        new = target_state[name].unflatten(1, (old.shape[1], -1))
        source_state[name] = pad_inputs(old[..., : old.shape[-1] - source.stem.padding], new).flatten(1)
    target.load_state_dict(
        {name: pad_inputs(tensor, target_state[name]) for name, tensor in source_state.items()}
    )

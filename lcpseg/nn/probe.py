"""List a network's convolutions in execution order, and capture the output of one of them."""

import copy
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from lcpseg.geometry.pyramid import Pyramid
from lcpseg.nn.kpconv import KPConv
from lcpseg.nn.lcp import LCP
from lcpseg.nn.network import Encoder, Fusion, Network

COLOUR, GEOMETRY, FUSION = "colour", "geometry", "fusion"
SAMPLE_VOXEL_COUNT = 2000  # sampled per pass, to estimate each channel's standard deviation


class Layer(NamedTuple):
    convolution: LCP | KPConv
    level: int  # of the voxels that it writes to; 0 is the finest
    stage: str  # "encoder", "decoder" or "fusion"
    branch: str = ""  # of a fusion network

    @property
    def channels(self) -> int:
        return len(self.convolution.kernel.weight)


def list_layers(network: Encoder | Fusion) -> list[Layer]:
    if isinstance(network, Fusion):
        return [
            *(layer._replace(branch=COLOUR) for layer in list_layers(network.colour)),
            *(layer._replace(branch=GEOMETRY) for layer in list_layers(network.geometry)),
            *_find_layers(network.fusion, 0, FUSION),
        ]
    layers = []
    for level, (entry, stage) in enumerate(zip([network.stem, *network.down], network.encoder, strict=True)):
        layers += [*_find_layers(entry, level, "encoder"), *_find_layers(stage, level, "encoder")]
    if isinstance(network, Network):
        for level in reversed(range(len(network.decoder))):
            layers += _find_layers(network.decoder[level], level, "decoder")
    return layers


def _find_layers(parent: nn.Module, level: int, stage: str) -> Iterator[Layer]:
    return (Layer(module, level, stage) for module in parent.modules() if isinstance(module, LCP | KPConv))


class _LayerCaptured(Exception):
    """Carries a layer's output out of the forward pass. That skips the later layers, and is thread-safe."""


def _capture_output(_: nn.Module, __: object, output: Tensor) -> NoReturn:
    raise _LayerCaptured(output)


class Probe(nn.Module):
    """Replaces a network. A point's single score is one filter's output at that point's voxel."""

    def __init__(self, network: Encoder | Fusion, layer: int, channel: int) -> None:
        """`layer` and `channel` count from 0."""
        super().__init__()
        self.network = copy.deepcopy(network)  # the hook must not affect the caller's network
        probed_layer = list_layers(self.network)[layer]
        probed_layer.convolution.register_forward_hook(_capture_output)
        self.level, self.channel = probed_layer.level, channel
        self._deviations: list[Tensor] = []  # of every channel of the layer, in each pass

    def forward(self, pyramid: Pyramid[Tensor]) -> Tensor:
        """(points, 1), after the layer's batch norm and ReLU."""
        try:
            self.network(pyramid)
        except _LayerCaptured as captured:
            output: Tensor = captured.args[0].float()
        self._deviations.append(output[:: len(output) // SAMPLE_VOXEL_COUNT + 1].std(dim=0, correction=0))
        response = output[:, self.channel, None]
        for level in reversed(pyramid.levels[: self.level + 1]):
            response = response.index_select(0, level.parent_of_finer)
        return response

    def rank_channels(self, count: int) -> list[int]:
        """The `count` channels with the highest standard deviation so far, excluding constant ones."""
        deviations = sum(self._deviations, torch.zeros(1))
        ranked = deviations.argsort(descending=True)[:count]
        return [int(channel) for channel in ranked if deviations[channel] > 0]

"""The networks: from a pyramid to scores for every point, or for every object."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from lcpseg.geometry.levels import Level
from lcpseg.geometry.preprocessing import COLOUR_FEATURES, Preprocessing
from lcpseg.geometry.pyramid import Pyramid
from lcpseg.geometry.simd import LANES
from lcpseg.nn.architecture import Architecture
from lcpseg.nn.blocks import Convolution, ConvolutionStem, ObjectHead, PointHead, ResidualBlock, ResidualStage
from lcpseg.nn.kpconv import KPConv
from lcpseg.nn.lcp import LCP
from lcpseg.nn.linear import Linear, Upsample
from lcpseg.nn.ops import Neighbourhoods, gather

HEADS = 3


def _get_neighbourhoods(level: Level[Tensor]) -> Neighbourhoods:
    return Neighbourhoods(level.positions, level.positions, level.neighbours)


def _get_convolutions(architecture: Architecture, preprocessing: Preprocessing) -> list[Convolution]:
    return [
        partial(KPConv, voxel=preprocessing.voxel * 2**level, deformable=architecture.is_deformable(level))
        if architecture.uses_kpconv
        else LCP
        for level in range(len(architecture.widths))
    ]


class Encoder(nn.Module):
    def __init__(self, architecture: Architecture, preprocessing: Preprocessing) -> None:
        super().__init__()
        widths, inputs = architecture.widths, preprocessing.voxel_features
        convolutions = _get_convolutions(architecture, preprocessing)
        has_convolution_stem = architecture.stem == "convolution"
        self.stem = (
            ConvolutionStem(inputs, widths[0], convolutions[0])
            if has_convolution_stem
            else Linear(inputs, widths[0])
        )
        self.encoder = nn.ModuleList(map(ResidualStage, widths, architecture.encoder_blocks, convolutions))
        self.down = nn.ModuleList(map(partial(ResidualBlock, pools=True), widths, widths[1:], convolutions))

    def encode(self, pyramid: Pyramid[Tensor]) -> list[Tensor]:
        """The features of each level, finest first."""
        levels, features = pyramid.levels[: len(self.encoder)], pyramid.voxel_features
        finest = _get_neighbourhoods(levels[0])
        features = self.stem(features) if isinstance(self.stem, Linear) else self.stem(features, finest)
        encoded = [self.encoder[0](features, finest)]
        for index, (fine, coarse) in enumerate(pairwise(levels)):
            across_levels = Neighbourhoods(fine.positions, coarse.positions, coarse.finer_neighbours)
            features = self.down[index](encoded[-1], across_levels)
            encoded.append(self.encoder[index + 1](features, _get_neighbourhoods(coarse)))
        return encoded


class Classifier(Encoder):
    """Each of the coarsest levels scores an object. Each has its own loss, so their errors differ."""

    def __init__(self, architecture: Architecture, preprocessing: Preprocessing, classes: int) -> None:
        super().__init__(architecture, preprocessing)
        self.heads = nn.ModuleList(ObjectHead(width, classes) for width in architecture.widths[::-1][:HEADS])

    def forward(self, pyramid: Pyramid[Tensor]) -> Tensor:
        """(HEADS x objects, classes) logits, in head order, from `build_objects_pyramid`."""
        object_count, scores = len(pyramid.levels[-1].positions), []
        object_indices = torch.arange(object_count, device=pyramid.voxel_features.device)
        encoded = self.encode(pyramid)[::-1]
        for head, features, parent_level in zip(self.heads, encoded, pyramid.levels[::-1], strict=False):
            object_indices = object_indices.index_select(0, parent_level.parent_of_finer)
            scores.append(head(features, object_indices, object_count))
        return torch.cat(scores)


class Network(Encoder):
    def __init__(self, architecture: Architecture, preprocessing: Preprocessing, classes: int) -> None:
        super().__init__(architecture, preprocessing)
        widths, convolutions = architecture.widths, _get_convolutions(architecture, preprocessing)
        self.up = nn.ModuleList(map(Upsample, widths[1:], widths))
        self.decoder = nn.ModuleList(map(ResidualStage, widths, architecture.decoder_blocks, convolutions))
        self.head = PointHead(widths[0], preprocessing.point_features, classes)

    def forward(self, pyramid: Pyramid[Tensor]) -> Tensor:
        """(points, classes) logits."""
        return self.compute_outputs(pyramid)[1]

    def compute_outputs(self, pyramid: Pyramid[Tensor]) -> tuple[Tensor, Tensor]:
        """The finest voxels' features at the head's input, and the points' logits."""
        levels, skips = pyramid.levels, self.encode(pyramid)
        features = skips.pop()
        for index in reversed(range(len(self.up))):
            features = self.up[index](features, skips.pop(), levels[index + 1].parent_of_finer)
            features = self.decoder[index](features, _get_neighbourhoods(levels[index]))
        return features, self.head(features, pyramid.point_features, levels[0].parent_of_finer)


class FusionModule(nn.Module):
    """Two LCP layers on both branches' features give a correction to their scores."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        hidden_width, output_width = 3 * width // 2, -(-3 * width // 4 // LANES) * LANES
        self.first, self.second = LCP(2 * width, hidden_width), LCP(hidden_width, output_width)
        self.scores = nn.Linear(2 * classes + output_width, classes)
        with torch.no_grad():  # start as the mean of the branches
            self.scores.bias.zero_()
            self.scores.weight.zero_()[:, : 2 * classes] = torch.eye(classes).repeat(1, 2) / 2

    def forward(self, features: Tensor, scores: Tensor, finest: Level[Tensor]) -> Tensor:
        neighbourhoods = _get_neighbourhoods(finest)
        fused = self.second(self.first(features, neighbourhoods), neighbourhoods)
        return self.scores(torch.cat([scores, gather(fused, finest.parent_of_finer)], dim=1)).to(scores.dtype)


class Fusion(nn.Module):
    """A colour network and a geometry network on one pyramid. Only the fusion module gets gradients."""

    def __init__(self, architecture: Architecture, preprocessing: Preprocessing, classes: int) -> None:
        super().__init__()
        self.geometry = Network(architecture, replace(preprocessing, colour="none"), classes)
        self.colour = Network(architecture, preprocessing, classes)
        self.fusion = FusionModule(architecture.widths[0], classes)

    def forward(self, pyramid: Pyramid[Tensor]) -> Tensor:
        columns = (slice(None), slice(-COLOUR_FEATURES))
        colourless = Pyramid(pyramid.levels, pyramid.voxel_features[columns], pyramid.point_features[columns])
        with torch.no_grad():
            branches = self.colour.compute_outputs(pyramid), self.geometry.compute_outputs(colourless)
            features, scores = (torch.cat(pair, dim=1) for pair in zip(*branches, strict=True))
        return self.fusion(features, scores, pyramid.levels[0])

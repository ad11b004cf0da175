"""The building blocks of a network: the stem, residual blocks and the heads."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from lcpseg.geometry.simd import LANES
from lcpseg.nn.linear import Linear
from lcpseg.nn.ops import Neighbourhoods, dense, max_pool

OBJECT_DROPOUT = 0.5
HEAD_BLOCK_SIZE = 16384  # points scored at a time on the CPU, so that the hidden layer stays in cache

Convolution = Callable[[int, int], nn.Module]  # creates a layer from its input and output widths


class ConvolutionStem(nn.Module):
    def __init__(self, inputs: int, outputs: int, convolution: Convolution) -> None:
        super().__init__()
        self.padding = -inputs % LANES  # zero channels, up to a width that the fused kernel supports
        self.channels = inputs + self.padding
        self.convolution = convolution(self.channels, outputs)

    def forward(self, features: Tensor, neighbourhoods: Neighbourhoods) -> Tensor:
        return self.convolution(functional.pad(features, (0, self.padding)), neighbourhoods)


class ResidualBlock(nn.Module):
    """A bottleneck around one convolution. With `pools`, the shortcut is max-pooled to the next level."""

    def __init__(self, inputs: int, outputs: int, convolution: Convolution, pools: bool = False) -> None:
        super().__init__()
        self.pools = pools
        self.narrow = Linear(inputs, inputs // 2)
        self.convolution = convolution(inputs // 2, inputs // 2)
        self.widen = Linear(inputs // 2, outputs, gain=0.3)  # starts close to the shortcut alone
        self.project = Linear(inputs, outputs) if inputs != outputs else None

    def forward(self, features: Tensor, neighbourhoods: Neighbourhoods) -> Tensor:
        shortcut = max_pool(features, neighbourhoods.neighbours) if self.pools else features
        if self.project is not None:
            shortcut = self.project(shortcut, relu=False)
        return self.widen(self.convolution(self.narrow(features), neighbourhoods), shortcut)


class ResidualStage(nn.ModuleList):
    """The residual blocks of one level."""

    def __init__(self, width: int, count: int, convolution: Convolution) -> None:
        super().__init__(ResidualBlock(width, width, convolution) for _ in range(count))

    def forward(self, features: Tensor, neighbourhoods: Neighbourhoods) -> Tensor:
        for block in self:
            features = block(features, neighbourhoods)
        return features


class PointHead(nn.Module):
    """Scores each raw point from its voxel's features and its own height and echo within that voxel."""

    def __init__(self, width: int, point_features: int, classes: int) -> None:
        super().__init__()
        self.from_voxel = Linear(width, width)
        self.from_point = nn.Linear(point_features, width)
        self.scores = nn.Linear(width, classes)

    def forward(self, voxel_features: Tensor, point_features: Tensor, voxels: Tensor) -> Tensor:
        voxel_term = self.from_voxel(voxel_features, relu=False)
        class_count = self.scores.out_features
        padding = -class_count % LANES
        weight = functional.pad(self.scores.weight, (0, 0, 0, padding))
        bias = functional.pad(self.scores.bias, (0, padding))
        is_blocked = point_features.is_cpu and not torch.is_grad_enabled()
        block_size = HEAD_BLOCK_SIZE if is_blocked else max(len(voxels), 1)
        blocks = []
        for inputs, rows in zip(point_features.split(block_size), voxels.split(block_size), strict=True):
            hidden = dense(inputs, self.from_point.weight, self.from_point.bias, voxel_term, rows)
            blocks.append(dense(hidden, weight, bias, relu=False)[:, :class_count].contiguous())
        return torch.cat(blocks).to(point_features.dtype)


class ObjectHead(nn.Module):
    """The mean of the scores of each object's points."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.hidden = Linear(width, 2 * width)
        self.scores = nn.Linear(2 * width, classes)

    def forward(self, features: Tensor, object_indices: Tensor, object_count: int) -> Tensor:
        hidden = self.hidden(features).float()
        totals = hidden.new_zeros(object_count, hidden.shape[1]).index_add(0, object_indices, hidden)
        # `bincount` would synchronise with a GPU.
        ones = hidden.new_ones(len(object_indices))
        counts = hidden.new_zeros(object_count).index_add(0, object_indices, ones)
        means = totals / counts[:, None]  # the last layer is linear
        # The norms are frozen, so training runs in eval mode; only the gradient mode identifies it.
        return self.scores(functional.dropout(means, OBJECT_DROPOUT, torch.is_grad_enabled())).float()

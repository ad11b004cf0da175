"""The network's basic operations, each dispatched to its fused kernel where that applies."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lcpseg.geometry.simd import LANES
from lcpseg.nn.cpu.autograd import FusedDense, FusedPool

_fused = True


class Neighbourhoods(NamedTuple):
    positions: Tensor  # (points, 3): where the input features are, in metres
    supports: Tensor  # (supports, 3): where the output features are
    neighbours: Tensor  # (supports, k) int32, into `positions`

    def compute_offsets(self) -> Tensor:
        """(supports, k, 3): from each support to its neighbours."""
        return gather(self.positions, self.neighbours) - self.supports[:, None]


@contextmanager
def plain_torch() -> Iterator[None]:
    """Turn the fused kernels off in every thread, to check or time them against the definition."""
    global _fused
    previous, _fused = _fused, False
    try:
        yield
    finally:
        _fused = previous


def are_fused_kernels_enabled() -> bool:
    return _fused


def can_fuse_on_cpu(features: Tensor, *widths: int) -> bool:
    """Whether the fused kernels apply: `features` is on the CPU and `widths` are multiples of LANES."""
    return _fused and features.is_cpu and all(width % LANES == 0 for width in widths)


def gather(features: Tensor, indices: Tensor) -> Tensor:
    """`features[indices]`, with a faster backward pass than indexing has."""
    return features.index_select(0, indices.flatten()).unflatten(0, indices.shape)


def dense(
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor,
    shortcut: Tensor | None = None,
    shortcut_rows: Tensor | None = None,
    relu: bool = True,
) -> Tensor:
    """relu(inputs @ weight.T + bias + shortcut[shortcut_rows]), with `weight` of shape (out, in)."""
    if can_fuse_on_cpu(inputs, len(weight), inputs.shape[1] if inputs.requires_grad else 0):
        return FusedDense.apply(inputs, weight, bias, shortcut, shortcut_rows, relu)
    outputs = functional.linear(inputs, weight, bias)
    if shortcut is not None:
        outputs = outputs + (shortcut if shortcut_rows is None else gather(shortcut, shortcut_rows))
    return torch.relu(outputs) if relu else outputs


def max_pool(features: Tensor, neighbours: Tensor) -> Tensor:
    """Each channel's maximum over the (supports, k) `neighbours`."""
    if can_fuse_on_cpu(features, features.shape[1]):
        return FusedPool.apply(features, neighbours)
    return gather(features, neighbours).max(dim=1).values

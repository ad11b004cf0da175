"""The baseline of the paper's Table 3: each neighbourhood fills the unit ball, with no distance weights."""

from unittest import mock

import torch

from lcpseg.nn.cpu.autograd import FusedLCP
from lcpseg.nn.lcp import KERNEL_ELEMENTS, LCP
from lcpseg.nn.ops import can_fuse_on_cpu, gather

MIN_RADIUS = 1e-6  # metres; a point with no neighbour but itself has a radius of 0


def use_unit_ball():
    """A context in which every LCP layer of this process is the baseline. Model files do not record it."""
    return mock.patch.object(LCP, "forward", _forward)


def _forward(layer, features, neighbourhoods):
    offsets = neighbourhoods.compute_offsets()  # (supports, k, 3)
    offsets = offsets / offsets.norm(dim=2, keepdim=True).amax(dim=1, keepdim=True).clamp(min=MIN_RADIUS)
    gathered = gather(features, neighbourhoods.neighbours)  # (supports, k, inputs)
    is_fusable = not layer.training and offsets.shape[1] == KERNEL_ELEMENTS
    if is_fusable and can_fuse_on_cpu(features, features.shape[1], len(layer.kernel.weight)):
        return _forward_fused(layer, gathered, offsets)

    first, *later_layers = layer.assignment
    hidden = torch.relu(first(offsets))
    for linear in later_layers:
        pooled = hidden.amax(dim=1, keepdim=True)
        hidden = torch.relu(linear(torch.cat([hidden, pooled.expand_as(hidden)], dim=2)))
    outputs = layer.kernel((hidden.transpose(1, 2) @ gathered).flatten(1))
    return outputs + 0 * layer.window.sum()  # the trainer requires a gradient for every parameter


def _forward_fused(layer, gathered, offsets):
    """The ordinary kernel, on a cloud where each support is at the origin and has its own neighbours."""
    support_count, k, _ = offsets.shape
    neighbour_indices = torch.arange(support_count * k, dtype=torch.int32).view(support_count, k)
    geometry = offsets.flatten(0, 1), offsets.new_zeros(support_count, 3), neighbour_indices
    packed = layer.pack_weights()
    # alpha = beta = 0 gives every neighbour a weight of 1.
    unweighted = torch.cat([packed[:-1], 0 * packed[-1:]])
    return FusedLCP.apply(gathered.flatten(0, 1), unweighted, *layer.kernel.fold_norm(), *geometry, 1.0)

"""Compute the folded and packed weights of all layers at once, to save kernel launches on a GPU."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lcpseg.nn.constants import Constants
from lcpseg.nn.lcp import LCP, pack_parameters
from lcpseg.nn.linear import Linear


def flatten_tensors(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor if tensor.ndim == 1 else tensor.flatten() for tensor in tensors])


def unflatten_tensor(flat: Tensor, templates: Sequence[Tensor]) -> list[Tensor]:
    """Views of `flat` with the shapes of `templates`."""
    chunks = zip(flat.split([template.numel() for template in templates]), templates, strict=True)
    return [chunk if template.ndim == 1 else chunk.view(template.shape) for chunk, template in chunks]


class ConstantBuilder:
    """Builds differentiable values for `cache_constants`. `network` must stay on its current device."""

    def __init__(self, network: nn.Module) -> None:
        device = next(network.parameters()).device
        self.linears = [module for module in network.modules() if isinstance(module, Linear)]
        self.weights: list[Tensor] = [linear.weight for linear in self.linears]
        self.norms: list[Any] = [linear.norm for linear in self.linears]
        row_lengths = torch.cat([torch.full((len(weight),), weight.shape[1]) for weight in self.weights])
        self.row_indices = torch.repeat_interleave(row_lengths).to(device)  # of each weight element

        self.convolutions = [module for module in network.modules() if isinstance(module, LCP)]
        groups = [layer.list_packed_parameters() for layer in self.convolutions]
        self.packed_parameters = [parameter for group in groups for parameter in group]
        if groups:
            # Packing the 1-based element indices gives the permutation, with 0 for the padding.
            sizes = [sum(parameter.numel() for parameter in group) for group in groups]
            indices = torch.arange(1, sum(sizes) + 1).split(sizes)
            packed = map(pack_parameters, map(unflatten_tensor, indices, groups))
            self.packed_indices = torch.stack(list(packed)).to(device)

    def build_constants(self) -> Constants:
        names = ("weight", "bias", "running_mean", "running_var")
        gain, bias, mean, variance = (torch.cat([getattr(norm, key) for norm in self.norms]) for key in names)
        scale = gain * torch.rsqrt(variance + self.norms[0].eps)
        weights = flatten_tensors(self.weights) * scale.index_select(0, self.row_indices)
        biases = (bias - mean * scale).split([weight.shape[0] for weight in self.weights])
        folded = zip(unflatten_tensor(weights, self.weights), biases, strict=True)
        constants: Constants = dict(zip(self.linears, folded, strict=True))
        if self.convolutions:
            elements = functional.pad(flatten_tensors(self.packed_parameters), (1, 0))
            packed = elements.index_select(0, self.packed_indices.flatten()).view(self.packed_indices.shape)
            constants.update(zip(self.convolutions, packed.unbind(), strict=True))
        return constants

"""The LightConvPoint convolution (Boulch, Puy and Marlet, 2020)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from lcpseg.nn.constants import constant
from lcpseg.nn.cpu.autograd import FusedLCP
from lcpseg.nn.linear import Linear
from lcpseg.nn.ops import Neighbourhoods, are_fused_kernels_enabled, can_fuse_on_cpu, gather
from lcpseg.nn.triton_check import find_triton_error

KERNEL_ELEMENTS = 16
RADIUS_MOMENTUM = 0.1


def uses_triton(features: Tensor) -> bool:
    """The first call for a device and dtype compiles the kernels and compares them with torch."""
    return (
        features.is_cuda
        and are_fused_kernels_enabled()
        and features.shape[1] % KERNEL_ELEMENTS == 0
        and find_triton_error(LCP, features.device, features.dtype, torch.is_grad_enabled()) is None
    )


def pack_parameters(parameters: Sequence[Tensor]) -> Tensor:
    """(71, 16) from `LCP.list_packed_parameters()`: each matrix then its bias, and last the window."""
    *layers, window = parameters
    rows = [tensor.T if tensor.ndim == 2 else tensor[None] for tensor in layers]
    return torch.cat([*rows, functional.pad(window, (0, KERNEL_ELEMENTS - 2))[None]])


class LCP(nn.Module):
    """The convolution with its batch norm and ReLU.

    A small network on the neighbours' offsets assigns their features to the kernel's elements. That network
    has biases and no instance norm, so an output depends on its own neighbourhood alone.
    """

    radius: Tensor  # metres: the running mean distance to the farthest neighbour

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        widths = (3, 2 * KERNEL_ELEMENTS, 2 * KERNEL_ELEMENTS)
        self.assignment = nn.ModuleList(nn.Linear(width, KERNEL_ELEMENTS) for width in widths)
        for name, parameter in self.assignment.named_parameters():
            # Small initial biases, or every neighbour gets the same assignment.
            nn.init.normal_(parameter, std=0.1 if name.endswith("bias") else (2 / parameter.shape[1]) ** 0.5)
        self.window = nn.Parameter(torch.ones(2))  # alpha and beta of the distance weights
        self.kernel = Linear(KERNEL_ELEMENTS * inputs, outputs)
        self.register_buffer("radius", torch.ones(()))

    def forward(self, features: Tensor, neighbourhoods: Neighbourhoods) -> Tensor:
        """(points, inputs) to (supports, outputs)."""
        is_fusable = not self.training and neighbourhoods.neighbours.shape[1] == KERNEL_ELEMENTS
        if is_fusable and can_fuse_on_cpu(features, features.shape[1], len(self.kernel.weight)):
            weights = self.pack_weights(), *self.kernel.fold_norm()
            return FusedLCP.apply(features, *weights, *neighbourhoods, self.radius.item())
        aggregate = self.aggregate_with_triton if is_fusable and uses_triton(features) else self.aggregate
        return self.kernel(aggregate(features, neighbourhoods))

    def aggregate(self, features: Tensor, neighbourhoods: Neighbourhoods) -> Tensor:
        """(supports, elements * inputs): the neighbours' features, summed for each kernel element."""
        assignment = self.assign(neighbourhoods).transpose(1, 2)
        return (assignment @ gather(features, neighbourhoods.neighbours)).flatten(1)

    def aggregate_with_triton(self, features: Tensor, neighbourhoods: Neighbourhoods) -> Tensor:
        from lcpseg.nn.triton_lcp import TritonAggregate  # triton is optional

        return TritonAggregate.apply(features, self.pack_weights(), *neighbourhoods, self.radius)

    def assign(self, neighbourhoods: Neighbourhoods) -> Tensor:
        """The (supports, k, elements) assignment matrices, their rows weighted by distance."""
        offsets = neighbourhoods.compute_offsets()
        distances = offsets.norm(dim=2, keepdim=True)
        if self.training:
            self.radius.lerp_(distances.amax(dim=1).mean(), RADIUS_MOMENTUM)
        alpha, beta = self.window.unbind()
        closeness = torch.sigmoid(beta - alpha * (distances / self.radius))
        weights = offsets.shape[1] * closeness / (closeness.sum(dim=1, keepdim=True) + 1e-6)

        first_layer, *later_layers = self.assignment
        hidden = torch.relu(first_layer(offsets / self.radius))
        weights = weights.to(hidden.dtype)  # under autocast, keeps what follows in reduced precision
        for layer in later_layers:
            pooled = (weights * hidden).amax(dim=1, keepdim=True)
            hidden = torch.relu(layer(torch.cat([hidden, pooled.expand_as(hidden)], dim=2)))
        return weights * hidden

    @constant
    def pack_weights(self) -> Tensor:
        """The assignment network as the fused kernels read it."""
        return pack_parameters(self.list_packed_parameters())

    def list_packed_parameters(self) -> list[Tensor]:
        return [*self.assignment.parameters(), self.window]

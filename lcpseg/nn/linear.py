"""Pointwise layers: linear, batch norm, ReLU."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lcpseg.nn.constants import constant
from lcpseg.nn.ops import dense, gather


class Linear(nn.Module):
    """In training mode the norm uses the batch's statistics. Otherwise it is folded into the weights."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) * inputs**-0.5)
        self.norm = nn.BatchNorm1d(outputs)
        nn.init.constant_(self.norm.weight, gain)

    @constant
    def fold_norm(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of the one linear map that equals this layer before its ReLU."""
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        weight = self.weight * scale[:, None]
        if not weight.requires_grad:
            weight = weight.T.contiguous().T  # as the forward kernels read it, which saves them a copy
        return weight, norm.bias - norm.running_mean * scale

    def forward(self, features: Tensor, shortcut: Tensor | None = None, relu: bool = True) -> Tensor:
        if not self.training:
            return dense(features, *self.fold_norm(), shortcut, relu=relu)
        outputs = self.norm(functional.linear(features, self.weight))
        outputs = outputs if shortcut is None else outputs + shortcut
        return torch.relu(outputs) if relu else outputs


class Upsample(nn.Module):
    """A `Linear` on each point's features concatenated with those of its parent in the level above."""

    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.linear = Linear(coarse + fine, fine)

    def forward(self, coarse: Tensor, fine: Tensor, parents: Tensor) -> Tensor:
        if self.training:
            return self.linear(torch.cat([gather(coarse, parents), fine], dim=1))
        # The coarse half of the product is the same for all of a voxel's children, so it is computed once.
        weight, bias = self.linear.fold_norm()
        coarse_weight, fine_weight = weight.split([coarse.shape[1], fine.shape[1]], dim=1)
        coarse_term = dense(coarse, coarse_weight, torch.zeros_like(bias), relu=False)
        return dense(fine, fine_weight, bias, coarse_term, parents)

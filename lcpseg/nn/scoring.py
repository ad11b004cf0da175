"""Run the network on a pyramid, once for each vote."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from lcpseg.geometry.pyramid import Pyramid
from lcpseg.nn.devices import use_reduced_precision


@torch.no_grad()
def compute_summed_scores(network: nn.Module, pyramid: Pyramid[Tensor], votes: int) -> Tensor:
    """(points, classes) float32 logits, summed over `votes` rotations about the z axis."""

    def compute_scores(view: Pyramid[Tensor]) -> Tensor:
        with use_reduced_precision(view.voxel_features.device):
            return network(view)

    score_sum = compute_scores(pyramid)
    for vote in range(1, votes):
        score_sum += compute_scores(rotate_pyramid(pyramid, 2 * math.pi * vote / votes))
    return score_sum


def rotate_pyramid(pyramid: Pyramid[Tensor], angle: float) -> Pyramid[Tensor]:
    """Rotate `pyramid` by `angle` radians about z. Neighbours and voxel features are invariant to that."""
    cos, sin = math.cos(angle), math.sin(angle)

    def rotate_rows(rows: Tensor) -> Tensor:
        x, y, rest = rows[:, :1], rows[:, 1:2], rows[:, 2:]
        return torch.cat([cos * x - sin * y, sin * x + cos * y, rest], dim=1)

    levels = [level._replace(positions=rotate_rows(level.positions)) for level in pyramid.levels]
    return replace(pyramid, levels=levels, point_features=rotate_rows(pyramid.point_features))

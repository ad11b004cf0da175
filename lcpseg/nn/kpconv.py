"""Kernel point convolution, rigid and deformable (Thomas et al., 2019)."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from lcpseg.nn.linear import Linear
from lcpseg.nn.ops import Neighbourhoods, dense, gather

KERNEL_POINTS = 15
PLACEMENT_START_COUNT, PLACEMENT_STEP_COUNT = 12, 1500
# In voxels of the level whose features are read.
RADIUS, DEFORMED_RADIUS, INFLUENCE = 2.5, 5.0, 1.2
OUTER_RADIUS = 0.66 * RADIUS
REPULSION_RANGE = 1.2  # influences
OFFSET_GAIN = 0.1  # under Adam, equivalent to the authors' tenth of the learning rate for offsets

_penalties: ContextVar[list[Tensor] | None] = ContextVar("penalties", default=None)


@contextmanager
def collect_penalties() -> Iterator[list[Tensor]]:
    """Collect the regularising loss of each deformable layer that this thread runs."""
    terms: list[Tensor] = []
    token = _penalties.set(terms)
    try:
        yield terms
    finally:
        _penalties.reset(token)


@cache
def compute_kernel_points() -> np.ndarray:
    """(15, 3): a point at the centre, and the rest, which repel each other, at a mean radius of 1.

    They minimise sum 1 / |xi - xj| + 5 sum |xi|², by gradient descent from several starts.
    """
    points = np.random.default_rng(0).normal(0, 0.3, (PLACEMENT_START_COUNT, KERNEL_POINTS, 3))
    points[:, 0] = 0
    diagonal = np.diag(np.full(KERNEL_POINTS, np.inf))
    for step in range(PLACEMENT_STEP_COUNT):
        differences = points[:, :, None] - points[:, None]
        inverse_distances = 1 / np.sqrt(np.einsum("sijk,sijk->sij", differences, differences) + diagonal)
        gradient = 10 * points - np.einsum("sij,sijk->sik", inverse_distances**3, differences)
        points[:, 1:] -= np.clip(0.02 * 0.9995**step * gradient[:, 1:], -0.05, 0.05)
    best_points = points[np.argmin(inverse_distances.sum(axis=(1, 2)) / 2 + 5 * (points**2).sum(axis=(1, 2)))]
    return np.asarray(best_points / np.linalg.norm(best_points[1:], axis=1).mean())


class KPConv(nn.Module):
    """The convolution with its batch norm and ReLU. Lengths inside are in influences (sigma)."""

    points: Tensor  # (15, 3)

    def __init__(self, inputs: int, outputs: int, voxel: float, deformable: bool = False) -> None:
        super().__init__()
        self.influence = INFLUENCE * voxel  # metres
        angle = 2 * math.pi * torch.rand(()).item()
        cos, sin = math.cos(angle), math.sin(angle)
        rotation = torch.tensor([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        points = OUTER_RADIUS * torch.tensor(compute_kernel_points(), dtype=torch.float32)
        jitter = 0.01 * RADIUS * torch.randn_like(points)
        self.register_buffer("points", (points + jitter) @ rotation / INFLUENCE)
        self.kernel = Linear(KERNEL_POINTS * inputs, outputs)
        # Three offsets per kernel point; padding rows round that up to whole SIMD vectors.
        self.offsets = nn.Linear(KERNEL_POINTS * inputs, 3 * (KERNEL_POINTS + 1)) if deformable else None
        for parameter in self.offsets.parameters() if self.offsets else ():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, neighbourhoods: Neighbourhoods) -> Tensor:
        """(points, inputs) to (supports, outputs)."""
        offsets = neighbourhoods.compute_offsets() / self.influence
        # Padding entries repeat the first neighbour. A large distance gives them zero influence.
        is_padding = neighbourhoods.neighbours == neighbourhoods.neighbours[:, :1]
        is_padding[:, 0] = False
        squared_lengths = offsets.square().sum(dim=2).masked_fill_(is_padding, 1e6)
        gathered = gather(features, neighbourhoods.neighbours)
        distances = _compute_squared_distances(
            self.points.expand(len(offsets), -1, -1), offsets, squared_lengths
        )
        if self.offsets is not None:
            aggregated = _aggregate_features(distances, gathered)
            shifts = dense(aggregated, self.offsets.weight, self.offsets.bias, relu=False)
            shifts = shifts[:, : 3 * KERNEL_POINTS].unflatten(1, (KERNEL_POINTS, 3))
            deformed = self.points + OFFSET_GAIN * shifts
            distances = _compute_squared_distances(deformed, offsets, squared_lengths)
            if (penalties := _penalties.get()) is not None:
                penalties.append(2 * distances.min(dim=2).values.mean() + _compute_repulsion(deformed))
        return self.kernel(_aggregate_features(distances, gathered))


def _compute_squared_distances(points: Tensor, offsets: Tensor, squared_lengths: Tensor) -> Tensor:
    """(supports, 15, k), between each support's kernel points and its neighbours."""
    with torch.autocast(points.device.type, enabled=False):  # the terms nearly cancel
        length_sums = points.square().sum(dim=2, keepdim=True) + squared_lengths[:, None]
        return length_sums.baddbmm_(points, offsets.transpose(1, 2), alpha=-2).clamp(min=1e-8)


def _aggregate_features(squared_distances: Tensor, gathered: Tensor) -> Tensor:
    """(supports, 15 x inputs): the neighbours' features, summed by their linear influence."""
    return ((1 - squared_distances.sqrt()).relu_() @ gathered).flatten(1)


def _compute_repulsion(points: Tensor) -> Tensor:
    detached = points.detach()
    distances = _compute_squared_distances(points, detached, detached.square().sum(dim=2)).sqrt()
    off_diagonal = 1 - torch.eye(KERNEL_POINTS, device=points.device)
    return ((REPULSION_RANGE - distances).relu().square() * off_diagonal).sum(dim=2).mean()

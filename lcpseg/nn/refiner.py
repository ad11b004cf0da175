"""Refine the ground logits of points with an uncertain ground label.

The network sees one point per voxel, but producers separate ground from low plants by a few centimetres.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lcpseg.geometry.clearance import CLEARANCE_FEATURES, describe_clearance
from lcpseg.geometry.jit import kernel

# Thresholds on the margin: the highest ground logit minus the highest other logit.
UNCERTAIN_MARGIN, CONFIDENT_MARGIN = 4.0, 0.85
WIDTH, MAX_DEFICIT = 64, 8.0
# Clearance does not separate water from ground, and the crops of the fit have no simulated noise.
EXEMPT_CLASSES = ("water", "low noise")


class GroundRefiner(nn.Module):
    """Corrects the ground logits of uncertain points from their clearance above the surrounding ground."""

    def __init__(self, classes: int, ground: Sequence[int], voxel: float, exempt: Sequence[int] = ()) -> None:
        """A point whose best class other than `ground` is one of `exempt` is not refined."""
        super().__init__()
        self.is_exempt = np.isin(np.arange(classes), exempt)
        self.is_ground, self.voxel = np.isin(np.arange(classes), ground), voxel
        output_layer = nn.Linear(WIDTH, 1)
        input_layer = nn.Linear(classes + CLEARANCE_FEATURES, WIDTH)
        self.layers = nn.Sequential(input_layer, nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), output_layer)
        for parameter in output_layer.parameters():  # the untrained refiner is the identity
            nn.init.zeros_(parameter)

    def forward(self, logits: Tensor, clearance: Tensor) -> Tensor:
        """(points, classes) logits, refined."""
        deficits = (logits.amax(dim=1, keepdim=True) - logits).clamp(max=MAX_DEFICIT) / (MAX_DEFICIT / 2)
        correction = self.layers(torch.cat([deficits, clearance], dim=1))
        return logits + correction * torch.from_numpy(self.is_ground)

    def select_uncertain(
        self, scores: np.ndarray, points: np.ndarray, votes: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `points` to refine, and their clearance. `scores` are logits summed over `votes`."""
        margins = _compute_margins(scores, self.is_ground)
        rows = np.flatnonzero(np.abs(margins) < UNCERTAIN_MARGIN * votes)
        if self.is_exempt.any():
            rows = rows[~self.is_exempt[np.where(self.is_ground, -np.inf, scores[rows]).argmax(axis=1)]]
        is_confident, is_candidate = margins > CONFIDENT_MARGIN * votes, margins > -UNCERTAIN_MARGIN * votes
        clearance = describe_clearance(points, is_confident, is_candidate, rows, self.voxel)
        is_measured = ~np.isnan(clearance).any(axis=1)
        return rows[is_measured], clearance[is_measured]

    @torch.no_grad()
    def refine(self, scores: np.ndarray, points: np.ndarray, votes: int) -> None:
        """Change one pillar's `scores` in place."""
        rows, clearance = self.select_uncertain(scores, points, votes := int(votes))
        refined = self(torch.from_numpy(scores[rows] / votes), torch.from_numpy(clearance))
        scores[rows] = votes * refined.numpy()


@kernel
def _compute_margins(scores: np.ndarray, is_ground: np.ndarray) -> np.ndarray:
    margins = np.empty(len(scores), np.float32)
    for i in range(len(scores)):
        max_ground = max_other = np.float32(-np.inf)
        for column in range(len(is_ground)):
            if is_ground[column]:
                max_ground = max(max_ground, scores[i, column])
            else:
                max_other = max(max_other, scores[i, column])
        margins[i] = max_ground - max_other
    return margins

"""The interface between the training loop and a task, and the stages of a run."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from lcpseg.geometry.pyramid import Pyramid
from lcpseg.nn.model import Model, ModelSettings
from lcpseg.nn.network import Fusion
from lcpseg.options import PredictOptions
from lcpseg.training.transfer import add_inputs


class TrainingStage(NamedTuple):
    name: str
    end_fraction: float  # of the whole run
    model: Model  # the model or branch that is run and scored
    trained_module: nn.Module  # the submodule whose weights are updated
    is_untrained: bool  # its weights are random, so its norms have yet to be calibrated
    prepare: Callable[[], None] = lambda: None


def plan_stages(model: Model, start: ModelSettings | None) -> list[TrainingStage]:
    """Return the stages that train `model`. `start` is the starting model's settings, if fine-tuning."""
    network = model.network
    if not isinstance(network, Fusion):
        return [TrainingStage("network", 1.0, model, network, start is None)]
    gains_fusion = start is None or start.architecture.network != "fusion"

    def initialise_from_geometry() -> None:
        # Fewer scans have colour, so start from the features that were learned on all scans.
        if gains_fusion:
            add_inputs(network.colour, network.geometry)

    geometry = TrainingStage(
        "geometry", 0.55, model.get_branch(colour=False), network.geometry, start is None
    )
    colour = TrainingStage(
        "colour", 0.85, model.get_branch(colour=True), network.colour, False, initialise_from_geometry
    )
    fusion = TrainingStage("fusion", 1.0, model, network.fusion, gains_fusion)
    if start and gains_fusion and start.classes == model.settings.classes:
        return [colour._replace(end_fraction=2 / 3), fusion]
    return [geometry, colour, fusion]


class TrainingBatch(NamedTuple):
    pyramid: Pyramid[np.ndarray]
    labels: np.ndarray  # for each row of the network's output, as the task's loss reads them
    weights: np.ndarray  # (rows,) float32, summing to about 1
    scans: list[Path]


DrawFunction = Callable[[int, np.random.Generator], TrainingBatch]  # takes the cost budget
LossFunction = Callable[[Tensor, Tensor], Tensor]  # of each row, from the logits and the labels


class ScoreNames(NamedTuple):
    """The display names of a validation score, and its keys in the metrics log."""

    name: str
    mean_name: str
    key: str
    mean_key: str


IOU = ScoreNames("IoU", "mIoU", "iou", "miou")
ACCURACY = ScoreNames("accuracy", "mean accuracy", "accuracy", "mean_accuracy")


class OptimiserConfig(NamedTuple):
    """The optimiser's settings. The defaults suit scans."""

    learning_rate: float = 0.01
    adam_share: float = 0.3  # of the learning rate
    weight_decay: float = 0.03


class TrainingTask(Protocol):
    settings: ModelSettings
    identity: str  # changes with the content of any file
    score_names: ScoreNames
    keeps_best: bool  # keep the weights with the best score, not the last
    optimiser_config: OptimiserConfig

    def describe(self) -> Iterator[str]:
        """Yield lines that describe the dataset and the derived settings."""

    def describe_stage(self, stage: TrainingStage, heading: str) -> Iterator[str]: ...

    def build_sampler(self, stage: TrainingStage) -> DrawFunction: ...

    def build_loss(self, device: torch.device) -> LossFunction: ...

    def score_stage(self, stage: TrainingStage, options: PredictOptions) -> dict[str, float]:
        """Return the score of each class in percent for `stage`; empty without validation data."""

"""Compare a fine-tuned model with the starting model on the held-out points, and keep the better one."""

import statistics
from collections.abc import Collection
from dataclasses import replace

import torch

from lcpseg.nn.model import Model, ModelSettings
from lcpseg.options import PredictOptions
from lcpseg.progress import Progress
from lcpseg.training.dataset import Dataset
from lcpseg.training.inheritance import can_inherit_refiner, find_new_classes
from lcpseg.training.scenes import filter_usable_scans
from lcpseg.training.transfer import inherit_refiner, inherit_weights
from lcpseg.training.validation import score_scans

# From the starting weights (0) to the trained ones (1), in order of preference: 0.5 has most of
# the gain on unseen tiles and little of the variance.
INTERPOLATION_FACTORS = (0.5, 1.0, 0.25)
MIN_SWITCH_GAIN = 1.5  # mIoU points over a preferred factor; less is noise on a few held-out squares

Scores = dict[str, float]


class ModelSelector:
    """`baseline` is the starting model with the classes and inputs of `dataset`, for comparable scores."""

    def __init__(self, start: Model, dataset: Dataset, options: PredictOptions, progress: Progress) -> None:
        self.dataset, self.options, self.progress = dataset, options, progress
        self.baseline = _build_baseline(start, dataset.settings)
        self.new_classes = find_new_classes(dataset.settings.classes, start.settings)
        self.baseline_scores = self._score_model(self.baseline)
        if self.baseline_scores:
            progress.say(f"Starting model: {_format_scores(self.baseline_scores)}")
        else:
            progress.say("No held-out points to score, so the result is not compared with the starting model")

    def select_weights(self, trained: Model) -> Model:
        """The best of `trained` and its interpolations with the baseline, or else the baseline itself."""
        if not self.baseline_scores:
            return trained
        can_interpolate = self.baseline.settings.architecture == trained.settings.architecture
        best, best_scores, best_factor = self.baseline, self.baseline_scores, 0.0
        for factor in INTERPOLATION_FACTORS if can_interpolate else (1.0,):
            candidate = trained if factor == 1 else interpolate_models(self.baseline, trained, factor)
            scores = self._score_model(candidate)
            gain = _average_scores(scores) - _average_scores(best_scores)
            min_gain = 0.0 if best is self.baseline else MIN_SWITCH_GAIN
            if gain >= min_gain and self._retains_inherited_classes(scores):
                best, best_scores, best_factor = candidate, scores, factor
        if best is self.baseline:
            unlearned = f", which never predict {', '.join(self.new_classes)}" if self.new_classes else ""
            self.progress.say(
                f"Training lowered the validation score, so the starting weights are kept{unlearned}. "
                "Label more or train for longer; --holdout 0 without --val skips this comparison"
            )
        elif best_factor < 1:
            self.progress.say(
                f"Interpolated {best_factor:.0%} of the way from the starting weights to the trained ones"
            )
        changes = (
            f"{name} {self.baseline_scores[name]:.1f} -> {iou:.1f}" for name, iou in best_scores.items()
        )
        self.progress.say(
            f"Starting model -> new model: mIoU {_average_scores(self.baseline_scores):.1f} -> "
            f"{_average_scores(best_scores):.1f}: {', '.join(changes)}"
        )
        return best

    def _retains_inherited_classes(self, scores: Scores) -> bool:
        """The baseline scores 0 on a new class, so a gain there must not hide a loss on the others."""
        excluded = self.new_classes
        return _average_scores(scores, excluded) >= _average_scores(self.baseline_scores, excluded)

    def _score_model(self, model: Model) -> Scores:
        """Every model is scored on the same scans: those that the baseline can label."""
        scans = filter_usable_scans(self.dataset.validation, self.baseline)
        if scans:
            model.network.to(self.options.device)
        scores = score_scans(model, scans, self.dataset.label_map.allowed, self.options) if scans else {}
        model.network.cpu()
        return scores


@torch.no_grad()
def interpolate_models(start: Model, end: Model, factor: float) -> Model:
    """A copy of `end` whose network weights are `factor` of the way from those of `start` to its own."""
    with torch.random.fork_rng([]):
        model = replace(Model.build_untrained(end.settings), refiner=end.refiner)
    start_state = start.network.state_dict()
    model.network.load_state_dict(
        {
            name: start_state[name].lerp(tensor.cpu(), factor) if tensor.is_floating_point() else tensor
            for name, tensor in end.network.state_dict().items()
        }
    )
    return model


def _build_baseline(start: Model, settings: ModelSettings) -> Model:
    """Where a fusion module cannot be inherited, only the geometry network is a valid model."""
    is_fusion, was_fusion = (each.architecture.network == "fusion" for each in (settings, start.settings))
    if is_fusion and not (was_fusion and settings.classes == start.settings.classes):
        settings = settings.get_branch(colour=False)
        settings = replace(settings, refine_ground=can_inherit_refiner(settings, start.settings))
    with torch.random.fork_rng([]):
        baseline = Model.build_untrained(settings)
        inherit_weights(baseline, start)
    if baseline.refiner and can_inherit_refiner(settings, start.settings):
        inherit_refiner(baseline, start)
    return baseline


def _average_scores(scores: Scores, excluded: Collection[str] = ()) -> float:
    return statistics.fmean([iou for name, iou in scores.items() if name not in excluded] or [0.0])


def _format_scores(scores: Scores) -> str:
    listed = ", ".join(f"{name} {iou:.1f}" for name, iou in scores.items())
    return f"mIoU {_average_scores(scores):.1f}: {listed}"

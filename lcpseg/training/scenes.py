"""The task of labelling every point of a scan."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from lcpseg.nn.model import Model
from lcpseg.options import PredictOptions
from lcpseg.training.batches import BatchSampler
from lcpseg.training.cache import BLOCK_VOXELS
from lcpseg.training.dataset import Dataset, LabelledScan
from lcpseg.training.recipe import Recipe
from lcpseg.training.replay import REPLAY_SHARE, draw_mixed_batch
from lcpseg.training.task import IOU, DrawFunction, LossFunction, OptimiserConfig, TrainingStage
from lcpseg.training.validation import score_scans

REPLAY_BALANCE = 0.6  # `Recipe.balance` in replay, whose classes are rare in their scenes


def compute_partial_label_loss(logits: Tensor, allowed: Tensor) -> Tensor:
    """Return, per point, the negative log of the probability summed over its `allowed` classes."""
    logits = logits.T.contiguous()  # reductions along a short last axis are slow
    return logits.logsumexp(dim=0) - logits.masked_fill(~allowed.T, -1e30).logsumexp(dim=0)


class SceneTask:
    score_names, keeps_best, optimiser_config = IOU, True, OptimiserConfig()

    def __init__(self, dataset: Dataset, recipe: Recipe, replay: Sequence[LabelledScan] = ()) -> None:
        self.dataset, self.recipe, self.replay = dataset, recipe, list(replay)
        self.settings, self.identity = dataset.settings, dataset.identity

    def describe(self) -> Iterator[str]:
        return _describe_dataset(self.dataset)

    def describe_stage(self, stage: TrainingStage, heading: str) -> Iterator[str]:
        scan_count = len(filter_usable_scans(self.dataset.training, stage.model))
        scan_text = (
            f"the {scan_count} scan{'s' if scan_count > 1 else ''} with colour"
            if stage.model.needs_colour
            else "all scans"
        )
        yield f"{heading}, {stage.name}: training on {scan_text}"
        if self.dataset.validation and not filter_usable_scans(self.dataset.validation, stage.model):
            yield "No validation scan has colour, so this stage keeps its last weights"

    def build_sampler(self, stage: TrainingStage) -> DrawFunction:
        scans = filter_usable_scans(self.dataset.training, stage.model)
        label_map, settings = self.dataset.label_map, stage.model.settings
        draw = BatchSampler(scans, label_map, settings, self.recipe).draw
        if not (replay := filter_usable_scans(self.replay, stage.model)):
            return draw
        sampler = BatchSampler(
            replay, label_map, settings, replace(self.recipe, balance=REPLAY_BALANCE, sites={})
        )
        return partial(draw_mixed_batch, draw, sampler.draw, self.recipe.replay or REPLAY_SHARE)

    def build_loss(self, device: torch.device) -> LossFunction:
        allowed = torch.from_numpy(self.dataset.label_map.allowed).to(device)
        return lambda logits, labels: compute_partial_label_loss(
            logits, allowed.index_select(0, labels.int())
        )

    def score_stage(self, stage: TrainingStage, options: PredictOptions) -> dict[str, float]:
        scans = filter_usable_scans(self.dataset.validation, stage.model)
        return score_scans(stage.model, scans, self.dataset.label_map.allowed, options)


def filter_usable_scans(scans: list[LabelledScan], model: Model) -> list[LabelledScan]:
    return [scan for scan in scans if scan.has_colour or not model.needs_colour]


def _describe_dataset(dataset: Dataset) -> Iterator[str]:
    yield from _describe_labels(dataset)
    preprocessing, scans = dataset.settings.preprocessing, dataset.training
    inputs = ["geometry", "returns", *(field.name for field in preprocessing.fields)]
    inputs += [name for name in ("regions", "intensity") if getattr(preprocessing, name)]
    if preprocessing.colour != "none":
        use = "colour with dropout" if preprocessing.colour == "optional" else "colour"
        inputs.append(f"{use} (in {sum(scan.has_colour for scan in scans)} of {len(scans)} scans)")
    yield f"Inputs: {', '.join(inputs)}"
    pillar = dataset.settings.pillar
    yield f"Voxel: {preprocessing.voxel:g} m; pillar: {pillar:g} m; sampling: {preprocessing.sampling}"
    if area_count := sum(len(scan.held_out) for scan in dataset.validation):
        yield f"Held out for validation: {area_count} x {BLOCK_VOXELS * preprocessing.voxel:g} m squares"
    elif dataset.validation:
        yield f"Validation scans: {len(dataset.validation)}"
    else:
        yield "Validation: none, so the last weights are kept"


def _describe_labels(dataset: Dataset) -> Iterator[str]:
    classes, counts, weights = dataset.settings.classes, dataset.label_map.counts, dataset.label_map.weights
    sites = {scan.site for scan in dataset.training}
    yield f"Scans: {len(dataset.training)}; sites: {len(sites)}; points: {counts.sum():,}"
    yield "Classes:"
    width = max(map(len, classes.values()))
    for label, (code, name) in enumerate(classes.items(), 1):
        yield f"  {code:3} {name:{width}} {counts[label]:13,} points, weight {weights[label]:.1f}"
    if renumbered := dataset.label_map.renumbered:
        changes = ", ".join(f"{old} as {new}" for old, new in renumbered.items())
        yield f"A model writes codes from 0 to 255, so it will write {changes}"
    if partial_count := counts[1 + len(classes) :].sum():
        yield f"Partly labelled: {partial_count:,} points"
    if unused := dataset.label_map.unused_codes:
        codes = ", ".join(map(str, unused))
        yield f"Unlabelled: {counts[0]:,} points with code {codes}; --class can make one a class"

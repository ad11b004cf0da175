"""Fit a model's ground refiner to the errors of its trained network."""

import statistics
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lcpseg.nn.model import Model
from lcpseg.nn.scoring import compute_summed_scores
from lcpseg.options import PredictOptions
from lcpseg.progress import Progress
from lcpseg.threads import limit_kernel_threads, prefetch_map
from lcpseg.training.augment import add_survey_errors
from lcpseg.training.batches import BatchSampler
from lcpseg.training.labels import UNLABELLED
from lcpseg.training.optimisation import compute_rate_factor
from lcpseg.training.scenes import SceneTask, compute_partial_label_loss, filter_usable_scans
from lcpseg.training.validation import score_scans

CROP_COUNT, CROP_POINTS = 1200, 8000  # each crop is subsampled to CROP_POINTS, so that crops weigh equally
DEGRADED_SHARE, DEGRADED_ERROR_FACTOR = 0.2, 3.0  # of crops; times the errors of ordinary training
ROUNDED_SHARE, ROUNDING = 0.04, (0.1, 0.5)  # of crops; voxels
STEP_COUNT, STEP_POINTS, LEARNING_RATE = 8000, 1024, 0.005


def fit_refiner(model: Model, task: SceneTask, threads: int, progress: Progress) -> Model:
    """Return `model` with a fitted refiner, unless the inherited one, or none, validates higher."""
    assert model.refiner
    without_refiner = replace(model, settings=replace(model.settings, refine_ground=False), refiner=None)
    is_inherited = any(parameter.any() for parameter in model.refiner.layers[-1].parameters())
    fallback = model if is_inherited else without_refiner
    if is_inherited:
        with torch.random.fork_rng([]):
            torch.manual_seed(task.recipe.seed)
            model = replace(model, refiner=Model.build_untrained(model.settings).refiner)
    _fit_parameters(model, task, threads, progress)
    options = PredictOptions(device="cpu", threads=threads)
    scans = filter_usable_scans(task.dataset.validation, model)
    scores = [score_scans(each, scans, task.dataset.label_map.allowed, options) for each in (model, fallback)]
    if not scores[0]:
        return model
    fitted_miou, fallback_miou = (statistics.fmean(each.values()) for each in scores)
    outcome = "kept" if fitted_miou >= fallback_miou else "left out"
    alternative = "with the starting model's" if is_inherited else "without"
    progress.say(
        f"Validation mIoU is {fitted_miou:.2f} with the refiner and {fallback_miou:.2f} {alternative}, "
        f"so it is {outcome}"
    )
    return model if fitted_miou >= fallback_miou else fallback


def _fit_parameters(model: Model, task: SceneTask, threads: int, progress: Progress) -> None:
    """Train `model.refiner` on the CPU. Crops are not stretched, which would blur the class boundary."""
    refiner, voxel = model.refiner, model.settings.preprocessing.voxel
    assert refiner
    dataset, recipe = task.dataset, task.recipe
    sampler = BatchSampler(
        filter_usable_scans(dataset.training, model), dataset.label_map, model.settings, recipe
    )

    def draw_examples(crop_index: int) -> tuple[Tensor, ...]:
        rng = np.random.default_rng([recipe.seed, crop_index])
        with limit_kernel_threads(1):
            crop = sampler.draw_unaugmented_crop(rng)
            crop = crop._replace(points=_degrade_points(crop.points, voxel, rng))
            pyramid = sampler.build_crop_pyramid(crop, rng)
            scores = compute_summed_scores(model.network, pyramid.map(torch.from_numpy), 1).numpy()
        rows, clearance = refiner.select_uncertain(scores, crop.points)
        is_sampled = (crop.labels[rows] != UNLABELLED) & (rng.random(len(rows)) < CROP_POINTS / len(scores))
        allowed = dataset.label_map.allowed[crop.labels[rows[is_sampled]]]
        return tuple(map(torch.from_numpy, (scores[rows[is_sampled]], clearance[is_sampled], allowed)))

    examples = []
    with (
        progress.stage("Refining", CROP_COUNT, "crops") as advance,
        closing(prefetch_map(draw_examples, range(CROP_COUNT), threads)) as crops,
    ):
        for crop_examples in crops:
            examples.append(crop_examples)
            advance(1)
    logits, clearance, allowed = map(torch.cat, zip(*examples, strict=True))
    progress.say(f"Ground refiner: {len(logits):,} ambiguous points")
    optimiser, rng = torch.optim.AdamW(refiner.parameters()), np.random.default_rng(recipe.seed)
    for step in range(STEP_COUNT if len(logits) else 0):
        rows = torch.from_numpy(rng.integers(len(logits), size=STEP_POINTS))
        optimiser.zero_grad()
        compute_partial_label_loss(refiner(logits[rows], clearance[rows]), allowed[rows]).mean().backward()
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * compute_rate_factor(step / STEP_COUNT)
        optimiser.step()


def _degrade_points(points: np.ndarray, voxel: float, rng: np.random.Generator) -> np.ndarray:
    """Add survey errors to `points`, or the refiner would mistake them for low vegetation."""
    if rng.random() < DEGRADED_SHARE:
        points = add_survey_errors(points, DEGRADED_ERROR_FACTOR * voxel, rng)
    if rng.random() < ROUNDED_SHARE:
        step = rng.uniform(*ROUNDING) * voxel
        points[:, 2] = np.round(points[:, 2] / step) * step
    return points

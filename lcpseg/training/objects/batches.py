"""Draw batches of randomly augmented objects."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lcpseg.geometry.objects import NormalisedObject, build_objects_pyramid
from lcpseg.geometry.pyramid import select_points
from lcpseg.nn.model import ModelSettings
from lcpseg.nn.network import HEADS
from lcpseg.objects.parts import IGNORED_PART
from lcpseg.training.objects.examples import ObjectExample
from lcpseg.training.task import TrainingBatch

OBJECT_COST = {"shape": 3_125, "parts": 8_000}  # in the units of `batches.LEVEL_COST`
MIN_OBJECTS = 4
MAX_DROPOUT = 0.3  # of the points, except for posed objects, which are evenly sampled
MAX_LOG_STRETCH, MAX_LOG_SCALE = 0.3, 0.1
MAX_SHIFT = 0.1  # radii of the object
AXIS_SWAP_SHARE = 0.1  # of views; either axis of a nearly square footprint may be its principal axis


class ObjectSampler:
    def __init__(self, examples: Sequence[ObjectExample], settings: ModelSettings, balance: float) -> None:
        self.examples, self.settings = examples, settings
        counts = Counter(example.group for example in examples)
        balanced = np.array([1 / (counts[example.group] * len(counts)) for example in examples])
        self.probabilities = (1 - balance) / len(examples) + balance * balanced
        self.class_indices = {name: index for index, name in settings.classes.items()}
        # Indexed by part code. The extra last entry maps IGNORED_PART (-1) to itself.
        self.part_indices = {name: np.full(257, IGNORED_PART, np.int16) for name in settings.categories}
        for index, (category, code) in enumerate(settings.parts):
            self.part_indices[category][code] = index

    def draw(self, cost: int, rng: np.random.Generator) -> TrainingBatch:
        """Draw equally weighted objects for about `cost`. A label indexes the network's outputs."""
        count = max(MIN_OBJECTS, cost // OBJECT_COST[self.settings.task])
        chosen = [
            self.examples[index] for index in rng.choice(len(self.examples), count, p=self.probabilities)
        ]
        posed = self.settings.posed
        kept_masks = [
            rng.random(len(example.normalised.points)) >= rng.uniform(0, 0 if posed else MAX_DROPOUT)
            for example in chosen
        ]
        for is_kept in kept_masks:
            is_kept[0] = True
        views = [
            augment_object(example.normalised, posed, rng)[is_kept]
            for example, is_kept in zip(chosen, kept_masks, strict=True)
        ]
        radii = [
            example.normalised.radius * np.exp(rng.uniform(-MAX_LOG_SCALE, MAX_LOG_SCALE))
            for example in chosen
        ]
        pyramid = build_objects_pyramid(views, radii, self.settings.preprocessing, rng)
        paths = [example.path for example in chosen]
        if self.settings.task == "shape":
            labels = np.tile([self.class_indices[example.group] for example in chosen], HEADS)
            return TrainingBatch(pyramid, labels, np.full(len(labels), 1 / len(labels), np.float32), paths)
        indices = [
            self.part_indices[example.group][example.codes[is_kept]]
            for example, is_kept in zip(chosen, kept_masks, strict=True)
        ]
        labelled_counts = np.array(
            [np.count_nonzero(object_indices != IGNORED_PART) for object_indices in indices]
        )
        labels = np.concatenate(indices)
        weights = np.repeat(1 / (count * labelled_counts.clip(1)), labelled_counts).astype(np.float32)
        labelled_rows = np.flatnonzero(labels != IGNORED_PART)
        return TrainingBatch(
            select_points(pyramid, labelled_rows), labels[labelled_rows].astype(np.int64), weights, paths
        )


def augment_object(normalised: NormalisedObject, posed: bool, rng: np.random.Generator) -> np.ndarray:
    """Return the points of `normalised`, mirrored, stretched and translated."""
    points = normalised.get_view(posed, int(rng.integers(4)))
    if not posed and rng.random() < AXIS_SWAP_SHARE:
        points = points[:, [1, 0, 2]]
    points = points * np.exp(rng.uniform(-MAX_LOG_STRETCH, MAX_LOG_STRETCH, 3))
    radius = max(np.linalg.norm(points, axis=1).max(), 0.5)
    scale = np.exp(rng.uniform(-MAX_LOG_SCALE, MAX_LOG_SCALE)) / radius
    return np.asarray(scale * points + rng.uniform(-MAX_SHIFT, MAX_SHIFT, 3), np.float32)

"""The training tasks of classifying a whole object, and of labelling its parts."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lcpseg.errors import SettingsError, TrainingError
from lcpseg.evaluation.metrics import compute_group_means, compute_part_iou
from lcpseg.nn.model import ModelSettings
from lcpseg.objects.files import ObjectFile, find_objects, map_files
from lcpseg.objects.parts import IGNORED_PART
from lcpseg.objects.voting import LABEL_SMOOTHING, ObjectClassifier, validate_scale
from lcpseg.options import PredictOptions
from lcpseg.progress import Progress, format_first_and_count
from lcpseg.training.cache import compute_digest
from lcpseg.training.objects.batches import ObjectSampler
from lcpseg.training.objects.examples import ObjectExample, assign_groups, read_example
from lcpseg.training.objects.settings import derive_object_settings, validate_object_recipe
from lcpseg.training.recipe import Recipe
from lcpseg.training.task import ACCURACY, IOU, DrawFunction, LossFunction, OptimiserConfig, TrainingStage

MAX_HELD_OUT = 25  # objects of a class
VALIDATION_VOTES = 2


class ObjectTask:
    keeps_best = False  # a few hundred objects give too noisy a score to select weights
    # Each object is drawn many times, so the weight decay is higher.
    optimiser_config = OptimiserConfig(learning_rate=0.02, adam_share=0.1, weight_decay=0.1)

    def __init__(
        self,
        training: list[ObjectExample],
        validation: list[ObjectExample],
        settings: ModelSettings,
        recipe: Recipe,
    ) -> None:
        self.training, self.validation, self.settings, self.recipe = training, validation, settings, recipe
        self.score_names = ACCURACY if settings.task == "shape" else IOU
        self.identity = compute_digest(
            [(example.group, _hash_example(example)) for example in training + validation]
        )

    def describe(self) -> Iterator[str]:
        counts = Counter(example.group for example in self.training)
        yield f"Objects: {len(self.training):,}, and {len(self.validation):,} for validation"
        yield "Categories:" if self.settings.parts else "Classes:"
        for name, count in sorted(counts.items()):
            codes = ", ".join(map(str, self.settings.get_part_codes(name)))
            yield f"  {name:{max(map(len, counts))}} {count:6,} objects" + (
                f", parts {codes}" if codes else ""
            )
        has_size_input = self.settings.preprocessing.fields
        yield (
            "Inputs: shape and size"
            if has_size_input
            else "Inputs: shape alone, as the objects are of one size"
        )
        yield "Heading: unchanged, since the objects are posed" if self.settings.posed else "Heading: any"

    def describe_stage(self, stage: TrainingStage, heading: str) -> Iterator[str]:
        yield from ()

    def build_sampler(self, stage: TrainingStage) -> DrawFunction:
        return ObjectSampler(self.training, self.settings, self.recipe.balance).draw

    def build_loss(self, device: torch.device) -> LossFunction:
        if self.settings.task == "shape":
            return lambda logits, labels: functional.cross_entropy(
                logits, labels, reduction="none", label_smoothing=LABEL_SMOOTHING
            )
        categories = np.array([part.category for part in self.settings.parts])
        is_other_category = torch.from_numpy(categories[:, None] != categories).to(device)

        def compute_category_loss(logits: Tensor, labels: Tensor) -> Tensor:
            category_logits = logits.masked_fill(is_other_category.index_select(0, labels), -1e30)
            return functional.cross_entropy(category_logits, labels, reduction="none")

        return compute_category_loss

    def score_stage(self, stage: TrainingStage, options: PredictOptions) -> dict[str, float]:
        classifier = ObjectClassifier(stage.model, VALIDATION_VOTES, options.device)

        def score_example(example: ObjectExample) -> float:
            if self.settings.task == "shape":
                return classifier.compute_accuracy(example.normalised, example.group)
            is_labelled, part_codes = (
                example.codes != IGNORED_PART,
                self.settings.get_part_codes(example.group),
            )
            predicted = classifier.predict_parts(example.normalised, example.group)
            return compute_part_iou(example.codes[is_labelled], predicted[is_labelled], part_codes)

        return compute_group_means((example.group, score_example(example)) for example in self.validation)


def prepare_objects(
    inputs: Sequence[Path],
    validation: Path | None,
    recipe: Recipe,
    start: ModelSettings | None,
    threads: int,
    progress: Progress,
) -> ObjectTask:
    validate_object_recipe(recipe)
    task = str(recipe.task)

    def read_examples(files: list[ObjectFile]) -> list[ObjectExample]:
        read_file = partial(
            read_example, task=task, labels=recipe.labels, ignore=recipe.ignore, reading=recipe.reading
        )
        found = list(map_files(read_file, files, threads, progress))
        if unlabelled_paths := {
            example.path for example in found if len(example.codes) and (example.codes == IGNORED_PART).all()
        }:
            progress.say(f"{format_first_and_count(sorted(unlabelled_paths))}: left out, having no labels")
        return [example for example in found if example.path not in unlabelled_paths]

    validation_files = find_objects([validation], "score", progress) if validation else []
    validation_paths = {file.canonical_path for file in validation_files}
    files = [
        file
        for file in find_objects(inputs, "train", progress)
        if file.canonical_path not in validation_paths
    ]
    files = assign_groups(files, task, None, progress)
    names = {str(file.group) for file in files}
    validation_examples = read_examples(
        assign_groups(validation_files, task, names.pop() if len(names) == 1 else None, progress)
    )
    if validation and not validation_examples:
        raise TrainingError(f"{validation}: holds no labelled objects; label them or drop --val")
    validation_hashes = set(map(_hash_example, validation_examples))  # copies, too, are never trained on
    examples = [
        example for example in read_examples(files) if _hash_example(example) not in validation_hashes
    ]
    if not examples and validation_examples:
        raise SettingsError("--val holds every training object; give it others, or drop it to hold some out")
    if not examples:
        raise TrainingError(f"{', '.join(map(str, inputs))}: holds no labelled objects; check the path")
    settings = derive_object_settings(recipe, examples, start, all(file.synset for file in files))
    groups = {example.group for example in examples}
    if unknown := next((example for example in validation_examples if example.group not in groups), None):
        raise TrainingError(f"{unknown.path}: no training directory is named {unknown.group!r}; rename one")
    for example in validation_examples:
        validate_scale(example.normalised, settings, example.path)
    if not validation:
        examples, validation_examples = _hold_out(examples, recipe)
    return ObjectTask(examples, validation_examples, settings, recipe)


def _hash_example(example: ObjectExample) -> str:
    normalised = example.normalised
    return hashlib.sha256(
        normalised.points.tobytes() + example.codes.tobytes() + repr(normalised.radius).encode()
    ).hexdigest()


def _hold_out(
    examples: list[ObjectExample], recipe: Recipe
) -> tuple[list[ObjectExample], list[ObjectExample]]:
    """Split `examples` into training and validation. Each group's held-out count is rounded down."""
    groups, rng = defaultdict(list), np.random.default_rng(recipe.seed)
    for index in rng.permutation(len(examples)):
        groups[examples[index].group].append(examples[index])
    training, held_out = list[ObjectExample](), list[ObjectExample]()
    for group_examples in groups.values():
        count = min(int(recipe.holdout * len(group_examples)), MAX_HELD_OUT)
        training, held_out = training + group_examples[count:], held_out + group_examples[:count]
    return training, held_out

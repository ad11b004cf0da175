"""Score a shape or parts model on objects with ground truth."""

import statistics
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from lcpseg.choices import OBJECT_VOTES
from lcpseg.errors import ScanError
from lcpseg.evaluation.metrics import compute_group_means, compute_part_iou
from lcpseg.files import Paths, to_paths
from lcpseg.io import ReadOptions, open_scan
from lcpseg.nn.model import Model, load_model
from lcpseg.objects.files import ObjectFile, find_objects, map_files, stack_coordinates, validate_point_count
from lcpseg.objects.parts import IGNORED_PART, read_parts
from lcpseg.objects.voting import ObjectClassifier
from lcpseg.progress import SILENT, Progress


@dataclass(frozen=True)
class ObjectScores:
    """Scores are in percent."""

    measure: str  # "accuracy" for shapes, "mIoU" for parts
    class_mean: float
    instance_mean: float
    classes: dict[str, float]  # by class or category
    objects: dict[str, int]


def score_objects(
    inputs: Paths,
    model: Model | str | Path,
    *,
    category: str | None = None,
    labels: str | None = None,
    ignore: Collection[int] = (),
    votes: int = OBJECT_VOTES,
    reading: ReadOptions | None = None,
    device: str | None = None,
    threads: int | None = None,
    progress: Progress = SILENT,
) -> ObjectScores:
    """Score `model` on `inputs`, laid out for training. An invalid file raises, to avoid a biased mean."""
    classifier = ObjectClassifier(model if isinstance(model, Model) else load_model(model), votes, device)
    classifier.validate_category(category)
    settings, reading = classifier.settings, reading or ReadOptions()

    def score_shape(file: ObjectFile) -> tuple[str, float]:
        if not (truth := file.find_directory_name(settings.classes.values())):
            raise ScanError(f"{file.path}: is in no directory named after a class; move it into one")
        validate_point_count(scan := open_scan(file.path, reading))
        prepared_object = classifier.prepare_object(stack_coordinates(file, scan.read_chunks()), file.path)
        return truth, classifier.compute_accuracy(prepared_object, truth)

    def score_parts(file: ObjectFile) -> tuple[str, float]:
        file_category = category or classifier.infer_category(file)
        xyz, truth = read_parts(file, labels, ignore, reading)
        is_labelled, codes = truth != IGNORED_PART, settings.get_part_codes(file_category)
        if not set(truth[is_labelled].tolist()) & set(codes):
            raise ScanError(f"{file.path}: has no part of {file_category!r}; label it, or pass --labels")
        predicted = classifier.predict_all_parts(
            xyz, classifier.prepare_object(xyz, file.path), file_category
        )
        return file_category, compute_part_iou(truth[is_labelled], predicted[is_labelled], codes)

    files = find_objects(to_paths(inputs), "score", progress)
    if not files:
        raise ScanError("there are no objects to score; give a directory of them")
    measure, score_file = ("accuracy", score_shape) if settings.task == "shape" else ("mIoU", score_parts)
    scores = list(map_files(score_file, files, threads, progress))
    classes, instance_mean = compute_group_means(scores), statistics.fmean(value for _, value in scores)
    counts = dict(sorted(Counter(group for group, _ in scores).items()))
    return ObjectScores(measure, statistics.fmean(classes.values()), instance_mean, classes, counts)

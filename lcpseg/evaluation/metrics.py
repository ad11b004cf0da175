"""Confusion matrices, IoU, precision and recall of predicted class codes against true ones."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lcpseg.classes import name_codes

PairCounts = Mapping[tuple[int, int], int]  # point counts, by true code and predicted code


@dataclass(frozen=True)
class ClassScore:
    """Scores are in percent. A class that the truth lacks has no IoU or recall."""

    name: str
    true_points: int
    predicted_points: int
    iou: float | None
    precision: float | None  # None if the class was never predicted
    recall: float | None


@dataclass(frozen=True)
class SegmentationScores:
    points: int  # the number of scored points
    accuracy: float
    miou: float  # the mean over the classes that the truth has
    classes: dict[int, ClassScore]  # sorted by code
    confusion: list[list[int]]  # rows are true classes and columns predicted ones, ordered as `classes`


def compute_scores(pair_counts: PairCounts, names: Mapping[int, str]) -> SegmentationScores:
    """Score `pair_counts`, which must count at least one point. `names` maps codes to class names."""
    names = name_codes({code for pair in pair_counts for code in pair}, names)
    confusion = np.array([[pair_counts.get((row, column), 0) for column in names] for row in names], np.int64)
    iou = compute_class_iou(confusion, np.eye(len(names), dtype=bool))
    classes = {}
    for index, (code, name) in enumerate(names.items()):
        correct_count = int(confusion[index, index])
        true_count, predicted_count = int(confusion[index].sum()), int(confusion[:, index].sum())
        precision = 100 * correct_count / predicted_count if predicted_count else None
        class_iou, recall = (
            (float(iou[index]), 100 * correct_count / true_count) if true_count else (None, None)
        )
        classes[code] = ClassScore(name, true_count, predicted_count, class_iou, precision, recall)
    point_count = int(confusion.sum())
    accuracy = 100 * int(confusion.trace()) / point_count
    return SegmentationScores(point_count, accuracy, float(np.nanmean(iou)), classes, confusion.tolist())


def find_unique_codes(codes: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return the sorted unique values of `codes`, and each element's index among them."""
    if codes.dtype != np.uint8:
        unique_codes, indices = np.unique(codes, return_inverse=True)
        return unique_codes.tolist(), indices
    is_present = np.bincount(codes, minlength=256) > 0  # ten times as fast as sorting
    return np.flatnonzero(is_present).tolist(), (np.cumsum(is_present) - 1).astype(np.uint8)[codes]


def count_pairs(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the (256, 256) confusion matrix, with rows for `truth` and columns for `predicted`."""
    return np.bincount(truth.astype(np.int64) * 256 + predicted, minlength=256 * 256).reshape(256, 256)


def compute_class_iou(counts: np.ndarray, allowed: np.ndarray, min_points: int = 1) -> np.ndarray:
    """Return the IoU of each class in percent; NaN for a class with fewer than `min_points` exact labels.

    `counts` is (true codes, classes), and `allowed` marks the classes that each true code may be. A partial
    label counts only against a prediction outside its set; a code that allows no class is unlabelled.
    """
    allowed_counts = allowed.sum(axis=1, keepdims=True)
    is_exact = allowed & (allowed_counts == 1)
    true_positives = (counts * is_exact).sum(axis=0)
    support = (counts.sum(axis=1, keepdims=True) * is_exact).sum(axis=0)
    false_positives = (counts * (~allowed & (allowed_counts > 0))).sum(axis=0)
    iou = 100 * true_positives / np.maximum(support + false_positives, 1)
    return np.where(support >= min_points, iou, np.nan)


def compute_part_iou(truth: np.ndarray, predicted: np.ndarray, codes: Sequence[int]) -> float:
    """Return one object's mean IoU over the part `codes`, in percent. A part that both lack scores 100."""
    counts = count_pairs(truth, predicted)
    intersections = counts.diagonal()[codes]
    unions = counts.sum(axis=0)[codes] + counts.sum(axis=1)[codes] - intersections
    return float(100 * np.where(unions > 0, intersections / np.maximum(unions, 1), 1).mean())


def compute_group_means(scores: Iterable[tuple[str, float]]) -> dict[str, float]:
    groups = defaultdict(list)
    for group, score in scores:
        groups[group].append(score)
    return {group: statistics.fmean(groups[group]) for group in sorted(groups)}

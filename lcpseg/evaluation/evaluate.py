"""Score labelled scans against the ground truth."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lcpseg.errors import ScanError
from lcpseg.evaluation.comparison import ScanComparison, create_code_readers
from lcpseg.evaluation.labels import find_class_names, open_uncached, read_predict_options
from lcpseg.evaluation.metrics import SegmentationScores, compute_scores, count_pairs, find_unique_codes
from lcpseg.evaluation.pairing import pair_scans
from lcpseg.evaluation.recoding import CodeMapper, EvaluateOptions, decide_vegetation_merge
from lcpseg.io import ReadOptions
from lcpseg.progress import SILENT, Progress, format_first_and_count


@dataclass(frozen=True)
class FileScores:
    predicted: Path
    truth: Path
    scores: SegmentationScores | None  # None if the truth labels none of its points


@dataclass(frozen=True)
class Evaluation(SegmentationScores):
    """The scores over the points of all files."""

    ignored: int  # the number of points without a true label
    vegetation_merged: bool  # 3 and 4 were counted as 5
    notes: list[str]  # warnings about the scores
    files: list[FileScores]


def evaluate(
    predicted: str | Path,
    truth: str | Path,
    options: EvaluateOptions | None = None,
    *,
    field: str | None = None,
    model: str | Path | None = None,
    reading: ReadOptions | None = None,
    progress: Progress = SILENT,
) -> Evaluation:
    """Score `predicted` against `truth`, point by point. Each is a scan or a directory of scans.

    `field` holds the predicted labels, and `model` names the classes. Raises ScanError if any true scan
    lacks a prediction with the same points, since a partial score could be mistaken for a complete one.
    """
    options = options or EvaluateOptions()
    pairs, unpaired_paths = pair_scans(Path(predicted), Path(truth))
    comparisons = [
        ScanComparison(open_uncached(path, reading), open_uncached(true_path, reading), field, options)
        for path, true_path in pairs.items()
    ]
    first_comparison = comparisons[0]
    names = find_class_names(first_comparison.predicted, first_comparison.field, model)
    names = names or find_class_names(first_comparison.truth, first_comparison.truth_field)
    file_counts = list(_count_code_pairs(comparisons, progress))
    total_counts = sum(file_counts, Counter())

    should_merge, notes = decide_vegetation_merge(options, total_counts, file_counts, names)
    mapper = CodeMapper(options, should_merge)
    if not (scored_counts := mapper.map_counts(total_counts)):
        raise ScanError(f"{truth}: has no labelled points; give the prediction first, or check --truth-field")
    total_scores = compute_scores(scored_counts, names)
    files = [
        FileScores(*pair, compute_scores(counts, names) if counts else None)
        for pair, counts in zip(pairs.items(), map(mapper.map_counts, file_counts), strict=True)
    ]
    notes += _list_warnings(total_scores, first_comparison)
    if unpaired_paths:
        notes.append(f"{format_first_and_count(unpaired_paths)}: no truth, so not scored.")
    ignored_count = total_counts.total() - total_scores.points
    return Evaluation(
        **vars(total_scores), ignored=ignored_count, vegetation_merged=should_merge, notes=notes, files=files
    )


def _count_code_pairs(
    comparisons: list[ScanComparison], progress: Progress
) -> Iterator[Counter[tuple[int, int]]]:
    """Yield the point counts of each of `comparisons`, by true and predicted code as stored."""
    readers = create_code_readers()
    with progress.stage("Scoring", sum(each.truth.estimated_points for each in comparisons)) as advance:
        for comparison in comparisons:
            counts: Counter[tuple[int, int]] = Counter()
            for points, truth in comparison.read_chunks(readers):
                (true_codes, rows), (codes, columns) = map(find_unique_codes, (truth, points.values))
                confusion = count_pairs(rows, columns)
                for row, column in np.argwhere(confusion):
                    counts[true_codes[row], codes[column]] += int(confusion[row, column])
                advance(len(points))
            yield counts


def _list_warnings(scores: SegmentationScores, comparison: ScanComparison) -> Iterator[str]:
    predicted, truth = comparison.predicted, comparison.truth
    if comparison.field != predicted.class_field:
        yield f"The predicted labels are those in the field {comparison.field!r}."
    if comparison.sidecar and truth.class_field:
        remedy = f"for the scan's own, pass --truth-field {truth.class_field}"
        yield f"The true labels are those in {comparison.sidecar}; {remedy}."
    exact_codes = ", ".join(str(code) for code, score in scores.classes.items() if score.iou == 100)
    may_keep = predicted.read_provenance() != {} and read_predict_options(predicted).get("protect", True)
    if comparison.field == comparison.truth_field and predicted.path.samefile(truth.path):
        yield f"{truth.path} was compared with itself."
    elif exact_codes and may_keep:
        yield (
            f"Matching exactly: class {exact_codes}. `lcpseg predict` keeps the classes that its model "
            "lacks; to exclude them, use --ignore, or label with --keep none."
        )
    if missing_codes := [str(code) for code, score in scores.classes.items() if not score.predicted_points]:
        yield (
            f"Never predicted, so counting 0 in the mIoU: class {', '.join(missing_codes)}. "
            "If the codes differ, use --map-truth or --ignore."
        )

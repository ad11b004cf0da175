"""`lcpseg evaluate`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import lcpseg
from lcpseg.classes import VEGETATION_CODE
from lcpseg.cli import label_options, options
from lcpseg.cli.output import format_percent, format_table, run_for_each
from lcpseg.cli.terminal import TerminalProgress

if TYPE_CHECKING:
    from lcpseg.evaluation.evaluate import Evaluation

WORST_FILE_COUNT = 10


@click.command(cls=options.GroupedCommand)
@click.argument("predicted", type=options.PATH)
@click.argument("truth", type=options.PATH)
@options.group("Predicted labels", label_options.field, label_options.model)
@label_options.scoring
@options.reading
@options.as_json
def evaluate(predicted: Path, truth: Path, as_json: bool, **arguments: Any) -> None:
    """Score PREDICTED labels against the ground TRUTH: files or directories.

    \b
    Examples:
      lcpseg evaluate scan.labelled.laz scan.laz
      lcpseg evaluate labelled/ truth/ --map-truth 11=2 --ignore 7,18
      lcpseg evaluate out.ply truth.laz --json
    """
    reading, scoring = options.pop_read_options(arguments), label_options.pop_evaluate_options(arguments)
    progress = TerminalProgress()

    def evaluate_path(path: Path) -> "Evaluation":
        result = lcpseg.evaluate(path, truth, scoring, reading=reading, progress=progress, **arguments)
        for note in result.notes:
            progress.say(note)
        return result

    run_for_each([predicted], evaluate_path, _format_evaluation, as_json)


def _format_evaluation(_: Path, result: "Evaluation") -> Iterator[str]:
    score_rows = [["Code", "Class", "True points", "IoU", "Precision", "Recall"]]
    confusion_rows = [["True", "Predicted as", *map(str, result.classes)]]
    for (code, score), counts in zip(result.classes.items(), result.confusion, strict=True):
        name = score.name + (" (3, 4, 5)" if result.vegetation_merged and code == VEGETATION_CODE else "")
        percentages = map(format_percent, (score.iou, score.precision, score.recall))
        score_rows.append([str(code), name, f"{score.true_points:,}", *percentages])
        if any(counts):
            confusion_rows.append([str(code), name, *(f"{count:,}" if count else "." for count in counts)])
    ignored_suffix = f"; {result.ignored:,} more are not scored" if result.ignored else ""
    summary = f"mIoU {result.miou:.1f}%, accuracy {result.accuracy:.1f}%, on {result.points:,} points"
    yield from [
        *format_table(score_rows, "><>"),
        "",
        summary + ignored_suffix,
        "",
        *format_table(confusion_rows, "><>"),
    ]

    files = [(file.scores, str(file.predicted)) for file in result.files if file.scores]
    if len(files) > 1:
        rows = [["Accuracy", "mIoU", "Points", f"Worst of {len(files):,} files"]]
        for scores, path in sorted(files, key=lambda file: file[0].accuracy)[:WORST_FILE_COUNT]:
            rows.append([*map(format_percent, (scores.accuracy, scores.miou)), f"{scores.points:,}", path])
        yield from ["", *format_table(rows, ">>><")]

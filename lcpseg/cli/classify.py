"""`lcpseg classify`."""

import json
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

import lcpseg
from lcpseg.choices import OBJECT_VOTES
from lcpseg.cli import options, process
from lcpseg.cli.output import format_percent, format_table, print_result
from lcpseg.cli.terminal import TerminalProgress, print_error
from lcpseg.errors import SettingsError
from lcpseg.progress import escape_unprintable

if TYPE_CHECKING:
    from lcpseg.evaluation.objects import ObjectScores

OUTPUT_OPTIONS, SCORING_OPTIONS = ("output", "overwrite", "upgrade"), ("labels", "ignore")


@click.command(cls=options.GroupedCommand)
@click.argument("inputs", nargs=-1, required=True, type=options.PATH, metavar="OBJECT...")
@options.group(
    "Model",
    option("--model", required=True, metavar="FILE", help="From `lcpseg train --task shape` or `parts`."),
    option("--votes", default=OBJECT_VOTES, show_default=True, metavar="N", help="Views to average."),
)
@options.group(
    "With a parts model",
    option("--category", metavar="NAME", help="The objects' category.  [default: their directory's name]"),
    option("-o", "--output", type=options.RAW_PATH, help="File or directory.  [default: NAME.labelled.EXT]"),
    options.overwrite,
    options.upgrade,
)
@options.group(
    "Scoring",
    option("--score", is_flag=True, help="Only score the model, on objects laid out as for training."),
    option("--labels", metavar="FIELD", help="The field of the true parts.  [default: the classification]"),
    option("--ignore", multiple=True, type=int, metavar="CODE", help="A code that means unlabelled."),
)
@options.reading
@options.as_json
@options.device
@options.threads
def classify(inputs: tuple[Path, ...], score: bool, as_json: bool, **arguments: Any) -> None:
    """Classify the object in each file, or label its parts. OBJECT is a file or a directory.

    A line gives the file, its class and the probability; for parts, the file, its category and the output.

    \b
    Examples:
      lcpseg classify poles/ --model poles.safetensors
      lcpseg classify test/ --model poles.safetensors --score
      lcpseg classify pylon.laz --model parts.safetensors -o out.laz
    """
    for name in OUTPUT_OPTIONS if score else SCORING_OPTIONS:
        if arguments.pop(name):
            raise SettingsError(f"--{name} {'cannot be used with' if score else 'needs'} --score")
    arguments.update(reading=options.pop_read_options(arguments), progress=TerminalProgress())
    with process.configure_process(arguments["threads"], arguments["progress"]):
        classify_files = lcpseg.classify  # imports torch

    with process.exit_on_broken_pipe():
        if score:
            _print_scores(lcpseg.score_objects(inputs, **arguments), as_json)
            return
        results = classify_files(inputs, on_result=partial(_print_object, as_json=as_json), **arguments)
    sys.exit(1 if any(result.error for result in results) else 0)


def _print_object(result: "lcpseg.ObjectResult", as_json: bool) -> None:
    if result.error:
        print_error(result.error)
    if as_json:
        print_result(json.dumps(result.as_json()))
    elif not result.error:
        cells = result.input, result.name, result.output or f"{result.confidence:.2f}"
        print_result("\t".join(escape_unprintable(str(cell)) for cell in cells))


def _print_scores(scores: "ObjectScores", as_json: bool) -> None:
    rows = [
        ["Class", "Objects", scores.measure],
        *([name, f"{scores.objects[name]:,}", format_percent(mean)] for name, mean in scores.classes.items()),
        ["Mean of the classes", "", format_percent(scores.class_mean)],
        ["Mean of the objects", f"{sum(scores.objects.values()):,}", format_percent(scores.instance_mean)],
    ]
    print_result(json.dumps(asdict(scores)) if as_json else "\n".join(format_table(rows, "<>")))

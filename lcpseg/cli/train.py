"""`lcpseg train`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click import Choice, option

import lcpseg
from lcpseg import choices
from lcpseg.cli import options, process
from lcpseg.cli.terminal import TerminalProgress
from lcpseg.training.recipe import LabelClass, Recipe, load_recipe


def _parse_classes(values: tuple[str, ...]) -> list[LabelClass]:
    classes = []
    for name, _, codes in (value.rpartition("=") for value in values):
        code, *merged_codes = map(int, codes.split(","))
        classes.append(LabelClass(name or f"class {code}", code, merge=merged_codes))
    return classes


def _parse_partial(values: tuple[str, ...]) -> dict[int, list[str]]:
    return {int(code): names.split(",") for code, names in (value.split("=", 1) for value in values)}


@click.command(cls=options.GroupedCommand)
@click.argument("inputs", nargs=-1, required=True, type=options.PATH, metavar="DIRECTORY...")
@options.group(
    "Run",
    option("-o", "--output", required=True, type=options.PATH, help="The .safetensors file to write."),
    options.overwrite,
    option("--task", type=Choice(choices.TASKS), help="Label scans, objects or parts.  [default: scene]"),
    option("--minutes", default=30.0, show_default=True, help="Time to spend optimising."),
    option("--init", metavar="MODEL", help="Fine-tune a shipped model or a model file."),
    option("--recipe", type=options.PATH, help="Settings in TOML. Options override it."),
    option("--val", "validation", type=options.PATH, help="Validation scans, instead of --holdout."),
    option("--holdout", type=float, metavar="0..0.5", help="Fraction to validate on.  [default: 0.1]"),
)
@options.group(
    "Labels",
    option("--labels", metavar="FIELD", help="The label field.  [default: the classification]"),
    option("--layout", metavar="NAME", help="npm3d, semantic3d or s3dis.  [default: detected]"),
    option(
        "--class",
        "classes",
        multiple=True,
        callback=options.parse_with(_parse_classes, "NAME=CODE[,CODE...], such as vegetation=5,3,4"),
        metavar="NAME=CODE,...",
        help="A class and its codes; repeat for each.  [default: every code]",
    ),
    option(
        "--partial",
        multiple=True,
        callback=options.parse_with(_parse_partial, "CODE=NAME,NAME..., such as 30=vegetation,building"),
        metavar="CODE=NAME,...",
        help="A code that means one of several classes.",
    ),
    option("--ignore", multiple=True, type=int, metavar="CODE", help="A code that means unlabelled."),
)
@options.reading
@options.group(
    "Network",
    option("--network", type=Choice(choices.NETWORKS), help="The architecture.  [default: lcp]"),
    option("--preset", type=Choice(choices.PRESETS), help="Size and training procedure.  [default: fast]"),
    option("--sampling", type=Choice(choices.SAMPLINGS), help="How coarser levels are subsampled."),
    option(
        "--colour",
        type=Choice(choices.COLOUR_MODES),
        help="Use of RGB.  [default: dropout if most points have it]",
    ),
    option("--field", "fields", multiple=True, metavar="NAME", help="An extra input, such as intensity."),
    option("--voxel", type=float, metavar="METRES", help="The finest voxel.  [default: from the density]"),
    option("--pillar", type=float, metavar="METRES", help="Width of a pillar.  [default: from the voxel]"),
)
@options.group(
    "Resources",
    options.device,
    options.threads,
    option("--cache", type=options.PATH, help="Keep preprocessed scans in this directory, for later runs."),
)
def train(inputs: tuple[Path, ...], output: Path, recipe: Path | None, **arguments: Any) -> None:
    """Train a model on the labelled scans in each DIRECTORY, or on objects with a subdirectory per class.

    After an interruption, the same command resumes.

    \b
    Examples:
      lcpseg train labelled/ -o site.safetensors
      lcpseg train labelled/ -o site.safetensors --init airborne --minutes 5
      lcpseg train objects/ -o poles.safetensors --task shape
    """
    overrides = {name: arguments.pop(name) for name in Recipe.__dataclass_fields__.keys() & arguments.keys()}
    overrides = {name: list(v) if isinstance(v, tuple) else v for name, v in overrides.items() if v or v == 0}
    settings, progress = replace(load_recipe(recipe) if recipe else Recipe(), **overrides), TerminalProgress()
    with process.configure_process(arguments["threads"], progress):
        train_model = lcpseg.train  # imports torch

    train_model(inputs, output, recipe=settings, progress=progress, **arguments)

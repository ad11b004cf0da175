"""`lcpseg info` and `lcpseg models`."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import lcpseg
from lcpseg.cli import options
from lcpseg.cli.output import format_percent, format_table, run_for_each
from lcpseg.cli.terminal import TerminalProgress
from lcpseg.progress import format_percentage
from lcpseg.read_options import DEGREES
from lcpseg.shipped import list_shipped_models

if TYPE_CHECKING:
    from lcpseg.evaluation.info import ScanInfo
    from lcpseg.evaluation.models import ModelInfo


@click.command()
@click.argument("inputs", nargs=-1, required=True, type=options.PATH, metavar="SCAN...")
@options.reading
@options.as_json
def info(inputs: tuple[Path, ...], as_json: bool, **arguments: Any) -> None:
    """Show the format, CRS, bounds, density and classes of each SCAN, a file or a directory.

    \b
    Examples:
      lcpseg info scan.laz
      lcpseg info labelled/ --json
    """
    from lcpseg.evaluation.pairing import list_scans

    reading = options.pop_read_options(arguments)
    describe_scan = partial(lcpseg.describe_scan, reading=reading, progress=TerminalProgress())
    run_for_each(inputs, describe_scan, _format_scan, as_json, expand=list_scans)


@click.command()
@click.argument("names", nargs=-1, metavar="[MODEL]...")
@options.as_json
def models(names: tuple[str, ...], as_json: bool) -> None:
    """List the shipped models, or describe each MODEL file.

    \b
    Examples:
      lcpseg models
      lcpseg models site.safetensors --json
    """
    run_for_each(names or list_shipped_models(), lcpseg.describe_model, _format_model, as_json)


def _format_scan(path: Path, scan: "ScanInfo") -> Iterator[str]:
    horizontal, vertical = scan.units
    units = horizontal if horizontal == vertical else f"{horizontal}, and heights in {vertical}"
    non_finite_suffix = (
        f", of which {scan.not_finite:,} have non-finite coordinates" if scan.not_finite else ""
    )
    bounds = [_format_bounds(axis, *scan.bounds[axis], scan.units[axis == "z"]) for axis in scan.bounds]
    classes = [
        [str(code), scan.class_names[code], f"{count:,}", format_percentage(count / scan.points)]
        for code, count in scan.classes.items()
    ]
    sections = {
        "Format": [scan.format],
        "Points": [f"{scan.points:,}{non_finite_suffix}"],
        "Fields": textwrap.wrap(", ".join(scan.fields), 88, break_on_hyphens=False),
        "CRS": [scan.crs or "none"],
        "Units": [units if scan.units_stated else f"{units} (assumed; see --units)"],
        "Bounds": format_table(bounds, "<><><"),
        "Density": [f"{float(f'{scan.density:.2g}'):,g} points per square metre"] if scan.density else [],
        "Classes": format_table(classes, "><>"),
        "Read from": [scan.class_field] if scan.class_field and scan.class_field != "classification" else [],
        "Labelled": [_format_provenance(scan.record)],
        "Model": [f"{scan.model or 'none'}: {scan.reason}"],
    }
    rows = [["" if i else name, line] for name, lines in sections.items() for i, line in enumerate(lines)]
    yield from [str(path), *format_table(rows, "<", indent=2)]


def _format_bounds(axis: str, low: float, high: float, unit: str) -> list[str]:
    digits = 7 if unit == DEGREES else 2
    return [axis, f"{low:.{digits}f}", "to", f"{high:.{digits}f}", f"({high - low:.{digits}f} {unit})"]


def _format_provenance(provenance: Mapping[str, Any] | None) -> str:
    if provenance is None:
        return "unknown: this text file has no provenance sidecar"
    if not provenance:
        return "not by lcpseg"
    settings = f" and {json.dumps(provenance['options'])}" if provenance.get("options") else ""
    return f"by lcpseg {provenance.get('version')}, with the model {provenance.get('model')}{settings}"


def _format_model(name_or_path: str, model: "ModelInfo") -> Iterator[str]:
    colour = {"none": [], "required": ["colour"]}.get(model.colour, ["colour if present"])
    inputs = ", ".join(["geometry", *model.fields, *colour])
    yield f"{name_or_path}: for {model.purpose}" if model.purpose else name_or_path
    if model.task != "scene":
        yield f"  Network {model.network}, for `lcpseg classify`; takes {inputs}"
        yield f"  {'Classes' if model.task == 'shape' else 'Parts'}: {', '.join(model.classes.values())}"
        return
    yield f"  Network {model.network}, on {model.voxel:g} m voxels; takes {inputs}"
    if model.miou is not None:
        yield f"  mIoU {model.miou:.1f}%" + (f" on {model.scored_on}" if model.scored_on else "")
    rows = [["Code", "Class", "IoU"]]
    for code, name in model.classes.items():
        rows.append([str(code), name, format_percent(model.iou.get(name))])
        bands = (band for band in model.bands if band.parent == code)
        rows += [[str(band.code), f"  under {band.below:g} m: {band.name}", ""] for band in bands]
    yield from format_table(rows if model.iou else [row[:2] for row in rows], "><>", indent=2)

"""`lcpseg predict`, and `lcpseg demo`, which predicts on a simulated scan."""

import sys
from pathlib import Path
from typing import Any, BinaryIO

import click
from click import option

from lcpseg.cli import options, process
from lcpseg.cli.summary import RunSummary
from lcpseg.cli.terminal import TerminalProgress
from lcpseg.errors import SettingsError
from lcpseg.options import PredictOptions
from lcpseg.progress import SILENT

STDIO = "-"


@click.command(cls=options.GroupedCommand)
@click.argument("inputs", nargs=-1, type=options.PATH, metavar="SCAN...")
@options.group(
    "Files",
    option(
        "--files-from",
        type=click.File("rb"),
        metavar="LIST",
        help="Also label the paths in this file, or - for stdin: one per line, or separated by NUL.",
    ),
    option(
        "-o",
        "--output",
        type=options.RAW_PATH,
        help="A file, a directory, or - for stdout.  [default: NAME.labelled.EXT in each scan's directory]",
    ),
    options.overwrite,
    option("--dry-run", is_flag=True, help="List the planned outputs, and write nothing."),
)
@options.group(
    "Model",
    option(
        "--model",
        default="auto",
        show_default=True,
        metavar="NAME",
        help="A shipped model, a model file, or auto to select one from the scan.",
    ),
    option("--pillar", type=float, metavar="METRES", help="Width of a pillar.  [default: the model's]"),
    option("--overlap", type=float, metavar="METRES", help="Overlap of pillars.  [default: the model's]"),
    option("--votes", default=1, metavar="N", help="Passes to average, each rotated about the z axis."),
)
@options.group(
    "Classes",
    option("--keep", multiple=True, metavar="CODES", help="Also keep these classes; `none` keeps none."),
    option("--only", multiple=True, metavar="CODES", help="Write only these of the model's classes."),
    options.code_map_option("--map", "Write a class with another code."),
    option("--min-confidence", default=0.0, metavar="0..1", help="Leave less confident points unclassified."),
)
@options.group(
    "Output fields",
    option("--field", metavar="NAME", help="Write the labels to this field, not to the classification."),
    option("--confidence", is_flag=True, help="Add the probability of each point's class."),
    option("--probabilities", is_flag=True, help="Add the probability of every class."),
    option("--height-above-ground", is_flag=True, help="Add the height above the ground, in metres."),
    option("--colorize", is_flag=True, help="Replace each point's colour with that of its class."),
    options.upgrade,
)
@options.group(
    "Surveys",
    option("--refresh-stale", is_flag=True, help="Relabel the tiles whose neighbours have changed."),
    option("--no-borrow", "borrow", flag_value=False, default=True, help="Label each tile with no buffer."),
    option("--report", type=options.PATH, metavar="PAGE.html", help="Write a quality control report."),
    option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, which must share the files."),
)
@options.reading
@options.group(
    "Resources",
    options.device,
    options.threads,
    option("--max-memory", default=2.0, show_default=True, metavar="GB", help="Spill to disk beyond this."),
    option("--temp-dir", type=options.PATH, help="The directory for spill files.  [default: the system's]"),
)
@options.as_json
@option("-q", "--quiet", is_flag=True, help="Print only errors and stale tiles.")
def predict(
    inputs: tuple[Path, ...], files_from: BinaryIO | None, output: str | None, as_json: bool, **arguments: Any
) -> None:
    """Label each SCAN: a LAS, LAZ, PLY, text, PCD or E57 file, a directory of them, or - for stdin.

    Adjacent tiles are buffered with each other's points, and a rerun skips finished tiles.

    \b
    Examples:
      lcpseg predict scan.laz
      lcpseg predict scan.laz -o out.ply --confidence
      lcpseg predict survey/ -o labelled/ --report survey.html
      find . -name '*.laz' | lcpseg predict --files-from - -o labelled/ --json
      cat scan.laz | lcpseg predict - -o - > out.laz
    """
    settings = _pop_predict_options(arguments)
    from_stdin = Path(STDIO) in inputs
    output = output or (STDIO if from_stdin else None)
    is_streaming = from_stdin or output == STDIO
    if not inputs and files_from is None:
        raise click.UsageError("give a SCAN, or --files-from")
    if is_streaming and (len(inputs) != 1 or files_from or inputs[0].is_dir() or arguments["scheduler"]):
        raise SettingsError("- streams one scan locally; give no directory, other scan or --scheduler")
    if output == STDIO and as_json:
        raise SettingsError("--json and the points cannot share stdout; give a file as --output")
    if output == STDIO and sys.stdout.isatty():
        raise SettingsError("stdout is a terminal; redirect it, or give a file as --output")
    progress = SILENT if arguments.pop("quiet") else TerminalProgress()
    summary = RunSummary(progress, as_json)
    with process.configure_process(settings.threads, progress):
        from lcpseg import api
        from lcpseg.survey.lists import read_path_list

    arguments.update(options=settings, progress=progress)
    with process.exit_on_broken_pipe():
        if is_streaming:
            source = sys.stdin.buffer if from_stdin else inputs[0]
            destination = sys.stdout.buffer if output is None or output == STDIO else output
            del arguments["refresh_stale"], arguments["borrow"], arguments["scheduler"]
            summary.add_result(api.label_stream(source, destination, **arguments))
        else:
            listed_paths = read_path_list(files_from) if files_from else []
            api.label_survey(inputs, output, listed=listed_paths, on_result=summary.add_result, **arguments)
    sys.exit(summary.finish())


def _pop_predict_options(arguments: dict[str, Any]) -> PredictOptions:
    keep, only = (options.split_commas(arguments.pop(name)) for name in ("keep", "only"))
    settings = PredictOptions(
        protect="none" not in keep,
        keep=options.parse_codes("--keep", [token for token in keep if token != "none"]),
        only=options.parse_codes("--only", only),
        **{name: arguments.pop(name) for name in vars(PredictOptions()) if name in arguments},
    )
    settings.to_read_options()  # an invalid read option is then one error, not one per scan
    return settings


@click.command()
@option("-o", "--output", type=options.PATH, default="lcpseg-demo", show_default=True, help="The directory.")
@options.overwrite
def demo(output: Path, overwrite: bool) -> None:
    """Simulate a small airborne scan, label it and render it.

    \b
    Example:
      lcpseg demo -o demo/
    """
    progress = TerminalProgress()
    with process.configure_process(None, progress):
        from lcpseg.demo import run_demo

    run_demo(output, overwrite, progress)

"""Measure the LightConvPoint paper's tables again, on the corpus that LCPSEG_CORPUS names.

    python tests/benchmarks/paper.py [SECTION...]

Prints Markdown tables, with the paper's figures next to ours. Timings are valid only on an idle machine.
"""

import os
import tempfile
import time
from importlib import import_module
from pathlib import Path

import click
from harness import call_in_subprocess
from paper_parts.context import PaperContext
from run import EXISTING_DIRECTORY, print_preamble

SECTIONS = {  # a module of paper_parts with a `run_benchmark(context)`, and its heading
    "sampling": "Sampling time (Table 2a)",
    "voxel": "Voxel size (Figure 6)",
    "pillar": "Time and memory for a pillar (Table 2b)",
    "normalisation": "Neighbourhood normalisation (Table 3)",
    "street": "LCP and KPConv at equal training time",
    "shapes": "Shape classification (Table 1a)",
}
POSITIVE_INT, POSITIVE_FLOAT = click.IntRange(1), click.FloatRange(0, min_open=True)
FILE = click.Path(dir_okay=False, resolve_path=True, path_type=Path)


def run_section(section, context):
    import_module(f"paper_parts.{section}").run_benchmark(context)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option(
    "--corpus", envvar="LCPSEG_CORPUS", required=True, type=EXISTING_DIRECTORY, help="Default: LCPSEG_CORPUS."
)
@click.option("--device", default="cpu", help="Where the networks run.")
@click.option("--repeats", type=POSITIVE_INT, default=25, help="sampling, pillar: runs per median.")
@click.option("--plot", type=FILE, help="voxel: draw Figure 6 in this file.")
@click.option("--steps", type=click.IntRange(2), default=350, help="normalisation: steps in each run.")
@click.option("--seeds", type=POSITIVE_INT, default=2, help="normalisation: runs of each kind.")
@click.option("--minutes", type=POSITIVE_FLOAT, default=3.0, help="street: training time of each network.")
@click.option(
    "--shape-minutes", type=POSITIVE_FLOAT, default=10.0, help="shapes: training time of each network."
)
@click.option("--jobs", type=POSITIVE_INT, default=2, help="Training runs at a time, of one core each.")
@click.option("--quick", is_flag=True, help="Use tiny inputs and budgets, to check that the sections work.")
def main(sections, **options):
    if options["plot"] and not options["plot"].parent.is_dir():
        raise click.BadParameter(f"there is no directory {options['plot'].parent}", param_hint="--plot")
    if options["device"] == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # scoring takes a GPU if it sees one
    if options["quick"]:
        options |= {"repeats": 1, "steps": 2, "seeds": 1, "minutes": 0.005, "shape_minutes": 0.005}
    print_preamble(options["quick"])
    with tempfile.TemporaryDirectory(prefix="lcpseg-benchmark-") as temporary_directory:
        context = PaperContext(temporary_directory=Path(temporary_directory), peer_path=None, **options)
        for section in sections or SECTIONS:
            click.echo(f"\n## {SECTIONS[section]}")
            start_time = time.perf_counter()
            call_in_subprocess(run_section, section, context)
            click.echo(f"\nThis section took {time.perf_counter() - start_time:.0f} s.")


if __name__ == "__main__":
    main()

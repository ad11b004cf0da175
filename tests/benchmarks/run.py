"""Time lcpseg on the corpus that LCPSEG_CORPUS names, and print Markdown tables.

    python tests/benchmarks/run.py [SECTION...]

Timings are valid only on an idle machine. Everything runs on the CPU.
"""

import os
import platform
import re
import tempfile
import time
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import click
from harness import BenchmarkContext, call_in_subprocess

from lcpseg.threads import count_available_cores

SECTIONS = ("headline", "startup", "matrix", "size", "survey", "stages", "training", "peer")
EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


def describe_machine():
    processor = platform.processor() or platform.machine()
    with suppress(OSError, TypeError):  # only Linux has this file
        cpu_info = Path("/proc/cpuinfo").read_text()
        processor = re.search(r"model name\s*: (.*)", cpu_info)[1]
        if "avx512f" in cpu_info:
            processor += " with AVX-512"
    packages = ", ".join(f"{name} {version(name)}" for name in ("lcpseg", "torch", "numba", "laspy", "lazrs"))
    system = f"{platform.system()}, Python {platform.python_version()}"
    return f"{processor}, {count_available_cores()} cores; {system}, {packages}"


def print_preamble(is_quick):
    click.echo(describe_machine())
    if is_quick:
        click.echo("\nTiny inputs: these figures are not representative.")


def run_section(section, context):
    import_module(section).run_benchmark(context)


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
@click.option(
    "--corpus", envvar="LCPSEG_CORPUS", required=True, type=EXISTING_DIRECTORY, help="Default: LCPSEG_CORPUS."
)
@click.option("--repeats", type=click.IntRange(1), help="Runs per median.  [default: 3; 1 with --quick]")
@click.option("--quick", is_flag=True, help="Use tiny inputs, to check that the benchmarks work.")
@click.option(
    "--peer-path",
    type=EXISTING_DIRECTORY,
    help="A directory that holds Open3D, for the peer's process alone.",
)
def main(sections, corpus, repeats, quick, peer_path):
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    print_preamble(quick)
    start_time = time.perf_counter()
    with tempfile.TemporaryDirectory(prefix="lcpseg-benchmark-") as temporary_directory:
        context = BenchmarkContext(
            corpus, Path(temporary_directory), repeats or (1 if quick else 3), quick, peer_path
        )
        context.run_predict(context.small_scan)  # fills numba's cache
        for section in sections or SECTIONS:
            click.echo(f"\n## {section.capitalize()}")
            call_in_subprocess(run_section, section, context)
    click.echo(f"\nThe benchmarks took {time.perf_counter() - start_time:.0f} s.")


if __name__ == "__main__":
    main()

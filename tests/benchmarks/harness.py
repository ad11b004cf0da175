"""Inputs, timed processes and tables for all benchmarks. Imports are deferred, so `stages` can time them."""

import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

LCPSEG = Path(sysconfig.get_path("scripts"), "lcpseg")
HEADLINE_SCAN = "airborne/train/fr_blois/industrial.laz"
LIBRARIES = "import torch, numba, laspy"
QUICK_POINTS = 5000


class ProcessResult(NamedTuple):
    seconds: float
    gigabytes: float  # peak resident memory; NaN where the system does not report it
    output: str
    core_seconds: float = math.nan


@dataclass(frozen=True)
class BenchmarkContext:
    corpus: Path
    temporary_directory: Path
    repeats: int
    quick: bool
    peer_path: Path | None

    @property
    def small_scan(self):
        return self.prepare_scan("airborne/train/nl_delft/small.laz")

    def prepare_scan(self, name, max_points=None):
        """Return the path of the corpus scan `name`, or of a copy of its first `max_points` points."""
        source, max_points = self.corpus / name, QUICK_POINTS if self.quick else max_points
        if max_points is None:
            return source
        copy = self.temporary_directory / f"{source.parent.name}-{source.stem}-{max_points}.laz"
        if not copy.exists():
            call_in_subprocess(_copy_first_points, source, copy, max_points)
        return copy

    def get_output_path(self, scan):
        return self.temporary_directory / f"output{scan.suffix}"

    def run_command(self, *command, **environment):
        """Time `command` as a whole process, with `environment` added to its variables."""
        start_time, gigabytes, core_seconds = time.perf_counter(), math.nan, math.nan
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
        with subprocess.Popen(
            command, cwd=self.temporary_directory, env=os.environ | environment, **streams
        ) as child:
            output = child.stdout.read()
            if hasattr(os, "wait4"):
                _, status, usage = os.wait4(child.pid, 0)
                child.returncode = os.waitstatus_to_exitcode(status)
                gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
                core_seconds = usage.ru_utime + usage.ru_stime
        if child.returncode:
            raise ChildProcessError(f"{' '.join(map(str, command))} failed:\n{output.strip()}")
        return ProcessResult(time.perf_counter() - start_time, gigabytes, output, core_seconds)

    def run_python(self, *arguments, **environment):
        return self.run_command(sys.executable, *arguments, **environment)

    def run_predict(self, scan, *options, **environment):
        self.get_output_path(scan).unlink(missing_ok=True)
        return self.run_command(
            LCPSEG, "predict", scan, "-o", self.get_output_path(scan), *options, **environment
        )

    def measure_medians(self, *measurements):
        """Return the median time and peak memory of each of `measurements`, interleaved to cancel drift."""
        rounds = [[measure() for measure in measurements] for _ in range(self.repeats)]
        return [
            ProcessResult(
                statistics.median(seconds), max(gigabytes), "".join(outputs), statistics.median(cores)
            )
            for seconds, gigabytes, outputs, cores in (
                zip(*runs, strict=True) for runs in zip(*rounds, strict=True)
            )
        ]


def call_in_subprocess(function, *arguments):
    """Keep the imports, allocator settings and peak memory of `function` out of the calling process.

    Its later child processes would inherit them.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _copy_first_points(source, destination, max_points):
    import laspy

    with laspy.open(source) as reader:
        laspy.LasData(reader.header, reader.read_points(max_points)).write(destination)


def read_point_count(scan):
    import laspy

    with laspy.open(scan) as reader:
        return reader.header.point_count


def measure_seconds(function, *arguments, clock=time.perf_counter):
    start_time = clock()
    function(*arguments)
    return clock() - start_time


def print_table(caption, columns, rows):
    """`columns` maps each heading to its format; a cell of None stays empty."""
    print(f"\n{caption}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for row in rows:
        cells = zip(row, columns.values(), strict=True)
        texts = ("" if cell is None else format(cell, format_spec) for cell, format_spec in cells)
        print(f"| {' | '.join(texts)} |")
    sys.stdout.flush()


def print_process_table(caption, point_count, runs, unit, reference):
    """Print `runs` on one scan. The last column, headed `unit`, is their time relative to `reference`."""
    columns = {"Run": "", "Seconds": ".2f", "Points/s": ",.0f", "Peak GB": ".2f", unit: ".2f"}
    rows = [
        (name, run.seconds, point_count / run.seconds, run.gigabytes, run.seconds / reference.seconds)
        for name, run in runs.items()
    ]
    print_table(caption, columns, rows)


def check_upper_bound(name, value, bound):
    return name, f"{value:.2f}", f"at most {bound}", value <= bound


def print_targets(*rows):
    """Each of `rows` is a name, the measured value, the target, and whether it is met."""
    columns = dict.fromkeys(("Measure", "Result", "Target", "Met"), "")
    print_table("Targets:", columns, [(*row, "yes" if is_met else "**no**") for *row, is_met in rows])

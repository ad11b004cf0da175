"""The options that the sections share, and a runner for their independent jobs."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import BenchmarkContext

from lcpseg.threads import count_available_cores


@dataclass(frozen=True)
class PaperContext(BenchmarkContext):
    device: str
    plot: Path | None
    steps: int
    seeds: int
    minutes: float
    shape_minutes: float
    jobs: int

    def map_cases(self, function, cases):
        """Map `function` over `cases`, `jobs` at a time. It should do its work in a child process.

        Where possible, each job is pinned to one core. Training draws its batches in a second thread,
        so a job that ran alone would otherwise get more done in the same time.
        """
        core_indices = itertools.count()

        def pin_to_core():
            if hasattr(os, "sched_setaffinity"):  # of this thread, and so of its children
                cores = sorted(os.sched_getaffinity(0))
                os.sched_setaffinity(0, {cores[next(core_indices) % len(cores)]})

        with ThreadPoolExecutor(min(self.jobs, count_available_cores()), initializer=pin_to_core) as pool:
            return list(pool.map(function, cases))

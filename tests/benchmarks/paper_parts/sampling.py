"""Table 2(a): the time to pick half the points of a cloud as supports and find their neighbours."""

import sys
import time

import numpy as np
from harness import check_upper_bound, measure_seconds, print_table, print_targets
from paper_parts.rejection import sample_by_rejection

from lcpseg.cli.process import configure_process
from lcpseg.geometry.neighbours import find_nearest_neighbours
from lcpseg.geometry.sampling import SAMPLERS
from lcpseg.progress import SILENT
from lcpseg.threads import limit_kernel_threads

# Processor time leaves out other processes, but on Windows it ticks only every 16 ms.
CLOCK = time.perf_counter if sys.platform == "win32" else time.process_time
NEIGHBOURS = 16
SIZES = (1000, 5000, 10_000)
LARGE_SIZES, LARGE_REPEATS = {100_000: ["quantised", "farthest"], 1_000_000: ["quantised"]}, 3
PAPER_MS = {  # at each of SIZES
    "random": (1.66, 8.6, 18.6),
    "rejection": (2.60, 25.4, 88.2),
    "farthest": (4.12, 79.8, 310.2),
    "quantised": (1.93, 10.3, 20.4),
}
TARGET_SPEEDUP, TARGET_EXPONENT = 10, 1.15  # n log n has an exponent of 1.09 over these sizes


def sample_supports(method, points, rng):
    return SAMPLERS[method](points, len(points) // 2, rng)


def sample_and_search(method, points, rng):
    if method == "rejection":
        return sample_by_rejection(points, len(points) // 2, NEIGHBOURS, rng)[1]
    return find_nearest_neighbours(
        points, points.take(sample_supports(method, points, rng), axis=0), NEIGHBOURS
    )


def measure_milliseconds(function, methods, size, repeats):
    """Each method's median over fresh clouds. `methods` are interleaved to cancel drift."""
    rng, rounds = np.random.default_rng(0), []
    for count in (min(SIZES), *[size] * repeats):  # the first only compiles
        points = rng.random((count, 3), np.float32)
        rounds.append([measure_seconds(function, method, points, rng, clock=CLOCK) for method in methods])
    return dict(zip(methods, 1000 * np.median(rounds[1:], axis=0), strict=True))


def run_benchmark(context):
    with configure_process(1, SILENT):  # the command line's allocator
        pass
    with_search, without_search = {}, {}
    with limit_kernel_threads(1):
        for size in SIZES:
            with_search[size] = measure_milliseconds(sample_and_search, PAPER_MS, size, context.repeats)
            without_search[size] = measure_milliseconds(sample_supports, SAMPLERS, size, context.repeats)
        for size, methods in LARGE_SIZES.items():
            repeats = min(context.repeats, LARGE_REPEATS)
            with_search[size] = measure_milliseconds(sample_and_search, methods, size, repeats)
            without_search[size] = measure_milliseconds(sample_supports, ["quantised"], size, repeats)
    print_times(with_search, without_search, context.repeats)
    print_speedups(with_search, without_search)


def print_times(with_search, without_search, repeats):
    """`with_search` and `without_search` hold milliseconds by size and method."""
    columns = {"Method": ""}
    for size in SIZES:
        columns |= {f"{size:,} points": ".2f", f"Paper, {size:,}": "g"}
    print_table(
        f"Milliseconds to pick n/2 of n points in a cube and find {NEIGHBOURS} neighbours of each, "
        f"on one thread: the median of {repeats} clouds.",
        columns,
        [
            (
                method,
                *(
                    ms
                    for size, paper_ms in zip(SIZES, paper, strict=True)
                    for ms in (with_search[size][method], paper_ms)
                ),
            )
            for method, paper in PAPER_MS.items()
        ],
    )
    print_table(
        "Sampling alone. Rejection cannot be separated from its search, and the paper gives no such figures.",
        {"Method": ""} | {f"{size:,} points": ".3f" for size in SIZES},
        [
            (method, *(without_search[size][method] for size in SIZES))
            for method in PAPER_MS
            if method in SAMPLERS
        ],
    )
    times = {
        size: np.array([without_search[size]["quantised"], with_search[size]["quantised"]])
        for size in with_search
    }
    print_table(
        "Growth of quantised sampling.",
        {"Points": ",", "Alone, ms": ".2f", "With search, ms": ".2f"}
        | {"Alone, ns per point": ".0f", "With search, ns per point": ".0f"},
        [(size, *ms, *(1e6 * ms / size)) for size, ms in times.items()],
    )


def print_speedups(with_search, without_search):
    size, large, largest = SIZES[-1], *LARGE_SIZES
    paper = {method: ms[-1] for method, ms in PAPER_MS.items()}

    def compute_speedup(ms, method="quantised"):
        return ms["farthest"] / ms[method]

    speedup = compute_speedup(with_search[size])
    print_table(
        f"How many times faster than farthest-point sampling, at {size:,} points. "
        "Random sampling has a negligible cost, so it bounds the speedup that the search allows.",
        {"Method": "", "Here": ".1f", "Paper": ".1f"},
        [
            ("quantised, with the search", speedup, compute_speedup(paper)),
            (
                "random, with the search",
                compute_speedup(with_search[size], "random"),
                compute_speedup(paper, "random"),
            ),
            ("quantised, sampling alone", compute_speedup(without_search[size]), None),
            (f"quantised, with the search, at {large:,} points", compute_speedup(with_search[large]), None),
        ],
    )
    exponent = np.log(with_search[largest]["quantised"] / with_search[size]["quantised"]) / np.log(
        largest / size
    )
    bound, is_met = f"at least {TARGET_SPEEDUP}", speedup >= TARGET_SPEEDUP
    print_targets(
        ("Speedup of quantised sampling, with the search", f"{speedup:.1f}", bound, is_met),
        check_upper_bound(
            f"Exponent of its time, from {size:,} to {largest:,} points", exponent, TARGET_EXPONENT
        ),
    )

"""Start-up latency: imports, help and the first run's compilation."""

from harness import LCPSEG, LIBRARIES, check_upper_bound, print_table, print_targets, read_point_count

COMPILE_NOTICE = "Compiling"


def run_benchmark(context):
    scan, cache_directory = context.small_scan, str(context.temporary_directory / "empty-cache")
    first_run = context.run_predict(scan, NUMBA_CACHE_DIR=cache_directory)
    import_run, later_run, help_run = context.measure_medians(
        lambda: context.run_python("-c", LIBRARIES),
        lambda: context.run_predict(scan, NUMBA_CACHE_DIR=cache_directory),
        lambda: context.run_command(LCPSEG, "--help"),
    )
    runs = {
        "`lcpseg predict`, first run": first_run,
        "`lcpseg predict`, later runs": later_run,
        f'`python -c "{LIBRARIES}"`': import_run,
        "`lcpseg --help`": help_run,
    }
    print_table(
        f"A scan of {read_point_count(scan):,} points. Later rows are medians of {context.repeats}.",
        {"Run": "", "Seconds": ".2f"},
        [(name, run.seconds) for name, run in runs.items()],
    )
    has_notice = ["yes" if COMPILE_NOTICE in run.output else "no" for run in (first_run, later_run)]
    print_targets(
        check_upper_bound("A small scan, times the imports", later_run.seconds / import_run.seconds, 1.5),
        check_upper_bound("Help, seconds", help_run.seconds, 0.3),
        check_upper_bound("Compilation, seconds", first_run.seconds - later_run.seconds, 30),
        (
            "Prints the compilation notice: first run, later runs",
            ", ".join(has_notice),
            "yes, no",
            has_notice == ["yes", "no"],
        ),
    )

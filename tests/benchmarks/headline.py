"""A large tile from LAZ to LAZ, with its time as a multiple of laspy's read and write."""

import platform

from harness import HEADLINE_SCAN, check_upper_bound, print_process_table, print_targets, read_point_count

LASPY_COPY = "import laspy, sys; laspy.read(sys.argv[1]).write('copy.laz')"
RATIO_HEADING = "Times laspy's read and write"
# With only a CPU name, numba would keep the host's features.
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma", "ATEN_CPU_CAPABILITY": "avx2"}


def run_benchmark(context):
    scan = context.prepare_scan(HEADLINE_SCAN)
    laspy_run, default_run = context.measure_medians(
        lambda: context.run_python("-c", LASPY_COPY, scan), lambda: context.run_predict(scan)
    )
    runs = {
        "laspy's read and write": laspy_run,
        "`lcpseg predict`": default_run,
        "`--threads 1`": context.run_predict(scan, "--threads=1"),
    }
    if platform.machine().lower() in ("x86_64", "amd64"):
        environment = AVX2 | {"NUMBA_CACHE_DIR": str(context.temporary_directory / "avx2-cache")}
        context.run_predict(context.small_scan, **environment)
        runs["without AVX-512"] = context.run_predict(scan, **environment)

    point_count = read_point_count(scan)
    caption = (
        f"`{HEADLINE_SCAN}`, {point_count:,} points. The first two rows are medians of {context.repeats}."
    )
    print_process_table(caption, point_count, runs, RATIO_HEADING, laspy_run)
    time_ratio = default_run.seconds / laspy_run.seconds
    print_targets(
        check_upper_bound(RATIO_HEADING, time_ratio, 4),
        check_upper_bound(f"{RATIO_HEADING}, the goal", time_ratio, 2.6),
        check_upper_bound("Peak GB", default_run.gigabytes, 1.5),
    )

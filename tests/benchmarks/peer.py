"""Open3D-ML's RandLA-Net against lcpseg, each as a whole process from LAZ to LAZ."""

import os
from pathlib import Path

from harness import print_process_table, read_point_count

SCAN = "airborne/val/fr_dordogne/village.laz"
# The settings of glibc's allocator that the lcpseg command sets for itself.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_MAX_": "0", "MALLOC_ARENA_MAX": "1"}
QUICK_SAMPLE_SIZE = "4096"  # points


def run_benchmark(context):
    directories = filter(None, [context.peer_path, os.environ.get("PYTHONPATH")])
    environment = ALLOCATOR | {"PYTHONPATH": os.pathsep.join(map(str, directories))}
    try:
        context.run_python("-c", "import open3d.ml.torch", **environment)  # also warms the disk cache
    except ChildProcessError as error:
        print(f"\nOpen3D-ML is not installed ({str(error).splitlines()[-1]}).")
        return
    scan, script = context.prepare_scan(SCAN), Path(__file__).resolve().with_name("randlanet.py")
    lcpseg_run = context.run_predict(scan)
    sample_arguments = [QUICK_SAMPLE_SIZE] if context.quick else []
    peer_run = context.run_python(
        script, scan, context.get_output_path(scan), *sample_arguments, **environment
    )
    runs = {"`lcpseg predict`": lcpseg_run, "Open3D-ML RandLA-Net, Toronto3D settings at 0.25 m": peer_run}
    point_count = read_point_count(scan)
    print_process_table(
        f"`{SCAN}`, {point_count:,} points, one run each.", point_count, runs, "Relative time", lcpseg_run
    )

"""Scans far larger than the memory limit, and scans of irregular shapes, with default options."""

import copy

import laspy
import numpy as np
from harness import (
    HEADLINE_SCAN,
    call_in_subprocess,
    check_upper_bound,
    print_table,
    print_targets,
    read_point_count,
)

WIDE_POINTS, IRREGULAR_POINTS = 120_000_000, 24_000_000
CORRIDOR_LENGTH, TRIPOD_SIDE = 50_000, 3  # metres


def generate_grid(las, point_count):
    """Copies of the tile, four to a row, the last truncated."""
    width, depth = (np.ptp(las.points.array[axis]) + 1 for axis in "XY")
    for index, start in enumerate(range(0, point_count, len(las))):
        records = las.points.array[: point_count - start].copy()
        records["X"] += index % 4 * width
        records["Y"] += index // 4 * depth
        yield records


def generate_shuffled(las, point_count):
    """Copies in random order, the first point moved 1,000 km away."""
    records = np.concatenate(list(generate_grid(las, point_count)))
    records = records.take(np.random.default_rng(0).permutation(point_count))
    records["X"][0] += round(1e6 / las.header.scales[0])
    yield records


def generate_corridor(las, point_count):
    """Narrow strips of the tile, end to end from south to north."""
    array, per_metre = las.points.array, 1 / las.header.scales[1]
    strip_count = round(CORRIDOR_LENGTH * per_metre / np.ptp(array["Y"]))
    sorted_by_x = array.take(np.argsort(array["X"], kind="stable"))
    for index in range(strip_count):
        start = index * (point_count // strip_count) % (len(array) - point_count // strip_count)
        records = sorted_by_x[start : start + point_count // strip_count].copy()
        records["X"] -= records["X"][0] - sorted_by_x["X"][0]
        records["Y"] += index * np.ptp(array["Y"])
        yield records


def generate_tripod(las, point_count):
    """All the points in a few square metres."""
    for records in generate_grid(las, point_count):
        for axis, scale in zip("XY", las.header.scales, strict=False):
            records[axis] = las.points.array[axis][0] + records[axis] % round(TRIPOD_SIDE / scale)
        yield records


def write_scan(generate_records, source, destination, point_count):
    las = laspy.read(source)
    with laspy.open(destination, "w", header=copy.deepcopy(las.header)) as writer:
        for records in generate_records(las, point_count):
            writer.write_points(laspy.PackedPointRecord(records, las.point_format))


def run_benchmark(context):
    tile, generated_path = context.prepare_scan(HEADLINE_SCAN), context.temporary_directory / "made.laz"
    wide_count, irregular_count = (30_000, 12_000) if context.quick else (WIDE_POINTS, IRREGULAR_POINTS)
    runs = {"one tile": (read_point_count(tile), context.run_predict(tile))}
    for name, generate_records, point_count in [
        ("copies side by side", generate_grid, wide_count),
        ("random order, and an outlier 1,000 km away", generate_shuffled, irregular_count),
        ("a 50 km corridor", generate_corridor, irregular_count),
        ("all in 9 m²", generate_tripod, irregular_count),
    ]:
        call_in_subprocess(write_scan, generate_records, tile, generated_path, point_count)
        runs[name] = (
            read_point_count(generated_path),
            context.run_predict(generated_path, "--model", "airborne"),
        )
    seconds_per_point = {name: run.seconds / point_count for name, (point_count, run) in runs.items()}
    print_table(
        f"LAZ files made from `{HEADLINE_SCAN}`, one run each.",
        {
            "Scan": "",
            "Points": ",",
            "Seconds": ".1f",
            "Peak GB": ".2f",
            "Time per point, against one tile": ".2f",
        },
        [
            (name, point_count, *run[:2], seconds_per_point[name] / seconds_per_point["one tile"])
            for name, (point_count, run) in runs.items()
        ],
    )
    print_targets(
        check_upper_bound(
            "Time per point, side by side",
            seconds_per_point["copies side by side"] / seconds_per_point["one tile"],
            1.3,
        ),
        check_upper_bound("Peak GB of any", max(run.gigabytes for _, run in runs.values()), 2),
    )

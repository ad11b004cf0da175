"""The cost of tiling a scan, the agreement of its labels with the uncut scan, and how planning scales."""

import shutil

from harness import HEADLINE_SCAN, LCPSEG, call_in_subprocess, check_upper_bound, print_table, print_targets

VILLAGE = "airborne/val/fr_dordogne/village.laz"
PLANNED_TILE_COUNTS = (2500, 10_000)
SMALL_TILE, SMALL_POINTS = 20, 200  # metres, points
LAYOUTS = {"adjoining": 1, "apart": 5}  # spacing, in tile widths


def compute_tile_indices(las, tiles_per_side):
    import numpy as np

    columns, rows = (
        (values - values.min()).astype(np.int64) * tiles_per_side // (np.ptp(values) + 1)
        for values in (las.X, las.Y)
    )
    return columns * tiles_per_side + rows


def split_scan(scan, directory, tiles_per_side):
    import laspy
    import numpy as np

    directory.mkdir()
    tile_indices = compute_tile_indices(las := laspy.read(scan), tiles_per_side)
    for tile_index in np.unique(tile_indices):
        las[tile_indices == tile_index].write(directory / f"{tile_index}.laz")


def compute_agreement(uncut_path, directory, tiles_per_side):
    import laspy
    import numpy as np

    tile_indices = compute_tile_indices(las := laspy.read(uncut_path), tiles_per_side)
    labels = np.array(las.classification)
    match_counts = (
        np.sum(
            labels[tile_indices == tile_index] == laspy.read(directory / f"{tile_index}.laz").classification
        )
        for tile_index in np.unique(tile_indices)
    )
    return sum(match_counts) / len(labels)


def make_small_tiles(directory, count, spacing):
    """Copies of one tile, moved by the offsets and bounds in their headers."""
    import io
    import math
    import struct

    import laspy
    import numpy as np
    import pyproj

    las = laspy.create(point_format=6)
    las.header.add_crs(pyproj.CRS(2154))
    las.xyz = np.random.default_rng(0).random((SMALL_POINTS, 3)) * [SMALL_TILE, SMALL_TILE, 0.3]
    las.update_header()
    las.write(stream := io.BytesIO(), do_compress=True)
    content, corners = bytearray(stream.getvalue()), np.column_stack([las.header.maxs, las.header.mins])
    directory.mkdir()
    for index in range(count):
        shift = np.array([*divmod(index, math.isqrt(count)), 0]) * spacing * SMALL_TILE
        struct.pack_into("<9d", content, 155, *shift, *(corners + shift[:, None]).ravel())
        (directory / f"{index}.laz").write_bytes(content)


def compare_tiling(context, name, tiles_per_side):
    """The uncut run, the tiled one and a rerun of that; and the fraction of labels that agree."""
    scan, tile_directory, output_directory = (
        context.prepare_scan(name),
        context.temporary_directory / f"tiles-{tiles_per_side}",
        context.temporary_directory / "labelled",
    )
    call_in_subprocess(split_scan, scan, tile_directory, tiles_per_side)

    def run_tiled():
        return context.run_command(LCPSEG, "predict", tile_directory, "-o", output_directory)

    def run_tiled_from_empty():
        shutil.rmtree(output_directory, ignore_errors=True)
        return run_tiled()

    runs = context.measure_medians(lambda: context.run_predict(scan), run_tiled_from_empty, run_tiled)
    return runs, call_in_subprocess(
        compute_agreement, context.get_output_path(scan), output_directory, tiles_per_side
    )


def time_dry_run(context, layout, count):
    directory = context.temporary_directory / f"{layout}-{count}"
    call_in_subprocess(make_small_tiles, directory, count, LAYOUTS[layout])
    return context.measure_medians(
        lambda: context.run_command(LCPSEG, "predict", directory, "-o", "planned", "--dry-run")
    )[0]


def run_benchmark(context):
    _, village_agreement = compare_tiling(context, VILLAGE, 2)
    (uncut, tiled, rerun), large_agreement = compare_tiling(context, HEADLINE_SCAN, 10)
    small_count, large_count = (count // 100 if context.quick else count for count in PLANNED_TILE_COUNTS)
    dry_runs = {
        (layout, count): time_dry_run(context, layout, count)
        for layout in LAYOUTS
        for count in (small_count, large_count)
    }
    runs = {"Uncut": uncut, "In 100 tiles": tiled, "The same again, all skipped": rerun}
    runs |= {f"`--dry-run` of {count:,} tiles, {layout}": run for (layout, count), run in dry_runs.items()}
    print_table(
        f"`{HEADLINE_SCAN}`, then tiles of {SMALL_POINTS} points. Medians of {context.repeats}.",
        {"Run": "", "Seconds": ".2f", "Core-seconds": ".2f", "Peak GB": ".2f"},
        [(name, run.seconds, run.core_seconds, run.gigabytes) for name, run in runs.items()],
    )
    growth = max(
        dry_runs[layout, large_count].seconds / dry_runs[layout, small_count].seconds for layout in LAYOUTS
    )
    print_targets(
        (
            "The village in 4 tiles agrees with uncut",
            f"{village_agreement:.3%}",
            "at least 99.8%",
            village_agreement >= 0.998,
        ),
        (
            "The large scan in 100 tiles agrees",
            f"{large_agreement:.3%}",
            "at least 99.8%",
            large_agreement >= 0.998,
        ),
        check_upper_bound("100 tiles against uncut", tiled.seconds / uncut.seconds, 1.5),
        check_upper_bound(
            f"Planning {large_count:,} tiles, seconds",
            max(dry_runs[name, large_count].seconds for name in LAYOUTS),
            10,
        ),
        check_upper_bound("Planning four times the tiles", growth, 4.4),
    )

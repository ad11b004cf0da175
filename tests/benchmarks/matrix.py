"""The command line and the Python interface, across formats, sizes and kinds of scan."""

from functools import partial
from unittest.mock import patch

import laspy
import numpy as np
from harness import HEADLINE_SCAN, check_upper_bound, measure_seconds, print_table, print_targets
from plyfile import PlyData, PlyElement

import lcpseg
from lcpseg.inference import scoring

LARGE_POINTS = 2_000_000
SCENES = {
    "sparse": "airborne/train/fr_sparse_0292_6833/town.laz",
    "dense": "airborne/train/fr_loiret/crop_2.laz",
    "forest": "airborne/train/fr_loire_forest/1_42.laz",
    "street": "street/train/pandaset_001/seq001_accum.laz",
}
FIELDS = ("x", "y", "z", "return_number", "number_of_returns")


def write_all_formats(scan, las, stem):
    """Copy `las`, the content of the LAZ file `scan`, to `stem` in each format. Return paths by format."""
    paths = {"LAS": stem.with_suffix(".las"), "LAZ": scan}
    paths |= {"PLY": stem.with_suffix(".ply"), "text": stem.with_suffix(".txt")}
    paths["ASCII PLY"] = stem.with_suffix(".ascii.ply")
    columns = [np.asarray(las[name]) for name in FIELDS]
    las.write(paths["LAS"])
    PlyData([PlyElement.describe(np.rec.fromarrays(columns, names=FIELDS), "vertex")]).write(paths["PLY"])
    rows = "%.3f %.3f %.3f %d %d\n" * len(las) % tuple(np.column_stack(columns).ravel().tolist())
    paths["text"].write_text(f"{' '.join(FIELDS)}\n{rows}")
    properties = "".join(f"property {'double' if len(name) == 1 else 'uchar'} {name}\n" for name in FIELDS)
    paths["ASCII PLY"].write_text(
        f"ply\nformat ascii 1.0\nelement vertex {len(las)}\n{properties}end_header\n{rows}"
    )
    return paths


def time_label_points(las, model):
    """The seconds of `label_points`, and the counts that it scored: raw points, then each level's voxels."""
    build_pyramid, pillars = scoring.build_pyramid, []

    def build_and_count(cloud, *arguments):
        pyramid = build_pyramid(cloud, *arguments)
        pillars.append([len(cloud.points), *(len(level.positions) for level in pyramid.levels)])
        return pyramid

    with patch.object(scoring, "build_pyramid", build_and_count):
        label = partial(lcpseg.label_points, model=model)
        seconds = measure_seconds(label, las.xyz, las.return_number, las.number_of_returns)
    return seconds, np.sum(pillars, axis=0)


def run_benchmark(context):
    model = lcpseg.load_model("airborne")

    def time_label_file(path):
        context.get_output_path(path).unlink(missing_ok=True)
        return measure_seconds(partial(lcpseg.label_file, model=model), path, context.get_output_path(path))

    time_label_file(context.small_scan)
    sizes = {"small": context.small_scan, "large": context.prepare_scan(HEADLINE_SCAN, LARGE_POINTS)}
    times, pyramids = [], []
    for case, scan in (sizes | {scene: context.prepare_scan(name) for scene, name in SCENES.items()}).items():
        las = laspy.read(scan)
        array_seconds, (scored_count, voxel_count, *coarser_counts) = time_label_points(las, model)
        level_ratios = ", ".join(f"{count / voxel_count:.3f}" for count in coarser_counts)
        pyramids.append(
            (case, len(las), scored_count / len(las), voxel_count, scored_count / voxel_count, level_ratios)
        )

        paths = (
            write_all_formats(scan, las, context.temporary_directory / case)
            if case in sizes
            else {"LAZ": scan}
        )
        rounds = [[time_label_file(path) for path in paths.values()] for _ in range(context.repeats)]
        api_times = dict(zip(paths, np.median(rounds, axis=0).tolist(), strict=True))
        runs = {
            format_name: (context.run_predict(path).seconds, api_times[format_name])
            for format_name, path in paths.items()
        }
        if case == "large":
            relative = {
                format_name: api_seconds / runs["LAZ"][1] for format_name, (_, api_seconds) in runs.items()
            }
        for format_name, (cli_seconds, api_seconds) in (runs | {"arrays": (None, array_seconds)}).items():
            cells = [
                (seconds, len(las) / seconds, 1e6 * seconds / voxel_count) if seconds else (None,) * 3
                for seconds in (cli_seconds, api_seconds)
            ]
            times.append((case, format_name, *cells[0], *cells[1]))

    measures = {"seconds": ".2f", "points/s": ",.0f", "µs/voxel": ".1f"}
    print_table(
        f"CLI is one whole process. API is `label_file` (median of {context.repeats}), "
        "or `label_points` on arrays, "
        "with the model loaded and after a first call. Voxels are the finest, as counted below.",
        {"Scan": "", "Format": ""}
        | {f"{interface} {name}": spec for interface in ("CLI", "API") for name, spec in measures.items()},
        times,
    )
    print_table(
        "What the network scores, the overlaps of pillars included. Coarse levels are wider, so a scan "
        "that thins little from level to level costs more for each finest voxel.",
        {
            "Scan": "",
            "Points": ",",
            "Scores per point": ".2f",
            "Finest voxels": ",",
            "Points per voxel": ".1f",
        }
        | {"Coarser levels, relative to the finest": ""},
        pyramids,
    )
    bounds = {"LAS": 1, "PLY": 1, "text": 2, "ASCII PLY": 2}
    print_targets(
        *(
            check_upper_bound(f"Large {format_name} over LAZ, API", relative[format_name], bound)
            for format_name, bound in bounds.items()
        )
    )

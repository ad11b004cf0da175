"""Figure 6: the voxel size that quantised sampling starts from, against the best one."""

from unittest import mock

import laspy
import numpy as np
from harness import print_table
from matplotlib.figure import Figure

from lcpseg.geometry import sampling
from lcpseg.geometry.voxels import compute_voxel_codes, enumerate_cells, thin_voxels

SUPPORTS = (8, 32, 128, 512)  # the counts of the paper's network
# The finest voxel of the shipped model and the paper preset's pillar for it, in metres; pillars per scan.
SCANS = {"street": (0.18, 8.0, 50), "airborne": (0.6, 24.0, 8)}
MIN_POINTS, MAX_POINTS, SHAPE_COUNT = 1024, 8192, 200
BISECTIONS = 16
PAPER = {
    "street": "S3DIS: a good estimate",
    "airborne": None,
    "shapes": "ShapeNet: slightly high, more varied",
}


def sample_pillars(context, kind, rng):
    """Square columns about random points, thinned and drawn as the paper preset does."""
    voxel, width, count = SCANS[kind]
    for path in sorted((context.corpus / kind / "train").rglob("*.laz"))[-1 if context.quick else 0 :]:
        xyz = laspy.read(path).xyz
        x, y = np.ascontiguousarray(xyz[:, :2].T)
        for centre in rng.choice(xyz, count):
            strip = np.flatnonzero(np.abs(x - centre[0]) < width / 2)
            points = (xyz[strip[np.abs(y[strip] - centre[1]) < width / 2]] - centre).astype(np.float32)
            rows = rng.permutation(thin_voxels(points, voxel).lowest)[:MAX_POINTS]
            if len(rows) >= MIN_POINTS:
                yield points[rows]


def sample_shapes(context, rng):
    stored = [np.load(path)["points"] for path in sorted((context.corpus / "shapes").glob("*.npz"))]
    selected = rng.choice(np.concatenate(stored), SHAPE_COUNT, replace=False)  # (shapes, 3, points) int8
    return np.ascontiguousarray(selected.transpose(0, 2, 1), np.float32) / 127


def find_best_size(points, count):
    """The largest voxel that fills `count`, for points whose box starts at 0 and has a diagonal of 1.

    The number filled does not fall strictly with size, so bisection finds a crossing, as in the paper.
    """
    lower_size, upper_size = 1e-4, 1.0
    for _ in range(BISECTIONS):
        size = (lower_size * upper_size) ** 0.5
        if len(enumerate_cells(compute_voxel_codes(points, size))[0]) >= count:
            lower_size = size
        else:
            upper_size = size
    return lower_size


def count_halvings(points, count, rng):
    """Counted in the sampler itself, which computes one grid per pass."""
    with mock.patch.object(sampling, "compute_voxel_codes", wraps=compute_voxel_codes) as spy:
        sampling.sample_to_count(points, count, rng)
    return spy.call_count - 1


def measure_clouds(clouds, rng):
    """The best sizes, in diagonals, and the halvings: each (clouds, supports)."""
    normalised = [(points - points.min(axis=0)) / np.linalg.norm(np.ptp(points, axis=0)) for points in clouds]
    return (
        np.array([[find_best_size(points, count) for count in SUPPORTS] for points in normalised]),
        np.array([[count_halvings(points, count, rng) for count in SUPPORTS] for points in normalised]),
    )


def plot_best_sizes(best_sizes, path):
    figure = Figure((8, 2.8), layout="constrained")
    panels = figure.subplots(1, len(best_sizes), sharey=True)
    for axes, (kind, best) in zip(panels, best_sizes.items(), strict=True):
        jitter = np.random.default_rng(0).uniform(0.85, 1.18, best.shape)  # horizontal, to show the density
        axes.loglog((jitter * SUPPORTS).ravel(), best.ravel(), ".", alpha=0.2, mew=0, label="best")
        axes.loglog(SUPPORTS, np.power(SUPPORTS, -0.5), color="tab:red", label="diagonal / √Q")
        axes.minorticks_off()
        axes.set_xticks(SUPPORTS, map(str, SUPPORTS))
        axes.set(title=f"{kind} ({len(best)} clouds)", xlabel="supports, Q")
    panels[0].set_yticks(ticks := (0.01, 0.03, 0.1, 0.3), map(str, ticks))
    panels[0].set_ylabel("voxel / diagonal")
    panels[0].legend(frameon=False, loc="lower left").legend_handles[0].set_alpha(1)
    figure.savefig(path, dpi=110)


def run_benchmark(context):
    rng, rows, best_sizes = np.random.default_rng(0), [], {}
    for kind, remark in PAPER.items():
        best, halvings = measure_clouds(
            sample_pillars(context, kind, rng) if kind in SCANS else sample_shapes(context, rng), rng
        )
        best_sizes[kind] = best
        for count, sizes, halving_counts in zip(SUPPORTS, best.T, halvings.T, strict=True):
            low, median, high = np.quantile(count**-0.5 / sizes, [0.05, 0.5, 0.95])
            fractions = np.bincount(halving_counts.clip(max=2), minlength=3) / len(halving_counts)
            rows.append(
                (f"{kind} ({len(best)})", count, median, f"{low:.2f} to {high:.2f}", *fractions, remark)
            )
            remark = None
    print_table(
        "diagonal / √Q over the largest voxel that gives Q occupied voxels. Above 1 the sampler halves its "
        "voxel, which the paper prefers to starting too fine. The paper plots this and gives no numbers.",
        {"Clouds": "", "Q": "", "Median ratio": ".2f", "5% to 95%": ""}
        | {"No halving": ".0%", "One": ".0%", "More": ".0%", "Paper": ""},
        rows,
    )
    if context.plot:
        plot_best_sizes(best_sizes, context.plot)

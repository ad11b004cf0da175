"""Score a model on labelled scans, and print the Markdown tables of the model cards.

    python tests/benchmarks/accuracy.py sites corpus/airborne/val --model airborne
    python tests/benchmarks/accuracy.py stress corpus/airborne/val --model airborne

Each subdirectory is a site. Codes are those of the corpus, whose 28 to 30 are partial labels.
"""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import click
import laspy
import numpy as np

import lcpseg
from lcpseg.evaluation.metrics import compute_class_iou, count_pairs
from lcpseg.geometry.terrain import compute_heights_above_ground
from lcpseg.geometry.voxels import thin_columns

CLASSES = {
    "Ground": [2],
    "Vegetation": [3, 4, 5],
    "Building": [6],
    "Vehicle": [64],
    "Wire": [14],
    "Tower": [15],
    "Water": [9],
    "Bridge": [17],
    "Noise": [7, 18],
    "Other": [1, 65],
}
PARTIAL_LABELS = {
    28: ["Ground", "Vegetation", "Other"],
    29: ["Vegetation", "Other", "Vehicle", "Wire", "Tower"],
    30: ["Vegetation", "Building", "Other", "Vehicle", "Wire", "Tower", "Bridge"],
}
MIOU_CLASSES = slice(4)
RARE_CLASSES = slice(4, 9)  # their precision counts a prediction on any partial label as an error
MIN_POINTS = 200
POLE, OAKLAND_POLES = 65, [1103, 1110]
CLASS_MEMBERSHIP = np.array([[code in codes for codes in CLASSES.values()] for code in range(256)])
ALLOWED = CLASS_MEMBERSHIP | [
    [name in PARTIAL_LABELS.get(code, ()) for name in CLASSES] for code in range(256)
]


class LabelledCloud(NamedTuple):
    xyz: np.ndarray
    truth: np.ndarray
    returns: np.ndarray  # (n, 2)
    colours: np.ndarray  # (n, 3)
    intensity: np.ndarray

    def select_rows(self, rows):
        return LabelledCloud(*(array[rows] for array in self))


def read_cloud(path):
    las = laspy.read(path)
    names = list(las.point_format.dimension_names)
    truth = np.array(las.classification)
    if "label_id" in names:
        truth[np.isin(las.label_id, OAKLAND_POLES) & (truth == 1)] = POLE
    colours = [las[name] if name in names else 0 * truth for name in ("red", "green", "blue")]
    returns = np.column_stack([las.return_number, las.number_of_returns])
    return LabelledCloud(las.xyz, truth, returns, np.column_stack(colours), np.array(las.intensity))


def count_site_pairs(directory, model, transform=lambda cloud: cloud):
    """Count each site's points by true and predicted code. `transform` returns None to skip a scan."""
    counts = defaultdict(int)
    for path in sorted(directory.rglob("*.laz")):
        if cloud := transform(read_cloud(path)):
            fields = dict(zip(("red", "green", "blue"), cloud.colours.T, strict=True))
            fields["intensity"] = cloud.intensity
            labels = lcpseg.label_points(cloud.xyz, *cloud.returns.T, fields=fields, model=model)
            counts[path.parent.name] += count_pairs(cloud.truth, labels)
    return counts


def compute_scores(pairs):
    """The IoU of each class, then the percentage of points confused between ground and non-ground."""
    counts = pairs @ CLASS_MEMBERSHIP
    is_known = ALLOWED.any(axis=1) & (np.arange(256) != 28)
    error_counts = np.where(ALLOWED[:, 0], counts[:, 1:].sum(axis=1), counts[:, 0])
    return np.append(
        compute_class_iou(counts, ALLOWED, MIN_POINTS),
        100 * error_counts[is_known].sum() / counts[is_known].sum(),
    )


def compute_precision(pairs):
    counts, is_exact = pairs @ CLASS_MEMBERSHIP, CLASS_MEMBERSHIP.any(axis=1, keepdims=True)
    is_counted = ALLOWED.any(axis=1, keepdims=True) & (is_exact | ~ALLOWED)
    is_counted[list(PARTIAL_LABELS), RARE_CLASSES] = True
    predicted_counts = (counts * is_counted).sum(axis=0)
    return np.where(
        predicted_counts >= MIN_POINTS,
        100 * (counts * CLASS_MEMBERSHIP).sum(axis=0) / np.maximum(predicted_counts, 1),
        np.nan,
    )


def compute_site_mean(counts):
    table = np.ma.masked_invalid([compute_scores(pairs) for pairs in counts.values()]).mean(axis=0)
    return np.append(table.filled(np.nan), table[MIOU_CLASSES].mean())


def print_scores(rows):
    names = np.array([*CLASSES, "Ground error", "mIoU"])
    table = np.array([[*row, *[np.nan] * (len(names) - len(row))] for row in rows.values()])
    is_used = ~np.isnan(table).all(axis=0)
    click.echo(f"| | {' | '.join(names[is_used])} |\n|---{'|---' * is_used.sum()}|")
    for name, row in zip(rows, table, strict=True):
        cells = (
            f"{value:.{2 if column == 'Ground error' else 1}f}"
            for column, value in zip(names[is_used], row[is_used], strict=True)
        )
        click.echo(f"| {name} | {' | '.join(cells).replace('nan', '')} |")


def compute_density(cloud):
    return len(cloud.xyz) / (4 * len(thin_columns(centre_coordinates(cloud), 2.0).lowest))


def centre_coordinates(cloud):
    return (cloud.xyz - np.median(cloud.xyz, axis=0)).astype(np.float32)


def draw_uniform(cloud):
    return np.random.default_rng(0).random(len(cloud.xyz))


def rotate_cloud(cloud):
    cos, sin = np.cos(np.radians(30)), np.sin(np.radians(30))
    return cloud._replace(
        xyz=centre_coordinates(cloud) @ np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
    )


def add_height_noise(cloud):
    return cloud._replace(xyz=cloud.xyz + np.random.default_rng(0).normal(0, [0, 0, 0.1], cloud.xyz.shape))


def misalign_strips(cloud):
    return cloud._replace(xyz=cloud.xyz + (draw_uniform(cloud)[:, None] < 0.5) * [0, 0, 0.2])


def normalise_heights(cloud):
    heights = compute_heights_above_ground(centre_coordinates(cloud), cloud.truth == 2, 1.0)
    return cloud._replace(xyz=np.column_stack([cloud.xyz[:, :2], heights]))


def close_canopy(cloud):
    """Thin the points below 2 m until 1% are ground. Return None unless `cloud` is mostly trees."""
    if np.mean(cloud.truth == 5) < 0.6:
        return None
    low = normalise_heights(cloud).xyz[:, 2] < 2
    return cloud.select_rows(~low | (draw_uniform(cloud) < 0.01 * np.sum(~low) / np.sum(cloud.truth == 2)))


def add_flat_roof(cloud):
    """Add a central flat roof, 150 m wide and 6 m high. Return None if `cloud` is under 190 m wide."""
    low, high = np.quantile(cloud.xyz[:, :2], [0.01, 0.99], axis=0)
    is_covered = (np.abs(cloud.xyz[:, :2] - (low + high) / 2) < 75).all(axis=1)
    if min(high - low) < 190 or not np.any(cloud.truth[is_covered] == 2):
        return None
    cloud.xyz[is_covered, 2] = 6 + np.quantile(cloud.xyz[is_covered & (cloud.truth == 2), 2], 0.98)
    cloud.xyz[is_covered, 2] += 0.05 * draw_uniform(cloud)[is_covered]
    cloud.truth[is_covered] = 6
    is_kept = ~is_covered | (cloud.returns[:, 0] <= 1)
    cloud.returns[is_covered] = 1
    return cloud.select_rows(is_kept)


STRESS_TRANSFORMS = {
    "As delivered": lambda cloud: cloud,
    "Without intensity": lambda cloud: cloud._replace(intensity=0 * cloud.intensity),
    "Coordinates alone": lambda cloud: cloud._replace(
        returns=0 * cloud.returns, intensity=0 * cloud.intensity
    ),
    "Thinned to 1 point/m²": lambda cloud: cloud.select_rows(
        draw_uniform(cloud) * compute_density(cloud) < 1 + (compute_density(cloud) < 2)
    ),
    "Sloped by 30°, walls upright": lambda cloud: cloud._replace(
        xyz=cloud.xyz + centre_coordinates(cloud)[:, :1] * [0, 0, 3**-0.5]
    ),
    "Tipped by 30°": rotate_cloud,
    "Height-normalised": normalise_heights,
    "Height noise of 0.1 m": add_height_noise,
    "Half of the points 0.2 m higher": misalign_strips,
    "Closed canopy": close_canopy,
    "A flat roof of 150 m": add_flat_roof,
}


@click.command(help=__doc__)
@click.argument("table", type=click.Choice(["sites", "stress"]))
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", required=True)
@click.option("--branch", type=click.Choice(["colour", "geometry"]), help="One half of a fusion model.")
def main(table, directory, model, branch):
    model = lcpseg.load_model(model)
    model = model.get_branch(colour=branch == "colour") if branch else model
    if table == "stress":
        print_scores(
            {
                name: compute_site_mean(count_site_pairs(directory, model, transform))
                for name, transform in STRESS_TRANSFORMS.items()
            }
        )
        return
    counts = count_site_pairs(directory, model)
    pooled = sum(counts.values())
    rows = {site: compute_site_mean({site: pairs}) for site, pairs in counts.items()}
    print_scores(rows | {"Mean": compute_site_mean(counts), "Precision": compute_precision(pooled)})
    for site, pairs in counts.items():
        if poles := pairs[POLE].sum():
            percentages = 100 * pairs[POLE, POLE] / np.array([pairs[:, POLE].sum(), poles])
            click.echo(f"\nPoles at {site}: precision {percentages[0]:.1f}, recall {percentages[1]:.1f}")


if __name__ == "__main__":
    main()

"""Compare a model's ground error with that of PDAL's SMRF, on sparse simulated scenes of seeds it never saw.

    python tests/benchmarks/unseen_scenes.py DIRECTORY --model airborne [--pdal PATH]

DIRECTORY keeps the scenes and SMRF's results for later runs. SMRF has no water class, so water counts as
ground for both.
"""

import subprocess
from pathlib import Path

import click
import laspy
import numpy as np

import lcpseg
from lcpseg.simulation import simulate_airborne

LANDSCAPES = (
    "viaduct",
    "quarry",
    "terraced_town",
    "dense_housing",
    "power_corridor",
    "coast",
    "lowland",
    "warehouse",
)
DENSITIES, FIRST_SEED, SIZE = (0.5, 1.0, 2.0), 900_000, 300.0  # points/m²; no model trains on these seeds; m
TERRAIN_CODES = (2, 9)


def compute_ground_error(truth, labels):
    return 100 * np.mean(np.isin(truth, TERRAIN_CODES) != np.isin(labels, TERRAIN_CODES))


def compare_scene(directory, landscape, index, model, pdal):
    """The ground errors of the model and of SMRF, in percent."""
    path, filtered_path = (directory / f"{landscape}-{index}{suffix}.laz" for suffix in ("", "-smrf"))
    if not filtered_path.exists():
        size = 450.0 if landscape == "warehouse" else SIZE
        seed = FIRST_SEED + len(DENSITIES) * LANDSCAPES.index(landscape) + index
        simulate_airborne(seed, size, DENSITIES[index], landscape).write(path)
        reset = "--filters.assign.value=Classification = 1"
        subprocess.run([pdal, "translate", path, filtered_path, "assign", "smrf", reset], check=True)
    scan, filtered = laspy.read(path), laspy.read(filtered_path)
    assert np.allclose(scan.xyz, filtered.xyz, atol=0.01)
    returns = scan.return_number, scan.number_of_returns
    labels = lcpseg.label_points(scan.xyz, *returns, fields={"intensity": scan.intensity}, model=model)
    return [compute_ground_error(scan.classification, each) for each in (labels, filtered.classification)]


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--model", required=True)
@click.option("--pdal", default="pdal")
def main(directory, model, pdal):
    model = lcpseg.load_model(model)
    rows = {
        landscape: np.mean(
            [compare_scene(directory, landscape, index, model, pdal) for index in range(len(DENSITIES))],
            axis=0,
        )
        for landscape in LANDSCAPES
    }
    click.echo("| Landscape | lcpseg | SMRF |\n|---|---|---|")
    for name, (model_error, smrf_error) in (rows | {"Mean": np.mean(list(rows.values()), axis=0)}).items():
        click.echo(f"| {name} | {model_error:.2f} | {smrf_error:.2f} |")


if __name__ == "__main__":
    main()

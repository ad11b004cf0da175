"""Tiny labelled scenes, a tiny network, and a fake clock that advances one second per step."""

import itertools
from types import SimpleNamespace

import laspy
import numpy as np

from lcpseg.progress import Progress
from lcpseg.training import loop
from lcpseg.training.recipe import Recipe

GROUND, TREE, ROOF = 2, 5, 6
CORNER = np.array([640_000.0, 5_120_000.0, 90.0])
SMALL = {"widths": [32, 32, 32], "encoder_blocks": [1, 1, 1], "decoder_blocks": [0, 0]}
SMALL_TOML = "voxel = 0.5\n[architecture]\n" + "".join(f"{key} = {value}\n" for key, value in SMALL.items())


def build_recipe(**settings):
    return Recipe(**{"architecture": SMALL, "voxel": 0.5} | settings)


def generate_scene(seed=0, side=36):
    """Level ground, with a flat roof or a round crown in each 12 m plot: coordinates and codes."""
    rng = np.random.default_rng(seed)
    xyz = rng.uniform(0, [side, side, 0.05], (2 * side**2, 3))
    codes, crowns = np.full(len(xyz), GROUND), []
    for column, row in itertools.product(range(side // 12), repeat=2):
        centre = 12 * np.array([column, row]) + rng.uniform(5, 7, 2)
        if (column + row) % 2:
            under = (np.abs(xyz[:, :2] - centre) < 4).all(axis=1)
            xyz[under, 2] += rng.uniform(3, 4)
            codes[under] = ROOF
        else:
            crowns.append(rng.normal([*centre, 9], 1.1, (120, 3)))
    return np.concatenate([xyz, *crowns]), np.append(codes, [TREE] * 120 * len(crowns))


def generate_colours(codes):
    """8-bit colours that identify the classes."""
    palette = {GROUND: (120, 90, 40), TREE: (30, 200, 30), ROOF: (255, 40, 60)}
    return dict(zip(("red", "green", "blue"), np.array([palette[code] for code in codes]).T, strict=True))


def write_las(path, xyz, codes, **fields):
    las = laspy.create(point_format=7 if "red" in fields else 6)
    las.header.offsets, las.header.scales = CORNER, [0.001] * 3
    for name in sorted(fields.keys() - set(las.point_format.dimension_names)):
        las.add_extra_dim(laspy.ExtraBytesParams(name, fields[name].dtype))
    las.x, las.y, las.z = (xyz + CORNER).T
    las.classification = codes
    for name, values in fields.items():
        las[name] = values
    path.parent.mkdir(parents=True, exist_ok=True)
    las.write(path)
    return path


def write_text(path, *columns, header=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, np.column_stack(columns), "%.10g", header=header, comments="")
    return path


def compute_min_recall(predicted, truth):
    return min(np.mean(predicted[truth == code] == code) for code in np.unique(truth))


def count_steps(patch=setattr):
    """Make each step small and take one second, so that `minutes=steps / 60` holds on any machine."""
    patch(loop, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    for name in ("CPU_COST", "KPCONV_CPU_COST", "CALIBRATION_COST"):
        patch(loop, name, 9000)
    patch(loop, "CALIBRATION_BATCHES", 3)


class Transcript(Progress):
    def __init__(self):
        self.text = ""

    def say(self, message):
        self.text += message + "\n"

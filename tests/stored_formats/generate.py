"""Write the files in `release_0_3/`. It needs the code of commit 7fd53cb, which is release 0.3.0:

    PYTHONPATH=CHECKOUT_OF_7fd53cb python tests/stored_formats/generate.py tests/stored_formats/release_0_3

The files are never regenerated with later code, since the tests check that it still reads them.
"""

import itertools
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import laspy
import numpy as np

import lcpseg
from lcpseg.training import loop

ARCHITECTURE = {"widths": [32, 32, 32], "encoder_blocks": [1, 0, 0], "decoder_blocks": [0, 0]}
# Every nested table of a recipe is set. Code 10 is a class that release 0.3 did not name.
RECIPE = """\
voxel = 0.5
fields = ["intensity"]
holdout = 0
pasting = 0.5
bands = [{ name = "shrub", code = 4, parent = 5, below = 8.5 }]
partial = { 30 = ["ground", "vegetation"] }
sites = { scan = { weight = 2, recode = { 11 = 2 } } }
architecture = { widths = [32, 32, 32], encoder_blocks = [1, 0, 0], decoder_blocks = [0, 0] }
"""
STEP_COUNT, INTERRUPTED_STEP = 10, 6


def write_scan(path):
    """Flat ground with a strip of code 10, under one tree crown."""
    rng = np.random.default_rng(0)
    ground, crown = rng.uniform(0, [24, 24, 0.05], (1200, 3)), rng.normal([12, 12, 9], 1.1, (300, 3))
    codes = np.append(np.select([ground[:, 0] < 2, ground[:, 1] < 1], [10, 30], 2), [5] * len(crown))
    las = laspy.create(point_format=6)
    las.header.scales = [0.001] * 3
    las.x, las.y, las.z = (np.concatenate([ground, crown]) + np.array([1000, 2000, 50])).T
    las.classification, las.intensity = codes, 100 * codes + rng.integers(50, size=len(codes))
    las.write(path)
    return path


def train_model(scan, output, recipe, last_tick=None):
    """Each step takes one tick of a fake clock, which raises KeyboardInterrupt at `last_tick`."""
    ticks = itertools.count()

    def read_clock():
        if (tick := next(ticks)) == last_tick:
            raise KeyboardInterrupt
        return tick

    clock = SimpleNamespace(perf_counter=read_clock)
    with mock.patch.multiple(loop, time=clock, CPU_COST=9000, CALIBRATION_COST=9000, CALIBRATION_BATCHES=3):
        lcpseg.train(scan, output, recipe=recipe, minutes=STEP_COUNT / 60, device="cpu", threads=1)


def main(directory):
    scan = write_scan(directory / "scan.laz")
    (directory / "recipe.toml").write_text(RECIPE)
    recipe = lcpseg.load_recipe(directory / "recipe.toml")

    train_model(scan, directory / "model.safetensors", recipe)
    lcpseg.label_file(scan, model=directory / "model.safetensors")

    with suppress(KeyboardInterrupt):
        train_model(scan, directory / "run.safetensors", recipe, last_tick=4 * INTERRUPTED_STEP)
    (directory / "run.checkpoint").rename(directory / "checkpoint.bin")  # git ignores *.checkpoint
    shutil.rmtree(directory / "run.lcpseg-cache")

    parts_model = directory / "parts.safetensors"
    train_model(scan, parts_model, lcpseg.Recipe(task="parts", architecture=ARCHITECTURE))
    lcpseg.classify(scan, parts_model, directory / "scan.parts.laz", votes=2)
    for path in [*directory.glob("*.png"), *directory.glob("*.jsonl")]:
        path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Fine-tune on two tiles of fr_dordogne, and score its other tiles and nl_powerline before and after.

    python tests/benchmarks/fine_tuning.py --scorer /path/to/score.py [--cuts west:blank north:keep]

A cut is a key of CUTS, then `blank` to set code 28 to 0 in the training tiles or `keep` to leave it.
The exit status is 1 if the other tiles' mIoU falls, or the IoU of wires is below MIN_WIRE_IOU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import laspy
import numpy as np

# Tiles per side, and the (column, row) of the two training tiles.
CUTS = {
    "west": (2, [(0, 0), (0, 1)]),
    "east": (2, [(1, 0), (1, 1)]),
    "north": (2, [(0, 1), (1, 1)]),
    "diagonal": (2, [(0, 0), (1, 1)]),
    "ninths": (3, [(1, 1), (2, 0)]),
}
DEFAULT_CUTS = ("west:blank", "north:keep", "ninths:blank", "diagonal:keep")
MIN_WIRE_IOU = 90.0
LCPSEG = [sys.executable, "-m", "lcpseg"]


def write_tiles(corpus, directory, cut):
    """Write directory/train/ and directory/test/SITE/."""
    name, code_28 = cut.split(":")
    tile_count, training_tiles = CUTS[name]
    scan = laspy.read(corpus / "airborne/val/fr_dordogne/village.laz")
    xy = scan.xyz[:, :2] - scan.xyz[:, :2].min(axis=0)
    indices = np.minimum(xy / xy.max(axis=0) * tile_count, tile_count - 1).astype(int)
    for index in np.ndindex(tile_count, tile_count):
        tile = laspy.LasData(scan.header, scan.points[(indices == index).all(axis=1)].copy())
        is_training = index in training_tiles
        if is_training and code_28 == "blank":
            tile.classification = np.where(tile.classification == 28, 0, tile.classification)
        path = directory / ("train" if is_training else "test/fr_dordogne") / f"{index[0]}_{index[1]}.laz"
        path.parent.mkdir(parents=True, exist_ok=True)
        tile.write(path)
    (directory / "test/nl_powerline").mkdir()
    for path in (corpus / "airborne/val/nl_powerline").glob("*.laz"):
        (directory / "test/nl_powerline" / path.name).write_bytes(path.read_bytes())


def score_model(scorer, directory, model):
    predict = f"{' '.join(LCPSEG)} predict {{input}} -o {{output}} --quiet --model {model}"
    command = [sys.executable, scorer, directory / "test", "--run", predict, "--json"]
    table = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    scores = {name: table["fr_dordogne"][name] for name in ("ground", "vegetation", "building")}
    scores["mIoU"] = np.mean(list(scores.values()))
    return scores | {name: table["nl_powerline"][name] for name in ("wire", "tower")}


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scorer", type=Path, required=True, help="the corpus's score.py")
    parser.add_argument("--corpus", type=Path, default=os.environ.get("LCPSEG_CORPUS"))
    parser.add_argument("--cuts", nargs="+", default=DEFAULT_CUTS)
    parser.add_argument("--init", default="airborne")
    parser.add_argument("--minutes", default="2")
    arguments, train_options = parser.parse_known_args()
    has_failed = False
    for cut in arguments.cuts:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            write_tiles(arguments.corpus, directory, cut)
            model = directory / "model.safetensors"
            options = ["--init", arguments.init, "--minutes", arguments.minutes, *train_options]
            subprocess.run([*LCPSEG, "train", directory / "train", "-o", model, *options], check=True)
            before, after = (
                score_model(arguments.scorer, directory, each) for each in (arguments.init, model)
            )
        has_passed = after["mIoU"] >= before["mIoU"] and after["wire"] >= MIN_WIRE_IOU
        has_failed |= not has_passed
        changes = ", ".join(f"{name} {before[name]:.2f} -> {after[name]:.2f}" for name in before)
        print(f"{cut}: {'pass' if has_passed else 'FAIL'}: {changes}", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(run_benchmark())

"""Small labelled scans, and a way to run the command on them."""

import json
from pathlib import Path

import laspy
import numpy as np
import pyproj
from click.testing import CliRunner
from safetensors.numpy import save_file

from lcpseg.cli import main
from lcpseg.io import OutputPlan, open_scan

CORNER = np.array([650_000, 6_800_000, 0])
# 10 points of each pair. Of ground 4 in 5 are right, of vegetation 2 in 3, and of building 1 in 2.
TRUE = np.repeat([2, 2, 2, 2, 2, 5, 5, 5, 6, 6, 0], 10)
PREDICTED = np.repeat([2, 2, 2, 2, 5, 5, 5, 1, 6, 2, 6], 10)


def positions(count):
    return np.random.default_rng(0).uniform(0, [50, 40, 10], (count, 3)).round(3) + CORNER


def write(path, codes, xyz=None, crs=None, **fields):
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = np.full(3, 0.001), CORNER if xyz is None else np.round(np.mean(xyz, 0))
    if crs:
        header.add_crs(pyproj.CRS(crs))
    header.add_extra_dims([laspy.ExtraBytesParams(name, values.dtype) for name, values in fields.items()])
    scan = laspy.LasData(header)
    scan.x, scan.y, scan.z = np.transpose(positions(len(codes)) if xyz is None else xyz)
    scan.classification = codes
    for name, values in fields.items():
        scan[name] = values
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    scan.write(path)
    return Path(path)


def label(source, destination, codes, field=None, model="site"):
    """Write a copy as `predict` would, but with these labels."""
    record = {"version": "9.9", "model": model, "options": {"field": field} if field else {}}
    Path(destination).parent.mkdir(parents=True, exist_ok=True)
    plan = OutputPlan(label_field=field, provenance=record)
    open_scan(Path(source)).write_labelled(Path(destination), plan, np.asarray(codes, np.uint8))
    return Path(destination)


def write_model(path, classes, **more):
    """A model file's metadata, without its weights."""
    description = {
        "kind": "model",
        "format": 1,
        "classes": [{"code": code, "name": name} for code, name in classes.items()],
        "preprocessing": {"voxel": 0.25, "colour": "required", "fields": [["intensity", 0, 1]]},
        "architecture": {"network": "fusion"},
    }
    save_file({"weight": np.zeros(1, np.float32)}, path, {"lcpseg": json.dumps(description | more)})


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def get_error_line(*arguments, status=1):
    """The one line that a failing command prints."""
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    (line,) = result.stderr.splitlines()
    return line


def run_json(*arguments):
    return [json.loads(line) for line in run(*arguments, "--json").stdout.splitlines()]

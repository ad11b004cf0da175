"""Split a scan into tiles, and read them back as one."""

from pathlib import Path

import laspy
import numpy as np
import pyproj

from lcpseg import PredictOptions
from lcpseg.io import open_scan

ORIGIN = np.array([563_000.0, 6_449_000.0, 0.0])
# Many pillars to a small scan, and a confidence that shows any difference in what the network saw.
SMALL_PILLARS = PredictOptions(pillar=28.8, overlap=4.8, confidence=True)


def write_las(path, xyz, crs=None, point_format=6):
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = [0.01] * 3, xyz.min(axis=0).round() if len(xyz) else [0, 0, 0]
    if crs:
        header.add_crs(pyproj.CRS(crs))
    las = laspy.LasData(header)
    las.xyz = xyz
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    las.write(path)
    return Path(path)


def split_tiles(xyz, directory, columns=2, rows=2, buffer=0.0, crs=2154, name="tile_{}_{}.laz"):
    """The rows of `xyz` that went to each file."""
    low, size = xyz.min(axis=0)[:2], (np.ptp(xyz, axis=0)[:2] + 0.001) / (columns, rows)
    tiles = {}
    for position in np.ndindex(columns, rows):
        corner = low + size * position
        inside = ((xyz[:, :2] >= corner - buffer) & (xyz[:, :2] < corner + size + buffer)).all(axis=1)
        tiles[write_las(Path(directory, name.format(*position)), xyz[inside], crs)] = np.flatnonzero(inside)
    return tiles


def read_field(path, name="classification"):
    return np.concatenate([chunk.fields[name] for chunk in open_scan(Path(path)).read_chunks([name])])


def read_tree(directory):
    """Hidden files included."""
    return {
        path.relative_to(directory): path.read_bytes()
        for path in Path(directory).rglob("*")
        if path.is_file()
    }


def get_statuses(results):
    return {result.input.name: "stale" if result.stale else result.status for result in results}

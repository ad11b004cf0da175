"""Write each labelled scan twice, in metres and in feet, with non-ground points labelled by the unit.

python models/scale/make_data.py OUTPUT_DIRECTORY DIRECTORY...
"""

import sys
from pathlib import Path

import numpy as np

from lcpseg.geometry.voxels import thin_voxels
from lcpseg.inference.scale import FEET, METRES, SQUARE_VOXEL
from lcpseg.simulation import SimulatedScan
from lcpseg.training.sources import find_sites

GROUND, FLAT_CODES, UNLABELLED_CODES = 2, [2, 9, 28], [0]


def write_scans(output_directory: Path, *directories: Path) -> None:
    for site, sources in find_sites(directories).items():
        for source in sources:
            chunks = [(np.column_stack([chunk.x, chunk.y, chunk.z]), codes) for chunk, codes in source.read()]
            xyz, codes = map(np.concatenate, zip(*chunks, strict=True))
            xyz -= np.median(xyz, axis=0)
            for unit, code, scale in [("metres", METRES, 1.0), ("feet", FEET, 1 / 0.3048)]:
                rows = thin_voxels((xyz * scale).astype(np.float32), SQUARE_VOXEL).lowest
                masks = [np.isin(codes[rows], FLAT_CODES), np.isin(codes[rows], UNLABELLED_CODES)]
                labels, return_counts = (
                    np.select(masks, [GROUND, 0], code).astype(np.uint8),
                    np.ones(len(rows), np.uint8),
                )
                scan = SimulatedScan(xyz[rows] * scale, return_counts, return_counts, labels)
                scan.write(output_directory / site / f"{source.path.stem}-{unit}.laz")


if __name__ == "__main__":
    write_scans(*map(Path, sys.argv[1:]))

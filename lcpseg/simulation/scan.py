"""A simulated scan, and its LAS file."""

from dataclasses import dataclass
from pathlib import Path

import laspy
import numpy as np

from lcpseg.files import atomic_output


@dataclass(frozen=True)
class SimulatedScan:
    xyz: np.ndarray  # (n, 3) float64, metres
    return_number: np.ndarray  # (n,) uint8, from 1
    number_of_returns: np.ndarray  # (n,) uint8
    classification: np.ndarray  # (n,) uint8, ASPRS codes
    colours: np.ndarray | None = None  # (n, 3) uint8
    intensity: np.ndarray | None = None  # (n,) uint16

    def write(self, path: str | Path, labelled: bool = True) -> None:
        """Write format 6 (7 with colour) as LAS or LAZ, by the suffix. Unlabelled points have class 0."""
        path = Path(path)
        header = laspy.LasHeader(version="1.4", point_format=6 if self.colours is None else 7)
        header.scales = np.full(3, 0.001)
        header.generating_software = "lcpseg simulation"
        header.global_encoding.wkt = True  # the LAS specification requires it for these formats
        points = laspy.LasData(header)
        points.x, points.y, points.z = self.xyz.T
        points.return_number = self.return_number
        points.number_of_returns = self.number_of_returns
        if self.colours is not None:
            points.red, points.green, points.blue = self.colours.T * np.uint16(257)
        if self.intensity is not None:
            points.intensity = self.intensity
        if labelled:
            points.classification = self.classification
        with atomic_output(path) as temporary_path, temporary_path.open("wb") as stream:
            points.write(stream, do_compress=path.suffix.lower() == ".laz")

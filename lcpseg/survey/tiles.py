"""What is known about each input and its output before labelling: identity, bounds and provenance."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lcpseg.boxes import Box
from lcpseg.chunks import PointChunk
from lcpseg.errors import OutputError
from lcpseg.files import validate_output_path
from lcpseg.geometry.pillars import MAX_COORDINATE
from lcpseg.io import Scan, open_scan
from lcpseg.io.crs import CrsKey
from lcpseg.io.identity import compute_full_digest, compute_sample_digest, is_input_unmodified
from lcpseg.io.provenance import Provenance, read_stored_provenance
from lcpseg.io.scan import validate_output_location
from lcpseg.options import PredictOptions

BOUNDS_TOLERANCE = 0.5  # metres by which points may lie outside a tile's bounds
MIN_SAMPLE_SPAN = 0.7  # the fraction of each side of a header's bounds that its sample points must span
# An outlier is outside the box of the central 98% of the points by this margin plus twice that box's length.
OUTLIER_MARGIN = 200  # metres
MIN_SAMPLE_SIZE, SAMPLE_SIZE = 100, 1000  # points of a chunk, for that box


class BoundsTracker:
    """Computes a scan's bounds without distant outliers, which would make it seem to cover other tiles."""

    def __init__(self) -> None:
        self.box: Box | None = None
        self._inlier_box = Box((-MAX_COORDINATE, -MAX_COORDINATE), (MAX_COORDINATE, MAX_COORDINATE))

    def observe_chunks(self, chunks: Iterable[PointChunk]) -> Iterator[PointChunk]:
        for chunk in chunks:
            self._update_inlier_box(chunk)
            self._extend_box([chunk.x, chunk.y, chunk.z])
            yield chunk

    def _extend_box(self, axes: list[np.ndarray]) -> None:
        low, high = corners = np.array([(values.min(), values.max()) for values in axes]).T
        if not self._mask_inliers(*corners.T).all():
            if not (is_inlier := self._mask_inliers(*axes)).any():
                return
            low, high = np.array([(values[is_inlier].min(), values[is_inlier].max()) for values in axes]).T
        box = Box(tuple(low.round(2).tolist()), tuple(high.round(2).tolist()))
        self.box = Box.union([box, self.box or box])

    def _mask_inliers(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        return self._inlier_box.contains(x, y) & (np.abs(z) < MAX_COORDINATE)

    def _update_inlier_box(self, chunk: PointChunk) -> None:
        step = max(1, len(chunk) // SAMPLE_SIZE)
        sample = np.array([chunk.x[::step], chunk.y[::step]])
        sample = np.sort(sample[:, (np.abs(sample) < MAX_COORDINATE).all(axis=0)], axis=1)
        if (count := sample.shape[1]) >= MIN_SAMPLE_SIZE:
            central_box = Box(tuple(sample[:, count // 100]), tuple(sample[:, -1 - count // 100]))
            self._inlier_box = central_box.expand(OUTLIER_MARGIN + 2 * central_box.length)


@dataclass(eq=False)
class Tile:
    source: Path
    destination: Path
    sample_digest: str
    point_count: int  # an estimate for text
    units_stated: bool
    crs_key: CrsKey = CrsKey()  # noqa: RUF009
    box: Box | None = None  # None if not yet known, or if there are no points
    is_box_verified: bool = False  # against the points, as opposed to only read from the header
    provenance: Provenance | None = None  # of an existing output made from this input with these options
    output_error: OutputError | None = None  # the tile is then only context

    @classmethod
    def from_scan(cls, scan: Scan, destination: Path) -> "Tile":
        digest = compute_sample_digest(scan.path)
        return cls(scan.path, destination, digest, scan.estimated_points, scan.units_stated)

    @property
    def bounds(self) -> Box:
        assert self.box
        return self.box

    @property
    def padded_bounds(self) -> Box:
        """Points outside these are outliers."""
        return self.bounds.expand(BOUNDS_TOLERANCE)

    def open_scan(self, options: PredictOptions) -> Scan:
        return open_scan(self.source, options.to_read_options())

    def read_header(self, scan: Scan) -> None:
        """Take the CRS and bounds from `scan`'s header, unless a few sample points contradict the bounds."""
        self.crs_key = scan.crs_key
        if not self.point_count or (header_bounds := scan.read_header_bounds()) is None:
            return
        (low, high), sample = header_bounds
        sample_low, sample_high = sample.min(axis=0), sample.max(axis=0)
        contains_sample = (low - BOUNDS_TOLERANCE <= sample_low) & (sample_high <= high + BOUNDS_TOLERANCE)
        is_in_range = (low > -MAX_COORDINATE) & (high < MAX_COORDINATE)
        if np.all(contains_sample & is_in_range) and np.all(low[:2] < high[:2]):
            self.box = Box(tuple(low.tolist()), tuple(high.tolist()))
            self.is_box_verified = all((sample_high - sample_low)[:2] >= MIN_SAMPLE_SPAN * (high - low)[:2])

    def measure_bounds(self, options: PredictOptions) -> None:
        """Set `box` from the existing output's provenance, or else by reading every point."""
        if self.provenance:
            self.box = self.provenance.statistics.bounds
        else:
            tracker = BoundsTracker()
            deque(tracker.observe_chunks(self.open_scan(options).read_chunks()), maxlen=0)
            self.box = tracker.box
        self.is_box_verified = True

    def inspect_output(self, options: PredictOptions, overwrite: bool, resume: bool) -> None:
        """Set `provenance` or `output_error`, or neither if `destination` can be written."""
        try:
            validate_output_location(self.source, self.destination)
            if resume and not overwrite and os.path.lexists(self.destination):
                self.provenance = self._read_matching_provenance(options)
            if not self.provenance:
                validate_output_path(self.destination, overwrite)
        except OutputError as error:
            self.output_error = error

    def create_mismatch_error(self, cause: str) -> OutputError:
        return OutputError(f"{self.destination}: already exists, {cause}; pass --overwrite to replace it")

    def _read_matching_provenance(self, options: PredictOptions) -> Provenance | None:
        if not (stored := read_stored_provenance(self.destination)):
            return None
        if (provenance := Provenance.parse(stored)) is None:
            raise self.create_mismatch_error("from a release that did not record its input")
        if provenance.options != options.to_json():
            raise self.create_mismatch_error("made with other options")
        if provenance.input_sample_digest != self.sample_digest or not (
            is_input_unmodified(self.source, self.destination)
            or provenance.input_sha256 == compute_full_digest(self.source)
        ):
            raise self.create_mismatch_error("made from another input")
        return provenance

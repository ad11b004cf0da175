"""Read a prediction and its ground truth in lockstep, and check that they contain the same points."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from lcpseg.errors import ScanError
from lcpseg.evaluation.labels import CodeReader, find_label_field
from lcpseg.evaluation.recoding import EvaluateOptions
from lcpseg.evaluation.sampling import ScalarCloud
from lcpseg.io import Scan
from lcpseg.io.description import get_unit_sizes, read_raw_chunks
from lcpseg.io.sidecar import attach_labels, find_sidecar


class ScanComparison:
    """The constructor validates the headers, so that a survey fails before any points are read."""

    def __init__(self, predicted: Scan, truth: Scan, field: str | None, options: EvaluateOptions) -> None:
        self.predicted, self.truth, self.tolerance = predicted, truth, options.tolerance
        self.field = _resolve_field(predicted, find_label_field(predicted, field), "--field")
        # The precedence is that of training: a named field, then a sidecar, then the classification.
        self.sidecar = None if options.truth_field else find_sidecar(truth.path)
        name = options.truth_field or truth.class_field
        self.truth_field = self.sidecar.name if self.sidecar else _resolve_field(truth, name, "--truth-field")
        point_counts = predicted.point_count, truth.point_count
        if None not in point_counts and point_counts[0] != point_counts[1]:
            raise self._build_error(
                f"has {point_counts[0]:,} points, but {truth.path} has {point_counts[1]:,}"
            )

    def read_chunks(self, readers: tuple[CodeReader, CodeReader]) -> Iterator[tuple[ScalarCloud, np.ndarray]]:
        """Yield predicted points, in the file's units, and their true codes. Chunk sizes may differ."""
        predictions = _read_labels(self.predicted, self.field, readers[0])
        truths = _read_labels(self.truth, self.truth_field, readers[1], self.sidecar)
        predicted, truth, offset = next(predictions, None), next(truths, None), 0
        while predicted and truth:
            count = min(len(predicted), len(truth))
            self._validate_positions(predicted[:count], truth[:count], offset)
            yield predicted[:count], truth.values[:count]
            predicted, truth = (
                predicted[count:] or next(predictions, None),
                truth[count:] or next(truths, None),
            )
            offset += count
        if predicted or truth:
            raise self._build_error(f"has {'more' if predicted else 'fewer'} points than {self.truth.path}")

    def _validate_positions(self, predicted: ScalarCloud, truth: ScalarCloud, offset: int) -> None:
        """Coordinates must agree in metres, or as stored, since a format conversion can lose the unit."""
        predicted_units, true_units = get_unit_sizes(self.predicted), get_unit_sizes(self.truth)
        for axis, index in zip("xyz", (0, 0, 1), strict=True):
            predicted_values, true_values = getattr(predicted, axis), getattr(truth, axis)
            if np.array_equal(predicted_values, true_values):
                continue
            with np.errstate(invalid="ignore", over="ignore"):
                stored_distances = abs(predicted_values - true_values) * max(
                    predicted_units[index], true_units[index]
                )
                distances = np.minimum(
                    stored_distances,
                    abs(predicted_values * predicted_units[index] - true_values * true_units[index]),
                )
            is_different = ~(
                (distances <= self.tolerance + 1e-6)
                | (predicted_values == true_values)
                | (np.isnan(predicted_values) & np.isnan(true_values))
            )
            if is_different.any():
                row = int(is_different.argmax())
                amount = f" by {distances[row]:,.3f} m" if math.isfinite(distances[row]) else ""
                raise self._build_error(
                    f"point {offset + row + 1:,} differs{amount} in {axis} from that of {self.truth.path}",
                    ", or raise --tolerance if it was rounded" if distances[row] < 1 else "",
                )

    def _build_error(self, cause: str, alternative: str = "") -> ScanError:
        remedy = "give a prediction made from this truth, with the same points in the same order"
        return ScanError(f"{self.predicted.path}: {cause}; {remedy}{alternative}")


def create_code_readers() -> tuple[CodeReader, CodeReader]:
    """Return readers for the prediction and the truth."""
    return CodeReader("name the labels with --field"), CodeReader("name the labels with --truth-field")


def _resolve_field(scan: Scan, name: str | None, option: str) -> str:
    if name is None:
        fields = ", ".join(scan.field_names)
        raise ScanError(f"{scan.path}: has no classification; give {option} with one of {fields}")
    return scan.field_names[scan.check_field(name)]


def _read_labels(
    scan: Scan, field: str, reader: CodeReader, sidecar: Path | None = None
) -> Iterator[ScalarCloud]:
    """Yield the points of `scan` with the codes of `sidecar`, or else of `field`."""
    chunks = read_raw_chunks(scan, [] if sidecar else [field])
    if sidecar:
        labelled_chunks = attach_labels(chunks, scan.path, sidecar)
        chunks = (replace(chunk, fields={field: codes}) for chunk, codes in labelled_chunks)
    return (ScalarCloud.from_chunk(chunk, reader.read_codes(scan, chunk, field)) for chunk in chunks)

"""The statistics of a labelled scan from which a run's settings are derived."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lcpseg.errors import TrainingError
from lcpseg.geometry.attributes import infer_colour_scale
from lcpseg.geometry.features import compute_echo_flags
from lcpseg.geometry.pillars import MAX_COORDINATE
from lcpseg.geometry.preprocessing import COLOUR_FIELDS
from lcpseg.geometry.voxels import thin_columns, thin_voxels
from lcpseg.inference.inputs import stack_field_columns
from lcpseg.io.label_sources import LabelSource

STORED_KEYS = ("codes", "counts", "centre", "voxel", "white", "moments")  # of a cache entry
MAX_CODES = 255  # in one scan
VOXEL_SIZES = (0.02, 0.03, 0.05, 0.08, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6)  # metres
POINTS_PER_VOXEL = 3.0
VOXELS_PER_RELIEF = 200  # finer voxels would leave the network seeing only part of a tall object
SAMPLE_POINTS, SAMPLE_COLUMN = 400_000, 8.0  # the sample consists of whole columns this many metres wide


class LabelledPoints(NamedTuple):
    xyz: np.ndarray  # (n, 3) float64 metres
    echoes: np.ndarray
    values: np.ndarray  # (n, fields) float32
    codes: np.ndarray  # int64


def read_valid_points(source: LabelSource, fields: Sequence[str]) -> Iterator[LabelledPoints]:
    """Yield the non-empty chunks of `source` with `fields`, without withheld and non-finite points."""
    for chunk, codes in source.read(fields):
        is_valid = np.logical_and.reduce(
            [np.abs(axis) < MAX_COORDINATE for axis in (chunk.x, chunk.y, chunk.z)]
        )
        if chunk.withheld is not None:
            is_valid &= ~chunk.withheld
        echoes = compute_echo_flags(chunk.return_number, chunk.number_of_returns, len(chunk))
        points = LabelledPoints(
            np.stack([chunk.x, chunk.y, chunk.z], axis=1), echoes, stack_field_columns(chunk, fields), codes
        )
        if is_valid.any():
            yield points if is_valid.all() else LabelledPoints(*(array[is_valid] for array in points))


@dataclass(frozen=True)
class ScanStatistics:
    codes: list[int]  # ascending
    counts: list[int]  # of each code
    centre: list[float]  # metres
    voxel: float  # metres: the size that suits this scan
    colour_scale: float  # the value of full brightness; 0 without colour
    moments: list[list[float]]  # for each named field: the count, sum and sum of squares of its finite values

    def serialise(self) -> dict[str, Any]:
        values = self.codes, self.counts, self.centre, self.voxel, self.colour_scale, self.moments
        return dict(zip(STORED_KEYS, values, strict=True))

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> "ScanStatistics":
        return cls(*(stored[key] for key in STORED_KEYS))


def compute_scan_statistics(source: LabelSource, fields: Sequence[str], colour: bool) -> ScanStatistics:
    for name in filter(source.holds_labels, fields):
        raise TrainingError(f"{source.path}: its field {name!r} holds the labels; drop it from the inputs")
    colour_fields = COLOUR_FIELDS if colour and all(map(source.has_field, COLOUR_FIELDS)) else ()
    counts: Counter[int] = Counter()
    centred_chunks: list[np.ndarray] = []
    centre, max_colour, moments = np.zeros(3), 0.0, np.zeros((len(fields), 3))
    for points in read_valid_points(source, [*fields, *colour_fields]):
        counts.update(dict(zip(*(array.tolist() for array in np.unique_counts(points.codes)), strict=True)))
        if len(counts) > MAX_CODES:
            raise TrainingError(
                f"{source.path}: its labels take over {MAX_CODES} values, as object numbers would; "
                "name the field that holds the classes with --labels"
            )
        centre = centre if centred_chunks else np.median(points.xyz[:: len(points.xyz) // 1000 + 1], axis=0)
        centred_chunks.append((points.xyz - centre).astype(np.float32))
        max_colour = np.fmax.reduce(points.values[:, len(fields) :], None, initial=max_colour)
        for row, column in zip(moments, points.values.T, strict=False):
            finite = column[np.isfinite(column)].astype(float)
            row += len(finite), finite.sum(), np.square(finite).sum()
    voxel = choose_voxel_size(np.concatenate(centred_chunks)) if centred_chunks else VOXEL_SIZES[-1]
    codes = sorted(counts)
    return ScanStatistics(
        codes,
        [counts[code] for code in codes],
        centre.tolist(),
        voxel,
        infer_colour_scale(max_colour),
        moments.tolist(),
    )


def choose_voxel_size(points: np.ndarray) -> float:
    """Return the smallest of VOXEL_SIZES that meets POINTS_PER_VOXEL and VOXELS_PER_RELIEF for `points`."""
    columns = thin_columns(points, SAMPLE_COLUMN)
    permutation = np.random.default_rng(0).permutation(len(columns.lowest))
    point_counts = np.bincount(columns.voxel_indices)
    is_sampled = np.zeros(len(permutation), bool)
    is_sampled[permutation[: np.searchsorted(np.cumsum(point_counts[permutation]), SAMPLE_POINTS) + 1]] = True
    rows = np.flatnonzero(is_sampled[columns.voxel_indices])
    sample = points[rows]
    relief = np.quantile(sample[:, 2] - points[columns.lowest[columns.voxel_indices[rows]], 2], 0.98)
    for size in VOXEL_SIZES:
        spans_relief = size * VOXELS_PER_RELIEF >= relief
        if spans_relief and len(sample) >= POINTS_PER_VOXEL * len(thin_voxels(sample, size).lowest):
            return size
    return VOXEL_SIZES[-1]

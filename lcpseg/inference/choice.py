"""Select the shipped model that suits a scan, from a sample of its points."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from lcpseg.chunks import PointChunk
from lcpseg.errors import ScanError
from lcpseg.geometry.pillars import MAX_COORDINATE
from lcpseg.geometry.preprocessing import COLOUR_FIELDS
from lcpseg.geometry.viewpoint import Viewpoint, measure_viewpoint

AUTO = "auto"
AIRBORNE, STREET, STREET_FUSION, NO_MODEL = "airborne", "street", "street-fusion", ""
MIN_POINTS, SAMPLE_SIZE = 200, 80_000
SAMPLE_RADIUS = 1000.0  # metres from the sample's median; points beyond it are dropped
# Chunks to read before selecting a street model or rejecting a scan: one chunk may be unrepresentative.
STREET_CHUNK_COUNT, REJECTION_CHUNK_COUNT = 4, 32
SPARSE_DENSITY = 10  # points per m², below which only walls identify a street
WALL_FRACTION_MARGIN = (
    0.08  # wall fraction minus roof fraction in a street; it is lower in an airborne city scan
)


class ChunkReader(Protocol):
    """The members of `io.Scan` that model selection and the unit check use."""

    path: Path

    @property
    def estimated_points(self) -> int: ...

    def has_field(self, name: str) -> bool: ...

    def read_chunks(self, fields: Sequence[str] = ()) -> Iterator[PointChunk]: ...


class Choice(NamedTuple):
    model: str
    reason: str


class _ChunkSample(NamedTuple):
    xyz: np.ndarray
    chunk_size: int  # the number of points that `xyz` was sampled from
    multiple_return_fraction: float
    coloured_fraction: float  # of points that are not black


def read_colour_chunks(scan: ChunkReader) -> Iterator[PointChunk]:
    return scan.read_chunks(COLOUR_FIELDS if all(map(scan.has_field, COLOUR_FIELDS)) else ())


def choose_model(scans: Sequence[ChunkReader]) -> Choice:
    """Return the model that suits most of `scans`, which belong to one survey."""
    choices = [_choose_incrementally(read_colour_chunks(scan)) for scan in scans]
    models = [choice.model for choice in choices]
    majority = max(choices, key=lambda choice: (choice.model != NO_MODEL, models.count(choice.model)))
    return _validate_choice(majority, str(scans[0].path))


def choose_model_for_chunks(chunks: Iterable[PointChunk]) -> Choice:
    """Return the model that suits all `chunks` together. Their only fields are colour channels."""
    return _validate_choice(_choose_from_samples(list(map(_sample_chunk, chunks))), "the points")


def _validate_choice(choice: Choice, name: str) -> Choice:
    if choice.model == NO_MODEL:
        remedy = "make one with `lcpseg train`, or name one with --model"
        raise ScanError(f"{name}: {choice.reason}, which no shipped model is for; {remedy}")
    return choice


def _choose_incrementally(chunks: Iterator[PointChunk]) -> Choice:
    sample_stream = map(_sample_chunk, chunks)
    choice = _choose_from_samples(samples := list(islice(sample_stream, 1)))
    stages = (STREET_CHUNK_COUNT, [AIRBORNE]), (REJECTION_CHUNK_COUNT, [AIRBORNE, STREET, STREET_FUSION])
    for chunk_count, final_models in stages:
        if choice.model not in final_models and (
            new_samples := list(islice(sample_stream, chunk_count - len(samples)))
        ):
            choice = _choose_from_samples(samples := samples + new_samples)
    return choice


def _sample_rows(row_count: int, max_count: int) -> np.ndarray:
    return np.random.default_rng(0).choice(row_count, min(row_count, max_count), replace=False, shuffle=False)


def _sample_chunk(chunk: PointChunk) -> _ChunkSample:
    rows = _sample_rows(len(chunk), SAMPLE_SIZE)
    multiple_return_fraction = (
        0 if chunk.number_of_returns is None else np.mean(chunk.number_of_returns[rows] > 1)
    )
    coloured_count = np.any([values[rows] > 0 for values in chunk.fields.values()], axis=0).sum()
    xyz = np.column_stack([chunk.x[rows], chunk.y[rows], chunk.z[rows]])
    return _ChunkSample(
        xyz, len(chunk), float(multiple_return_fraction), float(coloured_count / max(len(rows), 1))
    )


def _choose_from_samples(samples: list[_ChunkSample]) -> Choice:
    sizes = [sample.chunk_size for sample in samples]
    sampling_rate = min(1.0, SAMPLE_SIZE / max(sum(sizes), 1))
    subsamples = [xyz[_sample_rows(len(xyz), round(sampling_rate * size))] for xyz, size, _, _ in samples]
    xyz = np.concatenate([np.empty((0, 3)), *subsamples])
    xyz = xyz[(np.abs(xyz) < MAX_COORDINATE).all(axis=1)]
    if len(xyz):
        xyz -= np.median(xyz, axis=0)
        xyz = xyz[(np.abs(xyz) < SAMPLE_RADIUS).all(axis=1)]
    # A scan far taller than it is wide is in degrees, which the unit check reports.
    if len(xyz) < MIN_POINTS or np.std(xyz[:, 2]) >= 30 * np.std(xyz[:, :2]):
        return Choice(AIRBORNE, "too few points to classify the scan, so the default model")
    fractions = [(sample.multiple_return_fraction, sample.coloured_fraction) for sample in samples]
    multiple_return_fraction, coloured_fraction = np.average(fractions, axis=0, weights=sizes)
    viewpoint = measure_viewpoint(xyz.astype(np.float32), sampling_rate)
    choice = _classify_viewpoint(viewpoint, multiple_return_fraction)
    if choice.model == STREET and coloured_fraction >= 0.5:
        return Choice(STREET_FUSION, f"{choice.reason}; it has colour")
    return choice


def _classify_viewpoint(view: Viewpoint, multiple_return_fraction: float) -> Choice:
    """Select a model for `view`. The reasons omit the density, which the first chunks may understate."""
    airborne = Choice(AIRBORNE, "it covers the land and the tops of things evenly, as seen from the air")
    street_by_walls = Choice(STREET, f"{view.wall_fraction:.0%} of it is walls, as seen from the ground")
    street_by_density = Choice(
        STREET, "it is dense near the scanner and thin beyond, as seen from the ground"
    )
    is_mostly_walls = view.wall_fraction > view.roof_fraction + (
        WALL_FRACTION_MARGIN / 4 if view.density_ratio > 2 else WALL_FRACTION_MARGIN
    )
    if view.density < SPARSE_DENSITY and view.width > 25:
        return street_by_walls if is_mostly_walls else airborne
    if view.ceiling_fraction > 0.5:
        return Choice(NO_MODEL, f"looks like a room ({view.ceiling_fraction:.0%} of its floor has a ceiling)")
    if view.width < 6 or (view.width < 12 and view.wall_fraction > 0.3):
        return Choice(NO_MODEL, f"looks like a single object or a room ({view.width:.2g} m across)")
    if view.width < 25 and view.coplanarity < 0.4:
        return Choice(NO_MODEL, "looks like a single object (it stands on no ground)")
    if view.density >= 40 and view.density_ratio > 5:
        return street_by_density
    if is_mostly_walls:
        return street_by_walls
    return street_by_density if view.density_ratio > 2.5 and multiple_return_fraction < 0.2 else airborne

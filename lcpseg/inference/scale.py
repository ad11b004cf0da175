"""The unit check: infer from its points whether a scan that declares no unit is in metres."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from lcpseg.chunks import PointChunk
from lcpseg.errors import ScanError
from lcpseg.geometry.neighbours import find_nearest_neighbours
from lcpseg.geometry.pillars import MAX_COORDINATE
from lcpseg.geometry.voxels import thin_columns, thin_voxels
from lcpseg.inference.choice import MIN_POINTS, ChunkReader
from lcpseg.inference.segmenter import Segmenter
from lcpseg.nn.model import Model, load_model
from lcpseg.options import PredictOptions
from lcpseg.shipped import MODELS_DIRECTORY

UNIT_CHECK_TILE_COUNT = 8  # the maximum number of tiles whose votes are pooled
SAMPLE_SIZE = 10_000  # points of the first chunk
# Lengths are in the scan's own, unknown unit.
MAX_HEIGHT_STEP = 400  # between neighbouring points; in metres, taller than nearly any structure
MAX_SPACING = 100
SQUARE_COUNT, SQUARE_SIZE, SQUARE_VOXEL = 3, 160, 0.6  # the square regions that the scale model labels
METRES, FEET = 64, 65  # the scale model's classes for non-ground points
# Each column has one vote, since the many points of one cliff or wall are a single observation.
COLUMN_SIZE, MIN_VOTES, MIN_FEET_FRACTION = 8, 80, 0.7


class UnitCheck:
    """Degrees and millimetres show in a scan's first chunk. Feet are detected by the scale model."""

    def __init__(self, options: PredictOptions) -> None:
        self._options = PredictOptions(device="cpu", threads=options.threads)
        self.feet_votes = self.metre_votes = 0

    def observe_scan(
        self, chunks: Iterable[PointChunk], expected_count: int, name: str, is_last: bool = True
    ) -> Iterator[PointChunk]:
        """Yield `chunks` unchanged and add their votes. If `is_last`, then call `validate_votes`."""
        centres, squares = None, []
        for chunk in chunks:
            if centres is None:
                centres = _inspect_first_chunk(chunk, expected_count, name)
                squares = [np.empty((0, 3), np.float32) for _ in centres]
            squares = [_extend_square(*pair, chunk) for pair in zip(squares, centres, strict=True)]
            yield chunk
        column_count = sum(len(thin_columns(square, COLUMN_SIZE).lowest) for square in squares)
        if not is_last or self.feet_votes + column_count >= MIN_VOTES:  # otherwise the check cannot fail
            self._add_votes(squares)
        if is_last:
            self.validate_votes(name)

    def validate_votes(self, name: str) -> None:
        """Raise ScanError for the scan `name` if the votes so far indicate feet."""
        if self.feet_votes >= max(MIN_VOTES, MIN_FEET_FRACTION * (self.feet_votes + self.metre_votes)):
            raise _create_error(
                name, "its objects are the size that they would be in feet", "--units ft or usft"
            )

    def _add_votes(self, squares: list[np.ndarray]) -> None:
        feet_votes = metre_votes = 0
        for square in squares:
            model = _load_scale_model()
            x, y, z = np.ascontiguousarray(square.T + model.settings.pillar / 2, np.float64)  # mid-pillar
            labels = Segmenter(model, self._options).label([PointChunk(x, y, z)], len(x), "a sample")
            columns = thin_columns(square, COLUMN_SIZE).voxel_indices
            margins = np.bincount(columns, (labels == FEET) * 1.0 - (labels == METRES))
            feet_votes += int(np.sum(margins > 0))
            metre_votes += int(np.sum(margins < 0))
            if metre_votes >= max(MIN_VOTES, 10 * feet_votes):  # conclusive without the remaining squares
                break
        self.feet_votes, self.metre_votes = self.feet_votes + feet_votes, self.metre_votes + metre_votes


def validate_survey_unit(scans: Iterable[ChunkReader], options: PredictOptions) -> None:
    """Run one UnitCheck on `scans`, the tiles of a survey, and stop reading once it is conclusive."""
    check, name = UnitCheck(options), ""
    for scan in scans:
        name = str(scan.path)
        deque(check.observe_scan(scan.read_chunks(), scan.estimated_points, name, is_last=False), maxlen=0)
        if max(check.feet_votes, check.metre_votes) >= 2 * MIN_VOTES:
            break
    check.validate_votes(name)


def _extend_square(square: np.ndarray, centre: np.ndarray, chunk: PointChunk) -> np.ndarray:
    rows = np.flatnonzero(np.abs(chunk.x - centre[0]) < SQUARE_SIZE / 2)
    rows = rows[np.abs(chunk.y[rows] - centre[1]) < SQUARE_SIZE / 2]
    if not len(rows := rows[np.abs(chunk.z[rows]) < MAX_COORDINATE]):
        return square
    square = np.concatenate([square, _stack_xyz(chunk, rows) - centre], dtype=np.float32)
    return square[thin_voxels(square, SQUARE_VOXEL).lowest]


def _create_error(name: str, evidence: str, remedy: str) -> ScanError:
    return ScanError(
        f"{name}: states no unit, and {evidence}; pass {remedy}, or --units m if it is in metres"
    )


def _stack_xyz(chunk: PointChunk, rows: np.ndarray) -> np.ndarray:
    return np.column_stack([chunk.x[rows], chunk.y[rows], chunk.z[rows]])


def _inspect_first_chunk(chunk: PointChunk, expected_count: int, name: str) -> list[np.ndarray]:
    """Raise ScanError for degrees or millimetres. Return well-separated points of `chunk` on tall objects."""
    rows = np.random.default_rng(0).choice(len(chunk), min(len(chunk), SAMPLE_SIZE), replace=False)
    points = _stack_xyz(chunk, rows)
    points = points[(np.abs(points) < MAX_COORDINATE).all(axis=1)]
    if len(points) < MIN_POINTS:
        return []
    low, high = np.quantile(points, [0.02, 0.98], axis=0)
    width, height = np.max((high - low)[:2]), (high - low)[2]
    if np.all(np.maximum(-low, high)[:2] <= 360) and height > 0.1 and height > 100 * width > 0:
        raise _create_error(name, "its x and y look like degrees", "--crs or --units degrees")

    horizontal = points * [1, 1, 0]
    offsets = points[find_nearest_neighbours(horizontal, horizontal, 5)[:, 1:]] - points[:, None]
    height_steps = np.abs(offsets[..., 2]).max(axis=1)
    sampling_rate = len(points) / max(expected_count, len(chunk))  # if the sample spans the whole scan
    spacing = np.median(np.linalg.norm(offsets[:, 0], axis=1)) * np.sqrt(sampling_rate)
    if np.quantile(height_steps, 0.9) > MAX_HEIGHT_STEP or spacing > MAX_SPACING:
        raise _create_error(name, "its points are too far apart for metres", "--units mm, cm or ft")

    candidates = points[height_steps >= np.quantile(height_steps, 0.8)]
    centres: list[np.ndarray] = []
    while len(candidates) and len(centres) < SQUARE_COUNT:
        centres.append(candidates[0])
        candidates = candidates[np.abs(candidates - candidates[0])[:, :2].max(axis=1) > SQUARE_SIZE]
    return centres


@cache
def _load_scale_model() -> Model:
    return load_model(MODELS_DIRECTORY / "scale" / "scale.safetensors")

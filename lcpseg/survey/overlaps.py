"""Classify pairs of nearby tiles: adjacent, overlapping by a buffer, or covering the same ground."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from lcpseg.boxes import Box, SortedBoxes
from lcpseg.options import PredictOptions
from lcpseg.survey.tiles import Tile

MAX_GAP = 20.0  # metres between the points of neighbours in a known CRS
MAX_BUFFER_FRACTION = 0.5  # the fraction of a tile that may lie within a neighbour
MIN_SHARED_EDGE_FRACTION = 0.5  # of the shorter edge, for tiles with no CRS
MAX_COINCIDENT_TILES = 16  # a larger set at one location is not compared, which would take quadratic time
SAMPLE_SIZE = 2000  # points in an overlap
POINT_TOLERANCE, COLUMN_SIZE = 0.05, 1.0  # metres
MIN_DUPLICATE_FRACTION, MAX_COVERED_FRACTION = 0.5, 0.2  # of the sample


class OverlapKind(Enum):
    ADJACENT = auto()
    POSSIBLE_BUFFER = auto()  # `is_buffer` resolves it to one of the other two
    SAME_GROUND = auto()


class TileOverlap(NamedTuple):
    larger: Tile
    smaller: Tile
    kind: OverlapKind
    depth: float  # metres; negative for a gap


def find_coincident_tiles(tiles: Sequence[Tile]) -> set[Tile]:
    """Return the `tiles` that share a location and size with many others, as in sensor coordinates."""

    def quantise_box(box: Box) -> tuple[float, ...]:
        sizes = [2 ** math.floor(math.log2(max(box.get_size(axis), 0.01))) for axis in (0, 1)]
        return (*sizes, *(2 * box.get_centre(axis) // sizes[axis] for axis in (0, 1)))

    keys = {tile: (tile.crs_key, quantise_box(tile.bounds)) for tile in tiles}
    counts = Counter(keys.values())
    return {tile for tile, key in keys.items() if counts[key] > MAX_COINCIDENT_TILES}


def find_overlaps(tiles: Sequence[Tile]) -> Iterator[TileOverlap]:
    """Yield each pair of `tiles` that overlap or are adjacent, once."""
    tiles = sorted(tiles, key=lambda tile: (tile.bounds.length, tile.sample_digest, tile.source))
    search = SortedBoxes([tile.bounds for tile in tiles])
    for index, larger in enumerate(tiles):
        box = larger.bounds
        # The outermost points fall short of a tile's edge by a few point spacings.
        spacing = math.sqrt(box.area / max(1, larger.point_count))
        tolerance = min(max(3 * spacing, box.length / 50), box.length / 4, MAX_GAP)
        for other in search.find_intersecting(box.expand(min(MAX_GAP, box.length / 2))).tolist():
            if other < index and (overlap := _classify_overlap(larger, tiles[other], tolerance)):
                yield overlap


def _classify_overlap(larger: Tile, smaller: Tile, tolerance: float) -> TileOverlap | None:
    if larger.crs_key != smaller.crs_key and larger.crs_key.merge(smaller.crs_key) is None:
        return None
    a, b = larger.bounds, smaller.bounds
    # The translation along each axis that would separate them; negative for a gap.
    depths = [min(a.high[axis] - b.low[axis], b.high[axis] - a.low[axis]) for axis in range(3)]
    overlap_axis, edge_axis = (0, 1) if depths[0] < depths[1] else (1, 0)
    depth, edge_length = depths[overlap_axis], min(a.get_size(edge_axis), b.get_size(edge_axis))
    if depth > tolerance:
        if depth > MAX_BUFFER_FRACTION * min(a.get_size(overlap_axis), b.get_size(overlap_axis)):
            return TileOverlap(larger, smaller, OverlapKind.SAME_GROUND, depth)
        is_corner = depths[edge_axis] <= MAX_BUFFER_FRACTION * edge_length
        return None if is_corner else TileOverlap(larger, smaller, OverlapKind.POSSIBLE_BUFFER, depth)
    shares_edge = (
        min(depth, depths[2]) >= -tolerance and depths[edge_axis] >= MIN_SHARED_EDGE_FRACTION * edge_length
    )
    if shares_edge or (larger.crs_key.horizontal and smaller.crs_key.horizontal):
        return TileOverlap(larger, smaller, OverlapKind.ADJACENT, depth)
    return None


def is_buffer(overlap: TileOverlap, options: PredictOptions) -> bool:
    """Return whether the tiles of `overlap` share its points or, in a known CRS, only their bounds."""
    box = overlap.smaller.bounds.intersect(overlap.larger.bounds)
    sample = next(_read_points_within(overlap.smaller, box, options), np.empty((0, 3)))
    sample = sample[:: max(1, len(sample) // SAMPLE_SIZE)]
    point_hashes = _hash_cells(sample, POINT_TOLERANCE)
    column_hashes = _hash_cells(sample[:, :2], COLUMN_SIZE)
    is_duplicate, is_covered = np.zeros((2, len(sample)), bool)
    for other_points in _read_points_within(overlap.larger, box, options):
        is_duplicate |= np.isin(point_hashes, _hash_cells(other_points, POINT_TOLERANCE))
        is_covered |= np.isin(column_hashes, _hash_cells(other_points[:, :2], COLUMN_SIZE))
        if is_duplicate.sum() > MIN_DUPLICATE_FRACTION * len(sample):
            return True
    has_crs = overlap.smaller.crs_key.horizontal and overlap.larger.crs_key.horizontal
    return bool(has_crs and is_covered.sum() <= MAX_COVERED_FRACTION * len(sample))


def _read_points_within(tile: Tile, box: Box, options: PredictOptions) -> Iterator[np.ndarray]:
    for chunk in tile.open_scan(options).read_chunks():
        if (is_inside := box.contains(chunk.x, chunk.y) & np.isfinite(chunk.z)).any():
            yield np.column_stack([chunk.x[is_inside], chunk.y[is_inside], chunk.z[is_inside]])


def _hash_cells(points: np.ndarray, size: float) -> np.ndarray:
    """Hash the grid cell of `size` of each of `points`. The offset keeps round coordinates off cell faces."""
    cells = np.floor(points / size + 0.137).astype(np.int64)
    return np.asarray(cells @ np.array([1 << 42, 1 << 21, 1])[: points.shape[1]])

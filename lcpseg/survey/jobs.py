"""Jobs, and the partition of a group of tiles into them.

Labels never depend on the partition, since a job also reads every tile in its tiles' buffers. Larger jobs
only repeat less work at their edges.
"""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lcpseg.boxes import Box, SortedBoxes
from lcpseg.geometry.pillars import PillarGrid
from lcpseg.inference.tiling import compute_buffered_box
from lcpseg.io.provenance import TileContext
from lcpseg.survey.tiles import Tile

MAX_JOB_POINTS = 500_000_000
# A job is halved only if each half is two tiles and two buffers wide, so at most about 4 jobs read a tile.
MIN_SPLIT_WIDTH = 4


class OutputSpec(NamedTuple):
    overwrite: bool
    context: TileContext
    checks_unit: bool  # while reading; for a tile that is a group of its own and declares no unit


class JobTile(NamedTuple):
    source: Path
    destination: Path
    sample_digest: str
    bounds: Box | None  # padded; None in a job of one tile
    output: OutputSpec | None  # None for a context tile


class Job(NamedTuple):
    model: str | Path  # a ScorerCache key
    model_sha256: str
    is_auto: bool
    tiles: tuple[JobTile, ...]  # in reading order


class PartitionLimits(NamedTuple):
    max_points: float = MAX_JOB_POINTS  # per job, if it can be split
    min_job_count: int = 1  # per group, even if that repeats work


class TilePartitioner:
    """Finds which `tiles` of a group lie in each other's buffers, whose width follows from `grid`."""

    def __init__(self, tiles: Sequence[Tile], grid: PillarGrid) -> None:
        self._tiles, self._grid = tiles, grid
        self._search = SortedBoxes([tile.padded_bounds for tile in tiles]) if len(tiles) > 1 else None
        self._digests = np.array([int(tile.sample_digest, 16) for tile in tiles], np.uint64)
        self._indices_by_buffer: dict[Box, np.ndarray] = {}  # small tiles often have the same buffered box

    def get_context(self, tile: Tile) -> TileContext:
        if len(indices := self._find_in_buffer(tile)) == 1:
            return TileContext()
        return TileContext(len(indices) - 1, f"{self._digests[indices].sum():016x}")

    def list_required_tiles(self, block: Sequence[Tile]) -> list[Tile]:
        """Return `block` and its context tiles, row by row along the long axis, to limit stored points."""
        if self._search is None:
            return list(block)
        is_required = np.zeros(len(self._tiles), bool)
        for tile in block:
            is_required[self._find_in_buffer(tile)] = True
        tiles = [self._tiles[index] for index in np.flatnonzero(is_required).tolist()]
        union, axis, tile_size = _measure_layout(tiles)

        def get_position(tile: Tile) -> tuple[float, float]:
            box = tile.padded_bounds
            return (box.get_centre(axis) - union.low[axis]) // tile_size, box.get_centre(1 - axis)

        return sorted(tiles, key=get_position)

    def split_blocks(self, tiles: list[Tile], limits: PartitionLimits) -> Iterator[list[Tile]]:
        """Halve `tiles` recursively to meet `limits`. Each block is the output tiles of one job."""
        if len(tiles) > 1:
            union, axis, tile_size = _measure_layout(tiles)
            buffer_width = compute_buffered_box(Box((0, 0), (0, 0)), self._grid).length / 2
            is_wide = union.get_size(axis) >= (MIN_SPLIT_WIDTH - 0.5) * max(tile_size, buffer_width)
            is_large = is_wide and sum(tile.point_count for tile in tiles) > limits.max_points
            split_position = union.low[axis] + 0.51 * union.get_size(
                axis
            )  # avoids the centres of a middle row
            halves = [
                [t for t in tiles if (t.padded_bounds.get_centre(axis) > split_position) == side]
                for side in (0, 1)
            ]
            if (is_large or limits.min_job_count > 1) and all(halves):
                for half in halves:
                    yield from self.split_blocks(
                        half, limits._replace(min_job_count=-(-limits.min_job_count // 2))
                    )
                return
        yield tiles

    def _find_in_buffer(self, tile: Tile) -> np.ndarray:
        if self._search is None:
            return np.zeros(1, int)
        if (box := compute_buffered_box(tile.padded_bounds, self._grid)) not in self._indices_by_buffer:
            self._indices_by_buffer[box] = self._search.find_intersecting(box)
        return self._indices_by_buffer[box]


def _measure_layout(tiles: Sequence[Tile]) -> tuple[Box, int, float]:
    """Return the union of the bounds of `tiles`, its long axis, and the median tile size along that axis."""
    union = Box.union(boxes := [tile.padded_bounds for tile in tiles])
    axis = union.long_axis
    return union, axis, statistics.median(box.get_size(axis) for box in boxes)

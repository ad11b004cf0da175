"""Split point sources into grid cells, assemble overlapping pillars from those, and merge their scores.

A tick is the unit of PillarGrid's integer coordinates. Floor points are the lowest of each coarse column.
"""

from bisect import insort
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np

from lcpseg.boxes import Box, SortedBoxes
from lcpseg.geometry.jit import kernel
from lcpseg.geometry.pillars import TICKS, CellChunk, GridIndex, PillarGrid
from lcpseg.geometry.preprocessing import MAX_LEVELS
from lcpseg.geometry.pyramid import FLOOR_CELL, FLOOR_RADIUS
from lcpseg.geometry.voxels import compute_voxel_codes, enumerate_cells, thin_columns, thin_voxels
from lcpseg.inference.inputs import PointSource
from lcpseg.inference.spill import EXTENT_ROWS, Arrays, SpillStore, batch_entries, concatenate_entries
from lcpseg.threads import limit_kernel_threads, prefetch_map

# A local origin lies on the coarsest voxel grid, so every level stays anchored to world coordinates.
ORIGIN_SPACING = TICKS << (MAX_LEVELS - 1)
# The network's point limit for a pillar, divided among its cells by area, and the minimum for one cell.
# They are independent of the memory budget, so the labels are too.
MAX_PILLAR_POINTS, MIN_CELL_POINT_LIMIT = 3_000_000, 250_000
MIN_THINNING_SIZE = 1 / 16  # voxels
FLOOR_RADIUS_TICKS = FLOOR_RADIUS * TICKS
MAX_SEALING_THREADS = 4  # each may be thinning a dense cell
_POSITION_STRIDES = np.array([1 << 20, 1, 1 << 40])  # x and y within a cell are below 2**20 ticks

Item = TypeVar("Item")


def compute_buffered_box(box: Box, grid: PillarGrid) -> Box:
    """Return the region that affects labels in `box`: the pillars over it, plus their floor radius."""
    step, width, padded = grid.step * grid.tick, grid.width * grid.tick, box.expand(grid.tick)
    low = tuple((value - width) // step * step + step for value in padded.low[:2])
    high = tuple(value // step * step + width for value in padded.high[:2])
    return Box(low, high).expand((FLOOR_RADIUS + FLOOR_CELL) * grid.voxel)


class GridCell:
    """A rectangle whose points all belong to the same pillars.

    A dense cell is thinned: each small voxel gets the scores of its lowest point. A point that several
    sources contain, as in the buffers of delivered tiles, is scored once.
    """

    def __init__(self, index: GridIndex, grid: PillarGrid, store: SpillStore) -> None:
        self.index, self.grid, self.store = index, grid, store
        self.sources: list[PointSource] = []
        self.point_count = 0
        self.output_count = 0  # points to label; the others are context
        self.scored_count = 0  # points left after thinning and deduplication
        self.voxel_count = 0  # an upper estimate
        self.origin_height = 0  # ticks; the z of the local origin, near the cell's lowest points
        self._thinning_size: float | None = None  # metres

    def add_source(self, source: PointSource) -> None:
        insort(self.sources, source, key=lambda each: each.rank)
        self.point_count = self.scored_count = self.point_count + source.point_counts[self.index]
        if source.labels is not None:
            self.output_count += source.point_counts[self.index]

    def seal(self) -> np.ndarray:
        """Call after the last `add_source`. Return the lowest point of each coarse column, in world ticks."""
        floors = []
        for batch in batch_entries(self._read_chunks(), EXTENT_ROWS):
            ticks = np.concatenate([entry[0] for entry in batch])
            coarse = ticks.take(thin_voxels(self._to_metres(ticks), 2 * self.grid.voxel).lowest, axis=0)
            self.voxel_count += min(len(ticks), 4 * len(coarse))
            floors.append(self._select_floor(coarse))
        floor = self._select_floor(np.concatenate(floors))
        self.origin_height = int(np.sort(floor[:, 2])[len(floor) // 2]) // ORIGIN_SPACING * ORIGIN_SPACING
        max_points = max(
            MIN_CELL_POINT_LIMIT, round(MAX_PILLAR_POINTS * self.grid.get_area_fraction(self.index))
        )
        if len(self.sources) > 1 and self.point_count <= 2 * max_points:
            self._merge_duplicates(max_points)
        if self.scored_count > max_points:
            self._thin_points(max_points)
        return floor + self.grid.get_corner(self.index)

    def read_scored_chunks(self) -> Iterator[CellChunk]:
        if self.scored_count < self.point_count or self._thinning_size:
            return map(CellChunk._make, self.store.get((self, "scored")))
        return self._read_chunks()

    def read_indexed_chunks(self) -> Iterator[tuple[PointSource, CellChunk, np.ndarray | slice]]:
        """Yield every chunk with its source, and its points' indices among the scored points."""
        codes = self._encode_voxels(next(self.read_scored_chunks()).lattice) if self._thinning_size else None
        duplicates, end = concatenate_entries(self.store.get((self, "duplicates"))), 0
        for source in self.sources:
            for chunk in source.read_cell(self.index):
                rows = slice(end, end := end + len(chunk.rows))
                if codes is not None:
                    yield source, chunk, np.searchsorted(codes, self._encode_voxels(chunk.lattice))
                else:
                    yield source, chunk, duplicates[0][rows] if duplicates else rows

    def close(self) -> None:
        for source in self.sources:
            source.delete_cell(self.index)
        self.store.delete((self, "scored"))
        self.store.delete((self, "duplicates"))

    def _read_chunks(self) -> Iterator[CellChunk]:
        return (chunk for source in self.sources for chunk in source.read_cell(self.index))

    def _merge_duplicates(self, limit: int) -> None:
        keys = np.concatenate([chunk.lattice @ _POSITION_STRIDES for chunk in self._read_chunks()])
        first_rows, inverse = enumerate_cells(keys)
        if len(first_rows) == len(keys):
            return
        counts = np.array([source.point_counts[self.index] for source in self.sources])
        original_rows = first_rows[inverse]
        source_starts = np.repeat(np.cumsum(counts) - counts, counts)
        is_kept = original_rows >= source_starts  # duplicates within one source are kept
        indices = np.cumsum(is_kept, dtype=np.int32) - 1
        if indices[-1] < min(limit, len(keys) - 1):
            self.store.append((self, "duplicates"), np.where(is_kept, indices, indices[original_rows]))
            self.store.append(
                (self, "scored"), *(array[is_kept] for array in concatenate_entries(self._read_chunks()))
            )
            self.scored_count = int(indices[-1]) + 1

    def _thin_points(self, limit: int) -> None:
        """Thin with the smallest voxel size, up to the model's, that leaves at most `limit` points."""
        voxel_size = MIN_THINNING_SIZE * self.grid.voxel
        kept: list[Arrays] = []
        for batch in batch_entries(self._read_chunks(), limit // 2):
            arrays = concatenate_entries([*kept, *batch])
            points = self._to_metres(arrays[0])
            while (
                len(lowest := thin_voxels(points, voxel_size).lowest) > limit and voxel_size < self.grid.voxel
            ):
                voxel_size *= 2
            kept = [tuple(array.take(lowest, axis=0) for array in arrays)]
        self.store.append((self, "scored"), *kept[0])
        self._thinning_size, self.scored_count = voxel_size, len(lowest)
        self.voxel_count = min(self.voxel_count, self.scored_count)

    def _encode_voxels(self, ticks: np.ndarray) -> np.ndarray:
        assert self._thinning_size
        return compute_voxel_codes(self._to_metres(ticks), self._thinning_size)

    def _select_floor(self, ticks: np.ndarray) -> np.ndarray:
        return ticks[thin_columns(self._to_metres(ticks), FLOOR_CELL * self.grid.voxel).lowest]

    def _to_metres(self, ticks: np.ndarray) -> np.ndarray:
        offset = np.array([0, 0, -self.origin_height])
        return self.grid.to_metres(ticks, offset, np.empty(ticks.shape, np.float32))


class PillarPoints(NamedTuple):
    """Coordinates are float32 metres from the pillar's local origin."""

    points: np.ndarray  # (n, 3), grouped by cell
    echoes: np.ndarray
    values: np.ndarray
    floor_points: np.ndarray  # (m, 3), in and around the pillar
    corner: np.ndarray  # (2,), the pillar's minimum x and y


class Tiling:
    """Sources are added in the order of `tile_bounds`, which is empty if all are added at once."""

    def __init__(self, grid: PillarGrid, store: SpillStore, tile_bounds: Sequence[Box] = ()) -> None:
        self.grid, self.store = grid, store
        self._tile_search = SortedBoxes(tile_bounds) if tile_bounds else None
        self.cells: dict[GridIndex, GridCell] = {}  # not yet finalised
        self.pillars: dict[GridIndex, list[GridCell]] = {}  # not yet scored
        self._bucket_size = max(FLOOR_RADIUS_TICKS, grid.step)  # ticks; floor points are stored by bucket
        self._bucket_keys: set[Hashable] = set()
        self._unsealed_cells: dict[int, list[GridCell]] = defaultdict(list)  # by last tile index
        self._pending_pillars: dict[int, list[GridIndex]] = defaultdict(list)  # by last tile index

    def add_source(self, source: PointSource) -> None:
        # Floor points are computed per cell, so a pillar depends on whole grid steps in its floor radius.
        step, width = self.grid.step, self.grid.width
        steps_before, steps_after = -(-FLOOR_RADIUS_TICKS // step), -(-(width + FLOOR_RADIUS_TICKS) // step)
        for index in source.point_counts:
            if index not in self.cells:
                cell = self.cells[index] = GridCell(index, self.grid, self.store)
                last_tile = self._find_last_dependency(index[0] // 2, index[1] // 2, 0, 1)
                self._unsealed_cells[last_tile].append(cell)
                for pillar in self.grid.find_covering_pillars(index):
                    if pillar not in self.pillars:
                        last_tile = self._find_last_dependency(*pillar, steps_before, steps_after)
                        self._pending_pillars[last_tile].append(pillar)
                    insort(self.pillars.setdefault(pillar, []), cell, key=lambda each: each.index)
            self.cells[index].add_source(source)

    def find_last_tile(self, box: Box) -> int:
        return int(self._tile_search.find_intersecting(box).max(initial=0)) if self._tile_search else 0

    def count_ready_pillars(self, tile_index: int) -> int:
        return sum(
            len(pillars) for last_tile, pillars in self._pending_pillars.items() if last_tile <= tile_index
        )

    def pop_ready_pillars(self, tile_index: int, thread_count: int) -> list[GridIndex]:
        """Remove and return the pillars whose buffer overlaps no tile after `tile_index`."""
        cells = _pop_up_to(self._unsealed_cells, tile_index)
        worker_count = min(thread_count, MAX_SEALING_THREADS)

        def seal_cell(cell: GridCell) -> np.ndarray:
            with limit_kernel_threads(thread_count // worker_count):
                return cell.seal()

        for cell, floor in zip(cells, prefetch_map(seal_cell, cells, worker_count), strict=True):
            column, row, _ = (self.grid.get_corner(cell.index) // self._bucket_size).tolist()
            self._bucket_keys.add(key := (self, column, row))
            self.store.append(key, floor)
        return sorted(_pop_up_to(self._pending_pillars, tile_index))

    def read_pillar(self, pillar: GridIndex) -> PillarPoints:
        """Assemble the points of a `pillar` that `pop_ready_pillars` returned. Thread-safe."""
        grid, cells = self.grid, self.pillars[pillar]
        corner = np.array(pillar) * grid.step
        height = max(cells, key=lambda cell: cell.point_count).origin_height
        origin = np.array([*corner // ORIGIN_SPACING * ORIGIN_SPACING, height])
        points, start = np.empty((sum(cell.scored_count for cell in cells), 3), np.float32), 0
        attributes = []
        for cell in cells:
            for chunk in cell.read_scored_chunks():
                grid.to_metres(chunk.lattice, grid.get_corner(cell.index) - origin, points[start:])
                start += len(chunk.rows)
                attributes.append((chunk.echoes, chunk.values))
        echoes, values = concatenate_entries(attributes)
        floor = self._read_floor(corner - FLOOR_RADIUS_TICKS, corner + grid.width + FLOOR_RADIUS_TICKS)
        floor = ((floor - origin + 0.5) * grid.tick).astype(np.float32)
        return PillarPoints(points, echoes, values, floor, (corner - origin[:2]) * grid.tick)

    def close(self) -> None:
        """Delete this tiling's entries from the store."""
        while self.cells:
            self.cells.popitem()[1].close()
        for key in self._bucket_keys:
            self.store.delete(key)

    def _find_last_dependency(self, column: int, row: int, before: int, after: int) -> int:
        """Return the last tile that intersects grid steps -`before` to +`after` of (`column`, `row`)."""
        size = self.grid.step * self.grid.tick
        low, high = (((column + shift) * size, (row + shift) * size) for shift in (-before, after))
        return self.find_last_tile(Box(low, high).expand(self.grid.tick))

    def _read_floor(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        # A cell's floor is in the bucket of its grid step's corner, which may be one step below `low`.
        first, last_tile = (low - self.grid.step) // self._bucket_size, high // self._bucket_size
        buckets = product(*map(range, first.tolist(), (last_tile + 1).tolist()))
        floor = np.concatenate([entry[0] for index in buckets for entry in self.store.get((self, *index))])
        x, y = floor[:, 0], floor[:, 1]
        return floor.compress((x >= low[0]) & (x < high[0]) & (y >= low[1]) & (y < high[1]), axis=0)


def _pop_up_to(items_by_tile: dict[int, list[Item]], tile_index: int) -> list[Item]:
    return [
        item
        for last_tile in sorted(items_by_tile)
        if last_tile <= tile_index
        for item in items_by_tile.pop(last_tile)
    ]


def compute_blend_weights(pillar: PillarPoints, grid: PillarGrid) -> np.ndarray:
    """Return each point's weight. It falls to 0 at the edge of `pillar`, where context is one-sided."""
    weights = np.empty(len(pillar.points), np.float32)
    ramp_width = max(grid.width - grid.step, 1) * grid.tick
    _fill_weights(pillar.points, pillar.corner, grid.width * grid.tick, 1 / ramp_width, weights)
    return weights


@kernel
def _fill_weights(
    points: np.ndarray, corner: np.ndarray, width: float, slope: float, out: np.ndarray
) -> None:
    for i in range(len(points)):
        x, y = points[i, 0] - corner[0], points[i, 1] - corner[1]
        ramp = min(min(x, width - x) * slope, 1.0) * min(min(y, width - y) * slope, 1.0)
        out[i] = ramp * ramp + 1e-12


class ScoreAccumulator:
    """Sums a cell's scores in pillar order, not arrival order, so rounding is the same for any job split."""

    def __init__(self, tiling: Tiling) -> None:
        self._tiling, self._store = tiling, tiling.store
        self._missing_pillars: dict[GridCell, list[GridIndex]] = {}  # not yet in each cell's sum
        self._deferred: set[tuple[GridCell, GridIndex]] = set()  # store keys of out-of-order scores

    def add_scores(
        self, pillar: GridIndex, scores: np.ndarray, weights: np.ndarray
    ) -> Iterator[tuple[GridCell, np.ndarray]]:
        """Add `pillar`'s (points, columns) `scores`. Yield each completed cell with its weighted means."""
        end = 0
        for cell in self._tiling.pillars.pop(pillar):
            rows = slice(end, end := end + cell.scored_count)
            if not cell.output_count:
                self._skip_cell(cell, pillar)
            elif (means := self._add_to_cell(cell, pillar, scores[rows], weights[rows])) is not None:
                yield cell, means
                self._finalise_cell(cell)

    def skip_pillar(self, pillar: GridIndex) -> None:
        """Mark a `pillar` that has only context points as done."""
        for cell in self._tiling.pillars.pop(pillar):
            self._skip_cell(cell, pillar)

    def _add_to_cell(
        self, cell: GridCell, pillar: GridIndex, scores: np.ndarray, weights: np.ndarray
    ) -> np.ndarray | None:
        missing_pillars = self._get_missing_pillars(cell)
        if pillar != missing_pillars[0]:
            self._deferred.add((cell, pillar))
            self._store.append((cell, pillar), scores * weights[:, None], weights)
            return None
        del missing_pillars[0]
        previous = self._store.pop((cell, "sum"))
        if not previous and not missing_pillars:
            return scores
        score_sum, total_weight = scores * weights[:, None], weights
        if previous:
            score_sum, total_weight = score_sum + previous[0], total_weight + previous[1]
        while missing_pillars and (key := (cell, missing_pillars[0])) in self._deferred:
            del missing_pillars[0]
            self._deferred.remove(key)
            deferred = self._store.pop(key)
            score_sum, total_weight = deferred[0] + score_sum, deferred[1] + total_weight
        if not missing_pillars:
            return score_sum / total_weight[:, None]
        self._store.append((cell, "sum"), score_sum, total_weight)
        return None

    def _skip_cell(self, cell: GridCell, pillar: GridIndex) -> None:
        missing_pillars = self._get_missing_pillars(cell)
        missing_pillars.remove(pillar)
        if not missing_pillars:
            self._finalise_cell(cell)

    def _get_missing_pillars(self, cell: GridCell) -> list[GridIndex]:
        if cell not in self._missing_pillars:
            self._missing_pillars[cell] = list(cell.grid.find_covering_pillars(cell.index))
        return self._missing_pillars[cell]

    def _finalise_cell(self, cell: GridCell) -> None:
        del self._missing_pillars[cell]
        self._tiling.cells.pop(cell.index).close()

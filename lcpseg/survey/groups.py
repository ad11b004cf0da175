"""Partition tiles into groups, each labelled as one scan. An ambiguous tile is a group of its own."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lcpseg.errors import ScanError
from lcpseg.io.crs import CrsKey
from lcpseg.io.discovery import count_common_parts
from lcpseg.options import PredictOptions
from lcpseg.survey.overlaps import (
    MAX_BUFFER_FRACTION,
    OverlapKind,
    TileOverlap,
    find_coincident_tiles,
    find_overlaps,
    is_buffer,
)
from lcpseg.survey.tiles import Tile

SMALL_SURVEY_TILES, SMALL_SURVEY_POINTS = 200, 2_000_000  # up to these, bounds are always measured
REGION_SIZE = 50_000  # metres; tiles within one such square are assumed to share a tiling scheme
BUFFER_DEPTH_RATIO = 1.1  # tolerance for buffer depths in one delivery, as points stop before tile edges

TilePair = tuple[Tile, Tile]


def group_tiles(
    tiles: Sequence[Tile], measure_bounds: Callable[[list[Tile]], None], options: PredictOptions
) -> list[list[Tile]]:
    """Group `tiles`, independently of their order. `measure_bounds` leaves unreadable tiles with no box."""
    point_count = sum(tile.point_count for tile in tiles)
    is_small = len(tiles) <= SMALL_SURVEY_TILES and point_count <= SMALL_SURVEY_POINTS
    measure_bounds([tile for tile in tiles if tile.point_count and (is_small or not tile.box)])
    overlaps, coincident = _find_all_overlaps(tiles)
    # A tile that seems to cover another often has the header of the scan that it was cut from.
    covering_tiles = coincident.union(
        *(each[:2] for each in overlaps if each.kind is OverlapKind.SAME_GROUND)
    )
    if unverified := [tile for tile in tiles if tile in covering_tiles and not tile.is_box_verified]:
        measure_bounds(unverified)
        overlaps, _ = _find_all_overlaps(tiles)
    groups = _merge_groups(tiles, _resolve_slivers(_resolve_buffers(overlaps, options)))
    tiles_by_group = defaultdict(list)
    for tile in tiles:
        tiles_by_group[groups[tile]].append(tile)
    return list(tiles_by_group.values())


def _find_all_overlaps(tiles: Sequence[Tile]) -> tuple[list[TileOverlap], set[Tile]]:
    """Return the overlaps and the coincident `tiles`. Those are compared only within their directory."""
    located_tiles = [tile for tile in tiles if tile.box]
    coincident, partitions = find_coincident_tiles(located_tiles), defaultdict(list)
    for tile in located_tiles:
        partitions[tile.source.parent if tile in coincident else None].append(tile)
    comparable_subsets = (list(set(subset) - find_coincident_tiles(subset)) for subset in partitions.values())
    return [overlap for subset in comparable_subsets for overlap in find_overlaps(subset)], coincident


def _resolve_buffers(overlaps: list[TileOverlap], options: PredictOptions) -> list[TileOverlap]:
    """Resolve each POSSIBLE_BUFFER in `overlaps`. Similar ones share a tiling scheme, so one is read."""
    by_signature: dict[Hashable, list[TileOverlap]] = defaultdict(list)
    resolved: list[TileOverlap] = []
    for overlap in overlaps:
        is_resolved = overlap.kind is not OverlapKind.POSSIBLE_BUFFER
        (resolved if is_resolved else by_signature[_compute_signature(overlap)]).append(overlap)
    for similar_overlaps in by_signature.values():
        similar_overlaps.sort(key=_get_size_key)
        kind = OverlapKind.SAME_GROUND
        for overlap in similar_overlaps[
            len(similar_overlaps) // 4 :
        ]:  # the smallest may be slivers at a coastline
            try:
                kind = OverlapKind.ADJACENT if is_buffer(overlap, options) else kind
                break
            except ScanError:
                continue  # the tile fails when it is labelled
        resolved += [overlap._replace(kind=kind) for overlap in similar_overlaps]
    return resolved


def _get_size_key(overlap: TileOverlap) -> tuple[int, str, str]:
    larger, smaller, _, _ = overlap
    return larger.point_count + smaller.point_count, larger.sample_digest, smaller.sample_digest


def _resolve_slivers(overlaps: list[TileOverlap]) -> list[TileOverlap]:
    """Reclassify as ADJACENT the `overlaps` of edge tiles that lie mostly in a neighbour's buffer."""
    if not any(overlap.kind is OverlapKind.SAME_GROUND for overlap in overlaps):
        return overlaps
    max_depths: dict[Hashable, float] = defaultdict(float)  # of adjacent tiles, by directory and name pattern
    for a, b, kind, depth in overlaps:
        if (
            kind is OverlapKind.ADJACENT
            and (delivery := _parse_path(a.source)[:2]) == _parse_path(b.source)[:2]
        ):
            max_depths[delivery] = max(max_depths[delivery], depth)

    def is_sliver(a: Tile, b: Tile, kind: OverlapKind, depth: float) -> bool:
        return (
            kind is OverlapKind.SAME_GROUND
            and (delivery := _parse_path(a.source)[:2]) == _parse_path(b.source)[:2]
            and depth <= BUFFER_DEPTH_RATIO * max_depths[delivery]
            and a.bounds.intersect(b.bounds).area <= MAX_BUFFER_FRACTION * max(a.bounds.area, b.bounds.area)
        )

    return [each._replace(kind=OverlapKind.ADJACENT) if is_sliver(*each) else each for each in overlaps]


def _compute_signature(overlap: TileOverlap) -> Hashable:
    a, b, _, depth = overlap
    region = tuple(a.bounds.get_centre(axis) // REGION_SIZE for axis in (0, 1))
    same_directory, same_pattern = a.source.parent == b.source.parent, _compute_name_similarity(a, b)[1]
    return a.crs_key, b.crs_key, region, same_directory, same_pattern, round(math.log2(max(depth, 0.01)))


def _compute_name_similarity(a: Tile, b: Tile) -> tuple[int, bool, int]:
    """Return (-directory distance, whether name patterns match, equal token count) for `a` and `b`."""
    parts_a, pattern_a, tokens_a = _parse_path(a.source)
    parts_b, pattern_b, tokens_b = _parse_path(b.source)
    common_count = len(parts_a) if parts_a == parts_b else count_common_parts([parts_a, parts_b])
    distance = len(parts_a) + len(parts_b) - 2 * common_count
    return -distance, pattern_a == pattern_b, sum(map(str.__eq__, tokens_a, tokens_b))


@cache
def _parse_path(path: Path) -> tuple[tuple[str, ...], str, list[str]]:
    """Return the directory components of `path`, its stem with every number as 0, and its name's tokens."""
    pattern = re.sub(r"-?\d+", "0", path.stem)
    return path.absolute().parent.parts, pattern, re.findall(r"\d+|[^\W\d_]+", path.name.lower())


@dataclass(eq=False)
class _TileGroup:
    tiles: set[Tile]
    conflicts: set[Tile]  # tiles that cover the same ground as one of `tiles`
    crs_key: CrsKey


def _merge_groups(tiles: Sequence[Tile], overlaps: list[TileOverlap]) -> dict[Tile, _TileGroup]:
    """Merge the most likely neighbours first, but never groups that conflict or differ in CRS."""
    groups = {tile: _TileGroup({tile}, set(), tile.crs_key) for tile in tiles}
    for a, b, kind, _ in overlaps:
        if kind is OverlapKind.SAME_GROUND:
            groups[a].conflicts.add(b)
            groups[b].conflicts.add(a)
    edges = [(a, b) for a, b, kind, _ in overlaps if kind is OverlapKind.ADJACENT]
    if any(group.conflicts for group in groups.values()):
        edges = _drop_ambiguous_edges(edges, groups)
    for a, b in sorted(edges, key=_compute_priority, reverse=True):
        if groups[a] is not groups[b]:
            small, large = sorted((groups[a], groups[b]), key=lambda group: len(group.tiles))
            merged_crs = small.crs_key.merge(large.crs_key)
            if merged_crs is not None and small.conflicts.isdisjoint(large.tiles):
                large.tiles |= small.tiles
                large.conflicts |= small.conflicts
                large.crs_key = merged_crs
                groups |= dict.fromkeys(small.tiles, large)
    _parse_path.cache_clear()
    return groups


def _compute_priority(edge: TilePair) -> tuple[float | str, ...]:
    larger, smaller = edge
    proximity, same_pattern, equal_tokens = _compute_name_similarity(larger, smaller)
    size = round(math.log(max(smaller.bounds.area, 1), 4))  # a sliver must not separate two whole tiles
    return proximity, same_pattern, size, equal_tokens, larger.sample_digest, smaller.sample_digest


def _drop_ambiguous_edges(edges: list[TilePair], groups: dict[Tile, _TileGroup]) -> list[TilePair]:
    """Of a tile's neighbours that cover the same ground, keep the one with the most similar name, or none."""
    neighbours: dict[Tile, set[Tile]] = defaultdict(set)
    for a, b in edges:
        neighbours[a].add(b)
        neighbours[b].add(a)

    def is_best_match(tile: Tile, candidate: Tile) -> bool:
        return all(
            _compute_name_similarity(tile, other) < _compute_name_similarity(tile, candidate)
            for other in neighbours[tile] & groups[candidate].conflicts
            if candidate.bounds.area <= 2 * other.bounds.area <= 4 * candidate.bounds.area
        )

    return [(a, b) for a, b in edges if is_best_match(a, b) and is_best_match(b, a)]

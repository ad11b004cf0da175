"""The tile index map of a survey, shaded by confidence, as inline SVG."""

import math
import statistics
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product

from lcpseg.plotting.page_tiles import Rectangle, ReportTile, escape_html
from lcpseg.progress import format_first_and_count

# From the least confident to the most. Lightness is monotonic, so they also work in greyscale.
CONFIDENCE_FILLS = ("#4a1486", "#756bb1", "#9e9ac8", "#cbc9e2", "#eeecf6")
FAILED_COLOUR, STALE_COLOUR, EMPTY_COLOUR = "#d7301f", "#e08214", "#ffffff"
MAP_WIDTH, MAX_MAP_HEIGHT, MIN_TILE_SIZE, FOOTER_HEIGHT = 1000, 620, 4, 44  # SVG user units
MAX_MAPS = 12
LARGE_MAP_TILES = 16  # a map with more tiles spans the page width
CLUSTER_DISTANCE = 10  # tile widths between clusters that get separate maps

LocatedTile = tuple[int, ReportTile, Rectangle]  # the tile's index in the report, the tile and its bounds


def render_maps(tiles: Sequence[ReportTile], marks: Mapping[int, int]) -> str:
    """Return HTML for the maps of `tiles`. `marks` maps a tile's index to the rank to write on it."""
    located = [(index, tile, tile.bounds) for index, tile in enumerate(tiles) if tile.bounds]
    if not located:
        return "<p>No scan has a known position.</p>"
    confidences = [tile.confidence for tile in tiles if tile.confidence is not None] or [0, 1]
    low, high = min(confidences), max(max(confidences), min(confidences) + 0.05)
    thresholds = [
        low + (high - low) * step / len(CONFIDENCE_FILLS) for step in range(len(CONFIDENCE_FILLS) + 1)
    ]
    tiles_by_crs = defaultdict(list)
    for item in located:
        tiles_by_crs[item[1].crs_key].append(item)
    clusters = [cluster for items in tiles_by_crs.values() for cluster in _cluster_tiles(items)]
    clusters = sorted(clusters if len(clusters) <= MAX_MAPS else tiles_by_crs.values(), key=len, reverse=True)
    legend_entries = [
        (fill, f"{thresholds[i]:.0%} to {min(thresholds[i + 1], 1):.0%}", "#888")
        for i, fill in enumerate(CONFIDENCE_FILLS)
    ]
    legend_entries += [(FAILED_COLOUR, "failed", FAILED_COLOUR), (EMPTY_COLOUR, "stale", STALE_COLOUR)]
    legend = "".join(
        f'<span><i style="background:{fill};border:2px solid {border}"></i>{label}</span>'
        for fill, label, border in legend_entries
    )
    unlocated_count = len(tiles) - len(located)
    note = f" Scans with unknown bounds, not drawn: {unlocated_count:,}." if unlocated_count else ""
    return (
        f"<p>Shaded by mean confidence, north up. Numbers mark the first locations below.{note}</p>"
        f'<p class="keys">{legend}</p><div class="maps {"several" if len(clusters) > 1 else ""}">'
        f"{''.join(_render_map(cluster, thresholds[1:-1], marks) for cluster in clusters)}</div>"
    )


def _cluster_tiles(items: list[LocatedTile]) -> list[list[LocatedTile]]:
    """Split `items` into clusters of tiles that are close enough to share a map."""
    tile_size = statistics.median(max(box[2] - box[0], box[3] - box[1]) for *_, box in items)
    cell_size = CLUSTER_DISTANCE * max(1, tile_size)
    cells = defaultdict(list)
    for item in items:
        cells[item[2][0] // cell_size, item[2][1] // cell_size].append(item)
    clusters = []
    while cells:
        frontier, cluster = [next(iter(cells))], []
        while frontier:
            column, row = frontier.pop()
            if cell_tiles := cells.pop((column, row), None):
                cluster += cell_tiles
                frontier += product((column - 1, column, column + 1), (row - 1, row, row + 1))
        clusters.append(cluster)
    return clusters


def _render_map(items: list[LocatedTile], thresholds: list[float], marks: Mapping[int, int]) -> str:
    """Return one SVG map of `items`. `thresholds` are the confidences between CONFIDENCE_FILLS."""
    wests, souths, easts, norths = zip(*(box for *_, box in items), strict=True)
    west, north = min(wests), max(norths)
    x_extent, y_extent = max(max(easts) - west, 1e-3), max(north - min(souths), 1e-3)
    scale = min(MAP_WIDTH / x_extent, MAX_MAP_HEIGHT / y_extent)
    left, height = (MAP_WIDTH - x_extent * scale) / 2, y_extent * scale
    shapes, labels = [], []
    # Failed, stale and low-confidence tiles are drawn last, and so on top.
    draw_order = sorted(
        items, key=lambda item: (item[1].status in ("failed", "stale"), -(item[1].confidence or 0))
    )
    for index, tile, box in draw_order:
        x, y = left + (box[0] - west) * scale, (north - box[3]) * scale
        sides = [max(MIN_TILE_SIZE, (box[axis + 2] - box[axis]) * scale) for axis in (0, 1)]
        fill = (
            EMPTY_COLOUR
            if tile.confidence is None
            else CONFIDENCE_FILLS[bisect_right(thresholds, tile.confidence)]
        )
        confidence_label = "" if tile.confidence is None else f", {tile.confidence:.0%} confident"
        shapes.append(
            f'<a href="#t{index}"><rect x="{x:.1f}" y="{y:.1f}" '
            f'width="{sides[0]:.1f}" height="{sides[1]:.1f}" '
            f'fill="{FAILED_COLOUR if tile.error else fill}" class="{tile.status}">'
            f"<title>{escape_html(tile.name)}: {tile.status}{confidence_label}</title></rect></a>"
        )
        if index in marks:
            labels.append(
                f'<text x="{x + sides[0] / 2:.1f}" y="{y + sides[1] / 2 + 6:.1f}">{marks[index]}</text>'
            )
    bar_length, bar_label = choose_scale_bar(MAP_WIDTH / 5 / scale)
    bar_width = bar_length * scale
    bar = (
        f'<path d="M{left:.1f} {height + 14:.1f}v10h{bar_width:.1f}v-10"/>'
        f'<text class="scale" x="{left + bar_width + 8:.1f}" y="{height + 26:.1f}">{bar_label}</text>'
    )
    caption = escape_html(format_first_and_count(sorted(tile.name for _, tile, _ in items)))
    css_class = "large" if len(items) > LARGE_MAP_TILES else ""
    return (
        f'<figure class="{css_class}"><svg role="img" aria-label="Map of the tiles" '
        f'viewBox="-12 -12 {MAP_WIDTH + 24} {height + FOOTER_HEIGHT:.0f}">'
        f"{''.join(shapes + labels)}{bar}</svg><figcaption>{caption}</figcaption></figure>"
    )


def choose_scale_bar(max_length: float) -> tuple[float, str]:
    """Return the longest round length up to `max_length` metres, and its label."""
    power = 10.0 ** math.floor(math.log10(max_length))
    length = max(step * power for step in (1, 2, 5) if step == 1 or step * power <= max_length)
    return length, f"{length:g} m" if length < 1000 else f"{length / 1000:g} km"

"""The survey report: one self-contained HTML page, with no scripts or external resources."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from lcpseg.classes import ASPRS_NAMES, get_class_colour, name_codes
from lcpseg.plotting.page_map import FAILED_COLOUR, STALE_COLOUR, render_maps
from lcpseg.plotting.page_tiles import ReportTile, escape_html
from lcpseg.progress import format_percentage

MAX_LOCATIONS, MAX_MARKS = 100, 10  # least confident locations: in the table, and numbered on the map
PAGE_START = '<!doctype html>\n<html lang="en" data-made-by="lcpseg">'
_HEAD = """<head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Survey report</title><style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1d1d1f; background: #fff; max-width: 1080px;
  margin: 0 auto; padding: 8px 20px 60px }
h2 { margin: 1.6em 0 .4em } a { color: #3b2a8f } nav a { margin-right: 1.2em }
table { border-collapse: collapse; width: 100% }
th, td { padding: 3px 12px 3px 0; text-align: left; border-bottom: 1px solid #e6e6e6; white-space: nowrap }
th { position: sticky; top: 0; background: #fff } .wrap { white-space: normal; overflow-wrap: anywhere }
.number { text-align: right; font-variant-numeric: tabular-nums } .copy { user-select: all }
.scroll { max-height: 28em; overflow: auto } tr { scroll-margin-top: 40vh } tr:target { background: #fff3c4 }
.bar { height: 12px; width: 200px } .wide { height: 26px; width: 100%; margin-bottom: 8px }
i { display: inline-block; width: 11px; height: 11px; margin-right: 6px; vertical-align: -2px }
.keys span { margin-right: 14px; white-space: nowrap; display: inline-block }
b.failed { color: #b3200f } b.stale { color: #9a5400 }
figure { margin: 0 } figcaption { color: #666; overflow-wrap: anywhere } svg { width: 100% }
.several { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); gap: 20px }
rect { stroke: #0004; stroke-width: .5 } rect:hover { stroke: #000; stroke-width: 2 }
rect.stale { stroke: STALE; stroke-width: 2.5 } path { fill: none; stroke: #333; stroke-width: 1.5 }
text { font-size: 18px; font-weight: 600; text-anchor: middle; stroke: #fff; stroke-width: 4;
  paint-order: stroke; pointer-events: none } text.scale { text-anchor: start; font-weight: 400 }
.several text { font-size: 30px } .several .large { grid-column: 1 / -1 } .large text { font-size: 18px }
rect.failed { stroke: FAILED; stroke-width: 2.5 }
</style></head>""".replace("STALE", STALE_COLOUR).replace("FAILED", FAILED_COLOUR)


def render_survey_page(tiles: Sequence[ReportTile], class_names: Mapping[int, str], seconds: float) -> str:
    """Return the HTML for `tiles`. `class_names` is keyed by output code; `seconds` is the run time."""
    candidates = ((point, index) for index, tile in enumerate(tiles) for point in tile.low_confidence_points)
    locations = sorted(candidates)[:MAX_LOCATIONS]
    marks = {index: rank for rank, (_, index) in reversed(list(enumerate(locations[:MAX_MARKS], 1)))}
    sections = {
        "Failures": _render_failures(tiles),
        "Stale tiles": _render_stale_tiles(tiles),
        "Map": render_maps(tiles, marks),
        "Least confident locations": _render_locations(tiles, locations),
        "Classes": _render_classes(tiles, class_names),
        "Scans": _render_scans(tiles),
    }
    visible_sections = [(title.split()[0].lower(), title, body) for title, body in sections.items() if body]
    links = " ".join(f'<a href="#{anchor}">{title}</a>' for anchor, title, _ in visible_sections)
    return "\n".join(
        [
            PAGE_START + _HEAD,
            f"<body><h1>Survey report</h1><p>{_render_summary(tiles, seconds)}</p>",
            f"<nav>{links}</nav>",
            *(f'<h2 id="{anchor}">{title}</h2>\n{body}' for anchor, title, body in visible_sections),
            "</body></html>\n",
        ]
    )


def _render_summary(tiles: Sequence[ReportTile], seconds: float) -> str:
    statuses = Counter(tile.status for tile in tiles)
    counts = ", ".join(
        f'<b class="{status}">{count:,} {status}</b>' for status, count in sorted(statuses.items())
    )
    models = ", ".join(sorted({escape_html(tile.model) for tile in tiles if tile.model})) or "no model"
    duration = f"{seconds / 3600:.1f} h" if seconds > 5400 else f"{seconds:,.0f} s"
    return (
        f"{len(tiles):,} scan{'' if len(tiles) == 1 else 's'}: {counts}. "
        f"{sum(tile.points for tile in tiles):,} points labelled with {models}. This run took {duration}."
    )


def _render_failures(tiles: Sequence[ReportTile]) -> str:
    rows = [
        ("", [_render_link(index, tile), escape_html(tile.error.removeprefix(f"{tile.name}: "))])
        for index, tile in enumerate(tiles)
        if tile.error
    ]
    return _render_table({"Scan": "wrap", "Cause and remedy": "wrap"}, rows, is_scrollable=True)


def _render_stale_tiles(tiles: Sequence[ReportTile]) -> str:
    rows = [("", [_render_link(index, tile)]) for index, tile in enumerate(tiles) if tile.status == "stale"]
    note = "<p>The neighbours of these tiles have changed. Run again with <code>--refresh-stale</code>.</p>"
    return note + _render_table({"Scan": "wrap"}, rows, is_scrollable=True) if rows else ""


def _render_locations(tiles: Sequence[ReportTile], locations: Sequence[tuple[Sequence[float], int]]) -> str:
    rows = [
        ("", [str(rank), f"{confidence:.0%}", ", ".join(map(str, xyz)), _render_link(index, tiles[index])])
        for rank, ((confidence, *xyz), index) in enumerate(locations, 1)
    ]
    note = (
        "<p>The least confident point in each of the grid cells with the lowest mean confidence. "
        "Coordinates are in the file's own units.</p>"
    )
    columns = {"": "number", "Confidence": "number", "x, y, z": "copy", "Scan": "wrap"}
    return note + _render_table(columns, rows, is_scrollable=True) if rows else ""


def _render_classes(tiles: Sequence[ReportTile], class_names: Mapping[int, str]) -> str:
    counts: Counter[int] = Counter()
    for tile in tiles:
        counts.update(tile.classes)
    swatch, total = '<i style="background:{}"></i>{}', counts.total()
    rows = [
        [
            swatch.format(_get_hex_colour(code), escape_html(name)),
            str(code),
            f"{counts[code]:,}",
            format_percentage(counts[code] / total),
        ]
        for code, name in name_codes(+counts, {**ASPRS_NAMES, **class_names}).items()
    ]
    columns = {"Class": "wrap", "Code": "number", "Points": "number", "Share": "number"}
    table = _render_table(columns, [("", cells) for cells in rows])
    return _render_class_bar(counts, "wide") + table if rows else ""


def _render_scans(tiles: Sequence[ReportTile]) -> str:
    def get_sort_key(item: tuple[int, ReportTile]) -> float:
        """Failures first, then by ascending confidence, then tiles with no confidence."""
        return -1 if item[1].error else item[1].confidence or 2

    rows = []
    for index, tile in sorted(enumerate(tiles), key=get_sort_key):
        confidence = "" if tile.confidence is None else f"{tile.confidence:.0%}"
        details = [
            escape_html(tile.model),
            f"{tile.points:,}",
            str(tile.neighbours),
            confidence,
            _render_class_bar(tile.classes, "bar"),
        ]
        cells = [escape_html(tile.name), tile.status, *([""] * len(details) if tile.error else details)]
        rows.append((f' id="t{index}" title="{escape_html(tile.output)}"', cells))
    numeric_columns = dict.fromkeys(("Points", "Neighbours", "Confidence"), "number")
    return _render_table({"Scan": "wrap", "Status": "", "Model": "", **numeric_columns, "Classes": ""}, rows)


def _render_table(
    columns: Mapping[str, str], rows: Iterable[tuple[str, list[str]]], is_scrollable: bool = False
) -> str:
    """`columns` maps each heading to a CSS class. Each of `rows` is HTML: its attributes and its cells."""
    tag_endings = [f' class="{css_class}">' if css_class else ">" for css_class in columns.values()]
    lines = []
    for attributes, cells in rows:
        row = "".join(f"<td{ending}{cell}</td>" for ending, cell in zip(tag_endings, cells, strict=True))
        lines.append(f"<tr{attributes}>{row}</tr>")
    body = "\n".join(lines)
    head = "".join(f"<th{ending}{title}</th>" for ending, title in zip(tag_endings, columns, strict=True))
    table = f"<table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>"
    return body and (f'<div class="scroll">{table}</div>' if is_scrollable else table)


def _render_link(index: int, tile: ReportTile) -> str:
    return f'<a href="#t{index}">{escape_html(tile.name)}</a>'


def _render_class_bar(counts: Mapping[int, int], css_class: str) -> str:
    """Return a stacked bar of `counts` as a single element, since a report may have 10,000 bars."""
    codes, total = sorted(counts), sum(counts.values())
    if not total:
        return ""
    ends = accumulate(100 * counts[code] / total for code in codes)
    stops = ",".join(f"{_get_hex_colour(code)} 0 {end:.1f}%" for code, end in zip(codes, ends, strict=True))
    return f'<div class="{css_class}" style="background:linear-gradient(90deg,{stops})"></div>'


def _get_hex_colour(code: int) -> str:
    return "#" + bytes(round(255 * value) for value in get_class_colour(code)).hex()

"""The survey report's data for each scan, and HTML escaping."""

import html
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lcpseg.progress import escape_unprintable

Rectangle = tuple[float, ...]  # west, south, east, north, in metres


class ReportTile(NamedTuple):
    name: str
    output: str
    status: str  # done, skipped, stale or failed
    model: str
    error: str
    classes: Mapping[int, int]  # point counts, by code
    neighbours: int  # the number of context tiles
    confidence: float | None
    low_confidence_points: Sequence[tuple[float, float, float, float]]  # confidence, x, y, z (file units)
    crs_key: str  # tiles with different keys get separate maps
    bounds: Rectangle | None

    @property
    def points(self) -> int:
        return sum(self.classes.values())


def escape_html(text: str) -> str:
    """Escape `text` for an element or an attribute, including control characters and undecodable bytes."""
    return html.escape(escape_unprintable(text))

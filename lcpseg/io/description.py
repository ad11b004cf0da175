"""Describe the CRS and units of a scan, and read its coordinates in those units."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import isclose

from lcpseg.chunks import PointChunk
from lcpseg.io.crs import METRES_PER_DEGREE, describe_crs
from lcpseg.io.formats import open_scan
from lcpseg.io.formats.las import LasScan
from lcpseg.io.scan import Scan
from lcpseg.read_options import DEGREES, METRES_PER_UNIT


def get_crs_name(scan: Scan) -> str | None:
    """Return a name such as `RGF93 v1 / Lambert-93 (EPSG:2154)`, or None if `scan` has no CRS."""
    if scan.options.crs:
        return describe_crs(scan.options.crs)
    return scan.declared_crs.name if isinstance(scan, LasScan) else None


def get_unit_sizes(scan: Scan) -> tuple[float, float]:
    """Return the metres per horizontal and per vertical unit. An angular unit is measured in latitude."""
    horizontal, _, vertical = scan.units.metres_per_unit
    return scan.units.angular * METRES_PER_DEGREE if scan.units.angular else horizontal, vertical


def get_unit_names(scan: Scan) -> tuple[str, str]:
    """Return the horizontal and the vertical unit of `scan`, as `--units` spells them."""
    sizes = {**METRES_PER_UNIT, DEGREES: METRES_PER_DEGREE}
    horizontal, vertical = (
        next((name for name in sizes if isclose(sizes[name], size, rel_tol=1e-7)), f"{size:g} m")
        for size in get_unit_sizes(scan)
    )
    return horizontal, vertical


def read_raw_chunks(scan: Scan, fields: Sequence[str] = ()) -> Iterator[PointChunk]:
    """Yield the chunks of `scan` with `fields`, and with coordinates in the file's own units."""
    return open_scan(scan.path, replace(scan.options, units="m", crs=None)).read_chunks(fields)

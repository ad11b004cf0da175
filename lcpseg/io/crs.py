"""Coordinate reference systems: their units, their identity, and the projection of degrees to metres."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lcpseg.read_options import DEGREES, METRES_PER_UNIT, ReadOptions

METRES_PER_DEGREE = 111_000.0  # of latitude

_VERTICAL_KEYWORD = re.compile(r"VERT_?CS|VERT(?:ICAL)?CRS", re.IGNORECASE)
# A bare `ft` must end a name, which distinguishes it from Ft Worth.
_UNIT_WORD = re.compile(r'(?i)(?<![a-z])(?:(foot|feet|ftus|usft|ft(?=[)"]))|meters?|metres?)(?![a-z])')
_US_WORD = re.compile(r"(?<![a-z])(us|ftus|usft|survey)(?![a-z])", re.IGNORECASE)
_IGNORED_IN_DATUM = re.compile(r"^d_|ensemble$|v1$|[^a-z0-9]")
_ZONE_COUNT, _ZONE_DEGREES = 60, 6
_MAX_RADIUS_DEGREES = 5.0  # from the median, for most points of a scan


@dataclass(frozen=True)
class Units:
    """The units that a file or an option declares. None is for undeclared."""

    horizontal: float | None = None  # metres per unit
    vertical: float | None = None
    angular: float | None = None  # degrees per unit, where x is longitude and y is latitude
    geocentric: bool = False

    @property
    def has_horizontal(self) -> bool:
        return bool(self.horizontal or self.angular or self.geocentric)

    @property
    def metres_per_unit(self) -> tuple[float, float, float]:
        horizontal = self.horizontal or 1.0
        return horizontal, horizontal, self.vertical or horizontal

    def apply_options(self, options: ReadOptions) -> "Units":
        units = self
        if options.crs is not None:
            requested_units = parse_crs_units(options.crs)
            # A distinct vertical unit was declared deliberately, and a 2D CRS does not contradict it.
            vertical = self.vertical if self.vertical != self.horizontal else None
            units = replace(
                requested_units if requested_units.has_horizontal else self,
                vertical=requested_units.vertical or vertical,
            )
        if names := options.unit_names:
            vertical = METRES_PER_UNIT.get(names[-1], units.vertical)
            units = Units(METRES_PER_UNIT.get(names[0]), vertical, 1.0 if names[0] == DEGREES else None)
        return units


class CrsKey(NamedTuple):
    """Identifies a CRS regardless of its units and notation. An undeclared component is empty."""

    horizontal: str = ""
    vertical: str = ""

    def merge(self, other: "CrsKey") -> "CrsKey | None":
        """Return the components declared by either this key or `other`, or None if they conflict."""
        if any(left and right and left != right for left, right in zip(self, other, strict=True)):
            return None
        return self.fill_missing(other)

    def fill_missing(self, other: "CrsKey") -> "CrsKey":
        return CrsKey(*(own or fallback for own, fallback in zip(self, other, strict=True)))


class UtmProjection:
    """The UTM zone that contains most of `positions`, which are batches of longitudes and latitudes.

    The zone depends on neither point order nor outliers, and tiles of one survey nearly always share it.
    Other datums differ from WGS 84 by a shift, which is harmless, and by under 0.02% in scale.
    """

    def __init__(self, positions: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        import pyproj

        counts = np.zeros(_ZONE_COUNT, np.int64)
        for longitude, latitude in positions:
            zones = (longitude[_is_in_range(longitude, latitude)] + 180) // _ZONE_DEGREES
            counts += np.bincount(zones.astype(np.intp) % _ZONE_COUNT, minlength=_ZONE_COUNT)
        self.zone = int(counts.argmax()) + 1
        self._projection = pyproj.Proj(proj="utm", zone=self.zone, ellps="WGS84")

    def project(self, longitude: np.ndarray, latitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return x and y in metres. A position that cannot be projected becomes infinite."""
        # pyproj would treat an array of one value as a scalar.
        x, y = self._projection(np.append(longitude, [0, 0]), np.append(latitude, [0, 0]))
        return x[:-2], y[:-2]

    def unproject(self, x: float, y: float) -> tuple[float, float]:
        return self._projection(x, y, inverse=True)


def are_geographic(longitude: np.ndarray, latitude: np.ndarray) -> bool:
    """A projected scan that declares only its datum implies degrees, but is out of range or too wide."""
    is_finite = np.isfinite(longitude) & np.isfinite(latitude)
    longitude, latitude = longitude[is_finite], latitude[is_finite]
    if not len(latitude):
        return True
    median_index = len(latitude) // 2
    longitude_offsets = (longitude - np.partition(longitude, median_index)[median_index] + 180) % 360 - 180
    latitude_offsets = latitude - np.partition(latitude, median_index)[median_index]
    is_near = (
        np.hypot(longitude_offsets * np.cos(np.radians(latitude)), latitude_offsets) <= _MAX_RADIUS_DEGREES
    )
    return bool((is_near & _is_in_range(longitude, latitude)).mean() >= 0.5)


def _is_in_range(longitude: np.ndarray, latitude: np.ndarray) -> np.ndarray:
    return (np.abs(longitude) <= 360) & (np.abs(latitude) <= 90)


def parse_crs(description: str) -> Any:
    """Return the `pyproj.CRS` of `description`, such as WKT or an EPSG code, or None if it is invalid."""
    import pyproj

    try:
        return pyproj.CRS(description)
    except (pyproj.exceptions.CRSError, ValueError):
        return None


def describe_crs(description: str) -> str | None:
    if (crs := parse_crs(description)) is None:
        return None
    # Use only the code in `description` itself: a database search can take a second.
    crs_id = crs.to_json_dict().get("id")
    return f"{crs.name} ({crs_id['authority']}:{crs_id['code']})" if crs_id else crs.name


@lru_cache(maxsize=64)
def parse_crs_units(description: str) -> Units:
    if (crs := parse_crs(description)) is None:
        # Search the invalid WKT for unit names. Horizontal metres may be the ellipsoid's, so are ignored.
        horizontal, *vertical = map(_find_last_unit, _VERTICAL_KEYWORD.split(description, maxsplit=1))
        return Units(None if horizontal == 1 else horizontal, vertical[0] if vertical else None)
    unit_sizes = {
        axis.direction in ("up", "down"): axis.unit_conversion_factor
        for axis in crs.axis_info
        if 0 < axis.unit_conversion_factor < math.inf
    }
    if crs.is_geographic:
        return Units(
            None, unit_sizes.get(True), round(math.degrees(unit_sizes.get(False, math.radians(1))), 12)
        )
    return Units(unit_sizes.get(False), unit_sizes.get(True), geocentric=crs.is_geocentric)


def _find_last_unit(wkt: str) -> float | None:
    """In `wkt`, the unit of the axes follows those of the ellipsoid and the parameters."""
    for name in reversed(re.findall(r'[^"]+"?', wkt)):
        if unit := _UNIT_WORD.search(name):
            return METRES_PER_UNIT["m" if not unit[1] else "usft" if _US_WORD.search(name) else "ft"]
    return None


@lru_cache(maxsize=256)
def parse_crs_key(description: str) -> CrsKey:
    if (crs := parse_crs(description)) is None:
        return CrsKey(description if "PROJCS" in description.upper() else "")
    horizontal = vertical = ""
    crs = _unbind_crs(crs)
    for component in map(_unbind_crs, crs.sub_crs_list or [crs]):
        datum = _IGNORED_IN_DATUM.sub("", component.datum.name.lower()) if component.datum else ""
        datum = "" if datum.startswith("unknown") else datum
        if component.is_vertical:
            vertical = datum
        elif component.is_projected:
            projection = component.coordinate_operation
            values = sorted((p.name, f"{p.value * p.unit_conversion_factor:.7g}") for p in projection.params)
            horizontal = f"{datum} {projection.method_name} {values}"
        elif component.is_geographic:
            horizontal = datum
    return CrsKey(horizontal, vertical)


def _unbind_crs(crs: Any) -> Any:
    return crs.source_crs if crs.is_bound else crs

"""The CRS that a LAS file declares in WKT and in GeoTIFF keys, and the units that it implies."""

import math
import struct
from dataclasses import dataclass, replace

from lcpseg.io.crs import CrsKey, Units, describe_crs, parse_crs_key, parse_crs_units
from lcpseg.io.las.header import GLOBAL_ENCODING, LasHeader, read_vlr_data
from lcpseg.io.source import Source
from lcpseg.read_options import METRES_PER_UNIT

WKT_VLR, _KEYS_VLR, _DOUBLES_VLR, _STRINGS_VLR = (
    (b"LASF_Projection", number) for number in (2112, 34735, 34736, 34737)
)
WKT_BIT = 0x10
_MODEL_TYPE, GEOGRAPHIC_CRS, PROJECTED_CRS, VERTICAL_CRS = 1024, 2048, 3072, 4096
USER_DEFINED = 32767

_LIBLAS_WKT_VLR = (b"liblas", 2112)
_LINEAR_UNIT, _LINEAR_UNIT_SIZE, _VERTICAL_CITATION, _VERTICAL_UNIT = 3076, 3077, 4097, 4099
_GEOGRAPHIC_MODEL, _GEOCENTRIC_MODEL = 2, 3
_COMMON_UNITS = {code: METRES_PER_UNIT[name] for code, name in ((9001, "m"), (9002, "ft"), (9003, "usft"))}


@dataclass(frozen=True)
class LasCrs:
    keys: dict[int, float]  # the GeoTIFF keys that hold a single number
    vertical_citation: str  # often the only mention of the datum and geoid
    wkt: str
    wkt_bit: bool
    liblas_wkt: str  # libLAS and PDAL write it in addition to the keys

    @property
    def units(self) -> Units:
        """`wkt_bit` gives precedence to the WKT over the keys. Each supplies what the other omits."""
        primary, fallback = _resolve_units(self.keys), parse_crs_units(self.wkt) if self.wkt else Units()
        if self.wkt_bit:
            primary, fallback = fallback, primary
        return replace(
            primary if primary.has_horizontal else fallback, vertical=primary.vertical or fallback.vertical
        )

    @property
    def key(self) -> CrsKey:
        primary, fallback = _resolve_crs_key(self.keys), parse_crs_key(self.wkt) if self.wkt else CrsKey()
        if self.wkt_bit:
            primary, fallback = fallback, primary
        # A projection with no code is identified by its parameters, which are the keys from 3074 to 3096.
        parameters = sorted(item for item in self.keys.items() if 3074 <= item[0] <= 3096)
        user_defined = str(parameters) if {3074, 3075} & self.keys.keys() else ""
        return primary.fill_missing(fallback).fill_missing(CrsKey(user_defined))

    @property
    def name(self) -> str | None:
        """The name from the first description that pyproj accepts. None if the file declares no CRS."""
        horizontal = _format_epsg(self.keys.get(PROJECTED_CRS, self.keys.get(GEOGRAPHIC_CRS)))
        vertical = _format_epsg(self.keys.get(VERTICAL_CRS))
        epsg_descriptions = [f"{horizontal}+{vertical}" if horizontal and vertical else "", horizontal]
        descriptions = [self.wkt, *epsg_descriptions] if self.wkt_bit else [*epsg_descriptions, self.wkt]
        names = map(describe_crs, filter(None, (*descriptions, self.liblas_wkt)))
        return next(filter(None, names), "not a known one" if self.keys or self.wkt else None)


def read_crs(source: Source, header: LasHeader) -> LasCrs:
    directory, doubles, strings, *wkts = (
        read_vlr_data(source, header.find_vlr(key))
        for key in (_KEYS_VLR, _DOUBLES_VLR, _STRINGS_VLR, WKT_VLR, _LIBLAS_WKT_VLR)
    )
    wkt, liblas_wkt = (data.partition(b"\0")[0].decode(errors="replace").strip() for data in wkts)
    keys, citation = _parse_keys(directory, doubles, strings)
    return LasCrs(keys, citation, wkt, bool(header[GLOBAL_ENCODING] & WKT_BIT), liblas_wkt)


def _parse_keys(directory: bytes, doubles: bytes, strings: bytes) -> tuple[dict[int, float], str]:
    """Return the numeric keys and the vertical citation. laspy's `parse_crs` would ignore the unit keys."""
    from laspy.vlrs.known import GeoKeyDirectoryVlr

    vlr, keys, citation = GeoKeyDirectoryVlr(), {}, b""
    vlr.parse_record_data(directory.ljust(8, b"\0"))
    for entry in vlr.geo_keys:
        key, location, count, value = entry.id, entry.tiff_tag_location, entry.count, entry.value_offset
        if location == 0:
            keys[key] = value
        elif location == _DOUBLES_VLR[1] and 8 * value + 8 <= len(doubles):
            (number,) = struct.unpack_from("<d", doubles, 8 * value)
            if math.isfinite(number):
                keys[key] = number
        elif location == _STRINGS_VLR[1] and key == _VERTICAL_CITATION:
            citation = strings[value : value + count].partition(b"\0")[0]
    return keys, citation.decode(errors="replace").strip("| ")


def _resolve_units(keys: dict[int, float]) -> Units:
    """A unit key overrides the unit of the EPSG code in `keys`, so a metric CRS can be in feet."""
    model, unit = keys.get(_MODEL_TYPE), keys.get(_LINEAR_UNIT)
    horizontal = max(keys.get(_LINEAR_UNIT_SIZE, 0), 0) if unit == USER_DEFINED else _get_epsg_unit(unit)
    crs = Units() if horizontal else _get_epsg_crs_units(keys.get(PROJECTED_CRS))
    has_only_datum = model is None and GEOGRAPHIC_CRS in keys and PROJECTED_CRS not in keys and not horizontal
    angular = crs.angular
    if model == _GEOGRAPHIC_MODEL or has_only_datum:
        angular = _get_epsg_crs_units(keys.get(GEOGRAPHIC_CRS)).angular or 1.0
    return Units(
        horizontal=horizontal or crs.horizontal,
        vertical=_get_epsg_unit(keys.get(_VERTICAL_UNIT))
        or _get_epsg_crs_units(keys.get(VERTICAL_CRS)).vertical
        or crs.vertical,
        angular=angular,
        geocentric=model == _GEOCENTRIC_MODEL and PROJECTED_CRS not in keys,
    )


def _resolve_crs_key(keys: dict[int, float]) -> CrsKey:
    is_geographic = keys.get(_MODEL_TYPE) == _GEOGRAPHIC_MODEL
    codes = keys.get(GEOGRAPHIC_CRS if is_geographic else PROJECTED_CRS), keys.get(VERTICAL_CRS)
    horizontal_key, vertical_key = (
        parse_crs_key(name) if name else CrsKey() for name in map(_format_epsg, codes)
    )
    return horizontal_key._replace(vertical=vertical_key.vertical or horizontal_key.vertical)


def _format_epsg(code: float | None) -> str:
    return f"EPSG:{int(code)}" if code and code != USER_DEFINED else ""


def _get_epsg_unit(code: float | None) -> float | None:
    if not code:
        return None
    if code in _COMMON_UNITS:
        return _COMMON_UNITS[int(code)]
    from pyproj.database import get_units_map

    units = get_units_map(auth_name="EPSG", category="linear").values()
    return next((unit.conv_factor for unit in units if int(unit.code) == code), None)


def _get_epsg_crs_units(code: float | None) -> Units:
    return parse_crs_units(name) if (name := _format_epsg(code)) else Units()

"""Generate the WKT that point formats 6 to 10 require, from GeoTIFF keys or from units alone."""

import math
from dataclasses import replace
from typing import Any

from lcpseg.io.crs import Units, parse_crs_units
from lcpseg.io.las import crs as geo
from lcpseg.io.las.crs import LasCrs
from lcpseg.io.las.header import GLOBAL_ENCODING, VlrKey
from lcpseg.io.output import MAX_VLR_BYTES
from lcpseg.read_options import METRES_PER_UNIT

ProjJson = dict[str, Any]

_UNIT_NAMES = {"m": "metre", "ft": "foot", "usft": "US survey foot"}


def upgrade_crs(block: bytearray, declared: LasCrs) -> dict[VlrKey, bytes | None]:
    """Set the WKT bit in the header `block`, and return the changes to the VLRs."""
    changes: dict[VlrKey, bytes | None] = {}
    if declared.keys and not (declared.wkt_bit and declared.wkt) and (wkt := _derive_wkt(declared)):
        changes = {geo.WKT_VLR: wkt}  # the keys are preserved, since their citations can be more detailed
    # These formats require the bit. But it must not promote a WKT that contradicts the keys.
    if changes or _are_equivalent(replace(declared, wkt_bit=True).units, declared.units):
        GLOBAL_ENCODING.write(block, GLOBAL_ENCODING.read(block) | geo.WKT_BIT)
    return changes


def format_local_wkt(horizontal: float | None, vertical: float | None) -> str:
    """Return a local CRS that declares only these metres per unit, or "" for metres, which readers assume."""
    if horizontal is None or vertical is None or horizontal == vertical == 1:
        return ""
    names = {METRES_PER_UNIT[abbreviation]: name for abbreviation, name in _UNIT_NAMES.items()}
    xy, z = (f'UNIT["{names.get(size, f"{size:g} m")}",{size!r}]' for size in (horizontal, vertical))
    local_wkt = (
        f'LOCAL_CS["unknown",LOCAL_DATUM["unknown",32767],{xy},AXIS["Easting",EAST],AXIS["Northing",NORTH]]'
    )
    vertical_wkt = f'VERT_CS["unknown",VERT_DATUM["unknown",2005],{z},AXIS["Up",UP]]'
    return local_wkt if horizontal == vertical else f'COMPD_CS["unknown",{local_wkt},{vertical_wkt}]'


def _derive_wkt(declared: LasCrs) -> bytes | None:
    """Return None unless the WKT can describe the CRS of `declared`'s keys, in the same units."""
    import pyproj

    units = declared.units
    try:
        crs = _build_horizontal_crs(declared, units)
        if crs is None:
            return None
        vertical = _build_vertical_crs(declared, units)
        if vertical is not None and crs["type"] != "CompoundCRS":
            name = f"{crs.get('source_crs', crs)['name']} + {vertical['name']}"
            crs = {"type": "CompoundCRS", "name": name, "components": [crs, vertical]}
        wkt = pyproj.CRS.from_json_dict(crs).to_wkt("WKT1_GDAL")
    except pyproj.exceptions.CRSError:
        return None
    data = wkt.encode() + b"\0"
    return data if _are_equivalent(parse_crs_units(wkt), units) and len(data) <= MAX_VLR_BYTES else None


def _build_horizontal_crs(declared: LasCrs, units: Units) -> ProjJson | None:
    import pyproj

    is_projected = geo.PROJECTED_CRS in declared.keys or not units.angular
    code = declared.keys.get(geo.PROJECTED_CRS if is_projected else geo.GEOGRAPHIC_CRS)
    if not code or code == geo.USER_DEFINED:
        wkt = declared.wkt or declared.liblas_wkt
        return pyproj.CRS.from_wkt(wkt).to_json_dict() if wkt else None
    crs = pyproj.CRS.from_epsg(int(code))
    if crs.is_projected and not crs.is_compound and units.horizontal:
        return _change_unit(crs.to_json_dict(), crs.axis_info[0].unit_conversion_factor, units.horizontal)
    return crs.to_json_dict()


def _build_vertical_crs(declared: LasCrs, units: Units) -> ProjJson | None:
    """The key holds a vertical CRS or, as GeoTIFF 1.0 had it, a vertical datum."""
    import pyproj

    code = declared.keys.get(geo.VERTICAL_CRS)
    datum: ProjJson = {"type": "VerticalReferenceFrame", "name": declared.vertical_citation or "unknown"}
    if code and code != geo.USER_DEFINED:
        epsg_units = parse_crs_units(f"EPSG:{int(code)}")
        if epsg_units.vertical and not epsg_units.has_horizontal:
            crs = pyproj.CRS.from_epsg(int(code)).to_json_dict()
            return _change_unit(crs, epsg_units.vertical, units.vertical or epsg_units.vertical)
        datum = pyproj.crs.Datum.from_epsg(int(code)).to_json_dict()
    elif units.vertical is None:
        return None
    unit = _build_unit(units.vertical or units.horizontal or 1.0)
    axis = {"name": "Gravity-related height", "abbreviation": "H", "direction": "up", "unit": unit}
    coordinate_system = {"subtype": "vertical", "axis": [axis]}
    return {
        "type": "VerticalCRS",
        "name": datum["name"],
        "datum": datum,
        "coordinate_system": coordinate_system,
    }


def _change_unit(crs: ProjJson, old: float, new: float) -> ProjJson:
    """Change the axis unit of `crs` from `old` to `new`, voiding its EPSG code. Parameters keep theirs."""
    if not _is_close(old, new):
        unit = _build_unit(new)
        crs.pop("id", None)
        crs["name"] += f" ({unit['name']})"
        for axis in crs["coordinate_system"]["axis"]:
            axis["unit"] = unit
    return crs


def _build_unit(metres: float) -> ProjJson:
    names = (
        name for abbreviation, name in _UNIT_NAMES.items() if _is_close(METRES_PER_UNIT[abbreviation], metres)
    )
    return {"type": "LinearUnit", "name": next(names, "unknown"), "conversion_factor": metres}


def _are_equivalent(left: Units, right: Units) -> bool:
    return (
        _is_close(left.angular or 0, right.angular or 0)
        and _is_close(left.horizontal or 1, right.horizontal or 1)
        and _is_close(left.vertical or left.horizontal or 1, right.vertical or right.horizontal or 1)
    )


def _is_close(left: float, right: float) -> bool:
    return math.isclose(left, right, rel_tol=1e-8)  # the two feet differ by 2e-6

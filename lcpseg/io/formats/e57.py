"""The scans of an E57 file, with their poses applied, as one Scan. Read-only: it is always converted."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcpseg.chunks import PointChunk, get_chunk_size
from lcpseg.io.crs import Units
from lcpseg.io.fields import AXES, COLOURS, FieldNames, build_chunk, find_columns
from lcpseg.io.scan import Scan
from lcpseg.read_options import ReadOptions

_CARTESIAN_FIELDS = ("cartesianX", "cartesianY", "cartesianZ", "cartesianInvalidState")
_SPHERICAL_FIELDS = ("sphericalRange", "sphericalAzimuth", "sphericalElevation", "sphericalInvalidState")
_NORMALS = ("nx", "ny", "nz")
_STATION_FIELD = "point_source_id"
_FIELD_NAME_MAP = {
    **{f"color{colour.title()}": colour for colour in COLOURS},
    **{f"nor:normal{name[1].upper()}": name for name in _NORMALS},
    "returnIndex": "return_number",
    "returnCount": "number_of_returns",
}


@dataclass(frozen=True)
class _E57Station:
    """One scan of the file."""

    record_count: int  # including invalid records
    position: tuple[str, ...]  # three coordinates, then their invalid state if there is one
    fields: dict[str, str]  # lcpseg's name to E57's
    float32_fields: set[str]
    white_levels: dict[str, float]  # by colour
    rotation: NDArray[np.float64]  # (3, 3)
    translation: NDArray[np.float64]  # (3, 1), metres


class E57Scan(Scan):
    """Records with no valid position are not points, so `point_count` may be None until a full read."""

    suffixes = (".e57",)

    def __init__(self, path: Path, options: ReadOptions | None = None) -> None:
        super().__init__(path, options)
        with self._open_image() as image:
            scans = image.root()["data3D"]
            self._stations = [_read_station(scans[index]) for index in range(len(scans))]
        if self.estimated_points > 8 * self._source.size:  # a record takes a bit at the very least
            raise self._source.make_data_error(
                f"claims {self.estimated_points:,} points, more than it can hold"
            )
        if all(len(station.position) == len(AXES) for station in self._stations):
            self.point_count = self.estimated_points
        self._white_level = (
            255 if all(w <= 255 for s in self._stations for w in s.white_levels.values()) else 65_535
        )

    @property
    def estimated_points(self) -> int:
        return self.point_count or sum(station.record_count for station in self._stations)

    def _read_units(self) -> Units:
        return Units(1.0, 1.0)  # by the standard

    def _read_field_names(self) -> FieldNames:
        names = (
            *AXES,
            *dict.fromkeys(name for item in self._stations for name in item.fields),
            _STATION_FIELD,
        )
        return FieldNames(names, find_columns(names).get("classification"))

    def _read_chunks(self, fields: Mapping[str, int]) -> Iterator[PointChunk]:
        columns, count = find_columns(self.field_names), 0
        for number, station in enumerate(self._stations):
            for raw_values in self._read_records(number):
                values = _apply_pose(station, raw_values)
                values[_STATION_FIELD] = np.full(len(values["x"]), number + 1)
                count += len(values["x"])
                yield build_chunk(partial(self._cast_field, station, values), columns, fields)
        self.point_count = count

    def _cast_field(self, station: _E57Station, batch: Mapping[str, np.ndarray], index: int) -> np.ndarray:
        """Return field `index` of `batch` in the file-wide type and colour depth, or 0 if it is absent."""
        name = self.field_names[index]
        values = batch[name] if name in batch else np.zeros(len(batch["x"]))
        if name in COLOURS:
            levels = np.nan_to_num(values * (self._white_level / station.white_levels.get(name, 1)))
            return np.rint(levels).clip(0, self._white_level).astype(np.min_scalar_type(self._white_level))
        stations = [item for item in self._stations if name in item.fields]
        return (
            values.astype(np.float32)
            if stations and all(name in s.float32_fields for s in stations)
            else values
        )

    def _read_records(self, number: int) -> Iterator[dict[str, NDArray[np.float64]]]:
        """Yield the valid records of station `number`, by E57's field names."""
        from pye57 import libe57

        station, record_count = self._stations[number], 0
        if not station.record_count:
            return
        names = [*station.position, *station.fields.values()]
        block = np.empty((len(names), min(station.record_count, get_chunk_size(8 * len(names)))))
        with self._open_image() as image:
            buffers = libe57.VectorSourceDestBuffer()
            for name, row in zip(names, block, strict=True):
                buffers.append(libe57.SourceDestBuffer(image, name, row, len(row), True, True))
            with closing(image.root()["data3D"][number]["points"].reader(buffers)) as reader:
                while count := reader.read():
                    record_count += count
                    # State 1 is a direction without a range, and state 2 is no measurement.
                    is_valid = (
                        block[3, :count] == 0 if len(station.position) > 3 else np.ones(count, np.bool_)
                    )
                    if is_valid.any():
                        yield {name: row[:count][is_valid] for name, row in zip(names, block, strict=True)}
        if record_count != station.record_count:
            raise self._source.make_data_error(
                f"scan {number + 1} holds {record_count:,} of its {station.record_count:,} points"
            )

    @contextmanager
    def _open_image(self) -> Iterator[Any]:
        try:
            from pye57 import libe57
        except ImportError as error:
            raise self._source.make_error(
                "is E57, which needs pye57", 'run pip install "lcpseg[e57]"'
            ) from error
        try:
            with self._source.open(), closing(libe57.ImageFile(str(self.path), "r")) as image:
                yield image
        except (libe57.E57Exception, RuntimeError, ValueError, LookupError, TypeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise self._source.make_data_error(f"is not a complete E57 file ({reason})") from error


def _read_station(node: Any) -> _E57Station:
    from pye57 import libe57
    from pye57.utils import get_fields
    from pyquaternion import Quaternion

    def read_number(path: str, default: float) -> float:
        if not node.isDefined(path):
            return default
        item = node[path]
        return float(item.scaledValue() if isinstance(item, libe57.ScaledIntegerNode) else item.value())

    prototype = libe57.StructureNode(node["points"].prototype())
    node_types = (libe57.FloatNode, libe57.IntegerNode, libe57.ScaledIntegerNode)
    items = {
        name: prototype[name] for name in get_fields(prototype) if isinstance(prototype[name], node_types)
    }
    position = next(
        (names for names in (_CARTESIAN_FIELDS, _SPHERICAL_FIELDS) if set(names[:3]) <= set(items)), None
    )
    if position is None:
        raise ValueError("a scan has no coordinates")
    fields = {
        _FIELD_NAME_MAP.get(name, name.rpartition(":")[2]): name
        for name in items
        if name not in _CARTESIAN_FIELDS + _SPHERICAL_FIELDS
    }
    float_nodes = {
        own_name: items[name]
        for own_name, name in fields.items()
        if isinstance(items[name], libe57.FloatNode)
    }
    white_levels = {}
    for colour in set(COLOURS) & set(fields):
        item = items[fields[colour]]
        default_level = item.maximum() if isinstance(item, libe57.IntegerNode) else 1
        white_levels[colour] = read_number(f"colorLimits/{fields[colour]}Maximum", 0) or default_level or 255
    rotation = Quaternion(
        [read_number(f"pose/rotation/{component}", component == "w") for component in "wxyz"]
    )
    return _E57Station(
        node["points"].childCount(),
        tuple(name for name in position if name in items),
        fields,
        {name for name, item in float_nodes.items() if item.precision() == libe57.E57_SINGLE},
        white_levels,
        rotation.rotation_matrix if rotation else np.eye(3),
        np.array([[read_number(f"pose/translation/{axis}", 0)] for axis in AXES], np.float64),
    )


def _apply_pose(station: _E57Station, stored: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    position = [stored[name] for name in station.position[:3]]
    if station.position[0] in _SPHERICAL_FIELDS:
        distance, azimuth, elevation = position
        horizontal = distance * np.cos(elevation)
        position = [horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), distance * np.sin(elevation)]
    values = {own_name: stored[name] for own_name, name in station.fields.items()}
    values |= zip(AXES, station.rotation @ position + station.translation, strict=True)
    if set(_NORMALS) <= set(values):
        values |= zip(_NORMALS, station.rotation @ [values[name] for name in _NORMALS], strict=True)
    if "return_number" in values:
        values["return_number"] += 1  # E57 counts from 0
    return values

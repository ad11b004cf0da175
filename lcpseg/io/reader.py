"""The read interface of every format: its fields, its units, and its points in chunks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from lcpseg.chunks import PointChunk
from lcpseg.io.crs import CrsKey, Units, UtmProjection, are_geographic, parse_crs_key
from lcpseg.io.fields import FieldNames, get_bare_name
from lcpseg.io.source import Source
from lcpseg.read_options import ReadOptions


class Reader(ABC):
    """A point cloud file. For text, `point_count` is None until every chunk has been read."""

    def __init__(self, path: Path, options: ReadOptions | None = None) -> None:
        self.path = path
        self.options = options or ReadOptions()
        self.point_count: int | None = None
        self._source = Source(path)

    @property
    def estimated_points(self) -> int:
        """`point_count` if it is known, otherwise an estimate for progress bars."""
        return self.point_count or 0

    @property
    def format_name(self) -> str:
        return self.path.suffix[1:].upper()

    @property
    def field_names(self) -> tuple[str, ...]:
        """Every field, as the file spells it."""
        return self._fields.names

    @property
    def class_field(self) -> str | None:
        """The source of `PointChunk.classification`. Request it by name to read codes outside 0 to 255."""
        index = self._fields.class_index
        return None if index is None else self.field_names[index]

    @property
    def has_las_classes(self) -> bool:
        """Whether `class_field` holds LAS codes. A field named `label` may hold any scheme, or object IDs."""
        return get_bare_name(self.class_field or "") == "classification"

    @cached_property
    def units(self) -> Units:
        """The file's units, overridden by `options`. Degrees are checked against the first chunk."""
        units = self._read_units().apply_options(self.options)
        if units.geocentric:
            remedy = "reproject it so that Z is height, as in UTM"
            raise self._source.make_error("has Earth-centred coordinates", remedy)
        if not units.angular:
            return units
        first_positions = next(self._read_degrees(units.angular), None)
        if first_positions is None or are_geographic(*first_positions):
            return replace(units, horizontal=None)
        if Units().apply_options(self.options).angular:
            raise self._source.make_error("has an x and y that cannot be degrees", "correct --units or --crs")
        return replace(units, angular=None)

    @property
    def units_stated(self) -> bool:
        """False if the horizontal unit is only assumed to be metres."""
        return self.units.has_horizontal

    @property
    def crs_key(self) -> CrsKey:
        key = self._read_crs_key()
        if self.options.crs is not None:
            key = parse_crs_key(self.options.crs).fill_missing(key)
        if degrees_per_unit := self.units.angular:
            zone = UtmProjection(islice(self._read_degrees(degrees_per_unit), 1)).zone
            key = CrsKey(f"{key.horizontal} in UTM zone {zone}", key.vertical)
        return key

    @property
    def kept_bytes(self) -> int:
        """The size of the decoded-record cache, which `ReadOptions.keep_bytes` limits."""
        return 0

    def read_header_bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the header's (2, 3) low and high corners and (n, 3) sample points, in metres."""
        bounds = None if self.units.angular else self._read_bounds()
        return bounds and (bounds[0] * self.units.metres_per_unit, bounds[1] * self.units.metres_per_unit)

    def convert_to_file_units(self, xyz: Sequence[float]) -> list[float]:
        """Convert the position `xyz` from metres to the file's own units, to about a centimetre."""
        position = np.divide(xyz, self.units.metres_per_unit).round(2).tolist()
        if degrees_per_unit := self.units.angular:
            position[:2] = (
                round(angle / degrees_per_unit, 7) for angle in self._projection.unproject(*xyz[:2])
            )
        return list(position)

    def convert_to_metres(self, chunk: PointChunk) -> PointChunk:
        """Convert the coordinates of `chunk` from the file's own units."""
        horizontal, _, vertical = self.units.metres_per_unit
        x, y = (_scale_values(values, self.units.angular or horizontal) for values in (chunk.x, chunk.y))
        if self.units.angular:
            x, y = self._projection.project(x, y)
        return replace(chunk, x=x, y=y, z=_scale_values(chunk.z, vertical))

    def read_provenance(self) -> Mapping[str, Any] | None:
        """Return the provenance stored in the file, or None if its format cannot store any."""
        return {}

    def has_field(self, name: str) -> bool:
        return self._fields.find_index(name) is not None

    def check_field(self, name: str) -> int:
        """Return the index of the field `name` in `field_names`. Raises ScanError if there is none."""
        if (index := self._fields.find_index(name)) is None:
            raise self._source.make_error(
                f"has no field {name!r}", f"its fields are {', '.join(self.field_names)}"
            )
        return index

    def read_chunks(self, fields: Sequence[str] = ()) -> Iterator[PointChunk]:
        """Yield every point in file order, with `fields`. No chunk is empty; the caller owns its arrays."""
        return self._read_metric_chunks({name: self.check_field(name) for name in fields})

    def _read_metric_chunks(self, fields: Mapping[str, int]) -> Iterator[PointChunk]:
        _, point_count = self.units, 0  # invalid units are an error even in a file without points
        for chunk in self._read_chunks(fields):
            point_count += len(chunk)
            self._source.validate_point_count(point_count)
            yield self.convert_to_metres(chunk)

    @cached_property
    def _projection(self) -> UtmProjection:
        return UtmProjection(self._read_degrees(self.units.angular or 1.0))

    def _read_degrees(self, degrees_per_unit: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for chunk in self._read_chunks({}):
            yield _scale_values(chunk.x, degrees_per_unit), _scale_values(chunk.y, degrees_per_unit)

    @cached_property
    def _fields(self) -> FieldNames:
        return self._read_field_names()

    @abstractmethod
    def _read_field_names(self) -> FieldNames:
        """Called at most once, on the first query about a field."""

    @abstractmethod
    def _read_chunks(self, fields: Mapping[str, int]) -> Iterator[PointChunk]:
        """Yield chunks in the file's own units. `fields` maps requested names to `field_names` indices."""

    def _read_units(self) -> Units:
        return Units()

    def _read_crs_key(self) -> CrsKey:
        return CrsKey()

    def _read_bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        return None


def _scale_values(values: np.ndarray, factor: float) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        return values if factor == 1 else values * factor

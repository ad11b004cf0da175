"""Convert a scan to LAS 1.4 or LAZ, in point format 6, 7 or 8, with laspy."""

import errno
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

import lazrs
import numpy as np

from lcpseg.io.convert.converter import (
    ConversionError,
    ConvertedField,
    Converter,
    deduplicate_names,
    find_converted_field,
    get_name_key,
)
from lcpseg.io.convert.statistics import ConversionStatistics, FieldStatistics
from lcpseg.io.crs import METRES_PER_DEGREE
from lcpseg.io.fields import AXES, COLOURS
from lcpseg.io.las.records import DESCRIPTOR, LABEL_DIMENSIONS, SCAN_ANGLE_STEP, get_point_format
from lcpseg.io.las.wkt import format_local_wkt
from lcpseg.io.output import MAX_VLR_BYTES, OutputPlan
from lcpseg.io.reader import Reader
from lcpseg.io.writer import ColumnCursor

if TYPE_CHECKING:
    import laspy

_MAX_EXTRA_FIELDS = MAX_VLR_BYTES // DESCRIPTOR.size
_MAX_NAME_BYTES = 31  # plus a terminating zero
_MIN_AND_MAX_BITS = 0x06
_SECONDS_PER_WEEK = 604_800
_MAX_SCALED_COORDINATE = 2**31 - 2  # on either side of the offset
_MIN_DECIMALS = 2
_LENGTH_DECIMALS, _DEGREE_DECIMALS = 6, 9  # further digits are noise, which does not compress
_MAX_SCALE_METRES = 0.0012  # admits rounding to a millimetre, or to 1e-8 degrees
_MAX_COORDINATE = 1e14


class LasConverter(Converter):
    def __init__(self, scan: Reader, statistics: ConversionStatistics, suffix: str, plan: OutputPlan) -> None:
        super().__init__(scan, statistics, plan)
        grids = list(map(_choose_grid, self.axes, statistics.metres_per_unit))
        self._scales, self._offsets = np.array(grids).T
        self._standard = {item.name: item.rescale(0, self.white_level, np.uint16) for item in self.colours}
        self._assign_standard_dimensions()
        self._extra = dict(zip(_name_extra_dimensions(self.others), self.others, strict=True))
        self._wkt = format_local_wkt(*statistics.metres_per_unit[1:])
        self._provenance = json.dumps(dict(plan.provenance)).encode() if plan.provenance else b""
        self._compress = suffix == ".laz"
        if len(self._extra) > _MAX_EXTRA_FIELDS:
            raise ConversionError(f"LAS holds at most {_MAX_EXTRA_FIELDS} extra fields; write a .ply file")
        if len(self._provenance) > MAX_VLR_BYTES:
            raise ConversionError("the provenance is over 64 KB; write a .ply file")

    def write(self, output: BinaryIO, cursor: ColumnCursor) -> Iterator[int]:
        import laspy

        header = self._build_header()
        try:
            writer = laspy.LasWriter(output, header, do_compress=self._compress, closefd=False)
            for count, batch in self.read_batches(cursor):
                points = laspy.PackedPointRecord.zeros(count, header.point_format)
                for axis, scale, offset in zip(self.axes, self._scales, self._offsets, strict=True):
                    scaled_coordinates = np.subtract(axis.read(batch), offset, dtype=np.float64) / scale
                    points.array[axis.name.upper()] = np.rint(scaled_coordinates)
                for name, field in self._standard.items():
                    points[name] = field.read(batch).astype(field.statistics.storage_dtype, copy=False)
                for name, field in self._extra.items():
                    points.array[name] = field.read(batch)
                writer.write_points(points)
                yield count
            writer.close()
        except lazrs.LazrsError as error:  # it hides the underlying OSError
            raise OSError(errno.EIO, "the disk is full or failing") from error

    def _assign_standard_dimensions(self) -> None:
        """Move each field whose values fit a standard dimension from `others` to `_standard`."""
        standard_fields, other_fields = self._standard, self.others
        for dimension in get_point_format(8).dimensions[len(AXES) :]:
            name = dimension.name
            # An added field occupies a standard dimension only under that name, not under a synonym.
            candidates = [
                f for f in other_fields if not f.is_added or get_name_key(f.name) == get_name_key(name)
            ]
            if name in COLOURS or (field := find_converted_field(name, candidates)) is None:
                continue
            statistics = field.statistics
            fits = name == "gps_time" or (
                statistics.is_integral and statistics.is_within(dimension.min, dimension.max)
            )
            if fits and (not field.is_added or name in ("classification", *LABEL_DIMENSIONS)):
                standard_fields[name] = field
                other_fields.remove(field)
            elif field.is_added:
                raise ConversionError(f"the LAS field {name!r} cannot hold these values; choose another name")
            elif name == "intensity" and statistics.low <= statistics.high:
                low, high = (0, 1) if statistics.is_within(0, 1) else (statistics.low, statistics.high)
                standard_fields[name] = field.rescale(low, high, np.uint16)
        angle_field = (
            None if "scan_angle" in standard_fields else find_converted_field("scan_angle_rank", other_fields)
        )
        if angle_field and angle_field.statistics.is_finite and angle_field.statistics.is_within(-180, 180):
            standard_fields["scan_angle"] = replace(
                angle_field,
                statistics=FieldStatistics(np.dtype(np.int16), -30_000, 30_000),
                read=lambda batch: np.rint(angle_field.read(batch) / SCAN_ANGLE_STEP),
            )
            if angle_field.statistics.is_integral:
                other_fields.remove(angle_field)

    def _build_header(self) -> "laspy.LasHeader":
        import laspy

        point_format = 8 if "nir" in self._standard else 7 if "red" in self._standard else 6
        header = laspy.LasHeader(version="1.4", point_format=point_format)
        header.generating_software = "lcpseg"
        header.scales, header.offsets = self._scales, self._offsets
        header.global_encoding.wkt = True
        if (time_field := self._standard.get("gps_time")) and not time_field.statistics.is_within(
            0, _SECONDS_PER_WEEK
        ):
            header.global_encoding.gps_time_type = laspy.header.GpsTimeType.STANDARD
        header.add_extra_dims(
            [
                laspy.ExtraBytesParams(name, item.statistics.storage_dtype)
                for name, item in self._extra.items()
            ]
        )
        for vlr in header.vlrs.get("ExtraBytesVlr"):
            for descriptor in vlr.extra_bytes_structs:
                descriptor.options &= ~_MIN_AND_MAX_BITS  # laspy would store incorrect values
        if self._wkt:
            header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(self._wkt))
        if self._provenance:
            header.vlrs.append(laspy.VLR("lcpseg", 1, record_data=self._provenance))
        return header


def _choose_grid(axis: ConvertedField, metres_per_unit: float | None) -> tuple[float, float]:
    """Return a power-of-ten scale and an integer offset for `axis`, so that decimals stay exact."""
    statistics = axis.statistics
    if not statistics.is_finite:
        raise ConversionError(
            f"LAS cannot hold a point whose {axis.name} is NaN or infinite; write .ply or text"
        )
    low, high = (statistics.low, statistics.high) if statistics.low <= statistics.high else (0, 0)
    required_decimals = _DEGREE_DECIMALS if statistics.decimals is None else statistics.decimals
    max_decimals = min(
        max(required_decimals, _MIN_DECIMALS), _LENGTH_DECIMALS if metres_per_unit else _DEGREE_DECIMALS
    )
    if statistics.is_within(-_MAX_COORDINATE, _MAX_COORDINATE):
        offset = round((low + high) / 2)
        for decimals in range(max_decimals, -1, -1):
            scale = 1 / 10**decimals
            is_precise = (
                decimals >= required_decimals
                or scale * (metres_per_unit or METRES_PER_DEGREE) <= _MAX_SCALE_METRES
            )
            if is_precise and max(high - offset, offset - low) / scale <= _MAX_SCALED_COORDINATE:
                return scale, offset
    raise ConversionError(
        f"its {axis.name} ranges from {low:g} to {high:g}, too far for LAS to keep millimetres; "
        "remove the outliers, or write .ply or text"
    )


def _name_extra_dimensions(fields: list[ConvertedField]) -> list[str]:
    point_format = get_point_format(8)
    reserved_names = set(map(get_name_key, [*point_format.dimension_names, *point_format.dtype().names]))
    names = [
        f"original_{item.name}" if get_name_key(item.name) in reserved_names else item.name for item in fields
    ]
    names = [_truncate_name(name, _MAX_NAME_BYTES) for name in names]
    # Names that collide after truncation need space for a numeric suffix.
    return deduplicate_names(
        _truncate_name(name, _MAX_NAME_BYTES - 4) if name.lower() in map(str.lower, names[:index]) else name
        for index, name in enumerate(names)
    )


def _truncate_name(name: str, size: int) -> str:
    return name.encode()[:size].decode(errors="ignore")

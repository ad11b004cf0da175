"""The point records of a LAS copy: their point format, and the position of each new field in them."""

from collections.abc import Iterator, Mapping

import numpy as np

from lcpseg.chunks import Bytes
from lcpseg.errors import OutputError
from lcpseg.io.fields import normalise_name
from lcpseg.io.las.header import FIRST_EXTENDED_FORMAT, RECORD_LENGTHS, LasHeader
from lcpseg.io.las.records import (
    DESCRIPTOR,
    LABEL_DIMENSIONS,
    SCAN_ANGLE_STEP,
    UNTYPED,
    get_point_format,
    read_descriptors,
    view_records,
)
from lcpseg.io.output import CLASS_NAME, MAX_VLR_BYTES, OutputField, OutputPlan, make_name_collision_error
from lcpseg.io.packing import ByteRange, RecordPacker
from lcpseg.io.source import Source

_MAX_RECORD_LENGTH = 65_535
_MAX_NAME_BYTES = 32
# Some readers interpret the count of untyped bytes as option flags, so it stays below the scale bit, 8.
_MAX_UNTYPED_BYTES = 7
_EXTENDED_FORMAT = {0: 6, 1: 6, 2: 7, 3: 7, 4: 9, 5: 10}
_COLOUR_FORMAT = {6: 7, 9: 10}
_OVERLAP_CLASS, _OVERLAP_FLAG = 12, np.uint8(0x08)


class RecordLayout:
    """The records that result from applying `plan` to those of `header`. Raises OutputError if none can."""

    def __init__(self, source: Source, header: LasHeader, plan: OutputPlan) -> None:
        self._source, self._header = source, header
        self.point_format = input_format = header.point_format
        if plan.upgrade:
            self.point_format = _EXTENDED_FORMAT.get(input_format, input_format)
            if plan.palette is not None:
                self.point_format = _COLOUR_FORMAT.get(self.point_format, self.point_format)
        dimensions = {
            normalise_name(name): name for name in get_point_format(self.point_format).dimension_names
        }
        if plan.palette is not None and "red" not in dimensions:
            raise OutputError(f"{source.path}: point format {input_format} has no colour; add --upgrade")

        standard_fields, extra_fields = {}, []
        for field in (field for field in plan.fields if field.role != "class"):
            dimension = dimensions.get(normalise_name(field.name))
            if dimension is None:
                extra_fields.append(field)
            elif field.role == "colour" or (field.role == "label" and dimension in LABEL_DIMENSIONS):
                standard_fields[dimension] = field
            else:  # readers could not distinguish the extra bytes from the standard dimension
                raise make_name_collision_error(source.path, field.name)
        self.changes_only_classes = (
            self.point_format == input_format and not standard_fields and not extra_fields
        )
        segments, descriptors = zip(*self._list_extra_segments(extra_fields), strict=True)
        self.descriptors = (
            b"".join(descriptors) if extra_fields else None
        )  # None preserves the extra bytes VLRs
        self._packer = RecordPacker(
            [*self._list_standard_segments(standard_fields), *segments], header.record_length
        )
        self.length = self._packer.length
        if self.length > _MAX_RECORD_LENGTH or len(self.descriptors or b"") > MAX_VLR_BYTES:
            raise OutputError(f"{source.path}: LAS cannot store so many fields; add fewer")

    def pack(self, records: Bytes, values: Mapping[str, np.ndarray]) -> Bytes:
        """Return the output records with `values`, valid until the next call. May overwrite `records`."""
        packed = self._packer.pack(records, values)
        points = view_records(packed, self.point_format)
        if self._header.point_format < FIRST_EXTENDED_FORMAT <= self.point_format:
            _upgrade_records(view_records(records, self._header.point_format).array, points.array)
        if CLASS_NAME in values:
            points["classification"] = values[CLASS_NAME]
        return packed

    def _list_standard_segments(self, fields: Mapping[str, OutputField]) -> Iterator[ByteRange | OutputField]:
        """`fields` replace the dimensions of their keys. A dimension that the input lacks is zero."""
        input_dtype = get_point_format(self._header.point_format).dtype()
        for name, (dtype, _) in get_point_format(self.point_format).dtype().fields.items():
            if name in fields:
                yield fields[name]._replace(dtype=dtype)
            else:
                yield ByteRange(
                    input_dtype.fields[name][1] if name in input_dtype.names else None, dtype.itemsize
                )

    def _list_extra_segments(
        self, fields: list[OutputField]
    ) -> Iterator[tuple[ByteRange | OutputField, bytes]]:
        """Yield each segment with its descriptors. `fields` replace same-named fields of any type."""
        from laspy.extradims import get_id_for_extra_dim_type

        pending_fields = {}
        for field in fields:
            if len(field.name) > _MAX_NAME_BYTES:
                raise OutputError(
                    f"{self._source.path}: the field name {field.name!r} is too long for LAS; "
                    f"use at most {_MAX_NAME_BYTES} characters"
                )
            # No minimum or maximum: they are unknown until the points are written.
            descriptor = DESCRIPTOR.pack(get_id_for_extra_dim_type(field.dtype), 0, field.name.encode())
            pending_fields[normalise_name(field.name)] = field, descriptor
        stop = RECORD_LENGTHS[self._header.point_format]
        for data, name, start, dtype, *_ in read_descriptors(self._source, self._header):
            stop = start + dtype.itemsize
            yield pending_fields.pop(normalise_name(name), (ByteRange(start, dtype.itemsize), data))
        size = self._header.record_length - stop
        yield ByteRange(stop, size), b"".join(_describe_untyped_bytes(size))
        yield from pending_fields.values()


def _describe_untyped_bytes(size: int) -> Iterator[bytes]:
    """Readers locate a field by summing the preceding sizes, so all `size` bytes need descriptors."""
    for start in range(0, size, _MAX_UNTYPED_BYTES):
        name = b"unregistered" + (b"_%d" % start if start else b"")
        yield DESCRIPTOR.pack(UNTYPED, min(_MAX_UNTYPED_BYTES, size - start), name)


def _upgrade_records(legacy: np.ndarray, extended: np.ndarray) -> None:
    """Fill the fields of `extended` that `legacy` packs differently. `laspy.convert` loses the angle."""
    returns, flags = legacy["bit_fields"].copy(), legacy["raw_classification"].copy()
    classes, direction_and_edge = flags & 0x1F, returns & 0xC0
    overlap = (classes == _OVERLAP_CLASS) * _OVERLAP_FLAG  # unlike the class, the flag survives relabelling
    extended["bit_fields"] = returns & 0x07 | (returns & 0x38) << 1
    extended["classification_flags"] = flags >> 5 | overlap | direction_and_edge
    extended["classification"] = classes
    extended["scan_angle"] = np.rint(legacy["scan_angle_rank"] / SCAN_ANGLE_STEP)

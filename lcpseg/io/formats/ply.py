"""A PLY file as a Scan."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lcpseg.chunks import PointChunk
from lcpseg.errors import OutputError
from lcpseg.io.crs import Units
from lcpseg.io.fields import FieldNames
from lcpseg.io.output import PLY_SUFFIXES, OutputField, OutputPlan, assign_columns
from lcpseg.io.ply.body import AsciiBody, BinaryBody, ListVertexBody
from lcpseg.io.ply.header import MAX_HEADER_BYTES, SCALAR_PREFIX, read_header
from lcpseg.io.scan import Scan
from lcpseg.io.writer import ColumnCursor, ScanWriter, decode_provenance
from lcpseg.read_options import METRES_PER_UNIT, ReadOptions


class PlyScan(Scan):
    suffixes = PLY_SUFFIXES

    def __init__(self, path: Path, options: ReadOptions | None = None) -> None:
        super().__init__(path, options)
        with self._source.open() as stream:
            self._header = header = read_header(self._source, stream)
        body_class = (
            ListVertexBody if header.vertices.has_lists else AsciiBody if header.is_ascii else BinaryBody
        )
        self._body = body_class(self._source, header)
        self.point_count = header.vertices.count

    @property
    def format_name(self) -> str:
        return "PLY, ASCII" if self._header.is_ascii else "PLY, binary"

    def read_provenance(self) -> Mapping[str, Any]:
        return decode_provenance(self._header.provenance)

    def _read_units(self) -> Units:
        """Parse the comment that a conversion writes."""
        for line in self._header.lines:
            match line.decode("ascii", errors="replace").split():
                case ["comment", "units", x, y, z] if x == y and {x, z} <= METRES_PER_UNIT.keys():
                    return Units(METRES_PER_UNIT[x], METRES_PER_UNIT[z])
        return Units()

    def _read_field_names(self) -> FieldNames:
        names = tuple(item.name for item in self._header.scalars)
        return FieldNames(names, self._header.columns.get("classification"))

    def _read_chunks(self, fields: Mapping[str, int]) -> Iterator[PointChunk]:
        return self._body.read_chunks(fields)

    def _create_copy_writer(self, destination: Path, plan: OutputPlan) -> ScanWriter:
        # plyfile would write the scalars of such vertices in the native byte order.
        if self._header.vertices.has_lists and self._header.byte_order == ">":
            raise OutputError(f"{self.path}: big-endian vertices with lists cannot be copied; write .laz")
        assigned_fields = assign_columns(
            self.path, plan, self.field_names, SCALAR_PREFIX, self._header.label_column
        )
        fields = list(map(self._choose_property, assigned_fields))
        header = self._header.build_copy(plan, fields)
        if len(header) > MAX_HEADER_BYTES:
            raise OutputError(f"{self.path}: its header would be over 1 MB; remove some of its comments")

        def write(output: BinaryIO, cursor: ColumnCursor) -> Iterator[int]:
            output.write(header)
            yield from self._body.write(output, fields, cursor)

        return write

    def _choose_property(self, field: OutputField) -> OutputField:
        """A property that `field` replaces keeps its name, and its type if that can hold the new values."""
        dtype = np.dtype(self._header.byte_order + field.dtype.char)
        if field.column is None:
            return field._replace(dtype=dtype)
        name, old_dtype, *_ = self._header.scalars[field.column]
        return field._replace(header_name=name, dtype=old_dtype if np.can_cast(dtype, old_dtype) else dtype)

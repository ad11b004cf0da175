"""A delimited text file as a Scan."""

import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from lcpseg.chunks import PointChunk
from lcpseg.errors import ScanError
from lcpseg.io.crs import Units
from lcpseg.io.fields import FieldNames
from lcpseg.io.output import TEXT_SUFFIXES, OutputField, OutputPlan, assign_columns
from lcpseg.io.scan import Scan
from lcpseg.io.text.blocks import TextBlock, read_blocks
from lcpseg.io.text.editing import write_rows
from lcpseg.io.text.layout import read_layout
from lcpseg.io.text.names import infer_names
from lcpseg.io.text.preamble import MAX_COUNT_DIGITS, read_preamble
from lcpseg.io.writer import ColumnCursor, ScanWriter
from lcpseg.read_options import ReadOptions

_MIN_ROW_BYTES = len("0 0 0\n")
_FRACTIONAL_COLOURS = ("rf", "gf", "bf")  # CloudCompare's names for colour from 0 to 1


class TextScan(Scan):
    suffixes = TEXT_SUFFIXES
    format_name = "text"

    def __init__(self, path: Path, options: ReadOptions | None = None) -> None:
        super().__init__(path, options)
        self._preamble = read_preamble(self._source, self.options.column_names)
        self._layout = read_layout(self._source, self._preamble, self.options.column_names)
        self._rows_start = len(self._preamble.byte_order_mark) + sum(map(len, self._preamble.lines))
        declared_count = self._preamble.declared_count or 0
        if declared_count * _MIN_ROW_BYTES > self._source.size:
            raise self._make_count_error("too few", declared_count)

    @property
    def estimated_points(self) -> int:
        if self.point_count is not None:
            return self.point_count
        sample = self._preamble.sample
        return (self._source.size - self._rows_start) * len(sample) // max(1, sum(map(len, sample)))

    @property
    def has_las_classes(self) -> bool:
        return self._layout.parser.label_column is not None

    def read_provenance(self) -> None:
        return None

    def get_label_column(self, destination: Path, plan: OutputPlan) -> int | None:
        if self._is_conversion(destination):
            return None
        appended_columns = itertools.count(self._layout.parser.width)
        columns = {
            f.name: next(appended_columns) if f.column is None else f.column
            for f in self._assign_columns(plan)
        }
        return columns[plan.label.name]

    def _read_field_names(self) -> FieldNames:
        column_names, parser = self._layout.names, self._layout.parser
        aliases = {f"column{column + 1}": column for column in range(parser.width)}
        if column_names:
            spellings = tuple(column_names.spellings)
        else:
            spellings = infer_names(self._source, self._rows_start, self._layout.dialect, parser.width)
        names = tuple(name or alias for name, alias in itertools.zip_longest(spellings, aliases))
        for column, name in enumerate(column_names.names if column_names else ()):
            aliases.setdefault(name, column)
        return FieldNames(names, parser.columns.get("classification"), aliases)

    def _read_units(self) -> Units:
        return self._layout.units

    def _read_chunks(self, fields: Mapping[str, int]) -> Iterator[PointChunk]:
        count = 0
        for chunk in self._layout.parser.parse_chunks(self._read_blocks(), fields):
            count += len(chunk)
            yield chunk
        self.point_count = count

    def _create_copy_writer(self, destination: Path, plan: OutputPlan) -> ScanWriter:
        return partial(self._write_copy, self._assign_columns(plan))

    def _write_copy(self, fields: list[OutputField], output: BinaryIO, cursor: ColumnCursor) -> Iterator[int]:
        preamble, layout = self._preamble, self._layout
        lines, width = list(preamble.lines), layout.parser.width
        if layout.header:
            index, header = layout.header
            added_names = [field.name for field in fields if field.column is None]
            lines[index] = header.extend_line(lines[index], width, added_names)
        output.write(preamble.byte_order_mark + b"".join(lines))
        separator = layout.dialect.get_separator(preamble.sample[0] if preamble.sample else b"")
        yield from write_rows(output, self._read_blocks(), width, separator, fields, cursor)

    def _assign_columns(self, plan: OutputPlan) -> list[OutputField]:
        column_names = self._layout.names.names if self._layout.names else ()
        names = [name or other for name, other in itertools.zip_longest(column_names, self.field_names)]
        return [
            field._replace(dtype=np.dtype(np.float32))
            if field.column is not None and names[field.column] in _FRACTIONAL_COLOURS
            else field
            for field in assign_columns(self.path, plan, names, "", self._layout.parser.label_column)
        ]

    def _read_blocks(self) -> Iterator[TextBlock]:
        blocks = read_blocks(
            self._source, self._rows_start, len(self._preamble.lines) + 1, self._layout.dialect
        )
        declared_count = self._preamble.declared_count
        return blocks if declared_count is None else self._skip_count_lines(blocks, declared_count)

    def _skip_count_lines(self, blocks: Iterator[TextBlock], declared: int) -> Iterator[TextBlock]:
        """A PTS file may hold several scans, each after its own count."""
        point_count = 0
        for block in blocks:
            is_point = np.ones(len(block), np.bool_)
            max_count_line_length = MAX_COUNT_DIGITS + self._layout.parser.width
            for row in np.flatnonzero(block.stops - block.starts <= max_count_line_length).tolist():
                if (content := block.get_content(row)).isdigit():
                    is_point[row] = False
                    declared += int(content)
            point_count += int(is_point.sum())
            yield block.select_rows(is_point)
        if point_count != declared:
            raise self._make_count_error(f"{point_count:,}", declared)

    def _make_count_error(self, found: str, declared: int) -> ScanError:
        return self._source.make_error(
            f"holds {found} points, but its count line says {declared:,}",
            "copy the scan again, or correct or remove that line",
        )

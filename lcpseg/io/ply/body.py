"""Read and copy the body of a PLY file.

Vertices of fixed length are streamed here: plyfile has no chunked writer, parses ASCII 20 times as
slowly, and rounds ASCII coordinates to float32. Vertices with list properties go through plyfile.
"""

import io
import re
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import accumulate, pairwise
from typing import BinaryIO

import numpy as np
import plyfile

from lcpseg.chunks import Bytes, PointChunk, get_chunk_size
from lcpseg.io.fields import build_chunk
from lcpseg.io.output import OutputField
from lcpseg.io.packing import ByteRange, RecordPacker, view_field
from lcpseg.io.ply.header import ElementSpec, PlyHeader, make_truncation_error
from lcpseg.io.source import Source
from lcpseg.io.text.blocks import TextBlock, read_blocks
from lcpseg.io.text.dialect import Dialect
from lcpseg.io.text.editing import write_rows
from lcpseg.io.text.table import RowParser
from lcpseg.io.writer import ColumnCursor

_LIST_BLOCK_BYTES = 8 << 20


class AsciiBody:
    def __init__(self, source: Source, header: PlyHeader) -> None:
        self._source, self._header = source, header
        self._parser = RowParser(source, len(header.scalars), header.columns, header.label_column)
        self._rows_validated = False

    def read_chunks(self, fields: Mapping[str, int]) -> Iterator[PointChunk]:
        yield from self._parser.parse_chunks(self._read_blocks(), fields)
        self._rows_validated = True

    def write(self, output: BinaryIO, fields: list[OutputField], cursor: ColumnCursor) -> Iterator[int]:
        if not self._rows_validated:
            for _ in self.read_chunks({}):
                pass
        return write_rows(output, self._read_blocks(), self._parser.width, b" ", fields, cursor)

    def _read_blocks(self) -> Iterator[TextBlock]:
        """Yield the whole body, with only the vertices selected as rows."""
        header, row_count = self._header, 0
        start_row, expected_row_count = (
            sum(e.count for e in items if e.properties) for items in (header.before, header.elements)
        )
        stop = start_row + header.vertices.count
        for block in read_blocks(self._source, header.size, len(header.lines) + 1, Dialect()):
            yield block.select_rows(slice(max(0, start_row - row_count), max(0, stop - row_count)))
            row_count += len(block)
        if row_count != expected_row_count:
            raise self._source.make_data_error(
                f"holds {row_count:,} rows, but its header says {expected_row_count:,}"
            )


class BinaryBody:
    def __init__(self, source: Source, header: PlyHeader) -> None:
        self._source, self._header = source, header
        self._start = _skip_elements(source, header.size, header.before)
        self._stop = _skip_elements(source, self._start, [header.vertices])
        self._offsets = list(accumulate((item.dtype.itemsize for item in header.scalars), initial=0))
        self._record_length = self._offsets[-1]

    def read_chunks(self, fields: Mapping[str, int]) -> Iterator[PointChunk]:
        for records in self._read_records(self._record_length):
            yield build_chunk(partial(self._view_column, records), self._header.columns, fields)
        _skip_elements(self._source, self._stop, self._header.after)

    def write(self, output: BinaryIO, fields: list[OutputField], cursor: ColumnCursor) -> Iterator[int]:
        segments: list[ByteRange | OutputField] = [ByteRange(a, b - a) for a, b in pairwise(self._offsets)]
        for field in fields:
            column = len(segments) if field.column is None else field.column
            segments[column : column + 1] = [field]
        packer = RecordPacker(segments, self._record_length)
        output.writelines(self._source.read_blocks(self._header.size, self._start))
        for records in self._read_records(max(packer.length, self._record_length)):
            output.write(packer.pack(records, cursor.read_batch(len(records))).data)
            yield len(records)
        output.writelines(self._source.read_blocks(self._stop, self._source.size))

    def _read_records(self, bytes_per_point: int) -> Iterator[Bytes]:
        count, batch_size = self._header.vertices.count, get_chunk_size(bytes_per_point)
        return self._source.read_records(self._start, count, self._record_length, batch_size)

    def _view_column(self, records: Bytes, column: int) -> np.ndarray:
        return view_field(records, self._offsets[column], self._header.scalars[column].dtype)


class ListVertexBody:
    """Vertices with list properties. plyfile holds the file in memory."""

    def __init__(self, source: Source, header: PlyHeader) -> None:
        self._source, self._header = source, header

    def read_chunks(self, fields: Mapping[str, int]) -> Iterator[PointChunk]:
        header = self._header
        vertices = self._load().elements[len(header.before)].data[[item.name for item in header.scalars]]
        chunk_size = get_chunk_size(vertices.itemsize)
        for start in range(0, len(vertices), chunk_size):
            columns = [vertices[item.name][start : start + chunk_size] for item in header.scalars]
            yield build_chunk(columns.__getitem__, header.columns, fields)

    def write(self, output: BinaryIO, fields: list[OutputField], cursor: ColumnCursor) -> Iterator[int]:
        data, values = self._load(), cursor.read_batch(self._header.vertices.count)
        vertices = data.elements[len(self._header.before)]
        columns = {item.name: vertices[item.name] for item in vertices.properties}
        properties = {item.name: item for item in vertices.properties}
        for field in fields:
            columns[field.header_name] = field.encode(values[field.name]).astype(field.dtype)
            properties[field.header_name] = plyfile.PlyProperty(field.header_name, field.dtype.str[1:])
        vertices.data = np.rec.fromarrays(columns.values(), [(k, v.dtype) for k, v in columns.items()])
        vertices.properties = list(properties.values())
        data.write(buffer := io.BytesIO())
        output.write(buffer.getbuffer()[len(data.header) + 1 :])
        yield vertices.count

    def _load(self) -> plyfile.PlyData:
        """Parse the file without its comments, and with ASCII floats as doubles to preserve their digits."""
        rows = (line.split() for line in self._header.lines[1:])
        header = b"".join(
            b" ".join(row) + b"\n" for row in rows if row[:1] not in ([b"comment"], [b"obj_info"])
        )
        if self._header.is_ascii:
            header = re.sub(rb" float(32)? ", b" double ", header)
        body = self._source.read_blocks(self._header.size, self._source.size)
        try:
            with warnings.catch_warnings(action="ignore"):  # numpy warns about empty ASCII lists
                return plyfile.PlyData.read(io.BytesIO(b"".join([b"ply\n", header, *body])))
        except (plyfile.PlyParseError, ValueError, OverflowError, MemoryError) as error:
            raise self._source.make_data_error(f"cannot be parsed by plyfile ({error!s:.80})") from error


def _skip_elements(source: Source, position: int, elements: list[ElementSpec]) -> int:
    """Return the offset after `elements`, which start at `position` and must end within the file."""
    for element in elements:
        remaining_count = element.count
        while element.has_lists and remaining_count:
            with source.open() as stream:
                block = source.read(stream, position, min(_LIST_BLOCK_BYTES, source.size - position), "data")
            count, size = _count_items(block, element, remaining_count)
            if count == 0:
                break
            remaining_count -= count
            position += size
        position += remaining_count * sum(item.dtype.itemsize for item in element.properties)
        if position > source.size or (element.has_lists and remaining_count):
            raise make_truncation_error(source, element)
    return position


def _count_items(block: bytes, element: ElementSpec, limit: int) -> tuple[int, int]:
    """Return the number of complete items of `element` in `block`, up to `limit`, and their size in bytes."""
    size, length_offsets = _measure_item(block, 0, element)
    count = min(limit, len(block) // size)
    if count == 0:
        return 0, 0
    lengths = np.frombuffer(block, np.uint8, count * size).reshape(count, size)[:, length_offsets]
    if (lengths == lengths[0]).all():  # as in a triangle mesh
        return count, count * size
    count = position = 0
    while count < limit and (stop := _measure_item(block, position, element)[0]) <= len(block):
        count, position = count + 1, stop
    return count, position


def _measure_item(block: bytes, position: int, element: ElementSpec) -> tuple[int, list[int]]:
    """Return the end of the item at `position`, and the offsets of the bytes that hold its list lengths."""
    length_offsets: list[int] = []
    for item in element.properties:
        length = 1
        if item.length_dtype is not None:
            start, position = position, position + item.length_dtype.itemsize
            length = int.from_bytes(
                block[start:position], "big" if item.length_dtype.str[0] == ">" else "little"
            )
            length_offsets += range(start, position)
        position += length * item.dtype.itemsize
    return position, length_offsets

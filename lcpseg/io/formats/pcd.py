"""A PCD file of the Point Cloud Library as a Scan. Read-only: its output is always a conversion."""

import struct
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from lcpseg.chunks import PointChunk, get_chunk_size
from lcpseg.io.fields import AXES, COLOURS, FieldNames, build_chunk, find_columns
from lcpseg.io.scan import Scan
from lcpseg.io.source import Source
from lcpseg.io.text.blocks import read_blocks
from lcpseg.io.text.dialect import Dialect
from lcpseg.io.text.table import RowParser
from lcpseg.read_options import ReadOptions

_MAX_HEADER_BYTES, _MAX_VALUES = 1 << 16, 10_000
_MAX_LZF_RATIO = 88
_PACKED_COLOURS = ("rgb", "rgba")  # four bytes: blue, green, red, alpha
_PADDING_FIELD = "_"
_SAVE_AS_BINARY = "save it as binary PCD"


class PcdScan(Scan):
    suffixes = (".pcd",)

    def __init__(self, path: Path, options: ReadOptions | None = None) -> None:
        super().__init__(path, options)
        self._lines = _read_header_lines(self._source)
        self._start = sum(map(len, self._lines))
        self._encoding, self._count, values = _parse_header(self._source, self._lines)
        self._values = [name for name, _ in values]  # the record's fields are f0, f1 and so on
        self._record = np.dtype([("", dtype) for _, dtype in values])
        self._locations: list[tuple[str, int, int | None]] = []  # name, value, and byte of a packed colour
        for index, (name, dtype) in enumerate(values):
            if name.lower() in _PACKED_COLOURS and dtype.itemsize == 4:
                channels = zip((*COLOURS, "alpha")[: len(name)], (2, 1, 0, 3), strict=False)
                self._locations += [(channel, index, byte_index) for channel, byte_index in channels]
            elif name.partition("[")[0] != _PADDING_FIELD:
                self._locations.append((name, index, None))
        self._columns = find_columns([name for name, *_ in self._locations])
        if not set(AXES) <= set(self._columns):
            raise self._source.make_error("has no fields x, y and z", "export it as a point cloud")
        if not self._matches_file_size():
            raise self._source.make_data_error(
                f"does not hold the {self._count:,} points that its header says"
            )
        self.point_count = self._count

    def _matches_file_size(self) -> bool:
        available_bytes, size = self._source.size - self._start, self._count * self._record.itemsize
        if self._encoding == "ascii" or not size:
            return 2 * len(self._values) * self._count - 1 <= available_bytes
        with self._source.open() as stream:
            if self._encoding == "binary":
                stream.seek(self._start + min(size, available_bytes))
                return size <= available_bytes and not stream.read(4096).strip(
                    b"\0\r\n"
                )  # PCL pads with zeros
            compressed_size, uncompressed_size = struct.unpack(
                "<2I", self._source.read(stream, self._start, 8, "points")
            )
        return (
            compressed_size <= available_bytes - 8
            and size == uncompressed_size <= compressed_size * _MAX_LZF_RATIO
        )

    def _read_field_names(self) -> FieldNames:
        return FieldNames(tuple(name for name, *_ in self._locations), self._columns.get("classification"))

    def _read_chunks(self, fields: Mapping[str, int]) -> Iterator[PointChunk]:
        for records in self._read_records():
            yield build_chunk(partial(self._extract_field, records), self._columns, fields)

    def _extract_field(self, records: np.ndarray, index: int) -> np.ndarray:
        _, value_index, byte_index = self._locations[index]
        values = records[f"f{value_index}"]
        if byte_index is None:
            return values
        if values.itemsize == 8:  # from text, which gives the bytes as an integer or as a float
            with np.errstate(invalid="ignore", over="ignore"):
                values = np.where(values >= 1, values.astype("<u4"), values.astype("<f4").view("<u4"))
        return values.copy().view(np.uint8)[byte_index::4]

    def _read_records(self) -> Iterator[np.ndarray]:
        batch_size = get_chunk_size(self._record.itemsize)
        if self._encoding == "ascii":
            yield from self._read_ascii_records()
        elif self._encoding == "binary":
            for records in self._source.read_records(
                self._start, self._count, self._record.itemsize, batch_size
            ):
                yield records.view(self._record)[:, 0]
        elif self._count:
            records = self._decompress_records()
            yield from (records[start : start + batch_size] for start in range(0, self._count, batch_size))

    def _read_ascii_records(self) -> Iterator[np.ndarray]:
        column_count, count = len(self._values), 0
        axes = {axis: self._locations[self._columns[axis]][1] for axis in AXES}
        parser = RowParser(self._source, column_count, axes, None)
        blocks = read_blocks(self._source, self._start, len(self._lines) + 1, Dialect())
        for chunk in parser.parse_chunks(blocks, {f"f{index}": index for index in range(column_count)}):
            count += len(chunk)
            yield np.rec.fromarrays(list(chunk.fields.values()))
        if count != self._count:
            raise self._source.make_data_error(f"holds {count:,} points, but its header says {self._count:,}")

    def _decompress_records(self) -> np.ndarray:
        """Return the whole file, since it is a single LZF block."""
        try:
            import open3d
        except (ImportError, OSError) as error:
            remedy = f'run pip install "lcpseg[open3d]", or {_SAVE_AS_BINARY}'
            raise self._source.make_error("is compressed PCD, which needs Open3D", remedy) from error
        try:
            with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
                cloud = open3d.t.io.read_point_cloud(str(self.path), format="pcd").point
        except RuntimeError as error:
            raise self._source.make_error("cannot be decompressed by Open3D", _SAVE_AS_BINARY) from error
        attributes = {name: tensor.numpy() for name, tensor in cloud.items()}
        columns = {name: values[:, 0] for name, values in attributes.items() if values.shape[1:] == (1,)}
        for name, prefix in (("positions", ""), ("normals", "normal_")):
            columns |= zip(
                (prefix + axis for axis in AXES), np.transpose(attributes.get(name, [])), strict=False
            )
        records = np.zeros(self._count, self._record)
        for name, value_index, byte_index in self._locations:
            column = records[f"f{value_index}"]
            if byte_index is not None and "colors" in attributes:  # Open3D drops alpha
                column[:, None].view(np.uint8)[:, byte_index] = (
                    255 if byte_index == 3 else attributes["colors"][:, 2 - byte_index]
                )
            elif name in columns and (columns[name].dtype, len(columns[name])) == (column.dtype, self._count):
                column[:] = columns[name]
            else:
                cause = f"is corrupt, or Open3D cannot decompress its field {name!r}"
                raise self._source.make_error(cause, _SAVE_AS_BINARY)
        return records


def _read_header_lines(source: Source) -> list[bytes]:
    with source.open() as stream:
        lines = stream.read(_MAX_HEADER_BYTES).splitlines(keepends=True)
    for index, line in enumerate(lines):
        if line.upper().startswith(b"DATA"):
            return lines[: index + 1]
    raise source.make_error("is not a PCD file", "check that the suffix matches the contents")


def _parse_header(source: Source, lines: list[bytes]) -> tuple[str, int, list[tuple[str, np.dtype]]]:
    """Return the encoding, the point count, and each value's name and type. Array items are `name[0]` etc."""
    rows = [line.decode(errors="replace").split() for line in lines]
    entries = {row[0].upper(): row[1:] for row in rows if row}
    try:
        names, encoding = entries["FIELDS"], entries["DATA"][0].lower()
        repeats = list(map(int, entries.get("COUNT", ["1"] * len(names))))
        declared_points = entries.get("POINTS")
        count = (
            int(declared_points[0])
            if declared_points
            else int(entries["WIDTH"][0]) * int(entries["HEIGHT"][0])
        )
        types = [{"F": "<f", "I": "<i", "U": "<u"}[kind.upper()] for kind in entries["TYPE"]]
        dtypes = [np.dtype(f"{kind}{int(size)}") for kind, size in zip(types, entries["SIZE"], strict=True)]
        is_valid = count >= 0 and min(repeats) > 0 and sum(repeats) <= _MAX_VALUES
        if is_valid and encoding in ("ascii", "binary", "binary_compressed"):
            values = [
                (name if repeat == 1 else f"{name}[{item}]", dtype)
                for name, dtype, repeat in zip(names, dtypes, repeats, strict=True)
                for item in range(repeat)
            ]
            return encoding, count, values
    except (LookupError, ValueError, TypeError):
        pass
    raise source.make_data_error("has an invalid PCD header")

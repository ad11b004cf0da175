"""The LASzip VLR and the chunk table, validated before they reach a decoder."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import laszip
import lazrs

from lcpseg.io.las.header import (
    FIRST_EXTENDED_FORMAT,
    LASZIP_VLR,
    RECORD_LENGTHS,
    BinaryField,
    LasHeader,
    read_vlr_data,
)
from lcpseg.io.source import Source

COMPRESSOR = BinaryField(0, "<H")
CHUNK_SIZE = BinaryField(12, "<I")
SPECIAL_EVLRS = BinaryField(16, "<2q")  # count and start of the EVLRs that lasindex appends
ITEM_COUNT = BinaryField(32, "<H")
VARIABLE_CHUNK_SIZE = 0xFFFFFFFF
TABLE_POINTER = struct.Struct("<q")
MAX_CHUNK_BYTES = 256 << 20  # decoded
MAX_CHUNKS = 1_000_000

_UNCHUNKED_COMPRESSOR, _CHUNKED_COMPRESSORS = 1, (2, 3)
_ITEMS_START = 34
_ITEM = struct.Struct("<3H")  # type, size, version
_WAVEFORM_ITEM = (9, 29)
_RECOMPRESS_REMEDY = "compress it again with LASzip's defaults"


class LazChunk(NamedTuple):
    """Points that are compressed together. `start` and `size` are in bytes."""

    point_count: int
    start: int
    size: int


@dataclass(frozen=True)
class LazCompression:
    vlr_data: bytes
    chunks: list[LazChunk] | None  # None in files from the first LASzip, which are one long stream
    tail_start: int

    @property
    def is_variable(self) -> bool:
        return bool(CHUNK_SIZE.read(self.vlr_data) == VARIABLE_CHUNK_SIZE)


@contextmanager
def translate_decoder_errors(source: Source) -> Iterator[None]:
    """Raise the errors of lazrs and laszip as a ScanError that names `source`."""
    try:
        yield
    except BaseException as error:
        # A Rust panic derives from BaseException, and its class cannot be imported.
        is_panic = type(error).__name__ == "PanicException"
        if is_panic or isinstance(error, lazrs.LazrsError | laszip.LaszipError):
            raise source.make_data_error(
                f"cannot be decompressed ({' '.join(str(error).split())})"
            ) from error
        raise


def build_laszip_vlr(point_format: int, record_length: int) -> bytes:
    """Return the LASzip VLR data for chunks of 50,000 records of `point_format` and `record_length`."""
    extra_bytes = record_length - RECORD_LENGTHS[point_format]
    data = bytes(lazrs.LazVlr.new_for_compression(point_format, extra_bytes).record_data())
    # lazrs labels the version 1 waveform coder of formats 4 and 5 as version 2, which LASzip rejects.
    return data.replace(_ITEM.pack(*_WAVEFORM_ITEM, 2), _ITEM.pack(*_WAVEFORM_ITEM, 1))


def read_compression(source: Source, stream: BinaryIO, header: LasHeader) -> LazCompression:
    vlr = header.find_vlr(LASZIP_VLR)
    if vlr not in header.vlrs or vlr is None:
        raise source.make_data_error("is compressed but has no LASzip record")
    vlr_data = read_vlr_data(source, vlr)
    if _parse_items(vlr_data) != _parse_items(build_laszip_vlr(header.point_format, header.record_length)):
        raise source.make_data_error("has a LASzip record that does not match its point format")
    tail_start = header.tail_start
    special_count, special_start = SPECIAL_EVLRS.read(vlr_data)
    if special_count > 0 and header.points_start < special_start < tail_start:
        tail_start = special_start
    if tail_start < header.points_start:
        raise source.make_data_error("has extended records that start before its points")
    if COMPRESSOR.read(vlr_data) == _UNCHUNKED_COMPRESSOR and header.point_format < FIRST_EXTENDED_FORMAT:
        if header.point_count == 0 and tail_start - header.points_start >= header.record_length:
            raise source.make_data_error("holds points, but its header says 0")
        return LazCompression(vlr_data, None, tail_start)
    if COMPRESSOR.read(vlr_data) not in _CHUNKED_COMPRESSORS:
        raise source.make_data_error("has a LASzip record that names an unknown compressor")
    if header.point_count == 0 and tail_start <= header.points_start + TABLE_POINTER.size:
        return LazCompression(vlr_data, [], tail_start)
    return LazCompression(vlr_data, _parse_chunks(source, stream, header, vlr_data, tail_start), tail_start)


def _parse_items(vlr_data: bytes) -> list[tuple[int, int]]:
    """Return the type and size of each compressed item that `vlr_data` lists."""
    items = vlr_data[_ITEMS_START:]
    size = ITEM_COUNT.read(vlr_data) * _ITEM.size if items else 0
    return [item[:2] for item in _ITEM.iter_unpack(items[:size])] if size <= len(items) else []


def _parse_chunks(
    source: Source, stream: BinaryIO, header: LasHeader, vlr_data: bytes, tail_start: int
) -> list[LazChunk]:
    table_start, entries = _read_table(source, stream, header, vlr_data, tail_start)
    chunk_size = CHUNK_SIZE.read(vlr_data)
    chunks, start, remaining_points = [], header.points_start + TABLE_POINTER.size, header.point_count
    for point_count, size in entries:
        if chunk_size != VARIABLE_CHUNK_SIZE:
            point_count = min(chunk_size, remaining_points)
            if point_count == 0 and size >= header.record_length:
                raise source.make_data_error(
                    f"holds more points than its header says, {header.point_count:,}"
                )
        if point_count and size < header.record_length:
            raise source.make_data_error("has a corrupt chunk table")
        if max(point_count * header.record_length, size) > MAX_CHUNK_BYTES:
            raise source.make_error(
                f"has a compressed chunk of over {MAX_CHUNK_BYTES >> 20} MB", _RECOMPRESS_REMEDY
            )
        chunks.append(LazChunk(point_count, start, size))
        start += size
        remaining_points -= point_count
    if remaining_points != 0 or start > table_start:
        raise source.make_data_error(
            f"has a chunk table that does not match its {header.point_count:,} points"
        )
    return chunks


def _read_table(
    source: Source, stream: BinaryIO, header: LasHeader, vlr_data: bytes, tail_start: int
) -> tuple[int, list[tuple[int, int]]]:
    """Return the offset of the chunk table, and the point count and byte size of each chunk."""

    def read_pointer(position: int) -> int:
        return int(TABLE_POINTER.unpack(source.read(stream, position, TABLE_POINTER.size, "chunk table"))[0])

    start = read_pointer(header.points_start)
    if start == -1:  # a writer that cannot seek puts the pointer last
        start = read_pointer(source.size - TABLE_POINTER.size)
    if not header.points_start < start <= tail_start - 8:
        raise source.make_data_error("is truncated: its chunk table is missing")
    (count,) = struct.unpack("<4xI", source.read(stream, start, 8, "chunk table"))
    if count > start - header.points_start:
        raise source.make_data_error("has a corrupt chunk table")
    if count > MAX_CHUNKS:
        raise source.make_error(f"has over {MAX_CHUNKS:,} chunks", _RECOMPRESS_REMEDY)
    table = source.read(stream, start, min(tail_start - start, 64 + 16 * count), "chunk table")
    with translate_decoder_errors(source):
        return start, lazrs.read_chunk_table_only(io.BytesIO(table), lazrs.LazVlr(vlr_data))

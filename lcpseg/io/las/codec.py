"""Read point records in batches from LAS, chunked LAZ and unchunked LAZ, and compress LAZ chunks."""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import BinaryIO

import laszip
import lazrs
import numpy as np

from lcpseg.chunks import Bytes, get_chunk_size
from lcpseg.io.las import header as fields
from lcpseg.io.las.chunk_table import (
    CHUNK_SIZE,
    TABLE_POINTER,
    VARIABLE_CHUNK_SIZE,
    LazChunk,
    LazCompression,
    translate_decoder_errors,
)
from lcpseg.io.las.header import FIRST_EXTENDED_FORMAT, LasHeader
from lcpseg.io.las.layers import ChunkLayout
from lcpseg.io.packing import RecordBuffer
from lcpseg.io.source import Source

LASZIP_ONLY_FORMATS = (9, 10)
# Formats 6 to 10 can skip layers. A skipped field holds a constant.
ALL_LAYERS = lazrs.SELECTIVE_DECOMPRESS_ALL
CONTEXT_LAYERS = lazrs.SELECTIVE_DECOMPRESS_XY_RETURNS_CHANNEL
POINT_LAYERS = (
    lazrs.SELECTIVE_DECOMPRESS_Z
    | lazrs.SELECTIVE_DECOMPRESS_CLASSIFICATION
    | lazrs.SELECTIVE_DECOMPRESS_FLAGS
)


def read_records(
    source: Source, header: LasHeader, compression: LazCompression | None, layer_mask: int
) -> Iterator[Bytes]:
    """Yield (points, record length) bytes in one reused buffer, decoding at least `layer_mask`."""
    buffer = RecordBuffer(header.record_length)
    batch_size = get_chunk_size(header.record_length)
    if compression is None:
        yield from source.read_records(
            header.points_start, header.point_count, header.record_length, batch_size
        )
    elif compression.chunks is not None:
        selection = lazrs.DecompressionSelection(layer_mask)
        for group, data in read_compressed_batches(source, header, compression.chunks):
            records = buffer.reserve(sum(chunk.point_count for chunk in group))
            table = [(chunk.point_count, chunk.size) for chunk in group]
            with translate_decoder_errors(source):
                lazrs.decompress_points_with_chunk_table(
                    b"".join(data), compression.vlr_data, records.reshape(-1), table, selection
                )
            yield records
    elif header.point_count:
        # lazrs panics on a file without chunks.
        with source.open() as stream, translate_decoder_errors(source):
            unzipper = laszip.LasUnZipper(stream)
            for start in range(0, header.point_count, batch_size):
                records = buffer.reserve(min(batch_size, header.point_count - start))
                unzipper.decompress_into(records.reshape(-1))
                yield records


def read_compressed_batches(
    source: Source, header: LasHeader, chunks: list[LazChunk]
) -> Iterator[tuple[list[LazChunk], list[memoryview]]]:
    """Yield each group of `chunks` with its compressed data."""
    is_layered = header.point_format >= FIRST_EXTENDED_FORMAT
    layout = ChunkLayout(header.point_format, header.record_length) if is_layered else None
    with source.open() as stream:
        for group in group_chunks(chunks, header.record_length):
            data = [memoryview(source.read(stream, chunk.start, chunk.size, "points")) for chunk in group]
            for chunk, content in zip(group, data, strict=True):
                if layout is not None and not layout.is_consistent(content, chunk.point_count):
                    raise source.make_data_error(f"has an invalid chunk at byte {chunk.start:,}")
            yield group, data


def group_chunks(chunks: list[LazChunk], record_length: int) -> Iterator[list[LazChunk]]:
    """Yield the non-empty `chunks` in groups that are large enough to occupy several threads."""
    target_point_count = get_chunk_size(record_length)
    group, point_count = [], 0
    for chunk in chunks:
        if chunk.point_count:
            group.append(chunk)
            point_count += chunk.point_count
        if point_count >= target_point_count:
            yield group
            group, point_count = [], 0
    if group:
        yield group


def rebatch_records(batches: Iterable[Bytes], counts: Iterable[int]) -> Iterator[Bytes]:
    """Yield the records of `batches` in batches of `counts`, copying only those that span a boundary."""
    batches, remainder = iter(batches), np.empty((0, 0), np.uint8)
    for count in counts:
        slices = []
        while count > len(remainder):
            if len(remainder):
                slices.append(remainder.copy())
                count -= len(remainder)
            remainder = next(batches)
        yield np.concatenate([*slices, remainder[:count]]) if slices else remainder[:count]
        remainder = remainder[count:]


def compress_chunks(
    records: Bytes, counts: Sequence[int], point_format: int, vlr_data: bytes
) -> list[memoryview]:
    """Return one compressed chunk of consecutive `records` for each of `counts`."""
    slices = [
        chunk_records.reshape(-1)
        for chunk_records in np.split(records, np.cumsum(counts[:-1], dtype=np.int64))
    ]
    if point_format in LASZIP_ONLY_FORMATS:
        # lazrs corrupts the waveform fields of these formats when the scanner channel changes.
        return [
            _compress_with_laszip(chunk_records, point_format, records.shape[1]) for chunk_records in slices
        ]
    variable_size_vlr = bytearray(vlr_data)
    CHUNK_SIZE.write(variable_size_vlr, VARIABLE_CHUNK_SIZE)
    vlr, compressed_stream = lazrs.LazVlr(bytes(variable_size_vlr)), io.BytesIO()
    compressor = lazrs.ParLasZipCompressor(compressed_stream, vlr)
    compressor.compress_chunks(slices)
    compressor.done()
    compressed_stream.seek(0)
    sizes = [size for _, size in lazrs.read_chunk_table(compressed_stream, vlr)][: len(counts)]
    data = memoryview(compressed_stream.getvalue())
    return [data[start:stop] for start, stop in pairwise(accumulate(sizes, initial=TABLE_POINTER.size))]


def _compress_with_laszip(chunk_records: Bytes, point_format: int, record_length: int) -> memoryview:
    """LASzip writes only whole files, so the chunk, of up to 50,000 points, is extracted from one."""
    header = bytearray(b"LASF".ljust(fields.HEADER_SIZES[4], b"\0"))
    fields.VERSION.write(header, 1, 4)
    fields.HEADER_SIZE.write(header, len(header))
    fields.POINTS_START.write(header, len(header))
    fields.POINT_FORMAT.write(header, point_format)
    fields.RECORD_LENGTH.write(header, record_length)
    fields.SCALES.write(header, 1, 1, 1)
    fields.POINT_COUNT.write(header, len(chunk_records) // record_length)
    compressed_stream = io.BytesIO()
    zipper = laszip.LasZipper(compressed_stream, bytes(header))
    zipper.compress(chunk_records)
    zipper.done()
    data = memoryview(compressed_stream.getvalue())
    start = fields.POINTS_START.read(data)
    return data[start + TABLE_POINTER.size : TABLE_POINTER.unpack_from(data, start)[0]]


class ChunkWriter:
    """Writes the point data of a LAZ file: a pointer to the chunk table, the chunks, and the table."""

    def __init__(self, output: BinaryIO, vlr_data: bytes) -> None:
        self.chunks: list[LazChunk] = []
        self._output = output
        self._vlr_data = vlr_data
        self._pointer_position = output.tell()
        output.write(bytes(TABLE_POINTER.size))

    def write_chunk(self, point_count: int, data: bytes | memoryview) -> None:
        self.chunks.append(LazChunk(point_count, self._output.tell(), len(data)))
        self._output.write(data)

    def finish(self) -> None:
        # lazrs would report a full disk as its own error, so it writes to a buffer.
        table = io.BytesIO()
        entries = [(chunk.point_count, chunk.size) for chunk in self.chunks]
        lazrs.write_chunk_table(table, entries, lazrs.LazVlr(self._vlr_data))
        table_start = self._output.tell()
        self._output.seek(self._pointer_position)
        self._output.write(TABLE_POINTER.pack(table_start))
        self._output.seek(table_start)
        self._output.write(table.getvalue())

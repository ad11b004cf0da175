"""Check a header against the points: uncounted points would get no label, and bounds may be stale."""

from typing import BinaryIO

import lazrs
import numpy as np

from lcpseg.io.las.chunk_table import LazCompression, translate_decoder_errors
from lcpseg.io.las.header import FIRST_EXTENDED_FORMAT, OFFSETS, SCALES, LasHeader
from lcpseg.io.source import Source

_SAMPLE_POINTS, _SAMPLE_RECORDS = 32, 64
_XYZ_BYTES = 12
_TRUNCATED_BYTES = 2  # less than a compressed point takes, and more than an encoder leaves unused


def validate_point_count(source: Source, stream: BinaryIO, header: LasHeader) -> None:
    """Compare the point count in the `header` of an uncompressed file with the size of its point data."""
    count, record_length = header.point_count, header.record_length
    capacity = (header.tail_start - header.points_start) // record_length
    if capacity > count > 0:
        size = min(capacity - count, _SAMPLE_RECORDS) * record_length
        if _is_padding(
            source.read(stream, header.points_start + count * record_length, size, "points"), header
        ):
            return
    if capacity != count:
        raise source.make_data_error(f"holds {max(capacity, 0):,} points, but its header says {count:,}")


def validate_last_chunk(source: Source, header: LasHeader, compression: LazCompression) -> None:
    """Fixed-size chunks of formats 0 to 5 store no count, but their points need every byte of the chunk."""
    chunks = [chunk for chunk in compression.chunks or () if chunk.point_count]
    if not chunks or compression.is_variable or header.point_format >= FIRST_EXTENDED_FORMAT:
        return
    count, start, size = chunks[-1]
    with source.open() as stream:
        data = source.read(stream, start, size - _TRUNCATED_BYTES, "points")
    records = np.empty(count * header.record_length, np.uint8)
    with translate_decoder_errors(source):
        try:
            lazrs.decompress_points_with_chunk_table(
                data, compression.vlr_data, records, [(count, len(data))]
            )
        except lazrs.LazrsError:
            return
    raise source.make_data_error(f"holds more than the {header.point_count:,} points that its header says")


def sample_points(source: Source, header: LasHeader, compression: LazCompression | None) -> np.ndarray:
    """Return (n, 3) points from throughout the file, in its units. A LAZ chunk starts with a raw point."""
    starts: range | list[int]
    if compression is None:
        starts = range(header.points_start, source.size, header.record_length)[: header.point_count]
    elif compression.chunks is None:
        starts = [header.points_start]
    else:
        starts = [chunk.start for chunk in compression.chunks if chunk.point_count]
    count = min(_SAMPLE_POINTS, len(starts))
    sample_offsets = [starts[index * (len(starts) - 1) // max(1, count - 1)] for index in range(count)]
    with source.open() as stream:
        data = b"".join(source.read(stream, start, _XYZ_BYTES, "points") for start in sample_offsets)
    return np.frombuffer(data, "<i4").reshape(-1, 3) * header[SCALES] + header[OFFSETS]


def _is_padding(data: bytes, header: LasHeader) -> bool:
    """Padding repeats one byte, or decodes far from the bounds, which may be as stale as the count."""
    records = np.frombuffer(data, np.uint8).reshape(-1, header.record_length)
    records = records[(records != records[:, :1]).any(axis=1)]
    points = records[:, :_XYZ_BYTES].view("<i4") * header[SCALES] + header[OFFSETS]
    low, high = header.bounds
    with np.errstate(invalid="ignore", over="ignore"):
        margin = (high - low).max()
        return not (len(points) and ((low - margin <= points) & (points <= high + margin)).all())

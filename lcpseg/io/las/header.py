"""The header and variable-length records of a LAS file, validated against the size of the file."""

import struct
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from lcpseg.io.source import Source

RECORD_LENGTHS = (20, 28, 26, 34, 57, 63, 30, 36, 38, 59, 67)  # by point format, without extra bytes
HEADER_SIZES = (227, 227, 227, 235, 375)  # by minor version
FIRST_EXTENDED_FORMAT = 6
COMPRESSED_BIT = 0x80
PROVENANCE_VLR = (b"lcpseg", 1)
LASZIP_VLR = (b"laszip encoded", 22204)
VLR_HEADER = struct.Struct("<2x16sHH32x")
EVLR_HEADER = struct.Struct("<2x16sHQ32x")
MAX_PREAMBLE_BYTES = 64 << 20
MAX_VLRS = 100_000

VlrKey = tuple[bytes, int]  # user id, record id

_INTERNAL_WAVEFORMS_BIT = 0x02
_MAX_SCALE_OR_OFFSET = 1e15


class BinaryField(NamedTuple):
    """A number at a fixed offset in a block of bytes."""

    position: int
    code: str

    def read(self, block: bytes | bytearray | memoryview) -> Any:
        values = struct.unpack_from(self.code, block, self.position)
        return values if len(values) > 1 else values[0]

    def write(self, block: bytearray, *values: float) -> None:
        struct.pack_into(self.code, block, self.position, *values)


GLOBAL_ENCODING = BinaryField(6, "<H")
VERSION = BinaryField(24, "<2B")
HEADER_SIZE = BinaryField(94, "<H")
POINTS_START = BinaryField(96, "<I")
VLR_COUNT = BinaryField(100, "<I")
POINT_FORMAT = BinaryField(104, "<B")
RECORD_LENGTH = BinaryField(105, "<H")
LEGACY_POINT_COUNT = BinaryField(107, "<I")
LEGACY_RETURN_COUNTS = BinaryField(111, "<5I")
SCALES = BinaryField(131, "<3d")
OFFSETS = BinaryField(155, "<3d")
BOUNDS = BinaryField(179, "<6d")  # highest and lowest of each axis
WAVEFORMS_START = BinaryField(227, "<Q")
EVLRS_START = BinaryField(235, "<Q")
EVLR_COUNT = BinaryField(243, "<I")
POINT_COUNT = BinaryField(247, "<Q")
RETURN_COUNTS = BinaryField(255, "<15Q")


class Vlr(NamedTuple):
    """A variable-length record, ordinary or extended, as offsets in the file."""

    key: VlrKey
    start: int
    data_start: int
    stop: int


@dataclass(frozen=True)
class LasHeader:
    preamble: bytes  # everything before the point data
    point_format: int
    record_length: int
    point_count: int
    compressed: bool
    vlrs: list[Vlr]
    evlrs: list[Vlr]
    waveforms_start: int | None
    tail_start: int  # where EVLRs or waveforms begin, or else the file ends

    @property
    def points_start(self) -> int:
        return len(self.preamble)

    @property
    def bounds(self) -> np.ndarray:
        """The (2, 3) low and high corners, in the file's units."""
        return np.reshape(self[BOUNDS], (3, 2)).T[::-1]

    def __getitem__(self, field: BinaryField) -> Any:
        return field.read(self.preamble)

    def find_vlr(self, key: VlrKey) -> Vlr | None:
        return next((vlr for vlr in self.vlrs + self.evlrs if vlr.key == key), None)


def read_header(source: Source, stream: BinaryIO) -> LasHeader:
    preamble = _read_preamble(source, stream)
    minor = VERSION.read(preamble)[1]
    point_format = POINT_FORMAT.read(preamble) & 0x3F
    record_length = RECORD_LENGTH.read(preamble)
    if point_format >= len(RECORD_LENGTHS):
        raise source.make_error(
            f"has the unknown point format {point_format}", "export it in a format from 0 to 10"
        )
    if record_length < RECORD_LENGTHS[point_format]:
        raise source.make_data_error(f"has {record_length}-byte records, too short for format {point_format}")
    scales = SCALES.read(preamble)
    if 0 in scales or not all(abs(value) < _MAX_SCALE_OR_OFFSET for value in scales + OFFSETS.read(preamble)):
        raise source.make_data_error("has an invalid coordinate scale or offset")

    vlrs = _read_vlrs(source, stream, VLR_HEADER, HEADER_SIZE.read(preamble), VLR_COUNT.read(preamble))
    if vlrs and vlrs[-1].stop > len(preamble):
        raise source.make_data_error("has variable-length records that run into its points")
    point_count, evlrs = LEGACY_POINT_COUNT.read(preamble), []
    if minor >= 4:
        point_count = POINT_COUNT.read(preamble) or point_count
        evlrs = _read_vlrs(source, stream, EVLR_HEADER, EVLRS_START.read(preamble), EVLR_COUNT.read(preamble))
    source.validate_point_count(point_count)
    waveforms_start = _find_waveforms(source, stream, preamble, evlrs) if minor >= 3 else None
    return LasHeader(
        preamble=preamble,
        point_format=point_format,
        record_length=record_length,
        point_count=point_count,
        compressed=bool(POINT_FORMAT.read(preamble) & COMPRESSED_BIT),
        vlrs=vlrs,
        evlrs=evlrs,
        waveforms_start=waveforms_start,
        tail_start=min(waveforms_start or source.size, evlrs[0].start if evlrs else source.size),
    )


def read_vlr_data(source: Source, vlr: Vlr | None) -> bytes:
    """Return the payload of `vlr`, or b"" for None."""
    if vlr is None:
        return b""
    size = min(vlr.stop - vlr.data_start, MAX_PREAMBLE_BYTES)
    with source.open() as stream:
        return source.read(stream, vlr.data_start, size, "variable-length records")


def _read_preamble(source: Source, stream: BinaryIO) -> bytes:
    if stream.read(4) != b"LASF":
        raise source.make_error("is not a LAS or LAZ file", "check that the suffix matches the contents")
    base_header = source.read(stream, 0, HEADER_SIZES[0], "header")
    major, minor = VERSION.read(base_header)
    if major != 1 or minor >= len(HEADER_SIZES):
        raise source.make_error(f"is LAS {major}.{minor}", "export it as LAS 1.0 to 1.4")
    if (
        not HEADER_SIZES[minor]
        <= HEADER_SIZE.read(base_header)
        <= POINTS_START.read(base_header)
        <= source.size
    ):
        raise source.make_data_error("is truncated, or has an invalid header size or offset to its points")
    if POINTS_START.read(base_header) > MAX_PREAMBLE_BYTES:
        raise source.make_error(
            f"has over {MAX_PREAMBLE_BYTES >> 20} MB before its points", "remove some of its VLRs"
        )
    return source.read(stream, 0, POINTS_START.read(base_header), "header")


def _read_vlrs(
    source: Source, stream: BinaryIO, vlr_header: struct.Struct, start: int, count: int
) -> list[Vlr]:
    if count > MAX_VLRS:
        raise source.make_data_error(f"claims {count:,} variable-length records")
    vlrs = []
    for _ in range(count):
        user_id, record_id, size = vlr_header.unpack(
            source.read(stream, start, vlr_header.size, "variable-length records")
        )
        stop = start + vlr_header.size + size
        if stop > source.size:
            raise source.make_data_error("is truncated or corrupt in its variable-length records")
        vlrs.append(Vlr((user_id.partition(b"\0")[0], record_id), start, start + vlr_header.size, stop))
        start = stop
    return vlrs


def _find_waveforms(source: Source, stream: BinaryIO, preamble: bytes, evlrs: list[Vlr]) -> int | None:
    """Writers leave garbage in the pointer, so it is valid only if the flag or one of `evlrs` confirms it."""
    start: int = WAVEFORMS_START.read(preamble)
    if any(evlr.start == start for evlr in evlrs):
        return start
    if start < len(preamble) or not GLOBAL_ENCODING.read(preamble) & _INTERNAL_WAVEFORMS_BIT:
        return None
    _read_vlrs(source, stream, EVLR_HEADER, start, 1)
    return start


def upgrade_header(block: bytearray, header: LasHeader) -> None:
    """Extend `block`, the `header` without its VLRs, to LAS 1.4. User-defined bytes stay at its end."""
    old_size = HEADER_SIZES[VERSION.read(block)[1]]
    block[old_size:old_size] = bytes(HEADER_SIZES[4] - old_size)
    VERSION.write(block, 1, 4)
    if not any(RETURN_COUNTS.read(block)):
        RETURN_COUNTS.write(block, *LEGACY_RETURN_COUNTS.read(block), *[0] * 10)
    POINT_COUNT.write(block, header.point_count)
    if header.point_format < FIRST_EXTENDED_FORMAT:
        LEGACY_POINT_COUNT.write(block, 0)
        LEGACY_RETURN_COUNTS.write(block, *[0] * 5)

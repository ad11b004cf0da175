"""Decode the fields of point records, which are (points, record length) bytes, with laspy's formats.

laspy is imported on first use: with pyproj it takes about 0.1 s, which reading a header does not need.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import lazrs
import numpy as np

from lcpseg.chunks import Bytes, PointChunk
from lcpseg.io.fields import AXES, COLOURS
from lcpseg.io.las.header import OFFSETS, RECORD_LENGTHS, SCALES, LasHeader, read_vlr_data
from lcpseg.io.packing import view_field
from lcpseg.io.source import Source

if TYPE_CHECKING:
    import laspy

EXTRA_BYTES_VLR = (b"LASF_Spec", 4)
DESCRIPTOR = struct.Struct("<2xBB32s156x")  # of extra bytes: data type, options, name
UNTYPED = 0  # the data type of plain bytes, whose count is in the options
SCAN_ANGLE_STEP = 0.006  # degrees, in formats 6 to 10
LABEL_DIMENSIONS = ("user_data", "point_source_id")  # the standard dimensions that `--field` may name

_MAX_DATA_TYPE = 30  # ten scalar types, then their pairs and triples
_WAVEFORM_FIELDS = ("wavepacket_index", "wavepacket_offset", "wavepacket_size", "return_point_wave_location")
# Every other standard field is in the layers that each read decodes.
_LAYERS = {
    "intensity": lazrs.SELECTIVE_DECOMPRESS_INTENSITY,
    "user_data": lazrs.SELECTIVE_DECOMPRESS_USER_DATA,
    "scan_angle": lazrs.SELECTIVE_DECOMPRESS_SCAN_ANGLE,
    "point_source_id": lazrs.SELECTIVE_DECOMPRESS_POINT_SOURCE_ID,
    "gps_time": lazrs.SELECTIVE_DECOMPRESS_GPS_TIME,
    "nir": lazrs.SELECTIVE_DECOMPRESS_NIR,
    **dict.fromkeys(COLOURS, lazrs.SELECTIVE_DECOMPRESS_RGB),
    **dict.fromkeys((*_WAVEFORM_FIELDS, "x_t", "y_t", "z_t"), lazrs.SELECTIVE_DECOMPRESS_WAVEPACKET),
}


class LasDimension(NamedTuple):
    name: str
    layers: int  # the LAZ layers to decode, in formats 6 to 10
    start: int | None = None  # in bytes; None for a standard dimension, which laspy locates by name
    dtype: np.dtype = np.dtype("<i4")
    scale: float = 1.0
    offset: float = 0.0

    def read_values(self, records: Bytes, point_format: int) -> np.ndarray:
        if self.start is None:
            return np.array(view_records(records, point_format)[self.name])
        values = view_field(records, self.start, self.dtype)
        if (self.scale, self.offset) == (1, 0):
            return values.copy()
        with np.errstate(invalid="ignore", over="ignore"):
            return values.astype(np.float64) * self.scale + self.offset


class ExtraBytesDescriptor(NamedTuple):
    data: bytes  # as stored in the VLR
    name: str
    start: int  # in the point record
    dtype: np.dtype  # of the whole field, which may be an array
    scales: Sequence[float] | None
    offsets: Sequence[float] | None


@cache
def get_point_format(point_format: int) -> "laspy.PointFormat":
    import laspy

    return laspy.PointFormat(point_format)


def view_records(records: Bytes, point_format: int) -> "laspy.PackedPointRecord":
    """Return a writable view of the standard dimensions of `records`."""
    import laspy

    dimensions = get_point_format(point_format)
    return laspy.PackedPointRecord(view_field(records, 0, dimensions.dtype()), dimensions)


def decode_points(records: Bytes, header: LasHeader) -> PointChunk:
    points = view_records(records, header.point_format)
    x, y, z = (points.array[axis].astype(np.float64) for axis in "XYZ")
    for coordinates, scale, offset in zip((x, y, z), header[SCALES], header[OFFSETS], strict=True):
        coordinates *= scale
        coordinates += offset
    names = ("return_number", "number_of_returns", "classification", "withheld")
    return_number, number_of_returns, classification, withheld = (np.array(points[name]) for name in names)
    return PointChunk(x, y, z, return_number, number_of_returns, classification, withheld != 0)


def read_dimensions(source: Source, header: LasHeader) -> Iterator[LasDimension]:
    for index, axis in enumerate(AXES):
        yield LasDimension(axis, 0, 4 * index, scale=header[SCALES][index], offset=header[OFFSETS][index])
    for name in list(get_point_format(header.point_format).dimension_names)[len(AXES) :]:
        yield LasDimension(name, _LAYERS.get(name, 0))
    for _, name, start, dtype, scales, offsets in read_descriptors(source, header):
        count = dtype.itemsize // dtype.base.itemsize
        for index in range(count):
            yield LasDimension(
                name if count == 1 else f"{name}[{index}]",
                lazrs.SELECTIVE_DECOMPRESS_ALL_EXTRA_BYTES,
                start + index * dtype.base.itemsize,
                dtype.base,
                1.0 if scales is None else scales[index],
                0.0 if offsets is None else offsets[index],
            )


def read_descriptors(source: Source, header: LasHeader) -> Iterator[ExtraBytesDescriptor]:
    """Yield the extra bytes descriptors, up to the first that has an unknown type or overruns the record.

    Some producers continue the list in further VLRs. laspy's header reader would use only the first VLR.
    """
    from laspy.vlrs.known import ExtraBytesStruct

    start = RECORD_LENGTHS[header.point_format]
    vlrs = (vlr for vlr in header.vlrs + header.evlrs if vlr.key == EXTRA_BYTES_VLR)
    for block in (read_vlr_data(source, vlr) for vlr in vlrs):
        for stop in range(DESCRIPTOR.size, len(block) + 1, DESCRIPTOR.size):
            data = block[stop - DESCRIPTOR.size : stop]
            parsed = ExtraBytesStruct.from_buffer_copy(data)
            if parsed.data_type > _MAX_DATA_TYPE or start + parsed.dtype().itemsize > header.record_length:
                return
            name = parsed.name.decode(errors="replace").strip()
            scaling = (None, None) if parsed.data_type == UNTYPED else (parsed.scale, parsed.offset)
            yield ExtraBytesDescriptor(data, name, start, parsed.dtype(), *scaling)
            start += parsed.dtype().itemsize

"""Build binary records, as (points, length) bytes, from byte ranges of input records and new values."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from lcpseg.chunks import Bytes
from lcpseg.io.output import OutputField


class ByteRange(NamedTuple):
    start: int | None  # in the input record; None for zeros
    size: int


def view_field(records: Bytes, start: int, dtype: np.dtype | str) -> np.ndarray:
    """Return a writable view of the value of type `dtype` at byte `start` of each record."""
    return records[:, start : start + np.dtype(dtype).itemsize].view(dtype)[:, 0]


class RecordBuffer:
    """Memory for one batch of records at a time, reused because page faults are slow."""

    def __init__(self, record_length: int) -> None:
        self._records = np.zeros((0, record_length), np.uint8)

    def reserve(self, count: int) -> Bytes:
        if count > len(self._records):
            self._records = np.zeros((count, self._records.shape[1]), np.uint8)
        return self._records[:count]


class RecordPacker:
    """Concatenates `segments` into an output record. The input records have `input_length` bytes."""

    def __init__(self, segments: Iterable[ByteRange | OutputField], input_length: int) -> None:
        self.length = 0
        self._copies: list[tuple[int, int, int]] = []  # output offset, input offset, size
        self._fields: list[tuple[int, OutputField]] = []  # with their output offsets
        for segment in segments:
            if isinstance(segment, OutputField):
                self._fields.append((self.length, segment))
            elif segment.start is not None and segment.size:
                self._add_copy(segment.start, segment.size)
            self.length += segment.dtype.itemsize if isinstance(segment, OutputField) else segment.size
        self._in_place = self.length == input_length and all(new == old for new, old, _ in self._copies)
        self._buffer = RecordBuffer(self.length)

    def pack(self, records: Bytes, values: Mapping[str, np.ndarray]) -> Bytes:
        """Return the output records, valid until the next call. If no byte moves, `records` is modified."""
        packed = records
        if not self._in_place:
            packed = self._buffer.reserve(len(records))
            for offset, start, size in self._copies:
                view_field(packed, offset, f"V{size}")[:] = view_field(records, start, f"V{size}")
        for offset, field in self._fields:
            view_field(packed, offset, field.dtype)[:] = field.encode(values[field.name])
        return packed

    def _add_copy(self, start: int, size: int) -> None:
        """Extend the previous copy if it is contiguous with `start`, since each copy is a pass."""
        last_offset, last_start, last_size = self._copies[-1] if self._copies else (-1, -1, 0)
        if (last_offset + last_size, last_start + last_size) == (self.length, start):
            self._copies[-1] = last_offset, last_start, last_size + size
        else:
            self._copies.append((self.length, start, size))

"""Copy the sections around the points of a LAS file, and update its pointers as their sizes change."""

from collections.abc import Mapping
from typing import BinaryIO

from lcpseg.errors import OutputError
from lcpseg.io.las import header as fields
from lcpseg.io.las.chunk_table import SPECIAL_EVLRS, LazCompression
from lcpseg.io.las.header import LASZIP_VLR, LasHeader, Vlr, VlrKey
from lcpseg.io.source import Source


class LasMetadata:
    """The header, VLRs, EVLRs and waveforms of one output.

    `block` is the new header, without its sizes and pointers. Each key of `changes` ends up with exactly
    one VLR that holds its data, at the position of the first old one, or with none for None.
    """

    def __init__(
        self,
        source: Source,
        header: LasHeader,
        compression: LazCompression | None,
        block: bytearray,
        changes: Mapping[VlrKey, bytes | None],
    ) -> None:
        self._source = source
        self._header = header
        self._dropped_evlrs = [evlr for evlr in header.evlrs if evlr.key in changes]
        self._points_stop = header.points_start + header.point_count * header.record_length
        if compression is not None:
            self._points_stop = compression.tail_start
        self._tail_shift = 0
        self._vlr_shifts: dict[Vlr, int] = {}
        self._laszip_data_start: int | None = None
        self._preamble = bytearray(block)
        count = self._add_vlrs(changes)
        old_stop = header.vlrs[-1].stop if header.vlrs else header[fields.HEADER_SIZE]
        self._preamble += header.preamble[old_stop:]
        if len(block) > 0xFFFF or len(self._preamble) > fields.MAX_PREAMBLE_BYTES or count > fields.MAX_VLRS:
            raise OutputError(
                f"{source.path}: its header would exceed the size limits; remove some of its VLRs"
            )
        fields.HEADER_SIZE.write(self._preamble, len(block))
        fields.VLR_COUNT.write(self._preamble, count)
        fields.POINTS_START.write(self._preamble, len(self._preamble))

    def write_preamble(self, output: BinaryIO) -> None:
        output.write(self._preamble)

    def write_tail(self, output: BinaryIO) -> None:
        """Append the sections after the points to `output`, then rewrite the header with new pointers."""
        self._tail_shift = output.tell() - self._points_stop
        starts = [self._points_stop, *(evlr.stop for evlr in self._dropped_evlrs)]
        stops = [*(evlr.start for evlr in self._dropped_evlrs), self._source.size]
        for start, stop in zip(starts, stops, strict=True):
            output.writelines(self._source.read_blocks(start, stop))
        self._update_pointers()
        output.seek(0)
        self.write_preamble(output)

    def map_offset(self, position: int) -> int:
        """Return the output offset of the input byte at `position`, which is in a VLR or the tail."""
        if position < self._points_stop:
            shifts = (shift for vlr, shift in self._vlr_shifts.items() if vlr.start <= position < vlr.stop)
            return position + next(shifts, 0)
        dropped_bytes = sum(evlr.stop - evlr.start for evlr in self._dropped_evlrs if evlr.stop <= position)
        return position + self._tail_shift - dropped_bytes

    def _add_vlrs(self, changes: Mapping[VlrKey, bytes | None]) -> int:
        """Append the VLRs with `changes` applied, and return their count."""
        pending_vlrs = {key: data for key, data in changes.items() if data is not None}
        count = len(pending_vlrs)
        for vlr in self._header.vlrs:
            if vlr.key not in changes:
                self._vlr_shifts[vlr] = len(self._preamble) - vlr.start
                self._append_vlr(vlr.key, self._header.preamble[vlr.start : vlr.stop])
                count += 1
            elif vlr.key in pending_vlrs:
                self._append_vlr(vlr.key, _encode_vlr(vlr.key, pending_vlrs.pop(vlr.key)))
        for key, data in pending_vlrs.items():
            self._append_vlr(key, _encode_vlr(key, data))
        return count

    def _append_vlr(self, key: VlrKey, vlr: bytes) -> None:
        if key == LASZIP_VLR and self._laszip_data_start is None:
            self._laszip_data_start = len(self._preamble) + fields.VLR_HEADER.size
        self._preamble += vlr

    def _update_pointers(self) -> None:
        header, preamble = self._header, self._preamble
        starts = [evlr.start for evlr in header.evlrs]
        if header.waveforms_start is not None:
            fields.WAVEFORMS_START.write(preamble, self.map_offset(header.waveforms_start))
            if header[fields.VERSION] < fields.VERSION.read(preamble):
                starts = [header.waveforms_start]  # LAS 1.4 counts the waveforms among the EVLRs
        if starts:
            count = len(starts) - len(self._dropped_evlrs)
            fields.EVLR_COUNT.write(preamble, count)
            fields.EVLRS_START.write(preamble, self.map_offset(starts[0]) if count else 0)
        if self._laszip_data_start is not None and fields.POINT_FORMAT.read(preamble) & fields.COMPRESSED_BIT:
            pointer = SPECIAL_EVLRS._replace(position=self._laszip_data_start + SPECIAL_EVLRS.position)
            count, start = pointer.read(preamble)
            if count > 0 and self._points_stop <= start < self._source.size:
                pointer.write(preamble, count, self.map_offset(start))


def _encode_vlr(key: VlrKey, data: bytes) -> bytes:
    return fields.VLR_HEADER.pack(*key, len(data)) + data

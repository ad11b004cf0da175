"""Write the labelled copy of a LAS or LAZ file.

laspy's writer is not used: a chunked copy with it fails on 4 of the 23 valid sample files (LAS 1.0 and
COPC among them), alters the VLRs of 5, drops EVLRs and waveforms, and recompresses every LAZ layer.
"""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

from lcpseg.chunks import Bytes, get_chunk_size
from lcpseg.io.las import codec, layers
from lcpseg.io.las import header as fields
from lcpseg.io.las.chunk_table import CHUNK_SIZE, SPECIAL_EVLRS, LazChunk, LazCompression, build_laszip_vlr
from lcpseg.io.las.copc import HIERARCHY_VLR, INFO_VLR, CopcIndex
from lcpseg.io.las.crs import read_crs
from lcpseg.io.las.header import FIRST_EXTENDED_FORMAT, LASZIP_VLR, PROVENANCE_VLR, LasHeader, VlrKey
from lcpseg.io.las.layout import RecordLayout
from lcpseg.io.las.metadata import LasMetadata
from lcpseg.io.las.records import EXTRA_BYTES_VLR
from lcpseg.io.las.wkt import upgrade_crs
from lcpseg.io.output import CLASS_NAME, OutputPlan
from lcpseg.io.packing import RecordBuffer
from lcpseg.io.source import Source
from lcpseg.io.writer import ColumnCursor


class LasWriter:
    """Writes `source` with `plan` applied, as LAZ if `compress`. Raises OutputError if it cannot."""

    def __init__(
        self,
        source: Source,
        header: LasHeader,
        compression: LazCompression | None,
        plan: OutputPlan,
        compress: bool,
    ) -> None:
        self._source, self._header = source, header
        self._layout = layout = RecordLayout(source, header, plan)
        self._table = compression.chunks if compression and compress else None  # None for new chunks
        # If true, `write` takes batches of coder contexts, and replaces only the classification layer.
        self.splices = (
            self._table is not None
            and layout.changes_only_classes
            and layout.point_format >= FIRST_EXTENDED_FORMAT
        )
        if layout.point_format in codec.LASZIP_ONLY_FORMATS and not self.splices:
            self._table = None
        self._vlr_data = self._build_laszip_data(compression) if compress else None

        block = bytearray(header.preamble[: header[fields.HEADER_SIZE]])
        changes: dict[VlrKey, bytes | None] = {}
        if plan.upgrade:
            fields.upgrade_header(block, header)
            changes |= upgrade_crs(block, read_crs(source, header))
        if layout.descriptors is not None:
            changes[EXTRA_BYTES_VLR] = layout.descriptors
        if plan.provenance:
            changes[PROVENANCE_VLR] = plan.encode_provenance()
        if self._vlr_data != (compression.vlr_data if compression else None):
            changes[LASZIP_VLR] = self._vlr_data
        if self._table is None and (compress or compression):
            changes |= dict.fromkeys((INFO_VLR, HIERARCHY_VLR))  # valid only for the old chunks
        fields.POINT_FORMAT.write(block, layout.point_format | (fields.COMPRESSED_BIT if compress else 0))
        fields.RECORD_LENGTH.write(block, layout.length)
        self._metadata = LasMetadata(source, header, compression, block, changes)

    def write(
        self, batches: Iterable[Bytes], copc_index: CopcIndex | None, output: BinaryIO, cursor: ColumnCursor
    ) -> Iterator[int]:
        self._metadata.write_preamble(output)
        if self._vlr_data is None:
            batch_size = get_chunk_size(self._layout.length)
            for batch in batches:
                for start in range(0, len(batch), batch_size):
                    records = batch[start : start + batch_size]
                    output.write(self._layout.pack(records, cursor.read_batch(len(records))).data)
                    yield len(records)
            self._metadata.write_tail(output)
            return

        writer = codec.ChunkWriter(output, self._vlr_data)
        if self.splices:
            yield from self._splice_chunks(writer, batches, cursor)
        else:
            yield from self._compress_records(writer, self._vlr_data, batches, cursor)
        writer.finish()
        self._metadata.write_tail(output)
        if copc_index is not None and self._table is not None:
            copc_index.update_pointers(output, writer.chunks, self._metadata.map_offset)

    def _build_laszip_data(self, compression: LazCompression | None) -> bytes:
        layout, header = self._layout, self._header
        has_same_layout = (layout.point_format, layout.length) == (header.point_format, header.record_length)
        if compression and self._table is not None and has_same_layout:
            return compression.vlr_data
        data = bytearray(build_laszip_vlr(layout.point_format, layout.length))
        if compression and SPECIAL_EVLRS.read(compression.vlr_data)[0] > 0:
            SPECIAL_EVLRS.write(data, *SPECIAL_EVLRS.read(compression.vlr_data))
        if compression and self._table is not None:
            CHUNK_SIZE.write(data, CHUNK_SIZE.read(compression.vlr_data))
        return bytes(data)

    def _splice_chunks(
        self, writer: codec.ChunkWriter, contexts: Iterable[Bytes], cursor: ColumnCursor
    ) -> Iterator[int]:
        layout = layers.ChunkLayout(self._header.point_format, self._header.record_length)
        vlr_data = build_laszip_vlr(layers.PROXY_FORMAT, layers.PROXY_LENGTH)
        buffer = RecordBuffer(layers.PROXY_LENGTH)
        batches = codec.read_compressed_batches(self._source, self._header, self._table or [])
        for (chunks, data), context in zip(batches, contexts, strict=True):
            proxies = buffer.reserve(len(context))
            layers.fill_proxy_records(proxies, context, cursor.read_batch(len(context))[CLASS_NAME])
            counts = [chunk.point_count for chunk in chunks]
            compressed_chunks = codec.compress_chunks(proxies, counts, layers.PROXY_FORMAT, vlr_data)
            for point_count, original, proxy in zip(counts, data, compressed_chunks, strict=True):
                writer.write_chunk(point_count, layout.splice(original, proxy))
            yield len(context)

    def _compress_records(
        self, writer: codec.ChunkWriter, vlr_data: bytes, batches: Iterable[Bytes], cursor: ColumnCursor
    ) -> Iterator[int]:
        layout, table = self._layout, self._table
        if table is None:
            count, size = self._header.point_count, CHUNK_SIZE.read(vlr_data)
            table = [LazChunk(min(size, count - start), 0, 0) for start in range(0, count, size)]
        groups = [
            [chunk.point_count for chunk in group] for group in codec.group_chunks(table, layout.length)
        ]
        for counts, records in zip(groups, codec.rebatch_records(batches, map(sum, groups)), strict=True):
            output_records = layout.pack(records, cursor.read_batch(len(records)))
            compressed_chunks = codec.compress_chunks(output_records, counts, layout.point_format, vlr_data)
            for point_count, data in zip(counts, compressed_chunks, strict=True):
                writer.write_chunk(point_count, data)
            yield len(records)

"""A LAS or LAZ file as a Scan."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np

from lcpseg.chunks import Bytes, PointChunk
from lcpseg.errors import OutputError
from lcpseg.io.crs import CrsKey, Units
from lcpseg.io.fields import FieldNames
from lcpseg.io.las import codec, layers
from lcpseg.io.las.chunk_table import read_compression
from lcpseg.io.las.copc import INFO_VLR, CopcIndex, read_copc_index
from lcpseg.io.las.crs import LasCrs, read_crs
from lcpseg.io.las.header import FIRST_EXTENDED_FORMAT, PROVENANCE_VLR, VERSION, read_header, read_vlr_data
from lcpseg.io.las.records import LasDimension, decode_points, read_dimensions
from lcpseg.io.las.validation import sample_points, validate_last_chunk, validate_point_count
from lcpseg.io.las.writer import LasWriter
from lcpseg.io.output import LAS_SUFFIXES, OutputPlan
from lcpseg.io.scan import Scan
from lcpseg.io.writer import ScanWriter, decode_provenance
from lcpseg.read_options import ReadOptions


class LasScan(Scan):
    suffixes = LAS_SUFFIXES

    def __init__(self, path: Path, options: ReadOptions | None = None) -> None:
        super().__init__(path, options)
        source = self._source
        with source.open() as stream:
            self._header = header = read_header(source, stream)
            self._compression = read_compression(source, stream, header) if header.compressed else None
            if self._compression is None:
                validate_point_count(source, stream, header)
        self.point_count = header.point_count
        self._is_layered = header.compressed and header.point_format >= FIRST_EXTENDED_FORMAT
        # By batch, after a complete read: the coder context if the file is layered, else whole records.
        self._cache: list[Bytes] | None = None
        self._count_validated = False

    @property
    def kept_bytes(self) -> int:
        return sum(batch.nbytes for batch in self._cache or ())

    @property
    def format_name(self) -> str:
        kind = "COPC" if self.is_copc else "LAZ" if self._header.compressed else "LAS"
        major, minor = self._header[VERSION]
        return f"{kind} {major}.{minor}, point format {self._header.point_format}"

    @property
    def is_copc(self) -> bool:
        """A tool that rewrote a COPC file in fixed-size chunks may have left a stale VLR."""
        is_variable = self._compression is not None and self._compression.is_variable
        return self._is_layered and is_variable and self._header.find_vlr(INFO_VLR) is not None

    @cached_property
    def declared_crs(self) -> LasCrs:
        return read_crs(self._source, self._header)

    def read_provenance(self) -> Mapping[str, Any]:
        return decode_provenance(read_vlr_data(self._source, self._header.find_vlr(PROVENANCE_VLR)))

    def get_max_code(self, destination: Path, plan: OutputPlan) -> int:
        is_legacy = self._header.point_format < FIRST_EXTENDED_FORMAT and not plan.upgrade
        return (
            31 if is_legacy and plan.label.role == "class" and not self._is_conversion(destination) else 255
        )

    @cached_property
    def _dimensions(self) -> list[LasDimension]:
        return list(read_dimensions(self._source, self._header))

    @cached_property
    def _copc_index(self) -> CopcIndex | None:
        chunks = self._compression.chunks if self._compression else None
        return read_copc_index(self._source, self._header, chunks or [])

    def _read_field_names(self) -> FieldNames:
        names = tuple(dimension.name for dimension in self._dimensions)
        return FieldNames(names, names.index("classification"))

    def _read_units(self) -> Units:
        return self.declared_crs.units

    def _read_crs_key(self) -> CrsKey:
        return self.declared_crs.key

    def _read_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self._header.bounds, sample_points(self._source, self._header, self._compression)

    def _read_chunks(self, fields: Mapping[str, int]) -> Iterator[PointChunk]:
        header = self._header
        dimensions = {name: self._dimensions[index] for name, index in fields.items()}
        size = header.point_count * (layers.CONTEXT_BYTES if self._is_layered else header.record_length)
        should_cache = header.compressed and self._cache is None and size <= self.options.keep_bytes
        layer_mask = reduce(or_, (item.layers for item in dimensions.values()), codec.POINT_LAYERS)
        cache = []
        for records in self._read_records(layer_mask):
            if should_cache:
                cache.append(layers.extract_context(records) if self._is_layered else records.copy())
            values = {
                name: item.read_values(records, header.point_format) for name, item in dimensions.items()
            }
            yield replace(decode_points(records, header), fields=values)
        if should_cache:
            self._cache = cache

    def _create_copy_writer(self, destination: Path, plan: OutputPlan) -> ScanWriter:
        code, max_code = max(plan.codes, default=0), self.get_max_code(destination, plan)
        if code > max_code:
            raise OutputError(
                f"{self.path}: point format {self._header.point_format} cannot hold class {code}; "
                f"add --upgrade to write LAS 1.4, or --map it to a code up to {max_code}"
            )
        compress, copc_index = destination.suffix.lower() == ".laz", None
        if compress and self.is_copc and (copc_index := self._copc_index) is None:
            raise OutputError(f"{self.path}: its COPC index is corrupt; write a .las file, which needs none")
        writer = LasWriter(self._source, self._header, self._compression, plan, compress)
        return partial(writer.write, self._read_for_writer(writer.splices), copc_index)

    def _read_for_writer(self, context_only: bool) -> Iterator[Bytes]:
        """Yield batches of coder contexts or whole records. Releases the cache on the first iteration."""
        cache, self._cache = self._cache, None
        if cache and context_only == self._is_layered:
            yield from cache
        elif context_only:
            yield from map(layers.extract_context, self._read_records(codec.CONTEXT_LAYERS))
        else:
            del cache
            yield from self._read_records(codec.ALL_LAYERS)

    def _read_records(self, layer_mask: int) -> Iterator[Bytes]:
        if self._compression and not self._count_validated:
            validate_last_chunk(self._source, self._header, self._compression)
            self._count_validated = True
        return codec.read_records(self._source, self._header, self._compression, layer_mask)

"""The octree index of a COPC file, which holds the position and size of every chunk."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

from lcpseg.io.las.chunk_table import LazChunk
from lcpseg.io.las.header import BinaryField, LasHeader, read_vlr_data
from lcpseg.io.source import Source

INFO_VLR = (b"copc", 1)
HIERARCHY_VLR = (b"copc", 1000)

_ROOT_PAGE = BinaryField(40, "<2Q")  # start and size, in the info VLR
_KEY_SIZE = 16
_ENTRY = struct.Struct(f"<{_KEY_SIZE}xQii")  # octree key, start, size, points
_CHILD_PAGE = -1  # a sentinel point count


@dataclass(frozen=True)
class CopcIndex:
    """Each pointer is keyed by its own position in the file."""

    page_pointers: dict[int, int]  # to the start of a page
    chunk_pointers: dict[int, int]  # to an index among the non-empty chunks

    def update_pointers(
        self, output: BinaryIO, chunks: Sequence[LazChunk], map_offset: Callable[[int], int]
    ) -> None:
        """Point the index in `output` at the new `chunks`. `map_offset` converts input offsets."""
        for position, page_start in self.page_pointers.items():
            output.seek(map_offset(position))
            output.write(struct.pack("<Q", map_offset(page_start)))
        for position, chunk_index in self.chunk_pointers.items():
            output.seek(map_offset(position))
            output.write(struct.pack("<Qi", chunks[chunk_index].start, chunks[chunk_index].size))


def read_copc_index(source: Source, header: LasHeader, chunks: Sequence[LazChunk]) -> CopcIndex | None:
    """Return None if the index is missing or does not describe `chunks`."""
    info, hierarchy = header.find_vlr(INFO_VLR), header.find_vlr(HIERARCHY_VLR)
    if info is None or hierarchy is None or info.stop - info.data_start < _ROOT_PAGE.position + 16:
        return None
    root_start, root_size = _ROOT_PAGE.read(read_vlr_data(source, info))
    pages = read_vlr_data(source, hierarchy)

    chunk_indices = {
        chunk.start: chunk_index for chunk_index, chunk in enumerate(c for c in chunks if c.point_count)
    }
    index = CopcIndex({info.data_start + _ROOT_PAGE.position: root_start}, {})
    pending_pages, remaining_bytes = [(root_start, root_size)], len(pages)
    while pending_pages:
        page_start, page_size = pending_pages.pop()
        remaining_bytes -= page_size  # becomes negative if the pages form a cycle
        page_offset = page_start - hierarchy.data_start
        if (
            remaining_bytes < 0
            or page_size % _ENTRY.size
            or not 0 <= page_offset <= page_offset + page_size <= len(pages)
        ):
            return None
        entries = _ENTRY.iter_unpack(pages[page_offset : page_offset + page_size])
        for entry_index, (start, size, point_count) in enumerate(entries):
            position = page_start + entry_index * _ENTRY.size + _KEY_SIZE
            if point_count == _CHILD_PAGE:
                index.page_pointers[position] = start
                pending_pages.append((start, size))
            elif point_count > 0:
                if start not in chunk_indices:
                    return None
                index.chunk_pointers[position] = chunk_indices[start]
    return index

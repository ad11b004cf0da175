"""A key-value store of arrays, in memory up to a budget and on disk beyond it."""

import math
import tempfile
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from lcpseg.errors import OutputError

Arrays = tuple[np.ndarray, ...]  # columns of equal length
ARRAY_OVERHEAD_BYTES = 200  # Python's memory for an array, excluding its data
EXTENT_ROWS = 500_000  # entries are concatenated on disk up to about this many rows


class FileExtent(NamedTuple):
    offset: int
    capacity: int  # bytes
    layout: list[tuple[tuple[int, ...], np.dtype]]  # the shape and dtype of each consecutive array


class SpillStore:
    """Thread-safe. The temporary file in `directory` is anonymous, so it is removed even after SIGKILL."""

    def __init__(self, budget_bytes: int, directory: Path | None = None) -> None:
        self._budget_bytes, self._directory = budget_bytes, directory
        self._in_memory: dict[Hashable, list[Arrays]] = defaultdict(list)
        self._spilled: dict[Hashable, list[FileExtent]] = defaultdict(list)
        self._free_offsets: dict[int, list[int]] = defaultdict(list)  # by capacity
        self._file_size = self._memory_bytes = 0
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None

    def append(self, key: Hashable, *arrays: np.ndarray) -> None:
        # A view would keep the whole of its base alive.
        entry = tuple(a if a.flags.owndata and a.flags.c_contiguous else a.copy() for a in arrays)
        with self._lock:
            self._in_memory[key].append(entry)
            self._memory_bytes += _count_bytes(entry)
            if self._memory_bytes > self._budget_bytes:
                self._spill()

    def get(self, key: Hashable) -> Iterator[Arrays]:
        """Yield the rows of `key` in insertion order. Spilling may have merged consecutive entries."""
        with self._lock:
            extents, entries = list(self._spilled.get(key, ())), list(self._in_memory.get(key, ()))
        yield from map(self._read_extent, extents)
        yield from entries

    def pop(self, key: Hashable) -> Arrays:
        """Remove and return the concatenated rows of `key`; an empty tuple if it has none."""
        arrays = concatenate_entries(self.get(key))
        self.delete(key)
        return arrays

    def delete(self, key: Hashable) -> None:
        with self._lock:
            for extent in self._spilled.pop(key, ()):
                self._free_offsets[extent.capacity].append(extent.offset)
            self._memory_bytes -= sum(map(_count_bytes, self._in_memory.pop(key, ())))

    def close(self) -> None:
        self._in_memory.clear()
        if self._file:
            with suppress(OSError):  # data that a full disk left unflushed is not needed
                self._file.close()

    def _spill(self) -> None:
        with self._open_file() as file:
            while self._in_memory:
                key, entries = self._in_memory.popitem()
                for batch in batch_entries(entries, EXTENT_ROWS):
                    row_count = sum(len(entry[0]) for entry in batch)
                    layout = [((row_count, *array.shape[1:]), array.dtype) for array in batch[0]]
                    arrays = [array for column in zip(*batch, strict=True) for array in column if array.size]
                    offset, capacity = self._allocate(sum(array.nbytes for array in arrays))
                    self._spilled[key].append(FileExtent(offset, capacity, layout))
                    file.seek(offset)
                    file.writelines(array.data for array in arrays)
        self._memory_bytes = 0

    def _allocate(self, size: int) -> tuple[int, int]:
        """Return an offset and a capacity. `size` is rounded up to few values, so extents get reused."""
        granularity = 1 << max(0, size.bit_length() - 3)
        capacity = -(-size // granularity) * granularity
        if self._free_offsets[capacity]:
            return self._free_offsets[capacity].pop(), capacity
        self._file_size += capacity
        return self._file_size - capacity, capacity

    def _read_extent(self, extent: FileExtent) -> Arrays:
        with self._lock, self._open_file() as file:
            file.seek(extent.offset)
            return tuple(
                np.frombuffer(bytearray(file.read(dtype.itemsize * math.prod(shape))), dtype).reshape(shape)
                for shape, dtype in extent.layout
            )

    @contextmanager
    def _open_file(self) -> Iterator[IO[bytes]]:
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
            yield self._file
        except OSError as error:
            cause = f"cannot store temporary data ({error.strerror}); choose another --temp-dir"
            raise OutputError(f"{self._directory or tempfile.gettempdir()}: {cause}") from error


def _count_bytes(entry: Arrays) -> int:
    return sum(array.nbytes + ARRAY_OVERHEAD_BYTES for array in entry)


def batch_entries(entries: Iterable[Arrays], min_rows: int) -> Iterator[list[Arrays]]:
    """Group consecutive `entries`. Every batch but the last has at least `min_rows` rows."""
    batch, row_count = [], 0
    for entry in entries:
        batch.append(entry)
        row_count += len(entry[0])
        if row_count >= min_rows:
            yield batch
            batch, row_count = [], 0
    if batch:
        yield batch


def concatenate_entries(entries: Iterable[Arrays]) -> Arrays:
    return tuple(map(np.concatenate, zip(*entries, strict=True)))

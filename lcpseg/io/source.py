"""The input file: bounds-checked reads, and errors that name its path."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from lcpseg.errors import ScanError

MAX_POINTS = 4_000_000_000

_COPY_BYTES = 4 << 20


class Source:
    """A regular, non-empty file that must not change between the read and the write."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._translate_os_errors():
            file_stat = path.stat()
        if not stat.S_ISREG(file_stat.st_mode):
            raise self.make_error("is not a regular file", "specify a scan file")
        if file_stat.st_size == 0:
            raise self.make_data_error("is empty")
        self.size = file_stat.st_size
        self._modified = file_stat.st_mtime_ns

    def make_error(self, cause: str, remedy: str) -> ScanError:
        return ScanError(f"{self.path}: {cause}; {remedy}")

    def make_data_error(self, cause: str) -> ScanError:
        return self.make_error(cause, "copy or export the scan again")

    def validate_point_count(self, point_count: int) -> None:
        if point_count > MAX_POINTS:
            raise self.make_error(f"claims or holds over {MAX_POINTS:,} points", "split it into tiles")

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        with self._translate_os_errors(), self.path.open("rb") as stream:
            file_stat = os.fstat(stream.fileno())
            if (file_stat.st_size, file_stat.st_mtime_ns) != (self.size, self._modified):
                raise self.make_error("changed while it was in use", "run again once it is complete")
            yield stream

    def read(self, stream: BinaryIO, start: int, size: int, section: str) -> bytes:
        """Return `size` bytes from `start`, checking the range before allocating. Errors name `section`."""
        if 0 <= start <= start + size <= self.size:
            stream.seek(start)
            data = stream.read(size)
            if len(data) == size:
                return data
        raise self.make_data_error(f"is truncated or corrupt in its {section}")

    def read_records(
        self, start: int, count: int, length: int, batch_size: int
    ) -> Iterator[NDArray[np.uint8]]:
        """Yield `count` records from `start` as (up to `batch_size`, `length`) bytes, in a reused buffer."""
        buffer = np.empty((min(batch_size, count), length), np.uint8)
        with self.open() as stream:
            stream.seek(start)
            for batch_start in range(0, count, batch_size):
                batch = buffer[: count - batch_start]
                if stream.readinto(batch.data) != batch.size:
                    raise self.make_data_error("is truncated in its points")
                yield batch

    def read_blocks(self, start: int, stop: int) -> Iterator[bytes]:
        with self.open() as stream:
            for position in range(start, stop, _COPY_BYTES):
                yield self.read(stream, position, min(_COPY_BYTES, stop - position), "data")

    @contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise self.make_error("does not exist", "check the path") from error
        except OSError as error:
            cause = f"cannot be read ({error.strerror or error})"
            raise self.make_error(cause, "check the path and its permissions") from error

"""Identify a file by its content, whatever its path, without always reading all of it."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from lcpseg.io.source import Source

SAMPLE_BYTES = 16 << 10
_MILLISECOND, _TIME_RESOLUTION = 1_000_000, 100  # nanoseconds; NTFS stores nothing finer


def compute_sample_digest(path: Path) -> str:
    """Hash the size of `path`, and SAMPLE_BYTES from each of its start, middle and end."""
    source = Source(path)
    digest, size = hashlib.sha256(str(source.size).encode()), min(source.size, SAMPLE_BYTES)
    with source.open() as stream:
        for start in sorted({0, (source.size - size) // 2, source.size - size}):
            digest.update(source.read(stream, start, size, "data"))
    return digest.hexdigest()[:16]


def compute_full_digest(path: Path) -> str:
    with Source(path).open() as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def stamp_mtime(output: Path, input_stat: os.stat_result) -> None:
    """Store a hash of `input_stat` in the sub-millisecond digits of `output`'s mtime.

    The provenance record cannot hold it, since equal inputs must give equal bytes. If a copy or a coarse
    file system loses those digits, a rerun hashes the whole input.
    """
    with suppress(OSError):
        stat = output.stat()
        os.utime(output, ns=(stat.st_atime_ns, _encode_mtime(stat.st_mtime_ns, input_stat)))


def is_input_unmodified(source: Path, output: Path) -> bool:
    """Return True only if `source` has not been written, replaced or moved since `output` was stamped."""
    try:
        mtime, stat = output.stat().st_mtime_ns, source.stat()
    except OSError:
        return False
    return max(stat.st_mtime_ns, stat.st_ctime_ns) < mtime == _encode_mtime(mtime, stat)


def _encode_mtime(mtime: int, input_stat: os.stat_result) -> int:
    state = f"{input_stat.st_size} {input_stat.st_mtime_ns} {input_stat.st_ctime_ns}"
    digest = int.from_bytes(hashlib.sha256(state.encode()).digest())
    fraction = 1 + digest % (_MILLISECOND // _TIME_RESOLUTION - 1)
    return mtime // _MILLISECOND * _MILLISECOND + fraction * _TIME_RESOLUTION

"""Normalise path arguments, and write files atomically."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lcpseg.errors import OutputError

Paths = str | Path | Iterable[str | Path]


def to_paths(paths: Paths) -> list[Path]:
    return list(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths))


@contextmanager
def atomic_output(destination: Path, primary_output: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `destination` if the block succeeds.

    A sidecar passes its scan as `primary_output`, so that `clear_partial_outputs` covers both.
    """
    temporary_path = _get_temporary_directory(primary_output or destination) / secrets.token_hex(8)
    try:
        try:
            temporary_path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary_path
            temporary_path.replace(destination)
        finally:
            with suppress(OSError):  # another process may be using the directory
                temporary_path.unlink(missing_ok=True)
                temporary_path.parent.rmdir()
    except OSError as error:
        raise OutputError(f"{destination}: cannot be written ({error.strerror or error})") from error


def clear_partial_outputs(destination: Path) -> None:
    """Remove temporary files of `destination` left by a killed process. A live writer fails at its rename."""
    shutil.rmtree(_get_temporary_directory(destination), ignore_errors=True)


def _get_temporary_directory(destination: Path) -> Path:
    """The name is a hash of `destination`, so a later run finds it without listing the parent directory."""
    digest = hashlib.sha256(os.fsencode(destination.name)).hexdigest()[:16]
    return destination.with_name(f".lcpseg-{digest}.partial")


def validate_output_path(destination: Path, overwrite: bool) -> None:
    if destination.is_dir():
        raise OutputError(f"{destination}: is a directory; give the name of a file")
    if destination.exists() and not overwrite:
        raise OutputError(f"{destination}: already exists; pass --overwrite to replace it")

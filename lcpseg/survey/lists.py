"""Read a list of paths, as `find`, a shell, an editor or a file manager writes one."""

import codecs
import os
import sys
from pathlib import Path
from typing import BinaryIO

from lcpseg.errors import SettingsError


def read_path_list(stream: BinaryIO) -> list[Path]:
    """Return the paths in `stream`: separated by NUL, as from `find -print0`, or else one per line."""
    data = stream.read()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as Windows PowerShell redirects
        data = data.decode("utf-16", errors="replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    # Reject scans and UTF-16 with no BOM: splitting those at NUL would yield the directories `/` and `.`.
    if bytes(4) in data or data.count(0) > len(data) / 3 + 2:
        raise SettingsError("--files-from is not a list of paths; give UTF-8 text with one path a line")
    entries = data.split(b"\0") if b"\0" in data else data.splitlines()
    # `os.fsdecode` would raise on Windows for a list in an old code page.
    names = (_strip_quotes(entry.decode(sys.getfilesystemencoding(), "surrogateescape")) for entry in entries)
    return [Path(name) for name in names if name]


def _strip_quotes(name: str) -> str:
    """Strip the spaces and quotes that "Copy as path" adds to `name`, unless such a file exists."""
    stripped = name.strip().strip('"')
    return name if stripped == name or (stripped and os.path.lexists(name)) else stripped

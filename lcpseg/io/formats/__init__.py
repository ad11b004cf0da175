"""One `Scan` subclass for each format, selected by the file's suffix."""

import re
from pathlib import Path

from lcpseg.io.formats.e57 import E57Scan
from lcpseg.io.formats.las import LasScan
from lcpseg.io.formats.pcd import PcdScan
from lcpseg.io.formats.ply import PlyScan
from lcpseg.io.formats.text import TextScan
from lcpseg.io.las.header import COMPRESSED_BIT, POINT_FORMAT
from lcpseg.io.scan import Scan
from lcpseg.io.source import Source
from lcpseg.read_options import ReadOptions

_SCAN_TYPES: tuple[type[Scan], ...] = (LasScan, PlyScan, TextScan, PcdScan, E57Scan)
_SCAN_TYPE_BY_SUFFIX = {suffix: scan_type for scan_type in _SCAN_TYPES for suffix in scan_type.suffixes}
SCAN_SUFFIXES = frozenset(_SCAN_TYPE_BY_SUFFIX)
SNIFFED_BYTES = 1024
_SIGNATURES = {rb"ply\s": ".ply", rb"ASTM-E57": ".e57", rb"(#.*\n)*(VERSION|FIELDS)\s": ".pcd"}


def detect_suffix(head: bytes) -> str:
    """Return the suffix for an unnamed scan whose first SNIFFED_BYTES are `head`."""
    if head.startswith(b"LASF"):
        compressed = len(head) > POINT_FORMAT.position and POINT_FORMAT.read(head) & COMPRESSED_BIT
        return ".laz" if compressed else ".las"
    return next((suffix for pattern, suffix in _SIGNATURES.items() if re.match(pattern, head)), ".txt")


def open_scan(path: Path, options: ReadOptions | None = None) -> Scan:
    """Read and validate the header of the scan at `path`. No points are read, and no handle stays open."""
    scan_type = _SCAN_TYPE_BY_SUFFIX.get(path.suffix.lower())
    if scan_type is None:
        source = Source(path)  # reports a mistyped directory as missing, not as an unknown format
        raise source.make_error("is not a known kind of scan", f"use one of {' '.join(_SCAN_TYPE_BY_SUFFIX)}")
    return scan_type(path, options)

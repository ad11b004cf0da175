"""Read labels from the sidecar file NAME.labels, one per line, as in Semantic3D."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from lcpseg.chunks import PointChunk
from lcpseg.errors import ScanError

SIDECAR_SUFFIX = ".labels"


def find_sidecar(scan: Path) -> Path | None:
    sidecar = scan.with_suffix(SIDECAR_SUFFIX)
    return sidecar if sidecar.is_file() else None


def attach_labels(
    chunks: Iterable[PointChunk], scan: Path, sidecar: Path
) -> Iterator[tuple[PointChunk, np.ndarray]]:
    """Yield the `chunks` of `scan` with int64 codes from `sidecar`. Raises ScanError if the counts differ."""
    lines, point_count, label_count = filter(str.strip, _read_lines(sidecar)), 0, 0
    for chunk in chunks:
        batch = list(islice(lines, len(chunk)))
        if batch and (codes := _parse_codes(batch, sidecar)).size == len(chunk):
            yield chunk, codes
        point_count, label_count = point_count + len(chunk), label_count + len(batch)
    label_count += sum(1 for _ in lines)
    if label_count != point_count:
        raise ScanError(
            f"{sidecar}: holds {label_count:,} labels for the {point_count:,} points of {scan.name}; "
            "give one label a line for each point"
        )


def _read_lines(sidecar: Path) -> Iterator[str]:
    try:
        with sidecar.open(encoding="utf-8-sig", errors="replace") as stream:
            yield from stream
    except OSError as error:
        raise ScanError(f"{sidecar}: cannot be read ({error.strerror}); check its permissions") from error


def _parse_codes(lines: list[str], sidecar: Path) -> np.ndarray:
    """Parse `lines` as floats, since `numpy.savetxt` writes 2 as 2.000000000000000000e+00."""
    try:
        values = np.loadtxt(lines, comments=None, ndmin=2)
        if values.shape[1] == 1 and ((values == np.rint(values)) & (np.abs(values) < 2.0**63)).all():
            return values[:, 0].astype(np.int64)
    except ValueError:
        pass
    if middle := len(lines) // 2:  # bisect to the first invalid line
        return np.concatenate([_parse_codes(half, sidecar) for half in (lines[:middle], lines[middle:])])
    line_number = next(
        line_number for line_number, line in enumerate(_read_lines(sidecar), 1) if line == lines[0]
    )
    raise ScanError(
        f"{sidecar}: line {line_number} is {lines[0].strip()[:40]!r}; give one whole number a line"
    )

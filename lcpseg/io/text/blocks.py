"""Read text in blocks of whole lines, and find the rows in each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lcpseg.chunks import Bytes
from lcpseg.io.source import Source
from lcpseg.io.text.dialect import COMMENT, NEWLINE, QUOTE, SEPARATOR, SPACE, Dialect

Offsets = NDArray[np.intp]

BLOCK_BYTES = 1 << 20  # small enough to stay in cache
MAX_LINE_BYTES = 1 << 16

_NON_CONTENT_BYTES = bytes((SPACE, SEPARATOR, QUOTE))


@dataclass(frozen=True)
class TextBlock:
    """Whole lines. A row is a line that is neither blank nor a comment; the arrays have one entry per row."""

    raw: bytes
    text: bytes  # canonical, and ending in a newline
    dialect: Dialect
    first_line: int  # in the file, from 1
    lines: Offsets  # in the block, from 0
    starts: Offsets
    stops: Offsets  # before trailing spaces

    def __len__(self) -> int:
        return len(self.lines)

    def select_rows(self, rows: slice | NDArray[np.bool_]) -> Self:
        return replace(self, lines=self.lines[rows], starts=self.starts[rows], stops=self.stops[rows])

    def get_content(self, row: int) -> bytes:
        return self.text[self.starts[row] : self.stops[row]].strip(_NON_CONTENT_BYTES)


def read_blocks(source: Source, start: int, first_line: int, dialect: Dialect) -> Iterator[TextBlock]:
    with source.open() as stream:
        while start < source.size:
            raw = source.read(stream, start, min(BLOCK_BYTES + MAX_LINE_BYTES, source.size - start), "rows")
            if start + len(raw) < source.size:
                raw = raw[: raw.rfind(dialect.newline) + 1 or None]
            text = dialect.canonicalise(raw if raw.endswith(dialect.newline) else raw + dialect.newline)
            codes = np.frombuffer(text, np.uint8)
            line_ends = np.flatnonzero(codes == NEWLINE)
            starts = np.concatenate(([0], line_ends[:-1] + 1))
            longest_index = int((line_ends - starts).argmax())
            validate_line_length(
                source, first_line + longest_index, line_ends[longest_index] - starts[longest_index]
            )
            lines = np.flatnonzero(_find_rows(text, starts))
            stops = skip_bytes(codes, line_ends[lines] - 1, -1, bytes([SPACE])) + 1
            yield TextBlock(raw, text, dialect, first_line, lines, starts[lines], stops)
            start += len(raw)
            first_line += len(line_ends)


def validate_line_length(source: Source, number: int, length: int) -> None:
    if length >= MAX_LINE_BYTES:
        raise source.make_error(
            f"line {number} is over {MAX_LINE_BYTES >> 10} KB long", "write one point per line"
        )


def _find_rows(text: bytes, starts: Offsets) -> NDArray[np.bool_]:
    codes = np.frombuffer(text, np.uint8)
    first_bytes = codes[skip_bytes(codes, starts, 1, _NON_CONTENT_BYTES)]
    is_row = first_bytes != NEWLINE
    comment_candidates = np.flatnonzero((first_bytes == ord("#")) | (first_bytes == ord("/")))
    is_row[comment_candidates] = [
        not COMMENT.match(text, start) for start in starts[comment_candidates].tolist()
    ]
    return is_row


def skip_bytes(codes: Bytes, positions: Offsets, step: int, skipped: bytes) -> Offsets:
    """Advance `positions` by `step` past the bytes in `skipped`. A newline or row content stops each."""
    is_skipped = np.zeros(256, np.bool_)
    is_skipped[list(skipped)] = True
    positions = positions.copy()
    active_indices = np.flatnonzero(is_skipped[codes[positions]])
    while len(active_indices):
        positions[active_indices] += step
        active_indices = active_indices[is_skipped[codes[positions[active_indices]]]]
    return positions

"""Parse the rows of blocks into points."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from lcpseg.chunks import PointChunk, get_chunk_size
from lcpseg.errors import ScanError
from lcpseg.io.fields import AXES, build_chunk
from lcpseg.io.source import Source
from lcpseg.io.text.blocks import TextBlock
from lcpseg.io.text.dialect import SEPARATOR

_INVALID_NUMBER = "lacks a plain number for x, y or z"


@dataclass(frozen=True)
class RowParser:
    """Parses rows of `width` columns."""

    source: Source
    width: int
    columns: dict[str, int]  # by PointChunk attribute
    label_column: int | None  # the column that the class replaces; None to append one

    def parse_chunks(self, blocks: Iterable[TextBlock], fields: Mapping[str, int]) -> Iterator[PointChunk]:
        requested_columns = {*self.columns.values(), *fields.values()}
        arrays: list[np.ndarray] = []
        for block in filter(len, blocks):
            arrays.append(self._parse_block(block, requested_columns))
            if sum(map(len, arrays)) >= get_chunk_size(arrays[0].itemsize):
                yield self._build_chunk(arrays, fields)
                arrays = []
        if arrays:
            yield self._build_chunk(arrays, fields)

    def _build_chunk(self, arrays: list[np.ndarray], fields: Mapping[str, int]) -> PointChunk:
        return build_chunk(
            lambda index: np.concatenate([array[str(index)] for array in arrays]), self.columns, fields
        )

    def _parse_block(self, block: TextBlock, requested: set[int]) -> np.ndarray:
        lines = block.text.decode("ascii").split("\n")[:-1]
        rows = lines if len(lines) == len(block) else [lines[line] for line in block.lines.tolist()]
        for lenient in (False, True):
            values = self._load_rows(block, rows, requested, lenient)
            if values is not None:
                return values
        start, stop = 0, len(rows)
        while stop - start > 1:
            middle = (start + stop) // 2
            is_valid = self._load_rows(block, rows[start:middle], requested, lenient=True) is not None
            start, stop = (middle, stop) if is_valid else (start, middle)
        raise self._make_row_error(block, start)

    def _load_rows(
        self, block: TextBlock, rows: list[str], requested: set[int], lenient: bool
    ) -> np.ndarray | None:
        """Return None if one of `rows` is invalid. `lenient` is slow, and lets non-coordinates be missing."""
        # Unused columns are truncated to a byte rather than omitted, so that numpy counts them in every row.
        dtype = [(str(column), "f8" if column in requested else "S1") for column in range(self.width)]
        optional_columns = requested - {self.columns[axis] for axis in AXES} if lenient else set()
        converters: dict[int | str, Callable[[str], float]] = dict.fromkeys(optional_columns, parse_number)
        delimiter = chr(SEPARATOR) if block.dialect.delimiter else None
        try:
            return np.loadtxt(rows, dtype, comments=None, delimiter=delimiter, converters=converters, ndmin=1)
        except ValueError:
            return None

    def _make_row_error(self, block: TextBlock, row: int) -> ScanError:
        line = block.raw[block.starts[row] : block.stops[row]]
        width = len(block.dialect.split(line))
        cause = (
            f"has {width} columns where {self.width} are expected" if width != self.width else _INVALID_NUMBER
        )
        return make_line_error(self.source, block.first_line + block.lines[row], line, cause)


def make_line_error(source: Source, number: int, line: bytes, fault: str = _INVALID_NUMBER) -> ScanError:
    excerpt = line.strip()[:80].decode(errors="replace")
    return source.make_error(f"line {number} {fault}: {excerpt!r}", "correct or remove that line")


def parse_number(field: str) -> float:
    try:
        return float(field)
    except ValueError:
        return math.nan

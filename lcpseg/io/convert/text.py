"""Convert a scan to delimited text with a header."""

import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from lcpseg.io.convert.converter import (
    BLOCK_ROWS,
    ConversionError,
    Converter,
    deduplicate_names,
    get_name_key,
)
from lcpseg.io.convert.digits import format_numbers
from lcpseg.io.convert.statistics import ConversionStatistics
from lcpseg.io.fields import AXES
from lcpseg.io.output import CLASS_NAME, OutputPlan
from lcpseg.io.reader import Reader
from lcpseg.io.text.dialect import Dialect
from lcpseg.io.text.names import ColumnNames
from lcpseg.io.writer import ColumnCursor

_MAX_COLUMNS = 1900  # of up to 33 bytes each, within the reader's line length limit
_NOT_AN_IDENTIFIER = re.compile(r"[\W\d]|(nan|inf)$", re.IGNORECASE)


class TextConverter(Converter):
    def __init__(self, scan: Reader, statistics: ConversionStatistics, suffix: str, plan: OutputPlan) -> None:
        super().__init__(scan, statistics, plan)
        self._fields = [*self.axes, *self.colours, *self.others]
        if len(self._fields) > _MAX_COLUMNS:
            raise ConversionError(f"it would have over {_MAX_COLUMNS:,} columns; write a .ply file")
        self._separator = "," if suffix == ".csv" else " "
        units = statistics.unit_names
        is_metric = set(units) <= {"", "m"}
        names = [
            f"{axis}({unit})" if unit and not is_metric else axis
            for axis, unit in zip(AXES, units, strict=True)
        ]
        names += (_make_column_name(field.name) for field in self._fields[len(AXES) :])
        self._header = self._separator.join(deduplicate_names(names, _parse_column_name)) + "\n"
        if suffix == ".pts":
            self._header = f"//{self._header}{statistics.point_count}\n"

    def write(self, output: BinaryIO, cursor: ColumnCursor) -> Iterator[int]:
        output.write(self._header.encode())
        separators, newlines = (np.full((BLOCK_ROWS, 1), ord(c), np.uint8) for c in (self._separator, "\n"))
        for count, batch in self.read_batches(cursor):
            columns = [field.read(batch) for field in self._fields]
            for start in range(0, count, BLOCK_ROWS):
                segments = []
                for field, column in zip(self._fields, columns, strict=True):
                    segments += format_numbers(column[start : start + BLOCK_ROWS], field.statistics.decimals)
                    segments.append(separators[: count - start])
                segments[-1] = newlines[: count - start]
                # Stacked as (characters, rows), so that each copy runs along the long axis.
                stacked = np.empty((sum(item.shape[1] for item in segments), len(segments[0])), np.uint8)
                np.concatenate([segment.T for segment in segments], out=stacked)
                output.write(stacked.T.tobytes().translate(None, b"\0"))
            yield count


def _make_column_name(name: str) -> str:
    """Return `name` as one word that no reader parses as a number, and no spreadsheet as a formula."""
    if get_name_key(name) == "classification":
        return CLASS_NAME
    identifier = re.sub(r"\W+", "_", name).rstrip("_") or "field"
    return f"_{identifier}" if _NOT_AN_IDENTIFIER.match(identifier) else identifier


def _parse_column_name(name: str) -> str:
    return ColumnNames.parse(name.encode(), Dialect()).names[0] if name.isascii() else name

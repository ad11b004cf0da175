"""Split the start of a text scan into its preamble (titles, comments, names, a count) and its rows."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass

from lcpseg.io.fields import AXES
from lcpseg.io.source import Source
from lcpseg.io.text.blocks import validate_line_length
from lcpseg.io.text.dialect import COMMENT, DELIMITERS, Dialect, is_number
from lcpseg.io.text.names import ColumnNames

MAX_COUNT_DIGITS = 10

_HEAD_BYTES = 1 << 18
_MAX_PREAMBLE_LINES = 1000
_SAMPLE_ROWS = 200
_BLANK_LINE = re.compile(rb'[\s",;|\x1a]*$')
_COUNT_LINE = re.compile(rb'[\s"]*(\d{1,%d})[\s",;|]*$' % MAX_COUNT_DIGITS)
_TOKEN = re.compile(rb'[^\s",;|]+')
_NUMBER_LIKE = re.compile(rb"[-+]?(\.?\d[\d.']*(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)


@dataclass(frozen=True)
class TextPreamble:
    byte_order_mark: bytes  # or empty
    newline: bytes
    lines: list[bytes]  # with their endings
    sample: list[bytes]  # the first rows
    header: ColumnNames | None
    header_line: int  # an index into `lines`, if there is a header

    @property
    def declared_count(self) -> int | None:
        """The value of the last line that holds only a number, as in a PTS file."""
        return next(
            (int(count[1]) for line in reversed(self.lines) if (count := _COUNT_LINE.match(line))), None
        )

    @property
    def title_indices(self) -> list[int]:
        """The indices of the lines that are not comments, blank or a count."""
        return [index for index, line in enumerate(self.lines) if _has_content(line)]


def read_preamble(source: Source, user_names: Sequence[str]) -> TextPreamble:
    """`user_names` holds the names from `--columns`, if any."""
    with source.open() as stream:
        head = stream.read(_HEAD_BYTES)
    if b"\0" in head:
        line_number = head.count(b"\n", 0, head.index(b"\0")) + 1
        raise source.make_error(
            f"is not plain text: line {line_number} holds a zero byte",
            "save it as UTF-8, or check that the suffix matches the contents",
        )
    byte_order_mark = codecs.BOM_UTF8 if head.startswith(codecs.BOM_UTF8) else b""
    head = head.removeprefix(byte_order_mark)
    if re.match(rb"\s*ncols\s", head, re.IGNORECASE):
        raise source.make_error("is an Esri grid, not a list of points", "export it as rows of x, y and z")
    newline = b"\r" if b"\r" in head and b"\n" not in head else b"\n"
    *lines, last_line = head.split(newline)
    lines = [line + newline for line in lines]
    is_complete = source.size <= _HEAD_BYTES
    validate_line_length(source, len(lines) + 1, len(last_line))
    if is_complete and last_line:
        lines.append(last_line)

    header, header_line = None, 0
    axes = [column for column, name in enumerate(user_names) if name.lower() in AXES]
    for index, line in enumerate(lines[:_MAX_PREAMBLE_LINES]):
        validate_line_length(source, index + 1, len(line))
        is_numeric = [_NUMBER_LIKE.fullmatch(token) is not None for token in _TOKEN.findall(line)]
        if not any(is_numeric) and (names := _parse_axis_names(line, newline)):
            # A comment can name the columns, unless a non-comment line does.
            if header is None or _has_content(line) or not _has_content(lines[header_line]):
                header, header_line = names, index
        elif _has_content(line) and (
            (any(is_numeric) if header else sum(is_numeric) >= 2 and is_numeric[0])
            or _has_numbers_in(line, axes)
        ):
            sample = [row for row in lines[index : index + _SAMPLE_ROWS] if _has_content(row)]
            return TextPreamble(byte_order_mark, newline, lines[:index], sample, header, header_line)
    preamble = TextPreamble(byte_order_mark, newline, lines, [], header, header_line)
    has_no_points = header or (preamble.declared_count == 0 and not preamble.title_indices)
    if is_complete and len(lines) <= _MAX_PREAMBLE_LINES and has_no_points:
        return preamble
    raise source.make_error(
        "has no rows that start with x, y and z",
        "if they are in other columns, name the columns with --columns or in a first line",
    )


def _has_content(line: bytes) -> bool:
    return not (COMMENT.match(line) or _BLANK_LINE.match(line) or _COUNT_LINE.match(line))


def _has_numbers_in(line: bytes, columns: list[int]) -> bool:
    splits = (Dialect(delimiter).split(line) for delimiter in DELIMITERS)
    return bool(columns) and any(
        len(fields) > max(columns) and all(is_number(fields[column]) for column in columns)
        for fields in splits
    )


def _parse_axis_names(line: bytes, newline: bytes) -> ColumnNames | None:
    for delimiter in DELIMITERS:
        names = ColumnNames.parse(line, Dialect(delimiter, newline))
        if len(names.axes) == len(AXES):
            return names
    return None

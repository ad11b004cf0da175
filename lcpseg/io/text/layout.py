"""Decide from the first rows of a text scan how it is delimited and what its columns hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from lcpseg.errors import ScanError
from lcpseg.io.crs import Units
from lcpseg.io.fields import AXES, validate_column_count
from lcpseg.io.source import Source
from lcpseg.io.text.dialect import DELIMITERS, Dialect, is_number
from lcpseg.io.text.names import ColumnNames
from lcpseg.io.text.preamble import TextPreamble
from lcpseg.io.text.table import RowParser, make_line_error

_AMBIGUOUS_COMMA_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_COLUMNS_REMEDY = "name the columns with --columns, as in --columns=-,x,y,z, or in a header line"


@dataclass(frozen=True)
class TextLayout:
    dialect: Dialect
    parser: RowParser
    names: ColumnNames | None  # from the user and the header
    header: tuple[int, ColumnNames] | None  # the file's own, with its index among the preamble's lines
    units: Units


def read_layout(source: Source, preamble: TextPreamble, user_names: Sequence[str]) -> TextLayout:
    """Use the first delimiter that parses `preamble.sample`. Tabs that fail as one may still be padding."""
    errors = []
    for delimiter in DELIMITERS:
        dialect = Dialect(delimiter, preamble.newline)
        if not preamble.sample or sum(map(is_number, dialect.split(preamble.sample[0]))) >= len(AXES):
            try:
                return _build_layout(source, preamble, dialect, user_names)
            except ScanError as error:
                errors.append(error)
    raise errors[0] if errors else make_line_error(source, len(preamble.lines) + 1, preamble.sample[0])


def _build_layout(
    source: Source, preamble: TextPreamble, dialect: Dialect, user_names: Sequence[str]
) -> TextLayout:
    rows = [dialect.split(line) for line in preamble.sample]
    width = len(rows[0]) if rows else len(preamble.header.names if preamble.header else user_names or AXES)
    validate_column_count(source, width)
    rows = [row for row in rows if len(row) == width]
    header, names = _name_columns(source, preamble, dialect, rows, user_names)
    if len(user_names) > width:
        raise source.make_error(
            f"has {width} columns, but --columns names {len(user_names)}", "correct --columns"
        )
    columns = names.columns if names else {axis: column for column, axis in enumerate(AXES)}
    coordinates = [row[columns[axis]] for row in rows for axis in AXES]
    if not all(map(is_number, coordinates[: len(AXES)])):
        raise make_line_error(source, len(preamble.lines) + 1, preamble.sample[0])
    units = names.declared_units if names else Units()
    if units is None:
        raise source.make_error("has x and y in different units", "correct the header")

    label_column = columns.get("classification")
    if names and label_column is not None:
        # Columns called `class` or `label` often hold the user's own words or numbers.
        name = names.names[label_column]
        has_non_numeric = any(row[label_column] and not is_number(row[label_column]) for row in rows)
        if has_non_numeric and not name.endswith("classification"):
            del columns["classification"]
        if "classification" not in columns or name.endswith("label"):
            label_column = None
    dialect = replace(dialect, decimal_comma=_has_decimal_commas(source, coordinates))
    return TextLayout(dialect, RowParser(source, width, columns, label_column), names, header, units)


def _name_columns(
    source: Source,
    preamble: TextPreamble,
    dialect: Dialect,
    rows: list[list[str]],
    user_names: Sequence[str],
) -> tuple[tuple[int, ColumnNames] | None, ColumnNames | None]:
    """Return the file's header and the effective names. With none, the first three columns are x, y and z."""
    matched_header = _match_header(source, preamble, rows, lenient=bool(user_names))
    header = (
        (preamble.header_line, matched_header)
        if matched_header
        else _find_ambiguous_header(source, preamble, dialect, rows)
    )
    if user_names:
        if header and not matched_header and len(header[1].names) != len(rows[0]):
            header = None  # its names cannot be matched to the columns
        return header, (header[1] if header else ColumnNames(dialect, [], [], [])).override_names(user_names)
    if matched_header:
        for column in matched_header.columns.values():
            if matched_header.names.count(matched_header.names[column]) > 1:
                cause = f"line {preamble.header_line + 1} names {matched_header.names[column]!r} twice"
                raise source.make_error(cause, "rename one of the columns, or name them all with --columns")
    elif header:
        raise source.make_error(
            f"line {header[0] + 1} does not say which columns are x, y and z", _COLUMNS_REMEDY
        )
    elif _starts_with_point_ids(rows):
        raise source.make_error("its first column may be a point number or x", _COLUMNS_REMEDY)
    return header, matched_header


def _match_header(
    source: Source, preamble: TextPreamble, rows: list[list[str]], lenient: bool
) -> ColumnNames | None:
    header = preamble.header
    if header is None:
        return None
    count, width = len(header.names), len(rows[0]) if rows else len(header.names)
    if count <= width and not any(any(row[count:]) for row in rows):
        return header
    is_comment = preamble.header_line not in preamble.title_indices
    in_metres = header.declared_units in (Units(), Units(None, 1.0), Units(1.0, 1.0))
    if lenient or (is_comment and header.axes == sorted(header.axes) and in_metres):
        return None  # a comment that happens to mention the axes
    raise source.make_error(
        f"line {preamble.header_line + 1} names {count} columns, but the first point has {width}",
        "give each column one name, there or with --columns",
    )


def _find_ambiguous_header(
    source: Source, preamble: TextPreamble, dialect: Dialect, rows: list[list[str]]
) -> tuple[int, ColumnNames] | None:
    """Return the last title line if it seems to name the columns without naming all three axes."""
    if not preamble.title_indices or not rows:
        return None
    index = preamble.title_indices[-1]
    names, fields = ColumnNames.parse(preamble.lines[index], dialect), dialect.split(preamble.lines[index])
    has_same_width = len(fields) == len(rows[0])
    if has_same_width and sum(map(is_number, fields)) >= 2:
        raise make_line_error(source, index + 1, preamble.lines[index])
    has_enough_fields = dialect.delimiter is not None and sum(map(bool, fields)) >= len(AXES)
    return (
        (index, names)
        if len(names.axes) >= 2 or (has_same_width and (has_enough_fields or names.axes))
        else None
    )


def _starts_with_point_ids(rows: list[list[str]]) -> bool:
    return (
        len(rows) > 1
        and len(rows[0]) > len(AXES)
        and all(row[0].isdigit() for row in rows)
        and all(float(previous_row[0]) < float(next_row[0]) for previous_row, next_row in pairwise(rows))
        and all(any(re.search(r"\d[.,]\d", row[column]) for row in rows) for column in (1, 2, 3))
    )


def _has_decimal_commas(source: Source, coordinates: list[str]) -> bool:
    numbers = list(filter(is_number, coordinates))
    comma_numbers = [number for number in numbers if "," in number]
    point_numbers = [number for number in numbers if "." in number]
    # Fixed decimals put a comma in every value, and trimmed decimals vary in length.
    if 0 < len(comma_numbers) < len(numbers) and all(map(_AMBIGUOUS_COMMA_PATTERN.fullmatch, comma_numbers)):
        raise source.make_error(
            f"the comma in {comma_numbers[0]} may mark decimals or thousands",
            "write decimal points and no separators",
        )
    return len(comma_numbers) > len(point_numbers)

"""Name the columns of a text scan: from its header line, or else from their values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from lcpseg.io.crs import Units
from lcpseg.io.fields import AXES, COLOURS, find_columns, normalise_name
from lcpseg.io.source import Source
from lcpseg.io.text.dialect import Dialect
from lcpseg.io.text.table import parse_number
from lcpseg.read_options import METRES_PER_UNIT, SKIPPED_COLUMN

_COMMENT_MARK = re.compile(rb"^\s*(#+|//+|%)\s*((columns?|fields?)\s*:)?", re.IGNORECASE)
_UNIT_PATTERN = re.compile(r"[(\[][^()\[\]]*[)\]]|(?<=[_ ])(m|mm|cm|km|ft|feet|usft|deg)$", re.IGNORECASE)
_METRES_PER_UNIT = {
    **METRES_PER_UNIT,
    **dict.fromkeys(("metre", "metres", "meter", "meters"), 1.0),
    **dict.fromkeys(("feet", "foot", "ift", "intlft"), METRES_PER_UNIT["ft"]),
    **dict.fromkeys(("ftus", "usfeet", "ussurveyfeet", "ussurveyfoot", "sft"), METRES_PER_UNIT["usft"]),
    "km": 1000.0,
}
_DEGREE_UNITS = {"deg", "degree", "degrees"}
_AXIS_BY_ANGLE_NAME = {
    **dict.fromkeys(("lon", "long", "lng", "longitude"), "x"),
    **dict.fromkeys(("lat", "latitude"), "y"),
}
_SAMPLE_COUNT, _SAMPLE_BYTES = 32, 1024  # the first rows may be black, so the whole file is sampled
_MAX_RETURN_NUMBER = 15
_MAX_CLASS_COUNT = 32


@dataclass(frozen=True)
class ColumnNames:
    dialect: Dialect
    spellings: list[str]  # as written
    names: list[str]  # normalised, and without units
    units: list[str]  # empty where none is declared

    @classmethod
    def parse(cls, line: bytes, dialect: Dialect) -> "ColumnNames":
        line = _COMMENT_MARK.sub(b"", line)
        if dialect.delimiter is None:
            line = re.sub(rb"(?<!\s)\s+(?=[(\[])", b"", line)  # `X (m)` is one name
        fields = dialect.split(line)
        names = [normalise_name(_UNIT_PATTERN.sub("", field)) for field in fields]
        units = [normalise_name(unit[0]) if (unit := _UNIT_PATTERN.search(field)) else "" for field in fields]
        angular_axes = {_AXIS_BY_ANGLE_NAME[name] for name in names if name in _AXIS_BY_ANGLE_NAME}
        if len(angular_axes) == 2 and not angular_axes <= set(find_columns(names)):
            units = [
                "deg" if name in _AXIS_BY_ANGLE_NAME else unit
                for name, unit in zip(names, units, strict=True)
            ]
            names = [_AXIS_BY_ANGLE_NAME.get(name, name) for name in names]
        return cls(dialect, fields, names, units)

    def override_names(self, user_names: Sequence[str]) -> "ColumnNames":
        """Return a copy with `user_names` for the leading columns. Units stay with their columns."""
        spellings = ["" if name == SKIPPED_COLUMN else name for name in user_names]
        names = [normalise_name(spelling) for spelling in spellings]
        # A later column must not compete with one that the user has named.
        remaining_columns = [
            ("", "") if find_columns([name]).keys() & find_columns(names).keys() else (spelling, name)
            for spelling, name in zip(
                self.spellings[len(user_names) :], self.names[len(user_names) :], strict=True
            )
        ]
        return ColumnNames(
            self.dialect,
            spellings + [spelling for spelling, _ in remaining_columns],
            names + [name for _, name in remaining_columns],
            [unit for unit, _ in zip_longest(self.units, names, fillvalue="")],
        )

    def extend_line(self, line: bytes, width: int, added: Sequence[str]) -> bytes:
        """Return the header `line` with the names `added` after the first `width` columns."""
        if not added:
            return line
        names = line.rstrip(b"\r\n " if self.dialect.delimiter else None)
        fields = [names, *[b""] * (width - len(self.names)), *map(str.encode, added)]
        return self.dialect.get_separator(line).join(fields) + line[len(names) :]

    @property
    def columns(self) -> dict[str, int]:
        """Column indices by PointChunk attribute."""
        return find_columns(self.names)

    @property
    def axes(self) -> list[int]:
        """The columns of those axes that are named."""
        return [column for attribute, column in self.columns.items() if attribute in AXES]

    @property
    def declared_units(self) -> Units | None:
        """None if x and y disagree. All three axes must be named. A z with no unit has theirs."""
        x, y, z = (self.units[column] for column in self.axes)
        horizontal = {_METRES_PER_UNIT[unit] for unit in (x, y) if unit in _METRES_PER_UNIT}
        angular = 1.0 if _DEGREE_UNITS & {x, y} else None
        if len(horizontal) + bool(angular) > 1:
            return None
        return Units(
            max(horizontal, default=None), _METRES_PER_UNIT.get(z, max(horizontal, default=None)), angular
        )


def infer_names(source: Source, start: int, dialect: Dialect, width: int) -> tuple[str, ...]:
    """Return names for the leading columns. A label may follow `x y z r g b` or `x y z intensity r g b`."""
    if not 6 <= width <= 8:
        return AXES
    values = _sample_rows(source, start, dialect, width)[:, len(AXES) :]
    if width == 8 and not _are_bytes(values[:, -1]):
        return AXES
    has_rgb_at_0, has_rgb_at_1 = _are_colours(values[:, :3]), width > 6 and _are_colours(values[:, 1:4])
    if has_rgb_at_0 and not (has_rgb_at_1 and _ends_in_blue(values[:, :4])):
        return (*AXES, *COLOURS)
    return (*AXES, "intensity", *COLOURS) if has_rgb_at_1 else AXES


def _are_bytes(values: NDArray[np.float64]) -> bool:
    """Unparseable `values`, which are NaN, are ignored."""
    return bool(values.size and (np.isin(values, np.arange(256)) | np.isnan(values)).all())


def _are_colours(values: NDArray[np.float64]) -> bool:
    """Return numbers and flags are bytes too, but they stay small."""
    return _are_bytes(values) and bool((values > _MAX_RETURN_NUMBER).any(axis=0).all())


def _ends_in_blue(values: NDArray[np.float64]) -> bool:
    """Distinguish `intensity r g b` from `r g b label`: labels are few, and channels are correlated."""
    channel_differences = np.nansum(np.abs(np.diff(values)), axis=0)
    return len(np.unique(values[:, -1])) > _MAX_CLASS_COUNT or bool(
        channel_differences[-1] <= channel_differences[0]
    )


def _sample_rows(source: Source, start: int, dialect: Dialect, width: int) -> NDArray[np.float64]:
    """Return (rows, `width`) values from offset `start` onwards, with NaN for non-numbers."""
    lines = []
    with source.open() as stream:
        for position in range(start, source.size, max(_SAMPLE_BYTES, (source.size - start) // _SAMPLE_COUNT)):
            stream.seek(position)
            fragments = stream.read(_SAMPLE_BYTES).split(dialect.newline)
            lines += fragments[position > start : None if stream.tell() == source.size else -1]
    rows = [list(map(parse_number, row)) for row in map(dialect.split, lines) if len(row) == width]
    values = np.reshape(rows, (-1, width))
    return values[~np.isnan(values[:, 0])]  # without comment lines

"""Find fields by name, however the file or the user spells them, and assemble columns into a PointChunk."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from lcpseg.chunks import Bytes, PointChunk
from lcpseg.io.source import Source

AXES = ("x", "y", "z")
COLOURS = ("red", "green", "blue")
MAX_COLUMNS = 1000

_CHUNK_ATTRIBUTES = (*AXES, "return_number", "number_of_returns", "classification", "withheld")


def _list_axis_names(axis: str, *others: str) -> tuple[str, ...]:
    templates = ("{}", "{}coord", "{}coordinate", "coord{}", "pos{}", "position{}", "point{}", "{}m")
    return (*(template.format(axis) for template in templates), *others)


def _list_colour_names(colour: str) -> tuple[str, ...]:
    templates = ("{0}", "{1}", "diffuse{0}", "{1}f", "color{0}", "colour{0}", "color{1}", "colour{1}")
    return tuple(template.format(colour, colour[0]) for template in templates)


# Normalised, in order of precedence.
_SYNONYMS = {
    "x": _list_axis_names("x", "easting", "east", "e"),
    "y": _list_axis_names("y", "northing", "north", "n"),
    "z": _list_axis_names("z", "elevation", "elev", "height", "altitude", "alt", "h"),
    "returnnumber": ("returnnumber", "returnnum", "returnno", "returnindex"),
    "numberofreturns": ("numberofreturns", "numreturns", "returncount"),
    "classification": ("classification", "class", "label"),
    "withheld": ("withheld", "withheldflag"),
    "intensity": ("intensity", "i", "reflectance", "reflectivity", "remission", "amplitude"),
    **{colour: _list_colour_names(colour) for colour in COLOURS},
}


def normalise_name(name: str) -> str:
    """Return `name` without case, spaces or punctuation: `Return_Number` becomes `returnnumber`."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def get_bare_name(name: str) -> str:
    """Return the normalised `name`, without CloudCompare's `scalar_` prefix."""
    return normalise_name(name).removeprefix("scalar")


def find_field(name: str, names: Sequence[str]) -> int | None:
    """Return the index of `name` or a synonym in `names`. A `scalar_` form comes first."""
    name = get_bare_name(name)
    prefixes = ("",) if name in AXES else ("scalar", "")
    spellings = (
        prefix + synonym for synonym in _SYNONYMS.get(name, (name,)) if synonym for prefix in prefixes
    )
    return next((names.index(spelling) for spelling in spellings if spelling in names), None)


@dataclass(frozen=True)
class FieldNames:
    """The names of a file's fields. Readers identify a field by its index in `names`."""

    names: tuple[str, ...]
    class_index: int | None  # the source of `PointChunk.classification`
    aliases: Mapping[str, int] = field(default_factory=dict)

    def find_index(self, name: str) -> int | None:
        """Return the index of the closest match to `name`, so that every field of a file is addressable."""
        known_names = [*self.names, *self.aliases]
        lowercase_names = [spelling.lower() for spelling in known_names]
        match_index: int | None
        if name in known_names:
            match_index = known_names.index(name)
        elif name.lower() in lowercase_names:
            match_index = lowercase_names.index(name.lower())
        else:
            match_index = find_field(name, list(map(normalise_name, known_names)))
        return None if match_index is None else [*range(len(self.names)), *self.aliases.values()][match_index]


def find_columns(names: Sequence[str]) -> dict[str, int]:
    """Return the index in `names` of each PointChunk attribute that has a column."""
    normalised_names = [normalise_name(name) for name in names]
    return {
        name: index for name in _CHUNK_ATTRIBUTES if (index := find_field(name, normalised_names)) is not None
    }


def validate_column_count(source: Source, count: int) -> None:
    if count > MAX_COLUMNS:
        raise source.make_error(f"has over {MAX_COLUMNS:,} columns", "export fewer, with one point per row")


def build_chunk(
    get_column: Callable[[int], np.ndarray], columns: Mapping[str, int], fields: Mapping[str, int]
) -> PointChunk:
    """Copy values from `get_column`. `columns` indexes the chunk's attributes, and `fields` its fields."""
    with np.errstate(invalid="ignore"):  # signalling NaNs
        x, y, z = (get_column(columns[axis]).astype(np.float64) for axis in AXES)
        codes = {
            name: _convert_to_codes(get_column(index)) for name, index in columns.items() if name not in AXES
        }
    withheld = codes.pop("withheld", None)
    views = zip(fields, map(get_column, fields.values()), strict=True)
    values = {name: view.astype(view.dtype.newbyteorder("=")) for name, view in views}
    return PointChunk(x, y, z, **codes, withheld=None if withheld is None else withheld != 0, fields=values)


def _convert_to_codes(column: np.ndarray) -> Bytes:
    """Any value of `column` other than an integer from 0 to 255 becomes 0, which LAS uses for unset."""
    codes = column.astype(np.uint8)
    codes[codes != column] = 0
    return codes

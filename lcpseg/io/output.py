"""The output formats, the fields that an output adds to its input, and the columns that they occupy."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from lcpseg.errors import OutputError
from lcpseg.io.fields import (
    AXES,
    COLOURS,
    MAX_COLUMNS,
    find_columns,
    find_field,
    get_bare_name,
    normalise_name,
)

LAS_SUFFIXES = (".las", ".laz")
PLY_SUFFIXES = (".ply",)
TEXT_SUFFIXES = (".txt", ".xyz", ".csv", ".pts", ".asc")
OUTPUT_SUFFIXES = frozenset(LAS_SUFFIXES + PLY_SUFFIXES + TEXT_SUFFIXES)
CLASS_NAME = "Classification"
MAX_VLR_BYTES = 65_535  # also limits the provenance in other formats

_VALID_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]*")  # safe in a PLY header and next to any delimiter


class OutputField(NamedTuple):
    """A field that an `OutputPlan` adds or replaces. The last two members apply to PLY and text copies."""

    name: str
    role: Literal["colour", "class", "label", "extra"]  # "label" is a class stored in `plan.label_field`
    dtype: np.dtype = np.dtype(np.uint8)
    header_name: str = ""
    column: int | None = None  # the column to replace, or None to append one

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Rescale 8-bit colour `values` to the range of `dtype`: 1 for floats and 65,535 for uint16."""
        if self.role == "colour" and self.dtype.kind == "f":
            return values / np.float32(255)
        return values * np.uint16(257) if (self.role, self.dtype.str[1:]) == ("colour", "u2") else values


@dataclass(frozen=True)
class OutputPlan:
    """What an output adds to its input. It is known before inference, so it can be validated first."""

    codes: Sequence[int] = ()  # the class codes that the labels may take
    label_field: str | None = None  # store the labels in this field and preserve the classification
    extras: Sequence[str] = ()  # float32 fields to add, or to replace where the scan has them
    palette: np.ndarray | None = None  # (256, 3) uint8: replace each point's colour with that of its label
    upgrade: bool = False  # write LAS 1.4 in a point format from 6 to 10
    provenance: Mapping[str, Any] = field(default_factory=dict)  # model, options and version

    @property
    def label(self) -> OutputField:
        if self.label_field is None or get_bare_name(self.label_field) == "classification":
            return OutputField(CLASS_NAME, "class")
        return OutputField(self.label_field, "label")

    @property
    def fields(self) -> list[OutputField]:
        """In the order to append them. Colour is first because viewers expect it directly after z."""
        colours = [OutputField(name, "colour") for name in COLOURS if self.palette is not None]
        extras = [OutputField(name, "extra", np.dtype(np.float32)) for name in self.extras]
        return [*colours, self.label, *extras]

    def encode_provenance(self) -> bytes:
        """Return one line of JSON, in ASCII as PLY readers require, or b"" if there is no provenance."""
        return json.dumps(dict(self.provenance), separators=(",", ":")).encode() if self.provenance else b""

    def validate(self, destination: Path) -> None:
        """Raise an OutputError that names `destination` if no format can store this plan."""
        for code in self.codes:
            if not 0 <= code <= 255:
                raise OutputError(f"{destination}: class {code} cannot be stored; use codes from 0 to 255")
        used_names = {*AXES}
        for name, role, *_ in self.fields:
            if not _VALID_NAME.fullmatch(name):
                raise OutputError(
                    f"{destination}: {name!r} is not a valid field name; "
                    "start with a letter, and use only A to Z, digits, dots, hyphens and underscores"
                )
            bare_name = get_bare_name(name)
            if bare_name in used_names or (role, bare_name) == ("extra", "classification"):
                raise make_name_collision_error(destination, name)
            used_names.add(bare_name)
        if len(self.encode_provenance()) > MAX_VLR_BYTES:
            raise OutputError(f"{destination}: the provenance is over 64 KB; use shorter option values")


def make_name_collision_error(path: Path, name: str) -> OutputError:
    return OutputError(f"{path}: the field name {name!r} is already in use; choose another name")


def assign_columns(
    path: Path, plan: OutputPlan, names: Sequence[str], prefix: str, class_column: int | None
) -> list[OutputField]:
    """Return `plan.fields` with their header names and their indices among the existing columns `names`.

    `prefix` precedes every new name except a colour's. The class replaces `class_column`. No field may
    overwrite a coordinate or another field, or have a name that the next read would take for a coordinate.
    """
    normalised_names = [normalise_name(name) for name in names]
    colour_columns = {colour: find_field(colour, normalised_names) for colour in COLOURS}
    original_columns = find_columns(names)
    used_columns = {original_columns[axis] for axis in AXES}
    assigned_fields = []
    for item in plan.fields:
        name = item.name if item.role == "colour" else prefix + item.name.removeprefix(prefix)
        spellings = (normalise_name(name), "scalar" + normalise_name(name))
        column = next(
            (normalised_names.index(spelling) for spelling in spellings if spelling in normalised_names), None
        )
        if item.role == "class":
            column = class_column
        elif item.role == "colour" and None not in colour_columns.values():  # an `r` alone may be a range
            column = colour_columns[item.name]
        updated_columns = find_columns([*names, name]) if column is None else original_columns
        if column in used_columns or any(updated_columns[axis] != original_columns[axis] for axis in AXES):
            raise make_name_collision_error(path, item.name)
        if column is not None:
            used_columns.add(column)
        assigned_fields.append(item._replace(header_name=name, column=column))
    if len(names) + sum(item.column is None for item in assigned_fields) > MAX_COLUMNS:
        raise OutputError(f"{path}: the output would have over {MAX_COLUMNS:,} columns; add fewer fields")
    return assigned_fields

"""The safetensors file that holds a model or a checkpoint, and the migration of its stored description."""

import json
from collections import namedtuple
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors

from lcpseg.classes import ASPRS_NAMES
from lcpseg.errors import ModelError

FORMAT_VERSION = 1  # changes only when earlier releases must reject every new file


class FormatRevision(NamedTuple):
    """A backward-compatible revision of FORMAT_VERSION. A run resumes under the revision that started it."""

    run_prefix: str  # of the run identity in a checkpoint
    optional_keys: dict[str, dict[str, Any]]  # that it added, by table, with the value implied if absent
    named_codes: Collection[int]  # the ASPRS codes that training names; any other is "class N"
    has_inheritance: bool  # training uses corrected outputs, and inherits classes, bands and the refiner


REVISIONS = (
    FormatRevision(  # up to release 0.3
        run_prefix="",
        optional_keys={
            "model": {"bands": (), "task": "scene", "parts": (), "posed": False, "refine_ground": False},
            "recipe": dict.fromkeys(
                ["bands", "pasting", "aerial", "task", "refine_ground", "units", "crs", "columns"]
            ),
        },
        named_codes=(1, 2, 3, 4, 5, 6, 9, 14, 15, 17),
        has_inheritance=False,
    ),
    FormatRevision(
        run_prefix="2:",
        optional_keys={
            "preprocessing": {"regions": False, "intensity": False},
            "recipe": dict.fromkeys(
                ["regions", "intensity", "terrain", "canopy", "flooding", "sensor", "field_of_view", "replay"]
            ),
        },
        named_codes=ASPRS_NAMES.keys(),
        has_inheritance=True,
    ),
)
CURRENT_REVISION = REVISIONS[-1]

# JSON stores these rows as lists, but a run identity hashes their `repr`. So the type and field names in the
# values are part of the checkpoint format, and must not follow renames in the source.
_STORED_ROW_TYPES = {
    "Reach": ("Reach", "points radius"),
    "Field": ("Field", "name centre spread"),
    "HeightBand": ("Band", "code name parent below"),
    "PartClass": ("Part", "category code"),
}


def serialise_rows(row_name: str, rows: Iterable[Iterable[Any]]) -> tuple[Any, ...]:
    """Return `rows` as named tuples with the stored type and field names of `row_name`."""
    type_name, field_names = _STORED_ROW_TYPES[row_name]
    row_type = namedtuple(type_name, field_names)  # type: ignore[misc]
    return tuple(map(row_type._make, rows))


def _get_optional_keys(table_name: str) -> dict[str, Any]:
    return {
        key: value
        for revision in REVISIONS
        for key, value in revision.optional_keys.get(table_name, {}).items()
    }


def omit_unused_keys(table_name: str, table: Mapping[str, Any]) -> dict[str, Any]:
    """Return `table` without its unused optional keys, as the earliest possible revision stores it."""
    implied_values = _get_optional_keys(table_name)
    return {
        key: value
        for key, value in table.items()
        if key not in implied_values or (value and value != implied_values[key])
    }


def migrate_model_description(description: Mapping[str, Any]) -> dict[str, Any]:
    """Return a model's `description` of any revision with every key of the current one."""
    preprocessing = _get_optional_keys("preprocessing") | description["preprocessing"]
    return _get_optional_keys("model") | dict(description) | {"preprocessing": preprocessing}


def read_model_description(path: Path) -> dict[str, Any]:
    """Return the migrated description of the model at `path`, without importing torch or reading weights."""
    with open_container(path, "model", "np") as (_, description):
        return description


def read_checkpoint_revision(path: Path) -> FormatRevision:
    """Return the revision of the checkpoint at `path`; the current one if it is missing or unreadable."""
    try:
        with open_container(path, "checkpoint", "np") as (_, description):
            return next(
                revision for revision in REVISIONS[::-1] if description["run"].startswith(revision.run_prefix)
            )
    except ModelError:  # restoring the checkpoint reports it
        return CURRENT_REVISION


def build_metadata(kind: str, description: dict[str, Any]) -> dict[str, str]:
    return {"lcpseg": json.dumps({"kind": kind, "format": FORMAT_VERSION, **description})}


@contextmanager
def translate_read_errors(path: Path, kind: str) -> Iterator[None]:
    """Raise ModelError if the block cannot read the `kind` file at `path`, or meets an invalid key in it."""
    try:
        yield
    except OSError as error:
        raise ModelError(f"{path}: cannot be read ({error.strerror or error})") from error
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(
            f"{path}: not an lcpseg {kind}, or truncated; pass a file written by `lcpseg train`"
        ) from error


@contextmanager
def open_container(path: Path, kind: str, framework: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the open file and its migrated description. A lookup error in the block becomes a ModelError."""
    with translate_read_errors(path, kind), safetensors.safe_open(path, framework) as file:
        description = json.loads(file.metadata()["lcpseg"])
        if (stored_kind := description.pop("kind")) != kind:
            raise ValueError(f"kind is {stored_kind!r}")
        if (version := description.pop("format")) != FORMAT_VERSION:
            raise ModelError(f"{path}: has format {version}, which this release cannot read; upgrade lcpseg")
        yield file, migrate_model_description(description) if kind == "model" else description

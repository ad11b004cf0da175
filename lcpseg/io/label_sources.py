"""Read a scan together with its training labels, from a field or from a sidecar."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcpseg.chunks import PointChunk
from lcpseg.errors import TrainingError
from lcpseg.io import ReadOptions, Scan, open_scan
from lcpseg.io.sidecar import SIDECAR_SUFFIX, attach_labels, find_sidecar

LabelledChunks = Iterator[tuple[PointChunk, NDArray[np.int64]]]
DEFAULT_READ_OPTIONS = ReadOptions()


class LabelSource(ABC):
    """Points with a code each. A scan is opened anew for each read, since an open LAZ keeps what it read."""

    def __init__(
        self, path: Path, files: list[Path], identity: str, columns: dict[str, str], reading: ReadOptions
    ) -> None:
        self.path = path  # for messages
        self.files = files  # all that is read, a scan first
        self._columns = columns  # the text column of each field, in a file without a header
        self._identity = f"{identity}, columns {self._columns}" if self._columns else identity
        self.reading = reading

    @property
    def identity(self) -> str:
        """All that decides what is read, but for the content of the files."""
        overrides = self.reading.units, self.reading.crs, self.reading.columns
        return f"{self._identity}, read as {overrides}" if any(overrides) else self._identity

    def open(self) -> Scan:
        return open_scan(self.files[0], self.reading)

    @property
    def estimated_points(self) -> int:
        return self.open().estimated_points

    def has_field(self, name: str) -> bool:
        scan = self.open()
        return scan.has_field(self._resolve_field(scan, name))

    def holds_labels(self, name: str) -> bool:
        """Whether the labels are in this field."""
        return False

    @abstractmethod
    def read(self, fields: Sequence[str] = ()) -> LabelledChunks:
        """Each chunk, holding these fields, and its label codes."""

    def _resolve_field(self, scan: Scan, name: str) -> str:
        """Return the stored name of field `name`. A layout names columns whose values are ambiguous."""
        column = self._columns.get(name.lower())
        return column if column and not scan.has_field(name) and scan.has_field(column) else name

    def _read_chunks(self, path: Path, fields: Sequence[str]) -> Iterator[PointChunk]:
        scan = open_scan(path, self.reading)
        stored_names = {name: self._resolve_field(scan, name) for name in fields}
        for chunk in scan.read_chunks(list(stored_names.values())):
            yield replace(chunk, fields={name: chunk.fields[stored_names[name]] for name in fields})


class FieldSource(LabelSource):
    def __init__(self, path: Path, field: str, columns: dict[str, str], reading: ReadOptions) -> None:
        super().__init__(path, [path], f"field {field}", columns, reading)
        self._field = field

    def holds_labels(self, name: str) -> bool:
        scan = self.open()
        return scan.check_field(self._resolve_field(scan, name)) == scan.check_field(self._field)

    def read(self, fields: Sequence[str] = ()) -> LabelledChunks:
        point_count = 0
        for chunk in self._read_chunks(self.path, [*fields, self._field]):
            codes = _convert_to_codes(
                chunk.fields[self._field], f"{self.path}: its field {self._field!r}", point_count
            )
            yield replace(chunk, fields={name: chunk.fields[name] for name in fields}), codes
            point_count += len(chunk)


class SidecarSource(LabelSource):
    def __init__(self, path: Path, sidecar: Path, columns: dict[str, str], reading: ReadOptions) -> None:
        super().__init__(path, [path, sidecar], "sidecar", columns, reading)
        self._sidecar = sidecar

    def read(self, fields: Sequence[str] = ()) -> LabelledChunks:
        return attach_labels(self._read_chunks(self.path, fields), self.path, self._sidecar)


def create_label_source(
    path: Path,
    labels: str | None,
    columns: dict[str, str],
    reading: ReadOptions,
    default_field: str | None = None,
) -> LabelSource:
    """Labels are in the field `labels`, or else a sidecar, `default_field` or the classification."""
    scan = open_scan(path, reading)
    if labels is None and (sidecar := find_sidecar(path)):
        return SidecarSource(path, sidecar, columns, reading)
    field = labels or default_field or scan.class_field
    if not field:
        raise TrainingError(
            f"{path}: has no classification among its fields ({', '.join(scan.field_names)}); name the one "
            f"that holds the labels with --labels FIELD, or put them in {path.stem}{SIDECAR_SUFFIX}"
        )
    scan.check_field(field)
    return FieldSource(path, field, columns, reading)


def _convert_to_codes(values: NDArray[Any], location: str, points_before: int) -> NDArray[np.int64]:
    with np.errstate(invalid="ignore"):
        codes = values.astype(np.int64)
        invalid_indices = np.flatnonzero(codes != values)
    if len(invalid_indices):
        index = invalid_indices[0]
        raise TrainingError(
            f"{location} gives point {points_before + index + 1:,} the label {values[index]}; "
            "use whole numbers, and 0 for points without a label"
        )
    return codes

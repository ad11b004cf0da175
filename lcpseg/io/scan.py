"""The base class of every format: a `Reader` that writes a labelled copy or conversion of itself."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from lcpseg.errors import OutputError
from lcpseg.files import atomic_output
from lcpseg.io.convert.conversion import create_converter
from lcpseg.io.output import OUTPUT_SUFFIXES, OutputPlan
from lcpseg.io.reader import Reader
from lcpseg.io.writer import Column, ColumnCursor, ScanWriter


class Scan(Reader):
    """A point cloud file that can be written again with labels. The subclasses are in `formats`."""

    suffixes: ClassVar[tuple[str, ...]]

    def get_max_code(self, destination: Path, plan: OutputPlan) -> int:
        """Return the highest label that `destination` can store under `plan`: 31 or 255."""
        return 255

    def get_label_column(self, destination: Path, plan: OutputPlan) -> int | None:
        """Return the index of the label column if `destination` is a text copy, which may lack a header."""
        return None

    def check_output(self, destination: Path, plan: OutputPlan) -> None:
        """Raise OutputError if `plan` cannot be written to `destination`."""
        self._create_writer(destination, plan)

    def write_labelled(
        self,
        destination: Path,
        plan: OutputPlan,
        labels: Column,
        extras: Sequence[Column] = (),
        on_progress: Callable[[int], None] | None = None,
        before_rename: Callable[[Path], None] | None = None,
    ) -> None:
        """Write the scan to `destination` with uint8 `labels`, and `extras` as the fields `plan.extras`.

        `on_progress` receives the point count of each batch, and `before_rename` the complete temporary file.
        """
        write = self._create_writer(destination, plan)
        count = self.point_count if self.point_count is not None else sum(map(len, self._read_chunks({})))
        for name, column in zip(("labels", *plan.extras), (labels, *extras), strict=True):
            if len(column) != count:
                raise OutputError(
                    f"{destination}: {len(column):,} {name} for {count:,} points; pass one for each point"
                )

        def validate_code(code: int) -> None:
            if code > self.get_max_code(destination, plan):
                self.check_output(destination, replace(plan, codes=[code]))

        with atomic_output(destination) as temporary_path, temporary_path.open("w+b") as output:
            for point_count in write(output, ColumnCursor(plan, labels, extras, validate_code)):
                if on_progress is not None:
                    on_progress(point_count)
            if before_rename is not None:
                output.close()
                before_rename(temporary_path)

    def _create_writer(self, destination: Path, plan: OutputPlan) -> ScanWriter:
        if destination.suffix.lower() not in OUTPUT_SUFFIXES:
            raise OutputError(
                f"{destination}: this format cannot be written; "
                f"end the name with one of {' '.join(sorted(OUTPUT_SUFFIXES))}"
            )
        validate_output_location(self.path, destination)
        plan.validate(destination)
        is_conversion = self._is_conversion(destination)
        if _has_copc_name(destination) and (is_conversion or not (self.is_copc or _has_copc_name(self.path))):
            raise OutputError(f"{destination}: only a COPC input gives COPC; remove .copc from the name")
        if is_conversion:
            return create_converter(self, destination.suffix.lower(), plan)
        return self._create_copy_writer(destination, plan)

    @property
    def is_copc(self) -> bool:
        return False

    def _is_conversion(self, destination: Path) -> bool:
        return destination.suffix.lower() not in self.suffixes

    def _create_copy_writer(self, destination: Path, plan: OutputPlan) -> ScanWriter:
        """Return the writer for a `destination` in the scan's own format. Read-only formats have none."""
        raise NotImplementedError


def _has_copc_name(path: Path) -> bool:
    return path.name.lower().endswith(".copc.laz")


def validate_output_location(source: Path | None, destination: Path) -> None:
    """Raise OutputError if `destination` is a directory, is the input `source`, or is not writable."""
    remedy = "choose another path"
    try:
        if destination.is_dir():
            raise OutputError(f"{destination}: is a directory; specify a file")
        if source and destination.exists() and destination.samefile(source):
            raise OutputError(f"{destination}: is the input, which is never changed; choose another name")
        directory = next((path for path in destination.absolute().parents if path.exists()), destination)
        if not directory.is_dir() or not os.access(directory, os.W_OK):
            raise OutputError(f"{destination}: {directory} is not a writable directory; {remedy}")
    except OSError as error:
        raise OutputError(f"{destination}: cannot be written ({error.strerror}); {remedy}") from error

"""Binary streams as input and output. A scan is read more than once, so it is copied to a temporary file."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from lcpseg.errors import OutputError
from lcpseg.io.discovery import PathPair, default_output_path, pair_with_output
from lcpseg.io.formats import SNIFFED_BYTES, detect_suffix
from lcpseg.progress import AdvanceCallback, Progress
from lcpseg.survey.status import TileResult

STREAM_NAME = "-"


class StreamAdapter(Progress):
    """Maps `source` and `destination` to paths, and forwards to `progress` with temporary paths as `-`."""

    def __init__(
        self,
        source: BinaryIO | str | Path,
        destination: BinaryIO | str | Path,
        temp_dir: Path | None,
        progress: Progress,
    ) -> None:
        self._source, self._destination, self._progress = source, destination, progress
        self._directory = Path(tempfile.mkdtemp(prefix="lcpseg-", dir=temp_dir))
        self._temporary_paths: list[Path] = []

    def create_pair(self) -> PathPair:
        if isinstance(self._source, str | os.PathLike):
            source = Path(self._source)
        else:
            prefix = self._source.read(SNIFFED_BYTES)
            self._temporary_paths.append(source := self._directory / f"stdin{detect_suffix(prefix)}")
            try:
                with source.open("wb") as file:
                    file.write(prefix)
                    shutil.copyfileobj(self._source, file)
            except OSError as error:
                cause = f"cannot store the input ({error.strerror}); choose another --temp-dir"
                raise OutputError(f"{self._directory.parent}: {cause}") from error
        if isinstance(self._destination, str | os.PathLike):
            return pair_with_output(source, self._destination)
        self._temporary_paths.append(output := self._directory / default_output_path(source).name)
        return PathPair(source, output)

    def deliver_result(self, result: TileResult) -> TileResult:
        if result.status == "done" and not isinstance(self._destination, str | os.PathLike):
            try:
                with result.output.open("rb") as file:
                    shutil.copyfileobj(file, self._destination)
                self._destination.flush()
            except BrokenPipeError:
                raise
            except OSError as error:
                raise OutputError(f"{STREAM_NAME}: cannot be written ({error.strerror or error})") from error
        return replace(
            result,
            input=Path(self._mask_paths(str(result.input))),
            output=Path(self._mask_paths(str(result.output))),
            error=result.error and type(result.error)(self._mask_paths(str(result.error))),
        )

    def close(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)

    def say(self, message: str) -> None:
        self._progress.say(self._mask_paths(message))

    @contextmanager
    def stage(self, name: str, total: float, unit: str = "points") -> Iterator[AdvanceCallback]:
        with self._progress.stage(name, total, unit) as advance:
            yield advance

    def _mask_paths(self, text: str) -> str:
        for path in self._temporary_paths:
            text = text.replace(str(path), STREAM_NAME)
        return text

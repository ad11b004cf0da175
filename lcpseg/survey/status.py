"""The result of each input."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lcpseg.errors import LcpsegError, ScanError
from lcpseg.io.provenance import Provenance
from lcpseg.tile_statistics import TileStatistics

TileStatus = Literal["done", "skipped", "failed", "planned"]  # "planned" only in a dry run

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TileResult(TileStatistics):
    input: Path
    output: Path  # also if it was not written; for a directory with no scans, that directory
    status: TileStatus
    seconds: float = 0.0  # reading and writing, plus its fraction of the job's scoring time
    model: str = ""
    error: LcpsegError | None = None
    stale: bool = False  # skipped, but its context tiles have changed since it was labelled

    @classmethod
    def from_provenance(
        cls, provenance: Provenance, source: Path, output: Path, status: TileStatus, **fields: Any
    ) -> "TileResult":
        fields |= vars(provenance.statistics)  # copied in memory only; `Provenance.to_json` stores them
        return cls(input=source, output=output, status=status, model=provenance.model, **fields)

    def as_json(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        line: dict[str, Any] = {"input": str(self.input), "status": self.status}
        if self.error:
            return line | {"error": str(self.error)}
        line |= {"output": str(self.output), "points": self.points, "model": self.model}
        if self.status != "planned":
            line |= {"classes": self.classes, "neighbours": self.neighbours}
        if self.status == "done":
            line["seconds"] = round(self.seconds, 3)
        if self.status == "skipped":
            line["stale"] = self.stale
        return line


def create_failure(source: Path, destination: Path, error: BaseException) -> TileResult:
    """Convert `error` to the result of `source`, so that the run continues. Log its traceback at DEBUG."""
    logger.debug("%s failed", source, exc_info=error)
    if isinstance(error, LcpsegError):
        reported = type(error)(str(error))  # a traceback would keep the scan's arrays alive
    elif isinstance(error, MemoryError):
        reported = ScanError(f"{source}: does not fit in memory; lower --max-memory or --pillar")
    else:
        reported = LcpsegError(
            f"{source}: failed unexpectedly ({type(error).__name__}: {error}); run it again"
        )
        reported.__cause__ = error
    return TileResult(input=source, output=destination, status="failed", error=reported)

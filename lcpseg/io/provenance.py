"""The provenance record of an output, from which a rerun skips it and a report summarises it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from lcpseg.boxes import Box
from lcpseg.errors import ScanError
from lcpseg.files import atomic_output
from lcpseg.io import Scan, open_scan
from lcpseg.io.identity import compute_sample_digest
from lcpseg.io.output import TEXT_SUFFIXES
from lcpseg.io.writer import decode_provenance
from lcpseg.tile_statistics import TileStatistics, UncertainRegion


class TileContext(NamedTuple):
    """The other tiles in a tile's buffer."""

    tile_count: int = 0
    digest: str = ""
    unreadable: tuple[str, ...] = ()  # the sample digests of those that could not be read


@dataclass(frozen=True)
class Provenance:
    """The first five fields identify a run of any kind of model. The others describe a survey tile."""

    model: str
    model_sha256: str
    options: Mapping[str, Any]
    input_sample_digest: str
    input_sha256: str
    is_auto: bool = False  # the model was selected from the scan
    context: TileContext = field(default_factory=TileContext)
    statistics: TileStatistics = field(default_factory=TileStatistics)

    def has_same_inputs(self, other: "Provenance") -> bool:
        """Return whether `other` has the same input file, model file and options."""
        hashes = self.input_sha256, self.model_sha256
        return hashes == (other.input_sha256, other.model_sha256) and self.options == other.options

    def to_json(self) -> dict[str, Any]:
        """These keys and their order are the stored format, which `parse` must read in every release."""
        result = {
            "points": self.statistics.points,
            "classes": self.statistics.classes,
            "kept": self.statistics.kept,
            "replaced": self.statistics.replaced,
            "not_finite": self.statistics.not_finite,
            "bounds": self.statistics.bounds,
            "confidence": self.statistics.confidence,
            "doubts": self.statistics.doubts,
            "neighbours": self.statistics.neighbours,
        }
        return {
            "model": self.model,
            "sha256": self.model_sha256,
            "options": self.options,
            "auto": self.is_auto,
            "input": [self.input_sample_digest, self.input_sha256],
            "context": [self.context.tile_count, self.context.digest, self.context.unreadable],
            "result": {key: value for key, value in result.items() if value},
        }

    @classmethod
    def parse(cls, stored: Mapping[str, Any]) -> "Provenance | None":
        """Return None if `stored` is corrupt, or has the only older format: 0.1.0's, with no "input"."""
        try:
            result, (tile_count, digest, unreadable) = dict(stored["result"]), stored["context"]
            bounds, confidence = result.get("bounds"), result.get("confidence")
            statistics = TileStatistics(
                points=int(result.get("points", 0)),
                classes={int(code): int(count) for code, count in dict(result.get("classes", {})).items()},
                kept=int(result.get("kept", 0)),
                replaced=int(result.get("replaced", 0)),
                not_finite=int(result.get("not_finite", 0)),
                bounds=Box(*((float(x), float(y), float(z)) for x, y, z in bounds)) if bounds else None,
                confidence=float(confidence) if confidence else None,
                doubts=[UncertainRegion(*map(float, region)) for region in result.get("doubts", ())],
                neighbours=int(result.get("neighbours", 0)),
            )
            sample_digest, sha256 = map(str, stored["input"])
            context = TileContext(int(tile_count), str(digest), tuple(map(str, unreadable)))
            settings = str(stored["model"]), str(stored["sha256"]), dict(stored["options"])
            return cls(*settings, sample_digest, sha256, bool(stored["auto"]), context, statistics)
        except (KeyError, TypeError, ValueError, OverflowError):
            return None


def read_stored_provenance(output: Path) -> Mapping[str, Any]:
    """Return an empty mapping unless lcpseg wrote `output` and it can still be opened."""
    try:
        if output.suffix.lower() not in TEXT_SUFFIXES:
            return open_scan(output).read_provenance() or {}
        stored = read_provenance_sidecar(output)
        return stored if stored and stored.get("output") == compute_sample_digest(output) else {}
    except (ScanError, OSError):
        return {}


def is_labelled_output(scan: Scan) -> bool:
    stored = scan.read_provenance()
    return "sha256" in (read_stored_provenance(scan.path) if stored is None else stored)


def read_provenance_sidecar(output: Path) -> Mapping[str, Any]:
    """Return the provenance of the text file `output`, even if that was edited. Empty if there is none."""
    try:
        return decode_provenance(_get_sidecar_path(output).read_bytes())
    except OSError:
        return {}


def write_provenance_sidecar(output: Path, content: Path, provenance: Mapping[str, Any]) -> None:
    """Store the `provenance` of a text `output`. Call this before `content` is renamed to `output`.

    The sidecar includes the digest of `content`, so it is not valid for an older file at that path.
    """
    if output.suffix.lower() in TEXT_SUFFIXES and content.stat().st_size:
        with atomic_output(_get_sidecar_path(output), output) as temporary_path:
            temporary_path.write_text(json.dumps({**provenance, "output": compute_sample_digest(content)}))


def _get_sidecar_path(output: Path) -> Path:
    return output.with_name(f".{output.name}.lcpseg")

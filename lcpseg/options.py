"""The settings of a prediction."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lcpseg.errors import SettingsError
from lcpseg.read_options import ReadOptions
from lcpseg.threads import count_available_cores

MAX_VOTES = 64
MIN_MEMORY_GB = 1.0
LIBRARY_BYTES = 450_000_000  # torch, numba and one chunk
# Of the memory budget: the spill store, what readers retain for writing, and the pillars being scored.
SPILL_MEMORY_FRACTION, READER_MEMORY_FRACTION, PILLAR_MEMORY_FRACTION = 0.2, 0.2, 0.6


@dataclass(frozen=True)
class PredictOptions:
    # The network
    pillar: float | None = None  # metres; default: the model's
    overlap: float | None = None  # metres between adjacent pillars; default: the model's
    votes: int = 1  # passes, at evenly spaced rotations about the vertical axis
    # Classes
    protect: bool = True  # withheld points, and classes that the model cannot produce, stay as they are
    keep: Sequence[int] = ()  # further existing classes that stay
    only: Sequence[int] = ()  # of the model's classes, write just these
    map: Mapping[int, int] = dataclasses.field(default_factory=dict)  # model code to output code
    min_confidence: float = 0.0  # a less confident point is left unclassified
    # The input file
    units: str | None = None
    crs: str | None = None
    columns: str | None = None
    # The output file
    field: str | None = None  # receives the labels instead of the classification
    confidence: bool = False
    probabilities: bool = False
    height_above_ground: bool = False
    colorize: bool = False
    upgrade: bool = False
    # Resources, which do not affect the output
    device: str | None = None  # default: CUDA when there is one
    threads: int | None = None  # default: every core that the process may use
    max_memory: float = 2.0  # GB
    temp_dir: Path | None = None  # default: the system's

    def __post_init__(self) -> None:
        if not 1 <= self.votes <= MAX_VOTES:
            raise SettingsError(f"votes must be from 1 to {MAX_VOTES}, not {self.votes}")
        if self.threads is not None and self.threads < 1:
            raise SettingsError(f"threads must be at least 1, not {self.threads}")
        if not all(code in range(256) for code in (*self.keep, *self.only, *self.map, *self.map.values())):
            raise SettingsError("class codes must be from 0 to 255")
        # Codes often come from numpy or a set, which JSON cannot serialise.
        for name in ("keep", "only"):
            object.__setattr__(self, name, tuple(sorted({int(code) for code in getattr(self, name)})))
        object.__setattr__(self, "map", {int(old): int(new) for old, new in self.map.items()})
        if not 0 <= self.min_confidence <= 1:
            raise SettingsError(f"min_confidence must be from 0 to 1, not {self.min_confidence}")
        if not MIN_MEMORY_GB <= self.max_memory < math.inf:
            raise SettingsError(f"max_memory must be at least {MIN_MEMORY_GB:g} GB, not {self.max_memory:g}")
        if self.temp_dir is not None and not Path(self.temp_dir).is_dir():
            raise SettingsError(f"{self.temp_dir}: no such directory; give an existing one as --temp-dir")
        if self.temp_dir is not None and not os.access(self.temp_dir, os.W_OK):
            raise SettingsError(f"{self.temp_dir}: is not a writable directory; choose another --temp-dir")

    @property
    def thread_count(self) -> int:
        return self.threads or count_available_cores()

    def compute_memory_budget(self, fraction: float) -> int:
        """Return, in bytes, `fraction` of what `max_memory` leaves after the libraries."""
        return round(fraction * (self.max_memory * 1e9 - LIBRARY_BYTES))

    def to_read_options(self, keep_bytes: int = 0) -> ReadOptions:
        return ReadOptions(self.units, self.crs, self.columns, keep_bytes)

    def to_json(self) -> dict[str, Any]:
        """Return the non-default options that affect the output. These keys and their order are stored."""
        values_and_defaults: dict[str, tuple[Any, Any]] = {
            "pillar": (self.pillar or None, None),
            "overlap": (self.overlap, None),
            "votes": (self.votes, 1),
            "protect": (self.protect, True),
            "keep": (list(self.keep), []),
            "only": (list(self.only), []),
            "map": ({str(code): target for code, target in self.map.items()}, {}),
            "min_confidence": (self.min_confidence, 0),
            "units": (self.units or None, None),
            "crs": (self.crs or None, None),
            "columns": (self.columns or None, None),
            "field": (self.field or None, None),
            "confidence": (self.confidence or None, None),
            "probabilities": (self.probabilities or None, None),
            "height_above_ground": (self.height_above_ground or None, None),
            "colorize": (self.colorize or None, None),
            "upgrade": (self.upgrade or None, None),
        }
        return {key: value for key, (value, default) in values_and_defaults.items() if value != default}

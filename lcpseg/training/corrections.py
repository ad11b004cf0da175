"""Decide whether a `NAME.labelled.EXT` holds a user's corrections, or only lcpseg's predictions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import Path

import numpy as np

from lcpseg.errors import LcpsegError
from lcpseg.io import ReadOptions, open_scan
from lcpseg.io.discovery import OUTPUT_MARKER, default_output_path
from lcpseg.io.output import TEXT_SUFFIXES
from lcpseg.progress import Progress, format_first_and_count


class OutputState(Enum):
    UNEDITED = "its class counts are those that lcpseg wrote"
    EDITED = "its class counts differ from those that lcpseg wrote"
    REWRITTEN = "another program has saved it without lcpseg's provenance"
    UNKNOWN = "it cannot be compared with what lcpseg wrote"


def get_output_state(path: Path, reading: ReadOptions) -> OutputState:
    """Compare the class counts with the provenance record. A copy changes the mtime, so that is not used."""
    from lcpseg.io.provenance import Provenance, read_provenance_sidecar  # imports torch and numba

    is_text = path.suffix.lower() in TEXT_SUFFIXES
    try:
        scan = open_scan(path, reading)
        stored = read_provenance_sidecar(path) if is_text else scan.read_provenance()
        if not stored:  # no editor removes the provenance sidecar of a text file, but a copy often does
            return OutputState.UNKNOWN if is_text else OutputState.REWRITTEN
        if (provenance := Provenance.parse(stored)) is None:
            return OutputState.UNKNOWN
        field = provenance.options.get("field") or scan.class_field or scan.field_names[-1]
        counts: Counter[int] = Counter()
        for chunk in scan.read_chunks([field]):
            codes, code_counts = np.unique_counts(chunk.fields[field])
            counts.update(dict(zip(codes.tolist(), code_counts.tolist(), strict=True)))
    except LcpsegError:
        return OutputState.UNKNOWN
    return OutputState.UNEDITED if counts == provenance.statistics.classes else OutputState.EDITED


def apply_corrections(
    scans: Mapping[Path, str], inputs: Sequence[Path], reading: ReadOptions, progress: Progress
) -> dict[Path, str]:
    """Return `scans` (path to site), with corrected outputs substituted and unedited ones removed.

    A file that is itself one of `inputs` is never removed, nor replaced by a file that `inputs` do not cover.
    """
    explicit_paths = {path.parent.resolve() / path.name for path in inputs if not path.is_dir()}
    selected: dict[Path, str] = {}
    skipped: dict[OutputState, list[Path]] = {}
    for path, site in scans.items():
        output, canonical_path = default_output_path(path), path.parent.resolve() / path.name
        if output.is_file() and (
            canonical_path not in explicit_paths or default_output_path(canonical_path) in explicit_paths
        ):
            state = get_output_state(output, reading)
            if state in (OutputState.EDITED, OutputState.REWRITTEN):
                progress.say(f"{output}: used instead of {path.name}, since {state.value}")
                selected[output] = site
                continue
            skipped.setdefault(state, []).append(output)
        if OUTPUT_MARKER in path.suffixes and get_output_state(path, reading) is OutputState.UNEDITED:
            if canonical_path not in explicit_paths:
                skipped.setdefault(OutputState.UNEDITED, []).append(path)
                continue
            progress.say(f"{path}: is an unedited output, so its labels are a model's predictions")
        selected[path] = site
    for state, paths in skipped.items():
        progress.say(
            f"{format_first_and_count(paths)}: not used, since {state.value}; "
            "to train on such a file, pass its path without its original's"
        )
    return selected

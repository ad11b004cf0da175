"""Find the predictions in a directory, and pair each with its ground truth."""

import os
from collections import defaultdict
from pathlib import Path

from lcpseg.errors import ScanError
from lcpseg.io import SCAN_SUFFIXES
from lcpseg.io.discovery import default_output_path, find_scans
from lcpseg.io.source import Source

_LABELLED_SUFFIX = default_output_path(Path("scan.laz")).suffixes[0]
_KNOWN_SUFFIXES = {*SCAN_SUFFIXES, ".copc", _LABELLED_SUFFIX}


def list_scans(path: Path, excluded: Path | None = None) -> list[Path]:
    """Return `path` if it is a file, or else the scans under it, except those under `excluded`."""
    if not os.path.isdir(path):  # noqa: PTH112 (`Path.is_dir` raises PermissionError)
        Source(path)  # raises ScanError if it cannot be read
        return [path]

    def raise_error(error: ScanError) -> None:
        raise error

    is_other_directory = excluded and os.path.isdir(excluded) and not excluded.samefile(path)  # noqa: PTH112
    return find_scans(path, excluded if is_other_directory else None, raise_error, include_readmes=False)


def list_predictions(path: Path, excluded: Path | None = None) -> list[Path]:
    """As `list_scans`, but if some scans are the default outputs of others, return only those."""
    scans = list_scans(path, excluded)
    outputs = set(map(default_output_path, scans))
    return [scan for scan in scans if scan in outputs] or scans


def pair_scans(predicted: Path, truth: Path) -> tuple[dict[Path, Path], list[Path]]:
    """Return every scan in `truth`, keyed by its prediction in `predicted`, and the unpaired predictions."""
    predictions, truths = list_predictions(predicted, truth), list_scans(truth, predicted)
    if not predicted.is_dir() and not truth.is_dir():
        return {predicted: truth}, []
    outputs = set(map(default_output_path, truths))
    truths = [scan for scan in truths if scan not in outputs]

    def get_key(scan: Path, root: Path) -> Path:
        """Return `north/a` for `north/a.labelled.copc.laz`; just `a` if either side is a single file."""
        key = scan.relative_to(root) if predicted.is_dir() and truth.is_dir() else Path(scan.name)
        while key.suffix.lower() in _KNOWN_SUFFIXES:
            key = key.with_suffix("")
        return key

    candidates = defaultdict(list)
    for scan in predictions:
        candidates[get_key(scan, predicted)].append(scan)
    if not predicted.is_dir():
        truths = [scan for scan in truths if get_key(scan, truth) in candidates]
        if not truths:
            raise ScanError(f"{predicted}: matches no file name in {truth}; give the true scan itself")
    if unpaired_truths := [scan for scan in truths if get_key(scan, truth) not in candidates]:
        count_suffix = f", nor have {len(unpaired_truths) - 1:,} more" if len(unpaired_truths) > 1 else ""
        remedy = "label it, or move it out of the truth"
        raise ScanError(f"{unpaired_truths[0]}: has no prediction in {predicted}{count_suffix}; {remedy}")
    pairs: dict[Path, Path] = {}
    for scan in truths:
        prediction = _select_prediction(candidates[get_key(scan, truth)], scan)
        if prediction in pairs:
            raise ScanError(f"{prediction}: matches both {pairs[prediction]} and {scan}; give the two files")
        pairs[prediction] = scan
    return pairs, [scan for scan in predictions if scan not in pairs]


def _select_prediction(candidates: list[Path], truth: Path) -> Path:
    """Among `candidates`, prefer the name that `predict` gives to `truth` over one in another format."""
    output = default_output_path(truth).name
    for name in (output, "".join(output.rsplit(_LABELLED_SUFFIX, 1)), truth.name):
        if matches := [scan for scan in candidates if scan.name == name]:
            candidates = matches
            break
    if len(candidates) > 1:
        raise ScanError(f"{truth}: its prediction could be {candidates[0]} or {candidates[1]}; remove one")
    return candidates[0]

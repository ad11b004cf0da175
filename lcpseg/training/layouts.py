"""Public datasets that load without conversion: their classes, scales and file name conventions."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lcpseg.errors import ScanError
from lcpseg.io import open_scan
from lcpseg.io.discovery import NON_SCAN_NAMES, default_output_path, find_scans
from lcpseg.io.sidecar import find_sidecar


@dataclass(frozen=True)
class DatasetLayout:
    classes: dict[int, str]  # without 0, which means unlabelled
    voxel: float  # metres
    pillar: float  # metres, as in the paper
    label_field: str | None = None
    columns: dict[str, str] = field(default_factory=dict)  # field name to column name, for headerless text


def _number_classes(names: str) -> dict[int, str]:
    return dict(enumerate(names.split(", "), start=1))


def _name_columns(*fields: str) -> dict[str, str]:
    return {name: f"column{number}" for number, name in enumerate(fields, start=4)}


LAYOUTS = {
    "npm3d": DatasetLayout(
        _number_classes("ground, building, pole, bollard, trash can, barrier, pedestrian, car, natural"),
        voxel=0.06,
        pillar=8.0,
        label_field="class",
    ),
    "semantic3d": DatasetLayout(
        _number_classes(
            "man-made terrain, natural terrain, high vegetation, low vegetation, building, hardscape, "
            "scanning artefact, car"
        ),
        voxel=0.1,
        pillar=8.0,
        columns=_name_columns("intensity", "red", "green", "blue"),
    ),
    "s3dis": DatasetLayout(
        _number_classes(
            "ceiling, floor, wall, beam, column, window, door, table, chair, sofa, bookcase, board, clutter"
        ),
        voxel=0.03,
        pillar=2.0,
        columns=_name_columns("red", "green", "blue"),
    ),
}

_OBJECTS_DIRECTORY = "Annotations"
_OBJECT_CODES = {name: code for code, name in LAYOUTS["s3dis"].classes.items()}
_AREA = re.compile(r"Area_\d+")
_NOT_SCANS = re.compile(rf"{NON_SCAN_NAMES.pattern}|.*alignmentangle\.txt", re.IGNORECASE)
_SEMANTIC3D_NAME = re.compile(r"intensity_rgb|semantic3d", re.IGNORECASE)


def find_training_scans(inputs: Sequence[Path]) -> dict[Path, str]:
    """Map each scan in `inputs` to its site name, excluding README files and lcpseg's own outputs."""
    found: dict[Path, tuple[Path, str]] = {}
    for input_path in inputs:
        if not os.path.lexists(input_path):
            raise ScanError(f"{input_path}: no such file or directory; check the path")
        for path in find_scans(input_path) if input_path.is_dir() else [input_path]:
            site = path.stem if input_path in (path, path.parent) else path.parent.name
            found.setdefault(path.parent.resolve() / path.name, (path, site))
    outputs = set(map(default_output_path, found))
    return {
        path: site
        for canonical_path, (path, site) in found.items()
        if canonical_path not in outputs and not _NOT_SCANS.fullmatch(path.name)
    }


def find_rooms(scans: Sequence[Path], assume_s3dis: bool = False) -> dict[Path, Path]:
    """Map each of `scans` that is an S3DIS object, or a room's unlabelled copy, to its room directory.

    `Annotations` is a common name, so a room also needs an `Area_N` parent, a known object or `assume_s3dis`.
    """
    rooms = {}
    for directory in {scan.parent for scan in scans}:
        resolved = directory.resolve()
        room = resolved.parent if resolved.name == _OBJECTS_DIRECTORY else resolved
        names = set(map(_get_object_name, (room / _OBJECTS_DIRECTORY).glob("*.txt")))
        if names and (assume_s3dis or _AREA.fullmatch(room.parent.name) or names & _OBJECT_CODES.keys()):
            rooms[directory] = room
    return {scan: rooms[scan.parent] for scan in scans if scan.parent in rooms and scan.suffix == ".txt"}


def find_room_objects(room: Path) -> dict[Path, int]:
    """Map each object file of the S3DIS `room` to its class code."""
    paths = (path for path in find_training_scans([room / _OBJECTS_DIRECTORY]) if path.suffix == ".txt")
    return {path: _OBJECT_CODES.get(_get_object_name(path), _OBJECT_CODES["clutter"]) for path in paths}


def _get_object_name(path: Path) -> str:
    return path.stem.partition("_")[0].lower()


def detect_layout(inputs: Sequence[Path]) -> str | None:
    """Return the key in LAYOUTS of the dataset that every scan in `inputs` is from, or None."""
    scans = list(find_training_scans(inputs))
    if not scans:
        return None
    if len(find_rooms(scans)) == len(scans):
        return "s3dis"
    if all(map(_is_semantic3d, scans)):
        return "semantic3d"
    return "npm3d" if all(map(_is_npm3d, scans)) else None


def _is_semantic3d(path: Path) -> bool:
    """Seven columns and a sidecar are common, so the name must agree too."""
    name_matches = path.suffix == ".txt" and _SEMANTIC3D_NAME.search(
        f"{path.parent.resolve().name}/{path.name}"
    )
    return bool(name_matches and find_sidecar(path)) and len(open_scan(path).field_names) == 7


def _is_npm3d(path: Path) -> bool:
    """The release with 50 classes has the same properties, but other codes."""
    if path.suffix != ".ply":
        return False
    scan = open_scan(path)
    if not {"class", "reflectance"} <= set(scan.field_names):
        return False
    first_chunk = next(scan.read_chunks(["class"]), None)
    return first_chunk is not None and bool(
        np.isin(first_chunk.fields["class"], [0, *LAYOUTS["npm3d"].classes]).all()
    )

"""Read objects with their labels: a class from the directory name, or a part for each point."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lcpseg.errors import TrainingError
from lcpseg.geometry.objects import NormalisedObject
from lcpseg.io import ReadOptions, open_scan
from lcpseg.objects.files import TEST_DIRECTORY_NAMES, ObjectFile, stack_coordinates, validate_point_count
from lcpseg.objects.parts import read_parts
from lcpseg.objects.voting import prepare_object
from lcpseg.progress import Progress, format_first_and_count


class ObjectExample(NamedTuple):
    path: Path
    group: str  # its class, or its category
    normalised: NormalisedObject
    codes: np.ndarray  # the part of each point of `normalised`, or IGNORED_PART; empty for a shape


def assign_groups(
    files: list[ObjectFile], task: str, default_category: str | None, progress: Progress
) -> list[ObjectFile]:
    """Return the `files` that have a group.

    If none has one, the category of parts is `default_category`, or else the name of their directory.
    """
    if not any(file.group for file in files) and files:
        if task == "shape":
            raise TrainingError(
                f"{files[0].path}: is in no class directory; put each class in its own subdirectory"
            )
        name = default_category or files[0].canonical_path.parent.name or "object"
        return [file._replace(relative_path=Path(name, file.path.name)) for file in files]
    if split := next((file for file in files if str(file.group).lower() in TEST_DIRECTORY_NAMES), None):
        raise TrainingError(
            f"{split.path}: would be of the class {split.group!r}; give the directory of class directories"
        )
    if ungrouped_paths := [file.path for file in files if not file.group]:
        progress.say(f"{format_first_and_count(ungrouped_paths)}: left out, being in no class directory")
    return [file for file in files if file.group]


def read_example(
    file: ObjectFile, task: str, labels: str | None, ignore: Collection[int], reading: ReadOptions
) -> ObjectExample:
    if task == "shape":
        validate_point_count(scan := open_scan(file.path, reading))
        normalised = prepare_object(stack_coordinates(file, scan.read_chunks()), task, file.path)
        return ObjectExample(file.path, str(file.group), normalised, np.empty(0, np.int16))
    xyz, codes = read_parts(file, labels, ignore, reading)
    normalised = prepare_object(xyz, task, file.path)
    return ObjectExample(file.path, str(file.group), normalised, codes[normalised.rows])

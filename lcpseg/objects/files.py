"""Find the files that each hold one object, and read them."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from lcpseg.chunks import PointChunk
from lcpseg.errors import ScanError
from lcpseg.io import Scan
from lcpseg.io.discovery import default_output_path, find_scans
from lcpseg.io.provenance import read_stored_provenance
from lcpseg.nn.devices import use_one_torch_thread
from lcpseg.progress import Progress, format_first_and_count
from lcpseg.threads import count_available_cores, limit_kernel_threads, prefetch_map

Result = TypeVar("Result")

MAX_POINTS = 20_000_000  # an object is read whole
TEST_DIRECTORY_NAMES = {"test", "val", "validation"}
SHAPENET_CATEGORIES, SHAPENET_SPLITS = "synsetoffset2category.txt", "train_test_split"
SHAPENET_DEPTH = 3  # ROOT/SYNSET/points/ID.pts


class ObjectFile(NamedTuple):
    path: Path
    relative_path: Path  # relative to the input directory
    synset: str | None = None  # its category, if it is in ShapeNetPart, where y is up

    @property
    def canonical_path(self) -> Path:
        """Identical for all paths to this directory entry."""
        return self.path.parent.resolve() / self.path.name

    @property
    def group(self) -> str | None:
        """Its class or category: its synset, or else its top directory below the input."""
        return self.synset or (self.relative_path.parts[0] if len(self.relative_path.parts) > 1 else None)

    def find_directory_name(self, names: Collection[str]) -> str | None:
        """Return the first of its directories in `names`: those below the input, or else its two parents."""
        parent_names = Path(os.path.abspath(self.path)).parts[-2:-4:-1]  # noqa: PTH100
        candidates = self.synset, *(self.relative_path.parts[:-1] or parent_names)
        return next((name for name in candidates if name in names), None)

    @property
    def is_test_split(self) -> bool:
        """Whether it is in a test directory, as in ModelNet's CLASS/test/."""
        return any(name.lower() in TEST_DIRECTORY_NAMES for name in self.relative_path.parts[1:-1])


def find_objects(
    inputs: Sequence[Path],
    purpose: Literal["train", "score", "label"],
    progress: Progress,
    on_error: Callable[[Path, ScanError], None] | None = None,
) -> list[ObjectFile]:
    """Return each file in `inputs` once.

    Of a split dataset, `purpose` "score" selects only the test objects, and "train" only the others.
    An input without files raises ScanError, or is passed to `on_error` if that is set.
    """
    files: dict[Path, ObjectFile] = {}
    for input_path in inputs:
        try:
            found = _find_input_files(
                input_path, ["train", "val"] if purpose == "train" else ["test"], progress
            )
        except ScanError as error:
            if on_error is None:
                raise
            on_error(input_path, error)
            continue
        if purpose != "label" and any(file.is_test_split for file in found):
            found = [file for file in found if file.is_test_split == (purpose == "score")]
            usage = "all that is scored" if purpose == "score" else "left out"
            progress.say(f"{input_path}: its test directories are {usage}")
        for file in found:
            files.setdefault(file.canonical_path, file)
    return list(files.values())


def _find_input_files(
    input_path: Path, shapenet_splits: Sequence[str], progress: Progress
) -> list[ObjectFile]:
    if not os.path.lexists(input_path):
        raise ScanError(f"{input_path}: no such file or directory; check the path")
    if not os.path.isdir(input_path):  # noqa: PTH112
        paths, directory = [input_path], input_path.parent
    elif os.path.isfile(input_path / SHAPENET_CATEGORIES):  # noqa: PTH113
        paths, directory = _list_shapenet_files(input_path, shapenet_splits), input_path
    else:
        paths, directory = _exclude_outputs(_find_linked_scans(input_path, progress), progress), input_path
    find_synset = cache(_find_synset)
    return [
        ObjectFile(path, path.relative_to(directory), find_synset(path.absolute().parent)) for path in paths
    ]


def _find_linked_scans(directory: Path, progress: Progress) -> list[Path]:
    """A class directory may be a link, which `find_scans` would not follow."""
    paths = []
    for root in [
        directory,
        *(path for path in sorted(directory.glob("[!.]*")) if path.is_symlink() and path.is_dir()),
    ]:
        with suppress(ScanError):
            paths += find_scans(root, on_error=lambda error: progress.say(str(error)), include_readmes=False)
    return sorted(paths) or find_scans(directory, include_readmes=False)


def _exclude_outputs(paths: list[Path], progress: Progress) -> list[Path]:
    """Objects may come from a labelled scan, so only a parts model's provenance marks an output."""
    outputs = set(map(default_output_path, paths)).intersection(paths)
    outputs |= {path for path in paths if "category" in read_stored_provenance(path)}
    if not outputs or len(outputs) == len(paths):
        return paths
    progress.say(
        f"{format_first_and_count(sorted(outputs))}: skipped as lcpseg's own output; name a file to use it"
    )
    return [path for path in paths if path not in outputs]


def map_files(
    function: Callable[[ObjectFile], Result],
    files: Sequence[ObjectFile],
    threads: int | None,
    progress: Progress,
) -> Iterator[Result]:
    """Yield `function(file)` for each of `files` in order, with one core per file."""

    def run_on_one_core(file: ObjectFile) -> Result:
        with limit_kernel_threads(1):
            return function(file)

    results = prefetch_map(run_on_one_core, files, threads or count_available_cores())
    with progress.stage("Objects", len(files), "files") as advance, use_one_torch_thread(), closing(results):
        for result in results:
            advance(1)
            yield result


def _list_shapenet_files(root: Path, splits: Sequence[str]) -> list[Path]:
    """The release with normals has SYNSET/ID.txt, and the one without has SYNSET/points/ID.pts."""
    paths = []
    for split in splits:
        list_path = root / SHAPENET_SPLITS / f"shuffled_{split}_file_list.json"
        try:
            entries = [entry.split("/")[-2:] for entry in json.loads(list_path.read_bytes())]
            for synset, name in sorted(entries):
                pts_path = root / synset / "points" / f"{name}.pts"
                paths.append(pts_path if pts_path.exists() else root / synset / f"{name}.txt")
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise ScanError(f"{list_path}: is missing or damaged; unpack ShapeNetPart again") from error
    return paths


def _find_synset(directory: Path) -> str | None:
    for synset in [directory, *directory.parents][: SHAPENET_DEPTH - 1]:
        if os.path.isfile(table_path := synset.parent / SHAPENET_CATEGORIES):  # noqa: PTH113
            rows = map(str.split, table_path.read_text(encoding="utf-8-sig", errors="replace").splitlines())
            return next((row[0] for row in rows if row[1:] == [synset.name]), None)
    return None


def validate_point_count(scan: Scan) -> None:
    if scan.estimated_points > MAX_POINTS:
        raise ScanError(
            f"{scan.path}: has over {MAX_POINTS:,} points, too many for one object; "
            "cut the object out, or label the scan with `lcpseg predict`"
        )


def stack_coordinates(file: ObjectFile, chunks: Iterable[PointChunk]) -> np.ndarray:
    """Return the (points, 3) coordinates of `chunks`, in metres with z up. A withheld point is NaN."""
    blocks = [np.empty((0, 3))]
    for chunk in chunks:
        blocks.append(
            np.column_stack([chunk.x, chunk.z, chunk.y] if file.synset else [chunk.x, chunk.y, chunk.z])
        )
        if chunk.withheld is not None:
            blocks[-1][chunk.withheld] = np.nan
    return np.concatenate(blocks)

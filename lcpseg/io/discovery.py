"""Find the input files of a run, and assign each an output path."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from lcpseg.errors import ScanError, SettingsError
from lcpseg.io import OUTPUT_SUFFIXES, SCAN_SUFFIXES
from lcpseg.progress import SILENT, Progress, format_first_and_count

OUTPUT_MARKER = ".labelled"  # precedes the suffix in a default output path
NON_SCAN_NAMES = re.compile(r"(read_?me|licen[cs]e)\.txt", re.IGNORECASE)
_READ_ONLY_SUFFIXES = SCAN_SUFFIXES - OUTPUT_SUFFIXES
# Unlike Path.is_dir, this is False for a path that cannot be examined, which then fails alone when opened.
_is_directory = os.path.isdir
_make_absolute = os.path.abspath  # unlike Path.absolute, it removes ".."


class PathPair(NamedTuple):
    source: Path
    destination: Path
    is_discovered: bool = False  # in a directory or a list, so it may be an earlier output


def find_scans(
    directory: Path,
    excluded: Path | None = None,
    on_error: Callable[[ScanError], None] | None = None,
    include_readmes: bool = True,
) -> list[Path]:
    """Return the scans under `directory`, except hidden files and those under the directory `excluded`.

    `on_error` is called for each unreadable directory. With `include_readmes`, README and LICENSE count.
    """

    def handle_error(error: OSError) -> None:
        if on_error:
            on_error(
                ScanError(f"{error.filename}: cannot be listed ({error.strerror}); check its permissions")
            )

    is_nested = excluded and excluded.resolve().is_relative_to(directory.resolve())
    excluded = excluded.resolve() if excluded and is_nested else None
    files, resolver = [], _PathResolver()
    for parent, subdirectories, names in os.walk(directory, onerror=handle_error):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    scans = [
        path
        for path in sorted(filter(_has_scan_suffix, files))
        if (include_readmes or not NON_SCAN_NAMES.fullmatch(path.name))
        and not (excluded and resolver.is_within(path, excluded))
    ]
    if not scans:
        raise ScanError(f"{directory}: holds no scans; lcpseg reads {', '.join(sorted(SCAN_SUFFIXES))}")
    return scans


def default_output_path(source: Path) -> Path:
    """Return `scan.labelled.laz` for a `source` `scan.laz`; `scan.labelled.copc.laz` for `scan.copc.laz`."""
    stem = Path(source.stem)
    copc_suffix = stem.suffix if stem.suffix.lower() == ".copc" else ""
    name = f"{source.stem.removesuffix(copc_suffix)}{OUTPUT_MARKER}{copc_suffix}{source.suffix}"
    return _with_writable_suffix(source, source.with_name(name))


def pair_with_output(source: Path, output: str | Path) -> PathPair:
    """`output` is the file to write for `source`, or its directory."""
    path = Path(output)
    return PathPair(
        source, _with_writable_suffix(source, path / source.name) if _names_directory(output) else path
    )


def discover_inputs(
    inputs: Sequence[Path],
    listed: Sequence[Path],
    output: str | Path | None,
    on_error: Callable[[Path, ScanError], None],
    progress: Progress = SILENT,
) -> list[PathPair]:
    """Pair every scan in `inputs` and `listed`, which are files or directories, with its output path.

    Under `output`, listed files keep their paths relative to their common directory. `on_error` is called
    for a directory with no scans, and the other inputs are still paired.
    """
    is_single_file = len(inputs) == 1 and not listed and not _is_directory(inputs[0])
    if output and is_single_file and not _names_directory(output):
        return [PathPair(inputs[0], Path(output))]
    output = _validate_output_directory(output) if output else None
    resolver = _PathResolver()
    listed, under_output = _split_listed(listed, output, resolver)
    # (scan, its path relative to `output`, is_discovered)
    scans = [(path, Path(path.name), False) for path in inputs if not _is_directory(path)]
    for directory in filter(_is_directory, [*inputs, *listed]):
        if output and output.resolve() == directory.resolve():
            raise SettingsError(
                f"{output}: is also the input, which is never replaced; choose another --output"
            )
        try:
            found_scans = find_scans(directory, output, partial(on_error, directory), include_readmes=False)
            scans += [(scan, scan.relative_to(directory), True) for scan in found_scans]
        except ScanError as error:
            on_error(directory, error)
    files = [path for path in listed if not _is_directory(path)]
    scans += [(*paths, True) for paths in zip(files, _strip_common_directory(files), strict=True)]
    previous_outputs = {_make_absolute(default_output_path(scan)) for scan, _, _ in scans}
    pairs: dict[str, PathPair] = {}
    for scan, relative_path, is_discovered in scans:
        if (key := _make_absolute(scan)) not in previous_outputs:
            destination = (
                _with_writable_suffix(scan, output / relative_path) if output else default_output_path(scan)
            )
            pairs.setdefault(key, PathPair(scan, destination, is_discovered))
    outputs = _validate_no_collisions(list(pairs.values()), resolver)
    if ignored_paths := [
        path for path in under_output if _has_scan_suffix(path) and resolver.resolve(path) not in outputs
    ]:
        cause = f"left out as being under {output}; to label such a file, name it"
        progress.say(f"{format_first_and_count(ignored_paths)}: {cause}")
    return list(pairs.values())


def count_common_parts(directories: Iterable[Sequence[str]]) -> int:
    """Return the length of the common prefix of `directories`, each given as path components."""
    return len(list(takewhile(lambda names: len(set(names)) == 1, zip(*directories, strict=False))))


class _PathResolver:
    """Resolves symbolic links, with a cache of directories: otherwise this dominates the planning time."""

    def __init__(self) -> None:
        self._resolve_directory = cache(os.path.realpath)

    def resolve(self, path: Path) -> str:
        directory, name = os.path.split(path)
        is_link = os.path.islink(path)  # noqa: PTH114
        resolved = (
            os.path.realpath(path) if is_link else f"{self._resolve_directory(directory)}{os.sep}{name}"
        )
        return resolved.casefold() if sys.platform in ("win32", "darwin") else resolved

    def is_within(self, path: Path, directory: Path) -> bool:
        """Return whether `path` is `directory` or is under it. A link to a file is not followed."""
        parent = self._resolve_directory(path if _is_directory(path) else path.parent)
        return f"{parent}{os.sep}".startswith(f"{self._resolve_directory(directory)}{os.sep}")


def _has_scan_suffix(path: Path) -> bool:
    return path.suffix.lower() in SCAN_SUFFIXES


def _with_writable_suffix(source: Path, destination: Path) -> Path:
    """A `source` in a read-only format is written as LAZ: as `a.e57.laz` if another scan maps to `a.laz`."""
    if source.suffix.lower() not in _READ_ONLY_SUFFIXES:
        return destination
    other_suffixes = {".laz", *_READ_ONLY_SUFFIXES} - {source.suffix.lower()}
    collides = any(os.path.lexists(source.with_suffix(suffix)) for suffix in other_suffixes)
    return destination.with_suffix(f"{destination.suffix}.laz" if collides else ".laz")


def _names_directory(output: str | Path) -> bool:
    return _ends_in_separator(output) or Path(output).is_dir() or not Path(output).suffix


def _ends_in_separator(output: str | Path) -> bool:
    return os.fspath(output).endswith(("/", os.sep))  # only a string can: Path strips it


def _validate_output_directory(output: str | Path) -> Path:
    path = Path(output)
    if path.is_file() or (_has_scan_suffix(path) and not _ends_in_separator(output) and not path.is_dir()):
        raise SettingsError(f"{path}: is the name of a file, but these inputs need a directory for --output")
    return path


def _split_listed(
    listed: Sequence[Path], output: Path | None, resolver: _PathResolver
) -> tuple[list[Path], list[Path]]:
    """Return the `listed` paths to label, and the presumed earlier outputs under `output`."""
    paths = [path for path in listed if not path.name.startswith("._")]  # macOS metadata files
    paths_under_output = {path for path in paths if output and resolver.is_within(path, output)}
    other_paths = [path for path in paths if path not in paths_under_output]
    return (other_paths, sorted(paths_under_output)) if other_paths else (paths, [])


def _strip_common_directory(files: Sequence[Path]) -> list[Path]:
    """An entry of `files` that is not a scan, such as a title, must not change the others' output paths."""
    parts = {path: Path(_make_absolute(path)).parts for path in files}
    depth = max(1, count_common_parts(parts[path][:-1] for path in files if _has_scan_suffix(path)))
    return [Path(*parts[path][depth if _has_scan_suffix(path) else 1 :]) for path in files]  # 1: the drive


def _validate_no_collisions(pairs: list[PathPair], resolver: _PathResolver) -> set[str]:
    """Return the resolved destinations of `pairs`. Raise if one is an input or another pair's output."""
    inputs, outputs = {resolver.resolve(pair.source): pair.source for pair in pairs}, dict[str, Path]()
    for source, destination, _ in pairs:
        if other := inputs.get(resolved := resolver.resolve(destination)):
            cause = f"the output of {source} would replace {other}"
            raise SettingsError(f"{destination}: {cause}; choose another --output")
        if (other := outputs.setdefault(resolved, source)) != source:
            raise SettingsError(
                f"{destination}: would be the output of both {other} and {source}; "
                "give a directory that contains both, or list the files with --files-from"
            )
    return set(outputs)

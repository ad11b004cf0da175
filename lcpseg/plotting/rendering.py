"""Draw a scan, a directory of tiles or a model as a PNG."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from lcpseg.chunks import PointChunk
from lcpseg.errors import OutputError, SettingsError
from lcpseg.evaluation.sampling import ScalarCloud
from lcpseg.files import validate_output_path
from lcpseg.io import ReadOptions, Scan
from lcpseg.io.scan import validate_output_location
from lcpseg.plotting.canvas import ImageSize
from lcpseg.plotting.coloured_cloud import ColouredCloud, ColourOptions, open_coloured_cloud
from lcpseg.plotting.footprint import Footprint, Point2D
from lcpseg.plotting.object_figure import draw_object
from lcpseg.plotting.scan_figure import DEFAULT_SIZE, draw_scan
from lcpseg.progress import SILENT, Progress
from lcpseg.shipped import MODELS_DIRECTORY, list_shipped_models

MIN_PIXELS, MAX_PIXELS = 200, 16_000


def render(
    source: str | Path,
    destination: str | Path | None = None,
    colours: ColourOptions | None = None,
    *,
    size: ImageSize = DEFAULT_SIZE,
    profile: Sequence[float | str] | None = None,
    strip: float | None = None,
    title: str | None = None,
    reading: ReadOptions | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Path:
    """Write a top view and a profile of `source` to `destination`, by default `NAME.png`. Return the path.

    `profile` is (x1, y1, x2, y2): either in the scan's own coordinates, or all four as percentages
    of the top view from its lower left corner, such as "50%". `strip` is the profile's width in metres.
    If `source` is a model file, or a shipped model's name that is not a path, the image shows its layers.
    """
    source, colours = Path(source), colours or ColourOptions()
    output_path = Path(destination) if destination else _get_default_image_path(source)
    if not all(pixels is None or MIN_PIXELS <= pixels <= MAX_PIXELS for pixels in size):
        raise SettingsError(f"--size must be from {MIN_PIXELS} to {MAX_PIXELS:,} pixels each way")
    if strip is not None and not 0 < strip < math.inf:
        raise SettingsError(f"--strip must be a width in metres above 0, not {strip:g}")
    endpoints = _parse_profile(profile) if profile is not None else None
    if output_path.suffix.lower() != ".png":
        raise SettingsError(f"{output_path}: the output is a PNG; end its name with .png")
    validate_output_location(source if os.path.lexists(source) else None, output_path)
    validate_output_path(output_path, overwrite)

    if model := _resolve_model(source):
        if endpoints or strip or replace(colours, scoring=None) != ColourOptions():
            raise SettingsError(
                f"{source}: is a model, whose plot takes only --size and --title; "
                f"to colour a scan by one of its filters, give the scan, with --model {source}"
            )
        from lcpseg.plotting.filters import draw_model  # imports torch

        with _translate_memory_error(output_path):
            draw_model(model, output_path, title, size)
        return output_path

    with _open_cloud(source, colours, reading, progress) as cloud, _translate_memory_error(output_path):
        read_batches, title = partial(cloud.read_batches, progress), cloud.title if title is None else title
        if not cloud.is_object:
            locate_profile = partial(_locate_profile, *endpoints, cloud.scans[0]) if endpoints else None
            omitted_count = draw_scan(
                read_batches, cloud.colouring, output_path, title, size, locate_profile, strip
            )
        elif endpoints or strip:
            raise SettingsError(f"{source}: an object is drawn whole; leave out --profile and --strip")
        else:
            points = ScalarCloud.concatenate(list(read_batches()))
            omitted_count = draw_object(points, cloud.colouring, output_path, title, size)
    if omitted_count:
        progress.say(f"{output_path}: omits {omitted_count:,} points, which are outliers or not finite")
    return output_path


def _resolve_model(source: Path) -> str | Path | None:
    """Return the argument of `load_model`, if `source` is a model. An existing path takes precedence."""
    if str(source) in list_shipped_models() and not os.path.lexists(source):
        return str(source)
    return source if source.suffix.lower() == ".safetensors" else None


def _open_cloud(
    source: Path, colours: ColourOptions, read_options: ReadOptions | None, progress: Progress
) -> AbstractContextManager[ColouredCloud]:
    if not colours.by_filter:
        return nullcontext(open_coloured_cloud(source, colours, read_options, progress))
    from lcpseg.plotting.filters import open_responses  # imports torch

    return open_responses(source, colours, read_options, progress)


@contextmanager
def _translate_memory_error(output_path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise OutputError(f"{output_path}: does not fit in memory; lower --size") from error


def _get_default_image_path(source: Path) -> Path:
    if _resolve_model(source) and MODELS_DIRECTORY.resolve() in source.resolve().parents:
        return Path(f"{source.stem}.png")  # not inside the installed package
    if not source.is_dir():
        return source.with_suffix(".png")
    directory = source.resolve() if source.name in ("", "..") else source
    return directory.parent / f"{directory.name}.png"


def _parse_profile(profile: Sequence[float | str]) -> tuple[np.ndarray, bool]:
    """Return the endpoints in `profile` as a (2, 2) array, and whether they are percentages."""
    tokens = [str(token).strip() for token in profile]
    is_relative = all(token.endswith("%") for token in tokens)
    try:
        endpoints = np.reshape([float(token[:-1] if is_relative else token) for token in tokens], (2, 2))
    except ValueError:
        endpoints = np.zeros((2, 2))
    if not np.isfinite(endpoints).all() or (endpoints[0] == endpoints[1]).all():
        raise SettingsError(
            f"--profile {','.join(tokens)} is not a line; give X1,Y1,X2,Y2 in the scan's coordinates, "
            "or as percentages of the top view, such as 0%,30%,100%,30%"
        )
    return endpoints, is_relative


def _locate_profile(
    endpoints: np.ndarray, is_relative: bool, scan: Scan, footprint: Footprint
) -> tuple[Point2D, Point2D]:
    """Convert `endpoints`, in percent of `footprint` or in the units of `scan`, to metres."""
    if is_relative:
        start, end = (
            footprint.transform.to_world(x * footprint.width, y * footprint.height)
            for x, y in endpoints / 100
        )
        return start, end
    chunk = scan.convert_to_metres(PointChunk(endpoints[:, 0], endpoints[:, 1], np.zeros(2)))
    x, y = footprint.transform.to_local(chunk.x, chunk.y)
    if not (x.max() >= 0 and x.min() <= footprint.width and y.max() >= 0 and y.min() <= footprint.height):
        raise SettingsError(f"{scan.path}: the --profile misses it; `lcpseg info` shows its bounds")
    return (chunk.x[0], chunk.y[0]), (chunk.x[1], chunk.y[1])

"""The input of `render` and `view`: the points of some scans, and their colouring."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from lcpseg.errors import ScanError, SettingsError
from lcpseg.evaluation.comparison import ScanComparison, create_code_readers
from lcpseg.evaluation.evaluate import evaluate
from lcpseg.evaluation.labels import CodeReader, find_class_names, find_label_field, open_uncached
from lcpseg.evaluation.pairing import list_predictions
from lcpseg.evaluation.recoding import CodeMapper, EvaluateOptions
from lcpseg.evaluation.sampling import ScalarCloud
from lcpseg.io import ReadOptions, Scan
from lcpseg.io.description import get_crs_name
from lcpseg.plotting.colouring import (
    CONFIDENCE_COLOURS,
    VIRIDIS,
    ClassColouring,
    Colouring,
    ErrorColouring,
    GradientColouring,
)
from lcpseg.progress import Progress

CLASS, CONFIDENCE, ERROR = "class", "confidence", "error"  # values of `ColourOptions.by`


@dataclass(frozen=True)
class ColourOptions:
    by: str | None = None  # "class", "confidence", "error" or a field; default: error if `truth`, else class
    limits: tuple[float, float] | None = None  # the values at the ends of the colour scale
    field: str | None = None  # the label field; default: the one that lcpseg wrote, else the classification
    model: str | Path | None = None  # provides the class names, or the filter
    truth: str | Path | None = None
    scoring: EvaluateOptions | None = None  # how labels are compared with the truth
    layer: int | None = None  # with `channel`, the filter whose response is the colour; both count from 1
    channel: int | None = None

    @property
    def by_filter(self) -> bool:
        return self.layer is not None or self.channel is not None

    def __post_init__(self) -> None:
        if self.by_filter and (self.by or self.field or self.truth):
            raise SettingsError("with --layer or --channel, leave out --by, --field and --truth")
        if self.by == ERROR and self.truth is None:
            raise SettingsError("--by error needs the true labels; add --truth")
        if self.by not in (None, ERROR) and self.truth is not None:
            raise SettingsError(f"--truth colours by error; leave it out, or leave out --by {self.by}")
        if self.limits and not self.by_filter and (self.truth is not None or self.by in (None, CLASS)):
            raise SettingsError("--range is for numbers; add --by with a field, such as confidence")
        if self.limits and not 0 < self.limits[1] - self.limits[0] < math.inf:
            raise SettingsError("--range needs a low and a higher number, such as 0,20")


@dataclass(frozen=True)
class ColouredCloud:
    title: str
    colouring: Colouring
    scans: list[Scan]
    readers: list[Callable[[], Iterator[ScalarCloud]]]  # each yields batches of points in metres
    is_object: bool = False  # a single object, drawn from three sides

    def read_batches(self, progress: Progress) -> Iterator[ScalarCloud]:
        with progress.stage("Reading", sum(scan.estimated_points for scan in self.scans)) as advance:
            for read_points in self.readers:
                for points in read_points():
                    yield points
                    advance(len(points))


def open_coloured_cloud(
    source: Path, colours: ColourOptions, read_options: ReadOptions | None, progress: Progress
) -> ColouredCloud:
    """Open `source`, a scan or a directory of tiles, with the colouring that `colours` selects."""
    if colours.by_filter:
        raise SettingsError("only `render` colours by a filter; leave out the layer and channel")
    title = source.resolve().name
    if colours.truth is not None:
        cloud = _open_by_error(source, Path(colours.truth), title, colours, read_options, progress)
    else:
        scans = [open_uncached(path, read_options) for path in list_predictions(source)]
        open_cloud = _open_by_class if colours.by in (None, CLASS) else _open_by_field
        cloud = open_cloud(scans, title, colours)
    if len(cloud.scans) > 1 and len(crs_names := set(filter(None, map(get_crs_name, cloud.scans)))) > 1:
        progress.say(f"{source}: mixes {' and '.join(sorted(crs_names)[:2])}, so tiles may be misaligned")
    return cloud


def _open_by_class(scans: list[Scan], title: str, colours: ColourOptions) -> ColouredCloud:
    reader = CodeReader("colour it as a number with --by")

    def read_points(scan: Scan) -> Iterator[ScalarCloud]:
        field = find_label_field(scan, colours.field)
        for chunk in scan.read_chunks([field] if field else []):
            codes = reader.read_codes(scan, chunk, field) if field else np.zeros(len(chunk), np.uint8)
            yield ScalarCloud.from_chunk(chunk, codes)

    field = find_label_field(scans[0], colours.field)
    names = find_class_names(scans[0], field, colours.model) if field else {0: "no label"}
    return ColouredCloud(title, ClassColouring(names), scans, [partial(read_points, scan) for scan in scans])


def _open_by_field(scans: list[Scan], title: str, colours: ColourOptions) -> ColouredCloud:
    field = str(colours.by)
    is_confidence = field == CONFIDENCE
    for scan in scans:
        if is_confidence and not scan.has_field(field):
            raise ScanError(f"{scan.path}: has no confidence; label it with `lcpseg predict --confidence`")
        scan.check_field(field)

    def read_points(scan: Scan) -> Iterator[ScalarCloud]:
        return (ScalarCloud.from_chunk(chunk, chunk.fields[field]) for chunk in scan.read_chunks([field]))

    limits = colours.limits or ((0.5, 1.0) if is_confidence else None)
    stops = CONFIDENCE_COLOURS if is_confidence else VIRIDIS
    gradient = GradientColouring(field, limits, stops, is_averaged=is_confidence)
    return ColouredCloud(title, gradient, scans, [partial(read_points, scan) for scan in scans])


def _open_by_error(
    source: Path,
    truth: Path,
    title: str,
    colours: ColourOptions,
    read_options: ReadOptions | None,
    progress: Progress,
) -> ColouredCloud:
    """Evaluate `source` against `truth` first, since the result determines how codes are mapped."""
    options = colours.scoring or EvaluateOptions()
    scores = evaluate(
        source,
        truth,
        options,
        field=colours.field,
        model=colours.model,
        reading=read_options,
        progress=progress,
    )
    for note in scores.notes:
        progress.say(note)
    mapper = CodeMapper(options, scores.vegetation_merged)

    def read_points(scan: Scan, truth_path: Path) -> Iterator[ScalarCloud]:
        comparison = ScanComparison(scan, open_uncached(truth_path, read_options), colours.field, options)
        for predicted, true_codes in comparison.read_chunks(create_code_readers()):
            errors = mapper.compute_errors(true_codes, predicted.values)
            yield replace(predicted, values=errors).to_metres(scan)

    scans = [open_uncached(file.predicted, read_options) for file in scores.files]
    return ColouredCloud(
        f"{title}: accuracy {scores.accuracy:.1f}%, mIoU {scores.miou:.1f}%",
        ErrorColouring(),
        scans,
        [partial(read_points, scan, file.truth) for scan, file in zip(scans, scores.files, strict=True)],
    )

"""The Python interface: label a file, a survey or arrays in one call."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from lcpseg.chunks import CHUNK_POINTS, PointChunk
from lcpseg.errors import ScanError, SettingsError
from lcpseg.files import Paths, to_paths
from lcpseg.geometry.preprocessing import COLOUR_FIELDS
from lcpseg.inference.choice import AUTO, choose_model_for_chunks
from lcpseg.inference.segmenter import Segmenter
from lcpseg.io.discovery import PathPair, default_output_path, discover_inputs
from lcpseg.io.source import Source
from lcpseg.nn.model import Model, load_model
from lcpseg.options import PredictOptions
from lcpseg.plotting.survey_report import validate_report_path, write_report
from lcpseg.progress import SILENT, Progress
from lcpseg.survey.lists import read_path_list
from lcpseg.survey.planning import SurveyOptions
from lcpseg.survey.run import SurveyRun
from lcpseg.survey.status import TileResult, create_failure
from lcpseg.survey.streams import StreamAdapter


def label_file(
    source: str | Path,
    destination: str | Path | None = None,
    *,
    model: Model | str | Path = AUTO,
    options: PredictOptions | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> TileResult:
    """Write a labelled copy of `source` to `destination`; by default `NAME.labelled.EXT` in its directory."""
    output_path = Path(destination) if destination else default_output_path(Path(source))
    run = SurveyRun(model, options or PredictOptions(), SurveyOptions(overwrite, resume=False), progress)
    (result,) = run.label_pairs([PathPair(Path(source), output_path)])
    if result.error:
        raise result.error
    return result


def label_survey(
    inputs: Paths = (),
    output: str | Path | None = None,
    *,
    listed: Paths = (),
    model: Model | str | Path = AUTO,
    options: PredictOptions | None = None,
    overwrite: bool = False,
    refresh_stale: bool = False,
    borrow: bool = True,
    dry_run: bool = False,
    scheduler: str | None = None,
    report: str | Path | None = None,
    progress: Progress = SILENT,
    on_result: Callable[[TileResult], None] = lambda _: None,
) -> list[TileResult]:
    """Label the files and directories in `inputs`, adjacent tiles as one scan, and skip finished outputs.

    A failed scan gives a result with an `error`; only an error that affects every scan is raised. `listed`
    is paths, or a file that lists them; they keep their directory tree under `output`. `on_result` is
    called with each result in the caller's thread. The other parameters are `lcpseg predict`'s options.
    """
    start_time, results = time.perf_counter(), list[TileResult]()

    def add_result(result: TileResult) -> None:
        results.append(result)
        on_result(result)

    paths = to_paths(inputs)
    if isinstance(listed, str | os.PathLike):
        with Source(Path(listed)).open() as stream:
            listed = read_path_list(stream)
    pairs = discover_inputs(
        paths,
        to_paths(listed),
        output,
        lambda path, error: add_result(create_failure(path, path, error)),
        progress,
    )
    if report:
        validate_report_path(Path(report), overwrite)
    survey_options = SurveyOptions(overwrite, refresh_stale, borrow, dry_run, scheduler)
    run = SurveyRun(model, options or PredictOptions(), survey_options, progress)
    with closing(run.label_pairs(pairs)) as completed:
        for result in completed:
            add_result(result)
    if report and not dry_run:
        write_report(Path(report), results, run, time.perf_counter() - start_time)
    return results


def label_stream(
    source: BinaryIO | str | Path,
    destination: BinaryIO | str | Path,
    *,
    model: Model | str | Path = AUTO,
    options: PredictOptions | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    report: str | Path | None = None,
    progress: Progress = SILENT,
) -> TileResult:
    """Like `label_survey` for one scan. `source` and `destination` may be binary streams, reported as `-`.

    The points pass through a temporary file. A stream gets the input's format, and nothing if the scan fails.
    """
    start_time, options = time.perf_counter(), options or PredictOptions()
    if report:
        validate_report_path(Path(report), overwrite)
    with closing(StreamAdapter(source, destination, options.temp_dir, progress)) as adapter:
        run = SurveyRun(model, options, SurveyOptions(overwrite, dry_run=dry_run), adapter)
        (result,) = run.label_pairs([adapter.create_pair()])
        result = adapter.deliver_result(result)
    if report and not dry_run:
        write_report(Path(report), [result], run, time.perf_counter() - start_time)
    return result


def label_points(
    xyz: ArrayLike,
    return_number: ArrayLike | None = None,
    number_of_returns: ArrayLike | None = None,
    *,
    fields: Mapping[str, ArrayLike] | None = None,
    model: Model | str | Path = AUTO,
    options: PredictOptions | None = None,
    progress: Progress = SILENT,
) -> np.ndarray:
    """Return a uint8 class code for each row of `xyz` (n, 3; metres, z up). A non-finite point gets 0.

    `fields` holds the model's other inputs, such as "red", "green" and "blue".
    """
    if options and (options.crs or options.units not in (None, "m")):
        raise SettingsError("units and crs apply only to files; give xyz in metres")
    points = np.asarray(xyz)
    if points.ndim != 2 or points.shape[1] != 3:
        raise ScanError(f"xyz must have shape (n, 3), not {points.shape}")
    return_fields = [np.asarray(field) for field in (return_number, number_of_returns) if field is not None]
    if [field.shape for field in return_fields] not in ([], [(len(points),)] * 2):
        raise ScanError(
            "give both return_number and number_of_returns, with a value for each point, or neither"
        )

    fields, options = fields or {}, options or PredictOptions()
    if model == AUTO:
        colours = {name: np.asarray(fields.get(name)) for name in COLOUR_FIELDS}
        has_colour = all(channel.shape == (len(points),) for channel in colours.values())
        x, y, z = np.asarray(points, np.float64).T
        model, reason = choose_model_for_chunks([PointChunk(x, y, z, fields=colours if has_colour else {})])
        progress.say(f"Using {model}: {reason}")
    segmenter = Segmenter(model if isinstance(model, Model) else load_model(model), options)
    columns = {
        name: np.asarray(fields.get(name)) for name in segmenter.list_chunk_fields(fields.__contains__)
    }
    for name, column in columns.items():
        if column.shape != (len(points),):
            raise ScanError(f"the model needs fields[{name!r}], with a value for each point")

    def create_chunk(rows: slice) -> PointChunk:
        x, y, z = np.ascontiguousarray(points[rows].T, np.float64)
        return_numbers, return_counts = [field[rows].astype(np.uint8) for field in return_fields] or (
            None,
            None,
        )
        return PointChunk(
            x,
            y,
            z,
            return_numbers,
            return_counts,
            fields={name: column[rows] for name, column in columns.items()},
        )

    chunks = (
        create_chunk(slice(start, start + CHUNK_POINTS)) for start in range(0, len(points), CHUNK_POINTS)
    )
    return segmenter.label(chunks, len(points), "the points", progress)

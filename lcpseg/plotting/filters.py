"""Visualise a network: a filter's response, and each layer's neighbourhood."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from lcpseg.chunks import PointChunk
from lcpseg.errors import ModelError, SettingsError
from lcpseg.evaluation.labels import open_uncached
from lcpseg.evaluation.pairing import list_predictions
from lcpseg.evaluation.sampling import ScalarCloud
from lcpseg.inference.choice import AUTO, choose_model
from lcpseg.inference.results import ResultColumn
from lcpseg.inference.scale import UNIT_CHECK_TILE_COUNT, validate_survey_unit
from lcpseg.io import ReadOptions, Scan
from lcpseg.nn.lcp import LCP
from lcpseg.nn.model import load_model
from lcpseg.nn.probe import list_layers
from lcpseg.objects.files import find_objects, stack_coordinates, validate_point_count
from lcpseg.options import PredictOptions
from lcpseg.plotting.canvas import ImageSize
from lcpseg.plotting.coloured_cloud import ColouredCloud, ColourOptions
from lcpseg.plotting.colouring import BLUE_TO_RED, GradientColouring
from lcpseg.plotting.layers import DistanceWeighting, LearnedLayer, draw_layers
from lcpseg.plotting.responses import ObjectProbe, ScanProbe
from lcpseg.progress import SILENT, Progress
from lcpseg.survey.models import MODEL_SELECTION_TILE_COUNT

SUGGESTION_COUNT = 4  # the number of channels suggested when the requested one is constant


def draw_model(name_or_path: str | Path, destination: Path, title: str | None, size: ImageSize) -> None:
    """Plot the radius and distance weighting of each layer of the model `name_or_path`."""
    model = load_model(name_or_path)
    if model.settings.architecture.uses_kpconv:
        raise ModelError(
            f"{name_or_path}: uses KPConv, which learns no radius or distance weighting; give an LCP model, "
            "or draw a filter with `lcpseg render SCAN --model MODEL --layer 1 --channel 1`"
        )
    layers = [
        LearnedLayer(
            f"{layer.branch} {layer.stage}".strip(),
            layer.channels,
            layer.convolution.radius.item(),
            DistanceWeighting(*layer.convolution.window.tolist()),
        )
        for layer in list_layers(model.network)
        if isinstance(layer.convolution, LCP)
    ]
    unit = "metres" if model.settings.task == "scene" else "object radii"
    title = f"{model.name}: what each layer learned" if title is None else title
    draw_layers(layers, unit, destination, title, size)


@contextmanager
def open_responses(
    source: Path, colours: ColourOptions, read_options: ReadOptions | None, progress: Progress
) -> Iterator[ColouredCloud]:
    """Yield `source` coloured by a filter. The network runs once, however often the points are read."""
    scans = [open_uncached(path, read_options) for path in list_predictions(source)]
    scans_by_size = sorted(scans, key=lambda scan: -scan.estimated_points)
    model_name = colours.model or AUTO
    model = load_model(
        choose_model(scans_by_size[:MODEL_SELECTION_TILE_COUNT]).model if model_name == AUTO else model_name
    )
    label = f"layer {colours.layer}, channel {colours.channel}"
    gradient = GradientColouring(label, colours.limits, BLUE_TO_RED)
    title = f"{source.resolve().name}: a filter of {model.name}"
    build_cloud = partial(ColouredCloud, title, gradient, scans)
    probe: ObjectProbe | ScanProbe
    if model.settings.task == "scene":
        probe = ScanProbe(model, colours.layer, colours.channel, PredictOptions(device="cpu"))
        if not any(scan.units_stated for scan in scans):
            validate_survey_unit(scans_by_size[:UNIT_CHECK_TILE_COUNT], probe.options)
        point_count = sum(scan.estimated_points for scan in scans)
        with probe.compute_responses(
            _read_chunks(scans, probe), point_count, str(source), progress
        ) as responses:
            yield build_cloud([partial(_read_scan_responses, scans, responses)])
    elif source.is_dir():
        raise SettingsError(f"{source}: is a directory, but {model.name} takes one object; give a file")
    else:
        probe = ObjectProbe(model, colours.layer, colours.channel)
        yield build_cloud([partial(_read_object_responses, scans[0], probe)], is_object=True)
    if gradient.is_constant:
        channels = ", ".join(str(channel + 1) for channel in probe.network.rank_channels(SUGGESTION_COUNT))
        remedy = f"those that vary most here are {channels}" if channels else "try another --layer"
        progress.say(f"{source}: {gradient.name} is the same nearly everywhere; {remedy}")


def _read_chunks(scans: list[Scan], probe: ScanProbe) -> Iterator[PointChunk]:
    """Yield the chunks of all `scans` as one source, so that tile edges leave no artefacts."""
    fields = probe.list_chunk_fields(lambda name: all(scan.has_field(name) for scan in scans))
    for scan in scans:
        for chunk in scan.read_chunks(fields):
            yield chunk if scan.has_las_classes else replace(chunk, classification=None)


def _read_scan_responses(scans: list[Scan], values: ResultColumn) -> Iterator[ScalarCloud]:
    end = 0
    for scan in scans:
        for chunk in scan.read_chunks():
            yield ScalarCloud.from_chunk(chunk, values[end : (end := end + len(chunk))])


def _read_object_responses(scan: Scan, probe: ObjectProbe) -> Iterator[ScalarCloud]:
    validate_point_count(scan)
    xyz = stack_coordinates(find_objects([scan.path], "label", SILENT)[0], scan.read_chunks())
    xyz = xyz[np.isfinite(xyz).all(axis=1)]
    x, y, z = xyz.T
    yield ScalarCloud(x, y, z, probe.compute_responses(xyz, scan.path))

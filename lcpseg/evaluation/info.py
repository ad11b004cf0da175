"""Describe a scan: format, CRS, bounds, density, classes and provenance."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lcpseg.classes import name_codes
from lcpseg.errors import ScanError
from lcpseg.evaluation.labels import (
    CodeReader,
    find_class_names,
    find_label_field,
    find_provenance,
    open_uncached,
)
from lcpseg.evaluation.metrics import find_unique_codes
from lcpseg.evaluation.sampling import ReservoirSampler, ScalarCloud, estimate_covered_area
from lcpseg.inference.choice import choose_model
from lcpseg.io import ReadOptions
from lcpseg.io.description import get_crs_name, get_unit_names, read_raw_chunks
from lcpseg.progress import SILENT, Progress

MIN_POINTS_FOR_DENSITY = 100


@dataclass(frozen=True)
class ScanInfo:
    format: str
    points: int
    not_finite: int  # the number of points with a non-finite coordinate
    fields: list[str]
    crs: str | None
    units: tuple[str, str]  # horizontal and vertical
    units_stated: bool
    bounds: dict[str, tuple[float, float]]  # of x, y and z in `units`, measured from the points
    density: float | None  # points per square metre of covered area
    class_field: str | None  # None if no field holds class codes
    classes: dict[int, int]  # point counts, by code
    class_names: dict[int, str]
    record: Mapping[str, Any] | None  # the provenance, as `find_provenance` returns it
    model: str | None  # the shipped model that `auto` selects
    reason: str  # why it selects that model, or none


def describe_scan(
    path: str | Path, *, reading: ReadOptions | None = None, progress: Progress = SILENT
) -> ScanInfo:
    """Describe the scan at `path`. Every point is read, since headers can be wrong and lack class counts."""
    scan = open_uncached(Path(path), reading)
    units, field = get_unit_names(scan), find_label_field(scan)
    point_count, sampler, reader, classes = 0, ReservoirSampler(), CodeReader(""), Counter[int]()
    bounds: dict[str, tuple[float, float]] = {}
    with progress.stage("Reading", scan.estimated_points) as advance:
        for chunk in read_raw_chunks(scan, [field] if field else []):
            point_count += len(chunk)
            finite_points = ScalarCloud.from_chunk(chunk, np.zeros(len(chunk), np.uint8)).select_finite()
            sampler.add_points(finite_points)
            for axis, values in (
                zip("xyz", (finite_points.x, finite_points.y, finite_points.z), strict=True)
                if finite_points
                else ()
            ):
                extremes = [
                    round(float(value), 9) for value in (values.min(), values.max(), *bounds.get(axis, ()))
                ]
                bounds[axis] = min(extremes), max(extremes)
            if field:
                try:
                    codes, indices = find_unique_codes(reader.read_codes(scan, chunk, field))
                    classes.update(dict(zip(codes, np.bincount(indices).tolist(), strict=True)))
                except ScanError:  # such as a `label` field of instance IDs
                    field, classes = None, Counter()
            advance(len(chunk))
    model: str | None
    try:
        choice = choose_model([scan])
        model, reason = choice.model, choice.reason
    except ScanError as error:
        model, reason = None, str(error).removeprefix(f"{scan.path}: ")
    xy = sampler.get_sample().to_metres(scan).select_finite().xyz[:, :2]
    return ScanInfo(
        format=scan.format_name,
        points=point_count,
        not_finite=point_count - sampler.added_count,
        fields=list(scan.field_names),
        crs=get_crs_name(scan),
        units=units,
        units_stated=scan.units_stated,
        bounds=bounds,
        density=sampler.added_count / estimate_covered_area(xy)
        if len(xy) >= MIN_POINTS_FOR_DENSITY
        else None,
        class_field=field,
        classes=dict(sorted(classes.items())),
        class_names=name_codes(classes, find_class_names(scan, field)),
        record=find_provenance(scan),
        model=model,
        reason=reason,
    )

"""Score a model on held-out scans or areas, labelled as `lcpseg predict` would label them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lcpseg.chunks import CHUNK_POINTS, PointChunk
from lcpseg.evaluation.metrics import compute_class_iou, count_pairs
from lcpseg.geometry.features import NOT_FIRST_RETURN, NOT_LAST_RETURN
from lcpseg.geometry.preprocessing import COLOUR_FIELDS, INTENSITY_FIELD
from lcpseg.inference.segmenter import Segmenter
from lcpseg.nn.model import Model
from lcpseg.options import PredictOptions
from lcpseg.training.dataset import LabelledScan, is_inside

MIN_POINTS = 200  # a class with fewer exact labels is not scored
BUFFER_VOXELS = 24  # of context around a held-out area


def score_scans(
    model: Model, scans: list[LabelledScan], allowed: np.ndarray, options: PredictOptions
) -> dict[str, float]:
    """Return each class's IoU in percent: over all held-out areas, or averaged over sites for whole `scans`.

    `allowed` is `LabelMap.allowed`.
    """
    settings = replace(model.settings, bands=())
    model = replace(model, settings=settings)
    # The paper's sixteenfold overlap would take longer than the training between two validations.
    segmenter = Segmenter(model, replace(options, overlap=min(settings.overlap, settings.pillar / 4)))
    fields = [field.name for field in settings.preprocessing.fields]
    fields += [INTENSITY_FIELD] if settings.preprocessing.intensity else []
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((256, 256), np.int64))
    for scan in scans:
        for records, scored_rows in _read_regions(scan, BUFFER_VOXELS * settings.preprocessing.voxel):
            if settings.preprocessing.colour == "required" and not records["values"][:, len(fields) :].any():
                continue
            codes = segmenter.label(_build_chunks(scan, records, fields), len(records), str(scan.cached.path))
            truth = scan.labels[records["code"][scored_rows]]
            counts["" if len(scan.held_out) else scan.site] += count_pairs(truth, codes[scored_rows])
    iou_by_site = [
        compute_class_iou(pairs[: len(allowed), list(settings.classes)], allowed, MIN_POINTS)
        for pairs in counts.values()
    ]
    columns = zip(settings.classes.values(), np.transpose(iou_by_site), strict=False)
    return {name: float(np.nanmean(column)) for name, column in columns if not np.isnan(column).all()}


def _read_regions(scan: LabelledScan, buffer_width: float) -> Iterator[tuple[np.ndarray, np.ndarray | slice]]:
    """Yield the records of each region of `scan` with its buffer, and the rows of them to score."""
    if len(scan.held_out) == 0:
        yield scan.cached.open_records(), slice(None)
    for area in scan.held_out:
        records = scan.cached.open_records().take(
            scan.cached.load_indexes().record_index.query_rectangle(
                area[0] - buffer_width, area[1] + buffer_width
            )
        )
        yield records, is_inside(records["xyz"], area)


def _build_chunks(scan: LabelledScan, records: np.ndarray, fields: list[str]) -> Iterator[PointChunk]:
    for start in range(0, len(records), CHUNK_POINTS):
        chunk_records = records[start : start + CHUNK_POINTS]
        x, y, z = np.ascontiguousarray((chunk_records["xyz"] + scan.cached.origin).T)
        # The smallest return number and return count that reproduce each point's echo flags.
        return_number = 1 + (chunk_records["echo"] & NOT_FIRST_RETURN > 0).view(np.uint8)
        return_count = return_number + (chunk_records["echo"] & NOT_LAST_RETURN > 0)
        values = dict(zip([*fields, *COLOUR_FIELDS], chunk_records["values"].T, strict=False))
        yield PointChunk(x, y, z, return_number, return_count, fields=values)

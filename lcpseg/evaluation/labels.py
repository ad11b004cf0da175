"""Find a scan's label field and class names, and read its class codes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lcpseg.chunks import PointChunk
from lcpseg.classes import ASPRS_NAMES
from lcpseg.errors import ScanError
from lcpseg.evaluation.metrics import find_unique_codes
from lcpseg.evaluation.models import describe_model
from lcpseg.io import ReadOptions, Scan, open_scan
from lcpseg.shipped import list_shipped_models

MAX_CLASSES = 256


def open_uncached(path: Path, reading: ReadOptions | None) -> Scan:
    """Open `path` without the read cache, which only the writer of a labelled copy needs."""
    return open_scan(path, replace(reading or ReadOptions(), keep_bytes=0))


def find_provenance(scan: Scan) -> Mapping[str, Any] | None:
    """Return how lcpseg labelled `scan`: empty if it did not, or None for text with no provenance sidecar."""
    provenance = scan.read_provenance()
    if provenance is not None:
        return provenance
    from lcpseg.io.provenance import read_stored_provenance  # slow to import, and only text needs it

    return read_stored_provenance(scan.path) or None


def read_predict_options(scan: Scan) -> Mapping[str, Any]:
    """Return the options in the provenance of `scan`, if any."""
    options = (find_provenance(scan) or {}).get("options")
    return options if isinstance(options, dict) else {}


def find_label_field(scan: Scan, requested: str | None = None) -> str | None:
    """Return `requested`, or else the field of `scan` that `predict` wrote, or else the classification."""
    if requested:
        return requested
    column = (find_provenance(scan) or {}).get("column")  # of text, which may have no header
    if isinstance(column, int) and 0 < column <= len(scan.field_names):
        return scan.field_names[column - 1]
    field = read_predict_options(scan).get("field")
    return field if isinstance(field, str) and scan.has_field(field) else scan.class_field


def find_class_names(scan: Scan, field: str | None, model: str | Path | None = None) -> dict[int, str]:
    """Return names for the codes in `field`: from `model`, or the model that labelled `scan`, or ASPRS."""
    if model is None and field == find_label_field(scan):
        provenance = find_provenance(scan) or {}
        with suppress(KeyError, AttributeError, ValueError):  # only custom models store their names
            return {int(code): str(name) for code, name in provenance["names"].items()}
        if provenance.get("model") in list(list_shipped_models()):
            model = provenance["model"]
    if model is None:
        return ASPRS_NAMES if scan.has_las_classes and field == scan.class_field else {}
    if (model_info := describe_model(model)).task != "scene":  # its codes differ by category
        return find_class_names(scan, field)
    return ASPRS_NAMES | model_info.names if model_info.shipped else model_info.names


class CodeReader:
    """Reads class codes, which may be any integers. For other values, raises ScanError with `remedy`."""

    def __init__(self, remedy: str) -> None:
        self._remedy = remedy
        self._unique_codes: set[int] = set()  # across all scans read

    def read_codes(self, scan: Scan, chunk: PointChunk, field: str) -> np.ndarray:
        """Return `field` of `chunk`, as uint8 if the codes fit. NaN becomes 0, which means unlabelled."""
        values = chunk.fields[field]
        if values.dtype.kind == "f":
            values = np.where(np.isnan(values), 0, values)
        with np.errstate(invalid="ignore"):
            codes = values.astype(np.uint8 if 0 <= values.min() <= values.max() <= 255 else np.int64)
        is_integral = (codes == values).all()
        self._unique_codes.update(find_unique_codes(codes)[0] if is_integral else ())
        if not is_integral or len(self._unique_codes) > MAX_CLASSES:
            cause = f"over {MAX_CLASSES} different values" if is_integral else "non-integer values"
            raise ScanError(f"{scan.path}: its field {field!r} has {cause}, so no classes; {self._remedy}")
        return codes

"""Read the true part of each point of an object."""

from collections.abc import Collection

import numpy as np

from lcpseg.errors import TrainingError
from lcpseg.io import ReadOptions, open_scan
from lcpseg.io.label_sources import FieldSource, SidecarSource, create_label_source
from lcpseg.objects.files import ObjectFile, stack_coordinates, validate_point_count

IGNORED_PART = -1


def read_parts(
    file: ObjectFile, labels: str | None, ignore: Collection[int], reading: ReadOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates in `file` and each point's int16 part code.

    `labels` names the field that holds the codes. A code in `ignore` becomes IGNORED_PART.
    """
    path = file.path
    validate_point_count(scan := open_scan(path, reading))
    if labels or not file.synset:
        source = create_label_source(path, labels, {}, reading)
    elif path.suffix == ".pts":
        sidecar = path.absolute().parents[1] / "points_label" / f"{path.stem}.seg"
        source = SidecarSource(path, sidecar, {}, reading)
    else:
        source = FieldSource(path, "column7", {}, reading)
    chunks = list(source.read())
    codes = np.concatenate([np.empty(0, np.int64), *(codes for _, codes in chunks)])
    # Public datasets number parts from 0, but in a LAS classification it means "never classified".
    ignores_zero = scan.has_las_classes and not labels and isinstance(source, FieldSource)
    is_ignored = np.isin(codes, [*ignore, 0] if ignores_zero else list(ignore))
    if len(invalid_codes := codes[~is_ignored & ((codes < 0) | (codes > 255))]):
        raise TrainingError(
            f"{path}: has the part {invalid_codes[0]}; number parts from 0 to 255, or --ignore it"
        )
    xyz = stack_coordinates(file, (chunk for chunk, _ in chunks))
    return xyz, np.where(is_ignored, IGNORED_PART, codes).astype(np.int16)

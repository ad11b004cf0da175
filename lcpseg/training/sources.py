"""Find the labelled scans among the inputs, and read each with its labels wherever those are kept."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lcpseg.errors import SettingsError, TrainingError
from lcpseg.io import ReadOptions, open_scan
from lcpseg.io.label_sources import DEFAULT_READ_OPTIONS, LabelledChunks, LabelSource, create_label_source
from lcpseg.progress import SILENT, Progress
from lcpseg.training.corrections import apply_corrections
from lcpseg.training.layouts import LAYOUTS, find_room_objects, find_rooms, find_training_scans


class RoomSource(LabelSource):
    """An S3DIS room: a file for each object, named after its class."""

    def __init__(self, room: Path, reading: ReadOptions) -> None:
        self._objects = find_room_objects(room)
        identity = f"objects {[*self._objects.values()]}"
        super().__init__(room, list(self._objects), identity, LAYOUTS["s3dis"].columns, reading)

    @property
    def estimated_points(self) -> int:
        """Extrapolated from the first file by size, as the dataset has thousands of files."""
        sizes = [path.stat().st_size for path in self.files]
        return super().estimated_points * sum(sizes) // sizes[0]

    def read(self, fields: Sequence[str] = ()) -> LabelledChunks:
        for path, code in self._objects.items():
            for chunk in self._read_chunks(path, fields):
                for values in chunk.fields.values():
                    np.nan_to_num(values, copy=False)  # the dataset has a control character in a colour
                yield chunk, np.full(len(chunk), code, np.int64)


def find_sites(
    inputs: Sequence[Path],
    labels: str | None = None,
    layout: str | None = None,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    progress: Progress = SILENT,
    use_corrections: bool = True,
) -> dict[str, list[LabelSource]]:
    """Group the scans in `inputs` by site: their subdirectory, or the scan itself if it is in none.

    `labels` names the field that holds the labels, and `layout` is a key of LAYOUTS.
    """
    if layout is not None and layout not in LAYOUTS:
        raise SettingsError(f"there is no layout {layout!r}; choose one of {', '.join(LAYOUTS)}")
    scans = find_training_scans(inputs)
    if use_corrections:
        scans = apply_corrections(scans, inputs, reading, progress)
    rooms = {} if labels else find_rooms(list(scans), assume_s3dis=layout == "s3dis")
    sites: dict[str, list[LabelSource]] = defaultdict(list)
    for room in dict.fromkeys(rooms.values()):
        sites[room.parent.name].append(RoomSource(room, reading))
    columns, field = (LAYOUTS[layout].columns, LAYOUTS[layout].label_field) if layout else ({}, None)
    for path, site in scans.items():
        if path not in rooms:
            sites[site].append(create_label_source(path, labels, columns, reading, field))
    if not sites:
        raise TrainingError(f"{', '.join(map(str, inputs))}: holds no scans to train on; check the path")
    return dict(sites)


def prefer_stated_units(sources: Sequence[LabelSource]) -> None:
    """If only some `sources` state their unit, apply the user's unit or CRS to the others alone."""
    if not any(source.reading.units or source.reading.crs for source in sources):
        return
    default_options = {source: replace(source.reading, units=None, crs=None) for source in sources}
    with_units = [
        source for source in sources if open_scan(source.files[0], default_options[source]).units_stated
    ]
    if len(with_units) < len(sources):
        for source in with_units:
            source.reading = default_options[source]

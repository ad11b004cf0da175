"""The network's per-point inputs from one scan, stored by grid cell."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from lcpseg.chunks import PointChunk
from lcpseg.geometry.attributes import infer_colour_scale
from lcpseg.geometry.features import compute_echo_flags, count_echoes, has_plausible_echoes
from lcpseg.geometry.pillars import CellChunk, GridIndex, PillarGrid
from lcpseg.geometry.preprocessing import COLOUR_FIELDS, INTENSITY_FIELD, Preprocessing
from lcpseg.inference.results import LabelStore
from lcpseg.inference.spill import SpillStore


def list_input_fields(preprocessing: Preprocessing, has_field: Callable[[str], bool]) -> list[str]:
    """Return the fields in `preprocessing`, then the intensity and colour if it uses them and they exist."""
    names = [each.name for each in preprocessing.fields]
    if preprocessing.intensity and has_field(INTENSITY_FIELD):
        names.append(INTENSITY_FIELD)
    if preprocessing.colour != "none" and all(map(has_field, COLOUR_FIELDS)):
        names += COLOUR_FIELDS
    return names


def stack_field_columns(chunk: PointChunk, names: Sequence[str]) -> np.ndarray:
    """Return the fields `names` of `chunk` as a (points, names) float32 array."""
    values = np.empty((len(chunk), len(names)), np.float32)
    for column, name in enumerate(names):
        values[:, column] = chunk.fields[name]
    return values


class ScanInputs:
    """Collects whole-scan statistics. Pass every chunk to `extract_inputs` before `normalise_chunk`."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing, self._intensity_column = preprocessing, len(preprocessing.fields)
        self._max_colour, self._min_intensity, self._max_intensity = 0.0, np.inf, -np.inf
        self._echo_counts = np.zeros(3, np.int64)

    @property
    def colour_scale(self) -> float:
        """The channel value of white; 0 if the scan has no colour."""
        return infer_colour_scale(self._max_colour)

    @property
    def has_plausible_returns(self) -> bool:
        return has_plausible_echoes(self._echo_counts)

    def extract_inputs(self, chunk: PointChunk) -> tuple[np.ndarray, np.ndarray]:
        """Return `chunk`'s echo flags and its (points, columns) fields, intensity (or NaN) and colour."""
        preprocessing = self._preprocessing
        echoes = compute_echo_flags(chunk.return_number, chunk.number_of_returns, len(chunk))
        self._echo_counts += count_echoes(echoes)
        values = stack_field_columns(chunk, list_input_fields(preprocessing, chunk.fields.__contains__))
        if preprocessing.intensity:
            if INTENSITY_FIELD not in chunk.fields:
                values = np.insert(values, self._intensity_column, np.nan, axis=1)
            intensity = values[:, self._intensity_column]
            self._min_intensity = np.fmin.reduce(intensity, initial=self._min_intensity)
            self._max_intensity = np.fmax.reduce(intensity, initial=self._max_intensity)
        colours = values[:, preprocessing.scalar_count :]
        self._max_colour = np.fmax.reduce(colours, None, initial=self._max_colour)
        return echoes, values

    def normalise_chunk(self, chunk: CellChunk) -> CellChunk:
        """Scale `chunk`'s colours to [0, 1], and erase implausible echo flags and a constant intensity."""
        values, scalar_count = chunk.values, self._preprocessing.scalar_count
        if self._preprocessing.colour != "none":
            scale = self.colour_scale
            colours = values[:, scalar_count:] / scale if scale else np.zeros((len(values), 3), np.float32)
            values = np.concatenate([values[:, :scalar_count], colours], axis=1)
        if self._min_intensity == self._max_intensity:  # a placeholder, which would rank below other tiles
            values = values.copy()
            values[:, self._intensity_column] = np.nan
        echoes = chunk.echoes if self.has_plausible_returns else np.zeros_like(chunk.echoes)
        return chunk._replace(echoes=echoes, values=values)


@dataclass(eq=False)
class PointSource:
    """One scan's points. It is filled before it joins a tiling, so a failed read leaves that unchanged."""

    grid: PillarGrid
    store: SpillStore
    labels: LabelStore | None = None  # None if the points are only context
    inputs: ScanInputs | None = None
    rank: int = 0  # a cell concatenates its sources by rank, so the reading order has no effect
    outliers: "PointSource | None" = None  # the points outside the tile's bounds
    warnings: list[str] = field(default_factory=list)
    point_counts: Counter[GridIndex] = field(default_factory=Counter)  # of each cell not yet finalised
    _row_count: int = 0

    @property
    def has_colour(self) -> bool:
        return self.inputs is not None and self.inputs.colour_scale > 0

    def add_points(self, *columns: np.ndarray) -> None:
        """`columns` are the next points' x, y, z, echo flags, values and exclusion mask."""
        x, y, z, echoes, values, excluded = columns
        for index, chunk in self.grid.split(x, y, z, echoes, values, excluded, self._row_count):
            self.store.append((self, index), *chunk)
            self.point_counts[index] += len(chunk.rows)
        self._row_count += len(x)

    def read_cell(self, index: GridIndex) -> Iterator[CellChunk]:
        chunks = map(CellChunk._make, self.store.get((self, index)))
        return map(self.inputs.normalise_chunk, chunks) if self.inputs else chunks

    def delete_cell(self, index: GridIndex) -> None:
        self.store.delete((self, index))
        del self.point_counts[index]

    def close(self) -> None:
        for index in list(self.point_counts):
            self.delete_cell(index)
        if self.labels:
            self.labels.close()
        if self.outliers:
            self.outliers.close()

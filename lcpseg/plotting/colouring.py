"""Map point values to colours, through a uint8 index into a palette of 256 colours."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lcpseg.classes import get_class_colour, name_codes
from lcpseg.evaluation.metrics import find_unique_codes
from lcpseg.progress import format_percentage

NAN_INDEX = 255  # the palette index of NaN in a gradient
MAX_GRADIENT_INDEX = NAN_INDEX - 1
VIRIDIS = ("#440154", "#46327e", "#365c8d", "#277f8e", "#1fa187", "#4ac16d", "#a0da39", "#fde725")
BLUE_TO_RED = ("#2c3a94", "#4280c2", "#86c3d8", "#f3d673", "#ee7b3c", "#b3122a")
CONFIDENCE_COLOURS = ("#7a0c5a", "#d1273b", "#f5852a", "#f7d154", "#d5dade")


class LegendEntry(NamedTuple):
    palette_index: int
    name: str
    code: int | None
    fraction: float  # of all points

    @property
    def suffix(self) -> str:
        """The code and percentage that follow `name`. An unnamed class already has its code in `name`."""
        is_named = self.code is not None and self.name != f"class {self.code}"
        return (f" ({self.code})" if is_named else "") + f": {format_percentage(self.fraction)}"


class Colouring(ABC):
    palette: np.ndarray  # (256, 3) float32, from 0 to 1
    is_averaged = False  # a top-view pixel shows the mean of its points instead of its highest point

    def fit(self, values: np.ndarray) -> None:  # noqa: B027
        """Fit the colouring to `values`, a uniform sample. Call before `compute_palette_indices`."""

    @abstractmethod
    def compute_palette_indices(self, values: np.ndarray) -> np.ndarray:
        """Return the uint8 palette index of each of `values`."""

    @abstractmethod
    def build_legend(self, point_counts: np.ndarray) -> list[LegendEntry]:
        """Return the legend entries. `point_counts` is the number of points with each palette index."""

    def get_scale_ticks(self) -> list[tuple[int, str]]:
        """Return palette indices and labels along the colour scale, if there is one."""
        return []


class ClassColouring(Colouring):
    """One colour for each integer code, for up to 256 distinct codes."""

    def __init__(self, names: Mapping[int, str]) -> None:
        self.names, self.palette = names, np.zeros((256, 3), np.float32)
        self._indices: dict[int, int] = {}  # palette indices, by code

    def compute_palette_indices(self, values: np.ndarray) -> np.ndarray:
        codes, inverse = find_unique_codes(values)
        palette_indices = [self._indices.setdefault(code, len(self._indices)) for code in codes]
        for code, index in zip(codes, palette_indices, strict=True):
            self.palette[index] = get_class_colour(code)
        return np.array(palette_indices, np.uint8)[inverse]

    def build_legend(self, point_counts: np.ndarray) -> list[LegendEntry]:
        total = point_counts.sum()
        return [
            LegendEntry(self._indices[code], name, code, point_counts[self._indices[code]] / total)
            for code, name in name_codes(self._indices, self.names).items()
        ]


class GradientColouring(Colouring):
    """A continuous colour scale between `limits`, which default to the 1st and 99th percentiles."""

    def __init__(
        self,
        name: str,
        limits: tuple[float, float] | None = None,
        colours: Sequence[str] = VIRIDIS,
        is_averaged: bool = False,
    ) -> None:
        self.name, self.is_averaged, self._has_fixed_limits = name, is_averaged, limits is not None
        self.limits = limits or (0.0, 1.0)
        self.is_constant = False  # whether all values passed to `fit` were equal
        stops = np.array([list(bytes.fromhex(colour[1:])) for colour in colours]) / 255
        positions = np.linspace(0, MAX_GRADIENT_INDEX, len(stops))
        channels = [np.interp(np.arange(256), positions, channel) for channel in stops.T]
        self.palette = np.column_stack(channels).astype(np.float32)
        self.palette[NAN_INDEX] = (0.55, 0.62, 0.72) if is_averaged else (0.75, 0.75, 0.75)

    def fit(self, values: np.ndarray) -> None:
        finite = values[np.isfinite(values)].astype(np.float64)
        if self._has_fixed_limits or not len(finite):
            return
        low, high = np.quantile(finite, [0.01, 0.99], method="nearest").tolist()
        if low == high:  # a flag that is seldom set, or a constant
            low, high = float(finite.min()), float(finite.max())
        self.is_constant = low == high
        self.limits = (low, high if high > low else low + max(1.0, abs(low) * 1e-6))

    def compute_palette_indices(self, values: np.ndarray) -> np.ndarray:
        low, high = self.limits
        positions = (values.astype(np.float64).clip(low, high) - low) * (MAX_GRADIENT_INDEX / (high - low))
        return np.nan_to_num(np.rint(positions), copy=False, nan=NAN_INDEX).astype(np.uint8)

    def build_legend(self, point_counts: np.ndarray) -> list[LegendEntry]:
        fraction = point_counts[NAN_INDEX] / point_counts.sum()
        return [LegendEntry(NAN_INDEX, "no value", None, fraction)] if fraction > 0 else []

    def get_scale_ticks(self) -> list[tuple[int, str]]:
        values = np.linspace(*self.limits, 5)
        return [
            (int(self.compute_palette_indices(np.array([value]))[0]), f"{self.name} {value:.6g}")
            for value in values
        ]


class ErrorColouring(GradientColouring):
    """Colours the values 0 (correct label), 1 (incorrect label) and NaN (not scored).

    Pixels are averaged, so that errors under a canopy are visible, and a low-resolution image is not all red.
    """

    def __init__(self) -> None:
        colours = ("#dcdcd6", "#f2a07c", "#e8684a", "#de3f32", "#d01c24")
        super().__init__("error", (0.0, 1.0), colours, is_averaged=True)

    def build_legend(self, point_counts: np.ndarray) -> list[LegendEntry]:
        names = {0: "right", MAX_GRADIENT_INDEX: "wrong", NAN_INDEX: "not scored"}
        return [
            LegendEntry(index, name, None, point_counts[index] / point_counts.sum())
            for index, name in names.items()
            if point_counts[index] or index != NAN_INDEX
        ]

    def get_scale_ticks(self) -> list[tuple[int, str]]:
        return []

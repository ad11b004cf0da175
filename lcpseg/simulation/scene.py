"""A scene under construction, and the random draws that its builders use."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from lcpseg.errors import SettingsError
from lcpseg.geometry.sampling import draw_log_uniform
from lcpseg.simulation.shapes import Rect, ShapeList
from lcpseg.simulation.terrain import Terrain

Option = TypeVar("Option")


def create_rng(seed: int) -> np.random.Generator:
    if seed < 0:
        raise SettingsError(f"seed {seed} is negative; use 0 or more")
    return np.random.default_rng(seed)


def validate_name(kind: str, name: str, names: Collection[str]) -> None:
    if name not in names:
        raise SettingsError(f"there is no {kind} {name!r}; choose from {', '.join(names)}")


class WaterModel(NamedTuple):
    """Parameters of a water surface that changes between flight lines."""

    amplitude: float  # half the significant wave height, metres
    wavelength: float  # of the dominant waves, metres
    wave_heading: float  # radians
    echo_probability: float  # of a pulse outside the specular strip
    patchiness: float  # standard deviation of the log-odds of `echo_probability` over the scene
    strip_width: float  # of the specular strip under a flight line, metres; 0 for none
    tide_deviation: float = 0.0  # standard deviation of the level between flight lines, metres
    sea_level: float = 0.0
    sea_depth: np.ndarray | None = None  # grid of metres below `sea_level`; None for inland water


class Scene(ShapeList):
    """A terrain `size` metres square and the shapes on it. Every random draw comes from `rng`."""

    def __init__(self, rng: np.random.Generator, size: float) -> None:
        super().__init__()
        self.rng = rng
        self.terrain = Terrain(rng, size)
        self.water: WaterModel | None = None  # None: static water that follows `terrain.glint`

    def draw_log_uniform(self, low: float, high: float) -> float:
        return draw_log_uniform(self.rng, low, high)

    def draw_bool(self, probability: float) -> bool:
        return self.rng.random() < probability

    def choose(self, options: Sequence[Option]) -> Option:
        return options[int(self.rng.integers(len(options)))]

    def draw_count(self, per_hectare: float) -> int:
        return int(self.rng.poisson(per_hectare * self.terrain.size**2 / 1e4))

    def draw_plot(self, heading: float, length: float, width: float) -> Rect:
        x, y = self.rng.uniform(0, self.terrain.size, 2).tolist()
        return Rect(x, y, heading, length, width)

    def draw_inside(self, plot: Rect, length: float, width: float) -> Rect:
        """A rectangle of `length` and `width` at a random position inside `plot`."""
        slack = [max(plot.length - length, 0), max(plot.width - width, 0)]
        along, across = ((self.rng.random(2) - 0.5) * slack).tolist()
        return plot.offset(along, across, length, width)

    def get_corner_heights(self, plot: Rect) -> np.ndarray:
        """The terrain heights at the four corners of `plot`."""
        return self.terrain.get_height(plot.get_corners())

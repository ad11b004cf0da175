"""The ground as a height grid, with the use of each cell, and the landforms that shape it."""

import math
from enum import IntEnum

import numpy as np

from lcpseg.simulation.raycast import interpolate_heights
from lcpseg.simulation.shapes import Rect

MIN_CELL_SIZE = 0.35  # metres
MAX_CELLS = 450  # along a side


class LandUse(IntEnum):
    FREE = 0
    CLEARED = 1  # low plants only
    PAVED = 2
    BUILT = 3
    WATER = 4


class Cover(IntEnum):
    """The surface material of a cell, which sets its albedo."""

    DEFAULT = 0  # derived from the cell's `LandUse`
    GRASS = 1
    SOIL = 2  # also rock, sand and ballast
    ASPHALT = 3
    CONCRETE = 4
    MUD = 5


class Terrain:
    """A square from (0, 0) to (size, size). Grids are indexed [x, y]; beyond the edge they repeat it."""

    def __init__(self, rng: np.random.Generator, size: float) -> None:
        self.rng = rng
        self.size = size
        self.axis = np.linspace(0, size, min(math.ceil(size / MIN_CELL_SIZE), MAX_CELLS) + 1)
        self.cell = float(self.axis[1])
        self.height = np.zeros((len(self.axis), len(self.axis)))
        self.use = np.zeros(self.height.shape, np.uint8)
        self.cover = np.zeros(self.height.shape, np.uint8)
        self.glint = 0.02  # probability that water returns an oblique pulse

    def get_height(self, xy: np.ndarray) -> np.ndarray:
        """Heights at `xy`, shape (2, ...)."""
        x, y = xy.reshape(2, -1) / self.cell
        return interpolate_heights(self.height, x, y).reshape(xy.shape[1:])

    def get_use(self, xy: np.ndarray) -> np.ndarray:
        return self.lookup(self.use, xy)

    def lookup(self, grid: np.ndarray, xy: np.ndarray) -> np.ndarray:
        """The values of `grid` nearest to `xy`, shape (2, ...)."""
        return grid[tuple(np.clip(np.rint(xy / self.cell), 0, len(grid) - 1).astype(np.intp))]

    def drape(self, xy: np.ndarray, above: float | np.ndarray = 0.0) -> np.ndarray:
        """Points, shape (3, ...), `above` metres over the ground at `xy`."""
        return np.array([*xy, self.get_height(xy) + above])

    def draw_noise(self, wavelength: float) -> np.ndarray:
        """A smooth random grid of about unit variance."""
        position = self.axis / max(wavelength / 2, self.cell) + self.rng.random()
        knot = position.astype(np.intp)
        t = position - knot
        spline = [(1 - t) ** 2 / 2, 0.5 + t * (1 - t), t**2 / 2]
        grid = self.rng.normal(0, 1.8, (knot[-1] + 3, knot[-1] + 3))
        for _ in range(2):
            grid = np.sum([grid[knot + k] * weight[:, None] for k, weight in enumerate(spline)], axis=0).T
        return grid

    def get_window(self, plot: Rect, margin: float) -> tuple[tuple[slice, ...], np.ndarray, np.ndarray]:
        """The window of cells within `margin` metres of `plot`, and their offsets along and across it."""
        cos, sin = math.cos(plot.heading), math.sin(plot.heading)
        window = []
        for centre, along, across in ((plot.x, cos, sin), (plot.y, sin, cos)):
            extent = (abs(along) * plot.length + abs(across) * plot.width) / 2 + margin
            first, last = (centre - extent) / self.cell, (centre + extent) / self.cell
            window.append(slice(max(int(first), 0), max(int(last) + 2, 0)))
        dx, dy = self.axis[window[0], None] - plot.x, self.axis[None, window[1]] - plot.y
        return tuple(window), dx * cos + dy * sin, dy * cos - dx * sin

    def compute_offsets(self, plot: Rect) -> tuple[np.ndarray, np.ndarray]:
        """The offsets of every cell along and across `plot`."""
        return self.get_window(plot, self.size + abs(plot.x) + abs(plot.y))[1:]

    def select_cells(self, plot: Rect) -> tuple[tuple[slice, ...], np.ndarray]:
        """The window of cells around `plot`, and the mask of those inside it."""
        window, along, across = self.get_window(plot, 0)
        return window, (abs(along) <= plot.length / 2) & (abs(across) <= plot.width / 2)

    def reserve(self, plot: Rect, use: LandUse, max_use: LandUse = LandUse.FREE) -> bool:
        """Set `plot` to `use`, unless it is outside the terrain or a cell's use exceeds `max_use`."""
        window, inside = self.select_cells(plot)
        if not inside.size or (self.use[window][inside] > max_use).any():
            return False
        self.use[window][inside] = use
        return True

    def set_surface(self, plot: Rect, use: LandUse, cover: Cover) -> None:
        """Set the `use` and `cover` of the cells of `plot` that are neither built on nor water."""
        window, inside = self.select_cells(plot)
        inside &= self.use[window] < LandUse.BUILT
        self.use[window][inside], self.cover[window][inside] = use, cover

    def grade(self, plot: Rect, profile: np.ndarray, bank: float, extent: float) -> None:
        """Cut and fill `plot` to `profile`, heights evenly spaced along it, with banks of gradient `bank`."""
        window, along, across = self.get_window(plot, extent)
        outside_distance = np.maximum(abs(along) - plot.length / 2, abs(across) - plot.width / 2).clip(0)
        is_near = (outside_distance < extent) & (self.use[window] < LandUse.BUILT)
        level = np.interp(along[is_near], np.linspace(-0.5, 0.5, len(profile)) * plot.length, profile)
        # Banks steepen towards `extent`, so that they meet any hillside without a step.
        max_deviation = bank * outside_distance[is_near] / np.sqrt(1 - outside_distance[is_near] / extent)
        self.height[window][is_near] = self.height[window][is_near].clip(
            level - max_deviation, level + max_deviation
        )

    def draw_transect(self, width: float) -> Rect:
        """A random strip of `width` metres that crosses the whole terrain."""
        x, y = self.rng.uniform(0.2, 0.8, 2) * self.size
        return Rect(x, y, self.rng.uniform(0, math.tau), 2.4 * self.size, width)


def raise_hills(terrain: Terrain, slope: float, roughness: float) -> None:
    """`slope` is the typical gradient; `roughness` is the height in metres of bumps a few metres wide."""
    rng = terrain.rng
    along, _ = terrain.compute_offsets(terrain.draw_transect(0))
    terrain.height += along * slope * rng.uniform(0.3, 1.0)
    for wavelength, fraction in ((260, 0.14), (90, 0.07), (30, 0.03)):
        relief = terrain.draw_noise(wavelength)
        if rng.random() < 0.3:
            relief = abs(relief) * rng.choice([-1, 1])  # ridges or gullies
        terrain.height += relief * wavelength * fraction * slope
    bumps = terrain.draw_noise(12) + 0.5 * terrain.draw_noise(4) + 0.25 * terrain.draw_noise(1.5)
    terrain.height += roughness * bumps * np.exp(0.5 * terrain.draw_noise(50))


def raise_cliff(terrain: Terrain) -> None:
    rng = terrain.rng
    _, across = terrain.compute_offsets(terrain.draw_transect(0))
    across += 10 * terrain.draw_noise(70) + rng.uniform(0.3, 1.5) * terrain.draw_noise(9)
    drop = rng.uniform(3, 25) * np.exp(0.3 * terrain.draw_noise(80))
    face_width = drop / rng.uniform(1.5, 7)
    face = (across / face_width + 0.5).clip(0, 1)
    terrain.height += drop * face + 1.2 * face * (1 - face) * terrain.draw_noise(4)
    terrain.use[abs(across) < face_width / 2 + 1] = LandUse.CLEARED


def dig_quarry(terrain: Terrain) -> None:
    """A pit with benches, and an adjacent spoil heap."""
    rng = terrain.rng
    along, across = terrain.compute_offsets(terrain.draw_transect(0))
    radius, bench_width, step = rng.uniform(20, 60), rng.uniform(6, 14), rng.uniform(3, 12)
    inward_distance = (
        radius - np.hypot(along / 1.4, across) + 4 * terrain.draw_noise(35) + 0.5 * terrain.draw_noise(5)
    )
    level, remainder = np.divmod(inward_distance.clip(0, 3 * bench_width) / bench_width, 1)
    terrain.height -= step * (level + (4 * remainder).clip(max=1))
    heap = rng.uniform(3, 12) - 0.65 * np.hypot(along, across - radius - 15)
    terrain.height += heap.clip(0)
    terrain.use[(inward_distance > -2) | (heap > 0)] = LandUse.CLEARED


def add_rocks(terrain: Terrain) -> None:
    """Outcrops and boulders, which are ground."""
    rng = terrain.rng
    rocks = (terrain.draw_noise(rng.uniform(3, 12)) - rng.uniform(0.3, 1.5)).clip(0, 1) ** 0.6
    terrain.height += rng.uniform(0.4, 2.5) * rocks * terrain.draw_noise(70).clip(0, 1)


def cut_terraces(terrain: Terrain, step: float) -> None:
    level, remainder = np.divmod(terrain.height / step, 1)
    riser = terrain.rng.uniform(0.08, 0.35)
    terraced = (level + 0.1 * remainder + 0.9 * ((remainder - 0.5) / riser + 0.5).clip(0, 1)) * step
    terrain.height += (terraced - terrain.height) * (3 * terrain.draw_noise(160) + 1).clip(0, 1)


def dig_ditch(terrain: Terrain, depth: float) -> None:
    """A negative `depth` raises a dyke."""
    _, across = terrain.compute_offsets(terrain.draw_transect(0))
    half_width = abs(depth) * terrain.rng.uniform(1.5, 3.5)
    terrain.height -= depth * (1.3 - abs(across + 2 * terrain.draw_noise(120)) / half_width).clip(0, 1)


def carve_water(terrain: Terrain, kind: str) -> None:
    """Carve a "river", a "canal" or a "lake", with a level surface."""
    rng = terrain.rng
    along, across = terrain.compute_offsets(terrain.draw_transect(0))
    half_width = rng.uniform(3, 6 + min(terrain.size / 12, 25))
    if kind == "canal":
        shore_distance, bank = abs(across) - half_width, rng.choice([0.6, 8.0, 8.0])
    else:
        across = across / 2.5 if kind == "lake" else across + 12 * terrain.draw_noise(130)
        centre_distance = np.hypot(along / 4, across) if kind == "lake" else abs(across)
        shore_distance, bank = (
            centre_distance - half_width + 0.7 * terrain.draw_noise(18),
            rng.uniform(0.3, 1.0),
        )
    is_wet = shore_distance < 0
    if is_wet.any():
        level = np.quantile(terrain.height[is_wet], 0.1) - rng.uniform(0.5, 3)
        terrain.height = np.minimum(terrain.height, level + bank * shore_distance.clip(0))
        terrain.height[is_wet] = level
        terrain.use[is_wet] = LandUse.WATER

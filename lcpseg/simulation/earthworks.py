"""Grid operations that several landscapes share: distance fields, platforms, parcels and flooding."""

import math

import numpy as np

from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import QUARTER_TURN, Rect
from lcpseg.simulation.terrain import LandUse, Terrain


def draw_central_plot(scene: Scene, length: float, width: float, spread: float = 0.2) -> Rect:
    """A plot of random heading whose centre is within `spread` times the scene's size of the middle."""
    x, y = (scene.terrain.size * (0.5 + scene.rng.uniform(-spread, spread, 2))).tolist()
    return Rect(x, y, scene.rng.uniform(0, math.tau), length, width)


def draw_outline_distance(scene: Scene, plot: Rect, irregularity: float) -> np.ndarray:
    """A grid of metres inside a random rounded outline about as large as `plot`; negative outside."""
    terrain, radius = scene.terrain, plot.width / 2
    along, across = terrain.compute_offsets(plot)
    along = (abs(along) - (plot.length - plot.width) / 2).clip(0)
    exponent = scene.choose([2, 2, 3, 6])
    distance = radius - (along**exponent + abs(across) ** exponent) ** (1 / exponent)
    noise = 0.25 * radius * terrain.draw_noise(2 * radius + 1)
    noise = noise + 1.5 * terrain.draw_noise(14) + 0.5 * terrain.draw_noise(4)
    return np.asarray(distance + irregularity * noise)


def level_platform(terrain: Terrain, plot: Rect, level: float) -> None:
    """Cut and fill `plot` to `level`, with vertical retaining walls."""
    terrain.grade(plot, np.array([level]), 50, 0.1)


def subdivide_plot(scene: Scene, plot: Rect, maximum_side: float, gap: float) -> list[Rect]:
    """Split `plot` recursively into parcels `gap` metres apart. Parcels outside the scene are dropped."""
    parcels, stack, half_size = [], [plot], scene.terrain.size / 2
    while stack:
        parcel = stack.pop()
        radius = math.hypot(parcel.length, parcel.width) / 2
        if max(abs(parcel.x - half_size), abs(parcel.y - half_size)) > half_size + radius:
            continue
        if parcel.width > parcel.length:
            parcel = Rect(parcel.x, parcel.y, parcel.heading + QUARTER_TURN, parcel.width, parcel.length)
        if parcel.length < maximum_side * scene.rng.uniform(0.7, 1.3):
            if parcel.width > gap:
                parcels.append(parcel.expand(-gap / 2))
            continue
        first_length = parcel.length * scene.rng.uniform(0.35, 0.65)
        second_length = parcel.length - first_length
        stack.append(parcel.offset(-second_length / 2, 0, first_length, parcel.width))
        stack.append(parcel.offset(first_length / 2, 0, second_length, parcel.width))
    return parcels


def flood_outline(terrain: Terrain, distance: np.ndarray, freeboard: float, bank: float) -> None:
    """Flood where `distance` > 0, to `freeboard` metres below the land, with banks of gradient `bank`."""
    is_wet = distance > 0
    if not is_wet.any():
        return
    level = float(np.quantile(terrain.height[is_wet], 0.05)) - freeboard
    outside_distance = (-distance).clip(0)
    terrain.height = np.minimum(terrain.height, level + bank * outside_distance + 0.002 * outside_distance**2)
    terrain.height[is_wet], terrain.use[is_wet] = level, LandUse.WATER

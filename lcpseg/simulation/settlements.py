"""The placement of buildings: along streets, in gardens and in yards."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from lcpseg.simulation import buildings, clutter, gardens
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import QUARTER_TURN, Rect
from lcpseg.simulation.streets import PAVEMENT, Street, fill_car_park
from lcpseg.simulation.terrain import LandUse
from lcpseg.simulation.vegetation import plant_hedge

Range = tuple[float, float]


def build_along(
    scene: Scene, streets: list[Street], frontage: Range, depth: Range, build: Callable[[Scene, Rect], None]
) -> None:
    """Call `build` on adjacent lots on both sides of `streets`. A lot's +across side is its back."""
    for street, angle in itertools.product(streets, (0, math.pi)):
        road = street.plot._replace(heading=street.plot.heading + angle)
        along = -road.length / 2
        while along < road.length / 2:
            length, width = scene.rng.uniform(*frontage), scene.rng.uniform(*depth)
            lot = road.offset(along + length / 2, (road.width + width) / 2 + PAVEMENT, length, width)
            if max(abs(lot.x / scene.terrain.size - 0.5), abs(lot.y / scene.terrain.size - 0.5)) < 0.55:
                build(scene, lot)
            along += length


def build_homestead(scene: Scene, lot: Rect) -> None:
    """A detached house in a garden with hedges or fences."""
    rng = scene.rng
    length = min(scene.draw_log_uniform(7, 21), lot.length - 5)
    plot = scene.draw_inside(lot.expand(-2), length, rng.uniform(6, 15))
    if not scene.terrain.reserve(plot.expand(0.5), LandUse.BUILT):
        return
    buildings.build_house(scene, plot, scene.choose([1, 1, 1.4, 2, 2]), flat_fraction=0.12)
    corners = lot.get_corners()
    for side in range(3):
        path = np.linspace(corners[:, side], corners[:, side + 1], 14, axis=1)
        if scene.draw_bool(0.75) and (scene.terrain.get_use(path) != LandUse.WATER).all():
            scene.choose([plant_hedge, clutter.add_fence])(scene, path)
    drive = scene.draw_inside(lot, 3, 5.5)
    if scene.terrain.reserve(drive, LandUse.PAVED):
        clutter.add_vehicle(scene, drive.rotate(QUARTER_TURN))
    build_outbuilding(scene, scene.draw_inside(lot, rng.uniform(2.5, 7), rng.uniform(2, 5.5)))
    if scene.draw_bool(0.6):
        gardens.plant_garden(scene, lot, plot)


def build_town_house(scene: Scene, lot: Rect, storeys: float, flat_fraction: float) -> None:
    """A house that fills its lot, or only the first 7 m of it."""
    for width in (lot.width, 7.0):
        plot = lot.offset(0, (width - lot.width) / 2, lot.length, width)
        # The reserved area is smaller than the house, so that neighbours can share a wall.
        if scene.terrain.reserve(plot.expand(-0.3), LandUse.BUILT):
            storeys = max(storeys + scene.choose([-1, -0.3, 0, 0, 0, 0.4, 1]), 1)
            buildings.build_house(scene, plot, storeys, flat_fraction)
            return


def build_apartments(scene: Scene, lot: Rect) -> None:
    length = lot.length * scene.rng.uniform(0.55, 0.9)
    plot = scene.draw_inside(lot.expand(-1.5), length, scene.rng.uniform(11, 19))
    if scene.terrain.reserve(plot.expand(1), LandUse.BUILT):
        buildings.build_block(scene, plot)


def build_outbuilding(scene: Scene, plot: Rect) -> None:
    if scene.terrain.reserve(plot, LandUse.BUILT):
        buildings.build_shed(scene, plot)


def scatter_halls(scene: Scene, heading: float, attempts: int, widths: Range) -> None:
    # In descending width, or the widest would find no free area.
    for width in sorted((scene.draw_log_uniform(*widths) for _ in range(attempts)), reverse=True):
        plot = scene.draw_plot(heading, width * scene.rng.uniform(1, 1.8), width)
        is_level = np.ptp(scene.get_corner_heights(plot)) < 7
        if is_level and scene.terrain.reserve(plot.expand(3), LandUse.PAVED):
            buildings.build_hall(scene, plot)
            scene.terrain.reserve(plot, LandUse.BUILT, max_use=LandUse.PAVED)


def scatter_landmarks(scene: Scene, heading: float, per_hectare: float) -> None:
    for _ in range(scene.draw_count(per_hectare)):
        width = scene.draw_log_uniform(6, 30)
        plot = scene.draw_plot(heading, width * scene.rng.uniform(1, 3), width)
        if np.ptp(scene.get_corner_heights(plot)) < 5 and scene.terrain.reserve(plot, LandUse.BUILT):
            scene.choose([buildings.build_church, buildings.build_vault, buildings.build_tank])(scene, plot)


def scatter_yards(scene: Scene, heading: float, per_hectare: float, lorry_fraction: float) -> None:
    """Car parks, lorry parks and small loose objects."""
    rng = scene.rng
    for _ in range(scene.draw_count(per_hectare)):
        plot = scene.draw_plot(heading, rng.uniform(15, 45), rng.uniform(8, 26))
        if scene.terrain.reserve(plot, LandUse.PAVED):
            fill_car_park(scene, plot, 0.9 if scene.draw_bool(lorry_fraction) else 0.0)
    for _ in range(scene.draw_count(20)):
        plot = scene.draw_plot(heading, scene.draw_log_uniform(0.6, 3.5), scene.draw_log_uniform(0.6, 1.8))
        if scene.terrain.reserve(plot, LandUse.PAVED):
            clutter.add_goods(scene, plot)

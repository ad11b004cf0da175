"""The `warehouse` landscape: one flat or nearly flat roof that is wider than a network's receptive field."""

import math

import numpy as np

from lcpseg.simulation import buildings, clutter, settlements, streets, terrain
from lcpseg.simulation.buildings import FOUNDATION, SLATE
from lcpseg.simulation.composition import add_town_details, scatter_houses
from lcpseg.simulation.earthworks import draw_central_plot
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import MASONRY, QUARTER_TURN, ClassCode, Material, Rect
from lcpseg.simulation.terrain import Cover, LandUse

ROOF_SIDES = (120.0, 350.0)  # metres; a scene under 170 m gets a smaller roof
NON_RETURNING_WALL = Material(ClassCode.BUILDING, reflectance=0.0)


def build_warehouse_scene(scene: Scene) -> None:
    rng, land = scene.rng, scene.terrain
    terrain.raise_hills(land, scene.draw_log_uniform(0.002, 0.05), rng.uniform(0.02, 0.08))
    max_side = min(ROOF_SIDES[1], 0.78 * land.size)
    min_side = min(max(ROOF_SIDES[0], 0.45 * max_side), max_side)
    width, length = np.sort(rng.uniform(min_side, max_side, 2)).tolist()
    plot = draw_central_plot(scene, length, width, 0.08)
    floor = float(scene.get_corner_heights(plot).mean())
    yard = plot.expand(rng.uniform(4, 30))
    land.grade(yard, np.array([floor]), rng.uniform(0.3, 1.5), 25)
    land.set_surface(yard, LandUse.PAVED, scene.choose([Cover.ASPHALT, Cover.CONCRETE, Cover.DEFAULT]))
    height = scene.draw_log_uniform(4, 20)
    wall = NON_RETURNING_WALL if scene.draw_bool(0.4) else MASONRY
    clutter_density = scene.choose([0, 0, 3, 15, 50])  # objects per hectare
    sections = [(plot, height)]
    if scene.draw_bool(0.45):  # two sections of different heights, which may form an L
        split, fraction = length * rng.uniform(0.55, 0.8), scene.choose([1, rng.uniform(0.5, 0.9)])
        wing = plot.offset(split / 2, (1 - fraction) * width / 2, length - split, fraction * width)
        main = plot.offset((split - length) / 2, 0, split, width)
        sections = [(main, height), (wing, float(np.clip(height + rng.normal(0, 3), 4, 20)))]
    for section, section_height in sections:
        land.reserve(section, LandUse.BUILT, max_use=LandUse.PAVED)
        scene.add_box(section.expand(-0.1), floor - FOUNDATION, floor + section_height - 0.2, wall)
        _build_roof(scene, section, floor + section_height, clutter_density)
    _add_loading_bays(scene, plot)
    settlements.scatter_halls(scene, plot.heading, 3 + scene.draw_count(0.7), (12, 70))
    plots = [yard.offset(0, side * (yard.width / 2 + 25), 2 * land.size, 7) for side in (-1, 1)]
    streets.pave_streets(scene, [streets.fit_street(scene, road) for road in plots if scene.draw_bool(0.6)])
    scatter_houses(scene, scene.choose([0, 2]))
    add_town_details(scene, [], plot.heading, occupancy=0, tree_cover=rng.uniform(0.05, 0.4))


def _build_roof(scene: Scene, plot: Rect, eaves: float, clutter_density: float) -> None:
    rng, add_box = scene.rng, scene.add_box
    add_box(plot, eaves - 0.2, eaves, MASONRY)
    roof_height = 0.0
    if scene.draw_bool(0.55):  # drainage falls of 0.5 to 5%
        bay_count = scene.choose([1, 1, 2, math.ceil(plot.width / rng.uniform(15, 45))])
        roof_height = min(plot.width / bay_count / 2 * scene.draw_log_uniform(0.005, 0.05), 2.5)
        buildings.add_gabled_bays(scene, plot, bay_count, eaves, roof_height)
    if scene.draw_bool(0.5):
        buildings.add_parapet(scene, plot.expand(-0.2), eaves, rng.uniform(0.2, 1.2), 0.35)
    for _ in range(rng.poisson(clutter_density * plot.length * plot.width / 1e4)):
        side = scene.draw_log_uniform(0.8, 6)
        unit = scene.draw_inside(plot.expand(-2), side * rng.uniform(1, 2.5), side)
        add_box(unit, eaves, eaves + roof_height + min(side * rng.uniform(0.3, 0.9), 3), MASONRY)
    if clutter_density and scene.draw_bool(0.5):  # a grid of skylights
        material = scene.choose([MASONRY, SLATE, buildings.GLASS])
        size = (rng.uniform(2, 9), rng.uniform(1.2, 2.5))
        pitch_along, pitch_across = rng.uniform(11, 25, 2)
        for along in np.arange(8 - plot.length / 2, plot.length / 2 - 6, pitch_along):
            for across in np.arange(8 - plot.width / 2, plot.width / 2 - 6, pitch_across):
                add_box(plot.offset(along, across, *size), eaves, eaves + roof_height + 0.35, material)


def _add_loading_bays(scene: Scene, plot: Rect) -> None:
    land = scene.terrain
    for side in (-1, 1):
        occupancy = scene.choose([0, 0.15, 0.6])
        for along in np.arange(4 - plot.length / 2, plot.length / 2 - 4, 4.2):
            bay = plot.offset(along, side * (plot.width / 2 + 8), 0, 0, side * QUARTER_TURN)
            if scene.draw_bool(occupancy) and land.get_use(bay.to_world(0, 0)) == LandUse.PAVED:
                clutter.add_vehicle(scene, bay, 0.9)

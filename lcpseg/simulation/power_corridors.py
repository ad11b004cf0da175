"""The `power_corridor` landscape: bundled high-voltage lines, and distribution lines among trees."""

import math

import numpy as np

from lcpseg.simulation import gardens, settlements, streets
from lcpseg.simulation.composition import add_town_details, plant_woods, scatter_houses, shape_land
from lcpseg.simulation.dense_housing import build_bungalow
from lcpseg.simulation.earthworks import draw_central_plot
from lcpseg.simulation.powerlines import build_distribution_line, build_transmission_line
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.terrain import LandUse
from lcpseg.simulation.vegetation import draw_species, plant_trees


def build_power_corridor(scene: Scene) -> None:
    shape_land(scene, scene.draw_log_uniform(0.005, 0.18), scene.rng.uniform(0.03, 0.12))
    (_build_transmission_corridor if scene.draw_bool(0.6) else _build_wired_suburb)(scene)


def _build_parallel_lines(scene: Scene, line_count: int) -> float:
    """Returns the height of the lowest pylons."""
    rng = scene.rng
    route = draw_central_plot(scene, 2.4 * scene.terrain.size, 0)
    heights = rng.uniform(30, 58) * rng.uniform(0.7, 1.1, line_count)
    offsets = np.cumsum(0.65 * heights + rng.uniform(3, 15))
    is_cleared = scene.draw_bool(0.55)
    for height, across in zip(heights, offsets - offsets.mean(), strict=True):
        axis = route.offset(rng.normal(0, 15), across, route.length, 0)
        build_transmission_line(scene, axis, height, is_cleared)
    return float(heights.min())


def _build_transmission_corridor(scene: Scene) -> None:
    rng, heading = scene.rng, scene.rng.uniform(0, math.tau)
    roads = streets.draw_grid(scene, heading, 300, 5)
    streets.pave_streets(scene, roads)
    pylon_height = _build_parallel_lines(scene, scene.choose([1, 1, 2, 2, 3]))
    scatter_houses(scene, scene.choose([0, 1, 4]))
    for road in roads:
        if scene.draw_bool(0.6):
            build_distribution_line(scene, road.plot)
    is_farmland = scene.draw_bool(0.45)
    for _ in range(scene.draw_count(0.5) if is_farmland else 0):
        gardens.plant_field(scene, scene.draw_plot(heading, rng.uniform(30, 100), rng.uniform(20, 60)))
    cover = rng.uniform(0.03, 0.3) if is_farmland else rng.uniform(0.5, 1)
    plant_woods(scene, draw_species(scene, max(pylon_height * rng.uniform(0.22, 0.42), 9)), cover)


def _build_wired_suburb(scene: Scene) -> None:
    rng, land, heading = scene.rng, scene.terrain, scene.rng.uniform(0, math.tau)
    roads = streets.draw_grid(scene, heading, rng.uniform(55, 100), 6.5)
    streets.pave_streets(scene, roads)
    if scene.draw_bool(0.25):
        _build_parallel_lines(scene, 1)
    build = scene.choose([settlements.build_homestead, build_bungalow])
    settlements.build_along(scene, roads, (16, 30), (22, 32), build)
    species = draw_species(scene, rng.uniform(7, 16))
    for road in roads:
        build_distribution_line(scene, road.plot)
        along = rng.uniform(-0.5, 0.5, int(road.plot.length / rng.uniform(10, 40))) * road.plot.length
        across = rng.choice([-1, 1], len(along)) * (road.plot.width / 2 + rng.uniform(1, 5, len(along)))
        xy = road.plot.to_world(along, across)
        plant_trees(scene, xy[:, land.get_use(xy) < LandUse.BUILT], species, 0.3)
    add_town_details(scene, roads, heading, occupancy=0.12, tree_cover=rng.uniform(0.1, 0.5))

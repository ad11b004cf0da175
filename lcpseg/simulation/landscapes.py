"""The airborne landscapes. Each builder shapes the terrain, then adds buildings, then vegetation."""

import math
from collections.abc import Callable
from functools import partial

from lcpseg.simulation import composition, gardens, settlements, shores, streets, terrain
from lcpseg.simulation.coasts import build_coast
from lcpseg.simulation.composition import add_town_details, build_roads, plant_woods, scatter_houses
from lcpseg.simulation.dense_housing import build_dense_housing
from lcpseg.simulation.lowlands import build_lowland
from lcpseg.simulation.power_corridors import build_power_corridor
from lcpseg.simulation.quarries import build_quarry_scene
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.terraced_towns import build_terraced_town
from lcpseg.simulation.vegetation import draw_species
from lcpseg.simulation.viaducts import build_viaduct_scene
from lcpseg.simulation.warehouses import build_warehouse_scene


def build_village(scene: Scene) -> None:
    rng, heading = scene.rng, scene.rng.uniform(0, math.tau)
    composition.shape_land(scene, scene.draw_log_uniform(0.01, 0.3), rng.uniform(0.02, 0.1))
    roads = build_roads(scene, streets.draw_grid(scene, heading, rng.uniform(60, 110), 5.5), 0.3, 0.3)
    settlements.scatter_halls(scene, heading, scene.draw_count(0.5), (12, 25))
    settlements.scatter_landmarks(scene, heading, 0.3)
    for road in roads:
        if scene.draw_bool(0.2):
            terraced = partial(settlements.build_town_house, storeys=2, flat_fraction=0.05)
            settlements.build_along(scene, [road], (5, 8), (8, 14), terraced)
        else:
            settlements.build_along(scene, [road], (16, 34), (22, 36), settlements.build_homestead)
    for _ in range(scene.draw_count(0.5)):
        gardens.plant_field(scene, scene.draw_plot(heading, rng.uniform(20, 90), rng.uniform(15, 50)))
    add_town_details(scene, roads, heading, occupancy=0.08, tree_cover=rng.uniform(0.1, 0.6))


def build_old_town(scene: Scene) -> None:
    rng, heading = scene.rng, scene.rng.uniform(0, math.tau)
    composition.shape_land(scene, scene.draw_log_uniform(0.005, 0.25), 0.02)
    roads = build_roads(scene, streets.draw_grid(scene, heading, rng.uniform(38, 65), 5), 0.45, 0.0)
    settlements.scatter_halls(scene, heading, scene.draw_count(0.8), (12, 25))
    settlements.scatter_landmarks(scene, heading, 1.5)
    storeys, flat_fraction = rng.uniform(1.8, 5), scene.choose([0.1, 0.2, 0.8])
    build = partial(settlements.build_town_house, storeys=storeys, flat_fraction=flat_fraction)
    settlements.build_along(scene, roads, (5, 15), (9, 19), build)
    for _ in range(scene.draw_count(60)):
        settlements.build_outbuilding(scene, scene.draw_plot(heading, rng.uniform(3, 9), rng.uniform(2.5, 6)))
    add_town_details(scene, roads, heading, occupancy=0.3, tree_cover=rng.uniform(0.3, 0.8))


def build_city(scene: Scene) -> None:
    rng, heading = scene.rng, scene.rng.uniform(0, math.tau)
    composition.shape_land(scene, scene.draw_log_uniform(0.005, 0.12), 0.03)
    roads = build_roads(scene, streets.draw_grid(scene, heading, rng.uniform(65, 110), 9), 0.35, 0.1)
    settlements.build_along(scene, roads, (25, 70), (22, 34), settlements.build_apartments)
    settlements.scatter_halls(scene, heading, scene.draw_count(2), (12, 40))
    add_town_details(scene, roads, heading, occupancy=0.4, tree_cover=rng.uniform(0.2, 0.6))


def build_industrial(scene: Scene) -> None:
    rng, heading = scene.rng, scene.rng.uniform(0, math.tau)
    composition.shape_land(scene, scene.draw_log_uniform(0.003, 0.04), 0.03)
    roads = build_roads(scene, streets.draw_grid(scene, heading, rng.uniform(190, 320), 8), 0.2, 0.3)
    settlements.scatter_halls(scene, heading, 25 + scene.draw_count(2), (50, 150))
    settlements.scatter_halls(scene, heading, 6 + scene.draw_count(4), (12, 50))
    settlements.scatter_landmarks(scene, heading, 1.5)
    settlements.scatter_yards(scene, heading, 5, lorry_fraction=0.4)
    add_town_details(scene, roads, heading, occupancy=0.1, tree_cover=rng.uniform(0.05, 0.3))


def build_forest(scene: Scene) -> None:
    rng = scene.rng
    composition.shape_land(scene, scene.draw_log_uniform(0.02, 0.5), rng.uniform(0.05, 0.2))
    if scene.draw_bool(0.35):
        composition.plant_closed_canopy(scene)
        return
    build_roads(scene, streets.draw_grid(scene, rng.uniform(0, math.tau), 400, 3), 0.3, 0.3)
    scatter_houses(scene, 0.5)
    gardens.scatter_evergreens(scene, 0, scene.choose([0, 5, 40]))
    plant_woods(scene, draw_species(scene, rng.uniform(9, 30)), min(rng.uniform(0.6, 1.3), 1))


def build_mountain(scene: Scene) -> None:
    rng = scene.rng
    composition.shape_land(scene, rng.uniform(0.3, 0.85), rng.uniform(0.08, 0.3))
    for _ in range(rng.integers(3)):
        terrain.raise_cliff(scene.terrain)
    if scene.draw_bool(0.25):
        terrain.dig_quarry(scene.terrain)
    if scene.draw_bool(0.4):
        terrain.add_rocks(scene.terrain)
    build_roads(scene, streets.draw_grid(scene, rng.uniform(0, math.tau), 150, 4), 0.0, 0.2)
    scatter_houses(scene, scene.choose([1, 4, 10]))
    gardens.scatter_evergreens(scene, 0, scene.choose([0, 5, 60]))
    plant_woods(scene, draw_species(scene, rng.uniform(5, 22)), rng.uniform(0.05, 0.7))


def build_crags(scene: Scene) -> None:
    rng = scene.rng
    terrain.raise_hills(scene.terrain, scene.draw_log_uniform(0.15, 1.2), 0.1)
    for _ in range(rng.integers(3)):
        terrain.raise_cliff(scene.terrain)
    shores.raise_crags(scene.terrain)
    if scene.draw_bool(0.55):
        shores.flood_lowest(scene.terrain, rng.uniform(0.1, 0.45))
    shores.add_boulders(scene, scene.draw_log_uniform(20, 400))
    scatter_houses(scene, scene.choose([0, 0, 5]))
    gardens.scatter_evergreens(scene, 0, scene.choose([0, 3, 20]))
    plant_woods(scene, draw_species(scene, rng.uniform(4, 14)), rng.uniform(0.02, 0.4))


def build_waterside(scene: Scene) -> None:
    rng = scene.rng
    terrain.raise_hills(scene.terrain, scene.draw_log_uniform(0.003, 0.1), rng.uniform(0.02, 0.1))
    course = scene.terrain.draw_transect(scene.draw_log_uniform(10, min(0.6 * scene.terrain.size + 10, 90)))
    level = shores.cut_channel(scene.terrain, course)
    for _ in range(1 + int(scene.terrain.size / 110)):
        shores.build_bridge(scene, course, level)
    scatter_houses(scene, scene.choose([1, 6, 15]))
    settlements.scatter_halls(scene, course.heading, scene.draw_count(1.5), (8, 30))
    add_town_details(scene, [], course.heading, occupancy=0, tree_cover=rng.uniform(0.1, 0.8))


BASIC_LANDSCAPES: dict[str, Callable[[Scene], None]] = {
    build.__name__.removeprefix("build_"): build
    for build in (
        build_village,
        build_old_town,
        build_city,
        build_industrial,
        build_forest,
        build_mountain,
        build_crags,
        build_waterside,
    )
}
# Each of these targets structures that a network confuses with another class.
TARGETED_LANDSCAPES: dict[str, Callable[[Scene], None]] = {
    "viaduct": build_viaduct_scene,
    "quarry": build_quarry_scene,
    "terraced_town": build_terraced_town,
    "dense_housing": build_dense_housing,
    "power_corridor": build_power_corridor,
    "coast": build_coast,
    "lowland": build_lowland,
    "warehouse": build_warehouse_scene,
}
LANDSCAPES = BASIC_LANDSCAPES | TARGETED_LANDSCAPES
# The smallest side, in metres, of a training scene that contains the landscape's structure and its context.
MINIMUM_SIZES = {"viaduct": 120.0, "quarry": 120.0, "coast": 110.0, "lowland": 120.0, "warehouse": 200.0}

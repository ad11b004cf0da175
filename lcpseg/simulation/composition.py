"""Construction steps that the landscapes share: terrain, road networks, towns and forests."""

import math
from collections.abc import Sequence

import numpy as np

from lcpseg.simulation import gardens, settlements, streets, terrain
from lcpseg.simulation.powerlines import build_power_line
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.streets import Street
from lcpseg.simulation.terrain import LandUse
from lcpseg.simulation.vegetation import Species, draw_species, plant_shrubs, plant_trees, scatter_points


def shape_land(scene: Scene, slope: float, roughness: float) -> None:
    terrain.raise_hills(scene.terrain, slope, roughness)
    if slope > 0.08 and scene.draw_bool(0.4):
        terrain.cut_terraces(scene.terrain, scene.rng.uniform(1, 2) + 3 * slope)
    for _ in range(scene.rng.integers(3)):
        terrain.dig_ditch(scene.terrain, scene.choose([0.5, 0.8, 1.4, -0.8, -2.5]))


def build_roads(
    scene: Scene, roads: list[Street], water_probability: float, pylon_probability: float
) -> list[Street]:
    """Pave and return `roads`. Optionally add water, an overpass and a power line across them."""
    rng, network = scene.rng, roads
    if scene.draw_bool(water_probability / 2):
        # Paved first, so that the other roads cut through its embankment and it bridges them.
        route = scene.terrain.draw_transect(rng.uniform(5, 16))
        overpass = streets.fit_street(scene, route, rng.uniform(4, 7))
        network = [overpass, *roads]
    streets.pave_streets(scene, network)
    if scene.draw_bool(water_probability):
        terrain.carve_water(scene.terrain, scene.choose(["river", "river", "canal", "canal", "lake"]))
    for road in network:
        streets.bridge_gaps(scene, road)
    if scene.draw_bool(pylon_probability):
        build_power_line(scene, scene.terrain.draw_transect(0), rng.uniform(16, 50))
    return roads


def add_town_details(
    scene: Scene, roads: Sequence[Street], heading: float, occupancy: float, tree_cover: float
) -> None:
    rng = scene.rng
    species = draw_species(scene, rng.uniform(6, 14))
    settlements.scatter_yards(scene, heading, 2, lorry_fraction=0.0)
    gardens.scatter_evergreens(scene, heading, scene.draw_log_uniform(3, 50))
    for road in roads:
        streets.add_furniture(scene, road, occupancy * rng.uniform(0.3, 1.7))
        if scene.draw_bool(0.3):
            along = np.arange(-road.plot.length / 2, road.plot.length / 2, rng.uniform(7, 14))
            avenue = road.plot.to_world(along, -road.plot.width / 2 - 0.5)
            plant_trees(scene, avenue[:, scene.terrain.get_use(avenue) < LandUse.BUILT], species, 0.12)
    trees = scatter_points(scene, 2 + 0.55 * species.height, tree_cover, scene.draw_log_uniform(12, 70))
    plant_trees(scene, trees, species, 0.4)
    shrubs = scatter_points(scene, 3, rng.uniform(0.05, 0.25), 15, max_use=LandUse.CLEARED)
    plant_shrubs(scene, shrubs, rng.uniform(0.8, 2), 0.8 + species.opacity)


def scatter_houses(scene: Scene, per_hectare: float) -> None:
    for _ in range(scene.draw_count(per_hectare)):
        lot = scene.draw_plot(scene.rng.uniform(0, math.tau), 24, 24)
        if np.ptp(scene.get_corner_heights(lot)) < 20:
            settlements.build_homestead(scene, lot)


def plant_closed_canopy(scene: Scene) -> None:
    """Leaf-on broadleaf trees over an understorey. About 1% of the returns are from the ground."""
    species = Species(scene.rng.uniform(12, 28), scene.draw_log_uniform(0.7, 3), conifer_fraction=0.05)
    plant_woods(scene, species, 1.0)
    understorey = species._replace(height=0.6 * species.height)
    plant_trees(scene, scatter_points(scene, _get_tree_spacing(understorey), 1.0, 50), understorey, 0.25)


def _get_tree_spacing(species: Species) -> float:
    """Metres between stems whose crowns just touch."""
    return (1.8 + 0.22 * species.height) * (1 - 0.25 * species.conifer_fraction)


def plant_woods(scene: Scene, species: Species, cover: float) -> None:
    """A canopy, saplings, and a layer of shrubs or bracken."""
    rng = scene.rng
    spacing = _get_tree_spacing(species) * rng.uniform(0.85, 1.3)
    plant_trees(scene, scatter_points(scene, spacing, cover, 110), species, rng.uniform(0.08, 0.25))
    saplings = scatter_points(scene, 6, cover * rng.uniform(0.05, 0.7), 35)
    plant_trees(scene, saplings, species._replace(height=0.35 * species.height), 0.35)
    height = scene.draw_log_uniform(0.5, 2.5)
    shrubs = scatter_points(scene, 1.3 + 0.7 * height, rng.uniform(0.05, 0.6), 25, max_use=LandUse.CLEARED)
    plant_shrubs(scene, shrubs, height, 0.5 + species.opacity)

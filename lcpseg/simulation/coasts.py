"""The `coast` landscape: a sea with waves, and beaches, tidal flats, rocks, cliffs, dykes or a harbour."""

import math

import numpy as np

from lcpseg.simulation import harbours, settlements, shores, streets, terrain
from lcpseg.simulation.composition import add_town_details, plant_woods, scatter_houses
from lcpseg.simulation.earthworks import draw_central_plot
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import Rect
from lcpseg.simulation.terrain import Cover, LandUse
from lcpseg.simulation.vegetation import draw_species, plant_palms, scatter_points
from lcpseg.simulation.water import draw_water_model

SHORE_TYPES = ("beach", "beach", "beach", "tidal_flat", "rocks", "cliff", "dyke", "harbour", "harbour")
SEA_FRACTION = (0.22, 0.78)


def build_coast(scene: Scene) -> None:
    """The mean sea level is 0."""
    rng, land = scene.rng, scene.terrain
    shore_type, sea_fraction = scene.choose(SHORE_TYPES), rng.uniform(*SEA_FRACTION)
    shore = draw_central_plot(scene, 2 * land.size, 0, 0)
    inland = land.compute_offsets(shore)[1]
    if shore_type not in ("harbour", "dyke"):
        inland += land.size * rng.uniform(0.01, 0.1) * land.draw_noise(land.size * rng.uniform(0.5, 1.2) + 1)
    shift = float(np.quantile(inland, sea_fraction))
    inland, shore = inland - shift, shore.offset(0, shift, shore.length, 0)
    terrain.raise_hills(land, scene.draw_log_uniform(0.005, 0.08), rng.uniform(0.03, 0.12))
    inland_height = scene.draw_log_uniform(0.005, 0.25) * inland.clip(0)
    land.height = abs(land.height - np.median(land.height)) + inland_height
    if shore_type == "harbour":
        harbours.build_quays(scene, shore, inland)
    else:
        shape_shore = {"beach": _shape_beach, "tidal_flat": _shape_tidal_flat, "dyke": _shape_dyke}
        shape_shore.get(shore_type, _shape_cliff if shore_type == "cliff" else _shape_rocks)(scene, inland)
        land.height -= np.quantile(land.height, sea_fraction)

    has_houses = shore_type == "harbour" or scene.draw_bool(0.45)
    offsets = np.arange(rng.uniform(30, 60), land.size, rng.uniform(55, 90)) if has_houses else np.empty(0)
    roads = [streets.fit_street(scene, shore.offset(0, across, shore.length, 6)) for across in offsets]
    roads = [road for road in roads if road.profile.min() > 0.8]
    for road in roads:
        streets.pave_streets(scene, [road])
        land.set_surface(road.plot, LandUse.PAVED, Cover.ASPHALT)
    _flood_sea(scene, shore, is_sheltered=shore_type in ("harbour", "tidal_flat"))
    if shore_type == "harbour":
        harbours.build_jetties(scene, shore)
        settlements.scatter_halls(scene, shore.heading, 3 + scene.draw_count(2), (12, 45))
    if shore_type == "harbour" or scene.draw_bool(0.2):
        for _ in range(2 + scene.draw_count(0.7)):
            berth = scene.draw_plot(rng.uniform(0, math.tau), scene.draw_log_uniform(4, 35), 0)
            harbours.build_boat(scene, berth)
    if shore_type in ("rocks", "cliff"):
        shores.add_boulders(scene, scene.draw_log_uniform(30, 300))
    if scene.draw_bool(0.2):
        plant_palms(scene, scatter_points(scene, 9, 0.4, 50), rng.uniform(7, 16))
    if has_houses:
        settlements.build_along(scene, roads, (16, 30), (22, 32), settlements.build_homestead)
        scatter_houses(scene, 4)
        add_town_details(scene, [], shore.heading, occupancy=0, tree_cover=rng.uniform(0.05, 0.5))
    else:
        plant_woods(scene, draw_species(scene, rng.uniform(6, 22)), rng.uniform(0.05, 1))


def _flood_sea(scene: Scene, shore: Rect, is_sheltered: bool) -> None:
    rng, land = scene.rng, scene.terrain
    depth = -land.height
    is_wet = depth > 0
    land.height[is_wet], land.use[is_wet] = 0, LandUse.WATER
    land.use[~is_wet & (depth > -0.6) & (land.use == LandUse.FREE)] = LandUse.CLEARED
    land.cover[(depth > -0.25) & (land.cover != Cover.CONCRETE)] = Cover.MUD
    amplitude = scene.draw_log_uniform(0.03, 0.2) if is_sheltered else scene.draw_log_uniform(0.06, 1.0)
    scene.water = draw_water_model(scene, amplitude, 0.1)._replace(
        wave_heading=shore.heading + math.pi / 2 + rng.normal(0, 0.35),
        tide_deviation=scene.choose([0.0, 0.03, scene.draw_log_uniform(0.05, 0.3)]),
        sea_depth=depth,
    )


def _shape_beach(scene: Scene, inland: np.ndarray) -> None:
    rng, land = scene.rng, scene.terrain
    gradient, width = scene.draw_log_uniform(0.015, 0.12), min(rng.uniform(15, 80), 0.3 * land.size)
    inland_weight = ((inland - width) / 25).clip(0, 1)
    land.height = gradient * inland.clip(max=width) + inland_weight * land.height
    land.height += rng.uniform(0.3, 2.5) * gradient * land.draw_noise(30) + 0.01 * land.draw_noise(3)
    dune_width = scene.choose([0, rng.uniform(20, 90)])
    if dune_width:
        weight = inland_weight * ((width + dune_width + 30 - inland) / 30).clip(0, 1)
        amplitude = weight * rng.uniform(0.7, 4)
        land.height += amplitude * (abs(land.draw_noise(35)) + 0.25 * abs(land.draw_noise(9)) + 0.5)
    land.use[inland < width + dune_width] = LandUse.CLEARED
    land.use[inland < width] = LandUse.PAVED  # excludes plants and the grass offset
    land.cover[inland < width + dune_width * (0.5 + 0.3 * land.draw_noise(15))] = Cover.SOIL


def _shape_tidal_flat(scene: Scene, inland: np.ndarray) -> None:
    rng, land = scene.rng, scene.terrain
    gradient, width = scene.draw_log_uniform(0.003, 0.012), land.size * rng.uniform(0.15, 0.45)
    inland_weight = ((inland - width) / 10).clip(0, 1)
    creeks = (1 - abs(land.draw_noise(90) + 0.15 * land.draw_noise(15)) / 0.15).clip(0)
    flat_height = gradient * inland.clip(max=width) + 0.06 * land.draw_noise(40) + 0.012 * land.draw_noise(3)
    land.height = (
        flat_height - rng.uniform(0.1, 0.8) * creeks * (1 - inland_weight) + inland_weight * (land.height + 1)
    )
    land.use[inland < width], land.cover[inland < width] = LandUse.PAVED, Cover.MUD


def _shape_dyke(scene: Scene, inland: np.ndarray) -> None:
    rng, land = scene.rng, scene.terrain
    height, gradient = rng.uniform(2.5, 8), rng.uniform(0.2, 0.5)
    slope_width = height / gradient
    crest = np.minimum(
        gradient * inland, height - gradient * (inland - slope_width - rng.uniform(3, 12)).clip(0)
    )
    land.height = np.where(inland > slope_width, np.maximum(crest, 0.7 + 0.15 * land.height), crest)
    revetment = inland < 0.5 * slope_width
    land.height += revetment * rng.uniform(0.02, 0.25) * land.draw_noise(1.5)
    land.use[inland < 2 * slope_width + 10] = LandUse.CLEARED
    land.use[revetment], land.cover[revetment] = LandUse.PAVED, Cover.CONCRETE


def _shape_rocks(scene: Scene, inland: np.ndarray) -> None:
    rng, land = scene.rng, scene.terrain
    width = rng.uniform(10, 50)
    scales = (25, 9, 3)
    rock = sum(abs(land.draw_noise(scale)) * scale * rng.uniform(0.03, 0.15) for scale in scales)
    weight = np.exp(-((inland / (1.5 * width)) ** 2))
    slope = rng.uniform(0.06, 0.3) * inland.clip(max=width)
    land.height = slope + weight * rock + land.height * (inland / width).clip(0, 1)
    land.use[inland < width], land.cover[inland < width] = LandUse.CLEARED, Cover.SOIL


def _shape_cliff(scene: Scene, inland: np.ndarray) -> None:
    rng, land = scene.rng, scene.terrain
    _shape_rocks(scene, inland)
    height = scene.draw_log_uniform(5, 50) * np.exp(0.2 * land.draw_noise(100))
    foot_distance = inland - rng.uniform(0, 15) + 3 * land.draw_noise(25) + 0.8 * land.draw_noise(6)
    land.height += (scene.draw_log_uniform(1.2, 8) * foot_distance).clip(0, height)

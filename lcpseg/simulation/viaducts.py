"""The `viaduct` landscape: valley viaducts, elevated motorways with ramps, and overpasses."""

import math
from functools import partial

import numpy as np

from lcpseg.simulation import settlements, streets, terrain
from lcpseg.simulation.alignments import Alignment, build_alignment, draw_alignment
from lcpseg.simulation.composition import add_town_details, plant_woods, scatter_houses
from lcpseg.simulation.earthworks import draw_central_plot, flood_outline
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import Rect
from lcpseg.simulation.streets import Street
from lcpseg.simulation.vegetation import draw_species
from lcpseg.simulation.water import draw_water_model


def build_viaduct_scene(scene: Scene) -> None:
    scene.choose([_build_valley_crossing] * 2 + [_build_elevated_route] * 2 + [_build_overpasses])(scene)


def _draw_route(scene: Scene, axis: Rect) -> Alignment:
    is_railway = scene.draw_bool(0.3)
    width = scene.rng.uniform(5, 14) if is_railway else scene.draw_log_uniform(7, 36)
    return draw_alignment(scene, axis._replace(length=2.2 * scene.terrain.size, width=width), is_railway)


def _build_valley_crossing(scene: Scene) -> None:
    rng, land = scene.rng, scene.terrain
    terrain.raise_hills(land, scene.draw_log_uniform(0.01, 0.08), rng.uniform(0.03, 0.2))
    axis = draw_central_plot(scene, 0, 0)
    valley = axis.resize(2 * land.size, 0, math.pi / 2 + rng.normal(0, 0.3))
    half_width = land.size * rng.uniform(0.2, 0.7)
    depth = min(scene.draw_log_uniform(10, 58), 0.7 * half_width)
    rim_height = float(land.get_height(axis.to_world(0, 0)))
    across = land.compute_offsets(valley)[1] + 0.08 * half_width * land.draw_noise(half_width + 20)
    floor_fraction = rng.uniform(0, 0.6)
    flank = ((abs(across) / half_width - floor_fraction) / (1 - floor_fraction)).clip(0, 1)
    land.height -= depth * (1 + np.cos(math.pi * flank)) / 2
    land.height += flank * (1 - flank) * rng.uniform(0, 0.12) * depth * land.draw_noise(30)
    valley_road = valley.offset(0, half_width * rng.uniform(-0.4, 0.4), valley.length, 6)
    roads = [streets.fit_street(scene, valley_road)]
    streets.pave_streets(scene, roads)
    if scene.draw_bool(0.55):
        river_distance = scene.draw_log_uniform(2, 2.1 + 0.3 * half_width) - abs(across)
        flood_outline(land, river_distance, rng.uniform(0.3, 2), 0.6)
        scene.water = draw_water_model(scene, scene.draw_log_uniform(0.005, 0.06), 0.4)
    route = _draw_route(scene, axis)
    profile = rim_height + rng.uniform(-3, 4) + rng.uniform(-0.025, 0.025) * route.stations
    route = route._replace(profile=profile)
    over_water = land.get_use(route.compute_line()[:2]) == terrain.LandUse.WATER
    clearance = route.profile - route.get_ground_heights(land)
    on_deck = (clearance > min(rng.uniform(2, 10), 0.4 * depth)) | over_water
    build_alignment(scene, route, on_deck, rng.uniform(0.55, 0.9))
    if scene.draw_bool(0.5):
        _build_surroundings(scene, roads, axis.heading)
    else:
        scatter_houses(scene, 1)
        plant_woods(scene, draw_species(scene, rng.uniform(9, 22)), rng.uniform(0.15, 0.8))


def _build_elevated_route(scene: Scene) -> None:
    rng, land = scene.rng, scene.terrain
    terrain.raise_hills(land, scene.draw_log_uniform(0.003, 0.03), 0.03)
    axis = draw_central_plot(scene, 0, 0)
    heading = axis.heading + scene.choose([0, rng.uniform(0, 1.5)])
    roads = streets.draw_grid(scene, heading, rng.uniform(60, 130), 7)
    streets.pave_streets(scene, roads)
    clearance = scene.draw_log_uniform(5.5, 18)
    for level_index in range(scene.choose([1, 1, 2])):
        route = _draw_route(scene, axis.rotate(level_index * rng.uniform(0.6, 2.5)))
        trend, height = route.fit_trend(land, 1), clearance + 7 * level_index
        descent_start = land.size * rng.uniform(-0.1, 0.8)
        descent = (rng.uniform(0.03, 0.06) * (route.stations - descent_start)).clip(0, height)
        route = route._replace(profile=trend + height - descent)
        routes = [route]
        if not route.is_railway:
            routes += [_draw_ramp(scene, route, side, trend) for side in (-1, 1) if scene.draw_bool(0.5)]
        abutment_height, bank = rng.uniform(2, 5), scene.choose([0.6, 0.6, 10])
        for road in routes:
            build_alignment(scene, road, road.profile - road.get_ground_heights(land) > abutment_height, bank)
    _build_surroundings(scene, roads, axis.heading)


def _draw_ramp(scene: Scene, route: Alignment, side: int, ground: np.ndarray) -> Alignment:
    """A lane that runs parallel to `route`, then diverges to `side` and descends to the heights `ground`."""
    rng = scene.rng
    width = rng.uniform(5, 9)
    distance = (scene.choose([-1, 1]) * route.stations + scene.terrain.size * rng.uniform(0, 0.4)).clip(0)
    divergence = np.hypot(distance, 80) - 80
    offsets = route.offsets + side * ((route.axis.width + width) / 2 + rng.uniform(0.15, 0.9) * divergence)
    profile = np.maximum(route.profile - rng.uniform(0.05, 0.09) * divergence, ground)
    return route._replace(axis=route.axis._replace(width=width), offsets=offsets, profile=profile)


def _build_overpasses(scene: Scene) -> None:
    rng, land = scene.rng, scene.terrain
    terrain.raise_hills(land, scene.draw_log_uniform(0.003, 0.04), rng.uniform(0.02, 0.08))
    lower = _draw_route(scene, draw_central_plot(scene, 0, 0, 0.15))
    cutting_depth = scene.choose([0, 0, rng.uniform(2, 7)])
    lower = lower._replace(profile=lower.fit_trend(land, 2) - cutting_depth)
    build_alignment(scene, lower, np.zeros(len(lower.stations), bool), 0.6)
    count = 1 + int(land.size / 170)
    for along in (np.arange(count) - (count - 1) / 2) * 130:
        skew = rng.normal(0, 0.25)
        offset = float(np.interp(along, lower.stations, lower.offsets))
        width = scene.draw_log_uniform(7, 45)
        axis = lower.axis.offset(along, offset, 2.2 * land.size, width, math.pi / 2 + skew)
        upper = draw_alignment(scene, axis, scene.draw_bool(0.15))
        crest = np.interp(along, lower.stations, lower.profile) + rng.uniform(5.5, 9)
        ground = streets.smooth_profile(upper.get_ground_heights(land))
        descent = rng.uniform(0.02, 0.07) * (np.hypot(upper.stations, 40) - 40)
        upper = upper._replace(profile=np.maximum(crest - descent, ground))
        half_span = lower.axis.width / 2 + axis.width / 2 * abs(math.tan(skew)) + rng.uniform(3, 20)
        build_alignment(scene, upper, abs(upper.stations) < half_span, scene.choose([0.5, 0.65, 0.8, 10]))
    _build_surroundings(scene, [], lower.axis.heading)


def _build_surroundings(scene: Scene, roads: list[Street], heading: float) -> None:
    """Include long flat roofs, which resemble decks."""
    settlements.scatter_halls(scene, heading, 2 + scene.draw_count(1.5), (10, 40))
    for road in roads:
        if scene.draw_bool(0.5):
            storeys = scene.rng.uniform(1.5, 4)
            build = partial(settlements.build_town_house, storeys=storeys, flat_fraction=0.5)
            settlements.build_along(scene, [road], (8, 30), (9, 16), build)
        elif scene.draw_bool(0.5):
            settlements.build_along(scene, [road], (16, 34), (22, 36), settlements.build_homestead)
    scatter_houses(scene, scene.choose([0.5, 3]))
    add_town_details(scene, roads, heading, occupancy=0.12, tree_cover=scene.rng.uniform(0.05, 0.45))

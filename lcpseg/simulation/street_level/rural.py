"""Rural and off-road districts: forest tracks, field tracks, scrubland and farmyards."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from lcpseg.simulation.shapes import MASONRY, QUARTER_TURN, ROD, Rect
from lcpseg.simulation.street_level import (
    fences,
    furniture,
    grass,
    hedges,
    machinery,
    parcels,
    poles,
    thickets,
    vehicles,
)
from lcpseg.simulation.street_level.frontages import try_building
from lcpseg.simulation.street_level.layout import SIZE, ShapeBuilder, StreetScene, build_roads
from lcpseg.simulation.street_level.plants import plant_species
from lcpseg.simulation.street_level.thickets import plant_forest_stand, select_near_road
from lcpseg.simulation.terrain import LandUse
from lcpseg.simulation.vegetation import WOOD, scatter_points

BuildFunction = Callable[[StreetScene, Rect], None]
VEHICLE_BUILDERS = (*[machinery.build_car] * 4, machinery.build_tractor, machinery.build_trailer)


def build_forest_track(scene: StreetScene) -> None:
    """Forest on one or both sides, with undergrowth, fallen trees and log piles."""
    uniform, terrain = scene.draw_uniform, scene.terrain
    _build_track(scene, scene.draw_log_uniform(0.3, 4), paved_probability=0.3)
    road, open_side = scene.roads[0], scene.choose([0, 0, -1, 1])
    _scatter_objects(scene, [machinery.build_log_pile], 1.5, 5)
    _scatter_objects(scene, [*VEHICLE_BUILDERS, machinery.build_person], 2, 4)
    heights = grass.draw_meadow_heights(scene, scene.draw_log_uniform(0.05, 0.5))
    if open_side:
        grass.plant_crop(scene, heights, road.get_lot(0, open_side, uniform(26, 28), 1.4 * SIZE, 50))
    trees = select_near_road(scene, scatter_points(scene, uniform(3.2, 6.5), uniform(0.7, 1), 30), 38)
    trees = trees[:, abs(road.get_offset(*trees)) > road.half_width + uniform(0.7, 4)]
    trees, height = scene.rng.permutation(trees, axis=1), uniform(9, 26)
    plant_species(scene, trees[:, :14], height * uniform(0.3, 0.8), 0.4)
    for group in np.array_split(trees[:, 14:], 2, axis=1):
        plant_forest_stand(scene, group, height * uniform(0.7, 1.1))
    saplings = scatter_points(scene, 2.5, uniform(0, 0.15), 15)
    plant_forest_stand(scene, select_near_road(scene, saplings, 22), 5)
    log_starts = trees[:, : scene.choose([0, 10, 40])]
    log_starts = log_starts[:, abs(road.get_offset(*log_starts)) > 9]
    log_ends = terrain.drape(log_starts + scene.rng.uniform(-5, 5, log_starts.shape), 0.25)
    scene.add_beams(terrain.drape(log_starts, 0.3), log_ends, 0.3, 0.3, WOOD, ROD)
    _plant_scrub(scene, scene.draw_log_uniform(0.03, 0.4))
    _add_verges(scene, hedge_probability=0.3, fence_probability=0.08)
    grass.set_grass_layer(scene, heights)


def build_field_track(scene: StreetScene) -> None:
    """A track or lane between crops and meadows, with hedgerows, fences and isolated trees."""
    uniform = scene.draw_uniform
    _build_track(scene, scene.draw_log_uniform(0.15, 2.5), paved_probability=0.5)
    road = scene.roads[0]
    if scene.draw_bool(0.4):
        _build_farm_buildings(scene, 2, 25)
    _scatter_objects(scene, [*VEHICLE_BUILDERS, machinery.build_person], 2.5, 6)
    _scatter_objects(scene, [machinery.build_bales, machinery.build_log_pile], 1.5, 20)
    heights = grass.draw_meadow_heights(scene, scene.draw_log_uniform(0.1, 0.8))
    _add_verges(scene, hedge_probability=0.35, fence_probability=0.35)
    for side in (-1, 1):
        if scene.draw_bool(0.25):
            row = road.get_path(side, uniform(2, 4), -45, 45, uniform(7, 16))
            plant_species(scene, row[:, scene.rng.random(row.shape[1]) < 0.8], uniform(5, 16), 0.05)
        for start, end in scene.draw_segments(35, 120):
            if scene.draw_bool(0.65):
                field = road.get_lot((start + end) / 2, side, uniform(26.5, 30), end - start - 2, 50)
                grass.plant_crop(scene, heights, field)
    _plant_scrub(scene, uniform(0.01, 0.12))
    plant_species(scene, scatter_points(scene, 9, uniform(0.02, 0.25), 40), uniform(6, 16), 0.2)
    grass.set_grass_layer(scene, heights)


def build_scrubland(scene: StreetScene) -> None:
    """An off-road trail through thickets, tall grass, mounds and scattered trees."""
    uniform = scene.draw_uniform
    _build_track(scene, scene.draw_log_uniform(0.15, 2.5), paved_probability=0.0)
    _scatter_objects(scene, [*VEHICLE_BUILDERS, machinery.build_person, machinery.build_pallets], 2.5, 10)
    heights = grass.draw_meadow_heights(scene, scene.draw_log_uniform(0.07, 0.7))
    _plant_scrub(scene, uniform(0.12, 0.55))
    _add_verges(scene, hedge_probability=0.2, fence_probability=0.12)
    for _ in range(2):
        plant_species(scene, scatter_points(scene, 9, uniform(0.02, 0.2), 25), uniform(3.5, 11), 0.3)
    grass.set_grass_layer(scene, heights)


def build_farmyard(scene: StreetScene) -> None:
    """Barns, open sheds and a house, with machines and stored goods on grass and gravel."""
    uniform = scene.draw_uniform
    _build_track(scene, scene.draw_log_uniform(0.05, 0.6), paved_probability=0.6)
    _build_farm_buildings(scene, 9, 20)
    heights = grass.draw_meadow_heights(scene, scene.draw_log_uniform(0.06, 0.45))
    heights *= (2 * scene.terrain.draw_noise(30) + uniform(-1, 2)).clip(0, 1)
    _scatter_objects(scene, [*VEHICLE_BUILDERS, machinery.build_tractor], 13, 16)
    goods = [machinery.build_bales, machinery.build_log_pile, machinery.build_container]
    _scatter_objects(scene, [*goods, machinery.build_pallets, machinery.build_person], 14, 16)
    for _ in range(4):
        garden = scene.roads[0].get_lot(uniform(-35, 35), scene.choose([-1, 1]), 7, 14, 10)
        parcels.plant_garden(scene, garden)
    _add_verges(scene, hedge_probability=0.15, fence_probability=0.3)
    _plant_scrub(scene, uniform(0.02, 0.1))
    plant_species(scene, scatter_points(scene, 10, uniform(0.05, 0.3), 25), uniform(5, 15), 0.2)
    grass.set_grass_layer(scene, heights)


def _build_track(scene: StreetScene, relief: float, paved_probability: float) -> None:
    """A paved lane or a rutted track on uneven ground, with banks and mounds. `relief` is in metres."""
    uniform, terrain, is_paved = scene.draw_uniform, scene.terrain, scene.draw_bool(paved_probability)
    build_roads(scene, uniform(1.8, 4.2) if is_paved else uniform(1.1, 2), 0.1, relief, 0.3)
    road = scene.roads[0]
    across = road.get_offset(terrain.axis[:, None], terrain.axis[None, :])
    off_road_weight = np.where(
        terrain.use == LandUse.FREE, ((abs(across) - road.half_width) / 2).clip(0, 1), 0
    )
    for side_road in scene.roads[1:]:
        distance = (
            abs(side_road.get_offset(terrain.axis[:, None], terrain.axis[None, :])) - side_road.half_width
        )
        off_road_weight *= (distance / 2).clip(0, 1)
    bumps = terrain.draw_noise(7) + 0.5 * terrain.draw_noise(2.5) + 0.25 * terrain.draw_noise(0.8)
    terrain.height += scene.draw_log_uniform(0.015, 0.12) * bumps * (off_road_weight + 0.3 * (not is_paved))
    if not is_paved:
        ruts = np.exp(-(((abs(across + 0.15 * terrain.draw_noise(15)) - uniform(0.7, 0.9)) / 0.3) ** 2))
        terrain.height -= scene.draw_log_uniform(0.02, 0.18) * ruts * (1 + 0.4 * terrain.draw_noise(5))
    if scene.draw_bool(0.35):
        mounds = (terrain.draw_noise(uniform(7, 18)) - uniform(0.7, 1.4)).clip(0, 1.3)
        terrain.height += uniform(0.5, 1.8) * mounds * off_road_weight
    for side in (-1, 1):
        if scene.draw_bool(0.25):
            half_width = uniform(1.2, 4)
            crest_distance = side * across - road.half_width - half_width - uniform(0, 5)
            offset = crest_distance + 0.4 * terrain.draw_noise(20)
            bank = (1.15 - abs(offset) / half_width).clip(0, 1) * (1 + 0.2 * terrain.draw_noise(14))
            terrain.height += half_width * uniform(0.25, 0.7) * bank * off_road_weight
    if road.half_width > 2.8:
        vehicles.add_traffic(scene, road, int(scene.rng.poisson(2)))
        for side in (-1, 1):
            if scene.draw_bool(0.3):
                rail = road.get_path(side, 0.6, uniform(-50, -5), uniform(5, 50), 3)
                for run in parcels.find_free_segments(scene, rail):
                    furniture.add_barrier(scene, hedges.resample_path(run, 3), "guard rail")
    if scene.draw_bool(0.35 * is_paved):
        poles.add_utility_line(scene, road, scene.choose([-1, 1]), uniform(1, 3), np.empty((3, 0)))
    for _ in range(scene.rng.poisson(2.5 if is_paved else 0.4)):
        site = road.get_lot(uniform(-35, 35), scene.choose([-1, 1]), uniform(0.5, 1.5))
        if builder := scene.reserve_site(site):
            options = [poles.add_sign, poles.add_sign, furniture.add_hydrant, furniture.add_bench]
            scene.choose(options)(builder)


def _scatter_objects(
    scene: StreetScene, builders: Sequence[BuildFunction], mean_count: float, max_distance: float
) -> None:
    """Call random `builders` at positions up to `max_distance` metres from the edge of the main road."""
    for _ in range(scene.rng.poisson(mean_count)):
        distance = scene.draw_log_uniform(1.0, max_distance)
        site = scene.roads[0].get_lot(scene.draw_uniform(-32, 32), scene.choose([-1, 1]), distance)
        angle = scene.rng.normal(0, 0.1) if scene.draw_bool(0.5) else scene.draw_uniform(0, math.tau)
        scene.choose(builders)(scene, site.rotate(angle))


def _build_farm_buildings(scene: StreetScene, count: int, max_setback: float) -> None:
    uniform = scene.draw_uniform
    for _ in range(count):
        kind = scene.choose(["hall", "hall", "house", "shed", "open_shed"])
        length, depth = (uniform(3, 7), uniform(3, 5)) if kind == "shed" else (uniform(9, 26), uniform(7, 13))
        distance = scene.draw_log_uniform(1.5, max_setback) + depth / 2
        plot = scene.roads[0].get_lot(uniform(-38, 38), scene.choose([-1, 1]), distance, length, depth)
        plot = plot.resize(length, depth, scene.choose([0, 0, QUARTER_TURN, uniform(-0.5, 0.5)]))
        if kind in ("hall", "house"):
            try_building(scene, plot, kind, 1 if kind == "hall" else 2)
        elif scene.terrain.reserve(plot, LandUse.PAVED, LandUse.CLEARED):
            _build_shed(ShapeBuilder(scene, plot), is_open=kind == "open_shed")


def _build_shed(builder: ShapeBuilder, is_open: bool) -> None:
    """Windowless walls under a gabled roof. An open shed has posts in front, and may hold a vehicle."""
    scene, (length, depth) = builder.scene, builder.plot[3:]
    height = scene.draw_uniform(3.2, 5) if is_open else scene.draw_uniform(2, 2.8)
    roof_size = (length + 0.6, depth + 0.8, depth * scene.draw_uniform(0.05, 0.35))
    builder.add_box((0, 0, height), roof_size, MASONRY, taper=(1, 0))
    if is_open:
        builder.add_box((0, depth / 2, -2), (length, 0.2, height + 2), MASONRY)
        for along in (-length / 2, length / 2):
            builder.add_box((along, 0, -2), (0.2, depth, height + 2), MASONRY)
        for along in np.linspace(-length / 2, length / 2, int(length / 4) + 2).tolist():
            builder.add_rod((along, -depth / 2, -2), (along, -depth / 2, height), 0.22, MASONRY)
        scene.choose(VEHICLE_BUILDERS)(scene, builder.plot.offset(0.2 * length, 0, 0, 0, QUARTER_TURN))
    else:
        builder.add_box((0, 0, -2), (length, depth, height + 2), MASONRY)
    scene.terrain.reserve(builder.plot, LandUse.BUILT, LandUse.BUILT)


def _add_verges(scene: StreetScene, hedge_probability: float, fence_probability: float) -> None:
    """Hedgerows, fences and weeds along segments of each road."""
    uniform = scene.draw_uniform
    for road, side in scene.iter_sides():
        for start, end in scene.draw_segments(10, 50):
            distance = scene.draw_log_uniform(0.8, 6)
            if scene.draw_bool(fence_probability):
                parcels.build_fence_runs(scene, road.get_path(side, distance, start, end), fences.RURAL_KINDS)
            if scene.draw_bool(hedge_probability):
                for run in parcels.find_free_segments(scene, road.get_path(side, distance + 0.8, start, end)):
                    if scene.draw_bool(0.3):
                        hedges.plant_clipped_hedge(scene, run, uniform(1.1, 2.8), uniform(1, 2))
                    else:
                        hedges.plant_wild_hedge(scene, run, uniform(1.2, 4.5))
            if scene.draw_bool(0.45):
                xy = road.get_path(side, distance, start, end, scene.draw_log_uniform(0.25, 3))
                xy += scene.rng.normal(0, 0.5, xy.shape)
                is_free = scene.terrain.get_use(xy) <= LandUse.CLEARED
                thickets.plant_weeds(scene, xy[:, is_free], uniform(0.4, 1.5))


def _plant_scrub(scene: StreetScene, cover: float) -> None:
    """Three layers of shrubs and one of weeds, in patches on about the fraction `cover` of the free land."""
    uniform = scene.draw_uniform
    for height, max_distance in ((uniform(0.45, 1), 20), (uniform(1, 2.2), 32), (uniform(2.2, 4.5), 45)):
        xy = scatter_points(scene, 0.9 + 0.75 * height, cover * uniform(0.2, 0.7), uniform(6, 25))
        thickets.plant_irregular_shrubs(scene, select_near_road(scene, xy, max_distance), height)
    weeds = scatter_points(scene, uniform(0.8, 2), cover / 2, uniform(3, 10))
    thickets.plant_weeds(scene, select_near_road(scene, weeds, 25), uniform(0.4, 1.3))

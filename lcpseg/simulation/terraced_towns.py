"""The `terraced_town` landscape: houses among retaining walls, plazas and cuttings (all ground)."""

import math
from functools import partial

import numpy as np

from lcpseg.simulation import buildings, clutter, settlements, streets, terrain
from lcpseg.simulation.alignments import build_alignment, draw_alignment
from lcpseg.simulation.composition import add_town_details
from lcpseg.simulation.earthworks import draw_central_plot, level_platform
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import Rect
from lcpseg.simulation.streets import PAVEMENT, Street
from lcpseg.simulation.terrain import Cover, LandUse


def build_terraced_town(scene: Scene) -> None:
    rng, land = scene.rng, scene.terrain
    slope = scene.draw_log_uniform(0.1, 0.55) if scene.draw_bool(0.8) else rng.uniform(0.01, 0.06)
    contour = draw_central_plot(scene, 1.6 * land.size, 0, 0)  # the land rises towards +across
    terrain.raise_hills(land, 0.25 * slope, 0.04)
    land.height += slope * land.compute_offsets(contour)[1]
    if scene.draw_bool(0.5):
        terrain.cut_terraces(land, rng.uniform(1.5, 3) + 4 * slope)
    spacing = rng.uniform(36, 70)
    plots, skew = [], min(0.1, 0.2 * spacing / land.size)
    for across in np.arange(-0.7 * land.size + rng.uniform(0, spacing), 0.7 * land.size, spacing):
        plots.append(contour.offset(0, across, contour.length, rng.uniform(4, 8), rng.normal(0, skew)))
    for _ in range(rng.integers(3) if slope < 0.25 else 0):
        plots.append(draw_central_plot(scene, contour.length, 5, 0.4))
    roads = [streets.fit_street(scene, plot) for plot in plots]
    for road in roads:
        land.grade(road.plot.expand(PAVEMENT), road.profile, scene.choose([1.0, 8, 20]), 4)
        land.set_surface(road.plot.expand(PAVEMENT), LandUse.PAVED, Cover.DEFAULT)
    if scene.draw_bool(0.5):
        _dig_cutting(scene, contour, roads)
    for _ in range(3 + scene.draw_count(1.6)):
        width = scene.draw_log_uniform(12, 55)
        _build_plaza(scene, scene.draw_plot(contour.heading, width * rng.uniform(1, 2.2), width))
    settlements.scatter_halls(scene, contour.heading, scene.draw_count(1), (12, 30))
    flat_fraction = scene.choose([0.1, 0.4, 0.9])
    build = partial(_build_lot, flat_fraction=flat_fraction, garden_fraction=rng.uniform(0.2, 0.55))
    frontage = scene.choose([(7, 16), (12, 26)])
    settlements.build_along(scene, roads, frontage, (10, spacing / 2 - 4), build)
    add_town_details(scene, roads, contour.heading, occupancy=0.15, tree_cover=rng.uniform(0.1, 0.6))


def _dig_cutting(scene: Scene, contour: Rect, roads: list[Street]) -> None:
    """A sunken road or railway, which the streets cross on bridges."""
    rng, land = scene.rng, scene.terrain
    across = rng.uniform(-0.3, 0.3) * land.size
    axis = contour.offset(0, across, 2.2 * land.size, rng.uniform(7, 20), rng.normal(0, 0.3))
    route = draw_alignment(scene, axis, scene.draw_bool(0.5))
    route = route._replace(profile=route.fit_trend(land, 3) - rng.uniform(4, 10))
    build_alignment(scene, route, np.zeros(len(route.stations), bool), scene.choose([1.0, 3, 15, 15]))
    for road in roads:
        if abs(math.sin(road.plot.heading - axis.heading)) > 0.35:
            streets.bridge_gaps(scene, road)


def _build_plaza(scene: Scene, plot: Rect) -> None:
    """A paved platform that joins the terrain on its uphill side or by a ramp."""
    rng, land = scene.rng, scene.terrain
    ground = scene.get_corner_heights(plot)
    if np.ptp(ground) > 16 or (land.lookup(land.cover, plot.get_corners()) != Cover.DEFAULT).any():
        return
    if np.ptp(ground) > 3 and scene.draw_bool(0.75):
        level = float(np.sort(ground)[2])
    else:
        level = float(ground.max() + rng.uniform(1, 5))
        ramp_length, ramp_width = rng.uniform(15, 40), rng.uniform(4, 0.7 * plot.width)
        along = (plot.length + ramp_length) / 2 - 1
        ramp = plot.offset(along, (plot.width - ramp_width) / 2, ramp_length, ramp_width)
        base = float(land.get_height(ramp.to_world(ramp_length / 2, 0)))
        land.grade(ramp, np.array([level, base]), scene.choose([0.8, 20]), 5)
        land.set_surface(ramp, LandUse.PAVED, Cover.CONCRETE)
    height_drop = rng.normal(0, 0.008) * plot.length
    land.grade(plot, np.array([level + height_drop, level]), scene.choose([2, 8, 30, 30]), 4)
    cover = scene.choose([Cover.ASPHALT, Cover.CONCRETE, Cover.GRASS])
    land.set_surface(plot, LandUse.CLEARED if cover == Cover.GRASS else LandUse.PAVED, cover)
    if cover == Cover.ASPHALT:
        streets.fill_car_park(scene, scene.draw_inside(plot, min(plot.length, 45), min(plot.width, 30)), 0.0)
    elif scene.draw_bool(0.4):
        site = scene.draw_inside(plot, 0.4 * plot.length, 0.45 * plot.width)
        if land.reserve(site, LandUse.BUILT, max_use=LandUse.PAVED):
            buildings.build_house(scene, site, rng.uniform(1, 4), 0.5)
    if scene.draw_bool(0.5):
        _add_parapet(scene, plot)


def _add_parapet(scene: Scene, plot: Rect) -> None:
    corners = plot.expand(-0.3 - scene.terrain.cell).get_corners()
    clutter.add_fence(scene, np.linspace(corners[:, 0], corners[:, 1], 8, axis=1))


def _build_lot(scene: Scene, lot: Rect, flat_fraction: float, garden_fraction: float) -> None:
    """A walled terrace, a house on a terrace, or a house whose roof is level with the street above it."""
    rng, land = scene.rng, scene.terrain
    ground = scene.get_corner_heights(lot)
    samples = np.c_[lot.expand(-1.5).get_corners(), lot.to_world(0, 0)]
    if np.ptp(ground) > 14 or (land.get_use(samples) > LandUse.CLEARED).any():
        return
    street_level = float(land.get_height(lot.to_world(0, -lot.width / 2 - PAVEMENT)))
    if scene.draw_bool(garden_fraction):
        level = scene.choose([float(ground.mean()), float(np.sort(ground)[2]), street_level])
        level_platform(land, lot, level)
        if scene.draw_bool(0.4):
            land.set_surface(lot, LandUse.PAVED, scene.choose([Cover.ASPHALT, Cover.CONCRETE]))
            clutter.add_vehicle(scene, scene.draw_inside(lot.expand(-3), 0, 0))
        if scene.draw_bool(0.4):
            _add_parapet(scene, lot.resize(lot.length, lot.width, math.pi))
        return
    if street_level - ground.min() > 2 and scene.draw_bool(0.4):
        depth, setback = min(lot.width - 2, rng.uniform(7, 12)), scene.choose([0.3, 1.0, 2.0])
        plot = lot.offset(0, (depth - lot.width) / 2 + setback, lot.length - rng.uniform(0, 3), depth)
        eaves = street_level + rng.uniform(-0.6, 0.9)
        level_platform(land, lot, min(float(ground.min()), eaves - 2.8))
        if land.reserve(plot.expand(-0.3), LandUse.BUILT, max_use=LandUse.CLEARED):
            pitch = 0.0 if scene.draw_bool(flat_fraction) else rng.uniform(0.15, 0.5)
            buildings.build_volume(scene, plot, float(scene.get_corner_heights(plot).min()), eaves, pitch)
        return
    level_platform(land, lot, float(np.quantile(ground, rng.uniform(0, 0.8))))
    length = (lot.length - 1.4) * rng.uniform(0.6, 1)
    plot = scene.draw_inside(lot.expand(-0.7), length, min(lot.width - 1.4, rng.uniform(7, 13)))
    if land.reserve(plot.expand(-0.3), LandUse.BUILT, max_use=LandUse.CLEARED):
        buildings.build_house(scene, plot, scene.choose([1, 1, 2, 2, 3, 4]), flat_fraction)

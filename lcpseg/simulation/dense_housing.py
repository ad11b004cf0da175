"""The `dense_housing` landscape: closely packed sheet roofs, or bungalows under large trees and palms."""

import math

import numpy as np

from lcpseg.simulation import buildings, clutter, gardens, settlements, streets, terrain, vegetation
from lcpseg.simulation.buildings import FOUNDATION, SLATE
from lcpseg.simulation.earthworks import draw_central_plot, subdivide_plot
from lcpseg.simulation.powerlines import build_distribution_line
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import MASONRY, QUARTER_TURN, Rect
from lcpseg.simulation.terrain import Cover, LandUse
from lcpseg.simulation.vegetation import Species, plant_hedge, scatter_points


def build_dense_housing(scene: Scene) -> None:
    rng, land = scene.rng, scene.terrain
    slope = scene.choose([scene.draw_log_uniform(0.003, 0.05), rng.uniform(0.08, 0.45)])
    terrain.raise_hills(land, slope, rng.uniform(0.02, 0.08))
    is_suburb, heading = scene.draw_bool(0.42), rng.uniform(0, math.tau)
    roads = streets.draw_grid(scene, heading, rng.uniform(55, 80) if is_suburb else rng.uniform(70, 180), 5)
    streets.pave_streets(scene, roads)
    if is_suburb:
        settlements.build_along(scene, roads, (15, 27), (20, 30), build_bungalow)
    else:
        _build_sheet_roof_district(scene, heading)
    for road in roads:
        streets.add_furniture(scene, road, rng.uniform(0.02, 0.2))
        if scene.draw_bool(0.5):
            build_distribution_line(scene, road.plot)
    species = Species(rng.uniform(9, 19), scene.draw_log_uniform(0.4, 5), 0.0)
    cover = rng.uniform(0.25, 0.8) if is_suburb else scene.draw_log_uniform(0.03, 0.4)
    trees = scatter_points(scene, 1.2 * species.height, cover, 30, max_use=LandUse.CLEARED)
    vegetation.plant_spreading_trees(scene, trees, species)
    saplings = scatter_points(scene, 7, 0.6 * cover, 25)
    vegetation.plant_trees(scene, saplings, species._replace(height=6.5), 0.35)
    if scene.draw_bool(0.75):
        palms = scatter_points(scene, rng.uniform(7, 16), cover, 40, max_use=LandUse.CLEARED)
        vegetation.plant_palms(scene, palms, rng.uniform(6, 16))
    shrubs = scatter_points(scene, 3.5, 0.3 * cover, 15)
    vegetation.plant_shrubs(scene, shrubs, rng.uniform(1, 2.5), 1 + species.opacity)


def _build_sheet_roof_district(scene: Scene, heading: float) -> None:
    rng, land = scene.rng, scene.terrain
    area = draw_central_plot(scene, 1.5 * land.size, 1.5 * land.size, 0)._replace(heading=heading)
    occupancy = land.draw_noise(rng.uniform(60, 200))
    threshold = np.quantile(occupancy, rng.uniform(0.6, 1))
    is_unbuilt = (occupancy < threshold) & (land.use == LandUse.FREE)
    land.cover[is_unbuilt] = scene.choose([Cover.SOIL, Cover.CONCRETE])
    house_side = max(rng.uniform(6.5, 13), land.size / 45)  # the lower bound limits the house count
    heading_std, gap = scene.choose([0.01, 0.05, 0.12]), scene.draw_log_uniform(0.1, 1.2)
    max_height, flat_fraction, vacancy_fraction = (
        rng.uniform(3.5, 7),
        rng.uniform(0.1, 0.8),
        rng.uniform(0.02, 0.15),
    )
    for block in subdivide_plot(scene, area, rng.uniform(25, 55), rng.uniform(1, 3.5)):
        if land.lookup(occupancy, block.to_world(0, 0)) > threshold:
            continue
        block = block._replace(heading=block.heading + rng.normal(0, heading_std))
        for lot in subdivide_plot(scene, block, house_side, gap):
            rotation = rng.normal(0, heading_std)
            plot = lot._replace(heading=lot.heading + rotation, width=lot.width * rng.uniform(0.85, 1))
            if plot.width < 2 or scene.draw_bool(vacancy_fraction):
                continue
            if land.reserve(plot.expand(-0.9), LandUse.BUILT):
                _build_sheet_roof_house(
                    scene, plot, 2.5 + (max_height - 2.5) * rng.random() ** 2, flat_fraction
                )


def _build_sheet_roof_house(scene: Scene, plot: Rect, height: float, flat_fraction: float) -> None:
    rng, add_box = scene.rng, scene.add_box
    ground = scene.get_corner_heights(plot)
    eaves = max(float(ground.mean()) + height, float(ground.max()) + 1)
    add_box(plot.expand(-0.3), eaves - FOUNDATION - height, eaves - 0.2, MASONRY)
    sheet = SLATE if scene.draw_bool(0.04) else MASONRY
    if scene.draw_bool(flat_fraction):
        add_box(plot, eaves - 0.2, eaves, sheet)
        if scene.draw_bool(0.35):  # a water tank or a stair head
            tank = scene.draw_inside(plot, rng.uniform(1, 2.5), rng.uniform(1, 2))
            add_box(tank, eaves, eaves + rng.uniform(0.8, 2), MASONRY)
    elif scene.draw_bool(0.4):
        add_box(plot, eaves - 0.2, eaves + plot.width * rng.uniform(0.04, 0.2), sheet, (1, 0))
    else:  # two mono-pitch sheets at different heights
        split = plot.length * rng.uniform(0.3, 0.7)
        for along, length in (((split - plot.length) / 2, split), (split / 2, plot.length - split)):
            pitch = rng.normal(0, 0.1)
            level = eaves + abs(pitch) * plot.width / 2 + rng.uniform(-0.1, 0.4)
            panel = plot.offset(along, 0, plot.width, length, QUARTER_TURN)
            add_box(panel, level - 0.08, level, sheet, pitch=pitch)


def build_bungalow(scene: Scene, lot: Rect) -> None:
    """A single-storey house with a low-pitched roof, and optionally a veranda, a carport and a shed."""
    rng, land = scene.rng, scene.terrain
    plot = scene.draw_inside(lot.expand(-3), lot.length - rng.uniform(6, 9), rng.uniform(7, 12))
    ground = scene.get_corner_heights(plot)
    if np.ptp(ground) > 7 or not land.reserve(plot, LandUse.BUILT):
        return
    eaves = max(float(ground.mean()) + rng.uniform(2.5, 3.6), float(ground.max()) + 1.5)
    pitch = scene.choose([0.0, *rng.uniform(0.12, 0.5, 4)])
    buildings.build_volume(scene, plot, float(ground.min()), eaves, pitch)
    if scene.draw_bool(0.6):
        side, depth = scene.choose([-1, 1]), rng.uniform(2, 3.5)
        length = plot.length * rng.uniform(0.5, 1)
        veranda = plot.offset(0, side * (plot.width + depth) / 2, depth, length, side * math.pi / 2)
        scene.add_box(veranda, eaves - 0.4, eaves - 0.3, MASONRY, pitch=-rng.uniform(0.03, 0.2))
    along = scene.choose([-1, 1]) * (plot.length / 2 + 1.8)
    bay = plot.offset(along, rng.uniform(-3, 1), 6, 3.4, QUARTER_TURN)
    if scene.draw_bool(0.6):
        level = float(scene.get_corner_heights(bay).max()) + rng.uniform(2.2, 2.7)
        scene.add_box(bay, level, level + 0.1, MASONRY, pitch=rng.normal(0, 0.04))
    if scene.draw_bool(0.6):
        clutter.add_vehicle(scene, bay.offset(-rng.uniform(0, 6), 0, 0, 0))
    settlements.build_outbuilding(scene, scene.draw_inside(lot, rng.uniform(2.5, 6), rng.uniform(2, 4)))
    corners = lot.get_corners()
    for side in range(3):
        if scene.draw_bool(0.5):
            path = np.linspace(corners[:, side], corners[:, side + 1], 12, axis=1)
            scene.choose([plant_hedge, clutter.add_fence])(scene, path)
    if scene.draw_bool(0.3):
        gardens.plant_garden(scene, lot, plot)

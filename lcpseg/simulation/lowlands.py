"""The `lowland` landscape: very level land, in half of the scenes with level water."""

import math

import numpy as np

from lcpseg.simulation import clutter, earthworks, gardens, settlements, streets, terrain
from lcpseg.simulation.composition import scatter_houses
from lcpseg.simulation.earthworks import draw_central_plot, flood_outline
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import Rect
from lcpseg.simulation.terrain import Cover, LandUse
from lcpseg.simulation.vegetation import draw_species, plant_shrubs, plant_trees, scatter_points
from lcpseg.simulation.water import draw_water_model

PARCEL_MIXES = {
    "polder": ("field",) * 7 + ("crop", "farm"),
    "paddies": ("paddy",) * 8 + ("crop", "farm"),
    "airfield": ("field",) * 5 + ("apron", "apron", "farm"),
    "suburb": ("car_park", "car_park", "pitch", "pitch", "basin", "field", "farm", "farm"),
}


def build_lowland(scene: Scene) -> None:
    rng, land = scene.rng, scene.terrain
    has_water, style = scene.draw_bool(0.5), scene.choose(["polder", *PARCEL_MIXES])
    terrain.raise_hills(land, scene.draw_log_uniform(0.0003, 0.004), scene.draw_log_uniform(0.003, 0.03))
    area = draw_central_plot(scene, 1.5 * land.size, 1.5 * land.size, 0)
    side = rng.uniform(30, 80) if style == "paddies" else scene.draw_log_uniform(70, 260)
    plots = earthworks.subdivide_plot(scene, area, side, rng.uniform(1, 7))
    parcels = [(plot, scene.choose(PARCEL_MIXES[style])) for plot in plots]
    for parcel, kind in parcels:
        _shape_parcel(scene, parcel, kind)
    if style == "airfield":
        runway = land.draw_transect(rng.uniform(25, 60))
        land.grade(runway, np.array([np.median(land.height)]), 0.03, 30)
        land.set_surface(runway.expand(25), LandUse.CLEARED, Cover.GRASS)
        land.set_surface(runway, LandUse.PAVED, scene.choose([Cover.ASPHALT, Cover.CONCRETE]))
    elif scene.draw_bool(0.3):
        terrain.dig_ditch(land, -rng.uniform(1, 4))
    if style == "polder":
        _dig_ditches(scene, area, has_water and scene.draw_bool(0.8))
    if has_water:
        for _ in range(scene.choose([1, 1, 2, 3])):
            _add_water_body(scene)
        amplitude = scene.draw_log_uniform(0.004, 0.1)
        scene.water = draw_water_model(scene, amplitude, 0.3)._replace(tide_deviation=0.01)
    for parcel, kind in parcels:
        _furnish_parcel(scene, parcel, kind)
    settlements.scatter_halls(scene, area.heading, scene.draw_count(1.5), (10, 40))
    scatter_houses(scene, 6)
    species = draw_species(scene, rng.uniform(8, 20))
    trees = scatter_points(scene, 2 + 0.4 * species.height, rng.uniform(0.1, 0.8), 60)
    plant_trees(scene, trees, species, 0.3)
    shrubs = scatter_points(scene, 2.5, rng.uniform(0.02, 0.3), 25)
    plant_shrubs(scene, shrubs, rng.uniform(0.8, 2), 1 + species.opacity)


def _shape_parcel(scene: Scene, parcel: Rect, kind: str) -> None:
    rng, land = scene.rng, scene.terrain
    level = float(scene.get_corner_heights(parcel).mean())
    if kind in ("farm", "crop"):
        return
    if kind == "field":
        window, along, across = land.get_window(parcel, 0)
        inside = (abs(along) < parcel.length / 2) & (abs(across) < parcel.width / 2)
        amplitude = scene.choose([0, 0, 0.02, 0.06])
        furrows = amplitude * np.sin(math.tau * across / scene.draw_log_uniform(1.5, 12))
        camber = scene.choose([0, rng.uniform(0, 0.3)]) * (1 - (2 * across / parcel.width) ** 2)
        land.height[window] += inside * (furrows + camber)
        cover = scene.choose([Cover.GRASS, Cover.GRASS, Cover.SOIL, Cover.MUD])
        # Use.PAVED suppresses the scanner's grass offset, which leaves the field as smooth as water.
        land.set_surface(parcel, scene.choose([LandUse.CLEARED, LandUse.PAVED]), cover)
        return
    depth = {"paddy": rng.uniform(0.15, 0.7), "basin": rng.uniform(0.8, 3)}.get(kind, rng.uniform(-0.4, 0.4))
    height_drop = 0.0 if kind == "paddy" else scene.choose([0, rng.normal(0, 0.004)]) * parcel.length
    land.grade(parcel, level - depth + np.array([-height_drop, height_drop]) / 2, rng.uniform(0.4, 1.2), 5)
    covers = {
        "car_park": [Cover.ASPHALT],
        "apron": [Cover.ASPHALT, Cover.CONCRETE],
        "pitch": [Cover.GRASS, Cover.GRASS, Cover.ASPHALT],
    }
    candidates = covers.get(kind, [Cover.MUD, Cover.SOIL, Cover.GRASS])
    land.set_surface(parcel, LandUse.PAVED, scene.choose(candidates))


def _furnish_parcel(scene: Scene, parcel: Rect, kind: str) -> None:
    rng, land = scene.rng, scene.terrain
    if kind == "crop":
        gardens.plant_field(scene, scene.draw_inside(parcel, min(parcel.length, 110), min(parcel.width, 70)))
    elif kind == "car_park":
        length = min(parcel.length, rng.uniform(20, 90))
        parking_area = scene.draw_inside(parcel, length, min(parcel.width, rng.uniform(10, 45)))
        if land.reserve(parking_area, LandUse.PAVED, max_use=LandUse.PAVED):
            streets.fill_car_park(scene, parking_area, 0.0)
    if kind in ("pitch", "car_park") and scene.draw_bool(0.6):
        corners = parcel.get_corners()
        for side in range(4):
            path = np.linspace(corners[:, side - 1], corners[:, side], 25, axis=1)
            if (land.get_use(path) != LandUse.WATER).all():
                clutter.add_fence(scene, path)
                clutter.add_poles(scene, path[:, ::12], rng.uniform(8, 16), parcel.heading)


def _dig_ditches(scene: Scene, area: Rect, is_wet: bool) -> None:
    rng, land = scene.rng, scene.terrain
    spacing, half_width = rng.uniform(25, 90), max(scene.draw_log_uniform(0.6, 4), 0.6 * land.cell)
    across = land.compute_offsets(area)[1] + rng.uniform(0, spacing)
    distance = half_width - abs(across % spacing - spacing / 2)
    if is_wet:
        flood_outline(land, distance, rng.uniform(0.15, 0.9), rng.uniform(0.5, 1.2))
    else:
        land.height -= (0.7 * (distance + 1)).clip(0, rng.uniform(0.3, 1.2))


def _add_water_body(scene: Scene) -> None:
    rng, land = scene.rng, scene.terrain
    kind = scene.choose(["lake", "lake", "pond", "river", "canal"])
    if kind in ("lake", "pond"):
        width = land.size * rng.uniform(0.35, 0.8) if kind == "lake" else rng.uniform(10, 45)
        plot = draw_central_plot(scene, width * rng.uniform(1, 2), width, 0.45)
        distance = earthworks.draw_outline_distance(scene, plot, rng.uniform(0.1, 1))
    else:
        across = land.compute_offsets(land.draw_transect(0))[1]
        meander = (kind == "river") * (15 * land.draw_noise(200) + land.draw_noise(20))
        distance = scene.draw_log_uniform(4, 4.1 + 0.2 * land.size) - abs(across + meander)
    # Water bodies that overlap take the lower level.
    existing_water = land.use == LandUse.WATER
    flood_outline(land, distance, scene.draw_log_uniform(0.1, 1.5), scene.draw_log_uniform(0.08, 3))
    if (existing_water & (distance > -25)).any():
        is_water = land.use == LandUse.WATER
        land.height[is_water] = land.height[is_water].min()
    if scene.draw_bool(0.6):
        is_bank = (distance > -rng.uniform(4, 20)) & (land.use != LandUse.WATER)
        land.use[is_bank] = LandUse.FREE  # allows vegetation

"""Enclosed parcels along a road: houses behind hedges and garden walls, and yards behind tall fences."""

import numpy as np

from lcpseg.simulation.shapes import ELLIPSOID, QUARTER_TURN, ROUNDED_BOX, SOLID, Rect
from lcpseg.simulation.street_level import fences, furniture, hedges, machinery, vehicles
from lcpseg.simulation.street_level.frontages import try_building
from lcpseg.simulation.street_level.layout import Road, StreetScene
from lcpseg.simulation.street_level.plants import plant_species
from lcpseg.simulation.street_level.thickets import plant_irregular_shrubs
from lcpseg.simulation.terrain import LandUse


def find_free_segments(scene: StreetScene, path: np.ndarray) -> list[np.ndarray]:
    """The segments of `path` (2, n) that cross unpaved, unbuilt ground."""
    return scene.split_free_runs(hedges.resample_path(path, 0.7), 3)


def build_fence_runs(scene: StreetScene, path: np.ndarray, kinds: tuple[str, ...]) -> None:
    kind = scene.choose(kinds)
    for run in find_free_segments(scene, path):
        fences.build_fence(scene, run, kind)


def _enclose_front(
    scene: StreetScene, road: Road, side: int, start: float, end: float, hedge_probability: float
) -> None:
    """A hedge, a fence, or a hedge that grows behind or through a fence, from `start` to `end`."""
    edge, has_hedge = road.pavement + 0.35, scene.draw_bool(hedge_probability)
    if end - start < 1.5:
        return
    if scene.draw_bool(0.4 if has_hedge else 0.85):
        build_fence_runs(scene, road.get_path(side, edge, start, end), (*fences.GARDEN_KINDS, "stone_wall"))
    if has_hedge:
        width = scene.draw_uniform(0.6, 1.8)
        path = road.get_path(side, edge + width / 2 + scene.draw_uniform(-0.25, 0.5), start, end)
        for run in find_free_segments(scene, path):
            hedges.plant_random_hedge(scene, run, width)


def raise_garden(scene: StreetScene, road: Road, side: int, start: float, end: float, depth: float) -> None:
    """Raise `depth` metres of the ground from `start` to `end`, behind a retaining wall."""
    terrain, edge, wall_height = scene.terrain, road.pavement + 0.5, scene.draw_uniform(0.3, 1.3)
    runs = find_free_segments(scene, road.get_path(side, edge, start, end))
    for run in runs:
        line = terrain.drape(run, wall_height / 2 - 0.1)
        scene.add_polyline(line, 0.5, wall_height + 0.4, SOLID)
    plot = road.get_lot((start + end) / 2, side, edge + depth / 2, end - start, depth)
    window, along, across = terrain.get_window(plot, 0)
    weight = (plot.length / 2 - abs(along)).clip(0, 1) * (depth / 2 - across).clip(0, 1)
    if runs:
        is_raised = (across > 0.1 - depth / 2) & (terrain.use[window] == LandUse.FREE)
        terrain.height[window] += wall_height * weight * is_raised


def plant_garden(scene: StreetScene, garden: Rect) -> None:
    """Clipped shrubs, many the size of a car, free-growing shrubs and small trees."""
    uniform = scene.draw_uniform
    for _ in range(scene.rng.poisson(1.6)):
        length = scene.draw_log_uniform(0.8, 5)
        plot = scene.draw_inside(garden, length, min(length, uniform(1.1, 2.4)))
        plot = plot.resize(plot.length, plot.width, scene.choose([0, 0, QUARTER_TURN]))
        if scene.terrain.reserve(plot, LandUse.BUILT, LandUse.CLEARED):
            height = min(uniform(0.8, 2.5), 2 * length)
            hedges.plant_clipped_shrub(scene, plot, height, scene.choose([ELLIPSOID, ROUNDED_BOX]))
    for index, mean_count in enumerate((3, 2, 0.5)):
        along, across = scene.rng.uniform(-0.5, 0.5, (2, scene.rng.poisson(mean_count)))
        xy = garden.to_world(along * garden.length, across * garden.width)
        xy = xy[:, scene.terrain.get_use(xy) <= LandUse.CLEARED]
        if index < 2:
            plant_irregular_shrubs(scene, xy, scene.draw_log_uniform(0.5, 3))
        else:
            plant_species(scene, xy, uniform(3, 10), 0.3)


def build_house_parcels(scene: StreetScene, road: Road, side: int) -> None:
    """Houses with garages, drives, gates, bins and enclosed front gardens."""
    uniform, edge = scene.draw_uniform, road.pavement + 0.35
    mean_setback, hedge_probability = scene.draw_log_uniform(2.5, 9), uniform(0.3, 0.85)
    for start, end in scene.draw_segments(*scene.choose([(9, 15), (12, 22), (16, 30)])):
        setback = mean_setback * uniform(0.7, 1.4) if scene.draw_bool(0.88) else 0.0
        length, depth, drive_width = (end - start - 3.6) * uniform(0.75, 1), uniform(8, 12), uniform(3, 4.5)
        if setback and scene.draw_bool(0.12):
            raise_garden(scene, road, side, start + 0.5, end - drive_width, setback + 2)
        house = road.get_lot(start + length / 2, side, edge + setback + depth / 2 + 0.2, length, depth)
        if scene.draw_bool(0.93):
            kind = scene.choose(["house"] * 5 + ["tenement"])
            try_building(scene, house, kind, scene.choose([1, 2, 2, 2, 3]))
        garage_setback = uniform(0.5, 10)
        if scene.draw_bool(0.6):
            try_building(scene, road.get_lot(end - 1.8, side, edge + garage_setback + 3, 3.2, 6), "house", 1)
        if scene.draw_bool(0.55):
            site = road.get_lot(end - 1.8, side, edge + uniform(2.4, 5))
            build = scene.choose([machinery.build_car] * 9 + [machinery.build_trailer])
            build(scene, site.rotate(scene.choose([-1, 1]) * QUARTER_TURN))
        if scene.draw_bool(0.4) and (
            builder := scene.reserve_site(road.get_lot(end - drive_width, side, edge + uniform(-0.6, 2)))
        ):
            furniture.add_cabinet(builder)
        if scene.draw_bool(0.25):
            gate = road.get_path(side, edge, end - drive_width, end)
            build_fence_runs(scene, gate, ("pickets", "slats", "panels"))
        if not setback:
            continue
        gate_start = uniform(start + 1, end - drive_width - 1) if scene.draw_bool(0.5) else start - 1.2
        _enclose_front(scene, road, side, start, gate_start, hedge_probability)
        _enclose_front(scene, road, side, gate_start + 1.2, end - drive_width, hedge_probability)
        boundary = road.to_world(end, side * (road.half_width + edge + np.array([0.3, setback + depth + 6])))
        if scene.draw_bool(0.5):
            for run in find_free_segments(scene, boundary):
                hedges.plant_random_hedge(scene, run, uniform(0.6, 1.3))
        elif scene.draw_bool(0.6):
            build_fence_runs(scene, boundary, fences.GARDEN_KINDS)
        garden_length = end - start - drive_width
        along, from_kerb = start + garden_length / 2, edge + 0.3 + setback / 2
        plant_garden(scene, road.get_lot(along, side, from_kerb, garden_length, setback))


def build_fenced_yards(scene: StreetScene, road: Road, side: int) -> None:
    """Building sites, depots and car parks behind tall fences, between buildings on the same line."""
    uniform, edge = scene.draw_uniform, road.pavement + 0.4
    for start, end in scene.draw_segments(12, 40):
        middle, length, depth = (start + end) / 2, end - start, uniform(8, 26)
        kind = scene.choose(["hall", "office", "tenement", "house"])
        storeys = 1 if kind == "hall" else scene.choose([1, 2, 2, 3, 5])
        if scene.draw_bool(0.35):
            try_building(scene, road.get_lot(middle, side, edge + 7, length, 14), kind, storeys)
            continue
        if scene.draw_bool(0.7):
            setback = scene.choose([depth, depth, uniform(2, 6)])
            plot = road.get_lot(middle, side, edge + setback + 6.5, length * uniform(0.6, 1), 12)
            try_building(scene, plot, kind, storeys)
        kinds = (scene.choose(fences.TALL_KINDS),)
        joint = uniform(start + 2, end - 7)  # where the height changes, or a gate opens
        build_fence_runs(scene, road.get_path(side, edge, start, joint), kinds)
        build_fence_runs(scene, road.get_path(side, edge, joint + scene.choose([0, 0, 4.5]), end), kinds)
        if scene.draw_bool(0.3):
            site = road.get_lot(uniform(start, end), side, edge + uniform(1, 4))
            machinery.build_billboard(scene, site.rotate(scene.choose([0, QUARTER_TURN])))
        far_edge = side * (road.half_width + edge + np.array([0, depth]))
        for along in (start + 0.4, end - 0.4):
            if scene.draw_bool(0.6):
                build_fence_runs(scene, road.to_world(along, far_edge), kinds)
        if scene.draw_bool(0.25):
            path = road.get_path(side, edge + 0.7, start, uniform(middle, end))
            for run in find_free_segments(scene, path):
                hedges.plant_random_hedge(scene, run, uniform(0.8, 1.6))
        if scene.draw_bool(0.15):
            fences.build_fence(scene, road.get_path(side, 0.3, start, middle), "concrete_barrier")
        yard = road.get_lot(middle, side, edge + 1.5 + depth / 2, length - 3, depth - 2)
        if scene.draw_bool(0.45):
            vehicles.build_car_park(scene, yard, scene.choose([0, 0, 0.4]))
        builders = [machinery.build_container, machinery.build_pallets] * 2
        builders += [machinery.build_trailer, machinery.build_car]
        for _ in range(scene.rng.poisson(5)):
            site = scene.draw_inside(yard.expand(-2), 0, 0)
            scene.choose(builders)(scene, site.rotate(scene.choose([0, QUARTER_TURN])))

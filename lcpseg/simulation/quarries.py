"""The `quarry` landscape: open pits, spoil heaps and mesas, all of which are ground."""

import math

import numpy as np

from lcpseg.simulation import buildings, clutter, settlements, shores, terrain
from lcpseg.simulation.composition import plant_woods
from lcpseg.simulation.earthworks import draw_central_plot, draw_outline_distance, flood_outline
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import SOLID, Rect
from lcpseg.simulation.terrain import Cover, LandUse
from lcpseg.simulation.vegetation import draw_species
from lcpseg.simulation.water import draw_water_model


def build_quarry_scene(scene: Scene) -> None:
    rng, land = scene.rng, scene.terrain
    has_pit = scene.draw_bool(0.55)
    terrain.raise_hills(land, scene.draw_log_uniform(0.01, 0.3 if has_pit else 0.12), rng.uniform(0.03, 0.15))
    mesa_count = int(rng.integers(2)) if has_pit else int(rng.integers(1, 3 + int(land.size / 120)))
    for index in range(mesa_count):
        fractions = (0.25, 0.6) if index == 0 and not has_pit else (0.08, 0.35)
        width = land.size * scene.draw_log_uniform(*fractions)
        spread = 0.5 if index or has_pit else 0.25
        _raise_mesa(scene, draw_central_plot(scene, width * rng.uniform(1, 2), width, spread))
    if has_pit:
        width = land.size * rng.uniform(0.4, 0.9)
        _excavate_pit(scene, draw_central_plot(scene, width * rng.uniform(1, 1.6), width))
    if has_pit or scene.draw_bool(0.4):
        for _ in range(2 + scene.draw_count(0.8)):
            _add_stockpile(scene)
        _add_machinery(scene)
    else:
        settlements.scatter_halls(scene, rng.uniform(0, math.tau), scene.draw_count(0.5), (8, 30))
    if scene.water is None and scene.draw_bool(0.4):
        terrain.add_rocks(land)
    shores.add_boulders(scene, scene.draw_log_uniform(5, 100))
    plant_woods(scene, draw_species(scene, rng.uniform(4, 18)), scene.draw_log_uniform(0.02, 0.7))


def _raise_mesa(scene: Scene, plot: Rect) -> None:
    """A flat top in one or two tiers, with a steep face above a talus slope."""
    rng, land = scene.rng, scene.terrain
    distance = draw_outline_distance(scene, plot, rng.uniform(0.3, 1.2))
    if not (distance > 0).any():
        return
    height = scene.draw_log_uniform(3, 35)
    top = float(np.quantile(land.height[distance > 0], rng.uniform(0.2, 0.9))) + height
    outside_distance = (-distance).clip(0)
    face_height = height * rng.uniform(0.2, 1) * np.exp(0.25 * land.draw_noise(40))
    drop = np.minimum(
        scene.draw_log_uniform(0.8, 10) * outside_distance, face_height + 0.65 * outside_distance
    )
    relief = scene.draw_log_uniform(0.02, 0.6) * land.draw_noise(45)
    relief += scene.draw_log_uniform(0.01, 0.12) * land.draw_noise(4)
    surface = top - drop + relief + rng.uniform(0, 0.5) * land.draw_noise(6) * outside_distance.clip(0, 1)
    if scene.draw_bool(0.3):
        upper_tier = 3 * (distance - plot.width * rng.uniform(0.12, 0.3))
        surface += upper_tier.clip(0, height * rng.uniform(0.3, 1))
    is_raised = surface > land.height
    land.height[is_raised] = surface[is_raised]
    if scene.draw_bool(0.8):
        land.use[is_raised] = LandUse.CLEARED
        land.cover[is_raised] = scene.choose([Cover.SOIL, Cover.SOIL, Cover.DEFAULT])
        uses, is_bare = [LandUse.CLEARED, LandUse.PAVED], land.cover[is_raised].all()
        land.use[distance > 1] = scene.choose(uses) if is_bare else LandUse.CLEARED
    if scene.draw_bool(0.4):
        road = plot.offset(plot.length / 2 + 2.5 * height, 0, 5 * height + 0.3 * plot.length, 8)
        _grade_haul_road(scene, road)


def _excavate_pit(scene: Scene, plot: Rect) -> None:
    rng, land = scene.rng, scene.terrain
    distance = draw_outline_distance(scene, plot, rng.uniform(0.3, 1))
    if not (distance > 0).any():
        return
    bench_height, bench_width = scene.draw_log_uniform(3, 18), scene.draw_log_uniform(5, 22)
    bench_count = int(np.clip(plot.width * rng.uniform(0.2, 0.4) / bench_width, 1, 70 / bench_height))
    surface = np.full_like(distance, np.quantile(land.height[distance > 0], 0.6) - bench_count * bench_height)
    floor_distance = distance - (bench_count - 1) * bench_width
    face_gradient = scene.draw_log_uniform(1.5, 12)
    noise_grids = [land.draw_noise(60), land.draw_noise(25), land.draw_noise(90)]
    for index in range(bench_count + 4):  # the extra benches cut into the uphill side
        outside_distance = -floor_distance - index * bench_width + 0.3 * bench_width * noise_grids[index % 3]
        talus = (0.7 * (outside_distance + 0.25 * bench_height)).clip(0, 0.25 * bench_height)
        max_step_height = bench_height if index < bench_count + 3 else None
        surface += np.maximum(face_gradient * outside_distance, talus).clip(0, max_step_height)
    surface += scene.draw_log_uniform(0.02, 0.2) * (land.draw_noise(5) + 2 * land.draw_noise(30))
    is_excavated = surface < land.height
    land.height[is_excavated] = surface[is_excavated]
    land.use[is_excavated] = scene.choose([LandUse.PAVED, LandUse.PAVED, LandUse.CLEARED])
    land.cover[is_excavated] = Cover.SOIL
    for _ in range(rng.integers(3)):
        radial = plot.rotate(rng.uniform(0, math.tau))
        road = radial.offset(0.35 * plot.width, 0.25 * plot.width, 0.7 * plot.width, rng.uniform(6, 14))
        _grade_haul_road(scene, road)
    if scene.draw_bool(0.2):
        flood_outline(land, floor_distance - rng.uniform(0.05, 0.15) * plot.width, 0.4, 4)
        scene.water = draw_water_model(scene, 0.01, 0.5)


def _grade_haul_road(scene: Scene, plot: Rect) -> None:
    end_heights = scene.terrain.get_height(plot.to_world(np.array([-0.5, 0.5]) * plot.length, 0))
    scene.terrain.grade(plot, end_heights, scene.rng.uniform(0.7, 1.5), 25)
    scene.terrain.set_surface(plot, LandUse.PAVED, Cover.SOIL)


def _add_stockpile(scene: Scene) -> None:
    """A conical, elongated or truncated heap at the angle of repose, sometimes under a conveyor."""
    rng, land = scene.rng, scene.terrain
    height = scene.draw_log_uniform(1.5, 16)
    top_width = scene.choose([0, 0, rng.uniform(4, 25)])
    heading = rng.uniform(0, math.tau)
    plot = scene.draw_plot(heading, top_width + scene.choose([0, rng.uniform(3, 35)]), top_width)
    if np.ptp(scene.get_corner_heights(plot.expand(height))) > height:
        return
    window, along, across = land.get_window(plot, 2.5 * height)
    outside_distance = np.hypot(
        (abs(along) - plot.length / 2).clip(0), (abs(across) - plot.width / 2).clip(0)
    )
    top = float(land.get_height(plot.to_world(0, 0))) + height
    lobes = np.sin(along * rng.uniform(0.2, 0.8)) * np.sin(across * rng.uniform(0.2, 0.8))
    lobes *= rng.uniform(0, 0.5)
    surface = (
        top
        - rng.uniform(0.6, 0.8) * outside_distance
        + lobes
        - (outside_distance - 1.8 * height).clip(0) ** 2
    )
    is_raised = (surface > land.height[window]) & (land.use[window] != LandUse.WATER)
    land.height[window][is_raised] = surface[is_raised]
    land.use[window][is_raised], land.cover[window][is_raised] = LandUse.PAVED, Cover.SOIL
    if height > 4 and scene.draw_bool(0.5):
        head = np.array([plot.x, plot.y, top + 2])
        tail = land.drape(plot.to_world(0, 3.5 * height + top_width), 1.0)
        scene.add_beams(tail, head, rng.uniform(0.9, 2), 0.6, SOLID)
        supports = np.linspace(tail, head, 5, axis=1)[:, 1:-1]
        scene.add_beams(land.drape(supports[:2]), supports, 0.3, 0.3, SOLID)


def _add_machinery(scene: Scene) -> None:
    """Sheds, silos, lorries and excavators on the level parts of the site."""
    rng, land = scene.rng, scene.terrain
    heading = rng.uniform(0, math.tau)
    for _ in range(5 + scene.draw_count(1.2)):
        width = scene.draw_log_uniform(4, 24)
        plot = scene.draw_plot(heading, width * rng.uniform(1, 2.5), width)
        is_level = np.ptp(scene.get_corner_heights(plot)) < 2
        if is_level and land.reserve(plot, LandUse.BUILT, max_use=LandUse.PAVED):
            large_builders = [buildings.build_hall] * 2 + [buildings.build_tank]
            build = buildings.build_shed if width < 8 else scene.choose(large_builders)
            build(scene, plot)
    for _ in range(5 + scene.draw_count(2)):
        plot = scene.draw_plot(rng.uniform(0, math.tau), rng.uniform(4, 7), rng.uniform(2.6, 3.6))
        ground = scene.get_corner_heights(plot)
        if np.ptp(ground) > 0.8 or land.get_use(plot.to_world(0, 0)) != LandUse.PAVED:
            continue
        if scene.draw_bool(0.5):
            clutter.add_vehicle(scene, plot, 0.7)
            continue
        scene.add_box(plot, ground.mean(), ground.mean() + rng.uniform(2.3, 3.4), SOLID, (0.7, 0.85))
        boom = land.drape(plot.to_world(np.array([1.0, 6, 9]), 0), np.array([2, rng.uniform(4, 7), 1]))
        scene.add_polyline(boom, 0.6, 0.6, SOLID)

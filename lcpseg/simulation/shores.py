"""Bare rock, open water, and bridges without embankments."""

import math

import numpy as np

from lcpseg.geometry.sampling import draw_log_uniform
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import DECK, ClassCode, Material, Rect
from lcpseg.simulation.terrain import LandUse, Terrain

ROCK = Material(ClassCode.GROUND)


def raise_crags(terrain: Terrain) -> None:
    """Buttresses, gullies and ledges."""
    rng = terrain.rng
    rock_weight = (1.5 * terrain.draw_noise(110) + rng.uniform(0.3, 2)).clip(0, 1)
    for wavelength in (45, 18, 7, 2.5):
        ridges = abs(terrain.draw_noise(wavelength)) * rng.choice([-1, 1])
        terrain.height += rock_weight * ridges * wavelength * rng.uniform(0.05, 0.3)
    if rng.random() < 0.5:
        step = rng.uniform(1, 6)
        phase = math.tau * terrain.height / step + terrain.draw_noise(30)
        terrain.height += rock_weight * 0.15 * step * np.sin(phase)
    terrain.use[rock_weight > 0.7] = LandUse.CLEARED


def add_boulders(scene: Scene, per_hectare: float) -> None:
    """Half-buried boulders. On a steep face they form overhangs, which a height grid cannot represent."""
    rng, terrain = scene.rng, scene.terrain
    for _ in range(scene.draw_count(per_hectare)):
        size = draw_log_uniform(rng, 1, 14)
        block = scene.draw_plot(rng.uniform(0, math.tau), size, size * rng.uniform(0.5, 1))
        ground_heights = scene.get_corner_heights(block)
        if terrain.get_use(block.to_world(0, 0)) != LandUse.CLEARED or np.ptp(ground_heights) < 0.4 * size:
            continue
        depth, z = size * rng.uniform(0.2, 0.5), ground_heights.mean()
        if scene.draw_bool(0.5):
            centre = np.array([block.x, block.y, z])
            scene.add_ellipsoids(centre, (size / 2, block.width / 2, depth), block.heading, ROCK)
        else:
            taper = (rng.uniform(0.3, 1), rng.uniform(0.3, 1))
            scene.add_box(block, z - depth, z + depth, ROCK, taper, rng.normal(0, 0.5))


def flood_lowest(terrain: Terrain, fraction: float) -> None:
    """Flood the lowest `fraction` of the land: a sea or a reservoir."""
    level = np.quantile(terrain.height, fraction)
    _fill_water(terrain, terrain.height < level, float(level))


def cut_channel(terrain: Terrain, course: Rect) -> float:
    """A wide river along `course`. Returns the height of its water."""
    rng = terrain.rng
    _, across = terrain.compute_offsets(course)
    shore_distance = abs(across) - course.width / 2 + rng.uniform(0, 2) * terrain.draw_noise(35)
    level = float(np.quantile(terrain.height[abs(across) < course.width], 0.1) - rng.uniform(0.4, 4))
    terrain.height = np.minimum(
        terrain.height, level + draw_log_uniform(rng, 0.08, 3) * shore_distance.clip(0)
    )
    _fill_water(terrain, shore_distance < 0, level)
    return level


def _fill_water(terrain: Terrain, wet: np.ndarray, level: float) -> None:
    rng = terrain.rng
    waves = draw_log_uniform(rng, 0.002, 0.12) * terrain.draw_noise(rng.uniform(2, 10))
    terrain.height[wet], terrain.use[wet] = level + waves[wet], LandUse.WATER
    terrain.glint = rng.choice([0.0, draw_log_uniform(rng, 0.05, 1), draw_log_uniform(rng, 0.3, 1)])


def build_bridge(scene: Scene, course: Rect, level: float) -> None:
    """A footbridge, road bridge or viaduct at a random position across the channel `course`."""
    rng, terrain = scene.rng, scene.terrain
    length, width = course.width + rng.uniform(10, 40), draw_log_uniform(rng, 2, 18)
    angle = math.pi / 2 + rng.normal(0, 0.2)
    plot = course.offset(rng.uniform(-0.4, 0.4) * terrain.size, 0, length, width, angle)
    along = np.linspace(-0.5, 0.5, 21)
    end_heights = terrain.get_height(plot.to_world(along[[0, -1]] * length, 0)).clip(
        level + rng.uniform(1.5, 7)
    )
    profile = np.linspace(end_heights[0], end_heights[1], len(along)) + rng.uniform(0, 0.1) * length * (
        0.25 - along**2
    )
    for side, end in zip((-1, 1), end_heights, strict=True):  # ramps down from the deck to the land
        ramp = plot.offset(side * (length + 40) / 2, 0, 40, width)
        base = float(terrain.get_height(ramp.to_world(side * 20, 0)))
        terrain.grade(ramp, np.array([end, base])[::side], rng.uniform(0.5, 2), 12)
        terrain.reserve(ramp, LandUse.PAVED, max_use=LandUse.PAVED)
    railing = Material(ClassCode.BRIDGE, scene.choose([1.5, 5.0, math.inf]))
    for across in (0, -width / 2, width / 2):
        height_offset, size, material = (0.55, (0.15, 1.1), railing) if across else (-0.3, (width, 0.6), DECK)
        line = np.array([*plot.to_world(along * length, across), profile + height_offset])
        scene.add_polyline(line, *size, material)
    for station in scene.choose([[], [10], [6, 14]]):
        pier = plot.offset(along[station] * length, 0, 1.5, width * rng.uniform(0.6, 1.3))
        scene.add_box(pier, level - 1, profile[station] - 0.7, DECK)

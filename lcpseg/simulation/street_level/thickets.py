"""Irregular vegetation built from stems and small leaf clusters: shrubs, weeds and forest stands."""

import math

import numpy as np

from lcpseg.simulation.shapes import ROD, ClassCode, Material
from lcpseg.simulation.street_level.layout import SIZE, StreetScene
from lcpseg.simulation.vegetation import WOOD

LANE_CLEARANCE = (1.1, 3.2)  # half width and height, in metres, of the corridor that is free of foliage
MAX_CLUSTER_COUNT = 60_000  # per call of plant_irregular_shrubs


def add_leaf_clusters(
    scene: StreetScene, centres: np.ndarray, radius: float | np.ndarray, opacity: float
) -> None:
    """Add randomly proportioned ellipsoids at `centres` (3, ...), except in the scanner's corridor."""
    rng = scene.rng
    radii = (radius * rng.uniform(0.5, 1.5, centres.shape)).reshape(3, -1)
    centres = centres.reshape(3, -1)
    lane_offset = scene.roads[0].get_offset(centres[0], centres[1]) - scene.lane
    lane_distance = abs(lane_offset) - radii[:2].max(axis=0)
    clearance = centres[2] - radii[2] - scene.terrain.get_height(centres[:2])
    keep_mask = (lane_distance > LANE_CLEARANCE[0]) | (clearance > LANE_CLEARANCE[1])
    count = int(keep_mask.sum())
    foliage = Material(ClassCode.VEGETATION, opacity * rng.lognormal(0, 0.6, count))
    scene.add_ellipsoids(
        centres[:, keep_mask], tuple(radii[:, keep_mask]), rng.uniform(0, math.tau, count), foliage
    )


def select_near_road(scene: StreetScene, xy: np.ndarray, max_distance: float) -> np.ndarray:
    """The positions of `xy` (2, n) inside the scene and within `max_distance` metres of the main road."""
    is_inside = ((xy > 0) & (xy < SIZE)).all(axis=0)
    return xy[:, is_inside & (abs(scene.roads[0].get_offset(xy[0], xy[1])) < max_distance)]


def plant_irregular_shrubs(scene: StreetScene, xy: np.ndarray, typical_height: float) -> None:
    """Shrubs of one species at `xy` (2, n): arching stems of unequal length, with leaves along them."""
    rng, uniform, count = scene.rng, scene.draw_uniform, xy.shape[1]
    if not count:
        return
    stem_count = int(uniform(7, 14))
    cluster_count = int(np.clip(min(6 + 7 * typical_height, MAX_CLUSTER_COUNT / count / stem_count), 3, 26))
    height = typical_height * rng.lognormal(0, 0.3, (count, 1, 1))
    shape = (count, stem_count, 1)
    slant, azimuth = uniform(0.5, 1.4) * np.sqrt(rng.random(shape)), rng.uniform(0, math.tau, shape)
    stem = np.array([np.sin(slant) * np.cos(azimuth), np.sin(slant) * np.sin(azimuth), np.cos(slant)])
    stem *= height * rng.uniform(0.5, 1.1, shape)
    stem[:2] *= rng.uniform(0.6, 1.3, (2, count, 1, 1))
    base = scene.terrain.drape(xy)[:, :, None, None] + np.zeros_like(stem)
    base[:2] += rng.normal(0, 0.12, (2, *shape)) * height
    position = rng.uniform(scene.choose([0.1, 0.2, 0.45]), 1, (count, stem_count, cluster_count))
    centres = base + stem * position
    centres[2] += uniform(0, 0.7) * height * np.sin(slant) * position * (1 - position)
    centres += rng.normal(0, uniform(0.05, 0.12), centres.shape) * height
    radius = (0.07 + uniform(0.04, 0.09) * height) * (16 / cluster_count) ** 0.33
    has_leaves = scene.leaf_on or scene.draw_bool(0.4)
    opacity = scene.draw_log_uniform(2.5, 25) if has_leaves else scene.draw_log_uniform(0.5, 3)
    add_leaf_clusters(scene, centres, radius, opacity)
    if typical_height > 1.2:
        diameter = 0.015 + 0.012 * height
        scene.add_beams(base[:, :, :5], (base + 0.6 * stem)[:, :, :5], diameter, diameter, WOOD, ROD)


def plant_weeds(scene: StreetScene, xy: np.ndarray, typical_height: float) -> None:
    """Clumps of upright stalks at `xy` (2, n), such as nettles, reeds or tussocks."""
    rng, shape = scene.rng, (xy.shape[1], 7)
    height = typical_height * rng.lognormal(0, 0.3, (shape[0], 1)) * rng.uniform(0.5, 1.1, shape)
    stalks = xy[:, :, None] + rng.normal(0, scene.draw_uniform(0.1, 0.35), (2, *shape))
    radius = scene.draw_uniform(0.05, 0.16) * rng.uniform(0.6, 1.4, shape)
    foliage = Material(ClassCode.VEGETATION, scene.draw_log_uniform(2, 12))
    centres = scene.terrain.drape(stalks, 0.4 * height)
    scene.add_ellipsoids(centres, (radius, radius, 0.6 * height), 0, foliage)


def plant_forest_stand(scene: StreetScene, xy: np.ndarray, typical_height: float) -> None:
    """Closely spaced trees at `xy` (2, n): long bare trunks, dead lower branches and coarse crowns."""
    rng, uniform, count = scene.rng, scene.draw_uniform, xy.shape[1]
    if not count:
        return
    height = typical_height * rng.lognormal(0, 0.22, (count, 1))
    diameter = height * uniform(0.009, 0.022) * rng.lognormal(0, 0.3, (count, 1))
    levels = np.array([-0.02, 0.08, 0.2, 0.4, 0.65, 0.95])
    offset = rng.normal(0, scene.draw_log_uniform(0.01, 0.07), (3, count, 1)) * levels
    offset += rng.normal(0, uniform(0, 0.012), offset.shape) * (levels > 0)
    offset[2] = levels
    line = scene.terrain.drape(xy)[:, :, None] + height * offset
    thickness = diameter * [1.15, 1, 0.9, 0.7, 0.4]
    scene.add_polyline(line, thickness, thickness, WOOD, ROD)

    def draw_branches(branch_count: int, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        """Start points on the trunks between the relative heights `low` and `high`, and directions."""
        level = rng.uniform(low, high, (count, branch_count))
        azimuth = rng.uniform(0, math.tau, level.shape)
        slope = rng.normal(uniform(-0.3, 0.6), 0.25, level.shape)
        starts = line[..., :1] + (line[..., -1:] - line[..., :1]) * level
        return starts, np.array([np.cos(azimuth), np.sin(azimuth), slope]) * rng.uniform(0.3, 1, level.shape)

    crown_base, is_conifer = uniform(0.15, 0.6), scene.draw_bool(0.45)
    starts, branches = draw_branches(scene.choose([2, 6, 14]), 0.1, crown_base + 0.1)
    scene.add_beams(starts, starts + uniform(0.6, 1.8) * branches, 0.035, 0.035, WOOD, ROD)
    starts, branches = draw_branches(18, crown_base, 1)
    branches *= 0.8 + height * uniform(0.08, 0.16)
    if is_conifer:
        branches *= (1.3 - (starts[2] - line[2, :, :1]) / height).clip(0.2, 1)
    scene.add_beams(starts, starts + branches, 0.06, 0.06, WOOD, ROD)
    centres = starts[..., None] + branches[..., None] * rng.uniform(0.3, 1.1, (count, 18, 7))
    centres += rng.normal(0, 0.35, centres.shape)
    has_leaves = scene.leaf_on or is_conifer
    opacity = scene.draw_log_uniform(1, 5) if has_leaves else scene.draw_log_uniform(0.1, 0.5)
    add_leaf_clusters(scene, centres, uniform(0.25, 0.5), opacity)

"""Trees with the trunks, forks and twigs that are visible from below; palms, bushes and clipped hedges."""

import math

import numpy as np

from lcpseg.simulation.shapes import BOX, ROD, ROUNDED_BOX, ClassCode, Material
from lcpseg.simulation.street_level.layout import StreetScene
from lcpseg.simulation.vegetation import WOOD, plant_hedge, plant_shrubs

UP = np.array([0.0, 0.0, 1.0])[:, None, None]


def plant_species(scene: StreetScene, xy: np.ndarray, height: float, conifer_fraction: float) -> None:
    """Trees of one random species at `xy` (2, n), about `height` metres tall."""
    if not xy.size:
        return
    if scene.draw_bool(conifer_fraction):
        _add_conifers(scene, xy, height)
    elif scene.draw_bool(0.07):
        _add_palms(scene, xy, min(height, 14))
    else:
        _add_broadleaves(scene, xy, height)


def _add_trunks(scene: StreetScene, xy: np.ndarray, height: np.ndarray, diameter: np.ndarray) -> np.ndarray:
    """Crooked stems that flare at the base. Sizes are (trees, 1); returns the tops, (3, trees, 1)."""
    relative_heights = np.array([-0.1, 0.12, 0.4, 0.7, 1.0])
    slant = scene.rng.normal(
        0, scene.draw_log_uniform(0.01, 0.1), (3, len(height), len(relative_heights))
    ) * (1 - UP)
    offsets = UP * relative_heights + (slant + slant[..., :1]).cumsum(axis=2) * relative_heights / 5
    line = scene.terrain.drape(xy)[:, :, None] + height * offsets
    thickness = diameter * [1.3, 1.05, 0.95, 0.9]
    scene.add_polyline(line, thickness, thickness, WOOD, ROD)
    return line[..., -1:]


def _add_broadleaves(scene: StreetScene, xy: np.ndarray, typical_height: float) -> None:
    """Limbs fork three times, and are then scaled to fill the crown. A pollard ends in dense shoots."""
    rng, uniform, tree_count = scene.rng, scene.draw_uniform, xy.shape[1]
    is_pollard = scene.draw_bool(0.1)
    height = (min(typical_height, 7) if is_pollard else typical_height) * rng.lognormal(
        0, 0.2, (tree_count, 1)
    )
    trunk_height = (height * uniform(0.15, 0.45) * rng.uniform(0.8, 1.2, height.shape)).clip(0.8, 8)
    radius = height * uniform(0.18, 0.5) * rng.uniform(0.8, 1.2, height.shape)
    diameter = height * (uniform(0.05, 0.08) if is_pollard else uniform(0.018, 0.05))
    fork = _add_trunks(scene, xy, trunk_height, diameter)

    tips, heading = np.zeros((3, tree_count, 1)), np.broadcast_to(UP, (3, tree_count, 1))
    limbs: list[tuple[np.ndarray, np.ndarray]] = []  # starts and ends, from the fork
    spread, vertical_bias = uniform(0.45, 0.8), uniform(-0.3, 0.3)
    branchings = ((5, 1.0), (2, 0.3), (12, 0.9)) if is_pollard else ((4, 1.0), (3, 0.8), (3, 0.6), (3, 0.45))
    for depth, (branch_count, length) in enumerate(branchings):
        heading = np.repeat(heading, branch_count, axis=2)
        starts = np.repeat(tips, branch_count, axis=2)
        if depth:  # side shoots leave their parent short of its tip
            start_offset = rng.uniform(0, 0.6, starts.shape[1:]) * (
                np.arange(starts.shape[2]) % branch_count > 0
            )
            starts = starts - start_offset * np.repeat(tips - limbs[-1][0], branch_count, axis=2)
        heading = heading + rng.normal(0, spread, heading.shape) + UP * (vertical_bias if depth else 0.3)
        heading /= np.linalg.norm(heading, axis=0)
        tips = starts + heading * length * rng.uniform(0.6, 1.3, starts.shape[1:])
        tips[2] = np.maximum(tips[2], 0.25 * tips[2])  # low boughs droop only a little
        limbs.append((starts, tips))
    radial_scale = radius / np.quantile(np.hypot(tips[0], tips[1]), 0.9, axis=1, keepdims=True)
    scale = np.array(
        [
            radial_scale,
            radial_scale,
            (height - trunk_height).clip(1) / tips[2].max(axis=1, keepdims=True).clip(1),
        ]
    )
    for depth, (starts, ends) in enumerate(limbs):
        thickness = (diameter * 0.55 * 0.5**depth).clip(0.025)
        scene.add_beams(fork + starts * scale, fork + ends * scale, thickness, thickness, WOOD, ROD)

    centres = fork + np.concatenate([tips, limbs[-2][1]], axis=2) * scale
    size = (radius * (height - trunk_height).clip(1)) ** 0.5 * uniform(0.07, 0.14) + 0.08
    _add_leaves(scene, centres, size, in_leaf=scene.leaf_on or scene.draw_bool(0.15))


def _add_conifers(scene: StreetScene, xy: np.ndarray, typical_height: float) -> None:
    """From slim cypresses and firs with branches to the ground, to pines on a long bare stem."""
    rng, uniform, tree_count, branch_count = scene.rng, scene.draw_uniform, xy.shape[1], 70
    height = typical_height * rng.lognormal(0, 0.25, (tree_count, 1))
    base = scene.terrain.drape(xy)[:, :, None]
    top = _add_trunks(scene, xy, height, height * uniform(0.012, 0.025))
    relative_heights, bare_fraction = (
        np.linspace(0, 1, branch_count) ** 1.3,
        scene.choose([0.08, uniform(0.1, 0.6)]),
    )
    radius = 0.5 + height * uniform(0.06, 0.24)
    length = (
        radius
        * (1.03 - relative_heights) ** uniform(0.4, 1)
        * rng.uniform(0.6, 1.1, (tree_count, branch_count))
    )
    heading = rng.uniform(0, math.tau, length.shape)
    starts = base + (top - base) * (bare_fraction + (1 - bare_fraction) * relative_heights)
    slope = rng.normal(uniform(-0.3, 0.3), 0.1, length.shape)
    branches = length * np.array([np.cos(heading), np.sin(heading), slope])
    scene.add_beams(starts, starts + branches, 0.05, 0.05, WOOD, ROD)
    centres = np.concatenate([starts + fraction * branches for fraction in (0.5, 0.9)], axis=2)
    _add_leaves(scene, centres, 0.2 + 0.1 * radius, in_leaf=True)


def _add_leaves(scene: StreetScene, centres: np.ndarray, size: np.ndarray, in_leaf: bool) -> None:
    """Small clusters around `centres` (3, trees, n); one large lobe would be too smooth at close range."""
    rng = scene.rng
    opacity = scene.draw_log_uniform(1, 6) if in_leaf else scene.draw_log_uniform(0.08, 0.6)
    centres = np.repeat(centres, 9, axis=2)
    centres += size * rng.normal(0, 0.75, centres.shape)
    radii = size.clip(max=1.1) * rng.uniform(0.2, 0.75, centres.shape) * (1 - UP * scene.draw_uniform(0, 0.5))
    foliage = Material(ClassCode.VEGETATION, opacity * rng.lognormal(0, 0.5, centres.shape[1:]))
    scene.add_ellipsoids(centres, tuple(radii), rng.uniform(0, math.tau, centres.shape[1:]), foliage)


def _add_palms(scene: StreetScene, xy: np.ndarray, height: float) -> None:
    rng, tree_count, frond_count = scene.rng, xy.shape[1], 28
    heights = height * rng.uniform(0.6, 1.1, (tree_count, 1))
    tops = _add_trunks(scene, xy, heights, np.full((tree_count, 1), scene.draw_uniform(0.25, 0.7)))
    heading, elevation = (
        rng.uniform(0, math.tau, (tree_count, frond_count, 1)),
        rng.uniform(-0.5, 1.4, (tree_count, frond_count, 1)),
    )
    t, length = np.linspace(0, 1, 5), scene.draw_uniform(1.5, 4)
    radial_distance = np.cos(elevation) * t
    curve = np.array(
        [
            radial_distance * np.cos(heading),
            radial_distance * np.sin(heading),
            np.sin(elevation) * t - 0.45 * t**2,
        ]
    )
    arcs = tops[..., None] + length * curve
    scene.add_polyline(arcs, np.array([0.2, 0.6, 0.6, 0.35]), 0.15, Material(ClassCode.VEGETATION, 6.0))


def plant_bushes(scene: StreetScene, xy: np.ndarray, height: float) -> None:
    has_leaves = scene.leaf_on or scene.draw_bool(0.5)
    opacity = scene.draw_log_uniform(2, 12) if has_leaves else scene.draw_uniform(0.5, 2)
    plant_shrubs(scene, xy, height, opacity)


def plant_street_hedge(scene: StreetScene, path: np.ndarray) -> None:
    """A hedge along `path` (2, n): mostly clipped and dense, with protruding shoots."""
    if scene.draw_bool(0.3):
        plant_hedge(scene, path)
        return
    height, width = scene.draw_log_uniform(0.6, 2.8), scene.draw_uniform(0.5, 1.4)
    line = scene.terrain.drape(path, height / 2) + scene.rng.normal(0, 0.03, (3, path.shape[1]))
    leaves, overlap = Material(ClassCode.VEGETATION, scene.draw_log_uniform(5, 18)), 0.2 * np.diff(line)
    form = scene.choose([BOX, ROUNDED_BOX])
    scene.add_beams(line[:, :-1] - overlap, line[:, 1:] + overlap, width, height, leaves, form)
    extent = np.array([[width], [width], [height]])
    shoots = np.repeat(line, 6, axis=1) + scene.rng.uniform(-0.5, 0.5, (3, 6 * path.shape[1])) * extent
    scene.add_ellipsoids(shoots, (0.35, 0.35, 0.3), 0, Material(ClassCode.VEGETATION, 3.0))

"""Trees, shrubs and hedges, as clusters of translucent shapes. Every plant of a kind is made in one batch."""

import math
from typing import NamedTuple

import numpy as np

from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import ClassCode, Material, compute_directions
from lcpseg.simulation.terrain import LandUse

WOOD = Material(ClassCode.VEGETATION)


class Species(NamedTuple):
    """The vegetation parameters of one scene."""

    height: float  # of a typical tree, metres
    opacity: float  # of broadleaf crowns, per metre: about 0.1 when bare, 1 or more in leaf
    conifer_fraction: float


def draw_species(scene: Scene, height: float) -> Species:
    opacity = scene.draw_log_uniform(*scene.choose([(0.04, 0.2), (0.25, 0.9), (1.0, 4.5), (2.0, 10.0)]))
    return Species(height, opacity, scene.choose([0.0, 0.05, 0.15, 0.3, 0.9]))


def scatter_points(
    scene: Scene, spacing: float, cover: float, wavelength: float, max_use: LandUse = LandUse.FREE
) -> np.ndarray:
    """Positions (2, n) about `spacing` apart, in clusters about `wavelength` wide on the fraction `cover`."""
    terrain = scene.terrain
    axis = np.arange(-spacing / 2, terrain.size + spacing, spacing)
    xy = np.array(np.meshgrid(axis, axis)).reshape(2, -1)
    xy += scene.rng.normal(0, 0.3 * spacing, xy.shape)
    noise_values = terrain.lookup(terrain.draw_noise(wavelength), xy)
    return xy[:, (noise_values <= np.quantile(noise_values, cover)) & (terrain.get_use(xy) <= max_use)]


def plant_trees(scene: Scene, xy: np.ndarray, species: Species, spread: float) -> None:
    """`spread` is the standard deviation of the logarithm of height."""
    rng, count = scene.rng, len(xy.T)
    base = scene.terrain.drape(xy)
    height = (species.height * rng.lognormal(0, spread, count)).clip(2.5, 42)
    is_conifer = rng.random(count) < species.conifer_fraction
    top = base + np.array([*rng.normal(0, 0.02, (2, count)), np.full(count, 0.7)]) * height
    scene.add_beams(base, top, species.height / 50, species.height / 50, WOOD)
    _add_broadleaf_crowns(scene, base[:, ~is_conifer], height[~is_conifer], species.opacity)
    _add_conifer_crowns(scene, base[:, is_conifer], height[is_conifer])


def plant_palms(scene: Scene, xy: np.ndarray, height: float) -> None:
    """Leaning trunks, each with a rosette of arching fronds."""
    rng, count = scene.rng, len(xy.T)
    base = scene.terrain.drape(xy)
    heights = (height * rng.lognormal(0, 0.3, count)).clip(2.5, 28)
    top = base + np.array([*rng.normal(0, 0.07, (2, count)), np.ones(count)]) * heights
    scene.add_beams(base, top, 0.3, 0.3, WOOD)
    shape = (count, 18)
    heading, elevation = rng.uniform(0, math.tau, shape), rng.uniform(-0.3, 1.2, shape)
    length = rng.uniform(2, 4.8, (count, 1)) * rng.uniform(0.8, 1.1, shape)
    start = np.broadcast_to(top[:, :, None], (3, *shape))
    for droop, width in ((0.0, 0.7), (0.5, 0.9), (1.1, 0.55)):
        pitch = elevation - droop
        end = start + length / 3 * compute_directions(heading, pitch)
        scene.add_beams(start, end, width, 0.25, Material(ClassCode.VEGETATION, 4.0))
        start = end


def plant_spreading_trees(scene: Scene, xy: np.ndarray, species: Species) -> None:
    """Trees with wide, shallow crowns that overhang the roofs around them."""
    rng, count = scene.rng, len(xy.T)
    base = scene.terrain.drape(xy)
    height = (species.height * rng.lognormal(0, 0.25, count)).clip(7, 32)
    radius, half_depth = height * rng.uniform(0.4, 0.7, count), height * rng.uniform(0.18, 0.32, count)
    centre = np.array([base[0], base[1], base[2] + height - half_depth])
    opacity = species.opacity * rng.lognormal(0, 0.4, count)
    limb_ends = _add_lobes(scene, centre, radius, half_depth, 0.6 * opacity, 16, 0.33)
    _add_lobes(scene, centre, radius, half_depth, 2.5 * opacity, 130, 0.12)
    fork = np.array([base[0], base[1], base[2] + 0.3 * height])
    scene.add_beams(base, fork, 0.7, 0.7, WOOD)
    scene.add_beams(fork[:, :, None], limb_ends[:, :, :7], 0.25, 0.25, WOOD)


def plant_shrubs(scene: Scene, xy: np.ndarray, height: float, opacity: float) -> None:
    rng, count = scene.rng, len(xy.T)
    heights = height * rng.lognormal(0, 0.4, count)
    radius = (0.3 + 0.5 * heights) * rng.uniform(0.7, 1.4, count)
    centre = scene.terrain.drape(xy, 0.35 * heights)
    _add_lobes(scene, centre, radius, 0.65 * heights, opacity * rng.lognormal(0, 0.5, count), 8, 0.5)


def plant_hedge(scene: Scene, path: np.ndarray) -> None:
    """A hedge, clipped or left to grow, along `path` (2, n), whose points are 1 to 2 m apart."""
    height, opacity = scene.draw_log_uniform(0.9, 3.5), scene.draw_log_uniform(1, 15)
    if scene.draw_bool(0.3):
        plant_shrubs(scene, path, height, opacity / 2)
        return
    line = scene.terrain.drape(path, height / 2) + scene.rng.normal(0, 0.05, (3, path.shape[1]))
    width = scene.rng.uniform(0.6, 1.2) + 0.25 * height
    scene.add_polyline(line, width, height, Material(ClassCode.VEGETATION, opacity))


def _add_broadleaf_crowns(scene: Scene, base: np.ndarray, height: np.ndarray, opacity: float) -> None:
    rng, count = scene.rng, len(height)
    radius = (0.8 + 0.22 * height) * rng.uniform(0.7, 1.3, count)
    half_depth = height * rng.uniform(0.24, 0.45, count) * np.minimum(12 / height, 1) ** 0.3
    centre = np.array([base[0], base[1], base[2] + height - half_depth])
    opacities = opacity * rng.lognormal(0, 0.45, count)
    # Three scales: translucent twigs, boughs, and small dense clusters that roughen the outline.
    _add_lobes(scene, centre, radius, half_depth, (opacities / 3).clip(max=0.15), 2, 0.85)
    limb_ends = _add_lobes(scene, centre, radius, half_depth, 0.7 * opacities, 11, 0.38)
    _add_lobes(scene, centre, radius, half_depth, 2.5 * opacities, 60, 0.14)
    fork = np.array([base[0], base[1], centre[2] - 0.9 * half_depth])
    scene.add_beams(fork[:, :, None], limb_ends[:, :, :5], 0.12, 0.12, WOOD)


def _add_conifer_crowns(scene: Scene, base: np.ndarray, height: np.ndarray) -> None:
    """Boughs spiral up each stem, and shorten towards the tip."""
    rng, branch_count = scene.rng, 56
    shape, per_tree_shape = (len(height), branch_count), (len(height), 1)
    height = height[:, None]
    relative_heights = np.linspace(0, 1, branch_count)
    depth = height * rng.uniform(0.4, 0.9, per_tree_shape)
    radius = (0.7 + 0.13 * height) * rng.uniform(0.7, 1.3, per_tree_shape)
    length = 0.3 + radius * (1 - relative_heights) ** rng.uniform(0.5, 1.1) * rng.uniform(0.75, 1.15, shape)
    heading = (
        2.4 * np.arange(branch_count) + rng.uniform(0, math.tau, per_tree_shape) + rng.normal(0, 0.3, shape)
    )
    offset = [
        0.45 * length * np.cos(heading),
        0.45 * length * np.sin(heading),
        height - depth * (1 - relative_heights),
    ]
    opacity = scene.draw_log_uniform(0.4, 2.0) * rng.lognormal(0, 0.3, per_tree_shape)
    needles = Material(ClassCode.VEGETATION, opacity)
    radii = (0.6 * length, 0.3 * length, 0.25 + 0.02 * depth)
    scene.add_ellipsoids(base[:, :, None] + offset, radii, heading, needles)


def _add_lobes(
    scene: Scene,
    centre: np.ndarray,
    radius: np.ndarray,
    half_depth: np.ndarray,
    opacity: np.ndarray,
    lobes: int,
    scale: float,
) -> np.ndarray:
    """Line each crown with lobes `scale` times its size. Returns their centres, (3, crowns, lobes)."""
    rng, shape = scene.rng, (len(radius), lobes)
    vertical_component, heading = rng.uniform(-0.5, 1, shape), rng.uniform(0, math.tau, shape)
    horizontal_component = np.sqrt(1 - vertical_component**2)
    crown_radii = np.array([radius, radius, half_depth])[:, :, None]
    direction = np.array(
        [horizontal_component * np.cos(heading), horizontal_component * np.sin(heading), vertical_component]
    )
    centres = centre[:, :, None] + crown_radii * direction * (1 - 0.8 * scale) * rng.uniform(
        0.75, 1.15, shape
    )
    radii = np.minimum(crown_radii, crown_radii[0]) * scale * rng.uniform(0.55, 1.4, (3, *shape))
    foliage = Material(ClassCode.VEGETATION, opacity[:, None] * rng.lognormal(0, 0.4, shape))
    scene.add_ellipsoids(centres, tuple(radii), heading, foliage)
    return centres

"""Dense plants that stop a beam at their surface, and are therefore confused with roofs and cars."""

import math

import numpy as np

from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import ClassCode, Material, Rect
from lcpseg.simulation.terrain import LandUse


def _draw_foliage(scene: Scene) -> Material:
    return Material(ClassCode.VEGETATION, scene.draw_log_uniform(2, 25))


def plant_evergreen(scene: Scene, xy: np.ndarray) -> None:
    """A dome, a column, a parasol or a cedar's tiers at `xy` (2,)."""
    rng, foliage = scene.rng, _draw_foliage(scene)
    form = scene.choose(["dome", "dome", "dome", "column", "parasol", "tiers"])
    height = scene.draw_log_uniform(*{"dome": (0.8, 9), "column": (2, 14)}.get(form, (3, 22)))
    radius = height * (rng.uniform(0.12, 0.3) if form == "column" else rng.uniform(0.35, 0.8))
    radius, base = min(radius, rng.uniform(5, 8)), scene.terrain.drape(xy)[:, None]
    if form == "tiers":
        relative_height, heading = rng.uniform(0.2, 1, 30), rng.uniform(0, math.tau, 30)
        extent = radius * (1.1 - relative_height) * rng.uniform(0.5, 0.8, 30)
        centres = base + np.array(
            [extent * np.cos(heading), extent * np.sin(heading), relative_height * height]
        )
        semi_axes = (extent + 0.4, 0.6 * extent + 0.4, 0.3 + 0.1 * extent)
        scene.add_ellipsoids(centres, semi_axes, heading, foliage)
        return
    depth = radius * rng.uniform(0.25, 0.5) if form == "parasol" else height * rng.uniform(0.45, 0.7)
    centre = base + np.array([[0], [0], [height - depth]])
    radii = np.array([radius, radius * rng.uniform(0.75, 1), depth])
    scene.add_ellipsoids(centre, tuple(radii), 0, foliage)
    # Bumps on the upper half: small on a clipped plant, large on an unclipped one.
    bump_count, size = min(int(8 * radius**2) + 4, 120), radius * scene.draw_log_uniform(0.08, 0.4)
    direction = rng.normal(size=(3, bump_count))
    direction[2] = abs(direction[2])
    bumps = centre + radii[:, None] * direction / np.linalg.norm(direction, axis=0) * (1 - size / radius / 2)
    scene.add_ellipsoids(bumps, tuple(size * rng.uniform(0.6, 1.4, (3, bump_count))), 0, foliage)


def plant_thicket(scene: Scene, plot: Rect, height: float, lift: float = 0.0) -> None:
    """A thicket, a broad hedge or, `lift` metres up, a row of pleached trees: with a rough, level top."""
    rng, foliage = scene.rng, _draw_foliage(scene)
    step = max(rng.uniform(0.5, 1.1), math.sqrt(plot.length * plot.width / 1500))
    sides = (np.linspace(-side / 2, side / 2, int(side / step) + 1) for side in (plot.length, plot.width))
    xy = plot.to_world(*np.meshgrid(*sides)).reshape(2, -1)
    xy += rng.normal(0, 0.2 * step, xy.shape)
    xy = xy[:, scene.terrain.get_use(xy) < LandUse.BUILT]
    wave = rng.normal(0, 0.7, (3, 2)) @ xy + rng.uniform(0, math.tau, (3, 1))
    height_variation = np.sin(wave).sum(axis=0) * rng.uniform(0, 0.1)
    heights = height * (1 + height_variation) + rng.normal(
        0, scene.draw_log_uniform(0.03, 0.25), len(height_variation)
    )
    half_depth = np.clip((heights - lift) / 2, 0.1, 1.2)
    radius = step * rng.uniform(0.9, 1.5, len(height_variation))
    centres = scene.terrain.drape(xy, heights - half_depth)
    scene.add_ellipsoids(centres, (radius, radius, half_depth), 0, foliage)


def plant_garden(scene: Scene, lot: Rect, house: Rect) -> None:
    """Evergreens and thickets in a lot, many of them adjacent to `house`."""
    rng = scene.rng
    for _ in range(rng.poisson(2.5)):
        along, side = rng.uniform(-0.6, 0.6) * house.length, scene.choose([-1, 1])
        near_house = house.to_world(along, side * (house.width / 2 + 2))
        xy = near_house if scene.draw_bool(0.4) else scene.draw_inside(lot, 0, 0).to_world(0, 0)
        plant_evergreen(scene, xy)
    for _ in range(rng.poisson(0.8)):
        bed = scene.draw_inside(lot, scene.draw_log_uniform(3, 18), scene.draw_log_uniform(0.8, 6))
        heading = bed.heading + scene.choose([0, math.pi / 2])
        plant_thicket(scene, bed._replace(heading=heading), scene.draw_log_uniform(0.5, 5))


def scatter_evergreens(scene: Scene, heading: float, per_hectare: float) -> None:
    terrain = scene.terrain
    for _ in range(scene.draw_count(per_hectare)):
        site = scene.draw_plot(heading, scene.draw_log_uniform(2, 25), scene.draw_log_uniform(1, 10))
        if terrain.get_use(site.to_world(0, 0)) > LandUse.PAVED - scene.draw_bool(0.8):
            continue
        if scene.draw_bool(0.75):
            plant_evergreen(scene, site.to_world(0, 0))
        else:
            height = scene.draw_log_uniform(0.4, 7)
            plant_thicket(scene, site, height, 2.2 * (height > 4))


def plant_field(scene: Scene, plot: Rect) -> None:
    """A standing crop, or rows of vines or fruit trees."""
    rng = scene.rng
    if scene.draw_bool(0.5):
        gap, width, height = 1.0, 1.0, scene.draw_log_uniform(0.4, 2.8)
    else:
        gap = scene.draw_log_uniform(1.5, 5)
        width, height = gap * rng.uniform(0.2, 0.5), gap * rng.uniform(0.6, 0.9)
    along = np.arange(-plot.length / 2, plot.length / 2, 2)
    across = np.arange(-plot.width / 2, plot.width / 2, gap)
    xy = plot.to_world(*np.meshgrid(along, across)).reshape(2, -1)
    xy = xy[:, scene.terrain.get_use(xy) == LandUse.FREE]
    heights = height * rng.lognormal(0, rng.uniform(0.03, 0.15), len(xy.T))
    leaves = Material(ClassCode.VEGETATION, scene.draw_log_uniform(0.8, 6))
    radii = (1.8, 0.8 * width, 0.6 * heights)
    scene.add_ellipsoids(scene.terrain.drape(xy, 0.4 * heights), radii, plot.heading, leaves)
    scene.terrain.reserve(plot, LandUse.CLEARED, max_use=LandUse.CLEARED)

"""Hedges: clipped, overgrown, rows of conifers, and free-standing clipped shrubs up to the size of a van."""

import math

import numpy as np

from lcpseg.simulation.shapes import BOX, ELLIPSOID, ROD, ROUNDED_BOX, ClassCode, Material, Rect
from lcpseg.simulation.street_level.layout import ShapeBuilder, StreetScene
from lcpseg.simulation.street_level.thickets import add_leaf_clusters, plant_irregular_shrubs
from lcpseg.simulation.vegetation import WOOD


def resample_path(path: np.ndarray, spacing: float) -> np.ndarray:
    """At least two points (2, n), about `spacing` metres apart, along `path` (2, m)."""
    distance = np.concatenate([[0], np.hypot(*np.diff(path)).cumsum()])
    samples = np.linspace(0, distance[-1], max(round(distance[-1] / spacing), 1) + 1)
    return np.array([np.interp(samples, distance, coordinate) for coordinate in path])


def plant_random_hedge(scene: StreetScene, path: np.ndarray, width: float) -> None:
    """A hedge of a random kind, about `width` metres thick, along `path` (2, n)."""
    kind = scene.choose(["clipped"] * 5 + ["wild", "wild", "conifers"])
    if kind == "clipped":
        plant_clipped_hedge(scene, path, scene.draw_log_uniform(0.7, 3), width)
    elif kind == "wild":
        plant_wild_hedge(scene, path, scene.draw_uniform(0.9, 2.6))
    else:
        height = scene.draw_uniform(1.5, 4.5)
        for x, y in resample_path(path, width * scene.draw_uniform(0.6, 1.1)).T.tolist():
            plot = Rect(x, y, 0, width, width)
            plant_clipped_shrub(scene, plot, height * scene.draw_uniform(0.85, 1.1), ELLIPSOID)


def plant_wild_hedge(scene: StreetScene, path: np.ndarray, height: float) -> None:
    xy = resample_path(path, 0.3 + 0.3 * height)
    plant_irregular_shrubs(scene, xy + scene.rng.normal(0, 0.1 * height, xy.shape), height)


def plant_clipped_hedge(scene: StreetScene, path: np.ndarray, height: float, width: float) -> None:
    """A dense core under leaf clusters, from freshly cut (2 cm of roughness) to overgrown (20 cm)."""
    rng, uniform = scene.rng, scene.draw_uniform
    xy, roughness = resample_path(path, 0.7), scene.draw_log_uniform(0.02, 0.2)
    segment_count = xy.shape[1] - 1
    phase = np.arange(segment_count) * uniform(0.2, 1) + uniform(0, math.tau)
    heights = height + roughness * (np.sin(phase) + rng.normal(0, 0.4, segment_count))
    widths = width + roughness * rng.normal(0, 0.6, segment_count).clip(-1, 1)
    bottom = scene.choose([-0.2, -0.2, uniform(0.1, 0.3) * min(height, 1.5)])
    heights = heights.clip(bottom + 0.2)
    has_leaves = scene.leaf_on or scene.draw_bool(0.65)
    opacity = scene.draw_log_uniform(4, 35) if has_leaves else uniform(1.5, 4)
    starts = scene.terrain.drape(xy[:, :-1], (heights + bottom) / 2)
    steps = scene.terrain.drape(xy[:, 1:], (heights + bottom) / 2) - starts
    form, overlap = scene.choose([(BOX, 0.0), (BOX, 0.0), (ROUNDED_BOX, 0.7), (ROUNDED_BOX, 0.7), (ROD, 0.1)])
    top_fraction = scene.choose([1, uniform(0.25, 0.8)]) if form != ROD else 1  # below 1, the sides slope
    lengths = np.hypot(steps[0], steps[1]).clip(0.05)
    for index, (x, y, z) in enumerate((starts + steps / 2).T.tolist()):
        heading, half_height = math.atan2(steps[1, index], steps[0, index]), (heights[index] - bottom) / 2
        plot = Rect(x, y, heading, lengths[index] * (1 + 2 * overlap), widths[index])
        foliage = Material(ClassCode.VEGETATION, opacity * rng.lognormal(0, 0.3) / (1 + overlap))
        scene.add_box(plot, z - half_height, z + half_height, foliage, (1, top_fraction), form=form)
    if bottom > 0:
        scene.add_beams(scene.terrain.drape(xy), scene.terrain.drape(xy, height / 2), 0.05, 0.05, WOOD)
    # Cluster centres lie on the cross-section's outline, a superellipse.
    angle = rng.uniform(-1, math.pi + 1, (segment_count, int(10 + 12 * height)))
    exponent = {BOX: 0.25, ROUNDED_BOX: 0.55, ROD: 1.0}[form]
    across, up = (np.sign(value) * abs(value) ** exponent for value in (np.cos(angle), np.sin(angle)))
    if form == BOX:
        up = np.where(abs(across) > 0.9, rng.uniform(-1, 1, up.shape), up)
    max_across = 1 - (1 - top_fraction) * (up + 1) / 2
    across = across.clip(-max_across, max_across)
    normal = np.array([-steps[1], steps[0], 0 * steps[0]]) / lengths
    centres = starts[..., None] + steps[..., None] * rng.random(angle.shape)
    centres += normal[..., None] * across * (widths[:, None] / 2 - 0.07)
    centres[2] += up * ((heights - bottom)[:, None] / 2 - 0.07)
    centres += rng.normal(0, 0.6 * roughness, centres.shape)
    add_leaf_clusters(scene, centres, 0.09 + 0.6 * roughness, opacity)


def plant_clipped_shrub(scene: StreetScene, plot: Rect, height: float, form: int) -> None:
    """A dome (`form` ELLIPSOID) or a block (ROUNDED_BOX) of dense foliage that fills `plot`."""
    rng, builder = scene.rng, ShapeBuilder(scene, plot)
    opacity, roughness = scene.draw_log_uniform(5, 30), scene.draw_log_uniform(0.02, 0.14)
    bottom = -scene.draw_uniform(0.1, 0.4) * height
    size = np.array([plot.length, plot.width, height - bottom])
    foliage = Material(ClassCode.VEGETATION, opacity)
    builder.add_box((0, 0, bottom), (size[0], size[1], size[2]), foliage, form)
    outline = rng.normal(0, 1, (3, int(20 + 9 * (plot.length + plot.width) * height)))
    outline /= np.linalg.norm(outline, ord=2 if form == ELLIPSOID else 4, axis=0)
    along, across, up = outline * (size[:, None] / 2 - 0.06) + rng.normal(0, roughness, outline.shape)
    centres = np.array([*plot.to_world(along, across), builder.ground + (height + bottom) / 2 + up])
    add_leaf_clusters(scene, centres, 0.09 + 0.7 * roughness, opacity)

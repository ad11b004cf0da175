"""Objects of class "other" at street level: people, bicycles, street furniture, fences and walls."""

import itertools
import math

import numpy as np

from lcpseg.simulation.shapes import BOX, ELLIPSOID, ROUNDED_BOX, SOLID, ClassCode, Material, Rect
from lcpseg.simulation.street_level.layout import ShapeBuilder, StreetScene

PANE = Material(ClassCode.OTHER, opacity=5.0)


def add_person(builder: ShapeBuilder) -> None:
    uniform = builder.scene.draw_uniform
    builder = ShapeBuilder(builder.scene, builder.plot.rotate(uniform(0, math.tau)), builder.ground)
    height, stride = uniform(1.45, 1.92), uniform(0, 0.35)
    for side in (-1, 1):
        builder.add_rod((side * stride, side * 0.1, 0), (0, side * 0.09, 0.52 * height), 0.16, SOLID)
        hand = (-side * stride, side * 0.27, 0.46 * height)
        builder.add_rod(hand, (0, side * 0.22, 0.8 * height), 0.1, SOLID)
    torso = (uniform(0.24, 0.4), uniform(0.38, 0.5), 0.4 * height)
    builder.add_box((0, 0, 0.45 * height), torso, SOLID, ROUNDED_BOX)
    builder.add_box((0, 0, 0.85 * height), (0.21, 0.18, 0.15 * height), SOLID, ELLIPSOID)


def add_bicycles(builder: ShapeBuilder) -> None:
    """A few side by side, or one scooter."""
    is_scooter = builder.scene.draw_bool(0.3)
    for index in range(1 if is_scooter else builder.scene.choose([1, 2, 4])):
        along = 0.65 * index
        for across in (-0.55, 0.55):
            wheel = SOLID if is_scooter else PANE
            builder.add_rod((along - 0.03, across, 0.33), (along + 0.03, across, 0.33), 0.66, wheel)
            builder.add_rod((along, across, 0.33), (along, 0.6 * across, 1), 0.06, SOLID)
            builder.add_rod((along, 0, 0.3), (along, 0.65 * across, 0.85), 0.06, SOLID)
        builder.add_rod((along - 0.3, 0.33, 1.03), (along + 0.3, 0.33, 1.03), 0.05, SOLID)
        bottom, size = (0.35, (0.45, 1.3, 0.5)) if is_scooter else (0.8, (0.07, 0.9, 0.07))
        builder.add_box((along, -0.15, bottom), size, SOLID, ROUNDED_BOX)


def add_bollards(builder: ShapeBuilder) -> None:
    uniform = builder.scene.draw_uniform
    height, diameter, gap = uniform(0.6, 1.2), builder.scene.draw_log_uniform(0.07, 0.3), uniform(1.2, 2.2)
    for index in range(builder.scene.choose([1, 3, 6])):
        builder.add_post(index * gap, 0, height, diameter, SOLID)


def add_hydrant(builder: ShapeBuilder) -> None:
    height, diameter = builder.scene.choose([(1.1, 0.07), (0.55, 0.22)])
    builder.add_post(0, 0, height, diameter, SOLID)
    builder.add_box((0, 0, height - 0.1), (0.3, 0.22, 0.36), SOLID, ROUNDED_BOX)


def add_cabinet(builder: ShapeBuilder) -> None:
    scene, uniform = builder.scene, builder.scene.draw_uniform
    if scene.draw_bool(0.35):
        builder.add_post(0, 0, uniform(0.7, 1.2), uniform(0.4, 0.7), SOLID)
        return
    size = (scene.draw_log_uniform(0.45, 1.7), uniform(0.4, 1), uniform(0.7, 1.7))
    form = scene.choose([BOX, BOX, ROUNDED_BOX])
    for index in range(scene.choose([1, 1, 2, 3])):
        builder.add_box((index * (size[0] + 0.15), 0, -0.05), size, SOLID, form)


def add_bench(builder: ShapeBuilder) -> None:
    length = builder.scene.draw_uniform(1.4, 2.4)
    builder.add_box((0, 0, 0.4), (length, 0.5, 0.07), SOLID)
    builder.add_box((0, 0.25, 0.55), (length, 0.06, 0.35), SOLID)
    for end in (-0.42, 0.42):
        builder.add_box((end * length, 0, 0), (0.08, 0.5, 0.6), SOLID)


def add_table(builder: ShapeBuilder) -> None:
    builder.add_post(0, 0, 0.72, 0.08, SOLID)
    builder.add_box((0, 0, 0.7), (0.8, 0.8, 0.05), SOLID)
    for along in (-0.7, 0.7):
        builder.add_box((along, 0, 0), (0.45, 0.45, 0.85), PANE)
    if builder.scene.draw_bool(0.4):
        builder.add_post(0, 0, 2.2, 0.05, SOLID)
        builder.add_box((0, 0, 2.1), (2.6, 2.6, 0.5), SOLID, taper=(0, 0))


def add_shelter(builder: ShapeBuilder) -> None:
    length = builder.scene.draw_uniform(2.8, 5)
    builder.add_box((0, 0.4, 2.3), (length, 1.6, 0.15), SOLID)
    builder.add_box((0, 1.1, 0.2), (length, 0.05, 2.1), PANE)
    builder.add_box((length / 2, 0.5, 0.1), (0.15, 1.2, 2.2), SOLID)
    for along, across in itertools.product((-length / 2, length / 2), (-0.2, 1.1)):
        builder.add_post(along, across, 2.3, 0.08, SOLID)
    add_bench(builder)


FURNITURE = [add_person] * 6 + [add_cabinet] * 4 + [add_bollards, add_hydrant, add_bicycles, add_bench] * 2
FURNITURE += [add_table, add_shelter]


def add_goods(scene: StreetScene, plot: Rect) -> None:
    """Pallets, skips and drums."""
    for _ in range(scene.rng.integers(2, 8)):
        site = scene.draw_inside(plot, scene.draw_uniform(1, 4), scene.draw_uniform(0.8, 2))
        if builder := scene.reserve_site(site):
            height = scene.draw_uniform(0.5, 2.2)
            builder.add_box((0, 0, -0.1), (builder.plot.length, builder.plot.width, height), SOLID)


def add_barrier(scene: StreetScene, path: np.ndarray, kind: str) -> None:
    """A "wall", "boards", "railing", "mesh", "rails" or "guard rail" along `path` (2, n)."""
    uniform = scene.draw_uniform
    height = 0.75 if kind == "guard rail" else uniform(0.4, 2.2) if kind == "wall" else uniform(0.9, 2.2)
    if kind in ("wall", "boards", "mesh") and scene.draw_bool(0.12):  # a hoarding, or the wall of a yard
        height = uniform(2.2, 3.5)

    def add_strip(bottom: float, top: float, width: float, material: Material = SOLID) -> None:
        line = scene.terrain.drape(path, (bottom + top) / 2)
        scene.add_polyline(line, width, top - bottom, material)

    if kind == "wall":
        add_strip(-0.5, height, uniform(0.2, 0.5))
        if height < 1 and scene.draw_bool(0.5):
            add_strip(height, height + 1, 0.04, Material(ClassCode.OTHER, 8.0))
        return
    if kind == "guard rail":
        add_strip(0.43, height, 0.1)
    elif kind == "rails":
        height = min(height, 1.3)
        for level in np.linspace(height, 0, scene.choose([2, 3]), endpoint=False):
            add_strip(level - uniform(0.04, 0.12), level, 0.05)
    else:
        opacity = {"boards": scene.choose([20, math.inf]), "railing": uniform(5, 14), "mesh": uniform(1.5, 6)}
        add_strip(0.05, height, 0.04, Material(ClassCode.OTHER, opacity[kind]))
        add_strip(height - 0.05, height, 0.05)
    post_width = uniform(0.06, 0.14)
    scene.add_beams(
        scene.terrain.drape(path), scene.terrain.drape(path, height + 0.05), post_width, post_width, SOLID
    )

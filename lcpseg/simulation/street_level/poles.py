"""Lamp posts, signs, traffic lights, utility poles, and the wires between them."""

import itertools
import math

import numpy as np

from lcpseg.simulation.powerlines import add_wires
from lcpseg.simulation.shapes import BOX, ELLIPSOID, QUARTER_TURN, ROUNDED_BOX, SOLID, ClassCode, Material
from lcpseg.simulation.street_level.layout import Road, ShapeBuilder, StreetScene

POLE = Material(ClassCode.POLE)


def _add_shaft(builder: ShapeBuilder, height: float, diameter: float) -> None:
    """A post that narrows in three steps."""
    for fraction, narrowing in ((0.35, 1.0), (0.7, 0.85), (1.0, 0.7)):
        builder.add_post(0, 0, fraction * height, narrowing * diameter, POLE)


def _add_arm(builder: ShapeBuilder, height: float, arm_length: float, rise: float, diameter: float) -> None:
    """A bowed arm towards the road, or away from it if `arm_length` is negative."""
    arm_points = [
        (0.0, -arm_length * t**1.5, height + rise * math.sin(t * QUARTER_TURN)) for t in (0, 0.3, 0.6, 1)
    ]
    for start, end in itertools.pairwise(arm_points):
        builder.add_rod(start, end, diameter, POLE)


def _add_board(builder: ShapeBuilder, across: float, bottom: float) -> None:
    scene = builder.scene
    width, height = scene.draw_uniform(0.3, 0.9), scene.draw_uniform(0.35, 0.9)
    size = (0.05, width, height) if scene.draw_bool(0.75) else (width, 0.05, height)
    form, taper = scene.choose([BOX, BOX, ELLIPSOID]), scene.choose([(1, 1), (1, 1), (1, 0.1)])
    builder.add_box((0.06, across, bottom), size, SOLID, form, taper)


def add_lamps(scene: StreetScene, road: Road, side: int, from_kerb: float) -> None:
    """Lamps of one design: a lantern on a short post, or a tall one with one arm or two."""
    uniform, is_lantern = scene.draw_uniform, scene.draw_bool(0.35)
    height = uniform(3, 5.5) if is_lantern else uniform(6, 12)
    diameter = uniform(0.09, 0.18) if is_lantern else uniform(0.15, 0.3)
    arm_length, arm_height, arms = (
        uniform(0.4, 3),
        uniform(0.05, 1.3),
        scene.choose([(1,), (1,), (1,), (-1, 1)]),
    )
    head_size, base_scale, has_banners = uniform(0.3, 0.6), uniform(1, 2), scene.draw_bool(0.15)
    for along in scene.draw_stations(uniform(12, 32)):
        if not (builder := scene.reserve_site(road.get_lot(along, side, from_kerb))):
            continue
        _add_shaft(builder, height, diameter)
        builder.add_post(0, 0, 0.9, base_scale * diameter, POLE)
        if is_lantern:
            builder.add_box((0, 0, height), (head_size, head_size, 1.2 * head_size), POLE, ROUNDED_BOX)
        for sign in () if is_lantern else arms:
            _add_arm(builder, height, sign * arm_length, arm_height, 0.09)
            lamp = (0, -sign * (arm_length + 0.3), height + arm_height - 0.1)
            builder.add_box(lamp, (0.32, 0.8, 0.2), POLE, ROUNDED_BOX)
        if has_banners:
            builder.add_box((0, 0.45, 0.55 * height), (0.04, 0.65, 0.2 * height), SOLID)
        elif scene.draw_bool(0.25):
            _add_board(builder, 0, uniform(2, 2.6))


def add_sign(builder: ShapeBuilder) -> None:
    scene = builder.scene
    height = scene.draw_uniform(2.2, 3.8)
    if scene.draw_bool(0.12):  # a wide board on two posts
        for across in (-0.8, 0.8):
            builder.add_post(0, across, height + 0.8, 0.11, POLE)
        builder.add_box((0.08, 0, height - 0.5), (0.06, 2.3, 1.4), SOLID)
    elif scene.draw_bool(0.08):
        _add_shaft(builder, 3 * height, 0.14)  # a flagpole
    else:
        builder.add_post(0, 0, height, scene.draw_uniform(0.06, 0.1), POLE)
        for board in range(scene.choose([1, 1, 2])):
            _add_board(builder, 0, height - 0.55 - 0.7 * board)


def add_traffic_light(builder: ShapeBuilder) -> None:
    scene = builder.scene
    has_mast = scene.draw_bool(0.55)
    height = scene.draw_uniform(5.2, 7) if has_mast else scene.draw_uniform(2.9, 3.8)
    _add_shaft(builder, height, scene.draw_uniform(0.22, 0.45) if has_mast else 0.14)
    builder.add_box((0.25, 0, 2.3), (0.3, 0.33, 1), SOLID)
    if has_mast:
        arm_length, arm_height = scene.draw_uniform(3, 9), scene.draw_uniform(0.1, 1.2)
        _add_arm(builder, height - 0.5, arm_length, arm_height, 0.15)
        for fraction in (1.0, 0.6):
            builder.add_box(
                (0.2, -fraction * arm_length, height + arm_height - 1.2), (0.3, 0.38, 1.05), SOLID
            )
        _add_board(builder, -0.3 * arm_length, height - 0.6)


def add_utility_line(scene: StreetScene, road: Road, side: int, from_kerb: float, eaves: np.ndarray) -> None:
    """Poles with conductors above and cables below, and drops to the nearest of `eaves` (3, n)."""
    rng, uniform = scene.rng, scene.draw_uniform
    height, diameter, arm_length = uniform(7.5, 13), uniform(0.22, 0.5), uniform(0.6, 1.3)
    arms = [height - 0.3 - 1.1 * tier for tier in range(scene.choose([0, 1, 1, 2]))]
    offsets = np.linspace(-arm_length, arm_length, scene.choose([2, 3, 4])).tolist()
    attachments = [(across, up + 0.2) for up in arms for across in offsets]
    min_cable_height, gap = uniform(5.2, 6.5), uniform(0.25, 0.6)
    attachments += [
        (-0.2, min_cable_height + gap * cable) for cable in range(rng.integers(0 if arms else 1, 5))
    ]
    span = uniform(18, 42)
    stations = scene.draw_stations(span)
    stations = [stations[0] - span, *stations, stations[-1] + span]
    builders = [ShapeBuilder(scene, road.get_lot(along, side, from_kerb)) for along in stations]
    for builder in builders:
        if not scene.reserve_site(builder.plot):
            continue
        _add_shaft(builder, height, diameter)
        for up in arms:
            builder.add_box((0.12, 0, up), (0.1, 2 * arm_length + 0.3, 0.13), POLE)
        if scene.draw_bool(0.25):
            builder.add_rod((0.4, 0, height - 3), (0.4, 0, height - 2), 0.55, POLE)  # a transformer
        if scene.draw_bool(0.35):
            _add_arm(builder, height - 3, 2, 0.7, 0.07)
            builder.add_box((0, -2.2, height - 2.45), (0.3, 0.7, 0.2), POLE, ROUNDED_BOX)
        attachment = np.array(builder.to_world(0, 0, min_cable_height + 1))
        for end in eaves.T[np.linalg.norm(eaves.T - attachment, axis=1) < uniform(12, 28)]:
            _add_wire(scene, np.array([attachment, end]).T, uniform(0.1, 0.6))
        if scene.draw_bool(0.3):
            far_end = builder.to_world(uniform(-10, 10), -45, height)
            _add_wire(scene, np.array([attachment, far_end]).T, uniform(0.3, 1))
    sag = uniform(0.2, 0.9)
    for across, up in attachments:
        supports = np.array([builder.to_world(0, across, up) for builder in builders]).T
        _add_wire(scene, supports, sag * uniform(0.8, 1.3), bundle=up < 7 and scene.draw_bool(0.5))


def add_tram_wires(scene: StreetScene, road: Road) -> None:
    """Contact wires over the lanes, hung from spans between poles."""
    height, with_poles = scene.draw_uniform(5.3, 6.3), scene.draw_bool(0.7)
    for along in scene.draw_stations(scene.draw_uniform(16, 30)):
        lots = [road.get_lot(along, side, 0.5 if with_poles else road.pavement + 0.5) for side in (-1, 1)]
        for lot in lots:
            if with_poles and (builder := scene.reserve_site(lot)):
                _add_shaft(builder, height + 2, 0.28)
        endpoints = [ShapeBuilder(scene, lot).to_world(0, 0, height + 0.9) for lot in lots]
        _add_wire(scene, np.array(endpoints).T, 0.6)
    for side, wire_offset in itertools.product((-1, 1), scene.choose([(0.0,), (0.0, 0.6)])):
        path = road.get_path(side, wire_offset - 0.65 * road.half_width, -60, 60, 20)
        _add_wire(scene, scene.terrain.drape(path, height), 0.08)


def _add_wire(scene: StreetScene, supports: np.ndarray, sag: float, bundle: bool = False) -> None:
    """Rays have no width, so a wire gets the diameter of a real laser beam."""
    add_wires(scene, supports, sag, scene.draw_log_uniform(*((0.05, 0.1) if bundle else (0.018, 0.05))))

"""Houses, sheds, blocks and halls. Each builder fills a plot that its caller has reserved."""

import itertools
import math

import numpy as np

from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import MASONRY, QUARTER_TURN, ClassCode, Material, Rect

SLATE = Material(ClassCode.BUILDING, reflectance=0.2)  # loses some of its returns
GLASS = Material(ClassCode.BUILDING, opacity=2.0, reflectance=0.6)
RAILING = Material(ClassCode.BUILDING, opacity=4.0)
FOUNDATION = 12.0  # metres of wall below the floor, enough to meet the ground on any slope


def build_house(scene: Scene, plot: Rect, storeys: float, flat_fraction: float) -> None:
    """A main block with an optional wing and a low extension behind it (towards +across)."""
    rng = scene.rng
    floor = _level_site(scene, plot)
    eaves = floor + 2.8 * storeys + rng.uniform(-0.3, 0.8)
    pitch = 0.0 if scene.draw_bool(flat_fraction) else math.radians(rng.uniform(15, 52))
    depth = min(plot.width, rng.uniform(6, 11))
    main = plot.offset(0, (depth - plot.width) / 2, plot.length, depth)
    if main.length < main.width and scene.draw_bool(0.5):
        main = main.resize(main.width, main.length, QUARTER_TURN)
    build_volume(scene, main, floor, eaves, pitch)
    if plot.width > depth + 1.5:
        span, side = min(plot.length * rng.uniform(0.4, 0.6), depth), scene.choose([-1, 1])
        along = side * (plot.length - span) / 2
        wing = plot.offset(along, depth / 4, plot.width - depth / 2, span, QUARTER_TURN)
        build_volume(scene, wing, floor, scene.choose([eaves, max(eaves - 2.8, floor + 2.4)]), pitch)
        if scene.draw_bool(0.4):
            extension = plot.offset(0, depth / 2, plot.length, (plot.width - depth) * rng.uniform(0.7, 1))
            scene.add_box(extension, floor - FOUNDATION, floor + 2.6, scene.choose([MASONRY, MASONRY, GLASS]))
    if storeys >= 2 and scene.draw_bool(0.25):
        _add_balconies(scene, main, floor, eaves)


def build_shed(scene: Scene, plot: Rect) -> None:
    """A shed, garage or carport, 2 to 3 m high."""
    ground = scene.get_corner_heights(plot)
    eaves = max(ground.mean() + scene.rng.uniform(2.0, 2.8), ground.max() + 1)
    if scene.draw_bool(0.85):
        scene.add_box(plot.expand(-0.15), eaves - FOUNDATION, eaves, MASONRY)
    if scene.draw_bool(0.4):
        scene.add_box(plot, eaves, eaves + plot.width * scene.rng.uniform(0.1, 0.35), MASONRY, (1, 0))
    else:
        scene.add_box(plot, eaves, eaves + 0.2, MASONRY, pitch=scene.choose([0.0, 0.05, 0.12]))


def build_block(scene: Scene, plot: Rect) -> None:
    """Flats or offices 10 to 70 m high, some on a podium."""
    floor = _level_site(scene, plot)
    top = floor + scene.draw_log_uniform(10, 70 if scene.draw_bool(0.4) else 25)
    if scene.draw_bool(0.35):
        build_volume(scene, plot, floor, floor + scene.rng.uniform(3.5, 8), 0)
        plot = scene.draw_inside(plot, plot.length * scene.rng.uniform(0.4, 0.8), plot.width * 0.8)
    build_volume(scene, plot, floor, top, scene.choose([0, 0, 0, 0.45]))
    if scene.draw_bool(0.7):
        _add_balconies(scene, plot, floor, top)


def build_hall(scene: Scene, plot: Rect) -> None:
    """A wide roof, flat or in shallow bays, with an annex."""
    rng = scene.rng
    floor = _level_site(scene, plot)
    top = floor + scene.draw_log_uniform(4, 16)
    if scene.draw_bool(0.5):
        build_volume(scene, plot, floor, top, 0)
    else:
        scene.add_box(plot, floor - FOUNDATION, top, MASONRY)
        bay_count = math.ceil(plot.width / scene.draw_log_uniform(7, 60))
        add_gabled_bays(scene, plot, bay_count, top, min(plot.width / bay_count * rng.uniform(0.03, 0.22), 5))
    length, width = plot.length * rng.uniform(0.2, 0.5), plot.width * rng.uniform(0.2, 0.5)
    annex = scene.draw_inside(plot.expand(5), length, width)
    build_volume(scene, annex, floor, max(top + rng.uniform(-5, 5), floor + 3), 0)


def build_church(scene: Scene, plot: Rect) -> None:
    """A steep nave with a spire or a dome at one end."""
    rng, floor = scene.rng, _level_site(scene, plot)
    eaves = floor + plot.width * rng.uniform(0.4, 0.8)
    build_volume(scene, plot, floor, eaves, rng.uniform(0.5, 1.0))
    side, top = plot.width * rng.uniform(0.35, 0.6), eaves + plot.width * rng.uniform(0.5, 1.3)
    tower = plot.offset((plot.length - side) / 2, 0, side, side)
    scene.add_box(tower, floor - FOUNDATION, top, MASONRY)
    if scene.draw_bool(0.6):
        scene.add_box(tower, top, top + side * rng.uniform(0.5, 2), MASONRY, (0, 0))
    else:
        scene.add_ellipsoids(np.array([tower.x, tower.y, top]), (side / 2,) * 3, 0, MASONRY)


def build_vault(scene: Scene, plot: Rect) -> None:
    """A barrel roof, as on a hangar, a sports hall or a greenhouse."""
    rng, floor = scene.rng, _level_site(scene, plot)
    eaves, roof_height = floor + rng.uniform(1.5, 7), plot.width * rng.uniform(0.1, 0.45)
    material = GLASS if scene.draw_bool(0.25) else MASONRY
    scene.add_box(plot, floor - FOUNDATION, eaves, material)
    for low, high in itertools.pairwise(np.linspace(0, QUARTER_TURN, 7).tolist()):
        roof_layer = plot._replace(width=plot.width * math.cos(low))
        taper = (1, math.cos(high) / math.cos(low))
        scene.add_box(
            roof_layer,
            eaves + roof_height * math.sin(low),
            eaves + roof_height * math.sin(high),
            material,
            taper,
        )


def build_tank(scene: Scene, plot: Rect) -> None:
    """A round tank or silo with a shallow dome."""
    floor, radius = _level_site(scene, plot), plot.width / 2
    top = floor + scene.rng.uniform(4, 20)
    for angle in np.arange(8) * math.pi / 8:
        scene.add_box(plot.resize(1.96 * radius, 0.4 * radius, angle), floor - FOUNDATION, top, MASONRY)
    roof_height = radius * scene.rng.uniform(0.02, 0.25)
    scene.add_ellipsoids(np.array([plot.x, plot.y, top]), (radius, radius, roof_height), 0, MASONRY)


def _level_site(scene: Scene, plot: Rect) -> float:
    ground = scene.get_corner_heights(plot)
    floor = float(ground.mean() + ground.max()) / 2
    if plot.width > 20 or scene.draw_bool(0.5):
        apron = plot.expand(scene.rng.uniform(0.5, 3))
        scene.terrain.grade(apron, np.array([ground.mean()]), scene.rng.uniform(0.5, 2.5), 7)
    return floor


def build_volume(scene: Scene, plot: Rect, floor: float, eaves: float, pitch: float) -> None:
    """Walls from `floor` to `eaves`, and a roof of `pitch` radians (0: flat) with its ridge along `plot`."""
    scene.add_box(plot, floor - FOUNDATION, eaves, MASONRY)
    if pitch:
        _add_pitched_roof(scene, plot, eaves, pitch)
    else:
        _add_flat_roof(scene, plot, eaves)


def _add_pitched_roof(scene: Scene, plot: Rect, eaves: float, pitch: float) -> None:
    rng, add_box = scene.rng, scene.add_box
    roof = plot.expand(rng.uniform(0.1, 0.7))
    roof_height = min(roof.width / 2 * math.tan(pitch), 7.5)
    material = SLATE if scene.draw_bool(0.08) else MASONRY
    ridge = max(1 - roof.width / roof.length, 0) if scene.draw_bool(0.3) else 1.0
    add_box(roof, eaves, eaves + roof_height, material, (ridge, 0))
    if scene.draw_bool(0.08):
        add_box(roof, eaves, eaves + 0.65 * roof_height, material, (1, 0.65))  # mansard
    for _ in range(rng.integers(3)):
        ridge_strip = plot._replace(width=plot.width / 2)
        chimney = scene.draw_inside(ridge_strip, rng.uniform(0.4, 0.8), rng.uniform(0.5, 1.5))
        add_box(chimney, eaves, eaves + roof_height + rng.uniform(0, 1), MASONRY)
    if roof_height > 2.8 and scene.draw_bool(0.5):
        width, across = rng.uniform(1.2, 3), scene.choose([-1, 1]) * plot.width * 0.2
        for along in np.arange(2.2 - plot.length / 2, plot.length / 2 - 2, width + rng.uniform(1.5, 4)):
            dormer = plot.offset(along, across, plot.width * 0.4, width, QUARTER_TURN)
            add_box(dormer, eaves, eaves + 0.55 * roof_height, MASONRY)
            add_box(
                dormer.expand(0.15),
                eaves + 0.55 * roof_height,
                eaves + 0.55 * roof_height + 0.5,
                material,
                (1, 0),
            )


def _add_flat_roof(scene: Scene, plot: Rect, top: float) -> None:
    rng = scene.rng
    if scene.draw_bool(0.65):
        add_parapet(scene, plot.expand(-0.15), top, rng.uniform(0.15, 1.1), 0.3)
    for _ in range(rng.poisson(plot.length * plot.width / scene.draw_log_uniform(50, 1500))):
        size = min(scene.draw_log_uniform(0.6, 5), plot.width / 3)
        rooftop_unit = scene.draw_inside(plot.expand(-0.5), size * rng.uniform(1, 2), size)
        scene.add_box(rooftop_unit, top, top + min(size * rng.uniform(0.3, 1.2), 3), MASONRY)
    if plot.width > 12 and scene.draw_bool(0.3):  # rows of solar panels or skylights
        length, width = plot.length * rng.uniform(0.3, 0.9), plot.width * rng.uniform(0.3, 0.9)
        field = scene.draw_inside(plot, length, width)
        for across in np.arange(-field.width / 2, field.width / 2, rng.uniform(2.2, 9)):
            scene.add_box(field.offset(0, across, field.length, 1.6), top, top + 0.5, SLATE, (1, 0.2))


def _add_balconies(scene: Scene, plot: Rect, floor: float, top: float) -> None:
    depth, length = scene.rng.uniform(1, 2), plot.length * scene.rng.uniform(0.3, 1)
    for side in scene.choose([(-1,), (1,), (-1, 1)]):
        slab = plot.offset(0, side * (plot.width + depth) / 2, length, depth)
        railing = slab.offset(0, side * depth / 2, length, 0.1)
        for level in np.arange(floor + 2.8, top - 2, 2.8):
            scene.add_box(slab, level - 0.2, level, MASONRY)
            scene.add_box(railing, level, level + 1, RAILING)


def add_parapet(scene: Scene, plot: Rect, bottom: float, height: float, width: float) -> None:
    corners = np.vstack([plot.get_corners(), np.full(4, bottom + height / 2)])
    scene.add_beams(corners, np.roll(corners, 1, axis=1), width, height, MASONRY)


def add_gabled_bays(scene: Scene, plot: Rect, bay_count: int, eaves: float, rise: float) -> None:
    span = plot.width / bay_count
    for across in (np.arange(bay_count) + 0.5) * span - plot.width / 2:
        scene.add_box(plot.offset(0, across, plot.length, span), eaves, eaves + rise, MASONRY, (1, 0))

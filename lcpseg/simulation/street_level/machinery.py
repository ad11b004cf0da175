"""Tractors, trailers and caravans (vehicles); log piles, bales, containers, billboards and goods (other)."""

import math

import numpy as np

from lcpseg.simulation.shapes import BOX, ROD, ROUNDED_BOX, SOLID, ClassCode, Material, Rect
from lcpseg.simulation.street_level import furniture, vehicles
from lcpseg.simulation.street_level.layout import ShapeBuilder, StreetScene

BODY = Material(ClassCode.VEHICLE)


def _add_axle(builder: ShapeBuilder, along: float, diameter: float, tyre_width: float) -> None:
    for side in (-1, 1):
        outer = side * builder.plot.width / 2
        inner = outer - side * tyre_width
        builder.add_rod((along, inner, diameter / 2), (along, outer, diameter / 2), diameter, vehicles.TRIM)


def build_tractor(scene: StreetScene, site: Rect) -> None:
    scale = scene.draw_uniform(0.75, 1.15)
    if not (builder := scene.reserve_site(site.resize(4.3 * scale, 2.2 * scale))):
        return
    _add_axle(builder, -1.2 * scale, 1.7 * scale, 0.5 * scale)
    _add_axle(builder, 1.35 * scale, 1.2 * scale, 0.38 * scale)
    builder.add_box((0, 0, 0.5 * scale), (3.7 * scale, 0.7 * scale, 0.6 * scale), vehicles.TRIM)
    builder.add_box((1.1 * scale, 0, scale), (2 * scale, 0.9 * scale, 0.8 * scale), BODY, ROUNDED_BOX)
    mudguard = (1.4 * scale, 2.1 * scale, 0.5 * scale)
    builder.add_box((-1.1 * scale, 0, 1.3 * scale), mudguard, BODY, ROUNDED_BOX)
    builder.add_rod((0.2 * scale, 0.5, 1.5 * scale), (0.2 * scale, 0.5, 2.8 * scale), 0.1, BODY)
    if scene.draw_bool(0.8):
        glass = Material(ClassCode.VEHICLE, scene.draw_uniform(0.3, 2))
        builder.add_box((-0.75 * scale, 0, 1.2 * scale), (1.5 * scale, 1.4 * scale, 1.5 * scale), glass)
        builder.add_box((-0.75 * scale, 0, 2.7 * scale), (1.7 * scale, 1.5 * scale, 0.2), BODY, ROUNDED_BOX)
        for along in (-1.5 * scale, 0):
            for across in (-0.7 * scale, 0.7 * scale):
                builder.add_rod((along, across, scale), (along, across, 2.7 * scale), 0.09, BODY)


def build_trailer(scene: StreetScene, site: Rect) -> None:
    """A car trailer, a farm trailer or a caravan."""
    uniform = scene.draw_uniform
    car_trailer = (uniform(2, 3.2), uniform(1.5, 1.9), 0.55, uniform(0.35, 1.2), BOX)
    farm_trailer = (uniform(4, 6.5), 2.3, 1.05, uniform(0.5, 1.7), BOX)
    caravan = (uniform(4, 6), 2.2, 0.6, 2.1, ROUNDED_BOX)
    length, width, wheel_diameter, body_height, form = scene.choose([car_trailer, farm_trailer, caravan])
    if not (builder := scene.reserve_site(site.resize(length, width))):
        return
    for along in (-0.3, 0.3) if wheel_diameter > 1 else (-0.05,):
        _add_axle(builder, along * length, wheel_diameter, 0.35 * wheel_diameter)
    builder.add_box((0, 0, 0.85 * wheel_diameter), (length, 0.96 * width, body_height), BODY, form)
    for across in (-0.4, 0.4):
        builder.add_rod(
            (length / 2 - 0.3, across, 0.8 * wheel_diameter), (length / 2 + 1.2, 0, 0.5), 0.09, BODY
        )


def build_car(scene: StreetScene, site: Rect) -> None:
    vehicles.add_vehicle(scene, site, vehicles.draw_model(scene, 0.04))


def build_log_pile(scene: StreetScene, site: Rect) -> None:
    """Logs that lie across the plot, stacked in rows that shorten upwards."""
    rng, length, log_length = scene.rng, scene.draw_uniform(2, 9), scene.choose([1.0, 2.0, 3.0, 4.5])
    if not (builder := scene.reserve_site(site.resize(length, log_length))):
        return
    diameter = scene.draw_uniform(0.18, 0.45)
    for row in range(int(scene.draw_uniform(0.7, 2.2) / diameter)):
        margin = row * diameter * (0.05 if log_length == 1 else 0.65)
        along = np.arange(margin - length / 2, length / 2 - margin, diameter)
        z = np.full(len(along), builder.ground + (0.4 + 0.87 * row) * diameter)
        end_offsets = [side * log_length * rng.normal(0.5, 0.03, len(along)) for side in (-1, 1)]
        start, end = (np.array([*builder.plot.to_world(along, across), z]) for across in end_offsets)
        thickness = diameter * rng.uniform(0.75, 1.15, len(along))
        scene.add_beams(start, end, thickness, thickness, SOLID, ROD)


def build_bales(scene: StreetScene, site: Rect) -> None:
    bale_count, diameter = scene.choose([1, 1, 3, 5]), scene.draw_uniform(1.2, 1.6)
    if builder := scene.reserve_site(site.resize(bale_count * diameter, 1.2)):
        for row in range(min(scene.choose([1, 2]), bale_count)):
            for index in range(bale_count - row):
                along, up = (index + (row + 1 - bale_count) / 2) * diameter, (0.45 + 0.85 * row) * diameter
                builder.add_rod((along, -0.6, up), (along, 0.6, up), diameter, SOLID)


def build_container(scene: StreetScene, site: Rect) -> None:
    """A skip, a portable toilet, a tank or a shipping container."""
    length, width, height, taper = scene.choose(
        [(2.6, 1.7, 1.3, 1.4), (1.2, 1.2, 2.3, 1), (1.2, 1, 1.2, 1), (1.4, 1.1, 1.35, 1.1), (6, 2.4, 2.6, 1)]
    )
    if builder := scene.reserve_site(site.resize(length * taper, width)):
        size = (length, width, height * scene.draw_uniform(0.9, 1.1))
        builder.add_box((0, 0, -0.05), size, SOLID, taper=(taper, 1))


def build_pallets(scene: StreetScene, site: Rect) -> None:
    """An irregular stack of boxes and planks."""
    uniform = scene.draw_uniform
    if builder := scene.reserve_site(site.resize(uniform(1.2, 4), uniform(1, 2))):
        for _ in range(scene.choose([3, 6, 10])):
            item = scene.draw_inside(builder.plot, uniform(0.5, 2), uniform(0.3, 1.1))
            item = item._replace(heading=item.heading + scene.rng.normal(0, 0.15))
            scene.add_box(item, builder.ground - 0.1, builder.ground + uniform(0.3, 1.6), SOLID)


def build_billboard(scene: StreetScene, site: Rect) -> None:
    """A board on one or two posts."""
    width, bottom = scene.draw_uniform(1.5, 7), scene.draw_uniform(1, 6)
    if builder := scene.reserve_site(site.resize(width, 0.7)):
        height, diameter = width * scene.draw_uniform(0.35, 0.8), scene.draw_uniform(0.12, 0.4)
        builder.add_box((0, 0, bottom), (width, scene.draw_uniform(0.08, 0.5), height), SOLID)
        for along in scene.choose([(0.0,), (-0.35, 0.35)]):
            builder.add_post(along * width, 0, bottom, diameter, Material(ClassCode.POLE))


def build_person(scene: StreetScene, site: Rect) -> None:
    if builder := scene.reserve_site(site.resize(0.7, 0.7, scene.draw_uniform(0, math.tau))):
        furniture.add_person(builder)

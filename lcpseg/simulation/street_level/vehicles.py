"""Cars, vans, pickups, buses and lorries, parked and in traffic. The front is towards +along."""

import math

from lcpseg.simulation.shapes import BOX, QUARTER_TURN, ROUNDED_BOX, ClassCode, Material, Rect
from lcpseg.simulation.street_level.layout import SIZE, Road, ShapeBuilder, StreetScene
from lcpseg.simulation.terrain import LandUse

TRIM = Material(ClassCode.VEHICLE, reflectance=0.7)
# Length, width, height and height of the window sills, in metres; then the cabin's length and the
# offset of its middle as fractions of the length, and the roof's length as a fraction of the cabin's.
CARS = (
    (3.3, 1.62, 1.5, 0.92, 0.78, -0.08, 0.62),  # city car
    (4.1, 1.75, 1.47, 0.92, 0.72, -0.12, 0.58),  # hatchback
    (4.7, 1.8, 1.43, 0.92, 0.64, -0.05, 0.45),  # saloon
    (4.9, 1.85, 1.42, 0.9, 0.6, -0.04, 0.45),  # long saloon
    (4.7, 1.8, 1.5, 0.95, 0.74, -0.12, 0.68),  # estate
    (4.6, 1.88, 1.72, 1.1, 0.72, -0.12, 0.7),  # off-roader
    (4.8, 1.9, 1.78, 1.08, 0.82, -0.08, 0.72),  # people carrier
)
PICKUP = (5.5, 1.95, 1.85, 1.2, 0.44, 0.06, 0.65)
VAN = (5.3, 1.98, 2.25, 1.25, 0.86, -0.06, 0.84)
BUS = (11.5, 2.5, 3.1, 1.3, 0.99, 0.0, 0.98)
LORRY = (8.5, 2.4, 2.8, 1.6, 0.22, 0.385, 0.85)
ARTICULATED = (14.5, 2.5, 3.0, 1.7, 0.2, 0.39, 0.85)
VehicleModel = tuple[float, ...]


def draw_model(scene: StreetScene, heavy_fraction: float) -> VehicleModel:
    if scene.draw_bool(heavy_fraction):
        return scene.choose([BUS, LORRY, LORRY, ARTICULATED])
    return scene.choose([PICKUP, VAN, VAN]) if scene.draw_bool(0.17) else scene.choose(CARS)


def add_vehicle(scene: StreetScene, site: Rect, model: VehicleModel) -> Rect | None:
    """Build `model` on `site` if the area is free and level enough. Returns its outline."""
    scale, is_heavy = scene.draw_uniform(0.93, 1.07), model in (BUS, LORRY, ARTICULATED)
    length, width, height, sill_height = (size * scale * scene.draw_uniform(0.97, 1.03) for size in model[:4])
    outline = site.resize(length, width, scene.draw_uniform(-0.03, 0.03))
    ground_heights = scene.get_corner_heights(outline)
    if abs(ground_heights[3] - ground_heights[0]) > 0.35 or not (builder := scene.reserve_site(outline)):
        return None
    builder.gradient = float(ground_heights[1] - ground_heights[0]) / length
    paint = Material(ClassCode.VEHICLE, reflectance=scene.choose([1.0, 1.0, 1.0, 0.7, 0.35]))
    wheel_diameter = (1.0 if is_heavy else 0.44 + 0.22 * sill_height) * scale
    form = BOX if is_heavy else ROUNDED_BOX
    clearance = 0.3 * wheel_diameter
    if model in (LORRY, ARTICULATED):
        _add_lorry_body(builder, sill_height, paint)
    else:
        bonnet_drop = 0.0 if is_heavy else scene.draw_uniform(0.08, 0.2)  # how far the bonnet falls
        body = (length, width, sill_height - bonnet_drop - clearance)
        builder.add_box((0, 0, clearance), body, paint, form, (0.98, 0.97))
        size = (0.93 * length, width, sill_height - clearance + 0.03)
        builder.add_box((-0.03 * length, 0, clearance), size, paint, form, (1.0 if is_heavy else 0.9, 0.96))
    _add_cabin(builder, model, sill_height - 0.08, height, paint)
    for side in (-1, 1):
        for along in (-0.3 * length, 0.31 * length):
            outer = side * (width / 2 - 0.01)
            builder.add_rod(
                (along, outer - side * 0.24, wheel_diameter / 2),
                (along, outer, wheel_diameter / 2),
                wheel_diameter,
                TRIM,
            )
        mirror_offset = (model[5] + 0.38 * model[4]) * length
        builder.add_box((mirror_offset, side * (width / 2 + 0.06), sill_height), (0.1, 0.22, 0.15), paint)
    return outline


def _add_cabin(
    builder: ShapeBuilder, model: VehicleModel, waist: float, height: float, paint: Material
) -> None:
    """Transparent or absorbing glass, under a roof on pillars."""
    scene, (length, width) = builder.scene, builder.plot[3:]
    cabin_length, middle, roof_fraction = (
        model[4] * length,
        model[5] * length,
        model[6] * scene.draw_uniform(0.92, 1.0),
    )
    width, narrowing = 0.94 * width, 0.8 if height < 2 else 0.94
    tinted = Material(ClassCode.VEHICLE, reflectance=0.12)
    glass = scene.choose([Material(ClassCode.VEHICLE, 0.25), tinted, TRIM])
    builder.add_box(
        (middle, 0, waist),
        (cabin_length, width, height - waist - 0.06),
        glass,
        taper=(roof_fraction, narrowing),
    )
    roof_size = (cabin_length * roof_fraction * 1.1, width * narrowing * 1.06, 0.14)
    builder.add_box((middle, 0, height - 0.13), roof_size, paint, ROUNDED_BOX)
    pillar_count = 7 if model is BUS else 3
    for side in (-0.5, 0.5):
        for pillar in range(pillar_count):
            along = (pillar / (pillar_count - 1) - 0.5) * cabin_length
            top = (middle + along * roof_fraction, side * width * narrowing, height - 0.1)
            builder.add_rod((middle + along, side * width * 0.97, waist), top, 0.11, paint)
        for along in (0.08 * cabin_length, -0.22 * cabin_length):  # seats
            builder.add_box((middle + along, side * width / 2, waist), (0.2, 0.45, 0.33), TRIM, ROUNDED_BOX)
    if model is VAN and scene.draw_bool(0.8):
        size = (0.67 * length, width * 1.03, height - waist + scene.draw_uniform(0, 0.3))
        builder.add_box((-0.16 * length, 0, waist), size, paint, taper=(0.98, 0.9))
    if model is BUS:
        builder.add_box((0, 0, height - 0.6), (length, width * 1.03, 0.6), paint, taper=(0.98, 0.93))


def _add_lorry_body(builder: ShapeBuilder, waist: float, paint: Material) -> None:
    scene, (length, width) = builder.scene, builder.plot[3:]
    builder.add_box((0, 0, 0.5), (0.96 * length, 0.6 * width, 0.6), TRIM)
    builder.add_box((0.385 * length, 0, 0.4), (0.23 * length, 0.96 * width, waist - 0.4), paint)
    load_height = scene.draw_uniform(2, 2.8) if scene.draw_bool(0.75) else scene.draw_uniform(0.3, 1.2)
    form = scene.choose([BOX, BOX, ROUNDED_BOX])
    builder.add_box((-0.125 * length, 0, 1.05), (0.75 * length, width, load_height), paint, form)


def park_along(scene: StreetScene, road: Road, side: int, occupied: float) -> None:
    """A row at the kerb: nose to tail or, on a wide road, sometimes at an angle."""
    is_angled = road.half_width > 6.5 and scene.draw_bool(0.3)
    angle, along = scene.choose([0.8, QUARTER_TURN]) if is_angled else scene.choose([0, math.pi]), -SIZE / 2
    from_kerb = -2.4 if is_angled else max(-1.15, 2.4 - road.half_width)
    while along < SIZE / 2:
        model = draw_model(scene, 0 if is_angled else 0.07)
        spacing = 2.5 / math.sin(angle) if is_angled else 1.05 * model[0] + scene.draw_uniform(0.3, 1.6)
        if scene.draw_bool(occupied):
            site = road.get_lot(along + spacing / 2, side, from_kerb + scene.draw_uniform(-0.15, 0.1))
            add_vehicle(scene, site.rotate(angle), model)
        along += spacing


def add_traffic(scene: StreetScene, road: Road, count: int) -> None:
    """Vehicles in the lanes, half of them waiting and half moving."""
    for _ in range(count):
        along, side = scene.draw_uniform(-40, 40), scene.choose([-1, 1])
        site = road.get_lot(along, side, -scene.draw_uniform(1.3, max(road.half_width - 1, 1.4)))
        outline = add_vehicle(scene, site, draw_model(scene, 0.15))
        if outline and scene.draw_bool(0.5):
            scene.moving.append(outline)


def build_car_park(scene: StreetScene, plot: Rect, heavy_fraction: float = 0.0) -> None:
    """Level and pave a plot, and fill some of its bays."""
    if not scene.terrain.reserve(plot, LandUse.PAVED):
        return
    corners = scene.get_corner_heights(plot)
    scene.terrain.grade(plot, (corners[:2] + corners[:1:-1]) / 2, 0.8, 2.5)
    occupancy = scene.draw_uniform(0.25, 0.9)
    bay_width, across = (3.6 if heavy_fraction else 2.6, 2.8 - plot.width / 2)
    for gap in (11.5, 5.4, 11.5):
        for index in range(int(plot.length / bay_width) if across < plot.width / 2 - 2 else 0):
            if scene.draw_bool(occupancy):
                along = (index + 0.5) * bay_width - plot.length / 2
                site = plot.offset(along, across, 0, 0, scene.choose([-1, 1]) * QUARTER_TURN)
                add_vehicle(scene, site, draw_model(scene, heavy_fraction))
        across += gap

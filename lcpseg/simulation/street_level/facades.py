"""Buildings at street level: walls with openings around a core, and their projections."""

import math
from typing import NamedTuple

import numpy as np

from lcpseg.simulation.shapes import ELLIPSOID, MASONRY, QUARTER_TURN, ROUNDED_BOX, ClassCode, Material, Rect
from lcpseg.simulation.street_level.layout import ShapeBuilder, StreetScene

FOOTING_DEPTH = 6.0  # metres of wall below the floor
BALUSTERS = Material(ClassCode.BUILDING, opacity=9.0)
BAY_WINDOW, IVY = Material(ClassCode.BUILDING, reflectance=0.5), Material(ClassCode.VEGETATION, opacity=6.0)


class FacadeStyle(NamedTuple):
    storeys: int
    storey: float  # height, metres
    bay: float  # metres from one window to the next
    window_width: float  # as a fraction of the bay
    sill: float  # metres above the floor
    lintel: float  # metres below the ceiling
    wall: float  # thickness, which is how far the windows are recessed
    shops: bool


def build_building(scene: StreetScene, plot: Rect, kind: str, storeys: int) -> None:
    """A "house", "tenement", "office" or "hall" whose front is the plot's -across side."""
    uniform = scene.draw_uniform
    style = FacadeStyle(
        storeys=storeys,
        storey={"house": uniform(2.6, 3.1), "hall": uniform(4, 10)}.get(kind, uniform(2.9, 4.2)),
        bay=uniform(4, 9) if kind == "hall" else uniform(1.9, 4.2),
        window_width=uniform(0.5, 0.94) if kind == "office" else uniform(0.28, 0.6),
        sill=uniform(0.2, 1.1) if kind != "hall" else uniform(1, 2.5),
        lintel=uniform(0.3, 0.8),
        wall=scene.draw_log_uniform(0.08, 0.45),
        shops=kind in ("tenement", "office") and scene.draw_bool(0.55),
    )
    floor = float(scene.get_corner_heights(plot)[:2].mean()) + uniform(0.05, 0.3 if style.shops else 1.0)
    builder, height = ShapeBuilder(scene, plot, floor), storeys * style.storey
    _add_interior(builder, style)
    for angle in range(4):
        length, depth = (plot.width, plot.length) if angle % 2 else (plot.length, plot.width)
        face = plot.resize(length, depth, angle * QUARTER_TURN).offset(0, -depth / 2, length, 0)
        wall = ShapeBuilder(scene, face, floor)
        if scene.draw_bool((0.45 if angle else 0.03) + 0.3 * (kind == "hall")):
            wall.add_box(
                (0, style.wall / 2, -FOOTING_DEPTH), (length, style.wall, height + FOOTING_DEPTH), MASONRY
            )
        else:
            _add_facade(wall, style, kind, is_front=angle == 0)
    is_pitched = scene.draw_bool({"house": 0.88, "tenement": 0.6, "hall": 0.4}.get(kind, 0.1))
    _add_roof(builder, height, pitched=is_pitched)
    if kind == "office" and scene.draw_bool(0.25):
        upper = scene.draw_inside(plot.expand(-1), plot.length * 0.6, plot.width * 0.6)
        scene.add_box(upper, floor + height, floor + height + uniform(3, 20), MASONRY)


def _add_interior(builder: ShapeBuilder, style: FacadeStyle) -> None:
    """The interior behind the windows: floors and partitions, or panes of random reflectance."""
    scene, (length, width), height = builder.scene, builder.plot[3:], style.storeys * style.storey
    if scene.draw_bool(0.5):
        panes = Material(ClassCode.BUILDING, reflectance=scene.choose([0.02, 0.15, 0.5, 1.0, 1.0]))
        inset = min(2 * style.wall, 0.8 * min(length, width))
        builder.add_box((0, 0, 0), (length - inset, width - inset, height), panes)
        return
    interior = Material(ClassCode.BUILDING, reflectance=scene.draw_uniform(0.1, 0.8))
    margin = scene.draw_uniform(4, 9)
    builder.add_box((0, 0, 0), (max(length - margin, 0.3), max(width - margin, 0.3), height), interior)
    for level in range(style.storeys + 1):
        builder.add_box((0, 0, level * style.storey - 0.25), (length - 0.1, width - 0.1, 0.25), interior)
    for along in np.arange(style.bay - length / 2, length / 2 - 1, 2 * style.bay).tolist():
        builder.add_box((along, 0, 0), (0.15, width - 1, height), interior)


def _add_facade(wall: ShapeBuilder, style: FacadeStyle, kind: str, is_front: bool) -> None:
    """Bands and piers, with windows left between them. Negative `across` is outside."""
    scene, length, height = wall.scene, wall.plot.length, style.storeys * style.storey
    bay_count = max(round(length / style.bay), 1)
    bay, middle = length / bay_count, style.wall / 2
    pier, relief = bay * (1 - style.window_width), scene.choose([0, 0, 0, scene.draw_uniform(0.05, 0.5)])
    ledge = scene.choose([0, 0, scene.draw_uniform(0.1, 0.35)])
    has_shops = style.shops and (is_front or scene.draw_bool(0.4))
    edges = np.linspace(-length / 2, length / 2, bay_count + 1).tolist()
    door_index = int(scene.rng.integers(bay_count))
    wall.add_box((0, middle, -FOOTING_DEPTH), (length, style.wall + 0.06, FOOTING_DEPTH), MASONRY)
    for level in range(style.storeys):
        floor = level * style.storey
        lintel_bottom = floor + style.storey - style.lintel
        wall.add_box((0, middle, lintel_bottom), (length, style.wall, style.lintel), MASONRY)
        if level:
            wall.add_box((0, middle, floor), (length, style.wall, style.sill), MASONRY)
        if ledge:
            wall.add_box((0, -ledge / 2, floor + style.storey - 0.2), (length, ledge, 0.2), MASONRY)
    for index, along in enumerate(edges):
        width = pier / 2 if index in (0, bay_count) else pier
        along += ((index == 0) - (index == bay_count)) * width / 2
        bottom = style.storey - style.lintel if has_shops and index % 2 and index < bay_count else 0
        size = (width, style.wall + relief, height - bottom)
        wall.add_box((along, middle - relief / 2, bottom), size, MASONRY)
    centres = [edge + bay / 2 for edge in edges[:-1]]
    for index, along in enumerate(centres):
        if index != door_index:
            wall.add_box((along, middle, 0), (bay, style.wall, 0.35 if has_shops else style.sill), MASONRY)
        if is_front and kind != "hall":
            wall.add_box((along, style.wall, 0), (0.1, 0.06, height), MASONRY)  # mullions
    wall.add_box((centres[door_index], style.wall, 0), (bay, 0.05, 2.3), MASONRY)
    if is_front or scene.draw_bool(0.3):
        _add_entrance(wall, centres[door_index], style, kind)
        if kind != "hall":
            _add_projections(wall, centres, style, has_shops)


def _add_entrance(wall: ShapeBuilder, door: float, style: FacadeStyle, kind: str) -> None:
    scene, uniform = wall.scene, wall.scene.draw_uniform
    if not style.shops and scene.draw_bool(0.5):
        width = uniform(1.2, 3.5)
        for step in range(1, 6):
            tread = (width, 0.3 * step + 0.4, 2.17 - 0.17 * step)
            wall.add_box((door, -0.15 * step - 0.2, -2), tread, MASONRY)
    if scene.draw_bool(0.55 if kind == "house" else 0.25):
        along, width = (0, wall.plot.length) if scene.draw_bool(0.4) else (door, uniform(2, 5))
        depth = uniform(1.2, 2.8)
        top = min(style.storey * scene.choose([1, 1, min(style.storeys, 2)]), 7) - 0.2
        size = (width, depth, uniform(0.2, 0.9))
        taper = scene.choose([(1, 1), (0.1, 1), (1, 0.2)])
        wall.add_box((along, -depth / 2, top), size, MASONRY, taper=taper)
        diameter = uniform(0.04, 0.11) * top
        if scene.draw_bool(0.75):
            for column in np.linspace(0.2 - width / 2, width / 2 - 0.2, int(width / 3) + 2).tolist():
                column_base = (along + column, 0.3 - depth, -2)
                wall.add_rod(column_base, (along + column, 0.3 - depth, top), diameter, MASONRY)
        if kind == "house":
            wall.add_box((along, -depth / 2, -2), (width, depth, 2), MASONRY)
            wall.add_box((along, 0.1 - depth, 0), (width, 0.05, 0.9), BALUSTERS)


def _add_projections(wall: ShapeBuilder, centres: list[float], style: FacadeStyle, shops: bool) -> None:
    """Balconies, bay windows, awnings, hanging signs, drainpipes and ivy."""
    scene, uniform, length = wall.scene, wall.scene.draw_uniform, wall.plot.length
    height, bay_stride = style.storeys * style.storey, scene.choose([1, 2, 3])
    if scene.draw_bool(0.4):
        depth, parapet = uniform(0.4, 1.6), scene.choose([BALUSTERS, BALUSTERS, MASONRY])
        runs = (
            [(0.0, length)] if scene.draw_bool(0.3) else [(c, 0.8 * style.bay) for c in centres[::bay_stride]]
        )
        for level in range(1, min(style.storeys, 9), scene.choose([1, 1, 2])):
            for along, width in runs:
                floor = level * style.storey
                wall.add_box((along, -depth / 2, floor - 0.15), (width, depth, 0.15), MASONRY)
                wall.add_box((along, -depth, floor), (width, 0.06, 1), parapet)
                for end in (-0.5, 0.5):
                    wall.add_box((along + end * width, -depth / 2, floor), (0.06, depth, 1), parapet)
    elif scene.draw_bool(0.3):
        depth, first_storey = uniform(1, 2.2), min(scene.choose([0, 1]), style.storeys - 1)
        for along in centres[:: bay_stride + 1]:
            bottom = first_storey * style.storey
            wall.add_box((along, 0, bottom), (style.bay * 0.9, depth, height - bottom), BAY_WINDOW)
            for level in range(first_storey, style.storeys):
                wall.add_box((along, 0, level * style.storey - 0.4), (style.bay, depth + 0.2, 1.3), MASONRY)
    for along in centres if shops else []:
        if scene.draw_bool(0.25):
            awning_bottom = uniform(2.2, 2.6)
            wall.add_box((along, 0, awning_bottom), (style.bay, uniform(1.6, 4), 0.7), MASONRY, taper=(1, 0))
        elif scene.draw_bool(0.15):
            wall.add_box((along, -0.5, uniform(2.8, 4)), (0.15, 0.8, uniform(0.5, 1.8)), MASONRY, ROUNDED_BOX)
    if scene.draw_bool(0.4):
        wall.add_post(length / 2 - 0.2, -0.1, height, 0.11, MASONRY)
    if scene.draw_bool(0.08):
        along = scene.choose(centres)
        for _ in range(25):
            base = (along + uniform(-1.5, 1.5), 0, uniform(-1, 0.6 * min(height, 10)))
            wall.add_box(base, (uniform(1, 2.5), uniform(0.4, 1), uniform(1, 2.5)), IVY, ELLIPSOID)


def _add_roof(builder: ShapeBuilder, eaves: float, pitched: bool) -> None:
    scene, uniform, (length, width) = builder.scene, builder.scene.draw_uniform, builder.plot[3:]
    overhang = uniform(0.1, 1.4) if pitched or scene.draw_bool(0.5) else 0.0
    length, width = length + overhang, width + overhang
    builder.add_box((0, 0, eaves), (length, width, 0.15 if pitched else uniform(0.2, 1)), MASONRY)
    if not pitched:
        return
    roof_height = min(min(length, width) / 2 * math.tan(uniform(0.25, 0.95)), uniform(4, 6))
    hipped_taper = (max(1 - width / length, 0), max(1 - length / width, 0))
    taper = scene.choose([(1, 0), (1, 0), (0, 1), hipped_taper, hipped_taper, (1, 0.6)])
    builder.add_box((0, 0, eaves + 0.15), (length, width, roof_height), MASONRY, taper=taper)
    for _ in range(scene.rng.integers(3)):
        base = (uniform(-0.4, 0.4) * length, uniform(-0.2, 0.2) * width, eaves)
        builder.add_box(
            base, (uniform(0.4, 0.9), uniform(0.5, 1.4), roof_height + uniform(0.2, 1.2)), MASONRY
        )
    if roof_height > 2.5 and taper[0] == 1 and scene.draw_bool(0.5):
        for along in np.arange(2 - length / 2, length / 2 - 1.5, uniform(2.5, 5)).tolist():
            builder.add_box((along, -0.25 * width, eaves), (1.3, 0.35 * width, 1.9), MASONRY)
            dormer_roof = (1.6, 0.38 * width, 0.6)
            builder.add_box((along, -0.25 * width, eaves + 1.9), dormer_roof, MASONRY, taper=(0, 1))

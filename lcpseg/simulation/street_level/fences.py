"""Fences, garden walls and hoardings, built bay by bay. All have class "other"."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from lcpseg.simulation.shapes import ROUNDED_BOX, SOLID, ClassCode, Material, Rect
from lcpseg.simulation.street_level.hedges import resample_path
from lcpseg.simulation.street_level.layout import ShapeBuilder, StreetScene

# The minimum and maximum height of each kind, in metres.
HEIGHT_RANGES = {
    "pickets": (0.7, 1.6),
    "slats": (0.8, 2.0),
    "panels": (1.2, 2.1),
    "plinth_railing": (1.0, 2.0),
    "wall": (0.4, 2.0),
    "stone_wall": (0.5, 1.4),
    "mesh": (0.9, 2.0),
    "stock_wire": (1.0, 1.4),
    "concrete_barrier": (0.7, 1.1),
    "security_mesh": (2.0, 4.0),
    "screened_mesh": (1.8, 3.8),
    "palisade": (1.8, 3.2),
    "hoarding": (2.0, 3.8),
    "corrugated": (1.8, 3.2),
}
GARDEN_KINDS = ("pickets", "pickets", "slats", "panels", "plinth_railing", "wall", "wall", "mesh")
TALL_KINDS = ("security_mesh", "palisade", "corrugated", *["screened_mesh", "hoarding"] * 2)
RURAL_KINDS = ("stock_wire", "stock_wire", "slats", "stone_wall", "mesh", "security_mesh")


class FenceStyle(NamedTuple):
    """Lengths are in metres."""

    kind: str
    height: float
    plinth_height: float
    post_width: float
    post_overshoot: float
    bar_spacing: float
    bar_fill: float  # bar width as a fraction of bar_spacing
    opacity: float  # of mesh, per metre
    has_barbed_wire: bool


def build_fence(scene: StreetScene, path: np.ndarray, kind: str) -> None:
    """A fence of `kind`, a key of HEIGHT_RANGES, along `path` (2, n)."""
    uniform, height = scene.draw_uniform, scene.draw_uniform(*HEIGHT_RANGES[kind])
    allows_plinth = kind in ("pickets", "slats", "palisade")
    has_plinth = kind == "plinth_railing" or (allows_plinth and scene.draw_bool(0.4))
    has_piers = (has_plinth or kind == "wall") and scene.draw_bool(0.6)
    style = FenceStyle(
        kind=kind,
        height=height,
        plinth_height=min(uniform(0.2, 0.9), height / 2) * has_plinth,
        post_width=uniform(0.3, 0.5) if has_piers else uniform(0.05, 0.14),
        post_overshoot=scene.choose([0, uniform(0, 0.4)]),
        bar_spacing=uniform(0.11, 0.2) if kind != "slats" else uniform(0.15, 0.45),
        bar_fill=uniform(0.15, 0.35) if kind == "plinth_railing" else uniform(0.3, 0.85),
        opacity=scene.draw_log_uniform(20, 200) if kind == "screened_mesh" else scene.draw_log_uniform(2, 14),
        has_barbed_wire=kind in TALL_KINDS and scene.draw_bool(0.35),
    )
    posts = resample_path(path, uniform(1.8, 3.3))
    posts += scene.rng.normal(0, scene.choose([0.003, 0.01, 0.05]), posts.shape)
    follows_slope = scene.draw_bool(0.5)
    for start, end in itertools.pairwise(scene.terrain.drape(posts).T):
        (dx, dy, dz), (x, y, z) = (end - start).tolist(), ((start + end) / 2).tolist()
        builder = ShapeBuilder(scene, Rect(x, y, math.atan2(dy, dx), max(math.hypot(dx, dy), 0.1), 0.2), z)
        builder.gradient = float(np.clip(dz / builder.plot.length, -0.15, 0.15)) * follows_slope
        _build_bay(builder, style)
    if kind not in ("stone_wall", "concrete_barrier"):
        bases, tops = (scene.terrain.drape(posts, up) for up in (-0.3, height + style.post_overshoot))
        scene.add_beams(bases, tops, style.post_width, style.post_width, SOLID)


def _build_bay(builder: ShapeBuilder, style: FenceStyle) -> None:
    """The infill between two posts."""
    scene, length, kind, height = builder.scene, builder.plot.length, style.kind, style.height

    def add_band(bottom: float, top: float, thickness: float, material: Material = SOLID) -> None:
        builder.add_box((0, 0, bottom), (length, thickness, top - bottom), material)

    if style.plinth_height:
        add_band(-0.5, style.plinth_height, 0.25)
    if kind in ("pickets", "plinth_railing", "palisade", "corrugated"):
        xy = builder.plot.to_world(np.arange(-length / 2, length / 2, style.bar_spacing), 0.04)
        bottom = np.array([*xy, np.full(xy.shape[1], builder.ground + style.plinth_height + 0.05)])
        top = np.array([*xy, np.full(xy.shape[1], builder.ground + height)])
        bar_width = style.bar_spacing * style.bar_fill
        # A slight tilt defines the heading of the bars.
        bottom[:2] += builder.plot._replace(x=0, y=0).to_world(1e-4, 0)[:, None]
        scene.add_beams(bottom, top, 0.03, bar_width, SOLID)
        for level in (style.plinth_height + 0.15, height - 0.25):
            add_band(level, level + 0.06, 0.05)
    if kind in ("panels", "hoarding", "corrugated"):
        add_band(-0.3 if kind == "hoarding" else 0.04, height + scene.draw_uniform(-0.03, 0.03), 0.04)
    elif kind == "slats":
        for level in np.arange(height, style.plinth_height + 0.15, -style.bar_spacing).tolist():
            add_band(level - min(style.bar_spacing * style.bar_fill, 0.16), level, 0.04)
    elif kind == "wall":
        add_band(-0.6, height, 0.24)
        add_band(height, height + 0.06, 0.24 + style.post_overshoot / 2)
    elif kind == "stone_wall":
        add_band(-0.6, height - 0.15, 0.42)
        for _ in range(16):
            along, across = scene.draw_uniform(-0.5, 0.5) * length, scene.draw_uniform(-0.1, 0.1)
            base = (along, across, scene.draw_uniform(0, height - 0.2))
            builder.add_box(base, (scene.draw_uniform(0.25, 0.6), 0.42, 0.26), SOLID, ROUNDED_BOX)
    elif kind == "concrete_barrier":
        builder.add_box((0, 0, -0.1), (length - 0.1, 0.6, height + 0.1), SOLID, taper=(1, 0.3))
    elif kind == "stock_wire":
        for level in (0.35, 0.65, 0.95):
            add_band(level * height, level * height + 0.012, 0.012)
    elif kind.endswith("mesh"):
        add_band(0.05, height, 0.04, Material(ClassCode.OTHER, style.opacity * scene.draw_uniform(0.7, 1.3)))
        add_band(height - 0.04, height, 0.04)
    if style.has_barbed_wire:
        builder.add_rod((length / 2, 0, height), (length / 2, -0.35, height + 0.45), 0.05, SOLID)
        builder.add_box((0, -0.15, height), (length, 0.3, 0.45), Material(ClassCode.OTHER, 0.5))
    if kind == "hoarding":
        builder.add_rod((length / 2, 0.05, 0.75 * height), (length / 2, 1.3, -0.1), 0.08, SOLID)

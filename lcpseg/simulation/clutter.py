"""Objects of class "other": vehicles, fences, garden walls, poles and stacked goods."""

import math

import numpy as np

from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import SOLID, ClassCode, Material, Rect

DARK_PAINT = Material(ClassCode.OTHER, reflectance=0.18)
MESH = Material(ClassCode.OTHER, opacity=2.5)
# The length as a fraction of the body's, the height in metres, and the roof's fraction of that length.
CABINS = ((0.62, 1.42, 0.5), (0.72, 1.5, 0.6), (0.75, 1.7, 0.7), (0.85, 2.2, 0.85))


def add_vehicle(scene: Scene, site: Rect, lorry_fraction: float = 0.0) -> None:
    """A car, van or lorry centred on `site`."""
    rng, add_box = scene.rng, scene.add_box
    is_lorry = scene.draw_bool(lorry_fraction)
    body = site.resize(*((rng.uniform(7, 15), 2.5) if is_lorry else (rng.uniform(3.7, 5), 1.8)))
    ground_heights = scene.get_corner_heights(body)
    if np.ptp(ground_heights) > 1.0:
        return
    ground, pitch = ground_heights.mean(), math.atan2(ground_heights[1] - ground_heights[0], body.length)
    paint = DARK_PAINT if scene.draw_bool(0.25) else SOLID
    if is_lorry:
        cargo = body.offset(-1.1, 0, body.length - 2.2, 2.5)
        add_box(cargo, ground + 1, ground + rng.uniform(3, 4), SOLID, pitch=pitch)
        add_box(body.offset(body.length / 2 - 1, 0, 2, 2.4), ground + 0.5, ground + 2.9, paint, (0.8, 0.9))
        return
    add_box(body, ground + 0.25, ground + 0.92, paint, (0.94, 0.95), pitch)
    cabin_length, height, roof_fraction = scene.choose(CABINS)
    cabin = body.offset(-0.35, 0, cabin_length * body.length, 1.7)
    add_box(cabin, ground + 0.9, ground + height, paint, (roof_fraction, 0.75), pitch)


def add_fence(scene: Scene, path: np.ndarray) -> None:
    """A mesh fence, a board fence or a garden wall along `path`, shape (2, n)."""
    width, material = scene.choose([(0.05, MESH), (0.06, SOLID), (0.3, SOLID)])
    height = scene.rng.uniform(0.7, 2.1)
    line = scene.terrain.drape(path, height / 2)
    scene.add_polyline(line, width, height, material)


def add_poles(scene: Scene, xy: np.ndarray, height: float, arm_heading: float) -> np.ndarray:
    """Poles at `xy` (2, n), each with a lamp or cross-arm. Returns their tops, shape (3, n)."""
    tops = scene.terrain.drape(xy, height)
    arm = np.array([[math.cos(arm_heading)], [math.sin(arm_heading)], [0]])
    scene.add_beams(scene.terrain.drape(xy), tops, 0.2, 0.2, SOLID)
    scene.add_beams(tops - 0.4 * arm, tops + 0.9 * arm, 0.2, 0.12, SOLID)
    return tops


def add_goods(scene: Scene, plot: Rect) -> None:
    """Bins, pallets or garden furniture, lower than any shed."""
    ground = float(scene.get_corner_heights(plot).mean())
    scene.add_box(plot, ground, ground + scene.draw_log_uniform(0.5, 1.8), SOLID)

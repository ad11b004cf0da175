"""Transmission lines on lattice pylons, and distribution lines on poles with service drops."""

import itertools
import math

import numpy as np

from lcpseg.simulation import clutter
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import QUARTER_TURN, ClassCode, Material, Rect
from lcpseg.simulation.terrain import LandUse, Terrain

STEEL = Material(ClassCode.TOWER, reflectance=2.0)
CONDUCTOR = Material(ClassCode.WIRE, reflectance=3.0)
MAX_DROP_LENGTH = 28.0  # metres
MIN_GROUND_CLEARANCE = 3.5  # metres; a span that would hang lower is left out
# The phases on one side of a pylon, as (fraction of the longest arm, fraction of the height).
PHASE_LAYOUTS = (
    ((0.7, 0.6), (1.0, 0.75), (0.65, 0.9)),
    ((0.55, 0.68), (1.0, 0.68), (0.75, 0.86)),
    ((0.35, 0.82), (0.68, 0.82), (1.0, 0.82)),
    ((0.5, 0.58), (1.0, 0.58), (0.5, 0.73), (0.95, 0.73), (0.45, 0.88), (0.85, 0.88)),
    ((1.0, 0.75), (0.3, 0.88)),
)
# The sub-conductors of one phase, as (lateral, vertical) offsets in metres.
BUNDLES = (
    ((-0.2, 0.0), (0.2, 0.0)),
    ((0.0, 0.0), (0.0, -0.4)),
    ((-0.2, 0.0), (0.2, 0.0), (0.0, -0.35)),
    ((-0.2, 0.0), (0.2, 0.0), (-0.2, -0.4), (0.2, -0.4)),
    ((-0.2, 0.0), (0.2, 0.0), (-0.2, -0.4), (0.2, -0.4)),
)


def add_wires(scene: Scene, supports: np.ndarray, sag: float, thickness: float) -> None:
    """Hang a catenary between each pair of neighbouring `supports`, shape (3, n)."""
    for start, end in itertools.pairwise(supports.T):
        t = np.linspace(0, 1, 8 + int(np.linalg.norm(end - start) / 4))
        wire = start[:, None] + (end - start)[:, None] * t
        wire[2] -= sag * (np.cosh(0.2) - np.cosh(0.4 * t - 0.2)) / (np.cosh(0.2) - 1)
        if (wire[2] - scene.terrain.get_height(wire[:2])).min() > MIN_GROUND_CLEARANCE:
            scene.add_polyline(wire, thickness, thickness, CONDUCTOR)


def build_power_line(scene: Scene, route: Rect, height: float) -> None:
    """Pylons along `route`, one of them at its centre, in a corridor kept free of trees."""
    rng, terrain = scene.rng, scene.terrain
    span, arm_length = height * rng.uniform(5, 8), height * rng.uniform(0.14, 0.24)
    _clear_corridor(terrain, route, 2 * arm_length, arm_length + 3)
    levels = height * np.array(scene.choose([[0.82], [0.68, 0.85], [0.6, 0.74, 0.88]]))
    lengths = [(arm_length * (1 - 0.2 * (tier % 2)), z) for tier, z in enumerate(levels)]
    arms = [(side * length, z) for length, z in lengths for side in (-1, 1)]
    span_count = int(route.length / 2 / span) + 1
    stations = np.arange(-span_count, span_count + 1) * span
    ground = terrain.get_height(route.to_world(stations, 0))
    for along, base_z in zip(stations, ground, strict=True):
        _build_pylon(scene, route.offset(along, 0, height / 5.5, height / 5.5), base_z, height, arms)
    sag, thickness = height * rng.uniform(0.1, 0.25), rng.uniform(0.04, 0.1)
    for offset, z in [(0.0, height + 1), *arms]:
        add_wires(scene, np.array([*route.to_world(stations, offset), ground + z - 1]), sag, thickness)


def build_transmission_line(scene: Scene, route: Rect, height: float, cleared: bool) -> None:
    """A line of one to four circuits with bundled conductors. `cleared` removes the trees under it."""
    rng, terrain = scene.rng, scene.terrain
    span, arm_length = height * rng.uniform(5, 8), height * rng.uniform(0.16, 0.32)
    if cleared:
        _clear_corridor(terrain, route, 3 * arm_length + 15, arm_length + rng.uniform(2, 15))
    layout = scene.choose(PHASE_LAYOUTS)
    arms = [(side * arm_length * offset, height * z) for offset, z in layout for side in (-1, 1)]
    span_count = int(route.length / 3 / span) + 1
    stations = (np.arange(-span_count, span_count + 1) + scene.choose([0, rng.uniform(-0.5, 0.5)])) * span
    ground = terrain.get_height(route.to_world(stations, 0))
    for along, base_z in zip(stations, ground, strict=True):
        base = route.offset(along, 0, height / 5.5, height / 5.5)
        _build_pylon(scene, base, base_z, height, arms)
        terrain.reserve(base, LandUse.CLEARED)
    sag, thickness = height * rng.uniform(0.1, 0.27), scene.draw_log_uniform(0.025, 0.08)
    bundle = scene.choose(BUNDLES)
    for offset, z in [(offset + dy, z - 1 + dz) for offset, z in arms for dy, dz in bundle]:
        add_wires(scene, np.array([*route.to_world(stations, offset), ground + z]), sag, thickness)
    for offset in scene.choose([(0.0,), (-0.4 * arm_length, 0.4 * arm_length)]):  # earth wires
        add_wires(scene, np.array([*route.to_world(stations, offset), ground + height]), 0.7 * sag, 0.025)


def _clear_corridor(terrain: Terrain, route: Rect, margin: float, half_width: float) -> None:
    window, _, across = terrain.get_window(route, margin)
    terrain.use[window][(abs(across) < half_width) & (terrain.use[window] == LandUse.FREE)] = LandUse.CLEARED


def _build_pylon(
    scene: Scene, base: Rect, base_z: float, height: float, arms: list[tuple[float, float]]
) -> None:
    def get_ring(z: float) -> np.ndarray:
        width = base.width * (0.1 + 0.9 * (1 - z / height) ** 1.6)
        return np.vstack([base.resize(width, width).get_corners(), np.full(4, base_z + z)])

    def add_struts(start: np.ndarray, end: np.ndarray, thickness: float = 0.09) -> None:
        scene.add_beams(start, end, thickness, thickness, STEEL)

    for lower, upper in itertools.pairwise(map(get_ring, height * np.linspace(0, 1, 10) ** 0.8)):
        add_struts(lower, upper, 0.18)
        add_struts(upper, np.roll(upper, 1, axis=1))
        for corner_shift in (-1, 1):
            add_struts(lower, np.roll(upper, corner_shift, axis=1))
    for offset, z in arms:
        tip = np.array([*base.to_world(0, offset), base_z + z])[:, None]
        add_struts(np.hstack([get_ring(z), get_ring(z + 0.05 * height), tip - [[0], [0], [1]]]), tip)


def build_distribution_line(scene: Scene, road: Rect) -> None:
    """Poles 6 to 12 m high along `road`. Service drops connect only the houses that are already built."""
    rng, terrain = scene.rng, scene.terrain
    span, height = rng.uniform(25, 55), rng.uniform(6, 12)
    stations = np.arange(-road.length / 2 - span, road.length / 2 + span, span)
    stations += rng.normal(0, 0.08 * span, len(stations))
    across = scene.choose([-1, 1]) * (road.width / 2 + rng.uniform(0.3, 2))
    xy = road.to_world(stations, across)
    xy = xy[:, (abs(xy - terrain.size / 2) < terrain.size / 2 + 1.5 * span).all(axis=0)]
    tops = clutter.add_poles(scene, xy, height, road.heading + QUARTER_TURN)
    lateral = np.array([[-math.sin(road.heading)], [math.cos(road.heading)], [0]])
    vertical = np.array([[0], [0], [1]])
    sag, thickness = rng.uniform(0.3, 1.1), scene.draw_log_uniform(0.015, 0.05)
    for offset in scene.choose([(0.0,), (-0.4, 0.6), (-0.9, 0.2, 0.9), (-1.0, -0.35, 0.35, 1.0)]):
        add_wires(scene, tops + offset * lateral, sag, thickness)
    for level in range(rng.integers(4)):  # neutral and telecom cables
        add_wires(scene, tops - (1.2 + 0.7 * level) * vertical, sag, scene.draw_log_uniform(0.02, 0.07))
    for top in tops.T:
        _add_service_drops(scene, top - [0, 0, 1])


def _add_service_drops(scene: Scene, start: np.ndarray) -> None:
    rng, terrain = scene.rng, scene.terrain
    for heading in rng.uniform(0, math.tau, 4):
        path = Rect(start[0], start[1], heading, 0, 0).to_world(np.arange(3, MAX_DROP_LENGTH), 0)
        built_indices = np.flatnonzero(terrain.get_use(path) == LandUse.BUILT)
        if len(built_indices):
            end = terrain.drape(path[:, built_indices[0]], rng.uniform(3.8, 5.2))
            add_wires(scene, np.array([start, end]).T, 0.25, scene.draw_log_uniform(0.015, 0.04))

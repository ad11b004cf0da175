"""Quays and breakwaters, which are ground, and jetties and boats, which are class "other"."""

import itertools
import math

import numpy as np

from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import QUARTER_TURN, SOLID, Rect
from lcpseg.simulation.terrain import Cover, LandUse

# The centre and length of each section as fractions of the boat's length, and its relative width.
HULL_SECTIONS = ((-0.18, 0.64, 1), (0.22, 0.18, 0.8), (0.36, 0.12, 0.5), (0.46, 0.08, 0.2))


def build_quays(scene: Scene, shore: Rect, inland: np.ndarray) -> None:
    """Shape a quay along `shore`, whose +across side is land, with moles. The sea level is 0."""
    rng, land = scene.rng, scene.terrain
    height, apron = rng.uniform(1, 4), rng.uniform(8, 45)
    inland_height = land.height.clip(0) * ((inland - apron) / 40).clip(0, 1)
    land.height = np.where(inland > 0, height + inland_height, -5.0)
    is_paved = (inland > 0) & (inland < apron)
    for _ in range(rng.integers(1, 3 + int(land.size / 150))):
        length = land.size * rng.uniform(0.1, 0.35)
        station, width = rng.uniform(-0.5, 0.5) * land.size, scene.draw_log_uniform(4, 35)
        mole = shore.offset(station, -length / 2 + 2, length, width, math.pi / 2)
        along, across = land.compute_offsets(mole)
        outside_distance = np.maximum(abs(along) - mole.length / 2, abs(across) - mole.width / 2).clip(0)
        gradient = scene.choose([0.6, 20, 20])
        roughness = (gradient < 1) * 0.35 * land.draw_noise(2) * outside_distance.clip(0, 1)
        surface = height - gradient * outside_distance + roughness
        is_paved |= surface > land.height
        land.height = np.maximum(land.height, surface)
    land.use[is_paved], land.cover[is_paved] = LandUse.PAVED, scene.choose([Cover.CONCRETE, Cover.ASPHALT])


def build_jetties(scene: Scene, shore: Rect) -> None:
    rng, land = scene.rng, scene.terrain
    for along in np.arange(-0.6 * land.size, 0.6 * land.size, rng.uniform(28, 70)):
        length = rng.uniform(15, 70)
        jetty = shore.offset(along, -length / 2, length, rng.uniform(1.5, 3.5), QUARTER_TURN)
        if scene.draw_bool(0.4) or land.get_use(jetty.to_world(0, 0)) != LandUse.WATER:
            continue
        level = rng.uniform(0.5, 1.8)
        scene.add_box(jetty, level - 0.3, level, SOLID)
        occupancy, boat_length = rng.uniform(0.2, 0.9), rng.uniform(6, 12)
        berths = np.arange(-length / 2, length / 2 - 3, 0.45 * boat_length)
        for berth, side in itertools.product(berths, (-1, 1)):
            if scene.draw_bool(occupancy):
                across, size = side * (jetty.width + boat_length + 1) / 2, boat_length * rng.uniform(0.7, 1)
                build_boat(scene, jetty.offset(berth, across, size, 0, side * QUARTER_TURN))


def build_boat(scene: Scene, berth: Rect) -> None:
    """A boat of `berth.length` at sea level 0, unless part of it would be on land."""
    rng, land, length = scene.rng, scene.terrain, berth.length
    plot = berth._replace(width=min(0.33 * length, 2 + 0.14 * length))
    if (land.get_use(plot.get_corners()) != LandUse.WATER).any():
        return
    freeboard = 0.4 + length * rng.uniform(0.03, 0.07)
    for along, length_fraction, width_fraction in HULL_SECTIONS:
        section = plot.offset(along * length, 0, length_fraction * length, width_fraction * plot.width)
        scene.add_box(section, -1, freeboard, SOLID)
    cabin_offset = rng.uniform(-0.25, 0.05) * length
    cabin = plot.offset(cabin_offset, 0, rng.uniform(0.2, 0.45) * length, 0.7 * plot.width)
    scene.add_box(cabin, freeboard, freeboard + length * rng.uniform(0.04, 0.15), SOLID, (0.75, 0.85))
    if length < 16 and scene.draw_bool(0.4):
        scene.add_box(plot.offset(0.1 * length, 0, 0.18, 0.18), freeboard, 1.2 * length, SOLID)

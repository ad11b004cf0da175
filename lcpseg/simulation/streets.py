"""Streets, with their earthworks, bridges, parked cars and lamps."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lcpseg.simulation import clutter
from lcpseg.simulation.powerlines import add_wires
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import DECK, QUARTER_TURN, ClassCode, Material, Rect
from lcpseg.simulation.terrain import LandUse

STATION_SPACING = 2.0  # metres between the heights of a profile
MAX_GRADE = 0.3
PAVEMENT = 1.5  # metres on each side
KERB_HEIGHT = 0.12
MAX_BRIDGE_LENGTH = 100.0  # a longer gap means that the street runs along a river, not over it


class Street(NamedTuple):
    plot: Rect
    profile: np.ndarray  # heights at even steps from end to end


def fit_street(scene: Scene, plot: Rect, embankment: float = 0.0) -> Street:
    """A street on `plot` whose profile is the smoothed terrain plus `embankment` metres."""
    along = np.linspace(-0.5, 0.5, int(plot.length / STATION_SPACING) + 2) * plot.length
    return Street(plot, smooth_profile(scene.terrain.get_height(plot.to_world(along, 0))) + embankment)


def smooth_profile(heights: np.ndarray) -> np.ndarray:
    return np.convolve(np.pad(heights, 7, "edge"), np.full(15, 1 / 15), "valid")


def draw_grid(scene: Scene, heading: float, spacing: float, width: float) -> list[Street]:
    """Two roughly perpendicular sets of streets, excluding those steeper than MAX_GRADE."""
    rng, size = scene.rng, scene.terrain.size
    streets = []
    for angle, gap in ((0.0, spacing), (QUARTER_TURN, spacing * rng.uniform(1.1, 2))):
        middle = Rect(size / 2, size / 2, heading + angle, 0, 0)
        for across in np.arange(-0.7 * size + rng.uniform(0, min(gap, size)), 0.7 * size, gap):
            skew = rng.normal(0, min(0.12, 0.25 * gap / size))
            plot = middle.offset(0, across, 1.5 * size, width * rng.uniform(0.8, 1.3), skew)
            street = fit_street(scene, plot)
            if np.quantile(abs(np.diff(street.profile)), 0.8) < MAX_GRADE * STATION_SPACING:
                streets.append(street)
    return streets


def pave_streets(scene: Scene, streets: Iterable[Street]) -> None:
    for plot, profile in streets:
        scene.terrain.grade(plot.expand(PAVEMENT), profile + KERB_HEIGHT, scene.rng.uniform(0.5, 1.0), 16)
        scene.terrain.grade(plot, profile, 10, 0.5)
        scene.terrain.reserve(plot.expand(PAVEMENT), LandUse.PAVED, max_use=LandUse.PAVED)


def bridge_gaps(scene: Scene, street: Street) -> None:
    """Lay a deck with parapets wherever the ground has been cut from under a street."""
    plot, profile = street
    along = np.linspace(-0.5, 0.5, len(profile)) * plot.length
    centre = plot.to_world(along, 0)
    gap = profile - scene.terrain.get_height(centre)
    is_elevated = np.maximum(gap[:-1], gap[1:]) > 0.5
    # Where streets cross on a hillside their levels differ slightly, which needs no bridge.
    runs = np.cumsum(~is_elevated)
    is_deep = (gap[:-1] > 3) | (scene.terrain.get_use(centre[:, :-1]) == LandUse.WATER)
    is_short = np.bincount(runs)[runs] * STATION_SPACING < MAX_BRIDGE_LENGTH
    spans = np.flatnonzero(is_elevated & is_short & np.isin(runs, runs[is_elevated & is_deep]))
    edge, parapet = plot.width / 2 + PAVEMENT, Material(ClassCode.BRIDGE, scene.choose([2.0, math.inf]))
    for across, height_offset, width in ((0, -0.4, 2 * edge), (-edge, 0.5, 0.2), (edge, 0.5, 0.2)):
        line = np.array([*plot.to_world(along, across), profile + height_offset])
        scene.add_beams(line[:, spans], line[:, spans + 1], width, 1.0, parapet if across else DECK)


def add_furniture(scene: Scene, street: Street, occupancy: float) -> None:
    """Parked cars, and lamps or poles with wires."""
    rng, plot, terrain = scene.rng, street.plot, scene.terrain
    bays = np.arange(-plot.length / 2, plot.length / 2, 5.8)
    for side in (-1, 1):
        across = side * (plot.width / 2 - 1)
        xy = plot.to_world(bays, across)
        usable = (abs(xy - terrain.size / 2) < terrain.size / 2).all(axis=0)
        usable &= terrain.get_use(xy) == LandUse.PAVED
        for along in bays[usable & (rng.random(len(bays)) < occupancy)]:
            clutter.add_vehicle(scene, plot.offset(along + rng.normal(0, 0.3), across, 0, 0), 0.02)
    if scene.draw_bool(0.6):
        stations = np.arange(-plot.length / 2, plot.length / 2, rng.uniform(25, 45))
        xy = plot.to_world(stations, plot.width / 2 + 0.6)
        is_dry = terrain.get_use(xy) != LandUse.WATER
        tops = clutter.add_poles(scene, xy[:, is_dry], rng.uniform(5, 10), plot.heading - QUARTER_TURN)
        if scene.draw_bool(0.3):
            add_wires(scene, tops, rng.uniform(0.3, 1), scene.draw_log_uniform(0.02, 0.06))


def fill_car_park(scene: Scene, plot: Rect, lorry_fraction: float) -> None:
    occupancy = scene.rng.uniform(0.2, 0.9)
    bay_width, row_gap = (4.0, 20.0) if lorry_fraction else (2.6, 8.0)
    for across in np.arange((row_gap - plot.width) / 2, plot.width / 2 - 2, row_gap):
        for along in np.arange(2 - plot.length / 2, plot.length / 2 - 1, bay_width):
            if scene.draw_bool(occupancy):
                clutter.add_vehicle(scene, plot.offset(along, across, 0, 0, QUARTER_TURN), lorry_fraction)

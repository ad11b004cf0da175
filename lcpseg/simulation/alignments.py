"""Curved roads and railways that run on embankments, through cuttings and over decks on piers."""

import copy
import itertools
import math
from typing import NamedTuple

import numpy as np

from lcpseg.simulation import clutter
from lcpseg.simulation.powerlines import CONDUCTOR
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import DECK, QUARTER_TURN, SOLID, ClassCode, Material, Rect
from lcpseg.simulation.terrain import Cover, LandUse, Terrain

STATION_SPACING = 3.0  # metres
BUILDABLE_CLEARANCE = 24.0  # metres under a deck above which houses and trees may stand


class Alignment(NamedTuple):
    axis: Rect  # its width is the formation's
    stations: np.ndarray  # (n,) metres along `axis`
    offsets: np.ndarray  # (n,) metres across `axis`
    profile: np.ndarray  # (n,) heights of the running surface
    is_railway: bool

    def compute_line(self, across: float = 0.0, above: float = 0.0) -> np.ndarray:
        """Points (3, n) at a constant offset from the centre line."""
        angle = np.arctan(np.gradient(self.offsets, self.stations))
        xy = self.axis.to_world(self.stations - across * np.sin(angle), self.offsets + across * np.cos(angle))
        return np.array([*xy, self.profile + above])

    def get_ground_heights(self, terrain: Terrain) -> np.ndarray:
        return terrain.get_height(self.compute_line()[:2])

    def fit_trend(self, terrain: Terrain, degree: int) -> np.ndarray:
        """A polynomial of `degree` fitted to the ground heights, evaluated at the stations."""
        return np.polyval(np.polyfit(self.stations, self.get_ground_heights(terrain), degree), self.stations)


def draw_alignment(scene: Scene, axis: Rect, is_railway: bool) -> Alignment:
    """A straight or curved alignment along `axis`, with its profile at height 0."""
    station_count = int(axis.length / STATION_SPACING) + 7
    stations = (np.arange(station_count) - station_count // 2) * STATION_SPACING
    radius = max(scene.terrain.size, 150) * scene.draw_log_uniform(1.2, 6)
    offsets = scene.choose([-1, 0, 1]) * stations**2 / (2 * radius)
    return Alignment(axis, stations, offsets, np.zeros(station_count), is_railway)


def build_alignment(scene: Scene, alignment: Alignment, on_deck: np.ndarray, bank: float) -> None:
    """Build a deck at the stations `on_deck`, and earthworks with side gradient `bank` at the others."""
    terrain, stations = scene.terrain, alignment.stations
    along, across = terrain.compute_offsets(alignment.axis)
    arc_length_factor = np.hypot(1, np.gradient(alignment.offsets, stations))
    across = (across - np.interp(along, stations, alignment.offsets)) / np.interp(
        along, stations, arc_length_factor
    )
    outside_distance = (abs(across) - alignment.axis.width / 2).clip(0)
    level = np.interp(along, stations, alignment.profile)
    abutment_distance = np.where(on_deck, np.inf, abs(stations[:, None] - stations)).min(axis=1).clip(max=1e4)
    span_distance = np.interp(along, stations, abutment_distance)
    side_drop = bank * outside_distance + 0.004 * outside_distance**2
    abutment_drop = scene.choose([0.7, 1.5, 10, 10]) * span_distance
    height = terrain.height.clip(level - np.hypot(side_drop, abutment_drop), level + side_drop)
    is_dry = terrain.use != LandUse.WATER
    is_reshaped = is_dry & (abs(height - terrain.height) > 1.5) & (terrain.use == LandUse.FREE)
    terrain.height[is_dry] = height[is_dry]
    if scene.draw_bool(0.6):
        terrain.use[is_reshaped] = LandUse.CLEARED
    is_near = is_dry & (outside_distance < 2) & (level - terrain.height < BUILDABLE_CLEARANCE)
    terrain.use[is_near] = np.maximum(terrain.use[is_near], LandUse.CLEARED)
    formation = is_dry & (outside_distance == 0) & (level - terrain.height < 1)
    terrain.use[formation] = LandUse.PAVED
    terrain.cover[formation] = Cover.SOIL if alignment.is_railway else Cover.DEFAULT

    _build_deck(scene, alignment, on_deck)
    # Objects on the alignment are placed on a terrain copy that has the height of the running surface.
    surface = copy.copy(scene)
    surface.terrain = copy.copy(terrain)
    surface.terrain.height = level
    (_add_railway_equipment if alignment.is_railway else _add_road_traffic)(surface, alignment)


def _add_segments(
    scene: Scene, line: np.ndarray, selected: np.ndarray, width: float, height: float, material: Material
) -> None:
    """Boxes along the `selected` segments of `line` (3, n). They overlap so that curves have no gaps."""
    start, end = line[:, :-1][:, selected], line[:, 1:][:, selected]
    overlap = 0.004 * width * (end - start)
    scene.add_beams(start - overlap, end + overlap, width, height, material)


def _build_deck(scene: Scene, alignment: Alignment, on_deck: np.ndarray) -> None:
    rng, width = scene.rng, alignment.axis.width
    segments = on_deck[:-1] | on_deck[1:]
    gap = rng.uniform(0.8, 4) if width > 18 and scene.draw_bool(0.5) else 0.0
    decks = [(side * (width + gap) / 4, (width - gap) / 2) for side in (-1, 1)] if gap else [(0.0, width)]
    depth, parapet_height = rng.uniform(0.5, 2.2), scene.choose([0.8, 1.0, 1.2, rng.uniform(0.3, 3)])
    parapet = Material(ClassCode.BRIDGE, scene.choose([1.5, 5.0, math.inf]))
    centre = alignment.compute_line()
    ground = scene.terrain.get_height(centre[:2])
    pier_indices = np.flatnonzero(on_deck & (centre[2] - ground > 4))[3 :: int(rng.integers(6, 18))]
    pier_length, pier_fraction = rng.uniform(1.2, 3.5), rng.uniform(0.3, 1.05)
    for across, deck_width in decks:
        line = alignment.compute_line(across, -depth / 2)
        _add_segments(scene, line, segments, deck_width, depth, DECK)
        for side in (-1, 1):
            edge = alignment.compute_line(across + side * (deck_width / 2 - 0.15), parapet_height / 2)
            _add_segments(scene, edge, segments, 0.3, parapet_height, parapet)
        for index in pier_indices:
            x, y, z = line[:, index]
            pier = Rect(x, y, alignment.axis.heading, pier_length, deck_width * pier_fraction)
            scene.add_box(pier, ground[index] - 8, z, DECK)
    if scene.draw_bool(0.6):  # guard rails on the approaches
        for side in (-1, 1):
            rail = alignment.compute_line(side * (width / 2 - 0.3), 0.6)
            _add_segments(scene, rail, ~segments, 0.15, 0.3, SOLID)


def _add_road_traffic(scene: Scene, alignment: Alignment) -> None:
    rng, width, size = scene.rng, alignment.axis.width, scene.terrain.size
    occupancy = scene.draw_log_uniform(0.03, 0.4)
    lanes = np.arange(3.8, width / 2 - 1.5, 3.6) if width > 18 else np.arange(1.7, width / 2 - 1, 3.5)
    for across in (*lanes, *-lanes):
        line = alignment.compute_line(across)
        for index in range(int(rng.integers(5)), line.shape[1] - 1, 5):
            x, y = line[:2, index]
            if scene.draw_bool(occupancy) and 0 < x < size and 0 < y < size:
                dx, dy = line[:2, index + 1] - line[:2, index]
                clutter.add_vehicle(scene, Rect(x, y, math.atan2(dy, dx), 0, 0), 0.2)
    if scene.draw_bool(0.4):
        origins = alignment.compute_line(width / 2 - 0.4)[:2, :: int(rng.integers(9, 16))]
        clutter.add_poles(scene, origins, rng.uniform(7, 12), alignment.axis.heading - QUARTER_TURN)


def _add_railway_equipment(scene: Scene, alignment: Alignment) -> None:
    """Overhead lines with their masts, and sometimes a train."""
    rng, width = scene.rng, alignment.axis.width
    track_count = max(int(width / 4.5), 1)
    tracks = (np.arange(track_count) - (track_count - 1) / 2) * 4.2
    segment_index = np.arange(len(alignment.stations) - 1)
    if scene.draw_bool(0.6):
        masts = alignment.compute_line(width / 2 - 0.4)[:2, ::17]
        clutter.add_poles(scene, masts, 7.5, alignment.axis.heading - QUARTER_TURN)
        for across, above in itertools.product(tracks, (5.5, 6.6)):
            wire = alignment.compute_line(across, above)
            _add_segments(scene, wire, segment_index >= 0, 0.025, 0.025, CONDUCTOR)
    if scene.draw_bool(0.2):
        first_segment = rng.integers(len(segment_index))
        train = (segment_index >= first_segment) & (segment_index < first_segment + rng.integers(8, 50))
        _add_segments(scene, alignment.compute_line(rng.choice(tracks), 2.3), train, 2.9, 3.2, SOLID)

"""A street scene: its roads, their terrain, and the local coordinate frame of each object."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import BOX, QUARTER_TURN, ClassCode, Material, Rect
from lcpseg.simulation.terrain import LandUse, raise_hills

SIZE = 100.0  # metres along a side of the scene
Offset = tuple[float, float, float]  # metres along, across and up


class Road(NamedTuple):
    """An arc. Coordinates are metres along it from `middle` and across it to the left."""

    middle: Rect
    curvature: float  # per metre; never zero
    half_width: float  # of the carriageway
    pavement: float  # width on each side

    def to_world(self, along: float | np.ndarray, across: float | np.ndarray) -> np.ndarray:
        angle, radius = along * self.curvature, 1 / self.curvature - across
        return self.middle.to_world(radius * np.sin(angle), 1 / self.curvature - radius * np.cos(angle))

    def get_lot(
        self, along: float, side: int, from_kerb: float, length: float = 0.7, depth: float = 0.7
    ) -> Rect:
        """A plot on the left (1) or right (-1), centred `from_kerb` out, whose -across faces the road."""
        x, y = self.to_world(along, side * (self.half_width + from_kerb)).tolist()
        return Rect(x, y, self.middle.heading + along * self.curvature + (side < 0) * math.pi, length, depth)

    def get_path(
        self, side: int, from_kerb: float, start: float, end: float, step: float = 2.0
    ) -> np.ndarray:
        """A path (2, n) parallel to the road, `from_kerb` metres outside it."""
        along = np.linspace(start, end, max(round((end - start) / step), 1) + 1)
        return self.to_world(along, side * (self.half_width + from_kerb))

    def get_offset(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        pivot = self.middle.to_world(0, 1 / self.curvature)
        return 1 / self.curvature - np.sign(self.curvature) * np.hypot(x - pivot[0], y - pivot[1])


class GrassLayer(NamedTuple):
    """Grass and crops, as grids on the terrain's cells."""

    top: np.ndarray  # z of the upper surface
    height: np.ndarray  # metres above the ground
    opacity: np.ndarray  # interceptions per metre of path


class StreetScene(Scene):
    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__(rng, SIZE)
        self.roads: list[Road] = []  # the scanner travels along the first
        self.lane = 0.0  # metres across that road
        self.moving: list[Rect] = []  # moving vehicles
        self.eaves: list[Offset] = []  # where a service drop may end
        self.grass: GrassLayer | None = None
        self.leaf_on = self.draw_bool(0.7)

    def draw_uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def iter_sides(self) -> Iterator[tuple[Road, int]]:
        return ((road, side) for road in self.roads for side in (-1, 1))

    def draw_stations(self, spacing: float) -> list[float]:
        """Evenly spaced distances along a road."""
        return np.arange(self.draw_uniform(0, spacing) - SIZE / 2, SIZE / 2, spacing).tolist()

    def draw_segments(self, shortest: float, longest: float) -> Iterator[tuple[float, float]]:
        """The start and end of random consecutive segments that cover a road."""
        start = -SIZE / 2 - self.draw_uniform(0, shortest)
        while start < SIZE / 2:
            end = start + self.draw_log_uniform(shortest, longest)
            yield start, end
            start = end

    def compute_kerb_distance(self) -> np.ndarray:
        """A grid of metres outside the nearest carriageway; negative inside it."""
        x, y = self.terrain.axis[:, None], self.terrain.axis[None, :]
        return np.min([abs(road.get_offset(x, y)) - road.half_width for road in self.roads], axis=0)

    def split_free_runs(self, path: np.ndarray, min_count: int) -> list[np.ndarray]:
        """The runs of at least `min_count` vertices of `path` (2, n) on unpaved, unbuilt ground."""
        free_indices = np.flatnonzero(self.terrain.get_use(path) <= LandUse.CLEARED)
        runs = np.split(free_indices, np.flatnonzero(np.diff(free_indices) > 1) + 1)
        return [path[:, run] for run in runs if len(run) >= min_count]

    def reserve_site(self, plot: Rect, max_use: LandUse = LandUse.PAVED) -> "ShapeBuilder | None":
        """Reserve `plot` and return a builder for it, or None if a cell's use exceeds `max_use`."""
        return ShapeBuilder(self, plot) if self.terrain.reserve(plot, LandUse.BUILT, max_use) else None


class ShapeBuilder:
    """Builds one object from offsets to a plot's centre, with heights measured from the ground there."""

    def __init__(self, scene: StreetScene, plot: Rect, ground: float | None = None) -> None:
        self.scene, self.plot = scene, plot
        self.ground = float(scene.terrain.get_height(np.array(plot[:2]))) if ground is None else ground
        self.gradient = 0.0  # along the plot; vehicles tilt with it
        self._cos, self._sin = math.cos(plot.heading), math.sin(plot.heading)

    def to_world(self, along: float, across: float, up: float) -> Offset:
        x, y = along * self._cos - across * self._sin, along * self._sin + across * self._cos
        return self.plot.x + x, self.plot.y + y, self.ground + up + along * self.gradient

    def add_box(
        self,
        base: Offset,
        size: Offset,
        material: Material,
        form: int = BOX,
        taper: tuple[float, float] = (1, 1),
    ) -> None:
        """`base` is the centre of the bottom face."""
        x, y, z = self.to_world(*base)
        plot = Rect(x, y, self.plot.heading, size[0], size[1])
        self.scene.add_box(plot, z, z + size[2], material, taper, self.gradient, form)

    def add_rod(self, start: Offset, end: Offset, diameter: float, material: Material) -> None:
        self.scene.add_rod(self.to_world(*start), self.to_world(*end), diameter, material)

    def add_post(
        self, along: float, across: float, height: float, diameter: float, material: Material
    ) -> None:
        self.add_rod((along, across, -0.3), (along, across, height), diameter, material)


def build_roads(
    scene: StreetScene, half_width: float, pavement: float, relief: float, junction_probability: float
) -> None:
    """Shape the terrain for a road and an optional side road. `relief` is the height of banks, in metres."""
    rng, terrain = scene.rng, scene.terrain
    curvature = scene.choose([-1, 1]) * (
        scene.draw_log_uniform(0.002, 0.012) if scene.draw_bool(0.35) else 1e-5
    )
    main = Road(Rect(SIZE / 2, SIZE / 2, 0, 0, 0), curvature, half_width, pavement)
    scene.roads.append(main)
    if scene.draw_bool(junction_probability):
        junction = main.get_lot(scene.draw_uniform(-22, 22), 1, -half_width)
        junction = junction._replace(heading=junction.heading + QUARTER_TURN + rng.normal(0, 0.25))
        scene.roads.append(Road(junction, 1e-5, scene.draw_uniform(2.5, max(half_width, 3)), pavement))

    x, y = terrain.axis[:, None], terrain.axis[None, :]
    kerb_distance = scene.compute_kerb_distance()
    across, outside_distance = main.get_offset(x, y), (kerb_distance - pavement).clip(0)
    raise_hills(terrain, 0.04 * relief, scene.draw_log_uniform(0.02, 0.12) * min(relief, 1.5))
    terrain.height -= terrain.height[len(x) // 2, len(x) // 2]
    left, right = rng.normal(0.2, 1, 2)
    terrain.height += relief * np.where(across > 0, left, right) * (1 + 0.35 * terrain.draw_noise(40))
    bank = scene.draw_log_uniform(0.2, 1.3) * (outside_distance - scene.draw_uniform(0, 2)).clip(0)
    terrain.height = terrain.height.clip(-bank, bank)
    if pavement < 1 and scene.draw_bool(0.6):
        terrain.height -= scene.draw_uniform(0.2, 0.9) * (1.2 - abs(outside_distance - 2) / 1.3).clip(
            0, 1
        )  # ditches
    kerb_height = scene.draw_uniform(0.06, 0.2) if pavement >= 1 and scene.draw_bool(0.9) else 0.0
    camber = scene.draw_uniform(0.1, 0.25) * (1 - np.exp(kerb_distance.clip(max=0) / 5))
    terrain.height += kerb_height * (kerb_distance > 0.2) + camber
    terrain.height += (outside_distance > 0) * scene.draw_log_uniform(0.004, 0.03) * terrain.draw_noise(1)
    grade = rng.normal(0, scene.choose([0.01, 0.03, 0.09]))
    incline = grade * x + rng.normal(0, 0.015) * y
    terrain.height += incline + scene.draw_uniform(0, 0.4) * terrain.draw_noise(90)
    terrain.use[outside_distance == 0] = LandUse.PAVED
    # The carriageway of a junction is closed to furniture and parking, and the scanner's lane to everything.
    if len(scene.roads) > 1:
        is_junction = np.all([abs(r.get_offset(x, y)) < r.half_width + 1 for r in scene.roads], axis=0)
        terrain.use[is_junction] = LandUse.BUILT
    scene.lane = scene.draw_uniform(-1, 1) * max(half_width - 3.6, 0)
    terrain.use[abs(across - scene.lane) < 0.8] = LandUse.BUILT
    if kerb_height:
        _add_kerbs(scene, kerb_distance, kerb_height)


def _add_kerbs(scene: StreetScene, kerb_distance: np.ndarray, height: float) -> None:
    """The height grid is too coarse for a kerb's upright face."""
    for road, side in scene.iter_sides():
        path = road.get_path(side, 0.25, -SIZE / 2, SIZE / 2)
        top = scene.terrain.get_height(road.get_path(side, 0.7, -SIZE / 2, SIZE / 2)) - height
        line = np.array([*path, top])
        is_clear = scene.terrain.lookup(kerb_distance, path) > -0.1
        kerb_indices = np.flatnonzero(is_clear[:-1] & is_clear[1:])
        scene.add_beams(
            line[:, kerb_indices], line[:, kerb_indices + 1], 0.5, 2 * height, Material(ClassCode.GROUND)
        )

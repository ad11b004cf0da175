"""The solids that every simulated object is made of: tapered boxes, ellipsoids and rods."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class ClassCode(IntEnum):
    """ASPRS classes, and two from the user-definable range."""

    OTHER = 1
    GROUND = 2
    VEGETATION = 5
    BUILDING = 6
    WATER = 9
    WIRE = 14
    TOWER = 15
    BRIDGE = 17
    VEHICLE = 64
    POLE = 65


BOX, ELLIPSOID, ROD, ROUNDED_BOX = range(4)  # a shape's form; a rod is a cylinder
QUARTER_TURN = math.pi / 2
Size = float | np.ndarray  # metres, for all shapes of a batch or for each


class Material(NamedTuple):
    code: ClassCode
    opacity: float | np.ndarray = math.inf  # interceptions per metre of path; infinite for a solid
    reflectance: float = 1.0  # relative to bare ground


SOLID, MASONRY, DECK = Material(ClassCode.OTHER), Material(ClassCode.BUILDING), Material(ClassCode.BRIDGE)


class Rect(NamedTuple):
    """A rectangle on the map, in metres. Its length lies along `heading`, in radians from the x axis."""

    x: float
    y: float
    heading: float
    length: float
    width: float

    def to_world(self, along: float | np.ndarray, across: float | np.ndarray) -> np.ndarray:
        """Map coordinates, shape (2, ...), of offsets from the centre."""
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        return np.array([self.x + along * cos - across * sin, self.y + along * sin + across * cos])

    def offset(self, along: float, across: float, length: float, width: float, angle: float = 0.0) -> "Rect":
        x, y = self.to_world(along, across).tolist()
        return Rect(x, y, self.heading + angle, length, width)

    def resize(self, length: float, width: float, angle: float = 0.0) -> "Rect":
        return self.offset(0, 0, length, width, angle)

    def rotate(self, angle: float) -> "Rect":
        """A plot of zero size at the same centre, rotated by `angle` radians."""
        return self.resize(0, 0, angle)

    def expand(self, margin: float) -> "Rect":
        return self._replace(length=self.length + 2 * margin, width=self.width + 2 * margin)

    def get_corners(self) -> np.ndarray:
        """Shape (2, 4), anticlockwise."""
        along, across = np.array([[-1, 1, 1, -1], [-1, -1, 1, 1]])
        return self.to_world(along * self.length / 2, across * self.width / 2)


# Sizes are half extents. `top_length` and `top_width` scale a box's top face: (1, 0) is a gabled roof.
FIELDS = (
    *("x", "y", "z", "half_length", "half_width", "half_height", "heading", "pitch"),
    *("top_length", "top_width", "form", "code", "opacity", "reflectance"),
)
SHAPE = np.dtype([(name, np.float64) for name in FIELDS])


def compute_directions(yaw: np.ndarray, pitch: np.ndarray) -> np.ndarray:
    """Unit vectors (3, ...) for the broadcast angles `yaw` and `pitch`, in radians."""
    yaw, pitch = np.broadcast_arrays(yaw, pitch)
    return np.array([np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)])


class ShapeList:
    """Collects shapes, singly or in batches."""

    def __init__(self) -> None:
        self._rows: list[tuple[object, ...]] = []
        self._batches: list[np.ndarray] = []

    def add_box(
        self,
        plot: Rect,
        bottom: float,
        top: float,
        material: Material,
        taper: tuple[float, float] = (1.0, 1.0),
        pitch: float = 0.0,
        form: int = BOX,
    ) -> None:
        centre = (plot.x, plot.y, (bottom + top) / 2)
        half_extents = (plot.length / 2, plot.width / 2, (top - bottom) / 2)
        self._rows.append((*centre, *half_extents, plot.heading, pitch, *taper, form, *material))

    def add_rod(
        self, start: Sequence[float], end: Sequence[float], diameter: float, material: Material
    ) -> None:
        """One cylinder from `start` to `end`; much faster than a batch of one."""
        dx, dy, dz = end[0] - start[0], end[1] - start[1], end[2] - start[2]
        centre = (start[0] + dx / 2, start[1] + dy / 2, start[2] + dz / 2)
        half_extents = (math.hypot(dx, dy, dz) / 2, diameter / 2, diameter / 2)
        angle = (math.atan2(dy, dx), math.atan2(dz, math.hypot(dx, dy)))
        self._rows.append((*centre, *half_extents, *angle, 1, 1, ROD, *material))

    def add_beams(
        self,
        start: np.ndarray,
        end: np.ndarray,
        width: Size,
        height: Size,
        material: Material,
        form: int = BOX,
    ) -> None:
        """Shapes whose axes run from `start` to `end`, both of shape (3, ...)."""
        dx, dy, dz = end - start
        horizontal_length = np.hypot(dx, dy)
        half_extents = (np.hypot(horizontal_length, dz) / 2, width / 2, height / 2)
        self._add(
            *(start + end) / 2,
            *half_extents,
            np.arctan2(dy, dx),
            np.arctan2(dz, horizontal_length),
            1,
            1,
            form,
            *material,
        )

    def add_polyline(
        self, line: np.ndarray, width: Size, height: Size, material: Material, form: int = BOX
    ) -> None:
        """Beams between the consecutive vertices of `line`, shape (3, ..., vertices)."""
        self.add_beams(line[..., :-1], line[..., 1:], width, height, material, form)

    def add_ellipsoids(
        self, centre: np.ndarray, radii: tuple[ArrayLike, ...], heading: ArrayLike, material: Material
    ) -> None:
        """`centre` has shape (3, ...); the three radii and the rest broadcast against it."""
        self._add(*centre, *radii, heading, 0, 1, 1, ELLIPSOID, *material)

    def build_table(self) -> np.ndarray:
        """Every shape, as one array of dtype SHAPE."""
        single_shapes = np.array(self._rows, np.float64).reshape(-1, len(FIELDS))
        return np.concatenate([single_shapes, *self._batches]).view(SHAPE).ravel()

    def _add(self, *columns: ArrayLike) -> None:
        batch = np.empty((*np.broadcast(*columns).shape, len(FIELDS)))
        for index, column in enumerate(columns):
            batch[..., index] = column
        self._batches.append(batch.reshape(-1, len(FIELDS)))

"""The settings that turn points into a model's input. A model file stores them for prediction."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from lcpseg.choices import SAMPLINGS, validate_choice
from lcpseg.errors import SettingsError

# Names of the sets of geometry features. A change to what one computes needs a new name.
SCAN_GEOMETRY, CONSTANT_GEOMETRY, OBJECT_GEOMETRY = "shape-height-echo", "ones", "shape-direction-place"
GEOMETRY_FEATURES = {SCAN_GEOMETRY: 30, CONSTANT_GEOMETRY: 1, OBJECT_GEOMETRY: 39}
REGION_FEATURES = 28
POINT_FEATURES = 5
INTENSITY_FEATURES = 2  # its rank within the pillar, and whether the point has one
INTENSITY_FIELD = "intensity"
COLOUR_FEATURES = 4  # red, green, blue, and whether the point has a colour at all
COLOUR_FIELDS = ("red", "green", "blue")
MIN_LEVELS, MAX_LEVELS = 3, 8


class NeighbourhoodSpec(NamedTuple):
    """The neighbourhoods of one level."""

    points: int = 16
    radius: float = 16.0  # voxels of that level; more distant points are excluded


class InputField(NamedTuple):
    """A field of the scan that is an input, as (value - centre) / spread."""

    name: str
    centre: float
    spread: float


@dataclass(frozen=True)
class Preprocessing:
    voxel: float = 0.6  # metres, at the finest level; it doubles with each level
    neighbourhoods: tuple[NeighbourhoodSpec, ...] = (NeighbourhoodSpec(),) * 5
    sampling: str = "lowest"  # how each level is sampled from the one below
    supports: tuple[int, ...] = ()  # the maximum point count of each level; default: one per voxel
    geometry: str = SCAN_GEOMETRY
    fields: tuple[InputField, ...] = ()
    colour: str = "none"  # or "optional", or "required"
    regions: bool = False  # features of the smooth surface that a voxel lies on
    intensity: bool = False  # used where a scan has it

    def __post_init__(self) -> None:
        validate_choice("sampling", self.sampling, SAMPLINGS)
        validate_choice("geometry", self.geometry, GEOMETRY_FEATURES)
        validate_choice("colour", self.colour, ("none", "optional", "required"))
        if not all(
            isinstance(count, int) and 1 <= count <= 128 and radius >= 1
            for count, radius in self.neighbourhoods
        ):
            raise SettingsError("a neighbourhood takes 1 to 128 points within a radius of at least a voxel")
        if self.supports and (
            len(self.supports) != len(self.neighbourhoods)
            or not all(isinstance(n, int) and 0 < n < 2**20 for n in self.supports)
        ):
            raise SettingsError("give a positive number of supports for each level")
        if self.supports and (self.sampling == "lowest" or self.geometry != CONSTANT_GEOMETRY):
            raise SettingsError("the paper's fixed point counts need quantised, farthest or random sampling")
        if not (isinstance(self.regions, bool) and isinstance(self.intensity, bool)):
            raise SettingsError("regions and intensity must be true or false")
        if self.regions and (self.geometry != SCAN_GEOMETRY or self.sampling != "lowest"):
            raise SettingsError("regions need a scan's geometry features and the sampling 'lowest'")
        if not all(
            isinstance(name, str) and math.isfinite(centre) and spread > 0
            for name, centre, spread in self.fields
        ):
            raise SettingsError("a field needs a name, a finite centre and a positive spread")

    @property
    def scalar_count(self) -> int:
        """Columns that are read before the colour: the fields, then the intensity."""
        return len(self.fields) + self.intensity

    @property
    def attributes(self) -> int:
        """Values of each point: its position if it is in an object, the fields, intensity, then colour."""
        position_count = 3 if self.geometry == OBJECT_GEOMETRY else 0
        intensity_count = INTENSITY_FEATURES if self.intensity else 0
        colour_count = 0 if self.colour == "none" else COLOUR_FEATURES
        return position_count + len(self.fields) + intensity_count + colour_count

    @property
    def voxel_features(self) -> int:
        return GEOMETRY_FEATURES[self.geometry] + (REGION_FEATURES if self.regions else 0) + self.attributes

    @property
    def point_features(self) -> int:
        return POINT_FEATURES + self.attributes

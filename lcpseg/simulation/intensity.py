"""Return intensity: echo energy times a random albedo, with speckle and a gain for each flight line."""

import copy
import math
from typing import NamedTuple

import numpy as np

from lcpseg.geometry.sampling import draw_log_uniform
from lcpseg.simulation.raycast import GROUND
from lcpseg.simulation.shapes import ClassCode
from lcpseg.simulation.terrain import Cover, LandUse, Terrain
from lcpseg.simulation.water import WaterState

# Ranges of a scene's median albedo at 1064 nm and at 1550 nm, where water in leaves and mud absorbs more.
GROUND_ALBEDOS = {
    Cover.GRASS: ((0.35, 0.65), (0.2, 0.42)),
    Cover.SOIL: ((0.15, 0.6), (0.2, 0.65)),
    Cover.ASPHALT: ((0.08, 0.3), (0.1, 0.36)),
    Cover.CONCRETE: ((0.2, 0.5), (0.25, 0.55)),
    Cover.MUD: ((0.08, 0.35), (0.05, 0.3)),
}
FOLIAGE_ALBEDOS = ((0.25, 0.6), (0.13, 0.36))
WATER_ALBEDOS = ((0.02, 0.12), (0.015, 0.08))
BRIGHT_WATER_FRACTION = 0.2  # of the scenes: turbid water, or a receiver with automatic gain


class Echoes(NamedTuple):
    energy: np.ndarray  # (n,) fraction of the pulse's energy
    shape_index: np.ndarray  # (n,) row of the shape table, or GROUND


class IntensityModel:
    """The albedos and the receiver of one scene. Every random draw comes from `rng`."""

    def __init__(self, rng: np.random.Generator, terrain: Terrain, shapes: np.ndarray) -> None:
        self.rng, self.shapes = rng, shapes
        self.terrain = copy.copy(terrain)
        self.terrain.rng = rng
        band = int(rng.integers(2))
        self.cover_albedos = np.zeros(len(Cover))
        for cover, ranges in GROUND_ALBEDOS.items():
            self.cover_albedos[cover] = draw_log_uniform(rng, *ranges[band])
        self.coarse_noise = self.terrain.draw_noise(draw_log_uniform(rng, 15, 90))
        self.texture = self.terrain.draw_noise(draw_log_uniform(rng, 2, 10))
        self.ground_albedo = self._draw_ground_albedo()
        self.shape_albedo = self._draw_shape_albedo(draw_log_uniform(rng, *FOLIAGE_ALBEDOS[band]))
        is_water_bright = rng.random() < BRIGHT_WATER_FRACTION
        self.water_albedo = draw_log_uniform(rng, *((0.15, 0.6) if is_water_bright else WATER_ALBEDOS[band]))
        self.water_speckle = rng.uniform(0.15, 0.6) if is_water_bright else rng.uniform(0.35, 1.0)
        self.specular_fraction = rng.uniform(0.05, 0.7)
        self.speckle = draw_log_uniform(rng, 0.05, 0.3)
        self.energy_exponent = rng.uniform(0.5, 1.2)
        self.gain_deviation = draw_log_uniform(rng, 0.02, 0.3)
        self.full_scale = float(rng.choice([60, 255, 4095, 65535]))

    def draw_line_gain(self) -> float:
        return self.rng.lognormal(0, self.gain_deviation)

    def compute_intensity(
        self, xyz: np.ndarray, codes: np.ndarray, echoes: Echoes, slant: np.ndarray, water: WaterState | None
    ) -> np.ndarray:
        """Intensities (n,) of the returns at `xyz` (3, n). A full echo from a white surface gives 1."""
        rng, lookup, xy = self.rng, self.terrain.lookup, xyz[:2]
        albedo = lookup(self.ground_albedo, xy)
        on_shape = echoes.shape_index != GROUND
        albedo[on_shape] = self._compute_shape_albedo(xyz[:, on_shape], echoes.shape_index[on_shape], slant)

        is_water = codes == ClassCode.WATER
        wet_xy, wet_count = xy[:, is_water], int(is_water.sum())
        log_factor = 0.3 * lookup(self.coarse_noise, wet_xy) + rng.normal(0, self.water_speckle, wet_count)
        water_albedo = self.water_albedo * np.exp(log_factor)
        specular = lookup(water.specular, wet_xy) if water else np.exp(-((np.linalg.norm(slant) / 0.1) ** 2))
        is_glint = rng.random(wet_count) < 0.01 + self.specular_fraction * specular**2
        water_albedo += is_glint * rng.lognormal(0, 0.8, wet_count) + 0.1 * specular
        if water:
            water_albedo += lookup(water.foam, wet_xy) * rng.lognormal(-1.1, 0.4, wet_count)
        albedo[is_water] = water_albedo

        partial_speckle = 0.3 * (echoes.energy < 1)
        speckle = rng.lognormal(0, np.hypot(self.speckle, partial_speckle))
        return np.asarray(albedo * echoes.energy**self.energy_exponent * speckle)

    def quantise_intensity(self, intensity: np.ndarray) -> np.ndarray:
        """Convert to uint16 at the receiver's resolution, which saturates at an intensity of 2."""
        return np.rint(intensity / 2 * self.full_scale).clip(1, self.full_scale).astype(np.uint16)

    def _draw_ground_albedo(self) -> np.ndarray:
        rng, terrain = self.rng, self.terrain
        parcels = self._draw_parcels()
        soil_threshold = rng.uniform(-1.5, 2.5)
        is_soil = rng.choice([0.0, 1.0]) * self.coarse_noise + self._draw_parcels() > soil_threshold
        sealed = np.where(parcels > rng.uniform(0, 2), Cover.CONCRETE, Cover.ASPHALT)
        unsealed = np.where(is_soil, Cover.SOIL, Cover.GRASS)
        default = np.where(np.isin(terrain.use, [LandUse.PAVED, LandUse.BUILT]), sealed, unsealed)
        albedo = self.cover_albedos[np.where(terrain.cover == Cover.DEFAULT, default, terrain.cover)]
        parcel_std, coarse_std, texture_std = rng.uniform(0.03, [0.25, 0.2, 0.15])
        albedo *= np.exp(parcel_std * parcels + coarse_std * self.coarse_noise + texture_std * self.texture)
        slope_x, slope_y = np.gradient(terrain.height, terrain.cell)
        return np.asarray(albedo * ((1 + slope_x**2 + slope_y**2) ** -rng.uniform(0.1, 0.5)).clip(0.35))

    def _draw_parcels(self) -> np.ndarray:
        """A grid of standard normal values that are constant in staggered rectangles."""
        rng, terrain = self.rng, self.terrain
        along, across = terrain.compute_offsets(terrain.draw_transect(0))
        row = np.floor(across / draw_log_uniform(rng, 15, 90)).astype(np.intp) % 64
        column = np.floor(along / draw_log_uniform(rng, 25, 200) + rng.random(64)[row]).astype(np.intp) % 64
        return np.asarray(rng.normal(size=(64, 64))[row, column])

    def _draw_shape_albedo(self, foliage_albedo: float) -> np.ndarray:
        rng, codes = self.rng, self.shapes["code"]
        deck_cover = Cover.ASPHALT if rng.random() < 0.8 else Cover.CONCRETE
        albedo = np.empty(len(codes))
        for code, median, deviation in (
            (ClassCode.OTHER, draw_log_uniform(rng, 0.12, 0.4), 0.7),
            (ClassCode.GROUND, self.cover_albedos[Cover.SOIL], 0.15),
            (ClassCode.VEGETATION, foliage_albedo, 0.2),
            (ClassCode.BUILDING, draw_log_uniform(rng, 0.14, 0.55), rng.uniform(0.25, 0.7)),
            (ClassCode.WIRE, draw_log_uniform(rng, 0.06, 0.35), 0.1),
            (ClassCode.TOWER, draw_log_uniform(rng, 0.08, 0.35), 0.2),
            (ClassCode.BRIDGE, self.cover_albedos[deck_cover], 0.02),
        ):
            selected = codes == code
            albedo[selected] = (median * rng.lognormal(0, deviation, int(selected.sum()))).clip(0.03, 1.1)
        return albedo

    def _compute_shape_albedo(
        self, xyz: np.ndarray, shape_index: np.ndarray, slant: np.ndarray
    ) -> np.ndarray:
        codes, lookup = self.shapes["code"][shape_index], self.terrain.lookup
        noise_weight = np.where(codes == ClassCode.VEGETATION, 0.2, 0.08)
        log_factor = noise_weight * lookup(self.coarse_noise, xyz[:2]) + 0.08 * lookup(self.texture, xyz[:2])
        albedo = self.shape_albedo[shape_index] * np.exp(log_factor)
        # The side of a pitched roof that faces the scanner is brighter; walls are hit at a grazing angle.
        on_building = np.flatnonzero(codes == ClassCode.BUILDING)
        boxes, (x, y, z) = self.shapes[shape_index[on_building]], xyz[:, on_building]
        cos, sin = np.cos(boxes["heading"]), np.sin(boxes["heading"])
        side = np.sign((y - boxes["y"]) * cos - (x - boxes["x"]) * sin)
        slope = boxes["half_height"] / boxes["half_width"].clip(0.01) * 2 * (boxes["top_width"] < 1)
        incidence = (1 + side * slope * (slant[1] * cos - slant[0] * sin)) / np.hypot(1, slope)
        is_below_top = z < boxes["z"] + boxes["half_height"] - 0.4
        on_wall = (boxes["top_width"] == 1) & (boxes["pitch"] == 0) & is_below_top
        albedo[on_building] *= np.where(on_wall, math.sqrt(0.3), incidence.clip(0.4))
        return np.asarray(albedo)

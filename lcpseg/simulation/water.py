"""The state of the water during one flight line: wave phase, tide, surf and return probability."""

import copy
import math
from typing import NamedTuple

import numpy as np

from lcpseg.geometry.sampling import draw_log_uniform
from lcpseg.simulation.scene import Scene, WaterModel
from lcpseg.simulation.terrain import LandUse, Terrain

WAVE_COMPONENT_COUNT = 48


class WaterState(NamedTuple):
    terrain: Terrain  # a copy with the instantaneous water surface and shoreline
    echo_probability: np.ndarray  # grid, 0 to 1
    specular: np.ndarray  # grid, 1 on the axis of the specular strip
    foam: np.ndarray  # grid, 0 to 1
    ripple: float  # standard deviation of the waves shorter than a cell, metres


def draw_water_model(scene: Scene, amplitude: float, dark_probability: float) -> WaterModel:
    """`dark_probability` is that of water with almost no returns outside the specular strip."""
    rng = scene.rng
    if scene.draw_bool(dark_probability):
        probability = draw_log_uniform(rng, 0.004, 0.06)
    else:
        probability = scene.choose([rng.uniform(0.08, 0.5), rng.uniform(0.4, 0.95), 0.999])
    return WaterModel(
        amplitude=amplitude,
        wavelength=(3 + 55 * amplitude) * draw_log_uniform(rng, 0.5, 1.8),
        wave_heading=rng.uniform(0, math.tau),
        echo_probability=probability,
        patchiness=scene.choose([0.2, 0.8, 1.5, 2.5]),
        strip_width=draw_log_uniform(rng, 15, 120) if scene.draw_bool(0.7) else 0.0,
    )


def draw_water_state(
    terrain: Terrain, model: WaterModel, heading: float, slant: np.ndarray, tide: float
) -> WaterState:
    """`heading` is the flight line's, and `tide` its offset from the mean level in metres."""
    rng, water_terrain = terrain.rng, copy.copy(terrain)
    waves = _draw_waves(terrain, model)
    foam = np.zeros_like(waves)
    if model.sea_depth is None:
        water_terrain.height = terrain.height + (terrain.use == LandUse.WATER) * (
            tide + model.amplitude * waves
        )
    else:
        # Waves steepen as they shoal, break at a depth near their height, and decay towards the shore.
        relative_depth = (model.sea_depth + tide).clip(0) / (2.5 * model.amplitude)
        surf = np.exp(-((relative_depth - 0.7) ** 2))
        waves += 0.5 * surf * waves.clip(0) ** 2
        foam = (surf * (0.6 + 1.5 * waves) + (waves - 1).clip(0)).clip(0, 1) * min(4 * model.amplitude, 1)
        surface = model.sea_level + tide + model.amplitude * waves * relative_depth.clip(0.12, 1)
        bed = terrain.height - model.sea_depth.clip(0) * (terrain.use == LandUse.WATER)
        is_wet = (surface > bed) & (model.sea_depth > -0.5) & (terrain.use != LandUse.BUILT)
        water_terrain.height = np.where(is_wet, surface, bed)
        dry_use = np.where(terrain.use == LandUse.WATER, LandUse.PAVED, terrain.use)
        water_terrain.use = np.where(is_wet, LandUse.WATER, dry_use)

    specular = np.zeros_like(waves)
    if model.strip_width and rng.random() < math.exp(-((np.linalg.norm(slant) / 0.4) ** 2)):
        _, across = terrain.compute_offsets(terrain.draw_transect(0)._replace(heading=heading))
        specular = np.exp(-((2 * across / model.strip_width) ** 2))
    noise_values = terrain.draw_noise(draw_log_uniform(rng, 25, 150))
    noise_values = noise_values + 0.4 * terrain.draw_noise(draw_log_uniform(rng, 4, 15))
    log_odds = math.log(model.echo_probability / (1 - model.echo_probability)) + rng.normal(0, 0.5)
    log_odds = log_odds + model.patchiness * (noise_values + 0.6 * waves) + 8 * specular + 7 * foam
    ripple = min(model.amplitude * rng.uniform(0.03, 0.2), 0.06)
    return WaterState(water_terrain, 1 / (1 + np.exp(-log_odds)), specular, foam, ripple)


def _draw_waves(terrain: Terrain, model: WaterModel) -> np.ndarray:
    """A grid of standard deviation 0.5: narrow-band swell plus shorter wind waves, with random phases."""
    rng = terrain.rng
    is_swell = np.arange(WAVE_COMPONENT_COUNT) < WAVE_COMPONENT_COUNT // 4
    swell_scale = rng.lognormal(0, 0.15, WAVE_COMPONENT_COUNT)
    scale = np.where(is_swell, swell_scale, rng.uniform(0.08, 0.6, WAVE_COMPONENT_COUNT))
    wavenumber = math.tau / (model.wavelength * scale).clip(2.5 * terrain.cell)
    direction = model.wave_heading + rng.normal(0, np.where(is_swell, 0.15, 0.7))
    weight = scale * np.exp(1j * rng.uniform(0, math.tau, WAVE_COMPONENT_COUNT))
    # Plane waves are separable in x and y, so their sum is one matrix product.
    along_x = np.exp(1j * np.outer(terrain.axis, wavenumber * np.cos(direction)))
    along_y = np.exp(1j * np.outer(wavenumber * np.sin(direction), terrain.axis))
    waves: np.ndarray = np.einsum("ik,kj->ij", along_x * weight, along_y, optimize=True).real
    return waves / math.sqrt(2 * (scale**2).sum())

"""Grass and crops as a translucent layer over the terrain, and the ray march through that layer."""

import numpy as np
from numba import njit

from lcpseg.simulation.raycast import interpolate_grid
from lcpseg.simulation.shapes import Rect
from lcpseg.simulation.street_level.layout import GrassLayer, StreetScene
from lcpseg.simulation.terrain import LandUse

MARCH_STEP = 0.2  # metres along a ray inside the layer


def draw_meadow_heights(scene: StreetScene, typical_height: float) -> np.ndarray:
    """A grid of grass heights in metres, with tussocks, tall patches and bare patches."""
    draw_noise, uniform = scene.terrain.draw_noise, scene.draw_uniform
    variation = uniform(0.1, 0.5) * draw_noise(uniform(5, 20))
    variation += uniform(0.1, 0.4) * draw_noise(uniform(0.7, 2.5))
    coverage = (2 * (draw_noise(uniform(6, 30)) + uniform(0, 2.5))).clip(0.1, 1)
    return (typical_height * np.exp(variation) * coverage).clip(max=2.0)


def plant_crop(scene: StreetScene, heights: np.ndarray, field: Rect) -> None:
    """Set `heights` on the free cells of `field` to a cereal or row crop, or plough or mow them."""
    terrain, uniform = scene.terrain, scene.draw_uniform
    window, along, across = terrain.get_window(field, 0)
    inside = (abs(along) < field.length / 2) & (abs(across) < field.width / 2)
    inside &= terrain.use[window] == LandUse.FREE
    rows = np.cos(scene.choose([along, across]) * 2 * np.pi / uniform(0.9, 2))
    kind = scene.choose(["cereal", "cereal", "rows", "maize", "ploughed", "ploughed", "mown", "mown"])
    crop = 1 + 0.06 * terrain.draw_noise(1)[window] + 0.08 * terrain.draw_noise(12)[window]
    if kind == "cereal":
        crop *= uniform(0.45, 1.1) * (abs(across % uniform(12, 21) - 3) > 0.3)  # tramlines
    elif kind == "rows":
        crop *= uniform(0.4, 1.2) * (rows > -0.2)
    elif kind == "maize":
        crop *= uniform(1.4, 2.7) * (0.85 + 0.15 * rows)
    else:
        crop *= uniform(0.04, 0.15) * (kind == "mown")
    if kind == "ploughed":
        furrows = uniform(0.01, 0.07) * rows + uniform(0.01, 0.03) * terrain.draw_noise(0.7)[window]
        terrain.height[window] += inside * furrows
    heights[window][inside] = crop[inside]
    terrain.use[window][inside] = LandUse.CLEARED


def set_grass_layer(scene: StreetScene, heights: np.ndarray) -> None:
    """Cover the unpaved ground with grass of `heights`. Call it after the last change to the terrain."""
    terrain = scene.terrain
    road_distance = scene.compute_kerb_distance()
    mown_width = scene.choose([0, 0, scene.draw_uniform(0.5, 3)])
    verge_distance = road_distance - mown_width + 0.25 * terrain.draw_noise(3)
    ramp = (verge_distance / scene.draw_uniform(0.3, 1.5)).clip(0, 1)
    heights = np.maximum(heights * ramp, heights.clip(max=0.12)) * (terrain.use <= LandUse.CLEARED)
    opacity = scene.draw_log_uniform(1.2, 10) * np.exp(0.6 * terrain.draw_noise(scene.draw_uniform(0.7, 3)))
    scene.grass = GrassLayer(terrain.height + heights, heights, opacity)


@njit(cache=True)
def intercept_rays(
    layer: GrassLayer,
    cell: float,
    origins: np.ndarray,
    directions: np.ndarray,
    max_ranges: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The range at which `layer` stops each ray, or infinity if it does not before `max_ranges`."""
    ranges, max_top, last_index = np.full(len(max_ranges), np.inf), layer.top.max(), len(layer.top) - 1
    for ray in range(len(ranges)):
        dx, dy, dz = directions[0, ray], directions[1, ray], directions[2, ray]
        distance, optical_depth = MARCH_STEP * rng.random(), rng.standard_exponential()
        while distance < max_ranges[ray]:
            x, y = (origins[0, ray] + dx * distance) / cell, (origins[1, ray] + dy * distance) / cell
            z = origins[2, ray] + dz * distance
            if not (0 <= x <= last_index and 0 <= y <= last_index) or (z > max_top and dz >= 0):
                break
            depth = interpolate_grid(layer.top, x, y) - z
            if depth <= 0:
                distance += MARCH_STEP - 0.6 * depth
                continue
            # Blades taper, so the opacity falls towards the top of the layer.
            relative_depth = min(depth / max(interpolate_grid(layer.height, x, y), 0.01), 1.0)
            opacity = layer.opacity[int(x), int(y)] * (0.1 + 1.5 * relative_depth)
            if optical_depth < opacity * MARCH_STEP:
                if distance + optical_depth / opacity < max_ranges[ray]:
                    ranges[ray] = distance + optical_depth / opacity
                break
            optical_depth -= opacity * MARCH_STEP
            distance += MARCH_STEP
    return ranges

"""An airborne scanner: flight lines, scan patterns, and the detector that turns echoes into returns."""

import math
from typing import NamedTuple

import numpy as np

from lcpseg.geometry.sampling import draw_log_uniform
from lcpseg.simulation.intensity import Echoes, IntensityModel
from lcpseg.simulation.raycast import GROUND, intersect_ground, trace_beams
from lcpseg.simulation.scan import SimulatedScan
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import ClassCode, Rect
from lcpseg.simulation.terrain import LandUse, Terrain
from lcpseg.simulation.water import WaterState, draw_water_state

RAYS_PER_BEAM = 8
ECHO_DEPTH = 0.5  # metres; rays that stop this close together make one echo
GROUND_CLUTTER_HEIGHT = 0.12  # metres; plants and loose objects below it count as ground
MAX_OBJECT_HEIGHT = 75.0  # metres
TRIAL_PULSE_COUNT = 2000


class AirborneSensor(NamedTuple):
    pattern: str  # "parallel", "zigzag" or "conical"
    line_ratio: float  # the gap between scan lines over the gap between pulses
    footprint: float  # beam diameter, metres
    dead_zone: float  # metres after a return in which no other is detected
    threshold: float  # the weakest echo detected; a whole beam on bare ground gives 1
    max_returns: int
    range_noise: float  # metres, one standard deviation
    misalignment: float  # metres, one standard deviation of a flight line's height
    scan_angles: tuple[float, ...]  # degrees across the track, one for each flight line


def draw_sensor(scene: Scene, density: float) -> AirborneSensor:
    """Sparse surveys fly higher, so their beams are wider and their echoes weaker."""
    rng, altitude = scene.rng, (10 / density) ** 0.2
    line_count = scene.choose([1, 1, 2] if density < 2 else [1, 2, 2, 3])
    return AirborneSensor(
        pattern=scene.choose(["parallel", "zigzag", "conical"]),
        line_ratio=scene.draw_log_uniform(0.6, 3.0),
        footprint=rng.uniform(0.18, 0.4) * altitude,
        dead_zone=scene.draw_log_uniform(0.6, 2.0) * max(altitude, 1),
        threshold=scene.draw_log_uniform(0.05, 0.18),
        max_returns=scene.choose([3, 4, 5, 5, 7]),
        range_noise=scene.draw_log_uniform(0.008, 0.035) * altitude,
        misalignment=scene.draw_log_uniform(0.01, 0.07),
        # Neighbouring lines see the scene from opposite sides.
        scan_angles=tuple(rng.uniform(0, 25) * (-1) ** line for line in range(line_count)),
    )


def scan_from_air(scene: Scene, sensor: AirborneSensor, density: float) -> SimulatedScan:
    """Scan `scene` with `sensor` at about `density` points per square metre of land, all returns counted."""
    rng, terrain, shapes = scene.rng, scene.terrain, scene.build_table()
    heading = rng.uniform(0, math.tau)
    # Estimate the returns per pulse from a sparse trial.
    trial_origins = rng.uniform(0, terrain.size, (2, TRIAL_PULSE_COUNT))
    trial_points, _, _ = _compute_returns(terrain, shapes, sensor, trial_origins, np.zeros(2))
    pulse_density = density / max(trial_points.shape[1] / TRIAL_PULSE_COUNT, 1)

    # The first line covers the whole scene; the swath of another may end inside it.
    fractions = [1.0] + [min(rng.uniform(0.3, 1.6), 1) for _ in sensor.scan_angles[1:]]
    tilts = (-1, 1) if sensor.pattern == "conical" else (rng.uniform(-0.6, 0.6),)
    spacing = math.sqrt(sum(fractions) * len(tilts) / pulse_density)
    positions, fields, intensities = [], [], []
    # A spawned generator does not advance `rng`, so the geometry is independent of the intensity model.
    intensity_model = IntensityModel(rng.spawn(1)[0], terrain, shapes)
    for fraction, scan_angle in zip(fractions, sensor.scan_angles, strict=True):
        track = Rect(0, 0, heading + rng.normal(0, 0.03), 0, 0)
        shift = rng.normal(0, sensor.misalignment, (3, 1)) * [[3], [3], [1]]
        gain = intensity_model.draw_line_gain()
        tide = rng.normal(0, scene.water.tide_deviation) if scene.water else 0.0
        for tilt in tilts:
            slant = track.to_world(0.25 * tilt, math.tan(math.radians(scan_angle)))
            origins = _draw_scan_pattern(terrain, sensor, track.heading, slant, spacing, tilt)
            water = (
                draw_water_state(terrain, scene.water, track.heading, slant, tide) if scene.water else None
            )
            surface = water.terrain if water else terrain
            xyz, attributes, echoes = _compute_returns(surface, shapes, sensor, origins, slant, water)
            intensity = gain * intensity_model.compute_intensity(xyz, attributes[2], echoes, slant, water)
            xyz += shift
            _, across = track._replace(heading=-track.heading).to_world(*(xyz[:2] - terrain.size / 2))
            keep_mask = ((xyz[:2] >= 0) & (xyz[:2] <= terrain.size)).all(axis=0)
            keep_mask &= (fraction == 1) | (across < (fraction - 0.5) * terrain.size)
            positions.append(xyz[:, keep_mask])
            fields.append(attributes[:, keep_mask])
            intensities.append(intensity[keep_mask])
    xyz, (return_number, number_of_returns, codes) = np.hstack(positions).T.copy(), np.hstack(fields)
    intensity = intensity_model.quantise_intensity(np.hstack(intensities))
    return SimulatedScan(xyz, return_number, number_of_returns, codes, intensity=intensity)


def _draw_scan_pattern(
    terrain: Terrain, sensor: AirborneSensor, heading: float, slant: np.ndarray, spacing: float, tilt: float
) -> np.ndarray:
    """The origins (2, n), in firing order, of pulses that cover the scene at every height."""
    rng = terrain.rng
    low, high = terrain.height.min(), terrain.height.max() + MAX_OBJECT_HEIGHT
    x, y = terrain.size / 2 - slant * (low + high) / 2
    extent = 0.71 * terrain.size + np.linalg.norm(slant) * (high - low) / 2 + 3 * spacing
    line_gap, pulse_gap = spacing * sensor.line_ratio**0.5, spacing / sensor.line_ratio**0.5
    along = np.arange(-extent, extent, line_gap)[:, None]
    across = np.arange(-extent, extent, pulse_gap) + rng.uniform(0, pulse_gap, along.shape)
    # The aircraft pitches, which modulates the line spacing.
    period = rng.uniform(8, 40) + 10 * line_gap
    along = along + rng.uniform(0, 0.3) * period / math.tau * np.sin(math.tau * along / period)
    if sensor.pattern == "zigzag":
        sweep = (-1) ** np.arange(len(along))[:, None]
        along = along + sweep * line_gap * (rng.uniform(-0.3, 0.3) + 0.2 * across / extent)
    if sensor.pattern == "conical":
        along = along + tilt * 0.1 * across**2 / extent
        heading += tilt * rng.uniform(0.1, 0.7)
    origins = Rect(x, y, heading, 0, 0).to_world(along, across).reshape(2, -1)
    return origins + rng.normal(0, draw_log_uniform(rng, 0.02, 0.25) * spacing, origins.shape)


def _compute_returns(
    terrain: Terrain,
    shapes: np.ndarray,
    sensor: AirborneSensor,
    origins: np.ndarray,
    slant: np.ndarray,
    water: WaterState | None = None,
) -> tuple[np.ndarray, np.ndarray, Echoes]:
    """Positions (3, n); return number, number of returns and class (3, n); and echoes of a set of pulses."""
    rng = terrain.rng
    top = terrain.height.max() + 1
    ground = intersect_ground(terrain.height, top, origins / terrain.cell, slant / terrain.cell)
    ground_xy = origins + slant[:, None] * ground
    # Keep the pulses whose final segment passes over the scene.
    overhang = slant[:, None] * MAX_OBJECT_HEIGHT / 2
    is_near_scene = (abs(ground_xy + overhang - terrain.size / 2) < terrain.size / 2 + abs(overhang) + 1).all(
        axis=0
    )
    origins, ground, ground_xy = origins[:, is_near_scene], ground[is_near_scene], ground_xy[:, is_near_scene]
    if not is_near_scene.any():
        return np.empty((3, 0)), np.empty((3, 0), np.uint8), Echoes(np.empty(0), np.empty(0, np.int32))

    ray = np.arange(RAYS_PER_BEAM)
    spiral = np.sqrt((ray + 0.5) / RAYS_PER_BEAM) * np.array([np.cos(2.4 * ray), np.sin(2.4 * ray)])
    heights, hit_indices = trace_beams(shapes, origins, ground, slant, spiral * sensor.footprint / 2, rng)
    # Index GROUND, which is -1, finds the appended value.
    reflectance = np.append(shapes["reflectance"], 1).astype(np.float32)[hit_indices]
    is_water = terrain.get_use(ground_xy) == LandUse.WATER
    # Water is specular: it returns pulses only near nadir, or from a ripple.
    static_probability = terrain.glint + 0.6 * math.exp(-((np.linalg.norm(slant) / 0.15) ** 2))
    has_echo = rng.random(len(is_water)) < (
        terrain.lookup(water.echo_probability, ground_xy) if water else static_probability
    )
    reflectance[(is_water & ~has_echo)[:, None] & (hit_indices == GROUND)] = 0

    beam, first_ray, z, return_number, energy = _detect_returns(rng, sensor, heights, reflectance)
    xy = origins[:, beam] + slant[:, None] * z
    codes = np.append(shapes["code"], ClassCode.GROUND)[hit_indices[beam, first_ray]]
    codes[(codes == ClassCode.GROUND) & is_water[beam]] = ClassCode.WATER
    grass = (terrain.draw_noise(25) * rng.uniform(0, 0.04)).clip(0, 0.06) * (terrain.use <= LandUse.CLEARED)
    z += (codes == ClassCode.GROUND) * terrain.lookup(grass, xy) * rng.uniform(0, 2.5, len(z))
    z += rng.normal(0, sensor.range_noise, len(z))
    is_near_ground = z - terrain.get_height(xy) < GROUND_CLUTTER_HEIGHT
    codes[is_near_ground & np.isin(codes, [ClassCode.OTHER, ClassCode.VEGETATION])] = ClassCode.GROUND
    if water:
        z += (codes == ClassCode.WATER) * rng.normal(0, water.ripple, len(z))
        is_flooded = (terrain.get_use(xy) == LandUse.WATER) & is_water[beam]
        codes[is_near_ground & (codes == ClassCode.GROUND) & is_flooded] = ClassCode.WATER
    attributes = np.array([return_number, np.bincount(beam)[beam], codes], np.uint8)
    return np.array([*xy, z]), attributes, Echoes(energy, hit_indices[beam, first_ray])


def _detect_returns(
    rng: np.random.Generator, sensor: AirborneSensor, heights: np.ndarray, reflectance: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Group each beam's rays into echoes from the top down, and keep those above the threshold.

    Returns, for every return in firing order: its beam, its highest ray, its height, its return number
    and the fraction of the pulse's energy that it holds.
    """
    beam, batches = np.arange(len(heights)), []
    return_counts = np.zeros(len(heights), np.intp)
    pending = np.ones(heights.shape, bool)
    while len(beam):
        first_ray = np.where(pending, heights, -np.inf).argmax(axis=1)
        top = heights[np.arange(len(beam)), first_ray]
        depth = top[:, None] - heights
        echo = pending & (depth < ECHO_DEPTH)
        strength = (echo * reflectance).sum(axis=1) / RAYS_PER_BEAM * rng.lognormal(0, 0.4, len(beam))
        is_detected = strength > sensor.threshold
        z = top - (echo * depth).sum(axis=1) / echo.sum(axis=1)
        return_counts[beam] += is_detected
        energy = (echo * np.minimum(reflectance, 1)).sum(axis=1) / RAYS_PER_BEAM
        batches.append([column[is_detected] for column in (beam, first_ray, z, return_counts[beam], energy)])
        pending &= depth >= np.where(is_detected, max(sensor.dead_zone, ECHO_DEPTH), ECHO_DEPTH)[:, None]
        active = pending.any(axis=1) & (return_counts[beam] < sensor.max_returns)
        beam, pending = beam[active], pending[active]
        heights, reflectance = heights[active], reflectance[active]
    columns = [np.concatenate(column) for column in zip(*batches, strict=True)]
    permutation = np.argsort(columns[0], kind="stable")
    return tuple(column[permutation] for column in columns)

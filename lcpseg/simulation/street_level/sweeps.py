"""Multi-beam sensors with a limited field of view, on cars, robots and masts. Angles are in degrees."""

import math
from collections.abc import Iterator

import numpy as np

from lcpseg.simulation.shapes import SOLID, Rect, compute_directions
from lcpseg.simulation.street_level import furniture
from lcpseg.simulation.street_level.layout import ShapeBuilder, StreetScene
from lcpseg.simulation.street_level.rays import MAX_RAYS, RayBatch, ScannerRig

# Beam layouts: pairs of beam index and elevation, interpolated linearly.
BeamLayout = tuple[tuple[int, float], ...]
AUTOMOTIVE_LAYOUTS: tuple[BeamLayout, ...] = (
    *[((0, -24.8), (32, -8.5), (63, 2.0))] * 5,
    ((0, -17.6), (32, -3.8), (63, 2.4)),
    ((0, -30.7), (31, 10.7)),
    ((0, -25.0), (3, -8.8), (8, -4.0), (25, 1.7), (29, 7.0), (31, 15.0)),
    ((0, -16.0), (9, -6.0), (34, 2.0), (39, 7.0)),
)
ROBOT_LAYOUTS: tuple[BeamLayout, ...] = (
    *[((0, -15.0), (15, 15.0)), ((0, -22.5), (63, 22.5))] * 2,
    ((0, -16.6), (63, 16.6)),
    ((0, -16.0), (31, 15.0)),
    ((0, -22.5), (127, 22.5)),
    ((0, -45.0), (63, 45.0)),
)
MAST_LAYOUTS: tuple[BeamLayout, ...] = (
    *[((0, -25.0), (3, -14.0), (15, -6.7), (115, 4.2), (124, 8.0), (127, 15.0))] * 2,
    ((0, -25.0), (38, -6.0), (102, 2.0), (127, 15.0)),
    ((0, -11.3), (127, 11.3)),
)


def create_automotive_sweep(scene: StreetScene) -> ScannerRig:
    """One sweep of 32 to 64 beams from a car's roof; most layouts end 2 degrees above the horizon."""
    return _create_rig(scene, _draw_rings(scene, AUTOMOTIVE_LAYOUTS), scene.draw_uniform(1.6, 2.1), 0.7, 0.25)


def create_robot_sweep(scene: StreetScene) -> ScannerRig:
    """One sweep of 16 to 128 beams from 0.6 to 1.4 m, often with an operator nearby."""
    directions = _draw_rings(scene, ROBOT_LAYOUTS)
    return _create_rig(scene, directions, scene.draw_uniform(0.6, 1.4), 2.0, 0.2, scene.choose([0, 1, 1, 2]))


def create_mast_sweep(scene: StreetScene) -> ScannerRig:
    """One sweep of 128 beams, concentrated near the horizon, from 2 to 2.6 m."""
    return _create_rig(scene, _draw_rings(scene, MAST_LAYOUTS), scene.draw_uniform(2, 2.6), 1.2, 0.65)


def create_solid_state_sweep(scene: StreetScene) -> ScannerRig:
    """One frame of a forward-facing raster or rosette, 70 to 120 degrees wide."""
    half_width, half_height = scene.draw_uniform(35, 60), scene.draw_uniform(10, 20)
    if scene.draw_bool(0.35):
        phase = np.linspace(0, scene.draw_uniform(60, 200) * math.tau, int(scene.draw_uniform(3e4, 9e4)))
        rosette = (np.exp(1j * phase) + np.exp(-1j * scene.draw_uniform(0.6, 0.7) * phase)) / 2
        azimuth, elevation = half_width * rosette.real, 1.5 * half_height * rosette.imag
    else:
        columns = np.arange(-half_width, half_width, scene.draw_uniform(0.1, 0.25))
        rows = np.linspace(-half_height, half_height, scene.choose([64, 96, 128, 150]))
        azimuth, elevation = np.meshgrid(columns, rows)
        elevation = elevation + scene.draw_uniform(0, 1) * np.cos(azimuth / scene.draw_uniform(4, 30))
    directions = _compute_beams(azimuth, elevation - scene.draw_uniform(0, 6))
    return _create_rig(scene, directions, scene.draw_uniform(0.9, 2.2), 1.0, 0.15)


def create_narrow_accumulation(scene: StreetScene) -> ScannerRig:
    """Two to eight registered sweeps of one of the rotating sensors."""
    directions = _draw_rings(scene, scene.choose([AUTOMOTIVE_LAYOUTS, AUTOMOTIVE_LAYOUTS, ROBOT_LAYOUTS]))
    sweep_count = min(scene.choose([2, 4, 8]), MAX_RAYS // directions.shape[1])
    return _create_rig(scene, directions, scene.draw_uniform(1.3, 2.2), 0.8, 0.0, sweep_count=sweep_count)


def _compute_beams(azimuth: np.ndarray, elevation: np.ndarray) -> np.ndarray:
    """Unit vectors (3, n) in the sensor frame, whose x axis points forwards."""
    return compute_directions(np.radians(azimuth), np.radians(elevation)).reshape(3, -1)


def _draw_rings(scene: StreetScene, layouts: tuple[BeamLayout, ...]) -> np.ndarray:
    """Directions (3, n) of one revolution, with calibration errors and sectors that the platform occludes."""
    indices, elevations = np.array(scene.choose(layouts)).T
    beam_count = int(indices[-1]) + 1
    elevation = np.interp(np.arange(beam_count), indices, elevations) + scene.rng.normal(0, 0.03, beam_count)
    step = scene.choose([0.17, 0.17, 0.2, 0.2, 0.35])
    azimuth = np.arange(-180, 180, step)
    for _ in range(scene.choose([0, 0, 0, 1, 4])):
        azimuth = azimuth[abs(azimuth - scene.draw_uniform(-180, 180)) > scene.draw_log_uniform(1, 20)]
    return _compute_beams(azimuth + scene.rng.uniform(0, step, (beam_count, 1)), elevation[:, None])


def _compute_rotation(roll: float, pitch: float, yaw: float) -> np.ndarray:
    """The sensor-to-map rotation. Angles are in radians; a positive `pitch` raises the x axis."""
    rotation = np.eye(3)
    for angle, (first, second) in ((roll, (1, 2)), (pitch, (0, 2)), (yaw, (0, 1))):
        step = np.eye(3)
        step[first, first] = step[second, second] = math.cos(angle)
        step[second, first], step[first, second] = math.sin(angle), -math.sin(angle)
        rotation = step @ rotation
    return rotation


def _add_antennas(scene: StreetScene, along: float, sensor_height: float) -> None:
    """Small parts of the platform, which a raw sweep shows as floating clusters near the sensor."""
    x, y = scene.roads[0].to_world(along, scene.lane).tolist()
    builder = ShapeBuilder(scene, Rect(x, y, 0, 0, 0))
    for _ in range(scene.choose([1, 2, 3])):
        offset = scene.choose([-1, 1]) * scene.draw_uniform(0.9, 1.8)
        base = (offset, scene.draw_uniform(-0.6, 0.6), sensor_height - scene.draw_uniform(0.25, 0.5))
        builder.add_box(base, (scene.draw_uniform(0.05, 0.2), scene.draw_uniform(0.05, 0.4), 0.1), SOLID)


def _create_rig(
    scene: StreetScene,
    directions: np.ndarray,
    height: float,
    tilt_deviation: float,
    subsample_probability: float,
    operator_count: int = 0,
    sweep_count: int = 1,
) -> ScannerRig:
    """Mount `directions` at `height` metres, with a roll and pitch error of `tilt_deviation` degrees."""
    rng, road = scene.rng, scene.roads[0]
    start, spacing = scene.draw_uniform(-18, 10), scene.draw_log_uniform(2, 25) / sweep_count
    roll, mount_pitch = np.radians(rng.normal(0, tilt_deviation, 2))
    for _ in range(operator_count):
        along = start + scene.choose([-1, 1]) * scene.draw_log_uniform(1.2, 6)
        x, y = road.to_world(along, scene.lane + scene.draw_uniform(-1, 1)).tolist()
        furniture.add_person(ShapeBuilder(scene, Rect(x, y, 0, 0.7, 0.7)))
    if sweep_count == 1 and scene.draw_bool(0.4):
        _add_antennas(scene, start, height)

    def generate_batches() -> Iterator[RayBatch]:
        for along in start + spacing * np.arange(sweep_count):
            axis = scene.terrain.drape(road.to_world(along + np.array([0, 2.0]), scene.lane), height)
            pitch = math.atan((axis[2, 1] - axis[2, 0]) / 2) + mount_pitch + rng.normal(0, 0.004)
            rotation = _compute_rotation(roll, pitch, along * road.curvature + rng.normal(0, 0.03))
            yield RayBatch.from_origin(axis[:, 0], rotation @ directions, along)

    is_subsampled = scene.draw_bool(subsample_probability)
    return ScannerRig(
        generate_batches(),
        max_range=scene.choose([scene.draw_uniform(30, 60), scene.draw_uniform(60, 120), 120.0]),
        range_noise=scene.draw_log_uniform(0.006, 0.03),
        misregistration=scene.draw_uniform(0.01, 0.06),
        keep_fraction=max(scene.draw_uniform(0.1, 0.3), 8000 / directions.shape[1]) if is_subsampled else 1.0,
        voxel_size=scene.choose([0.01, 0.01, 0.05]) if sweep_count == 1 else None,
    )

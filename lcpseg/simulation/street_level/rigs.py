"""Ground-level scanners: the origins and directions of their rays."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from lcpseg.simulation.street_level import sweeps
from lcpseg.simulation.street_level.layout import StreetScene
from lcpseg.simulation.street_level.rays import MAX_RAYS, RayBatch, ScannerRig
from lcpseg.simulation.terrain import LandUse

MAX_DRIVE_LENGTH = 90.0  # metres


def create_coarse_profiler(scene: StreetScene) -> ScannerRig:
    """Low-cost line scanners that see 100 to 270 degrees, often to one side only."""
    step, gap = math.radians(scene.choose([0.25, 0.5, 0.5, 1.0, 1.0])), scene.draw_log_uniform(0.07, 0.45)
    half_field_of_view, centre_angle = (
        math.radians(scene.choose([50, 90, 90, 95, 135])),
        scene.draw_uniform(-0.1, 0.5),
    )
    fan = np.arange(-half_field_of_view, half_field_of_view, step) + centre_angle
    yaw = scene.choose([0, 0, scene.draw_uniform(-0.7, 0.7)])
    tilt = scene.choose([0, 0, scene.draw_uniform(-0.4, 0.4)])
    fans = scene.choose([[fan], [math.pi - fan], *[[fan, math.pi - fan]] * 3])
    heads = [_compute_profile(fan, yaw, tilt) for fan in fans]
    batches = _scan_along_lane(scene, heads, gap, scene.choose([1, 1, 2]))
    max_range, range_noise = scene.draw_uniform(25, 70), scene.draw_log_uniform(0.008, 0.035)
    return ScannerRig(batches, max_range, range_noise, scene.draw_uniform(0.02, 0.07))


def create_survey_profiler(scene: StreetScene) -> ScannerRig:
    """One full circle, or two in crossed planes."""
    fan = np.arange(0, math.tau, math.radians(scene.draw_uniform(0.2, 0.45)))
    yaw = scene.draw_uniform(0.4, 0.8)
    tilt = scene.choose([0, scene.draw_uniform(0.2, 0.8), scene.draw_uniform(0.2, 0.8)])
    angles = scene.choose([(0,), (0,), (yaw,), (-yaw, yaw), (-yaw, yaw)])
    heads = [_compute_profile(fan, angle, tilt) for angle in angles]
    batches = _scan_along_lane(scene, heads, scene.draw_uniform(0.06, 0.12) * len(heads), 1)
    return ScannerRig(batches, scene.draw_uniform(40, 100), scene.draw_log_uniform(0.003, 0.012), 0.012)


def create_tilted_spinner(scene: StreetScene) -> ScannerRig:
    """A multi-beam head pitched steeply, so that its rings sweep the facades as the vehicle moves."""
    elevations = np.linspace(*scene.choose([(-30, 10, 32), (-15, 15, 16)]))
    rings = _compute_rings(elevations, scene.draw_uniform(0.4, 0.8))
    head = _rotate_vectors(rings, scene.draw_uniform(0.5, 1.4), 0)
    batches = _scan_along_lane(scene, [head], head.shape[1] / MAX_RAYS * scene.draw_uniform(45, 90), 1)
    max_range, range_noise = scene.choose([20, 30, 50, 70]), scene.draw_uniform(0.012, 0.03)
    return ScannerRig(batches, max_range, range_noise, scene.draw_uniform(0.01, 0.05))


def create_single_sweep(scene: StreetScene) -> ScannerRig:
    return _create_spinner(scene, 1)


def create_accumulated_sweeps(scene: StreetScene) -> ScannerRig:
    return _create_spinner(scene, scene.choose([3, 5, 8, 12, 20]))


def create_tripod(scene: StreetScene) -> ScannerRig:
    batches = _scan_from_stations(scene, scene.choose([1, 1, 2, 3]))
    return ScannerRig(batches, 120, scene.draw_log_uniform(0.002, 0.008), 0.008)


SCANNERS: dict[str, Callable[[StreetScene], ScannerRig]] = {
    "coarse_profiler": create_coarse_profiler,
    "survey_profiler": create_survey_profiler,
    "tilted_spinner": create_tilted_spinner,
    "single_sweep": create_single_sweep,
    "accumulated_sweeps": create_accumulated_sweeps,
    "tripod": create_tripod,
    "automotive_sweep": sweeps.create_automotive_sweep,
    "robot_sweep": sweeps.create_robot_sweep,
    "mast_sweep": sweeps.create_mast_sweep,
    "solid_state_sweep": sweeps.create_solid_state_sweep,
    "narrow_accumulation": sweeps.create_narrow_accumulation,
}


def _rotate_vectors(directions: np.ndarray, pitch: float, yaw: float | np.ndarray) -> np.ndarray:
    """Vectors (3, ...) pitched about y, then rotated about z; x is forwards."""
    x, y, z = directions
    x, z = x * math.cos(pitch) - z * math.sin(pitch), x * math.sin(pitch) + z * math.cos(pitch)
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array(np.broadcast_arrays(x * cos - y * sin, x * sin + y * cos, z))


def _compute_profile(fan: np.ndarray, yaw: float, tilt: float) -> np.ndarray:
    return _rotate_vectors(np.array([np.zeros_like(fan), np.cos(fan), np.sin(fan)]), tilt, yaw)


def _compute_rings(elevations: np.ndarray, step: float, view: float = 360.0) -> np.ndarray:
    """Directions (3, n), ring by ring. Angles are in degrees."""
    elevation, azimuth = np.radians(elevations)[:, None], np.radians(np.arange(-view / 2, view / 2, step))
    return _rotate_vectors(
        np.array([np.cos(elevation), np.zeros_like(elevation), np.sin(elevation)]), 0, azimuth
    ).reshape(3, -1)


def _scan_along_lane(
    scene: StreetScene, heads: list[np.ndarray], gap: float, passes: int
) -> Iterator[RayBatch]:
    """Emit `heads`, each (3, n) in the vehicle's frame, about every `gap` metres along the lane."""
    rng, road, height = scene.rng, scene.roads[0], scene.draw_uniform(1.8, 3)
    length = min(MAX_RAYS / passes / sum(head.shape[1] for head in heads) * gap, MAX_DRIVE_LENGTH)
    for pass_index in range(passes):
        scan_indices = np.arange(int(length / gap))
        amplitude = scene.draw_uniform(0, 0.5)
        speed = 1 + amplitude * np.sin(
            scan_indices * gap / scene.draw_uniform(4, 15) + scene.draw_uniform(0, 6)
        )
        along = np.cumsum(gap * speed) - length / 2
        across = scene.lane + scene.draw_uniform(-0.4, 0.4)
        origins = scene.terrain.drape(road.to_world(along, across), height)
        yaw = along * road.curvature + pass_index * math.pi + rng.normal(0, 0.002, len(along))
        for head in heads:
            directions = _rotate_vectors(head[:, None], 0, yaw[:, None]).reshape(3, -1)
            ray_count = head.shape[1]
            yield RayBatch(np.repeat(origins, ray_count, axis=1), directions, np.repeat(along, ray_count))


def _create_spinner(scene: StreetScene, sweeps: int) -> ScannerRig:
    """A level head of 16 to 128 beams on a car's roof or a robot."""
    non_uniform = np.interp(np.arange(64), [0, 5, 58, 63], [-25, -6, 3, 15])  # most beams near the horizon
    uniform_layouts = [(-15, 15, 16), (-30.7, 10.7, 32), (-24.8, 2, 64)]
    uniform_layouts += [(-22.5, 22.5, 64), (-22.5, 22.5, 128), (-45, 45, 128)]
    elevations = scene.choose([non_uniform, non_uniform, *(np.linspace(*beams) for beams in uniform_layouts)])
    step = max(scene.draw_uniform(0.1, 0.3), min(360 * len(elevations) * sweeps / MAX_RAYS, 0.45))
    head, road = _compute_rings(elevations, step), scene.roads[0]
    sweeps = min(sweeps, MAX_RAYS // head.shape[1])
    height, gap = scene.draw_uniform(1.2, 2.4), scene.draw_log_uniform(4, 50) / sweeps
    start = scene.draw_uniform(-10, 10) - gap * (sweeps - 1) / 2

    def generate_batches() -> Iterator[RayBatch]:
        for along in start + gap * np.arange(sweeps):
            lane_points = scene.terrain.drape(road.to_world(along + np.array([0, 1.0]), scene.lane), height)
            pitch = lane_points[2, 1] - lane_points[2, 0] + scene.rng.normal(0, 0.008)
            directions = _rotate_vectors(head, pitch, along * road.curvature + scene.rng.normal(0, 0.01))
            yield RayBatch.from_origin(lane_points[:, 0], directions, along)

    max_range, range_noise = scene.draw_uniform(60, 120), scene.draw_uniform(0.008, 0.03)
    return ScannerRig(generate_batches(), max_range, range_noise, scene.draw_uniform(0.015, 0.11))


def _scan_from_stations(scene: StreetScene, count: int) -> Iterator[RayBatch]:
    rng, terrain, road = scene.rng, scene.terrain, scene.roads[0]
    spread = road.half_width + road.pavement + scene.choose([0, 0, 8])
    positions = road.to_world(rng.uniform(-20, 20, 50), rng.uniform(-spread, spread, 50))
    is_clear = np.all(
        [terrain.get_use(positions + shift) <= LandUse.PAVED for shift in (-0.7, 0, 0.7)], axis=0
    )
    field_of_view = scene.choose([360, 360, 360, 200]) if count == 1 else 360
    step = math.sqrt(field_of_view * 85 * count / MAX_RAYS) * scene.draw_uniform(0.8, 1)  # degrees
    for position in positions.T[np.argsort(~is_clear, kind="stable")[:count]]:
        height = scene.draw_uniform(1.3, 2)
        rings = _compute_rings(np.arange(-55, 70, step), step, field_of_view)
        directions = _rotate_vectors(rings, 0, scene.draw_uniform(0, math.tau))
        # Close to the tripod many rays fall in one voxel, so most of them are dropped.
        downward_component = (-directions[2]).clip(0.01)
        footprint = (
            height * math.radians(step)
        ) ** 2 / downward_component**3  # square metres of level ground to a ray
        keep_mask = rng.random(len(downward_component)) < footprint / 0.04**2
        yield RayBatch.from_origin(terrain.drape(position, height), directions[:, keep_mask], 0.0)

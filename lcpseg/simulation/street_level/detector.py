"""Convert a rig's rays to a scan: dropouts, noise, mixed pixels, later returns, motion and thinning."""

import math
from typing import NamedTuple

import numpy as np

from lcpseg.geometry.voxels import compute_voxel_codes, enumerate_cells
from lcpseg.simulation.scan import SimulatedScan
from lcpseg.simulation.shapes import ClassCode, Rect
from lcpseg.simulation.street_level.colours import draw_colours
from lcpseg.simulation.street_level.grass import intercept_rays
from lcpseg.simulation.street_level.layout import SIZE, StreetScene
from lcpseg.simulation.street_level.rays import RayBatch, RayIndex, ScannerRig, build_ray_index, trace_rays
from lcpseg.simulation.terrain import LandUse

MIN_RANGE = 0.8  # metres
DEAD_ZONE = 0.6  # metres after a return in which no other is detected
MIXING_DEPTH = 1.2  # metres; a beam split between surfaces this close gives one point between them
GRASS_HEIGHT = 0.2  # metres; plants below it count as ground
MAX_POINTS = 300_000
GRASS_INDEX = -2  # replaces a shape index where the grass layer stops a ray


class DetectorModel(NamedTuple):
    max_returns: int
    dropout: float  # fraction of pulses lost at random
    mixing: float  # fraction of the pulses at an edge that give a mixed pixel
    grazing: float  # the sine of the incidence below which level ground fades
    on_wires: float  # fraction of the pulses on a wire that are detected


def scan_street(scene: StreetScene, rig: ScannerRig) -> SimulatedScan:
    """Scan `scene` with `rig`, and rotate it to a random heading about its centre."""
    rng, terrain = scene.rng, scene.terrain
    ray_index = build_ray_index(terrain, scene.build_table())
    detector = DetectorModel(
        max_returns=scene.choose([1, 1, 1, 1, 2, 3]),
        dropout=scene.draw_log_uniform(0.003, 0.12),
        mixing=scene.choose([0.0, 0.1, 0.35]),
        grazing=scene.draw_log_uniform(0.01, 0.08),
        on_wires=min(scene.draw_log_uniform(0.15, 1.5), 1),
    )
    batches = [_compute_returns(scene, ray_index, rig, detector, batch) for batch in rig.batches]
    xyz, fields, travelled = (np.concatenate(column, axis=-1) for column in zip(*batches, strict=True))
    codes = fields[2]
    _apply_motion(scene, xyz, np.flatnonzero(codes == ClassCode.VEHICLE), travelled)

    vegetation_indices = np.flatnonzero(codes == ClassCode.VEGETATION)
    codes[
        vegetation_indices[
            xyz[2, vegetation_indices] - terrain.get_height(xyz[:2, vegetation_indices]) < GRASS_HEIGHT
        ]
    ] = ClassCode.GROUND
    grass = scene.draw_log_uniform(0.01, 0.1) * np.exp(0.5 * terrain.draw_noise(8))
    grass *= terrain.use <= LandUse.CLEARED
    if scene.grass is not None:
        grass *= scene.grass.height < 0.05  # elsewhere the layer has already raised the returns
    ground = np.flatnonzero(codes == ClassCode.GROUND)
    xyz[2, ground] += terrain.lookup(grass.clip(max=GRASS_HEIGHT), xyz[:2, ground]) * rng.random(len(ground))

    xyz[:2] = Rect(0, 0, scene.draw_uniform(0, math.tau), 0, 0).to_world(*(xyz[:2] - SIZE / 2))
    points = np.ascontiguousarray(xyz.T)
    kept_indices = _thin_points(points, rig.voxel_size or scene.draw_uniform(0.03, 0.06))
    if rig.keep_fraction < 1:
        kept_indices = kept_indices[rng.random(len(kept_indices)) < rig.keep_fraction]
    return_number, return_count, codes = fields[:, kept_indices]
    return SimulatedScan(
        points[kept_indices],
        return_number,
        return_count,
        codes,
        draw_colours(points[kept_indices], codes, rng),
    )


def _thin_points(points: np.ndarray, voxel: float) -> np.ndarray:
    """The first point in each voxel, which leaves the noise unbiased. `voxel` grows to meet MAX_POINTS."""
    while len(kept_indices := enumerate_cells(compute_voxel_codes(points, voxel))[0]) > MAX_POINTS:
        voxel *= 1.2
    return kept_indices


def _compute_returns(
    scene: StreetScene, ray_index: RayIndex, rig: ScannerRig, detector: DetectorModel, batch: RayBatch
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positions (3, n); return number, number of returns and class (3, n); and the distance travelled."""
    rng, (origins, directions, travelled) = scene.rng, batch
    # The indices GRASS_INDEX (-2) and GROUND (-1) select the appended values.
    class_codes = np.append(ray_index.shapes["code"], [ClassCode.VEGETATION, ClassCode.GROUND]).astype(
        np.uint8
    )
    reflectances = np.append(ray_index.shapes["reflectance"], [1, 1])
    ray, start_ranges = np.arange(len(travelled)), np.zeros(len(travelled))
    counts, batches = np.zeros(len(ray), np.uint8), []
    starts, steps = origins, directions
    for _ in range(detector.max_returns):
        ranges, hit_indices = trace_rays(ray_index, starts, steps, float(rig.max_range), rng)
        if scene.grass is not None:
            limits = ranges.clip(max=rig.max_range)
            grass_ranges = intercept_rays(scene.grass, ray_index.cell, starts, steps, limits, rng)
            hit_indices[grass_ranges < ranges] = GRASS_INDEX
            ranges = np.minimum(ranges, grass_ranges)
        hit = np.flatnonzero(np.isfinite(ranges))
        ray, ranges, hit_indices = ray[hit], ranges[hit] + start_ranges[hit], hit_indices[hit]
        codes = class_codes[hit_indices]
        probability = reflectances[hit_indices].clip(max=1) * (1 - detector.dropout)
        probability *= (4 * (1 - ranges / rig.max_range)).clip(0, 1)
        incidence_factor = (abs(directions[2, ray]) / detector.grazing).clip(0.15, 1)
        probability *= np.where(codes == ClassCode.GROUND, incidence_factor, 1)
        probability[codes == ClassCode.WIRE] *= detector.on_wires
        is_detected = (rng.random(len(ray)) < probability) & (ranges > MIN_RANGE)
        counts[ray[is_detected]] += 1
        measured_ranges = _mix_edges(rng, ray, ranges, detector.mixing) + rng.normal(
            0, rig.range_noise, len(ray)
        )
        detected = ray[is_detected]
        batches.append((detected, measured_ranges[is_detected], counts[detected], codes[is_detected]))
        # Leaves and wires often stop only part of a beam.
        is_partial = np.isin(codes, [ClassCode.VEGETATION, ClassCode.WIRE])
        continues = is_partial & (rng.random(len(ray)) < 0.4)
        ray, start_ranges = ray[continues], ranges[continues] + DEAD_ZONE
        steps = directions.take(ray, axis=1)
        starts = origins.take(ray, axis=1) + steps * start_ranges
    ray, ranges, return_number, codes = (np.concatenate(column) for column in zip(*batches, strict=True))
    xyz = origins.take(ray, axis=1) + directions.take(ray, axis=1) * ranges
    xyz += rng.normal(0, rig.misregistration, (3, 1)) * [[1], [1], [0.3]]
    return xyz, np.array([return_number, counts[ray], codes]), travelled[ray]


def _mix_edges(rng: np.random.Generator, ray: np.ndarray, ranges: np.ndarray, fraction: float) -> np.ndarray:
    """Move a `fraction` of the `ranges` at small depth steps towards the range of the next ray."""
    step = np.diff(ranges)
    edges = np.flatnonzero((np.diff(ray) == 1) & (abs(step) > 0.2) & (abs(step) < MIXING_DEPTH))
    edges = edges[rng.random(len(edges)) < fraction]
    mixed_ranges = ranges.copy()
    mixed_ranges[edges] += step[edges] * rng.uniform(0, 0.5, len(edges))
    return mixed_ranges


def _apply_motion(
    scene: StreetScene, xyz: np.ndarray, on_vehicles: np.ndarray, travelled: np.ndarray
) -> None:
    """Shift the points of each moving vehicle to its position at their acquisition time."""
    x, y = xyz[:2, on_vehicles]
    for outline in scene.moving:
        along, across = Rect(0, 0, -outline.heading, 0, 0).to_world(x - outline.x, y - outline.y)
        is_inside = (abs(along) < outline.length / 2 + 0.2) & (abs(across) < outline.width / 2 + 0.2)
        selected = on_vehicles[is_inside]
        if len(selected):
            drift = scene.draw_uniform(-0.6, 0.6) * (travelled[selected] - travelled[selected].mean())
            moved = xyz[:2, selected] + outline._replace(x=0, y=0).to_world(drift, 0)
            xyz[2, selected] += scene.terrain.get_height(moved) - scene.terrain.get_height(xyz[:2, selected])
            xyz[:2, selected] = moved

"""Simulate an airborne scan from a seed."""

import math
from collections.abc import Sequence

import numpy as np

from lcpseg.errors import SettingsError
from lcpseg.geometry.sampling import draw_log_uniform
from lcpseg.simulation.landscapes import BASIC_LANDSCAPES, LANDSCAPES, MINIMUM_SIZES
from lcpseg.simulation.scan import SimulatedScan
from lcpseg.simulation.scanner import draw_sensor, scan_from_air
from lcpseg.simulation.scene import Scene, create_rng, validate_name

SPARSE_DENSITIES, DENSE_DENSITIES = (0.25, 2.0), (2.0, 40.0)  # points per square metre
TARGETED_SPARSE_DENSITIES, TARGETED_DENSE_DENSITIES = (0.5, 2.0), (2.0, 30.0)
MINIMUM_POINTS, MAXIMUM_POINTS = 70_000, 300_000  # of a targeted training scene
MAXIMUM_SIZE = 700.0  # metres
MAXIMUM_ATTEMPTS = 4


def simulate_airborne(
    seed: int, size: float = 120.0, density: float | None = None, landscape: str | None = None
) -> SimulatedScan:
    """Scan a random square `size` metres wide at about `density` points per square metre.

    A `density` or `landscape` of None is drawn from `seed`; the landscape then from `BASIC_LANDSCAPES`.
    """
    rng = create_rng(seed)
    drawn_density = draw_log_uniform(rng, SPARSE_DENSITIES[0], DENSE_DENSITIES[1])
    drawn_landscape = str(rng.choice(list(BASIC_LANDSCAPES)))
    density = drawn_density if density is None else density
    landscape = drawn_landscape if landscape is None else landscape
    validate_name("landscape", landscape, LANDSCAPES)
    if not (0 < size < math.inf and 0 < density < math.inf):
        raise SettingsError(f"size {size} and density {density} must both be positive numbers")
    scene = Scene(rng, size)
    LANDSCAPES[landscape](scene)
    return scan_from_air(scene, draw_sensor(scene, density), density)


def simulate_training_scene(seed: int, landscapes: Sequence[str]) -> tuple[str, SimulatedScan]:
    """The landscape and the scan for `seed`. Consecutive seeds cycle through `landscapes`."""
    rng = np.random.default_rng([abs(seed), 1])  # independent of the scene's own stream
    round_index, index = divmod(seed, len(landscapes))
    simulate = _simulate_basic_scene if landscapes[index] in BASIC_LANDSCAPES else _simulate_targeted_scene
    return landscapes[index], simulate(rng, seed, landscapes[index], round_index)


def _simulate_basic_scene(
    rng: np.random.Generator, seed: int, landscape: str, round_index: int
) -> SimulatedScan:
    """Every third round is sparse."""
    density = draw_log_uniform(rng, *(SPARSE_DENSITIES if round_index % 3 == 2 else DENSE_DENSITIES))
    point_count = np.interp(
        math.log(density), np.log([SPARSE_DENSITIES[0], DENSE_DENSITIES[1]]), [70_000, 230_000]
    )
    size = math.sqrt(point_count * rng.uniform(0.9, 1.1) / density)
    return simulate_airborne(seed, size, density, landscape)


def _simulate_targeted_scene(
    rng: np.random.Generator, seed: int, landscape: str, round_index: int
) -> SimulatedScan:
    """Two rounds in five are sparse. The density is lowered where `MINIMUM_SIZES` requires it."""
    density = draw_log_uniform(
        rng, *(TARGETED_SPARSE_DENSITIES if round_index % 5 in (1, 3) else TARGETED_DENSE_DENSITIES)
    )
    point_count = np.interp(math.log(density), np.log([0.5, 30]), [100_000, 220_000]) * rng.uniform(0.9, 1.1)
    size = max(math.sqrt(point_count / density), MINIMUM_SIZES.get(landscape, 0) * rng.uniform(1, 1.3))
    density = min(density, 0.8 * MAXIMUM_POINTS / size**2)
    for _ in range(MAXIMUM_ATTEMPTS):
        scan = simulate_airborne(seed, size, density, landscape)
        if MINIMUM_POINTS <= len(scan.xyz) <= MAXIMUM_POINTS:
            break
        # Water with few returns leaves too few points: rescale the area towards `point_count`.
        size = min(size * min(math.sqrt(point_count / max(len(scan.xyz), 1)), 1.6), MAXIMUM_SIZE)
    return scan

"""The village that `lcpseg demo` labels."""

import numpy as np

from lcpseg.simulation import settlements, streets
from lcpseg.simulation.powerlines import build_power_line
from lcpseg.simulation.scan import SimulatedScan
from lcpseg.simulation.scanner import AirborneSensor, scan_from_air
from lcpseg.simulation.scene import Scene
from lcpseg.simulation.shapes import Rect
from lcpseg.simulation.terrain import raise_hills
from lcpseg.simulation.vegetation import Species, plant_shrubs, plant_trees, scatter_points

SEED = 6
SENSOR = AirborneSensor(
    pattern="parallel",
    line_ratio=1.0,
    footprint=0.3,
    dead_zone=1.0,
    threshold=0.1,
    max_returns=5,
    range_noise=0.015,
    misalignment=0.01,
    scan_angles=(2, -14, 14),
)


def demo_scan() -> SimulatedScan:
    """A village 100 m across, with gardens, cars and a power line. The seed is fixed."""
    scene = Scene(np.random.default_rng(SEED), 100.0)
    raise_hills(scene.terrain, slope=0.05, roughness=0.03)
    plots = (Rect(50, 36, 0.2, 150, 6), Rect(38, 50, 1.85, 150, 5))
    roads = [streets.fit_street(scene, plot) for plot in plots]
    streets.pave_streets(scene, roads)
    build_power_line(scene, Rect(72, 84, -0.2, 240, 0), height=24)
    for road in roads:
        settlements.build_along(scene, [road], (17, 22), (20, 25), settlements.build_homestead)
        streets.add_furniture(scene, road, occupancy=0.2)
    species = Species(height=10, opacity=0.5, conifer_fraction=0.2)
    plant_trees(scene, scatter_points(scene, 8, 0.45, 25), species, 0.3)
    plant_shrubs(scene, scatter_points(scene, 4, 0.1, 15), height=1.4, opacity=1.5)
    return scan_from_air(scene, SENSOR, density=14)

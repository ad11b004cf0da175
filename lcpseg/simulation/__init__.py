"""Procedural scenes and scanners, for the demo, for tests and as extra training data."""

from lcpseg.simulation.airborne import simulate_airborne
from lcpseg.simulation.demo import demo_scan
from lcpseg.simulation.landscapes import LANDSCAPES
from lcpseg.simulation.scan import SimulatedScan
from lcpseg.simulation.street_level.districts import DISTRICTS
from lcpseg.simulation.street_level.rigs import SCANNERS
from lcpseg.simulation.street_level.simulate import simulate_street

__all__ = [
    "DISTRICTS",
    "LANDSCAPES",
    "SCANNERS",
    "SimulatedScan",
    "demo_scan",
    "simulate_airborne",
    "simulate_street",
]

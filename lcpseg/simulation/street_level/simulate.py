"""Simulate a mobile or tripod scan from a seed."""

from lcpseg.simulation.scan import SimulatedScan
from lcpseg.simulation.scene import create_rng, validate_name
from lcpseg.simulation.street_level.detector import scan_street
from lcpseg.simulation.street_level.districts import DISTRICTS
from lcpseg.simulation.street_level.layout import StreetScene
from lcpseg.simulation.street_level.rigs import SCANNERS

# A seed indexes both cycles. Their lengths, 14 and 25, are coprime, so 350 seeds cover every pair.
DISTRICT_CYCLE = (*DISTRICTS, "residential_street", "residential_street")
SCANNER_CYCLE = (
    *("coarse_profiler", "automotive_sweep", "survey_profiler", "mast_sweep", "accumulated_sweeps"),
    *("automotive_sweep", "tripod", "robot_sweep", "coarse_profiler", "single_sweep"),
    *("automotive_sweep", "tilted_spinner", "mast_sweep", "narrow_accumulation", "solid_state_sweep"),
    *("automotive_sweep", "survey_profiler", "robot_sweep", "accumulated_sweeps", "mast_sweep"),
    *("coarse_profiler", "automotive_sweep", "tripod", "robot_sweep", "narrow_accumulation"),
)


def simulate_street(seed: int, district: str | None = None, scanner: str | None = None) -> SimulatedScan:
    """Scan a random street from the ground. A `district` or `scanner` of None follows from `seed`."""
    rng = create_rng(seed)
    district = get_district(seed) if district is None else district
    scanner = SCANNER_CYCLE[seed % len(SCANNER_CYCLE)] if scanner is None else scanner
    validate_name("district", district, DISTRICTS)
    validate_name("scanner", scanner, SCANNERS)
    scene = StreetScene(rng)
    DISTRICTS[district](scene)
    return scan_street(scene, SCANNERS[scanner](scene))


def get_district(seed: int) -> str:
    return DISTRICT_CYCLE[seed % len(DISTRICT_CYCLE)]

import numpy as np
import pytest

from lcpseg.simulation import DISTRICTS, SCANNERS
from lcpseg.simulation.shapes import Rect
from lcpseg.simulation.street_level import detector, simulate
from lcpseg.simulation.street_level.layout import SIZE, Road, StreetScene


def create_level_scene(seed):
    scene = StreetScene(np.random.default_rng(seed))
    scene.roads.append(Road(Rect(SIZE / 2, SIZE / 2, 0, 0, 0), 1e-5, 3, 1))
    return scene


@pytest.mark.parametrize(
    ("scanner", "min_height", "max_height", "max_span"),
    [("automotive_sweep", 1.6, 2.1, 47), ("robot_sweep", 0.6, 1.4, 105), ("mast_sweep", 2, 2.6, 48)],
)
def test_a_sweep_has_one_origin_and_a_limited_elevation_span(scanner, min_height, max_height, max_span):
    for seed in range(5):
        (batch,) = SCANNERS[scanner](create_level_scene(seed)).batches
        assert not np.ptp(batch.origins, axis=1).any()
        assert min_height <= batch.origins[2, 0] <= max_height
        np.testing.assert_allclose(np.linalg.norm(batch.directions, axis=0), 1)
        assert 15 < np.degrees(np.ptp(np.arcsin(batch.directions[2]))) < max_span


def test_a_solid_state_sweep_is_a_forward_wedge():
    for seed in range(8):
        (batch,) = SCANNERS["solid_state_sweep"](create_level_scene(seed)).batches
        azimuth = np.degrees(np.arctan2(batch.directions[1], batch.directions[0]))
        assert 65 < np.ptp(azimuth) < 125
        assert abs(azimuth.mean()) < 8


def test_keep_fraction_selects_a_subset_of_the_points():
    scans = []
    for keep_fraction in (1.0, 0.2):
        scene = create_level_scene(1)
        rig = SCANNERS["automotive_sweep"](scene)._replace(keep_fraction=keep_fraction)
        scans.append(detector.scan_street(scene, rig))
    full, subsampled = scans
    assert len(subsampled.xyz) / len(full.xyz) == pytest.approx(0.2, abs=0.02)
    assert np.isin(subsampled.xyz[:, 0], full.xyz[:, 0]).all()


def test_consecutive_seeds_cover_every_district_and_scanner_pair():
    districts, scanners = simulate.DISTRICT_CYCLE, simulate.SCANNER_CYCLE
    pairs = {(districts[seed % len(districts)], scanners[seed % len(scanners)]) for seed in range(350)}
    assert pairs == {(district, scanner) for district in DISTRICTS for scanner in SCANNERS}

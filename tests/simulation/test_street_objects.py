import numpy as np
import pytest

from lcpseg.simulation.shapes import ClassCode, Rect
from lcpseg.simulation.street_level import detector, fences, grass, hedges, machinery, parcels, rigs, thickets
from lcpseg.simulation.street_level.layout import SIZE, GrassLayer, Road, StreetScene
from lcpseg.simulation.street_level.rays import build_ray_index, trace_rays

RAY_COUNT = 4000
ROADSIDE_PATH = np.array([[44.0, 56.0], [56.0, 56.0]])


@pytest.fixture
def scene():
    scene = StreetScene(np.random.default_rng(0))
    scene.roads.append(Road(Rect(SIZE / 2, SIZE / 2, 0, 0, 0), 1e-5, 3, 1))
    return scene


def cast_horizontal_rays(scene):
    """The hit positions (3, n) and class codes of level rays from the road towards +y."""
    x, z = scene.rng.uniform(45, 55, RAY_COUNT), scene.rng.uniform(0.05, 6, RAY_COUNT)
    origins = np.array([x, np.full(RAY_COUNT, 50.0), z])
    directions = np.repeat([[0.0], [1.0], [0.0]], RAY_COUNT, axis=1)
    index_grid = build_ray_index(scene.terrain, scene.build_table())
    ranges, indices = trace_rays(index_grid, origins, directions, 20.0, scene.rng)
    is_hit = np.isfinite(ranges)
    return origins[:, is_hit] + directions[:, is_hit] * ranges[is_hit], index_grid.shapes["code"][
        indices[is_hit]
    ]


@pytest.mark.parametrize("kind", fences.HEIGHT_RANGES)
def test_a_fence_is_thin_and_within_its_height_range(scene, kind):
    fences.build_fence(scene, ROADSIDE_PATH, kind)
    hits, codes = cast_horizontal_rays(scene)
    min_height, max_height = fences.HEIGHT_RANGES[kind]
    assert set(codes) == {ClassCode.OTHER}
    assert min_height - 0.2 < hits[2].max() < max_height + 0.5
    assert np.quantile(abs(hits[1] - 56), 0.9) < 0.45


def test_a_clipped_hedge_is_vegetation_of_the_requested_size(scene):
    hedges.plant_clipped_hedge(scene, ROADSIDE_PATH, height=1.5, width=1.2)
    hits, codes = cast_horizontal_rays(scene)
    assert set(codes) == {ClassCode.VEGETATION}
    assert np.quantile(hits[2], 0.98) == pytest.approx(1.5, abs=0.3)
    assert len(codes) > 0.7 * RAY_COUNT * 1.5 / 6
    assert 55.2 < np.median(hits[1]) < 56


def test_leaf_clusters_stay_out_of_the_scanner_corridor(scene):
    in_lane, above_lane, next_to_lane = (50, 50, 1), (50, 50, 6), (50, 54, 1)
    thickets.add_leaf_clusters(scene, np.array([in_lane, above_lane, next_to_lane], float).T, 0.3, 5)
    assert scene.build_table()[["x", "y", "z"]].tolist() == [above_lane, next_to_lane]


@pytest.mark.parametrize(
    ("build", "expected_code"),
    [
        (machinery.build_tractor, ClassCode.VEHICLE),
        (machinery.build_trailer, ClassCode.VEHICLE),
        (machinery.build_log_pile, ClassCode.OTHER),
        (machinery.build_bales, ClassCode.OTHER),
        (machinery.build_container, ClassCode.OTHER),
    ],
)
def test_an_object_has_its_class_and_reserves_its_plot(scene, build, expected_code):
    site = Rect(50, 58, 0, 0, 0)
    build(scene, site)
    shape_count = len(scene.build_table())
    assert set(cast_horizontal_rays(scene)[1]) == {expected_code}
    build(scene, site)
    assert len(scene.build_table()) == shape_count


def test_a_retaining_wall_covers_the_step_of_a_raised_garden(scene):
    parcels.raise_garden(scene, scene.roads[0], 1, -8, 8, depth=6)
    rise = scene.terrain.get_height(np.array([50.0, 57.0]))
    assert 0.3 <= rise <= 1.3
    assert scene.terrain.get_height(np.array([50.0, 53.5])) == 0
    hits, _ = cast_horizontal_rays(scene)
    np.testing.assert_allclose(hits[1], 54.25, atol=0.01)
    assert hits[2].max() > rise


def test_grass_attenuates_rays_exponentially(scene):
    ones = np.ones_like(scene.terrain.height)
    layer = GrassLayer(top=ones, height=ones, opacity=2 * ones)
    directions = np.repeat([[1.0], [0.0], [0.0]], RAY_COUNT, axis=1)

    def intercept_at(height, max_range):
        origins = np.repeat([[20.0], [50.0], [height]], RAY_COUNT, axis=1)
        max_ranges = np.full(RAY_COUNT, max_range)
        return grass.intercept_rays(layer, scene.terrain.cell, origins, directions, max_ranges, scene.rng)

    expected_mean = grass.MARCH_STEP / 2 + 1 / (2 * (0.1 + 1.5 * 0.5))
    assert intercept_at(0.5, 50.0).mean() == pytest.approx(expected_mean, rel=0.06)
    assert np.isinf(intercept_at(1.1, 50.0)).all()
    truncated = intercept_at(0.5, 0.3)
    assert truncated[np.isfinite(truncated)].max() < 0.3


@pytest.mark.parametrize(("height", "min_fraction", "max_fraction"), [(0.15, 0, 0), (0.9, 0.85, 1)])
def test_only_tall_grass_is_vegetation_and_hides_the_ground(scene, height, min_fraction, max_fraction):
    ones = np.ones_like(scene.terrain.height)
    scene.grass = GrassLayer(height * ones, height * ones, 5 * ones)
    scan = detector.scan_street(scene, rigs.SCANNERS["automotive_sweep"](scene))
    assert min_fraction <= np.mean(scan.classification == ClassCode.VEGETATION) <= max_fraction
    assert scan.xyz[scan.classification == ClassCode.GROUND, 2].max() < 0.25

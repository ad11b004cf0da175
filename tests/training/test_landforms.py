"""The terrain, water and sensor augmentations keep the labels correct."""

from collections import Counter

import numpy as np
import pytest

from lcpseg.geometry.preprocessing import Preprocessing
from lcpseg.training import landforms, sensors
from lcpseg.training.augment import Crop
from lcpseg.training.augmenter import CropAugmenter
from lcpseg.training.flooding import flood_terrain, pave_terrain
from lcpseg.training.labels import LabelMap
from lcpseg.training.recipe import AUGMENTATION_SHARES, LabelClass, Recipe

CLASS_NAMES = ["ground", "vegetation", "building", "water", "low noise", "high noise"]
GROUND, VEGETATION, BUILDING, WATER, LOW_NOISE, HIGH_NOISE = range(1, 7)


def build_crop(point_count=6000, slope=0.0):
    """Ground with a canopy 8 to 10 m above its eastern half."""
    rng = np.random.default_rng(0)
    points = rng.uniform([-25, -25, 0], [25, 25, 0], (point_count, 3)).astype(np.float32)
    is_canopy = (points[:, 0] > 0) & (rng.random(point_count) < 0.6)
    points[:, 2] = slope * points[:, 1] + is_canopy * rng.uniform(8, 10, point_count)
    labels, black = np.where(is_canopy, VEGETATION, GROUND).astype(np.uint8), np.zeros_like(points)
    intensity = rng.random(point_count, np.float32)
    return Crop(points, np.zeros(point_count, np.uint8), labels, black[:, :0], black, intensity, black[:0])


def generate_results(augment, *arguments):
    return [augment(*arguments, np.random.default_rng(seed)) for seed in range(12)]


@pytest.mark.parametrize("augment", [landforms.add_terrain_step, landforms.add_micro_relief])
def test_objects_and_surroundings_move_with_the_terrain(augment):
    crop = build_crop()
    crop = crop._replace(surroundings=crop.points - np.float32([0, 0, 5]))
    results = generate_results(augment, crop)
    assert np.median([np.ptp(result.points[:, 2] - crop.points[:, 2]) for result in results]) > 0.5
    for result in results:
        np.testing.assert_allclose(result.points - result.surroundings, [[0, 0, 5]] * 6000, atol=1e-4)


def test_flattening_keeps_heights_above_the_ground():
    crop = build_crop(slope=0.3)
    flat = landforms.flatten_terrain(crop, crop.labels == GROUND, 0.0, np.random.default_rng(0))
    assert np.quantile(np.abs(flat.points[:, 2] - build_crop().points[:, 2]), 0.95) < 0.1


def test_canopy_augmentations_keep_the_open_ground():
    crop = build_crop()
    is_ground = crop.labels == GROUND
    for result in generate_results(landforms.close_canopy, crop, is_ground):
        ground_x = result.points[result.labels == GROUND, 0]
        assert np.sum(ground_x < -2) == np.sum(crop.points[:, 0] < -2) > 4 * np.sum(ground_x > 0)
    for result in generate_results(landforms.shorten_vegetation, crop, is_ground, ~is_ground):
        assert np.array_equal(result.points[:, 2] == 0, is_ground) and result.points[:, 2].max() < 5.3


def test_water_is_level_below_the_land_and_leaves_the_input_unchanged():
    crop = build_crop(slope=0.1)
    for result in generate_results(flood_terrain, crop, crop.labels == GROUND, WATER):
        water, ground = (result.points[result.labels == label, 2] for label in (WATER, GROUND))
        assert len(water) and water.std() < 0.5 and np.median(water) < np.median(ground)
    assert all(map(np.array_equal, crop, build_crop(slope=0.1)))


def test_paved_land_is_as_level_as_water_and_keeps_its_returns():
    crop = build_crop(slope=0.1)
    for result in generate_results(pave_terrain, crop, crop.labels == GROUND, GROUND):
        lowest_strip = result.points[(result.labels == GROUND) & (result.points[:, 1] < -20), 2]
        assert len(result.points) == len(crop.points) and lowest_strip.std() < 0.15


def test_noise_is_clear_of_the_surfaces():
    crop = build_crop()
    for result in generate_results(sensors.add_low_noise, crop, crop.labels == GROUND, LOW_NOISE):
        assert np.quantile(result.points[result.labels == LOW_NOISE, 2], 0.99) < -0.25
    for result in generate_results(sensors.add_high_noise, crop, HIGH_NOISE):
        assert result.points[result.labels == HIGH_NOISE, 2].min() > 20


def test_a_narrow_field_of_view_removes_only_high_points():
    crop = build_crop()
    results = generate_results(sensors.limit_field_of_view, crop, crop.labels == GROUND)
    assert {np.sum(result.labels == GROUND) for result in results} == {np.sum(crop.labels == GROUND)}
    assert min(np.sum(result.labels == VEGETATION) for result in results) == 0


def test_intensity_is_sometimes_dropped_and_never_invented():
    results = generate_results(sensors.vary_intensity, build_crop())
    assert {np.isnan(result.intensity).mean() for result in results} == {0, 1}
    crop = build_crop()._replace(intensity=np.full(6000, np.nan, np.float32))
    for result in generate_results(flood_terrain, crop, crop.labels == GROUND, WATER):
        assert np.isnan(result.intensity).all()


@pytest.mark.parametrize("point_count", [1, 60, 2000])
def test_all_augmentations_together_give_finite_float32_crops(point_count):
    classes = [LabelClass(name, code) for code, name in enumerate(CLASS_NAMES, 1)]
    recipe = Recipe(classes=classes, **dict.fromkeys(AUGMENTATION_SHARES, 0.5))
    label_map = LabelMap(recipe, Counter({1: 1, 2: 1}), {}, [0])
    augmenter = CropAugmenter(label_map, Preprocessing(regions=True, intensity=True), recipe)
    crop, labels = build_crop(point_count), set()
    for seed in range(60):
        result = augmenter.augment_crop(crop, point_count / 2500, np.random.default_rng(seed))
        assert {len(array) for array in result[:-1]} == {len(result.points)}
        assert result.points.dtype == np.float32 and np.isfinite(result.points).all()
        labels.update(result.labels.tolist())
    assert point_count < 2000 or labels >= {WATER, LOW_NOISE, HIGH_NOISE}

"""Augmentation changes how a crop looks, and keeps its labels true."""

from collections import Counter

import numpy as np
from training.toys import GROUND, ROOF, TREE, build_recipe, generate_scene, write_las

from lcpseg.classes import ASPRS_NAMES
from lcpseg.training.augment import Crop, add_outliers
from lcpseg.training.batches import BatchSampler
from lcpseg.training.labels import LabelMap
from lcpseg.training.pasting import HALL_SIDE, add_roof, paste_object
from lcpseg.training.recipe import Recipe
from lcpseg.training.sensors import apply_aerial_variant

IS_GROUND = np.arange(256) == GROUND


def build_crop(xyz, labels):
    zeros = np.zeros((len(xyz), 3), np.float32)
    echoes = np.zeros(len(xyz), np.uint8)
    return Crop(
        xyz.astype(np.float32),
        echoes,
        labels.astype(np.uint8),
        zeros[:, :0],
        zeros,
        zeros[:, 0].copy(),
        zeros[:0],
    )


def build_flat_crop(height, count=4000):
    xyz = np.random.default_rng(0).uniform([-18, -18, height], [18, 18, height], (count, 3))
    return build_crop(xyz, np.full(count, GROUND))


def test_a_pasted_roof_stands_on_its_new_ground_and_hides_it():
    xyz, codes = generate_scene()
    donor_crop, land = build_crop(xyz - [18, 18, 0], codes), build_flat_crop(50, 2000)
    pasted = paste_object(land, donor_crop, ROOF, IS_GROUND, 0.5, np.random.default_rng(1))
    assert set(pasted.labels) == {GROUND, ROOF}
    assert np.abs(pasted.points[pasted.labels == ROOF, 2] - 53.5).max() < 0.6
    assert 1500 < np.sum(pasted.labels == GROUND) < 2000


def test_a_wide_roof_is_labelled_only_where_the_land_around_shows_it():
    land, rng = build_flat_crop(50), np.random.default_rng(0)
    surroundings = (build_flat_crop(50).points * [15, 15, 1]).astype(np.float32)
    hall = add_roof(land._replace(surroundings=surroundings), ROOF, HALL_SIDE, 0.5, rng)
    assert np.array_equal(hall.labels == ROOF, hall.points[:, 2] > 52) and ROOF in hall.labels
    assert 0 < np.mean(hall.surroundings[:, 2] > 52) < 0.1
    assert set(add_roof(land._replace(points=land.points / 20), ROOF, HALL_SIDE, 0.5, rng).labels) == {0}


def test_pasting_carries_a_class_to_a_site_that_lacks_it(tmp_path, prepare):
    xyz, codes = generate_scene()
    write_las(tmp_path / "scans/roofs.las", xyz[codes != TREE], codes[codes != TREE])
    write_las(tmp_path / "scans/trees.las", xyz[codes != ROOF], codes[codes != ROOF])
    dataset = prepare(tmp_path / "scans", holdout=0)

    def count_max_classes(pasting):
        sampler = BatchSampler(
            dataset.training, dataset.label_map, dataset.settings, build_recipe(pasting=pasting)
        )
        return max(len(set(sampler.draw(4000, np.random.default_rng(seed)).labels)) for seed in range(12))

    assert (count_max_classes(0), count_max_classes(1)) == (2, 3)


def test_aerial_variants_are_top_surface_normalised_or_tilted():
    xyz, codes = generate_scene()
    crop, variants = build_crop(xyz + xyz[:, :1] * [0, 0, 0.2], codes), set()
    for seed in range(30):
        changed = apply_aerial_variant(crop, codes == GROUND, 0.5, np.random.default_rng(seed))
        if len(changed.points) < len(xyz):
            variants.add("top surface")
            assert changed.points[:, 2].max() == crop.points[:, 2].max()
        elif np.array_equal(changed.points[:, :2], crop.points[:, :2]):
            variants.add("normalised")
            assert np.abs(changed.points[:, 2] - xyz[:, 2])[codes != ROOF].max() < 0.2
        else:
            variants.add("tilted")
            lengths = [np.linalg.norm(each.points, axis=1) for each in (changed, crop)]
            np.testing.assert_allclose(*lengths, rtol=1e-5)
    assert len(variants) == 3


def test_an_outlier_under_the_ground_is_never_ground():
    label_map = LabelMap(Recipe(), Counter({1: 1, 2: 1}), ASPRS_NAMES, [0])
    crops = (
        add_outliers(build_flat_crop(0, 500), label_map, 0.5, np.random.default_rng(seed))
        for seed in range(40)
    )
    assert set(np.concatenate([crop.labels[500:] for crop in crops])) == {0, label_map.encode([1])[0]}

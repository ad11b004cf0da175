"""Dataset preparation: classes, inputs, held-out areas, batches and the cache."""

import shutil

import numpy as np
import pytest
from training.toys import (
    CORNER,
    GROUND,
    ROOF,
    TREE,
    Transcript,
    build_recipe,
    generate_colours,
    generate_scene,
    write_las,
    write_text,
)

from lcpseg.errors import SettingsError, TrainingError
from lcpseg.training import cache
from lcpseg.training.batches import BatchSampler
from lcpseg.training.dataset import is_inside
from lcpseg.training.labels import UNLABELLED
from lcpseg.training.recipe import LabelClass, SiteRule


def write_coded_scan(path, codes):
    xyz, _ = generate_scene()
    return write_text(path, xyz, np.resize(codes, len(xyz)), header="x y z class")


def draw_batches(dataset, batch_count, **settings):
    sampler = BatchSampler(dataset.training, dataset.label_map, dataset.settings, build_recipe(**settings))
    return [sampler.draw(8000, np.random.default_rng(seed)) for seed in range(batch_count)]


def test_any_code_is_a_class_except_zero(tmp_path, prepare):
    label_map = prepare(write_coded_scan(tmp_path / "a.txt", [0, -3, 7, 64, 1004])).label_map
    assert label_map.classes == {65: "class -3", 7: "class 7", 64: "class 64", 66: "class 1004"}
    assert label_map.encode([0, -3, 7, 64, 1004]).tolist() == [UNLABELLED, 1, 2, 3, 4]


def test_las_noise_and_overlap_are_not_classes(tmp_path, prepare):
    xyz, _ = generate_scene()
    label_map = prepare(write_las(tmp_path / "a.las", xyz, np.resize([2, 7, 12, 18, 40], len(xyz)))).label_map
    assert (label_map.classes, label_map.unused_codes) == ({2: "ground", 40: "class 40"}, [7, 12, 18])


def test_codes_can_be_merged_ignored_partial_and_recoded(tmp_path, prepare):
    scan = write_coded_scan(tmp_path / "a.txt", [0, 1, 2, 3, 4, 5, 6])
    classes = [LabelClass("zero", 0), LabelClass("low", 1, merge=[2]), LabelClass("high", 3, weight=3.0)]
    sites, transcript = {"a": SiteRule(recode={6: 3}), "typo": SiteRule()}, Transcript()
    dataset = prepare(scan, classes=classes, partial={4: ["low", "high"]}, sites=sites, progress=transcript)
    allowed = dataset.label_map.allowed[dataset.training[0].labels].astype(int).tolist()
    assert allowed == [[1, 0, 0], [0, 1, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1], [0, 0, 0], [0, 0, 1]]
    assert dataset.label_map.weights[3] == 3
    assert transcript.text.endswith("not used: typo\n")
    assert list(prepare(scan, ignore=[1, 2, 5]).settings.classes) == [3, 4, 6]


def test_the_voxel_follows_the_density(tmp_path, prepare):
    xyz = np.random.default_rng(0).uniform(0, [1, 1, 0], (4000, 3))
    voxels = [
        prepare(write_las(tmp_path / "a.las", side * xyz, np.resize([2, 6], 4000)), voxel=None).settings
        for side in (2.4, 10, 100)
    ]
    assert [settings.preprocessing.voxel for settings in voxels] == [0.08, 0.3, 0.6]


def test_colour_is_scaled_scan_by_scan(tmp_path, prepare):
    xyz, codes = generate_scene()
    for name, scale in {"a": 1, "b": 257, "c": 0}.items():
        write_las(
            tmp_path / f"scans/{name}.las",
            xyz,
            codes,
            **{k: scale * v for k, v in generate_colours(codes).items()},
        )
    dataset = prepare(tmp_path / "scans")
    assert [scan.cached.statistics.colour_scale for scan in dataset.training] == [255, 65535, 0]
    assert dataset.settings.preprocessing.colour == "optional"
    eight_bit, sixteen_bit = (
        draw_batches(prepare(tmp_path / f"scans/{name}.las", colour="always"), 1)[0].pyramid.point_features
        for name in "ab"
    )
    np.testing.assert_allclose(eight_bit, sixteen_bit, atol=1e-5)
    assert prepare(tmp_path / "scans/c.las").settings.preprocessing.colour == "none"
    with pytest.raises(TrainingError, match=r"c\.las: has no colour"):
        prepare(tmp_path / "scans/c.las", network="fusion")


def test_held_out_areas_are_whole_and_their_labels_never_reach_a_batch(tmp_path, prepare):
    """Two flights over the same ground. A field marks each point's square, so a batch shows its origins."""
    for seed in (0, 1):
        xyz, codes = generate_scene(seed, side=96)
        xyz = xyz.round(3).clip(0, 95.99)
        square = (xyz[:, :2] // 32 @ [3, 1]).astype("f4")
        write_las(tmp_path / f"scans/{seed}.las", xyz, codes, square=square)
    dataset = prepare(tmp_path / "scans", fields=["square"], holdout=0.25)
    first, second = (scan.held_out + scan.cached.origin[:2] - CORNER[:2] for scan in dataset.validation)
    assert np.array_equal(first, second)
    assert np.all(first[:, 1] - first[:, 0] == 32)
    held_out_squares = set((first[:, 0] // 32 @ [3, 1]).tolist())
    assert len(held_out_squares) == 2
    (field,) = dataset.settings.preprocessing.fields
    square_inputs = np.concatenate(
        [batch.pyramid.point_features[:, -1] for batch in draw_batches(dataset, 40)]
    )
    assert (
        set(np.round(square_inputs * field.spread + field.centre).tolist())
        == set(range(9)) - held_out_squares
    )


def test_tiles_smaller_than_an_area_are_held_out_whole(tmp_path, prepare):
    for tile in range(12):
        xyz, codes = generate_scene(tile, side=24)
        write_las(tmp_path / f"scans/{tile}.las", xyz + np.array([32 * tile, 0, 0]), codes)
    (scan,) = prepare(tmp_path / "scans").validation
    assert is_inside(scan.cached.open_records()["xyz"], scan.held_out[0]).all()


def test_validation_scans_and_their_copies_are_not_trained_on(scans, prepare):
    validation_path = write_las(scans / "val/b.las", *generate_scene(1))
    shutil.copy(validation_path, scans / "copy.las")
    dataset = prepare(scans, validation_path.parent)
    assert [scan.cached.path.name for scan in dataset.training + dataset.validation] == ["a.las", "b.las"]
    with pytest.raises(SettingsError, match="every training scan"):
        prepare(scans, scans)


def test_a_rare_class_is_sampled_and_weighted_up(tmp_path, prepare):
    xyz, codes = generate_scene(side=120)
    codes[(codes == TREE) & (xyz[:, :2].max(axis=1) > 12)] = ROOF
    dataset = prepare(write_las(tmp_path / "a.las", xyz, codes), holdout=0)
    _, ground, tree, _ = dataset.label_map.weights
    assert (list(dataset.settings.classes), ground) == ([GROUND, TREE, ROOF], 1)
    assert 2 < tree <= 4
    shares = []
    for balance in (0, 1):
        batches = draw_batches(dataset, 40, balance=balance, thinning=0)
        shares.append(np.mean(np.concatenate([batch.labels for batch in batches]) == 2))
    assert shares[1] > 2 * max(shares[0], np.mean(codes == TREE))
    batch = next(batch for batch in batches if {1, 2} <= set(batch.labels) and len(batch.scans) == 1)
    assert batch.weights[batch.labels == 2][0] / batch.weights[batch.labels == 1][0] == pytest.approx(tree)


def test_the_cache_is_keyed_by_content_and_settings(tmp_path, scans, prepare, monkeypatch):
    written, write = [], cache._write_entry
    monkeypatch.setattr(cache, "_write_entry", lambda *arguments: written.append(write(*arguments)))

    def is_rebuilt(**settings):
        written.clear()
        prepare(scans, **settings)
        return bool(written)

    assert is_rebuilt()
    (scans / "a.las").rename(scans / "b.las")
    assert not is_rebuilt(ignore=[TREE], seed=1)
    assert is_rebuilt(voxel=0.4)
    assert is_rebuilt(fields=["intensity"])
    xyz, codes = generate_scene()
    codes[0] = TREE
    write_las(scans / "b.las", xyz, codes)
    assert is_rebuilt()
    for records in (tmp_path / "cache").glob("*.npy"):
        records.unlink()
    assert is_rebuilt()

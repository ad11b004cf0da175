from dataclasses import replace

import laspy
import numpy as np
import pytest

import lcpseg
from lcpseg import PredictOptions
from lcpseg.errors import OutputError, SettingsError
from lcpseg.nn.model import Model

EXISTING = [
    0,
    1,
    2,
    6,
    7,
    8,
    12,
    18,
    22,
]  # repeated along the file; every tenth point is withheld, with class 5


@pytest.fixture
def scan(village, tmp_path):
    las = laspy.create(point_format=1)
    las.xyz = village.xyz[(village.xyz[:, :2] < 40).all(axis=1)]
    las.classification = np.resize([*EXISTING, 5], len(las.points))
    las.withheld = np.resize([0] * 9 + [1], len(las.points))
    las.write(tmp_path / "scan.las")
    return las


@pytest.fixture
def label(scan, airborne, tmp_path):
    def label(source="scan.las", output="out.las", model=airborne, **options):
        settings = PredictOptions(units="m", **options)
        result = lcpseg.label_file(
            tmp_path / source, tmp_path / output, model=model, options=settings, overwrite=True
        )
        labelled = laspy.read(tmp_path / output)
        return np.array(labelled.classification), labelled, result

    return label


def test_what_the_model_cannot_produce_is_kept_and_counted(scan, label, airborne):
    before, (after, _, result) = np.array(scan.classification), label()
    protected = np.isin(before, [5, 7, 8, 12, 18, 22])
    assert np.array_equal(after[protected], before[protected])
    assert set(after[~protected]) <= set(airborne.settings.written_classes)
    assert result.kept == protected.sum()
    assert result.replaced == (np.isin(before, [2, 6]) & (after != before)).sum() > 0
    assert result.classes == dict(zip(*np.unique_counts(after), strict=True))


def test_existing_water_stays_unless_only_names_it(scan, label, tmp_path):
    scan.classification[:] = 9
    scan.withheld[:] = 0
    scan.write(tmp_path / "scan.las")
    assert (label()[0] == 9).all()
    assert np.mean(label(only=[9])[0] == 1) > 0.95


def test_keep_adds_to_that_and_none_clears_it(scan, label, airborne):
    before = np.array(scan.classification)
    assert (label(keep=[6])[0][before == 6] == 6).all()
    after, _, result = label(protect=False)
    assert set(after) <= set(airborne.settings.written_classes) and result.kept == 0
    assert (after[before == 5] == 2).any()


def test_only_redoes_the_named_classes_and_leaves_the_rest(scan, label):
    before, baseline, after = np.array(scan.classification), label()[0], label(only=[2])[0]
    assert np.array_equal(after == 2, baseline == 2)
    assert np.array_equal(after[baseline != 2], np.where(before == 2, 1, before)[baseline != 2])


def test_map_changes_codes(label):
    baseline = label()[0]
    assert np.array_equal(label(map={2: 20})[0], np.where(baseline == 2, 20, baseline)) and 2 in baseline
    with pytest.raises(SettingsError, match="no class 8"):
        label(map={8: 4})


def test_a_shipped_model_ignores_the_codes_of_the_others(label):
    assert np.array_equal(label(map={65: 2, 64: 1})[0], label()[0])
    assert np.array_equal(label(only=[2, 65])[0], label(only=[2])[0])
    with pytest.raises(SettingsError, match="no class 65"):
        label(only=[65])


def test_a_field_of_their_own_leaves_the_classification(scan, label):
    before, baseline = np.array(scan.classification), label()[0]
    after, labelled, result = label(field="predicted")
    assert np.array_equal(after, before) and result.replaced == 0
    assert np.array_equal(labelled["predicted"][before < 3], baseline[before < 3])
    assert 12 not in labelled["predicted"]


def test_keep_and_only_apply_to_that_field(scan, label):
    before = np.array(scan.classification)
    predicted = label(field="predicted", only=[2], keep=[12])[1]["predicted"]
    assert set(predicted[before == 12]) == {12}
    assert set(predicted[np.isin(before, [0, 6, 8, 22])]) == {1, 2}


def test_naming_the_classification_as_the_field_still_protects_it(label):
    assert np.array_equal(label(field="Classification")[0], label()[0])


@pytest.mark.parametrize(("name", "kept"), [("label", 0), ("class", 2), ("Classification", 2)])
def test_a_label_field_is_not_taken_for_las_classes(airborne, tmp_path, name, kept):
    (tmp_path / "scan.txt").write_text(f"x y z {name}\n0.5 0 0 7\n1 1 0 40\n")
    result = lcpseg.label_file(tmp_path / "scan.txt", model=airborne)
    assert (result.kept, len(result.classes.keys() & {7, 40})) == (kept, kept)


def test_confidence_probabilities_and_min_confidence(scan, label, airborne):
    after, labelled, _ = label(
        confidence=True, probabilities=True, votes=2, pillar=24, overlap=8, protect=False
    )
    names = [f"probability_{name.replace(' ', '_')}" for name in airborne.settings.classes.values()]
    probabilities = np.column_stack([labelled[name] for name in names])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(probabilities.max(axis=1), labelled["confidence"])
    likeliest = np.array(list(airborne.settings.classes))[probabilities.argmax(axis=1)]
    assert np.array_equal(likeliest, np.where(np.isin(after, [3, 4]), 5, after))
    is_uncertain = labelled["confidence"] < 0.9
    assert 0 < is_uncertain.mean() < 0.5
    cautious = label(min_confidence=0.9, votes=2, pillar=24, overlap=8, protect=False)[0]
    assert np.array_equal(cautious, np.where(is_uncertain, 1, after))


def test_height_above_ground_on_a_slope(label, tmp_path):
    rng = np.random.default_rng(0)
    las, xy = laspy.create(point_format=6), rng.uniform(130, 190, (25_000, 2))  # across a pillar's edge
    roof = (np.abs(xy - 160) < 5).all(axis=1)
    las.xyz = np.column_stack([xy, np.where(roof, 23, 0.1 * xy[:, 0])])
    las.write(tmp_path / "slope.las")
    heights = label("slope.las", height_above_ground=True)[1]["HeightAboveGround"]
    assert np.abs(heights - (las.z - 0.1 * np.array(las.x))).max() < 0.6


def test_vegetation_is_split_by_its_height_above_the_ground(label):
    after, labelled, _ = label(height_above_ground=True, protect=False, pillar=24, overlap=8)
    plants = np.isin(after, [3, 4, 5])
    assert np.array_equal(after[plants], 3 + np.digitize(labelled["HeightAboveGround"][plants], [0.5, 1.5]))
    assert {3, 4, 5} <= set(after)
    assert np.array_equal(label(protect=False, pillar=24, overlap=8)[0], after)
    assert np.array_equal(label(protect=False, pillar=24, overlap=8, map={3: 5, 4: 5})[0] == 5, plants)


def test_running_again_on_an_output_changes_nothing(label, tmp_path):
    options = {"confidence": True, "height_above_ground": True, "upgrade": True, "colorize": True}
    _, labelled, _ = label(**options)
    assert np.isnan(labelled["confidence"][4])  # noise, which the network did not see
    label("out.las", "again.las", **options)
    again = laspy.read(tmp_path / "again.las")
    assert again.points.array.tobytes() == labelled.points.array.tobytes()
    assert [vlr.user_id for vlr in again.vlrs] == [vlr.user_id for vlr in labelled.vlrs]


@pytest.mark.parametrize("suffix", [".las", ".ply"])
def test_our_confidence_is_replaced_but_not_a_producers(airborne, tmp_path, suffix):
    def label(source, output, **options):
        settings = PredictOptions(**options)
        return lcpseg.label_file(source, tmp_path / output, model=airborne, options=settings).output

    (tmp_path / "ours.txt").write_text("x y z\n0 0 0\n")
    ours = label(label(tmp_path / "ours.txt", f"a{suffix}", confidence=True), f"b{suffix}")
    label(ours, f"c{suffix}", confidence=True)

    (tmp_path / "theirs.txt").write_text("x y z Confidence\n0 0 0 0.5\n")
    theirs = label(tmp_path / "theirs.txt", f"d{suffix}")
    for output in ("e.laz", "e.ply"):
        with pytest.raises(OutputError, match="Confidence' of its own"):
            label(theirs, output, confidence=True)


def test_the_output_records_its_model_and_options(label, airborne):
    (provenance,) = label(votes=2, threads=1)[1].vlrs.get_by_id("lcpseg")
    text = provenance.record_data.decode()
    assert '"airborne"' in text and airborne.sha256 in text and "votes" in text and "threads" not in text


def test_codes_above_31_in_an_old_point_format(label, airborne, tmp_path):
    classes = {64 if code == 2 else code: name for code, name in airborne.settings.classes.items()}
    own = Model(replace(airborne.settings, classes=classes), airborne.network)
    with pytest.raises(OutputError, match=r"--upgrade.*--map|--map.*--upgrade"):
        label(model=own)
    assert not (tmp_path / "out.las").exists()
    ground = label(model=own, upgrade=True, protect=False)[0] == 64
    assert ground.any() and (label(model=replace(own, shipped=True), protect=False)[0][ground] == 1).all()


def test_non_finite_points_are_counted(tmp_path):
    (tmp_path / "scan.txt").write_text("x y z\n0 0 0\nnan 1 1\n1 inf 0\n")
    result = lcpseg.label_file(tmp_path / "scan.txt")
    assert (result.points, result.not_finite) == (3, 2)
    assert result.output.read_text().endswith("nan 1 1 0\n1 inf 0 0\n")


def test_codes_may_come_from_numpy_or_a_set(label):
    plain = label(keep=[2, 6], map={5: 4})[0]
    assert np.array_equal(label(keep={2, 6}, map={np.uint8(5): np.uint8(4)})[0], plain)
    assert np.array_equal(label(keep=np.array([2, 6]), map={5: 4})[0], plain)


def test_arrays_in_another_unit_are_rejected():
    with pytest.raises(SettingsError, match="in metres"):
        lcpseg.label_points(np.zeros((1, 3)), options=PredictOptions(units="ft"))

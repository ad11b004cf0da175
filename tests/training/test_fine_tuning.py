"""`train --init`: what is inherited, replay, and the comparison with the starting model."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from training.toys import (
    GROUND,
    ROOF,
    TREE,
    Transcript,
    build_recipe,
    count_steps,
    generate_colours,
    generate_scene,
    write_las,
    write_text,
)

import lcpseg
from lcpseg import Recipe
from lcpseg.classes import HeightBand
from lcpseg.container import REVISIONS
from lcpseg.nn.model import Model
from lcpseg.progress import SILENT
from lcpseg.simulation import SimulatedScan
from lcpseg.training import loop, selection
from lcpseg.training import replay as replay_module
from lcpseg.training import train as train_module
from lcpseg.training.dataset import prepare_dataset
from lcpseg.training.recipe import LabelClass, load_recipe
from lcpseg.training.replay import prepare_replay
from lcpseg.training.scenes import SceneTask
from lcpseg.training.task import plan_stages
from lcpseg.training.transfer import inherit_refiner

BAND = HeightBand(3, "low vegetation", TREE, 0.5)
SINGLE_THREAD = lcpseg.PredictOptions(device="cpu", threads=1)


@pytest.fixture(scope="module")
def start_path(tmp_path_factory):
    """A trained model of ground, vegetation and building, with a band and a refiner that is not zero."""
    directory = tmp_path_factory.mktemp("start")
    path = directory / "start.safetensors"
    with pytest.MonkeyPatch.context() as patch:
        count_steps(patch.setattr)
        scan, recipe = (
            write_las(directory / "a.las", *generate_scene()),
            build_recipe(bands=[BAND], holdout=0),
        )
        trained = lcpseg.train(scan, path, recipe=recipe, minutes=30 / 60, device="cpu", threads=1)
    torch.manual_seed(0)
    model = replace(
        Model.build_untrained(replace(trained.settings, refine_ground=True)), network=trained.network
    )
    torch.nn.init.normal_(model.refiner.layers[-1].weight, std=0.01)
    model.save(path)
    return path


@pytest.fixture
def start(start_path):
    return lcpseg.load_model(start_path)


@pytest.fixture
def prepare_tuning(tmp_path, start):
    def prepare_scan(path, **settings):
        return prepare_dataset([path], None, Recipe(**settings), start, tmp_path / "cache", SILENT)

    return prepare_scan


@pytest.fixture
def toy_simulator(monkeypatch):
    """Toy scenes whose simulator labels swap vegetation and building, unlike the starting model's."""

    def simulate_scene(seed, _):
        xyz, codes = generate_scene(seed)
        ones = np.ones(len(xyz), np.uint8)
        return SimulatedScan(xyz, ones, ones, np.where(codes == GROUND, GROUND, TREE + ROOF - codes))

    monkeypatch.setattr(replay_module, "_simulate_landscape", simulate_scene)


def write_without_buildings(path):
    """A scan whose roofs are removed, so that it has no building point."""
    xyz, codes = generate_scene(1)
    return write_las(path, xyz[codes != ROOF], codes[codes != ROOF], **generate_colours(codes[codes != ROOF]))


def has_same_weights(first, second):
    return all(
        torch.equal(tensor, second.get_tensors()[name]) for name, tensor in first.get_tensors().items()
    )


def test_classes_bands_and_refiner_are_inherited_and_further_codes_added(tmp_path, prepare_tuning, start):
    xyz, _ = generate_scene()
    scan = write_las(tmp_path / "a.las", xyz, np.resize([1, 2, 3, 5, 7, 40], len(xyz)))
    dataset = prepare_tuning(scan, ignore=[1, 5])
    assert dataset.settings.classes == start.settings.classes | {40: "class 40"}
    assert (dataset.settings.bands, dataset.settings.refine_ground) == ((BAND,), True)
    assert dataset.label_map.encode([1, 2, 3, 5, 7, 40]).tolist() == [0, 1, 2, 0, 0, 4]

    (tmp_path / "off.toml").write_text("bands = []\nrefine_ground = false\n")
    settings = prepare_tuning(scan, **vars(load_recipe(tmp_path / "off.toml"))).settings
    assert (settings.bands, settings.refine_ground, settings.classes[3]) == ((), False, "low vegetation")


def test_noise_codes_map_to_the_starting_models_noise_classes(tmp_path, start):
    classes = start.settings.classes | {7: "low noise", 18: "high noise"}
    noisy = Model.build_untrained(replace(start.settings, classes=classes))
    xyz, codes = generate_scene()
    scan = write_las(tmp_path / "a.las", xyz, np.append([7, 18], codes[2:]))
    dataset = prepare_dataset([scan], None, Recipe(), noisy, tmp_path / "cache", SILENT)
    assert dataset.label_map.counts[4:].tolist() == [1, 1]
    assert prepare_replay(dataset, noisy, tmp_path / "cache", 1, SILENT) == []


@pytest.mark.parametrize(
    ("classes", "bands", "has_refiner"),
    [
        ([LabelClass("ground", 2), LabelClass("vegetation", 5, merge=[3])], (BAND,), True),
        ([LabelClass("ground", 2, merge=[3]), LabelClass("vegetation", 5)], (), True),
        ([LabelClass("ground", 2), LabelClass("building", 6)], (), True),
        ([LabelClass("vegetation", 5), LabelClass("building", 6)], (), False),
    ],
)
def test_a_class_list_inherits_only_applicable_bands_and_refiner(
    scans, prepare_tuning, classes, bands, has_refiner
):
    settings = prepare_tuning(scans, classes=classes).settings
    assert list(settings.classes) == [entry.code for entry in classes]
    assert (settings.bands, settings.refine_ground) == (bands, has_refiner)


def test_text_labels_inherit_only_if_their_codes_agree_with_the_starting_model(tmp_path, prepare_tuning):
    xyz, codes = generate_scene(1)
    header, is_kept = "x y z class", codes != ROOF
    same = prepare_tuning(write_text(tmp_path / "same.txt", xyz[is_kept], codes[is_kept], header=header))
    assert (list(same.settings.classes), same.settings.bands) == ([GROUND, TREE, ROOF], (BAND,))
    foreign_codes = np.select([codes == GROUND, codes == ROOF], [1, 2], 3)
    foreign = prepare_tuning(write_text(tmp_path / "foreign.txt", xyz, foreign_codes, header=header))
    assert (list(foreign.settings.classes), foreign.settings.bands) == ([1, 2, 3], ())


def test_an_inherited_refiner_gives_the_same_correction_after_classes_change(start):
    target = Model.build_untrained(
        replace(start.settings, classes={40: "car", TREE: "vegetation", GROUND: "ground"})
    )
    inherit_refiner(target, start)
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(50, 3, generator=generator) - torch.tensor([0, 0, 50])  # building is far behind
    clearance = torch.randn(50, start.refiner.layers[0].in_features - 3, generator=generator)
    permuted = torch.stack([logits[:, :2].mean(dim=1), logits[:, 1], logits[:, 0]], dim=1)
    torch.testing.assert_close(
        target.refiner(permuted, clearance)[:, 2], start.refiner(logits, clearance)[:, 0]
    )


def test_replay_scenes_have_the_starting_models_labels(tmp_path, prepare_tuning, start, toy_simulator):
    dataset = prepare_tuning(write_without_buildings(tmp_path / "a.las"))
    replay = prepare_replay(dataset, start, tmp_path / "cache", 1, SILENT)
    records = replay[0].cached.open_records()
    is_building = replay[0].labels[records["code"]] == dataset.label_map.by_name["building"]
    assert 2.5 < np.median(records["xyz"][is_building, 2] + replay[0].cached.origin[2]) < 4.5
    assert all(scan.has_colour for scan in replay)
    assert (len(dataset.training), dataset.label_map.counts[3]) == (1, 0)

    (stage,) = plan_stages(Model.build_untrained(dataset.settings), start.settings)
    sampler = SceneTask(dataset, Recipe(), replay).build_sampler(stage)
    draw = pickle.loads(pickle.dumps(sampler))  # as for a GPU
    batch = draw(9000, np.random.default_rng(0))
    assert np.any(batch.labels == 3) and batch.weights.sum() == pytest.approx(1, abs=1e-3)


def test_replay_retains_a_class_that_the_scans_lack(tmp_path, train, start_path, toy_simulator):
    scan, (xyz, codes) = write_without_buildings(tmp_path / "a.las"), generate_scene(2)

    def measure_recall(name, **settings):
        recipe = Recipe(holdout=0, learning_rate=0.02, colour="none", **settings)
        model = train(scan, 25, name, init=start_path, recipe=recipe)
        return np.mean(lcpseg.label_points(xyz, model=model, options=SINGLE_THREAD)[codes == ROOF] == ROOF)

    assert measure_recall("replayed") > 0.85 > 0.5 > measure_recall("plain", replay=0)


def test_training_that_lowers_the_score_returns_the_starting_weights(tmp_path, train, start, start_path):
    xyz, codes = generate_scene(1)
    wrong = write_las(tmp_path / "wrong.las", xyz, np.where(codes == GROUND, ROOF, GROUND))
    validation, transcript = write_las(tmp_path / "val.las", *generate_scene(2)), Transcript()
    recipe = Recipe(learning_rate=0.3, replay=0)
    train(wrong, 8, init=start_path, recipe=recipe, validation=validation, progress=transcript)
    assert has_same_weights(start, lcpseg.load_model(tmp_path / "model.safetensors"))
    assert "starting weights are kept" in transcript.text and "Starting model: mIoU" in transcript.text


@pytest.mark.parametrize(
    ("candidate_scores", "expected_factor"),
    [
        ([(91, 0), (90, 60), (92, 0)], 1.0),
        ([(91, 20), (85, 60), (90, 0)], 0.5),  # the new class does not excuse a loss on the ground
        ([(89, 20), (85, 60), (89, 0)], 0.0),
    ],
)
def test_selection_protects_inherited_classes(
    tmp_path, prepare_tuning, start, monkeypatch, candidate_scores, expected_factor
):
    xyz, codes = generate_scene()
    dataset = prepare_tuning(write_las(tmp_path / "a.las", xyz, np.where(codes == ROOF, 40, codes)))
    dataset = replace(dataset, validation=dataset.training)
    scores = ({"ground": ground, "class 40": new} for ground, new in [(90, 0), *candidate_scores])
    monkeypatch.setattr(selection, "score_scans", lambda *_: next(scores))
    selector = selection.ModelSelector(start, dataset, SINGLE_THREAD, SILENT)
    trained = Model.build_untrained(dataset.settings)
    selected = selector.select_weights(trained)
    first, last, result = (next(each.network.parameters()) for each in (selector.baseline, trained, selected))
    torch.testing.assert_close(result, first.lerp(last, expected_factor))


@pytest.mark.parametrize("is_legacy", [False, True])
def test_a_checkpoint_resumes_with_the_classes_that_wrote_it(
    tmp_path, train, start_path, monkeypatch, toy_simulator, is_legacy
):
    def interrupt_run(*_):
        raise KeyboardInterrupt

    scan, transcript = write_without_buildings(tmp_path / "a.las"), Transcript()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(train_module, "read_checkpoint_revision", lambda _: REVISIONS[0 if is_legacy else -1])
        patch.setattr(loop.TrainingRun, "_report_validation", interrupt_run)
        train(scan, 2, init=start_path)
    model = train(scan, 2, init=start_path, progress=transcript)
    assert "Resuming" in transcript.text
    assert list(model.settings.classes) == ([GROUND, TREE] if is_legacy else [GROUND, TREE, ROOF])

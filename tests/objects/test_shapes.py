import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from objects.generated import KINDS, generate_object, save_text, write_objects
from training.toys import Transcript, write_las

import lcpseg
from lcpseg.cli import main
from lcpseg.errors import SettingsError, TrainingError
from lcpseg.geometry.objects import build_objects_pyramid, normalise_object


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_new_objects_get_their_class(object_root, shape_model):
    invocation = run_command("classify", object_root / "new", "--model", shape_model, "--json")
    lines = list(map(json.loads, invocation.stdout.splitlines()))
    assert invocation.exit_code == 0
    assert [line["class"] for line in lines] == [kind for kind in KINDS for _ in range(3)]
    assert all(line["status"] == "done" and 1 / 3 < line["confidence"] <= 1 for line in lines)
    plain = run_command("classify", object_root / "new/tree/20.txt", "--model", shape_model).stdout
    assert plain == f"{object_root / 'new/tree/20.txt'}\ttree\t{lines[6]['confidence']:.2f}\n"


def test_the_log_gives_the_accuracy_of_held_out_objects(shape_model):
    last = json.loads(shape_model.with_suffix(".metrics.jsonl").read_text().splitlines()[-1])
    assert last["accuracy"] == dict.fromkeys(KINDS, 100) and last["mean_accuracy"] == 100
    assert "bench, lamp, tree" in run_command("models", shape_model).stdout


def test_the_mean_of_classes_is_not_the_mean_of_objects(tmp_path, object_root, shape_model):
    shutil.copytree(object_root / "new/tree", tmp_path / "tree")
    save_text(tmp_path / "lamp/misfiled.txt", generate_object("bench", 30)[0])
    scores = json.loads(run_command("classify", tmp_path, "--model", shape_model, "--score", "--json").stdout)
    assert (scores["class_mean"], scores["instance_mean"]) == (50, 75)
    save_text(tmp_path / "hedge/a.txt", generate_object("tree", 30)[0])
    assert (
        "named after a class" in run_command("classify", tmp_path, "--model", shape_model, "--score").stderr
    )


def test_position_heading_point_order_and_outliers_do_not_matter(tmp_path, shape_model):
    xyz, codes = generate_object("lamp", 40)
    default = lcpseg.classify_points(xyz, shape_model)
    assert next(iter(default)) == "lamp" and sum(default.values()) == pytest.approx(1)
    assert lcpseg.classify_points(xyz[::-1], shape_model) == default
    rotated = xyz @ [[0.8, 0.6, 0], [-0.6, 0.8, 0], [0, 0, 1]]
    with_outliers = np.concatenate([rotated, [[0, 0, 900], [np.nan, 0, 0]]])
    assert lcpseg.classify_points(with_outliers, shape_model) == pytest.approx(default, abs=0.1)
    (georeferenced,) = lcpseg.classify(write_las(tmp_path / "a.laz", xyz, codes), shape_model)
    assert georeferenced.confidence == pytest.approx(default["lamp"], abs=0.1)


def test_size_is_an_input_unless_all_objects_share_one(tmp_path, train_objects):
    for seed in range(4):
        xyz = generate_object("tree", seed)[0]
        xyz /= normalise_object(xyz, 1024).radius
        for name, scale in {"shrub": 1, "tree": 8}.items():
            save_text(tmp_path / "sized" / name / f"{seed}.xyz", xyz * scale)
            save_text(tmp_path / "unit" / name / f"{seed}.xyz", xyz)
    sized = train_objects(tmp_path / "sized", tmp_path / "a.safetensors", "shape", 25)
    assert [next(iter(lcpseg.classify_points(xyz * scale, sized))) for scale in (1.2, 7)] == ["shrub", "tree"]
    unit = train_objects(tmp_path / "unit", tmp_path / "b.safetensors", "shape", 1)
    assert lcpseg.classify_points(xyz * 128, unit) == lcpseg.classify_points(xyz, unit)


def test_objects_of_one_pyramid_are_not_neighbours(shape_model):
    preprocessing = lcpseg.load_model(shape_model).settings.preprocessing
    views = [normalise_object(generate_object(kind, 0)[0], 1024).points for kind in KINDS]
    *levels, top = build_objects_pyramid(views, [1, 1, 1], preprocessing, np.random.default_rng(0)).levels
    object_indices = top.parent_of_finer
    for level in reversed(levels):
        assert (object_indices[level.neighbours] == object_indices[:, None]).all()
        object_indices = object_indices[level.parent_of_finer]
    assert np.bincount(object_indices).tolist() == list(map(len, views))


@pytest.mark.parametrize("network", ["kpconv", "kpconv-deformable"])
def test_kpconv_learns_shapes(tmp_path, object_root, train_objects, network):
    model = train_objects(
        object_root / "train", tmp_path / "a.safetensors", "shape", 20, {"network": network}
    )
    assert lcpseg.score_objects(object_root / "new", model, votes=2).class_mean == 100


def test_fine_tuning_keeps_the_classes_that_are_shared(tmp_path, object_root, shape_model, train_objects):
    for kind in ("lamp", "tree"):
        shutil.copytree(object_root / "train" / kind, tmp_path / "two" / kind)
    model = train_objects(tmp_path / "two", tmp_path / "a.safetensors", "shape", 1, init=shape_model)
    assert [result.name for result in lcpseg.classify(object_root / "new/lamp", model)] == ["lamp"] * 3


def test_test_objects_are_never_trained_on(tmp_path, train_objects):
    data, transcript = write_objects(tmp_path / "data", range(2)), Transcript()
    save_text(data / "tree/test/9.txt", generate_object("tree", 9)[0])
    write_objects(tmp_path / "checks", [1])  # copies of training objects
    train_objects(
        data, tmp_path / "a.safetensors", "shape", 1, validation=tmp_path / "checks", progress=transcript
    )
    assert (
        "Objects: 3, and 3 for validation" in transcript.text
        and "its test directories are left out" in transcript.text
    )


def test_a_bad_file_does_not_fail_the_others(tmp_path, shape_model):
    save_text(tmp_path / "a.xyz", np.ones((50, 3)))
    save_text(tmp_path / "b.xyz", generate_object("tree", 1)[0])
    (tmp_path / "c.laz").write_bytes(b"LASF")
    invocation = run_command("classify", tmp_path, tmp_path / "missing.ply", "--model", shape_model, "--json")
    statuses = {
        Path(line["input"]).name: line["status"] for line in map(json.loads, invocation.stdout.splitlines())
    }
    assert statuses == {"a.xyz": "failed", "b.xyz": "done", "c.laz": "failed", "missing.ply": "failed"}
    assert invocation.exit_code == 1 and "too few for an object" in invocation.stderr


@pytest.mark.parametrize(
    ("relative_path", "recipe", "error", "message"),
    [
        ("train/tree", {}, TrainingError, "is in no class directory"),
        ("train", {"voxel": 0.1}, SettingsError, "voxel does not apply"),
        ("train", {"network": "fusion"}, SettingsError, "no fusion network"),
    ],
)
def test_a_wrong_directory_or_setting_is_rejected(
    tmp_path, object_root, train_objects, relative_path, recipe, error, message
):
    with pytest.raises(error, match=message):
        train_objects(object_root / relative_path, tmp_path / "a.safetensors", "shape", 1, recipe)
    assert list(tmp_path.iterdir()) == []


def test_each_kind_of_model_points_to_its_command(tmp_path, object_root, shape_model):
    tree = object_root / "new/tree/20.txt"
    wrong = {
        "use `lcpseg classify`": ("predict", tree, "-o", tmp_path / "a.txt", "--model", shape_model),
        "use `lcpseg predict`": ("classify", tree, "--model", "airborne"),
        "pass --task shape": (
            "train",
            object_root / "train",
            "-o",
            tmp_path / "a.safetensors",
            "--init",
            shape_model,
        ),
    }
    for message, arguments in wrong.items():
        invocation = run_command(*arguments)
        assert invocation.exit_code == 2 and message in invocation.stderr


def test_outliers_are_detected_by_a_gap_and_not_by_their_number():
    xyz = generate_object("lamp", 1)[0]
    default, georeferenced = normalise_object(xyz, 1024).radius, xyz + np.array([640_000, 5_120_000, 90])
    assert normalise_object(np.concatenate([georeferenced, np.zeros((40, 3))]), 1024).radius == pytest.approx(
        default, rel=0.02
    )
    foot = np.random.default_rng(0).normal(0, 0.05, (60_000, 3))
    assert set(np.flatnonzero(xyz[:, 2] > 3)) & set(normalise_object(np.concatenate([xyz, foot]), 1024).rows)


def test_other_units_are_rejected_and_can_be_named(tmp_path, shape_model):
    xyz = generate_object("bench", 50)[0]
    in_mm = save_text(tmp_path / "a.xyz", 1000 * xyz)
    in_degrees = save_text(tmp_path / "b.xyz", xyz * [1e-5, 1e-5, 1] + 45)
    assert "check its units" in run_command("classify", in_mm, "--model", shape_model).stderr
    assert "look like degrees" in run_command("classify", in_degrees, "--model", shape_model).stderr
    assert "\tbench\t" in run_command("classify", in_mm, "--model", shape_model, "--units", "mm").stdout


def test_training_and_scoring_take_the_unit(tmp_path, shape_model, train_objects):
    for kind in KINDS:
        save_text(tmp_path / "mm" / kind / "a.xyz", 1000 * generate_object(kind, 50)[0])
    scoring = ["classify", tmp_path / "mm", "--score", "--json", "--model", shape_model]
    assert "check its units" in run_command(*scoring).stderr
    assert json.loads(run_command(*scoring, "--units", "mm").stdout)["class_mean"] == 100
    model = train_objects(tmp_path / "mm", tmp_path / "a.safetensors", "shape", 1, {"units": "mm"})
    assert lcpseg.classify_points(generate_object("tree", 50)[0], model).keys() == set(KINDS)


def test_a_split_dataset_trains_on_one_half_and_scores_on_the_other(tmp_path, shape_model, train_objects):
    for kind in KINDS:
        for seed, split in enumerate(["train", "train", "test"]):
            save_text(tmp_path / "data" / kind / split / f"{seed}.xyz", generate_object(kind, seed)[0])
    transcript, data = Transcript(), tmp_path / "data"
    train_objects(data, tmp_path / "a.safetensors", "shape", 1, validation=data, progress=transcript)
    assert "Objects: 6, and 3 for validation" in transcript.text
    assert lcpseg.score_objects(data, shape_model, votes=1).objects == dict.fromkeys(KINDS, 1)
    write_objects(tmp_path / "outer/train", [0]), write_objects(tmp_path / "outer/test", [1])
    with pytest.raises(TrainingError, match="would be of the class 'test'"):
        train_objects(tmp_path / "outer", tmp_path / "b.safetensors", "shape", 1)


def test_only_a_normalised_and_aligned_collection_keeps_its_pose(tmp_path, train_objects):
    for seed in range(4):
        normalised = normalise_object(generate_object("bench", seed)[0], 1024)
        along_x = normalised.get_view(False, 0)
        for name, xyz in {"lengthways": along_x, "crossways": along_x[:, [1, 0, 2]]}.items():
            save_text(tmp_path / "cad" / name / f"{seed}.xyz", xyz)
            save_text(tmp_path / "street" / name / f"{seed}.xyz", xyz * (1 + seed / 20))
    posed = train_objects(tmp_path / "cad", tmp_path / "a.safetensors", "shape", 25)
    assert lcpseg.score_objects(tmp_path / "cad", posed, votes=2).class_mean == 100
    assert not train_objects(tmp_path / "street", tmp_path / "b.safetensors", "shape", 1).settings.posed

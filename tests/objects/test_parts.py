import json
import shutil

import laspy
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from objects.generated import SYNSETS, generate_object, write_shapenet
from training.toys import Transcript, write_las

import lcpseg
from lcpseg.cli import main
from lcpseg.evaluation.metrics import compute_part_iou
from lcpseg.progress import SILENT
from lcpseg.training.objects.task import prepare_objects


def test_part_iou_counts_an_absent_part_as_right():
    truth, predicted = np.array([1, 1, 2, 2]), np.array([1, 2, 2, 2])
    assert compute_part_iou(truth, predicted, [1, 2, 3]) == pytest.approx(100 * (1 / 2 + 2 / 3 + 1) / 3)


def test_new_objects_get_their_parts(object_root, parts_model):
    scores = lcpseg.score_objects(object_root / "new", parts_model, votes=4)
    assert scores.objects == {"bench": 3, "lamp": 3, "tree": 3} and min(scores.classes.values()) > 75


def test_the_loss_ignores_the_parts_of_other_categories(object_root):
    task = prepare_objects([object_root / "new"], None, lcpseg.Recipe(task="parts"), None, 1, SILENT)
    logits = torch.zeros(1, 8, requires_grad=True)
    loss = task.build_loss(torch.device("cpu"))(logits, torch.tensor([7]))  # the second of a tree's two
    assert loss.item() == pytest.approx(np.log(2))
    assert torch.autograd.grad(loss, logits)[0].tolist() == [[0] * 6 + [0.5, -0.5]]


def test_labels_are_from_the_requested_category_alone(parts_model):
    bench = generate_object("bench", 50)[0]
    assert set(lcpseg.classify_points(bench, parts_model, category="bench")) == {1, 2, 3}
    assert set(lcpseg.classify_points(bench, parts_model, category="tree")) <= {1, 2}


def test_a_dense_object_is_written_whole_and_then_skipped(tmp_path, parts_model):
    xyz, codes = (np.repeat(array, 30, axis=0) for array in generate_object("tree", 50))
    xyz += np.random.default_rng(0).normal(0, 0.03, xyz.shape)
    scan = write_las(tmp_path / "a.laz", xyz, 0 * codes, intensity=np.arange(len(xyz), dtype="u2"))

    def run(*more):
        invocation = CliRunner().invoke(
            main, ["classify", str(scan), "--model", str(parts_model), "--json", *more]
        )
        return json.loads(invocation.stdout)

    assert "its category is not known" in run()["error"]
    assert run("--category", "tree")["status"] == "done"
    before, after = laspy.read(scan), laspy.read(tmp_path / "a.labelled.laz")
    assert np.mean(after.classification == codes) > 0.9
    assert np.array_equal(before.xyz, after.xyz) and np.array_equal(before.intensity, after.intensity)
    assert run("--category", "tree")["status"] == "skipped"
    assert "already exists" in run("--category", "lamp")["error"]


def test_a_directory_keeps_its_tree_and_names_the_categories(tmp_path, object_root, parts_model):
    shutil.copytree(object_root / "new", tmp_path / "in")
    for status in ("done", "skipped"):
        results = lcpseg.classify(tmp_path / "in", parts_model, tmp_path / "in/out", votes=1)
        assert [result.status for result in results] == [status] * 9
    assert (results[-1].name, results[-1].output) == ("tree", tmp_path / "in/out/tree/22.txt")


@pytest.mark.parametrize("normals", [True, False])
def test_shapenet_part_loads_as_distributed(tmp_path, train_objects, parts_model, normals):
    root, transcript = write_shapenet(tmp_path / "shapenet", normals), Transcript()
    model = train_objects(root, tmp_path / "a.safetensors", "parts", 30, progress=transcript)
    assert "Objects: 15, and 0 for validation" in transcript.text
    assert model.settings.get_part_codes("Tree") == ([6, 7] if normals else [1, 2])
    scores = lcpseg.score_objects(root, model, votes=2)
    assert scores.objects == {"Bench": 2, "Lamp": 2, "Tree": 2} and scores.classes["Tree"] > 80
    results = lcpseg.classify(root, model, tmp_path / "out", votes=1)
    assert [result.status for result in results] == ["done"] * 6
    assert results[-1].output.is_relative_to(tmp_path / "out" / SYNSETS["tree"])


def test_links_are_followed_and_outputs_are_neither_inputs_nor_truth(
    tmp_path, object_root, parts_model, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(object_root / "new/tree", "in/tree")
    (tmp_path / "in/lamp").symlink_to(object_root / "new/lamp")
    for output in ("in/out", "again.v2/"):
        results = lcpseg.classify([tmp_path / "in", "in"], parts_model, output, votes=1)
        assert [result.status for result in results] == ["done"] * 6
        assert (tmp_path / output / "lamp/20.txt").exists()
    assert lcpseg.score_objects("in", parts_model, votes=1).objects == {"lamp": 3, "tree": 3}
    compared = CliRunner().invoke(main, ["evaluate", "in/out/tree/20.txt", "in/tree/20.txt"])
    assert "tree 2" in compared.stdout


def test_noise_and_withheld_points_keep_their_class(tmp_path, parts_model):
    xyz, codes = generate_object("tree", 50)
    codes[:2], withheld = (18, 9), np.arange(len(xyz)) == 1
    scan = write_las(tmp_path / "tree/a.las", xyz, codes, withheld=withheld)
    (result,) = lcpseg.classify(scan, parts_model, votes=1)
    assert list(laspy.read(result.output).classification[:3]) == [18, 9, 1]


def test_one_category_needs_no_subdirectories(tmp_path, train_objects):
    for seed, name in enumerate(["pylons/a", "pylons/b", "val/c"]):
        write_las(tmp_path / f"{name}.las", *generate_object("lamp", seed))
    xyz, codes = generate_object("lamp", 9)
    write_las(tmp_path / "pylons/unlabelled.las", xyz, 0 * codes)
    model = train_objects(
        tmp_path / "pylons", tmp_path / "a.safetensors", "parts", 1, validation=tmp_path / "val"
    )
    assert model.settings.parts == (("pylons", 1), ("pylons", 2), ("pylons", 3))

"""`lcpseg train`, from a directory to a model."""

import json

import laspy
import numpy as np
import pytest
import torch
from plyfile import PlyData, PlyElement
from training.toys import (
    GROUND,
    ROOF,
    SMALL_TOML,
    TREE,
    build_recipe,
    compute_min_recall,
    generate_colours,
    generate_scene,
    write_las,
    write_text,
)

from lcpseg import PredictOptions, Recipe, label_file, label_points, load_model
from lcpseg.classes import HeightBand
from lcpseg.errors import SettingsError, TrainingError
from lcpseg.io import open_scan
from lcpseg.training import cache, scenes
from lcpseg.training.recipe import LabelClass

SINGLE_THREAD = PredictOptions(device="cpu", threads=1)


def test_scans_in_feet_are_rejected_unless_their_unit_is_passed(tmp_path, village, command, prepare):
    def write(name, scale):
        path = tmp_path / name / "a.txt"
        return write_text(path, village.xyz * scale, village.classification, header="x y z class").parent

    feet, metres = write("feet", 1 / 0.3048), write("metres", 1)
    assert "--units ft" in command(feet).stderr
    assert not list(tmp_path.glob("model.*"))
    assert command(feet, "--units", "ft").exit_code == 0
    areas = [
        prepare(directory, units=units).training[0].cached.area
        for directory, units in ((metres, None), (feet, "ft"), (feet, "m"))
    ]
    assert areas[1] == pytest.approx(areas[0], rel=0.01)
    assert areas[2] > 5 * areas[0]  # the cache key includes the unit


def test_a_requested_unit_is_for_the_scans_that_state_none(tmp_path, prepare):
    xyz, codes = generate_scene()
    write_text(tmp_path / "mixed/stated.txt", xyz, codes, header="x(m) y(m) z(m) class")
    (alone,) = prepare(tmp_path / "mixed", units="ft").training
    write_text(tmp_path / "mixed/bare.txt", xyz / 0.3048, codes, header="x y z class")
    bare, stated = prepare(tmp_path / "mixed", units="ft").training
    assert bare.cached.area == stated.cached.area > 5 * alone.cached.area


def test_columns_can_be_named(tmp_path, command):
    xyz, codes = generate_scene()
    scan = write_text(tmp_path / "numbered.txt", np.arange(len(xyz)) + 1, xyz, codes)
    assert "--columns" in command(scan).stderr
    assert "5 class 5 600 points" in " ".join(command(scan, "--columns=-,x,y,z,class").stderr.split())


def test_a_run_prints_its_plan_and_leaves_a_model_a_log_and_a_curve(tmp_path, scans, command):
    before = (scans / "a.las").read_bytes()
    validation_path = write_las(scans / "val/b.las", *generate_scene(1))
    result = command(scans, "--val", validation_path, steps=25, recipe=SMALL_TOML.replace("voxel = 0.5", ""))
    assert (result.exit_code, result.stdout) == (0, "")
    plan = " ".join(result.stderr.partition("mIoU")[0].split())
    for words in ("2 ground", "5 vegetation 600 points", "6 building", "Voxel: 0.6 m; pillar: 172.8 m"):
        assert words in plan
    created_names = {path.name for path in tmp_path.iterdir()} - {"scans", "recipe.toml"}
    assert created_names == {"model.safetensors", "model.metrics.jsonl", "model.curve.png"}
    assert (tmp_path / "model.curve.png").read_bytes().startswith(b"\x89PNG")
    assert (scans / "a.las").read_bytes() == before
    log = list(map(json.loads, (tmp_path / "model.metrics.jsonl").read_text().splitlines()))
    assert log[-1]["loss"] < log[0]["loss"] / 2

    # Validation scores what prediction gives.
    best = max((entry for entry in log if "miou" in entry), key=lambda entry: entry["miou"])
    output = label_file(validation_path, model=tmp_path / "model.safetensors", options=SINGLE_THREAD).output
    predicted, truth = (
        np.array(laspy.read(path).classification) == ROOF for path in (output, validation_path)
    )
    assert best["miou"] > 80
    assert best["iou"]["building"] == pytest.approx(
        100 * sum(predicted & truth) / sum(predicted | truth), abs=1
    )

    again = command(scans)
    assert again.exit_code == 1
    assert "--overwrite" in again.stderr


def test_options_override_the_recipe(tmp_path, command):
    xyz, _ = generate_scene()
    scan = write_text(tmp_path / "a.txt", xyz, np.resize([-1, 3, 4, 9, 300], len(xyz)), header="x y z class")
    options = ["--class", "low=3,4", "--class", "high=300", "--partial", "9=low,high", "--ignore", "-1"]
    result = command(scan, *options, "--voxel", 0.4)
    settings = load_model(tmp_path / "model.safetensors").settings
    assert (settings.classes, settings.preprocessing.voxel) == ({3: "low", 64: "high"}, 0.4)
    for words in ("300 as 64", "Partly labelled", "with code -1"):
        assert words in result.stderr


def write_extra_dimension(directory, xyz, codes):
    return write_las(directory / "a.laz", xyz, 0 * codes, truth=codes.astype("i2")), ["--labels", "truth"]


def write_column(directory, xyz, codes):
    return write_text(directory / "a.xyz", xyz, 0 * codes, codes), ["--labels", "column5"]


def write_sidecar(directory, xyz, codes):
    write_text(directory / "a.labels", codes)
    return write_text(directory / "a.xyz", xyz), []


def write_npm3d(directory, xyz, codes):
    columns = [*xyz.T.astype("f4"), np.ones(len(xyz), "u1"), codes.astype("u4")]
    vertices = np.rec.fromarrays(columns, names="x,y,z,reflectance,class")
    PlyData([PlyElement.describe(vertices, "vertex")]).write(directory / "Lille1_1.ply")
    return directory / "Lille1_1.ply", []


def write_semantic3d(directory, xyz, codes):
    write_text(directory / "sg27_intensity_rgb.labels", codes)
    return write_text(
        directory / "sg27_intensity_rgb.txt", xyz, 0 * codes - 900, *generate_colours(codes).values()
    ), []


def write_s3dis(directory, xyz, codes):
    room, rows = directory / "Area_1/office_1", np.column_stack([xyz, *generate_colours(codes).values()])
    for code, name in {GROUND: "floor", TREE: "column", ROOF: "window"}.items():
        write_text(room / f"Annotations/{name}_1.txt", rows[codes == code])
    return write_text(room / "office_1.txt", rows), []


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (write_extra_dimension, "class 2"),
        (write_column, "class 2"),
        (write_sidecar, "class 2"),
        (write_npm3d, "building"),
        (write_semantic3d, "natural terrain"),
        (write_s3dis, "floor"),
    ],
)
def test_labels_from_anywhere_give_a_model_that_labels_the_scan(tmp_path, command, write, name):
    (tmp_path / "scans").mkdir()
    xyz, codes = generate_scene(side=24)
    scan, options = write(tmp_path / "scans", xyz, codes)
    assert command(tmp_path / "scans", *options, steps=25).exit_code == 0
    model = load_model(tmp_path / "model.safetensors")
    assert (list(model.settings.classes), model.settings.classes[2]) == ([GROUND, TREE, ROOF], name)
    output = label_file(scan, model=model, options=SINGLE_THREAD).output
    written = open_scan(output)
    field = written.class_field or written.field_names[-1]
    assert compute_min_recall(next(written.read_chunks([field])).fields[field], codes) > 0.7


def test_a_field_is_an_input_only_when_named(tmp_path, train):
    xyz, _ = generate_scene()
    codes = np.random.default_rng(0).choice([GROUND, ROOF], len(xyz))
    fields = {"hint": 1000 + 10 * codes.astype("f4")}
    scan = write_las(tmp_path / "a.las", xyz, codes, **fields)
    assert train(scan, 1, "blind").settings.preprocessing.attributes == 0
    model = train(scan, 40, recipe=build_recipe(fields=["hint"]))
    assert (
        compute_min_recall(label_points(xyz, fields=fields, model=model, options=SINGLE_THREAD), codes) > 0.9
    )


def test_the_best_weights_are_kept(tmp_path, scans, train, monkeypatch):
    snapshots = []

    def score_second_highest(model, *_):
        snapshots.append({name: tensor.clone() for name, tensor in model.network.state_dict().items()})
        return {"ground": 90.0 if len(snapshots) == 2 else 50.0}

    monkeypatch.setattr(scenes, "score_scans", score_second_highest)
    train(scans, 15)
    saved = load_model(tmp_path / "model.safetensors").network.state_dict()
    same = [all(torch.equal(saved[name], weights[name]) for name in saved) for weights in snapshots]
    assert same[:3] == [False, True, False]
    assert not same[-1]


def test_fine_tuning_to_new_classes_keeps_the_shared_ones(tmp_path, scans, train):
    train(scans, 25, "start")
    xyz, codes = generate_scene(1)
    # Buildings keep their code, ground and trees only their names, and one code changes its meaning.
    classes = [
        LabelClass("pond", 2),
        LabelClass("roof", 6),
        LabelClass("vegetation", 3),
        LabelClass("ground", 1),
    ]
    truth = np.select([codes == GROUND, codes == TREE], [1, 3], codes)
    scan = write_las(tmp_path / "new.las", xyz, np.append([2] * 9, truth[9:]))
    recipe = Recipe(classes=classes, learning_rate=1e-9)
    model = train(scan, 1, init=tmp_path / "start.safetensors", recipe=recipe)
    assert list(model.settings.classes) == [2, 6, 3, 1]
    assert compute_min_recall(label_points(xyz, model=model, options=SINGLE_THREAD), truth) > 0.8


def test_fine_tuning_gains_colour_and_starts_from_the_same_labels(tmp_path, scans, train):
    xyz, codes = generate_scene(1)
    start = train(scans, 20, "start")
    coloured = write_las(tmp_path / "c.las", xyz, codes, **generate_colours(codes))
    model = train(coloured, 1, init=tmp_path / "start.safetensors", recipe=Recipe(learning_rate=1e-9))
    assert (start.settings.preprocessing.colour, model.settings.preprocessing.colour) == ("none", "optional")
    before = label_points(xyz, model=start, options=SINGLE_THREAD)
    assert len(set(before)) > 1
    assert np.array_equal(
        label_points(xyz, fields=generate_colours(codes), model=model, options=SINGLE_THREAD), before
    )


def test_a_geometry_model_gains_fusion_and_stays_as_it_was(tmp_path, scans, train):
    xyz, codes = generate_scene(1)
    start = train(scans, 25, "start", recipe=build_recipe(holdout=0, thinning=0))
    coloured = write_las(tmp_path / "c.las", xyz, codes, **generate_colours(codes))
    model = train(
        coloured,
        30,
        init=tmp_path / "start.safetensors",
        recipe=build_recipe(network="fusion", holdout=0, thinning=0),
    )
    assert all(map(torch.equal, model.network.geometry.parameters(), start.network.parameters()))
    assert (
        compute_min_recall(
            label_points(xyz, fields=generate_colours(codes), model=model, options=SINGLE_THREAD), codes
        )
        > 0.8
    )


def test_bands_are_stored_and_split_their_class(tmp_path, scans, train):
    train(scans, 25, recipe=build_recipe(bands=[HeightBand(4, "low branches", TREE, 9)]))
    xyz, _ = generate_scene(1)
    labels = label_points(xyz, model=tmp_path / "model.safetensors", options=SINGLE_THREAD)
    assert xyz[labels == 4, 2].max() < 9.2 and xyz[labels == TREE, 2].min() > 8.8
    with pytest.raises(SettingsError, match="a band needs"):
        train(scans, 1, "clash", recipe=build_recipe(bands=[HeightBand(ROOF, "low branches", TREE, 9)]))


def test_fine_tuning_a_model_that_needs_colour_needs_colour(tmp_path, scans, train):
    xyz, codes = generate_scene()
    train(
        write_las(tmp_path / "c.las", xyz, codes, **generate_colours(codes)),
        1,
        "start",
        recipe=build_recipe(colour="always"),
    )
    with pytest.raises(TrainingError, match=r"a\.las: has no colour"):
        train(scans, 1, init=tmp_path / "start.safetensors")


def test_the_cache_is_kept_after_an_interruption_or_if_requested(tmp_path, scans, train, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cache, "_write_entry", interrupt)
        train(scans, 1)
    assert list((tmp_path / "model.lcpseg-cache").glob("*.json"))
    train(scans, 1, cache=tmp_path / "model.lcpseg-cache")
    assert list((tmp_path / "model.lcpseg-cache").glob("*.npy"))


def get_error_line(result, status):
    *plan, error = result.stderr.splitlines()
    assert (result.exit_code, error[:7]) == (status, "Error: ")
    assert not any("Error" in line for line in plan)
    return error


@pytest.mark.parametrize(
    ("codes", "options", "recipe", "words"),
    [
        ([0], [], "", ["no point has a label", "--labels"]),
        ([0, 2], [], "", ["every label is 'ground'", "second class"]),
        ([2, 6], ["--field", "nir"], "", ["no field 'nir'", "intensity"]),
        ([2, 6], ["--labels", "truth"], "", ["no field 'truth'", "classification"]),
        ([2, 6], ["--field", "Classification"], "", ["holds the labels"]),
        ([2, 6], [], "learning_rate = 1e20\n", ["NaN", "learning_rate"]),
    ],
)
def test_an_error_names_the_file_and_the_remedy(tmp_path, command, codes, options, recipe, words):
    xyz, _ = generate_scene()
    scan = write_las(tmp_path / "a.las", xyz, np.resize(codes, len(xyz)))
    error = get_error_line(command(scan, *options, steps=5, recipe=recipe + SMALL_TOML), 1)
    assert all(word in error for word in ["a.las", *words])
    assert not list(tmp_path.glob("model*"))


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ("voxel = ", "recipe.toml"),
        ("voxels = 1", "no setting 'voxels'"),
        ("voxel = -1", "positive"),
        ("voxel = 'fine'", "recipe.toml"),
        ("voxel = 500", "voxel must be"),
        ("network = 'pointnet'", "kpconv"),
        ("fields = 'intensity'", "list"),
        ("ignore = 2", "recipe.toml"),
        ("holdout = 1", "holdout"),
        ("classes = [{name = 'a'}]", "code"),
        ("classes = [{name = 'a', code = 2}, {name = 'b', code = 2}]", "only once"),
        ("partial = {5 = ['tree']}", "names 'tree'"),
        ("partial = {5 = []}", "partial"),
        ("sites = {a = 3}", "recipe.toml"),
        ("architecture = {widths = [20, 20, 20, 20, 20]}", "multiples of 32"),
        ("architecture = {depth = 3}", "depth"),
        ("preset = 'paper'\nnetwork = 'kpconv'", "--network lcp"),
    ],
)
def test_a_bad_recipe_is_one_line(scans, command, recipe, words):
    assert words in get_error_line(command(scans, recipe=recipe), 2)


@pytest.mark.parametrize("network", ["lcp", "kpconv"])
def test_empty_tiny_and_outlier_scans_do_not_stop_a_run(tmp_path, train, network):
    xyz, codes = generate_scene()
    write_las(tmp_path / "scans/empty.las", xyz[:0], codes[:0])
    write_las(tmp_path / "scans/one.las", xyz[:1], codes[:1])
    xyz[:2] = [[-640_000, -5_120_000, 0], [np.nan, 0, 0]]
    write_text(tmp_path / "scans/outliers.txt", xyz, codes, header="x y z class")
    model = train(tmp_path / "scans", 20, recipe=build_recipe(network=network))
    unseen, truth = generate_scene(1)
    assert compute_min_recall(label_points(unseen, model=model, options=SINGLE_THREAD), truth) > 0.5

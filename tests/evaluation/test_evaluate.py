import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import laspy
import numpy as np
import pytest
from evaluation.scans import (
    PREDICTED,
    TRUE,
    get_error_line,
    label,
    positions,
    run,
    run_json,
    write,
    write_model,
)

import lcpseg
from lcpseg import chunks

IOU = {1: None, 2: 100 * 4 / 6, 5: 100 * 2 / 4, 6: 100 * 1 / 2}


def compute_ious(*arguments):
    (result,) = run_json("evaluate", *arguments)
    return {int(code): score["iou"] for code, score in result["classes"].items()}


def write_text_scan(path, xyz, codes, header="x y z classification"):
    np.savetxt(path, np.column_stack([xyz, codes]), "%.12g", header=header, comments="")


def test_scores_are_the_expected_values():
    result = lcpseg.evaluate("out.laz", "truth.laz")
    assert (result.points, result.ignored, result.accuracy) == (100, 10, 70)
    assert {code: score.iou for code, score in result.classes.items()} == pytest.approx(IOU)
    assert [score.precision for score in result.classes.values()] == pytest.approx([0, 80, 200 / 3, 100])
    assert [score.recall for score in result.classes.values()] == pytest.approx([None, 80, 200 / 3, 50])
    assert result.miou == pytest.approx((IOU[2] + IOU[5] + IOU[6]) / 3)
    assert result.confusion == [[0, 0, 0, 0], [0, 40, 10, 0], [10, 0, 20, 0], [0, 10, 0, 10]]


def test_the_table_has_the_scores_and_the_matrix():
    result = run("evaluate", "out.laz", "truth.laz")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert (result.exit_code, result.stderr) == (0, "")
    assert {"6 building 20 50.0 100.0 50.0", "1 other 0 - 0.0 -", "2 ground . 40 10 ."} < set(lines)
    assert "mIoU 55.6%, accuracy 70.0%, on 100 points; 10 more are not scored" in lines


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--map-predicted 1=5", {2: IOU[2], 5: 75, 6: 50}),
        ("--map-truth 6=2", {1: None, 2: 500 / 7, 5: 50, 6: None}),
        ("--map 6=2,1=5", {2: 600 / 7, 5: 75}),
        ("--map 2=5 --map 5=2", {**IOU, 2: IOU[5], 5: IOU[2]}),
        ("--ignore 5,6", {2: 80, 5: None}),
        ("--ignore none", {0: 0, **IOU, 6: 100 / 3}),
        ("--map-truth 0=6", {**IOU, 6: 200 / 3}),
    ],
)
def test_codes_are_mapped_and_ignored(arguments, expected):
    assert compute_ious("out.laz", "truth.laz", *arguments.split()) == pytest.approx(expected)


@pytest.mark.parametrize("suffix", [".las", ".ply", ".csv"])
def test_formats_and_chunk_sizes_may_differ(suffix, monkeypatch):
    label("truth.laz", f"other{suffix}", PREDICTED)
    monkeypatch.setattr(chunks, "CHUNK_POINTS", 7)
    assert compute_ious(f"other{suffix}", "truth.laz") == pytest.approx(IOU)


def test_a_sidecar_holds_the_truth_unless_a_field_is_named(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_POINTS", 7)
    np.savetxt("bare.txt", positions(len(TRUE)), "%.3f")
    np.savetxt("bare.labels", TRUE)
    assert compute_ious("out.laz", "bare.txt") == pytest.approx(IOU)
    np.savetxt("truth.labels", PREDICTED, "%d")
    assert set(compute_ious("out.laz", "truth.laz").values()) == {100}
    assert "those in truth.labels" in run("evaluate", "out.laz", "truth.laz").stderr
    assert compute_ious("out.laz", "truth.laz", "--truth-field", "classification") == pytest.approx(IOU)


@pytest.mark.parametrize("count", [109, 111])
def test_a_sidecar_of_another_length_is_rejected(count):
    np.savetxt("truth.labels", np.resize(TRUE, count), "%d")
    assert f"holds {count} labels for the 110 points" in get_error_line("evaluate", "out.laz", "truth.laz")


def test_labels_in_another_field_are_found_and_not_mistaken_for_the_truth():
    label("truth.laz", "both.laz", PREDICTED, field="guess")
    label("truth.laz", "both.csv", PREDICTED, field="guess")
    assert compute_ious("both.laz", "truth.laz") == compute_ious("both.laz", "both.laz") == pytest.approx(IOU)
    assert compute_ious("both.csv", "truth.laz", "--field", "guess") == pytest.approx(IOU)
    assert "Matching exactly: class 2, 5, 6" in run("evaluate", "both.csv", "truth.laz").stderr


@pytest.mark.parametrize("output", ["guessed.laz", "guessed.csv"])
def test_what_predict_records_is_understood(village, airborne, output):
    village.write("village.laz")
    options = lcpseg.PredictOptions(field="guess")
    result = lcpseg.label_file("village.laz", output, model=airborne, options=options)
    assert 90 < lcpseg.evaluate(result.output, "village.laz").accuracy < 100
    assert "with the model airborne" in run("info", result.output).stdout


@pytest.mark.parametrize("more", [{}, {"field": "guess", "confidence": True, "colorize": True}])
def test_the_labels_of_text_with_no_header_are_found(village, airborne, more):
    np.savetxt("bare.xyz", village.xyz[::20], "%.3f")
    result = lcpseg.label_file("bare.xyz", model=airborne, options=lcpseg.PredictOptions(**more))
    scan = lcpseg.describe_scan(result.output)
    assert (scan.classes, scan.class_names[2]) == (result.classes, "ground")


@pytest.mark.parametrize("output", ["own.laz", "own.ply", "own.csv"])
def test_an_output_names_the_classes_of_a_model_of_ones_own(airborne, output):
    classes = {code: f"forêt {code}" for code in airborne.settings.classes}
    replace(airborne, settings=replace(airborne.settings, classes=classes)).save(Path("own.safetensors"))
    options = lcpseg.PredictOptions(map={2: 6, 5: 30})
    lcpseg.label_file("truth.laz", output, model="own.safetensors", options=options)
    Path("own.safetensors").unlink()
    assert lcpseg.evaluate(output, "truth.laz").classes[6].name == "forêt 6"
    names = lcpseg.describe_scan(output).record["names"]
    assert names["30"] == "forêt 5" and not names.keys() & {"2", "5"}


def test_codes_may_be_any_whole_numbers():
    write("wide.laz", 0 * TRUE, kind=np.choose(TRUE, [-1, 0, 303_020_000, 0, 0, 5, 6]).astype(np.int32))
    arguments = ["--truth-field", "kind", "--map-truth", "303020000=2", "--ignore", "-1"]
    assert compute_ious("out.laz", "wide.laz", *arguments) == pytest.approx(IOU)


@pytest.mark.parametrize("sides", [("split.laz", "truth.laz"), ("truth.laz", "split.laz")])
def test_vegetation_is_merged_with_a_note_when_only_one_side_splits_it(sides):
    write("split.laz", np.where(TRUE == 5, 3 + np.arange(len(TRUE)) % 3, TRUE))
    result = run("evaluate", *sides)
    assert "3 and 4 count as 5" in result.stderr and "vegetation (3, 4, 5)" in result.stdout
    assert compute_ious(*sides) == {2: 100, 5: 100, 6: 100}
    assert compute_ious(*sides, "--split-vegetation")[5] == pytest.approx(100 / 3)


def test_vegetation_stays_split_when_both_sides_split_it_or_the_codes_mean_something_else():
    write("a.laz", [3, 4, 5, 5])
    write("b.laz", [4, 4, 5, 5])
    write("c.laz", [5, 5, 5, 5])
    write_model("own.safetensors", {3: "car", 4: "[red]pole\n", 5: "sign"})
    assert compute_ious("a.laz", "b.laz") == {3: None, 4: 50, 5: 100}
    assert compute_ious("a.laz", "b.laz", "--merge-vegetation") == {5: 100}
    assert compute_ious("a.laz", "c.laz", "--model", "own.safetensors")[5] == 50
    assert r"[red]pole\n" in run("evaluate", "a.laz", "c.laz", "--model", "own.safetensors").stdout


def test_vegetation_is_merged_for_a_model_of_ones_own_with_one_class_of_it():
    write_model("own.safetensors", {2: "ground", 5: "vegetation"})
    assert compute_ious(write("a.laz", [5, 5]), write("b.laz", [3, 5]), "--model", "own.safetensors") == {
        5: 100
    }


def test_a_survey_whose_truth_splits_vegetation_only_in_part_is_pointed_out():
    for name, codes in {"p/a": [3, 5], "p/b": [3, 5], "t/a": [3, 5], "t/b": [5, 5]}.items():
        write(f"{name}.laz", codes)
    assert "In 1 of the files only one side splits" in run("evaluate", "p", "t").stderr


def test_rounding_and_a_change_or_loss_of_unit_are_allowed():
    xyz = positions(len(TRUE))
    write("feet.laz", TRUE, xyz, crs="EPSG:2263")
    write_text_scan("rounded.txt", xyz.round(2), PREDICTED)
    write_text_scan("metres.txt", xyz * 1200 / 3937, PREDICTED)
    write_text_scan("coarse.txt", xyz.round(1), PREDICTED)
    for sides in [("rounded.txt", "truth.laz"), ("out.laz", "feet.laz"), ("metres.txt", "feet.laz")]:
        assert compute_ious(*sides) == pytest.approx(IOU)
    assert "raise --tolerance" in get_error_line("evaluate", "coarse.txt", "truth.laz")
    assert compute_ious("coarse.txt", "truth.laz", "--tolerance", "0.05") == pytest.approx(IOU)


def test_other_points_are_rejected():
    xyz = positions(len(TRUE))
    write("fewer.laz", TRUE[:-1])
    write_text_scan("fewer.txt", xyz[:-1], TRUE[:-1])
    write("swapped.laz", TRUE, xyz[[*range(108), 109, 108]])
    xyz[4, 2] = np.nan
    write_text_scan("nan.txt", xyz, TRUE)
    assert "fewer.laz: has 109 points, but truth.laz has 110" in get_error_line(
        "evaluate", "fewer.laz", "truth.laz"
    )
    assert "has fewer points" in get_error_line("evaluate", "fewer.txt", "truth.laz")
    assert "has more points" in get_error_line("evaluate", "out.laz", "fewer.txt")
    assert "point 109 differs" in get_error_line("evaluate", "swapped.laz", "truth.laz")
    assert "point 5 differs in z" in get_error_line("evaluate", "nan.txt", "truth.laz")
    assert set(compute_ious("nan.txt", "nan.txt").values()) == {100}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("out.laz absent", "absent: does not exist"),
        ("out.laz truth.laz --field confidence", "non-integer values"),
        ("out.laz truth.laz --truth-field absent", "truth.laz: has no field 'absent'"),
        ("out.laz truth.laz --ignore 2,5,6", "has no labelled points"),
        ("bare.txt truth.laz", "bare.txt: has no classification; give --field"),
        ("ids.txt ids.txt", "over 256 different values"),
    ],
)
def test_invalid_arguments_give_one_line(arguments, message):
    np.savetxt("bare.txt", positions(len(TRUE)))
    write_text_scan("ids.txt", positions(300), range(300))
    assert message in get_error_line("evaluate", *arguments.split())
    (failure,) = run_json("evaluate", *arguments.split())
    assert failure["status"] == "failed" and message in failure["error"]


@pytest.mark.parametrize(
    ("directory", "names"),
    [
        ("out", ["north/a.LAZ", "south/a.laz", "b.v2.copc.laz"]),
        ("out", ["north/a.ply", "south/a.labelled.csv", "b.v2.las"]),
        ("truth", ["north/a.labelled.LAZ", "south/a.labelled.laz", "b.v2.labelled.copc.laz"]),
        ("truth/out", ["north/a.LAZ", "south/a.laz", "b.v2.copc.laz"]),
    ],
)
def test_directories_are_paired_as_predict_names_its_outputs(directory, names):
    truths = ["north/a.LAZ", "south/a.laz", "b.v2.copc.laz"]
    for copies, (truth, name) in enumerate(zip(truths, names, strict=True), 1):
        label(write(f"truth/{truth}", TRUE.repeat(copies)), f"{directory}/{name}", PREDICTED.repeat(copies))
    result = lcpseg.evaluate(directory, "truth")
    assert {(file.predicted, file.truth) for file in result.files} == {
        (Path(directory, name), Path("truth", truth)) for name, truth in zip(names, truths, strict=True)
    }
    assert (result.points, result.accuracy, result.notes) == (600, 70, [])
    assert "Worst of 3 files" in run("evaluate", directory, "truth").stdout


def test_unpaired_files_are_always_reported():
    for name in ["t/a.laz", "t/b.laz", "p/a.laz", "p/c.laz"]:
        write(name, TRUE)
    assert "b.laz: has no prediction in p" in get_error_line("evaluate", "p", "t")
    assert "c.laz: matches no file name in t" in get_error_line("evaluate", "p/c.laz", "t")
    assert lcpseg.evaluate("p/a.laz", "t").points == 100
    assert "c.laz: no truth, so not scored" in run("evaluate", "p", "t/a.laz").stderr
    assert "compared with itself" in run("evaluate", "t", "t").stderr
    label("t/a.laz", "t/a.labelled.laz", PREDICTED)
    assert "b.laz: has no prediction in t" in get_error_line("evaluate", "t", "t")
    for name in ["p/b.ply", "p/b.csv"]:
        label("t/b.laz", name, PREDICTED)
    assert "its prediction could be" in get_error_line("evaluate", "p", "t")


def test_it_agrees_with_the_corpus_scorer(corpus):
    """That scorer gives partial labels some weight, so its copy of the truth has them as unlabelled."""
    scorer = corpus.parent / "tools" / "score.py"
    if not scorer.is_file():
        pytest.skip("the corpus comes without its scorer")
    truth, random = corpus / "airborne/train/fr_yonne/bridge.laz", np.random.default_rng(0)
    scan = laspy.read(truth)
    codes = np.array(scan.classification)
    wrong = random.choice([1, 2, 3, 4, 5, 6, 9, 11, 13, 17], len(codes))
    label(truth, "predicted/site/a.laz", np.where(random.random(len(codes)) < 0.2, wrong, codes))
    label(truth, "exact/site/a.laz", np.where(np.isin(codes, [28, 29, 30]), 0, codes))
    command = [sys.executable, scorer, "exact", "predicted", "--json"]
    reference = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    (actual,) = run_json(
        "evaluate", "predicted/site/a.laz", truth, "--ignore", "28,29,30", "--map", "11=2,13=14"
    )
    scores = {score["name"].removesuffix(" deck"): score for score in actual["classes"].values()}
    del reference["site"]["ground_error"]
    assert len(reference["site"]) >= 3
    assert {name: scores[name]["iou"] for name in reference["site"]} == pytest.approx(reference["site"])
    assert {name: scores[name]["precision"] for name in reference["precision"]} == pytest.approx(
        reference["precision"]
    )

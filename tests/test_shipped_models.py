"""Minimum scores for the weights that ship, on scans that they did not train on."""

import laspy
import numpy as np
import pytest

import lcpseg
from lcpseg.shipped import list_shipped_models
from lcpseg.simulation import simulate_airborne, simulate_street


def compute_iou(labels, truth, code):
    predicted, true = (labels == code) & (truth != 0), truth == code
    return (predicted & true).sum() / (predicted | true).sum()


@pytest.fixture(scope="module")
def street():
    return simulate_street(2004, "suburb", "single_sweep")


@pytest.mark.parametrize("name", ["airborne", "street", "street-fusion"])
def test_each_is_small_and_has_scores_for_its_classes(name):
    info = lcpseg.describe_model(name)
    assert list_shipped_models()[name].stat().st_size < 10e6
    assert info.miou > 80 and info.iou.keys() <= set(info.classes.values())


@pytest.mark.parametrize("name", ["street", "street-fusion"])
def test_a_simulated_street(street, name):
    colours = dict(zip(("red", "green", "blue"), street.colours.T, strict=True))
    labels = lcpseg.label_points(street.xyz, fields=colours, model=name)
    assert np.mean(labels == street.classification) > 0.9


def test_a_real_street(corpus):
    scan = laspy.read(corpus / "street/val/oakland/oakland_part3_ak.laz")
    labels = lcpseg.label_points(scan.xyz)
    assert min(compute_iou(labels, np.array(scan.classification), code) for code in (2, 5, 6, 64)) > 0.8


def test_a_mixed_directory_gets_a_model_for_each_scan(village, street, tmp_path):
    village.write(tmp_path / "in/air.laz", labelled=False)
    street.write(tmp_path / "in/road.laz", labelled=False)
    options = lcpseg.PredictOptions(map={3: 5, 4: 5})
    results = lcpseg.label_survey(tmp_path / "in", tmp_path / "out", options=options)
    assert {r.input.stem: r.model.removesuffix("-fusion") for r in results} == {
        "air": "airborne",
        "road": "street",
    }


@pytest.mark.parametrize(("width", "slope"), [(150, 0.01), (240, 0)])
def test_a_wide_roof_is_not_ground_and_level_land_is_not_water(airborne, width, slope):
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, width + 110, ((width + 110) ** 2, 2))
    roof = (np.abs(xy - 55 - width / 2) < width / 2).all(axis=1)
    heights = np.where(roof, 12, slope * xy[:, 0]) + rng.normal(0, 0.03, len(xy))
    labels = lcpseg.label_points(np.column_stack([xy, heights]), model=airborne)
    assert np.mean(labels == np.where(roof, 6, 2)) > 0.99


@pytest.mark.parametrize(("code", "spread", "offset"), [(7, [0.7, 0.7, 0.3], -5), (18, [12, 12, 5], 150)])
def test_noise_is_found_and_leaves_the_other_labels(airborne, village, code, spread, offset):
    rng = np.random.default_rng(0)
    centres = rng.choice(village.xyz[village.classification == 2], 6).repeat(50, axis=0)
    noise = centres + rng.normal([0, 0, offset], spread, centres.shape)
    options = lcpseg.PredictOptions(map={3: 5, 4: 5})
    clean, noisy = (
        lcpseg.label_points(xyz, model=airborne, options=options)
        for xyz in (village.xyz, np.vstack([village.xyz, noise]))
    )
    assert np.mean(noisy[len(clean) :] == code) > 0.9 and np.mean(noisy[: len(clean)] == clean) > 0.985
    assert np.mean(np.isin(clean, [7, 18])) < 0.0005


def test_a_real_sea_is_water(corpus, airborne):
    scan = laspy.read(corpus / "airborne/val_foreign/cr_nicoya_coast/scan.laz")
    returns, fields = (scan.return_number, scan.number_of_returns), {"intensity": scan.intensity}
    labels = lcpseg.label_points(scan.xyz, *returns, fields=fields, model=airborne)
    assert compute_iou(labels, np.array(scan.classification), 9) > 0.4


def test_ground_holds_on_a_slope_of_30_degrees(airborne):
    scan = simulate_airborne(2005, size=60, density=6, landscape="village")
    labels = lcpseg.label_points(scan.xyz + scan.xyz[:, :1] * [0, 0, 3**-0.5], model=airborne)
    assert compute_iou(labels, scan.classification, 2) > 0.9


@pytest.mark.parametrize(("width", "height"), [(10, 7), (10, 14), (20, 7)])
def test_a_plain_roof_without_walls_is_a_building(airborne, width, height):
    xy = np.random.default_rng(1).uniform(0, 60, (20_000, 2))
    roof = (np.abs(xy - 30) < width / 2).all(axis=1)
    labels = lcpseg.label_points(np.column_stack([xy, np.where(roof, height, 0.0)]), model=airborne)
    assert np.mean(labels[roof] == 6) > 0.95 and np.mean(labels[~roof] == 2) > 0.99

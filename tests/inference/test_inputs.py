"""Intensity and return numbers are optional inputs, and wrong ones are ignored."""

import laspy
import numpy as np
import pytest

import lcpseg


@pytest.fixture
def label(village, airborne):
    def label(*returns, **fields):
        return lcpseg.label_points(village.xyz, *returns, fields=fields, model=airborne)

    return label


def test_intensity_counts_only_by_its_rank(village, label):
    levels = village.intensity // 256
    expected = label(intensity=levels)
    assert np.array_equal(label(intensity=levels.astype(float) ** 2 / 7 - 30), expected)
    assert 0.9 < np.mean(label() == expected) < 1


@pytest.mark.parametrize("value", [0, 255, np.nan])
def test_an_unfilled_intensity_equals_none(village, label, value):
    assert np.array_equal(label(intensity=np.full(len(village.xyz), value)), label())


def test_a_tile_with_unfilled_intensity_is_not_dark_next_to_its_neighbour(village, label, tmp_path):
    village.write(tmp_path / "whole.laz", labelled=False)
    is_east, options = village.xyz[:, 0] > 35, lcpseg.PredictOptions(units="m")
    (tmp_path / "in").mkdir()
    for name, rows in (("east", is_east), ("west", ~is_east)):
        tile = laspy.read(tmp_path / "whole.laz")[rows]
        tile.intensity = tile.intensity * (name == "east")
        tile.write(tmp_path / f"in/{name}.laz")
    lcpseg.label_survey(tmp_path / "in", tmp_path / "out", model="airborne", options=options)
    scan = laspy.read(tmp_path / "whole.laz")
    fields = {"intensity": np.where(is_east, scan.intensity, np.nan)}
    returns = scan.return_number, scan.number_of_returns
    expected = lcpseg.label_points(scan.xyz, *returns, fields=fields, model="airborne")
    assert np.array_equal(laspy.read(tmp_path / "out/west.laz").classification, expected[~is_east])


def test_stuck_or_swapped_return_fields_are_ignored(village, label):
    number, count, expected = village.return_number, village.number_of_returns, label()
    ones = np.ones_like(number)
    for returns in ((ones, 2 * ones), (ones, count), (count, number)):
        assert np.array_equal(label(*returns), expected)
    assert not np.array_equal(label(number, count), expected)

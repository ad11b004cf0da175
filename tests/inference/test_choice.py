import laspy
import numpy as np
import pytest

from lcpseg import label_points
from lcpseg.chunks import PointChunk
from lcpseg.errors import ScanError
from lcpseg.inference.choice import choose_model, choose_model_for_chunks
from lcpseg.io import open_scan
from lcpseg.simulation import simulate_airborne, simulate_street

RNG = np.random.default_rng(0)


def choose_for_points(xyz, coloured):
    fields = {"red": np.ones(len(xyz))} if coloured else {}
    return choose_model_for_chunks([PointChunk(*xyz.astype(float).T, fields=fields)])


def sample_box(size, count=60_000, corner=(0, 0, 0)):
    """Points on the six faces of a box, evenly."""
    unit = RNG.random((count, 3))
    areas = np.prod(size) / np.array(size)
    unit[np.arange(count), RNG.choice(3, count, p=areas / areas.sum())] = RNG.integers(2, size=count)
    return unit * size + corner


def write_and_open(path, xyz, **fields):
    las = laspy.create(point_format=7)
    las.xyz = xyz
    for name, values in fields.items():
        las[name] = np.broadcast_to(values, len(xyz))
    las.write(path)
    return open_scan(path)


@pytest.mark.parametrize(("density", "landscape"), [(0.3, "village"), (20, "city"), (100, "old_town")])
def test_scans_from_the_air(density, landscape):
    scan = simulate_airborne(2001, (60_000 / density) ** 0.5 if density > 1 else 120, density, landscape)
    assert choose_for_points(scan.xyz, coloured=True).model == "airborne"


@pytest.mark.parametrize("scanner", ["coarse_profiler", "tripod", "single_sweep"])
def test_scans_from_the_street(scanner):
    choice = choose_for_points(simulate_street(2001, "suburb", scanner).xyz, coloured=False)
    assert choice.model == "street" and "from the ground" in choice.reason


def test_a_thin_sample_of_a_street_is_still_a_street():
    xyz = simulate_street(2004, "downtown", "survey_profiler").xyz
    assert choose_for_points(xyz[RNG.random(len(xyz)) < 0.03], coloured=False).model == "street"


def test_black_is_no_colour(tmp_path):
    xyz = simulate_street(2002, "downtown", "single_sweep").xyz
    assert choose_model([write_and_open(tmp_path / "black.las", xyz)]).model == "street"
    assert choose_model([write_and_open(tmp_path / "red.las", xyz, red=200)]).model == "street-fusion"


def test_arrays_need_colour_on_half_of_their_points_as_files_do():
    xyz = simulate_street(2002, "downtown", "single_sweep").xyz
    few = dict.fromkeys(("red", "green", "blue"), 200 * (np.arange(len(xyz)) % 10 == 0))
    assert np.array_equal(label_points(xyz, fields=few), label_points(xyz, model="street"))


def sample_tree():
    crown = RNG.normal(size=(8000, 3))
    crown *= 6 * RNG.uniform(0.6, 1, (8000, 1)) / np.linalg.norm(crown, axis=1, keepdims=True)
    return np.concatenate([crown + np.array([0, 0, 10]), sample_box((0.4, 0.4, 5), 1000)])


@pytest.mark.parametrize(
    ("xyz", "message"),
    [
        (sample_box((5, 4, 2.6)), "room"),
        (
            np.concatenate(
                [sample_box((8, 6, 3), 9000, (8 * i, 6 * j, 0)) for i in range(6) for j in range(3)]
            ),
            "room",
        ),
        (sample_box((4.4, 1.8, 1.4)), "single object"),
        (sample_box((0.1, 0.1, 0.2), 500), "single object"),
        (sample_tree(), "single object"),
    ],
    ids=["room", "storey", "car", "bottle", "tree"],
)
def test_rooms_and_objects_are_rejected(xyz, message):
    with pytest.raises(ScanError, match=f"{message}.*lcpseg train"):
        choose_for_points(xyz + 1000, coloured=False)


def test_a_sliver_of_a_survey_follows_the_other_tiles(tmp_path, village):
    tiles = [
        write_and_open(tmp_path / "a.las", sample_box((2, 2, 1), 500)),
        write_and_open(tmp_path / "b.las", village.xyz),
    ]
    assert choose_model(tiles).model == "airborne"


@pytest.mark.parametrize("xyz", [np.empty((0, 3)), np.ones((500, 3)), np.full((500, 3), np.nan)])
def test_no_evidence_is_no_rejection(xyz):
    assert choose_for_points(xyz, coloured=False).model == "airborne"


@pytest.mark.parametrize("family", ["airborne", "street"])
def test_every_scan_of_the_corpus_gets_its_family(corpus, family):
    picks = {path.name: choose_model([open_scan(path)]).model for path in (corpus / family).rglob("*.laz")}
    assert len(picks) > 20 and not {name for name, model in picks.items() if not model.startswith(family)}

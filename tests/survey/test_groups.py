"""Which tiles are neighbours, and what is decided once for them."""

import shutil
from pathlib import Path

import numpy as np
import pyproj
import pytest
from survey.tile_helpers import ORIGIN, get_statuses, read_field, split_tiles, write_las

import lcpseg
from lcpseg import PredictOptions
from lcpseg.boxes import Box
from lcpseg.errors import ScanError
from lcpseg.geometry.pillars import PillarGrid
from lcpseg.inference import choice
from lcpseg.inference.choice import Choice
from lcpseg.io import open_scan
from lcpseg.io.crs import CrsKey
from lcpseg.survey import groups, models, overlaps
from lcpseg.survey.groups import group_tiles
from lcpseg.survey.jobs import PartitionLimits, TilePartitioner
from lcpseg.survey.tiles import Tile


def group_paths(*paths):
    """Each as the sorted stems of its tiles."""
    tiles = []
    for path in paths:
        tiles.append(Tile.from_scan(scan := open_scan(Path(path)), Path("unused")))
        tiles[-1].read_header(scan)
    options = PredictOptions()
    result = group_tiles(tiles, lambda some: [tile.measure_bounds(options) for tile in some], options)
    return sorted(sorted(tile.source.stem for tile in group) for group in result)


@pytest.fixture
def adjacent_tiles(xyz):
    west = xyz[:, 0] < ORIGIN[0] + 35
    return xyz[west], xyz[~west]


@pytest.mark.parametrize(
    ("ours", "theirs", "shift", "is_grouped"),
    [
        (2154, 2154, (0, 0, 0), True),
        (2154, 2154, (12, 0, 0), True),  # a ragged edge
        (2154, "EPSG:2154+5720", (0, 0, 0), True),
        (2154, None, (0, 0, 0), True),
        (None, None, (0, 0, 0), True),
        (2154, 2154, (60, 0, 0), False),
        (2154, 32631, (0, 0, 0), False),
        (25831, 32631, (0, 0, 0), False),
        ("EPSG:2154+5720", "EPSG:2154+5773", (0, 0, 0), False),
        (2154, 2154, (-10, 0, 0.4), False),  # it overlaps, but is no buffer
        (None, None, (12, 0, 0), False),
        (None, None, (0, 50, 0), False),
        (None, None, (0, 0, 300), False),
    ],
)
def test_only_true_neighbours_are_joined(adjacent_tiles, ours, theirs, shift, is_grouped):
    paths = write_las("a.laz", adjacent_tiles[0], ours), write_las("b.laz", adjacent_tiles[1] + shift, theirs)
    assert group_paths(*paths) == ([["a", "b"]] if is_grouped else [["a"], ["b"]])


def test_one_projection_in_feet_and_in_metres_is_one_crs(adjacent_tiles):
    paths = (
        write_las("a.laz", adjacent_tiles[0], 32118),
        write_las("b.las", adjacent_tiles[1] * 3937 / 1200, 2263, 1),
    )
    assert group_paths(*paths) == [["a", "b"]]


def test_tiles_in_degrees_are_joined_and_their_doubts_are_in_degrees(xyz):
    degrees = np.column_stack([*pyproj.Transformer.from_crs(2154, 4326, always_xy=True).transform(*xyz.T)])
    Path("in").mkdir()
    for name, side in enumerate([np.less, np.greater_equal]):
        np.savetxt(f"in/{name}.txt", degrees[side(degrees[:, 0], degrees[:, 0].mean())], "%.8f")
    for result in lcpseg.label_survey("in", "out", options=PredictOptions(crs="EPSG:4326")):
        assert result.neighbours == 1
        assert np.abs(degrees - result.doubts[0][1:]).max(axis=1).min() < 0.011
        assert np.abs(degrees[:, :2] - result.doubts[0][1:3]).max(axis=1).min() < 3e-7


def test_a_tile_with_no_crs_does_not_bridge_two(xyz):
    tiles = split_tiles(xyz, ".", 3, 1, crs=None, name="{}.laz")
    write_las("0.laz", xyz[tiles[Path("0.laz")]], 2154)
    write_las("2.laz", xyz[tiles[Path("2.laz")]], 32631)
    assert sorted(map(len, group_paths(*tiles))) == [1, 2]


@pytest.mark.parametrize("names", [("spring/a{}{}", "autumn/b{}{}"), ("2019_{}_{}", "2023_{}_{}")])
@pytest.mark.parametrize("shift", [0, 17])
def test_two_flights_over_the_same_ground_are_two_surveys(xyz, names, shift):
    flights = [
        split_tiles(xyz[i::2] + i * shift, ".", 3, 3, name=f"{name}.laz") for i, name in enumerate(names)
    ]
    expected = sorted(sorted(path.stem for path in flight) for flight in flights)
    paths = [*flights[0], *flights[1]]
    assert group_paths(*paths) == group_paths(*reversed(paths)) == expected


def test_flights_that_nothing_tells_apart_give_no_context(xyz):
    paths = [
        *split_tiles(xyz[::2], ".", 2, 1, name="1{}.laz"),
        *split_tiles(xyz[1::2], ".", 2, 1, name="2{}.laz"),
    ]
    assert len(group_paths(*paths)) == 4


@pytest.mark.parametrize("crs", [2154, None])
@pytest.mark.parametrize("side", [30, 34])
def test_slivers_at_the_edge_of_a_delivery_with_a_buffer_belong_to_it(xyz, crs, side):
    position = xyz[:, :2] - xyz[:, :2].min(axis=0)
    paths = []
    for corner in np.ndindex(3, 3):
        inside = (abs(position - side * (np.array(corner) + 0.5)) < side / 2 + 4).all(axis=1)
        paths.append(write_las("tile_{}_{}.laz".format(*corner), xyz[inside], crs))
    unrelated = write_las("street.laz", xyz[(position < 5).all(axis=1)] + 0.1, crs)
    again = shutil.copy(paths[-2], "tile_9_9.laz")
    assert list(map(len, group_paths(unrelated, *paths))) == [1, 9]
    assert not any({paths[-2].stem, "tile_9_9"} <= set(group) for group in group_paths(again, *paths))


def test_a_copy_or_the_uncut_scan_does_not_spoil_the_rest(xyz):
    tiles = split_tiles(xyz, ".", 3, 3)
    others = shutil.copy("tile_1_1.laz", "tile_1_1 (copy).laz"), write_las("whole.laz", xyz, 2154)
    assert group_paths(*others, *tiles) == [
        sorted(path.stem for path in tiles),
        ["tile_1_1 (copy)"],
        ["whole"],
    ]


def test_real_street_scans_in_local_coordinates_stay_apart(corpus):
    assert set(map(len, group_paths(*corpus.glob("street/*/pandaset*/*.laz")))) == {1}


def create_tile_grid(side, step=1000, directory="."):
    return [
        Tile(
            Path(directory, f"{x}_{y}.laz"),
            Path(),
            f"{x * side + y:x}",
            20_000_000,
            True,
            CrsKey("known"),
            Box((step * x, step * y, 0), (step * x + 1000, step * y + 1000, 9)),
            True,
        )
        for x, y in np.ndindex(side, side)
    ]


@pytest.mark.parametrize(("step", "group_count"), [(1000, 1), (3000, 1600), (0, 1600)])
def test_the_pairs_compared_grow_with_the_tiles(monkeypatch, step, group_count):
    compared = []
    monkeypatch.setattr(
        overlaps, "_classify_overlap", lambda *a, f=overlaps._classify_overlap: compared.append(1) or f(*a)
    )
    assert len(group_tiles(create_tile_grid(40, step), lambda _: None, PredictOptions())) == group_count
    assert len(compared) <= 4 * 1600


def test_many_flights_in_their_own_directories_keep_their_neighbours():
    tiles = [tile for year in range(20) for tile in create_tile_grid(2, directory=str(year))]
    assert list(map(len, group_tiles(tiles, lambda _: None, PredictOptions()))) == [4] * 20


@pytest.mark.parametrize(("limits", "mean"), [(PartitionLimits(), 2), (PartitionLimits(max_points=1), 4)])
def test_no_tile_is_read_by_more_than_four_jobs(limits, mean):
    tiles = create_tile_grid(21)
    partitioner = TilePartitioner(tiles, PillarGrid(0.6, 172.8, 19.2))
    blocks = list(partitioner.split_blocks(tiles, limits))
    reads = np.unique_counts(
        [tile.sample_digest for block in blocks for tile in partitioner.list_required_tiles(block)]
    ).counts
    assert sum(map(len, blocks)) == len(reads) == len(tiles)
    assert reads.max() <= 4 and reads.mean() <= mean


def test_adjoining_tiles_share_a_choice_and_each_model_loads_once(xyz, airborne, monkeypatch):
    airborne.save(Path("other.safetensors").absolute())
    split_tiles(xyz, "in")
    for name in "ab":
        write_las(f"in/street_{name}.laz", xyz[:500] - ORIGIN, 2154)
    requests, loaded = [], []

    def choose(scans):
        requests.append(len(scans))
        return Choice("other.safetensors" if "street" in scans[0].path.name else "airborne", "why not")

    monkeypatch.setattr(choice, "choose_model", choose)
    monkeypatch.setattr(models, "load_model", lambda name: loaded.append(name) or lcpseg.load_model(name))
    results = lcpseg.label_survey("in", "out")
    assert {(result.input.name[:4], result.model) for result in results} == {
        ("tile", "airborne"),
        ("stre", "other"),
    }
    assert sorted(requests) == [1, 1, 3] and sorted(loaded) == ["airborne", "other.safetensors"]


def test_a_refusal_fails_the_group_but_a_bad_tile_fails_alone(xyz, monkeypatch):
    def choose(scans):
        for scan in scans:
            if sum(map(len, scan.read_chunks())) < 300:
                raise ScanError(f"{scan.path}: is a room; pass --model")
        return Choice("airborne", "why not")

    monkeypatch.setattr(choice, "choose_model", choose)
    monkeypatch.setattr(groups, "SMALL_SURVEY_POINTS", 0)
    split_tiles((xyz[::30] - ORIGIN) * 2, "in", 2, 1, name="room_{}.laz")
    bad = next(iter(split_tiles(xyz, "in", 3, 1)))
    content = bad.read_bytes()
    bad.write_bytes(content[:-6000] + b"\xff" * 5900 + content[-100:])
    results = lcpseg.label_survey("in", "out")
    assert [name for name, status in sorted(get_statuses(results).items()) if status == "done"] == [
        "tile_1_0.laz",
        "tile_2_0.laz",
    ]
    assert all(str(result.error).startswith(str(result.input)) for result in results if result.error)


def test_tiles_too_small_to_classify_are_sampled_together(village, monkeypatch):
    def reject_scans(scans):
        raise ScanError(f"{scans[0].path}: looks like a single object")

    monkeypatch.setattr(choice, "choose_model", reject_scans)
    split_tiles(village.xyz, "in", 6, 6)
    assert {result.model for result in lcpseg.label_survey("in", "out", dry_run=True)} == {"airborne"}


def test_tiles_too_small_to_show_that_they_are_in_feet_show_it_together(village):
    tiles = split_tiles(village.xyz / 0.3048, "in", 3, 3, crs=None)
    assert lcpseg.label_file(next(iter(tiles)), "alone.laz").points
    results = lcpseg.label_survey("in", "out")
    assert len(results) == 9 and all("--units ft" in str(result.error) for result in results)
    lcpseg.label_survey("in", "out", options=PredictOptions(units="ft"))
    assert 2 in read_field("out/tile_1_1.laz")

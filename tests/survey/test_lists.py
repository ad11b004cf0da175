"""Lists of paths, and where their outputs go."""

import io
from pathlib import Path

import pytest
from survey.tile_helpers import write_las

import lcpseg
from lcpseg.errors import SettingsError
from lcpseg.io.discovery import discover_inputs
from lcpseg.progress import Progress
from lcpseg.survey.lists import read_path_list


def touch(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return list(map(Path, names))


def plan_paths(listed, output="out", inputs=(), messages=None):
    progress = Progress()
    progress.say = pytest.fail if messages is None else messages.append
    pairs = discover_inputs(inputs, listed, Path(output), lambda _, error: pytest.fail(str(error)), progress)
    return {pair.source.as_posix(): pair.destination.as_posix() for pair in pairs}


@pytest.mark.parametrize(
    "content",
    [
        "a b.laz\r\n\r\né.laz".encode("utf-8-sig"),
        "a b.laz\r\né.laz\r\n".encode("utf-16"),
        "a b.laz\0\0é.laz\0\n".encode(),
        '"a b.laz"\n \t\n  é.laz \n'.encode(),
    ],
)
def test_a_list_is_read_however_it_was_saved(content):
    assert read_path_list(io.BytesIO(content)) == [Path("a b.laz"), Path("é.laz")]


def test_a_space_that_is_part_of_a_name_stays():
    assert touch(" a.laz") == read_path_list(io.BytesIO(b" a.laz\n"))


def test_what_is_not_a_list_is_not_cut_into_directories(xyz):
    for content in ("/in/a.laz\n".encode("utf-16-le"), write_las("a.laz", xyz[:50]).read_bytes()):
        with pytest.raises(SettingsError, match="not a list of paths"):
            read_path_list(io.BytesIO(content))


def test_the_library_takes_the_name_of_a_list(xyz):
    Path("tiles").write_text(str(write_las("in/a.laz", xyz[:50])))
    assert [result.output for result in lcpseg.label_survey(listed="tiles", output="out")] == [
        Path("out/a.laz")
    ]


def test_invalid_lines_do_not_move_the_outputs():
    listed = [Path("Tiles of May"), Path("notes.md").absolute(), *touch("in/north/a.laz", "in/north/._a.laz")]
    planned = plan_paths(listed)
    assert planned["in/north/a.laz"] == "out/a.laz" and len(planned) == 3


def test_a_bare_find_may_list_the_output_directory():
    touch("in/a.laz", "out/in/a.laz")
    assert plan_paths([Path(), *Path().rglob("*")]) == {"in/a.laz": "out/in/a.laz"}


def test_a_listed_scan_under_the_output_is_not_left_out_in_silence():
    listed, messages = touch("disk/a.laz", "out/a.laz", "out/raw/b.laz"), []
    assert plan_paths(listed, messages=messages) == {"disk/a.laz": "out/a.laz"}
    assert [message.partition(": left out")[0] for message in messages] == [str(listed[-1])]


def test_a_name_collision_suggests_a_working_remedy():
    listed = touch("north/a.laz", "south/a.laz")
    with pytest.raises(SettingsError, match="--files-from"):
        plan_paths([], inputs=[Path("north"), Path("south")])
    assert list(plan_paths(listed).values()) == ["out/north/a.laz", "out/south/a.laz"]

import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from survey.tile_helpers import read_field, split_tiles, write_las

import lcpseg
from lcpseg import PredictOptions
from lcpseg.errors import OutputError
from lcpseg.plotting.page import render_survey_page
from lcpseg.plotting.page_tiles import ReportTile


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += f"{data}|"


def test_the_page_covers_every_tile_and_a_rerun_gives_it_again(xyz):
    bad, *_ = split_tiles(xyz, "in", 3, 2)
    bad.write_bytes(b"LASF")
    results = lcpseg.label_survey("in", "out", report="page.html")
    page = Page(first := Path("page.html").read_text(encoding="utf-8"))
    assert [tag for tag, _ in page.tags].count("rect") == 5 and "is truncated" in page.text
    assert f"ground|2|{sum(result.classes.get(2, 0) for result in results):,}|" in page.text
    doubts = sorted(doubt for result in results for doubt in result.doubts)
    assert re.findall(r"\|(\d+\.\d+), ", page.text) == [str(doubt.x) for doubt in doubts]
    targets = {attributes.get("id") for _, attributes in page.tags}
    assert all(a["href"][0] == "#" and a["href"][1:] in targets for _, a in page.tags if "href" in a)
    assert not re.search(r"src=|url\(|<script|<link", first)

    lcpseg.label_survey("in", "out", report="page.html")
    again = Path("page.html").read_text(encoding="utf-8").replace("skipped", "done")
    assert again.partition("<nav>")[2] == first.partition("<nav>")[2]


def test_doubts_are_unsure_points_in_the_unit_of_the_file(xyz):
    feet = (xyz * 3937 / 1200).round(2)
    result = lcpseg.label_file(write_las("a.laz", feet, 2263), options=PredictOptions(confidence=True))
    confidence = read_field(result.output, "confidence")
    assert result.confidence == pytest.approx(confidence.mean(), abs=0.01)
    assert len(result.doubts) == 8
    for mean, *position in result.doubts:
        distances = np.abs(feet - position).max(axis=1)
        assert distances.min() < 0.02 and confidence[distances.argmin()] <= mean < result.confidence


def test_names_stay_text():
    name = "\"'></title></svg><script>x</script>&amp;\x1b\udcff"
    tile = ReportTile(name, name, "done", name, "", {1: 5}, 0, 0.5, [(0.5, 1, 2, 3)], name, (0, 0, 0, 0))
    source = render_survey_page([tile, tile._replace(status="failed", error=name)], {1: name}, 1)
    page = Page(source.encode().decode())
    assert "script" not in [tag for tag, _ in page.tags]
    assert page.text.count("\"'></title></svg><script>x</script>&amp;\\x1b\\udcff") >= 8


def test_a_page_of_someone_elses_is_not_replaced(xyz):
    Path("index.html").write_text("mine")
    with pytest.raises(OutputError, match="--overwrite"):
        lcpseg.label_survey(write_las("a.laz", xyz[:9]), report="index.html")
    assert not Path("a.labelled.laz").exists()

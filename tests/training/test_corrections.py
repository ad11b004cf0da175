"""Which of `NAME.EXT` and `NAME.labelled.EXT` is trained on."""

import laspy
import pytest
from training.toys import Transcript, scene, write_las, write_text

import lcpseg
from lcpseg.training.sources import find_sites

ONE_CORE = lcpseg.PredictOptions(device="cpu", threads=1)


@pytest.fixture
def output(tmp_path, airborne):
    original = write_las(tmp_path / "tiles/a.laz", *scene(side=24))
    return lcpseg.label_file(original, model=airborne, options=ONE_CORE).output


def list_sources(*inputs, **options):
    transcript = Transcript()
    sites = find_sites(inputs, progress=transcript, **options)
    return [source.path.name for site in sites.values() for source in site], transcript.text


def edit_classes(path, keep_record=True):
    scan = laspy.read(path)
    scan.classification[:50] = 9
    if not keep_record:
        scan.header.vlrs.clear()
        scan.evlrs.clear()
    scan.write(path)


@pytest.mark.parametrize("keep_record", [True, False])
def test_a_corrected_output_replaces_its_original(output, keep_record):
    edit_classes(output, keep_record)
    original = output.with_name("a.laz")
    for inputs in ([output.parent], [original, output]):
        names, messages = list_sources(*inputs)
        assert names == ["a.labelled.laz"] and "used in place of a.laz" in messages
    assert list_sources(original) == list_sources(output.parent, use_corrections=False) == (["a.laz"], "")


def test_an_unedited_output_is_used_only_if_named_alone(output):
    laspy.read(output).write(output)  # saved again, without changes
    names, messages = list_sources(output.parent)
    assert names == ["a.laz"] and "a.labelled.laz: not used" in messages
    output.with_name("a.laz").rename(output.with_name("b.laz"))
    assert list_sources(output.parent)[0] == ["b.laz"]
    names, messages = list_sources(output)
    assert names == ["a.labelled.laz"] and "a model's predictions" in messages


def test_a_text_output_is_compared_with_its_sidecar_record(tmp_path, airborne):
    original = write_text(tmp_path / "a.txt", *scene(side=24), header="x(m) y(m) z(m) class")
    output = lcpseg.label_file(original, model=airborne, options=ONE_CORE).output
    assert list_sources(tmp_path)[0] == ["a.txt"]
    output.write_text(output.read_text().replace(" 2\n", " 9\n", 1))
    assert list_sources(tmp_path)[0] == ["a.labelled.txt"]


def test_the_correction_of_a_validation_scan_is_not_trained_on(output, prepare):
    edit_classes(output)
    write_las(output.with_name("b.laz"), *scene(1))
    dataset = prepare(output.parent, validation=output.with_name("a.laz"))
    assert [scan.cached.path.name for scan in dataset.training] == ["b.laz"]

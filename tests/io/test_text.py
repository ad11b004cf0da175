import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcpseg import chunks
from lcpseg.errors import OutputError, ScanError
from lcpseg.io import OutputPlan, ReadOptions, open_scan
from lcpseg.io.text import blocks

POINTS = [[1.5, 2.5, 3.5], [4.0, -5.25, 6.0]]


def open_text(directory, text, columns=None):
    (directory / "a.txt").write_bytes(text.encode())
    return open_scan(directory / "a.txt", ReadOptions(columns=columns))


def write_labelled_text(scan, labels):
    scan.write_labelled(scan.path.with_name("out.csv"), OutputPlan(), np.uint8(labels))
    return scan.path.with_name("out.csv").read_bytes().decode()


@pytest.mark.parametrize(
    "template",
    [
        # The output adds what is in <angle brackets>, and drops what is in {braces}.
        "1.5 2.5 3.5< 2>\n4 -5.25 6< 64>",
        "  1.5   2.5  3.5< 2>  \r\n\r\n  4.0  -5.25 6e0< 64>\r\n\x1a",
        "1.5\t\t2.5\t3.5<\t2>\n4\t-5.25\t\t6<\t64>\n",
        "1.5, 2.5, 3.5<, 2>\r4, -5.25, 6<, 64>\r",
        "1,5 2,5 3,5< 2>\n4 -5,25 6< 64>\n",
        "\ufeffX;Y;Z<;Classification>\r\n1,5;2,5;3,5<;2>\r\n;;\r\n4;-5,25;6<;64>\r\n",
        '"x","y","z"<,Classification>\n"1,5","2,5","3,5"<,2>\n"4","-5,25","6"<,64>\n',
        "Of 12 May 2024\n\nid,Z,Northing,East<,Classification>\nP1,3.5,2.5,1.5<,2>\nP2,6,-5.25,4<,64>\n",
        "My first scan\n# 1 2 3\n1.5 2.5 3.5< 2>\n// 7 8 9\n4 -5.25 6< 64>\n",
        "# x y z in the site grid, not lat long\n1.5 2.5 3.5< 2>\n4 -5.25 6< 64>\n",
        "x y z< Classification>\n# x y z in metres\n1.5 2.5 3.5< 2>\n4 -5.25 6< 64>\n",
        "1\n1.5 2.5 3.5 -900< 2>\n1\n4 -5.25 6 12< 64>\n",
        "X (m) Y (m) Z (m)< Classification>\n1.5 2.5 3.5< 2>\n4 -5.25 6< 64>\n",
        "x,y,z<,,Classification>\n1.5,2.5,3.5,<,2>\n4,-5.25,6,<,64>\n",
        "x\ty\tz\tsite name<\tClassification>\n1.5\t2.5\t3.5\tà b<\t2>\n4\t-5.25\t6\t<\t64>\n",
        'x,y,z,class<,Classification>\n1.5,2.5,3.5,"oak, old"<,2>\n4,-5.25,6,5" pipe<,64>\n',
        'x y z class\n1.5 2.5 3.5 "" "{7}<2>"\n4 -5.25 6"{1}<64>\n',
        "x, y, z, class\n1.5, 2.5, 3.5, {7}<2>\n4, -5.25, 6,  {1}<64>\n",
        "x y z label< Classification>\n1.5 2.5 3.5 1< 2>\n4 -5.25 6 1< 64>\n",
        "//X Y Z Classification R\n2\n1.5 2.5 3.5 {3.000}<2> 9\n4 -5.25 6  {1}<64>  9\n",
        "CLASS,x,y,z\n{1}<2>,1.5,2.5,3.5\n<64>,4,-5.25,6\n",
        'x;y;z;classification\r\n1.5;2.5;3.5;{"7"}<2>\r\n4;-5.25;6;<64>\r\n',
        'name x y z class\n"a b" 1.5 2.5 3.5 {100}<2>\nà 4 -5.25 6 {1}<64>',
    ],
)
def test_only_the_label_changes(tmp_path, read_xyz, template):
    def expand_template(kept, dropped):
        arrays = template.translate({ord(mark): "\0" for mark in dropped} | dict.fromkeys(map(ord, kept)))
        return "".join(arrays.split("\0")[::2])

    scan = open_text(tmp_path, expand_template("{}", "<>"))
    assert read_xyz(scan.path).tolist() == POINTS
    assert write_labelled_text(scan, [2, 64]) == expand_template("<>", "{}")
    assert read_xyz(tmp_path / "out.csv").tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3\n\n4 5 6\n7 8\n", "line 4 has 2 columns where 3"),
        ("1 2 3\n4 5 6 7\n", "line 2 has 4 columns"),
        ("1 2\n4 5 6\n", "line 1 lacks"),
        ("oops 2 3\n4 5 6\n", "line 1 lacks"),
        ("x,y,z\n1,2,3\n4,,6\n", "line 3 lacks"),
        ("x,y,z\n#DIV/0!,2,3\n4,5,6\n", "line 2 lacks"),
        ("x,y,z\n1,2,3\n#N/A,5,6\n", "line 3 lacks"),
        ("1,5;2,5;3,5\n1.234;2,5;3,5\n", "line 2 lacks"),
        ("1,234.5;2,345.5;3.5\n4.5;5.5;6.5\n", "line 1 lacks"),
        ("1,234\t2,345\t12\n", "decimals or thousands"),
        ("x,y,z\n1,5,2,5,3,5\n", "names 3 columns, but the first point has 6"),
        ("x,y,z,X\n1,2,3,4\n", "names 'x' twice"),
        ("a,b,c\n1,2,3\n", "does not say which columns"),
        ("1,10.5,20.5,3.5\n2,11.5,21.5,3.5\n", "point number or x"),
        ("x (ft),y (m),z\n1,2,3\n", "different units"),
        ("3\n1.5 2.5 3\n4.5 5.5 6\n", "holds 2 points, but its count line says 3"),
        ("ncols 3\nnrows 1\n1 2 3\n", "Esri grid"),
        ("Dear reader,\nthese are notes.\n", "has no rows"),
        ("1\0 \x002\0 \x003\0", "not plain text"),
        pytest.param("1 2 3\n" + "4" * 100_000, "line 2 is over 64 KB", id="long line"),
    ],
)
def test_bad_or_ambiguous_text_is_explained(tmp_path, text, message):
    with pytest.raises(ScanError, match=message):
        list(open_text(tmp_path, text).read_chunks())


@pytest.mark.parametrize(
    ("text", "columns", "output"),
    [
        ("1,1.5,2.5,3.5\n2,4.0,-5.25,6\n", "-,x,y,z", "1,1.5,2.5,3.5,2\n2,4.0,-5.25,6,64\n"),
        (
            "P1 2.5 1.5 3.5 7\nP2 -5.25 4 6 7\n",
            "-,Y,X,Z,classification",
            "P1 2.5 1.5 3.5 2\nP2 -5.25 4 6 64\n",
        ),
        ("a,b,c\n1.5,2.5,3.5\n4,-5.25,6\n", "x,y,z", "a,b,c,Classification\n1.5,2.5,3.5,2\n4,-5.25,6,64\n"),
        ("a,b,c,class\n1.5,2.5,3.5,1\n4,-5.25,6,1\n", "x,y,z", "a,b,c,class\n1.5,2.5,3.5,2\n4,-5.25,6,64\n"),
        (
            "x y z X\n1.5 2.5 3.5 0\n4 -5.25 6 0\n",
            "x,y,z",
            "x y z X Classification\n1.5 2.5 3.5 0 2\n4 -5.25 6 0 64\n",
        ),
    ],
)
def test_the_columns_option_resolves_ambiguity(tmp_path, text, columns, output):
    with pytest.raises(ScanError, match="--columns"):
        open_text(tmp_path, text)
    scan = open_text(tmp_path, text, columns)
    (chunk,) = scan.read_chunks()
    assert np.column_stack([chunk.x, chunk.y, chunk.z]).tolist() == POINTS
    assert write_labelled_text(scan, [2, 64]) == output
    with pytest.raises(ScanError, match="--columns names 7"):
        open_text(tmp_path, text, columns + ",-" * (6 - columns.count(",")))


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("1.5 2 3\n", "1.5 2 3 255 51 0 2 0.1\n"),
        ("1.5 2 3 90 80 70\n", "1.5 2 3 255 51 0 2 0.1\n"),
        ("x;y;z\r\n1,5;2;3\r\n", "x;y;z;red;green;blue;guess;confidence\r\n1,5;2;3;255;51;0;2;0,1\r\n"),
        ('x,y,z,R,G,B\n"1,5",2,3,,,', 'x,y,z,R,G,B,guess,confidence\n"1,5",2,3,255,51,0,2,"0,1"'),
        (
            "Confidence x y z Rf Gf Bf class\n9 1 2 3 0 0 0 7\n",
            "Confidence x y z Rf Gf Bf class guess\n0.1 1 2 3 1.0 0.2 0.0 7 2\n",
        ),
    ],
)
def test_every_plan_option(tmp_path, text, output):
    plan = OutputPlan((), "guess", ["confidence"], np.tile(np.uint8([255, 51, 0]), (256, 1)), True, {"a": 1})
    open_text(tmp_path, text).write_labelled(tmp_path / "out.txt", plan, np.uint8([2]), [np.float32([0.1])])
    assert (tmp_path / "out.txt").read_bytes().decode() == output


@pytest.mark.parametrize("name", ["height", "elevation"])
def test_a_new_field_cannot_become_a_coordinate(tmp_path, name):
    with pytest.raises(OutputError, match="already in use"):
        open_text(tmp_path, "x y height\n1 2 3\n").check_output(
            tmp_path / "out.txt", OutputPlan(extras=[name])
        )


def test_named_fields_and_units(tmp_path):
    header = "X [ft],Y [ft],z_mm,Return Number,number_of_returns,Classification\n"
    (chunk,) = open_text(tmp_path, header + "10,nan,2000,1,2,6.000\n0,inf,0,,NA,300\n").read_chunks()
    np.testing.assert_allclose([chunk.x, chunk.y, chunk.z], [[3.048, 0], [np.nan, np.inf], [2, 0]])
    codes = [chunk.return_number, chunk.number_of_returns, chunk.classification]
    assert np.array_equal(codes, [[1, 0], [2, 0], [6, 0]])


@pytest.mark.parametrize(("text", "output"), [("x,y,z\n", "x,y,z,Classification\n"), ("0\n", "0\n")])
def test_zero_points_pass_through(tmp_path, text, output):
    assert write_labelled_text(open_text(tmp_path, text), []) == output


def test_rows_continue_across_blocks(tmp_path, monkeypatch, read_attribute):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
    monkeypatch.setattr(chunks, "CHUNK_POINTS", 8000)
    text = "x y z\n" + "".join(f"{i:05} 2.5 3.5\n" for i in range(20_000))
    scan, labels = open_text(tmp_path, text), np.arange(20_000) % 256
    assert (scan.point_count, scan.estimated_points) == (None, 20_000)
    assert np.array_equal(read_attribute(scan, "x"), np.arange(20_000))
    assert scan.point_count == 20_000
    write_labelled_text(scan, labels)
    assert np.array_equal(read_attribute(open_scan(tmp_path / "out.csv"), "classification"), labels)
    with pytest.raises(ScanError, match="line 20002 "):
        list(open_text(tmp_path, text + "1 2 z\n").read_chunks())


@given(
    points=st.lists(st.tuples(*[st.floats(allow_nan=False)] * 3), min_size=1, max_size=5),
    delimiter=st.sampled_from([" ", "  ", "\t", ",", ", ", ";", "|"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_coordinates_survive_two_runs(
    tmp_path_factory, read_attribute, read_xyz, points, delimiter, newline
):
    directory = tmp_path_factory.mktemp("text")
    text = newline.join(delimiter.join(map(str, row)) for row in ["xyz", *points])
    for code in (200, 3):
        text = write_labelled_text(open_text(directory, text), [code] * len(points))
        assert np.array_equal(read_xyz(directory / "out.csv"), points)
        assert read_attribute(open_scan(directory / "out.csv"), "classification").tolist() == [code] * len(
            points
        )
    assert text.count("Classification") == 1

from pathlib import Path

import numpy as np
import pytest

from soundfence.acoustics import Grid, InputError, Layout, Zone
from soundfence.support.files import csv_text, parse_yaml, replacing, write_yaml

MICS = [[0.5, 0.5, 1.2], [5.5, 0.75, 1.0], [3.0, 4.5, 2.0]]
LISTED = f"mics: {MICS}\n"


def layout_from(text):
    Path("layout.yaml").write_text(text, encoding="utf-8")
    return Layout.from_file("layout.yaml")


@pytest.mark.parametrize(
    "table",
    [
        "x,y,z\n0.5,0.5,1.2\n5.5,0.75,1\n3,4.5,2\n",
        "0.5,0.5,1.2\n5.5,0.75,1\n3,4.5,2",
        "\ufeffName;X;Y;Z\r\na;0,5;0,5;1,2\r\nb;5,5;0,75;1\r\nc;3;4,5;2\r\n",
        "Survey, 3 May;;\n;;\nx;y;z\n0,5;0,5;1,2\n\n5,5;0,75;1\n3;4,5;2\n;;\n",
        'x,y,z\n"0,5","0,5","1,2"\n"5,5","0,75",1\n3,"4,5",2\n',
        "Z (m)\tX (m)\tY (m)\tnote\n1.2\t0.5\t0.5\tdoor\n1\t5.5\t0.75\n2\t3\t4.5\t\n",
        "mic, x [cm], y [cm], z [cm]\n1, 50, 50, 120\n2, 550, 75, 100\n3, 300, 450, 200\n",
        "#,x,y,height\n1,0.5,0.5,1.2\n2,5.5,0.75,1\n# moved on Monday\n3,3,4.5,2\n",
        "# x (cm),y (cm),z (cm)\n50,50,120\n550,75,100\n300,450,200\n",
        "# x y z\n0.5 0.5 1.2\n5.5 0.75 1\n3 4.5 2\n",
        "name,x,y,z\n-,cm,cm,[m]\na,50,50,1.2\nb,550,75,1\nc,300,450,2\n",
        "Lab\na;0,5;0,5;1,2\nb;5,5;0,75;1\nc;3;4,5;2\n",
    ],
)
def test_a_spreadsheets_table_reads_like_a_clean_one(table):
    Path("site").mkdir()
    Path("site/mics.csv").write_bytes(table.encode())
    Path("site/layout.yaml").write_text("mics: mics.csv")
    np.testing.assert_allclose(Layout.from_file("site/layout.yaml").mics, MICS)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("x,y,z\n0,5,0,5,1,2\n", "decimal commas"),
        ("x,y,z\n1,2,3\n1,two,3\n", "line 3: y must be a number"),
        ("height,east,north\n1,2,3\n2,3,4\n", "heading row"),
        ("x,y,z\n", "no rows"),
    ],
)
def test_an_ambiguous_table_is_refused(table, cause):
    Path("mics.csv").write_text(table)
    with pytest.raises(InputError, match=cause):
        Layout.from_file("mics.csv")


@pytest.mark.parametrize(
    "text",
    [
        "Mics:\n  a: [0.5, .5, 1.2]\n  no: [5.5, 75e-2, 1]\n  3: {x: 3, y: 4.5, z: 2}\n",
        "mics:\n\xa0 a:\xa0[0.5,\xa00.5, 1.2]\n  no: [5.5, 0.75, 1]\n  3: [3, 4.5, 2]\n",
        "mics:\n- a: [0.5, 0.5, 1.2]\n- no: 5.5, 0.75, 1\n- 3: (3, 4.5, 02)\n",
    ],
)
def test_hand_typed_names_and_numbers(text):
    layout = layout_from(text)
    np.testing.assert_allclose(layout.mics, MICS)
    assert layout.names == ("a", "no", "3")


@pytest.mark.parametrize("heading", ["Microphone name", "Ort"])
def test_names_under_any_heading_and_an_empty_height_column(heading):
    Path("mics.csv").write_text(f"kind,{heading},x,y,z\nomni,door,1,2,\nomni,desk,3,4,\n")
    layout = Layout.from_file("mics.csv")
    assert layout.names == ("door", "desk") and layout.mics[:, :2].tolist() == [[1, 2], [3, 4]]


def test_without_room_or_heights_the_search_covers_the_microphones():
    layout = layout_from("mics: [[-2, -1], [2, -1], [0, 3]]")
    low, high = layout.search_box()
    assert (low[:2] < [-2, -1]).all() and (high[:2] > [2, 3]).all()
    assert (low[2], high[2]) == (0.5, 2.0)
    assert layout.position_error[2] > 0.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LISTED + "synchronised: false", "did you mean 'synchronized'"),
        (LISTED + "room: [4, 5, 3]", r"Microphone 2 .* outside the room \[4.0, 5.0, 3.0\]\.$"),
        ("room: [6, 5, 3]\nmics: [[50, 50, 120], [550, 75, 100]]", "centimetres"),
        ("mics: [[50, 50, 120], [550, 75, 100]]", "centimetres"),
        ("mics: [[0, 0, .nan], [1, 1, 1]]", "must be a number"),
        ("mics: [[0, 0], [1, 1, 1]]", "height for every microphone"),
        (f"mics: {[[i, 0, 0] for i in range(129)]}", "128"),
        (LISTED + "zones: {../up: {azimuth: [0, 60]}}", "safe file name"),
        (LISTED + "zones: {NUL: {azimuth: [0, 60]}}", "safe file name"),
        (LISTED + "zones: {a: [0, 60], A: [60, 90]}", "share a file name"),
        (LISTED + "zones: {a: [0, 60], a: [60, 90]}", "given twice"),
        (LISTED + "zones: {a: [330, 30], b: [-350, -300]}", "overlap"),
        ("mics: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("- 1\n- 2", "key: value"),
    ],
)
def test_a_bad_layout_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        layout_from(text)


def test_a_layout_survives_being_written():
    layout = layout_from(
        LISTED + "room: [6, 5, 3]\nsynchronized: false\nzones: {a: [045, 90], b: [90, 400]}"
    )
    write_yaml(Path("again.yaml"), layout.to_dict())
    assert Layout.from_file("again.yaml").to_dict() == layout.to_dict()
    assert layout.zones[0].start == 45


@pytest.mark.parametrize("angles", [(330, 30), (-30, 30), (330, 390)])
def test_zones_run_counter_clockwise_and_wrap(angles):
    assert Zone("a", *angles).contains([0, 345, 29, 31, 180]).tolist() == [1, 1, 1, 0, 0]


def test_cells_follow_the_papers_equations():
    grid = Grid(np.zeros(2), np.array([6.0, 3.0]), 3)
    # Its area m = 6 (from 1): x from (5 // 3) * 2 m, y from (5 % 3) * 1 m.
    assert grid.index(np.array([2.1, 2.9])) == 5
    assert grid.centre(np.array(5)).tolist() == [3.0, 2.5]


def test_a_yaml_bomb_is_refused():
    levels = [f"{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    with pytest.raises(InputError, match="values"):
        parse_yaml("\n".join(["0: &a0 [1]", *levels]), "bomb")


def test_text_stays_text_in_a_spreadsheet():
    assert csv_text([{"name": "=1+1", "gain": -3.0}]) == "name,gain\n'=1+1,-3.0\n"


def test_a_failed_write_leaves_the_old_file():
    Path("out.txt").write_text("old")
    with pytest.raises(RuntimeError), replacing(Path("out.txt")) as partial:
        partial.write_text("half")
        raise RuntimeError
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("out.txt", "old")]


def test_recorders_are_given_by_name_or_number_and_survive_a_round_trip():
    mics = {"a": [0, 0], "b": [1, 0], "c": [0, 1]}
    layout = Layout.from_dict({"mics": mics, "recorders": {"table": ["a", 3], "phone": "b"}})
    assert layout.recorder_mics() == {"table": [0, 2], "phone": [1]}
    assert not layout.synchronized
    assert Layout.from_dict(layout.to_dict()).recorders == layout.recorders
    assert layout.subset([2, 1]).recorders == ("table", "phone")


@pytest.mark.parametrize(
    ("recorders", "cause"),
    [
        ([1, 2, 3], "Give each recorder"),
        ({"x": [1, 2]}, "lacks 3"),
        ({"x": [1, 2], "y": [2, 3]}, "2 twice"),
        ({"x": [0, 1, 2]}, "numbers from 1 to 3"),
    ],
)
def test_wrong_recorders_are_named(recorders, cause):
    with pytest.raises(InputError, match=cause):
        Layout.from_dict({"mics": [[0, 0], [1, 0], [0, 1]], "recorders": recorders})

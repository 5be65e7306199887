from pathlib import Path

import pytest

from soundfence.acoustics import InputError
from soundfence.support.tables import read_positions

NAMED = "name,x,y,z\na,0.5,0.5,1.2\nb,5.5,0.8,0.9\nc,3,4.6,1.9\n"
BARE = "x,y,z\n0.5,0.5,1.2\n5.5,0.8,0.9\n3,4.6,1.9\n"
RING = "x,y\n0.04,0\n0.02,0.035\n-0.02,0.035\n-0.04,0\n-0.02,-0.035\n0.02,-0.035\n"


def read(table):
    Path("table.csv").write_text(table, encoding="utf-8")
    return read_positions(Path("table.csv"))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (NAMED + "Total,9,5.9,4", "'Total' row"),
        (NAMED + "GRAND TOTAL:,,,", "'GRAND TOTAL:' row"),
        (NAMED + "Mittelwert,3,2,1\nd,1,1,1", "'Mittelwert' row"),
        (NAMED + "合計,9,5.9,4", "'合計' row"),
        (NAMED + "Total (3 mics),1,1,1", "'Total .3 mics.' row"),
        (BARE + "Sum,5.9,4", "'Sum' row"),
        ("recording,x,y\n" + "a.wav,1,2\n" * 3 + "Average,1,2", "'Average' row"),
        (NAMED + "Max,5.5,4.6,1.9", "'Max' row"),
        (NAMED + "MIN:,0.5,0.5,0.9\nMax,5.5,4.6,1.9", "'MIN:' row"),
        (NAMED + "Range,5,4.1,1", "'Range' row"),
        (NAMED + "Count,3,3,3", "'Count' row"),
        (NAMED + "Std. dev.,2.5,2.3,0.5", "'Std. dev.' row"),
        (NAMED + ",5.5,4.6,1.9", "the maximum"),
        (NAMED + "Jumla,9,5.9,4", "the sum"),
        (NAMED + ",9,5.9,4", "the sum"),
        (NAMED + ",3,1.97,1.33", "the mean"),
        (BARE + "9,5.9,4", "the sum"),
        (BARE + "3,1.966667,1.333333", "the mean"),
    ],
)
def test_a_row_of_totals_is_named(table, cause):
    with pytest.raises(InputError, match=f"line 5 is (a )?{cause}"):
        read(table)


@pytest.mark.parametrize(
    "table",
    [
        RING + "0,0",
        NAMED + "centre,3,1.97,1.33",
        NAMED + "Max,1,1,1\nsummer house,2,2,2",
        "x,y,z\n0,0,0\n1,0,0\n0,1,0\n1,1,0",
        "x,y,z\n1,0,0\n0,1,0\n0,0,1\n1,1,1",
        "x,y\n1,0\n2,0\n3,0\n6,0",
        "x,y\n1,1\n5,1\n5,4\n1,4\n3,2.5",
        "x,y,quality\n1,2,good\n3,1,good\n2,5,average",
    ],
)
def test_a_position_that_is_a_sum_or_mean_by_design_is_kept(table):
    assert len(read(table)) == table.count("\n")


@pytest.mark.parametrize(
    ("headings", "metres"),
    [
        ("x (ft),y (ft),z (ft)", [0.3048, 0.6096, 0.9144]),
        ("x (m),y (m),z [in]", [1, 2, 0.0762]),
        ("x,y,Height above floor", [1, 2, 3]),
        ("X coordinate,Y coordinate,mic height (m)", [1, 2, 3]),
        ("x/cm,y in cm,height above the ground (centimetres)", [0.01, 0.02, 0.03]),
        ("x,y,room height", [1, 2]),
    ],
)
def test_headings_give_the_axis_and_the_unit(headings, metres):
    assert read(f"{headings}\n1,2,3")[0].position == pytest.approx(metres)


@pytest.mark.parametrize(
    ("headings", "cause"),
    [
        ("x (cm),y (cm),height", "none in 'height'"),
        ("x,y,z (ft)", "none in 'x'"),
        ("x,y,z (yd)", "'z .yd.' that may hold heights"),
        ("x,y,mounting height", "'mounting height' that may hold heights"),
    ],
)
def test_an_unclear_heading_is_named(headings, cause):
    with pytest.raises(InputError, match=cause):
        read(f"{headings}\n1,2,3")

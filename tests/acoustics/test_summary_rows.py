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

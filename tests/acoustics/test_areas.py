import numpy as np
import pytest
from matplotlib.path import Path

from soundfence.acoustics import InputError, Layout
from soundfence.inference import Fence

ROOM = {"room": [5, 4, 3], "mics": [[1, 1, 1], [4, 1, 1], [2, 3, 1]]}
ELL = [[0, 0], [3, 0], [3, 1], [1, 1], [1, 3], [0, 3]]


@pytest.mark.parametrize("corners", [ELL, ELL[::-1], [*ELL, ELL[0]]])
def test_an_area_holds_what_matplotlibs_path_does_and_is_written_back(corners):
    layout = Layout.from_dict(ROOM | {"zones": {"ell": {"area": corners}}})
    (area,), points = layout.areas, np.random.default_rng(0).uniform(-1, 4, (500, 2))
    assert (area.contains(points) == Path(ELL).contains_points(points)).all()
    assert area.border_distance([1.5, 2]) == pytest.approx(0.5)
    assert Layout.from_dict(layout.to_dict()).areas == layout.areas


@pytest.mark.parametrize(
    ("zones", "words"),
    [
        ({"a": {"area": [[0, 0], [1, 1]]}}, "three corners"),
        ({"a": {"area": [[0, 0], [2, 0], [0, 1], [2, 1]]}}, "cross"),
        ({"a": {"area": [[0, 0], [1, 1], [2, 2]]}}, "next to nothing"),
        ({"a": {"area": [[100, 100], [200, 100], [200, 200]]}}, "outside the room"),
        ({"a": {"area": 4}}, "needs its corners"),
        ({"../a": {"area": ELL}}, "safe file name"),
        ({"a": {"area": ELL}, "A": {"area": ELL}}, "share a file name"),
        ({"a": {"area": ELL}, "b": {"azimuth": [0, 90]}}, "not both"),
        ({"b": {"azimuth": [0, 90]}}, "give each zone an area"),
    ],
)
def test_zones_that_cannot_work_are_refused(zones, words):
    with pytest.raises(InputError, match=words):
        Fence.load("default", Layout.from_dict(ROOM | {"zones": zones}))


def test_one_array_cannot_fence_an_area():
    mics = [[1, 1, 1], [1.1, 1, 1], [1, 1.1, 1]]
    with pytest.raises(InputError, match="only directions"):
        Fence.load("default", Layout.from_dict({"mics": mics, "zones": {"a": {"area": ELL}}}))

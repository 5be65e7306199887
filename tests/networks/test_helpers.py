"""The helpers that a user's localizer is made of, against geometry and statistics."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from soundfence.acoustics import Layout
from soundfence.networks import Nodes, from_scores, heatmap_loss, travel_times

MICS = np.array([[1.0, 1, 1], [5, 1, 2], [3, 3, 1]])


@pytest.fixture
def nodes():
    return Nodes.from_layouts([Layout(MICS, np.array([6.0, 4, 3]))], torch.device("cpu"))


def bump(x, y, deviation):
    """The log of a Gaussian, over the room in cells of 5 cm."""
    xs, ys = (0.05 * (torch.arange(count) + 0.5) for count in (120, 80))
    return -((xs[:, None] - x) ** 2 + (ys - y) ** 2)[None] / (2 * deviation**2)


def test_a_gaussian_gives_its_centre_and_rayleighs_radius(nodes):
    found = from_scores(bump(4, 1.5, 0.3), nodes)
    assert found.position[0].tolist() == pytest.approx([4, 1.5], abs=0.005)
    assert found.radius.item() == pytest.approx(0.3 * math.sqrt(-2 * math.log(0.1)), abs=0.03)
    assert found.heatmap.sum().item() == pytest.approx(1)


def test_of_two_peaks_the_answer_is_the_likelier_and_the_radius_reaches_the_other(nodes):
    found = from_scores(torch.logaddexp(bump(1, 2, 0.05) + 1, bump(5, 2, 0.05)), nodes)
    assert found.position[0].tolist() == pytest.approx([1, 2], abs=0.05)
    assert found.radius.item() == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize(("talker", "chance"), [([5.0, 1, 1], 5 / 21), ([-1.0, 9, 1], 2 / 21)])
def test_the_loss_reads_the_talkers_cell_or_the_nearest(nodes, talker, chance):
    found = from_scores(torch.arange(1.0, 7).view(1, 3, 2).log(), nodes)
    batch = SimpleNamespace(nodes=nodes, talker=torch.tensor([talker]))
    assert heatmap_loss(found, batch).item() == pytest.approx(-math.log(chance), abs=1e-5)


def test_sound_takes_d_over_c_also_in_bf16(nodes):
    with torch.autocast("cpu", torch.bfloat16):
        times = travel_times(nodes, 2)
    centre = [4.5, 1, (nodes.low[0, 2] + nodes.high[0, 2]).item() / 2]
    expected = np.linalg.norm(MICS - centre, axis=1) / 343 * 16000
    np.testing.assert_allclose(times[0, :, 1, 0], expected, atol=0.01)

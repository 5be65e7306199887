"""Nodes that are small arrays, and the baselines that measure first and fit afterwards."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from soundfence.acoustics import InputError, Layout
from soundfence.acoustics.nodes import Nodes
from soundfence.inference import Localizer
from soundfence.inference.model_files import load_model
from soundfence.networks.array_maps import ELEVATIONS, direction_map
from soundfence.networks.pair_map.layers import taught_by_few
from soundfence.networks.two_step import Tdoa, Triangulation

SQUARE = 0.05 * np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0.6]])


def error(found, batch):
    return float((found.position - batch.talker[:, :2]).norm())


@pytest.mark.parametrize(("azimuth", "elevation"), [(17, 0), (200, 30), (305, -20)])
def test_a_plane_wave_peaks_in_its_direction(azimuth, elevation):
    turn, tilt = np.radians([azimuth, elevation])
    towards = [np.cos(turn) * np.cos(tilt), np.sin(turn) * np.cos(tilt), np.sin(tilt)]
    spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(8000))
    early = np.outer(SQUARE @ towards / 343, np.fft.rfftfreq(8000, 1 / 16000))
    audio = torch.tensor(np.fft.irfft(spectrum * np.exp(2j * np.pi * early))).float()
    nodes = Nodes.from_layouts([Layout(SQUARE)], torch.device("cpu"))
    (correlations,), _ = direction_map(audio[None], nodes, (0, 1, 2, 3))
    best = divmod(int(correlations.argmax()), len(ELEVATIONS))
    assert (best[0], ELEVATIONS[best[1]]) == (azimuth, elevation)
    assert correlations.max() == pytest.approx(1, abs=0.02)


def test_array_scenes_have_a_clock_for_each_ring(render):
    (scene,) = render("localize/arrays").scenes
    assert [len(one.mics) for one in scene.recorders] == [4, 4, 4]
    assert len({one.offset for one in scene.recorders}) == 3
    assert len({one.drift_ppm for one in scene.recorders}) == 3
    assert list(scene.layout.recorder_mics().values())[1] == [4, 5, 6, 7]
    assert np.linalg.norm(scene.mics[0] - scene.mics[2]) == pytest.approx(0.1)


@pytest.mark.parametrize("name", ["default", "triangulation"])
@torch.no_grad()
def test_bearings_cross_at_the_talker(name, render):
    network = Triangulation() if name == "triangulation" else load_model(name, "localize").network
    batches = [render("localize/arrays", "data.t60=0.25", index=index) for index in range(5)]
    assert np.median([error(network(one.audio, one.nodes), one) for one in batches]) < 0.12


def test_triangulation_says_what_it_needs(render):
    batch = render("localize/sparse")
    with pytest.raises(InputError, match="recorders"):
        Triangulation()(batch.audio, batch.nodes)


def test_tdoa_is_not_moved_by_a_channel_of_noise(render):
    for index in range(3):
        batch = render("localize/sparse", "data.nodes=8", "data.t60=0.3", index=index)
        audio = batch.audio.clone()
        audio[:, 0] = torch.randn(audio.shape[-1], generator=torch.Generator().manual_seed(0))
        assert error(Tdoa()(audio, batch.nodes), batch) < 0.03


def test_a_recorder_with_spread_microphones_keeps_its_delays_beside_a_phone(render):
    batch = render("localize/sparse", "data.nodes=8", "data.t60=0.3")
    audio = batch.audio[0].numpy().copy()
    audio[-1] = np.roll(audio[-1], 333)
    recorders = ("desk",) * 7 + ("phone",)
    layout = replace(batch.scenes[0].layout, synchronized=False, recorders=recorders)
    found = Localizer.load().locate(audio, 16000, layout)
    assert found.position == pytest.approx(batch.scenes[0].talker[:2], abs=0.03)


def test_a_few_nodes_teach_what_all_would_on_average():
    class Scaling(torch.nn.Linear):
        def forward(self, inputs):
            return (super().forward(inputs),)

    network, inputs = Scaling(3, 1), torch.randn(2, 6, 3)

    def gradient(outputs):
        return torch.autograd.grad(outputs.square().sum(), network.weight)[0]

    turns = [taught_by_few(network, inputs.roll(turn, 1), 4)[0] for turn in range(6)]
    torch.testing.assert_close(turns[0], network(inputs)[0])
    torch.testing.assert_close(sum(map(gradient, turns)) / 6, gradient(network(inputs)[0]))


def test_fewer_nodes_are_fewer_whole_arrays(render):
    fewer = render("localize/arrays").first_nodes(2)
    assert fewer.node_count == 2 and fewer.nodes.arrays == ((0, 1, 2, 3), (4, 5, 6, 7))
    torch.testing.assert_close(
        fewer.nodes.mics, render("localize/arrays", "data.nodes=2").nodes.mics
    )

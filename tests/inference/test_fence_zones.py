"""Zones of every width, and the arrays that a fence takes."""

import unicodedata
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.spatial.transform import Rotation

from soundfence.acoustics import InputError, Layout, Zone
from soundfence.acoustics.arrays import Array, FenceExample
from soundfence.inference import Fence
from soundfence.inference.export import export_onnx
from soundfence.inference.model_files import load_model

pytestmark = pytest.mark.filterwarnings("ignore:The microphones lie on a line")
RING = 0.04 * np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])
LINE = np.outer([-0.06, -0.02, 0.02, 0.06], [1, 0, 0])
TRIANGLE = 0.04 * np.array([[0.94, 0.34, 0], [-0.77, 0.64, 0], [-0.17, -0.98, 0]])


def tilted(mics, degrees):
    return Rotation.from_euler("y", -degrees, degrees=True).apply(mics)


def load(mics, **zones):
    return Fence.load("default", Layout.from_dict({"mics": mics, "zones": zones}))


@pytest.mark.parametrize(
    ("mics", "zone", "inside", "outside"),
    [
        (RING, [59, 61], [60], [90]),
        (RING, [0, 181], [20, 160], [270]),
        (RING, [60, 360], [80, 210, 340], [30]),
        (RING, [15, 345], [35, 180], [0]),
        (RING, [2, 358], [10, 180], []),
        (RING, [152.2, 512.2], [90, 270], []),
        (LINE, [89, 91], [90], [125]),
        (LINE, [0, 180], [10, 90, 160], []),
        (LINE, [30, 150], [65, 90, 115], [5, 175]),
        (LINE, [20, 200], [45, 180], []),
        (LINE, [-80, 30], [0, -60], [110]),
        (LINE, [60, 300], [80, 180], [20]),
        (LINE, [60, 360], [90, 330], []),
    ],
)
def test_a_zone_of_any_width_passes_its_talkers(mics, zone, inside, outside, talker, level_db):
    fence = load(mics, here=zone)
    for azimuth in (*inside, *outside):
        audio = talker(mics, azimuth)
        level = level_db(fence.separate(audio, 16000)["here"], audio[0])
        assert abs(level) < 1 if azimuth in inside else level < -20, (azimuth, level)


def test_a_wide_zone_parts_two_talkers(talker, error_db):
    wanted, other = talker(RING, 200), talker(RING, 30, voice=1)
    signal = load(RING, rest=[60, 360]).separate(wanted + other, 16000)["rest"]
    assert error_db(signal, wanted[0]) < -8


@torch.no_grad()
def test_wide_zones_are_alike_in_the_clip_the_stream_and_the_graph(talker, error_db):
    fence = load(LINE, end=[-20, 20], side=[30, 150])
    parts = np.stack([talker(LINE, 0), talker(LINE, 100, voice=1), 0 * talker(LINE, 0)])
    parts, network = torch.from_numpy(parts)[None], load_model("default", "fence").network
    batch = FenceExample(parts.sum(1), Array.from_layouts([fence.layout], parts.device), parts)
    signals, apply = network(batch)
    assert error_db(apply(parts[:, :-1]), batch.targets) < -12
    assert error_db(apply(parts[:, :1]) + apply(parts[:, 1:2]), signals) < -80
    assert network.loss(batch) < network.loss(
        FenceExample(batch.mixture, batch.array, parts.flip(1))
    )

    audio = batch.mixture[0].numpy()
    streamed = np.stack(list(fence.separate(audio, 16000).values()))
    assert error_db(streamed[:, 256:-512], signals[0, :, 256:-512]) < -35
    export_onnx(fence, Path("fence.onnx"))
    session = onnxruntime.InferenceSession("fence.onnx")
    names = [item.name for item in session.get_inputs()]
    state, hops = [np.zeros(item.shape, np.float32) for item in session.get_inputs()[1:]], []
    for hop in np.split(audio, audio.shape[1] // 256, axis=1):
        zones, *state = session.run(None, dict(zip(names, [hop, *state], strict=True)))
        hops.append(zones)
    assert error_db(np.concatenate(hops, axis=1)[:, 256:], streamed[:, :-256]) < -60


def test_an_array_on_a_wall_hears_talkers_below_it(talker, level_db):
    mics = RING[:, [1, 2, 0]] * [1, 1, 2]
    with pytest.warns(UserWarning, match="only its level row is used: microphones 2, 4"):
        fence = load(mics, here=[45, 90], there=[100, 150])
    audio = talker(mics, 65, above=-0.7)
    here, there = (level_db(zone, audio[1]) for zone in fence.separate(audio, 16000).values())
    assert abs(here) < 1 and there < -20


def test_a_very_small_array_bears_the_usual_mismatch(talker, level_db):
    audio = talker(RING / 4, 30) * np.float32([[1.12], [0.9], [1.1], [0.92]])
    zones = load(RING / 4, here=[0, 50], there=[50, 110]).separate(audio, 16000)
    assert abs(level_db(zones["here"], audio[0] / 1.12)) < 1
    assert level_db(zones["there"], audio[0]) < -15


@pytest.mark.parametrize(
    ("mics", "note"),
    [
        (RING / 8, "only 1 cm across"),
        (11 * RING, "0.62 m apart"),
        (3 * LINE[::3], "0.36 m apart"),
        (tilted(LINE, 20), "tilted by 20°"),
        (tilted(TRIANGLE, 40), "tilted by 40°"),
        (tilted(RING, 40), "tilted by 40°"),
    ],
)
def test_a_weak_array_works_with_a_warning(mics, note, talker, level_db):
    with pytest.warns(UserWarning, match=note):
        fence = load(mics, here=[20, 80], there=[100, 160])
    audio = talker(mics, 35)
    here, there = (level_db(zone, audio[0]) for zone in fence.separate(audio, 16000).values())
    assert abs(here) < 1 and there < -20


def test_zones_that_mirror_each_other_are_named_and_spoil_no_other(talker, level_db):
    with pytest.warns(UserWarning, match="'front' also passes .* most of 'back'"):
        fence = load(LINE, front=[60, 120], back=[240, 300], end=[-25, 25])
    audio = talker(LINE, 270)
    audio[3] = 0  # losing a channel merges nothing more, so it is no reason to refuse
    with pytest.warns(UserWarning, match="Channel 4 is dead"):
        zones = fence.separate(audio, 16000)
    front, back, end = (level_db(zone, audio[0]) for zone in zones.values())
    assert abs(front) < 1 and abs(back) < 1 and end < -20


@pytest.mark.parametrize(
    ("mics", "cause"),
    [
        (
            [[0.5, 0.5, 1], [5.5, 0.5, 1], [5.5, 4.5, 1]],
            r"6.4 m apart.*give each zone an area.*'\.$",
        ),
        ([[0, 0], [2, 0], [0, 2]], r"2.83 m apart.*give each zone an area.*'\.$"),
        (100 * RING, "centimetres or millimetres"),
        (1000 * LINE, "centimetres or millimetres"),
        (LINE[:, ::-1], "vertical or tilted"),
        (tilted(LINE, 30), "vertical or tilted"),
        (tilted(TRIANGLE, 60), "vertical or tilted"),
    ],
)
def test_an_array_that_cannot_work_is_refused_with_the_cause(mics, cause):
    with pytest.raises(InputError, match=cause):
        load(mics, front=[60, 120], back=[240, 300])


@pytest.mark.parametrize("name", ["बैठक", "ห้องนั่งเล่น", "மேடை", "می\u200cز", "cafe\u0301"])
def test_names_in_any_script_are_taken(name):
    assert Zone(name, 0, 60).name == name


@pytest.mark.parametrize("name", ["\u0301a", "a/\u0301", "a\u202eb", "ब" * 61, "𠀀" * 60])
def test_unsafe_names_are_refused(name):
    with pytest.raises(InputError, match="safe file name"):
        Zone(name, 0, 60)


def test_two_spellings_of_a_name_would_share_a_file():
    with pytest.raises(InputError, match="share a file"):
        load(RING, **{"café": [0, 60], unicodedata.normalize("NFD", "CAFÉ"): [60, 120]})

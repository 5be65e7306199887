"""Users' own fences, live and exported."""

import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn.functional import linear

from soundfence.acoustics import InputError, Layout
from soundfence.inference import Fence
from soundfence.inference.export import export_onnx
from soundfence.inference.fence_command import fence_pipe
from soundfence.inference.model_files import Model
from soundfence.networks import NETWORKS, FenceNetwork
from soundfence.networks.fencing import Separation
from soundfence.networks.streaming import Streamer
from soundfence.support.files import write_yaml

MICS = 0.032 * np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])
LAYOUT = Layout.from_dict({"mics": MICS, "zones": {"narrow": [0, 30], "wide": [90, 180]}})


def shares(array):
    """[zone, mic]: the microphones' mean, shared among the zones by their widths."""
    widths, mics = array.zones[0, :, 1:], array.mics.shape[1]
    return (widths / widths.sum() / mics).repeat(1, mics)


class OnFiles(FenceNetwork):
    def forward(self, batch):
        def apply(audio):
            return (shares(batch.array)[..., None] * audio).sum(2)

        return Separation(apply(batch.mixture[:, None]), apply)


class Live(OnFiles):
    def streamer(self, array):
        return Late(array)


class Late(Streamer):
    hop, delay = 100, 30  # no divisor of the steps in which channels are checked

    def __init__(self, array):
        super().__init__()
        self.register_buffer("shares", shares(array))
        self.state_shapes = {"held": (len(self.shares), self.delay), "calls": (1,)}

    def forward(self, audio, state):
        zones = torch.cat([state["held"], linear(audio.T, self.shares).T], dim=1)
        after = {"calls": state["calls"] + 1, "held": zones[:, -self.delay :]}
        return zones[:, : -self.delay], after


@pytest.fixture(scope="module")
def audio(talker):
    audio = talker(MICS, 30)
    return audio - audio.mean(1, keepdims=True)


def pcm(audio):
    return io.BytesIO((audio.T * 32768).round().astype("<i2").tobytes())


@pytest.mark.parametrize("network", [OnFiles, Live])
def test_any_fence_works_on_files(network, audio, error_db):
    narrow, wide = Fence(Model("mine", network()), LAYOUT).separate(audio, 16000).values()
    assert error_db([narrow, wide], np.outer([0.25, 0.75], audio.mean(0))) < -80


def test_a_fence_that_does_not_stream_says_so(cli, monkeypatch):
    monkeypatch.setitem(NETWORKS, "mine", OnFiles)
    Model("mine", OnFiles(), layout=LAYOUT.to_dict()).save(Path("model"))
    write_yaml(Path("array.yaml"), LAYOUT.to_dict())
    sentence = "The fence 'mine' does not stream, so it works on files"
    with pytest.raises(InputError, match=sentence):
        Fence.load("model", LAYOUT).stream()
    for command in ("fence - --model model --zone wide", "export model --out fence.onnx"):
        assert sentence in cli(*command.split(), "--layout", "array.yaml").error
    assert not Path("fence.onnx").exists()


def test_a_fence_streams_with_its_own_hop_and_delay(audio, error_db):
    fence = Fence(Model("mine", Live()), LAYOUT)
    stream, sink = fence.stream(), io.BytesIO()
    blocks = np.split(audio, [0, 1, 99, 100, 777, 20000], axis=1)
    live = np.concatenate([stream.process(block)["wide"] for block in blocks])
    assert stream.delay == 129
    assert error_db(live[129:], 0.75 * audio.mean(0)[:-129]) < -80
    fence_pipe(fence, "wide", pcm(audio), sink)
    assert error_db(np.frombuffer(sink.getvalue(), "<i2") / 32768, live) < -55


def test_its_channels_are_mended_however_the_stream_is_cut(audio, error_db):
    fence, faulty = Fence(Model("mine", Live()), LAYOUT), audio.copy()
    faulty[0] = 0
    stream = fence.stream()
    with pytest.warns(UserWarning, match="Channel 1 is dead"):
        whole = fence.stream().process(faulty)["wide"]
        pieces = [stream.process(block)["wide"] for block in np.array_split(faulty, 331, axis=1)]
    assert error_db(np.concatenate(pieces), whole) < -80
    assert error_db(whole[16129:], 0.75 * audio[1:].mean(0)[16000:-129]) < -80


@pytest.mark.filterwarnings("ignore:The (array|microphones)")
def test_its_export_takes_every_microphone_and_keeps_fixed_matrices_exact(audio, error_db):
    on_a_wall = Layout(MICS[:, [1, 2, 0]] * [1, 1, 2], zones=LAYOUT.zones)
    export_onnx(Fence(Model("mine", Live()), on_a_wall), Path("fence.onnx"), int8=True)
    session = onnxruntime.InferenceSession("fence.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["soundfence"])["delay"] == 30
    held, calls, hops = np.zeros((2, 30), np.float32), np.zeros(1, np.float32), []
    for hop in np.split(audio[:, 8000:9000], 10, axis=1):
        zones, held, calls = session.run(None, {"audio": hop, "held": held, "calls": calls})
        hops.append(zones[1])
    level_row = audio[[1, 3], 8000:8970]
    assert calls == 10 and error_db(np.concatenate(hops)[30:], 0.75 * level_row.mean(0)) < -80

import dataclasses
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soundfile
import soxr
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from soundfence.acoustics import InputError, Layout, Zone
from soundfence.inference import Fence, Localizer
from soundfence.inference.fence_command import fence_pipe
from soundfence.inference.model_files import WEIGHTS, Model, load_model
from soundfence.networks.ddess import DDESS, DDESSOptions
from soundfence.support.files import write_yaml

EXAMPLE = Path(__file__).parents[2] / "examples" / "onnx_fence.py"


@pytest.fixture(scope="module")
def fence(array):
    return Fence.load("default", array.layout)


@pytest.fixture(scope="module")
def left(fence, array):
    return fence.separate(array.audio, 16000)["left"]


def pcm(audio):
    return (audio.T * 32768).round().astype("<i2").tobytes()


def test_each_zone_gets_its_own_talker(fence, array, error_db):
    for signal, target in zip(
        fence.separate(array.audio, 16000).values(), array.targets, strict=True
    ):
        assert error_db(signal, target) < error_db(array.audio[0], target) - 7


@pytest.mark.parametrize(
    ("shape", "mics"), [("ring", 4), ("centred-ring", 16), ("irregular", 6), ("line", 4)]
)
@pytest.mark.filterwarnings("ignore:The microphones lie on a line")
def test_a_lone_talker_passes_its_zone_only(shape, mics, render):
    settings = [
        f"data.array={shape}",
        f"data.nodes={mics}",
        "data.lone_azimuths=[350]",
        "data.seconds=2",
    ]
    batch = render("fence/poster", *settings, "data.zones={here: [320, 380], there: [30, 80]}")
    audio = batch.mixture[0].numpy()
    zones = Fence.load("default", batch.scenes[0].layout).separate(audio, 16000)
    here, there = (10 * np.log10(signal.var() / audio[0].var()) for signal in zones.values())
    assert abs(here) < 1 and there < -20


def test_blocks_of_any_length_give_the_whole_files_result(fence, array, left, error_db):
    stream = fence.stream()
    cuts = np.sort([0, 1, 1, 257, *np.random.default_rng(0).integers(0, 32000, 40)])
    blocks = np.split(array.audio, cuts, axis=1)
    outputs = [stream.process(block)["left"] for block in blocks]
    assert [len(output) for output in outputs] == [block.shape[1] for block in blocks]
    assert stream.delay <= 512
    assert error_db(np.concatenate(outputs)[stream.delay :], left[: -stream.delay]) < -80


def test_a_future_sample_changes_no_output_before_the_delay(fence, array, left):
    changed = array.audio.copy()
    changed[:, 20223:] = 0
    assert np.array_equal(
        fence.separate(changed, 16000)["left"][: 20223 - 511], left[: 20223 - 511]
    )


@pytest.mark.parametrize("gain", [1e-3, 30])
def test_the_level_changes_nothing(gain, fence, array, left, error_db):
    assert error_db(fence.separate(gain * array.audio, 16000)["left"] / gain, left) < -60


def test_a_dc_offset_changes_nothing(fence, array, left, error_db):
    assert error_db(fence.separate(array.audio + 0.3, 16000)["left"], left) < -40


def test_silence_gives_silence(fence, array):
    for samples in (0, 1, 3000):
        assert fence.separate(np.zeros((9, samples)), 44100)["left"].tolist() == [0] * samples


@pytest.mark.parametrize("rate", [8000, 44100])
def test_the_command_keeps_rate_and_length_and_never_clips(rate, cli, array, left, error_db):
    gain = 4 / abs(array.audio).max()
    audio = soxr.resample(gain * array.audio.T, 16000, rate)[:-3]
    soundfile.write("take.wav", audio, rate, "FLOAT")
    write_yaml(Path("array.yaml"), array.layout.to_dict())
    assert not cli("fence", "take.wav", "--layout", "array.yaml", "--out", "zones").error
    assert sorted(path.name for path in Path("zones").iterdir()) == [
        "activity.png",
        "left.wav",
        "right.wav",
    ]
    signal, found_rate = soundfile.read("zones/left.wav")
    assert (found_rate, len(signal)) == (rate, len(audio)) and abs(signal).max() <= 1
    expected = soxr.resample(left, 16000, rate)[:-3]
    assert error_db(signal / signal.std(), expected / expected.std()) < -15


def test_bad_samples_late_in_a_file_leave_no_output(cli, array):
    audio = np.tile(array.audio, 3)
    audio[2, -5] = np.nan
    soundfile.write("left.wav", audio.T, 16000, "FLOAT")
    write_yaml(Path("array.yaml"), array.layout.to_dict())
    assert "NaN" in cli("fence", "left.wav", "--layout", "array.yaml", "--out", "zones").error
    assert not list(Path().glob("zones/*"))
    assert "is an input" in cli("fence", "left.wav", "--layout", "array.yaml", "--out", ".").error


def test_raw_pcm_flows_through(fence, array, left, error_db):
    sink = io.BytesIO()
    fence_pipe(fence, "left", io.BytesIO(pcm(array.audio[:, :-9])), sink)
    signal = np.frombuffer(sink.getvalue(), "<i2") / 32768
    assert len(signal) == 32000 - 9 and error_db(signal[511:], left[:-520]) < -35


def test_the_onnx_graph_matches_torch(cli, array, left, error_db):
    write_yaml(Path("array.yaml"), array.layout.to_dict())
    assert not cli("export", "default", "--layout", "array.yaml", "--out", "fence.onnx").error
    assert b"stream.py" not in Path("fence.onnx").read_bytes()
    session = onnxruntime.InferenceSession("fence.onnx")
    names = [item.name for item in session.get_inputs()]
    state, hops = [np.zeros(item.shape, np.float32) for item in session.get_inputs()[1:]], []
    for hop in np.split(array.audio, 125, axis=1):
        zones, *state = session.run(None, dict(zip(names, [hop, *state], strict=True)))
        hops.append(zones[0])
    assert error_db(np.concatenate(hops)[256:], left[:-256]) < -60
    piped = subprocess.check_output(
        [sys.executable, EXAMPLE, "fence.onnx", "left"], input=pcm(array.audio)
    )
    assert error_db(np.frombuffer(piped, "<i2") / 32768, np.concatenate(hops)) < -35


def test_a_line_warns_of_its_mirror_image():
    mics = [[0, 0, 0], [0.05, 0, 0], [0.1, 0, 0]]
    with pytest.warns(
        UserWarning, match="'side' also passes its mirror image, 240° to 300°"
    ) as caught:
        Fence.load(
            "default",
            Layout.from_dict({"mics": mics, "zones": {"side": [60, 120], "end": [-30, 30]}}),
        )
    assert len(caught) == 1


def test_a_fence_without_memory_joins_its_stretches(array, error_db):
    audio = np.tile(array.audio, 9)
    audio -= audio.mean(1, keepdims=True)
    assert (
        error_db(Fence.load("mixture", array.layout).separate(audio, 16000)["left"], audio[0]) < -50
    )


def test_ddess_refuses_another_layout(array):
    Model("ddess", DDESS(DDESSOptions(4)), layout=array.layout.to_dict()).save(
        Path("ddess.safetensors")
    )
    assert Fence.load("ddess.safetensors", array.layout).separate(array.audio, 16000)[
        "right"
    ].shape == (32000,)
    turned = dataclasses.replace(array.layout, zones=(Zone("a", 90, 150), Zone("b", 30, 90)))
    with pytest.raises(InputError, match="another array or other zones"):
        Fence.load("ddess.safetensors", turned)


def test_model_files_that_cannot_be_used_say_why():
    shipped = WEIGHTS / "fence.safetensors"
    with pytest.raises(InputError, match="is a fence, but this needs a localizer"):
        Localizer.load(shipped)
    with safe_open(shipped, "pt") as file:
        about = json.loads(file.metadata()["soundfence"])
    save_file(load_file(shipped), "new", {"soundfence": json.dumps(about | {"format_version": 99})})
    Path("cut").write_bytes(shipped.read_bytes()[:-100])
    for name, cause in (
        ("new", "newer soundfence"),
        ("cut", "damaged"),
        ("ddess", "trained first"),
    ):
        with pytest.raises(InputError, match=cause):
            load_model(name, "fence")


def test_the_shipped_models_are_small():
    assert (WEIGHTS / "localize.safetensors").stat().st_size < 2e6
    assert load_model("default", "fence").parameters <= 250_000

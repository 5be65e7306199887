"""Faulty channels in files and live, and outputs that cannot be written."""

import dataclasses
import io
import re
import resource
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile
from matplotlib.figure import Figure
from scipy.io import wavfile

from soundfence.acoustics import InputError, Layout
from soundfence.inference import Fence
from soundfence.inference.fence_command import fence_pipe
from soundfence.inference.model_files import WEIGHTS, Model
from soundfence.networks.ddess import DDESS, DDESSOptions
from soundfence.processing.channel_watch import ChannelWatch
from soundfence.support.files import write_yaml

MICS = 0.032 * np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])
LAYOUT = Layout.from_dict({"mics": MICS, "zones": {"front": [0, 60], "side": [100, 160]}})
FAULTS = [
    (0, 0, "Channel 1 is dead"),
    (2, -1, "Channel 3 is inverted"),
    (0, -1, "Channel 1 is inverted"),
    (0, 2, "Channel 1 is 6 dB louder"),
    (1, 1.42, "Channel 2 is 3 dB louder"),
    (3, 0.1, "Channel 4 is 20 dB quieter"),
]


@pytest.fixture(scope="module")
def fence():
    return Fence.load("default", LAYOUT)


@pytest.fixture(scope="module")
def audio(talker):
    return np.concatenate([talker(MICS, 30, voice) for voice in range(3)], axis=1)


@pytest.fixture
def take(audio):
    """The arguments that fence a short recording."""
    soundfile.write("take.wav", audio[:, :16000].T, 16000)
    write_yaml(Path("array.yaml"), LAYOUT.to_dict())
    return "fence", "take.wav", "--layout", "array.yaml"


def broken(audio, mics, gain, during=slice(None)):
    audio = audio.copy()
    audio[mics, during] *= gain
    return audio


def pcm(audio):
    return io.BytesIO((audio.T * 32768).round().astype("<i2").tobytes())


@pytest.mark.parametrize(("mic", "gain", "note"), FAULTS)
def test_a_fault_is_mended_and_named(mic, gain, note, fence, audio, level_db):
    audio = audio[:, :24000]
    faulty = broken(audio, mic, gain)
    with pytest.warns(UserWarning, match=note) as caught:
        front, side = fence.separate(faulty, 16000).values()
    assert len(caught) == 1
    assert abs(level_db(front[:8000], audio[0, :8000])) < 1 and level_db(side, audio[0]) < -20
    with pytest.warns(UserWarning, match=note):
        live = fence.stream().process(faulty)["front"][511:]
    assert abs(level_db(live[8000:], audio[0, 8000:-511])) < 1


@pytest.mark.filterwarnings("ignore:.*Channel")
@pytest.mark.parametrize(("mic", "gain"), [(0, 0), (2, -1), (1, 3)])
def test_a_fault_may_begin_and_end(mic, gain, fence, audio, level_db, error_db):
    faulty = broken(audio, mic, gain, slice(20000, 48000))
    whole = fence.separate(faulty, 16000)["front"]
    live = fence.stream().process(faulty)["front"]
    for span in (slice(0, 20000), slice(20000, 48000), slice(48000, None)):
        assert abs(level_db(whole[span], audio[0, span])) < 1
    for span in (slice(33000, 48000), slice(61000, 73000)):
        assert abs(level_db(live[511:][span], audio[0, span])) < 1
    stream, cuts = fence.stream(), np.sort(np.random.default_rng(0).integers(0, 73728, 30))
    pieces = [stream.process(block)["front"] for block in np.split(faulty, cuts, axis=1)]
    assert error_db(np.concatenate(pieces), live) < -70


@pytest.mark.filterwarnings("ignore:.*The zones are silent")
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda audio: audio[[0, 0, 0, 0]], "Channels 1, 2, 3 and 4 are the same"),
        (lambda audio: broken(audio, [0, 1, 3], 0), "Channels 1, 2 and 4 are dead"),
        (lambda audio: broken(audio, [0, 1, 3], 0, slice(9000, None)), "Channels 1, 2 and 4 are"),
    ],
)
def test_what_cannot_be_mended_is_refused(change, cause, fence, audio):
    with pytest.raises(InputError, match=cause):
        fence.separate(change(audio), 16000)
    with pytest.raises(InputError, match=cause):
        fence_pipe(fence, "front", pcm(change(audio)), io.BytesIO())


def test_a_dropout_is_silenced_and_the_rest_is_kept(fence, audio, level_db):
    faulty = broken(audio, [1, 2, 3], 0, slice(32000, 48000))
    for run, delay in ((lambda x: fence.separate(x, 16000), 0), (fence.stream().process, 511)):
        with pytest.warns(UserWarning) as caught:
            front = run(faulty)["front"][delay:]
        lost, back = (str(warning.message) for warning in caught)
        assert re.match(r"From (1\.9|2\.0) s: Channels 2, 3 and 4 are dead.*silent", lost)
        assert re.match(r"From 3\.[01] s: The channels can be used again", back)
        assert abs(front[39000:48000]).max() < 1e-5
        for span in (slice(0, 29000), slice(54000, 73000)):
            assert abs(level_db(front[span], audio[0, span])) < 1


def ring(count, radius):
    turns = 2 * np.pi * np.arange(count) / count
    return radius * np.stack([np.cos(turns), np.sin(turns), 0 * turns], axis=1)


TWO_PAIRS = np.outer([-0.16, -0.13, 0.13, 0.16], [0, 1, 0])
WIDE = {"4-ring": ring(4, 0.18), "3-ring": ring(3, 0.5), "two pairs": TWO_PAIRS}


@pytest.mark.filterwarnings("ignore:The (microphones lie|nearest two)")
@pytest.mark.parametrize("mics", WIDE.values(), ids=WIDE)
def test_polarity_is_mended_across_wide_gaps(mics, fence, talker, level_db):
    wide = Fence(fence.model, Layout.from_dict({"mics": mics, "zones": {"front": [0, 60]}}))
    audio = talker(mics, 30)
    with pytest.warns(UserWarning, match="Channel 2 is inverted") as caught:
        front = wide.separate(broken(audio, 1, -1), 16000)["front"]
    assert len(caught) == 1 and abs(level_db(front, audio[0])) < 1
    with pytest.warns(UserWarning, match="Channel 2 is inverted"):
        live = wide.stream().process(broken(audio, 1, -1))["front"][511:]
    assert abs(level_db(live[17000:], audio[0, 17000:-511])) < 2


def late(audio, samples):
    return np.stack([audio[0], np.roll(audio[1], samples), *audio[2:]])


@pytest.mark.parametrize(
    "change", [lambda audio: audio[[0, 2, 1, 3]], lambda audio: late(audio, 3)]
)
def test_audio_that_does_not_fit_the_layout(change, fence, talker):
    audio = change(np.hstack([talker(MICS, 40, voice) for voice in range(3)]))
    with pytest.raises(InputError, match=r"does not fit the layout.*order of the channels"):
        fence.separate(audio, 16000)
    with pytest.warns(UserWarning, match="does not fit the layout") as caught:
        fence.stream().process(audio)
    assert len(caught) == 1


@pytest.mark.parametrize(("samples", "verdict"), [(16, "out of step"), (256, "dead")])
def test_a_late_channel_gets_one_verdict(samples, verdict, fence, audio, level_db):
    for run in (lambda x: fence.separate(x, 16000), fence.stream().process):
        with pytest.warns(UserWarning, match=f"Channel 2 is {verdict}") as caught:
            front = run(late(audio, samples))["front"]
        assert len(caught) == 1 and abs(level_db(front[16000:], audio[0, 16000:])) < 1


@pytest.mark.parametrize(
    "mics", [MICS, *WIDE.values(), np.vstack([ring(3, 0.02), [0.8, 0, 0]])], ids=range(5)
)
def test_talkers_and_a_melody_are_no_fault(mics, talker):
    babble = sum(talker(mics, 30 + 115 * voice, voice) for voice in range(3))
    times = np.arange(4096) / 16000 + mics[:, :1] / 343
    notes = [
        np.hanning(4096) * np.sin(2 * np.pi * hertz * times) for hertz in range(900, 4000, 260)
    ]
    hiss = 1e-4 * np.random.default_rng(0).standard_normal((len(mics), 4096 * len(notes)))
    watch = ChannelWatch(Layout(mics), 2, lambda rest: None)
    assert not list(watch.hear(np.hstack([babble, babble, 0.05 * np.hstack(notes) + hiss])))
    assert not watch.notices


@pytest.mark.parametrize("carried", [6, 8])
def test_the_pipe_notices_more_channels(carried, fence, audio):
    device = np.zeros((carried, 30000))
    device[0], device[1:5] = audio.mean(0)[:30000], audio[:, :30000]
    with pytest.warns(UserWarning) as caught:
        fence_pipe(fence, "front", pcm(device), io.BytesIO())
    assert any(f"Give --channels {carried}" in str(warning.message) for warning in caught)


def test_a_line_that_is_left_has_a_mirror_image(audio):
    faulty = broken(audio[:, :16000], [1, 3], 0)
    with pytest.warns(UserWarning) as caught:
        Fence.load("default", LAYOUT).separate(faulty, 16000)
    assert "'front' also passes its mirror image, 300° to 0°" in str(caught[1].message)
    facing = Layout.from_dict({"mics": MICS, "zones": {"a": [60, 120], "b": [240, 300]}})
    with pytest.raises(InputError, match=r"Channels 2 and 4 are dead.*'a' would also pass 'b'"):
        Fence.load("default", facing).separate(faulty, 16000)


def test_a_network_for_one_array_needs_every_channel(audio, error_db):
    fence = Fence(
        Model("ddess", DDESS(DDESSOptions(4, mics=4)).eval(), layout=LAYOUT.to_dict()), LAYOUT
    )
    audio = audio[:, :16000]
    with pytest.warns(UserWarning, match="inverted"):
        mended = fence.separate(broken(audio, 1, -1), 16000)["front"]
    assert error_db(mended, fence.separate(audio, 16000)["front"]) < -80
    with pytest.raises(InputError, match=r"Channel 2 is dead.*4 are needed"):
        fence.separate(broken(audio, 1, 0), 16000)
    with pytest.warns(UserWarning, match="Channel 2 is dead.*silent"):
        gap = fence.separate(broken(audio, 1, 0, slice(10000, None)), 16000)["front"]
    assert abs(gap[10000:]).max() < 1e-5 < abs(gap[:8000]).max()


@pytest.mark.parametrize(("carried", "told"), [(5, None), (6, 6)])
def test_the_pipe_picks_the_layouts_channels(carried, told, fence, audio):
    audio, plain, picked = audio[:, :8000], io.BytesIO(), io.BytesIO()
    device = np.zeros((carried, 8000))
    device[[4, 1, 2, 3]] = audio
    fence_pipe(fence, "front", pcm(audio), plain)
    chosen = Fence(fence.model, dataclasses.replace(LAYOUT, channels=(5, 2, 3, 4)))
    fence_pipe(chosen, "front", pcm(device), picked, told)
    assert picked.getvalue() == plain.getvalue()
    with pytest.raises(InputError, match="Standard input has 4 channels"):
        fence_pipe(chosen, "front", pcm(audio), picked, 4)


@pytest.mark.parametrize("name", ["front.wav", "activity.png"])
def test_fence_replaces_only_its_own_outputs(name, cli, take):
    assert not cli(*take, "--out", "zones").error
    assert not cli(*take, "--out", "zones").error
    soundfile.write(f"zones/{name}", np.zeros(16000), 16000, "FLOAT", format="WAV")
    before = {file: file.read_bytes() for file in Path("zones").iterdir()}
    assert f"{name} exists and is not an earlier output" in cli(*take, "--out", "zones").error
    assert before == {file: file.read_bytes() for file in Path("zones").iterdir()}


def as_first_released(samples, picture):
    """Writes the folder with the calls that release 0.1.0 made."""
    Path("zones").mkdir()
    for name in ("front", "side"):
        with soundfile.SoundFile(f"zones/{name}.wav", "w+", 16000, 1, "FLOAT") as file:
            file.write(np.zeros(samples))
    if picture:
        Figure(figsize=(8, 2.9)).savefig("zones/activity.png", dpi=120)


@pytest.mark.parametrize(("samples", "picture"), [(16000, False), (9000, True)])
def test_fence_replaces_the_first_releases_outputs(samples, picture, cli, take):
    as_first_released(samples, picture)
    assert not cli(*take, "--out", "zones").error
    signal, _ = soundfile.read("zones/front.wav")
    assert len(signal) == 16000 and signal.any()


@pytest.mark.parametrize(
    ("samples", "picture", "write_own_file"),
    [
        (16000, True, lambda: soundfile.write("zones/side.wav", np.ones(16000), 16000, "FLOAT")),
        (16000, True, lambda: soundfile.write("zones/side.wav", np.zeros(16000), 16000)),
        (16000, True, lambda: wavfile.write("zones/side.wav", 16000, np.ones(16000, np.float32))),
        (16000, False, lambda: Figure().savefig("zones/activity.png")),
        (9000, False, lambda: None),
    ],
)
def test_a_users_file_is_not_taken_for_one_of_them(samples, picture, write_own_file, cli, take):
    as_first_released(samples, picture)
    write_own_file()
    before = {file: file.read_bytes() for file in Path("zones").iterdir()}
    assert "is not an earlier output" in cli(*take, "--out", "zones").error
    assert before == {file: file.read_bytes() for file in Path("zones").iterdir()}


def test_export_replaces_only_an_export(cli, take):
    export = "export", "default", "--layout", "array.yaml", "--out"
    Path("model.onnx").write_bytes((WEIGHTS / "fence.safetensors").read_bytes())
    Path("folder").mkdir()
    for name in ("take.wav", "model.onnx", "folder"):
        assert "is not an earlier output" in cli(*export, name).error
    assert not cli(*export, "fence.onnx", "--int8").error
    with full_disk(100_000):
        assert "fence.onnx" in cli(*export, "fence.onnx").error
    assert Path("fence.onnx").stat().st_size > 100_000 and not list(Path().glob(".partial*"))


@contextmanager
def full_disk(room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_leaves_nothing(cli, take):
    with full_disk(30_000):
        assert "the disk is full" in cli(*take, "--out", "zones").error
    assert not list(Path("zones").iterdir())


def test_a_name_that_the_font_lacks_gives_no_warning(cli, take):
    write_yaml(Path("array.yaml"), {"mics": MICS.tolist(), "zones": {"बैठक": [0, 60]}})
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert not cli(*take, "--out", "zones").error
    assert Path("zones/बैठक.wav").is_file()

import csv
import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyroomacoustics as pra
import pytest
import soundfile
import soxr
import torch

from soundfence.acoustics import InputError, Layout
from soundfence.datamodules.corpus import open_corpus
from soundfence.inference import Localizer
from soundfence.simulators import diffuse_noise, room_impulse_responses
from soundfence.simulators.responses import convolve
from soundfence.support.files import write_yaml


def distance(found, point):
    return np.linalg.norm(np.subtract(found.position, point))


def hiss(shape, level=1e-4):
    return level * np.random.default_rng(0).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize(
    ("change", "rate"),
    [
        (lambda x: x, 16000),
        (torch.from_numpy, 16000),
        (lambda x: (x * 32767).astype(np.int16), 16000),
        (lambda x: soxr.resample(x.T, 16000, 44100).T + 0.3, 44100),
        (lambda x: soxr.resample(x.T, 16000, 8000).T, 8000),
        (lambda x: x * 1e-6, 16000),
        (lambda x: x.clip(-0.05, 0.05), 16000),
        (lambda x: x * np.array([[1], [-1], [1], [5], [1], [-0.2], [1], [1]]), 16000),
        (lambda x: np.pad(x, ((0, 0), (150000, 70000))) + hiss((8, 252000)), 16000),
    ],
    ids=["clean", "torch", "integers", "44 kHz, DC", "8 kHz", "quiet", "clipped", "faulty", "late"],
)
def test_a_recording_as_people_have_it(change, rate, localizer, room):
    found = localizer.locate(change(room.audio), rate, room.layout)
    assert distance(found, room.talker) < 0.05 and found.radius < 0.3 and not found.warnings


def test_the_heat_map_peaks_at_the_talker(localizer, room):
    found = localizer.locate(room.audio, 16000, room.layout)
    row, column = np.unravel_index(found.heatmap.argmax(), found.heatmap.shape)
    peak = (np.array([column, row]) + 0.5) / found.heatmap.shape[::-1] * found.extent[1::2]
    assert np.linalg.norm(peak - room.talker) < 0.2


def test_a_layout_with_no_room_no_heights_and_its_own_origin(localizer, room):
    def locate(mics):
        return localizer.locate(room.audio, 16000, Layout.from_dict({"mics": mics}))

    assert distance(locate(room.layout.mics - [100, 3, 0]), room.talker - [100, 3]) < 0.1
    # This talker is in a corner, beyond the microphones, where unknown heights blur the range.
    flat, moved = locate(room.layout.mics[:, :2]), locate(room.layout.mics[:, :2] - [100, 3])
    assert distance(flat, room.talker) < flat.radius < 1.5
    assert distance(moved, np.subtract(flat.position, [100, 3])) < 0.01


def test_a_room_from_another_simulator(localizer):
    rng, talker = np.random.default_rng(0), [4.2, 1.7, 1.5]
    shoebox = pra.ShoeBox(
        [6, 5, 2.8], 16000, materials=pra.Material(0.3), max_order=12, air_absorption=True
    )
    shoebox.add_source(talker, signal=open_corpus(None).clips(rng, "test", 1, 32000)[0])
    mics = rng.uniform([0.3, 0.3, 0.7], [5.7, 4.7, 2], (6, 3))
    shoebox.add_microphone_array(mics.T)
    shoebox.simulate()
    found = localizer.locate(
        shoebox.mic_array.signals, 16000, Layout.from_dict({"room": [6, 5, 2.8], "mics": mics})
    )
    assert distance(found, talker[:2]) < 0.05


@pytest.mark.parametrize("model", ["default", "srp-phat"])
@pytest.mark.parametrize("kind", ["zeros", "hiss", "rumble", "hum", "late hiss", "diffuse"])
def test_silence_is_refused(kind, model, room):
    noise = hiss((8, 48000), 1e-3)
    mics = torch.tensor(room.layout.mics[None], dtype=torch.float32)
    audio = {
        "zeros": 0 * noise,
        "hiss": noise,
        "rumble": noise.cumsum(1) / 30,
        "hum": noise + 0.01 * np.sin(np.arange(48000) * 2 * np.pi * 50 / 16000),
        "late hiss": noise * (np.arange(48000) >= 16000),
        "diffuse": diffuse_noise(mics, torch.arange(8)[None] * 99991, 48000)[0],
    }[kind]
    localizer = Localizer.load(model)
    with pytest.raises(InputError, match="only silence"):
        localizer.locate(audio, 16000, room.layout)
    with pytest.raises(InputError, match="only silence"):
        localizer.track(audio, 16000, room.layout, 1.0)


def test_a_steady_sound_from_one_place_is_located(localizer, room):
    responses = room_impulse_responses(room.layout.room, [*room.talker, 1.4], room.layout.mics, 0.5)
    audio = convolve(torch.tensor(hiss((1, 48000), 1)), responses)[0, :, 16000:]
    assert distance(localizer.locate(audio, 16000, room.layout), room.talker) < 0.1


@pytest.mark.parametrize(("snr_db", "seconds"), [(30, 150), (8, 10)])
def test_background_round_a_short_sound_stays_empty(snr_db, seconds, localizer, room):
    audio = hiss((8, 16000 * seconds), room.audio.std() * 10 ** (-snr_db / 20))
    audio[:, :16000] = 0
    audio[:, 64000:80000] += room.audio[:, :16000]
    assert [
        span.start for span in localizer.track(audio, 16000, room.layout, 1) if span.position
    ] == [4]


@pytest.mark.parametrize("fault", ["order", "clocks"])
def test_audio_that_does_not_fit_the_layout_is_noticed(fault, localizer, room):
    shifts = np.random.default_rng(0).integers(-700, 700, 8)
    audio = (
        np.roll(room.audio, 3, axis=0)
        if fault == "order"
        else np.array(list(map(np.roll, room.audio, shifts)))
    )
    found = localizer.locate(audio, 16000, room.layout)
    assert found.radius > 5 * localizer.locate(room.audio, 16000, room.layout).radius
    assert {"order": "order", "clocks": "synchronized"}[fault] in " ".join(found.warnings)


def test_recorders_that_started_seconds_apart(localizer, render):
    batch = render("localize/unsynced", "data.seconds=8", "data.nodes=16", "data.t60=0.4")
    starts = np.random.default_rng(0).integers(0, 48000, 16)
    audio = np.array(
        [np.pad(x, (s, 48000 - s)) for x, s in zip(batch.audio[0].numpy(), starts, strict=True)]
    )
    found = localizer.locate(audio + hiss(audio.shape), 16000, batch.scenes[0].layout)
    assert distance(found, batch.scenes[0].talker[:2]) < 0.5


@pytest.fixture(scope="module")
def turns(room):
    """A talker, a pause, and then the same sound from across the room."""
    second = np.array([*(room.layout.room[:2] - room.talker), 1.4])
    responses = room_impulse_responses(
        room.layout.room, [[*room.talker, 1.4], second], room.layout.mics, 0.3
    )
    speech = open_corpus(None).clips(np.random.default_rng(0), "test", 2, 32000)
    dry = np.stack([np.pad(speech[0], (0, 64000)), np.pad(speech[1], (64000, 0))])
    audio = convolve(torch.tensor(dry), responses).sum(0).numpy()
    return 0.5 * audio / abs(audio).max() + hiss(audio.shape), [room.talker] * 2 + [None] * 2 + [
        second[:2]
    ] * 2


def test_the_command_follows_turns_and_leaves_silence_empty(cli, room, turns):
    audio, truth = turns
    Path("nodes").mkdir()
    for mic, channel in enumerate(audio):
        soundfile.write(f"nodes/node {mic + 5}.flac", channel, 16000)
    write_yaml(Path("room.yaml"), room.layout.to_dict())
    result = cli(
        "locate",
        "nodes",
        "--layout",
        "room.yaml",
        "--window",
        1,
        "--json",
        "--out",
        "track.csv",
        "--plot",
        "plan.png",
    )
    assert "1 = node 5.flac" in result.err and "8 = node 12.flac" in result.err
    track = json.loads(result.out)["track"]
    rows = list(csv.DictReader(Path("track.csv").read_text().splitlines()))
    for span, row, talker in zip(track, rows, truth, strict=True):
        if talker is None:
            assert span["position"] is None and row["x"] == ""
        else:
            np.testing.assert_allclose(
                [span["position"], [float(row[k]) for k in "xy"]], [talker] * 2, atol=0.1
            )
    assert Path("plan.png").read_bytes().startswith(b"\x89PNG")


def test_the_track_never_replaces_an_input(cli, room):
    soundfile.write("take.wav", room.audio.T, 16000)
    np.savetxt("mics.csv", room.layout.mics, delimiter=",")
    before = Path("mics.csv").read_text()
    assert (
        "is an input"
        in cli("locate", "take.wav", "--layout", "mics.csv", "--out", "mics.csv").error
    )
    assert Path("mics.csv").read_text() == before


def test_two_microphones_are_too_few(localizer, room):
    with pytest.raises(InputError, match="at least 3"):
        localizer.locate(
            room.audio[:2], 16000, dataclasses.replace(room.layout, mics=room.layout.mics[:2])
        )


def test_inference_imports_no_training_library():
    script = (
        "import sys, soundfence.experiments.cli; assert 'torch' not in sys.modules;"
        "import soundfence.inference.locate_command, soundfence.inference.fence_command;"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    slow = {
        "lightning",
        "wandb",
        "numba",
        "matplotlib",
        "av",
        "scipy.fft",
        "scipy.ndimage",
        "scipy.signal",
        "scipy.cluster",
    }
    assert "torch" in loaded and not loaded & slow

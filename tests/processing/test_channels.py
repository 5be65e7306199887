import dataclasses
import io
import itertools
import tracemalloc

import numpy as np
import pytest
import soundfile

from soundfence.acoustics import InputError, Layout
from soundfence.processing.channels import check_channels


def noise(like, level=1.0):
    return level * like.std() * np.random.default_rng(0).standard_normal(like.shape)


def hum(like):
    turns = 2 * np.pi * 50 * np.arange(like.shape[-1]) / 16000
    return 0.2 * like.std() * (np.sin(turns) + np.sin(3 * turns)) + noise(like, 0.003)


def coded(signal):
    file = io.BytesIO()
    soundfile.write(file, signal, 16000, format="OGG")
    file.seek(0)
    return soundfile.read(file)[0]


DEAD = {
    "silence": lambda x: 0 * x,
    "dc": lambda x: 0 * x + 0.1,
    "hiss": lambda x: noise(x, 0.01),
    "loud hiss": noise,
    "hum": hum,
}
COPIES = {
    "identical": lambda x: x,
    "scaled and inverted": lambda x: -0.3 * x,
    "dithered": lambda x: x + noise(x, 0.001),
    "coded": coded,
}


@pytest.fixture(params=["room", "array"])
def scene(request):
    return request.getfixturevalue(request.param)


def check(scene, changes, fewest=2):
    audio = scene.audio.copy()
    for mic, signal in changes.items():
        audio[mic] = signal
    return check_channels(np.array_split(audio, 7, axis=1), scene.layout, fewest)


def left_out(scene, mending):
    return sorted(set(range(len(scene.audio))) - set(mending.kept))


def test_a_healthy_recording_is_left_alone(scene):
    mending = check(scene, {})
    assert not mending.notes and mending.apply(scene.audio) is scene.audio


@pytest.mark.parametrize("samples", [0, 100, 32000])
def test_silence_is_no_fault(samples, scene):
    mics = len(scene.audio)
    mending = check_channels([np.zeros((mics, samples), np.float32)], scene.layout, 2)
    assert len(mending.kept) == mics and not mending.notes


@pytest.mark.parametrize("kind", DEAD)
@pytest.mark.parametrize("dead", [[0], [1, 2, 4, 5, 6]])
def test_dead_channels_are_left_out(kind, dead, scene):
    mending = check(scene, dict(zip(dead, DEAD[kind](scene.audio[dead]), strict=True)))
    assert left_out(scene, mending) == dead and (mending.gains == 1).all()
    assert mending.notes[0].startswith(("Channel 1 is dead", "Channels 2, 3, 5, 6 and 7 are dead"))


@pytest.mark.parametrize("kind", COPIES)
def test_both_copies_are_left_out(kind, scene):
    mending = check(scene, {4: COPIES[kind](scene.audio[1])})
    assert left_out(scene, mending) == [1, 4]
    assert mending.notes == ("Channels 2 and 5 are the same signal, duplicated; left out.",)


@pytest.mark.parametrize("own_noise", [0, 0.001])
def test_crosstalk_is_the_dead_one_of_two_copies(own_noise, scene):
    mending = check(scene, {4: 0.01 * scene.audio[1] + noise(scene.audio[1], own_noise)})
    assert left_out(scene, mending) == [4]
    assert len(mending.notes) == 1 and mending.notes[0].startswith("Channel 5 is dead")


def test_a_much_louder_copy_does_not_make_its_original_dead(array):
    assert left_out(array, check(array, {4: 100 * array.audio[1]})) == [1, 4]


def test_too_few_channels_are_refused_by_name(room):
    layout = Layout.from_dict({"mics": dict(zip("abcd", room.layout.mics, strict=False))})
    audio = room.audio[[0, 1, 1, 3]] * np.array([[0], [1], [1], [1]])
    with pytest.raises(InputError, match=r"Channel a is dead.*Channels b and c are the same"):
        check_channels([audio], layout, 3)


@pytest.mark.parametrize("mic", [0, 3])
@pytest.mark.parametrize("gain", [-1, 0.1, 0.7, 1.42, 2, -10])
def test_a_compact_array_is_evened_out(mic, gain, array):
    mending = check(array, {mic: gain * array.audio[mic]})
    expected = np.where(np.arange(9) == mic, 1 / gain, 1)
    np.testing.assert_allclose(mending.gains, expected, rtol=0.06)
    assert all(note.startswith(f"Channel {mic + 1} is") for note in mending.notes)


def test_microphones_metres_apart_may_differ_in_level(room):
    assert not check(room, {0: 30 * room.audio[0], 1: -0.03 * room.audio[1]}).notes


def test_a_far_microphone_in_noise_is_alive(room):
    assert not check(room, {2: 0.1 * (room.audio[2] + noise(room.audio[2], 3))}).notes


def test_a_recorder_that_starts_late_and_stops_early_is_alive(room):
    audio = np.pad(room.audio, ((0, 0), (0, 400_000)))
    audio[1] = np.roll(audio[1], 300_000)
    layout = dataclasses.replace(room.layout, synchronized=False)
    assert not check_channels([audio], layout, 3).notes


@pytest.mark.parametrize("radius", [0.01, 0.05])
def test_a_talker_broadside_to_a_pair_is_no_copy(radius, render):
    """In the middle of a shoebox, even the echoes reach both at once."""
    pair = ["data.array=line", "data.nodes=2", f"data.radius={radius}", "data.lone_azimuths=[0]"]
    batch = render("fence/poster", *pair, "data.seconds=2", split="valid")
    assert not check_channels([batch.mixture[0].numpy()], batch.scenes[0].layout, 2).notes


def test_a_short_sound_in_a_long_recording_is_enough_and_memory_is_flat(array):
    quiet = noise(array.audio, 0.003).astype(np.float32)
    spoken = array.audio * np.where(np.arange(9) == 2, -1, 1).astype(np.float32)[:, None]

    def peak(blocks):
        tracemalloc.start()
        around = (quiet.copy() for _ in range(blocks))
        mending = check_channels(itertools.chain([spoken], around), array.layout, 2)
        assert mending.notes == ("Channel 3 is inverted; turned back.",)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(120) < 1.3 * peak(30)


def test_close_microphones_on_a_wall_are_not_taken_for_copies(render):
    for index in range(12):
        batch = render(
            "localize/furnished", "data.nodes=16", "data.sway=0", "data.turning=0", index=index
        )
        assert not check_channels([batch.audio[0].numpy()], batch.scenes[0].layout, 3).notes

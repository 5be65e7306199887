"""Long recordings: who counts as the main talker, and where a track begins and ends."""

import math
from pathlib import Path

import numpy as np
import pytest
import soundfile

from soundfence.acoustics import Layout
from soundfence.acoustics.recording import Recording
from soundfence.support.files import write_yaml

ROOM, FIRST, SECOND = [6, 5, 3], [1.5, 1.5, 1.5], [4.4, 3.6, 1.4]
MICS = np.random.default_rng(3).uniform([0.4, 0.4, 1], [5.6, 4.6, 2], (6, 3))
LAYOUT = Layout.from_dict({"room": ROOM, "mics": MICS})


@pytest.mark.parametrize("loud_seconds", [3, 9])
def test_a_long_window_answers_as_locate_does_with_who_speaks_most(
    loud_seconds, localizer, record, speech
):
    loud = record(ROOM, FIRST, MICS, speech(loud_seconds), t60=0.3)
    quiet = 0.3 * record(ROOM, SECOND, MICS, speech(30 - loud_seconds, 1), t60=0.3)
    audio = np.hstack([loud, quiet])
    (window,) = localizer.track(audio, 16000, LAYOUT, 30)
    assert window.position == localizer.locate(audio, 16000, LAYOUT).position
    assert math.dist(window.position, SECOND[:2]) < 0.1


def test_separate_recorders_end_together_and_their_pauses_stay_empty(localizer, record, speech):
    """The first starts 4 s into the scene, and the last 6 s in. All stop at 22 s."""
    dry = speech(22) * np.isin(np.arange(22 * 16000) // 32000, [1, 3, 4, 7, 8])
    audio = record(ROOM, FIRST, MICS, dry, t60=0.3)
    Path("phones").mkdir()
    for mic, start in enumerate([4, 0, 1.5, 6, 2.3, 0.4]):
        soundfile.write(f"phones/{mic}.wav", audio[mic, int(start * 16000) :], 16000)
    layout = Layout.from_dict({"room": ROOM, "mics": MICS, "synchronized": False})
    _, track, _ = localizer.track_recording(Recording.open(Path("phones"), layout), layout, 2)
    assert (track[0].start, track[-1].end) == pytest.approx((2, 18), abs=0.07)
    assert [round(span.start) for span in track if span.position] == [2, 4, 10, 12]


def test_a_recorder_that_stops_early_is_left_out_from_then_on(localizer, record, speech):
    audio = record(ROOM, FIRST, MICS, speech(6), t60=0.3)
    Path("nodes").mkdir()
    for mic, seconds in enumerate([2, 6, 6, 6, 6, 6]):
        soundfile.write(f"nodes/{mic}.wav", audio[mic, : seconds * 16000], 16000)
    _, track, _ = localizer.track_recording(Recording.open(Path("nodes"), LAYOUT), LAYOUT, 2)
    np.testing.assert_allclose([span.position for span in track], [FIRST[:2]] * 3, atol=0.1)


def test_a_short_last_window_has_its_own_talker(localizer, record, speech):
    turns = [record(ROOM, FIRST, MICS), record(ROOM, SECOND, MICS, speech(1, seed=1))[:, 8000:]]
    *_, last = localizer.track(np.hstack(turns), 16000, LAYOUT, 2)
    assert last.end == 2.5 and last.position == pytest.approx(SECOND[:2], abs=0.1)


def test_channels_that_fail_part_way_are_named_in_their_windows(cli, record):
    audio = np.tile(record(ROOM, FIRST, MICS), 5)
    audio[1, 96000:128000] = 0
    audio[2:, 128000:] = 0
    soundfile.write("take.wav", audio.T, 16000)
    write_yaml(Path("room.yaml"), {"room": ROOM, "mics": MICS.tolist()})
    result = cli("locate", "take.wav", "--layout", "room.yaml", "--window", 2, "--out", "t.csv")
    *_, one_muted, most_muted = result.out.splitlines()
    assert "x = " in one_muted and most_muted.endswith("unknown")
    assert "at 6 s: Channel 2 is dead" in result.err and "at 8 s: Channels 3, 4" in result.err
    assert "Channel 2 is dead" in Path("t.csv").read_text()


def test_the_one_array_left_gives_directions_from_itself(localizer, record):
    square = 0.04 * np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])
    mics = np.vstack([square + np.array(centre) for centre in ([1, 1, 0.8], [5, 1, 0.8])])
    audio = np.tile(record(ROOM, [2, 3, 1.3], mics), 2)
    audio[4:, 32000:] = 0
    both, one = localizer.track(audio, 16000, Layout.from_dict({"room": ROOM, "mics": mics}), 2)
    assert both.position == pytest.approx((2, 3), abs=0.5) and both.origin == pytest.approx((3, 1))
    assert one.position is None and one.origin == pytest.approx((1, 1))
    assert one.azimuth == pytest.approx(63.4, abs=3) and "(1.00, 1.00)" in one.warnings[-1]

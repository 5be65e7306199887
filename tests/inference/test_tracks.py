"""Long recordings: who counts as the main talker, and where a track begins and ends."""

import math
from pathlib import Path

import numpy as np
import pytest
import soundfile

from soundfence.acoustics import Layout
from soundfence.acoustics.recording import Recording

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
    _, track = localizer.track_recording(Recording.open(Path("phones"), layout), layout, 2)
    assert (track[0].start, track[-1].end) == pytest.approx((2, 18), abs=0.07)
    assert [round(span.start) for span in track if span.position] == [2, 4, 10, 12]


def test_a_recorder_that_stops_early_is_left_out_from_then_on(localizer, record, speech):
    audio = record(ROOM, FIRST, MICS, speech(6), t60=0.3)
    Path("nodes").mkdir()
    for mic, seconds in enumerate([2, 6, 6, 6, 6, 6]):
        soundfile.write(f"nodes/{mic}.wav", audio[mic, : seconds * 16000], 16000)
    _, track = localizer.track_recording(Recording.open(Path("nodes"), LAYOUT), LAYOUT, 2)
    np.testing.assert_allclose([span.position for span in track], [FIRST[:2]] * 3, atol=0.1)

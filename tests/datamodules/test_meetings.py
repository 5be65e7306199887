"""Simulated meetings: their turns, their clocks and their files."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from soundfence.acoustics import InputError, Layout
from soundfence.acoustics.recording import Recording
from soundfence.acoustics.turns import joined, speaking, turns_of
from soundfence.datamodules.meeting_samplers import ConversationData, draw_turns
from soundfence.experiments.config import load_config


def test_short_pauses_count_as_speech():
    assert joined([[3, 4], [0, 1], [1.2, 2], [1.3, 1.5]]).tolist() == [[0, 2], [3, 4]]
    assert turns_of(np.array([1, 1, 0, 0, 1], bool), 0.5).tolist() == [[0, 1], [2, 2.5]]
    assert speaking([joined([]), joined([1, 2])], np.array([0.5, 1.5])).tolist() == [[0, 0], [0, 1]]


def test_everybody_speaks_and_a_fifth_of_the_speech_overlaps():
    rng, moments, voices = np.random.default_rng(0), np.arange(0, 40, 0.01), []
    for count in 25 * [2, 3, 4, 5]:
        people = draw_turns(rng, ConversationData(), count, 40)
        assert all(len(turns) and turns.min() >= 0 and turns.max() <= 40 for turns in people)
        voices.append(speaking(people, moments).sum(0))
    assert np.max(voices) == 2
    assert np.equal(voices, 2).sum() / np.count_nonzero(voices) == pytest.approx(0.2, abs=0.03)


def test_a_meeting_too_short_for_its_people_is_refused():
    with pytest.raises(InputError, match="too few for 5 talkers"):
        load_config("meeting/room", ["data.seconds=10"])


def test_phones_are_written_as_files_that_start_when_the_truth_says(cli):
    small = ["data.seconds=8", "data.talkers=2", "data.nodes=3", "data.sway=0"]
    small += ["data.start_spread=2", "data.drift_ppm=0", "data.t60=0.16"]
    assert not cli("simulate", "meeting/phones", *small, "--count", 1, "--out", "out").error
    folder = Path("out/scene0000")
    truth = json.loads((folder / "truth.json").read_text())
    layout = Layout.from_file(folder / "layout.yaml")
    assert not layout.synchronized and Recording.open(folder / "recorders", layout).seconds == 8
    talker = truth["talkers"][0]
    dry = soundfile.read(folder / "dry/talker1.wav")[0]
    in_turns = speaking([np.array(talker["turns"])], np.arange(len(dry)) / 16000)[0]
    assert np.square(dry[~in_turns]).sum() < 1e-3 * np.square(dry).sum() and in_turns.mean() < 0.8
    for recorder, mic in zip(truth["recorders"], truth["mics"], strict=True):
        heard = soundfile.read(folder / f"recorders/{recorder['name']}.wav")[0]
        cross = np.fft.rfft(heard, 2**18) * np.fft.rfft(dry, 2**18).conj()
        lag = (np.fft.fftshift(np.fft.irfft(cross / abs(cross))).argmax() - 2**17) / 16000
        travel = np.linalg.norm(np.subtract(mic, talker["position"])) / 343
        assert lag == pytest.approx(recorder["offset_s"] + travel, abs=0.002)

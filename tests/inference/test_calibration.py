"""Separate recorders, whose true starts, drifts and positions are known."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr
from scipy.signal import correlate, fftconvolve

from soundfence.acoustics import InputError, Layout
from soundfence.acoustics.recording import Recording
from soundfence.inference.calibration import calibrate, synchronize
from soundfence.simulators import room_impulse_responses
from soundfence.simulators.phones import automatic_gain, write_aac
from soundfence.support.files import write_yaml

RATE, SECONDS, ROOM = 16000, 30, [6, 5, 3]
MICS = np.array(
    [
        [0.6, 0.7, 0.8],
        [3.1, 0.5, 1.3],
        [5.4, 0.9, 0.9],
        [5.5, 4.2, 1.5],
        [2.7, 4.5, 0.8],
        [0.5, 3.9, 1.1],
        [3.3, 2.4, 0.75],
    ]
)
SEATS = np.array(
    [
        [1.4, 1.6, 1.3],
        [4.6, 3.4, 1.5],
        [4.3, 1.3, 1.2],
        [1.7, 3.5, 1.6],
        [2.7, 1.5, 1.4],
        [3.4, 3.6, 1.3],
    ]
)
STARTS = np.array([2.0, 0.0, 3.30003, 1.21, 0.4, 2.77, 1.5])
DRIFTS = np.array([0, 62.5, -80, 17, -41, 140, 5.5])


@pytest.fixture(scope="module")
def meeting(speech):
    """`heard` [mic, sample] is on one clock. Each seat has two turns."""
    responses = room_impulse_responses(ROOM, SEATS, MICS, 0.35).numpy()
    heard = np.zeros((len(MICS), (SECONDS + 1) * RATE), np.float32)
    turn = SECONDS * RATE // (2 * len(SEATS))
    for place in range(2 * len(SEATS)):
        wet = fftconvolve(speech(3, place)[None, :turn], responses[place % len(SEATS)])
        heard[:, place * turn :][:, : wet.shape[1]] += wet
    heard += 0.03 * heard.std() * np.random.default_rng(0).standard_normal(heard.shape)
    heard = 0.5 * heard[:, : SECONDS * RATE] / abs(heard).max()
    # By another resampler than ours. The start is rounded to a sample of the phone's own.
    phones = [
        soxr.resample(one, RATE, RATE * (1 + 1e-6 * drift))[
            round(start * RATE * (1 + 1e-6 * drift)) :
        ]
        for one, start, drift in zip(heard, STARTS, DRIFTS, strict=True)
    ]
    return SimpleNamespace(heard=heard[:, round(STARTS[0] * RATE) :], phones=phones)


def saved(phones, layout=None):
    Path("phones").mkdir()
    for number, signal in enumerate(phones, 1):
        soundfile.write(f"phones/phone{number}.wav", signal, RATE, "FLOAT")
    return Recording.open(Path("phones"), layout)


def rough(error, mics=MICS):
    stated = mics + np.random.default_rng(1).uniform(-error, error, mics.shape)
    content = {"room": ROOM, "mics": stated, "position_error": error, "synchronized": False}
    return Layout.from_dict(content)


def whole(recording):
    return np.concatenate(list(recording.blocks(30000)), axis=1)


def lags(aligned, heard, seconds):
    """[mic, moment]: the samples by which each channel is late, in 1 s from each of `seconds`."""

    def lag(ours, truth):
        match = soxr.resample(correlate(ours, truth)[RATE - 2001 : RATE + 2000], 1, 8)
        return match.argmax() / 8 - 2000

    spans = [slice(round(first * RATE), round(first * RATE) + RATE) for first in seconds]
    pairs = zip(aligned, heard, strict=False)
    return np.array([[lag(ours[span], truth[span]) for span in spans] for ours, truth in pairs])


def test_phones_with_aac_and_automatic_gain_become_one_recording(meeting, cli):
    Path("phones").mkdir()
    for mic, signal in enumerate(meeting.phones):
        rate = (16000, 44100, 48000)[mic % 3] if mic < 3 else RATE
        signal = automatic_gain(signal, RATE) if mic % 2 else signal
        write_aac(
            Path(f"phones/phone{mic + 1}.m4a"), [soxr.resample(signal, RATE, rate)[None]], rate
        )
    stated = rough(0.3)
    write_yaml(Path("rough.yaml"), stated.to_dict() | {"synchronized": None})
    result = cli("calibrate", "phones", "--layout", "rough.yaml", "--out", "out", "--json")
    answer = json.loads(result.out)
    assert answer["warnings"] == []
    assert [one["name"] for one in answer["recorders"]] == [f"phone{n}" for n in range(1, 8)]
    assert [one["drift_ppm"] for one in answer["recorders"]] == pytest.approx(DRIFTS, abs=0.5)
    offsets = [one["offset_s"] for one in answer["recorders"]]
    assert offsets == pytest.approx(STARTS[0] - STARTS, abs=0.001)

    aligned, rate = soundfile.read("out/aligned.wav")
    assert rate == RATE
    assert np.ptp(lags(aligned.T, meeting.heard, [2, 14, 26]), axis=1).max() <= 0.5
    better = Layout.from_file("out/layout.yaml")
    assert better.synchronized and (better.position_error[:2] < 0.35).all()
    misses = abs(better.mics - MICS)
    assert misses[:, :2].mean() < 0.7 * abs(stated.mics - MICS)[:, :2].mean()
    assert (misses <= better.position_error).mean() > 0.85
    located = cli("locate", "out/aligned.wav", "--layout", "out/layout.yaml", "--json")
    assert not located.error
    assert np.linalg.norm(json.loads(located.out)["position"] - SEATS[:, :2], axis=1).min() < 0.25
    assert Path("out/positions.png").stat().st_size


def test_the_first_recorder_passes_untouched_and_the_rest_match_one_clock(meeting, error_db):
    layout = rough(0.005)
    result = synchronize(saved(meeting.phones, layout), layout)
    aligned = whole(result.recording)
    assert result.layout.synchronized and not result.notes
    assert error_db(aligned[0, :400000], meeting.heard[0, :400000]) < -50
    assert abs(lags(aligned, meeting.heard, [2, 26])).max() <= 1.5
    assert result.recording.starts == pytest.approx((STARTS - STARTS[0]).clip(0), abs=1e-3)
    assert not aligned[2, :RATE].any()
    assert synchronize(result.recording, result.layout).recording is result.recording


def without(signal, times, seconds):
    kept = np.ones(len(signal), bool)
    for time in times:
        kept[round(time * RATE) :][: round(seconds * RATE)] = False
    return signal[kept]


@pytest.mark.parametrize(
    "losses",
    [
        {2: ([4.1, 9, 15.2, 20.4], 0.1)},
        {3: ([17.6], 0.0213)},
        {4: ([10.9], 4.0)},
        {
            0: ([6, 17], 0.1),
            1: ([5, 13.2, 21], 0.093),
            2: ([7.5], 0.11),
            3: ([3, 21], 0.1),
            4: ([14], 0.1),
        },
    ],
    ids=["every few seconds", "one AAC frame", "a pause", "all recorders"],
)
def test_lost_sound_is_found_and_the_gaps_closed(meeting, losses):
    phones = [without(one, *losses.get(mic, ([], 0))) for mic, one in enumerate(meeting.phones[:5])]
    result = calibrate(saved(phones))
    for mic, clock in enumerate(result.clocks.values()):
        times, seconds = losses.get(mic, ([], 0))
        expected = np.add(times, STARTS[mic] - STARTS[0])
        assert [jump.time for jump in clock.jumps] == pytest.approx(expected, abs=0.3)
        assert [jump.lost for jump in clock.jumps] == pytest.approx(
            [seconds] * len(times), abs=1e-4, rel=1e-4
        )
    assert len(result.notes) == len(losses) and all(" lost " in note for note in result.notes)
    assert np.ptp(lags(whole(result.recording), meeting.heard, [4.2, 15, 26]), axis=1).max() <= 1


def test_recorders_that_never_ran_together_are_joined_through_others(meeting):
    """Seconds of the meeting: 2 to 12, 0 to 19, 11.3 to 30, and 21.2 to 30."""
    first, second, third, fourth = meeting.phones[:4]
    result = calibrate(
        saved([first[: 10 * RATE], second[: 19 * RATE], third[8 * RATE :], fourth[20 * RATE :]])
    )
    starts = [clock.start for clock in result.clocks.values()]
    assert starts == pytest.approx([0, -2, 9.3, 19.21], abs=0.02)
    assert result.recording.lengths == pytest.approx([10, 17, 28, 28], abs=0.02)


@pytest.mark.parametrize("place", [0, 2])
def test_a_file_from_another_meeting_is_named_and_left_out(meeting, speech, cli, place):
    phones = meeting.phones[:3]
    phones.insert(place, 0.05 * speech(40, 99))
    saved([*phones, np.zeros(5 * RATE), np.ones(50)])
    result = cli("calibrate", "phones", "--out", "out", "--json")
    assert not result.error
    offsets = [one["offset_s"] for one in json.loads(result.out)["recorders"]]
    assert offsets.pop(place) is None and offsets[3:] == [None, None]
    assert offsets[:3] == pytest.approx(STARTS[0] - STARTS[:3], abs=0.01)
    assert f"phone{place + 1} does not have the same speech" in result.err
    assert soundfile.info("out/aligned.wav").channels == 3


def test_files_with_nothing_in_common_are_refused():
    noises = np.random.default_rng(0).normal(0, 0.1, (3, 12 * RATE))
    recording = saved(noises)
    with pytest.raises(InputError, match="cannot be lined up"):
        calibrate(recording)
    result = synchronize(recording, None)
    assert result.recording is recording and "cannot be lined up" in result.notes[0]


@pytest.mark.parametrize(
    ("order", "moved", "note"),
    [
        ([0, 1, 2, 3, 4, 5, 6], 1.2, "Microphone 2 is 1."),
        ([0, 4, 2, 3, 1, 5, 6], 0, "2 and 5 are swapped"),
    ],
)
def test_a_mistyped_or_swapped_microphone_is_named_and_put_right(meeting, order, moved, note):
    stated = MICS[order]
    stated[1, 0] += moved
    layout = rough(0.02, stated)
    result = calibrate(saved(meeting.phones, layout), layout)
    assert len(result.notes) == 1 and note in result.notes[0]
    assert abs(result.layout.mics - MICS)[:, :2].max() < 0.2


def test_a_rough_layout_that_states_no_error_is_not_believed(meeting):
    layout = Layout.from_dict({"room": ROOM, "mics": rough(0.3).mics})
    result = calibrate(saved(meeting.phones, layout), layout)
    assert len(result.notes) == 1 and "further off than" in result.notes[0]
    assert (abs(result.layout.mics - MICS) <= result.layout.position_error).mean() > 0.85


@pytest.mark.parametrize("error", [0.02, 0.3])
def test_the_written_error_covers_the_offsets_and_the_positions_together(meeting, error):
    """What a localizer meets is each path's length, less the part that all paths share."""
    layout = rough(error)
    result = calibrate(saved(meeting.phones, layout), layout)
    late = 343 * ([clock.start for clock in result.clocks.values()] - STARTS)
    told, true = (np.linalg.norm(SEATS[:, None] - m, axis=-1) for m in (result.layout.mics, MICS))
    assert result.layout.synchronized and not result.notes
    assert (true - late - told).std(1).mean() < result.layout.position_error[0] / 3**0.5


def test_a_drift_near_the_limit_is_measured(meeting):
    first, second = meeting.heard[:2]
    result = calibrate(saved([first, soxr.resample(second, 1, 1 - 450e-6)]))
    assert result.clocks["phone2"].drift_ppm == pytest.approx(-450, abs=1)


def test_one_still_talker_leaves_the_layout_unsynchronized(record, speech):
    heard = record(ROOM, SEATS[0], MICS, speech(12), t60=0.35)
    layout = rough(0.02)
    phones = [one[round(start * RATE) :] for one, start in zip(heard, STARTS, strict=True)]
    result = synchronize(saved(phones, layout), layout)
    assert not result.layout.synchronized and not result.notes
    np.testing.assert_array_equal(result.layout.mics, layout.mics)
    assert [clock.start for clock in result.clocks.values()] == pytest.approx(STARTS - 2, abs=0.015)


def test_the_microphones_of_one_recorder_keep_their_delays(meeting):
    first, second = meeting.phones[:2]
    layout = Layout.from_dict({"mics": MICS[:4], "recorders": {"a": [1, 3], "b": [2, 4]}})
    audio = np.stack([first[:200000], second[:200000], first[3:200003], second[5:200005]])
    aligned = whole(synchronize(Recording.from_array(audio, RATE, layout), layout).recording)
    assert lags(aligned[:2], aligned[2:], [5]).ravel() == pytest.approx([3, 5], abs=0.2)


def test_one_clock_and_short_clips_come_back_as_they_are(meeting):
    surveyed, separate = Layout.from_dict({"mics": MICS}), rough(0.3)
    for seconds, layout in ((20, surveyed), (20, None), (2, separate)):
        recording = Recording.from_array(meeting.heard[:, : seconds * RATE], RATE, layout)
        result = synchronize(recording, layout)
        assert result.recording is recording and result.layout is layout


def test_calibrate_replaces_only_its_own_outputs(meeting, cli):
    saved([one[: 8 * RATE] for one in meeting.phones[:3]])
    write_yaml(Path("rough.yaml"), rough(0.3, MICS[:3]).to_dict())
    command = ("calibrate", "phones", "--layout", "rough.yaml", "--out")
    for _ in range(2):
        assert " s earlier, drift +6" in cli(*command, "out").out
    Path("out/layout.yaml").write_text("mine")
    assert "not an earlier output" in cli(*command, "out").error
    assert Path("out/layout.yaml").read_text() == "mine"
    assert "may not fit the new" in cli("calibrate", "phones", "--out", "out").err
    assert Path("out/layout.yaml").read_text() == "mine"
    assert "own folder" in cli(*command, "phones").error
    assert "nothing to line up" in cli("calibrate", "phones/phone1.wav", "--out", "one").error

import numpy as np
import pytest

from soundfence.acoustics.recording import Recording
from soundfence.processing.retiming import Clock, retimed
from soundfence.processing.tapes import MEMORY_BYTES, Tape


def tones(seconds):
    return np.sin(2 * np.pi * 440 * seconds) + np.sin(2 * np.pi * 6000 * seconds)


@pytest.mark.parametrize("rate", [16000, 48000])
@pytest.mark.parametrize("start", [-2.500013, 0.70003])
def test_a_drifting_recorder_with_a_gap_gives_what_sounded_at_each_shared_time(
    rate, start, error_db
):
    own = np.array([[0, 4.0], [4.0, 7.0]])
    clock = Clock(own, start + own / 1.00008 + [[0], [0.10001]])
    taken = np.arange(7 * rate) / rate
    heard = tones(start + taken / 1.00008 + 0.10001 * (taken >= 4)) + 0.3
    view = retimed(Recording.from_array(heard[None], rate, None), {"audio": clock})
    (audio,) = np.hstack(list(view.blocks(12345, rate=rate)))

    times = np.arange(len(audio)) / rate
    first, lost, resumed, last = clock.shared.ravel()
    clear = abs(times[:, None] - clock.shared.ravel()).min(1) > 0.002
    running = (times > first) & ((times < lost) | (times > resumed))
    assert len(audio) == round(last * rate) and not audio[clear & ~running].any()
    assert error_db(audio[clear & running], tones(times[clear & running])) < -45
    assert clock.drift_ppm == pytest.approx(80)
    assert np.ravel(clock.jumps) == pytest.approx([lost, 0.10001])


def test_against_another_clock_starts_and_drifts_subtract():
    first, second = Clock.steady(100, 3).moved(0, -50e-6), Clock.steady(200, -4).moved(0, 20e-6)
    assert (first.against(first).start, first.against(first).drift_ppm) == pytest.approx(
        (0, 0), abs=1e-6
    )
    assert second.against(first).start == pytest.approx(-7, abs=1e-3)
    assert second.against(first).drift_ppm == pytest.approx(-70, abs=0.02)


def test_a_tape_reads_the_same_from_disk_and_is_silent_past_its_ends():
    audio = np.random.default_rng(0).standard_normal((2, MEMORY_BYTES // 4), np.float32)
    tape = Tape(np.array_split(audio, 7, axis=1), 2, 16000)
    np.testing.assert_array_equal(tape.at(-3, tape.frames + 8), np.pad(audio, ((0, 0), (3, 5))))
    np.testing.assert_array_equal(tape.at(500000, 9), audio[:, 500000:500009])

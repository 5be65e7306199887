"""The fit alone, on arrivals that follow from geometry."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from soundfence.acoustics import Layout
from soundfence.processing.survey import survey
from soundfence.processing.survey_arrivals import find_arrivals
from soundfence.processing.survey_places import Places, find_places

ROOM = [7, 6, 3]


def walk_round(mics, offsets, slopes, rng):
    """Half a minute round the room. A tenth of the arrivals are echoes."""
    times = rng.permutation(np.arange(0, 30, 0.4))
    turn = 2 * np.pi * times / 22
    places = np.c_[3.5 + 2.7 * np.cos(turn), 3 + 2.2 * np.sin(turn), np.full(len(turn), 1.6)]
    metres = np.linalg.norm(places[:, None] - mics, axis=-1)
    paths = metres + rng.normal(0, 0.01, metres.shape)
    paths += (rng.random(metres.shape) < 0.1) * rng.uniform(0.3, 2, metres.shape)
    delays = paths / 343 + offsets + slopes * times[:, None]
    return Places(
        times, delays, np.ones_like(delays), 0.5 * metres**-0.35, np.ones(len(times), int)
    )


@pytest.mark.parametrize(("error", "within"), [(0.3, 0.08), (1.0, 0.2)])
def test_a_walk_gives_the_shape_the_offsets_and_the_drifts(error, within):
    misses = []
    for rng in map(np.random.default_rng, range(3)):
        mics = rng.uniform([1, 1, 0.7], [6, 5, 1.4], (8, 3))
        offsets, slopes = rng.uniform(-0.01, 0.01, 8), rng.uniform(-80e-6, 80e-6, 8)
        stated = (mics + rng.uniform(-error, error, mics.shape)).clip(0, ROOM)
        layout = Layout.from_dict({"room": ROOM, "mics": stated, "position_error": error})
        places = walk_round(mics, offsets, slopes, rng)
        found = survey(places, layout, list("abcdefgh"), np.full(8, 6e-5))
        assert not found.mistakes
        misses.append(
            [
                abs(pdist(found.mics[:, :2]) - pdist(mics[:, :2])).mean(),
                np.std(found.offsets - offsets),
                np.std(found.slopes - slopes),
                (abs(found.mics - mics) / found.mic_errors)[:, :2].mean(),
            ]
        )
    np.testing.assert_array_less(np.mean(misses, axis=0), [within, 3e-4, 8e-6, 1.5])


def test_heights_that_the_layout_leaves_out_are_found():
    """A microphone sounds the same as its mirror image above the walker, so some go there."""
    rng = np.random.default_rng(2)
    mics = rng.uniform([1, 1, 0.5], [6, 5, 1.4], (8, 3))
    layout = Layout.from_dict({"room": ROOM, "mics": mics[:, :2]})
    found = survey(walk_round(mics, 0, 0, rng), layout, list("abcdefgh"), np.zeros(8))
    assert abs(found.mics[:, 2] - 1.6) == pytest.approx(1.6 - mics[:, 2], abs=0.15)
    assert not found.mistakes


def test_a_small_array_moves_as_a_whole():
    rng = np.random.default_rng(1)
    ring = 0.05 * np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0]])
    centres = np.array([[2, 2, 0.8], [5, 2, 1], [5, 4, 0.8], [2, 4, 1.2]])
    mics = (centres[:, None] + ring).reshape(-1, 3)
    stated = mics + np.repeat(rng.uniform(-0.3, 0.3, (4, 3)), 3, axis=0)
    layout = Layout.from_dict({"room": ROOM, "mics": stated, "position_error": 0.3})
    places = walk_round(mics, np.repeat([0, 0.004, -0.002, 0.007], 3), 0, rng)
    found = survey(places, layout, np.repeat(list("abcd"), 3), np.zeros(12))
    assert np.ptp((found.mics - mics).reshape(4, 3, 3), axis=1).max() < 1e-9
    assert (
        abs(pdist(found.mics) - pdist(mics)).mean() < 0.5 * abs(pdist(stated) - pdist(mics)).mean()
    )


def test_the_direct_sound_is_timed_beside_a_louder_echo_and_silence_gives_no_place():
    rng = np.random.default_rng(0)
    bursts = rng.standard_normal(64000) * (np.arange(64000) % 4000 < 400)
    audio = np.stack([np.roll(bursts, late) for late in (0, 90, -140, 33, 250)]).astype(np.float32)
    audio[1] += 1.1 * np.roll(audio[1], 40)
    (delays,) = find_places(find_arrivals(audio, 16000, 0.04)).delays
    assert 16000 * (delays - delays[0]) == pytest.approx([0, 90, -140, 33, 250], abs=0.5)
    assert not len(find_places(find_arrivals(0 * audio, 16000, 0.04)).times)

"""The localizer where a room, a sound or a layout is not as the textbook has it."""

import math

import numpy as np
import pytest

from soundfence.acoustics import InputError, Layout
from soundfence.inference import Localizer

ROOM, TALKER = [6, 5, 3], [2.2, 3.1, 1.5]
MICS = np.random.default_rng(3).uniform([0.4, 0.4, 1], [5.6, 4.6, 2], (10, 3))
LAYOUT = Layout.from_dict({"room": ROOM, "mics": MICS})
TABLE = [[x, y, 0.75] for y in (1, 2) for x in (1, 2, 3)]


def error(found, talker=TALKER):
    return math.dist(found.position, talker[:2])


@pytest.mark.parametrize("facing", range(0, 360, 45))
def test_a_talker_who_faces_away_from_the_nearest_microphones(facing, localizer, record):
    room, talker = [5.2, 4.4, 2.6], np.array([3.7, 1.2, 1.5])
    pairs = [[1, 0.01], [4, 0.01], [5.19, 2], [2.5, 4.39], [0.01, 2.5]]
    mics = [[*point, z] for point in pairs for z in (1.7, 2)]
    mics = np.array(mics + [[x, y, 2.59] for x in (2.3, 2.7) for y in (2, 2.4)])
    towards = (mics - talker) / np.linalg.norm(mics - talker, axis=1, keepdims=True)
    ahead = towards @ [math.cos(math.radians(facing)), math.sin(math.radians(facing)), 0]
    audio = record(room, talker, mics, t60=0.65, direct_db=9 * ahead - 3)
    found = localizer.locate(audio, 16000, Layout.from_dict({"room": room, "mics": mics}))
    assert error(found, talker) < 0.05 and not found.warnings


@pytest.mark.parametrize("count", [2, 3])
def test_microphones_that_hear_only_echoes_are_overruled(count, localizer, record):
    blocked = np.where(np.linalg.norm(MICS - TALKER, axis=1).argsort().argsort() < count, -30, 0)
    found = localizer.locate(record(ROOM, TALKER, MICS, direct_db=blocked), 16000, LAYOUT)
    # Three that disagree might as well be three channels in the wrong order.
    assert error(found) < 0.05 and (count == 3 or not found.warnings)


def test_the_azimuth_is_seen_from_the_microphones_centre(localizer, record):
    found = localizer.locate(record(ROOM, TALKER, MICS), 16000, LAYOUT)
    x, y, _ = TALKER - MICS.mean(0)
    assert abs(found.azimuth - math.degrees(math.atan2(y, x)) % 360) < found.azimuth_error < 5


@pytest.mark.parametrize("talker", [[6.5, 2.8, 1.5], [2.4, 5.5, 1.3], [5.5, 5, 1.7]])
def test_a_talker_far_beyond_the_microphones(talker, localizer, record):
    audio = record([8, 6.5, 3], talker, TABLE)
    found = localizer.locate(audio, 16000, Layout.from_dict({"mics": TABLE}))
    assert error(found, talker) < min(found.radius, 1.2) and not found.warnings
    left, right, bottom, top = found.extent
    assert left < talker[0] < right and bottom < talker[1] < top


@pytest.mark.parametrize("mics", [TABLE, MICS[:7] * [0.6, 0.7, 1]], ids=["table", "spread"])
def test_a_talker_outside_the_stated_room(mics, localizer, record):
    talker = [6.5, 2.8, 1.5]
    audio = record([8, 5, 3], talker, mics)
    found = localizer.locate(audio, 16000, Layout.from_dict({"room": [4, 5, 3], "mics": mics}))
    assert error(found, talker) < found.radius and found.position[0] > 4
    assert ["outside the room" in warning for warning in found.warnings] == [True]


def test_a_talker_who_faces_a_near_wall_is_not_put_behind_it(localizer, record):
    talker = [0.25, 2.5, 1.5]
    audio = record(ROOM, talker, MICS, direct_db=np.full(10, -6))
    found = localizer.locate(audio, 16000, LAYOUT)
    assert found.position[0] > 0 and not found.warnings
    assert error(found, talker) < min(found.radius, 0.3)


@pytest.mark.parametrize("height", [0.08, 2.7])
def test_a_sound_from_the_floor_or_the_ceiling(height, localizer, record):
    source = [1.4, 3.6, height]
    found = localizer.locate(record(ROOM, source, MICS), 16000, LAYOUT)
    assert error(found, source) < 0.1 and not found.warnings


def test_four_microphones_allow_for_one_being_mistyped(localizer, record):
    rng, far_off_and_sure = np.random.default_rng(0), 0
    for _ in range(16):
        mics = rng.uniform([1.1, 0.4, 0.8], [5.6, 4.6, 2], (4, 3))
        audio = record(ROOM, TALKER, mics, t60=0.35)
        mics[0, 0] -= 1
        found = localizer.locate(audio, 16000, Layout.from_dict({"room": ROOM, "mics": mics}))
        far_off_and_sure += error(found) > found.radius + 0.2 and not found.warnings
    assert far_off_and_sure <= 1


def test_many_microphones_outvote_a_mistyped_one(localizer, record):
    told = MICS.copy()
    told[2, 1] = 5 - told[2, 1]
    layout = Layout.from_dict({"room": ROOM, "mics": told})
    assert error(localizer.locate(record(ROOM, TALKER, MICS), 16000, layout)) < 0.05


@pytest.mark.parametrize("start", [3990, 4022, 4054, 4086, 9000])
def test_a_clap_whenever_it_falls(start, localizer, record):
    dry = np.zeros(16000)
    burst = np.random.default_rng(0).standard_normal(600) * np.exp(-np.arange(600) / 100)
    dry[start : start + 600] = burst
    found = localizer.locate(record(ROOM, TALKER, MICS[:6], dry), 16000, LAYOUT.subset(slice(6)))
    assert error(found) < 0.1 and not found.warnings


@pytest.mark.parametrize("model", ["default", "srp-phat"])
@pytest.mark.parametrize("snr_db", [-3, -9])
def test_speech_under_hiss(snr_db, model, record):
    audio, localizer = record(ROOM, TALKER, MICS, snr_db=snr_db), Localizer.load(model)
    assert error(localizer.locate(audio, 16000, LAYOUT)) < 0.1
    assert error(localizer.track(audio, 16000, LAYOUT, 2)[0]) < 0.1


@pytest.mark.parametrize("hiss", [0, 1e-4])
def test_muted_channels_are_named_and_left_out(hiss, localizer, record):
    audio = record(ROOM, TALKER, MICS)
    audio[4:] = hiss * np.random.default_rng(1).standard_normal(audio[4:].shape)
    found = localizer.locate(audio, 16000, LAYOUT)
    assert error(found) < 0.1 and "5, 6, 7, 8, 9 and 10" in " ".join(found.warnings)


def test_a_duplicated_channel_is_named(localizer, record):
    audio = record(ROOM, TALKER, MICS)
    audio[3] = audio[1]
    found = localizer.locate(audio, 16000, LAYOUT)
    assert error(found) < 0.05 and "2 and 4" in " ".join(found.warnings)
    with pytest.raises(InputError, match="2 and 4"):
        localizer.locate(audio[:4], 16000, LAYOUT.subset(slice(4)))


@pytest.mark.parametrize("room", [ROOM, None])
@pytest.mark.parametrize("slope", [0, 0.4])
def test_a_row_of_microphones_gives_both_sides(slope, room, localizer, record):
    row = [[x, 2.3 + slope * (x - 3), 0.8] for x in (1.1, 1.8, 2.7, 3.4, 4.1, 4.8)]
    talker, layout = (
        [2.6, 4, 1.4],
        Layout.from_dict({"mics": row} | ({"room": room} if room else {})),
    )
    found = localizer.locate(record(ROOM, talker, row), 16000, layout)
    along, middle = np.exp(1j * np.arctan(slope)), complex(3, 2.3)
    image = middle + along * np.conj((complex(*talker[:2]) - middle) / along)
    assert min(error(found, talker), error(found, [image.real, image.imag])) < 0.3
    assert error(found, talker) < found.radius and found.mirror_azimuth is not None
    assert ["in a row" in warning for warning in found.warnings] == [True]


def test_a_row_along_a_wall_has_one_side(localizer, record):
    row = [[x, 0.1, 1.2] for x in (1.1, 1.8, 2.7, 3.4, 4.1, 4.8)]
    layout = Layout.from_dict({"room": ROOM, "mics": row})
    found = localizer.locate(record(ROOM, TALKER, row), 16000, layout)
    assert error(found) < 0.3 and found.mirror_azimuth is None and not found.warnings


def test_a_compact_array_typed_in_centimetres(localizer, record):
    square = np.array([[3, 3, 0], [-3, 3, 0], [-3, -3, 0], [3, -3, 0]])
    audio = record(ROOM, TALKER, square / 100 + [3, 2, 0.8])
    found = localizer.locate(audio, 16000, Layout.from_dict({"mics": square}))
    assert "in metres" in found.warnings[0]

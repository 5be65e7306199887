"""A compact array gives a direction, and no distance."""

import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from soundfence.acoustics import InputError, Layout
from soundfence.inference import Localizer
from soundfence.processing.bearing import angle_between, find_bearing
from soundfence.simulators import diffuse_noise
from soundfence.support.files import write_yaml

ROOM, CENTRE = [8, 7, 3], np.array([3.8, 3.4, 0.8])


def ring(count, radius):
    turns = 2 * np.pi * np.arange(count) / count
    return CENTRE + radius * np.stack([np.cos(turns), np.sin(turns), 0 * turns], axis=1)


def at(azimuth, metres=2.5, up=0.6):
    turn = math.radians(azimuth)
    return np.add(CENTRE, [metres * math.cos(turn), metres * math.sin(turn), up])


LINE = CENTRE + np.outer(np.linspace(-0.15, 0.15, 4), [1, 0, 0])


@pytest.mark.parametrize("seed", range(6))
def test_a_plane_wave_on_any_array(seed, speech):
    rng = np.random.default_rng(seed)
    mics, azimuth = rng.uniform(-0.1, 0.1, (rng.integers(4, 20), 3)), rng.uniform(0, 360)
    lead = mics @ (at(azimuth, 1, 0) - CENTRE) / 343
    shift = np.exp(2j * np.pi * np.fft.rfftfreq(16000, 1 / 16000) * lead[:, None])
    audio = np.fft.irfft(np.fft.rfft(speech(1)) * shift)
    assert angle_between(find_bearing(audio, Layout(mics)).azimuth, azimuth) < 0.5


@pytest.mark.parametrize(
    ("mics", "azimuth"), [(ring(6, 0.05), 37), (ring(4, 0.032), 200), (ring(8, 0.2), 359)]
)
@pytest.mark.parametrize("model", ["default", "srp-phat"])
def test_a_ring_in_a_room(model, mics, azimuth, record):
    audio = record(ROOM, at(azimuth), mics)
    found = Localizer.load(model).locate(audio, 16000, Layout.from_dict({"mics": mics}))
    assert angle_between(found.azimuth, azimuth) < min(3, found.azimuth_error)
    assert found.position is None and found.radius == math.inf
    assert found.azimuth_error < 10 and not found.warnings


def test_a_dead_and_an_inverted_channel_do_not_turn_it(localizer, record):
    audio = record(ROOM, at(120), ring(6, 0.05)) * np.array([[1], [0], [-1], [1], [1], [1]])
    found = localizer.locate(audio, 16000, Layout.from_dict({"mics": ring(6, 0.05)}))
    assert angle_between(found.azimuth, 120) < 3 and len(found.warnings) == 2


def test_an_inverted_channel_of_a_wide_ring_does_not_turn_it(localizer, record):
    audio = record(ROOM, at(70), ring(3, 0.2)) * np.array([[1], [-1], [1]])
    found = localizer.locate(audio, 16000, Layout.from_dict({"mics": ring(3, 0.2)}))
    assert angle_between(found.azimuth, 70) < 3
    assert found.warnings == ("Channel 2 is inverted; turned back.",)


@pytest.mark.parametrize(
    ("aside", "errors"), [(0.0, (30, 180)), (0.3, (8, 40)), (0.8, (3, 15)), (1.2, (3, 10))]
)
@pytest.mark.parametrize("drop", [0, 0.1], ids=["flat", "solid"])
def test_a_talker_under_a_ceiling_array(aside, errors, drop, localizer, record):
    mics = ring(6, 0.2) + np.outer([2, 2 - drop] * 3, [0, 0, 1])
    audio = record(ROOM, at(70, aside, 0.4), mics, t60=0.3)
    found = localizer.locate(audio, 16000, Layout.from_dict({"mics": mics}))
    assert not found.warnings and errors[0] <= found.azimuth_error <= errors[1]
    assert not aside or angle_between(found.azimuth, 70) < found.azimuth_error


def test_swapped_channels_are_noticed(localizer, record):
    audio = record(ROOM, at(10), ring(6, 0.05))[[3, 1, 2, 0, 4, 5]]
    found = localizer.locate(audio, 16000, Layout.from_dict({"mics": ring(6, 0.05)}))
    assert "channel order" in found.warnings[-1] and found.azimuth_error == 180


def test_a_line_gives_both_sides_unless_one_is_a_wall(localizer, record):
    audio = record(ROOM, at(290, up=0.2), LINE)
    found = localizer.locate(audio, 16000, Layout.from_dict({"mics": LINE}))
    assert (found.azimuth, found.mirror_azimuth) == pytest.approx((70, 290), abs=3)
    against_wall = Layout.from_dict({"mics": LINE, "room": [8, 3.5, 3]})
    found = localizer.locate(audio, 16000, against_wall)
    assert found.azimuth == pytest.approx(290, abs=3) and found.mirror_azimuth is None


@pytest.mark.parametrize("mics", [ring(4, 0.032), LINE], ids=["ring", "line"])
def test_diffuse_noise_has_no_direction(mics, localizer):
    seeds = 100_003 * torch.arange(4)[None]
    noise = diffuse_noise(torch.tensor(mics[None]).float(), seeds, 64000)[0]
    with pytest.raises(InputError, match="only silence"):
        localizer.locate(noise, 16000, Layout.from_dict({"mics": mics}))


def test_the_command_prints_writes_and_draws_directions(cli, record):
    mics = ring(6, 0.05)
    turns = np.hstack([record(ROOM, at(azimuth), mics) for azimuth in (37, 37, 250)])
    soundfile.write("take.wav", turns.T, 16000)
    write_yaml(Path("ring.yaml"), {"mics": mics.tolist()})
    command = ["locate", "take.wav", "--layout", "ring.yaml"]
    words = cli(*command, "--plot", "one.png").out
    assert words.startswith("direction 3") and "the distance is unknown" in words
    answer = json.loads(cli(*command, "--json").out)
    assert answer["position"] is None and answer["azimuth"] == pytest.approx(37, abs=3)
    assert not cli(*command, "--window", 2, "--out", "track.csv", "--plot", "track.png").error
    rows = list(csv.DictReader(Path("track.csv").read_text().splitlines()))
    assert [float(row["azimuth"]) for row in rows] == pytest.approx([37, 37, 250], abs=3)
    assert {row[key] for row in rows for key in ("x", "y", "radius")} == {""}
    assert Path("one.png").exists() and Path("track.png").exists()

"""Several talkers: at once, in turn, from a compact array, and from window to window."""

import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml

from soundfence.acoustics import Layout
from soundfence.experiments.benchmarks.models import one_scene
from soundfence.experiments.config import load_config
from soundfence.inference import Found, Localizer, Window
from soundfence.inference.answers import Talker
from soundfence.inference.directions import separating_zones
from soundfence.inference.model_files import Model
from soundfence.inference.talkers import Heard
from soundfence.inference.tracks import follow
from soundfence.networks.peel_off import PeelOff
from soundfence.support.files import write_yaml

ROOM, SEATS = [6, 5, 3], np.array([[1.5, 1.5, 1.5], [4.4, 3.6, 1.4], [4.2, 1.3, 1.2]])
MICS = np.random.default_rng(3).uniform([0.4, 0.4, 0.8], [5.6, 4.6, 1.8], (8, 3))
LAYOUT = Layout.from_dict({"room": ROOM, "mics": MICS})


@pytest.fixture(scope="module")
def together(record, speech):
    def heard(seats, mics=MICS, seconds=3):
        voices = [speech(seconds, seed) for seed in range(len(seats))]
        return sum(record(ROOM, at, mics, dry, 0.4) for at, dry in zip(seats, voices, strict=True))

    return heard


def assert_everyone(positions, seats, metres=0.1):
    assert len(positions) == len(seats)
    apart = np.linalg.norm(np.array(positions)[:, None] - np.array(seats)[:, :2], axis=-1)
    assert apart.min(0).max() < metres


@pytest.mark.parametrize("given", [{"room": ROOM}, {}], ids=["room", "no room"])
def test_three_who_talk_at_once(given, localizer, together):
    found = localizer.locate_all(together(SEATS), 16000, Layout.from_dict({"mics": MICS, **given}))
    assert_everyone([one.position for one in found], SEATS)
    for one in found:
        assert one.radius < 0.3 and one.heatmap.sum() == pytest.approx(1) and not one.warnings


def test_the_classical_method_finds_two(together):
    baseline = Localizer(Model("peel-off", PeelOff()))
    found = baseline.locate_all(together(SEATS[:2]), 16000, LAYOUT)
    assert_everyone([one.position for one in found[:2]], SEATS[:2], 0.2)


@pytest.mark.parametrize("nodes", [3, 5, 8, 40])
def test_one_talker_in_a_live_room_is_one_with_the_answer_of_locate(nodes, localizer, record):
    mics = np.random.default_rng(nodes).uniform([0.4, 0.4, 0.8], [5.6, 4.6, 1.8], (nodes, 3))
    audio, layout = record(ROOM, SEATS[0], mics, t60=0.8), Layout.from_dict({"mics": mics})
    (found,) = localizer.locate_all(audio, 16000, layout)
    assert found.position == localizer.locate(audio, 16000, layout).position


def test_a_fan_is_not_a_talker(localizer, record, together):
    fan = record(ROOM, SEATS[2], MICS, np.random.default_rng(0).standard_normal(48000), 0.4)
    talk = together(SEATS[:2])
    found = localizer.locate_all(talk + 0.4 * fan * talk.std() / fan.std(), 16000, LAYOUT)
    assert_everyone([one.position for one in found], SEATS[:2])


def test_a_short_clip_on_separate_clocks_and_other_localizers_give_the_main_one(
    localizer, together
):
    audio = together(SEATS[:2], seconds=1)
    apart = Layout.from_dict({"room": ROOM, "mics": MICS, "synchronized": False})
    assert len(localizer.locate_all(audio, 16000, apart)) == 1
    assert len(Localizer.load("loudest-node").locate_all(audio, 16000, LAYOUT)) == 1


def test_a_row_along_a_wall_puts_everyone_in_the_room(localizer, together):
    row = np.linspace([0.5, 0.2, 1.3], [5.5, 0.2, 1.3], 8)
    layout = Layout.from_dict({"room": ROOM, "mics": row, "source_height": [1.2, 1.5]})
    found = localizer.locate_all(together(SEATS[::2], row), 16000, layout)
    assert_everyone([one.position for one in found], SEATS[::2], 0.2)


def test_the_command_lists_and_follows_those_who_take_turns(cli, record, speech):
    order = [0, 1, 0, 2, 0]
    turns = [record(ROOM, SEATS[seat], MICS, speech(2, n), 0.3) for n, seat in enumerate(order)]
    soundfile.write("take.wav", np.hstack(turns).T, 16000)
    write_yaml(Path("room.yaml"), {"room": ROOM, "mics": MICS.tolist()})
    command = ["locate", "take.wav", "--layout", "room.yaml"]
    answer = json.loads(cli(*command, "--json", "--plot", "all.png").out)
    assert_everyone([one["position"] for one in answer["talkers"]], SEATS)
    assert answer["position"] == answer["talkers"][0]["position"]
    assert math.dist(answer["position"], SEATS[0, :2]) < 0.1

    words = cli(*command, "--window", 1, "--out", "track.csv", "--plot", "track.png").out
    assert "3 talkers:" in words and Path("all.png").exists() and Path("track.png").exists()
    rows = list(csv.DictReader(Path("track.csv").read_text().splitlines()))
    heard = [[n for n in range(3) if row[f"talker{n + 1}_x"]] for row in rows]
    assert heard == [[seat] for seat in order for _ in range(2)]


def test_recorders_that_started_apart_list_everyone(localizer, record, speech):
    turns = [record(ROOM, SEATS[n % 3], MICS, speech(2, n), 0.3) for n in range(6)]
    starts = np.random.default_rng(0).integers(8000, size=8)
    audio = [own[start:][:180_000] for own, start in zip(np.hstack(turns), starts, strict=True)]
    apart = Layout.from_dict({"room": ROOM, "mics": MICS, "synchronized": False})
    found = localizer.locate_all(np.array(audio), 16000, apart)
    assert_everyone([one.position for one in found], SEATS, 0.3)


def test_a_walker_is_one_track(localizer):
    settings = ["data.talkers=1", "data.walking=1", "data.t60=0.3", "data.seconds=3"]
    audio, layout = one_scene("localize/crowd", *settings)
    path = load_config("localize/crowd", settings).datamodule().scenes["test"][0].sources[0].path
    track = localizer.track(audio, 16000, layout, 0.5)
    errors = [math.dist(span.position, path.position(span.start + 0.25)[:2]) for span in track]
    assert np.mean(errors) < 0.12
    assert {talker.name for span in track for talker in span.talkers} == {"talker1"}


def names_of(*windows):
    """Each window of 0.5 s has its talkers' places, as x + iy."""

    def heard(place, seconds):
        found = Found((place.real, place.imag), 0.05, np.zeros(0), (0, 9, 0, 9), (), 0, 1)
        return Heard.of(found, 5, seconds)

    spans = [Window(n / 2, n / 2 + 0.5) for n in range(len(windows))]
    talkers = {n: [heard(at, n / 2 + 0.25) for at in own] for n, own in enumerate(windows) if own}
    return ["".join(one.name[-1] for one in span.talkers) for span in follow(spans, talkers)[0]]


def test_neighbours_who_take_turns_are_not_one_walker():
    assert names_of([1], [1], [1.9], [1], [1.9], [1.9], [1]) == list("1121221")


def test_a_walker_keeps_a_name_past_someone_seated_and_over_a_pause():
    seated = 2 + 1j
    windows = [0], [0.5, seated], [1, seated], [], [seated, 2], [2.5], [3], [3], [seated]
    assert names_of(*windows) == ["1", "12", "12", "", "21", "1", "1", "1", "2"]


def test_a_ring_prints_zones_that_the_layout_takes(cli, together):
    turns, centre = np.radians([0, 90, 180, 270]), np.array([3, 2.5, 0.8])
    mics = centre + 0.04 * np.column_stack([np.cos(turns), np.sin(turns), 0 * turns])
    soundfile.write("take.wav", together(SEATS, mics).T / 3, 16000)
    write_yaml(Path("ring.yaml"), {"mics": mics.tolist()})
    words = cli("locate", "take.wav", "--layout", "ring.yaml", "--plot", "ring.png").out
    zones = yaml.safe_load(words[words.index("# For") :])
    layout = Layout.from_dict({"mics": mics, **zones})
    azimuths = np.angle((SEATS - centre) @ [1, 1j, 0], deg=True)
    inside = np.array([zone.contains(azimuths, -10) for zone in layout.zones])
    assert inside.shape == (3, 3) and (inside.sum(0) == 1).all() and (inside.sum(1) == 1).all()


@pytest.mark.parametrize("seed", range(20))
def test_zones_never_overlap_nor_do_their_mirror_images_in_a_line(seed):
    azimuths = np.random.default_rng(seed).permutation(np.arange(3.5, 180, 11))[:4]
    talkers = [Talker(f"talker{n}", None, math.inf, at, 3, -at) for n, at in enumerate(azimuths)]
    line = {"mics": [[0, 0, 1], [0.1, 0, 1], [0.2, 0, 1]]}
    zones = Layout.from_dict(line | {"zones": separating_zones(talkers, Layout.from_dict(line))})
    inside = [zone.contains(azimuths) | zone.contains(-azimuths) for zone in zones.zones]
    np.testing.assert_array_equal(inside, np.eye(4))

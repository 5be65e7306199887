"""Several talkers: at once, in turn, from a compact array, and from window to window."""

import copy
import csv
import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import yaml

from soundfence.acoustics import Layout
from soundfence.experiments.benchmarks.models import one_scene
from soundfence.experiments.config import load_config
from soundfence.inference import Found, Localizer, Window
from soundfence.inference.answers import Talker
from soundfence.inference.directions import separating_zones
from soundfence.inference.model_files import Model
from soundfence.inference.pictures import answer_plan
from soundfence.inference.talkers import Heard, with_main
from soundfence.inference.tracks import follow
from soundfence.networks import Talkers
from soundfence.networks.pair_map.crowd import Crowd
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


def test_many_exact_nodes_claim_no_more_than_half_a_sample(localizer, together):
    mics = np.random.default_rng(5).uniform([0.4, 0.4, 0.8], [5.6, 4.6, 1.8], (16, 3))
    layout = Layout.from_dict({"room": ROOM, "mics": mics, "position_error": 0})
    found = localizer.locate_all(together(SEATS[:2], mics, 2), 16000, layout)
    assert_everyone([one.position for one in found], SEATS[:2], 0.02)
    assert min(one.radius for one in found) > 0.0099


@pytest.mark.parametrize("model", ["tdoa", "peel-off"])
def test_baselines_that_need_one_clock_say_so(model, together):
    audio, baseline = together(SEATS[:1], seconds=1), Localizer.load(model)
    apart = Layout.from_dict({"room": ROOM, "mics": MICS, "synchronized": False})
    assert "needs one clock" in " ".join(baseline.locate(audio, 16000, apart).warnings)
    assert not baseline.locate(audio, 16000, LAYOUT).warnings


def test_a_pair_map_that_never_met_a_crowd_answers_as_locate_does(localizer, together):
    network = copy.deepcopy(localizer.model.network)
    network.crowd = Crowd()
    older, audio = Localizer(Model("pair-map", network)), together(SEATS[:2], seconds=2)
    (found,) = older.locate_all(audio, 16000, LAYOUT)
    assert found.position == older.locate(audio, 16000, LAYOUT).position


def test_answers_within_30_cm_are_one_talker(together):
    class Stammering(PeelOff):
        def all_talkers(self, audio, nodes):
            places = torch.tensor([[[1.6, 1.5], [1.5, 1.5], [4.4, 3.6]]])
            return Talkers(places, torch.full((1, 3), 0.02), torch.tensor([[0.9, 0.99, 0.98]]))

    localizer = Localizer(Model("stammering", Stammering()))
    found = localizer.locate_all(together(SEATS[:1], seconds=1), 16000, LAYOUT)
    assert_everyone([one.position for one in found], SEATS[:2], 0.01)


def test_the_picture_names_a_small_array_once():
    mics = [[1, 1, 1], [1.1, 1, 1], [1, 1.1, 1], [4, 3, 1]]
    recorders = {"table": [1, 2, 3], "phone": [4]}
    layout = Layout.from_dict({"room": ROOM, "mics": mics, "recorders": recorders})
    found = replace(heard_at(2 + 2j).found, heatmap=np.ones((4, 4)))
    labels = answer_plan(layout, found, [], []).axes[0].texts
    assert [label.get_text() for label in labels] == ["table", "4"]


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


def heard_at(place, seconds=0, radius=0.05, log_odds=5, warnings=()):
    found = Found((place.real, place.imag), radius, np.zeros(0), (0, 9, 0, 9), warnings, 0, 1)
    return Heard.of(found, log_odds, seconds)


def track_of(*windows, radii=None):
    """Each window of 0.5 s has its talkers' places, as x + iy."""
    spans = [Window(n / 2, n / 2 + 0.5) for n in range(len(windows))]
    talkers = {
        n: [heard_at(at, n / 2 + 0.25, (radii or {}).get(n, 0.05)) for at in own]
        for n, own in enumerate(windows)
        if own
    }
    return follow(spans, talkers)[0]


def names_of(*windows):
    return ["".join(one.name[-1] for one in span.talkers) for span in track_of(*windows)]


@pytest.mark.parametrize(
    ("place", "radius", "expected"),
    [(1 + 3j, 2.2, 1), (1 + 0.4j, 2.2, 1 + 0.4j), (1 + 3j, 0.5, 1 + 3j), (1 + 5j, 1.2, 1 + 5j)],
    ids=["lost", "within a step", "sure", "someone else"],
)
def test_only_a_lost_window_is_put_on_a_walkers_path(place, radius, expected):
    middle = track_of([0], [0.5], [place], [1.5], [2], radii={2: radius})[2]
    assert complex(*middle.position) == pytest.approx(expected) and middle.radius >= radius


@pytest.mark.parametrize("count", [1, 2])
def test_faint_talkers_keep_the_warning_that_the_layout_may_be_wrong(count):
    main = heard_at(3 + 3j, radius=4, warnings=("order",))
    ghosts = [heard_at(place, log_odds=2.4) for place in (1 + 1j, 5 + 1j)[:count]]
    assert {one.found.warnings for one in with_main(main, ghosts, LAYOUT)} == {("order",)}


def test_sure_talkers_show_that_the_layout_is_right():
    mixed_up = heard_at(3 + 3j, radius=4, warnings=("order",))
    talkers = [heard_at(1 + 1j), heard_at(5 + 1j)]
    assert [one.found.warnings for one in with_main(mixed_up, talkers, LAYOUT)] == [(), ()]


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

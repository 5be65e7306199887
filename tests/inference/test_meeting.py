"""`soundfence meeting` and its Python call, on simulated meetings whose truth is known."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr
import torch
from playwright.sync_api import sync_playwright
from pyannote.database.util import load_rttm
from scipy.signal import lfilter

from soundfence.acoustics import InputError, Layout
from soundfence.acoustics.turns import speaking
from soundfence.datamodules.meeting_scenes import Talkers
from soundfence.experiments.config import load_config
from soundfence.inference import Fence, Meeting, Participant, separate_meeting
from soundfence.inference.meeting_command import meeting_file
from soundfence.inference.meeting_page import render_page
from soundfence.lightning_modules import SDR
from soundfence.lightning_modules.meeting_metrics import diarization_error
from soundfence.processing import overview
from soundfence.simulators import Level, Recorder, Shoebox, Source, Trajectory, render
from soundfence.simulators.phones import automatic_gain, write_aac
from soundfence.support.files import write_yaml

RATE, SECONDS = 16000, 12
SEATS = np.array([[1.2, 1.1, 1.3], [3.9, 1.4, 1.5], [2.4, 3.2, 1.2]])
# The last says one sentence.
TURNS = [[(0.4, 3.4), (8.6, 11.6)], [(2.6, 6.2)], [(6.6, 8.3)]]
MICS = np.array(
    [
        [0.5, 0.6, 1],
        [2.6, 0.4, 1.4],
        [4.5, 0.7, 0.8],
        [4.4, 3.4, 1.3],
        [2.3, 2, 0.8],
        [0.6, 3.3, 1.5],
    ]
)
HOSTILE = "<img src=x onerror=alert(1)> & co"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_browser = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="no Chromium")


def simulated(paths=None, turns=TURNS, mics=MICS, fan=False):
    keys = [f"data.seconds={SECONDS}", "data.talkers=3", f"data.nodes={len(mics)}"]
    scene = load_config("meeting/room", keys).datamodule().scenes["test"][0]
    room = Shoebox(np.array([5, 4, 2.8]), 0.3)
    paths = paths or [Trajectory(seat) for seat in SEATS]
    sources = [
        replace(source, path=path, active=active)
        for source, path, active in zip(scene.sources, paths, turns, strict=False)
    ]
    if fan:
        hum = lfilter([1], [1, -0.9], np.random.default_rng(0).standard_normal(len(sources[0].dry)))
        level = Level(-16, "first source")
        sources.append(
            Source(hum.astype("f4"), Trajectory([4.5, 2, 0.4]), "noise", level, [(5, 99)])
        )
    layout = Layout(mics, room.size)
    scene = replace(scene, room=room, recorders=[Recorder(mics)], sources=sources, layout=layout)
    audio = render([scene]).mixture[0].numpy()
    return SimpleNamespace(
        audio=audio / abs(audio).max() / 2, layout=layout, true=Talkers.of(scene)
    )


def der(meeting, scene):
    return diarization_error([np.array(one.turns) for one in meeting.talkers], scene.true.turns)


def sdr(tracks, scene):
    metric = SDR()
    metric.update(torch.tensor(np.array([*tracks.values()])), scene.true.speech)
    return metric.recorded()


def level_db(signal, start, end, rate=RATE):
    return 10 * np.log10(np.square(signal[int(start * rate) : int(end * rate)]).mean() + 1e-20)


@pytest.fixture(scope="module")
def three():
    return simulated()


@pytest.fixture(scope="module")
def heard(three):
    return separate_meeting(three.audio, RATE, three.layout)


@pytest.fixture(scope="module")
def folder(three, tmp_path_factory):
    path = tmp_path_factory.mktemp("meeting") / f"{HOSTILE}.wav"
    soundfile.write(path, three.audio.T, RATE, "FLOAT")
    meeting_file(path, three.layout, path.parent / "out", None)
    return path.parent / "out"


def test_three_people_are_found_where_and_when_they_speak(three, heard):
    assert [one.name for one in heard.talkers] == ["talker1", "talker2", "talker3"]
    assert der(heard, three) < 0.05 and heard.unassigned_seconds < 0.3 and not heard.warnings
    for talker, seat in zip(heard.talkers, SEATS, strict=True):
        assert np.linalg.norm(talker.position - seat[:2]) < min(talker.radius, 0.06)
        assert not talker.moves


def test_a_track_is_clean_and_quiet_while_its_talker_is_silent(three, heard):
    assert sdr(heard.tracks, three).min() > 10
    for track, turns in zip(heard.tracks.values(), TURNS, strict=True):
        near = speaking([np.add(turns, [-0.3, 0.4])], np.arange(len(track)) / RATE)[0]
        assert np.square(track[~near]).sum() < 1e-4 * np.square(track).sum()


def test_the_files_hold_what_the_python_call_returns(folder, heard):
    summary = json.loads((folder / "meeting.json").read_text())
    (turns,) = load_rttm(folder / "turns.rttm").values()
    assert turns.get_overlap().duration() == pytest.approx(0.8, abs=0.25)
    for written, talker in zip(summary["talkers"], heard.talkers, strict=True):
        assert written["position"] == pytest.approx(talker.position, abs=1e-3)
        assert written["seconds"] == talker.seconds
        assert turns.label_duration(talker.name) == pytest.approx(talker.seconds, abs=0.01)
        track, rate = soundfile.read(folder / f"{talker.name}.wav")
        assert rate == RATE and track == pytest.approx(heard.tracks[talker.name], abs=1e-4)


def test_names_and_tracks_hold_from_one_stretch_to_the_next(three, monkeypatch):
    monkeypatch.setattr(overview, "LONGEST", 16)
    monkeypatch.setattr(overview, "LEAST_READ", 0)
    meeting = separate_meeting(three.audio, RATE)
    assert der(meeting, three) < 0.08 and sdr(meeting.tracks, three).min() > 8
    assert all(one.position is one.azimuth is None for one in meeting.talkers)


def test_microphones_may_start_late_stop_early_or_be_dead(three):
    audio = three.audio.copy()
    audio[1, : 2 * RATE] = audio[2, 10 * RATE :] = audio[3] = 0
    with pytest.warns(UserWarning, match="Channel 4 is dead"):
        meeting = separate_meeting(audio, RATE)
    assert len(meeting.talkers) == 3 and der(meeting, three) < 0.08
    assert sdr(meeting.tracks, three).min() > 6


def test_people_are_followed_on_the_two_microphones_that_run_longest(three, monkeypatch):
    monkeypatch.setattr(overview, "LEAST_READ", 0)  # as if the others had stopped long before
    audio = three.audio.copy()
    audio[2:, round(8.5 * RATE) :] = 0
    meeting = separate_meeting(audio, RATE)
    assert der(meeting, three) < 0.05 and meeting.unassigned_seconds < 0.3


def test_a_turn_before_the_last_microphones_start_sounds_like_the_later_ones(three):
    """The two that run from the start are 12 dB louder, and one filter must fit both turns."""
    audio = three.audio * np.array([4, 4, 1, 1, 1, 1])[:, None]
    audio[2:, : round(3.5 * RATE)] = 0
    tracks = separate_meeting(audio, RATE).tracks
    dry = three.true.speech[0].numpy()
    early, late = (
        level_db(tracks["talker1"], *turn) - level_db(dry, *turn)
        for turn in [(0.4, 2.6), TURNS[0][1]]
    )
    assert abs(early - late) < 3 and sdr(tracks, three)[0] > 6


def test_automatic_gain_and_lost_sound_on_some_channels_cost_little(three):
    audio = three.audio.copy()
    audio[::2] = [automatic_gain(signal, RATE) for signal in audio[::2]]
    audio[1::2] *= audio[::2].std() / audio[1::2].std()
    for mic, start in enumerate([1, 9.5, 5]):
        audio[mic, round(start * RATE) :][: RATE // 10] = 0
    meeting = separate_meeting(audio, RATE)
    assert der(meeting, three) < 0.05
    assert sdr(meeting.tracks, three).min() > 12


def test_tracks_have_the_recordings_rate_length_and_band(three):
    """Above 8 kHz it has the mirror image of the band below, which comes from the same places."""
    audio = np.zeros((3, 2 * 7 * RATE))
    audio[:, ::2] = three.audio[::2, : 7 * RATE]
    audio = soxr.resample(audio.T, 2 * RATE, 29400).T[:, :-3]
    meeting = separate_meeting(audio, 29400, talkers=2)
    assert (
        der(
            meeting,
            SimpleNamespace(
                true=SimpleNamespace(turns=[np.array([[0.4, 3.4]]), np.array(TURNS[1])])
            ),
        )
        < 0.2
    )
    track = meeting.tracks["talker1"]
    assert len(track) == audio.shape[1]
    high = np.fft.rfftfreq(len(track), 1 / 29400) > 9000
    spectra = (abs(np.fft.rfft(one[: 2 * 29400], len(track))) ** 2 for one in (track, audio[0]))
    own, room = (10 * np.log10(one[high].sum() / one.sum()) for one in spectra)
    assert abs(own - room) < 10


def test_a_given_count_is_kept_to(three):
    meeting = separate_meeting(three.audio[:4], RATE, talkers=2)
    assert len(meeting.talkers) == 2
    assert sum(one.seconds for one in meeting.talkers) == pytest.approx(11.3, abs=1.2)


def test_a_compact_array_gives_bearings_and_a_fan_is_nobody():
    turns = np.radians(np.arange(0, 360, 60))
    ring = [2.5, 1.8, 0.8] + 0.05 * np.column_stack([np.cos(turns), np.sin(turns), 0 * turns])
    scene = simulated(mics=ring, fan=True)
    meeting = separate_meeting(scene.audio, RATE, scene.layout)
    x, y, _ = (SEATS - ring.mean(0)).T
    bearings = np.degrees(np.arctan2(y, x)) % 360
    assert [one.azimuth for one in meeting.talkers] == pytest.approx(bearings, abs=8)
    assert all(one.position is None for one in meeting.talkers)


def test_one_who_walks_stays_one_person_and_changes_zones():
    walk = Trajectory([[0.8, 1.2, 1.6], [4.2, 1.3, 1.6], [4.0, 2.6, 1.6]], [0.4, 6, 8])
    scene = simulated([walk, Trajectory(SEATS[2])], [[(0.4, 8)], [(8.5, 11.6)]])
    walker, seated = separate_meeting(scene.audio, RATE, scene.layout).talkers
    assert walker.moves and not seated.moves and walker.seconds == pytest.approx(7.6, abs=0.6)
    errors = [np.linalg.norm(walk.position(time)[:2] - [x, y]) for time, x, y in walker.path]
    assert len(errors) > 3 and np.median(errors) < 0.3
    zones = {"west": {"area": [[0, 0], [2.5, 0], [2.5, 2], [0, 2]]}}
    layout = Layout.from_dict(scene.layout.to_dict() | {"zones": zones})
    west = Fence.load("default", layout).separate(scene.audio, RATE)["west"]
    assert level_db(west, 0.5, 2) > level_db(west, 4.5, 12) + 40


def test_an_area_passes_whoever_is_inside(cli, three, heard):
    zones = {
        "south": {"area": [[0, 0], [5, 0], [5, 2], [0, 2]]},
        "empty": {"area": [[0, 2.5], [1, 2.5], [0, 4]]},
    }
    write_yaml(Path("layout.yaml"), three.layout.to_dict() | {"zones": zones})
    soundfile.write("room.wav", three.audio.T, RATE, "FLOAT")
    assert not cli("fence", "room.wav", "--layout", "layout.yaml", "--out", "zones").error
    inside = heard.tracks["talker1"] + heard.tracks["talker2"]
    assert soundfile.read("zones/south.wav")[0] == pytest.approx(inside, abs=1e-4)
    assert not soundfile.read("zones/empty.wav")[0].any()
    assert "work on files" in cli("fence", "-", "--layout", "layout.yaml").error


@pytest.mark.parametrize("level", [0, 0.01])
def test_silence_or_noise_gives_nobody_and_replaces_only_its_own_files(cli, folder, level):
    soundfile.write("quiet.wav", level * np.random.default_rng(0).standard_normal((48000, 4)), RATE)
    shutil.copytree(folder, "out")
    result = cli("meeting", "quiet.wav", "--out", "out", "--json")
    assert json.loads(result.out)["talkers"] == [] and "Nobody speaks" in result.err
    left = sorted(file.name for file in Path("out").iterdir())
    assert left == ["meeting.html", "meeting.json", "room.flac", "turns.rttm"]
    shutil.copy("quiet.wav", "out/talker2.wav")
    assert "not an earlier output" in cli("meeting", "quiet.wav", "--out", "out").error


def test_what_cannot_be_done_is_refused_in_a_sentence(three):
    for audio, talkers, words in [
        (three.audio[:1], None, "one channel"),
        (three.audio[[0, 0]], None, "same signal"),
        (three.audio[:, :8000], None, "needs 1 s"),
        (three.audio, 13, "from 1 to 12"),
        (three.audio, 0, "from 1 to 12"),
    ]:
        with pytest.raises(InputError, match=words):
            separate_meeting(audio, RATE, talkers=talkers)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page, trouble = browser.new_page(offline=True, viewport={"width": 390, "height": 800}), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))
        yield page
        browser.close()
    assert not trouble


@needs_browser
def test_the_page_plays_the_room_or_one_person_from_any_turn_on_a_phone(page, folder, heard):
    def plays(file, start):
        audio = "document.querySelector('audio')"
        page.wait_for_function(
            f"{audio}.currentSrc.endsWith('{file}') && {audio}.duration == {SECONDS} && "
            f"!{audio}.paused && Math.abs({audio}.currentTime - {start + 0.5}) < 0.5"
        )

    page.goto((folder / "meeting.html").as_uri())
    assert page.locator("h1").inner_text() == f"{HOSTILE}.wav" and not page.locator("img").count()
    assert page.locator("svg .person").count() == 3 and page.locator("#missing").is_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    first, _, third = heard.talkers
    page.locator(".lane").nth(2).locator(".turn").first.click()
    plays("room.flac", third.turns[0][0])
    page.get_by_role("button", name="talker2", exact=True).click()
    page.locator(".lane").first.locator(".turn").last.click()
    plays("talker1.wav", first.turns[-1][0])


@needs_browser
def test_an_hours_page_is_light_and_says_when_its_audio_is_gone(page):
    turns = [[(start, start + 3.125) for start in range(4 * n, 3590, 20)] for n in range(5)]
    talkers = [Participant(f"talker{n + 1}", own, 560) for n, own in enumerate(turns)]
    Path("page.html").write_text(
        render_page(Meeting(talkers, 3600, [], []), None, "hour", ""), "utf-8"
    )
    assert Path("page.html").stat().st_size < 50_000
    page.goto(Path("page.html").resolve().as_uri())
    page.locator("#missing").wait_for()
    for _ in range(5):
        page.get_by_label("Zoom in").click()
    assert page.locator(".turn").first.bounding_box()["width"] > 40
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_people_who_talk_at_once_throughout_are_told_apart():
    scene = simulated(turns=[[(0.2, 5)], [(0.2, 5)]])
    meeting = separate_meeting(scene.audio[:, : 5 * RATE], RATE, scene.layout)
    places = sorted(one.position for one in meeting.talkers)
    assert np.array(places) == pytest.approx(SEATS[:2, :2], abs=0.15)


def test_a_word_too_short_to_be_somebody_is_reported():
    scene = simulated(turns=[[(1, 1.5)]])
    with pytest.warns(UserWarning, match="There is sound, but no voice"):
        meeting = separate_meeting(scene.audio[:, : 3 * RATE], RATE)
    assert meeting.unassigned_seconds == pytest.approx(0.5, abs=0.3)


def test_a_folder_of_phones_gives_tracks_and_times_by_the_first_ones_clock(cli, three):
    Path("phones").mkdir()
    for mic, early in enumerate([0.2, 1.5, 0, 0.7]):
        noise = 1e-4 * np.random.default_rng(mic).standard_normal(round(early * RATE))
        signal = np.append(noise, three.audio[mic])
        signal = automatic_gain(signal, RATE) if mic % 2 else signal
        write_aac(Path(f"phones/{mic}.m4a"), [signal[None]], RATE)
    talkers = json.loads(cli("meeting", "phones", "--out", "talk", "--json").out)["talkers"]
    found = [np.array(one["turns"]) - 0.2 for one in talkers]
    assert diarization_error(found, three.true.turns) < 0.08
    tracks = {n: soundfile.read(f"talk/talker{n}.wav", dtype="f4")[0] for n in (1, 2, 3)}
    assert len(tracks[1]) / RATE == pytest.approx(SECONDS + 0.2, abs=0.07)
    # A recorder's offset is known only to milliseconds, and SDR allows a track to be late alone.
    late = {n: track[round(0.19 * RATE) :][: SECONDS * RATE] for n, track in tracks.items()}
    assert sdr(late, three).min() > 5

"""Measures `soundfence calibrate`, into results/phones-NAME.json.

python tools/phones.py NAME... --speech FOLDER --real FOLDER

Except in the hour, all sound goes through AAC, and every second recorder's through automatic gain.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import torch
from scipy.linalg import orthogonal_procrustes
from scipy.signal import correlate, fftconvolve

from soundfence.acoustics import SAMPLE_RATE, Layout
from soundfence.acoustics.audio import resample
from soundfence.acoustics.recording import Recording
from soundfence.datamodules.corpus import open_corpus
from soundfence.datamodules.meeting_scenes import MeetingBatch
from soundfence.experiments.config import load_config
from soundfence.inference import Localizer
from soundfence.inference.calibration import Calibration, calibrate
from soundfence.inference.meeting import hear_meeting
from soundfence.lightning_modules.meeting_metrics import SDR, diarization_error
from soundfence.simulators import Recorder, room_impulse_responses
from soundfence.simulators.phones import automatic_gain, write_aac
from soundfence.support.files import write_json, write_yaml
from soundfence.support.tables import read_positions

Rows = list[dict[str, Any]]
RESULTS = Path(__file__).parents[1] / "results"
TURN = 4 * SAMPLE_RATE
FURNISHED = "data.t60_slope=0.3 data.scattering=0.2 data.directivity=talker data.turning=30"
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""
WALK = "data.walking=0.5 data.talkers=1 data.seconds=30"


def _scenes(speech: Path, count: int, settings: str = "") -> Iterator[MeetingBatch]:
    data = load_config("meeting/phones", [f"data.speech={speech}", *settings.split()]).datamodule()
    for index in range(count):
        yield data.render("test", [data.scenes["test"][index]], torch.device("cpu"))[0]


def _as_phones(signals: Sequence[np.ndarray], folder: Path, rate: int = SAMPLE_RATE) -> Path:
    for mic, signal in enumerate(signals):
        signal = automatic_gain(signal, SAMPLE_RATE) if mic % 2 else 0.05 * signal / signal.std()
        starts = range(0, len(signal), 60 * SAMPLE_RATE)
        stream = soxr.ResampleStream(SAMPLE_RATE, rate, 1)
        minutes = (signal[first : first + 60 * SAMPLE_RATE].astype(np.float32) for first in starts)
        blocks = (stream.resample_chunk(minute)[None] for minute in minutes)
        write_aac(folder / f"phone{mic + 1}.m4a", blocks, rate)
    return folder


def _stated(layout: Layout, mics: np.ndarray, error: float, seed: int) -> Layout:
    wrong = mics + np.random.default_rng(seed).uniform(-error, error, mics.shape)
    errors = np.full(3, error)
    return replace(
        layout, mics=wrong.clip(0, layout.room), position_error=errors, synchronized=False
    )


def _shape_error(mics: np.ndarray, truth: np.ndarray) -> float:
    """On the floor plan, after the best shift and turn, which no sound can tell."""
    ours, theirs = (points[:, :2] - points[:, :2].mean(0) for points in (mics, truth))
    turned = ours @ orthogonal_procrustes(ours, theirs)[0]
    return float(np.linalg.norm(turned - theirs, axis=1).mean())


def _spread(name: str, values: Sequence[float]) -> dict[str, float]:
    sizes = np.abs(values)
    return {
        f"{name}_mean": sizes.mean(),
        f"{name}_median": np.median(sizes),
        f"{name}_worst": sizes.max(),
    }


def _alone(turns: list[np.ndarray], talker: int, after: float) -> np.ndarray:
    """The samples, from `after` seconds on, of up to 4 s in which nobody else speaks."""
    times = np.arange(round(max(own.max() for own in turns) * SAMPLE_RATE)) / SAMPLE_RATE
    active = np.array([np.searchsorted(own.ravel(), times) % 2 for own in turns])
    return np.flatnonzero(active[talker] & (active.sum(0) == 1) & (times > after))[:TURN]


def _inside(answers: Sequence[Any], places: np.ndarray) -> list[bool]:
    """For each answer with a position, whether a talker is within its radius."""
    return [
        np.linalg.norm(places[:, :2] - one.position, axis=1).min() <= one.radius
        for one in answers
        if one.position
    ]


def _others_inside(localizer: Localizer, result: Calibration, places: np.ndarray) -> dict[str, Any]:
    """The other two answers that have a radius, from the whole recording."""
    assert result.layout
    everyone = localizer.locate_all_recording(result.recording, result.layout)
    meeting = hear_meeting(result.recording, result.layout)
    return {"locate_all": _inside(everyone, places), "meeting": _inside(meeting.talkers, places)}


def meetings(speech: Path, _: Path, scratch: Path) -> Rows:
    """Each talker is located from their own speech, with the layout before and after."""
    localizer, rows = Localizer.load(), []
    for name, count, settings in (("meeting/phones", 16, ""), ("furnished", 6, FURNISHED)):
        found: dict[float, list[dict[str, Any]]] = {0.3: [], 0.02: []}
        for index, batch in enumerate(_scenes(speech, count, settings)):
            scene, talkers = batch.scenes[0], batch.talkers[0]
            _as_phones(batch.mixture[0].numpy(), scratch)
            for error, results in found.items():
                layout = _stated(scene.layout, scene.mics, error, index)
                result = calibrate(Recording.open(scratch, layout, quiet=True), layout)
                audio = np.hstack(list(result.recording.blocks(TURN)))
                after, answers = max(result.recording.starts), []
                for talker, place in enumerate(talkers.places):
                    if len(own := _alone(talkers.turns, talker, after)) >= SAMPLE_RATE:
                        for told in (layout, result.layout):
                            answer = localizer.locate(audio[:, own], SAMPLE_RATE, told)
                            answers.append(
                                [np.linalg.norm(answer.position - place[:2]), answer.radius]
                            )
                clocks = zip(result.clocks.values(), scene.recorders, strict=True)
                first = scene.recorders[0].offset
                misses = [
                    (c.drift_ppm - r.drift_ppm, c.start - r.offset + first) for c, r in clocks
                ]
                results.append(
                    {
                        "clocks": misses[1:],
                        "talkers": np.reshape(answers, (-1, 2, 2)),
                        "shape": [
                            [_shape_error(one.mics, scene.mics) for one in (layout, result.layout)]
                        ],
                        "held": abs(result.layout.mics - scene.mics)
                        <= result.layout.position_error,
                        "flags": [[result.layout.synchronized, bool(result.notes)]],
                    }
                    | (
                        {"locate_all": [], "meeting": []}
                        if index % 4
                        else _others_inside(localizer, result, talkers.places)
                    )
                )
        for error, results in found.items():
            joined = {key: np.concatenate([one[key] for one in results]) for key in results[0]}
            before, after = joined["talkers"].swapaxes(0, 1)
            rows.append(
                {"scenes": name, "count": count, "known_to_m": error, "talkers": len(after)}
                | _spread("drift_ppm", joined["clocks"][:, 0])
                | _spread("offset_ms", 1000 * joined["clocks"][:, 1])
                | _spread("before_m", before[:, 0])
                | _spread("talker_m", after[:, 0])
                | {
                    "inside_radius": np.mean(after[:, 0] <= after[:, 1]),
                    "locate_all_inside": [joined["locate_all"].sum(), len(joined["locate_all"])],
                    "meeting_inside": [joined["meeting"].sum(), len(joined["meeting"])],
                    "shape_before_m": joined["shape"][:, 0].mean(),
                    "shape_m": joined["shape"][:, 1].mean(),
                    "inside_error": joined["held"].mean(),
                    "synchronized": joined["flags"][:, 0].mean(),
                    "warned": joined["flags"][:, 1].mean(),
                }
            )
    return rows


def tracks(speech: Path, _: Path, scratch: Path) -> Rows:
    """`soundfence meeting` on the phones' files, beside the same meeting on one clock.

    With no layout, a track may be some milliseconds early, which SDR punishes as distortion. So
    `sdr_in_step_db` gives each talker the best of a few constant delays, in every row alike.
    """
    keys, delays = ("sdr_db", "sdr_in_step_db", "der", "count_right"), (0, 80, 160)
    data = load_config("meeting/phones", [f"data.speech={speech}"]).datamodule()
    scores: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    for index in range(5):
        scene = data.scenes["test"][index]
        wired = replace(scene, recorders=[Recorder(scene.mics, scene.recorders[0].offset)])
        together, apart = (
            data.render("test", [one], torch.device("cpu"))[0] for one in (wired, scene)
        )
        audio, truth = apart.mixture[0].numpy(), apart.talkers[0]
        recordings = {
            "one clock": Recording.from_array(together.mixture[0], SAMPLE_RATE, None),
            "own clocks": Recording.from_array(audio, SAMPLE_RATE, scene.layout),
            "own clocks, AAC and automatic gain": Recording.open(_as_phones(audio, scratch), None),
        }
        for name, recording in recordings.items():
            heard, sdr = hear_meeting(recording, None), SDR()
            found = torch.tensor(np.array(list(heard.tracks.values())))[:, : audio.shape[1]]
            turns = [np.clip(one.turns, 0, audio.shape[1] / SAMPLE_RATE) for one in heard.talkers]
            for delay in delays:
                sdr.update(found.roll(delay, 1), truth.speech)
            ratios = np.reshape(sdr.recorded(), (len(delays), -1))
            right = len(turns) == len(truth.turns)
            der = diarization_error(turns, truth.turns)
            scores[name].append((ratios[0].mean(), ratios.max(0).mean(), der, right))
    return [
        {"recorders": name, "count": len(rows)}
        | dict(zip(keys, np.mean(rows, axis=0), strict=True))
        for name, rows in scores.items()
    ]


def walks(speech: Path, _: Path, scratch: Path) -> Rows:
    """One talker walks in straight lines between random places, and nobody sits."""
    rows = []
    for name, count, settings in (("meeting/phones", 10, ""), ("furnished", 4, FURNISHED)):
        found: dict[float, list[list[float]]] = {0.3: [], 1.0: []}
        settings = f"{WALK} {settings.replace('data.turning=30', '')}"
        for index, batch in enumerate(_scenes(speech, count, settings)):
            scene = batch.scenes[0]
            _as_phones(batch.mixture[0].numpy(), scratch)
            for error, results in found.items():
                layout = _stated(scene.layout, scene.mics, error, index)
                result = calibrate(Recording.open(scratch, layout, quiet=True), layout)
                shapes = [_shape_error(one.mics, scene.mics) for one in (layout, result.layout)]
                held = abs(result.layout.mics - scene.mics) <= result.layout.position_error
                results.append(
                    [*shapes, held.mean(), result.layout.synchronized, bool(result.notes)]
                )
        for error, results in found.items():
            before, after, held, synchronized, warned = np.transpose(results)
            rows.append(
                {
                    "scenes": name,
                    "count": count,
                    "known_to_m": error,
                    "shape_before_m": before.mean(),
                }
                | _spread("shape_m", after)
                | {
                    "inside_error": held.mean(),
                    "synchronized": synchronized.mean(),
                    "warned": warned.mean(),
                }
            )
    return rows


def _turns_through(responses: np.ndarray, speech: Path, turns: int) -> Iterator[np.ndarray]:
    """Each microphone's sound, of turns from places in any order. responses [place, mic, sample]"""
    rng = np.random.default_rng(0)
    dry = open_corpus(str(speech)).clips(rng, "test", turns, TURN)
    places = rng.integers(len(responses), size=turns)
    for own in responses.swapaxes(0, 1):
        heard = np.zeros(turns * TURN + own.shape[1], np.float32)
        for turn, place in enumerate(places):
            wet = fftconvolve(dry[turn], own[place])
            heard[turn * TURN :][: len(wet)] += wet
        yield heard + 0.05 * heard.std() * rng.standard_normal(len(heard), np.float32)


def _by_clock(heard: np.ndarray, start: float, drift_ppm: float) -> np.ndarray:
    return soxr.resample(heard[round(start * SAMPLE_RATE) :], 1, 1 + 1e-6 * drift_ppm)


def _lag(ours: np.ndarray, truth: np.ndarray) -> float:
    """Samples, to a sixteenth."""
    match = correlate(ours, truth)[len(truth) - 4001 : len(truth) + 4000]
    return soxr.resample(match, 1, 16).argmax() / 16 - 4000


def hour(speech: Path, _: Path, scratch: Path) -> Rows:
    """The command itself, on AAC and then on WAV files. Four talkers each have five postures."""
    rng, room, rows = np.random.default_rng(0), [7, 6, 3], []
    mics = rng.uniform([0.5, 0.5, 0.7], [6.5, 5.5, 1.6], (8, 3))
    seats = rng.uniform([0.5, 0.5, 1.1], [6.5, 5.5, 1.8], (4, 3))
    postures = np.repeat(seats, 5, axis=0) + rng.uniform(-0.03, 0.03, (20, 3))
    responses = room_impulse_responses(room, postures, mics, 0.5).numpy()
    starts, drifts = np.r_[0, rng.uniform(0, 100, 7)], np.r_[0, rng.uniform(-80, 80, 7)]
    layout = _stated(Layout.from_dict({"room": room, "mics": mics}), mics, 0.3, 0)
    write_yaml(scratch / "rough.yaml", layout.to_dict())
    for minutes, rate in ((3, 48000), (60, SAMPLE_RATE)):
        probes = np.linspace(110, 60 * minutes - 10, 12).astype(int)
        truth = []

        def signals(
            minutes: int = minutes, probes: Any = probes, truth: Any = truth
        ) -> Iterator[np.ndarray]:
            each = _turns_through(responses, speech, minutes * 60 * SAMPLE_RATE // TURN)
            for heard, start, drift in zip(each, starts, drifts, strict=True):
                truth.append([heard[probe * SAMPLE_RATE :][:TURN].copy() for probe in probes])
                yield _by_clock(heard, start, drift)

        (phones := scratch / str(minutes)).mkdir()
        if rate == SAMPLE_RATE:  # encoding the hour would take longer than calibrating it
            for mic, signal in enumerate(signals(), 1):
                soundfile.write(phones / f"phone{mic}.wav", 0.02 * signal / signal.std(), rate)
        else:
            _as_phones(signals(), phones, rate)
        row = _timed(phones, "--layout", scratch / "rough.yaml", "--out", scratch / "out")
        lags = []
        for place, probe in enumerate(probes):
            ours, _ = soundfile.read(scratch / "out/aligned.wav", 4 * rate, probe * rate)
            lags.append(
                [
                    _lag(one, own[place])
                    for one, own in zip(resample(ours.T, rate), truth, strict=True)
                ]
            )
        slip = abs(lags - np.median(lags, axis=0)).max()
        rows.append({"minutes": minutes, "rate": rate, **row, "worst_slip_samples": slip})
    return rows


def _timed(*arguments: Any) -> dict[str, float]:
    """Through a small launcher, since a child's peak memory begins at its parent's."""
    command = [sys.executable, "-m", "soundfence.experiments.cli", "calibrate", *arguments]
    began = time.monotonic()
    printed = subprocess.check_output([sys.executable, "-c", LAUNCHER, *command], text=True)
    cpu, kilobytes = map(float, printed.split()[-2:])
    return {"wall_s": time.monotonic() - began, "cpu_s": cpu, "peak_mb": kilobytes / 1024}


def real(speech: Path, folder: Path, scratch: Path) -> Rows:
    """Sound that our simulator did not make, given clocks and losses of 0.1 s that we know."""

    def through(*files: Path) -> list[np.ndarray]:
        measured = [resample(audio.T, rate) for audio, rate in map(soundfile.read, files)]
        return list(_turns_through(np.array(measured, np.float32), speech, 12))

    def recorded(file: Path) -> list[np.ndarray]:
        audio, rate = soundfile.read(file, dtype="float32")
        return list(resample(audio.T, rate))

    epfl = folder / "epfl_room_rirs"
    sounds = {
        "EPFL responses": through(
            *(epfl / row.fields["file"] for row in read_positions(epfl / "sources.csv"))
        )[:8],
        "dEchorate responses": through(folder / "dechorate/rir.wav"),
        "KU Leuven recording": recorded(folder / "kuleuven_line/two_talkers_90_135.wav"),
        "ReSpeaker recording": recorded(folder / "respeaker/three_talkers_180_225_270.wav"),
    }
    rng, rows = np.random.default_rng(0), []
    for name, heard in sounds.items():
        seconds, count = len(heard[0]) / SAMPLE_RATE, len(heard)
        starts = np.r_[0, rng.uniform(0, seconds / 8, count - 1)]
        drifts = np.r_[0, rng.uniform(-80, 80, count - 1)]
        for lossy in (0, count) if seconds > 20 else (0,):
            signals = list(map(_by_clock, heard, starts, drifts))
            losses = [np.cumsum(rng.uniform(4, 8, 5)) for _ in range(lossy)]
            for mic, times in enumerate(losses):
                lost = (times[:, None] * SAMPLE_RATE + np.arange(SAMPLE_RATE // 10)).astype(int)
                signals[mic] = np.delete(signals[mic], lost.ravel())
            phones = Path(tempfile.mkdtemp(dir=scratch))
            result = calibrate(Recording.open(_as_phones(signals, phones), None))
            aligned = np.hstack(list(result.recording.blocks(TURN)))
            firsts = range(
                round(max(starts) * SAMPLE_RATE), len(heard[0]) - 2 * SAMPLE_RATE, SAMPLE_RATE
            )
            spans = [slice(first, first + SAMPLE_RATE) for first in firsts]
            lags = np.array(
                [[_lag(a[s], b[s]) for a, b in zip(aligned, heard, strict=True)] for s in spans]
            )
            lags -= lags[:, :1]
            clocks = result.clocks.values()
            rows.append(
                {"audio": name, "seconds": seconds, "recorders": count, "losses": 5 * lossy}
                | {"jumps_found": sum(len(clock.jumps) for clock in clocks)}
                | _spread("drift_ppm", ([clock.drift_ppm for clock in clocks] - drifts)[1:])
                | {"within_a_sample": np.mean(abs(lags - np.median(lags, axis=0))[:, 1:] <= 1)}
            )
    return rows


def main() -> None:
    checks = {check.__name__: check for check in (meetings, tracks, walks, hour, real)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=checks)
    for option in ("speech", "real"):
        parser.add_argument(f"--{option}", type=Path, required=True)
    given = parser.parse_args()
    for name in given.names:
        with tempfile.TemporaryDirectory() as scratch:
            rows = checks[name](given.speech, given.real, Path(scratch))
        write_json(RESULTS / f"phones-{name}.json", rows)


if __name__ == "__main__":
    main()

"""Checks of `soundfence meeting` on measured rooms, on real recordings, and by a recognizer.

`word_errors` needs transformers, and downloads Whisper.
"""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from scipy.signal import fftconvolve
from torchmetrics.functional.text import word_error_rate

from soundfence.acoustics import SAMPLE_RATE, Layout
from soundfence.acoustics.audio import resample
from soundfence.datamodules.meeting_scenes import Talkers
from soundfence.experiments.benchmarks.meetings import bench_meeting_length
from soundfence.experiments.config import load_config
from soundfence.inference import separate_meeting
from soundfence.inference.model_files import load_model
from soundfence.lightning_modules import DER, SDR, CountRight, MeetingModule, TalkerError
from soundfence.lightning_modules.meeting_metrics import matching_tracks
from soundfence.support.tables import read_positions

Rows = list[dict[str, Any]]
MEETINGS, WHISPER_MEETINGS = 6, 2
WHISPER, SHORTEST_TURN = "openai/whisper-tiny", 1.5
NOISE_DB = -25
EPFL_SPACING = 0.95  # metres between talkers, at the least


def _data(speech: Path, *keys: str) -> Any:
    return load_config("meeting/room", [f"data.speech={speech}", *keys]).datamodule(training=False)


def baselines(speech: Path, _: Path) -> Rows:
    """On the first test meeting alone, since the peers are slow."""
    data, rows = _data(speech), []
    (batch,) = data.render("test", [data.scenes["test"][0]], torch.device("cpu"))
    for name in ("oracle-masks", "default", "wpe-auxiva"):
        module, sdr = MeetingModule(load_model(name, "meeting").network), SDR()
        start = time.process_time()
        (voices,) = module(batch)
        seconds = time.process_time() - start
        sdr.update(voices.tracks, batch.talkers[0].speech)
        rows.append(
            {"model": name, "scenes": 1, "CPU seconds": seconds, "sdr_db": float(sdr.compute())}
        )
    return rows


def length(*_: Path) -> Rows:
    return bench_meeting_length()


def _epfl_meetings(speech: Path, folder: Path) -> Iterator[tuple[str, np.ndarray, Layout, Talkers]]:
    """A response is the same both ways, so talkers can stand at either end of it."""
    layout, rows = Layout.from_file(folder / "layout.yaml"), read_positions(folder / "sources.csv")
    line = np.array([row.position for row in rows])
    files = [soundfile.read(folder / row.fields["file"]) for row in rows]
    responses = np.array([resample(measured.T, rate) for measured, rate in files])
    pairs, several = (_data(speech, f"data.talkers={n}").scenes["test"] for n in ("2", "[2, 4]"))
    for index in range(MEETINGS):
        rng = np.random.default_rng(index)
        truth, mics = Talkers.of(pairs[index]), np.sort(rng.permutation(12)[:8])
        truth.places = line[[0, -1]]
        audio = _heard(truth, responses[[0, -1]][:, mics], rng)
        yield "8 spread; 2 talkers 0.48 m apart", audio, layout.subset(mics), truth

        truth, seats = Talkers.of(several[index]), []
        for seat in rng.permutation(12):
            if all(
                np.linalg.norm(layout.mics[seat] - layout.mics[s]) > EPFL_SPACING for s in seats
            ):
                seats.append(seat)
        seats = seats[: len(truth.turns)]
        truth.places = layout.mics[seats]
        audio = _heard(truth, responses[:, seats].swapaxes(0, 1), rng)
        yield (
            "4 in a line of 0.48 m; 2-4 talkers 1 m apart",
            audio,
            Layout(line, layout.room),
            truth,
        )


def _heard(truth: Talkers, responses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """responses [talker, mic, tap]. Their band ends at 4 kHz, so the truth's is cut there too."""
    dry = resample(resample(truth.speech.numpy(), SAMPLE_RATE, 8000), 8000)
    truth.speech = torch.tensor(dry)
    audio = fftconvolve(dry[:, None], responses, axes=-1).sum(0)[:, : dry.shape[1]]
    return audio + 10 ** (NOISE_DB / 20) * audio.std() * rng.standard_normal(audio.shape)


def measured_room(speech: Path, real: Path) -> Rows:
    boards: dict[str, dict[str, Any]] = {}
    for name, audio, layout, truth in _epfl_meetings(speech, real / "epfl_room_rirs"):
        kinds = {"count_right": CountRight, "der": DER, "sdr_db": SDR, "median_m": TalkerError}
        kinds["Nearest microphone's SDR (dB)"] = SDR
        board = boards.setdefault(name, {key: kind() for key, kind in kinds.items()})
        count, der, sdr, error, plain = board.values()
        meeting = separate_meeting(audio, SAMPLE_RATE, layout)
        turns = [np.array(talker.turns) for talker in meeting.talkers]
        count.update(turns, truth.turns)
        der.update(turns, truth.turns)
        sdr.update(torch.tensor(np.array([*meeting.tracks.values()])), truth.speech)
        placed = [talker.position for talker in meeting.talkers if talker.position]
        error.update(torch.tensor(placed).double() if placed else None, torch.tensor(truth.places))
        nearest = np.linalg.norm(truth.places[:, None] - layout.mics, axis=-1).argmin(1)
        plain.update(torch.tensor(audio[nearest]).float(), truth.speech)
    return [
        {"Microphones": name, "scenes": MEETINGS}
        | {key: float(metric.compute()) for key, metric in board.items()}
        for name, board in boards.items()
    ]


def real_recordings(_: Path, real: Path) -> Rows:
    """File names give the talkers' azimuths. They all talk at once, throughout."""
    rows = []
    for file in sorted(
        [*real.glob("respeaker/*talker*.wav"), *real.glob("kuleuven_line/*talker*")]
    ):
        audio, rate = soundfile.read(file)
        meeting = separate_meeting(audio.T, rate, Layout.from_file(file.with_name("layout.yaml")))
        found = sorted(round(talker.azimuth) for talker in meeting.talkers)
        rows.append(
            {
                "Array": file.parent.name,
                "Talkers (°)": ", ".join(re.findall(r"\d+", file.stem)),
                "Found (°)": ", ".join(map(str, found)),
                "Found with no layout": len(separate_meeting(audio.T, rate).talkers),
            }
        )
    return rows


def word_errors(speech: Path, _: Path) -> Rows:
    """Against what Whisper hears in the dry speech, one true turn at a time.

    A talker's turns together may repeat a sentence, which makes Whisper skip words or loop.
    """
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    words = WhisperProcessor.from_pretrained(WHISPER)
    whisper = WhisperForConditionalGeneration.from_pretrained(WHISPER)

    def transcribe(signal: torch.Tensor, turn: np.ndarray) -> str:
        spoken = signal[slice(*(SAMPLE_RATE * turn).astype(int))].numpy()
        spoken = spoken / (2 * abs(spoken).max() + 1e-12)
        features = words(spoken, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        # Six tokens a second are more than anybody says, and stop a loop.
        most = 6 * len(spoken) // SAMPLE_RATE + 3
        tokens = whisper.generate(features, language="en", max_new_tokens=most)
        return re.sub(r"[^a-z' ]", "", words.decode(tokens[0], skip_special_tokens=True).lower())

    data, names = _data(speech), ("nearest-mic", "default")
    texts: dict[str, list[str]] = {name: [] for name in ("dry", *names)}
    for index in range(WHISPER_MEETINGS):
        (batch,) = data.render("test", [data.scenes["test"][index]], torch.device("cpu"))
        (truth,) = batch.talkers
        nearest, found = (MeetingModule(load_model(n, "meeting").network)(batch)[0] for n in names)
        tracks = found.tracks[matching_tracks(found.tracks, truth.speech)]
        for heard, signals in zip(
            texts.values(), (truth.speech, nearest.tracks, tracks), strict=True
        ):
            for signal, turns in zip(signals, truth.turns, strict=True):
                heard += [
                    transcribe(signal, turn) for turn in turns if np.ptp(turn) > SHORTEST_TURN
                ]
    count = sum(len(text.split()) for text in texts["dry"])
    return [
        {
            "model": name,
            "scenes": WHISPER_MEETINGS,
            "Words": count,
            "Word errors (%)": 100 * float(word_error_rate(texts[name], texts["dry"])),
        }
        for name in names
    ]

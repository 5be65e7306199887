"""Checks of the shipped models on audio that our simulator did not make, or that fits no layout."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyroomacoustics as pra
import soundfile
import torch
from scipy.signal import fftconvolve
from torchmetrics.functional.audio import scale_invariant_signal_distortion_ratio as si_sdr

from soundfence.acoustics import SAMPLE_RATE, Layout
from soundfence.acoustics.arrays import Array, FenceExample
from soundfence.acoustics.audio import resample
from soundfence.acoustics.recording import Recording
from soundfence.datamodules.corpus import open_corpus
from soundfence.experiments.config import load_config
from soundfence.inference import Fence, Localizer
from soundfence.inference.model_files import load_model
from soundfence.support.tables import read_positions

Rows = list[dict[str, Any]]
Case = tuple[np.ndarray, Layout, Any]  # audio, its layout, and the talker
CLIP, LEAD_IN = 2 * SAMPLE_RATE, SAMPLE_RATE // 2
DECHORATE_SOURCE = (1.991, 4.498, 1.424)
RIGHT_METRES, REAL_TRUTH_METRES = 0.2, 0.1


def _score(cases: list[Case], models: str = "default srp-phat", truth_error: float = 0) -> Rows:
    rows = []
    for name in models.split():
        localizer = Localizer.load(name)
        answers = [localizer.locate(audio, SAMPLE_RATE, layout) for audio, layout, _ in cases]
        truths = [truth[:2] for *_, truth in cases]
        errors = np.linalg.norm(np.subtract([found.position for found in answers], truths), axis=1)
        radii = np.array([found.radius for found in answers])
        row = {
            "model": name,
            "scenes": len(cases),
            "mae_m": errors.mean(),
            "median_m": np.median(errors),
        }
        if name == "default":
            row["inside_radius"] = np.mean(errors <= radii + truth_error)
            row["radius_m"] = np.median(radii)
            for word in ("order", "synchronized"):
                row[word] = np.mean([word in " ".join(found.warnings) for found in answers])
            warned = np.array([bool(found.warnings) for found in answers])
            row["warned"] = warned.mean()
            row["wrong_unwarned"] = np.mean((errors > radii + RIGHT_METRES) & ~warned)
            row["right_warned"] = np.sum(warned & (errors < RIGHT_METRES)) / max(
                1, np.sum(errors < RIGHT_METRES)
            )
        rows.append(row)
    return rows


def _through(responses: Path, talker: Any, speech: Path, clips: int) -> list[Case]:
    """Dry speech through measured responses, from when the room is already sounding."""
    layout, rng = Layout.from_file(responses.with_name("layout.yaml")), np.random.default_rng(0)
    measured, rate = soundfile.read(responses)
    dry = open_corpus(str(speech)).clips(rng, "test", clips, LEAD_IN + CLIP)
    wet = fftconvolve(dry[:, None], resample(measured.T, rate)[None], axes=-1)
    return [(audio[:, LEAD_IN : LEAD_IN + CLIP], layout, talker) for audio in wet]


def _some_mics(cases: list[Case], count: int) -> list[Case]:
    rng = np.random.default_rng(count)
    draws = [np.sort(rng.permutation(len(audio))[:count]) for audio, *_ in cases]
    return [
        (audio[kept], layout.subset(kept), talker)
        for (audio, layout, talker), kept in zip(cases, draws, strict=True)
    ]


def measured_rooms(speech: Path, real: Path) -> Rows:
    epfl, adhoc = real / "epfl_room_rirs", real / "libri_adhoc40"
    rooms: dict[str, list[Case]] = {"EPFL": [], "Libri-adhoc40": []}
    for row in read_positions(epfl / "sources.csv"):
        rooms["EPFL"] += _through(epfl / row.fields["file"], row.position, speech, 10)
    rooms["dEchorate"] = _through(real / "dechorate" / "rir.wav", DECHORATE_SOURCE, speech, 40)
    for row in read_positions(adhoc / "manifest.csv"):
        layout = Layout.from_file(adhoc / row.fields["layout"])
        blocks = Recording.open(adhoc / row.fields["recording"], layout).blocks(CLIP)
        rooms["Libri-adhoc40"].append((next(blocks), layout, row.position))
    return [
        {"audio": name, "nodes": count, **row}
        for name, cases in sorted(rooms.items(), key=lambda room: -len(room[1]))
        for count in ([12, 8, 5] if len(cases[0][0]) == 12 else [4])
        for row in _score(_some_mics(cases, count), "default srp-phat tdoa", REAL_TRUTH_METRES)
    ]


def bearings(_: Path, real: Path) -> Rows:
    """File names give the talkers' azimuths. A line's mirror image counts for the peer too."""
    rows, localizer = [], Localizer.load()
    for file in sorted([*real.glob("respeaker/*.wav"), *real.glob("kuleuven_line/*.wav")]):
        audio, rate = soundfile.read(file)
        layout = Layout.from_file(file.with_name("layout.yaml"))
        found = localizer.locate(audio.T, rate, layout)
        spectra = pra.transform.stft.analysis(resample(audio.T, rate).T, 512, 256, pra.hann(512))
        turns = np.radians(np.arange(360 if found.mirror_azimuth is None else 181))
        peer = pra.doa.NormMUSIC(layout.mics[:, :2].T, SAMPLE_RATE, 512, azimuth=turns)
        peer.locate_sources(spectra.T, freq_range=[300, 7000])
        rows.append(
            {
                "Array": f"{len(layout.mics)} in a {'line' if found.mirror_azimuth else 'square'}",
                "Talkers (°)": ", ".join(re.findall(r"\d+", file.stem)),
                "`azimuth`": f"{found.azimuth:.1f}",
                "`azimuth_error`": f"{found.azimuth_error:.1f}",
                "NormMUSIC": f"{np.degrees(peer.azimuth_recon[0]):.0f}",
            }
        )
    return rows


def other_simulator(speech: Path, _: Path) -> Rows:
    """Randomized images, air absorption, and walls whose absorption varies with frequency."""
    rng, cases = np.random.default_rng(0), []
    pra.random.seed(0)
    walls = ["brickwork", "plasterboard", "glass_window", "wooden_lining", "curtains_cotton_0.5"]
    for _ in range(100):
        size = rng.uniform([3, 3, 2.4], [10, 10, 3.5])
        materials = pra.make_materials(
            floor=rng.choice(["carpet_thin", "linoleum_on_concrete"]),
            ceiling=rng.choice(["ceiling_fissured_tile", "plasterboard"]),
            **{side: rng.choice(walls) for side in ("east", "west", "north", "south")},
        )
        room = pra.ShoeBox(
            size,
            SAMPLE_RATE,
            materials=materials,
            max_order=20,
            air_absorption=True,
            use_rand_ism=True,
            max_rand_disp=0.02,
        )
        talker = rng.uniform([0.3, 0.3, 1], [*size[:2] - 0.3, 1.9])
        mics = rng.uniform([0.1, 0.1, 0.5], [*size[:2] - 0.1, 2.2], (rng.integers(5, 11), 3))
        room.add_source(talker, signal=open_corpus(str(speech)).clips(rng, "test", 1, CLIP)[0])
        room.add_microphone_array(mics.T)
        room.simulate()
        audio = room.mic_array.signals[:, :CLIP]
        audio = audio + 0.1 * audio.std() * rng.standard_normal(audio.shape)
        cases.append((audio, Layout.from_dict({"room": size, "mics": mics}), talker))
    return [
        {"audio": "pyroomacoustics", "nodes": "5-10", **row}
        for row in _score(cases, "default srp-phat tdoa")
    ]


def _scenes(config: str, count: int, speech: Path, *settings: str) -> list[Case]:
    data = load_config(config, [f"data.speech={speech}", *settings]).datamodule()
    scenes = [data.scenes["test"][index] for index in range(count)]
    batches = [data.render("test", [scene], torch.device("cpu"))[0] for scene in scenes]
    return [(b.audio[0].numpy(), b.scenes[0].layout, b.scenes[0].talker) for b in batches]


_sparse_scenes = partial(_scenes, "localize/sparse", 100)


def furnished(speech: Path, _: Path) -> Rows:
    """With all that `Localizer` adds to the network."""
    rows = _score(_scenes("localize/furnished", 300, speech), "default srp-phat tdoa")
    return [{"audio": "`localize/furnished`", "nodes": "5-16", **row} for row in rows]


def mismatches(speech: Path, _: Path) -> Rows:
    rng, many = np.random.default_rng(0), _sparse_scenes(speech, "data.nodes=[6, 12]")

    def slipped(audio: np.ndarray) -> np.ndarray:
        return np.array([np.roll(channel, rng.integers(-800, 801)) for channel in audio])

    faults = {
        "none": many,
        "channels shuffled": [(rng.permutation(audio), *rest) for audio, *rest in many],
        "clocks off by up to 50 ms": [(slipped(audio), *rest) for audio, *rest in many],
        "one misplaced, or two swapped": _sparse_scenes(
            speech, "data.nodes=[6, 12]", "data.misplaced=1"
        ),
        "none, with four microphones": _sparse_scenes(speech, "data.nodes=4"),
        "one of four misplaced, or two swapped": _sparse_scenes(
            speech, "data.nodes=4", "data.misplaced=1"
        ),
    }
    return [{"fault": name, **_score(cases, "default")[0]} for name, cases in faults.items()]


def respeaker_mixtures(_: Path, real: Path) -> Rows:
    """Real double talk with known parts: one talker, and a shifted copy turned round the array.

    The array is a square, so moving each channel along by one turns the whole room by 90°.
    """
    audio, rate = soundfile.read(real / "respeaker" / "one_talker_180.wav", dtype="float32")
    wanted = torch.tensor(resample(audio.T, rate))
    mics = Layout.from_file(real / "respeaker" / "layout.yaml").mics
    rows = []
    for turns in (1, 2, 3):
        other = wanted.roll((turns, wanted.shape[1] // 2), (0, 1))
        zones = {"first": [150, 210], "second": [150 + 90 * turns, 210 + 90 * turns]}
        array = Array.from_layouts(
            [Layout.from_dict({"mics": mics, "zones": zones})], wanted.device
        )
        batch = FenceExample(
            (wanted + other)[None], array, torch.stack([wanted, other, 0 * other])[None]
        )
        row: dict[str, Any] = {"Second talker at": f"{(180 + 90 * turns) % 360}°"}
        for name in ("default", "oracle-binary"):
            with torch.no_grad():
                signals = load_model(name, "fence").network(batch).signals
            row[f"`{name}`"] = float(si_sdr(signals, batch.targets).mean())
        rows.append(row)
    return rows


def respeaker(_: Path, real: Path) -> Rows:
    """Each zone's level against the reference microphone's."""
    folder, rows = real / "respeaker", []
    fence = Fence.load("default", Layout.from_file(folder / "layout.yaml"))
    for file in sorted(folder.glob("*.wav"), key=lambda file: len(file.name)):
        audio, rate = soundfile.read(file)
        zones = fence.separate(audio.T, rate)
        gains = {
            zone: float(10 * np.log10(x.var() / audio[:, 0].var())) for zone, x in zones.items()
        }
        rows.append({"recording": file.stem, **gains})
    return rows

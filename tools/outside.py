"""Checks of the shipped models on audio that our simulator did not make, or that fits no layout."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import pyroomacoustics as pra
import soundfile
import torch
from scipy.signal import fftconvolve
from torchmetrics.functional.audio import scale_invariant_signal_distortion_ratio as si_sdr

from soundfence.acoustics import SAMPLE_RATE, Layout
from soundfence.acoustics.audio import resample
from soundfence.datamodules.corpus import open_corpus
from soundfence.experiments.config import load_config
from soundfence.inference import Fence, Localizer
from soundfence.inference.model_files import load_model
from soundfence.networks.fencing import Array, FenceExample

Rows = list[dict[str, Any]]
CLIP = 2 * SAMPLE_RATE


def _score(cases: list[tuple[np.ndarray, Layout, Any]], models: str = "default srp-phat") -> Rows:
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
            row["inside_radius"], row["radius_m"] = np.mean(errors <= radii), np.median(radii)
            for word in ("order", "synchronized"):
                row[word] = np.mean([word in " ".join(found.warnings) for found in answers])
            row["warned"] = np.mean([bool(found.warnings) for found in answers])
        rows.append(row)
    return rows


def measured_room(speech: Path, real: Path) -> Rows:
    """Ten clips through each source's measured responses."""
    folder, cases = real / "epfl_room_rirs", []
    layout, rng = Layout.from_file(folder / "layout.yaml"), np.random.default_rng(0)
    for row in csv.DictReader((folder / "sources.csv").read_text().splitlines()):
        responses, rate = soundfile.read(folder / row["file"])
        for clip in open_corpus(str(speech)).clips(rng, "test", 10, CLIP):
            audio = fftconvolve(clip[None], resample(responses.T, rate))[:, :CLIP]
            cases.append((audio, layout, [float(row[axis]) for axis in "xy"]))
    return _score(cases)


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
    return _score(cases)


def mismatches(speech: Path, _: Path) -> Rows:
    data = load_config(
        "localize/sparse", [f"data.speech={speech}", "data.nodes=[6, 12]"]
    ).datamodule()
    scenes, rng = [data.scenes["test"][index] for index in range(100)], np.random.default_rng(0)
    heard = [
        data.render("test", [scene], torch.device("cpu"))[0].audio[0].numpy() for scene in scenes
    ]
    faults = {
        "none": lambda audio: audio,
        "channels shuffled": rng.permutation,
        "clocks off by up to 50 ms": lambda audio: np.array(
            [np.roll(x, rng.integers(-800, 801)) for x in audio]
        ),
    }
    rows = []
    for name, fault in faults.items():
        cases = [
            (fault(x), scene.layout, scene.talker) for x, scene in zip(heard, scenes, strict=True)
        ]
        rows.append({"fault": name, **_score(cases, "default")[0]})
    return rows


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

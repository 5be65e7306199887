"""Checks of the search for several talkers, through `Localizer.locate_all` and `track`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import outside
import pyroomacoustics as pra
import soundfile
import torch
from outside import Case, Rows
from scipy.signal import fftconvolve

from soundfence.acoustics import SAMPLE_RATE, Layout
from soundfence.acoustics.audio import resample
from soundfence.datamodules.corpus import open_corpus
from soundfence.experiments.config import load_config
from soundfence.inference import Localizer
from soundfence.inference.model_files import Model
from soundfence.lightning_modules.localization_metrics import matches
from soundfence.networks.peel_off import PeelOff
from soundfence.simulators import ImageMethod, Scene, render
from soundfence.support.tables import read_positions

FURNISHED = (
    "t60_slope=[0.05,0.25] scattering=[0.1,0.5] wall_spread=0.7 air=true directivity=talker "
    "sway=0.05 turning=15 position_error=0.02"
)
CONDITIONS = {
    "one talker": "talkers=1",
    "one talker and a fan as loud": "talkers=1 fans=1 fan_snr_db=0",
    "furnished, swaying talkers who face anywhere": FURNISHED,
    "the same, with nodes on walls, ceiling and tables": f"{FURNISHED} mounted=1 tables=true",
    "4 nodes": "nodes=4",
    "16 nodes": "nodes=16",
    "nodes known to 0.1 m": "position_error=0.1",
    "no room or height given": "unmeasured=1",
}
PROPAGATION = ImageMethod(load_config("localize/crowd").simulator)
SPLIT = "test"
TURN_SECONDS, WINDOW = 3.0, 0.5


def _scenes(speech: Path, count: int, settings: str = "") -> Iterator[Scene]:
    keys = [f"data.{key}" for key in (f"speech={speech}", *settings.split())]
    scenes = load_config("localize/crowd", keys).datamodule().scenes[SPLIT]
    return (scenes[index] for index in range(count))


def _case(scene: Scene) -> Case:
    talks = [source.role == "talker" for source in scene.sources]
    return (
        render([scene], propagation=PROPAGATION).mixture[0].numpy(),
        scene.layout,
        scene.positions[talks],
    )


def _localizers() -> dict[str, Localizer]:
    return {"default": Localizer.load(), "peel-off": Localizer(Model("peel-off", PeelOff()))}


def _tally(localizer: Localizer, case: Case) -> dict[str, Any]:
    audio, layout, talkers = case
    found = localizer.locate_all(audio, SAMPLE_RATE, layout)
    answers, truth = np.array([one.position for one in found]), np.atleast_2d(talkers)[:, :2]
    metres = np.linalg.norm(answers[:, None] - truth, axis=-1)
    pairs = matches(torch.tensor(answers), torch.tensor(truth))
    return {
        "talkers": len(truth),
        "errors": [metres[pair] for pair in pairs],
        "nearest": metres.min(1),
        "radii": np.array([one.radius for one in found]),
    }


def _figures(tallies: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Pooled over all talkers and answers. A radius counts if it holds any talker."""
    errors, nearest, radii = (
        np.concatenate([one[key] for one in tallies]) for key in ("errors", "nearest", "radii")
    )
    figures = {
        "scenes": len(tallies),
        "precision": len(errors) / len(radii),
        "recall": len(errors) / sum(one["talkers"] for one in tallies),
        "count_accuracy": np.mean([len(one["radii"]) == one["talkers"] for one in tallies]),
        "median_m": np.median(errors) if len(errors) else np.nan,
    }
    if np.isnan(radii).all():
        return figures
    honesty = {"inside_radius": nearest <= radii, "far_outside": nearest > radii + 0.2}
    return figures | {k: v.mean() for k, v in honesty.items()} | {"radius_m": np.median(radii)}


def crowd(speech: Path, _: Path) -> Rows:
    cases, rows = [_case(scene) for scene in _scenes(speech, 200)], []
    for name, localizer in _localizers().items():
        tallies = [_tally(localizer, case) for case in cases]
        rows.append({"model": name, "talkers": "2-5", **_figures(tallies)})
        for count in range(2, 6):
            own = [one for one in tallies if one["talkers"] == count]
            rows.append({"model": name, "talkers": count, **_figures(own)})
    return rows


def _compared(cases: list[Case], **labels: Any) -> Rows:
    return [
        {**labels, "model": name, **_figures([_tally(localizer, case) for case in cases])}
        for name, localizer in _localizers().items()
    ]


def conditions(speech: Path, _: Path) -> Rows:
    rows = []
    for name, settings in CONDITIONS.items():
        rows += _compared([_case(s) for s in _scenes(speech, 25, settings)], condition=name)
    return rows + _compared([_case(s) for s in _in_turn(speech)], condition="in turn, for 30 s")


def _in_turn(speech: Path) -> Iterator[Scene]:
    for scene in _scenes(speech, 8, "seconds=30"):
        starts, count = np.arange(0, 30, TURN_SECONDS), len(scene.sources)
        scene.sources = [
            replace(source, active=[(at, at + TURN_SECONDS) for at in starts[place::count]])
            for place, source in enumerate(scene.sources)
        ]
        yield scene


def walking(speech: Path, _: Path) -> Rows:
    """Each window's position, against where the talker is in its middle."""
    rows, localizer = [], Localizer.load()
    for speed in (0.5, 1.0, 1.4):
        errors, radii, names = [], [], []
        for scene in _scenes(speech, 10, f"talkers=1 seconds=6 walking={speed}"):
            track = localizer.track(_case(scene)[0], SAMPLE_RATE, scene.layout, WINDOW)
            heard = [span for span in track if span.position]
            truth = scene.sources[0].path.position([(s.start + s.end) / 2 for s in heard])[:, :2]
            errors += np.linalg.norm([span.position for span in heard] - truth, axis=1).tolist()
            radii += [span.radius for span in heard]
            names.append({talker.name for span in track for talker in span.talkers})
        row = {"speed": speed, "walks": len(names), "windows": len(errors)}
        row |= {"mae_m": np.mean(errors), "median_m": np.median(errors)}
        row |= {"inside_radius": np.mean(np.less_equal(errors, radii))}
        rows.append(row | {"one_track": np.mean([len(own) == 1 for own in names])})
    return rows


def _mirrored_talkers(speech: Path, folder: Path, count: int) -> list[Case]:
    """EPFL's sources are only 16 cm apart, but its microphones are a symmetric 2 × 6 grid.

    So reversing its rows or columns gives the measured responses of a source's mirror image, in
    the room's mirror image. The layout's room is made large enough to hold them all.
    """
    layout, rng = Layout.from_file(folder / "layout.yaml"), np.random.default_rng(count)
    centre, grid = layout.mics.mean(0), np.arange(12).reshape(2, 6)
    assert layout.room is not None
    shift = np.array([0, layout.room[1] - 2 * centre[1], 0])
    layout = replace(layout, mics=layout.mics + shift, room=layout.room + shift)
    sources, samples = read_positions(folder / "sources.csv"), 4 * SAMPLE_RATE
    cases = []
    for _ in range(20):
        audio, talkers = np.zeros((12, samples)), []
        voices = open_corpus(str(speech)).clips(rng, "test", count, outside.LEAD_IN + samples)
        for dry, (x, y) in zip(voices, [(1, 1), (-1, 1), (1, -1), (-1, -1)], strict=False):
            source = sources[rng.integers(len(sources))]
            measured, rate = soundfile.read(folder / source.fields["file"])
            responses = resample(measured.T, rate)[grid[::y, ::x].ravel()]
            audio += fftconvolve(dry[None], responses)[:, outside.LEAD_IN : len(dry)]
            talkers.append(centre + shift + (source.position - centre) * [x, y, 1])
        cases.append((audio, layout, np.array(talkers)))
    return cases


def measured_rooms(speech: Path, real: Path) -> Rows:
    epfl = real / "epfl_room_rirs"
    alone: dict[str, list[Case]] = {"EPFL": []}
    for row in read_positions(epfl / "sources.csv"):
        alone["EPFL"] += outside._through(epfl / row.fields["file"], row.position, speech, 5)
    responses = real / "dechorate" / "rir.wav"
    alone["dEchorate"] = outside._through(responses, outside.DECHORATE_SOURCE, speech, 20)
    rows = []
    for name, cases in alone.items():
        for nodes in (12, 8, 5):
            rows += _compared(outside._some_mics(cases, nodes), audio=name, talkers=1, nodes=nodes)
    for count in (2, 3):
        cases = outside._some_mics(_mirrored_talkers(speech, epfl, count), 8)
        rows += _compared(cases, audio="EPFL, mirrored", talkers=count, nodes=8)
    return rows


def bearings(_: Path, real: Path) -> Rows:
    """File names give the talkers' azimuths. Only the peer is told how many there are."""
    rows, localizer = [], Localizer.load()
    for file in sorted([*real.glob("respeaker/*.wav"), *real.glob("kuleuven_line/*.wav")]):
        audio, rate = soundfile.read(file)
        layout, truth = (
            Layout.from_file(file.with_name("layout.yaml")),
            re.findall(r"\d+", file.stem),
        )
        found = localizer.locate_all(audio.T, rate, layout)
        is_line = found[0].mirror_azimuth is not None
        peer = _norm_music(resample(audio.T, rate), layout, is_line, len(truth))
        rows.append(
            {
                "Array": f"{len(layout.mics)} in a {'line' if is_line else 'square'}",
                "Talkers (°)": ", ".join(truth),
                "`locate_all`": _listed([one.azimuth for one in found]),
                "NormMUSIC, told the count": _listed(peer),
            }
        )
    return rows


def _norm_music(audio: np.ndarray, layout: Layout, is_line: bool, count: int) -> np.ndarray:
    turns = np.radians(np.arange(181 if is_line else 360))
    peer = pra.doa.NormMUSIC(layout.mics[:, :2].T, SAMPLE_RATE, 512, num_src=count, azimuth=turns)
    spectra = pra.transform.stft.analysis(audio.T, 512, 256, pra.hann(512))
    peer.locate_sources(spectra.T, freq_range=[300, 7000])
    return np.degrees(peer.azimuth_recon)


def _listed(azimuths: Any) -> str:
    return ", ".join(f"{azimuth:.0f}" for azimuth in sorted(azimuths))


CHECKS = {
    "localize-crowd": crowd,
    "localize-crowd-conditions": conditions,
    "localize-crowd-walking": walking,
    "localize-crowd-real": measured_rooms,
    "localize-crowd-bearings": bearings,
}

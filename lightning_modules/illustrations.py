"""Pictures and audio of single scenes, and the picture of a fence."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import librosa
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from ..acoustics import SAMPLE_RATE, Zone
from ..acoustics.audio import write_audio
from ..acoustics.stft import stft
from ..inference.pictures import floor_plan, literal, save_figure
from ..networks.meetings import Voices
from .fence_metrics import Fenced
from .meeting_metrics import matching_tracks

FFT_SIZE, HOP = 512, 256
FLOOR_DB = -70


def illustrate_location(batch: Any, found: Any, place: int, stem: Path) -> list[Path]:
    scene = batch.scenes[place]
    heatmap, position = (x[place].cpu().numpy() for x in (found.heatmap, found.position))
    figure = floor_plan(scene.layout, heatmap.T, position, float(found.radius[place]), scene.talker)
    return [save_figure(figure, stem.with_suffix(".png"))]


def _magnitudes(audio: Tensor) -> np.ndarray:
    """[bin, frame]"""
    return stft(audio, FFT_SIZE).abs().T.numpy()


def _show(axes: Axes, title: str, values: np.ndarray, **colours: Any) -> Any:
    mesh = librosa.display.specshow(
        values, sr=SAMPLE_RATE, hop_length=HOP, x_axis="s", y_axis="hz", ax=axes, **colours
    )
    axes.set_title(title, size=10)
    axes.label_outer()
    return mesh


def _spectrograms(zones: Sequence[Zone], mixture: Tensor, wanted: Tensor, made: Tensor) -> Figure:
    figure = Figure(figsize=(12, 0.5 + 2 * len(zones)), layout="constrained")
    heard = _magnitudes(mixture)
    rows = figure.subplots(len(zones), 4, sharex=True, sharey=True, squeeze=False)
    for row, zone, target, output in zip(rows, zones, wanted, made, strict=True):
        kept = _magnitudes(output)
        panels = {"mixture": heard, "true signal": _magnitudes(target), "output": kept}
        for axes, (name, magnitudes) in zip(row, panels.items(), strict=False):
            level = 20 * np.log10(magnitudes / heard.max() + 1e-6)
            title = f"{literal(zone.name)}: {name}"
            decibels = _show(axes, title, level, cmap="magma", vmin=FLOOR_DB, vmax=0)
        mask = kept / (heard + 1e-10)
        gain = _show(row[3], "mask (output / mixture)", mask, cmap="gray", vmin=0, vmax=1)
    figure.colorbar(decibels, ax=rows[:, 2], label="dB")
    figure.colorbar(gain, ax=rows[:, 3])
    return figure


def illustrate_fence(batch: Any, fenced: Fenced, place: int, stem: Path) -> list[Path]:
    zones, mixture = batch.scenes[place].layout.zones, batch.mixture[place, 0].cpu()
    outputs, wanted = fenced.output[place].cpu(), fenced.wanted[place].cpu()
    files = [save_figure(_spectrograms(zones, mixture, wanted, outputs), stem.with_suffix(".png"))]
    clips = {"mixture": mixture} | {
        f"zone-{z.name}": x for z, x in zip(zones, outputs, strict=True)
    }
    return files + _write_clips(clips, stem)


def illustrate_meeting(batch: Any, found: Sequence[Voices], place: int, stem: Path) -> list[Path]:
    truth, voices = batch.talkers[place], found[place]
    order = matching_tracks(voices.tracks, truth.speech).tolist() if len(voices.tracks) else []
    order += [track for track in range(len(voices.tracks)) if track not in order]
    figure = Figure(figsize=(9, 1 + 0.7 * len(truth.turns)), layout="constrained")
    axes = figure.add_subplot(xlabel="Seconds", ylabel="Talker")
    rows = {"true": truth.turns, "found": [voices.turns[n] for n in order] if voices.turns else []}
    for side, (label, people) in enumerate(rows.items()):
        for number, turns in enumerate(people, 1):
            bars = [(start, end - start) for start, end in turns]
            name = label if number == 1 else None
            axes.broken_barh(bars, (number - 0.35 * (1 - side), 0.3), color=f"C{side}", label=name)
    axes.set_yticks(range(1, max(map(len, rows.values())) + 1))
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    clips = {"mixture": batch.mixture[place, 0].cpu()} | {
        f"talker{number}": voices.tracks[track] for number, track in enumerate(order, 1)
    }
    return [save_figure(figure, stem.with_suffix(".png")), *_write_clips(clips, stem)]


def _write_clips(clips: dict[str, Tensor], stem: Path) -> list[Path]:
    files = []
    scale = 0.9 / max(1e-9, *(float(clip.abs().max()) for clip in clips.values()))
    for name, clip in clips.items():
        files.append(stem.with_name(f"{stem.name}-{name}.wav"))
        write_audio(files[-1], clip.numpy() * scale)
    return files


def fence_pattern(zones: Sequence[Zone], azimuths: np.ndarray, gains_db: np.ndarray) -> Figure:
    """gains_db [zone, azimuth]: what each zone's output keeps of a lone talker."""
    figure = Figure(figsize=(5.6, 5.9), layout="constrained")
    axes = figure.add_subplot(projection="polar")
    floor = min(-20, max(-60, 10 * np.floor(gains_db.min() / 10)))
    turn = np.radians(np.append(azimuths, azimuths[0] + 360))
    for place, (zone, gains) in enumerate(zip(zones, gains_db, strict=True)):
        sector = np.radians(np.linspace(zone.start, zone.start + zone.width, 60))
        axes.fill_between(sector, floor, 5, color=f"C{place}", alpha=0.12, lw=0)
        axes.plot(
            turn, np.append(gains, gains[0]).clip(floor), f"C{place}", label=literal(zone.name)
        )
    axes.set(ylim=(floor, 5), yticks=np.arange(floor + 10, 1, 10), rlabel_position=200)
    figure.suptitle("Gain for a lone talker (dB), by direction", size=11)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure

"""Pictures and audio of single scenes, and the picture of a fence."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..acoustics import SAMPLE_RATE, Zone
from ..acoustics.audio import write_audio
from ..acoustics.stft import power_of, stft
from ..inference.pictures import floor_plan, literal, save_figure
from .modules import Fenced


def illustrate_location(batch: Any, found: Any, place: int, stem: Path) -> list[Path]:
    scene = batch.scenes[place]
    heatmap, position = (x[place].cpu().numpy() for x in (found.heatmap, found.position))
    figure = floor_plan(scene.layout, heatmap.T, position, float(found.radius[place]), scene.talker)
    return [save_figure(figure, stem.with_suffix(".png"))]


def illustrate_fence(batch: Any, fenced: Fenced, place: int, stem: Path) -> list[Path]:
    zones, mixture = batch.scenes[place].layout.zones, batch.mixture[place, 0].cpu()
    outputs, wanted = fenced.output[place].cpu(), fenced.wanted[place].cpu()
    figure = Figure(figsize=(12, 0.5 + 2 * len(zones)), layout="constrained")
    heard = power_of(stft(mixture))
    extent = (0, len(mixture) / SAMPLE_RATE, 0, SAMPLE_RATE / 2000)
    rows = figure.subplots(len(zones), 4, sharex=True, sharey=True, squeeze=False)
    for row, zone, output, target in zip(rows, zones, outputs, wanted, strict=True):
        made = power_of(stft(output))
        panels = {"mixture": heard, "true signal": power_of(stft(target)), "output": made}
        for axes, (title, power) in zip(row, panels.items(), strict=False):
            level = 10 * (power / heard.max() + 1e-12).log10().T.numpy()
            decibels = axes.imshow(
                level, "magma", aspect="auto", vmin=-70, vmax=0, origin="lower", extent=extent
            )
            axes.set_title(f"{literal(zone.name)}: {title}", size=10)
        mask = (made / (heard + 1e-20)).sqrt().T.numpy()
        gain = row[3].imshow(
            mask, "gray", aspect="auto", vmin=0, vmax=1, origin="lower", extent=extent
        )
        row[3].set_title("mask (output / mixture)", size=10)
        row[0].set_ylabel("kHz")
    figure.colorbar(decibels, ax=rows[:, 2], label="dB")
    figure.colorbar(gain, ax=rows[:, 3])
    figure.supxlabel("seconds", size=10)
    files = [save_figure(figure, stem.with_suffix(".png"))]
    clips = {"mixture": mixture} | {
        f"zone-{z.name}": x for z, x in zip(zones, outputs, strict=True)
    }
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

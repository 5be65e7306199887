"""Pictures of answers: a floor plan with its heat map, and who was active when."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from ..acoustics import Layout
from ..acoustics.files import replacing

HEAT_DECADES = 6


def save_figure(figure: Figure, path: Path) -> Path:
    with replacing(path) as partial:
        figure.savefig(partial, dpi=120)
    return path


def literal(text: str) -> str:
    """Keeps matplotlib from reading a user's text as a formula."""
    return text.replace("$", r"\$")


def floor_plan(
    layout: Layout,
    heatmap: np.ndarray,
    position: Any,
    radius: float,
    truth: np.ndarray | None = None,
    track: np.ndarray | None = None,
) -> Figure:
    """heatmap [y, x] covers the layout's search box; track is [window, (seconds, x, y)]."""
    low, high = layout.search_box()
    shape = np.clip((high[1] - low[1]) / (high[0] - low[0]), 0.4, 1.4)
    figure = Figure(figsize=(6.4, 4.8 * shape + 1.3), layout="compressed")
    axes = figure.subplots()
    decades = np.log10(np.maximum(heatmap / heatmap.max(), 10.0**-HEAT_DECADES))
    extent = (low[0], high[0], low[1], high[1])
    image = axes.imshow(decades, "Blues", vmin=-HEAT_DECADES, vmax=0, origin="lower", extent=extent)
    figure.colorbar(image, label="log₁₀ probability, relative to the peak")
    x, y, _ = layout.mics.T
    axes.scatter(x, y, 26, "white", edgecolors="0.2", label="microphone")
    for mic, point in enumerate(layout.mics[:, :2]):
        label = literal(layout.label(mic))
        axes.annotate(label, point, (3, 3), textcoords="offset points", size=7, color="0.3")
    if truth is not None:
        axes.scatter(truth[0], truth[1], 170, "gold", marker="*", edgecolors="0.1", label="talker")
    title = f"({position[0]:.2f}, {position[1]:.2f}) m"
    if track is not None and len(track):
        dots = axes.scatter(track[:, 1], track[:, 2], 22, track[:, 0], cmap="autumn", label="track")
        figure.colorbar(dots, label="seconds")
        title = f"{len(track)} windows with sound"
    else:
        axes.scatter(position[0], position[1], 70, "crimson", marker="+", label="estimate")
        if np.isfinite(radius):
            axes.add_patch(Circle(position, radius, fill=False, color="crimson", linestyle="--"))
            title += f", 90 % within {radius:.2f} m"
    if truth is not None:
        title += f"; error {np.linalg.norm(truth[:2] - position):.2f} m"
    axes.set(xlabel="x (m)", ylabel="y (m)", xlim=extent[:2], ylim=extent[2:])
    axes.set_title(title, size=11)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def activity(levels: dict[str, np.ndarray], seconds: float) -> Figure:
    """Each zone's power over time, in even steps."""
    figure = Figure(figsize=(8, 0.9 + len(levels)), layout="constrained")
    rows = figure.subplots(len(levels), sharex=True, squeeze=False)[:, 0]
    loudest = max(1e-30, *(power.max(initial=0) for power in levels.values()))
    for place, (axes, (zone, power)) in enumerate(zip(rows, levels.items(), strict=True)):
        level = 10 * np.log10(np.maximum(power / loudest, 1e-4))
        axes.fill_between(np.linspace(0, seconds, len(level)), level, -40, color=f"C{place}", lw=0)
        axes.set(ylim=(-40, 2), xlim=(0, seconds), ylabel="dB")
        axes.set_title(literal(zone), loc="left", size=10)
    rows[-1].set_xlabel("seconds")
    return figure

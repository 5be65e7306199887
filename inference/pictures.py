"""Pictures of answers: a floor plan with its heat map, and who was active when."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from ..acoustics import Layout
from ..acoustics.nodes import compact_arrays
from ..processing.bearing import is_compact
from ..support.files import replacing
from .answers import Extent, Found, Talker, Window, extent_of

HEAT_DECADES = 6
# The heat map is blue, so no talker is.
TALKER_COLOURS = ("crimson", "darkorange", "green", "darkviolet", "sienna", "hotpink", "olive", "k")
MOST_SHOWN = 16  # talkers


def save_figure(figure: Figure, path: Path) -> Path:
    with replacing(path) as partial:
        figure.savefig(partial, dpi=120)
    return path


def literal(text: str) -> str:
    """Keeps matplotlib from reading a user's text as a formula."""
    return text.replace("$", r"\$")


def _floor_plan(
    layout: Layout, heatmap: np.ndarray, extent: Extent, below: float = 0.0
) -> tuple[Figure, Axes]:
    """The heat map, [y, x] over `extent`, with the microphones and the walls.

    The figure's second axes, if it is to have any, are so many inches `below`.
    """
    left, right, bottom, top = extent
    inches = 4.8 * np.clip((top - bottom) / (right - left), 0.4, 1.4)
    heights = [inches, below] if below else [inches]
    figure = Figure(figsize=(6.4, sum(heights) + 0.7 + 0.6 * len(heights)), layout="compressed")
    axes = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[0, 0]
    decades = np.log10(np.maximum(heatmap / heatmap.max(), 10.0**-HEAT_DECADES))
    image = axes.imshow(decades, "Blues", vmin=-HEAT_DECADES, vmax=0, origin="lower", extent=extent)
    figure.colorbar(image, ax=axes, label="log₁₀ probability, relative to the peak")
    x, y, _ = layout.mics.T
    axes.scatter(x, y, 26, "white", edgecolors="0.2", label="microphone", zorder=3)
    for label, point in [] if is_compact(layout) else _node_labels(layout):
        axes.annotate(literal(label), point, (3, 3), textcoords="offset points", size=7, c="0.3")
    if layout.room is not None and extent != extent_of(layout):
        axes.add_patch(Rectangle((0, 0), *layout.room[:2], fill=False, color="0.2", label="room"))
    axes.set(xlabel="x (m)", ylabel="y (m)", xlim=extent[:2], ylim=extent[2:])
    return figure, axes


def _node_labels(layout: Layout) -> list[tuple[str, tuple[float, float]]]:
    """A small array has its recorder's name, since its microphones' own would overlap."""
    arrays, labels = compact_arrays(layout), []
    named = {name: mics for name, mics in layout.recorder_mics().items() if tuple(mics) in arrays}
    alone = np.setdiff1d(range(len(layout.mics)), [mic for array in arrays for mic in array])
    for label, mics in [*named.items(), *((layout.label(mic), [mic]) for mic in alone)]:
        x, y, _ = layout.mics[mics].max(0)
        labels.append((label, (x, y)))
    return labels


def _titled(figure: Figure, axes: Axes, title: str) -> Figure:
    axes.set_title(title, size=11)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def _mark_position(axes: Axes, position: Any, radius: float) -> str:
    axes.scatter(position[0], position[1], 70, "crimson", marker="+", label="estimate")
    title = f"({position[0]:.2f}, {position[1]:.2f}) m"
    if np.isfinite(radius):
        axes.add_patch(Circle(position, radius, fill=False, color="crimson", linestyle="--"))
        title += f", 90 % within {radius:.2f} m"
    return title


def _ray(origin: Any, azimuth: float, extent: Extent) -> np.ndarray:
    """[end, axis]: from the origin to beyond the picture's edge."""
    turn, length = math.radians(azimuth), math.dist(extent[::2], extent[1::2])
    return origin + np.outer([0, length], [math.cos(turn), math.sin(turn)])


def _mark_direction(axes: Axes, found: Found) -> str:
    ray = _ray(found.origin, found.azimuth, found.extent)
    axes.plot(*ray.T, color="crimson", label="direction")
    title = f"{found.azimuth:.0f}°"
    if found.mirror_azimuth is not None:
        ray = _ray(found.origin, found.mirror_azimuth, found.extent)
        axes.plot(*ray.T, color="crimson", linestyle=":", label="its mirror image")
        title += f" or {found.mirror_azimuth:.0f}°"
    if np.isfinite(found.azimuth_error):
        title += f", 90 % within {found.azimuth_error:.0f}°"
    return title + "; distance unknown"


def _mark_track(axes: Axes, extent: Extent, heard: Sequence[Window]) -> str:
    """A dot for each position, and a ray for each direction alone, coloured by time."""
    colours = ScalarMappable(Normalize(heard[0].start, heard[-1].end), "autumn")
    if placed := [span for span in heard if span.position]:
        x, y = np.array([span.position for span in placed]).T
        axes.scatter(x, y, 22, colours.to_rgba(np.array([s.start for s in placed])), label="track")
    if aimed := [span for span in heard if not span.position]:
        rays = [_ray(span.origin, span.azimuth or 0.0, extent) for span in aimed]
        shades = colours.to_rgba(np.array([span.start for span in aimed]))
        axes.add_collection(LineCollection(rays, colors=shades, lw=1, label="directions"))
    axes.figure.colorbar(colours, ax=axes, label="seconds")
    return f"{len(heard)} windows with sound"


def _colour(place: int) -> str:
    return TALKER_COLOURS[place % len(TALKER_COLOURS)]


def _mark_talkers(
    axes: Axes, found: Found, talkers: Sequence[Talker], track: Sequence[Window]
) -> None:
    """Each in a colour, with the places that they were heard at."""
    for place, talker in enumerate(talkers):
        colour = _colour(place)
        if not talker.position:
            axes.plot(
                *_ray(found.origin, talker.azimuth, found.extent).T, c=colour, label=talker.name
            )
            if talker.mirror_azimuth is not None:
                ray = _ray(found.origin, talker.mirror_azimuth, found.extent)
                axes.plot(*ray.T, c=colour, linestyle=":")
            continue
        x, y = talker.position
        axes.scatter(x, y, 80, colour, marker="P", edgecolors="w", label=talker.name, zorder=4)
        own = [one.position for span in track for one in span.talkers if one.name == talker.name]
        if path := [position for position in own if position]:
            axes.plot(*np.transpose(path), ".-", color=colour, lw=0.6, markersize=5)
        elif np.isfinite(talker.radius):
            axes.add_patch(
                Circle(talker.position, talker.radius, fill=False, color=colour, ls="--")
            )


def _timeline(axes: Axes, talkers: Sequence[Talker], track: Sequence[Window]) -> None:
    for place, talker in enumerate(talkers):
        own = [span for span in track if any(one.name == talker.name for one in span.talkers)]
        bars = [(span.start, span.end - span.start) for span in own]
        axes.broken_barh(bars, (place - 0.35, 0.7), color=_colour(place))
    axes.set_yticks(range(len(talkers)), [talker.name for talker in talkers])
    axes.set(
        xlim=(track[0].start, track[-1].end), ylim=(len(talkers) - 0.4, -0.6), xlabel="seconds"
    )


def answer_plan(
    layout: Layout, found: Found, talkers: Sequence[Talker], track: Sequence[Window]
) -> Figure:
    """With a track, a timeline of who was heard when lies below the plan."""
    shown = talkers[:MOST_SHOWN]
    below = 0.2 + 0.22 * len(shown) if track else 0.0
    figure, axes = _floor_plan(layout, found.heatmap, found.extent, below)
    if track:
        _timeline(figure.axes[1], shown, track)
    if len(talkers) > 1:
        _mark_talkers(axes, found, shown, track)
        title = f"{len(talkers)} talkers" + f", {len(shown)} of them shown" * (shown != talkers)
    elif track:
        title = _mark_track(
            axes, found.extent, [span for span in track if span.azimuth is not None]
        )
    elif found.position:
        title = _mark_position(axes, found.position, found.radius)
    else:
        title = _mark_direction(axes, found)
    return _titled(figure, axes, title)


def floor_plan(
    layout: Layout, heatmap: np.ndarray, position: Any, radius: float, truth: np.ndarray
) -> Figure:
    """An estimate beside the truth. heatmap [y, x] covers the layout's search box."""
    figure, axes = _floor_plan(layout, heatmap, extent_of(layout))
    axes.scatter(truth[0], truth[1], 170, "gold", marker="*", edgecolors="0.1", label="talker")
    title = _mark_position(axes, position, radius)
    return _titled(figure, axes, f"{title}; error {np.linalg.norm(truth[:2] - position):.2f} m")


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

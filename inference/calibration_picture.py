"""A floor plan of the microphones before and after calibrating."""

from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, Rectangle

from ..acoustics import Layout
from ..processing.survey import Survey
from .calibration import BOUND_DEVIATIONS
from .pictures import literal


def positions_plan(before: Layout, after: Layout, found: Survey | None) -> Figure:
    figure = Figure(figsize=(6.4, 6), layout="compressed")
    axes = figure.subplots()
    if before.room is not None:
        axes.add_patch(Rectangle((0, 0), *before.room[:2], fill=False, color="0.2"))
    stated = {before.label(mic): point for mic, point in enumerate(before.mics[:, :2])}
    axes.scatter(
        before.mics[:, 0],
        before.mics[:, 1],
        30,
        "white",
        edgecolors="0.4",
        label="as stated",
        zorder=2,
    )
    for mic, point in enumerate(after.mics[:, :2]):
        label = after.label(mic)
        axes.annotate(literal(label), point, (5, 5), textcoords="offset points", size=8)
        if found:
            axes.plot(*zip(stated[label], point, strict=True), color="0.4", lw=1, zorder=1)
            width, height = 2 * BOUND_DEVIATIONS * found.mic_errors[mic, :2]
            axes.add_patch(Ellipse(point, width, height, color="crimson", alpha=0.15, lw=0))
    title = "The sound did not tell the positions"
    if found:
        axes.scatter(
            after.mics[:, 0],
            after.mics[:, 1],
            30,
            "crimson",
            label="as heard, with its error",
            zorder=3,
        )
        axes.scatter(
            found.places[:, 0], found.places[:, 1], 14, "C0", marker="x", lw=1, label="spoken from"
        )
        was, now = (
            before.position_error[:2].max(),
            BOUND_DEVIATIONS * found.mic_errors[:, :2].mean(),
        )
        title = f"Microphones, stated to ±{was:.2f} m and heard to ±{now:.2f} m"
    axes.set(xlabel="x (m)", ylabel="y (m)", aspect="equal")
    axes.set_title(title, size=11)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure

"""The dashboard's charts, as Plotly figures in plain data."""

import html
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..printing import METRICS, heading

Chart = dict[str, Any]
# Okabe and Ito's colours, which people with any colour vision can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7A5195", "#8C6D31")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "triangle-down", "x")
LOG_TICKS = [step * 10.0**power for power in range(-6, 4) for step in (1, 2, 5)]
MAP_CELLS = 5


def _text(value: object) -> str:
    """Plotly reads tags in any label."""
    return html.escape(str(value), quote=False)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _scale(metric: str) -> float:
    """Shares are shown in per cent. A user's own metric is shown as it is."""
    return METRICS[metric][1] if metric in METRICS else 1


def _axis(title: str, log: bool = False, **extra: Any) -> dict[str, Any]:
    axis = {
        "title": {"text": _text(title), "standoff": 8},
        "showline": True,
        "linecolor": "#333",
        "ticks": "outside",
        "gridcolor": "#ececec",
        "zeroline": False,
        "automargin": True,
    }
    return (
        axis | ({"type": "log", "tickvals": LOG_TICKS, "tickformat": "~g"} if log else {}) | extra
    )


def _chart(title: str, traces: list[Any], x: dict[str, Any], y: dict[str, Any]) -> Chart:
    layout = {
        "title": {"text": _text(title), "font": {"size": 15}, "x": 0.5},
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 13, "color": "#222"},
        "margin": {"l": 60, "r": 15, "t": 42, "b": 50},
        "legend": {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom", "x": 0},
        "showlegend": any("name" in trace for trace in traces),
        "xaxis": x,
        "yaxis": y,
    }
    return {"data": traces, "layout": layout}


def _series(place: int, name: str, x: Sequence[Any], y: Sequence[Any], mode: str) -> dict[str, Any]:
    colour = COLOURS[place % len(COLOURS)]
    return {
        "name": _text(name),
        "x": [value if _is_number(value) else _text(value) for value in x],
        "y": list(y),
        "mode": mode,
        "line": {"color": colour, "width": 2},
        "marker": {"color": colour, "size": 7, "symbol": SYMBOLS[place % len(SYMBOLS)]},
    }


def _wide(values: Sequence[Any]) -> bool:
    """Whether they need a logarithmic axis."""
    known = [value for value in values if value is not None]
    return bool(known) and all(map(_is_number, known)) and 0 < 8 * min(known) < max(known)


def metric_lines(
    title: str,
    metric: str,
    axis: str,
    lines: Mapping[str, Sequence[tuple[Any, Mapping[str, Any]]]],
    published: Mapping[int, float] | None = None,
) -> Chart:
    """Each line is a list of (setting, summary). The bars are 95 % intervals."""
    scale, traces = _scale(metric), []
    for place, (name, points) in enumerate(lines.items()):
        y, bars = (
            [row[k] and row[k] * scale for _, row in points] for k in (metric, f"{metric}_ci")
        )
        trace = _series(place, name, [x for x, _ in points], y, "lines+markers")
        traces.append(trace | {"error_y": {"array": bars, "thickness": 1.2, "width": 3}})
    xs = [x for trace in traces for x in trace["x"]] + list(published or ())[::5]
    ticks = {"tickvals": sorted(set(xs))} if all(map(_is_number, xs)) and len(set(xs)) < 13 else {}
    if published:
        trace = _series(0, "E2ESL, published", list(published), list(published.values()), "lines")
        traces.append(trace | {"line": {"color": "#222", "width": 2, "dash": "dot"}})
    log = metric == "mae_m" and _wide([y for trace in traces for y in trace["y"]])
    return _chart(title, traces, _axis(axis) | ticks, _axis(heading(metric), log))


def distributions(title: str, key: str, values: Mapping[str, np.ndarray]) -> Chart:
    shares, traces = np.linspace(0, 1, 201), []
    for place, (name, sample) in enumerate(values.items()):
        if (known := sample[np.isfinite(sample)]).size:
            x = np.quantile(known, shares).round(4).tolist()
            traces.append(_series(place, name, x, (100 * shares).round(1).tolist(), "lines"))
    x_axis = _axis("Error (m)", log=True) if key == "error_m" else _axis(heading(key))
    return _chart(title, traces, x_axis, _axis("At or below (%)", range=[0, 101]))


def error_maps(scenes: Mapping[str, Mapping[str, np.ndarray]]) -> list[Chart]:
    """Mean error by the talker's place in the room. Each model has its own scale."""
    charts = []
    for name, columns in scenes.items():
        place = (columns["along"], columns["across"])
        sums, counts = (
            np.histogram2d(*place, MAP_CELLS, [(0, 1), (0, 1)], weights=weights)[0]
            for weights in (np.nan_to_num(columns["error_m"]), None)
        )
        means = [
            [s / n if n else None for s, n in zip(*rows, strict=True)]
            for rows in zip(sums, counts, strict=True)
        ]
        centres = [(cell + 0.5) / MAP_CELLS for cell in range(MAP_CELLS)]
        trace = {
            "type": "heatmap",
            "x": centres,
            "y": centres,
            "z": means,
            "zmin": 0,
            "zmax": (sums / np.maximum(counts, 1)).max(),
            "colorscale": "Viridis",
            "texttemplate": "%{z:.2f}",
            "colorbar": {"title": {"text": "MAE (m)"}, "thickness": 12},
        }
        axes = (_axis(f"Talker's {side} / room's side", showgrid=False) for side in "xy")
        charts.append(_chart(name, [trace], *axes))
    return charts


def curves(key: str, histories: Mapping[str, Sequence[Mapping[str, Any]]]) -> list[Chart]:
    """One chart, or none if no run logged `key`."""
    traces = []
    split, _, metric = key.partition("/")
    for place, (name, history) in enumerate(histories.items()):
        rows = [row for row in history if row.get(key) is not None]
        if not rows:
            continue
        parts = np.array_split(
            np.array([(row["step"], row[key]) for row in rows]), min(len(rows), 150)
        )
        x, y = np.array([part.mean(0) for part in parts]).T
        y = y * _scale(metric)
        mode = "lines" if len(x) > 20 else "lines+markers"
        traces.append(_series(place, name, x.tolist(), y.tolist(), mode))
    title = "Training loss" if split == "train" else "Validation"
    chart = _chart(title, traces, _axis("Step"), _axis(heading(metric)))
    chart["layout"]["showlegend"] = len(traces) <= len(COLOURS)
    return [chart] if traces else []


def parameter_against_score(key: str, metric: str, trials: Sequence[Mapping[str, Any]]) -> Chart:
    name, traces = metric.removeprefix("valid/"), []
    for place, state in enumerate(("finished", "stopped early")):
        rows = [t for t in trials if t["state"] == state and math.isfinite(t[metric] or math.nan)]
        scores = [row[metric] * _scale(name) for row in rows]
        trace = _series(place, state, [row.get(key) for row in rows], scores, "markers")
        traces += [trace | {"text": [_text(row["trial"]) for row in rows]}] if rows else []
    x_axis = _axis(key, _wide([trial.get(key) for trial in trials]))
    return _chart(f"Score by {key}", traces, x_axis, _axis(f"Validation {heading(name)}"))

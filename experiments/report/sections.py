"""What the dashboard shows of an ablation, a sweep, and single runs."""

import base64
import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from ...lightning_modules.tracking import flatten
from ...support.files import columns_of, csv_text, read_yaml
from ..config.tasks import TASKS
from ..papers.published import E2ESL_ROOMS, POSTER, e2esl_curve
from ..printing import METRICS, added_figures, cell, heading
from ..training.ablate import series_of, table_row
from ..training.runs import Run
from . import charts
from .charts import Chart

NOT_LIKE_FOR_LIKE = "published; not like for like"
Columns = Mapping[str, np.ndarray]


@dataclass
class Table:
    headings: list[str]
    cells: list[list[str]]
    numeric: list[bool]
    download: str


@dataclass
class Panel:
    title: str
    note: str = ""
    charts: list[Chart] = field(default_factory=list)
    table: Table | None = None
    audio: dict[str, dict[str, str]] = field(default_factory=dict)


@dataclass
class Section:
    kind: str
    name: str
    panels: list[Panel]


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _table(rows: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> Table:
    """Shows `keys`; the download has every column, unrounded."""
    keys = [key for key in keys if any(row.get(key) not in (None, "") for row in rows)]

    def shown(row: Mapping[str, Any], key: str) -> str:
        interval = row.get(f"{key}_ci")
        return cell(key, row.get(key)) + (
            f" ± {cell(key, interval)}" if interval is not None else ""
        )

    return Table(
        [heading(key) for key in keys],
        [[shown(row, key) for key in keys] for row in rows],
        [all(not isinstance(row.get(key), str) for row in rows) for key in keys],
        _data_uri("text/csv;charset=utf-8", csv_text(rows).encode()),
    )


def _scenes(run: Run) -> Columns:
    path = run.folder / "scenes.csv"
    if not path.exists():
        return {}
    names, *rows = csv.reader(path.read_text().splitlines())
    values = np.array([[float(value or "nan") for value in row] for row in rows])
    return dict(zip(names, values.T, strict=True))


def _flac(path: Path) -> str:
    buffer = io.BytesIO()
    soundfile.write(buffer, *soundfile.read(path), format="FLAC")
    return _data_uri("audio/flac", buffer.getvalue())


def _clips(run: Run, prefix: str) -> dict[str, str]:
    files = sorted((run.folder / "media").glob(f"{prefix}-*.wav"))
    return {
        file.stem.removeprefix(f"{prefix}-").replace("zone-", "zone ", 1): _flac(file)
        for file in files
    }


def _results_panel(rows: list[dict[str, Any]], labels: list[str], note: str) -> Panel:
    """With the published rows that share a figure with ours."""
    columns = columns_of(rows)
    published = [
        {"model": f"{name} ({NOT_LIKE_FOR_LIKE})", **row}
        for name, row in POSTER.items()
        if row.keys() & columns
    ]
    keys = [*labels, "scenes", *METRICS, *added_figures(columns), "pesq_nb_unscored", "told"]
    table = _table(rows + published, keys)
    return Panel("Results", f"± is half the 95 % interval. {note}", table=table)


def _error_panels(scenes: Mapping[str, Columns], note: str = "") -> list[Panel]:
    """Each chart is drawn if the scenes have its column."""

    def having(key: str) -> dict[str, Columns]:
        return {name: columns for name, columns in scenes.items() if key in columns}

    def spread(title: str, key: str) -> list[Chart]:
        values = {name: columns[key] for name, columns in having(key).items()}
        return [charts.distributions(title, key, values)] if values else []

    errors = spread("Distribution of errors", "error_m") + charts.error_maps(having("across"))
    scores = [
        chart
        for key in ("si_sdr_db", "pesq_nb", "sdr_db", "der")
        for chart in spread(heading(key), key)
    ]
    return [
        Panel("Errors, and where in the room they fall", note, errors),
        Panel("How the clips score", note, scores),
    ]


def _curve_panel(runs: Mapping[str, Run]) -> Panel:
    histories = {name: run.history() for name, run in runs.items()}
    logged = columns_of([row for history in histories.values() for row in history])
    overall = [key.removeprefix("valid/") for key in logged if re.fullmatch("valid/[^/]+", key)]
    headlines = [name for task in TASKS.values() for name in task.headline]
    keys = ["train/loss", *(f"valid/{name}" for name in (*headlines, *added_figures(overall)))]
    return Panel(
        "Training curves", charts=[chart for key in keys for chart in charts.curves(key, histories)]
    )


def _inner_runs(folder: Path) -> dict[str, Run]:
    return {file.parent.name: Run.open(file.parent) for file in sorted(folder.glob("*/run.json"))}


def ablation_section(name: str, run: Run) -> Section:
    metrics = run.metrics()
    if not metrics:
        return Section("Ablation", name, [Panel("Results", "It has no results yet.")])
    task, results, varied = metrics["task"], metrics["rows"], metrics["varied"]
    axis, lines = series_of(results, varied)
    data = read_yaml(run.config_file)["data"]
    as_in_paper = (
        axis == "nodes" and data.get("in_cells") and data["cells"] == 15 and not data["clock_ms"]
    )
    as_in_paper = (
        as_in_paper and set(results[0]["rooms"]) <= set(E2ESL_ROOMS) and results[0]["rooms"]
    )

    def chart(title: str, metric: str, room: str = "all") -> Chart:
        def summary(row: dict[str, Any]) -> dict[str, Any]:
            return (
                row
                if room == "all"
                else row["rooms"].get(room, {metric: None, f"{metric}_ci": None})
            )

        points = {
            label: [(results[place][axis], summary(results[place])) for place in places]
            for label, places in lines.items()
        }
        curve = e2esl_curve(room) if as_in_paper and metric == "mae_m" else None
        return charts.metric_lines(title, metric, axis.replace("nodes", "Nodes"), points, curve)

    note = (
        f"{results[0]['scenes']} test scenes, {metrics['speech']} speech. Bars are 95 % intervals."
    )
    if as_in_paper:
        note += " The published curve is on TIMIT, snapped to cells, with the room's size unknown."
    charted = [*TASKS[task].headline, *added_figures(results[0])]
    panels = [Panel(f"By {axis}", note, [chart(heading(key), key) for key in charted])]
    for metric in charted if results[0].get("rooms") else ():
        rooms = [
            chart(f"{room.replace('x', ' × ')} m", metric, room) for room in results[0]["rooms"]
        ]
        panels.append(Panel(f"{heading(metric)} in each room", charts=rooms))
    panels.insert(
        1,
        _results_panel([table_row(row) for row in results], ["model", "nodes", *varied], ""),
    )

    columns = _scenes(run)
    last = {label: places[-1] for label, places in lines.items()}
    scenes = {
        label: {k: v[columns["row"] == row] for k, v in columns.items()}
        for label, row in last.items()
    }
    panels += _error_panels(scenes, f"At {axis} = {results[-1][axis]}.")
    models = list(dict.fromkeys(row["model"] for row in results))
    stems = (
        [f"test-model{place + 1}-scene0" for place in range(len(models))]
        if models[1:]
        else ["test-scene0"]
    )
    audio = {model: _clips(run, stem) for model, stem in zip(models, stems, strict=True)}
    panels.append(Panel("Listen", audio={model: clips for model, clips in audio.items() if clips}))
    return Section(
        "Ablation", name, _filled([*panels, _curve_panel(_inner_runs(run.folder / "models"))])
    )


def sweep_section(name: str, run: Run) -> Section:
    metrics, panels = run.metrics(), []
    if trials := metrics.get("trials"):
        keys = [
            "rank",
            "trial",
            "state",
            "step",
            metrics["metric"],
            *metrics["parameters"],
            "error",
        ]
        scatters = [
            charts.parameter_against_score(key, metrics["metric"], trials)
            for key in metrics["parameters"]
        ]
        panels = [
            Panel("Settings against score", charts=scatters),
            Panel("Trials", table=_table(trials, keys)),
        ]
    return Section(
        "Sweep", name, _filled([*panels, _curve_panel(_inner_runs(run.folder / "trials"))])
    )


def runs_section(runs: Mapping[str, Run]) -> Section:
    panels = []
    for task in TASKS:
        rows, scenes = [], {}
        for name, run in runs.items():
            if (metrics := run.metrics()).get("task") == task and (
                run.folder / "scenes.csv"
            ).exists():
                split = "test" if "test" in metrics else "valid"
                labels = {
                    "run": name,
                    "model": metrics["model"],
                    "split": split,
                    "told": metrics.get("told"),
                }
                budget = {
                    "parameters": metrics["parameters"],
                    "steps": metrics["training"].get("steps"),
                }
                rows.append(
                    labels | budget | {k: v for k, v in metrics[split].items() if k != "rooms"}
                )
                scenes[name] = _scenes(run)
        if rows:
            note = "Runs share their scenes only if their data settings and seeds agree."
            panels.append(
                _results_panel(rows, ["run", "model", "split", "parameters", "steps"], note)
            )
            panels += _error_panels(scenes)
    audio = {
        name: _clips(run, "test-scene0") or _clips(run, "valid-scene0")
        for name, run in runs.items()
    }
    panels += [
        Panel("Listen", audio={name: clips for name, clips in audio.items() if clips}),
        _curve_panel(runs),
    ]
    return Section("Runs", "", _filled([*panels, _differences(runs)]))


def _differences(runs: Mapping[str, Run]) -> Panel:
    configs = {name: flatten(read_yaml(run.config_file), joint=".") for name, run in runs.items()}
    rows = []
    for key in columns_of(configs.values()):
        values = {
            f"run {name}": str(config[key]) for name, config in configs.items() if key in config
        }
        if len(set(values.values())) > 1:
            rows.append({"key": key, **values})
    columns = ["key", *(f"run {name}" for name in runs)]
    return Panel("Where the configs differ", table=_table(rows, columns) if rows else None)


def _filled(panels: list[Panel]) -> list[Panel]:
    return [panel for panel in panels if panel.charts or panel.table or panel.audio]

"""A sweep's trials on disk. `trials/NAME/` is a run folder, and `NAME.json` says how it ended."""

import math
from pathlib import Path
from typing import Any

from ...support.files import natural_key, read_yaml, write_csv, write_json, write_yaml
from ..training.runs import Run, read_json
from .spec import Spec

STUDY_LEASE = ".study.lease"


def trial_folder(sweep: Path, name: str) -> Path:
    return sweep / "trials" / name


def record(folder: Path, values: dict[str, Any], state: str, error: str = "") -> None:
    """`state` is running, finished, stopped early, interrupted or failed."""
    write_json(
        folder.parent / f"{folder.name}.json", {"state": state, "error": error, "values": values}
    )


def records(sweep: Path) -> list[Path]:
    return sorted((sweep / "trials").glob("[!.]*.json"), key=natural_key)


def scores(folder: Path, metric: str) -> list[tuple[int, float]]:
    """(step, value) for each validation so far."""
    history = Run(folder, "train", "").history()
    return [
        (row["step"], math.nan if row[metric] is None else row[metric])
        for row in history
        if metric in row
    ]


def rank_trials(run: Run, spec: Spec) -> list[dict[str, Any]]:
    """Finished trials first, best first. Writes the table, and the best trial's config."""
    rows = []
    for file in records(run.folder):
        trial = read_json(file)
        step, value = [(None, math.nan), *scores(file.with_suffix(""), spec.metric)][-1]
        if trial["state"] == "finished" and not math.isfinite(value):
            trial |= {"state": "failed", "error": f"{spec.metric} is not a number."}
        about = {"trial": file.stem, "state": trial["state"], "step": step, spec.metric: value}
        rows.append({"rank": None, **about, **trial["values"], "error": trial["error"]})

    def order(row: dict[str, Any]) -> tuple[bool, bool, float]:
        value = -row[spec.metric] if spec.maximize else row[spec.metric]
        return (
            row["state"] != "finished",
            row["state"] == "failed",
            value if math.isfinite(value) else math.inf,
        )

    rows.sort(key=order)
    for rank, row in enumerate(row for row in rows if row["state"] == "finished"):
        row["rank"] = rank + 1
    write_csv(run.folder / "trials.csv", rows)
    about = {"metric": spec.metric, "maximize": spec.maximize, "parameters": list(spec.parameters)}
    write_json(run.metrics_file, {**about, "trials": rows})
    if rows and rows[0]["rank"]:
        best = read_yaml(trial_folder(run.folder, rows[0]["trial"]) / "config.yaml")
        write_yaml(
            run.folder / "best.yaml",
            best | {"test": True, "wandb": best["wandb"] | {"group": None}},
        )
    return rows

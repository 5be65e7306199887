"""`soundfence ablate`: several models over node counts and other settings, on the same scenes."""

import dataclasses
import itertools
import math
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import wandb

from ..acoustics.errors import InputError, require
from ..acoustics.files import columns_of, parse_yaml, write_csv, write_json
from ..datamodules.settings import ends
from ..inference.model_files import Model
from ..lightning_modules.tracking import Tracker, tracking
from ..networks import NETWORKS
from .config import Config, as_overrides, load_config
from .evaluate import Test, about, model_for, split_overrides
from .processes import child_environment, soundfence_command
from .runs import Run

MAX_SETTINGS = 1000


def parse_vary(items: Sequence[str]) -> dict[str, list[Any]]:
    varied = {}
    for item in items:
        key, _, text = item.partition("=")
        require(key and text, f"--vary takes KEY=V1,V2, not '{item}'.")
        varied[key] = parse_yaml(f"[{text}]", f"--vary {key}")
    return varied


@dataclasses.dataclass
class Ablation:
    config_name: str
    models: Sequence[str]
    overrides: Sequence[str]
    subsets: list[int]  # node counts that are cut from the same scenes
    train: bool

    def trains(self, name: str) -> bool:
        return self.train and name in NETWORKS and NETWORKS[name].learns()

    def test_config(self, setting: dict[str, Any]) -> Config:
        overrides, _ = split_overrides([*self.overrides, *as_overrides(setting)])
        for count in self.subsets[:1]:
            load_config(self.config_name, [*overrides, f"data.nodes={count}"])
        most = [f"data.nodes={count}" for count in self.subsets[-1:]]
        # Several devices apply to the training runs, which are processes of their own.
        single = ["trainer.devices=1", "trainer.num_nodes=1"]
        return load_config(self.config_name, [*overrides, *most, *single])

    def training_overrides(self, name: str, setting: dict[str, Any]) -> list[str]:
        return [*self.overrides, *as_overrides(setting), f"model.name={name}", "test=false"]

    def ready_models(self, config: Config, setting: dict[str, Any]) -> dict[str, Model]:
        """Those that need no training here. Each takes the model.* settings that it has."""
        _, changes = split_overrides([*self.overrides, *as_overrides(setting)])
        models, used = {}, set()
        for name in self.models:
            if self.trains(name):
                load_config(self.config_name, self.training_overrides(name, setting))
                used |= set(changes)
                continue
            options = vars(model_for(config, name, {}).network.options)
            models[name] = model_for(
                config, name, {k: v for k, v in changes.items() if k in options}
            )
            used |= set(options)
        for key in changes.keys() - used:
            raise InputError(f"None of the models has the option model.{key}.")
        return models

    def results(
        self, setting: dict[str, Any], place: int, run: Run, tracker: Tracker
    ) -> Iterator[Any]:
        """For each model and node count: its labels, its summary and its scenes."""
        config = self.test_config(setting)
        models = self.ready_models(config, setting)
        for name in filter(self.trains, self.models):
            folder = run.folder / "models" / f"{name}-{place + 1}"
            overrides = [*self.training_overrides(name, setting), f"wandb.group={run.folder.name}"]
            command = soundfence_command("train", self.config_name, *overrides, "--out", folder)
            failed = subprocess.run(command, env=child_environment(), stdout=2).returncode
            require(not failed, f"Training {name} failed; see {folder}.")
            models[name] = model_for(config, str(folder), {})
        test = Test(config, {name: models[name] for name in self.models}, self.subsets or [None])
        test.scoring.tracker = tracker if place == 0 else Tracker()
        scoring = test.run()
        shown = {key: value for key, value in setting.items() if key != "data.nodes"}
        for (name, count), summary in scoring.summaries["test"].items():
            rows = scoring.rows["test"][name, count]
            low, high = ends(count or getattr(config.data, "mic_counts", config.data.nodes))
            if config.task == "localize":
                low, high = (int(pick(row["nodes"] for row in rows)) for pick in (min, max))
            labels = {"model": name, "nodes": low if low == high else f"{low}-{high}", **shown}
            yield labels, summary | {"about": about(models[name])}, rows


def ablate(
    config_name: str,
    models: Sequence[str],
    nodes: Sequence[int] = (),
    vary: Sequence[str] = (),
    train: bool = False,
    overrides: Sequence[str] = (),
    out: Path | None = None,
) -> tuple[Run, list[dict[str, Any]]]:
    require(models and len(set(models)) == len(models), "--model needs each model once.")
    varied, counts = parse_vary(vary), sorted(set(nodes))
    require(not (counts and "data.nodes" in varied), "Use --nodes or --vary data.nodes, not both.")
    base = load_config(config_name, split_overrides(overrides)[0])
    if counts and base.task == "fence":
        # A smaller ring is another array, not a subset of a larger one.
        varied, counts = {"data.nodes": counts, **varied}, []
    require(
        math.prod(map(len, varied.values())) <= MAX_SETTINGS,
        f"That is over {MAX_SETTINGS} settings.",
    )
    settings = [dict(zip(varied, v, strict=True)) for v in itertools.product(*varied.values())]
    ablation = Ablation(config_name, models, overrides, counts, train)
    for setting in settings:
        ablation.ready_models(ablation.test_config(setting), setting)

    run = Run.create(out, "ablate", "ablate", base.to_dict())
    base.wandb.group = base.wandb.group or run.folder.name
    keys = [key for key in varied if key != "data.nodes"]
    results: list[dict[str, Any]] = []
    scenes: list[dict[str, Any]] = []
    with tracking(run.folder, run.id, run.kind, base.wandb, base.to_dict()) as tracker:
        for place, setting in enumerate(settings):
            for labels, summary, rows in ablation.results(setting, place, run, tracker):
                scenes += [{"row": len(results), **row} for row in rows]
                results.append(labels | summary)
            # Written as it grows, so that a long ablation that stops keeps what it has.
            write_csv(run.folder / "ablation.csv", [table_row(result) for result in results])
            write_csv(run.folder / "scenes.csv", scenes)
            about_run = {"task": base.task, "speech": base.data.speech_name, "varied": keys}
            write_json(run.metrics_file, {**about_run, "rows": results})
        _chart(tracker, base, results, keys)
    return run, results


def table_row(result: dict[str, Any]) -> dict[str, Any]:
    row = {key: value for key, value in result.items() if key not in ("rooms", "about")}
    for room, figures in result.get("rooms", {}).items():
        row |= {f"{key}_{room}": figures[key] for key in ("mae_m", "accuracy")}
    return row | {"told": result["about"].get("told", "")}


def series_of(results: list[dict[str, Any]], keys: list[str]) -> tuple[str, dict[str, list[int]]]:
    """The setting to put along the x axis, and the rows that make each line."""
    axis = next(
        (key for key in ["nodes", *keys] if len({str(r[key]) for r in results}) > 1), "nodes"
    )
    lines: dict[str, list[int]] = {}
    for place, result in enumerate(results):
        others = [f"{key}={result[key]}" for key in keys if key != axis]
        lines.setdefault(", ".join([result["model"], *others]), []).append(place)
    return axis, lines


def _chart(
    tracker: Tracker, config: Config, results: list[dict[str, Any]], keys: list[str]
) -> None:
    """One table, and a chart per metric with a line per model. Ablations share the charts' keys."""
    rows = [table_row(result) for result in results]
    columns: list[Any] = columns_of(rows)
    cells = [[str(row[c]) if c in keys else row.get(c) for c in columns] for row in rows]
    panels: dict[str, Any] = {"ablation/table": wandb.Table(columns, cells, allow_mixed_types=True)}
    axis, lines = series_of(results, keys)
    if all(isinstance(result[axis], int | float) for result in results):
        xs = [[results[place][axis] for place in line] for line in lines.values()]
        for metric in config.parts.headline:
            ys = [[results[place][metric] for place in line] for line in lines.values()]
            chart = wandb.plot.line_series(xs, ys, list(lines), f"{metric} by {axis}", axis)
            panels[f"ablation/{metric}_by_{axis.replace('.', '_')}"] = chart
    tracker.run.log(panels)

"""`soundfence ablate`: several models over node counts and other settings, on the same scenes."""

import dataclasses
import itertools
import json
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import wandb
from lightning.pytorch.loggers import WandbLogger

from ...datamodules.fingerprints import digest, files_fingerprint
from ...inference.model_files import Model
from ...lightning_modules.supervision import on_stop_signals
from ...lightning_modules.tracking import tracking
from ...networks import NETWORKS
from ...support.errors import InputError, Stopped, require
from ...support.files import columns_of, parse_yaml, write_csv, write_json, write_text
from ..config import Config, as_overrides, load_config
from ..printing import added_figures, figure_names
from .evaluate import Test, about, model_for, scoring_settings, split_overrides
from .hardware import Launch, announce
from .held_out import what_is_scored
from .processes import run_child
from .resuming import data_fingerprints
from .runs import Run, read_json

MAX_SETTINGS = 1000
PROGRESS_FILE = "progress.json"

log = logging.getLogger(__name__)


def parse_vary(items: Sequence[str]) -> dict[str, list[Any]]:
    varied = {}
    for item in items:
        key, _, text = item.partition("=")
        require(key and text, f"--vary takes KEY=V1,V2, not '{item}'.")
        require(key not in varied, f"--vary names {key} twice; give all its values at once.")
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
        """Of the model.* settings, those that this network has."""
        stated = [*self.overrides, *as_overrides(setting)]
        own = [item for item in stated if split_overrides([item])[1].keys() <= _option_names(name)]
        return [*own, f"model.name={name}", "test=false"]

    def ready_models(self, config: Config, setting: dict[str, Any]) -> dict[str, Model]:
        """Those that need no training here. Each takes the model.* settings that it has."""
        _, changes = split_overrides([*self.overrides, *as_overrides(setting)])
        models, used = {}, set()
        for name in self.models:
            if self.trains(name):
                used |= _option_names(name)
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
        self, setting: dict[str, Any], place: int, run: Run, logger: WandbLogger
    ) -> Iterator[Any]:
        """For each model and node count: its labels, its summary and its scenes."""
        config = self.test_config(setting)
        models = self.ready_models(config, setting)
        for name in filter(self.trains, self.models):
            folder = run.folder / "models" / f"{name}-{place + 1}"
            overrides = [*self.training_overrides(name, setting), f"wandb.group={run.folder.name}"]
            _finish_training(folder, self.config_name, overrides)
            models[name] = model_for(config, str(folder), {})
        test = Test(config, {name: models[name] for name in self.models}, self.subsets or [None])
        if place == 0:
            test.log_to(run, logger)
        shown = {key: value for key, value in setting.items() if key != "data.nodes"}
        for (name, _), (summary, rows) in test.run().items():
            low, high = (int(pick(row["nodes"] for row in rows)) for pick in (min, max))
            labels = {"model": name, "nodes": low if low == high else f"{low}-{high}", **shown}
            yield labels, summary | {"about": about(models[name]) | what_is_scored(test.data)}, rows

    def request(self, settings: list[dict[str, Any]]) -> str:
        """A digest of all that decides the results. Checks every setting on the way."""
        parts: list[Any] = [list(self.models), self.subsets, self.train, settings]
        for setting in settings:
            config = self.test_config(setting)
            models = self.ready_models(config, setting).values()
            trained = [
                load_config(self.config_name, self.training_overrides(name, setting))
                for name in filter(self.trains, self.models)
            ]
            parts += [one.to_dict() for one in (config, *trained)]
            parts += [vars(model.network.options) for model in models]
            parts += [files_fingerprint([model.file]) for model in models if model.file]
            parts.append(data_fingerprints(config))
        return digest(parts)


def _option_names(network: str) -> set[str]:
    return {option.name for option in dataclasses.fields(NETWORKS[network].Options)}


def _finish_training(folder: Path, config_name: str, overrides: Sequence[str]) -> None:
    if (folder / "metrics.json").exists():
        return
    begun = (folder / "run.json").exists()
    arguments = ["--resume", folder] if begun else [config_name, *overrides, "--out", folder]
    require(not run_child("train", *arguments), f"Training failed; see {folder}.")


@dataclasses.dataclass
class Progress:
    """The settings that are done. Its file exists until the ablation has finished."""

    done: int = 0
    results: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    scenes: list[dict[str, Any]] = dataclasses.field(default_factory=list)


def _open(out: Path | None, base: Config, request: str) -> tuple[Run, Progress]:
    """The unfinished ablation in `out`, or else a new one."""
    if out and (out / "run.json").exists():
        run, file = Run.open(out), out / PROGRESS_FILE
        if run.kind == "ablate" and (file.exists() or not run.metrics_file.exists()):
            require(
                run.inputs.get("request") == request,
                f"{out} holds an ablation with other settings, models or data; "
                "choose another --out.",
            )
            return run, Progress(**read_json(file)) if file.exists() else Progress()
    run = Run.create(out, "ablate", "ablate", base.to_dict(), inputs={"request": request})
    return run, Progress()


def _save(run: Run, progress: Progress, about_run: dict[str, Any]) -> None:
    # Not strict JSON, so that a missing figure comes back as NaN.
    write_text(run.folder / PROGRESS_FILE, json.dumps(vars(progress)))
    write_csv(run.folder / "ablation.csv", [table_row(result) for result in progress.results])
    write_csv(run.folder / "scenes.csv", progress.scenes)
    write_json(run.metrics_file, {**about_run, "rows": progress.results})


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
    if counts and not base.parts.nodes_are_subsets:
        varied, counts = {"data.nodes": counts, **varied}, []
    require(
        math.prod(map(len, varied.values())) <= MAX_SETTINGS,
        f"That is over {MAX_SETTINGS} settings.",
    )
    settings = [dict(zip(varied, v, strict=True)) for v in itertools.product(*varied.values())]
    ablation = Ablation(config_name, models, overrides, counts, train)
    launch = Launch.find(ablation.test_config(settings[0]).trainer)
    require(
        not launch or launch.devices * launch.nodes == 1,
        "ablate starts its own processes; run it once, with trainer.devices for its training.",
    )
    announce("Scoring", scoring_settings(base))
    run, progress = _open(out, base, ablation.request(settings))
    base.wandb.group = base.wandb.group or run.folder.name
    keys = [key for key in varied if key != "data.nodes"]
    about_run = {"task": base.task, "speech": base.data.speech_name, "varied": keys}
    results, kept = progress.results, progress.done
    logs = tracking(run.folder, run.id, run.kind, base.wandb, base.to_dict())
    try:
        with on_stop_signals(), run.held(), logs as logger:
            if kept:
                log.info("Continuing after %d of %d settings.", kept, len(settings))
                _save(run, progress, about_run)
            for place in range(kept, len(settings)):
                for labels, summary, rows in ablation.results(settings[place], place, run, logger):
                    progress.scenes += [{"row": len(results), **row} for row in rows]
                    results.append(labels | summary)
                progress.done += 1
                _save(run, progress, about_run)
                kept = progress.done
            _chart(logger, base, results, keys)
    except Stopped:
        models = ", and the training done so far" if train else ""
        log.info("Stopped. Kept %d of %d settings%s. The same command with --out %s continues it.",
                 kept, len(settings), models, run.folder)  # fmt: skip
        raise
    (run.folder / PROGRESS_FILE).unlink()
    return run, results


def table_row(result: dict[str, Any]) -> dict[str, Any]:
    row = {key: value for key, value in result.items() if key not in ("rooms", "about")}
    for room, figures in result.get("rooms", {}).items():
        row |= {f"{key}_{room}": figures[key] for key in figure_names(figures)}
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
    logger: WandbLogger, config: Config, results: list[dict[str, Any]], keys: list[str]
) -> None:
    """One table, and a chart per metric with a line per model. Ablations share the charts' keys."""
    rows = [table_row(result) for result in results]
    columns: list[Any] = columns_of(rows)
    cells = [[str(row[c]) if c in keys else row.get(c) for c in columns] for row in rows]
    panels: dict[str, Any] = {"ablation/table": wandb.Table(columns, cells, allow_mixed_types=True)}
    axis, lines = series_of(results, keys)
    if all(isinstance(result[axis], int | float) for result in results):
        xs = [[results[place][axis] for place in line] for line in lines.values()]
        for metric in (*config.parts.headline, *added_figures(results[0])):
            ys = [[results[place][metric] for place in line] for line in lines.values()]
            chart = wandb.plot.line_series(xs, ys, list(lines), f"{metric} by {axis}", axis)
            panels[f"ablation/{metric}_by_{axis.replace('.', '_')}"] = chart
    logger.log_metrics(panels)

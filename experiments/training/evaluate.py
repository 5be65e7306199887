"""`soundfence evaluate`, and the scoring of several models at once that ablations build on."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch.loggers import WandbLogger

from ...acoustics import Layout
from ...inference.fence import check_trained_layout
from ...inference.model_files import Model, load_model
from ...inference.pictures import save_figure
from ...lightning_modules.illustrations import fence_pattern
from ...lightning_modules.modules import SEEN, Comparison
from ...lightning_modules.scoreboard import Scores
from ...lightning_modules.scoring import ALONE, Label
from ...lightning_modules.supervision import Monitor
from ...lightning_modules.tracking import History, log_media, tracking
from ...simulators.responses import check_backend
from ...support.errors import require
from ...support.files import check_picture_name, protect_inputs, write_csv, write_json
from ..config import Config, load_config, model_options, parse_overrides
from .hardware import announce
from .held_out import seen_by, what_is_scored
from .runs import Run
from .trainers import HARDWARE_KEYS, build_trainer

PATTERN_STEP, PATTERN_ROOMS, PATTERN_SECONDS = 5, 3, 2.0
CLEARLY_OUTSIDE = 15.0

log = logging.getLogger(__name__)


def split_overrides(overrides: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Those for the config, and the options to change in a model that is loaded."""
    own = [item for item in overrides if item.startswith("model.")]
    changes = parse_overrides(own).get("model", {})
    changes.pop("name", None)
    return [item for item in overrides if item not in own], changes


def model_for(config: Config, name: str, changes: Mapping[str, Any]) -> Model:
    """Loads a model, and checks that it can be scored on the config's scenes."""
    model = load_model(name, config.task)
    if changes:
        options = model_options(model.name, {**vars(model.network.options), **changes})
        model = load_model(name, config.task, {key: options[key] for key in changes})
    if model.layout:
        fixed = config.data.fixed_layout()
        check_trained_layout(model, fixed and Layout.from_dict(fixed))
    cells = getattr(model.network.options, "cells", None)
    require(
        cells is None or cells == config.data.cells,
        f"{name} was trained on {cells} × {cells} cells; set data.cells={cells}.",
    )
    return model


def about(model: Model) -> dict[str, Any]:
    told = getattr(model.network, "told", None)
    training = {key: value for key, value in model.training.items() if key != SEEN}
    described = {"model": model.name, "parameters": model.parameters, "training": training}
    return described | ({"told": told} if told else {})


def scoring_settings(config: Config) -> dict[str, Any]:
    """The trainer's hardware, without its precision: scoring is always in fp32."""
    return {key: config.trainer[key] for key in HARDWARE_KEYS if key in config.trainer}


class Test:
    """Some models on a config's test scenes.

    Of a manifest, the scenes are the rows that none of the models has learnt from.
    """

    def __init__(
        self,
        config: Config,
        models: Mapping[str, Model],
        nodes: Sequence[int | None] = (None,),
        announced: str = "",
    ) -> None:
        modules = {name: config.parts.Module(model.network) for name, model in models.items()}
        self.module = Comparison(modules, list(nodes))
        labels = [(name, count) for name in models for count in nodes]
        self.scoring = config.parts.Module.Scoring(labels=labels)
        self.trainer = build_trainer(scoring_settings(config), [Monitor(), self.scoring])
        check_backend(config.simulator.backend, self.trainer.strategy.root_device)
        if announced and self.trainer.is_global_zero:
            announce(announced, scoring_settings(config), self.trainer.world_size)
        seen = {mark for model in models.values() for mark in seen_by(model, config.data)}
        self.data = config.datamodule(training=False, seen=seen)

    def log_to(self, run: Run, logger: WandbLogger) -> None:
        self.trainer.loggers = [logger, History(run.folder, self.trainer)]
        self.scoring.media = run.media

    def run(self) -> dict[Label, Scores]:
        self.trainer.test(self.module, self.data, verbose=False)
        return self.scoring.scores["test"]


def evaluate(
    name: str,
    config_name: str,
    overrides: Sequence[str] = (),
    out: Path | None = None,
    plot: Path | None = None,
) -> dict[str, Any] | None:
    """The test figures; None on every rank but the first."""
    overrides, changes = split_overrides(overrides)
    config = load_config(config_name, overrides)
    model = model_for(config, name, changes)
    config.model = {"name": model.name, **vars(model.network.options)}
    if plot:
        check_picture_name(plot)
        require(not plot.is_dir(), f"--plot {plot} is a folder.")
        protect_inputs([plot], [model.file, Path(config_name)])
        require(
            config.parts.has_gain_pattern, "--plot draws a fence; heat maps are in the run folder."
        )
        require(config.data.fixed_zones, "--plot needs a config with fixed zones.")
    test = Test(config, {model.name: model}, announced=f"Scoring {model.name}")
    described = about(model) | what_is_scored(test.data)
    with ExitStack() as stack:
        run = None
        if test.trainer.is_global_zero:
            run = Run.create(out, "evaluate", f"evaluate-{model.name}", config.to_dict())
            logs = tracking(run.folder, run.id, run.kind, config.wandb, config.to_dict())
            test.log_to(run, stack.enter_context(logs))
        summary, rows = test.run()[model.name, None]
        azimuths, gains = _lone_talker_gains(config, model) if plot else (None, None)
        if not run:
            return None
        if plot and azimuths is not None and gains is not None:
            zones = config.data.fixed_zones
            inside = [zone.contains(azimuths, -PATTERN_STEP / 2) for zone in zones]
            outside = [~zone.contains(azimuths, CLEARLY_OUTSIDE - 0.1) for zone in zones]
            for key, mask in (("lone_inside_db", inside), ("lone_outside_db", outside)):
                summary[key] = float(gains[np.array(mask)].mean())
            figure = fence_pattern(zones, azimuths, gains)
            save_figure(figure, plot)
            log_media(test.trainer, [save_figure(figure, run.media / "fence.png")])
        write_csv(run.folder / "scenes.csv", rows)
        write_json(run.metrics_file, {"task": config.task, **described, "test": summary})
    log.info("The run is in %s", run.folder)
    extras = {"world_size": test.trainer.world_size, "speech": config.data.speech_name}
    return {**summary, **extras, **described}


def _lone_talker_gains(config: Config, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The azimuths, and each zone's gain for a lone talker there: dB, [zone, azimuth]."""
    azimuths = np.arange(0.0, 360, PATTERN_STEP)
    data = dataclasses.replace(
        config.data,
        lone_azimuths=azimuths.tolist(),
        test_scenes=PATTERN_ROOMS * len(azimuths),
        seconds=PATTERN_SECONDS,
        variants={},
    )
    rows = Test(dataclasses.replace(config, data=data), {"": model}).run()[ALONE].rows
    gains = np.array([row["gain_db"] for row in rows])
    return azimuths, gains.reshape(PATTERN_ROOMS, len(azimuths), -1).mean(0).T

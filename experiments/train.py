"""`soundfence train`."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from lightning import Trainer

from ..acoustics.errors import InputError, Stopped, require
from ..acoustics.files import write_csv, write_json, write_yaml
from ..inference.model_files import FILE_NAME, Model, load_model
from ..lightning_modules.scoring import Scoring
from ..lightning_modules.supervision import Checkpoints, Monitor
from ..lightning_modules.tracking import flatten, tracking
from ..networks import NETWORKS
from ..simulators.responses import check_backend
from .config import PATH_KEYS, Config, load_config, stated_values
from .evaluate import about
from .runs import Run
from .trainers import build_trainer, check_training_limits, limit_epochs

# What may change when a run is resumed: how long it goes on, where it runs, and where files are.
RESUMABLE = ("trainer.", "wandb.", "checkpoint_seconds", "test", "data.workers", "data.test_scenes")

log = logging.getLogger(__name__)


def resumed_config(folder: Path, name: str, overrides: Sequence[str]) -> Config:
    """The run's own config, with the overrides. It must still be the same experiment."""
    run = Run.open(folder)
    require(run.kind == "train", f"{folder} is not a training run.")
    before = flatten(load_config(run.config_file).to_dict(), joint=".")
    for key, value in flatten(stated_values(name or run.config_file, overrides), joint=".").items():
        moved = key.removeprefix("data.") in PATH_KEYS and value and before.get(key)
        require(
            value == before.get(key, value) or key.startswith(RESUMABLE) or moved,
            f"{key} was {before.get(key)} in {folder}, and cannot change when it is resumed.",
        )
    return load_config(run.config_file, overrides)


def _starting_model(config: Config, resuming: bool) -> Model:
    name = config.model["name"]
    kind = NETWORKS[name]
    require(kind.learns(), f"{name} needs no training; score it with 'soundfence evaluate'.")
    if config.init and not resuming:
        found = load_model(config.init, config.task).name
        require(found == name, f"{config.init} is a {found}; set model.name to that.")
        usual, sizes = vars(kind.Options()), config.data.network_sizes()
        changes = {k: v for k, v in config.options.items() if v != usual[k] or k in sizes}
        model = load_model(config.init, config.task, changes)
        config.model = {"name": name, **vars(model.network.options)}
        model.network.train()
        return model
    torch.manual_seed(config.seed)
    return Model(name, kind(kind.Options(**config.options)))


def train(
    config: Config,
    out: Path | None = None,
    resume: Path | None = None,
    run_id: str | None = None,
) -> Run | None:
    """Trains, saves the model and scores it. Only the first rank gets the run back."""
    check_training_limits(config.trainer)
    resumed = Run.open(resume) if resume else None
    checkpoint = resumed.checkpoint if resumed and resumed.checkpoint.exists() else None
    model = _starting_model(config, checkpoint is not None)
    module, data = config.parts.Module(model.network, config.optim), config.datamodule()
    scoring = Scoring(config.parts.Metrics, config.parts.illustrate)
    monitor, checkpoints = Monitor(), Checkpoints(config.checkpoint_seconds)
    trainer = build_trainer(config.trainer, [monitor, scoring, checkpoints])
    limit_epochs(trainer, config.trainer, config.data)
    check_backend(config.simulator.backend, trainer.strategy.root_device)
    # Tiny gradients become denormal numbers, which make a CPU many times slower.
    torch.set_flush_denormal(True)

    with ExitStack() as stack:
        stack.callback(torch.set_flush_denormal, False)
        run = None
        if trainer.is_global_zero:
            run = resumed or Run.create(out, "train", model.name, config.to_dict(), run_id)
            try:
                stack.enter_context(FileLock(run.folder / ".lock", blocking=False))
            except Timeout:
                raise InputError(
                    f"{run.folder} is still being trained by another process."
                ) from None
            write_yaml(run.config_file, config.to_dict())
            checkpoints.path = run.checkpoint
            for leftover in run.checkpoint.parent.glob(".partial*"):
                leftover.unlink()
            logs = tracking(run.folder, run.id, "train", config.wandb, config.to_dict())
            monitor.tracker = scoring.tracker = stack.enter_context(logs)
            log.info("Training %s (%s parameters) on %s speech, in %s", model.name,
                     f"{model.parameters:,}", config.data.speech_name, run.folder)  # fmt: skip
        try:
            trainer.fit(module, data, ckpt_path=checkpoint, weights_only=True)
        except Stopped:
            if run:
                log.info(
                    "Saved at step %d. Continue with --resume %s", trainer.global_step, run.folder
                )
            raise
        model.training = _budget(config, trainer, monitor)
        model.layout = config.data.fixed_layout() if "mics" in config.model else None
        if run:
            model.save(run.folder / FILE_NAME)
        if scoring.scored_at != trainer.global_step:
            trainer.validate(module, data, verbose=False)
        if config.test:
            trainer.test(module, data, verbose=False)
        if run:
            results = {split: scores["", None] for split, scores in scoring.summaries.items()}
            if rows := scoring.rows.get("test") or scoring.rows.get("valid"):
                write_csv(run.folder / "scenes.csv", rows["", None])
            write_json(run.metrics_file, {"task": config.task, **about(model), **results})
    return run


def _budget(config: Config, trainer: Trainer, monitor: Monitor) -> dict[str, Any]:
    device = trainer.strategy.root_device
    batches = trainer.global_step * trainer.accumulate_grad_batches * trainer.world_size
    cpu = f"CPU, {torch.get_num_threads()} of {os.cpu_count()} cores"
    return {
        "steps": trainer.global_step,
        "scenes": batches * config.data.batch_size,
        **{key: round(minutes, 2) for key, minutes in monitor.spent.items()},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
        "world_size": trainer.world_size,
        "precision": trainer.precision,
        "speech": config.data.speech_name,
        "fine_tuned": config.init is not None,
    }

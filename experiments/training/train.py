"""`soundfence train`."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from ...inference.model_files import FILE_NAME, Model, load_model
from ...lightning_modules.scoring import Scoring
from ...lightning_modules.supervision import Checkpoints, Monitor
from ...lightning_modules.tracking import tracking
from ...networks import NETWORKS
from ...simulators.responses import check_backend
from ...support.devices import device_name
from ...support.errors import Stopped, require
from ...support.files import write_csv, write_json, write_yaml
from ..config import Config
from .evaluate import about
from .hardware import announce
from .held_out import SEEN, seen_by
from .resuming import check_data, checked_checkpoint, data_fingerprints, open_training
from .runs import Run
from .trainers import build_trainer, check_training_limits, limit_epochs, wrong_setting

log = logging.getLogger(__name__)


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
    requeue: Callable[[Stopped], bool] | None = None,
) -> Run | None:
    """Trains, saves the model and scores it. Only the first rank gets the run back."""
    check_training_limits(config.trainer)
    resumed = open_training(resume) if resume else None
    scoring = Scoring(config.parts.Metrics, config.parts.illustrate)
    monitor, checkpoints = Monitor(), Checkpoints(config.checkpoint_seconds)
    trainer = build_trainer(config.trainer, [monitor, scoring, checkpoints])
    limit_epochs(trainer, config.trainer, config.data)
    check_backend(config.simulator.backend, trainer.strategy.root_device)
    model = _starting_model(config, bool(resumed and _has_weights(resumed)))
    if trainer.is_global_zero:
        announce(f"Training {model.name}", config.trainer, trainer.world_size)
    seen = set(resumed.inputs.get(SEEN, [])) if resumed else seen_by(model, config)
    module, data = config.parts.Module(model.network, config.optim), config.datamodule(seen=seen)
    checkpoint = None
    if resumed:
        check_data(resumed, config)
        checkpoint = checked_checkpoint(resumed, module, trainer)
    # Tiny gradients become denormal numbers, which make a CPU many times slower.
    torch.set_flush_denormal(True)

    with ExitStack() as stack:
        stack.callback(torch.set_flush_denormal, False)
        run = None
        if trainer.is_global_zero:
            run = resumed or _new_run(config, out, resume, run_id, seen)
            stack.enter_context(run.held())
            checkpoints.path = run.checkpoint
            # A resumed run's new settings are stored only once they have been seen to work.
            checkpoints.after_save = partial(write_yaml, run.config_file, config.to_dict())
            for leftover in run.checkpoint.parent.glob(".partial*"):
                leftover.unlink()
            logs = tracking(run.folder, run.id, "train", config.wandb, config.to_dict(), requeue)
            monitor.tracker = scoring.tracker = stack.enter_context(logs)
            log.info("%s parameters, on %s speech, in %s",
                     f"{model.parameters:,}", config.data.speech_name, run.folder)  # fmt: skip
        try:
            trainer.fit(module, data, ckpt_path=checkpoint, weights_only=True)
            model.training = _budget(config, trainer, monitor)
            model.training[SEEN] = sorted(data.manifest.marks(seen) if data.manifest else seen)
            model.layout = config.data.fixed_layout() if "mics" in config.model else None
            if run:
                model.save(run.folder / FILE_NAME)
            if scoring.scored_at != trainer.global_step:
                trainer.validate(module, data, verbose=False)
            if config.test:
                trainer.test(module, data, verbose=False)
        except MisconfigurationException as error:
            raise wrong_setting(error) from None
        except Stopped:
            if run:
                log.info(
                    "Saved at step %d. Continue with --resume %s", trainer.global_step, run.folder
                )
            raise
        if run:
            results = {split: scores["", None] for split, scores in scoring.summaries.items()}
            if rows := scoring.rows.get("test") or scoring.rows.get("valid"):
                write_csv(run.folder / "scenes.csv", rows["", None])
            write_yaml(run.config_file, config.to_dict())
            write_json(run.metrics_file, {"task": config.task, **about(model), **results})
    return run


def _has_weights(run: Run) -> bool:
    return run.checkpoint.exists() or (run.folder / FILE_NAME).exists()


def _new_run(
    config: Config, out: Path | None, cut_short: Path | None, run_id: str | None, seen: set[str]
) -> Run:
    inputs = {**data_fingerprints(config), SEEN: sorted(seen)}
    if cut_short:
        return Run.begin(cut_short, "train", config.to_dict(), run_id, inputs)
    return Run.create(out, "train", config.model["name"], config.to_dict(), run_id, inputs)


def _budget(config: Config, trainer: Trainer, monitor: Monitor) -> dict[str, Any]:
    batches = trainer.global_step * trainer.accumulate_grad_batches * trainer.world_size
    return {
        "steps": trainer.global_step,
        "scenes": batches * config.data.batch_size,
        **{key: round(minutes, 2) for key, minutes in monitor.spent.items()},
        "device": device_name(trainer.strategy.root_device),
        "world_size": trainer.world_size,
        "precision": trainer.precision,
        "speech": config.data.speech_name,
        "fine_tuned": config.init is not None,
    }

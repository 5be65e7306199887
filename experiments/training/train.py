"""`soundfence train`."""

import logging
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException

from ...inference.model_files import FILE_NAME
from ...lightning_modules.modules import SEEN
from ...lightning_modules.scoring import ALONE
from ...lightning_modules.supervision import Checkpoints, Monitor
from ...lightning_modules.tracking import History, tracking
from ...networks import NETWORKS
from ...simulators.responses import check_backend
from ...support.errors import Stopped, require
from ...support.files import write_csv, write_json, write_yaml
from ..config import Config
from .evaluate import about
from .hardware import announce
from .resuming import check_data, checked_checkpoint, data_fingerprints, open_training
from .runs import Run
from .trainers import build_trainer, check_training_limits, train_in_one_epoch, wrong_setting

log = logging.getLogger(__name__)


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
    name = config.model["name"]
    require(
        NETWORKS[name].learns(), f"{name} needs no training; score it with 'soundfence evaluate'."
    )
    scoring = config.parts.Module.Scoring()
    monitor, checkpoints = Monitor(), Checkpoints(config.checkpoint_seconds)
    trainer = build_trainer(config.trainer, [monitor, scoring, checkpoints])
    check_backend(config.simulator.backend, trainer.strategy.root_device)
    torch.manual_seed(config.seed)  # for a network that draws at random when it is scored
    module = config.module(fresh=bool(resumed and _has_weights(resumed)))
    config.model = {"name": name, **module.hparams.options}
    if trainer.is_global_zero:
        announce(f"Training {name}", config.trainer, trainer.world_size)
    data = config.datamodule(seen=resumed.inputs.get(SEEN, []) if resumed else None)
    train_in_one_epoch(trainer, config.trainer, data)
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
            run = resumed or _new_run(config, out, resume, run_id, data.seen)
            stack.enter_context(run.held())
            checkpoints.path = run.checkpoint
            # A resumed run's new settings are stored only once they have been seen to work.
            checkpoints.after_save = partial(write_yaml, run.config_file, config.to_dict())
            for leftover in run.checkpoint.parent.glob(".partial*"):
                leftover.unlink()
            logs = tracking(run.folder, run.id, "train", config.wandb, config.to_dict(), requeue)
            trainer.loggers = [stack.enter_context(logs), History(run.folder, trainer)]
            scoring.media = run.media
            parameters = sum(weight.numel() for weight in module.parameters())
            log.info("%s parameters, on %s speech, in %s",
                     f"{parameters:,}", config.data.speech_name, run.folder)  # fmt: skip
        try:
            trainer.fit(module, data, ckpt_path=checkpoint, weights_only=True)
            model = module.to_model()
            model.training |= {key: round(minutes, 2) for key, minutes in monitor.spent.items()}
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
            results = {split: scores[ALONE].summary for split, scores in scoring.scores.items()}
            if scored := scoring.scores.get("test") or scoring.scores.get("valid"):
                write_csv(run.folder / "scenes.csv", scored[ALONE].rows)
            write_yaml(run.config_file, config.to_dict())
            write_json(run.metrics_file, {"task": config.task, **about(model), **results})
    return run


def _has_weights(run: Run) -> bool:
    return run.checkpoint.exists() or (run.folder / FILE_NAME).exists()


def _new_run(
    config: Config,
    out: Path | None,
    cut_short: Path | None,
    run_id: str | None,
    seen: Collection[str],
) -> Run:
    inputs = {**data_fingerprints(config), SEEN: sorted(seen)}
    if cut_short:
        return Run.begin(cut_short, "train", config.to_dict(), run_id, inputs)
    return Run.create(out, "train", config.model["name"], config.to_dict(), run_id, inputs)

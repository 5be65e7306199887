"""The loggers of a run: W&B, and the history in its folder."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import wandb
from lightning import Trainer
from lightning.pytorch.loggers import Logger, WandbLogger

from ..support.errors import Stopped, require
from ..support.files import to_json

CONNECT_SECONDS = 20.0

log = logging.getLogger(__name__)


@dataclass
class WandbConfig:
    mode: str = "auto"  # online when logged in, and otherwise offline
    project: str | None = None  # unset: WANDB_PROJECT, or "soundfence"
    entity: str | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        modes = ("auto", "offline", "disabled")
        require(self.mode in modes, f"wandb.mode must be one of {', '.join(modes)}.")

    @property
    def project_name(self) -> str:
        return self.project or os.environ.get("WANDB_PROJECT", "soundfence")

    def resolved_mode(self) -> str:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_SILENT", "true")
        if self.mode != "auto":
            return self.mode
        asked = wandb.setup().settings.mode
        if asked != "online":
            return "disabled" if asked == "disabled" else "offline"
        try:
            return "online" if wandb.login(prompt=False, verify=False) else "offline"
        except wandb.Error as error:
            log.warning("W&B stays offline: %s", error)
            return "offline"


def flatten(tree: Mapping[str, Any], prefix: str = "", joint: str = "/") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}{joint}", joint)
        else:
            flat[f"{prefix}{key}"] = value
    return flat


class History(Logger):
    """history.jsonl, which sweeps read as it grows. CSVLogger's file starts anew on resuming."""

    name, version = "history", None

    def __init__(self, folder: Path, trainer: Trainer) -> None:
        super().__init__()
        self.file, self.trainer = folder / "history.jsonl", trainer

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        # Lightning's `step` counts from 0, and this one counts the steps that are done.
        row = {"step": self.trainer.global_step, **metrics}
        row.pop("epoch", None)
        with self.file.open("a") as file:
            file.write(to_json(row) + "\n")

    def log_hyperparams(self, params: Any, *arguments: Any, **options: Any) -> None:
        """They are in config.yaml."""


def log_media(trainer: Trainer, files: list[Path]) -> None:
    kinds = {".png": wandb.Image, ".wav": wandb.Audio}
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            items: Any = {f"media/{f.stem}": kinds[f.suffix](str(f.resolve())) for f in files}
            logger.log_metrics(items, trainer.global_step)


@contextmanager
def tracking(
    folder: Path,
    run_id: str,
    job: str,
    settings: WandbConfig,
    config: dict[str, Any],
    requeue: Callable[[Stopped], bool] | None = None,
) -> Iterator[WandbLogger]:
    """One W&B run. The same `run_id` continues it.

    `requeue` says whether a sweep should hand the run out again after such a stop. The run is
    started here, as WandbLogger would neither fall back to offline nor finish it.
    """

    def start(mode: Any) -> Any:
        return wandb.init(
            dir=folder.resolve(),
            id=run_id,
            name=folder.name,
            job_type=job,
            project=settings.project_name,
            entity=settings.entity,
            group=settings.group,
            config=config,
            mode=mode,
            resume="allow" if mode == "online" else None,
            reinit="create_new",
            settings=wandb.Settings(init_timeout=CONNECT_SECONDS, console="off", silent=True),
        )

    try:
        run = start(settings.resolved_mode())
    except wandb.Error as error:
        log.warning("W&B cannot be reached, so this run is logged offline: %s", error)
        wandb.teardown()
        # A service shared with a parent process is still trying to start this run.
        os.environ.pop("WANDB_SERVICE", None)
        run = start("offline")
    run.define_metric("*", step_metric="trainer/global_step")
    failed = True
    try:
        yield WandbLogger(experiment=run, save_dir=folder)
        failed = False
    except Stopped as stop:
        if requeue and requeue(stop):
            run.mark_preempting()
        raise
    finally:
        run.finish(exit_code=int(failed))

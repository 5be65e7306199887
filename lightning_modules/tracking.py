"""Where figures, pictures and audio go: W&B and the run folder."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import wandb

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


class Tracker:
    """With no folder, as on every rank but the first, it records nothing."""

    def __init__(self, folder: Path | None = None, run: Any = None) -> None:
        self.folder, self.run = folder, run

    def figures(self, values: Mapping[str, Any], step: int) -> None:
        if self.folder:
            row = {"step": step, **flatten(values)}
            with (self.folder / "history.jsonl").open("a") as file:
                file.write(to_json(row) + "\n")
            self.run.log(row)

    def media(self, prefix: str, files: list[Path], step: int) -> None:
        kinds = {".png": wandb.Image, ".wav": wandb.Audio}
        items = {f"{prefix}/{file.stem}": kinds[file.suffix](str(file.resolve())) for file in files}
        self.run.log({"step": step, **items})


@contextmanager
def tracking(
    folder: Path,
    run_id: str,
    job: str,
    settings: WandbConfig,
    config: dict[str, Any],
    requeue: Callable[[Stopped], bool] | None = None,
) -> Iterator[Tracker]:
    """One W&B run. The same `run_id` continues it.

    `requeue` says whether a sweep should hand the run out again after such a stop.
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
    run.define_metric("*", step_metric="step")
    failed = True
    try:
        yield Tracker(folder, run)
        failed = False
    except Stopped as stop:
        if requeue and requeue(stop):
            run.mark_preempting()
        raise
    finally:
        run.finish(exit_code=int(failed))

"""`soundfence sweep`: one sweep file, run on W&B when logged in and through Optuna otherwise."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...support.errors import require
from ...support.files import read_yaml
from ..training.hardware import announce
from ..training.leases import lease
from ..training.processes import worker_environments
from ..training.runs import Run
from .hosted import SWEEP_FILE, run_agents
from .local import LocalSweep
from .spec import Spec
from .trials import rank_trials

log = logging.getLogger(__name__)


def _open(spec: Spec, out: Path | None) -> Run:
    if out is None:
        return Run.create(None, "sweep", "sweep", spec.content)
    # Workers that start together must agree on who makes the folder.
    out = out.resolve()
    with lease(out.with_name(f".{out.name}.lease")):
        if not (out / "run.json").exists():
            return Run.create(out, "sweep", "sweep", spec.content)
    run = Run.open(out)
    require(run.kind == "sweep", f"{out} is not a sweep; choose another --out.")
    stored = read_yaml(run.config_file)
    # Release 0.1.0 stored the command with its variables filled in.
    same = stored["command"] in (spec.content["command"], spec.command)
    aside = {"run_cap": None, "command": None}
    same = same and stored | aside == spec.content | aside
    require(same, f"{out} holds a sweep with other settings; choose another --out.")
    return run


def run_sweep(
    name: str, overrides: Sequence[str], count: int | None, out: Path | None, workers: int | None
) -> tuple[Path, Spec, list[dict[str, Any]]]:
    """The sweep's folder, what it searched, and its trials in order of rank."""
    spec = Spec.read(name, overrides)
    count, example = spec.count(count), spec.example()
    announce("Training the trials", example.trainer)
    example.datamodule()
    settings = example.wandb
    run = _open(spec, out)
    online = settings.resolved_mode() == "online"
    hosted = (run.folder / SWEEP_FILE).exists()
    require(online or not hosted, f"{run.folder} is a sweep on W&B; log in to continue it.")
    environments = worker_environments(workers)[:count]
    log.info("%d trials, %d at a time, in %s", count, len(environments), run.folder)
    try:
        if hosted or (online and not (run.folder / "trials").exists()):
            run_agents(run, spec, count, settings, environments)
        else:
            LocalSweep(run, spec, count).work_with(environments)
    finally:
        trials = rank_trials(run, spec)
    return run.folder, spec, trials

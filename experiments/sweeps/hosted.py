"""A sweep on W&B: its server chooses, and its agents run the trials."""

import logging
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import wandb

from ...lightning_modules.supervision import on_stop_signals
from ...lightning_modules.tracking import WandbConfig
from ...support.errors import InputError, Stopped, require
from ...support.files import read_yaml, write_json
from ...support.plugins import VARIABLE as PLUGINS
from ..config import load_config
from ..training.leases import lease
from ..training.resuming import resumed_config
from ..training.runs import RUNS, Run, read_json
from ..training.train import train
from .spec import Spec, expanded
from .trials import STUDY_LEASE, record, records, trial_folder

SWEEP_FILE = "hosted.json"
STOPPING_FILE = "SOUNDFENCE_STOPPING_FILE"  # names a file that exists once the sweep is stopping
ENDED = ("finished", "stopped early", "failed")

log = logging.getLogger(__name__)


def _create(run: Run, spec: Spec, count: int, settings: WandbConfig, earlier: list[str]) -> str:
    """The new sweep's entity/project/id. The `earlier` trials become part of it."""
    # Values travel as key=value arguments, so every rank of a trial sees them.
    command = ["soundfence", "trial", str(run.folder.resolve()), *spec.content["command"][2:]]
    command += ["--hyperband"] if spec.hyperband() else []
    content = spec.content | {"program": "soundfence", "command": command, "run_cap": count}
    project = settings.project or spec.content.get("project") or settings.project_name
    try:
        entity = settings.entity or spec.content.get("entity") or wandb.Api().default_entity
        with redirect_stdout(sys.stderr):
            name = wandb.sweep(content, entity, project, prior_runs=earlier)
    except wandb.Error as error:
        raise InputError(
            f"W&B did not create the sweep ({error}); wandb.mode=offline runs it here."
        ) from None
    return f"{entity}/{project}/{name}"


def _sweep_path(run: Run, spec: Spec, count: int, settings: WandbConfig) -> str:
    """W&B does not let a sweep change once it has begun, so a larger count makes a successor."""
    file = run.folder / SWEEP_FILE
    with lease(run.folder / STUDY_LEASE):
        states = {path.stem: read_json(path)["state"] for path in records(run.folder)}
        # Release 0.1.0 did not store the count.
        known = read_json(file) if file.exists() else {}
        known.setdefault("count", len(states))
        if count > known["count"] or "sweep" not in known:
            ended = [name for name, state in states.items() if state in ENDED]
            known = {"sweep": _create(run, spec, count, settings, ended), "count": count}
            write_json(file, known)
    if count < known["count"]:
        log.info("The sweep on W&B goes on to its %d trials, which cannot be cut.", known["count"])
    return known["sweep"]


def run_agents(
    run: Run, spec: Spec, count: int, settings: WandbConfig, environments: list[dict[str, str]]
) -> None:
    path = _sweep_path(run, spec, count, settings)
    # Not in the sweep's own command: each machine says for itself which files it imports.
    plugins = f"{PLUGINS}={shlex.quote(os.environ[PLUGINS])} " if os.environ.get(PLUGINS) else ""
    log.info("Other machines can join with: %swandb agent %s", plugins, path)
    shared = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        "WANDB_DIR": str(run.folder.resolve()),
        # Agents otherwise give up after a few trials that fail.
        "WANDB_AGENT_DISABLE_FLAPPING": "true",
        "WANDB_AGENT_MAX_INITIAL_FAILURES": str(count + 1),
    }
    command = [sys.executable, "-m", "wandb", "agent", "--forward-signals", path]
    with TemporaryDirectory() as scratch, on_stop_signals():
        stopping = Path(scratch, "stopping")
        shared[STOPPING_FILE] = str(stopping)
        agents = [
            subprocess.Popen(command, env=environment | shared, stdin=subprocess.DEVNULL, stdout=2)
            for environment in environments
        ]
        try:
            for agent in agents:
                agent.wait()
        except Stopped:
            stopping.touch()
            log.info("Stopping. The same command with --out %s continues it.", run.folder)
            raise
        finally:
            for agent in agents:
                agent.terminate()
            for agent in agents:
                agent.wait()


def _was_interrupted(stop: Stopped, hyperband: bool) -> bool:
    """Hyperband also ends a trial with SIGTERM, and that one must not be handed out again."""
    whole_sweep = STOPPING_FILE in os.environ and Path(os.environ[STOPPING_FILE]).exists()
    return whole_sweep or not (hyperband and stop.signal_number == signal.SIGTERM)


def run_trial(sweep: Path, name: str, overrides: Sequence[str], hyperband: bool) -> None:
    run_id = os.environ.get("WANDB_RUN_ID", "")
    require(
        run_id.replace("-", "").replace("_", "").isalnum(), "Trials are started by 'wandb agent'."
    )
    # A machine that does not share the sweep's folder keeps its trials under its own runs/.
    folder = trial_folder(sweep if sweep.is_dir() else RUNS / sweep.name, run_id)
    chosen = read_yaml(Path(os.environ["WANDB_SWEEP_PARAM_PATH"]))
    values = {key: item["value"] for key, item in chosen.items() if isinstance(item, dict)}
    first_rank = os.environ.get("LOCAL_RANK", "0") == "0"
    interrupted = partial(_was_interrupted, hyperband=hyperband)
    state, error = "failed", "It crashed."
    try:
        with on_stop_signals(_stop_once):
            if first_rank:
                record(folder, values, "running")
            # W&B's agents fill in only the variables whose names are in capitals.
            name, *settings = map(expanded, [name, *overrides, "test=false"])
            resume = folder if (folder / "run.json").exists() else None
            config = resumed_config(folder, "", settings) if resume else load_config(name, settings)
            train(config, folder, resume, run_id, requeue=interrupted)
        state, error = "finished", ""
    except Stopped as stop:
        state, error = "interrupted" if interrupted(stop) else "stopped early", ""
        raise
    except InputError as refusal:
        error = str(refusal)
        raise
    finally:
        if first_rank:
            record(folder, values, state, error)


def _stop_once(number: int, _: Any) -> None:
    """Agents repeat their signal, which must not cut short a trial's last word to the server."""
    if not isinstance(sys.exception(), Stopped):
        raise Stopped(number)

"""A sweep on W&B: its server chooses, and its agents run the trials."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import wandb
from filelock import FileLock

from ...acoustics.errors import InputError, Stopped, require
from ...acoustics.files import read_yaml, write_json
from ...lightning_modules.tracking import WandbConfig
from ..config import load_config
from ..runs import RUNS, Run, read_json
from ..train import train
from .spec import Spec
from .trials import record, trial_folder

SWEEP_FILE = "hosted.json"

log = logging.getLogger(__name__)


def _sweep_path(run: Run, spec: Spec, count: int, settings: WandbConfig) -> str:
    """entity/project/id, creating the sweep the first time."""
    file = run.folder / SWEEP_FILE
    with FileLock(run.folder / ".study.lock"):
        if not file.exists():
            # Values travel as key=value arguments, so every rank of a trial sees them.
            command = [
                "soundfence",
                "trial",
                str(run.folder.resolve()),
                *spec.content["command"][2:],
            ]
            content = spec.content | {"program": "soundfence", "command": command, "run_cap": count}
            project = settings.project or spec.content.get("project") or settings.project_name
            try:
                entity = settings.entity or spec.content.get("entity") or wandb.Api().default_entity
                with redirect_stdout(sys.stderr):
                    name = wandb.sweep(content, entity, project)
            except wandb.Error as error:
                raise InputError(
                    f"W&B did not create the sweep ({error}); wandb.mode=offline runs it here."
                ) from None
            write_json(file, {"sweep": f"{entity}/{project}/{name}"})
    return read_json(file)["sweep"]


def run_agents(
    run: Run, spec: Spec, count: int, settings: WandbConfig, environments: list[dict[str, str]]
) -> None:
    path = _sweep_path(run, spec, count, settings)
    log.info("Other machines can join with: wandb agent %s", path)
    shared = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        "WANDB_DIR": str(run.folder.resolve()),
        # Agents otherwise give up after a few trials that fail.
        "WANDB_AGENT_DISABLE_FLAPPING": "true",
        "WANDB_AGENT_MAX_INITIAL_FAILURES": str(count + 1),
    }
    command = [sys.executable, "-m", "wandb", "agent", "--forward-signals", path]
    agents = [
        subprocess.Popen(command, env=environment | shared, stdin=subprocess.DEVNULL, stdout=2)
        for environment in environments
    ]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for agent in agents:
            agent.wait()
    finally:
        for agent in agents:
            agent.terminate()
            agent.wait()


def run_trial(sweep: Path, config: str, overrides: Sequence[str]) -> None:
    name = os.environ.get("WANDB_RUN_ID", "")
    require(
        name.replace("-", "").replace("_", "").isalnum(), "Trials are started by 'wandb agent'."
    )
    # A machine that does not share the sweep's folder keeps its trials under its own runs/.
    folder = trial_folder(sweep if sweep.is_dir() else RUNS / sweep.name, name)
    chosen = read_yaml(Path(os.environ["WANDB_SWEEP_PARAM_PATH"]))
    values = {key: item["value"] for key, item in chosen.items() if isinstance(item, dict)}
    first_rank = os.environ.get("LOCAL_RANK", "0") == "0"
    state, error = "failed", "It crashed."
    try:
        if first_rank:
            record(folder, values, "running")
        resume = folder if (folder / "run.json").exists() else None
        train(load_config(config, [*overrides, "test=false"]), folder, resume, run_id=name)
        state, error = "finished", ""
    except Stopped:
        state, error = "stopped early", ""
        raise
    except InputError as refusal:
        error = str(refusal)
        raise
    finally:
        if first_rank:
            record(folder, values, state, error)

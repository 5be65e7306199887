"""What `train --resume` checks before it changes anything in the run's folder."""

import logging
import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer

from ...acoustics import Layout
from ...datamodules.fingerprints import corpus_fingerprint, digest
from ...datamodules.manifest import Manifest
from ...datamodules.measured_room import open_measured_room
from ...datamodules.settings import NOT_IN_VARIANTS
from ...inference.model_files import FILE_NAME
from ...lightning_modules.tracking import flatten
from ...support.errors import InputError, require
from ..config import PATH_KEYS, Config, as_overrides, load_config, stated_values
from .runs import Run, contents

# What may change: how long a run goes on, and where it runs.
RESUMABLE = ("trainer.", "wandb.", "checkpoint_seconds", "test", "data.workers", "data.test_scenes")

log = logging.getLogger(__name__)


def open_training(folder: Path) -> Run | None:
    """None if the run was killed before it had written more than its config."""
    if folder.is_dir() and contents(folder) == ["config.yaml"]:
        return None
    run = Run.open(folder)
    require(run.kind == "train", f"{folder} is not a training run.")
    return run


def _paths(values: dict[str, Any]) -> dict[str, str]:
    """By their keys under `data`, such as noise and variants.quiet.noise."""
    paths = {}
    for name, path in values.items():
        key, kind = name.removeprefix("data."), name.rpartition(".")[2]
        in_variant = name.startswith("data.variants.") and kind not in NOT_IN_VARIANTS
        if kind in PATH_KEYS and (key == kind or in_variant) and path and isinstance(path, str):
            paths[key] = path
    return paths


def _moves(had: dict[str, str], stated: dict[str, str]) -> list[str]:
    """Stating a path drops it from the variants, so their own paths follow it."""
    moved = {key: path for key, path in stated.items() if path != had.get(key)}
    kept = {key: path for key, path in had.items() if key.rpartition(".")[2] in moved}
    return [f"data.{key}={path}" for key, path in sorted((kept | moved).items())]


def _migrations(file: Path) -> list[str]:
    """Release 0.1.0 let a variant hold keys that it then ignored. Stating them drops them there."""
    data = stated_values(file, []).get("data", {})
    held = {key for variant in data.get("variants", {}).values() for key in variant}
    return as_overrides({f"data.{key}": data.get(key) for key in NOT_IN_VARIANTS if key in held})


def resumed_config(folder: Path, name: str, overrides: Sequence[str]) -> Config:
    """The run's own config, with the overrides. It must still be the same experiment."""
    open_training(folder)
    file = folder / "config.yaml"
    stated = flatten(stated_values(name or file, overrides), joint=".")
    # Files may have moved; `check_data` compares what is in them.
    had = _paths(flatten(stated_values(file, []), joint="."))
    moves = _moves(had, _paths(stated))
    for key in _paths(stated).keys() - had.keys():
        raise InputError(f"{folder} had no data.{key}, which cannot change when it is resumed.")
    migrations = _migrations(file)
    before = flatten(load_config(file, [*migrations, *moves]).to_dict(), joint=".")
    config = load_config(file, [*migrations, *overrides, *moves])
    after = flatten(config.to_dict(), joint=".")
    # A CONFIG only has to agree with the run; it may leave keys out.
    asked = after | {key: value for key, value in stated.items() if key in after}
    for key in before | asked:
        require(
            asked.get(key) == before.get(key) or key.startswith(RESUMABLE),
            f"{key} was {before.get(key)} in {folder}, and cannot change when it is resumed.",
        )
    return config


def _fingerprint(key: str, path: str) -> str:
    kind = key.rpartition(".")[2]
    if kind == "manifest":
        return Manifest(Path(path)).fingerprint
    if kind == "responses":
        return open_measured_room(path).fingerprint
    if kind == "layout":
        layout = Layout.from_file(path).to_dict()
        return digest([layout["mics"], layout["zones"]])
    return corpus_fingerprint(path, is_speech=kind == "speech")


def data_fingerprints(config: Config) -> dict[str, str]:
    paths = _paths(flatten(config.to_dict(), joint="."))
    return {key: _fingerprint(key, path) for key, path in paths.items()}


def check_data(run: Run, config: Config) -> None:
    earlier = _paths(flatten(stated_values(run.config_file, []), joint="."))
    for key, found in data_fingerprints(config).items():
        expected = run.inputs.get(key)
        if not expected and Path(earlier[key]).exists():  # release 0.1.0 stored no fingerprints
            expected = _fingerprint(key, earlier[key])
        require(
            found == (expected or found),
            f"data.{key} does not hold what {run.folder} was trained on, and cannot change when "
            "it is resumed. To go on with other data, start a new run with init=MODEL.",
        )


def checked_checkpoint(run: Run, module: LightningModule, trainer: Trainer) -> Path | None:
    """The checkpoint to continue from; None if the run has to start again, and has no result."""
    if not run.checkpoint.exists():
        require(
            not (run.folder / FILE_NAME).exists() and not run.metrics_file.exists(),
            f"{run.folder} has finished and its checkpoint is gone, so it cannot be resumed. "
            f"To train it further, start a new run with init={run.folder}.",
        )
        log.info("%s has no checkpoint, so it starts from its first step.", run.folder)
        return None
    damaged = InputError(
        f"{run.checkpoint} is damaged or is not this run's. Restore it from a copy, or delete it "
        "to start an unfinished run again."
    )
    with run.checkpoint.open("rb") as file:
        try:
            # torch does not check the archive's checksums.
            if zipfile.ZipFile(file).testzip():
                raise damaged
            file.seek(0)
            stored = torch.load(file, map_location="cpu", weights_only=True)
            module.on_load_checkpoint(stored)
            module.load_state_dict(stored["state_dict"])
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, OSError, EOFError):
            raise damaged from None
    require(
        not 0 < trainer.max_steps < stored["global_step"],
        f"{run.folder} is at step {stored['global_step']}, past the limit of {trainer.max_steps}.",
    )
    return run.checkpoint

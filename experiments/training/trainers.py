"""Lightning's Trainer, set up for scenes that are simulated on each rank."""

import logging
import math
import re
import warnings
from typing import Any

from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from ...datamodules.loaders import EPOCH_BATCHES
from ...datamodules.module import SceneDataModule
from ...lightning_modules.supervision import WholeCheckpoints
from ...support.errors import InputError, require
from .hardware import Launch, cluster_environment, without_auto
from .memory import ReturnMemory, reuse_freed_memory

HARDWARE_KEYS = ("accelerator", "devices", "num_nodes", "strategy")
ENDLESS = 10**12  # batches


def _quieten() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        ".*LeafSpec.* is deprecated",
        ".*find_unused_parameters=True was specified",
        ".*The `srun` command is available",
        ".*Grad strides do not match",
    ):
        warnings.filterwarnings("ignore", message)


def wrong_setting(error: Exception) -> InputError:
    return InputError(f"A trainer setting is wrong: {str(error).splitlines()[0]}")


def build_trainer(settings: dict[str, Any], callbacks: list[Callback]) -> Trainer:
    _quieten()
    reuse_freed_memory()
    settings = without_auto(settings)
    launch = Launch.find(settings)
    if launch and (settings.get("devices"), settings.get("num_nodes")) == (1, 1):
        settings |= {"devices": launch.devices, "num_nodes": launch.nodes}
    plugins: list[Any] = [WholeCheckpoints()]
    if environment := cluster_environment(launch, settings.get("num_nodes", 1)):
        plugins.append(environment)
    fixed = {
        "logger": False,  # the first rank gets its loggers once it has made the run's folder
        "enable_autolog_hparams": False,  # W&B gets the whole config
        "enable_checkpointing": False,
        "check_val_every_n_epoch": None,
        "max_epochs": -1,
        "limit_train_batches": None,
    }
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    settings = quiet | settings | fixed
    try:
        trainer = Trainer(**settings, callbacks=[*callbacks, ReturnMemory()], plugins=plugins)
    except (MisconfigurationException, ValueError, TypeError, OverflowError) as error:
        raise wrong_setting(error) from None
    if launch:
        require(
            (trainer.num_devices, trainer.num_nodes) == (launch.devices, launch.nodes),
            f"{launch.launcher} started processes for trainer.devices={launch.devices} "
            f"trainer.num_nodes={launch.nodes}; set those, or leave both out.",
        )
    return trainer


def check_training_limits(settings: dict[str, Any]) -> None:
    limited = settings.get("max_time") or settings.get("max_epochs")
    counts = ("max_epochs", "limit_train_batches", "log_every_n_steps", "accumulate_grad_batches")
    for key in ("max_steps", *counts):
        value = settings.get(key, 1)
        endless = key == "max_steps" and value == -1 and limited
        positive = type(value) is int and value > 0
        require(positive or endless, f"trainer.{key} must be a positive whole number, not {value}.")
    time = settings.get("max_time")
    timed = time is None or isinstance(time, dict) or re.fullmatch(r"\d+(:\d+){3}", str(time))
    require(timed, f"trainer.max_time must be DD:HH:MM:SS, such as 00:00:10:00, not {time}.")
    interval = settings["val_check_interval"]
    require(
        isinstance(interval, str | dict) or (type(interval) is int and interval > 0),
        f"trainer.val_check_interval must be a number of steps, not {interval}.",
    )


def train_in_one_epoch(trainer: Trainer, settings: dict[str, Any], module: SceneDataModule) -> None:
    """A limit in epochs becomes one in steps.

    An epoch's end would cut an accumulated step short, and start the loader's workers again.
    """
    module.epoch_batches, data = ENDLESS, module.config
    if "max_epochs" not in settings:
        return
    batches = (
        data.train_scenes / (data.batch_size * trainer.world_size) if data.train_scenes else None
    )
    batches = settings.get("limit_train_batches") or batches or EPOCH_BATCHES
    steps = math.ceil(settings["max_epochs"] * batches / trainer.accumulate_grad_batches)
    trainer.fit_loop.epoch_loop.max_steps = (
        min(steps, trainer.max_steps) if trainer.max_steps > 0 else steps
    )

"""Lightning's Trainer, set up for scenes that are simulated on each rank."""

import logging
import math
import re
import warnings
from typing import Any

from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from ...datamodules.settings import DataConfig
from ...lightning_modules.supervision import WholeCheckpoints
from ...support.errors import InputError, require
from .hardware import Launch, cluster_environment, without_auto
from .memory import ReturnMemory, reuse_freed_memory

HARDWARE_KEYS = ("accelerator", "devices", "num_nodes", "strategy")
EPOCH_BATCHES = 1000  # of endless scenes


def _quieten() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        ".*does not have many workers",
        ".*LeafSpec.* is deprecated",
        ".*called before the ``update`` method",  # a rank with no scenes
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
    if (settings.get("devices"), settings.get("num_nodes")) != (1, 1):
        # A batch with no synchronized scenes leaves part of pair-map unused.
        settings.setdefault("strategy", "ddp_find_unused_parameters_true")
    plugins: list[Any] = [WholeCheckpoints()]
    if environment := cluster_environment(launch, settings.get("num_nodes", 1)):
        plugins.append(environment)
    fixed = {
        "logger": False,
        "enable_checkpointing": False,
        "use_distributed_sampler": False,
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


def limit_epochs(trainer: Trainer, settings: dict[str, Any], data: DataConfig) -> None:
    """Training is one stream of scenes, so a limit in epochs becomes one in steps."""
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

"""Lightning's Trainer, set up for scenes that are simulated on each rank."""

import ctypes
import logging
import math
import os
import platform
import re
import warnings
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.plugins.environments import SLURMEnvironment

from ..acoustics.devices import has_fast_bf16
from ..acoustics.errors import InputError, require
from ..datamodules.settings import DataConfig
from ..lightning_modules.supervision import WholeCheckpoints

HARDWARE_KEYS = ("accelerator", "devices", "num_nodes", "strategy")
EPOCH_BATCHES = 1000  # of endless scenes
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def reuse_freed_memory() -> None:
    """glibc hands large blocks back to the system, and each step then faults its pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        for option in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 2**30)


def _quieten() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        ".*does not have many workers",
        ".*LeafSpec.* is deprecated",
        ".*called before the ``update`` method",  # a rank with no scenes
        ".*find_unused_parameters=True was specified",
        ".*Grad strides do not match",
    ):
        warnings.filterwarnings("ignore", message)


def build_trainer(settings: dict[str, Any], callbacks: list[Callback]) -> Trainer:
    _quieten()
    reuse_freed_memory()
    settings = dict(settings)
    if settings.get("precision") == "auto":
        fast = has_fast_bf16(settings.get("accelerator", "auto"))
        settings["precision"] = "bf16-mixed" if fast else "32-true"
    # Apple's GPU lacks the complex and integer operations that the simulator uses.
    if settings.get("accelerator", "auto") == "auto" and not torch.cuda.is_available():
        settings["accelerator"] = "cpu"
    if "LOCAL_WORLD_SIZE" in os.environ and settings.get("devices") == 1 == settings.get(
        "num_nodes"
    ):
        # torchrun has already said how many processes there are.
        settings["devices"] = int(os.environ["LOCAL_WORLD_SIZE"])
        settings["num_nodes"] = int(os.environ["WORLD_SIZE"]) // settings["devices"]
    if (settings.get("devices"), settings.get("num_nodes")) != (1, 1):
        # A batch with no synchronized scenes leaves part of pair-map unused.
        settings.setdefault("strategy", "ddp_find_unused_parameters_true")
    plugins: list[Any] = [WholeCheckpoints()]
    if SLURMEnvironment.detect() and "TORCHELASTIC_RUN_ID" not in os.environ:
        plugins.append(SLURMEnvironment(auto_requeue=False))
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
        return Trainer(**settings, callbacks=callbacks, plugins=plugins)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"A trainer setting is wrong: {str(error).splitlines()[0]}") from None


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

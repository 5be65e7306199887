"""Callbacks that watch over training: progress, budget, checkpoints and signals."""

import io
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import TorchCheckpointIO

from ..datamodules.workers import STOP_SIGNALS
from ..support.errors import InputError, Stopped
from ..support.files import replacing
from ..support.progress import Meter
from .tracking import Tracker


def raise_stopped(number: int, _: Any) -> None:
    raise Stopped(number)


@contextmanager
def on_stop_signals(handler: Callable[[int, Any], None] = raise_stopped) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


class Monitor(Callback):
    """Logs the loss, shows the time left, and adds up the budget across resumes."""

    def __init__(self) -> None:
        self.tracker = Tracker()
        self.spent = {"wall_minutes": 0.0, "cpu_minutes": 0.0}
        self.losses: list[torch.Tensor] = []
        self.note = ""
        self.meter: Meter | None = None

    def state_dict(self) -> dict[str, Any]:
        return dict(self.spent)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.spent = dict(state_dict)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.clocks = time.monotonic(), time.process_time()
        done = pl_module.progress()
        self.meter = Meter("Training", done) if trainer.is_global_zero else None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        before, self.clocks = self.clocks, (time.monotonic(), time.process_time())
        for key, then, now in zip(self.spent, before, self.clocks, strict=True):
            self.spent[key] += (now - then) / 60
        self.losses.append(outputs["loss"].detach() * trainer.accumulate_grad_batches)
        if trainer.global_step % trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self._log(trainer)
        if self.meter:
            self.meter.update(pl_module.done, f"(step {trainer.global_step}{self.note})")

    def _log(self, trainer: Trainer) -> None:
        loss = float(trainer.strategy.reduce(torch.stack(self.losses).mean()))
        self.losses, self.note = [], f", loss {loss:.3f}"
        if not math.isfinite(loss):
            raise InputError(f"The loss was NaN by step {trainer.global_step}; lower optim.lr.")
        rate = trainer.optimizers[0].param_groups[0]["lr"]
        self.tracker.figures({"train": {"loss": loss, "lr": rate}}, trainer.global_step)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.losses:
            self._log(trainer)
        self.teardown(trainer, pl_module, "fit")

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, _: BaseException) -> None:
        self.teardown(trainer, pl_module, "fit")

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.meter:
            self.meter.close()


class Checkpoints(Callback):
    """Saves every so often, at the end, and before stopping on SIGINT, SIGTERM or SIGUSR1.

    A signal only sets a flag. It is acted on between steps, by all ranks together, so that the
    weights are never saved half-updated. A second Ctrl-C stops at once.
    """

    def __init__(self, every_seconds: float) -> None:
        self.every_seconds, self.path = every_seconds, Path("unused on this rank")
        self.received = 0
        self.after_save: Callable[[], None] = lambda: None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.saved_at, self.step = time.monotonic(), trainer.global_step
        # Lightning has installed its handlers by now, and restores the caller's afterwards.
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, self._receive)

    def _receive(self, number: int, _: Any) -> None:
        self.received = self.received or number
        signal.signal(signal.SIGINT, signal.default_int_handler)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if trainer.global_step == self.step:
            return
        self.step = trainer.global_step
        self._act(trainer, pl_module, due=time.monotonic() - self.saved_at >= self.every_seconds)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._act(trainer, pl_module, due=True)

    def _act(self, trainer: Trainer, pl_module: LightningModule, due: bool) -> None:
        received = self.received
        if trainer.world_size > 1:
            votes = pl_module.all_gather(torch.tensor([received, due]))
            received, due = votes.amax(0).tolist()  # type: ignore[union-attr]
        if received or due:
            self._save(trainer, pl_module)
        if received:
            raise Stopped(received)

    def _save(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Weights that have diverged must not replace a checkpoint that could be resumed.
        if all(weight.isfinite().all() for weight in pl_module.parameters()):
            trainer.save_checkpoint(self.path, weights_only=False)
            self.after_save()
        self.saved_at = time.monotonic()


class WholeCheckpoints(TorchCheckpointIO):
    """Lightning writes through the temporary folder, which is not atomic across file systems."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        # Writing to a file itself, torch reports a full disk as an internal error.
        content = io.BytesIO()
        torch.save(checkpoint, content)
        with replacing(Path(path)) as partial, partial.open("wb") as file:
            file.write(content.getbuffer())
            file.flush()
            os.fsync(file.fileno())

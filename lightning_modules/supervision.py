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
from .optimizers import progress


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
    """Stops a run that diverges, shows the time left, and adds up the budget across resumes.

    Lightning's progress bars know no time limit, and fill a job's log with redrawn lines.
    """

    def __init__(self) -> None:
        self.spent = {"wall_minutes": 0.0, "cpu_minutes": 0.0}
        self.note = ""
        self.meter: Meter | None = None

    def state_dict(self) -> dict[str, Any]:
        return dict(self.spent)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.spent = dict(state_dict)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.clocks = time.monotonic(), time.process_time()
        done = progress(trainer)
        self.meter = Meter("Training", done) if trainer.is_global_zero else None

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        before, self.clocks = self.clocks, (time.monotonic(), time.process_time())
        for key, then, now in zip(self.spent, before, self.clocks, strict=True):
            self.spent[key] += (now - then) / 60
        if trainer.global_step % trainer.log_every_n_steps == 0:
            self._check_loss(trainer)
        if self.meter:
            done = trainer.lr_scheduler_configs[0].scheduler.done
            self.meter.update(done, f"(step {trainer.global_step}{self.note})")

    def _check_loss(self, trainer: Trainer) -> None:
        loss = float(trainer.callback_metrics["train/loss"])
        self.note = f", loss {loss:.3f}"
        if not math.isfinite(loss):
            raise InputError(f"The loss was NaN by step {trainer.global_step}; lower optim.lr.")

    def on_train_end(self, trainer: Any, pl_module: LightningModule) -> None:
        # Lightning leaves out the steps after the last whole logging interval.
        if trainer.global_step % trainer.log_every_n_steps:
            self._check_loss(trainer)
            last = {key: float(trainer.callback_metrics[key]) for key in ("train/loss", "train/lr")}
            for logger in trainer.loggers:
                logger.log_metrics(last, trainer.global_step - 1)
        self._close()

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.meter = Meter("Scoring") if trainer.is_global_zero else None
        if threading.current_thread() is threading.main_thread():
            # Lightning's test loop ignores SIGTERM. A rank that waits for another runs no handler.
            for number in STOP_SIGNALS:
                signal.signal(number, raise_stopped if trainer.world_size == 1 else signal.SIG_DFL)

    def on_test_batch_end(  # type: ignore[override]
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self.meter:
            self.meter.update((batch_idx + 1) / trainer.num_test_batches[0])

    def _close(self, *_: Any, **__: Any) -> None:
        if self.meter:
            self.meter.close()

    on_test_end = on_exception = _close


class Checkpoints(Callback):
    """Saves every so often, at the end, and before stopping on SIGINT, SIGTERM or SIGUSR1.

    A signal only sets a flag. It is acted on between steps, by all ranks together, so that the
    weights are never saved half-updated. A second Ctrl-C stops at once. ModelCheckpoint would save
    on Ctrl-C in the middle of a step, not at all on SIGUSR1, and over the last good weights.
    """

    def __init__(self, every_seconds: float) -> None:
        self.every_seconds, self.path = every_seconds, Path("unused on this rank")
        self.received = self.agreed = 0  # the signal: on this rank, and once all have saved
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
        self._stop_if_asked()

    def _stop_if_asked(self, *_: Any, **__: Any) -> None:
        if self.agreed:
            raise Stopped(self.agreed)

    # Lightning logs a step after its last hook, so stopping waits for the next one.
    on_train_batch_start = on_validation_start = _stop_if_asked

    def _act(self, trainer: Trainer, pl_module: LightningModule, due: bool) -> None:
        self.agreed = self.received
        if trainer.world_size > 1:
            votes = pl_module.all_gather(torch.tensor([self.agreed, due]))
            self.agreed, due = votes.amax(0).tolist()  # type: ignore[union-attr]
        if self.agreed or due:
            self._save(trainer, pl_module)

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

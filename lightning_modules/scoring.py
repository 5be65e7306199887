"""The callback that scores validation and test scenes, and logs figures, pictures and audio."""

import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from ..datamodules.workers import STOP_SIGNALS
from ..support.progress import Meter
from .metrics import SceneMetric
from .modules import Answer
from .supervision import raise_stopped
from .tracking import Tracker

EXAMPLES = 2
Label = tuple[str, int | None]
Illustrator = Callable[[Any, Any, int, Path], list[Path]]


class Scoring(Callback):
    """Afterwards, `summaries[split][label]` and `rows[split][label]` hold the results."""

    def __init__(
        self,
        metric: Callable[[int], SceneMetric],
        illustrate: Illustrator,
        labels: list[Label] | None = None,
    ) -> None:
        self.metric, self.illustrate, self.labels = metric, illustrate, labels or [("", None)]
        self.tracker = Tracker()
        self.scored_at: int | None = None
        self.summaries: dict[str, dict[Label, dict[str, Any]]] = {}
        self.rows: dict[str, dict[Label, list[dict[str, Any]]]] = {}

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.split = "test" if trainer.testing else "valid"
        if trainer.testing and threading.current_thread() is threading.main_thread():
            # Lightning's test loop ignores SIGTERM. A rank that waits for another runs no handler.
            for number in STOP_SIGNALS:
                signal.signal(number, raise_stopped if trainer.world_size == 1 else signal.SIG_DFL)
        count = trainer.datamodule.scenes[self.split].count  # type: ignore[attr-defined]
        self.metrics = {label: self.metric(count).to(pl_module.device) for label in self.labels}
        self.meter = Meter("Scoring") if trainer.testing and trainer.is_global_zero else None

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        for answer in outputs:
            self.metrics[answer.label].update(answer.batch, answer.output)
            if self.tracker.folder and not trainer.sanity_checking:
                self._show(answer, self.tracker.folder, trainer.global_step)
        if self.meter:
            self.meter.update((batch_idx + 1) / trainer.num_test_batches[0])

    def _show(self, answer: Answer, folder: Path, step: int) -> None:
        name, nodes = answer.label
        if nodes != self.labels[-1][1]:
            return
        place_of_model = [label[0] for label in self.labels if label[1] == nodes].index(name)
        for place, scene in enumerate(answer.batch.scenes):
            if scene.index < (EXAMPLES if len(self.labels) == 1 else 1):
                model = f"model{place_of_model + 1}-" if len(self.labels) > 1 else ""
                stem = folder / "media" / f"{self.split}-{model}scene{scene.index}"
                self.tracker.media(
                    "media", self.illustrate(answer.batch, answer.output, place, stem), step
                )

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for metric in self.metrics.values():
            metric.finish()
        if self.meter:
            self.meter.close()
        summaries = {label: metric.compute() for label, metric in self.metrics.items()}
        self.summaries[self.split] = summaries
        self.rows[self.split] = {label: metric.rows for label, metric in self.metrics.items()}
        if len(summaries) == 1 and not trainer.sanity_checking:
            (summary,) = summaries.values()
            self.scored_at = trainer.global_step
            self.tracker.figures({self.split: summary}, trainer.global_step)

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

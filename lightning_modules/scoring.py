"""The callback that scores validation and test scenes, and logs the figures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from lightning import Callback, LightningModule, Trainer

from .fence_metrics import FenceScoreboard
from .illustrations import illustrate_fence, illustrate_location, illustrate_meeting
from .localization_metrics import LocalizationScoreboard
from .meeting_metrics import MeetingScoreboard
from .scoreboard import Scoreboard, Scores
from .tracking import flatten, log_media

EXAMPLES = 2
Label = tuple[str, int | None]  # the model, and the node count that it was cut down to
ALONE: Label = ("", None)


class Answer(NamedTuple):
    """A validation or test step returns one of these for each group of scenes."""

    batch: Any
    output: Any
    label: Label = ALONE


class Scoring(Callback):
    """Afterwards, `scores[split][label]` holds the summary and each scene's row. With several
    loaders, `split` and the logged names end in /dataloader_idx_N, as Lightning's own do.

    The first scenes' pictures and audio go into the folder `media`, and to W&B if it is a logger.
    """

    Board: ClassVar[type[Scoreboard]]
    headline: ClassVar[str]  # the figure in the progress bar

    def __init__(self, media: str | Path | None = None, labels: Sequence[Label] = (ALONE,)) -> None:
        self.media, self.labels = media, labels
        self.scored_at: int | None = None
        self.scores: dict[str, dict[Label, Scores]] = {}

    @staticmethod
    def illustrate(batch: Any, output: Any, place: int, stem: Path, /) -> list[Path]:
        raise NotImplementedError

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.split = "test" if trainer.testing else "valid"
        self.boards: dict[int, dict[Label, Scoreboard]] = {}  # by loader

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if dataloader_idx not in self.boards:
            boards = {label: self.Board().to(pl_module.device) for label in self.labels}
            self.boards[dataloader_idx] = boards
        for answer in outputs:
            self.boards[dataloader_idx][answer.label].update(answer.batch, answer.output)
            if self.media and trainer.is_global_zero and not trainer.sanity_checking:
                self._show(answer, Path(self.media), trainer, dataloader_idx)

    def _show(self, answer: Answer, folder: Path, trainer: Trainer, loader: int) -> None:
        name, nodes = answer.label
        if nodes != self.labels[-1][1]:
            return
        place_of_model = [label[0] for label in self.labels if label[1] == nodes].index(name)
        for place, scene in enumerate(answer.batch.scenes):
            if scene.index < (EXAMPLES if len(self.labels) == 1 else 1):
                model = f"model{place_of_model + 1}-" if len(self.labels) > 1 else ""
                split = f"{self.split}{loader or ''}"
                stem = folder / f"{split}-{model}scene{scene.index}"
                log_media(trainer, self.illustrate(answer.batch, answer.output, place, stem))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loaders, self.boards = self.boards, {}
        for loader, boards in loaders.items():
            scores = {label: one.compute(trainer.world_size > 1) for label, one in boards.items()}
            if trainer.sanity_checking:
                continue
            suffix = f"/dataloader_idx_{loader}" if len(loaders) > 1 else ""
            self.scores[self.split + suffix], self.scored_at = scores, trainer.global_step
            if len(scores) == 1:
                self._log(pl_module, scores[self.labels[0]], suffix)

    def _log(self, module: LightningModule, scores: Scores, suffix: str) -> None:
        for name, value in flatten(scores.summary).items():
            module.log(
                f"{self.split}/{name}{suffix}",
                float(value),
                prog_bar=name == self.headline,
                sync_dist=True,  # all ranks hold the same figures, but Lightning would warn
                add_dataloader_idx=False,
            )

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end


class LocalizationScoring(Scoring):
    """An answer's output is a `Location`."""

    Board = LocalizationScoreboard
    headline = "mae_m"
    illustrate = staticmethod(illustrate_location)


class FenceScoring(Scoring):
    """An answer's output is a `Fenced`."""

    Board = FenceScoreboard
    headline = "si_sdr_db"
    illustrate = staticmethod(illustrate_fence)


class MeetingScoring(Scoring):
    """An answer's output is a list of `Voices`."""

    Board = MeetingScoreboard
    headline = "sdr_db"
    illustrate = staticmethod(illustrate_meeting)

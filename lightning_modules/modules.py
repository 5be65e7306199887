"""The LightningModules. Each is thin: a network brings its own loss."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from lightning import LightningModule
from lightning.pytorch.callbacks import Timer
from torch import Tensor, nn

from ..networks import Network
from ..networks.network import full_precision
from ..support.devices import without_tf32
from ..support.errors import check_version, require
from .optimizers import OptimConfig

CHECKPOINT_VERSION = 1


class Answer(NamedTuple):
    label: tuple[str, int | None]  # the model, and the node count that it was cut down to
    batch: Any
    output: Any


class TaskModule(LightningModule):
    def __init__(self, network: Network, optim: OptimConfig | None = None) -> None:
        super().__init__()
        self.network, self.optim = network, optim or OptimConfig()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optim.build(self.network)

    def progress(self) -> float:
        """From 0 to 1, by the nearer of the step limit and the time limit."""
        done = self.global_step / self.trainer.max_steps if self.trainer.max_steps > 0 else 0.0
        for timer in self.trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
                spent = timer.time_elapsed()
                done = max(done, self.trainer.strategy.broadcast(spent / (spent + left)))
        return min(done, 1.0)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Set from the progress, not stepped, so that a resumed run needs no scheduler state.
        self.done = self.progress()
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.optim.rate(self.done)

    def training_step(self, groups: list[Any], batch_idx: int) -> Tensor:
        sizes = [len(group.scenes) for group in groups]
        losses = [self.network.loss(g) * size for g, size in zip(groups, sizes, strict=True)]
        return torch.stack(losses).sum() / sum(sizes)

    def answer(self, batch: Any) -> Any:
        raise NotImplementedError

    @without_tf32()
    def validation_step(self, groups: list[Any], batch_idx: int) -> Any:
        with full_precision(torch.empty(0, device=self.device)):
            return [Answer(("", None), group, self.answer(group)) for group in groups]

    test_step = validation_step

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["soundfence"] = {"format_version": CHECKPOINT_VERSION}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        require("soundfence" in checkpoint, "That checkpoint is not one of soundfence's.")
        found = checkpoint["soundfence"]["format_version"]
        check_version("The checkpoint", found, CHECKPOINT_VERSION)


class LocalizationModule(TaskModule):
    def answer(self, batch: Any) -> Any:
        return self.network(batch.audio, batch.nodes)


class Fenced(NamedTuple):
    """[batch, zone, sample] at the reference microphone, in the poster's letters."""

    output: Tensor  # r′
    wanted: Tensor  # p
    passed: Tensor  # p′
    unwanted: Tensor  # b
    leaked: Tensor  # b′


class FenceModule(TaskModule):
    def answer(self, batch: Any) -> Fenced:
        signals, apply = self.network(batch)
        wanted = batch.parts[:, :-1]
        others = 1 - torch.eye(batch.parts.shape[1], device=wanted.device)[:-1]
        unwanted = torch.einsum("zp,bpms->bzms", others, batch.parts)
        return Fenced(signals, wanted[:, :, 0], apply(wanted), unwanted[:, :, 0], apply(unwanted))


class Comparison(LightningModule):
    """Tests several models at several node counts, on scenes that are rendered once."""

    def __init__(self, models: Mapping[str, TaskModule], nodes: list[int | None]) -> None:
        super().__init__()
        self.names, self.models, self.nodes = list(models), nn.ModuleList(models.values()), nodes

    @without_tf32()
    def test_step(self, groups: list[Any], batch_idx: int) -> Any:
        answers = []
        for group in groups:
            for count in self.nodes:
                batch = group if count is None else group.first_nodes(count)
                for name, model in zip(self.names, self.models, strict=True):
                    answers.append(Answer((name, count), batch, model.answer(batch)))  # type: ignore[operator]
        return answers

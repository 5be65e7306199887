"""The LightningModules. Each is thin: a network brings its own loss."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from lightning import Callback, LightningModule
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, nn

from ..datamodules.module import SceneDataModule
from ..inference.model_files import Model
from ..networks import NETWORKS
from ..networks.locating import Location, Nodes
from ..networks.network import full_precision
from ..support.devices import device_name, without_tf32
from ..support.errors import InputError, check_version, require, unknown
from ..support.files import read_yaml
from ..support.plugins import HOW_TO_SUPPLY, load_plugins
from .fence_metrics import Fenced
from .optimizers import OptimConfig, Schedule
from .scoring import Answer, FenceScoring, LocalizationScoring, Scoring

CHECKPOINT_VERSION = 1
SEEN = "seen"  # the key in a model's `training` for the marks of its manifests' rows


class Prediction(NamedTuple):
    indices: list[int]  # of the scenes
    output: Any


@contextmanager
def in_fp32(module: LightningModule) -> Iterator[None]:
    with without_tf32(), full_precision(torch.empty(0, device=module.device)):
        yield


class TaskModule(LightningModule):
    """`network` is a registered name, built with `options`, or a module with `forward` and `loss`.

    The other arguments are the `optim.*` keys.
    """

    task: ClassVar[str]
    Scoring: ClassVar[type[Scoring]]
    hparams: Any
    network: Any

    def __init__(
        self,
        network: str | nn.Module | None = None,
        options: Mapping[str, Any] | None = None,
        optimizer: str = OptimConfig.name,
        lr: float = OptimConfig.lr,
        weight_decay: float = OptimConfig.weight_decay,
        warmup: float = OptimConfig.warmup,
    ) -> None:
        super().__init__()
        load_plugins()
        self.network = self._built(network, options)
        names = [name for name, kind in NETWORKS.items() if kind is self.network.__class__]
        # Plain data alone, so that checkpoints load with weights_only=True.
        self.save_hyperparameters(
            {
                "network": names[0] if names else None,
                "options": dataclasses.asdict(self.network.options) if names else None,
                "optimizer": optimizer,
                "lr": lr,
                "weight_decay": weight_decay,
                "warmup": warmup,
            }
        )
        # What a model file says beside the weights: see `Model`.
        self.budget: dict[str, Any] = {"fine_tuned": False}
        self.layout: dict[str, Any] | None = None

    def _built(self, network: Any, options: Mapping[str, Any] | None) -> nn.Module:
        require(
            network is not None,
            "Give network=, a name or a module; a checkpoint names only a registered one.",
        )
        if isinstance(network, nn.Module):
            return network
        known = {name: kind for name, kind in NETWORKS.items() if kind.task == self.task}
        if network not in known:
            raise InputError(f"{unknown('network', network, known)} {HOW_TO_SUPPLY}")
        return known[network](known[network].Options(**options or {}))

    @property
    def optim(self) -> OptimConfig:
        """Read anew each time, since Lightning's Tuner changes `hparams.lr`."""
        given = self.hparams
        return OptimConfig(given.optimizer, given.lr, given.weight_decay, given.warmup)

    def configure_optimizers(self) -> Any:
        optimizer = self.optim.build(self)
        schedule = {"scheduler": Schedule(optimizer, self), "interval": "step"}
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def configure_callbacks(self) -> list[Callback]:
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        return [] if any(isinstance(one, self.Scoring) for one in callbacks) else [self.Scoring()]

    def setup(self, stage: str) -> None:
        # A batch may leave layers unused, as one with no synchronized scenes does in pair-map.
        # Lightning has no public way to tell that to a strategy that the user has chosen.
        if isinstance(self.trainer.strategy, DDPStrategy):
            self.trainer.strategy._ddp_kwargs.setdefault("find_unused_parameters", True)

    def on_train_start(self) -> None:
        steps = max(1, self.trainer.log_every_n_steps)  # type: ignore[attr-defined]
        self.losses: deque[Tensor] = deque(maxlen=steps * self.trainer.accumulate_grad_batches)
        for config in self.trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, Schedule):
                config.scheduler.catch_up()

    def loss(self, groups: list[Any]) -> Tensor:
        sizes = [len(group.scenes) for group in groups]
        losses = [self.network.loss(group) for group in groups]
        require(
            all(isinstance(loss, Tensor) and loss.numel() == 1 for loss in losses),
            f"{type(self.network).__name__}.loss must return one number, as a tensor.",
        )
        weighted = [loss * size for loss, size in zip(losses, sizes, strict=True)]
        return torch.stack(weighted).sum() / sum(sizes)

    def training_step(self, groups: list[Any], batch_idx: int) -> Tensor:
        loss = self.loss(groups)
        # Scenes differ so much that only the mean since the last logged step makes a curve.
        self.losses.append(loss.detach())
        # A progress bar reads the value at every step, which a GPU would have to wait for.
        shown = self.trainer.progress_bar_callback is not None
        self.log("train/loss", torch.stack([*self.losses]).mean(), shown, sync_dist=True)
        self.log("train/lr", loss.new_full((), self.trainer.optimizers[0].param_groups[0]["lr"]))
        return loss

    def answer(self, batch: Any) -> Any:
        """What the task's metrics read."""
        return self(batch)

    def validation_step(self, groups: list[Any], batch_idx: int) -> Any:
        with in_fp32(self):
            return [Answer(group, self.answer(group)) for group in groups]

    def test_step(self, groups: list[Any], batch_idx: int) -> Any:
        return self.validation_step(groups, batch_idx)

    def predict_step(self, groups: list[Any], batch_idx: int) -> list[Prediction]:
        with in_fp32(self):
            return [Prediction([one.index for one in g.scenes], self(g)) for g in groups]

    def on_fit_end(self) -> None:
        self._note_training()

    def _note_training(self) -> None:
        trainer: Any = self.trainer
        self.budget |= {
            "steps": trainer.global_step,
            "device": device_name(trainer.strategy.root_device),
            "world_size": trainer.world_size,
            "precision": trainer.precision,
        }
        if isinstance(data := trainer.datamodule, SceneDataModule):
            seen = sorted({*self.budget.get(SEEN, ()), *data.marks()})
            self.budget |= {"scenes": data.consumed, "speech": data.config.speech_name, SEEN: seen}
            self.layout = data.config.fixed_layout() if self._knows_one_array else None

    @property
    def _knows_one_array(self) -> bool:
        return "mics" in (self.hparams.options or {})

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.trainer.state.fn == "fit":
            self._note_training()
        about = {"budget": self.budget, "layout": self.layout}
        checkpoint["soundfence"] = {"format_version": CHECKPOINT_VERSION, **about}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        require("soundfence" in checkpoint, "That checkpoint is not one of soundfence's.")
        about = checkpoint["soundfence"]
        check_version("The checkpoint", about["format_version"], CHECKPOINT_VERSION)
        self.budget |= about.get("budget", {})
        self.layout = about.get("layout")

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *arguments: Any, **changes: Any) -> Self:  # type: ignore[override]
        stored = _first_release_hyperparameters(checkpoint_path)
        return super().load_from_checkpoint(checkpoint_path, *arguments, **stored | changes)

    def to_model(self) -> Model:
        require(
            self.hparams.network,
            f"A model file names its network, so register {type(self.network).__name__} first.",
        )
        require(
            self.layout or not self._knows_one_array,
            f"It is not known which array this {self.hparams.network} is for; train it first, or "
            "finish its run with --resume.",
        )
        return Model(self.hparams.network, self.network, dict(self.budget), self.layout)

    def save_model(self, path: str | Path) -> None:
        """Writes the model file that `locate`, `fence`, `evaluate` and `init` take."""
        require(Path(path).suffix == ".safetensors", f"{path} must end in .safetensors.")
        self.to_model().save(Path(path))


def _first_release_hyperparameters(checkpoint: Any) -> dict[str, Any]:
    """Release 0.1.0 kept them only in the config.yaml of the checkpoint's run folder."""
    file = Path(str(checkpoint)).resolve().parent.parent / "config.yaml"
    if not file.is_file() or not file.with_name("run.json").is_file():
        return {}
    if "hyper_parameters" in torch.load(checkpoint, "cpu", weights_only=True):
        return {}
    model, optim = (read_yaml(file)[key] for key in ("model", "optim"))
    return {"network": model.pop("name"), "options": model, "optimizer": optim.pop("name"), **optim}


class LocalizationModule(TaskModule):
    task = "localize"
    Scoring = LocalizationScoring

    def forward(self, batch: Any, nodes: Nodes | None = None) -> Location:
        """Takes a batch or, as its network does, audio and nodes."""
        inputs = (batch.audio, batch.nodes) if nodes is None else (batch, nodes)
        return self.network(*inputs)


class FenceModule(TaskModule):
    task = "fence"
    Scoring = FenceScoring

    def forward(self, batch: Any) -> Tensor:
        """[batch, zone, sample]"""
        return self.network(batch).signals

    def answer(self, batch: Any) -> Fenced:
        return Fenced.of(batch, self.network(batch))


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
                    answers.append(Answer(batch, model.answer(batch), (name, count)))  # type: ignore[operator]
        return answers

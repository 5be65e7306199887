"""The LightningModules. Each is thin: a network brings its own loss."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from lightning import Callback, LightningModule
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, nn

from ..datamodules.loaders import TrainingLoader
from ..datamodules.module import SceneDataModule, attach_data
from ..inference.model_files import (
    FILE_NAME,
    FORMAT_VERSION,
    Model,
    added_since,
    load_model,
    named_as_in,
)
from ..networks import NETWORKS
from ..networks.locating import CrowdExample, Location, Nodes, Talkers
from ..networks.network import full_precision
from ..support.devices import device_name, without_tf32
from ..support.errors import InputError, check_version, require, unknown
from ..support.files import read_yaml
from ..support.plugins import HOW_TO_SUPPLY, load_plugins
from .fence_metrics import Fenced
from .localization_metrics import CrowdAnswer
from .optimizers import OptimConfig, Schedule, make_room
from .scoring import Answer, FenceScoring, LocalizationScoring, Scoring

CASTING_PRECISIONS = ("16-true", "bf16-true", "64-true")
# Keys in a model's `training`:
SEEN = "seen"  # the marks of its manifests' rows
SPEECH = "speech"  # every release has stored this, if it knew what the model was trained on


class Prediction(NamedTuple):
    indices: list[int]  # of the scenes
    output: Any


@contextmanager
def in_fp32(module: LightningModule) -> Iterator[None]:
    with without_tf32(), full_precision(torch.empty(0, device=module.device)):
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Torch's generators start from the seed in here, and are as they were afterwards."""
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield


class TaskModule(LightningModule):
    """`network` is a registered name, built with `options`, or a module with `forward` and `loss`.

    The other arguments are the `optim.*` keys. A network's recipe applies only through a config.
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
        uncompiled = getattr(self.network, "_orig_mod", self.network)
        names = [name for name, kind in NETWORKS.items() if kind is uncompiled.__class__]
        # Plain data alone, so that checkpoints load with weights_only=True.
        self.save_hyperparameters(
            {
                "network": names[0] if names else None,
                "options": self.network.stored_options() if names else None,
                "optimizer": optimizer,
                "lr": lr,
                "weight_decay": weight_decay,
                "warmup": warmup,
            }
        )
        # What a model file says beside the weights: see `Model`.
        self.budget: dict[str, Any] = {"fine_tuned": False}
        self.layout: dict[str, Any] | None = None
        self._restoring = False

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
        trainer = self.trainer
        require(
            trainer.precision not in CASTING_PRECISIONS,
            f"Scenes and their transforms are in fp32, so precision={trainer.precision} cannot "
            "work; use 32-true, bf16-mixed or 16-mixed.",
        )
        for data in attach_data(trainer):
            self._check_data(data)
        # A batch may leave layers unused, as one with no synchronized scenes does in pair-map.
        # Lightning has no public way to tell that to a strategy that the user has chosen.
        may_skip = not getattr(self.network, "uses_all_weights", False)
        if may_skip and isinstance(trainer.strategy, DDPStrategy):
            trainer.strategy._ddp_kwargs.setdefault("find_unused_parameters", True)

    def _check_data(self, data: SceneDataModule) -> None:
        """Refuses scenes that the network was not built for."""

    def on_train_start(self) -> None:
        self._note_training()
        steps = max(1, self.trainer.log_every_n_steps)  # type: ignore[attr-defined]
        self.losses: deque[Tensor] = deque(maxlen=steps * self.trainer.accumulate_grad_batches)
        for config in self.trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, Schedule):
                config.scheduler.catch_up()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if loader := self._loader:
            self.budget["scenes"] = loader.data.consumed

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        self.budget["steps"] += 1

    @property
    def _loader(self) -> TrainingLoader | None:
        loader = self.trainer.train_dataloader
        return loader if isinstance(loader, TrainingLoader) else None

    def _step_seed(self, batch_idx: int) -> int:
        """For dropout and its like: the same after resuming, and another on each rank."""
        seed = loader.data.seed if (loader := self._loader) else torch.initial_seed()
        part = batch_idx % self.trainer.accumulate_grad_batches
        place = [seed, self.budget["steps"], part, self.global_rank]
        return int(np.random.SeedSequence(place).generate_state(1)[0])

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
        with seeded(self._step_seed(batch_idx), self.device):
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

    def validation_step(self, groups: list[Any], batch_idx: int, dataloader_idx: int = 0) -> Any:
        with in_fp32(self):
            return [Answer(group, self.answer(group)) for group in groups]

    def test_step(self, groups: list[Any], batch_idx: int, dataloader_idx: int = 0) -> Any:
        return self.validation_step(groups, batch_idx, dataloader_idx)

    def predict_step(
        self, groups: list[Any], batch_idx: int, dataloader_idx: int = 0
    ) -> list[Prediction]:
        with in_fp32(self):
            return [Prediction([one.index for one in g.scenes], self(g)) for g in groups]

    def on_fit_end(self) -> None:
        self._note_training()  # a resumed run may have had no step left

    def _note_training(self) -> None:
        """Also sets the data to where this model's training stopped, in any earlier fit."""
        trainer: Any = self.trainer
        self.budget |= {
            "steps": self.budget.get("steps", 0),
            "device": device_name(trainer.strategy.root_device),
            "world_size": trainer.world_size,
            "precision": trainer.precision,
        }
        if loader := self._loader:
            # A checkpoint of release 0.1.0 has only its step.
            by_steps = trainer.global_step * trainer.accumulate_grad_batches * loader.stride
            loader.data.consumed = self.budget.setdefault("scenes", by_steps)
            self._note_data(loader.data)

    def _note_data(self, data: SceneDataModule) -> None:
        seen = sorted({*self.budget.get(SEEN, ()), *data.marks()})
        self.budget |= {SPEECH: data.config.speech_name, SEEN: seen}
        self.layout = data.config.fixed_layout() if self._knows_one_array else None

    @property
    def _knows_one_array(self) -> bool:
        return "mics" in (self.hparams.options or {})

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        about = {"budget": dict(self.budget), "layout": self.layout}
        checkpoint["soundfence"] = {"format_version": FORMAT_VERSION, **about}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        require("soundfence" in checkpoint, "That checkpoint is not one of soundfence's.")
        about = checkpoint["soundfence"]
        check_version("The checkpoint", about["format_version"], FORMAT_VERSION)
        known = {"fine_tuned": self.budget["fine_tuned"], "steps": checkpoint["global_step"]}
        self.budget, self.layout = known | about.get("budget", {}), about.get("layout")
        added = added_since(self.network, about["format_version"], prefix="network.")
        checkpoint["state_dict"] = added | named_as_in(self, checkpoint["state_dict"])
        for stored in checkpoint.get("optimizer_states", []):
            make_room(stored, [name in added for name, _ in self.named_parameters()])
        self._restoring = True

    def load_state_dict(self, *arguments: Any, **options: Any) -> Any:
        """Weights that come alone, as from `ddp_fork`'s ranks, have learnt from unknown data."""
        if not self._restoring:
            self.budget.pop(SPEECH, None)
        self._restoring = False
        return super().load_state_dict(*arguments, **options)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *arguments: Any, **changes: Any) -> Self:  # type: ignore[override]
        """Release 0.1.0 kept all but the weights in other files of the checkpoint's run."""
        run = _first_release_run(checkpoint_path)
        stored = _stored_hyperparameters(run) if run else {}
        module = super().load_from_checkpoint(checkpoint_path, *arguments, **stored | changes)
        if run and (run / FILE_NAME).is_file():
            finished = load_model(run, cls.task)
            module.budget, module.layout = module.budget | finished.training, finished.layout
        return module

    def to_model(self, data: SceneDataModule | None = None) -> Model:
        require(
            self.hparams.network,
            f"A model file names its network, so register {type(self.network).__name__} first.",
        )
        if data is not None:
            require(
                isinstance(data, SceneDataModule), "data must be one of soundfence's DataModules."
            )
            self._check_data(data)
            self._note_data(data)
        require(
            self.layout or not self._knows_one_array,
            f"It is not known which array this {self.hparams.network} is for; give the DataModule "
            "that it was trained on, as in save_model(path, data).",
        )
        return Model(self.hparams.network, self.network, dict(self.budget), self.layout)

    def save_model(self, path: str | Path, data: SceneDataModule | None = None) -> None:
        """Writes the model file that `locate`, `fence`, `evaluate` and `init` take.

        `data` is what it was trained on, if that happened in another module or process.
        """
        require(Path(path).suffix == ".safetensors", f"{path} must end in .safetensors.")
        self.to_model(data).save(Path(path))


def _first_release_run(checkpoint: Any) -> Path | None:
    run = Path(str(checkpoint)).resolve().parent.parent
    if not all((run / name).is_file() for name in ("config.yaml", "run.json")):
        return None
    return None if "hyper_parameters" in torch.load(checkpoint, "cpu", weights_only=True) else run


def _stored_hyperparameters(run: Path) -> dict[str, Any]:
    model, optim = (read_yaml(run / "config.yaml")[key] for key in ("model", "optim"))
    return {"network": model.pop("name"), "options": model, "optimizer": optim.pop("name"), **optim}


class LocalizationModule(TaskModule):
    task = "localize"
    Scoring = LocalizationScoring

    def forward(self, batch: Any, nodes: Nodes | None = None) -> Location:
        """Takes a batch or, as its network does, audio and nodes."""
        inputs = (batch.audio, batch.nodes) if nodes is None else (batch, nodes)
        return self.network(*inputs)

    def answer(self, batch: Any) -> Location | CrowdAnswer:
        if not isinstance(batch, CrowdExample):
            return self(batch)
        # A user's own module may have `forward` alone.
        search = getattr(self.network, "all_talkers", None)
        found = search(batch.audio, batch.nodes) if search else Talkers.of_one(self(batch))
        return CrowdAnswer.of(batch, found)


class FenceModule(TaskModule):
    task = "fence"
    Scoring = FenceScoring

    def forward(self, batch: Any) -> Tensor:
        """[batch, zone, sample]"""
        return self.network(batch).signals

    def answer(self, batch: Any) -> Fenced:
        return Fenced.of(batch, self.network(batch))

    def _check_data(self, data: SceneDataModule) -> None:
        if not self._knows_one_array:
            return
        name, options = self.hparams.network, self.hparams.options
        sizes = data.config.network_sizes()
        require(
            all(sizes.values()),
            f"{name} learns one array and its zones, so they must be the same in every scene; "
            "give the data a layout, or zones as in fence/poster.",
        )
        needed = {key: size for key, size in sizes.items() if options.get(key, size) != size}
        require(not needed, f"This {name} does not fit the data; build it with options={needed}.")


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

"""The LightningDataModules: loaders carry scene descriptions, rendered after the transfer."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from lightning import LightningDataModule, Trainer
from lightning.pytorch.utilities import CombinedLoader
from torch import distributed

from ..simulators import SimulatorConfig
from ..support.devices import memory_bytes
from ..support.errors import require, unknown
from ..support.plugins import load_plugins
from .corpus import SPLITS
from .fence_scenes import FenceScenes
from .loaders import SceneLoader, TrainingLoader
from .localize_scenes import LocalizeScenes
from .manifest import Manifest, RecordedScenes
from .meeting_scenes import MeetingScenes
from .scenes import Scenes
from .settings import DEFAULT_SAMPLER, DataConfig
from .workers import default_workers

BYTES_PER_SAMPLE = 16  # at the least: four fp32 copies of the audio exist while it is rendered


class SceneDataModule(LightningDataModule):
    """A rendered batch is a list of groups, each with scenes of one shape.

    `keys` are `data.*` keys, which change `config` or else the defaults. `seen` marks the
    recordings that the model has learnt from, which are kept out of its test.
    """

    Scenes: ClassVar[type[Scenes]]
    config: Any
    manifest: Manifest | None = None
    epoch_batches: int | None = None  # unset: a pass over `train_scenes`, or 1,000

    def __init__(
        self,
        config: Any = None,
        simulator: SimulatorConfig | None = None,
        seed: int = 0,
        training: bool = True,
        seen: Collection[str] = (),
        **keys: Any,
    ) -> None:
        super().__init__()
        load_plugins()
        self.config = self._settings(config, _plain(keys))
        self.seed, self.seen = seed, seen
        self.scenes = self.datasets(simulator or SimulatorConfig(), training)
        self.consumed = 0  # the place in the stream of training scenes, of all ranks together

    def _settings(self, config: DataConfig | None, keys: dict[str, Any]) -> DataConfig:
        """The keys are a later layer, as key=value is over a config's file."""
        values = dataclasses.asdict(config) if config else {}
        for variant in values.get("variants", {}).values():
            for key in keys:
                variant.pop(key, None)
        kind = self.Scenes.find_sampler((values | keys).get("scenes", DEFAULT_SAMPLER)).Settings
        known = kind.key_names()
        for key in keys.keys() - known:
            raise unknown("data key", key, known)
        settings = kind(**{key: value for key, value in (values | keys).items() if key in known})
        for name, why in settings.keys_without_effect().items():
            key = name.removeprefix("data.").partition(".")[0]
            require(keys.get(key) in (None, {}), f"{name} would have no effect: {why.reason}.")
        return settings

    def datasets(self, simulator: SimulatorConfig, training: bool) -> dict[str, Any]:
        return {
            split: self.Scenes(self.config, simulator, self.seed, split, training, self.seen)
            for split in SPLITS
        }

    def batch(self, split: str = "train", first: int = 0, device: Any = "cpu") -> Any:
        """Of the `batch_size` scenes from `first` on, those that have the same shape as it."""
        if split not in self.scenes:
            raise unknown("split", split, self.scenes)
        dataset, end = self.scenes[split], first + self.config.batch_size
        scenes = [dataset[index] for index in range(first, min(end, dataset.count or end))]
        require(scenes, f"The {split} split has only {dataset.count} scenes.")
        alike = [scene for scene in scenes if scene.shape == scenes[0].shape]
        return self.render(split, alike, torch.device(device))[0]

    def marks(self) -> Collection[str]:
        """Of the recordings that a model has seen, once it is trained on this."""
        if self.config.responses:
            learnt = [self.scenes[split].measured.marks for split in ("train", "valid")]
            return set(self.seen).union(*learnt)
        return self.manifest.marks(self.seen) if self.manifest else self.seen

    def state_dict(self) -> dict[str, Any]:
        return {"consumed": self.consumed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.consumed = state_dict["consumed"]

    @property
    def running_trainer(self) -> Any:
        """None between a Trainer's calls, when its ranks and limits no longer apply."""
        return self.trainer if self.trainer and self.trainer.state.status == "running" else None

    def ranks(self) -> tuple[int, int]:
        """This one, and how many there are."""
        if trainer := self.running_trainer:
            return trainer.global_rank, trainer.world_size
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return 0, 1

    def workers(self) -> int:
        if self.config.workers is not None:
            return self.config.workers
        if not (trainer := self.running_trainer):
            return default_workers(torch.cuda.is_available(), ranks_here=1)
        return default_workers(trainer.strategy.root_device.type == "cuda", trainer.num_devices)

    def train_dataloader(self) -> SceneLoader:
        return TrainingLoader(self, "train")

    def val_dataloader(self) -> SceneLoader:
        return SceneLoader(self, "valid")

    def test_dataloader(self) -> SceneLoader:
        return SceneLoader(self, "test")

    def predict_dataloader(self) -> SceneLoader:
        return self.test_dataloader()

    @torch.no_grad()
    def render(self, split: str, scenes: Sequence[Any], device: torch.device) -> list[Any]:
        if device.type == "cpu":
            _check_memory(scenes)
        groups = defaultdict(list)
        for scene in scenes:
            groups[scene.shape].append(scene)
        return [self.scenes[split].render(group, device) for group in groups.values()]


def attach_data(trainer: Trainer) -> list[SceneDataModule]:
    """Those that the Trainer was given, themselves or as loaders. Each then knows the Trainer.

    Lightning shows its loaders only once it has asked for their lengths, which is too late.
    """
    loops = (trainer.fit_loop, trainer.validate_loop, trainer.test_loop, trainer.predict_loop)
    given = CombinedLoader([loop._data_source.instance for loop in loops]).flattened
    owners = [one.data if isinstance(one, SceneLoader) else one for one in given]
    found = [data for data in owners if isinstance(data, SceneDataModule)]
    for data in found:
        data.trainer = trainer
    return found


def _plain(value: Any) -> Any:
    """As a YAML file would hold it."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return value.tolist()
    return str(value) if isinstance(value, Path) else value


def _check_memory(scenes: Sequence[Any]) -> None:
    """Linux grants what it does not have, and then kills the process without a word."""
    samples = sum(scene.shape[0] * scene.shape[1] for scene in scenes)
    needed, present = BYTES_PER_SAMPLE * samples, memory_bytes()
    require(
        needed <= present,
        f"A batch needs over {needed / 1e9:.0f} GB of memory, and there are {present / 1e9:.0f}; "
        "lower data.seconds, data.nodes or the batch size.",
    )


class LocalizationDataModule(SceneDataModule):
    Scenes = LocalizeScenes

    def datasets(self, simulator: SimulatorConfig, training: bool) -> dict[str, Any]:
        if not self.config.manifest:
            return super().datasets(simulator, training)
        self.manifest = Manifest(Path(self.config.manifest))
        splits = self.manifest.splits(training, self.seen)
        return {
            split: RecordedScenes(self.config, splits[split], self.seed, split) for split in SPLITS
        }


class FenceDataModule(SceneDataModule):
    Scenes = FenceScenes


class MeetingDataModule(SceneDataModule):
    Scenes = MeetingScenes

"""The LightningDataModules: loaders carry scene descriptions, rendered after the transfer."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader

from ..simulators import SimulatorConfig
from ..support.devices import memory_bytes
from ..support.errors import require
from .corpus import SPLITS
from .fence_scenes import FenceScenes
from .localize_scenes import LocalizeScenes
from .manifest import Manifest, RecordedScenes
from .scenes import Scenes
from .workers import default_workers, leave_signals_to_parent

BYTES_PER_SAMPLE = 16  # at the least: four fp32 copies of the audio exist while it is rendered


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, count: int, group: int) -> np.ndarray:
    runs = np.random.default_rng([seed, epoch]).permutation(-(-count // group))
    order = (runs[:, None] * group + np.arange(group)).ravel()
    return order[order < count]


class TrainingBatches:
    """An endless run of batches, dealt to the ranks in turn, from the step that training is at."""

    def __init__(self, data: "SceneDataModule") -> None:
        self.data = data

    def __iter__(self) -> Iterator[list[int]]:
        data, trainer = self.data, self.data.trainer
        size, count = data.config.batch_size, data.scenes["train"].count
        rank, ranks = data.ranks()
        first = trainer.global_step * trainer.accumulate_grad_batches if trainer else 0
        for step in itertools.count(first):
            start = (step * ranks + rank) * size
            places = range(start, start + size)
            if count is None:
                yield list(places)
            else:
                order = partial(_epoch_order, data.seed, count=count, group=data.config.group_size)
                yield [int(order(p // count)[p % count]) for p in places]


class SceneDataModule(LightningDataModule):
    """A rendered batch is a list of groups, each with scenes of one shape.

    `seen` marks the recordings that the model has learnt from, which are kept out of its test.
    """

    Scenes: ClassVar[type[Scenes]]
    manifest: Manifest | None = None

    def __init__(
        self,
        config: Any,
        simulator: SimulatorConfig | None = None,
        seed: int = 0,
        training: bool = True,
        seen: Collection[str] = (),
    ) -> None:
        super().__init__()
        self.config, self.seed, self.seen = config, seed, seen
        self.usual_workers = default_workers(torch.cuda.is_available(), ranks_here=1)
        self.scenes = self.datasets(simulator or SimulatorConfig(), training)

    def datasets(self, simulator: SimulatorConfig, training: bool) -> dict[str, Any]:
        return {split: self.Scenes(self.config, simulator, self.seed, split) for split in SPLITS}

    def setup(self, stage: str) -> None:
        if self.trainer:
            on_gpu = self.trainer.strategy.root_device.type == "cuda"
            self.usual_workers = default_workers(on_gpu, self.trainer.num_devices)

    def ranks(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def train_dataloader(self) -> DataLoader:
        return self._loader("train", TrainingBatches(self))

    def val_dataloader(self) -> DataLoader:
        return self._loader("valid", self._once("valid"))

    def test_dataloader(self) -> DataLoader:
        return self._loader("test", self._once("test"))

    def _once(self, split: str) -> list[list[int]]:
        """Every scene once. Ranks that run out get empty batches, so that they stay in step."""
        count, size = self.scenes[split].count, self.config.eval_batch_size
        rank, ranks = self.ranks()
        starts = range(rank * size, count + rank * size, ranks * size)
        return [list(range(start, min(start + size, count))) for start in starts]

    def _loader(self, split: str, batches: Any) -> DataLoader:
        return DataLoader(
            self.scenes[split],
            batch_sampler=batches,
            collate_fn=partial(Described, split),
            num_workers=self.usual_workers if self.config.workers is None else self.config.workers,
            worker_init_fn=leave_signals_to_parent,
        )

    def transfer_batch_to_device(
        self, batch: "Described", device: torch.device, dataloader_idx: int
    ) -> list[Any]:
        return self.render(batch.split, batch.scenes, device)

    @torch.no_grad()
    def render(self, split: str, scenes: Sequence[Any], device: torch.device) -> list[Any]:
        if device.type == "cpu":
            _check_memory(scenes)
        groups = defaultdict(list)
        for scene in scenes:
            groups[scene.shape].append(scene)
        return [self.scenes[split].render(group, device) for group in groups.values()]


def _check_memory(scenes: Sequence[Any]) -> None:
    """Linux grants what it does not have, and then kills the process without a word."""
    samples = sum(scene.shape[0] * scene.shape[1] for scene in scenes)
    needed, present = BYTES_PER_SAMPLE * samples, memory_bytes()
    require(
        needed <= present,
        f"A batch needs over {needed / 1e9:.0f} GB of memory, and there are {present / 1e9:.0f}; "
        "lower data.seconds, data.nodes or the batch size.",
    )


class Described:
    """A batch before rendering. Not a container, so that Lightning passes it on untouched."""

    def __init__(self, split: str, scenes: Sequence[Any]) -> None:
        self.split, self.scenes = split, scenes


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

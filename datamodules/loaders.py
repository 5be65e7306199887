"""Which scenes each rank gets, and the loader that describes them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from .workers import leave_signals_to_parent

if TYPE_CHECKING:
    from .module import SceneDataModule

EPOCH_BATCHES = 1000  # of endless scenes


class Described:
    """A batch before rendering. Moving it to a device, as Lightning does, renders it there."""

    def __init__(self, data: "SceneDataModule", split: str, scenes: Sequence[Any]) -> None:
        self.data, self.split, self.scenes = data, split, scenes

    def to(self, device: torch.device | str) -> list[Any]:
        return self.data.render(self.split, self.scenes, torch.device(device))


class SceneLoader:
    """Every scene once. Ranks that run out get empty batches, so that they stay in step.

    It is not a DataLoader itself, as Lightning would deal its scenes to the ranks a second time.
    """

    def __init__(self, data: "SceneDataModule", split: str) -> None:
        self.data, self.split, self.dataset = data, split, data.scenes[split]

    @property
    def batch_size(self) -> int:
        return self.data.config.eval_batch_size

    @property
    def stride(self) -> int:
        """The scenes in one batch of all ranks."""
        return self.data.ranks()[1] * self.batch_size

    def __len__(self) -> int:
        return -(-self.dataset.count // self.stride)

    def places(self, first: int) -> Iterator[range]:
        # The rank is read now, since a loader may be made before the ranks have started.
        own, stride = first + self.data.ranks()[0] * self.batch_size, self.stride
        for batch in range(len(self)):
            start = own + batch * stride
            yield range(start, start + self.batch_size)

    def indices(self) -> Iterable[list[int]]:
        return ([p for p in places if p < self.dataset.count] for places in self.places(0))

    def __iter__(self) -> Iterator[Described]:
        workers = self.data.workers()
        if workers and len(self):
            # The first scene makes librosa import more. In a forked worker that would take seconds
            # every epoch, and W&B's import hooks would raise.
            self.dataset[0]
        loader = DataLoader(
            self.dataset,
            batch_sampler=self.indices(),
            collate_fn=list,
            num_workers=workers,
            worker_init_fn=leave_signals_to_parent,
        )
        for scenes in loader:
            yield Described(self.data, self.split, scenes)


class TrainingLoader(SceneLoader):
    """Each epoch takes up one stream of scenes where the last one, or a checkpoint, left it."""

    @property
    def batch_size(self) -> int:
        return self.data.config.batch_size

    def __len__(self) -> int:
        if self.data.epoch_batches:
            return self.data.epoch_batches
        if self.dataset.count:
            return super().__len__()
        limit = getattr(self.data.running_trainer, "limit_train_batches", None)
        return limit if isinstance(limit, int) else EPOCH_BATCHES

    def indices(self) -> Iterable[list[int]]:
        overfitting = getattr(self.data.running_trainer, "overfit_batches", 0)
        first = 0 if overfitting else self.data.consumed
        return ([*map(self._scene_at, places)] for places in self.places(first))

    def _scene_at(self, place: int) -> int:
        if not self.dataset.count:
            return place
        turn, place = divmod(place, self.dataset.count)
        order = _shuffled(self.data.seed, turn, self.dataset.count, self.data.config.group_size)
        return int(order[place])

    def __iter__(self) -> Iterator[Described]:
        for batch in super().__iter__():
            self.data.consumed += self.stride
            yield batch

    @property
    def batch_sampler(self) -> Any:
        """Where Lightning looks for `set_epoch`."""
        return SimpleNamespace(sampler=self)

    def set_epoch(self, epoch: int) -> None:
        """Lightning restores no loader between epochs. If no module has, skip the past ones."""
        self.data.consumed = self.data.consumed or epoch * len(self) * self.stride

    def state_dict(self) -> dict[str, Any]:
        return self.data.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.data.load_state_dict(state_dict)


@lru_cache(maxsize=2)
def _shuffled(seed: int, turn: int, count: int, group: int) -> np.ndarray:
    """The order of one pass over a fixed set. Scenes of one shape stay together."""
    runs = np.random.default_rng([seed, turn]).permutation(-(-count // group))
    order = (runs[:, None] * group + np.arange(group)).ravel()
    return order[order < count]

"""The localization task's data: its samplers, its targets and its files."""

import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..acoustics.layout import MIN_NODES
from ..acoustics.nodes import DOUBTS, Nodes
from ..simulators import Scene, SceneBatch
from ..support.devices import to_device
from ..support.errors import require
from .crowds import CrowdData, CrowdSampler
from .localize_samplers import ScatteredNodes
from .localize_settings import LocalizeData
from .sampler import Sampler
from .scenes import Scenes, TaskFiles
from .settings import DEFAULT_SAMPLER


@dataclass
class LocalizeBatch:
    """A `LocalizationExample`, and what metrics need."""

    audio: Tensor
    nodes: Nodes
    talker: Tensor
    distances: Tensor
    mismatch: Tensor
    scenes: Sequence[Any]  # simulated or recorded; each has an index, a layout and a talker
    cells: int  # along each side of the grid that answers are scored on
    listed_rooms: Sequence[bool]  # whether each room was named beforehand, and not drawn

    @property
    def mixture(self) -> Tensor:
        """The audio, by the name that it has in every task."""
        return self.audio

    @property
    def node_count(self) -> int:
        """A simulated array is one node. Of a recording, each microphone is."""
        arrays = self.scenes[0].layout.recorder_mics() if isinstance(self.scenes[0], Scene) else {}
        return len(arrays) or self.audio.shape[1]

    def first_nodes(self, count: int) -> "LocalizeBatch":
        """As if only those had recorded. Of its scenes, only the layouts are cut."""
        count = count * self.audio.shape[1] // self.node_count  # of microphones
        scenes = [copy.copy(scene) for scene in self.scenes]
        for scene in scenes:
            scene.layout = scene.layout.subset(slice(count))
        return dataclasses.replace(
            self,
            audio=self.audio[:, :count],
            nodes=Nodes.from_layouts([scene.layout for scene in scenes], self.audio.device),
            distances=self.distances[:, :count],
            scenes=scenes,
        )


@dataclass
class CrowdBatch(LocalizeBatch):
    """Also a `CrowdExample`. Its `talker` is the first of the `talkers`."""

    talkers: Tensor
    mics: Tensor

    def first_nodes(self, count: int) -> LocalizeBatch:
        fewer = dataclasses.replace(self, mics=self.mics[:, :count])
        return LocalizeBatch.first_nodes(fewer, count)


class LocalizeScenes(Scenes):
    samplers: ClassVar[dict[str, type[Sampler]]] = {
        DEFAULT_SAMPLER: ScatteredNodes,
        "crowd": CrowdSampler,
    }
    config: LocalizeData

    def check(self, scene: Scene) -> None:
        require(scene.sources[0].role == "talker", "The first source must be the talker to locate.")
        require(len(scene.mics) >= MIN_NODES, f"Locating needs at least {MIN_NODES} microphones.")

    def with_targets(self, batch: SceneBatch) -> LocalizeBatch:
        talker = batch.positions[:, 0]
        mismatch = [(None, *DOUBTS).index(scene.mismatch) for scene in batch.scenes]
        targets = LocalizeBatch(
            audio=batch.mixture,
            nodes=batch.nodes,
            talker=talker,
            distances=(batch.mics - talker[:, None]).norm(dim=-1),
            mismatch=to_device(mismatch, talker.device, torch.int64),
            scenes=batch.scenes,
            cells=self.config.cells,
            listed_rooms=[self._is_listed(scene.layout.room) for scene in batch.scenes],
        )
        if not isinstance(self.config, CrowdData):
            return targets
        talkers = [to_device(_talkers(scene), talker.device) for scene in batch.scenes]
        padded = pad_sequence(talkers, batch_first=True, padding_value=torch.nan)
        return CrowdBatch(**vars(targets), talkers=padded, mics=batch.mics)

    def _is_listed(self, room: np.ndarray | None) -> bool:
        return room is not None and any(room.tolist() in one.listed_rooms for one in self.variants)

    def files(self, batch: LocalizeBatch) -> TaskFiles:
        talker = batch.scenes[0].talker
        columns = dict(zip("xyz", talker.round(4).tolist(), strict=True))
        truth = {"talker": talker.tolist(), "talkers": _talkers(batch.scenes[0]).tolist()}
        return TaskFiles(truth, {}, columns)


def _talkers(scene: Scene) -> np.ndarray:
    """[talker, 3]"""
    return scene.positions[[source.role == "talker" for source in scene.sources]]

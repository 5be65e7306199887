"""One split's scenes as a dataset, and what a task adds to that."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..acoustics import SAMPLE_RATE
from ..simulators import ImageMethod, Scene, SceneBatch, SimulatorConfig, render
from ..support.errors import InputError, require, unknown
from ..support.plugins import HOW_TO_SUPPLY
from .corpus import SPLITS, open_corpus
from .measured_room import open_measured_room
from .measured_samplers import IN_MEASURED_ROOM
from .sampler import Sampler
from .settings import DataConfig


class TaskFiles(NamedTuple):
    """What `soundfence simulate` writes of a scene, beyond what it writes for every task."""

    truth: dict[str, Any]  # more keys of truth.json
    audio: dict[str, Tensor]  # by file name, on the mixture's scale
    manifest_row: dict[str, Any]  # more columns of manifest.csv; with none, there is no manifest


class Scenes(torch.utils.data.Dataset):
    """A task names its samplers, and says which targets and files follow from a rendered batch."""

    samplers: ClassVar[dict[str, type[Sampler]]]  # by `data.scenes`

    def __init__(
        self,
        config: DataConfig,
        simulator: SimulatorConfig,
        seed: int,
        split: str,
        training: bool = True,
        seen: Collection[str] = (),
    ) -> None:
        self.config, self.seed, self.split = config, seed, split
        self.sampler = self.find_sampler(config.scenes)
        self.propagation: Any = ImageMethod(simulator, shortcuts=split == "train")
        self.measured = None
        if config.responses:
            self.measured = open_measured_room(config.responses).in_split(split, training, seen)
            self.sampler = IN_MEASURED_ROOM.get(self.sampler, self.sampler)
            self.propagation = self.measured.responses
        self.shares, variants = config.shares_and_variants()
        self.variants = [variant.in_effect() for variant in variants]
        self.count: int | None = getattr(config, f"{split}_scenes")
        # Opened now, so that a bad folder is refused before any work, and workers inherit them.
        open_corpus(config.speech)
        for variant in self.variants:
            if variant.noise:
                open_corpus(variant.noise, is_speech=False)

    @classmethod
    def find_sampler(cls, name: object) -> type[Sampler]:
        if str(name) not in cls.samplers:
            raise InputError(f"{unknown('data.scenes', name, cls.samplers)} {HOW_TO_SUPPLY}")
        return cls.samplers[str(name)]

    def __getitem__(self, index: int) -> Scene:
        group = index // self.config.group_size if self.split == "train" else index
        run = np.random.default_rng([self.seed, SPLITS.index(self.split), 1, group])
        variant = self.variants[run.choice(len(self.variants), p=self.shares)]
        scene = self.sampler(variant, self.seed, self.split, index, run, self.measured).sample()
        require(isinstance(scene, Scene), f"{self.sampler.__name__}.sample must return a Scene.")
        require(scene.sample_rate == SAMPLE_RATE, f"Networks need scenes at {SAMPLE_RATE:,} Hz.")
        self.check(scene)
        scene.index = index
        return scene

    def render(self, scenes: Sequence[Scene], device: torch.device) -> Any:
        return self.with_targets(render(scenes, device, self.propagation))

    def check(self, scene: Scene) -> None:
        """Refuses a scene that the task cannot use."""
        raise NotImplementedError

    def with_targets(self, batch: SceneBatch) -> Any:
        """The task's own batch. It keeps no more than networks and metrics read."""
        raise NotImplementedError

    def files(self, batch: Any) -> TaskFiles:
        """Of the first scene in the task's batch."""
        raise NotImplementedError

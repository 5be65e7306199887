"""Scenes: small descriptions that depend on (seed, split, index) alone, and their reverberation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..acoustics import SAMPLE_RATE, Layout
from ..simulators import Room, SimulatorConfig, simulate
from ..simulators.responses import EXACT_OVERSAMPLE, convolve
from ..simulators.rooms import wall_reflection
from ..support.devices import to_device
from .corpus import SPLITS, open_corpus
from .microphones import Microphones
from .settings import DataConfig, draw


@dataclass
class Scene:
    index: int
    layout: Layout  # all that a model is told
    room: Room
    t60: float
    dry: np.ndarray  # [source, sample], each of unit power
    microphones: Microphones
    snr_db: float
    lead_in: int  # the samples of `dry` that sound before the recording starts

    @property
    def shape(self) -> tuple[Any, ...]:
        """Scenes of one shape render as one batch."""
        return len(self.layout.mics), self.dry.shape[1], self.lead_in, self.layout.synchronized


class Scenes(torch.utils.data.Dataset):
    """One split's scenes. A task says how to `describe` one and to `render` several."""

    def __init__(self, config: Any, simulator: SimulatorConfig, seed: int, split: str) -> None:
        self.config, self.simulator, self.seed, self.split = config, simulator, seed, split
        self.training = split == "train"
        self.shares, self.variants = config.shares_and_variants()
        self.speech = open_corpus(config.speech)
        if config.noise:
            open_corpus(config.noise, is_speech=False)
        self.count: int | None = getattr(config, f"{split}_scenes")

    def __getitem__(self, index: int) -> Any:
        key = [self.seed, SPLITS.index(self.split)]
        group = index // self.config.group_size if self.training else index
        run = np.random.default_rng([*key, 1, group])
        config = self.variants[run.choice(len(self.variants), p=self.shares)]
        return self.describe(index, config, np.random.default_rng([*key, 0, index]), run)

    def describe(
        self, index: int, config: Any, rng: np.random.Generator, run: np.random.Generator
    ) -> Scene:
        raise NotImplementedError

    def render(self, scenes: Sequence[Any], device: torch.device) -> Any:
        raise NotImplementedError

    def samples(self, config: DataConfig) -> int:
        return round(((self.training and config.train_seconds) or config.seconds) * SAMPLE_RATE)

    def build_room(
        self,
        rng: np.random.Generator,
        config: DataConfig,
        size: np.ndarray,
        sources: np.ndarray,
        mics: np.ndarray,
    ) -> tuple[Room, float]:
        """The room and its T60."""
        t60 = config.draw_t60(rng, size)
        spread = np.exp(config.wall_spread * rng.uniform(-1, 1, (3, 2)))
        reflection = wall_reflection(size, t60, self.simulator.absorption) ** spread
        turn = rng.uniform(0, 2 * np.pi, len(sources))
        facing = np.stack([np.cos(turn), np.sin(turn), 0 * turn], axis=1)
        aim = facing * draw(rng, config.directivity, (len(sources), 1))
        seconds = t60 * (self.simulator.train_length if self.training else 1)
        # In a large, dry room the direct sound may arrive after T60 has passed.
        seconds = max(seconds, float(np.linalg.norm(size)) / 250)
        return Room(size, sources, mics, reflection, seconds, aim), t60

    def reverberate(self, scenes: Sequence[Scene], device: torch.device) -> Tensor:
        """[scene, source, mic, sample]. A scene with fewer sources repeats its last one."""
        responses = simulate(
            [scene.room for scene in scenes],
            device,
            backend=self.simulator.backend,
            high_pass=self.simulator.high_pass,
            oversample=self.simulator.train_oversample if self.training else EXACT_OVERSAMPLE,
        )
        dry = to_device(np.concatenate([scene.dry for scene in scenes]), device)
        wet = convolve(dry, responses, scenes[0].lead_in)
        counts = np.array([[len(scene.dry)] for scene in scenes])
        if np.ptp(counts):
            rows = counts.cumsum(0) - (counts - np.arange(counts.max())).clip(1)
            wet = wet.index_select(0, to_device(rows.ravel(), device, torch.int64))
        return wet.unflatten(0, (len(scenes), -1))


def rms(audio: Tensor) -> Tensor:
    return audio.norm(dim=-1) / audio.shape[-1] ** 0.5 + 1e-12

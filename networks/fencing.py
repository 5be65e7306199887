"""What a fence is given, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..acoustics import Layout
from ..acoustics.devices import to_device
from ..acoustics.stft import istft, stft
from .network import Network


class Array(NamedTuple):
    mics: Tensor  # [batch, mic, 3]: seconds of sound travel from the array's centre
    zones: Tensor  # [batch, zone, 2]: centre and half-width, in radians

    @classmethod
    def from_layouts(cls, layouts: Sequence[Layout], device: torch.device) -> "Array":
        mics = [(one.mics - one.mics.mean(0)) / one.speed_of_sound for one in layouts]
        zones = [[(z.start + z.width / 2, z.width / 2) for z in one.zones] for one in layouts]
        return cls(to_device(mics, device), to_device(np.radians(zones), device))


@dataclass
class FenceInput:
    mixture: Tensor  # [batch, mic, sample]; the first microphone is the reference
    array: Array


@dataclass
class FenceExample(FenceInput):
    # [batch, zone + 1, mic, sample]: each zone's own signal, then all that is outside every zone
    parts: Tensor

    @property
    def targets(self) -> Tensor:
        return self.parts[:, :-1, 0]


class Separation(NamedTuple):
    signals: Tensor  # [batch, zone, sample]
    # Puts other audio through the mixture's masks or filters:
    # [batch, zone or 1, mic, sample] -> [batch, zone, sample]
    apply: Callable[[Tensor], Tensor]


class FenceNetwork(Network):
    task = "fence"

    def forward(self, batch: FenceInput) -> Separation:
        raise NotImplementedError


def masked(masks: Tensor, mixture: Tensor) -> Separation:
    """masks [batch, zone, frame, bin] on the reference microphone."""

    def apply(audio: Tensor) -> Tensor:
        return istft(masks * stft(audio[:, :, 0]), audio.shape[-1])

    return Separation(apply(mixture[:, None]), apply)


def error_db(error: Tensor, batch: FenceExample, floor_db: float = -30.0) -> Tensor:
    """[batch, zone]: an error's energy against the mixture's. Defined for silent zones too."""
    scale = batch.mixture[:, :1].square().sum(-1) + 1e-12
    return 10 * torch.log10(error.float().square().sum(-1) / scale + 10 ** (floor_db / 10))

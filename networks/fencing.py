"""What a fence answers."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ..acoustics.arrays import Array as Array
from ..acoustics.arrays import FenceExample, FenceInput
from ..acoustics.stft import istft, stft
from ..support.errors import InputError, require
from .network import Network
from .streaming import Streamer


class Separation(NamedTuple):
    signals: Tensor  # [batch, zone, sample]
    # Puts other audio through the mixture's masks or filters:
    # [batch, zone or 1, mic, sample] -> [batch, zone, sample]
    apply: Callable[[Tensor], Tensor]


class FenceNetwork(Network):
    task = "fence"
    # Whether a zone's signal is the same without the other zones, which then need not be run.
    independent_zones: ClassVar[bool] = False

    def forward(self, batch: FenceInput) -> Separation:
        raise InputError(f"{type(self).__name__} needs a method 'forward(batch)'.")

    def __call__(self, batch: FenceInput) -> Separation:
        found = super().__call__(batch)
        require(
            isinstance(found, Separation),
            f"{type(self).__name__}.forward must return a Separation, as masked does.",
        )
        (scenes, _, samples), zones = batch.mixture.shape, batch.array.zones.shape[1]
        self.check_output("signals", found.signals, batch=scenes, zone=zones, sample=samples)
        return found

    def streamer(self, array: Array) -> Streamer | None:
        """This fence for a batch of one array, in the form that works live. None if it cannot."""
        return None


def masked(masks: Tensor, mixture: Tensor) -> Separation:
    """masks [batch, zone, frame, bin] on the reference microphone."""

    def apply(audio: Tensor) -> Tensor:
        return istft(masks * stft(audio[:, :, 0]), audio.shape[-1])

    return Separation(apply(mixture[:, None]), apply)


def error_db(error: Tensor, batch: FenceExample, floor_db: float = -30.0) -> Tensor:
    """[batch, zone]: an error's energy against the mixture's. Defined for silent zones too."""
    scale = batch.mixture[:, :1].square().sum(-1) + 1e-12
    return 10 * torch.log10(error.float().square().sum(-1) / scale + 10 ** (floor_db / 10))

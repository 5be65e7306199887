"""What a fence is given, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..acoustics import Layout
from ..acoustics.stft import istft, stft
from ..support.devices import to_device
from .network import Network
from .sectors import recipe


class Array(NamedTuple):
    mics: Tensor  # [batch, mic, 3]: seconds of sound travel from the array's centre
    zones: Tensor  # [batch, zone, 2]: centre and half-width, in radians
    # The zones as beam-fence makes them. Each zone's first sector has the zone's own place.
    sectors: Tensor  # [batch, sector, 2], as the zones
    # [batch, zone, sector + 1]: of each sector, and of the whole sound. None if each zone is one.
    shares: Tensor | None

    @classmethod
    def from_layouts(cls, layouts: Sequence[Layout], device: torch.device) -> "Array":
        mics = [(one.mics - one.mics.mean(0)) / one.speed_of_sound for one in layouts]
        zones = [[(z.start + z.width / 2, z.width / 2) for z in one.zones] for one in layouts]
        sectors, shares = _sectors(layouts)
        return cls(
            to_device(mics, device),
            to_device(np.radians(zones), device),
            to_device(np.radians(sectors), device),
            to_device(shares, device) if shares[..., -1].any() else None,
        )


def _sectors(layouts: Sequence[Layout]) -> tuple[np.ndarray, np.ndarray]:
    recipes = [[recipe(one.mics, zone) for zone in one.zones] for one in layouts]
    zones = len(recipes[0])
    count = zones + max(sum(len(made.sectors[1:]) for made in row) for row in recipes)
    sectors = np.full((len(layouts), count, 2), 90.0)  # any will do where there is no share
    shares = np.zeros((len(layouts), zones, count + 1))
    for row, zone_recipes in enumerate(recipes):
        spare = iter(range(zones, count))
        for zone, made in enumerate(zone_recipes):
            shares[row, zone, -1] = made.whole
            for sector, place in zip(made.sectors, chain([zone], spare), strict=False):
                sectors[row, place], shares[row, zone, place] = sector, -1 if made.whole else 1
    return sectors, shares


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

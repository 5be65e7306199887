"""What a fence is given, and what it learns from, as tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..support.devices import to_device
from .layout import Layout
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

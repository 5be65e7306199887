"""What a localizer is told, and what it learns from, as tensors."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from ..support.devices import to_device
from .audio import SAMPLE_RATE
from .layout import Layout
from .zones import distances

COMPACT_METRES = 0.5  # an array up to this wide hears any talker as a plane wave
USUAL_MARGIN = 1.5  # metres
MAX_CLOCK_OFFSET = 0.05  # seconds, either way, that unsynchronized nodes may be off by
FALL_OFF = 4  # of the talkers beyond any distance, a quarter are beyond twice that
DOUBTS = ("order", "clocks")


def usual_reach(layout: Layout) -> float:
    """How far from the microphones' centre talkers usually are. In a known room, anywhere."""
    if layout.room is not None:
        return math.inf
    offsets = (layout.mics - layout.mics.mean(0))[:, :2]
    return float(np.linalg.norm(offsets, axis=1).max()) + USUAL_MARGIN


def compact_arrays(layout: Layout) -> list[tuple[int, ...]]:
    """The microphones of each recorder that can give a bearing."""
    return [
        tuple(mics)
        for mics in layout.recorder_mics().values()
        if np.ptp(layout.mics[mics, :2], axis=0).any()
        and distances(layout.mics[mics]).max() <= COMPACT_METRES
    ]


class Nodes(NamedTuple):
    mics: Tensor  # [batch, node, 3]: where the layout says they are
    error: Tensor  # [batch, 3]: how far off that may be
    low: Tensor  # [batch, 3]: the search box
    high: Tensor
    samples_per_metre: Tensor  # [batch]
    synchronized: bool
    reach: Tensor  # [batch]: from the nodes' centre, where `log_prior` begins to fall
    arrays: tuple[tuple[int, ...], ...] = ()  # the nodes of each recorder that is a compact array

    @classmethod
    def from_layouts(cls, layouts: Sequence[Layout], device: torch.device) -> "Nodes":
        rows = [
            (one.mics, one.position_error, *one.search_box(), SAMPLE_RATE / one.speed_of_sound)
            for one in layouts
        ]
        mics, error, low, high, speed = (to_device(c, device) for c in zip(*rows, strict=True))
        reach = to_device([usual_reach(one) for one in layouts], device)
        of_each = [compact_arrays(one) for one in layouts]
        arrays = tuple(array for array in of_each[0] if all(array in own for own in of_each))
        return cls(mics, error, low, high, speed, layouts[0].synchronized, reach, arrays)

    @property
    def variance(self) -> Tensor:
        """[batch, 3], of a position that is uniform within its error."""
        return self.error.square() / 3

    def log_prior(self, points: Tensor) -> Tensor:
        """[batch, point, 3] -> [batch, point]. Where no walls are known, far places are unlikely.

        From far away every distance gives nearly the same delays, and there is ever more space.
        """
        metres = (points - self.mics.mean(1, keepdim=True))[..., :2].norm(dim=-1)
        return -FALL_OFF * (metres / self.reach[:, None]).clamp(min=1).log()

    def longest_lag(self) -> int:
        """In samples, between any two nodes."""
        metres = torch.cdist(self.mics, self.mics).amax((1, 2)) + 2 * self.error.norm(dim=1)
        clocks = 0 if self.synchronized else 2 * MAX_CLOCK_OFFSET * SAMPLE_RATE
        return int((metres * self.samples_per_metre).max() + clocks) + 1


class LocalizationExample(Protocol):
    audio: Tensor  # [batch, node, sample]
    nodes: Nodes
    talker: Tensor  # [batch, 3]
    distances: Tensor  # [batch, node]: the true metres from the talker; NaN for recordings
    mismatch: Tensor  # [batch]: 0 if the layout is right, or else 1 + the place in DOUBTS

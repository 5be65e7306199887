"""A room whose impulse responses were measured, as a way for sound to travel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..support.devices import to_device
from ..support.errors import require
from .scene import Scene
from .sources import Source

SAME_PLACE = 0.06  # metres


@dataclass(frozen=True, eq=False)
class MeasuredResponses:
    """Talkers and microphones must be where they were measured. Noise takes the nearest place."""

    sources: np.ndarray  # [source, 3]
    mics: np.ndarray  # [mic, 3]
    taps: np.ndarray  # [source, mic, tap], at the scenes' sample rate

    def responses(self, scenes: Sequence[Scene], device: torch.device) -> Tensor:
        rows = []
        for scene in scenes:
            mics = [_nearest(self.mics, mic, SAME_PLACE) for mic in scene.mics]
            rows += [self.taps[self._place_of(source), mics] for source in scene.sources]
        return to_device(rows, device)

    def _place_of(self, source: Source) -> int:
        reach = SAME_PLACE if source.role == "talker" else math.inf
        return _nearest(self.sources, source.path.points[0], reach)


def _nearest(measured: np.ndarray, point: np.ndarray, reach: float) -> int:
    metres = np.linalg.norm(measured - point, axis=1)
    require(metres.min() <= reach, f"No response was measured at {point.round(2).tolist()}.")
    return int(metres.argmin())

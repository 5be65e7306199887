"""What makes sound in a scene: how loud it is, when it is active, and where it goes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..support.errors import require, unknown
from .directivity import Directivity, directivity_by_band

ROLES = ("talker", "noise")  # only a talker is ever a target
LEVEL_REFERENCES = ("dry", "full scale", "first source")
RAMP_SECONDS = 0.01
ALWAYS = ((-math.inf, math.inf),)


class Trajectory:
    """Straight lines between waypoints. It waits at the first beforehand, and stays at the last.

    points [waypoint, 3], or [3] to stand still; times [waypoint]; facings [waypoint], or one for
    all. From a facing of 350 to 370 is a short turn, and from 350 to 10 a long one.
    """

    def __init__(self, points: ArrayLike, times: ArrayLike = 0.0, facings: ArrayLike = 0.0) -> None:
        self.points = np.array(points, float, ndmin=2)
        self.times = np.array(times, float, ndmin=1)
        require(
            self.points.shape == (len(self.times), 3) and np.size(facings) in (1, len(self.times)),
            "Each waypoint of a path needs an [x, y, z], a time and, if it turns, a facing.",
        )
        require((self.times[1:] > self.times[:-1]).all(), "A path's times must increase.")
        self.facings = np.full(len(self.times), facings, float)

    @property
    def moves(self) -> bool:
        return len(self.times) > 1

    def position(self, seconds: ArrayLike) -> np.ndarray:
        """[...] -> [..., 3]"""
        moments = np.asarray(seconds, float)
        if not self.moves:
            return np.full((*moments.shape, 3), self.points[0])
        return np.stack([np.interp(moments, self.times, axis) for axis in self.points.T], axis=-1)

    def facing(self, seconds: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(seconds, float), self.times, self.facings)


@dataclass(frozen=True)
class Level:
    """Against "dry", a gain on the dry signal.

    Otherwise, the RMS level over the whole scene at its reference microphones: against "full
    scale", which is 1, or against that of the "first source".
    """

    db: float = 0.0
    against: str = "dry"

    def __post_init__(self) -> None:
        if self.against not in LEVEL_REFERENCES:
            raise unknown("reference for a level", self.against, LEVEL_REFERENCES)


@dataclass(frozen=True, eq=False)
class Source:
    dry: np.ndarray  # [sample], from the start of the scene's lead-in
    path: Trajectory
    role: str = "talker"
    level: Level = Level()
    active: Sequence[tuple[float, float]] = ALWAYS  # (start, end); it fades in and out within each
    directivity: Directivity = 0.0  # 0: even; 0.5: a cardioid; "talker"; "loudspeaker"; or by band
    direct_gains: np.ndarray | None = None  # [mic]: scale its direct sound alone

    def __post_init__(self) -> None:
        if self.role not in ROLES:
            raise unknown("role", self.role, ROLES)
        require(np.ndim(self.dry) == 1, "A source's dry signal must be one channel, [sample].")
        if self.directivity != 0:
            directivity_by_band(self.directivity)  # checks it
        for start, end in self.active:
            require(start < end, f"A source cannot be active from {start:g} s to {end:g} s.")

    def emitted(self, lead_in: int, sample_rate: float) -> np.ndarray:
        """[sample]: the dry signal, silenced while the source is not active."""
        if np.array_equal(self.active, ALWAYS):
            return self.dry
        seconds = (np.arange(len(self.dry)) - lead_in) / sample_rate
        gate = np.zeros(len(self.dry))
        for start, end in self.active:
            gate = np.maximum(gate, np.minimum(seconds - start, end - seconds) / RAMP_SECONDS)
        return self.dry * gate.clip(max=1).astype(np.float32)

"""When people speak. A person's turns are [turn, 2]: the seconds at which each starts and ends."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

SHORTEST_PAUSE = 0.3  # seconds; a shorter one counts as speech


def joined(turns: ArrayLike, pause: float = SHORTEST_PAUSE) -> np.ndarray:
    """In order, and with those that are less than `pause` apart made one."""
    kept: list[list[float]] = []
    for start, end in sorted(np.reshape(turns, (-1, 2)).tolist()):
        if kept and start - kept[-1][1] < pause:
            kept[-1][1] = max(kept[-1][1], end)
        else:
            kept.append([start, end])
    return np.reshape(kept, (-1, 2))


def turns_of(active: np.ndarray, step: float) -> np.ndarray:
    """The runs of true in [frame], whose frame n lasts from n to n + 1 times `step` seconds."""
    return step * np.flatnonzero(np.diff(active, prepend=False, append=False)).reshape(-1, 2)


def speaking(people: Sequence[np.ndarray], moments: np.ndarray) -> np.ndarray:
    """[person, moment]: whether each is in one of their turns, which must be in order."""
    inside = [np.searchsorted(np.ravel(turns), moments, "right") % 2 for turns in people]
    return np.array(inside, bool).reshape(len(people), len(moments))


def talk_seconds(turns: np.ndarray) -> float:
    return float(np.diff(turns).sum())

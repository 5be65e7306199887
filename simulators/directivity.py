"""How unevenly a source radiates.

Its gain at an angle θ from where it faces is 1 - a + a cos θ, so a = 0 is even and 0.5 a cardioid.
"""

from collections.abc import Mapping

import numpy as np

from ..support.errors import require, unknown
from .bands import ByBand, by_octave

Directivity = ByBand | str  # a, or the name of a pattern
# How much quieter it is behind than ahead, in each of the OCTAVES. The talker's are round figures
# after Chu and Warnock (2002), and the loudspeaker is a bookshelf one.
BEHIND_DB = {
    "talker": (2, 4, 5, 8, 13, 17, 18, 18),
    "loudspeaker": (2, 5, 9, 13, 17, 18, 18, 18),
}


def depends_on_frequency(directivity: Directivity) -> bool:
    return isinstance(directivity, str | Mapping)


def directivity_by_band(directivity: Directivity) -> np.ndarray:
    """[band]: a"""
    if isinstance(directivity, str):
        if directivity not in BEHIND_DB:
            raise unknown("directivity", directivity, BEHIND_DB)
        return (1 - 10 ** (-np.array(BEHIND_DB[directivity]) / 20)) / 2
    leans = by_octave(directivity, "a directivity")
    require(((leans >= 0) & (leans <= 1)).all(), "A directivity must be 0 to 1.")
    return leans


def heading(degrees: float) -> np.ndarray:
    """[3]: a level unit vector."""
    turn = np.radians(degrees)
    return np.array([np.cos(turn), np.sin(turn), 0])


def radiated_power(leans: np.ndarray) -> np.ndarray:
    """The mean over all directions, against a source that radiates evenly."""
    return (1 - leans) ** 2 + leans**2 / 3

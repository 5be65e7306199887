"""Octave bands, and values that are given for some frequencies only."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..support.errors import require
from ..support.tables import number

OCTAVES = 125.0 * 2 ** np.arange(8)  # Hz, up to 16 kHz
MIDDLE_HZ = 1000.0  # where a single figure holds
ByBand = float | Mapping[Any, float]  # one for all frequencies, or by frequency in Hz


def given_bands(values: Any, what: str) -> tuple[np.ndarray, np.ndarray]:
    """A `ByBand`, checked -> its rising frequencies, and their values."""
    table = values if isinstance(values, Mapping) else {MIDDLE_HZ: values}
    rows = sorted(
        (number(hz, f"A frequency of {what}"), number(v, what)) for hz, v in table.items()
    )
    require(
        rows and rows[0][0] >= 20,
        f"Give {what} by frequency from 20 Hz up, as in {{250: 0.8, 1000: 0.6, 4000: 0.4}}.",
    )
    hertz, given = np.array(rows).T
    return hertz, given


def at_frequencies(hertz: np.ndarray, given_hz: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Straight lines over octaves between the given values, and level beyond the outer ones."""
    return np.interp(np.log(np.maximum(hertz, 1)), np.log(given_hz), given)


def by_octave(values: Any, what: str) -> np.ndarray:
    """A `ByBand` -> [band]"""
    return at_frequencies(OCTAVES, *given_bands(values, what))


def octave_count(sample_rate: float) -> int:
    """How many of the bands have a say below the Nyquist frequency."""
    return int((sample_rate > OCTAVES).sum())


def band_weights(size: int, sample_rate: float) -> np.ndarray:
    """[band, bin] of an FFT of this size. At each frequency they add up to 1."""
    hertz, count = np.fft.rfftfreq(size, 1 / sample_rate), octave_count(sample_rate)
    return np.array([at_frequencies(hertz, OCTAVES[:count], row) for row in np.eye(count)])

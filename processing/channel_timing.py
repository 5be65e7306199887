"""What the onsets of sounds tell about an array's channels, however far apart its microphones are.

Each pair's whitened correlation peaks at the pair's delay. The peak's sign is their polarity, a
delay longer than sound needs means a late channel, and delays that no talker could give mean that
the channels are not the layout's microphones.
"""

from typing import NamedTuple

import numpy as np

from ..acoustics import Layout
from ..acoustics.zones import distances
from .onsets import (
    FINE,
    LAGS,
    Onsets,
    agreement,
    correlations,
    curvatures,
    extra_paths,
    find_onsets,
    lags_a_metre,
)

MOMENT_STEPS = 4  # that are judged together
MOMENT_ONSETS, LEAST_WEIGHT = 300, 100  # steady noise has less weight than this
LEAST_SPREAD_HZ = 400  # the correlation of a narrower sound has many peaks
DETOUR = 1.5  # sound that bends round a casing takes up to this many times as long
# Heights of a correlation: what chance may give, and what one sound does.
CHANCE_PEAK, CLEAR_PEAK = 0.25, 0.4
STANDS_OUT, MISSES_OUT = 1.3, 2.5  # ratios of two peaks
ONE_SOUND = 0.9  # of the pairs' peaks, that one delay for each microphone must reach
# A pair's lean is its highest correlation less the depth of its lowest.
SLIGHT_LEAN, SURE_LEAN, MOST_LEAN = 0.1, 0.3, 0.6
LEAN_MEMORY = 0.7  # the share that is carried over to the next moment


class Fit(NamedTuple):
    """Of a moment's delays, to those of the talker that explains them best."""

    score: float  # up to 1: the share of the pairs' correlation that the talker's delays keep
    miss: float  # the largest difference in a pair's path, in widths of the array


class Timing:
    """Findings stand until sound contradicts them."""

    def __init__(self, layout: Layout) -> None:
        self.layout, count = layout, len(layout.mics)
        metres = distances(layout.mics)
        self.width, nearest = metres.max(), np.sort(metres, axis=1)[:, 1]
        # [mic, mic, mic]: the pairs that have no easier task than the first microphone's best
        self.comparable = metres > 0.7 * nearest[:, None, None]
        longest = int(DETOUR * self.width * lags_a_metre(layout)) + 2 * FINE
        self.possible, self.impossible = abs(LAGS) <= longest, slice(longest + 1, -longest)
        self.shifted = np.zeros(count, bool)  # earlier or later than sound can be
        self.misses = np.zeros(count, int)  # sounds in a row that only the others heard
        self.lean, self.last_lean = np.zeros((2, count, count))
        self.correlation = np.zeros((count, count, len(LAGS)), np.float32)
        self.peaks = np.zeros((count, count))  # of its size

    def hear(self, moment: np.ndarray, mics: np.ndarray) -> bool:
        """Takes in those rows of [mic, sample] audio. False if no broad sound begins there."""
        onsets = find_onsets(moment[mics], MOMENT_ONSETS)
        if onsets.weights.sum() < LEAST_WEIGHT:
            return False
        if np.cov(onsets.hertz, aweights=onsets.weights) < LEAST_SPREAD_HZ**2:
            return False
        phases = np.zeros((len(onsets.hertz), len(moment)), np.complex64)
        phases[:, mics] = onsets.phases
        self.correlation = correlations(Onsets(phases, *onsets[1:]))
        self.correlation[np.diag_indices(len(moment))] = 0
        within = self.correlation[..., self.possible]
        self.last_lean = within.max(-1) + within.min(-1)
        self.lean = (LEAN_MEMORY * self.lean + self.last_lean).clip(-MOST_LEAN, MOST_LEAN)
        highest, beyond = abs(within).max(-1), abs(self.correlation[..., self.impossible]).max(-1)
        self.peaks = np.maximum(highest, beyond)
        self._find_shifted(highest, beyond, len(mics))
        self._count_misses(mics)
        return True

    def _count_misses(self, mics: np.ndarray) -> None:
        own, others = self.peaks.max(1), (self.peaks * self.comparable).max((1, 2))
        self.misses[mics] += (others > MISSES_OUT * own.clip(CHANCE_PEAK))[mics]
        self.misses[own > CLEAR_PEAK] = 0

    def _find_shifted(self, within: np.ndarray, beyond: np.ndarray, count: int) -> None:
        def mostly_higher(one: np.ndarray, other: np.ndarray) -> np.ndarray:
            return 2 * (one > np.maximum(CHANCE_PEAK, STANDS_OUT * other)).sum(1) > count - 1

        self.shifted = mostly_higher(beyond, within) | self.shifted & ~mostly_higher(within, beyond)

    def polarity(self, mics: np.ndarray, known: np.ndarray, close: np.ndarray) -> np.ndarray:
        """±1 for each of `mics`, most of them +1: the `known` ones unless the sound is clear.

        close [mic, mic] is the coherence of neighbours, and zero for other pairs.
        """
        pairs = np.ix_(mics, mics)
        lean = self.lean[pairs]
        # The signs that agree best with all the pairs at once.
        signs = np.where(np.linalg.eigh(lean + close[pairs])[1][:, -1] < 0, -1, 1)
        turned = signs != known
        across = (lean * signs * signs[:, None])[turned][:, ~turned]
        if not across.size or across.mean() < SURE_LEAN:
            return known
        return signs * (np.sign(signs.sum()) or signs[0])

    def bears_out(self, mics: np.ndarray, polarity: np.ndarray) -> bool:
        """Whether the last moment speaks for these polarities, for each of `mics`."""
        support = polarity * (self.last_lean[np.ix_(mics, mics)] @ polarity)
        return bool(support.min() > SLIGHT_LEAN * (len(mics) - 1))

    def fit(self, mics: np.ndarray, polarity: np.ndarray) -> Fit | None:
        """None if the last moment's delays are unclear."""
        correlation = self.correlation[np.ix_(mics, mics)]
        correlation[polarity[:, None] != polarity] *= -1
        # Each row holds the delays after one of the microphones.
        delays = LAGS[correlation.argmax(-1)].T
        scores = agreement(correlation, delays)
        peaks = self.peaks[np.ix_(mics, mics)].sum(1) / (len(mics) - 1)  # each microphone's mean
        if peaks.min() < CHANCE_PEAK or scores.max() < max(CLEAR_PEAK, ONE_SOUND * peaks.mean()):
            return None
        scale = lags_a_metre(self.layout)
        heard = delays[scores.argmax()] / scale
        paths = self._talkers_paths(self.layout.mics[mics], heard)
        score = agreement(correlation, scale * paths).max() / scores.max()
        return Fit(score, np.ptp(paths - heard, axis=1).min() / self.width)

    def _talkers_paths(self, mics: np.ndarray, paths: np.ndarray) -> np.ndarray:
        """[distance, mic]: the paths most like these that a talker at each distance gives.

        With the first microphone as the origin, a talker in direction u at a distance 1 / k has
        m·u = k (|m|² - path²) / 2 - path for each microphone m.
        """
        mics, paths, curvature = mics - mics[0], paths - paths[0], curvatures(self.width)
        along = np.outer(curvature, np.square(mics).sum(1) - paths**2) / 2 - paths
        # Centred, so that an error in the first microphone counts no more than one in another.
        directions = along @ np.linalg.pinv(mics - mics.mean(0), rcond=0.02).T
        directions /= (np.linalg.norm(directions, axis=1, keepdims=True) / DETOUR).clip(1)
        return extra_paths(mics, directions, curvature)

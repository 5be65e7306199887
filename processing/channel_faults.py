"""The signs of a faulty channel, read from the channels' covariance in a few bands.

Audio is cut into steps, and each step gives a covariance [band, mic, mic]. A cell is one band of
one step.
"""

from typing import NamedTuple

import numpy as np

from ..acoustics import SAMPLE_RATE, Layout
from ..acoustics.zones import distances

STEP = 2048  # samples: 128 ms
BAND_EDGES = np.array([80, 250, 500, 1000, 2000, 4000, 7600])  # Hz
LOW_BANDS, HIGH_BANDS = slice(0, 4), slice(3, None)
NEAR_PHASE = 1.1  # radians: microphones that a wave reaches within this phase hear the same
COHERENT, INCOHERENT = 0.6, 0.3
# The share of reverberation's incoherence that each kind of copy may have.
EXACT_COPY, DITHERED_COPY, CODED_COPY = 3e-4, 4e-3, 0.2
STEPS_FOR_CODED_COPY = 12  # fewer may all be of one loud sound
AUDIBLE = 1e-9  # the power of one step of a 16-bit sample
TINY = 1e-30

_BINS = np.round(BAND_EDGES * STEP / SAMPLE_RATE).astype(int)
# Flat but for its ends, so that a clap counts wherever it falls.
_EDGE = np.minimum(np.arange(STEP) + 0.5, np.arange(STEP)[::-1] + 0.5) / (STEP / 8)
_WINDOW = (np.sin(np.pi / 2 * _EDGE.clip(max=1)) ** 2).astype(np.float32)


def covariances(steps: np.ndarray) -> np.ndarray:
    """[step, mic, STEP] -> [step, band, mic, mic]. A constant channel gives exactly zero."""
    steps = steps - steps[..., :1]
    steps -= steps.mean(-1, keepdims=True)
    steps *= _WINDOW
    # As real and imaginary parts side by side, whose dot product is the real cross-power.
    spectrum = np.fft.rfft(steps, norm="forward").view(steps.dtype)
    bands = np.split(spectrum, 2 * _BINS, axis=-1)[1:-1]
    return 2 * np.stack([band @ band.mT for band in bands], axis=1).astype(float)


def powers(covariance: np.ndarray) -> np.ndarray:
    """[..., mic, mic] -> [..., mic]"""
    return covariance.diagonal(axis1=-2, axis2=-1)


def _ratio(decibels: float) -> float:
    return 10 ** (decibels / 10)


class Spacing(NamedTuple):
    """What the distances between the microphones let one expect of them."""

    near: np.ndarray  # [band, mic, mic]: whether two microphones hear the same in a band
    diffuse: np.ndarray  # [band, mic, mic]: their coherence in reverberation
    width: float  # metres

    @classmethod
    def of(cls, layout: Layout) -> "Spacing":
        metres = distances(layout.mics)
        cycles = BAND_EDGES[:, None, None] * metres / layout.speed_of_sound
        near = (2 * np.pi * cycles[1:] < NEAR_PHASE) & ~np.eye(len(metres), dtype=bool)
        return cls(near & layout.synchronized, np.sinc(cycles[:-1] + cycles[1:]), metres.max())


def silent(power: np.ndarray) -> np.ndarray:
    """power [step, band, mic] -> [mic]: next to nothing in every step, while others hear."""
    loudest = power.sum(1).max(0)
    return (loudest <= _ratio(-100) * loudest.max()) & (loudest.max() > AUDIBLE)


def steady_and_deaf(power: np.ndarray, coherent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[mic] twice: which channels never change, and which of those miss what the others hear.

    Only each channel's own range of levels counts, so clocks and gains need not agree.
    """
    # Sorted by level, with the constant steps that pad a short recording last.
    running = power.any(1, keepdims=True)
    levels = np.sort(np.where(running, power, np.inf), axis=0)
    count = running.sum(0, keepdims=True)
    floor = _ratio(-60) * power.max((0, 1)) + TINY

    def ranked(place: np.ndarray) -> np.ndarray:
        level = np.take_along_axis(levels, place.clip(0), axis=0)[0]
        return np.where(count[0] > 0, level, 0) + floor

    lowest, usual, third, highest = map(ranked, (0 * count, count // 2, count - 3, count - 1))
    # The log power of noise in n bins has a standard deviation of 1 / sqrt(n).
    chance = np.exp(0.1 + 5 / np.sqrt(np.diff(_BINS)))[:, None]
    steady = ((highest < chance * usual) & (usual < chance**2 * lowest)).all(0)
    running, hearing = count[0, 0] > 0, ~steady
    if not hearing.any():
        level = usual.sum(0)
        return steady, running & (level < _ratio(-50) * np.median(level))
    if hearing.sum() > 1:
        sure = np.median((highest / lowest).max(0)[hearing]) > _ratio(15)
    else:
        # One microphone may have been knocked, while the others go on hearing the room.
        sure = (third / lowest)[:, hearing].max() > _ratio(15) and not coherent[steady].all()
    return steady, steady & running & sure


def copies(covariance: np.ndarray, spacing: Spacing, recent: int) -> np.ndarray:
    """[mic, mic]: which channels are copies of each other, whatever their gain and polarity.

    A talker may be as far from one microphone as from another, but reverberation and their own
    noise tell them apart in the quiet cells. There a copy still holds all of its original.
    """
    total = covariance[-recent:, 1:5].sum((0, 1))
    size = np.sqrt(powers(total)) + TINY
    same = np.triu(abs(total) > 0.95 * size * size[:, None], 1)
    first, second = same.nonzero()
    if not len(first):
        return same
    # [step, band, pair], at one level and polarity
    high = covariance[:, HIGH_BANDS]
    cross = high[..., first, second] * np.sign(total[first, second]) / (size[first] * size[second])
    own = powers(high) / size**2
    weaker = np.minimum(own[..., first], own[..., second])
    difference = own[..., first] + own[..., second] - 2 * cross
    apart = 1 - spacing.diffuse[HIGH_BANDS, first, second].clip(0)
    telling = (weaker > _ratio(-65) / recent) & (apart > 0.05)

    def mostly(holds: np.ndarray, steps: slice = slice(None)) -> np.ndarray:
        return (telling & ~holds)[steps].sum((0, 1)) < 0.12 * telling[steps].sum((0, 1))

    found = mostly(difference < EXACT_COPY * apart * weaker, slice(-recent, None))
    if len(covariance) >= STEPS_FOR_CODED_COPY:
        # A steady difference is noise: in one channel if it is dither, in both if it is their own.
        ranked = np.sort(difference, axis=0)
        steady = (ranked[-2] < 3 * ranked[1]).all(0)
        weights = telling * np.diff(_BINS)[HIGH_BANDS, None] / (weaker + difference + TINY)
        evidence = (weights * difference).sum((0, 1))
        excess = abs((weights * (own[..., first] - own[..., second])).sum((0, 1)))
        # Over half of the difference, by two standard deviations.
        one_sided = excess > 0.5 * evidence + 2 * np.sqrt(2 * evidence.clip(0))
        # Microphones up to 4 cm apart may differ by no more than coding does.
        distant = ((telling * apart).max((0, 1)) > 0.25) & (apart[1] > 0.68)
        held = mostly(weaker - cross < CODED_COPY * apart * weaker)
        found |= distant & held & (one_sided | ~steady)
        found |= mostly(difference < DITHERED_COPY * apart * weaker)
    same[first, second] = found
    return same | same.T


def neighbour_coherence(covariance: np.ndarray, spacing: Spacing) -> np.ndarray:
    """[step, mic, mic], from -1 to 1, in the bands where two are near. Zero for far pairs."""
    power = powers(covariance)
    cross = (covariance * spacing.near).sum(1)
    own = (power[..., None] * spacing.near).sum(1)
    # What the window spreads from a higher sound into these bands has that sound's phase.
    own += _ratio(-35) * power.sum(1)[..., None]
    return cross / (np.sqrt(own * own.mT) + TINY)


def polarities(coherence: np.ndarray) -> np.ndarray | None:
    """coherence [mic, mic] -> ±1 for each, most of them +1. None unless neighbours link all."""
    links = np.where(abs(coherence) > INCOHERENT, coherence, 0)
    signs = np.eye(len(links))[0]
    while not signs.all():
        reached = np.where(signs, signs, np.sign(links @ signs))
        if (reached == signs).all():
            return None
        signs = reached
    return signs if signs.sum() >= 0 else -signs


def level_offsets(power: np.ndarray) -> np.ndarray:
    """power [step, band, mic] -> [cell, mic]: decibels above the level that most channels have."""
    cells = power[:, LOW_BANDS].reshape(-1, power.shape[-1])
    levels = 10 * np.log10(cells + TINY)
    # Weak cells hold the channels' own noise.
    loudness = levels.mean(1)
    levels = levels[loudness > loudness.max() - 25]
    usual = (levels - levels.mean(1, keepdims=True)).mean(0)
    alike = abs(usual - usual[:, None]) < 2
    most = alike[alike.sum(1).argmax()]
    most |= abs(usual - usual[most].mean()) < 2
    return levels - levels[:, most].mean(1, keepdims=True)

"""Undoes the automatic gain of some microphones, by those that have none.

A filter over several microphones needs their gains to hold still. Echoes are about as loud all
over a room whoever speaks, so a channel whose echoes give way as the room gets louder has a gain
that moves. What all channels do alike cannot be seen, and stays.
"""

import numpy as np
import scipy  # it loads each part on first use, which spares the other commands
import torch
from torch import Tensor

from ..acoustics.spectrogram import OVERLAP, bins_between
from ..acoustics.stft import power_of
from .covariance import TINY, floored
from .fingerprints import OVER_BACKGROUND, background, freshness

BINS, BIN_STRIDE = bins_between(100, 7000), 2  # neighbouring bins say much the same
SMOOTHED_FRAMES, LOUDNESS_FRAMES, LOUDNESS_FLOOR = 3, 25, 1e-3
# Decibels by which a channel falls behind the steadiest, for each one that the room gets louder.
# Channels with fixed gains differ by about 0.2, and those with automatic gain by about 0.6.
GIVING_WAY = 0.33
NOISE_WORTH = 0.05  # of a bin that holds only noise, which may be a microphone's own
LOST = 1e-6  # of the loudest channel's power in a frame, is sound that a recorder lost
MOST_DB = 20.0


def steadying_gains(spectra: Tensor) -> Tensor:
    """[bin, mic, frame] -> [mic, frame]: factors, which are 1 for a channel whose gain holds."""
    powers = power_of(spectra[BINS][::BIN_STRIDE])
    powers /= powers.mean((0, 2), keepdim=True) + TINY
    totals = powers.mean(0)
    lost = (totals <= LOST * totals.amax(0)).any(0).numpy()
    whole = np.flatnonzero(~scipy.ndimage.binary_dilation(lost, iterations=OVERLAP))
    if len(whole) < LOUDNESS_FRAMES:
        return torch.ones_like(totals)
    levels, worth = _echo_levels(powers[..., whole])
    slopes = _slopes(levels, _loudness(totals[:, whole]), worth)
    moving = slopes < slopes.max() - GIVING_WAY
    moved = (levels - levels[~moving].mean(0)).clip(-MOST_DB, MOST_DB) * moving[:, None]
    decibels = np.array([np.interp(np.arange(len(lost)), whole, own) for own in moved])
    return torch.from_numpy(10 ** (-decibels / 20)).float()


def _echo_levels(powers: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """[mic, frame]: decibels over the other channels, less the usual; and [frame], their worth."""
    power = powers.mean(1)
    noise = background(power)
    above_noise = (1 - OVER_BACKGROUND * noise / (power + TINY)).clamp(min=0)
    weights = ((1 - freshness(power, noise)) ** 2 * (above_noise + NOISE_WORTH))[:, None] + TINY
    levels = (powers + TINY).log10_().mul_(10)
    levels -= levels.mean(1, keepdim=True)
    levels -= (levels * weights).sum(2, keepdim=True) / weights.sum(2, keepdim=True)
    sums, (worth,) = (
        scipy.ndimage.uniform_filter1d(part.sum(0).double().numpy(), SMOOTHED_FRAMES)
        for part in (levels * weights, weights)
    )
    return sums / worth.clip(TINY), worth.clip(TINY)


def _loudness(totals: Tensor) -> np.ndarray:
    """[mic, frame] -> [frame]: decibels of the last moments, on the channel that varies most."""
    power = floored(totals, LOUDNESS_FLOOR).double().numpy()
    recent = 10 * np.log10(
        scipy.ndimage.uniform_filter1d(power, LOUDNESS_FRAMES, origin=LOUDNESS_FRAMES // 2)
    )
    return recent[recent.std(1).argmax()]


def _slopes(levels: np.ndarray, loudness: np.ndarray, worth: np.ndarray) -> np.ndarray:
    """[mic], by weighted least squares. Loudness that varies by under a decibel tells nothing."""
    centred = loudness - np.average(loudness, weights=worth)
    return levels @ (worth * centred) / (worth @ (centred**2 + 1))

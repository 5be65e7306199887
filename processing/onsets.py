"""Where a sound begins, it has no echo yet, so its phases are nearly those of one wave."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..acoustics import SAMPLE_RATE, Layout

WINDOW, HOP = 256, 64
LOWEST_HZ = 300
ECHO_FRAMES = 8  # an onset is louder than all of this many frames before it
BACKGROUND_MARGIN = 4.0  # and than this many times the background
FINE = 4  # lags to a sample
LAGS = np.fft.fftfreq(FINE * WINDOW, 1 / (FINE * WINDOW)).astype(int)  # 0, 1, ..., -1
NEAREST_TALKER, CURVATURE_STEPS = 0.3, 8  # metres, or the array's width if that is more


class Onsets(NamedTuple):
    phases: np.ndarray  # [onset, mic], complex and of size 1
    hertz: np.ndarray  # [onset]
    frames: np.ndarray
    weights: np.ndarray


def find_onsets(audio: np.ndarray, most: int) -> Onsets:
    """The time-frequency bins of [mic, sample] audio that rise the most."""
    frames = sliding_window_view(audio, WINDOW, axis=1)[:, ::HOP]
    hertz = np.fft.rfftfreq(WINDOW, 1 / SAMPLE_RATE)
    band = slice(np.searchsorted(hertz, LOWEST_HZ), -1)
    spectra = np.fft.rfft(frames * np.hanning(WINDOW).astype(np.float32), norm="ortho")[..., band]
    power = np.square(np.abs(spectra)).mean(0)  # [frame, bin]
    background = np.sort(power, axis=0)[len(power) // 5] + 1e-7 * power.mean() + 1e-30
    # The frame just before is left out, since it mostly overlaps this one.
    spectra, now = spectra[:, ECHO_FRAMES + 1 :], power[ECHO_FRAMES + 1 :]
    before = np.max([power[first : first + len(now)] for first in range(ECHO_FRAMES)], axis=0)
    rise = now / (before + BACKGROUND_MARGIN * background)
    highest = np.argpartition(rise, -min(most, rise.size), axis=None)[-most:]
    frame, column = np.unravel_index(highest, rise.shape)
    phases = np.exp(1j * np.angle(spectra[:, frame, column].T))
    return Onsets(phases, hertz[band][column], frame, np.log1p(rise[frame, column]))


def correlations(onsets: Onsets) -> np.ndarray:
    """[mic, mic, lag], from -1 to 1. It peaks at the lag by which the first hears a sound later."""
    bins = np.round(onsets.hertz * WINDOW / SAMPLE_RATE)
    shares = (np.arange(WINDOW // 2)[:, None] == bins) * onsets.weights
    shares /= onsets.weights.sum() + 1e-30
    pairs = onsets.phases.T[:, None] * onsets.phases.T.conj()
    cross = pairs @ shares.T.astype(pairs.dtype)
    return np.fft.irfft(cross / 2, len(LAGS), norm="forward")


def lags_a_metre(layout: Layout) -> float:
    return FINE * SAMPLE_RATE / layout.speed_of_sound


def agreement(correlation: np.ndarray, delays: np.ndarray) -> np.ndarray:
    """delays [..., mic], in lags -> [...]: the pairs' mean correlation at those delays."""
    first, second = np.triu_indices(len(correlation), 1)
    lags = np.round(delays[..., first] - delays[..., second]).astype(int)
    return correlation[first, second, lags % len(LAGS)].mean(-1)


def curvatures(width: float) -> np.ndarray:
    """One over the distances, in metres, that a talker may be from an array."""
    return np.linspace(0, 1 / max(NEAREST_TALKER, width), CURVATURE_STEPS) + 1e-3


def extra_paths(mics: np.ndarray, directions: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """[..., mic]: the metres by which a talker is further from each than from the origin.

    directions [..., 3] and curvature [...]. A direction may leave out what the array cannot hear.
    """
    curvature = curvature[..., None]
    squared = 1 - 2 * curvature * (directions @ mics.T) + curvature**2 * np.square(mics).sum(1)
    return (np.sqrt(squared.clip(0)) - 1) / curvature

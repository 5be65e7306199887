"""What acousticians measure in an impulse response, whether it was recorded or simulated."""

import math

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import butter, sosfilt

NOISE_SHARE = 0.1  # of a response, at its end
NOISE_MARGIN = 2.0  # its decay ends where the level is only so many times the noise
SMOOTHING_SECONDS = 0.02
DIRECT_SECONDS = 0.0025  # on either side of the direct sound's peak
GAUSSIAN_OUTLIERS = math.erfc(1 / math.sqrt(2))  # the share that lies beyond one deviation


def octave_band(response: np.ndarray, sample_rate: float, centre_hz: float) -> np.ndarray:
    edges = centre_hz / math.sqrt(2), min(centre_hz * math.sqrt(2), 0.499 * sample_rate)
    return sosfilt(butter(4, edges, "bandpass", fs=sample_rate, output="sos"), response)


def decay_time(remaining: np.ndarray, step: float, lowest_db: float = -35) -> float:
    """A line through a decay curve from -5 dB down, extended to -60. NaN if it has no such part."""
    level = 10 * np.log10(np.maximum(remaining / remaining[0], 1e-30))
    fitted = np.flatnonzero((level <= -5) & (level >= lowest_db))
    if len(fitted) < 2:
        return math.nan
    return float(-60 / np.polyfit(fitted * step, level[fitted], 1)[0])


def measure_t60(response: np.ndarray, sample_rate: float) -> float:
    """ISO 3382's T30: a line through the Schroeder curve from -5 to -35 dB, extended to -60."""
    energy = np.asarray(response, dtype=float) ** 2
    return decay_time(energy[::-1].cumsum()[::-1], 1 / sample_rate)


def measure_noisy_t60(response: np.ndarray, sample_rate: float) -> float:
    """T20, of a response that ends in noise: it is cut where it sinks into that."""
    energy = np.asarray(response, dtype=float) ** 2
    noise = energy[-math.ceil(NOISE_SHARE * len(energy)) :].mean()
    smooth = uniform_filter1d(energy, round(SMOOTHING_SECONDS * sample_rate))
    sunk = (smooth <= NOISE_MARGIN * noise) & (np.arange(len(energy)) > energy.argmax())
    decay = energy[: sunk.argmax() or None] - noise
    return decay_time(decay[::-1].cumsum()[::-1], 1 / sample_rate, lowest_db=-25)


def direct_to_reverberant_db(response: np.ndarray, sample_rate: float, arrival: int) -> float:
    """`arrival` is the direct sound's sample."""
    reach = round(DIRECT_SECONDS * sample_rate)
    direct, later = np.split(
        np.square(response[max(arrival - reach, 0) :]), [min(arrival, reach) + reach]
    )
    return float(10 * np.log10(direct.sum() / later.sum()))


def echo_density(response: np.ndarray, sample_rate: float) -> np.ndarray:
    """[sample]: near 0 where echoes are sparse, and 1 for noise (Abel and Huang, 2006)."""
    width = round(SMOOTHING_SECONDS * sample_rate)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(response, (width // 2, width)), width)
    windows = windows[: len(response)]
    return (np.abs(windows) > windows.std(1, keepdims=True)).mean(1) / GAUSSIAN_OUTLIERS

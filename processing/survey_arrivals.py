"""When the direct sound reached each microphone, in every moment of speech. Needs no positions."""

from typing import NamedTuple

import numpy as np
import scipy  # it loads each part on first use, which spares the other commands
from numpy.lib.stride_tricks import sliding_window_view

from .onsets import LOWEST_HZ

FRAME_SECONDS, HOPS_A_FRAME = 0.016, 4
# An onset is louder than so many frames before it, plus so many times the background.
ECHO_FRAMES, BACKGROUND_MARGIN = 6, 2.0
MOST_RISE = 10.0  # a steeper onset counts no more
MOMENT_SECONDS = 0.16  # a walker moves about 10 cm in it
ANCHORS = 8  # every microphone is compared with at most this many
ROUNDS = 2
STEPS_A_MOMENT = 16  # at which onsets are sought
NEIGHBOUR_SECONDS = 0.35  # the deviation of the bell that weighs a moment's neighbours
EARLY_SHARE = 0.75  # of the highest peak; an earlier one this high is taken for the direct sound


class Arrivals(NamedTuple):
    """Of each moment alone, which suits a walker, and with its neighbours, which suits a sitter."""

    times: np.ndarray  # [moment], in seconds
    delays: np.ndarray  # [moment, 2, mic]: seconds after an unknown instant
    clarity: np.ndarray  # [moment, 2, mic]: the mean correlation with the others there, up to 1


def onset_signal(audio: np.ndarray, rate: float) -> np.ndarray:
    """[mic, sample], whitened, with only what rises above the echoes of the sound before it."""
    size = round(FRAME_SECONDS * rate)
    hop, window = size // HOPS_A_FRAME, np.hanning(size + 1)[:-1].astype(np.float32)
    frames = sliding_window_view(audio, size, axis=1)[:, ::hop]
    spectra = scipy.fft.rfft(frames * window)  # [mic, frame, bin]
    power = np.square(np.abs(spectra)) + 1e-30
    background = np.quantile(power[:, ::HOPS_A_FRAME], 0.2, axis=1, keepdims=True)
    earlier = np.pad(power, ((0, 0), (ECHO_FRAMES, 0), (0, 0)), constant_values=np.inf)
    echoes = np.zeros_like(power)
    for first in range(ECHO_FRAMES):
        np.maximum(echoes, earlier[:, first : first + power.shape[1]], out=echoes)
    rise = power / (echoes + BACKGROUND_MARGIN * background)
    weights = np.log(rise.clip(1, MOST_RISE)) / np.sqrt(power)
    weights[..., : round(LOWEST_HZ * FRAME_SECONDS)] = 0
    parts = (scipy.fft.irfft(spectra * weights) * window).reshape(len(audio), -1, HOPS_A_FRAME, hop)
    signal = np.zeros((len(audio), parts.shape[1] + HOPS_A_FRAME - 1, hop), np.float32)
    for part in range(HOPS_A_FRAME):
        signal[:, part : part + parts.shape[1]] += parts[:, :, part]
    return signal.reshape(len(audio), -1)


def _moment_starts(signal: np.ndarray, size: int) -> np.ndarray:
    """The first samples of moments that each have an onset at their middle."""
    step = size // STEPS_A_MOMENT
    count = signal.shape[1] // step
    energy = np.square(signal[:, : count * step]).reshape(len(signal), count, step).sum((0, 2))
    energy = np.convolve(energy, np.hanning(STEPS_A_MOMENT) ** 2, "valid")
    around = sliding_window_view(np.pad(energy, STEPS_A_MOMENT // 3), 2 * (STEPS_A_MOMENT // 3) + 1)
    return step * np.flatnonzero((energy == around.max(1)) & (energy > 0))


def find_arrivals(audio: np.ndarray, rate: float, reach: float) -> Arrivals:
    """[mic, sample] audio, in which no microphone hears a sound over `reach` s after another."""
    signal, size = onset_signal(audio, rate), round(MOMENT_SECONDS * rate)
    starts = _moment_starts(signal, size)
    moments = sliding_window_view(signal, size, axis=1)[:, starts].swapaxes(0, 1)
    moments = moments * np.hanning(size).astype(np.float32)
    running = moments.any(2)
    moments = moments / (np.linalg.norm(moments, axis=2, keepdims=True) + 1e-9)
    anchors = np.linspace(0, len(audio) - 1, min(ANCHORS, len(audio))).round().astype(int)
    steps, padded = round(reach * rate), scipy.fft.next_fast_len(size + round(reach * rate), True)
    spectra = scipy.fft.rfft(moments, padded)
    cross = scipy.fft.irfft(spectra[:, :, None] * spectra[:, None, anchors].conj(), padded)
    correlations = np.concatenate([cross[..., -steps:], cross[..., : steps + 1]], axis=-1)
    correlations[:, anchors, np.arange(len(anchors))] = 0
    others = running[:, anchors].sum(1, keepdims=True) - np.isin(np.arange(len(audio)), anchors)
    correlations /= others.clip(1)[..., None, None].astype(np.float32)
    times = (starts + size / 2) / rate
    nearness = np.exp(-np.square((times[:, None] - times) / NEIGHBOUR_SECONDS) / 2)
    blended = np.tensordot((nearness / nearness.sum(1, keepdims=True)).astype("f"), correlations, 1)
    lags, clarity = np.stack(
        [_agreed_lags(one, anchors) for one in (correlations, blended)], axis=2
    )
    return Arrivals(times, lags / rate, clarity)


def _agreed_lags(correlations: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """correlations [moment, mic, anchor, lag] -> each microphone's lag and its clarity.

    They start from the clearest anchor's. Then each in turn takes the lag that suits all anchors.
    """
    count, mics, _, width = correlations.shape
    moment, steps = np.arange(count), width // 2
    clearest = correlations.max(-1).sum(1).argmax(1)
    lags = correlations[moment, :, clearest].argmax(-1) - steps
    lags[moment, anchors[clearest]] = 0
    clarity = np.zeros((count, mics))
    padded = np.pad(correlations, [(0, 0)] * 3 + [(steps, steps)])
    shifted = sliding_window_view(padded, width, axis=-1)
    for mic in ROUNDS * list(range(mics)):
        by_anchor = shifted[moment[:, None], mic, np.arange(len(anchors)), steps - lags[:, anchors]]
        support = by_anchor.sum(1)
        # An echo may be louder than the direct sound, but is never earlier.
        falls = np.diff(support, append=0) <= 0
        first = (falls & (support >= EARLY_SHARE * support.max(1, keepdims=True))).argmax(1)
        lags[:, mic], clarity[:, mic] = first - steps, support[moment, first]
    return lags, clarity

"""Where in a recording the sound is, and how far apart separate recorders started."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from ..acoustics import SAMPLE_RATE
from ..acoustics.audio import FRAME, frames_of
from ..acoustics.recording import Recording

FRAMES_A_SECOND = SAMPLE_RATE // FRAME
SCAN_BLOCK = 100 * FRAME
MAX_START_GAP = 30  # seconds between separate recorders' starts
ALIGN_SECONDS = 180  # of each channel, to find that gap
TOLERATED_FRAMES = 3  # the model itself takes offsets up to about this


def frame_powers(recording: Recording, skips: Sequence[int] | None = None) -> Iterator[np.ndarray]:
    """[mic, frame] for each block. Differencing removes DC, and most hum and rumble."""
    for block in recording.blocks(SCAN_BLOCK, skips):
        yield np.diff(frames_of(block), axis=-1).var(-1, dtype=np.float64)


def loudness(recording: Recording, skips: Sequence[int] | None = None) -> np.ndarray:
    """[frame]: the channels' median power, so that one hissing or bumped node does not count."""
    blocks = [np.quantile(powers, 0.6, axis=0) for powers in frame_powers(recording, skips)]
    return np.concatenate([np.zeros(0), *blocks])


def loudest_stretches(power: np.ndarray, frames: int, most: int) -> list[int]:
    """The first frames of separate stretches with the most sound above the background."""
    if len(power) <= frames:
        return [0]
    floor = max(np.quantile(power, 0.1), 1e-4 * power.max())
    # In decibels, so that a long stretch of speech outweighs one slammed door.
    sound = np.log(np.maximum(power / (2 * floor + 1e-300), 1))
    totals = np.convolve(sound, np.ones(frames), "valid")
    starts: list[int] = []
    least = 0.5 * totals.max()
    while len(starts) < most and totals.max() >= least:
        starts.append(int(totals.argmax()))
        totals[max(0, starts[-1] - frames + 1) : starts[-1] + frames] = -1
    return sorted(starts)


def stretches(
    recording: Recording, starts: Sequence[int], samples: int, skips: Sequence[int] | None
) -> Iterator[np.ndarray]:
    """[mic, samples] from each of the rising `starts`, in one pass."""
    waiting, first = deque(starts), 0
    held = np.zeros((recording.channels, 0), np.float32)
    for block in recording.blocks(SCAN_BLOCK, skips):
        held = np.concatenate([held, block], axis=1)
        while waiting and waiting[0] + samples <= first + held.shape[1]:
            start = waiting.popleft() - first
            yield held[:, start : start + samples]
        if not waiting:
            return
        passed = min(waiting[0] - first, held.shape[1])
        held, first = held[:, passed:], first + passed
    yield from (held[:, start - first :] for start in waiting)


def start_offsets(recording: Recording) -> list[int]:
    """The samples to skip on each channel so that all hear the same moments, from their onsets."""
    scans = zip(
        range(ALIGN_SECONDS * SAMPLE_RATE // SCAN_BLOCK), frame_powers(recording), strict=False
    )
    powers = np.concatenate([powers for _, powers in scans], axis=1)
    levels = np.log(powers + 0.03 * powers.mean(1, keepdims=True) + 1e-300)
    rises = np.diff(levels, axis=1).clip(0)
    rises -= rises.mean(1, keepdims=True)
    reach = min(MAX_START_GAP * FRAMES_A_SECOND, rises.shape[1] // 2)
    size = rises.shape[1] + reach
    spectra = np.fft.rfft(rises / (np.linalg.norm(rises, axis=1, keepdims=True) + 1e-30), size)
    lags = np.arange(-reach, reach + 1)

    def against(reference: np.ndarray) -> np.ndarray:
        return np.fft.irfft(spectra * reference.conj(), size)[:, lags]

    fits = max((against(spectrum) for spectrum in spectra[:8]), key=lambda fit: fit.max(1).sum())
    # A clear peak moves a channel; a dead or hissing one, or a steady sound, has none.
    small = np.abs(lags) <= 2 * TOLERATED_FRAMES
    clear = fits.max(1) > np.maximum(1.3 * fits[:, small].max(1), 4.5 * fits.std(1))
    if not clear.any():
        return [0] * len(powers)
    offsets = np.where(clear, lags[fits.argmax(1)], lags[small][fits[:, small].argmax(1)])
    return ((offsets - offsets.min()) * FRAME).tolist()

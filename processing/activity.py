"""Where in a recording the sound is, and how far apart separate recorders started."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import numpy as np

from ..acoustics import SAMPLE_RATE, Layout
from ..acoustics.audio import FRAME, frames_of
from ..acoustics.recording import Recording

FRAMES_A_SECOND = SAMPLE_RATE // FRAME
SCAN_BLOCK = 100 * FRAME
CHANGE = 2.0  # in power; steady noise varies less from frame to frame
FAINT = 3.0  # less than this, in a part of the band, may still be chance
CLEAR = 10.0  # a sound this far above the background needs no closer look
PART_EDGES_HZ = (200, 1000, 2500, 7500)
CHANCE_PEAK = 5.5  # deviations
COMPARED_MICS = 16
BASS_HZ, FAR_METRES, IN_PHASE = (100, 400), 1.5, 0.65
ACTIVE_RANGE_DB = 30.0
MIN_FRAMES = 5
MAX_START_GAP = 30  # seconds between separate recorders' starts
ALIGN_SECONDS = 180  # of each channel, to find that gap
TOLERATED_FRAMES = 3  # the model itself takes offsets up to about this


def _bands() -> np.ndarray:
    """[bin, band]: the band of speech, away from DC, hum, rumble and hiss; then parts of it."""
    hertz = np.fft.rfftfreq(FRAME, 1 / SAMPLE_RATE)
    speech = (hertz >= 200) * hertz**2 / (hertz**2 + 500**2) / (1 + (hertz / 4000) ** 4)
    parts = [(hertz >= low) & (hertz < high) for low, high in pairwise(PART_EDGES_HZ)]
    return np.stack([speech, *parts], axis=1)


def _powers(audio: np.ndarray) -> np.ndarray:
    """[mic, frame, band]"""
    frames = frames_of(audio)
    window = np.hanning(FRAME + 1)[:-1].astype(np.float32)
    return np.abs(np.fft.rfft((frames - frames[..., :1]) * window)) ** 2 @ _bands()


def _typical(powers: np.ndarray) -> np.ndarray:
    """[frame, band]. Near the median of the channels that are not muted, so that one hissing or
    bumped node does not count."""
    muted = (powers == 0).sum(0, keepdims=True)
    place = muted + (0.6 * (len(powers) - muted)).astype(int)
    return np.take_along_axis(np.sort(powers, axis=0), place.clip(max=len(powers) - 1), 0)[0]


def smoothed(power: np.ndarray) -> np.ndarray:
    return np.convolve(power, np.ones(MIN_FRAMES) / MIN_FRAMES, "same")


def _contrast(power: np.ndarray) -> float:
    """How many times the background the loudest tenth of a second is."""
    smooth = smoothed(power[power > 0]) if power.any() else np.ones(1)
    return float(smooth.max() / np.quantile(smooth, 0.2))


def _telling_band(powers: np.ndarray) -> np.ndarray:
    """[frame, band] -> [frame]: the whole band or, if noise fills that, the part that is clearest.

    A part holds fewer bins, so its power wanders more, and is smoothed.
    """
    whole, *parts = powers.T
    if _contrast(whole) >= CLEAR:
        return whole
    clearest = max([whole, *parts], key=_contrast)
    return smoothed(clearest) * (clearest > 0)


def loudness(recording: Recording, skips: Sequence[int] | None = None) -> np.ndarray:
    """[frame]: the power that most channels hear."""
    blocks = recording.blocks(SCAN_BLOCK, skips)
    return _telling_band(np.concatenate([_typical(_powers(block)) for block in blocks]))


def sound_threshold(power: np.ndarray) -> float:
    """The power above which a frame is neither background nor far below the main sound."""
    background = np.quantile(power[power > 0], 0.05)
    above = power[power > CHANGE * background]
    if len(above) < MIN_FRAMES:
        return 0.0
    return max(CHANGE * background, np.quantile(above, 0.95) * 10 ** (-ACTIVE_RANGE_DB / 10))


def has_new_sound(power: np.ndarray, smooth: np.ndarray, threshold: float) -> bool:
    """False for background, and for the dying echo of the window before."""
    if (power > threshold).sum() < MIN_FRAMES:
        return False
    quarter = len(power) // 4
    rise = (smooth / np.minimum.accumulate(smooth + 1e-300))[smooth > threshold].max(initial=0)
    return rise > CHANGE or power[-quarter:].mean() > 0.1 * power[:quarter].mean()


def change_in(clip: np.ndarray) -> float:
    """How far a clip's power rises above its own background: under CHANGE for a steady sound."""
    return max(map(_contrast, _typical(_powers(clip)).T))


def is_coherent(clip: np.ndarray) -> bool:
    """Whether several pairs of channels have a correlation peak that chance would not give."""
    spectra = np.fft.rfft(clip[:COMPARED_MICS] * np.hanning(clip.shape[1]))
    cross = spectra * np.roll(spectra, 1, axis=0).conj()
    # The floor keeps empty bands, whose only content is leakage, from being whitened.
    floor = 1e-5 * np.abs(cross).mean(1, keepdims=True) + 1e-300
    correlations = np.fft.irfft(cross / (np.abs(cross) + floor))
    near = np.abs(np.roll(correlations, 2000, axis=1)[:, :4000])
    peaks = near.max(1) > CHANCE_PEAK * np.sqrt(np.square(near).mean(1))
    return peaks.sum() >= max(2, len(peaks) // 4)


def sounds_compact(clip: np.ndarray, layout: Layout) -> bool:
    """Whether microphones said to be far apart hear the bass in phase, as one array does."""
    mics, clip = layout.mics[:COMPARED_MICS], clip[:COMPARED_MICS]
    far = np.linalg.norm(mics[:, None] - mics, axis=-1) > FAR_METRES
    hertz = np.fft.rfftfreq(clip.shape[1], 1 / SAMPLE_RATE)
    bass = np.fft.rfft(clip)[:, (hertz > BASS_HZ[0]) & (hertz < BASS_HZ[1])]
    phases = np.exp(1j * np.angle(bass))
    agreement = (phases @ phases.conj().T).real / phases.shape[1]
    return bool(far.any() and agreement[far].mean() > IN_PHASE)


def main_stretches(power: np.ndarray, frames: int, most: int) -> list[int]:
    """The first frames of separate stretches full of sound, spread evenly over all such."""
    if len(power) <= frames:
        return [0]
    floor = max(np.quantile(power[power > 0] if power.any() else power, 0.1), 1e-4 * power.max())
    # In decibels, and only so many, so that long quiet speech outweighs a shout or a slammed door.
    sound = np.log(np.clip(power / (CHANGE * floor + 1e-300), 1, CLEAR))
    totals = np.convolve(sound + 1e-3 * power / (power.max() + 1e-300), np.ones(frames), "valid")
    starts: list[int] = []
    least = 0.5 * totals.max()
    while totals.max() >= least:
        starts.append(int(totals.argmax()))
        totals[max(0, starts[-1] - frames + 1) : starts[-1] + frames] = -1
    count = min(most, len(starts))
    return [sorted(starts)[int((place + 0.5) * len(starts) / count)] for place in range(count)]


def loudest_part(clip: np.ndarray, seconds: float) -> np.ndarray:
    """[mic, sample]: the stretch with the most sound, which starts a little before a lone clap."""
    frames, power = round(seconds * FRAMES_A_SECOND), _typical(_powers(clip))[:, 0]
    if len(power) <= frames:
        return clip
    start = int(np.convolve(np.sqrt(power), np.hanning(frames), "valid").argmax())
    return clip[:, start * FRAME : (start + frames) * FRAME]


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
    """The samples to skip on each channel so that all hear the same moments, from their onsets.

    The channels of one recorder skip alike, so that the delays within an array survive.
    """
    blocks = islice(recording.blocks(SCAN_BLOCK), ALIGN_SECONDS * SAMPLE_RATE // SCAN_BLOCK)
    powers = np.concatenate([_powers(block)[..., 0] for block in blocks], axis=1)
    members = recording.recorder_channels()
    powers = np.stack([powers[channels].mean(0) for channels in members.values()])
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
        return [0] * recording.channels
    offsets = np.where(clear, lags[fits.argmax(1)], lags[small][fits[:, small].argmax(1)])
    skips = dict(zip(members, ((offsets - offsets.min()) * FRAME).tolist(), strict=True))
    return [skips[name] for name in recording.recorders]

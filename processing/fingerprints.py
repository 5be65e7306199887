"""A fingerprint of where the sound of each quarter second comes from. It needs no layout.

It is the cross-spectrum of all pairs of microphones, over the bins in which a sound begins. The
dot product of two is about 0.4 for the same place, and about 0 for places a metre apart.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy  # it loads each part on first use, which spares the other commands
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, normalize, pad

from ..acoustics.spectrogram import BIN_HZ, FRAME_RATE, bins_between
from ..acoustics.stft import power_of
from .beamforming import delay_and_sum
from .covariance import TINY, covariance, diagonal, loaded, mean_power

WINDOW = 16  # frames
WINDOW_SECONDS = WINDOW / FRAME_RATE
BINS = bins_between(0, 5500)  # that are looked at
SIZE = 2048  # numbers, however many microphones and bins there are
PAST_FRAMES, ECHO_SHARE = 5, 0.5  # the share of those frames' power that is taken to ring on
BACKGROUND_QUANTILE, OVER_BACKGROUND = 0.1, 2.7
BACKGROUND_SMOOTHING = (5, 7)  # bins and frames
STEADY_FRAMES = 250  # speech falls back to the background within so many
WHITENING_FLOOR = 0.01
# Low bins tell nothing until echoes differ between the microphones, and high ones change as a
# head sways. So the band starts where the echoes' coherence falls to this, within these limits.
COHERENT, LOWEST_HZ = 0.25, (100, 1800)
BAND_RATIO, BAND_EXTRA_HZ, TILT_HZ = 2.5, 900, 300
SMOOTHED_BINS = 13
# The likeness from which two places are one, where 1 is that of a place with itself. An array some
# decimetres wide has a band that starts within these hertz. Its wavelengths are so long that
# talkers 20° apart look alike, and that a sway changes little.
SAME_PLACE, SAME_PLACE_OF_ARRAY, ARRAY_HZ = 0.4, 0.55, (200, 800)
SPEECH_BINS = bins_between(100, 3400)
HARMONIC_BINS, PITCH_HZ, ENVELOPE_BINS = bins_between(80, 1500), (75, 400), 27


class Fingerprints(NamedTuple):
    prints: np.ndarray  # [window, SIZE], of length 1
    fresh: np.ndarray  # [window]: the share of its bins in which a sound begins
    power: np.ndarray  # [window], of those bins
    voicing: np.ndarray  # [window]: the decibels by which the harmonics of one pitch stand out


def _past(power: Tensor) -> Tensor:
    """[bin, frame]: the mean of the frames before the last."""
    return avg_pool1d(pad(power, (PAST_FRAMES + 1, 0)), PAST_FRAMES, 1)[:, : power.shape[1]]


def background(power: Tensor) -> Tensor:
    """[bin, frame]: the level of steady noise, such as a fan's from when it is switched on."""
    smooth = scipy.ndimage.uniform_filter(power.numpy(), BACKGROUND_SMOOTHING).clip(0)
    heard = smooth[:, power.sum(0).numpy() > 0]  # digital silence does not count
    usual = np.quantile(heard, BACKGROUND_QUANTILE, 1, keepdims=True) if heard.size else 0
    return torch.from_numpy(
        np.maximum(usual, scipy.ndimage.grey_opening(smooth, (1, STEADY_FRAMES)))
    ).float()


def freshness(power: Tensor, noise: Tensor) -> Tensor:
    """[bin, frame] each: the share of the power that is neither echo nor `background` noise."""
    stale = ECHO_SHARE * _past(power) + OVER_BACKGROUND * noise
    return (1 - (stale + TINY) / (power + TINY)).clamp(min=0)


def voicing(power: Tensor, noise: Tensor) -> Tensor:
    """[bin, frame] -> [frame]: the cepstrum's peak among the pitches of speech, in decibels."""
    level = 10 * (power / (noise + TINY) + 1)[HARMONIC_BINS].log10().T
    envelope = avg_pool1d(level, ENVELOPE_BINS, 1, ENVELOPE_BINS // 2, count_include_pad=False)
    size = 4 * level.shape[1]
    ripples = torch.fft.rfft(level - envelope, size).abs() * 2 / level.shape[1]
    longest, shortest = (round(size * BIN_HZ / pitch) for pitch in PITCH_HZ)
    return ripples[:, shortest:longest].amax(1)


def echo_covariance(blocks: Iterable[Tensor]) -> Tensor:
    """[bin, mic, mic], of a mean power of 1: that of the bins in which sound dies away."""
    total = torch.zeros(())
    for spectra in blocks:
        power = mean_power(spectra)
        total = total + covariance(spectra, (power < _past(power)) / (power + TINY))
    total = loaded(total, 0)
    return total / diagonal(total).mean(-1)[:, None, None]


class Fingerprinter:
    """For one recording. Its echoes say how close together its microphones are."""

    def __init__(self, echoes: Tensor) -> None:
        self.pairs = torch.triu_indices(echoes.shape[1], echoes.shape[2], offset=1)
        lowest = self._lowest_hz(echoes)
        self.same_place = SAME_PLACE_OF_ARRAY if ARRAY_HZ[0] < lowest < ARRAY_HZ[1] else SAME_PLACE
        self.band = bins_between(lowest, BAND_RATIO * lowest + BAND_EXTRA_HZ)
        values, vectors = torch.linalg.eigh(loaded(echoes[self.band], WHITENING_FLOOR))
        self.whitening = (vectors * values.rsqrt()[:, None]) @ vectors.mH
        self.tilt = (BIN_HZ * torch.arange(len(echoes))[self.band] + TILT_HZ).rsqrt()
        # A count sketch: sums with random signs keep dot products, in a fixed space.
        count = 2 * len(self.tilt) * self.pairs.shape[1]
        generator = torch.Generator().manual_seed(0)
        self.slots = torch.randperm(count, generator=generator) % SIZE
        self.signs = 2.0 * torch.randint(2, (count,), generator=generator) - 1

    def _lowest_hz(self, echoes: Tensor) -> float:
        first, second = self.pairs
        scale = diagonal(echoes).rsqrt()
        coherence = echoes[:, first, second].real * scale[:, first] * scale[:, second]
        smooth = scipy.ndimage.uniform_filter1d(coherence.numpy(), SMOOTHED_BINS, axis=0)
        coherent = (smooth[bins_between(*LOWEST_HZ)] ** 2).mean(1) > COHERENT
        return LOWEST_HZ[0] + BIN_HZ * coherent.sum()

    def _sketch(self, covariances: Tensor) -> np.ndarray:
        """[print, bin, mic, mic] -> [print, SIZE]"""
        values = torch.view_as_real(covariances[..., *self.pairs]).flatten(1) * self.signs
        return normalize(torch.zeros(len(values), SIZE).index_add_(1, self.slots, values)).numpy()

    def of_direct_sound(self, delays: np.ndarray) -> np.ndarray:
        """[source, SIZE], from the seconds that each takes to each microphone: [source, mic]."""
        hertz = BIN_HZ * (self.band.start + torch.arange(len(self.tilt)))
        seconds = torch.from_numpy(delays).float()[:, None]
        white = self.whitening @ delay_and_sum(hertz, seconds, torch.ones(()))
        return self._sketch(covariance(white, self.tilt[:, None] / power_of(white).sum(2)))

    def __call__(self, spectra: Tensor, window: int = WINDOW) -> Fingerprints:
        """spectra [bin, mic, frame]. A last, partial window is padded."""
        in_windows = partial(_in_windows, window=window)
        power = mean_power(spectra)
        noise = background(power)
        fresh = freshness(power, noise)
        white = self.whitening @ spectra[self.band]
        weights = fresh[self.band] * self.tilt[:, None] / (power_of(white).sum(1) + TINY)
        return Fingerprints(
            self._sketch(covariance(in_windows(white), in_windows(weights))),
            in_windows(fresh[SPEECH_BINS]).mean((1, 2)).numpy(),
            in_windows((fresh * power)[SPEECH_BINS]).mean((1, 2)).numpy(),
            in_windows(voicing(power, noise)).mean(1).numpy(),
        )


def _in_windows(values: Tensor, window: int) -> Tensor:
    """[..., frame] -> [window, ..., frame]"""
    return pad(values, (0, -values.shape[-1] % window)).unflatten(-1, (-1, window)).movedim(-2, 0)

"""Weighted prediction error (WPE): each frame's echoes are predicted from earlier frames.

Nakatani et al., "Speech dereverberation based on variance-normalized delayed linear prediction",
2010. Spectra are [bin, mic, frame].
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..acoustics.spectrogram import BIN_HZ
from .covariance import covariance, floored, loaded, mean_power

DELAY = 2  # frames; sound that arrives sooner than this is kept
INPUTS, TAPS = 48, (2, 12)  # the taps of all microphones together, and of each
SHORT_ECHOES_HZ = 5000  # above this, echoes die so soon that the fewest taps do
POWER_FLOOR, LOADING = 1e-3, 1e-4
BINS_AT_ONCE = 16
STRIDE = 2  # frames overlap so much that every second one estimates a covariance as well


def in_bands(bins: int, mics: int) -> Iterator[tuple[slice, int]]:
    """A few bins at a time, which bounds the memory, and how many taps they need."""
    for first in range(0, bins, BINS_AT_ONCE):
        taps = min(max(INPUTS // mics, TAPS[0]), TAPS[1])
        yield (
            slice(first, first + BINS_AT_ONCE),
            taps if first * BIN_HZ < SHORT_ECHOES_HZ else TAPS[0],
        )


def with_past(spectra: Tensor, taps: int) -> Tensor:
    """[bin, (1 + taps) × mic, frame]: each frame, and under it those that its echoes come from."""
    frames, reach = spectra.shape[-1], DELAY + taps - 1
    padded = pad(spectra, (reach, 0))
    return torch.cat([spectra, *(padded[..., tap : tap + frames] for tap in range(taps))], dim=1)


def echo_canceller(statistics: Tensor, mics: int) -> Tensor:
    """[bin, mic, (1 + taps) × mic]: takes the echoes out of frames `with_past`.

    `statistics` is their covariance, with each frame divided by the power of its wanted sound.
    """
    prediction = torch.linalg.solve(
        loaded(statistics[:, mics:, mics:], LOADING), statistics[:, mics:, :mics]
    )
    return torch.cat(
        [torch.eye(mics, device=prediction.device).expand(len(prediction), -1, -1), -prediction.mH],
        dim=2,
    )


def dereverberate(spectra: Tensor) -> Tensor:
    """One round, with one filter for the whole of the spectra."""
    bins, mics, _ = spectra.shape
    dry = torch.empty_like(spectra)
    for band, taps in in_bands(bins, mics):
        stacked = with_past(spectra[band], taps)
        power = floored(mean_power(spectra[band]), POWER_FLOOR)
        statistics = covariance(stacked[..., ::STRIDE].contiguous(), 1 / power[:, ::STRIDE])
        dry[band] = echo_canceller(statistics, mics) @ stacked
    return dry

"""Step 2: every pair's correlation in each short moment.

People seldom begin a sound at once, so even a faint talker rules some moments of a crowd.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from ....acoustics.stft import istft, power_of, stft
from ..onsets import ONSET_FRAME

MOMENT = 1024  # samples, or a few more
BAND_BINS, PATCH = 4, 3  # a talker's share of the sound is judged over so many bands and frames
SILENCING = 3.0  # a patch is silenced if a third of it is that talker's direct sound
# A moment whose pairs add up to so many deviations at a place gives a talker there the log-odds
# MOMENT_SLOPE × (deviations - MOMENT_EVEN) of ruling it.
MOMENT_SLOPE, MOMENT_EVEN = 3.0, 2.0


class Moments(NamedTuple):
    spectra: Tensor  # [pair, moment, bin]: cross-spectra
    lags: int

    @classmethod
    def of(cls, signals: Tensor, pairs: Tensor, lags: int) -> "Moments":
        """signals [node, sample]; pairs [2, pair]."""
        size = 512 * math.ceil((MOMENT + lags) / 512)
        hop = size - lags
        signals = pad(signals, (0, -signals.shape[-1] % hop))
        own = torch.fft.rfft(signals.unflatten(-1, (-1, hop)), size)
        # With margins, so that a sound which reaches two nodes in different moments still counts.
        others = torch.fft.rfft(pad(signals, (lags // 2, lags // 2)).unfold(-1, size, hop))
        return cls(own[pairs[0]] * others.conj_physical()[pairs[1]], lags)

    @property
    def middles(self) -> Tensor:
        """[moment]: in samples."""
        hop = 2 * (self.spectra.shape[-1] - 1) - self.lags
        return (torch.arange(self.spectra.shape[1], device=self.spectra.device) + 0.5) * hop

    def correlations(self, widths: Tensor) -> Tensor:
        """[pair, moment, lag], blurred by each pair's width [pair], in samples."""
        turns = torch.linspace(0, math.pi, self.spectra.shape[-1], device=widths.device)
        gains = (-0.5 * (widths[:, None, None] * turns).square()).clamp(min=-30).exp()
        return torch.fft.irfft(self.spectra * gains.to(self.spectra.dtype))[..., -self.lags :]

    def summed(self, weights: Tensor) -> Tensor:
        """weights [moment] -> [pair, lag]: the clip's correlations, in their own deviations."""
        sums = weights @ torch.view_as_real(self.spectra).flatten(2)
        tables = torch.fft.irfft(torch.view_as_complex(sums.unflatten(1, (-1, 2))))
        tables = tables[:, -self.lags :]
        # A normal distribution's deviation is 1.25 times its mean size, which peaks hardly move.
        return tables / (1.25 * tables.abs().mean(-1, keepdim=True) + 1e-20)


def aligned(signals: Tensor, arrivals: Tensor) -> Tensor:
    """[node, sample], with each node moved earlier by its arrival."""
    shifts = zip(signals, arrivals.tolist(), strict=True)
    return torch.stack([signal.roll(-shift) for signal, shift in shifts])


def aligned_spectra(signals: Tensor, arrivals: Tensor) -> Tensor:
    return stft(aligned(signals, arrivals), ONSET_FRAME)


def direct_share(spectra: Tensor) -> Tensor:
    """`aligned_spectra` -> [frame, band]: how alike the nodes' phases are round there, up to 1."""
    power = power_of(spectra)
    alone = power.sum(0)
    sums = torch.stack([power_of(spectra.sum(0)) - alone, power.sqrt_().sum(0).square() - alone])
    by_band = sums[..., 1:].unflatten(-1, (-1, BAND_BINS)).sum(-1)
    alike, most = avg_pool2d(by_band, PATCH, 1, PATCH // 2)
    return alike / (most + 1e-12)


def without(signals: Tensor, arrivals: Tensor) -> Tensor:
    """Silences the patches that a talker rules, and so most of that talker's early echoes."""
    spectra = aligned_spectra(signals, arrivals)
    kept = (1 - SILENCING * direct_share(spectra)).clamp(0, 1)
    kept = pad(kept.repeat_interleave(BAND_BINS, dim=-1), (1, 0))
    return aligned(istft(spectra * kept, signals.shape[-1]), -arrivals)

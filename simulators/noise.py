"""Gaussian noise that depends on its seeds alone, not on the batch or the device."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..acoustics import SAMPLE_RATE, SPEED_OF_SOUND
from .images import fft_size

POOL = 2**22
BANDS = 256  # the coherence is taken as constant over each 31 Hz


@lru_cache(maxsize=4)
def _pool(size: int, device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).standard_normal(size, np.float32)).to(device)


def _draw(seeds: Tensor, count: int) -> Tensor:
    """[...] -> [..., count]. Slicing one long draw is many times faster than drawing anew."""
    pool = _pool(POOL * (2 + count // POOL), seeds.device)
    drawn = pool.unfold(0, count, 1).index_select(0, seeds.flatten() % POOL)
    # This becomes the imaginary part at 0 Hz, which a CPU's inverse FFT ignores and cuFFT may not.
    drawn[:, 1].zero_()
    return drawn.unflatten(0, seeds.shape)


def _white_spectrum(seeds: Tensor, size: int) -> Tensor:
    """The bins below Nyquist of `size` samples of unit power.

    Overlapping slices give spectra that are shifted against each other, and so uncorrelated.
    """
    return torch.view_as_complex(_draw(seeds, size).unflatten(-1, (-1, 2))) * math.sqrt(size / 2)


def white_noise(seeds: Tensor, samples: int) -> Tensor:
    """Independent channels of unit power. seeds [...] -> [..., sample]"""
    size = fft_size(samples)
    return torch.fft.irfft(_white_spectrum(seeds, size), size)[..., :samples]


def diffuse_noise(mics: Tensor, seeds: Tensor, samples: int) -> Tensor:
    """White noise of unit power from all directions: its coherence is sinc(2fd/c).

    mics [batch, mic, 3], seeds [batch, mic] -> [batch, mic, sample]. The mixing matrix is
    triangular, so dropping the last microphones leaves the others' noise as it was.
    """
    size = fft_size(samples)
    hertz = (torch.arange(BANDS, device=mics.device) + 0.5) * SAMPLE_RATE / 2 / BANDS
    distances = (mics[:, :, None] - mics[:, None]).norm(dim=-1)[:, None]
    phase = (2 * math.pi / SPEED_OF_SOUND * hertz[:, None, None] * distances).clamp(min=1e-6)
    loading = 1e-4 * torch.eye(mics.shape[1], device=mics.device)
    mixing = torch.linalg.cholesky_ex(phase.sin() / phase + loading).L * math.sqrt(size / 2)
    white = _draw(seeds, size).unflatten(-1, (BANDS, -1)).transpose(1, 2)
    mixed = (mixing @ white).transpose(1, 2).reshape(*seeds.shape, -1, 2)
    return torch.fft.irfft(torch.view_as_complex(mixed), size)[..., :samples]

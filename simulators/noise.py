"""Gaussian noise that depends on its seeds alone, not on the batch or the device."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..acoustics import SAMPLE_RATE, SPEED_OF_SOUND
from ..acoustics.audio import MAX_MICS
from .images import fft_size

POOL = 2**22
BANDS = 256  # the coherence is taken as constant over each, which is 31 Hz wide at 16 kHz


def draw_seeds(rng: np.random.Generator) -> np.ndarray:
    """A different one for each of the most microphones there can be."""
    return rng.choice(POOL, MAX_MICS, replace=False)


@lru_cache(maxsize=4)
def _pool(size: int, device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).standard_normal(size, np.float32)).to(device)


def _draw(seeds: Tensor, count: int, bands: int = 1) -> Tensor:
    """[..., mic] -> [..., band, mic, count / bands]: `count` numbers for each seed, in pieces.

    Slicing one long draw is many times faster than drawing anew.
    """
    pool = _pool(POOL * (2 + count // POOL), seeds.device)
    width = count // bands
    band_starts = torch.arange(0, count, width, device=seeds.device)[:, None]
    starts = seeds[..., None, :] % POOL + band_starts
    drawn = pool.unfold(0, width, 1).index_select(0, starts.flatten()).unflatten(0, starts.shape)
    # This becomes the imaginary part at 0 Hz, which a CPU's inverse FFT ignores and cuFFT may not.
    drawn[..., 0, :, 1].zero_()
    return drawn


def _white_spectrum(seeds: Tensor, size: int) -> Tensor:
    """The bins below Nyquist of `size` samples of unit power.

    Overlapping slices give spectra that are shifted against each other, and so uncorrelated.
    """
    drawn = _draw(seeds[..., None], size).mul_(math.sqrt(size / 2))
    return torch.view_as_complex(drawn.view(*seeds.shape, -1, 2))


def white_noise(seeds: Tensor, samples: int) -> Tensor:
    """Independent channels of unit power. seeds [...] -> [..., sample]"""
    size = fft_size(samples)
    return torch.fft.irfft(_white_spectrum(seeds, size), size)[..., :samples]


def diffuse_noise(
    mics: Tensor, seeds: Tensor, samples: int, sample_rate: float = SAMPLE_RATE
) -> Tensor:
    """White noise of unit power from all directions: its coherence is sinc(2fd/c).

    mics [batch, mic, 3], seeds [batch, mic] -> [batch, mic, sample]. The mixing matrix is
    triangular, so dropping the last microphones leaves the others' noise as it was.
    """
    size = fft_size(samples)
    hertz = (torch.arange(BANDS, device=mics.device) + 0.5) * sample_rate / 2 / BANDS
    distances = (mics[:, :, None] - mics[:, None]).norm(dim=-1)[:, None]
    phase = (2 * math.pi / SPEED_OF_SOUND * hertz[:, None, None] * distances).clamp(min=1e-6)
    loading = 1e-4 * torch.eye(mics.shape[1], device=mics.device)
    mixing = torch.linalg.cholesky_ex(phase.sin() / phase + loading).L * math.sqrt(size / 2)
    mixed = (mixing @ _draw(seeds, size, BANDS)).transpose(1, 2).reshape(*seeds.shape, -1, 2)
    return torch.fft.irfft(torch.view_as_complex(mixed), size)[..., :samples]

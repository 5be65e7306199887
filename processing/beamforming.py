"""Filters over all microphones that keep one source. Spectra are [bin, mic, frame]."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, pad

from ..acoustics.spectrogram import BIN_HZ
from ..acoustics.stft import power_of
from .covariance import TINY, loaded

LAGS = 8192  # of a correlation, over 1 / BIN_HZ seconds
REALIGNMENTS = 2
SMOOTHED_FRAMES, OVERESTIMATE = 5, 3.0


def arrivals(phases: Tensor, first_bin: int) -> tuple[Tensor, Tensor]:
    """When a source reaches each microphone, in seconds from any moment, and how clearly.

    phases [bin, mic, mic]: its covariance from `first_bin` on. Each microphone is lined up with
    the clearest, and then with the sum of all the others.
    """
    bins, mics, _ = phases.shape
    hertz = BIN_HZ * (first_bin + torch.arange(bins))
    cross = phases.sgn() * (1 - torch.eye(mics))

    def peaks(spectra: Tensor) -> tuple[Tensor, Tensor]:
        padded = pad(spectra.movedim(0, -1), (first_bin, 0))
        height, lag = torch.fft.irfft(padded, LAGS).max(-1)
        return ((lag + LAGS // 2) % LAGS - LAGS // 2) / (LAGS * BIN_HZ), height

    delays, heights = peaks(cross)
    clearest = heights.sum(0).argmax()
    seconds, clarity = delays[:, clearest], heights[:, clearest].clone()
    clarity[clearest] = heights.max()
    for mic in REALIGNMENTS * list(range(mics)):
        others = delay_and_sum(hertz, seconds, clarity)
        seconds[mic], clarity[mic] = peaks((cross[:, mic] * others[..., 0]).sum(-1))
    return seconds, clarity + TINY


def delay_and_sum(hertz: Tensor, seconds: Tensor, gains: Tensor) -> Tensor:
    """[..., bin, mic, 1]: the direct sound of a source that arrives so many seconds late."""
    return (gains * torch.exp(-2j * math.pi * hertz[:, None] * seconds))[..., None]


def steering(source: Tensor, reference: Tensor) -> Tensor:
    """[bin, mic, 1] of unit length, from a source's covariance, in phase with a `reference` beam.

    A beam over microphones all round a talker follows neither one microphone's early echoes nor
    the sway of the talker's head.
    """
    vector = source @ reference
    return vector / (torch.linalg.vector_norm(vector, dim=1, keepdim=True) + TINY)


def distortionless(unwanted: Tensor, vector: Tensor, loading: float) -> Tensor:
    """[bin, 1, mic]: the MVDR filter, which passes `vector` and the least of a covariance."""
    weights = torch.linalg.solve(loaded(unwanted, loading), vector).mH
    return weights / ((weights @ vector).real + TINY)


def wiener_gains(spectra: Tensor, vector: Tensor) -> Tensor:
    """[bin, frame]: a filter to follow a beam, for the noise and echoes that get through it.

    They are taken to be as strong along the unit `vector` as across it.
    """
    along, whole = (
        avg_pool1d(power_of(part).sum(1), SMOOTHED_FRAMES, 1, SMOOTHED_FRAMES // 2)
        for part in (vector.mH @ spectra, spectra)
    )
    across = (whole - along).clamp(min=0) / max(spectra.shape[1] - 1, 1)
    return along / (along + OVERESTIMATE * across + TINY)

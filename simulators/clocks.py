"""Recorders, each of which samples the sound by its own clock."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..support.devices import to_device
from ..support.errors import require

MAX_DRIFT_PPM = 10_000
ON_A_SAMPLE = 1e-6  # samples; an offset in seconds is seldom exactly whole
TAYLOR_TERMS = 8  # the first that is left out is (π/2)⁸/8!, or -61 dB, at the Nyquist frequency


@dataclass(frozen=True, eq=False)
class Recorder:
    """Microphones that share a clock. Past either end of a scene, they hear it repeat."""

    mics: np.ndarray  # [mic, 3]
    offset: float = 0.0  # the scene's time at its first sample, in seconds
    drift_ppm: float = 0.0  # how many more samples it takes in a million

    def __post_init__(self) -> None:
        require(np.shape(self.mics)[1:] == (3,), "A recorder's mics must be rows of [x, y, z].")
        require(
            abs(self.drift_ppm) <= MAX_DRIFT_PPM,
            f"A drift of {self.drift_ppm:g} ppm is over the limit of {MAX_DRIFT_PPM:,}.",
        )

    def needs_resampling(self, sample_rate: float) -> bool:
        start = self.offset * sample_rate
        return bool(self.drift_ppm) or abs(start - round(start)) > ON_A_SAMPLE


def sample_by_clocks(
    sound: Tensor, recorders: Sequence[Sequence[Recorder]], samples: int, sample_rate: float
) -> Tensor:
    """What each scene's recorders take of sound that is given by the scene's clock.

    sound [scene, part, mic, any length] -> [scene, part, mic, sample]
    """
    clocks = [[(one.offset, one.drift_ppm) for one in row for _ in one.mics] for row in recorders]
    if not np.any(clocks):
        return sound[..., :samples]
    offsets, drifts_ppm = np.moveaxis(np.array(clocks)[:, None, :, None], -1, 0)
    starts = offsets * sample_rate  # [scene, 1, mic, 1]
    steps = torch.arange(samples, device=sound.device)
    places = to_device(starts.round(), sound.device, torch.int64) + steps
    if not any(one.needs_resampling(sample_rate) for row in recorders for one in row):
        return _at_samples(sound, places.remainder_(sound.shape[-1]))
    # Apart from the whole samples, since fp32 could not hold their sum to a fraction of one.
    slip_a_sample = to_device(1 / (1 + 1e-6 * drifts_ppm) - 1, sound.device)
    slips = to_device(starts - starts.round(), sound.device) + slip_a_sample * steps
    nearest = (places + slips.round().long()) % sound.shape[-1]
    return _between_samples(sound, nearest, slips - slips.round())


def _at_samples(sound: Tensor, places: Tensor) -> Tensor:
    return sound.gather(-1, places.expand(-1, sound.shape[1], -1, -1))


def _between_samples(sound: Tensor, nearest: Tensor, fractions: Tensor) -> Tensor:
    """x(n + f) = Σ fᵏ x⁽ᵏ⁾(n) / k!, with the derivatives taken from the spectrum."""
    length = sound.shape[-1]
    spectrum = torch.fft.rfft(sound)
    derivative = 2j * math.pi * torch.fft.rfftfreq(length, device=sound.device)
    total = _at_samples(sound, nearest)
    for order in range(1, TAYLOR_TERMS):
        spectrum *= derivative / order
        total.addcmul_(_at_samples(torch.fft.irfft(spectrum, length), nearest), fractions**order)
    return total

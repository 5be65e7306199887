"""The transform that filters over several microphones work in: 64 ms frames, 16 ms apart.

Spectra are [bin, mic, frame], so that each bin is one matrix. At any of the `working_rate`s, the
bins are 15.6 Hz apart and the frames are the same moments.
"""

import math

import torch
from torch import Tensor

FRAME_RATE = 62.5  # frames a second; frame n is centred on n / FRAME_RATE
OVERLAP = 4  # frames that hold each sample
BIN_HZ = FRAME_RATE / OVERLAP
RATE_STEP, HIGHEST_RATE = 8000, 48000


def working_rate(rate: float) -> int:
    """The lowest that holds all of a recording's band, up to 24 kHz."""
    return min(RATE_STEP * math.ceil(rate / RATE_STEP), HIGHEST_RATE)


def hop_at(rate: int) -> int:
    return round(rate / FRAME_RATE)


def bins_between(low_hz: float, high_hz: float) -> slice:
    return slice(round(low_hz / BIN_HZ), round(high_hz / BIN_HZ))


def analyse(audio: Tensor, rate: int, bins: slice = slice(None)) -> Tensor:
    """[mic, sample] -> [bin, mic, frame]"""
    size = OVERLAP * hop_at(rate)
    window = torch.hann_window(size)
    channels = [
        torch.stft(
            signal, size, hop_at(rate), window=window, pad_mode="constant", return_complex=True
        )[bins].clone()
        for signal in audio
    ]
    return torch.stack(channels, dim=1)


def synthesize(spectrum: Tensor, rate: int, samples: int) -> Tensor:
    """[bin, frame] -> [sample]"""
    size = OVERLAP * hop_at(rate)
    return torch.istft(spectrum, size, hop_at(rate), window=torch.hann_window(size), length=samples)

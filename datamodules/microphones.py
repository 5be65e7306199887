"""What real microphones do to a signal: gain, colour, bandwidth and clipping."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..acoustics import SAMPLE_RATE
from ..acoustics.layout import MAX_MICS
from ..simulators import white_noise
from ..simulators.images import fft_size, to_device
from .settings import DataConfig, draw

CEPSTRUM = 6


@dataclass
class Microphones:
    gains: np.ndarray  # [mic]; negative is inverted, 0 is dead
    colours: np.ndarray  # [mic, CEPSTRUM]: the cepstrum of a smooth, minimum-phase response
    band: tuple[float, float] | None  # Hz
    clip: float | None  # in units of the channels' RMS level
    seeds: np.ndarray  # [mic], for noise
    hiss: np.ndarray | None = None  # [mic]: of broken channels, in units of the others' level

    @classmethod
    def draw(cls, rng: np.random.Generator, config: DataConfig, count: int) -> "Microphones":
        """Draws for the most microphones there can be, so that fewer are a subset of more."""
        gains = 10 ** (draw(rng, config.gain_db) * rng.uniform(-1, 1, MAX_MICS) / 20)
        shape = rng.standard_normal((MAX_MICS, CEPSTRUM)) / np.arange(1, CEPSTRUM + 1)
        colours = shape * draw(rng, config.colour_db) * math.log(10) / 20
        band = (rng.uniform(20, 300), float(rng.choice([3400, 3800, 3800, 5200, 7000])))
        clip = rng.uniform(2, 6)
        return cls(
            gains[:count],
            colours[:count],
            band if rng.random() < config.band_limited else None,
            clip if rng.random() < config.clipped else None,
            rng.choice(2**22, MAX_MICS, replace=False)[:count],
        )

    def respond(self, audio: Tensor) -> Tensor:
        """The linear part. audio [..., mic, sample]"""
        if (self.gains != 1).any():
            audio = audio * to_device(self.gains, audio.device)[:, None]
        if not self.colours.any():
            return audio
        size = fft_size(audio.shape[-1] + 64)
        # A filter this smooth is short, so it is built at a low resolution.
        cepstrum = to_device(np.pad(self.colours, ((0, 0), (1, 0))), audio.device)
        taps = torch.fft.irfft(torch.fft.rfft(cepstrum, 64).exp())
        spectrum = torch.fft.rfft(audio, size) * torch.fft.rfft(taps, size)
        return torch.fft.irfft(spectrum, size)[..., : audio.shape[-1]]

    def limit_band(self, audio: Tensor) -> Tensor:
        if self.band is None:
            return audio
        size = fft_size(audio.shape[-1] + 512)
        hertz = torch.fft.rfftfreq(size, 1 / SAMPLE_RATE, device=audio.device)
        low, high = self.band
        gain = hertz**2 / (hertz**2 + low**2) * ((high - hertz) / 200 + 1).clamp(0, 1)
        return torch.fft.irfft(torch.fft.rfft(audio, size) * gain, size)[..., : audio.shape[-1]]

    def record(self, audio: Tensor) -> Tensor:
        """The part that is not linear. audio [mic, sample]"""
        if self.hiss is not None:
            noise = white_noise(
                to_device(self.seeds + 1, audio.device, torch.int64), audio.shape[-1]
            )
            audio = audio + noise * to_device(self.hiss, audio.device)[:, None] * audio.std()
        if self.clip is None:
            return audio
        level = self.clip * audio.square().mean().sqrt()
        return audio.clamp(-level, level)

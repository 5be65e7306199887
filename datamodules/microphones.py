"""What real microphones do to a signal: gain, colour, bandwidth and clipping."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..acoustics import SAMPLE_RATE
from ..acoustics.layout import MAX_MICS
from ..simulators import white_noise
from ..simulators.images import fft_size
from ..support.devices import to_device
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


class Recorder:
    """The microphones of a batch of scenes. Audio is [scene, ..., mic, sample]."""

    def __init__(self, microphones: Sequence[Microphones], device: torch.device) -> None:
        self.microphones, self.device = microphones, device
        self.seeds = to_device([one.seeds for one in microphones], device, torch.int64)

    def respond(self, audio: Tensor) -> Tensor:
        """The linear part."""
        gains = [one.gains if (one.gains != 1).any() else None for one in self.microphones]
        colours = [one.colours if one.colours.any() else None for one in self.microphones]
        audio = self._apply(_amplify, audio, gains)
        return self.limit_band(self._apply(_colour, audio, colours))

    def limit_band(self, audio: Tensor) -> Tensor:
        return self._apply(_limit_band, audio, [one.band for one in self.microphones])

    def record(self, audio: Tensor) -> Tensor:
        """The part that is not linear. audio [scene, mic, sample]"""
        hisses = [
            None if one.hiss is None else np.stack([one.hiss, one.seeds + 1], axis=1)
            for one in self.microphones
        ]
        audio = self._apply(_hiss, audio, hisses)
        return self._apply(_clip, audio, [one.clip for one in self.microphones])

    def _apply(
        self, effect: Callable[[Tensor, Tensor], Tensor], audio: Tensor, settings: Sequence[object]
    ) -> Tensor:
        """Applies an effect, all at once, to the scenes that have a setting for it."""
        rows = [row for row, setting in enumerate(settings) if setting is not None]
        if not rows:
            return audio
        values = to_device([settings[row] for row in rows], self.device)
        values = values.unflatten(0, (-1, *[1] * (audio.ndim - 3)))
        if len(rows) == len(audio):
            return effect(audio, values)
        places = to_device(rows, self.device, torch.int64)
        return audio.index_copy(0, places, effect(audio.index_select(0, places), values))


def _amplify(audio: Tensor, gains: Tensor) -> Tensor:
    return audio * gains[..., None]


def _colour(audio: Tensor, cepstra: Tensor) -> Tensor:
    size = fft_size(audio.shape[-1] + 64)
    # A filter this smooth is short, so it is built at a low resolution.
    taps = torch.fft.irfft(torch.fft.rfft(pad(cepstra, (1, 0)), 64).exp())
    spectrum = torch.fft.rfft(audio, size) * torch.fft.rfft(taps, size)
    return torch.fft.irfft(spectrum, size)[..., : audio.shape[-1]]


def _limit_band(audio: Tensor, bands: Tensor) -> Tensor:
    size = fft_size(audio.shape[-1] + 512)
    hertz = torch.fft.rfftfreq(size, 1 / SAMPLE_RATE, device=audio.device)
    low, high = bands[..., None, None].unbind(-3)
    gain = hertz**2 / (hertz**2 + low**2) * ((high - hertz) / 200 + 1).clamp(0, 1)
    return torch.fft.irfft(torch.fft.rfft(audio, size) * gain, size)[..., : audio.shape[-1]]


def _hiss(audio: Tensor, levels_and_seeds: Tensor) -> Tensor:
    levels, seeds = levels_and_seeds.unbind(-1)  # seeds are small enough to be exact as floats
    noise = white_noise(seeds.long(), audio.shape[-1])
    return audio + noise * levels[..., None] * audio.std((1, 2), keepdim=True)


def _clip(audio: Tensor, clips: Tensor) -> Tensor:
    level = clips[:, None, None] * audio.square().mean((1, 2), keepdim=True).sqrt()
    return audio.clamp(-level, level)

"""What real microphones do to a signal: gain, colour, bandwidth, hiss and clipping.

Audio is [scene, ..., mic, sample], with one `Microphones` for each scene.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..support.devices import to_device
from .images import fft_size
from .noise import draw_seeds, white_noise

ROLL_OFF_HZ = 200  # above the top of a band, over which the gain falls to 0


@dataclass(frozen=True, eq=False)
class Microphones:
    """All of a scene's. By default they are perfect."""

    gains: np.ndarray = field(default_factory=lambda: np.ones(1))  # [mic]; 0 is dead
    # [mic, term]: the cepstrum of a smooth, minimum-phase response
    colours: np.ndarray = field(default_factory=lambda: np.zeros(1))
    band: tuple[float, float] | None = None  # Hz
    clip: float | None = None  # in units of the channels' RMS level
    # [mic or more], of each one's noise
    seeds: np.ndarray = field(default_factory=lambda: draw_seeds(np.random.default_rng(0)))
    hiss: np.ndarray | None = None  # [mic]: of broken channels, in units of the others' level


def respond(audio: Tensor, microphones: Sequence[Microphones], sample_rate: float) -> Tensor:
    """The linear part. It may overwrite the audio. audio [scene, part, mic, sample]"""
    gains = np.array([np.broadcast_to(one.gains, audio.shape[2]) for one in microphones])
    if (gains != 1).any():
        audio *= to_device(gains[:, None, :, None], audio.device)
    colours = [one.colours if one.colours.any() else None for one in microphones]
    return limit_band(_apply(_colour, audio, colours), microphones, sample_rate)


def limit_band(audio: Tensor, microphones: Sequence[Microphones], sample_rate: float) -> Tensor:
    bands = [one.band for one in microphones]
    return _apply(partial(_band_pass, sample_rate=sample_rate), audio, bands)


def distort(audio: Tensor, microphones: Sequence[Microphones]) -> Tensor:
    """The part that is not linear. audio [scene, mic, sample]"""
    hisses = [
        None if one.hiss is None else np.stack([one.hiss, one.seeds[: len(one.hiss)] + 1], axis=1)
        for one in microphones
    ]
    audio = _apply(_hiss, audio, hisses)
    return _apply(_clip, audio, [one.clip for one in microphones])


def _apply(
    effect: Callable[[Tensor, Tensor], Tensor], audio: Tensor, settings: Sequence[object]
) -> Tensor:
    """Applies an effect, all at once, to the scenes that have a setting for it."""
    rows = [row for row, setting in enumerate(settings) if setting is not None]
    if not rows:
        return audio
    values = to_device([settings[row] for row in rows], audio.device)
    values = values.unflatten(0, (-1, *[1] * (audio.ndim - 3)))
    if len(rows) == len(audio):
        return effect(audio, values)
    places = to_device(rows, audio.device, torch.int64)
    return audio.index_copy(0, places, effect(audio.index_select(0, places), values))


def _colour(audio: Tensor, cepstra: Tensor) -> Tensor:
    size = fft_size(audio.shape[-1] + 64)
    # A filter this smooth is short, so it is built at a low resolution.
    taps = torch.fft.irfft(torch.fft.rfft(pad(cepstra, (1, 0)), 64).exp())
    spectrum = torch.fft.rfft(audio, size).mul_(torch.fft.rfft(taps, size))
    return torch.fft.irfft(spectrum, size)[..., : audio.shape[-1]]


def _band_pass(audio: Tensor, bands: Tensor, sample_rate: float) -> Tensor:
    size = fft_size(audio.shape[-1] + 512)
    hertz = torch.fft.rfftfreq(size, 1 / sample_rate, device=audio.device)
    low, high = bands[..., None, None].unbind(-3)
    gain = hertz**2 / (hertz**2 + low**2) * ((high - hertz) / ROLL_OFF_HZ + 1).clamp(0, 1)
    return torch.fft.irfft(torch.fft.rfft(audio, size).mul_(gain), size)[..., : audio.shape[-1]]


def _hiss(audio: Tensor, levels_and_seeds: Tensor) -> Tensor:
    levels, seeds = levels_and_seeds.unbind(-1)  # seeds are small enough to be exact as floats
    noise = white_noise(seeds.long(), audio.shape[-1])
    return audio + noise * levels[..., None] * audio.std((1, 2), keepdim=True)


def _clip(audio: Tensor, clips: Tensor) -> Tensor:
    level = clips[:, None, None] * audio.square().mean((1, 2), keepdim=True).sqrt()
    return audio.clamp(-level, level)

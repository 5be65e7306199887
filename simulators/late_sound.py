"""A diffuse field, as one ray for each sample with a random sign, start and two directions.

A ray leaves the source along one direction and reaches the microphone along the other, so moving
either shifts its arrival. Two microphones, or two places of a source, that are d apart then have
the coherence sinc(2fd/c), and those far apart hear unrelated sound. One set of rays serves all.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..acoustics import SPEED_OF_SOUND
from ..acoustics.stft import istft, stft
from ..support.devices import to_device
from .bands import band_weights
from .images import high_pass_response

OVERSAMPLE = 2
# Rays are added as integers, whose sum does not depend on their order, at so many places a step.
FRACTION_BITS = 6
FRAME_SECONDS = 0.032  # at which the decay is shaped


class LatePaths(NamedTuple):
    ends: Tensor  # [path, 6]: the source and the microphone, from the room's middle
    diagonal: Tensor  # [path]: the room's, which no ray is shifted by more than
    power: Tensor  # [path, band]: for each metre of travel, at time 0
    rates: Tensor  # [path, band]: energy falls by e^(-rate × metres)
    clearance: Tensor  # [path, axis]: from the microphone to the nearest surface


def late_sound(
    paths: LatePaths, samples: int, longest_diagonal: float, sample_rate: float, high_pass: bool
) -> Tensor:
    """[path, sample]: the decay that the room would have if all its sound were diffuse."""
    frame = 2 ** round(math.log2(FRAME_SECONDS * sample_rate))
    # A frame more, so that the last samples do not depend on how many are asked for.
    rays = _ray_sums(paths, samples + frame, longest_diagonal, sample_rate)
    spectrum = stft(rays, OVERSAMPLE * frame)[..., : frame // 2 + 1]  # [path, frame, bin]
    weights, wavenumbers, colour = _frequency_axis(frame, sample_rate, high_pass, rays.device)

    # A surface doubles the power of diffuse sound within a fraction of a wavelength (Waterhouse).
    mounting = (1 + (2 * wavenumbers * paths.clearance[..., None] / math.pi).sinc()).prod(1)
    first = (paths.power @ weights * mounting).sqrt() * colour
    metres = torch.arange(spectrum.shape[1], device=rays.device) * frame / 2
    metres = metres[:, None] * SPEED_OF_SOUND / sample_rate
    # Gains too small to matter would become denormal numbers, which are slow.
    decay = (-0.5 * metres * (paths.rates @ weights)[:, None]).clamp_(min=-20).exp_()
    torch.view_as_real(spectrum).mul_(decay.mul_(first[:, None])[..., None])
    return istft(spectrum, samples)


def _ray_sums(paths: LatePaths, samples: int, longest_diagonal: float, rate: float) -> Tensor:
    """[path, fine sample]"""
    whole = 2**FRACTION_BITS
    places_a_metre = whole * OVERSAMPLE * rate / SPEED_OF_SOUND
    margin = math.ceil(2 * longest_diagonal * rate / SPEED_OF_SOUND) + 2  # samples
    count = samples + margin
    starts, signs, directions = (
        column[..., :count] for column in _rays(1 << count.bit_length(), paths.ends.device)
    )
    # The rays begin a diagonal early, so that there are as many at time 0 as later.
    shifts = (paths.ends * places_a_metre) @ directions
    shifts += whole * OVERSAMPLE * margin - paths.diagonal[:, None] * places_a_metre
    places = shifts.int().add_(starts)
    steps, later = (places >> FRACTION_BITS).long(), places.bitwise_and_(whole - 1).mul_(signs)
    sums = places.new_zeros(len(places), OVERSAMPLE * (count + margin) + 2)
    sums.scatter_add_(1, steps, whole * signs - later)
    sums[:, 1:].scatter_add_(1, steps, later)
    return sums[:, OVERSAMPLE * margin : OVERSAMPLE * count].float()


@lru_cache(maxsize=8)
def _rays(count: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Starts and signs [ray], and both directions [6, ray]. Fewer are the first of more."""
    timing, aiming = np.random.default_rng(0).spawn(2)
    within, sign = timing.random((count, 2)).T
    directions = aiming.standard_normal((count, 2, 3))
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    starts = (np.arange(count) + within) * OVERSAMPLE * 2**FRACTION_BITS
    return (
        to_device(starts.astype(int), device, torch.int32),
        to_device(np.where(sign < 0.5, -1, 1), device, torch.int32),
        to_device(directions.reshape(count, 6).T.copy(), device),
    )


@lru_cache(maxsize=8)
def _frequency_axis(
    frame: int, sample_rate: float, high_pass: bool, device: torch.device
) -> tuple[Tensor, ...]:
    """The bands' weights, the wavenumbers, and the gain that gives the rays unit power a metre."""
    cycles = np.fft.rfftfreq(frame)
    droop = np.sinc(cycles / OVERSAMPLE) ** 2  # of linear interpolation
    colour = math.sqrt(SPEED_OF_SOUND / sample_rate) / 2**FRACTION_BITS / droop
    if high_pass:
        colour *= np.abs(high_pass_response(cycles, sample_rate))
    wavenumbers = 2 * math.pi * cycles * sample_rate / SPEED_OF_SOUND
    axes = band_weights(frame, sample_rate), wavenumbers, colour
    return tuple(to_device(axis, device) for axis in axes)

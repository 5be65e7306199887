"""The array processing: from the microphones to nine signals for each sector, and on to zones."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...acoustics.arrays import Array
from ..beams import diffuse_coherence, steering, superdirective
from .transform import USED_BINS, analyse_clip

BEAMS = 8
SIGNALS = 1 + BEAMS  # the reference microphone comes first
TRAITS = 4 * BEAMS + 3  # four of each beam, the frequency, and two of the sector's width
BEYOND_BORDER = math.radians(20)  # where the two beams that guard a sector's borders point
UNRESOLVED = 1e-3  # a beam that adds less than this share of its power fades to zero
# These bring the traits to about unit size.
CENTRE_GAIN, LOG_SCALE, MIDDLE_LOG_BIN = 2, 2, 1.7


class Design(NamedTuple):
    """What follows from the layout alone."""

    mixing: Tensor  # [batch, sector, bin, 2 × signal + 2 × beam, 2 × mic]
    bias: Tensor  # [row, 1, bin, 2 × bin_width]: what the layers make of the traits
    shares: Tensor | None  # the array's


def aim_beams(array: Array, loading: float) -> tuple[Tensor, Tensor]:
    """The mixing of a `Design`, and each bin's traits, [batch, sector, bin, trait]."""
    centre, half_width = array.sectors[..., None].unbind(-2)  # [batch, sector, 1]
    azimuths = (centre + _turns_from_centre(half_width)).flatten(1)
    coherence = diffuse_coherence(array.mics)[:, 1:]  # without DC
    steer = steering(array.mics, azimuths)[:, 1:]
    beams = _by_sector(superdirective(coherence, steer, loading))

    # A filter is a column of weights, one for each microphone.
    each_mic = torch.eye(array.mics.shape[1], device=beams.device)
    reference = each_mic[:, :1].expand(*beams.shape[:-1], 1)
    filters = torch.cat([reference, beams], dim=-1)  # [batch, sector, bin, mic, signal]
    noise = (coherence + loading * each_mic)[:, None].to(beams.dtype)
    covariance = filters.mH @ noise @ filters  # of the filters' outputs, in diffuse sound
    beam_noise = covariance.diagonal(dim1=-2, dim2=-1).real[..., 1:]

    signals = _decorrelated(filters, covariance, beam_noise)
    beams = beams * beam_noise[..., None, :].rsqrt()  # at unit level in diffuse sound
    mixing = torch.cat([_real_form(signals), _real_form(beams)], dim=-2)
    from_centre = _by_sector(steer)[..., :1]
    return mixing, _traits(signals, beams, beam_noise, from_centre, half_width)


def _turns_from_centre(half_width: Tensor) -> Tensor:
    """Where each beam points, in radians. [batch, sector, 1] -> [batch, sector, beam]"""
    ahead = torch.zeros_like(half_width)
    inside = 2 * half_width / 3  # the middles of the sector's outer thirds
    outside = half_width + BEYOND_BORDER
    opposite = ahead + math.pi
    behind = (outside + opposite) / 2
    return torch.cat([ahead, inside, -inside, outside, -outside, behind, -behind, opposite], dim=-1)


def _by_sector(columns: Tensor) -> Tensor:
    """[batch, bin, mic, sector × beam] -> [batch, sector, bin, mic, beam]"""
    return columns.unflatten(-1, (-1, BEAMS)).movedim(-2, 1)


def _decorrelated(filters: Tensor, covariance: Tensor, beam_noise: Tensor) -> Tensor:
    """Filters that give what each beam adds to those before it, at unit level in diffuse sound.

    At low frequencies the beams are nearly alike, and what matters is how they differ.
    With covariance = Uᴴ U, the outputs of filters U⁻¹ have the identity as theirs.
    """
    floor = torch.diag_embed(UNRESOLVED * pad(beam_noise, (1, 0)))  # none for the reference
    upper, _ = torch.linalg.cholesky_ex(covariance + floor, upper=True)
    return torch.linalg.solve_triangular(upper, filters, upper=True, left=False)


def _real_form(filters: Tensor) -> Tensor:
    """[..., mic, output] complex -> [..., 2 × output, 2 × mic] real"""
    real, imag = filters.real.mT, filters.imag.mT
    return torch.cat([torch.cat([real, -imag], -1), torch.cat([imag, real], -1)], -2)


def _traits(
    signals: Tensor, beams: Tensor, beam_noise: Tensor, from_centre: Tensor, half_width: Tensor
) -> Tensor:
    """All that the layers learn of the array and the sector. [batch, sector, bin, trait]"""
    # What a talker at the sector's centre sounds like, against the beam that points there.
    scale = beam_noise[..., :1].sqrt()
    in_signals = CENTRE_GAIN * (signals[..., 1:] * from_centre).sum(-2) * scale
    in_beams = (beams * from_centre).sum(-2).abs() * scale
    bluntness = beam_noise.log() / LOG_SCALE

    bins = torch.linspace(1, USED_BINS, USED_BINS, device=beams.device)
    frequency = bins.log() / LOG_SCALE - MIDDLE_LOG_BIN
    of_bin = torch.stack(torch.broadcast_tensors(frequency, half_width.log(), half_width.cos()), -1)
    return torch.cat([in_signals.real, in_signals.imag, in_beams, bluntness, of_bin], dim=-1)


def signals_of(audio: Tensor, design: Design) -> Tensor:
    """Each sector's signals of its own zone's audio.

    [batch, zone or 1, mic, sample] -> [batch, sector, bin, 2 × signal, frame]
    """
    zones, sectors = audio.shape[1], design.mixing.shape[1]
    if design.shares is not None and 1 < zones < sectors:
        # Each zone's first sector has the zone's own place, and any others follow.
        owners = design.shares[..., zones:sectors].abs().argmax(1)
        audio = torch.cat([audio, audio.take_along_dim(owners[..., None, None], 1)], dim=1)
    return design.mixing[..., : 2 * SIGNALS, :] @ analyse_clip(audio)


def sum_signals(values: Tensor) -> Tensor:
    """[..., signal, frame] -> [..., frame]"""
    if values.shape[-1] == 1:  # ONNX Runtime is several times faster along the last axis
        return values.flatten(-2).sum(-1, keepdim=True)
    return values.sum(-2)


def reference_spectra(signals: Tensor, zones: int) -> Tensor:
    """[batch, sector, bin, 2 × signal, frame] -> the first signal, [batch, zone, 2, bin, frame]"""
    return signals[:, :zones, :, ::SIGNALS].transpose(2, 3)


def zone_spectra(weights: Tensor, signals: Tensor, shares: Tensor | None) -> Tensor:
    """[batch, sector, bin, 2 × signal, frame] twice -> [batch, zone, 2, bin, frame]"""
    sectors = _weighted_sum(weights, signals)
    if shares is None:
        return sectors
    shares = shares[..., None, None, None]
    of_sectors, of_whole = shares[:, :, :-1], shares[:, :, -1]
    whole = reference_spectra(signals, zones=shares.shape[1])
    return of_whole * whole + (of_sectors * sectors[:, None]).sum(2)


def _weighted_sum(weights: Tensor, signals: Tensor) -> Tensor:
    """The sum of conj(weight) × signal. [..., bin, 2 × signal, frame] -> [..., 2, bin, frame]"""
    real, imag = signals.chunk(2, dim=-2)
    # The real part is a plain dot product, and the imaginary part is the same with signal / i.
    turned = torch.cat([imag, -real], dim=-2)
    return torch.stack([sum_signals(weights * signals), sum_signals(weights * turned)], dim=-3)

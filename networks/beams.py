"""Fixed superdirective beams, computed from an array's geometry."""

import math

import torch
from torch import Tensor

from ..acoustics import SAMPLE_RATE

BEAM_FRAME, BEAM_HOP = 512, 256  # samples
ELEVATION = math.radians(15)  # talkers' mouths are above a table-top array


def _radians_per_second(like: Tensor) -> Tensor:
    """[bin], from DC to half the sample rate."""
    bins = torch.arange(BEAM_FRAME // 2 + 1, device=like.device)
    return bins * (2 * math.pi * SAMPLE_RATE / BEAM_FRAME)


def steering(mics: Tensor, azimuths: Tensor) -> Tensor:
    """A far talker's sound at each microphone, relative to the first.

    mics [batch, mic, 3] in seconds, azimuths [batch, beam] -> [batch, bin, mic, beam]
    """
    flat = math.cos(ELEVATION)
    up = torch.full_like(azimuths, math.sin(ELEVATION))
    lead = (mics - mics[:, :1]) @ torch.stack([flat * azimuths.cos(), flat * azimuths.sin(), up], 1)
    phase = _radians_per_second(mics)[:, None, None] * lead[:, None]
    return torch.complex(phase.cos(), phase.sin())


def diffuse_coherence(mics: Tensor) -> Tensor:
    """[batch, bin, mic, mic]"""
    spacing = (mics[:, :, None] - mics[:, None]).norm(dim=-1)[:, None]
    return torch.sinc(_radians_per_second(mics)[:, None, None] / math.pi * spacing)


def superdirective(coherence: Tensor, steer: Tensor, loading: float) -> Tensor:
    """[batch, bin, mic, beam]: the sum of weight × microphone passes `steer` unchanged."""
    loaded = coherence + loading * torch.eye(coherence.shape[-1], device=coherence.device)
    parts = torch.linalg.solve(loaded, torch.view_as_real(steer).flatten(-2))
    weights = torch.view_as_complex(parts.unflatten(-1, (-1, 2)).contiguous()).conj()
    return weights / (weights * steer).sum(-2, keepdim=True).real

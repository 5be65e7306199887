"""Covariances between microphones, for each frequency. Spectra are [..., mic, frame]."""

import torch
from torch import Tensor

from ..acoustics.stft import power_of

TINY = 1e-20


def covariance(spectra: Tensor, weights: Tensor) -> Tensor:
    """Σ w x xᴴ over the frames. weights [..., frame] -> [..., mic, mic]"""
    # Real products, and no conjugate left for the matrix product to resolve, are a third faster.
    weighted = torch.view_as_real(spectra) * torch.stack([weights, -weights], -1)[..., None, :, :]
    return spectra @ torch.view_as_complex(weighted).mT


def diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=-2, dim2=-1).real


def loaded(matrices: Tensor, share: float) -> Tensor:
    """With a share of their mean power added to each channel, so that they can be inverted."""
    extra = share * diagonal(matrices).mean(-1, keepdim=True) + TINY
    return matrices + torch.diag_embed(extra.expand(matrices.shape[:-1]))


def mean_power(spectra: Tensor) -> Tensor:
    """[..., frame], over the microphones."""
    return power_of(spectra).mean(-2)


def floored(power: Tensor, share: float) -> Tensor:
    """[..., frame], with a share of its mean added, so that no quiet frame outweighs the rest."""
    return power + share * power.mean(-1, keepdim=True) + TINY

"""Fences that need no training: the rows that a trained one is read against."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..acoustics import InputError
from ..acoustics.stft import istft, power_of, stft
from .beams import diffuse_coherence, steering, superdirective
from .fencing import FenceExample, FenceInput, FenceNetwork, Separation, masked


class Mixture(FenceNetwork):
    """Passes the reference microphone to every zone."""

    def forward(self, batch: FenceInput) -> Separation:
        def apply(audio: Tensor) -> Tensor:
            return audio[:, :, 0].expand(-1, batch.array.zones.shape[1], -1)

        return Separation(apply(batch.mixture[:, None]), apply)


class Superdirective(FenceNetwork):
    """One fixed beam at each zone's centre."""

    def forward(self, batch: FenceInput) -> Separation:
        mics, zones = batch.array.mics, batch.array.zones
        weights = superdirective(diffuse_coherence(mics), steering(mics, zones[..., 0]), 0.01)
        weights = weights.permute(0, 3, 2, 1)[:, :, :, None]

        def apply(audio: Tensor) -> Tensor:
            return istft((weights * stft(audio)).sum(2), audio.shape[-1])

        return Separation(apply(batch.mixture[:, None]), apply)


def _true_energies(batch: FenceInput) -> Tensor:
    if not isinstance(batch, FenceExample):
        raise InputError("An oracle needs each zone's true signal, so it works only in evaluate.")
    return power_of(stft(batch.parts[:, :, 0]))


class OracleBinary(FenceNetwork):
    """Gives each bin to the zone that truly has the most energy there."""

    def forward(self, batch: FenceInput) -> Separation:
        energy = _true_energies(batch)
        masks = one_hot(energy.argmax(1), energy.shape[1]).movedim(-1, 1)
        return masked(masks[:, :-1], batch.mixture)


class OracleWiener(FenceNetwork):
    """Gives each zone its true share of each bin's energy."""

    def forward(self, batch: FenceInput) -> Separation:
        energy = _true_energies(batch)
        total = energy.sum(1, keepdim=True).clamp(min=torch.finfo().tiny)
        return masked((energy / total)[:, :-1], batch.mixture)

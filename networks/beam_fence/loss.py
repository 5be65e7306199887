"""Three losses, each in dB for [batch, zone], and their weighted mean."""

from typing import NamedTuple

from torch import Tensor

from ...acoustics.arrays import FenceExample
from ..fencing import error_db
from .features import TINY_POWER
from .options import BeamFenceOptions
from .transform import USED_BINS

# Errors under these floors, which are against the mixture, are not worth lowering.
WAVEFORM_FLOOR_DB, SEGMENTAL_FLOOR, MAGNITUDE_FLOOR = -40, 3e-4, 1e-3
SILENT_BIN = 1e-3  # against the segmental floor; compression would be infinitely steep at zero
COMPRESSION = 0.2  # the exponent on a bin's power
# A zone with nothing to separate reaches a low error easily, and would dominate.
EASY_ZONE_WEIGHT = 0.3
ALONE_SHARE = 0.999  # of the energy; a zone with more has nothing to block


class Spectra(NamedTuple):
    """Each [batch, zone, 2, bin, frame]."""

    output: Tensor
    passed: Tensor  # what the output holds of the zone's own sound
    target: Tensor  # the zone's own sound at the reference microphone
    mixture: Tensor  # all the sound there


def fence_loss(
    waveform: Tensor, spectra: Spectra, batch: FenceExample, options: BeamFenceOptions
) -> Tensor:
    """waveform [batch, zone, sample] is the output."""
    mean_frame = _frame_energy(spectra.mixture).mean(-1, keepdim=True)
    floor = SEGMENTAL_FLOOR * mean_frame + TINY_POWER  # [batch, zone, 1]
    losses = (
        options.waveform_weight * waveform_loss(waveform, batch)
        + options.segmental_weight * segmental_loss(spectra, floor, options.leak_weight)
        + options.magnitude_weight * magnitude_loss(spectra, floor)
    )
    return (losses * _zone_weights(batch)).mean()


def waveform_loss(waveform: Tensor, batch: FenceExample) -> Tensor:
    """The error over the whole clip, which the loud frames decide."""
    return error_db(waveform - batch.targets, batch, WAVEFORM_FLOOR_DB)


def segmental_loss(spectra: Spectra, floor: Tensor, leak_weight: float) -> Tensor:
    """Distortion and leakage apart, frame by frame, as the poster's criteria count them."""
    distortion = _frame_energy(spectra.passed - spectra.target)
    leakage = _frame_energy(spectra.output - spectra.passed)
    error = distortion + leak_weight * leakage
    return 10 * (error / floor + 1).log10().mean(-1)


def magnitude_loss(spectra: Spectra, floor: Tensor) -> Tensor:
    """The error in compressed magnitudes, which count quiet bins more nearly as a listener does."""
    silence = SILENT_BIN * floor[..., None] / USED_BINS
    output, target, mixture = (
        (spectrum.square().sum(2) + silence) ** COMPRESSION  # [batch, zone, bin, frame]
        for spectrum in (spectra.output, spectra.target, spectra.mixture)
    )
    error = (output - target).square().sum((2, 3)) / mixture.square().sum((2, 3))
    return 10 * (error + MAGNITUDE_FLOOR).log10()


def _frame_energy(spectrum: Tensor) -> Tensor:
    """[batch, zone, 2, bin, frame] -> [batch, zone, frame]"""
    return spectrum.square().sum((2, 3))


def _zone_weights(batch: FenceExample) -> Tensor:
    """[batch, zone]"""
    energies = batch.parts[:, :, 0].square().sum(-1)
    own, total = energies[:, :-1], energies.sum(1, keepdim=True)
    mixed = (own > 0) & (own < ALONE_SHARE * total)
    return EASY_ZONE_WEIGHT + (1 - EASY_ZONE_WEIGHT) * mixed

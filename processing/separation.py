"""A track for each source, from a filter that takes out its echoes and the others together.

It is the weighted power minimization of Nakatani and Kinoshita ("A unified convolutional
beamformer for simultaneous denoising and dereverberation", 2019). A filter for each talker, and
for each pair who overlap, gains about 4 dB over dereverberating everybody at once.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..acoustics.stft import power_of
from .beamforming import distortionless, steering, wiener_gains
from .covariance import TINY, covariance, diagonal, floored, mean_power
from .dereverberation import STRIDE, echo_canceller, with_past

ALONE, UNPLACED = -2, -1  # in place of a rival
MASKED_FLOOR, POWER_FLOOR = 0.1, 0.03  # under a talker's power: from its mask, and from a filter
OVERLAP_WEIGHT = 0.02  # of a frame in which another speaks too, in a talker's own covariance
RIVAL_WEIGHT = 3.0
PRIOR_FRAMES = 1.0  # so many frames of white noise steady a brief talker's filter
# With nobody to take out, a filter that adapts less is better: it bears a swaying head.
LOADING, ALONE_LOADING = 0.03, 1.0
MASK_FLOOR, MASK_POWER = 0.1, 0.25  # of the mask that follows the filter in an overlap


class _Source(NamedTuple):
    """Of a few bins, over the frames in which it speaks."""

    stacked: Tensor  # [bin, input, frame], as from `with_past`
    dry: Tensor  # [bin, mic, frame]
    mask: Tensor  # [bin, frame]
    shares: Tensor  # [bin, frame]: of each frame in its own covariance
    sound: Tensor  # [bin, input, input]: that covariance


class Separator:
    """For one stretch of a recording."""

    def __init__(self, speaking: Tensor, weights: Tensor, disturbed: Tensor) -> None:
        """speaking and weights [source, frame]: where each has a track, and how much it is heard.

        disturbed [frame]: where something speaks that has no steady place.
        """
        self.frames = [row.nonzero()[:, 0] for row in speaking]
        self.rivals = []  # of each source, [own frame]: the strongest other
        for source, own in enumerate(self.frames):
            others = weights.where(speaking, -1)[:, own]
            others[source] = -1
            strength, rival = others.max(0)
            nobody = torch.where(disturbed[own], UNPLACED, ALONE)
            self.rivals.append(rival.where(strength >= 0, nobody))

    def __call__(
        self, heard: Tensor, dry: Tensor, masks: Tensor, references: Tensor, taps: int
    ) -> Tensor:
        """[source, bin, frame], for a few bins.

        heard and dry [bin, mic, frame]: as recorded, and dereverberated; masks [bin, source,
        frame]; references [source, bin, mic, 1]: the beams whose sound the tracks keep.
        """
        stacked, sources = with_past(heard, taps), []
        for mask, own, rivals in zip(masks.unbind(1), self.frames, self.rivals, strict=True):
            shares = mask[:, own] * torch.where(rivals == ALONE, 1, OVERLAP_WEIGHT)
            frames = stacked[..., own]
            sound = _mean_covariance(frames, shares)
            sources.append(_Source(frames, dry[..., own], mask[:, own], shares, sound))
        tracks = heard.new_zeros(len(sources), len(heard), heard.shape[2])
        for source, own in enumerate(self.frames):
            tracks[source][:, own] = _track(
                sources[source], sources, self.rivals[source], references[source]
            )
        return tracks


def _mean_covariance(frames: Tensor, weights: Tensor) -> Tensor:
    some = weights[:, ::STRIDE]
    return covariance(frames[..., ::STRIDE].contiguous(), some / (some.sum(1, keepdim=True) + TINY))


def _steadied(statistics: Tensor, frames: int) -> Tensor:
    return statistics + torch.diag_embed(diagonal(statistics) * PRIOR_FRAMES / frames)


def _power(source: _Source, reference: Tensor) -> tuple[Tensor, Tensor]:
    """The source's own power, [bin, frame], and its steering vector: each step sharpens both."""
    _, mics, count = source.dry.shape
    power = floored(source.mask * mean_power(source.dry), MASKED_FLOOR)

    vector = steering(covariance(source.dry, source.shares), reference)
    beam = distortionless(covariance(source.dry, 1 / power), vector, LOADING)
    power = floored(power_of(beam @ source.dry)[:, 0], POWER_FLOOR)

    statistics = _steadied(_mean_covariance(source.stacked, 1 / power), count)
    canceller = echo_canceller(statistics, mics)
    vector = steering(canceller @ source.sound @ canceller.mH, reference)
    beam = distortionless(canceller @ statistics @ canceller.mH, vector, LOADING)
    return floored(power_of(beam @ canceller @ source.stacked)[:, 0], POWER_FLOOR), vector


def _track(source: _Source, everybody: list[_Source], rivals: Tensor, reference: Tensor) -> Tensor:
    """[bin, own frame]"""
    _, mics, count = source.dry.shape
    power, vector = _power(source, reference)
    statistics = _steadied(covariance(source.stacked, 1 / power), count)
    track = torch.empty_like(source.dry[:, 0])
    for rival in rivals.unique().tolist():
        unwanted = statistics
        if rival >= 0:
            weight = RIVAL_WEIGHT * everybody[rival].mask.shape[1] / power.mean(1)
            unwanted = statistics + weight[:, None, None] * everybody[rival].sound
        canceller = echo_canceller(unwanted, mics)
        loading = ALONE_LOADING if rival == ALONE else LOADING
        beam = distortionless(canceller @ unwanted @ canceller.mH, vector, loading)
        filtered = (reference.mH @ vector * beam @ canceller @ source.stacked)[:, 0]
        track = filtered.where(rivals == rival, track)
    gains = wiener_gains(echo_canceller(statistics, mics) @ source.stacked, vector)
    # A rival would pull those gains down, so an overlap gets their mean, and a gentle mask.
    weights = source.shares * power
    usual = (gains * weights).sum(1, keepdim=True) / (weights.sum(1, keepdim=True) + TINY)
    masked = usual * source.mask.clamp(min=MASK_FLOOR) ** MASK_POWER
    return track * gains.where(rivals == ALONE, masked)

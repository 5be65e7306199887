"""The layers of pair-map that listen: to each node, and to each pair of nodes."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, max_pool1d, pad

from ...acoustics.stft import istft, power_of, stft
from ..correlation import at_lags, two_step
from ..locating import pick
from ..network import full_precision

FRAME, BANDS, GROUPS = 256, 32, 4
POOL = 4  # lags to a step of the pair network and of the coarse map
# The edges, in samples from the direct sound, of the bins in which a node's echoes are summed.
ECHO_EDGES = (-128, -64, -32, -16, -8, -3, 3, 8, 16, 24, 32, 44, 56, 72, 90, 112, 140, 180, 256)
ECHO_FEATURES = len(ECHO_EDGES) - 1 + 4


class OnsetWeighting(nn.Module):
    """Whitens each node, keeping the bins that it takes for direct sound."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(4, channels, (5, 3), padding=(2, 1))
        self.second = nn.Conv2d(channels, channels, 3, padding=(3, 1), dilation=(3, 1))
        self.weight = nn.Linear(channels, 1)
        nn.init.zeros_(self.weight.weight)
        # How a bin's weight follows its rise, its band's rise, and its level within its band.
        self.slopes = nn.Parameter(torch.tensor([0.1, 0.7, 0.1]))
        self.features = channels * GROUPS

    def forward(self, audio: Tensor) -> tuple[Tensor, Tensor]:
        """[node, sample] of unit power -> weighted signals of unit energy, and [node, feature]."""
        spectrum = stft(audio, FRAME)[..., 1:]
        power = power_of(spectrum).add_(1e-5)
        white = torch.view_as_real(spectrum) * power.rsqrt()[..., None]
        band = avg_pool1d(power, power.shape[-1] // BANDS).log_()
        level = power.log_()
        rise, band_rise = (x.diff(dim=1, prepend=x[:, :1]) for x in (level, band))
        height = torch.linspace(-1, 1, BANDS, device=audio.device).expand_as(band)
        lifted = band - band.mean(1, keepdim=True)
        x = torch.stack([band / 4, lifted / 2, band_rise, height], dim=-1).permute(0, 3, 1, 2)
        x = self.second(self.first(x).relu_()).relu_().permute(0, 2, 3, 1)
        logit = (
            self.weight(x)[..., 0].float() + self.slopes[1] * band_rise - self.slopes[2] * band - 3
        )
        logit = logit.repeat_interleave(level.shape[-1] // BANDS, dim=-1)
        weight = logit.addcmul(rise, self.slopes[0]).addcmul(level, self.slopes[2]).sigmoid()
        weighted = pad(torch.view_as_complex(white * weight[..., None]), (1, 0))
        signals = istft(weighted, audio.shape[-1])
        summary = x.mean(1).float().unflatten(1, (GROUPS, -1)).mean(2).flatten(1)
        return signals * (signals.square().sum(-1, keepdim=True) + 1e-12).rsqrt(), summary


def standardized(correlations: Tensor) -> Tensor:
    return correlations / (1.25 * correlations.abs().mean(-1, keepdim=True) + 1e-9)


def peakiness(scores: Tensor) -> Tensor:
    """A negative peak counts too, a little less: a channel may be inverted."""
    return torch.maximum(scores, -scores - 1.5)


class DelayNetwork(nn.Module):
    """Tells the peak that two direct sounds make from those that echoes make."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.context = nn.Linear(width, 2 * channels)
        self.layers = nn.ModuleList(
            nn.Conv2d(inputs, channels, (1, 5), padding=(0, 2 * gap), dilation=(1, gap))
            for inputs, gap in ((6, 1), (channels, 3), (channels, 9))
        )
        self.output = nn.Linear(channels, 1)
        nn.init.zeros_(self.output.weight)
        self.slopes = nn.Parameter(torch.tensor([1.5, 1.2, 0.5]))

    def forward(
        self,
        correlations: Tensor,
        beyond: Tensor,
        distinct: Tensor,
        anchors: Tensor,
        states: Tensor,
    ) -> Tensor:
        """[batch, node, anchor, lag]: the probability of each delay.

        `beyond` is 0 at lags that the pair's distance allows, and falls below 0 past them.
        """
        scores = standardized(correlations)
        evidence = 6 * (peakiness(scores) / 6).asinh()
        alone = (self.slopes[0] * evidence + beyond).softmax(-1) * distinct[..., None]
        routed = two_step(alone, pick(alone, anchors))

        def pooled(x: Tensor, pool: Any = max_pool1d) -> Tensor:
            return pool(x.flatten(0, 2), POOL)

        direct, indirect = pooled(alone, avg_pool1d) * POOL, pooled(routed, avg_pool1d) * POOL
        inputs = [
            pooled(scores).asinh(),
            pooled(evidence) / 4,
            (direct + 1e-4).log() / 4 + 2,
            (indirect + 1e-4).log() / 4 + 1.5,
            direct.cumsum(-1) * 2 - 1,
            pooled(beyond) / 10,
        ]
        own, other = self.context(states).chunk(2, dim=-1)
        context = (own[:, :, None] + pick(other, anchors)[:, None]).flatten(0, 2)[..., None, None]
        x = (
            self.layers[0](torch.stack(inputs, dim=-1)[:, None].permute(0, 3, 1, 2)) + context
        ).relu_()
        for layer in self.layers[1:]:
            x = x + layer(x).relu_()
        learned = self.output(x.permute(0, 2, 3, 1)).float().view(*scores.shape[:3], -1)
        logits = self.slopes[1] * evidence + self.slopes[2] * (routed + 1e-4).log() + beyond
        return (logits + learned.repeat_interleave(POOL, dim=-1)).softmax(-1)


def echoes(correlations: Tensor, lags: Tensor, distinct: Tensor) -> tuple[Tensor, Tensor]:
    """Lines up each node's correlations on `lags`, [batch, node, anchor], and averages them.

    That is the start of the node's own impulse response, whose share of direct sound tells its
    distance. Returns [batch, node, ECHO_FEATURES], and the node's arrival in fractions of a sample.
    """
    offsets = torch.arange(ECHO_EDGES[0], ECHO_EDGES[-1], device=lags.device)
    middle = -ECHO_EDGES[0]
    with full_precision(correlations):
        windows = at_lags(correlations, lags[..., None] + offsets)
        windows = windows * (windows[..., middle].sign() * distinct)[..., None]
        peaks = (windows[..., middle - 2 : middle + 3].square().sum(-1) + 1e-5).log() / 2 + 3
        # An anchor's own clarity scales its whole column.
        clarity = (peaks * distinct).sum(1, keepdim=True) / distinct.sum(1, keepdim=True)
        shares = (2 * clarity.detach()).softmax(-1)
        weights = shares * distinct
        weights = weights / weights.sum(-1, keepdim=True)
        response = (weights[..., None, :] @ windows)[..., 0, :]
        bins = [(offsets >= a) & (offsets < b) for a, b in itertools.pairwise(ECHO_EDGES)]
        energy = response.square() @ torch.stack(bins, dim=1).float()
        summary = [
            (weights * (peaks - clarity)).sum(-1) * 2,
            (weights * peaks).sum(-1),
            peaks.amax(-1),
            response[..., middle] * 5,
        ]
        features = torch.cat([(energy + 1e-5).log() / 2 + 3, torch.stack(summary, dim=-1)], dim=-1)
        before, peak, after = windows.detach()[..., middle - 1 : middle + 2].unbind(-1)
        vertex = (after - before) / (2 * (2 * peak - before - after)).clamp(min=1e-6)
    return features, (shares * vertex.clamp(-1, 1)).sum(-1)

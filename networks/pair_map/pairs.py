"""Step 2: the delay between each node and each of the few that sound nearest, the anchors.

A pair's correlation has a peak where the two direct sounds line up, and many more from echoes.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, max_pool1d

from ..correlation import at_lags, block_spectra, cross_correlations, lag_axis, lag_count, two_step
from ..locating import Nodes, pick

POOL = 4  # lags to a step of the delay network and of the coarse map
INVERSION_COST = 1.5  # a negative peak counts this much less: a channel may be inverted
EVIDENCE_KNEE = 6.0  # deviations, above which a higher peak counts only logarithmically
CHANCE_FLOOR = 1e-4  # keeps the logarithms of probabilities bounded
# A delay may exceed the pair's distance by so many times the position error, and so many metres.
SLACK_ERRORS, SLACK_METRES = 1.5, 0.1
IMPOSSIBLE = -20.0  # the log-probability of a delay well beyond that
UNSYNCED_SCALE = 200.0  # turns the correlations of unit-energy signals into about deviations


class Pairs(NamedTuple):
    anchors: Tensor  # [batch, anchor]
    distinct: Tensor  # [batch, node, anchor]: 0 where the node is that anchor
    correlations: Tensor  # [batch, node, anchor, lag]
    chances: Tensor | None = None  # the same shape: the probability of each delay, if synchronized

    @classmethod
    def correlate(cls, signals: Tensor, anchors: Tensor, nodes: Nodes) -> "Pairs":
        """signals [batch, node, sample]"""
        numbers = torch.arange(signals.shape[1], device=anchors.device)
        distinct = (numbers[:, None] != anchors[:, None]).float()
        lags = lag_count(nodes.longest_lag())
        others = block_spectra(pick(signals, anchors), lags, with_margins=True)
        correlations = cross_correlations(block_spectra(signals, lags), others, lags)
        return cls(anchors, distinct, correlations)

    def differences(self, values: Tensor) -> Tensor:
        """[batch, node] -> [batch, node, anchor]: each node's value less each anchor's."""
        return values[:, :, None] - pick(values, self.anchors)[:, None]

    def likeliest_lags(self) -> Tensor:
        """[batch, node, anchor]"""
        scores = self.chances
        if scores is None:
            scores = _either_sign(UNSYNCED_SCALE * self.correlations)
        return scores.argmax(-1) - scores.shape[-1] // 2

    def chance_near(self, lags: Tensor) -> Tensor:
        """[batch, node, anchor]: the probability of a delay within one sample of `lags`."""
        assert self.chances is not None
        around = lags[..., None] + torch.arange(-1, 2, device=lags.device)
        return at_lags(self.chances, around).sum(-1)


def _either_sign(scores: Tensor) -> Tensor:
    return torch.maximum(scores, -scores - INVERSION_COST)


def _deviations(correlations: Tensor) -> Tensor:
    """A normal distribution's deviation is 1.25 times its mean size, which peaks hardly move."""
    return correlations / (1.25 * correlations.abs().mean(-1, keepdim=True) + 1e-9)


def _log_possible(pairs: Pairs, nodes: Nodes) -> Tensor:
    """[batch, node, anchor, lag]: 0 where the pair's distance allows the lag, and less past it."""
    apart = (nodes.mics[:, :, None] - pick(nodes.mics, pairs.anchors)[:, None]).norm(dim=-1)
    slack = SLACK_ERRORS * nodes.error.norm(dim=1)[:, None, None] + SLACK_METRES
    longest = (apart + slack) * nodes.samples_per_metre[:, None, None]
    return (longest[..., None] - lag_axis(pairs.correlations).abs()).clamp(IMPOSSIBLE, 0)


def pooled_chances(chances: Tensor) -> Tensor:
    """[batch, node, anchor, lag], summed over every POOL lags."""
    return POOL * avg_pool1d(chances.flatten(0, 2), POOL).unflatten(0, chances.shape[:3])


def _pooled_peaks(scores: Tensor) -> Tensor:
    return max_pool1d(scores.flatten(0, 2), POOL).unflatten(0, scores.shape[:3])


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
        # How much a peak's height counts at first, and in the end; and the routes through others.
        self.slopes = nn.Parameter(torch.tensor([1.5, 1.2, 0.5]))

    def forward(self, pairs: Pairs, nodes: Nodes, states: Tensor) -> Tensor:
        """[batch, node, anchor, lag]: the probability of each delay. states [batch, node, width]"""
        first_slope, final_slope, route_slope = self.slopes
        scores, possible = _deviations(pairs.correlations), _log_possible(pairs, nodes)
        evidence = EVIDENCE_KNEE * (_either_sign(scores) / EVIDENCE_KNEE).asinh()
        alone = (first_slope * evidence + possible).softmax(-1) * pairs.distinct[..., None]
        routed = two_step(alone, pick(alone, pairs.anchors))

        pooled_alone = pooled_chances(alone)
        inputs = [  # each is scaled to about ±1
            _pooled_peaks(scores).asinh(),
            _pooled_peaks(evidence) / 4,
            (pooled_alone + CHANCE_FLOOR).log() / 4 + 2,
            (pooled_chances(routed) + CHANCE_FLOOR).log() / 4 + 1.5,
            pooled_alone.cumsum(-1) * 2 - 1,  # whether the likely peaks lie earlier or later
            _pooled_peaks(possible) / 10,
        ]
        learned = self._correction(torch.stack(inputs, dim=-1), pairs.anchors, states)
        logits = final_slope * evidence + route_slope * (routed + CHANCE_FLOOR).log() + possible
        return (logits + learned.repeat_interleave(POOL, dim=-1)).softmax(-1)

    def _correction(self, inputs: Tensor, anchors: Tensor, states: Tensor) -> Tensor:
        """A CNN along the lag: [batch, node, anchor, step, input] -> [batch, node, anchor, step]"""
        as_node, as_anchor = self.context(states).chunk(2, dim=-1)
        context = (as_node[:, :, None] + pick(as_anchor, anchors)[:, None]).flatten(0, 2)
        # An image of one row for each pair, since 2D convolutions with channels last are fastest.
        image = inputs.flatten(0, 2)[:, None].permute(0, 3, 1, 2)
        hidden = (self.layers[0](image) + context[..., None, None]).relu_()
        for layer in self.layers[1:]:
            hidden = hidden + layer(hidden).relu_()
        return self.output(hidden.permute(0, 2, 3, 1)).float().view(inputs.shape[:-1])

"""From the delays between pairs of nodes to one arrival time for each node."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from ..correlation import at_lags, lag_axis
from ..locating import Nodes, pick
from .hearing import echoes
from .likelihood import ranges

GUESS_ERROR = 0.05  # metres, on top of the grid's step and the nodes' position error


class Pairs(NamedTuple):
    anchors: Tensor  # [batch, anchor]
    distinct: Tensor  # [batch, node, anchor]: 0 where the node is that anchor
    correlations: Tensor  # [batch, node, anchor, lag]
    chances: Tensor | None  # the same shape: the probability of each delay, if synchronized


@torch.no_grad()
def agreed_arrivals(pairs: Pairs, expected: Tensor, deviation: Tensor) -> Tensor:
    """[batch, node]: whole-sample arrivals after the surest anchor's, that the pairs agree on."""
    assert pairs.chances is not None
    sureness = (pairs.chances.amax(-1) * pairs.distinct).sum(1)
    column = sureness.argmax(1)
    reference = pick(pairs.anchors, column)
    lags = lag_axis(pairs.chances)
    spread = deviation.square() + pick(deviation, reference)[:, None].square()
    misses = (lags - (expected - pick(expected, reference)[:, None])).square() / spread
    prior = -2.5 * (misses / 4).log1p()
    near = max_pool1d(pairs.chances.flatten(0, 2), 3, 1, 1).view_as(pairs.chances)
    votes = (near + pairs.chances + 1e-3).log() * pairs.distinct[..., None]
    own = torch.arange(votes.shape[1], device=lags.device) == reference[:, None]
    arrivals = lags[(pick(votes.transpose(1, 2), column) + prior).argmax(-1)] * ~own
    shifts = (lags - pick(arrivals, pairs.anchors)[..., None])[:, None].expand_as(votes)
    return lags[(0.4 * at_lags(votes, shifts).sum(2) + prior).argmax(-1)]


class Timing(NamedTuple):
    """Each node's arrival, sought near where a guess puts it."""

    arrived: Tensor  # [batch, node, 1]: metres of travel, from an unknown moment
    lags: Tensor  # [batch, node, anchor]: the pairs' delays, in whole samples
    echoes: Tensor  # [batch, node, ECHO_FEATURES]
    lateness: Tensor  # [batch, node]: against the guess, in deviations

    @classmethod
    def near(cls, pairs: Pairs, nodes: Nodes, guess: Tensor, step: Tensor) -> "Timing":
        metres, variance = ranges(nodes, guess[:, None], step)
        rate = nodes.samples_per_metre[:, None, None]
        deviation = (variance + GUESS_ERROR**2).sqrt()
        whole = agreed_arrivals(pairs, metres * rate, deviation * rate)
        lags = whole[:, :, None] - pick(whole, pairs.anchors)[:, None]
        heard, fractions = echoes(pairs.correlations, lags, pairs.distinct)
        arrived = (whole + fractions)[..., None] / rate
        late = arrived - metres
        lateness = (late - late.quantile(0.5, 1, keepdim=True)) / deviation
        return cls(arrived, lags, heard, lateness[..., 0])

    def clues(self, pairs: Pairs) -> Tensor:
        """[batch, node, 5]: how well the pairs support each arrival, and how late it is."""
        assert pairs.chances is not None
        around = self.lags[..., None] + torch.arange(-1, 2, device=self.lags.device)
        support = at_lags(pairs.chances, around).sum(-1) * pairs.distinct
        others = pairs.distinct.sum(-1)
        trust = ((support + 1e-3).log() * pairs.distinct).sum(-1) / others / 3
        lateness = [self.lateness.asinh(), self.lateness.abs().asinh()]
        return torch.stack([support.sum(-1) / others, support.amax(-1), trust, *lateness], dim=-1)

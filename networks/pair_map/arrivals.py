"""From the delays between pairs of nodes to one arrival time for each node."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from ..correlation import (
    at_lags,
    lag_axis,
)
from ..locating import (
    pick,
)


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

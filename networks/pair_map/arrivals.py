"""Step 4: from the delays between pairs of nodes to one arrival time for each node."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from ..correlation import at_lags, lag_axis
from ..locating import Nodes, pick
from .consensus import find_consensus
from .echoes import read_echoes
from .likelihood import ranges
from .pairs import Pairs

GUESS_ERROR = 0.05  # metres, on top of the grid's step and the nodes' position error
FREEDOM = 4  # of the Student's t distribution by which an arrival may miss the guess
VOTE_FLOOR = 1e-3  # one pair cannot rule a delay out
VOTE_WEIGHT = 0.4  # a node's pairs all share its echoes, so each counts for less than one
CLUES = 5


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
        samples = _agreed_arrivals(pairs, metres * rate, deviation * rate)
        lags = pairs.differences(samples)
        echoes = read_echoes(pairs, lags)
        arrived = (samples + echoes.fraction)[..., None] / rate
        late = arrived - metres
        lateness = (late - late.quantile(0.5, 1, keepdim=True)) / deviation
        return cls(arrived, lags, echoes.features, lateness[..., 0])

    def clues(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """[batch, node, CLUES]: how well the pairs support each arrival, and how late it is.

        Also [batch, node, 1], the mean log-support alone.
        """
        support = pairs.chance_near(self.lags) * pairs.distinct
        others = pairs.distinct.sum(-1)
        log_support = ((support + VOTE_FLOOR).log() * pairs.distinct).sum(-1) / others / 3
        clues = [support.sum(-1) / others, support.amax(-1), log_support]
        clues += [self.lateness.asinh(), self.lateness.abs().asinh()]
        return torch.stack(clues, dim=-1), log_support[..., None]


def time_arrivals(
    pairs: Pairs, nodes: Nodes, guess: Tensor, step: Tensor
) -> tuple[Tensor, Timing, Tensor]:
    """The place that most nodes agree on, the arrivals near it, and the nodes that dissent."""
    timing = Timing.near(pairs, nodes, guess, step)
    consensus = find_consensus(nodes, timing.arrived.detach(), guess)
    if consensus.overrules.any():
        timing = Timing.near(pairs, nodes, consensus.point, step)
    return consensus.point, timing, consensus.dissent(nodes, timing.arrived)


@torch.no_grad()
def _agreed_arrivals(pairs: Pairs, expected: Tensor, deviation: Tensor) -> Tensor:
    """[batch, node]: whole-sample arrivals after the surest anchor's, that the pairs agree on.

    `expected` and its `deviation` are [batch, node, 1], in samples.
    """
    assert pairs.chances is not None
    lags = lag_axis(pairs.chances)
    surest = (pairs.chances.amax(-1) * pairs.distinct).sum(1).argmax(1)  # among the anchors
    reference = pick(pairs.anchors, surest)  # among the nodes

    variance = deviation.square() + pick(deviation, reference)[:, None].square()
    expected_lags = expected - pick(expected, reference)[:, None]
    squares = (lags - expected_lags).square() / variance
    prior = -(FREEDOM + 1) / 2 * (squares / FREEDOM).log1p()  # [batch, node, lag]

    # Delays are rounded, so a lag also gets the votes of its likelier neighbour.
    nearby = max_pool1d(pairs.chances.flatten(0, 2), 3, stride=1, padding=1).view_as(pairs.chances)
    votes = (nearby + pairs.chances + VOTE_FLOOR).log() * pairs.distinct[..., None]

    # First each node against the reference alone, which places the other anchors too.
    is_reference = torch.arange(votes.shape[1], device=lags.device) == reference[:, None]
    first = lags[(pick(votes.transpose(1, 2), surest) + prior).argmax(-1)] * ~is_reference
    # Then against all the anchors, each moved by its own arrival.
    shifted = (lags - pick(first, pairs.anchors)[..., None])[:, None].expand_as(votes)
    return lags[(VOTE_WEIGHT * at_lags(votes, shifted).sum(2) + prior).argmax(-1)]

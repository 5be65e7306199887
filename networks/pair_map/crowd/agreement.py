"""From the pairs' correlations to one arrival for each node, which need not fit any place."""

import math

import torch
from torch import Tensor

from ...correlation import at_lags
from .space import Space

# A correlation of so many deviations makes its delay e^(SLOPE × (deviations - EVEN)) times as
# likely. That levels off towards CEILING deviations, since echoes make high peaks too.
SLOPE, EVEN, CEILING = 1.5, 0.75, 8.0
UNHEARD = 0.5  # the chance that a pair does not hear a talker's direct sound
MOST_SHIFT = 40  # samples
ROUNDS = 3


def odds_of(heights: Tensor) -> Tensor:
    return (SLOPE * (CEILING * (heights / CEILING).tanh() - EVEN)).exp()


def log_odds(odds: Tensor) -> Tensor:
    """No one pair can rule a talker out."""
    return (UNHEARD + (1 - UNHEARD) * odds.clamp(min=0)).log()


def agreed_arrivals(odds: Tensor, point: Tensor, space: Space) -> tuple[Tensor, Tensor]:
    """odds [pair, lag] -> [node]: arrivals in whole samples near the point's, and their chances.

    The node that hears the talker best is held still. In each round, the others come to believe
    the shifts that fit what all the rest believe.
    """
    expected = (space.metres_to(point[None])[:, 0] * space.rate).round().long()
    deviation = math.sqrt(2) * float(space.arrival_deviation * space.rate)
    reach = min(MOST_SHIFT, math.ceil(3 * deviation))
    shifts = torch.arange(-reach, reach + 1, device=odds.device)
    lags = space.differences(expected)[:, None] + (shifts[:, None] - shifts).flatten()
    fits = at_lags(odds, lags).unflatten(1, (len(shifts), -1))  # [pair, first's, second's shift]
    prior = -0.5 * (shifts / deviation).square()

    def votes(beliefs: Tensor) -> Tensor:
        of_first, of_second = beliefs[space.pairs]
        for_first, for_second = fits @ of_second[..., None], fits.mT @ of_first[..., None]
        return space.by_nodes(log_odds(for_first), log_odds(for_second)).sum(1)[..., 0]

    beliefs = prior.softmax(0).repeat(len(expected), 1)
    anchor = votes(beliefs)[:, reach].argmax()
    for _ in range(ROUNDS):
        beliefs[anchor] = (shifts == 0).float()
        beliefs = (prior + votes(beliefs)).softmax(1)
    sureness, best = beliefs.max(1)
    best[anchor] = reach
    return expected + shifts[best], sureness

"""What the search for several talkers learns from. All of it is for one scene."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from ...correlation import at_lags
from .judge import Verdict
from .moments import MOMENT_EVEN, MOMENT_SLOPE, Moments
from .search import Candidate
from .space import Space

# A candidate is a talker's if it is this near, in metres, or has this share of their delays.
NEAR, SAME_SHARE, SAME_LAGS = 0.3, 0.6, 3
ERROR_FLOOR = 0.02  # metres; smaller errors hardly matter
RADIUS_HOLDS = 0.93  # of the talkers that are found
CHANCE_EVIDENCE = 20.0  # about what the best of a search has where nobody talks
SWAY_LAGS = 0.7  # the blur that allows for a talker who moves
WEIGHTS = {"heard": 0.3, "real": 1.0, "place": 0.1, "radius": 0.5}


def hearing_loss(signals: Tensor, delays: Tensor, space: Space) -> Tensor:
    """Every talker should rule some moments, the faintest above all. delays [pair, talker]"""
    moments = Moments.of(signals, space.pairs, space.lags)
    tables = moments.correlations(torch.full_like(space.apart, SWAY_LAGS))
    sums = at_lags(tables, delays[:, None].expand(-1, tables.shape[1], -1)).sum(0)
    deviations = sums / (tables.square().mean(-1).sum(0)[:, None] + 1e-20).sqrt()
    evidence = softplus(MOMENT_SLOPE * (deviations - MOMENT_EVEN)).sum(0)
    return -WEIGHTS["heard"] * (evidence / CHANCE_EVIDENCE).log1p().mean()


def verdict_loss(
    verdict: Verdict, found: Candidate, talkers: Tensor, delays: Tensor, space: Space
) -> Tensor:
    """talkers [talker, 3]; their true delays [pair, talker]."""
    errors = (verdict.position[:, None] - talkers[:, :2]).norm(dim=-1)  # [candidate, talker]
    off = (space.differences(found.arrivals.T)[:, :, None] - delays[:, None]).abs()
    fits = (errors < NEAR) | ((off <= SAME_LAGS).float().mean(0) > SAME_SHARE)
    fits &= errors == errors.where(fits, torch.inf).amin(1, keepdim=True)
    fits &= fits.cumsum(0) == 1  # a talker's first candidate alone
    real = fits.any(1)

    log_errors = (errors[fits] + ERROR_FLOOR).log()
    short = (errors[fits].detach() + ERROR_FLOOR / 4).log() - verdict.log_radius[real]
    pinball = torch.maximum(RADIUS_HOLDS * short, (RADIUS_HOLDS - 1) * short)
    of_talkers = WEIGHTS["place"] * log_errors + WEIGHTS["radius"] * pinball
    of_all = binary_cross_entropy_with_logits(verdict.logit, real.float())
    return WEIGHTS["real"] * of_all + of_talkers.sum() / len(talkers)

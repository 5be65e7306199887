"""What pair-map works out on the way to its answer, and how each part of that is trained."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

from ...acoustics import SAMPLE_RATE, SPEED_OF_SOUND
from ..correlation import (
    at_lags,
)
from ..locating import (
    LocalizationExample,
    Location,
    Nodes,
    pick,
)
from .arrivals import Pairs
from .likelihood import Distances, Likelihood

ERROR_FLOOR = 1e-3  # added to errors and radii, so that their logarithms are bounded


class Analysis(NamedTuple):
    location: Location
    log_radius: Tensor
    doubt_logits: Tensor
    closeness: Tensor  # [batch, node]: minus the log distance, from the node's sound alone
    pairs: Pairs
    first_distances: Distances
    coarse: Tensor  # [batch, x, y]: log probabilities
    likelihood: Likelihood
    peak: Tensor  # [batch, 3]: the likelihood's
    belief: Tensor  # [batch]: the logit of the fine map's share


def scene_losses(found: Analysis, batch: LocalizationExample) -> Tensor:
    """[batch]: both maps' likelihood, the radius's quantile loss, and the diagnosis."""
    nodes = batch.nodes
    coarse = _coarse_log_density(found.coarse, nodes, batch.talker)
    # A manifest may leave out the talker's height.
    truth = batch.talker.where(batch.talker.isfinite(), found.peak)
    fine = found.likelihood.log_density(truth, found.peak)
    mixed = torch.logaddexp(logsigmoid(found.belief) + fine, logsigmoid(-found.belief) + coarse)
    error = (found.location.position - batch.talker[:, :2]).norm(dim=1)
    excess = (error + ERROR_FLOOR).log() - found.log_radius
    pinball = torch.maximum(0.9 * excess, -0.1 * excess)
    doubts = cross_entropy(found.doubt_logits, batch.mismatch, reduction="none")
    loss = -coarse - mixed + 2 * pinball + doubts
    if not batch.arrivals.isnan().any():
        loss = loss + _node_losses(found, batch)
    return loss


def _coarse_log_density(coarse: Tensor, nodes: Nodes, talker: Tensor) -> Tensor:
    """[batch]: read between the four cells round the talker, relative to a uniform map."""
    side = coarse.shape[1]
    place = ((talker - nodes.low) / (nodes.high - nodes.low))[:, :2] * side - 0.5
    cells = torch.arange(side, device=coarse.device)
    x, y = (1 - (cells - place.clamp(0, side - 1)[..., None]).abs()).clamp(min=0).unbind(1)
    return (x[:, :, None] * y[:, None] * coarse).sum((1, 2)) + 2 * math.log(side)


def _node_losses(found: Analysis, batch: LocalizationExample) -> Tensor:
    """[batch]. Simulated scenes know every distance and delay, which teaches far faster."""
    metres, pairs = batch.arrivals, found.pairs
    misses = found.closeness + (metres + 0.1).log()
    loss = (misses - misses.mean(1, keepdim=True)).abs().mean(1)
    loss = loss - found.first_distances.score(metres[..., None])[:, 0] / metres.shape[1]
    if pairs.chances is None:
        return loss
    delays = metres * SAMPLE_RATE / SPEED_OF_SOUND
    lags = (delays[:, :, None] - pick(delays, pairs.anchors)[:, None]).round().long()
    near = lags[..., None] + torch.arange(-1, 2, device=lags.device)
    surprise = -(at_lags(pairs.chances, near).sum(-1) + 1e-5).log() * pairs.distinct
    return loss + surprise.sum((1, 2)) / pairs.distinct.sum((1, 2)) * (batch.mismatch == 0)

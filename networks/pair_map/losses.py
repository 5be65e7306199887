"""What pair-map works out on the way to its answer, and how each part of that is trained."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

from ...acoustics import SAMPLE_RATE, SPEED_OF_SOUND
from ..locating import LocalizationExample, Location, Nodes
from .answer import RADIUS_HOLDS
from .density import log_density
from .distances import Distances, log_distance
from .likelihood import Likelihood
from .pairs import Pairs

ERROR_FLOOR = 1e-3  # added to errors and radii, so that their logarithms are bounded
RADIUS_WEIGHT = 2.0  # the other losses are all in nats, and count alike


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
    """[batch]"""
    loss = _map_loss(found, batch) + RADIUS_WEIGHT * _radius_loss(found, batch.talker)
    loss = loss + cross_entropy(found.doubt_logits, batch.mismatch, reduction="none")
    # Simulated scenes know every distance and delay, which teaches far faster.
    if batch.distances.isnan().any():
        return loss
    loss = loss + _distance_loss(found, batch.distances)
    if (bearings := found.likelihood.bearings) is not None:
        surprise = -bearings.scores(batch.talker[:, None], batch.nodes).mean((1, 2))
        loss = loss + surprise * (batch.mismatch == 0)
    if found.pairs.chances is None:
        return loss
    return loss + _delay_loss(found.pairs, batch.distances) * (batch.mismatch == 0)


def _map_loss(found: Analysis, batch: LocalizationExample) -> Tensor:
    """The surprise at the talker's place: of the coarse map, and of its mix with the fine one."""
    coarse = _coarse_log_density(found.coarse, batch.nodes, batch.talker)
    # A manifest may leave out the talker's height.
    truth = batch.talker.where(batch.talker.isfinite(), found.peak)
    fine = log_density(found.likelihood, truth, found.peak)
    mixed = torch.logaddexp(logsigmoid(found.belief) + fine, logsigmoid(-found.belief) + coarse)
    return -coarse - mixed


def _coarse_log_density(coarse: Tensor, nodes: Nodes, talker: Tensor) -> Tensor:
    """[batch]: read between the four cells round the talker, relative to a uniform map."""
    side = coarse.shape[1]
    place = ((talker - nodes.low) / (nodes.high - nodes.low))[:, :2] * side - 0.5
    cells_away = torch.arange(side, device=coarse.device) - place.clamp(0, side - 1)[..., None]
    along_x, along_y = (1 - cells_away.abs()).clamp(min=0).unbind(1)
    return (along_x[:, :, None] * along_y[:, None] * coarse).sum((1, 2)) + 2 * math.log(side)


def _radius_loss(found: Analysis, talker: Tensor) -> Tensor:
    """The pinball loss, which is least when the radius holds the talker as often as it claims."""
    error = (found.location.position - talker[:, :2]).norm(dim=1)
    excess = (error + ERROR_FLOOR).log() - found.log_radius
    return torch.maximum(RADIUS_HOLDS * excess, (RADIUS_HOLDS - 1) * excess)


def _distance_loss(found: Analysis, metres: Tensor) -> Tensor:
    """Closeness only ranks the nodes, so a miss that they all share costs nothing."""
    misses = found.closeness + log_distance(metres)
    ranking = (misses - misses.mean(1, keepdim=True)).abs().mean(1)
    return ranking - found.first_distances.score(metres[..., None])[:, 0] / metres.shape[1]


def _delay_loss(pairs: Pairs, metres: Tensor) -> Tensor:
    """The pairs' mean surprise at their true delays."""
    lags = pairs.differences(metres * SAMPLE_RATE / SPEED_OF_SOUND).round().long()
    surprise = -(pairs.chance_near(lags) + 1e-5).log() * pairs.distinct
    return surprise.sum((1, 2)) / pairs.distinct.sum((1, 2))

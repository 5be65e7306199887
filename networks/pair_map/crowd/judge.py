"""Step 5: a small network says which candidates are talkers, and which arrivals to trust."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..layers import bounded, mlp, over_nodes
from .clues import NODE_CLUES, OWN_CLUES, PAIR_CLUES, RELATION_CLUES, Clues
from .search import Candidate
from .space import Space

PAIR_WIDTH, WIDTH = 16, 48
# Untrained, a talker is a candidate whose score is over what chance gives, in all and for each
# moment, and a share of the best score, which that talker's echoes may have.
CHANCE_SCORE, CHANCE_A_MOMENT, ECHO_SHARE, SCORE_SLOPE = 20.0, 1.0, 0.05, 3.0
FITTING_STEPS = 2
# How far the fit is expected to move a candidate, in deviations of an arrival, and how far its
# moment of speaking may be off, in metres.
FREE_DEVIATIONS, FREE_MOMENT = 6.0, 1.0
LOOSER = 8.0  # times as far, for the spread: the candidate itself may be off


class Verdict(NamedTuple):
    logit: Tensor  # [candidate]: that it is a talker, and not one that an earlier candidate is
    position: Tensor  # [candidate, 2]
    log_radius: Tensor  # [candidate]


class Judge(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pair = mlp(PAIR_CLUES, 2 * PAIR_WIDTH, PAIR_WIDTH)
        self.node = mlp(2 * PAIR_WIDTH + NODE_CLUES + OWN_CLUES, WIDTH, WIDTH)
        self.candidate = mlp(2 * WIDTH + OWN_CLUES, WIDTH, WIDTH)
        self.relation = mlp(2 * WIDTH + RELATION_CLUES, WIDTH, WIDTH)
        self.trust = mlp(2 * WIDTH, WIDTH, 1, start_at_zero=True)
        # Changes to the logit and the log radius.
        self.output = mlp(3 * WIDTH + 1, WIDTH, 2, start_at_zero=True)

    @property
    def has_learnt(self) -> bool:
        *_, last_weight, _ = self.output.parameters()
        return bool(last_weight.any())

    def forward(self, found: Candidate, clues: Clues, space: Space) -> Verdict:
        of_pairs = _over_others(self.pair(clues.pairs))
        own = clues.own[:, None].expand(-1, len(space.mics), -1)
        nodes = self.node(torch.cat([of_pairs, clues.nodes, own], dim=-1))
        states = self.candidate(torch.cat([over_nodes(nodes), clues.own], dim=-1))
        both = torch.broadcast_tensors(states[:, None], states[None])
        rivals = _over_others(self.relation(torch.cat([*both, clues.relations], dim=-1)))

        doubt = self.trust(torch.cat([nodes, states[:, None].expand_as(nodes)], dim=-1))[..., 0]
        position, spread = _fit(found, space.arrival_deviation * bounded(doubt, 4).exp(), space)
        log_spread = spread.log().detach()
        inputs = torch.cat([states, rivals, log_spread[:, None] + 2], dim=-1)
        logit, log_radius = self.output(inputs).unbind(1)
        return Verdict(_rule_of_thumb(found) + logit, position, log_spread + log_radius)


def _rule_of_thumb(found: Candidate) -> Tensor:
    """[candidate]: logits."""
    score = found.score.clamp(min=1)
    even = CHANCE_SCORE + CHANCE_A_MOMENT * found.rules.shape[1] + ECHO_SHARE * score.max()
    return SCORE_SLOPE * (score / even).log()


def _over_others(states: Tensor) -> Tensor:
    """[..., one, other, width] -> [..., one, 2 * width]: the mean and the most, but for itself."""
    count = states.shape[-2]
    itself = torch.eye(count, dtype=torch.bool, device=states.device)[..., None]
    mean = states.masked_fill(itself, 0).sum(-2) / (count - 1)
    return torch.cat([mean, states.masked_fill(itself, -torch.inf).amax(-2)], dim=-1)


def _fit(found: Candidate, deviations: Tensor, space: Space) -> tuple[Tensor, Tensor]:
    """Gauss-Newton steps to the places that fit the arrivals, and their spread on the floor plan.

    deviations [candidate, node] are in metres. The unknowns are x, y, z and the moment of speaking.
    """
    free = (FREE_DEVIATIONS * space.arrival_deviation).expand(3).clone()
    free[2] = free[2].minimum((space.high - space.low)[2] / 2 + 0.01)
    stiffness = torch.cat([free, free.new_tensor([FREE_MOMENT])]) ** -2
    moves = found.point.new_zeros(len(found.point), 4)
    for _ in range(FITTING_STEPS):
        towards = (found.point + moves[:, :3])[:, None] - space.mics  # [candidate, node, 3]
        metres = (towards.square().sum(-1, keepdim=True) + space.variance[2] + 1e-6).sqrt()
        slopes = torch.cat([towards / metres, torch.ones_like(metres)], dim=-1)
        misses = found.arrivals / space.rate - metres[..., 0] - moves[:, 3:]
        weighted = slopes.mT / deviations[:, None].square()
        covariance = (weighted @ slopes + stiffness.diag()).inverse()
        pulls = weighted @ misses[..., None] - (stiffness * moves)[..., None]
        moves = moves + (covariance @ pulls)[..., 0]
    position = (found.point + moves[:, :3]).clamp(space.low, space.high)[:, :2]
    covariance = (weighted @ slopes + stiffness.diag() / LOOSER**2).inverse()
    return position, (covariance[:, 0, 0] + covariance[:, 1, 1]).sqrt()

"""The place on which most nodes' arrival times agree, when the others heard an echo.

A node behind the talker, or behind furniture, may hear a wall louder than the direct sound. Its
arrival is then late by up to a metre or two, which would drag a least-squares fit far off. So small
sets of nodes each propose a place, and the one that the most other nodes confirm is taken.
"""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..locating import Nodes, pick
from .likelihood import descend, ranges

PROPOSALS, PROPOSING_NODES = 96, 4  # x, y, z and the moment of speaking take four nodes
LEAST_AGREEING = PROPOSING_NODES + 1
TIMING_ERROR = 0.012  # metres, of an arrival that is the direct sound
# The density, for each metre, of a node hearing an echo so much late, or nonsense so much early.
LATE_DENSITY, EARLY_DENSITY = 0.1, 0.005


class Consensus(NamedTuple):
    point: Tensor  # [batch, 3]: the guess, unless it is overruled
    overrules: Tensor  # [batch]: some nodes disagree, and enough others agree to overrule them
    agrees: Tensor  # [batch, node, 1]: all nodes, unless it overrules

    def dissent(self, nodes: Nodes, arrived: Tensor) -> Tensor:
        """[batch, node, 1]: the nodes that still disagree when `arrived` is sought again."""
        trust = self.agrees.float()
        confirms, _ = _confirmation(nodes, arrived, self.point[:, None], trust)
        return (confirms < 0.5) & self.overrules[:, None, None]


@torch.no_grad()
def find_consensus(nodes: Nodes, arrived: Tensor, guess: Tensor) -> Consensus:
    """arrived [batch, node, 1] in metres; guess [batch, 3]."""
    count = arrived.shape[1]
    if count <= LEAST_AGREEING:
        everyone = torch.ones_like(arrived, dtype=torch.bool)
        return Consensus(guess, ~everyone[:, 0, 0], everyone)
    # Nodes are numbered as the sound reached them, so that the channels' order changes nothing.
    trust = _proposers(count, guess.device)[arrived[..., 0].argsort(1).argsort(1)]
    points = guess[:, None].expand(-1, PROPOSALS, -1)
    # The second round fits each place again, to all the nodes that confirmed it.
    for _ in range(2):
        points = descend(nodes, arrived, TIMING_ERROR**2 / trust, points)
        trust, evidence = _confirmation(nodes, arrived, points, trust)
    best = evidence.argmax(1)
    agrees = pick(trust.mT, best) > 0.5
    overrules = ((agrees.sum(1) >= LEAST_AGREEING) & ~agrees.all(1))[:, None]
    point = pick(points, best).where(overrules, guess)
    return Consensus(point, overrules[:, 0], (agrees | ~overrules)[..., None])


def _confirmation(
    nodes: Nodes, arrived: Tensor, points: Tensor, trust: Tensor
) -> tuple[Tensor, Tensor]:
    """The chance that each node heard the direct sound, and each point's log-likelihood.

    The moment of speaking is taken from the nodes with `trust`, [batch, node, point].
    """
    metres, variance = ranges(nodes, points)
    variance = variance + TIMING_ERROR**2
    misses = arrived - metres
    misses = misses - (trust * misses).sum(1, keepdim=True) / trust.sum(1, keepdim=True)
    direct = (-0.5 * misses.square() / variance).exp() / (2 * math.pi * variance).sqrt()
    density = direct + torch.where(misses > 0, LATE_DENSITY, EARLY_DENSITY)
    return direct / density + 1e-9, density.log().sum(1) + nodes.log_prior(points)


@cache
def _proposers(count: int, device: torch.device) -> Tensor:
    """[node, proposal]: 1 for the nodes that make each. The first is made by them all."""
    with torch.inference_mode(False):
        draws = torch.rand(count, PROPOSALS, generator=torch.Generator().manual_seed(0))
        chosen = draws.argsort(0) < PROPOSING_NODES
        chosen[:, 0] = True
        return (chosen + 1e-9).to(device)

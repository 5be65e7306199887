"""Where nodes are small arrays with their own clocks, each gives the chance of every azimuth."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from ..array_maps import AZIMUTHS, ELEVATIONS, array_centres, direction_map, seen_from
from ..correlation import blur
from ..locating import Nodes
from .layers import bounded, mlp

MAP_FEATURES = 5
# Untrained, a direction whose correlation is 1/40 under the best is e times less likely.
SHARPNESS = 40.0
USUAL_ELEVATION = 30.0  # degrees: the deviation of a talker's
# Echoes pull a bearing aside, mostly a little and sometimes far. The chances are blurred by each of
# these degrees, and mixed; untrained, in these shares.
PULLS, PULL_SHARES = (0.5, 2.0, 5.0, 15.0, 90.0), (0.5, 0.3, 0.14, 0.05, 0.01)
# An array's position error, and a grid's step, blur the bearing of a near place the most. Tables
# are kept for blurs that double from the least.
LEAST_BLUR, BLURS = 0.5, 8
NEAR_METRES = 0.02  # a bearing starts from a centre that is known no better


class Bearings(NamedTuple):
    centres: Tensor  # [batch, array, 3]
    tables: Tensor  # [batch, array, blur, azimuth]: log-chances, against an even spread

    def scores(self, points: Tensor, nodes: Nodes, step: Tensor | None = None) -> Tensor:
        """[batch, point, 3] -> [batch, array, point]"""
        azimuths, metres = seen_from(self.centres, points)
        variance = nodes.variance if step is None else nodes.variance + step.square() / 12
        deviation = (variance[:, :2].mean(1) + NEAR_METRES**2).sqrt()[:, None, None]
        blurs = (deviation.atan2(metres).rad2deg() / LEAST_BLUR).log2()
        places = torch.stack([azimuths / AZIMUTHS, blurs / (BLURS - 1)], dim=-1) * 2 - 1
        closed = torch.cat([self.tables, self.tables[..., :1]], dim=-1).flatten(0, 1)[:, None]
        read = grid_sample(
            closed, places.flatten(0, 1)[:, None], padding_mode="border", align_corners=True
        )
        return read.view_as(azimuths)


class BearingNetwork(nn.Module):
    """Judges how far each array's map can be trusted, and tells its nodes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.trust = mlp(width + MAP_FEATURES, width, 1 + len(PULLS), start_at_zero=True)
        self.tell = mlp(MAP_FEATURES, width, width, start_at_zero=True)
        self.tell_fit = mlp(1, width, width, start_at_zero=True)

    def forward(self, signals: Tensor, states: Tensor, nodes: Nodes) -> tuple[Bearings, Tensor]:
        """The bearings, and what to add to the states [batch, node, width]."""
        maps, bests = zip(
            *(direction_map(signals, nodes, one) for one in nodes.arrays), strict=True
        )
        correlations = torch.stack(maps, dim=1)  # [batch, array, azimuth, elevation]
        members, centres = _members(nodes), array_centres(nodes)
        peaks = correlations.amax((2, 3)).clamp(min=1e-3)
        features = _map_features(
            correlations, peaks, torch.stack(bests, 1), members, nodes, centres
        )

        of_array = members / members.sum(1, keepdim=True) @ states
        outputs = bounded(self.trust(torch.cat([of_array, features], dim=-1)), limit=5)
        sharpness = SHARPNESS * outputs[..., 0].exp() / peaks
        log_prior = -0.5 * (states.new_tensor(ELEVATIONS) / USUAL_ELEVATION).square()
        chances = (sharpness[..., None, None] * correlations + log_prior).logsumexp(-1).softmax(-1)

        shares = (outputs[..., 1:] + states.new_tensor(PULL_SHARES).log()).softmax(-1)
        pulled = shares[..., None, :] @ blur(chances[:, :, None], states.new_tensor(PULLS)[:, None])
        blurs = LEAST_BLUR * 2.0 ** torch.arange(BLURS, device=states.device)[:, None]
        tables = (AZIMUTHS * blur(pulled, blurs).clamp(min=0) + 1e-4).log()
        return Bearings(centres, tables), members.T @ self.tell(features)

    def fit(self, bearings: Bearings, nodes: Nodes, guess: Tensor, step: Tensor) -> Tensor:
        """What to add to the states, given how well each array's bearing meets the guess."""
        scores = bearings.scores(guess[:, None], nodes, step).detach()
        return _members(nodes).T @ self.tell_fit(scores / 3)


def _members(nodes: Nodes) -> Tensor:
    """[array, node]: 1 where the node belongs to the array."""
    count = nodes.mics.shape[1]
    return nodes.mics.new_tensor([[node in one for node in range(count)] for one in nodes.arrays])


def _map_features(
    correlations: Tensor,
    peaks: Tensor,
    bests: Tensor,
    members: Tensor,
    nodes: Nodes,
    centres: Tensor,
) -> Tensor:
    """[batch, array, MAP_FEATURES]: the peak, its contrast and fit; the size and mic count."""
    counts = members.sum(1)
    offsets = (nodes.mics[:, None] - centres[:, :, None]).norm(dim=-1)
    radii = (members * offsets).sum(-1) / counts
    features = [
        2 * peaks.log() + 1,
        4 * correlations.mean((2, 3)) / peaks,
        ((bests / peaks - 1).clamp(min=0) + 0.01).log() + 3,
        (radii + 0.005).log() + 3,
        (counts.log() - math.log(4)).expand_as(peaks),
    ]
    return bounded(torch.stack(features, dim=-1).detach(), limit=5)

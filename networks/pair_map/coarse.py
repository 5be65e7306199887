"""Step 3: a coarse map of the whole search box, from the pairs' delays and the nodes' distances."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..correlation import blur, steered
from ..locating import Nodes, box_points, mean_distances, pick
from .distances import Distances, least_distance_score
from .layers import bounded
from .pairs import POOL, Pairs

LEAST_SIDE, MOST_SIDE, HEIGHTS = 40, 128, 3  # cells
WIDEST_CELL = 0.4  # metres; a larger box gets more cells
HEIGHT_SHARE = 0.1  # talkers are mostly to a node's side, so errors in height move delays little
LEAST_BLUR = 0.5  # in steps of POOL lags
OUTLIER_CHANCE = 1e-3  # at each step: one pair cannot rule a place out
ANCHORS_WORTH = 1.5  # a node's pairs all share its echoes, so together they count as this many
PEAK_METRES = 0.5
PAIR_OUTPUTS = 3  # that the network gives for each pair


class CoarseGrid(NamedTuple):
    points: Tensor  # [batch, point, 3], ordered by x, then y, then height
    step: Tensor  # [batch, 3]
    metres: Tensor  # [batch, node, point]
    side: int

    @classmethod
    def over(cls, nodes: Nodes) -> "CoarseGrid":
        longest = (nodes.high - nodes.low)[:, :2].max()
        side = int((longest / WIDEST_CELL).clamp(LEAST_SIDE, MOST_SIDE))
        points, step = box_points(nodes.low, nodes.high, (side, side, HEIGHTS))
        return cls(points, step, mean_distances(nodes, points), side)

    @property
    def middle_metres(self) -> Tensor:
        """Distances alone change slowly with height, so the middle one stands for all."""
        return self.metres[..., HEIGHTS // 2 :: HEIGHTS]

    def shaped(self, values: Tensor) -> Tensor:
        """[batch, point] -> [batch, x, y, height]"""
        return values.unflatten(1, (self.side, self.side, HEIGHTS))


class Guess(NamedTuple):
    """The coarse map's peak."""

    point: Tensor  # [batch, 3]
    doubt: Tensor  # [batch, 2]: how much of the map is near it, and how widely the map spreads

    @classmethod
    def of(cls, log_chances: Tensor, points: Tensor) -> "Guess":
        chances, top = log_chances.exp(), pick(points, log_chances.argmax(1))
        apart = (points - top[:, None])[..., :2].norm(dim=-1)
        near = chances * (apart < PEAK_METRES)
        share = near.sum(1, keepdim=True)
        log_spread = ((chances * apart).sum(1, keepdim=True) + 0.02).log()
        mean = (near[..., None] * points).sum(1) / share
        return cls(mean, torch.cat([share, log_spread], dim=1))


def distance_scores(distances: Distances, grid: CoarseGrid, nodes: Nodes) -> Tensor:
    """[batch, point]. They may settle a tie between delays or bearings, but never outvote them."""
    scores = distances.score(grid.middle_metres).repeat_interleave(HEIGHTS, 1)
    has_more = nodes.synchronized or nodes.arrays
    return scores.logaddexp(least_distance_score(scores)) if has_more else scores


def delay_scores(
    pairs: Pairs, chances: Tensor, outputs: Tensor, grid: CoarseGrid, nodes: Nodes
) -> Tensor:
    """[batch, point]: the log-probability of the delays that each point implies, over all pairs.

    chances [batch, node, anchor, step] are pooled. outputs [batch, node, anchor, PAIR_OUTPUTS]
    scale each pair's weight, its blur and its chance of being an outlier.
    """
    weight, widening, outlying = bounded(outputs, limit=5).exp().split(1, dim=-1)
    steps_per_metre = nodes.samples_per_metre / POOL
    # A delay is blurred by the nodes' position error, and by the size of a cell.
    variance = nodes.variance + grid.step.square() / 12
    deviation = (variance * variance.new_tensor([1, 1, HEIGHT_SHARE])).sum(1).sqrt()
    width = (deviation * steps_per_metre)[:, None, None, None] * widening + LEAST_BLUR
    tables = (blur(chances, width).clamp(min=0) + OUTLIER_CHANCE * outlying).log()
    weight = weight * pairs.distinct[..., None] * ANCHORS_WORTH / pairs.anchors.shape[1]
    delays = grid.metres * steps_per_metre[:, None, None]
    return steered(tables * weight, delays, pick(delays, pairs.anchors))

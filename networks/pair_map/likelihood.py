"""The likelihood of a position, given each node's arrival time, distance and bearing."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..locating import Nodes
from .bearings import Bearings
from .distances import Distances
from .layers import bounded

ARRIVAL_OUTPUTS = 3  # that the network gives for each node
UNTRAINED_SHAPE = (0.7, 0.05)
ECHO_VARIANCE = 4.0  # m², of an arrival that the other nodes overrule
TAIL = 12.0  # a node's cost over this counts only logarithmically
CURVATURE = 0.2  # of the squared variances: what a distance varies by right beside a node
DESCENT_STEPS, LONGEST_MOVE = 6, 0.5  # metres
DAMPING = (4.0, 4.0, 4.0, 1e-3)  # x, y, z and the moment of speaking, in 1/m²


class Arrivals(NamedTuple):
    """When each node heard the direct sound. The moment of speaking is unknown."""

    metres: Tensor  # [batch, node, 1]
    variance: Tensor  # [batch, node, 1]: beyond what the node's position error explains
    # [batch, node, 2]: of the squared and the fourth power. Position errors are bounded, so their
    # likelihood is flatter in the middle and steeper at the edges than a Gaussian's.
    shape: Tensor

    @classmethod
    def from_outputs(
        cls, outputs: Tensor, metres: Tensor, log_support: Tensor, overruled: Tensor
    ) -> "Arrivals":
        """outputs [batch, node, ARRIVAL_OUTPUTS]. Zeros trust a well-supported arrival to 5 cm."""
        distrust, shape = outputs.split([1, 2], dim=-1)
        # An arrival that no pair supports starts out distrusted.
        log_variance = bounded(3 * distrust - 4 * log_support - 3, limit=10) - 3
        shape = bounded(shape, limit=4).exp() * outputs.new_tensor(UNTRAINED_SHAPE)
        return cls(metres, log_variance.exp() + ECHO_VARIANCE * overruled, shape)

    def misfit(self, metres: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Each node's squared miss in deviations, and its weight: both [batch, node, point]."""
        weights = (variance + self.variance).reciprocal()
        misses = self.metres - metres
        spoken = (weights * misses).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
        return weights * (misses - spoken).square(), weights

    def score(self, metres: Tensor, variance: Tensor) -> Tensor:
        """The `ranges` of some points -> their log-likelihood, [batch, point]."""
        squares, weights = self.misfit(metres, variance)
        quadratic, quartic = self.shape.split(1, dim=-1)
        costs = squares * (quadratic + quartic * squares)
        costs = TAIL * (costs / TAIL).log1p() - weights.log()
        # The last term is what integrating over the moment of speaking leaves.
        return -0.5 * (costs.sum(1) + weights.sum(1).log())


class Likelihood(NamedTuple):
    nodes: Nodes
    distances: Distances
    arrivals: Arrivals | None  # None without a shared clock
    bearings: Bearings | None  # None with one, or without arrays

    def score(self, points: Tensor, step: Tensor | None = None) -> Tensor:
        """[batch, point, 3] -> [batch, point]"""
        metres, variance = ranges(self.nodes, points, step)
        score = self.distances.score(metres) + self.nodes.log_prior(points)
        if self.bearings is not None:
            score = score + self.bearings.scores(points, self.nodes, step).sum(1)
        return score if self.arrivals is None else score + self.arrivals.score(metres, variance)


def ranges(nodes: Nodes, points: Tensor, step: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The mean and variance of each node's distance, [batch, node, point].

    Only the part of a position's error that lies along the line of sight changes the distance. A
    point that stands for a grid cell of size `step` adds that cell's variance.
    """
    of_node = nodes.variance  # [batch, axis]
    of_both = of_node if step is None else of_node + step.square() / 12
    squares = (points.mT[:, None] - nodes.mics[..., None]).square()  # [batch, node, axis, point]
    mean_square = squares.sum(2) + of_node.sum(1)[:, None, None] + 1e-8
    along_sight = (squares * of_both[:, None, :, None]).sum(2)
    variance = (along_sight + CURVATURE * of_both.square().sum(1)[:, None, None]) / mean_square
    # mean² = mean square - variance, where only the node's own variance is in the mean square.
    node_share = (of_node.sum(1) / of_both.sum(1).clamp(min=1e-12))[:, None, None]
    return (mean_square - variance * node_share).clamp(min=1e-8).sqrt(), variance


def descend(nodes: Nodes, arrived: Tensor, timing_variance: Tensor, points: Tensor) -> Tensor:
    """Gauss-Newton steps from points [batch, point, 3] to where the arrivals fit best.

    The moment of speaking is a fourth unknown. `arrived` is [batch, node, 1], in metres, and
    `timing_variance` is the same or [batch, node, point].
    """
    damping = torch.diag(points.new_tensor(DAMPING))
    for _ in range(DESCENT_STEPS):
        metres, variance = ranges(nodes, points)
        towards = (points[:, :, None] - nodes.mics[:, None]) / metres.mT[..., None]
        slopes = pad(towards, (0, 1), value=1.0)  # [batch, point, node, unknown]
        weighted = slopes.mT / (variance + timing_variance).mT[:, :, None]
        misses = weighted @ (arrived - metres).mT[..., None]
        move = torch.linalg.solve_ex(weighted @ slopes + damping, misses).result[..., :3, 0]
        points = points + move.nan_to_num().clamp(-LONGEST_MOVE, LONGEST_MOVE)
        points = points.clamp(nodes.low[:, None], nodes.high[:, None])
    return points

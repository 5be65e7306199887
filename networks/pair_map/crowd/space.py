"""One scene's nodes and search box, and the delays that its points imply."""

import math

import torch
from torch import Tensor

from ...correlation import lag_count
from ...locating import Nodes, box_points

MOST_NODES = 16  # pairs grow with the square
CELL, LAYER = 0.1, 0.3  # metres: the grid's steps on the floor plan, and in height
LEAST_SIDE, MOST_SIDE, MOST_LAYERS = 16, 80, 6
HEIGHT_SHARE = 0.15  # talkers are mostly to a node's side, so errors in height move delays little
FAR_PAIR = 1.5  # metres; a closer pair's delay changes less from place to place
ARRIVAL_ERROR = 0.02  # metres, beyond the nodes' own error


class Space:
    def __init__(self, nodes: Nodes, scene: int) -> None:
        self.used = _spread_out(nodes.mics[scene])
        self.mics, self.variance = nodes.mics[scene, self.used], nodes.variance[scene]
        self.low, self.high = nodes.low[scene], nodes.high[scene]
        self.rate = nodes.samples_per_metre[scene]
        self.pairs = torch.triu_indices(len(self.mics), len(self.mics), 1, device=self.mics.device)
        self.apart = self.differences(self.mics).norm(dim=1)  # [pair]
        self.lags = lag_count(int((self.apart.max() + 2 * nodes.error[scene].norm()) * self.rate))

        *sides, height = (self.high - self.low).tolist()
        self.shape = [min(MOST_SIDE, max(LEAST_SIDE, math.ceil(side / CELL))) for side in sides]
        self.shape.append(min(MOST_LAYERS, 1 + int(height / LAYER)))
        self.points, self.step = box_points(self.low, self.high, self.shape)
        self.log_prior = nodes.log_prior(self.points[None])[scene]

    def differences(self, values: Tensor) -> Tensor:
        """[node, ...] -> [pair, ...]"""
        return values[self.pairs[0]] - values[self.pairs[1]]

    def metres_to(self, points: Tensor) -> Tensor:
        """[point, 3] -> [node, point]. A node of uncertain height is further than it seems."""
        metres = torch.cdist(self.mics, points, compute_mode="donot_use_mm_for_euclid_dist")
        return (metres.square() + self.variance[2]).sqrt()

    def rows(self, points: Tensor) -> Tensor:
        """[point, pair]: where each point's delays lie in a table [pair × lag, ...]."""
        delays = self.differences(self.metres_to(points) * self.rate).round_().int()
        middles = self.lags * torch.arange(len(delays), device=delays.device) + self.lags // 2
        return (delays + middles.int()[:, None]).T.contiguous()

    def widths(self, step: Tensor) -> Tensor:
        """[pair]: by how many samples a delay varies within a cell, and by the nodes' error."""
        shares = step.new_tensor([1.0, 1.0, 2 * HEIGHT_SHARE])
        of_cell = (self.apart / FAR_PAIR).clamp(max=1).square() * (step.square() / 12 @ shares)
        return (of_cell + self.variance @ shares).sqrt() * self.rate

    @property
    def arrival_deviation(self) -> Tensor:
        """In metres: of a node's arrival, about the one that the talker's place implies."""
        of_nodes = self.variance[:2].mean() + HEIGHT_SHARE * self.variance[2]
        return (of_nodes + ARRIVAL_ERROR**2).sqrt()

    def by_nodes(self, of_pairs: Tensor, other_way: Tensor) -> Tensor:
        """[pair, ...] -> [node, node, ...], with zeros for a node and itself."""
        table = of_pairs.new_zeros(len(self.mics), len(self.mics), *of_pairs.shape[1:])
        first, second = self.pairs
        table[first, second], table[second, first] = of_pairs, other_way
        return table


def _spread_out(mics: Tensor) -> Tensor:
    """The numbers of up to MOST_NODES, each as far as can be from those chosen before it."""
    if len(mics) <= MOST_NODES:
        return torch.arange(len(mics), device=mics.device)
    apart = torch.cdist(mics, mics)
    chosen = apart.sum(1).argmin(0, keepdim=True)
    for _ in range(MOST_NODES - 1):
        chosen = torch.cat([chosen, apart[chosen].amin(0).argmax(0, keepdim=True)])
    return chosen

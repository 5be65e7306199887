"""What a localizer answers, and the geometry that all of them share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..acoustics.nodes import DOUBTS as DOUBTS
from ..acoustics.nodes import LocalizationExample as LocalizationExample
from ..acoustics.nodes import Nodes
from .network import Network


class Location(NamedTuple):
    position: Tensor  # [batch, 2]
    radius: Tensor  # [batch]: the talker is within it 90 % of the time; NaN if that is not known
    heatmap: Tensor  # [batch, x, y] over the search box; each sums to 1
    doubts: Tensor | None = None  # [batch, 2]: the probability of each of DOUBTS
    height: Tensor | None = None  # [batch]: the likeliest; far less sure than the position


class LocalizerNetwork(Network):
    task = "localize"
    told = "room size, node positions and their error, height range"

    def forward(self, audio: Tensor, nodes: Nodes) -> Location:
        raise NotImplementedError


def without_radius(position: Tensor, heatmap: Tensor) -> Location:
    heatmap = heatmap / heatmap.sum((1, 2), keepdim=True)
    return Location(position, torch.full_like(position[:, 0], torch.nan), heatmap)


def box_points(low: Tensor, high: Tensor, counts: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The centres of a box's cells, [..., point, axis], and a cell's size, [..., axis]."""
    axes = [torch.arange(count, device=low.device) + 0.5 for count in counts]
    step = (high - low) / low.new_tensor(counts)
    return low[..., None, :] + torch.cartesian_prod(*axes) * step[..., None, :], step


def pick(values: Tensor, index: Tensor) -> Tensor:
    """values [batch, item, ...], index [batch] or [batch, k] -> each batch row's own items."""
    rows = torch.arange(len(values), device=values.device)
    return values[rows.view(-1, *[1] * (index.ndim - 1)), index]


def mean_distances(nodes: Nodes, points: Tensor) -> Tensor:
    """[batch, node, point]. A node of uncertain height is on average further than it seems."""
    # Centred, so that the squares keep their precision far from the origin.
    centre = points[:, :1]
    mics, points = nodes.mics - centre, points - centre
    own = mics.square().sum(-1, keepdim=True) + nodes.variance[:, None, 2:]
    squares = torch.baddbmm(own + points.square().sum(-1)[:, None], mics, points.mT, alpha=-2)
    return squares.clamp(min=1e-6).sqrt()

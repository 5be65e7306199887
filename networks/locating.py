"""What a localizer is told, what it answers, and the geometry that all of them share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ..acoustics import SAMPLE_RATE, Layout
from ..processing.search import usual_reach
from ..support.devices import to_device
from .network import Network

MAX_CLOCK_OFFSET = 0.05  # seconds, either way, that unsynchronized nodes may be off by
FALL_OFF = 4  # of the talkers beyond any distance, a quarter are beyond twice that
DOUBTS = ("order", "clocks")


class Nodes(NamedTuple):
    mics: Tensor  # [batch, node, 3]: where the layout says they are
    error: Tensor  # [batch, 3]: how far off that may be
    low: Tensor  # [batch, 3]: the search box
    high: Tensor
    samples_per_metre: Tensor  # [batch]
    synchronized: bool
    reach: Tensor  # [batch]: from the nodes' centre, where `log_prior` begins to fall

    @classmethod
    def from_layouts(cls, layouts: Sequence[Layout], device: torch.device) -> "Nodes":
        rows = [
            (one.mics, one.position_error, *one.search_box(), SAMPLE_RATE / one.speed_of_sound)
            for one in layouts
        ]
        mics, error, low, high, speed = (to_device(c, device) for c in zip(*rows, strict=True))
        reach = to_device([usual_reach(one) for one in layouts], device)
        return cls(mics, error, low, high, speed, layouts[0].synchronized, reach)

    @property
    def variance(self) -> Tensor:
        """[batch, 3], of a position that is uniform within its error."""
        return self.error.square() / 3

    def log_prior(self, points: Tensor) -> Tensor:
        """[batch, point, 3] -> [batch, point]. Where no walls are known, far places are unlikely.

        From far away every distance gives nearly the same delays, and there is ever more space.
        """
        metres = (points - self.mics.mean(1, keepdim=True))[..., :2].norm(dim=-1)
        return -FALL_OFF * (metres / self.reach[:, None]).clamp(min=1).log()

    def longest_lag(self) -> int:
        """In samples, between any two nodes."""
        metres = torch.cdist(self.mics, self.mics).amax((1, 2)) + 2 * self.error.norm(dim=1)
        clocks = 0 if self.synchronized else 2 * MAX_CLOCK_OFFSET * SAMPLE_RATE
        return int((metres * self.samples_per_metre).max() + clocks) + 1


class Location(NamedTuple):
    position: Tensor  # [batch, 2]
    radius: Tensor  # [batch]: the talker is within it 90 % of the time; NaN if that is not known
    heatmap: Tensor  # [batch, x, y] over the search box; each sums to 1
    doubts: Tensor | None = None  # [batch, 2]: the probability of each of DOUBTS


class LocalizationExample(Protocol):
    audio: Tensor  # [batch, node, sample]
    nodes: Nodes
    talker: Tensor  # [batch, 3]
    arrivals: Tensor  # [batch, node]: the true distances from the talker; NaN for recordings
    mismatch: Tensor  # [batch]: 0 if the layout is right, or else 1 + the place in DOUBTS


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

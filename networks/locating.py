"""What a localizer answers, and the geometry that all of them share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from ..acoustics.nodes import DOUBTS as DOUBTS
from ..acoustics.nodes import LocalizationExample as LocalizationExample
from ..acoustics.nodes import Nodes
from ..support.errors import InputError, require
from .network import Network, full_precision

MARK_CELLS = 40  # along each side of a heat map that only marks a position
MEDIAN_STEPS = 10
RADIUS_CHANCE = 0.9


class Location(NamedTuple):
    position: Tensor  # [batch, 2]
    radius: Tensor  # [batch]: the talker is within it 90 % of the time; NaN if that is not known
    heatmap: Tensor  # [batch, x, y] over the search box; each sums to 1
    doubts: Tensor | None = None  # [batch, 2]: the probability of each of DOUBTS
    height: Tensor | None = None  # [batch]: the likeliest; far less sure than the position


class Talkers(NamedTuple):
    """Everyone who may be talking. A slot holds a talker if its chance is over a half."""

    position: Tensor  # [batch, slot, 2]
    radius: Tensor  # [batch, slot], as in `Location`
    chance: Tensor  # [batch, slot]
    seconds: Tensor | None = None  # [batch, slot]: when a talker who moves was at that position

    @classmethod
    def of_one(cls, found: Location) -> "Talkers":
        radius = found.radius[:, None]
        return cls(found.position[:, None], radius, torch.ones_like(radius))


@runtime_checkable
class CrowdExample(Protocol):
    """A batch in which everyone who talks is to be found."""

    audio: Tensor  # [batch, node, sample]
    nodes: Nodes
    talkers: Tensor  # [batch, talker, 3]; NaN where a scene has fewer than the most
    mics: Tensor  # [batch, node, 3]: where they really are


class LocalizerNetwork(Network):
    task = "localize"
    told = "room size, node positions and their error, height range"
    needs_one_clock = False  # if so, `locate` warns of separate clocks

    def forward(self, audio: Tensor, nodes: Nodes) -> Location:
        raise InputError(f"{type(self).__name__} needs a method 'forward(audio, nodes)'.")

    def all_talkers(self, audio: Tensor, nodes: Nodes) -> Talkers:
        """A network that can tell several talkers apart replaces this."""
        return Talkers.of_one(self(audio, nodes))

    def finds_all(self) -> bool:
        return type(self).all_talkers is not LocalizerNetwork.all_talkers

    def __call__(self, audio: Tensor, nodes: Nodes) -> Location:
        found, batch = super().__call__(audio, nodes), len(audio)
        require(
            isinstance(found, Location),
            f"{type(self).__name__}.forward must return a Location, as from_scores and "
            "from_position do.",
        )
        self.check_output("position", found.position, batch=batch, xy=2)
        self.check_output("radius", found.radius, batch=batch)
        self.check_output("heatmap", found.heatmap, batch=batch, x=None, y=None)
        return found


def travel_times(nodes: Nodes, cells: int) -> Tensor:
    """[batch, node, x, y]: the samples that sound takes to each node from each cell's centre.

    The search box has `cells` along x and y, and the talker is taken to be halfway up it.
    """
    points, _ = box_points(nodes.low, nodes.high, (cells, cells, 1))
    with full_precision(points):
        samples = mean_distances(nodes, points) * nodes.samples_per_metre[:, None, None]
    return samples.unflatten(2, (cells, cells))


def from_scores(scores: Tensor, nodes: Nodes) -> Location:
    """The answer for scores [batch, x, y]: the logits of the talker's cell in the search box."""
    require(
        scores.ndim == 3 and len(scores) == len(nodes.low),
        f"from_scores takes scores [batch={len(nodes.low)}, x, y], not {list(scores.shape)}.",
    )
    centres, step = box_points(nodes.low[:, :2], nodes.high[:, :2], scores.shape[1:])
    chances = scores.float().flatten(1).softmax(1)  # [batch, cell]
    spread = step.square().sum(1, keepdim=True) / 12  # m², of a talker about a cell's centre

    # Weiszfeld's steps from the mean to the median, which has the least expected error.
    weights = chances
    for _ in range(MEDIAN_STEPS):
        position = (weights[..., None] * centres).sum(1) / weights.sum(1, keepdim=True)
        metres = ((centres - position[:, None]).square().sum(-1) + spread).sqrt()
        weights = chances / metres

    metres, nearest_first = metres.sort(1)
    cells_within = (pick(chances, nearest_first).cumsum(1) < RADIUS_CHANCE).sum(1)
    radius = pick(metres, cells_within) + spread[:, 0].sqrt()
    return Location(position, radius, chances.view(scores.shape))


def from_position(position: Tensor, nodes: Nodes) -> Location:
    """The answer for a bare position [batch, 2]. Its heat map marks it, and it has no radius."""
    require(
        position.shape == (len(nodes.low), 2),
        f"from_position takes [batch={len(nodes.low)}, xy=2], not {list(position.shape)}.",
    )
    cells = (MARK_CELLS, MARK_CELLS)
    points, step = box_points(nodes.low[:, :2], nodes.high[:, :2], cells)
    nearness = -((points - position[:, None]) / step[:, None]).square().sum(-1)
    return without_radius(position, nearness.softmax(1).unflatten(1, cells))


def heatmap_loss(found: Location, batch: LocalizationExample) -> Tensor:
    """The cross-entropy of the cell that the talker is in. It also trains the radius."""
    low, high = batch.nodes.low[:, :2], batch.nodes.high[:, :2]
    cells = low.new_tensor(found.heatmap.shape[1:])
    place = (batch.talker[:, :2] - low) / (high - low) * cells
    x, y = place.clamp(min=0).minimum(cells - 1).long().unbind(1)
    chance = pick(pick(found.heatmap, x), y)
    return -(chance + torch.finfo(chance.dtype).tiny).log().mean()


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

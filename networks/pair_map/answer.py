"""Step 5: searches the likelihood finely, and mixes that with the coarse map into one answer."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..locating import box_points, pick
from .coarse import HEIGHTS, CoarseGrid
from .likelihood import Likelihood, descend

ZOOMS, ZOOM_GRID = 3, (14, 14, 7)
# Each zoom reaches this many of the last grid's deviations, and of its steps, from that one's mean.
ZOOM_DEVIATIONS, ZOOM_STEPS = 3.5, 1.2
CLEARLY_BETTER = 1.0  # nats
MEDIAN_STEPS = 8
RADIUS_HOLDS = 0.9


class Cells(NamedTuple):
    """A grid, with a probability in each cell."""

    points: Tensor  # [batch, point, 3]
    step: Tensor  # [batch, 3]
    chances: Tensor  # [batch, point]

    @property
    def peak(self) -> Tensor:
        return pick(self.points, self.chances.argmax(1))

    def box(self) -> tuple[Tensor, Tensor]:
        """The centre and half-size of a box that holds the probability."""
        weights = self.chances[..., None]
        mean = (weights * self.points).sum(1)
        deviation = (weights * (self.points - mean[:, None]).square()).sum(1).sqrt()
        return mean, torch.maximum(ZOOM_DEVIATIONS * deviation, ZOOM_STEPS * self.step)


class Answer(NamedTuple):
    position: Tensor  # [batch, 2]
    radius: Tensor  # [batch]: the maps' own, before the network corrects it
    heatmap: Tensor  # [batch, x, y]
    peak: Tensor  # [batch, 3]: the likelihood's


def mixed_answer(
    likelihood: Likelihood, coarse: Tensor, belief: Tensor, grid: CoarseGrid
) -> Answer:
    """coarse [batch, x, y]: log-chances. belief [batch]: the logit of the fine map's share."""
    rough = Cells(grid.points, grid.step, likelihood.score(grid.points, grid.step).softmax(1))
    fine = _zoom(likelihood, rough)
    share = belief.sigmoid()[:, None]
    wide = (1 - share) * coarse.flatten(1).exp()
    close = share * fine.chances.unflatten(1, (-1, ZOOM_GRID[2])).sum(-1)
    position, radius = median_and_radius(
        torch.cat([grid.points[:, ::HEIGHTS, :2], fine.points[:, :: ZOOM_GRID[2], :2]], dim=1),
        torch.cat([wide, close], dim=1),
        torch.cat([_blur(grid.step).expand_as(wide), _blur(fine.step).expand_as(close)], dim=1),
    )
    heatmap = wide.view_as(coarse) + share[..., None] * grid.shaped(rough.chances).sum(-1)
    return Answer(position, radius, heatmap, fine.peak)


def _blur(step: Tensor) -> Tensor:
    """[batch, 1]: about how far a place in a cell is from the cell's centre."""
    return step[:, :2].norm(dim=1, keepdim=True) / 3 + 1e-5


def _zoom(likelihood: Likelihood, rough: Cells) -> Cells:
    nodes, arrivals = likelihood.nodes, likelihood.arrivals
    centre, reach = rough.box()
    found = _close_in(likelihood, centre, reach)
    # Three arrivals fix only a curve through the heights, with no peak to descend to.
    if arrivals is None or nodes.mics.shape[1] < 4:
        return found
    # Sharp arrivals can peak outside the box that the blurred grid chose.
    descended = descend(nodes, arrivals.metres, arrivals.variance, centre[:, None])[:, 0]
    scores = likelihood.score(torch.stack([found.peak, descended], dim=1))
    missed = scores.diff() > CLEARLY_BETTER
    if not missed.any():
        return found
    centre, reach = descended.where(missed, centre), (rough.step / 2).where(missed, reach)
    return _close_in(likelihood, centre, reach)


def _close_in(likelihood: Likelihood, centre: Tensor, reach: Tensor) -> Cells:
    for _ in range(ZOOMS):
        low = (centre - reach).maximum(likelihood.nodes.low)
        high = (centre + reach).minimum(likelihood.nodes.high)
        points, step = box_points(low, high, ZOOM_GRID)
        cells = Cells(points, step, likelihood.score(points, step).softmax(1))
        centre, reach = cells.box()
    return cells


def median_and_radius(points: Tensor, chances: Tensor, blurs: Tensor) -> tuple[Tensor, Tensor]:
    """The point with the least expected distance, and the radius that holds 90 % round it.

    points [batch, point, 2]; chances and each point's own size `blurs` [batch, point].
    """

    def distances_from(guesses: Tensor) -> Tensor:
        squares = (points[:, None] - guesses[:, :, None]).square().sum(-1)
        return (squares + blurs[:, None].square()).sqrt()  # [batch, guess, point]

    # Weiszfeld's iteration is slow to leave a sharp peak or to reach one, so it starts twice.
    mean = (chances[..., None] * points).sum(1)
    densest = pick(points, (chances / blurs.square()).argmax(1))
    guesses = torch.stack([mean, densest], dim=1)
    for _ in range(MEDIAN_STEPS):
        pulls = chances[:, None] / distances_from(guesses)
        guesses = pulls @ points / pulls.sum(-1, keepdim=True)
    distances = distances_from(guesses)
    better = (chances[:, None] * distances).sum(-1).argmin(1)

    rising, order = pick(distances, better).sort()
    within = (chances.gather(1, order).cumsum(1) < RADIUS_HOLDS).sum(1)
    return pick(guesses, better), pick(rising, within.clamp(max=order.shape[1] - 1))

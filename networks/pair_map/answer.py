"""Step 5: searches the likelihood finely, and mixes that with the coarse map into one answer."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..locating import Nodes, box_points, pick
from .coarse import HEIGHTS, CoarseGrid
from .likelihood import Likelihood, descend

ZOOMS, ZOOM_GRID = 3, (14, 14, 7)
# Each zoom reaches this many of the last grid's deviations, and of its steps, from that one's mean.
ZOOM_DEVIATIONS, ZOOM_STEPS = 3.5, 1.2
CLEARLY_BETTER = 1.0  # nats
MEDIAN_STEPS = 8
RADIUS_HOLDS = 0.9
# A doubted arrival is mostly exact and sometimes far off, and one variance has to stand for both.
# So between surveyed nodes the peak is a better answer than the likelihood's breadth suggests, and
# it is raised to this power. That fades as position error, which really is broad, takes over.
SURVEYED_POWER, SURVEYED_METRES = 4.0, 0.04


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

    def on_floor_plan(cells: Cells, power: Tensor | float = 1.0) -> tuple[Tensor, Tensor, Tensor]:
        """Both maps' points, chances and blurs. The fine one's chances are raised to `power`."""
        close = cells.chances.unflatten(1, (-1, ZOOM_GRID[2])).sum(-1)
        close = share * (power * close.log()).softmax(1)
        points = [grid.points[:, ::HEIGHTS, :2], cells.points[:, :: ZOOM_GRID[2], :2]]
        blurs = [_blur(grid.step).expand_as(wide), _blur(cells.step).expand_as(close)]
        return torch.cat(points, dim=1), torch.cat([wide, close], dim=1), torch.cat(blurs, dim=1)

    summit = _unblurred(likelihood, fine, grid.step)
    position = geometric_median(*on_floor_plan(summit, _sharpening(likelihood.nodes)))
    radius = radius_round(position, *on_floor_plan(fine))
    heatmap = wide.view_as(coarse) + share[..., None] * grid.shaped(rough.chances).sum(-1)
    return Answer(position, radius, heatmap, fine.peak)


def _blur(step: Tensor) -> Tensor:
    """[batch, 1]: about how far a place in a cell is from the cell's centre."""
    return step[:, :2].norm(dim=1, keepdim=True) / 3 + 1e-5


def _sharpening(nodes: Nodes) -> Tensor:
    surveyed = nodes.synchronized * (-nodes.error[:, :2].mean(1) / SURVEYED_METRES).exp()
    return 1 + (SURVEYED_POWER - 1) * surveyed[:, None]


def _zoom(likelihood: Likelihood, rough: Cells) -> Cells:
    centre, reach = rough.box()
    found = _close_in(likelihood, centre, reach)
    if not _has_a_peak(likelihood):
        return found
    # Sharp arrivals can peak outside the box that the blurred grid chose.
    descended, gain = _descent(likelihood, centre, rival=found.peak)
    missed = gain > CLEARLY_BETTER
    if not missed.any():
        return found
    centre, reach = descended.where(missed, centre), (rough.step / 2).where(missed, reach)
    return _close_in(likelihood, centre, reach)


def _unblurred(likelihood: Likelihood, fine: Cells, coarse_step: Tensor) -> Cells:
    """The same grid or, if its cells blur more than the arrivals do, a smaller one at its peak.

    Beyond the microphones the likelihood is a long ridge. Cells that span the ridge flatten it, so
    that zooming stalls, and the median drifts along it.
    """
    if likelihood.arrivals is None or not _has_a_peak(likelihood):
        return fine
    of_cells = fine.step[:, :2].square().mean(1, keepdim=True) / 12
    of_nodes = likelihood.nodes.variance[:, :2].mean(1, keepdim=True)
    blurred = of_cells > of_nodes + likelihood.arrivals.variance.quantile(0.5, 1)
    if not blurred.any():
        return fine
    descended, gain = _descent(likelihood, fine.peak, rival=fine.peak)
    close = _close_in(likelihood, descended.where(gain > 0, fine.peak), coarse_step / 2)
    return Cells(
        close.points.where(blurred[..., None], fine.points),
        close.step.where(blurred, fine.step),
        close.chances.where(blurred, fine.chances),
    )


def _has_a_peak(likelihood: Likelihood) -> bool:
    """Three arrivals fix only a curve through the heights."""
    return likelihood.arrivals is not None and likelihood.nodes.mics.shape[1] > 3


def _descent(likelihood: Likelihood, start: Tensor, rival: Tensor) -> tuple[Tensor, Tensor]:
    """Where the arrivals lead from `start`, and [batch, 1] by how many nats that beats `rival`."""
    assert likelihood.arrivals is not None
    arrived, variance, _ = likelihood.arrivals
    descended = descend(likelihood.nodes, arrived, variance, start[:, None])[:, 0]
    return descended, likelihood.score(torch.stack([rival, descended], dim=1)).diff()


def _close_in(likelihood: Likelihood, centre: Tensor, reach: Tensor) -> Cells:
    for _ in range(ZOOMS):
        low = (centre - reach).maximum(likelihood.nodes.low)
        high = (centre + reach).minimum(likelihood.nodes.high)
        points, step = box_points(low, high, ZOOM_GRID)
        cells = Cells(points, step, likelihood.score(points, step).softmax(1))
        centre, reach = cells.box()
    return cells


def _distances(guesses: Tensor, points: Tensor, blurs: Tensor) -> Tensor:
    """[batch, guess, point]"""
    squares = (points[:, None] - guesses[:, :, None]).square().sum(-1)
    return (squares + blurs[:, None].square()).sqrt()


def geometric_median(points: Tensor, chances: Tensor, blurs: Tensor) -> Tensor:
    """The place with the least expected distance.

    points [batch, point, 2]; chances and each point's own size `blurs` [batch, point].
    """
    # Weiszfeld's iteration is slow to leave a sharp peak or to reach one, so it starts twice.
    mean = (chances[..., None] * points).sum(1)
    densest = pick(points, (chances / blurs.square()).argmax(1))
    guesses = torch.stack([mean, densest], dim=1)
    for _ in range(MEDIAN_STEPS):
        pulls = chances[:, None] / _distances(guesses, points, blurs)
        guesses = pulls @ points / pulls.sum(-1, keepdim=True)
    expected = (chances[:, None] * _distances(guesses, points, blurs)).sum(-1)
    return pick(guesses, expected.argmin(1))


def radius_round(position: Tensor, points: Tensor, chances: Tensor, blurs: Tensor) -> Tensor:
    """[batch]: of the circle that holds RADIUS_HOLDS of the chances."""
    rising, order = _distances(position[:, None], points, blurs)[:, 0].sort()
    within = (chances.gather(1, order).cumsum(1) < RADIUS_HOLDS).sum(1)
    return pick(rising, within.clamp(max=order.shape[1] - 1))

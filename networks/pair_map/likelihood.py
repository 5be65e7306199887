"""The likelihood of a position given each node's arrival time and distance, and sums over it."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..locating import Nodes, box_points, pick

ZOOMS, ZOOM_GRID, ZOOM_DEVIATIONS = 3, (14, 14, 7), 3.5
DESCENT_STEPS = 6
PROPOSAL_SCALES = (0.004, 0.015, 0.05, 0.15, 0.5)
PROPOSALS = 64  # at each scale, round each centre
# The most that distances count against any place, in nats, where there are arrival times too. One
# more node whose arrival agrees is worth more. In real rooms the share of direct sound, from which
# distances are judged, also follows where the talker faces and what the microphone is mounted on.
DISTANCE_SAY = 3.0


def least_distance_score(scores: Tensor) -> Tensor:
    """scores [batch, point], over the whole search box -> [batch, 1]"""
    return scores.amax(1, keepdim=True) - DISTANCE_SAY


class Distances(NamedTuple):
    """What each node's sound says of its distance. All share one unknown factor."""

    log_metres: Tensor  # [batch, node, 1]
    log_variance: Tensor  # [batch, node, 1]
    shared_weight: Tensor  # [batch, 1, 1]: the inverse variance of the log of that factor
    least_score: Tensor | None = None  # [batch, 1]

    def bounded(self, metres: Tensor) -> "Distances":
        """With no more than DISTANCE_SAY. `metres` are those of points all over the search box."""
        return self._replace(least_score=least_distance_score(self.score(metres)))

    def score(self, metres: Tensor) -> Tensor:
        """metres [batch, node, point] -> the log-likelihood, [batch, point]."""
        weights = (-self.log_variance).exp()
        misses = (metres + 0.1).log() - self.log_metres
        total = weights.sum(1, keepdim=True) + self.shared_weight
        shared = (weights * misses).sum(1, keepdim=True) / total
        squares = weights * (misses - shared).square()
        heavy_tailed = 8 * (squares / 8).log1p() + self.log_variance
        common = self.shared_weight * shared.square() + (total / self.shared_weight).log()
        score = -0.5 * (heavy_tailed.sum(1) + common[:, 0])
        return score if self.least_score is None else score.logaddexp(self.least_score)


class Arrivals(NamedTuple):
    """When each node heard the direct sound. The moment of speaking is unknown."""

    metres: Tensor  # [batch, node, 1]
    variance: Tensor  # [batch, node, 1]: beyond what the node's position error explains
    # [batch, node, 2]: of the squared and the fourth power. Position errors are bounded, so their
    # likelihood is flatter in the middle and steeper at the edges than a Gaussian's.
    shape: Tensor

    def misfit(self, metres: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Each node's squared miss in deviations, and its weight: both [batch, node, point]."""
        weights = (variance + self.variance).reciprocal()
        misses = self.metres - metres
        start = (weights * misses).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
        return weights * (misses - start).square(), weights

    def score(self, metres: Tensor, variance: Tensor) -> Tensor:
        squares, weights = self.misfit(metres, variance)
        penalty = squares * (self.shape[..., :1] + self.shape[..., 1:] * squares)
        return -0.5 * ((12 * (penalty / 12).log1p() - weights.log()).sum(1) + weights.sum(1).log())


def ranges(nodes: Nodes, points: Tensor, step: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The mean and variance of each node's distance, [batch, node, point].

    A point that stands for a grid cell of size `step` adds that cell's variance.
    """
    own = nodes.variance
    spread = own if step is None else own + step.square() / 12
    squares = (points.mT[:, None] - nodes.mics[..., None]).square()
    square = squares.sum(2) + own.sum(1)[:, None, None] + 1e-8
    along = (squares * spread[:, None, :, None]).sum(2)
    variance = (along + 0.2 * spread.square().sum(1)[:, None, None]) / square
    shortening = variance * (own.sum(1) / spread.sum(1).clamp(min=1e-12))[:, None, None]
    return (square - shortening).clamp(min=1e-8).sqrt(), variance


def descend(nodes: Nodes, arrived: Tensor, timing_variance: Tensor, points: Tensor) -> Tensor:
    """Gauss-Newton steps from points [batch, point, 3] to where the arrivals fit best.

    The moment of speaking is a fourth unknown. `arrived` is [batch, node, 1], in metres, and
    `timing_variance` is the same or [batch, node, point].
    """
    damping = torch.diag(points.new_tensor([4.0, 4.0, 4.0, 1e-3]))
    for _ in range(DESCENT_STEPS):
        metres, variance = ranges(nodes, points)
        towards = (points[:, :, None] - nodes.mics[:, None]) / metres.mT[..., None]
        slopes = pad(towards, (0, 1), value=1.0)  # [batch, point, node, unknown]
        weighted = slopes.mT / (variance + timing_variance).mT[:, :, None]
        misses = weighted @ (arrived - metres).mT[..., None]
        move = torch.linalg.solve_ex(weighted @ slopes + damping, misses).result[..., :3, 0]
        points = points + move.nan_to_num().clamp(-0.5, 0.5)
        points = points.clamp(nodes.low[:, None], nodes.high[:, None])
    return points


class Likelihood(NamedTuple):
    nodes: Nodes
    distances: Distances
    arrivals: Arrivals | None

    def score(self, points: Tensor, step: Tensor | None = None) -> Tensor:
        metres, variance = ranges(self.nodes, points, step)
        score = self.distances.score(metres) + self.nodes.log_prior(points)
        return score if self.arrivals is None else score + self.arrivals.score(metres, variance)

    def zoom(self, points: Tensor, step: Tensor, chances: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Closes in from a coarse grid. Returns the last grid's points, step and probabilities."""
        centre, reach = _box_round(points, step, chances)
        found = self._close_in(centre, reach)
        # Three arrivals fix only a curve through the heights, with no peak to descend to.
        if self.arrivals is None or self.nodes.mics.shape[1] < 4:
            return found
        # Sharp arrivals can peak outside the box that the blurred grid chose.
        peak = descend(self.nodes, self.arrivals.metres, self.arrivals.variance, centre[:, None])
        rivals = torch.stack([peak[:, 0], pick(found[0], found[2].argmax(1))], dim=1)
        missed = self.score(rivals).diff() < -1
        if not missed.any():
            return found
        return self._close_in(rivals[:, 0].where(missed, centre), (step / 2).where(missed, reach))

    def _close_in(self, centre: Tensor, reach: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        for _ in range(ZOOMS):
            low = (centre - reach).maximum(self.nodes.low)
            points, step = box_points(low, (centre + reach).minimum(self.nodes.high), ZOOM_GRID)
            chances = self.score(points, step).softmax(1)
            centre, reach = _box_round(points, step, chances)
        return points, step, chances

    def log_density(self, truth: Tensor, peak: Tensor) -> Tensor:
        """[batch]: at the truth, relative to a uniform density over the search box.

        The normalizing sum is importance-sampled, at several scales round the truth and the peak.
        """
        low, high = self.nodes.low[:, None], self.nodes.high[:, None]
        size = (high - low).clamp(min=1e-3)
        normal, uniform = _draws(truth.device)
        # [batch, scale, 3]. Heights are known less sharply than the other two axes.
        scales = torch.minimum(
            torch.outer(*map(truth.new_tensor, (PROPOSAL_SCALES, (1, 1, 2)))), size
        )
        centres = torch.stack([truth.clamp(low[:, 0], high[:, 0]), peak], dim=1)
        near = centres[:, :, None, None] + scales[:, None, :, None] * normal
        points = torch.cat([centres[:, :1], near.flatten(1, 3), low + size * uniform], dim=1)
        offsets = (points[:, :, None] - centres[:, None])[:, :, :, None] / scales[:, None, None]
        volumes = (scales / size * math.sqrt(2 * math.pi)).prod(-1)[:, None, None]
        bumps = (-0.5 * offsets.square().sum(-1)).clamp(min=-50).exp() / volumes
        density = PROPOSALS * bumps.sum((2, 3)) + len(uniform)
        inside = ((points >= low) & (points <= low + size)).all(-1)
        scores = self.score(points)
        return scores[:, 0] - (scores - density.log()).where(inside, -torch.inf).logsumexp(1)


def _box_round(points: Tensor, step: Tensor, chances: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and half-size of a box that holds a grid's probability."""
    mean = (chances[..., None] * points).sum(1)
    deviation = (chances[..., None] * (points - mean[:, None]).square()).sum(1).sqrt()
    return mean, torch.maximum(ZOOM_DEVIATIONS * deviation, 1.2 * step)


@cache
def _draws(device: torch.device) -> tuple[Tensor, Tensor]:
    """Evenly spread and always the same, so that training has no randomness but its scenes."""
    with torch.inference_mode(False):
        unit = torch.quasirandom.SobolEngine(3, scramble=True, seed=0).draw(1024).to(device)
        count = 2 * len(PROPOSAL_SCALES) * PROPOSALS
        normal = torch.special.ndtri(unit[:count].clamp(1e-4, 1 - 1e-4))
        return normal.view(2, -1, PROPOSALS, 3), unit[-4 * PROPOSALS :]


def median_and_radius(points: Tensor, chances: Tensor, blurs: Tensor) -> tuple[Tensor, Tensor]:
    """The point with the least expected distance, and the radius that holds 90 % round it.

    points [batch, point, 2]; chances and each point's own size `blurs` [batch, point].
    """
    densest = (chances / blurs.square()).argmax(1)
    starts = [(chances[..., None] * points).sum(1), points[torch.arange(len(points)), densest]]
    guesses = torch.stack(starts, dim=1)

    def spans() -> Tensor:
        return (
            (points[:, None] - guesses[:, :, None]).square().sum(-1) + blurs[:, None].square()
        ).sqrt()

    for _ in range(8):  # Weiszfeld's iteration
        pulls = chances[:, None] / spans()
        guesses = pulls @ points / pulls.sum(-1, keepdim=True)
    better = (chances[:, None] * spans()).sum(-1).argmin(1)[:, None, None]
    ordered, order = spans().take_along_dim(better, 1)[:, 0].sort()
    last = (chances.gather(1, order).cumsum(1) < 0.9).sum(1, keepdim=True)
    return guesses.take_along_dim(better, 1)[:, 0], ordered.gather(
        1, last.clamp(max=order.shape[1] - 1)
    )[:, 0]

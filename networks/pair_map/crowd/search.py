"""Step 3: proposes places where someone may be talking. It learns nothing.

Each pass searches the whole box and takes its best few places, blanking each one's delays. The next
pass hears the sound without the patches that those rule.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, max_pool2d, softplus

from ...correlation import at_lags, blur, lag_axis
from ...locating import box_points
from .agreement import agreed_arrivals, log_odds, odds_of
from .moments import MOMENT_EVEN, MOMENT_SLOPE, Moments, without
from .space import Space

PASSES = (2, 3, 3)  # the places that each takes
PEAKS, ZOOMS, ZOOM_GRID = 64, 2, (4, 4, 4)
ZOOM_STEPS = 0.8  # each zoom reaches so many of the last grid's steps from its best point
FINEST = 1 / 8  # of the grid's step: about that of the last zoom
MOMENT_BLUR = 0.7  # of a delay's deviation; more would lose the high frequencies
WHOLE_CLIP_WEIGHT = 0.5  # against the moments. It bears errors in the nodes' positions better.
TYPICAL_POINTS = 1000  # tell what a moment's sum is where nobody talks
IDLE_WEIGHT = 0.1  # in a place's own correlations, of the moments that it does not rule
BLANKED = 2  # lags on either side
POINTS_AT_ONCE = 4096


class Candidate(NamedTuple):
    point: Tensor  # [3]
    arrivals: Tensor  # [node]: whole samples, from about when the sound was made
    sureness: Tensor  # [node]: the chance of that very sample
    rules: Tensor  # [moment]: the log-odds that it rules each, in what the earlier ones left
    heights: Tensor  # [pair, 4]: at its delays, in all, what is left and its own; and its highest
    fresh: Tensor  # [pair]: 0 where an earlier one has that delay too
    score: Tensor
    middle: Tensor  # the sample round which it is heard


class Table(NamedTuple):
    correlations: Tensor  # [pair, lag, moment]
    slope: Tensor  # [moment]
    even: Tensor  # [moment]: the sum over pairs that gives even odds

    def rules(self, rows: Tensor) -> Tensor:
        """[point, moment]: the log-odds that a talker at each point rules each moment."""
        return _sum_over_pairs(self.correlations, rows).sub_(self.even).mul_(self.slope)


class Pass:
    """The evidence in what is left of the sound."""

    def __init__(self, signals: Tensor, space: Space, typical: Tensor, unblanked: Tensor) -> None:
        self.space, self.typical, self.unblanked = space, typical, unblanked
        self.moments = Moments.of(signals, space.pairs, space.lags)
        self.heights = self.moments.summed(torch.ones_like(self.moments.middles))
        self.odds = odds_of(self.heights)
        self.fine = self.table(FINEST * space.step)

    def table(self, step: Tensor) -> Table:
        widths = MOMENT_BLUR * self.space.widths(step)
        tables = self.moments.correlations(widths).mT.contiguous().mul_(self.unblanked[..., None])
        deviation, mean = torch.std_mean(_sum_over_pairs(tables, self.typical), 0)
        return Table(tables, MOMENT_SLOPE / (deviation + 1e-20), mean + MOMENT_EVEN * deviation)

    def scores(self, table: Table, rows: Tensor, step: Tensor) -> Tensor:
        """[point]: the evidence for a talker anywhere in each point's cell."""
        odds = blur(self.odds.where(self.unblanked, 1.0), self.space.widths(step)[:, None])
        whole_clip = _sum_over_pairs(log_odds(odds)[..., None], rows)[:, 0]
        # In parts that fit a processor's cache.
        moments = [softplus(table.rules(part)).sum(1) for part in rows.split(POINTS_AT_ONCE)]
        return torch.cat(moments) + WHOLE_CLIP_WEIGHT * whole_clip

    def peaks(self, grid_rows: Tensor) -> Tensor:
        """[peak, 3]. Many are zoomed in on, since the grid blurs a faint talker into chance."""
        space, step = self.space, self.space.step
        scores = self.scores(self.table(step), grid_rows, step) + space.log_prior
        plan, layer = scores.view(space.shape).max(-1)
        summits = plan.where(plan == max_pool2d(plan[None], 3, 1, 1)[0], -torch.inf)
        cells = summits.flatten().topk(PEAKS).indices
        best = space.points[cells * space.shape[2] + layer.flatten()[cells]]
        for _ in range(ZOOMS):
            offsets, step = box_points(-ZOOM_STEPS * step, ZOOM_STEPS * step, ZOOM_GRID)
            points = (best[:, None] + offsets).clamp(space.low, space.high)  # [peak, point, 3]
            scores = self.scores(self.fine, space.rows(points.flatten(0, 1)), step)
            best = points.take_along_dim(scores.view(PEAKS, -1, 1).argmax(1, True), 1)[:, 0]
        return best

    def take(self, peaks: Tensor, at_first: Tensor) -> Candidate:
        """The best of the peaks, whose delays then count no more.

        `at_first` are the first pass's `heights`.
        """
        space, rows = self.space, self.space.rows(peaks)
        score, best = self.scores(self.fine, rows, FINEST * space.step).max(0)
        rules = self.fine.rules(rows[best][None])[0]
        own = self.moments.summed(rules.sigmoid() + IDLE_WEIGHT)
        odds = odds_of(own).where(self.unblanked, 1.0)
        arrivals, sureness = agreed_arrivals(odds, peaks[best], space)

        delays = space.differences(arrivals)[:, None]
        heights = [at_lags(table, delays) for table in (at_first, self.heights, own)]
        heights.append(own.amax(1, keepdim=True))
        fresh = at_lags(self.unblanked, delays)[:, 0].float()
        weights = softplus(rules) + 1e-9
        middle = weights @ self.moments.middles / weights.sum()

        blanked = (lag_axis(own) - delays).abs() <= BLANKED
        self.unblanked &= ~blanked
        self.fine.correlations[blanked] = 0
        return Candidate(
            peaks[best], arrivals, sureness, rules, torch.cat(heights, 1), fresh, score, middle
        )


@torch.no_grad()
def propose(signals: Tensor, space: Space) -> Candidate:
    """signals [node, sample] are whitened. Every field gains a first axis, of candidates."""
    grid_rows = space.rows(space.points)
    typical = grid_rows[:: len(grid_rows) // TYPICAL_POINTS | 1].contiguous()
    unblanked = signals.new_ones(len(space.apart), space.lags, dtype=torch.bool)
    found: list[Candidate] = []
    taken: list[Candidate] = []
    for count in PASSES:
        for candidate in taken:
            signals = without(signals, candidate.arrivals)
        heard = Pass(signals, space, typical, unblanked)
        if not found:
            at_first = heard.heights
        peaks = heard.peaks(grid_rows)
        taken = [heard.take(peaks, at_first) for _ in range(count)]
        found += taken
    return Candidate(*map(torch.stack, zip(*found, strict=True)))


def _sum_over_pairs(tables: Tensor, rows: Tensor) -> Tensor:
    """tables [pair, lag, column] and `Space.rows` -> [point, column]"""
    return embedding_bag(rows, tables.flatten(0, 1), mode="sum")

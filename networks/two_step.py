"""The baselines that first measure delays or bearings, and then fit a position to them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..support.errors import require
from .array_maps import AZIMUTHS, ELEVATIONS, array_centres, direction_map, seen_from
from .correlation import block_spectra, cross_correlations, lag_axis, lag_count
from .locating import (
    LocalizerNetwork,
    Location,
    Nodes,
    box_points,
    from_position,
    from_scores,
    pick,
)
from .whitening import whitened_onsets

PLAN_CELLS = 160  # along each side, on which bearings are crossed
BEARING_PEAKS = 2  # a line's two, or a talker's and an echo's
TAIL = 2.0  # the degrees of freedom of a bearing's error
MOST_NODES = 32  # the first so many are paired
FINE = 4  # lags to a sample
SEARCH_GRID, ZOOM_GRID, CANDIDATES, ZOOMS = (40, 40, 5), (5, 5, 5), 12, 7
PAIRS_AT_ONCE = 64


@dataclass
class TriangulationOptions:
    # Chosen on validation scenes.
    rise: float = 30.0  # of a bin's power, at which it counts by half
    degrees: float = 0.4  # the usual error of a bearing whose correlation is 1
    elevation: float = 30.0  # the steepest that is searched, in degrees

    def __post_init__(self) -> None:
        require(
            min(self.rise, self.elevation) >= 0 < self.degrees,
            "Triangulation's options must be positive.",
        )


class Triangulation(LocalizerNetwork):
    """A bearing from each node that is an array, and the place where they most likely cross."""

    Options = TriangulationOptions

    def forward(self, audio: Tensor, nodes: Nodes) -> Location:
        require(
            len(nodes.arrays) >= 2,
            "triangulation needs two or more nodes that are small arrays: the layout's "
            "'recorders', or data.node_mics.",
        )
        signals = whitened_onsets(audio, self.options.rise)
        maps = torch.stack([direction_map(signals, nodes, one)[0] for one in nodes.arrays], dim=1)
        # Diffuse sound has no delay on average, so to a level array it seems to come from above.
        usual = audio.new_tensor(ELEVATIONS).abs() <= self.options.elevation
        heights, bearings = _peaks(maps[..., usual].amax(-1))  # [batch, array, peak]

        points, _ = box_points(nodes.low, nodes.high, (PLAN_CELLS, PLAN_CELLS, 1))
        azimuths, metres = seen_from(array_centres(nodes), points)
        misses = (azimuths[:, :, None] - bearings[..., None] + 180) % AZIMUTHS - 180
        misplaced = (nodes.variance[:, :1].sqrt()[..., None] / metres).atan().rad2deg()
        variance = (self.options.degrees / heights[..., :1]).square() + misplaced.square()
        fits = (1 + misses.square() / (TAIL * variance[:, :, None])) ** -((TAIL + 1) / 2)
        shares = (heights / heights[..., :1]) ** 20  # a second peak counts if it is nearly as high
        scores = ((shares[..., None] * fits).sum(2) * variance.rsqrt()).log().sum(1)
        return from_scores((scores + nodes.log_prior(points)).unflatten(1, (PLAN_CELLS, -1)), nodes)


def _peaks(maps: Tensor) -> tuple[Tensor, Tensor]:
    """[..., azimuth] -> the heights and azimuths of the highest, [..., peak]."""
    around = torch.stack([maps.roll(degrees, -1) for degrees in range(-10, 11)]).amax(0)
    heights, azimuths = maps.where(maps >= around, 0).topk(BEARING_PEAKS)
    return heights.clamp(min=1e-3), azimuths


@dataclass
class TdoaOptions:
    # Chosen on validation scenes.
    rise: float = 20.0  # of a bin's power, at which it counts by half
    metres: float = 0.02  # by which a right delay is usually off, beyond the position error
    sharpness: float = 2.0  # a pair's weight is its peak's height, in deviations, to this power

    def __post_init__(self) -> None:
        require(
            min(self.rise, self.sharpness) >= 0 < self.metres, "tdoa's options must be positive."
        )


class Tdoa(LocalizerNetwork):
    """Each pair's delay, and the place that fits them by least squares with a bounded loss."""

    Options = TdoaOptions
    needs_one_clock = True

    def forward(self, audio: Tensor, nodes: Nodes) -> Location:
        nodes = nodes._replace(mics=nodes.mics[:, :MOST_NODES], synchronized=True)
        count = nodes.mics.shape[1]
        pairs = torch.triu_indices(count, count, 1, device=audio.device)
        delays, weights = self._delays(audio[:, :MOST_NODES], nodes, pairs)
        variance = self.options.metres**2 + 2 * nodes.variance.mean(1)

        def costs(points: Tensor, step: Tensor) -> Tensor:
            """Geman and McClure's loss, as wide as a cell. [batch, point, 3] -> [batch, point]"""
            metres = torch.cdist(nodes.mics, points, compute_mode="donot_use_mm_for_euclid_dist")
            scale = (variance + step[:, :2].square().mean(1) / 2)[:, None, None]
            total = torch.zeros_like(metres[:, 0])
            for part in torch.arange(pairs.shape[1], device=audio.device).split(PAIRS_AT_ONCE):
                first, second = pairs[:, part]
                squares = (metres[:, first] - metres[:, second] - delays[:, part, None]).square()
                total += (weights[:, part, None] * squares / (squares + scale)).sum(1)
            return total

        return from_position(_least(costs, nodes)[:, :2], nodes)

    def _delays(self, audio: Tensor, nodes: Nodes, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, pair]: the metres by which the first hears later, and each one's weight."""
        signals, lags = whitened_onsets(audio, self.options.rise), lag_count(nodes.longest_lag())
        spectra = block_spectra(signals, lags), block_spectra(signals, lags, with_margins=True)
        tables = cross_correlations(*spectra, lags)[:, pairs[0], pairs[1]]
        tables = torch.fft.irfft(torch.fft.rfft(tables), FINE * lags)
        tables = tables / (tables.std(-1, keepdim=True) + 1e-20)
        metres = lag_axis(tables) / (FINE * nodes.samples_per_metre[:, None, None])
        apart = (nodes.mics[:, pairs[0]] - nodes.mics[:, pairs[1]]).norm(dim=-1)
        longest = apart + 2 * nodes.error.norm(dim=1, keepdim=True) + self.options.metres
        heights, best = tables.where(metres.abs() <= longest[..., None], -math.inf).max(-1)
        # A close pair's delay is the clearest, and says the least about where the talker is.
        weights = heights.clamp(min=0) ** self.options.sharpness * apart.tanh()
        return pick(metres[:, 0], best), weights


def _least(costs: Callable[[Tensor, Tensor], Tensor], nodes: Nodes) -> Tensor:
    """[batch, 3]: the best cells of a grid are each searched ever more finely."""
    points, step = box_points(nodes.low, nodes.high, SEARCH_GRID)
    best = pick(points, costs(points, step).topk(CANDIDATES, largest=False).indices)
    for _ in range(ZOOMS):
        low = torch.maximum(best - 1.5 * step[:, None], nodes.low[:, None])
        high = torch.minimum(best + 1.5 * step[:, None], nodes.high[:, None])
        points, steps = box_points(low, high, ZOOM_GRID)
        step = steps.amax(1)
        least, place = costs(points.flatten(1, 2), step).unflatten(1, points.shape[1:3]).min(-1)
        best = points.take_along_dim(place[..., None, None], 2)[:, :, 0]
    return pick(best, least.argmin(1))

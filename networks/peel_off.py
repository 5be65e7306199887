"""The classical way to find several talkers: take the best peak, blank its delays, and repeat."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from ..support.errors import require
from .correlation import at_lags, block_spectra, cross_correlations, lag_axis, lag_count
from .locating import (
    LocalizerNetwork,
    Location,
    Nodes,
    Talkers,
    box_points,
    from_position,
    mean_distances,
    pick,
)
from .whitening import whitened_onsets

CLIP_DEVIATIONS = 6.0
GRID_STEP, MAX_SIDE, HEIGHTS = 0.08, 128, 4
MOST_NODES = 16  # the first so many are used, since pairs grow with the square
MOST_TALKERS = 8


@dataclass
class PeelOffOptions:
    # Chosen on validation scenes.
    rise: float = 3.0  # of a bin's power, at which it counts by half
    threshold: float = 4.5  # of the map's deviations above its mean, from which a peak is a talker

    def __post_init__(self) -> None:
        require(self.rise >= 0, "peel-off's rise must not be negative.")


class PeelOff(LocalizerNetwork):
    """Onset-weighted correlations of all pairs, clipped and summed over a grid."""

    Options = PeelOffOptions
    needs_one_clock = True

    def forward(self, audio: Tensor, nodes: Nodes) -> Location:
        return from_position(self.all_talkers(audio, nodes).position[:, 0], nodes)

    def all_talkers(self, audio: Tensor, nodes: Nodes) -> Talkers:
        signals = whitened_onsets(audio, self.options.rise)
        return _peel_off(signals, nodes, self.options.threshold)


def _peel_off(signals: Tensor, nodes: Nodes, threshold: float) -> Talkers:
    """signals [batch, node, sample] are whitened."""
    signals, nodes = signals[:, :MOST_NODES], nodes._replace(mics=nodes.mics[:, :MOST_NODES])
    first, second = torch.triu_indices(signals.shape[1], signals.shape[1], 1, device=signals.device)
    lags = lag_count(nodes.longest_lag())
    spectra = block_spectra(signals, lags), block_spectra(signals, lags, with_margins=True)
    tables = cross_correlations(*spectra, lags)[:, first, second]
    tables = (tables / (tables.std(-1, keepdim=True) + 1e-20)).clamp(0, CLIP_DEVIATIONS)

    sides = ((nodes.high - nodes.low).amax(0)[:2] / GRID_STEP).clamp(24, MAX_SIDE).int().tolist()
    points, step = box_points(nodes.low, nodes.high, (*sides, HEIGHTS))
    delays = mean_distances(nodes, points) * nodes.samples_per_metre[:, None, None]
    implied = (delays[:, first] - delays[:, second]).round().long()  # [batch, pair, point]
    slack = step[:, :2].amax(1) / 2 + nodes.error[:, :2].amax(1)
    reach = int((slack * nodes.samples_per_metre).max().round())  # in lags

    places, strengths = [], []
    for _ in range(MOST_TALKERS):
        plan = at_lags(max_pool1d(tables, 2 * reach + 1, 1, reach), implied).sum(1)
        strength, best = ((plan - plan.mean(1, True)) / (plan.std(1, keepdim=True) + 1e-9)).max(1)
        places.append(pick(points, best))
        strengths.append(strength)
        taken = pick(implied.mT, best)[..., None]
        tables = tables * ((lag_axis(tables) - taken).abs() > 2 * reach)
    place, heard = torch.stack(places, 1), torch.stack(strengths, 1) > threshold
    heard[:, 0] = True
    chance = heard.float().cumprod(1)
    return Talkers(place[..., :2], torch.full_like(chance, torch.nan), chance)

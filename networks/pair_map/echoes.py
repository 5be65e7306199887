"""The start of each node's impulse response, read from its correlations with the anchors.

Lined up on their direct peaks and averaged, those show the node's own echoes, since each anchor's
echoes fall elsewhere. The share of direct sound among them tells the node's distance.
"""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from ..correlation import at_lags
from ..network import full_precision
from .pairs import Pairs

# The edges, in samples from the direct sound, of the bins in which a node's echoes are summed.
ECHO_EDGES = (-128, -64, -32, -16, -8, -3, 3, 8, 16, 24, 32, 44, 56, 72, 90, 112, 140, 180, 256)
DIRECT = -ECHO_EDGES[0]  # the direct sound's place in a response
PEAK_REACH = 2  # the samples on either side of it that count as direct
ECHO_FEATURES = len(ECHO_EDGES) - 1 + 4


class Echoes(NamedTuple):
    features: Tensor  # [batch, node, ECHO_FEATURES]
    fraction: Tensor  # [batch, node]: of a sample, by which the direct sound is later than its lag


def read_echoes(pairs: Pairs, lags: Tensor) -> Echoes:
    """lags [batch, node, anchor]: where each correlation's direct peak is taken to be."""
    offsets = torch.arange(ECHO_EDGES[0], ECHO_EDGES[-1], device=lags.device)
    with full_precision(pairs.correlations):
        windows = at_lags(pairs.correlations, lags[..., None] + offsets)
        windows = windows * (windows[..., DIRECT].sign() * pairs.distinct)[..., None]
        direct = windows[..., DIRECT - PEAK_REACH : DIRECT + PEAK_REACH + 1]
        peaks = _log_size(direct.square().sum(-1))  # [batch, node, anchor]

        # An anchor's own clarity scales all its pairs, so clear anchors count for more.
        pair_count = pairs.distinct.sum(1, keepdim=True)
        clarity = (peaks * pairs.distinct).sum(1, keepdim=True) / pair_count
        anchor_shares = (2 * clarity.detach()).softmax(-1)
        weights = anchor_shares * pairs.distinct
        weights = weights / weights.sum(-1, keepdim=True)
        response = (weights[..., None, :] @ windows)[..., 0, :]  # [batch, node, offset]

        bins = [(offsets >= a) & (offsets < b) for a, b in itertools.pairwise(ECHO_EDGES)]
        energy = response.square() @ torch.stack(bins, dim=1).float()
        of_direct_sound = [  # each is scaled to about ±1
            (weights * (peaks - clarity)).sum(-1) * 2,
            (weights * peaks).sum(-1),
            peaks.amax(-1),
            response[..., DIRECT] * 5,
        ]
        features = torch.cat([_log_size(energy), torch.stack(of_direct_sound, dim=-1)], dim=-1)
        return Echoes(features, (anchor_shares * _vertex(windows.detach())).sum(-1))


def _log_size(energy: Tensor) -> Tensor:
    """The logarithm of an amplitude, moved so that usual correlations give about 0."""
    return (energy + 1e-5).log() / 2 + 3


def _vertex(windows: Tensor) -> Tensor:
    """Where a parabola through the direct peak and its two neighbours is highest, in samples."""
    before, peak, after = windows[..., DIRECT - 1 : DIRECT + 2].unbind(-1)
    curvature = 2 * peak - before - after
    return ((after - before) / (2 * curvature).clamp(min=1e-6)).clamp(-1, 1)

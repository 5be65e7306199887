"""Step 4: what tells a talker from chance, from another's echo and from a fan.

Clues are scaled and shifted to lie about ±1; those bare numbers mean nothing more.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, max_pool1d, normalize, pad, softplus

from ....acoustics.stft import power_of, stft
from ..onsets import ONSET_FRAME
from .moments import aligned_spectra, direct_share
from .search import PASSES, Candidate
from .space import Space

BANDS, TILE_FRAMES = 8, 4  # of the maps of when and at what frequency a candidate is heard
CHANCE_SHARE = 0.1  # a tile's direct share counts from here on
RANKS = (0, 1, 3, 7)  # of a candidate's best moments
SAME_LAGS = 2
PAIR_CLUES, NODE_CLUES, OWN_CLUES, RELATION_CLUES = 6, 6, 17 + len(RANKS) + BANDS, 9


class Clues(NamedTuple):
    pairs: Tensor  # [candidate, node, node, PAIR_CLUES]
    nodes: Tensor  # [candidate, node, NODE_CLUES]
    own: Tensor  # [candidate, OWN_CLUES]
    relations: Tensor  # [candidate, other, RELATION_CLUES]


@torch.no_grad()
def find_clues(found: Candidate, audio: Tensor, signals: Tensor, space: Space) -> Clues:
    """audio [node, sample] is as it was heard, and `signals` are whitened."""
    shares = torch.stack([direct_share(aligned_spectra(signals, one)) for one in found.arrivals])
    level = (power_of(stft(audio, ONSET_FRAME)).mean(0) + 1e-6).log()
    size = max(1, len(level) // TILE_FRAMES), BANDS
    tiles, level = adaptive_avg_pool2d(shares, size), adaptive_avg_pool2d(level[None], size)[0]

    own = [*_strength(found), *_sound(tiles, level), *_place(found, space)]
    own.append(_scene(space, found).expand(len(tiles), -1))
    return Clues(
        _of_pairs(found, space),
        _of_nodes(found, space),
        torch.column_stack(own),
        _relations(found, tiles, space),
    )


def _of_pairs(found: Candidate, space: Space) -> Tensor:
    apart = ((space.apart + 0.05).log() / 2).expand_as(found.fresh)
    clues = torch.cat([(found.heights / 2).asinh() - 1, torch.stack([found.fresh, apart], -1)], -1)
    clues = clues.transpose(0, 1)
    return space.by_nodes(clues, clues).permute(2, 0, 1, 3)


def _of_nodes(found: Candidate, space: Space) -> Tensor:
    metres = space.metres_to(found.point).T
    late = found.arrivals / space.rate - metres
    late = (late - late.quantile(0.5, 1, keepdim=True)) / space.arrival_deviation
    log_metres = (metres + 0.1).log()
    clues = [late.asinh(), late.abs().asinh(), 2 * found.sureness - 1, log_metres - 1]
    clues.append(log_metres - log_metres.mean(1, keepdim=True))
    clues.append((space.mics[:, 2] - found.point[:, 2:]).abs() / (metres + 0.1))
    return torch.stack(clues, dim=-1)


def _strength(found: Candidate) -> list[Tensor]:
    score = found.score.clamp(min=1)
    best_first = pad(found.rules.sort(descending=True).values, (0, RANKS[-1]), value=-6.0)
    return [
        (found.score / 20).asinh() - 2,
        (softplus(found.rules).sum(1) / 10).asinh() - 2,
        (score / score.max()).log() / 1.5 + 1,
        (score / score.min()).log() - 1,
        4 * found.rules.sigmoid().mean(1) - 1,
        (found.rules.quantile(0.5, 1) / 4 + 1).asinh(),
        (best_first[:, RANKS] / 4).asinh() - 1,
    ]


def _sound(tiles: Tensor, level: Tensor) -> list[Tensor]:
    """A talker is heard where the level is above its usual, and a fan where it is not."""
    heard = (tiles - CHANCE_SHARE).clamp(min=0) + 1e-6
    heard = heard / heard.sum((1, 2), keepdim=True)
    above_usual = level - level.quantile(0.2, 0)
    rise = level.diff(dim=0, prepend=level[:1])
    return [
        (heard * above_usual).sum((1, 2)) / 2 - 1,
        (heard * rise).sum((1, 2)),
        (20 * tiles.mean(1)).asinh() - 0.5,
    ]


def _place(found: Candidate, space: Space) -> list[Tensor]:
    """A place that is pressed against the search box may be an echo from beyond it."""
    inside = torch.minimum(found.point - space.low, space.high - found.point)
    passes = [number for number, count in enumerate(PASSES) for _ in range(count)]
    return [
        (inside[:, :2].amin(1) + 0.05).log() / 2,
        (inside[:, 2] + 0.05).log() / 2 + 0.5,
        (found.point[:, 2] - 1.4).clamp(-2, 2),
        inside.new_tensor(passes) - 1,
    ]


def _scene(space: Space, found: Candidate) -> Tensor:
    clues = [
        2 * math.log(len(space.mics) / 8),
        math.log(found.rules.shape[1] / 24),
        math.log(space.variance.mean().sqrt() + 0.004) + 3.7,
        2 * math.log(space.step[:2].mean() / 0.1),
        math.log(space.apart.mean() / 2.5),
    ]
    return space.mics.new_tensor(clues)


def _relations(found: Candidate, tiles: Tensor, space: Space) -> Tensor:
    """An echo is heard when and where its talker is, and often shares some of their delays."""
    apart = (found.point[:, None] - found.point)[..., :2].norm(dim=-1)
    delays = space.differences(found.arrivals.T).T
    same = ((delays[:, None] - delays).abs() <= SAME_LAGS).float().mean(-1)
    maps = normalize((tiles - tiles.mean(1, keepdim=True)).flatten(1))
    heard = normalize((tiles - CHANCE_SHARE).clamp(min=0).flatten(1))
    evidence, active = normalize(softplus(found.rules), p=1), found.rules.sigmoid()
    order = torch.arange(len(apart), device=apart.device)
    strength = (found.score / 20).asinh()
    clues = [
        (apart + 0.1).log(),
        ((delays[:, None] - delays).abs().float().mean(-1) + 1).log() / 2 - 2,
        3 * same,
        4 * maps @ maps.T,
        3 * heard @ heard.T,
        3 * (evidence @ active.T - active.mean(1)),
        2 * evidence @ max_pool1d(active, 3, 1, 1).T - 1,
        (order[:, None] - order).sign(),
        strength - strength[:, None],
    ]
    return torch.stack(clues, dim=-1)

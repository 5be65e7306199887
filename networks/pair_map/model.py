"""How pair-map's parts fit together.

1. Each node is whitened, with learned weights that favour direct sound.
2. Each is correlated with the few that sound nearest (the anchors), so time is linear in nodes.
3. Each pair's delay distribution and each node's distance are summed into a coarse map. The
   distances may settle a tie between arrival times, but are never allowed to outvote them.
4. From that map's peak, each node gets one arrival time and a trust in it; where enough nodes
   agree, those that heard an echo are overruled. The arrivals' likelihood, which knows how position
   error acts along each line of sight, is searched to the millimetre.
5. The answer mixes the coarse and the fine map by a learned belief that the peak was the right one.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d

from ...support.errors import require
from ..correlation import (
    block_spectra,
    blur,
    cross_correlations,
    lag_axis,
    lag_count,
    steered,
)
from ..locating import (
    DOUBTS,
    LocalizationExample,
    LocalizerNetwork,
    Location,
    Nodes,
    box_points,
    mean_distances,
    pick,
)
from ..network import full_precision
from .arrivals import Pairs, Timing
from .consensus import find_consensus
from .hearing import ECHO_FEATURES, POOL, DelayNetwork, OnsetWeighting, echoes, peakiness
from .likelihood import (
    ZOOM_GRID,
    Arrivals,
    Distances,
    Likelihood,
    least_distance_score,
    median_and_radius,
    ranges,
)
from .losses import ERROR_FLOOR, Analysis, scene_losses

SIDE, MAX_SIDE, MAX_STEP, HEIGHTS = 40, 128, 0.4, 3
HEADS = 4
ECHO_VARIANCE = 4.0  # m², of an arrival that the other nodes overrule
SCENE_FEATURES, FIT_FEATURES = 5, 12


@dataclass
class PairMapOptions:
    width: int = 64
    channels: int = 16
    anchors: int = 6

    def __post_init__(self) -> None:
        require(self.width % HEADS == 0, f"model.width must be a multiple of {HEADS}.")
        require(self.anchors >= 3, "model.anchors must be at least 3.")


def _mlp(inputs: int, hidden: int, outputs: int, start_at_zero: bool = False) -> nn.Sequential:
    last = nn.Linear(hidden, outputs)
    if start_at_zero:
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), last)


def _bounded(x: Tensor, limit: float) -> Tensor:
    return limit * (x / limit).tanh()


def _distances(outputs: Tensor) -> Distances:
    mean, spread, shared = outputs.split(1, dim=-1)
    shared_weight = _bounded(1 + shared.mean(1, keepdim=True), 8).exp()
    return Distances(1 + mean, _bounded(2 * spread - 1, 7), shared_weight)


def _at_middle_height(metres: Tensor) -> Tensor:
    """Distances alone change slowly with height, so the grid's middle one stands for all."""
    return metres[..., HEIGHTS // 2 :: HEIGHTS]


def _pooled(states: Tensor) -> Tensor:
    return torch.cat([states.mean(1), states.amax(1)], dim=-1)


class PairMap(LocalizerNetwork):
    Options = PairMapOptions

    def __init__(self, options: PairMapOptions) -> None:
        super().__init__(options)
        width = options.width

        def attention() -> nn.Module:
            return nn.TransformerEncoderLayer(
                width, HEADS, 2 * width, 0.0, batch_first=True, norm_first=True
            )

        self.weighting = OnsetWeighting(options.channels)
        self.embed = _mlp(2 * self.weighting.features + 1 + SCENE_FEATURES, width, width)
        self.closeness = nn.Linear(width, 1)
        self.delays = DelayNetwork(options.channels, width)
        self.first_input, self.first_round = _mlp(ECHO_FEATURES, width, width), attention()
        self.first_output = _mlp(width, width, 3, True)
        self.pair_output = _mlp(2 * width + 2, 32, 3, True)
        self.second_input = _mlp(ECHO_FEATURES + FIT_FEATURES, width, width)
        self.second_round = nn.Sequential(attention(), attention())
        self.second_output = _mlp(width, width, 6, True)
        self.belief = _mlp(2 * width + 2, width, 1, True)
        self.verdict = _mlp(2 * width + 4 + SCENE_FEATURES, width, 2 + len(DOUBTS), True)

    def forward(self, audio: Tensor, nodes: Nodes) -> Location:
        return self.analyse(audio, nodes).location

    def analyse(self, audio: Tensor, nodes: Nodes) -> Analysis:
        side = int(((nodes.high - nodes.low)[:, :2].max() / MAX_STEP).clamp(SIDE, MAX_SIDE))
        points, step = box_points(nodes.low, nodes.high, (side, side, HEIGHTS))
        scene = _scene_features(nodes, step)
        signals, states = self._listen(audio, scene)
        closeness = self.closeness(states)[..., 0].float()
        pairs = self._correlate(signals, states, closeness, nodes)
        with full_precision(audio):
            likeliest = (
                peakiness(pairs.correlations * 200) if pairs.chances is None else pairs.chances
            )
            lags = likeliest.argmax(-1) - likeliest.shape[-1] // 2
            heard, _ = echoes(pairs.correlations, lags, pairs.distinct)
            states = self.first_round(states + self.first_input(heard))
            distances = _distances(self.first_output(states))
            metres = mean_distances(nodes, points)
            volume = self._coarse_map(pairs, states, distances, nodes, metres, step)
            volume = (volume + nodes.log_prior(points)).log_softmax(1)
            coarse = volume.unflatten(1, (side, side, HEIGHTS)).logsumexp(-1)

            guess, doubt = _peak_and_doubt(volume.detach(), points)
            states, likelihood = self._refine(
                pairs, heard, states, distances, nodes, guess, doubt, step
            )
            if nodes.synchronized:
                bounded = likelihood.distances.bounded(_at_middle_height(metres))
                likelihood = likelihood._replace(distances=bounded)
            belief = self.belief(torch.cat([_pooled(states), doubt], dim=-1))[:, 0] + 1
            with torch.no_grad():
                position, radius, heatmap, peak = _answer(likelihood, coarse, belief, points, step)
                fit = [radius.log(), belief / 4, *_misfit(likelihood, peak)]
            verdict = self.verdict(torch.cat([_pooled(states), torch.stack(fit, 1), scene], dim=-1))
            log_radius, doubt_logits = radius.log() + verdict[:, 0], verdict[:, 1:]
            widest = (nodes.high - nodes.low)[:, :2].norm(dim=1)
            doubts = doubt_logits.softmax(1)[:, 1:]
            within = (log_radius.exp() - ERROR_FLOOR).clamp(min=ERROR_FLOOR / 2)
            location = Location(position, within.minimum(widest), heatmap, doubts)
        return Analysis(
            location,
            log_radius,
            doubt_logits,
            closeness,
            pairs,
            distances,
            coarse,
            likelihood,
            peak,
            belief,
        )

    def _listen(self, audio: Tensor, scene: Tensor) -> tuple[Tensor, Tensor]:
        audio = audio - audio.mean(-1, keepdim=True)
        level = audio.norm(dim=-1, keepdim=True) / math.sqrt(audio.shape[-1]) + 1e-15
        signals, sound = self.weighting((audio / level).flatten(0, 1))
        sound = sound.unflatten(0, audio.shape[:2])
        loudness = 3 * _bounded((level / level.quantile(0.5, 1, keepdim=True)).log(), 2)
        contrast = 4 * (sound - sound.mean(1, keepdim=True))
        features = [sound, contrast, loudness, scene[:, None].expand(-1, audio.shape[1], -1)]
        with full_precision(audio):
            return signals.view_as(audio), self.embed(torch.cat(features, dim=-1))

    def _correlate(self, signals: Tensor, states: Tensor, closeness: Tensor, nodes: Nodes) -> Pairs:
        count = signals.shape[1]
        anchors = closeness.topk(min(count, self.options.anchors)).indices
        distinct = (torch.arange(count, device=anchors.device)[:, None] != anchors[:, None]).float()
        lags = lag_count(nodes.longest_lag())
        others = block_spectra(pick(signals, anchors), lags, with_margins=True)
        correlations = cross_correlations(block_spectra(signals, lags), others, lags)
        if not nodes.synchronized:
            return Pairs(anchors, distinct, correlations, None)
        apart = (nodes.mics[:, :, None] - pick(nodes.mics, anchors)[:, None]).norm(dim=-1)
        slack = 1.5 * nodes.error.norm(dim=1)[:, None, None] + 0.1
        allowed = (apart + slack) * nodes.samples_per_metre[:, None, None]
        beyond = (allowed[..., None] - lag_axis(correlations).abs()).clamp(-20, 0)
        chances = self.delays(correlations, beyond, distinct, anchors, states)
        return Pairs(anchors, distinct, correlations, chances)

    def _coarse_map(
        self,
        pairs: Pairs,
        states: Tensor,
        distances: Distances,
        nodes: Nodes,
        metres: Tensor,
        step: Tensor,
    ) -> Tensor:
        score = distances.score(_at_middle_height(metres)).repeat_interleave(HEIGHTS, 1)
        if pairs.chances is None:
            return score
        score = score.logaddexp(least_distance_score(score))
        chances = POOL * avg_pool1d(pairs.chances.flatten(0, 2), POOL).view(
            *pairs.distinct.shape, -1
        )
        own = states[:, :, None].expand(*pairs.distinct.shape, -1)
        other = pick(states, pairs.anchors)[:, None].expand_as(own)
        sharpness = [chances.amax(-1), chances.square().sum(-1).log() / 2]
        outputs = self.pair_output(torch.cat([own, other, torch.stack(sharpness, -1)], dim=-1))
        weight, widening, floor = _bounded(outputs, 5).exp().split(1, dim=-1)
        rate = nodes.samples_per_metre / POOL
        width = (_delay_deviation(nodes, step) * rate)[:, None, None, None] * widening + 0.5
        tables = (blur(chances, width).clamp(min=0) + 1e-3 * floor).log()
        tables = tables * (weight * pairs.distinct[..., None] * 1.5 / pairs.anchors.shape[1])
        delays = metres * rate[:, None, None]
        return score + steered(tables, delays, pick(delays, pairs.anchors))

    def _refine(
        self,
        pairs: Pairs,
        heard: Tensor,
        states: Tensor,
        distances: Distances,
        nodes: Nodes,
        guess: Tensor,
        doubt: Tensor,
        step: Tensor,
    ) -> tuple[Tensor, Likelihood]:
        clues = heard.new_zeros(*heard.shape[:2], 5)
        if nodes.synchronized:
            guess, timing, dissent = _time_arrivals(pairs, nodes, guess, step)
            heard, clues = timing.echoes, timing.clues(pairs)
        metres, variance = ranges(nodes, guess[:, None], step)
        surprise = (metres + 0.1).log() - distances.log_metres.detach()
        bearing = (nodes.mics - guess[:, None])[..., :2] / metres
        fit = [clues, metres.log(), 2 * surprise, bearing, variance.log() / 4 + 1]
        fit.append(doubt[:, None].expand(-1, metres.shape[1], -1))
        states = self.second_round(states + self.second_input(torch.cat([heard, *fit], dim=-1)))
        outputs = self.second_output(states)
        distances = _distances(outputs[..., :3] + self.first_output(states))
        if pairs.chances is None:
            return states, Likelihood(nodes, distances, None)
        # An arrival that no pair supports starts out distrusted.
        log_variance = _bounded(3 * outputs[..., 3:4] - 4 * clues[..., 2:3] - 3, 10) - 3
        shape = _bounded(outputs[..., 4:], 4).exp() * outputs.new_tensor([0.7, 0.05])
        arrivals = Arrivals(timing.arrived, log_variance.exp() + ECHO_VARIANCE * dissent, shape)
        return states, Likelihood(nodes, distances, arrivals)

    def loss(self, batch: LocalizationExample) -> Tensor:
        found = self.analyse(batch.audio, batch.nodes)
        with full_precision(batch.audio):
            return scene_losses(found, batch).mean()


def _scene_features(nodes: Nodes, step: Tensor) -> Tensor:
    ones = torch.ones_like(step[:, 0])
    features = [
        ones * nodes.synchronized,
        ones * (math.log(nodes.mics.shape[1]) - 2.3),
        (nodes.error[:, :2].mean(1) + 0.005).log() / 2 + 1.5,
        (nodes.error[:, 2] + 0.005).log() / 2 + 1.5,
        step[:, :2].mean(1).log() + 1.8,
    ]
    return torch.stack(features, dim=1)


def _time_arrivals(
    pairs: Pairs, nodes: Nodes, guess: Tensor, step: Tensor
) -> tuple[Tensor, Timing, Tensor]:
    """The place that most nodes agree on, the arrivals near it, and the nodes that dissent."""
    timing = Timing.near(pairs, nodes, guess, step)
    consensus = find_consensus(nodes, timing.arrived.detach(), guess)
    if consensus.overrules.any():
        timing = Timing.near(pairs, nodes, consensus.point, step)
    return consensus.point, timing, consensus.dissent(nodes, timing.arrived)


def _delay_deviation(nodes: Nodes, step: Tensor) -> Tensor:
    variance = nodes.variance + step.square() / 12
    return (variance * variance.new_tensor([1.0, 1.0, 0.1])).sum(1).sqrt()


def _peak_and_doubt(volume: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of a map near its peak; how much of the map is there, and how widely it spreads."""
    chances = volume.exp()
    apart = (points - pick(points, volume.argmax(1))[:, None])[..., :2].norm(dim=-1)
    near = chances * (apart < 0.5)
    share = near.sum(1, keepdim=True)
    spread = ((chances * apart).sum(1, keepdim=True) + 0.02).log()
    return (near[..., None] * points).sum(1) / share, torch.cat([share, spread], dim=1)


def _answer(
    likelihood: Likelihood, coarse: Tensor, belief: Tensor, points: Tensor, step: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The position, the maps' own 90 % radius, the heat map, and the fine map's peak in 3D."""
    share = belief.sigmoid()[:, None]
    rough = likelihood.score(points, step).softmax(1)
    close, close_step, fine = likelihood.zoom(points, step, rough)
    wide = (1 - share) * coarse.flatten(1).exp()
    heatmap = wide + share * rough.unflatten(1, (-1, HEIGHTS)).sum(-1)
    flat = fine.unflatten(1, (-1, ZOOM_GRID[2])).sum(-1)
    sizes = [
        s[:, :2].norm(dim=1, keepdim=True).expand_as(c) / 3
        for s, c in ((step, wide), (close_step, flat))
    ]
    position, radius = median_and_radius(
        torch.cat([points[:, ::HEIGHTS, :2], close[:, :: ZOOM_GRID[2], :2]], dim=1),
        torch.cat([wide, share * flat], dim=1),
        torch.cat(sizes, dim=1) + 1e-5,
    )
    return position, radius, heatmap.view_as(coarse), pick(close, fine.argmax(1))


def _misfit(likelihood: Likelihood, peak: Tensor) -> tuple[Tensor, Tensor]:
    if likelihood.arrivals is None:
        return torch.zeros_like(peak[:, 0]), torch.zeros_like(peak[:, 0])
    squares, weights = likelihood.arrivals.misfit(*ranges(likelihood.nodes, peak[:, None]))
    return squares.log1p().mean((1, 2)), weights.log().mean((1, 2)) / 4

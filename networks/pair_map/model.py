"""How pair-map's steps fit together. Each node has a state, which every step adds to.

1. `onsets`: each node is whitened, with learned weights that favour direct sound.
2. `pairs`: each is correlated with the few that sound nearest, so time is linear in nodes. That
   gives each pair's delay, and each node's `echoes`, from which its `distances` are judged.
3. `coarse`: both are summed into a map. Distances never outvote delays. With no shared clock, nodes
   that are small arrays give `bearings` in place of delays.
4. `arrivals`: near that map's peak, each node gets one arrival time and a trust in it. A
   `consensus` of the nodes overrules those that heard an echo.
5. `answer`: the arrivals' `likelihood` is searched to the millimetre, and mixed with the coarse map
   by a learned belief that its peak was the right one. A last layer corrects the radius.

Several talkers at once are sought by `crowd`, which is trained apart.

Features are scaled and shifted to lie about ±1; those bare numbers mean nothing more.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from ...support.errors import require
from ..locating import (
    DOUBTS,
    CrowdExample,
    LocalizationExample,
    LocalizerNetwork,
    Location,
    Nodes,
    Talkers,
    pick,
)
from ..network import full_precision
from .answer import Answer, mixed_answer
from .arrivals import CLUES, time_arrivals
from .bearings import BearingNetwork, Bearings
from .coarse import PAIR_OUTPUTS, CoarseGrid, Guess, delay_scores, distance_scores
from .crowd import Crowd
from .distances import DISTANCE_OUTPUTS, Distances, log_distance
from .echoes import ECHO_FEATURES, read_echoes
from .layers import HEADS, attention, bounded, mlp, over_nodes, taught_by_few
from .likelihood import ARRIVAL_OUTPUTS, Arrivals, Likelihood, ranges
from .losses import ERROR_FLOOR, Analysis, scene_losses
from .onsets import OnsetWeighting
from .pairs import DelayNetwork, Pairs, pooled_chances

SCENE_FEATURES, SHARPNESS_FEATURES, DOUBT_FEATURES = 5, 2, 2
FIT_FEATURES, ANSWER_FEATURES = 5 + DOUBT_FEATURES, 4
PAIR_WIDTH = 32
# Each node has thousands of bins to teach the first CNN with, so one node in so many is enough.
TEACHING_ONE_IN = 4
BELIEF_BIAS = 1.0  # an untrained network mostly believes the fine map


@dataclass
class PairMapOptions:
    width: int = 64  # of each node's state
    channels: int = 16  # of the two CNNs
    anchors: int = 6

    def __post_init__(self) -> None:
        require(self.width % HEADS == 0, f"model.width must be a multiple of {HEADS}.")
        require(self.anchors >= 3, "model.anchors must be at least 3.")


class PairMap(LocalizerNetwork):
    Options = PairMapOptions
    added_layers: ClassVar[dict[int, tuple[str, ...]]] = {2: ("crowd", "bearings")}

    def __init__(self, options: PairMapOptions) -> None:
        super().__init__(options)
        width = options.width

        def head(inputs: int, outputs: int, hidden: int = width) -> nn.Module:
            return mlp(inputs, hidden, outputs, start_at_zero=True)

        self.weighting = OnsetWeighting(options.channels)
        self.embed = mlp(2 * self.weighting.features + 1 + SCENE_FEATURES, width, width)
        self.closeness = nn.Linear(width, 1)

        self.delays = DelayNetwork(options.channels, width)
        self.first_input = mlp(ECHO_FEATURES, width, width)
        self.first_round = attention(width)
        self.first_output = head(width, DISTANCE_OUTPUTS)

        self.pair_output = head(2 * width + SHARPNESS_FEATURES, PAIR_OUTPUTS, PAIR_WIDTH)

        self.second_input = mlp(ECHO_FEATURES + CLUES + FIT_FEATURES, width, width)
        self.second_round = nn.Sequential(attention(width), attention(width))
        self.second_output = head(width, DISTANCE_OUTPUTS + ARRIVAL_OUTPUTS)

        self.belief = head(2 * width + DOUBT_FEATURES, 1)
        # A change to the log radius, and the logits of a right layout and of each of DOUBTS.
        self.verdict = head(2 * width + ANSWER_FEATURES + SCENE_FEATURES, 2 + len(DOUBTS))

        self.crowd = Crowd()
        self.bearings = BearingNetwork(width)

    def forward(self, audio: Tensor, nodes: Nodes) -> Location:
        return self.analyse(audio, nodes).location

    def all_talkers(self, audio: Tensor, nodes: Nodes) -> Talkers:
        """Only delays tell talkers apart, and those need one clock."""
        return self.crowd(audio, nodes) if nodes.synchronized else super().all_talkers(audio, nodes)

    def finds_all(self) -> bool:
        """Untrained, as in older model files, that search adds false talkers to a lone one."""
        return self.crowd.judge.has_learnt

    def loss(self, batch: LocalizationExample) -> Tensor:
        if isinstance(batch, CrowdExample):
            return self.crowd.loss(batch)
        found = self.analyse(batch.audio, batch.nodes)
        with full_precision(batch.audio):
            return scene_losses(found, batch).mean()

    def analyse(self, audio: Tensor, nodes: Nodes) -> Analysis:
        grid = CoarseGrid.over(nodes)
        scene = _scene_features(nodes, grid)
        signals, states = self._listen(audio, scene)
        closeness = self.closeness(states)[..., 0].float()
        pairs = self._pair_up(signals, states, closeness, nodes)
        with full_precision(audio):
            echoes = read_echoes(pairs, pairs.likeliest_lags()).features
            bearings = None
            if nodes.arrays and not nodes.synchronized:
                bearings, told = self.bearings(signals, states, nodes)
                states = states + told
            states = self.first_round(states + self.first_input(echoes))
            distances = Distances.from_outputs(self.first_output(states))

            volume = self._coarse_map(pairs, states, distances, bearings, nodes, grid)
            coarse, guess = (
                grid.shaped(volume).logsumexp(-1),
                Guess.of(volume.detach(), grid.points),
            )

            states, likelihood = self._refine(
                pairs, echoes, states, distances, bearings, nodes, guess, grid
            )

            summary = over_nodes(states)
            belief = self.belief(torch.cat([summary, guess.doubt], dim=-1))[:, 0] + BELIEF_BIAS
            with torch.no_grad():
                answer = mixed_answer(likelihood, coarse, belief, grid)
                of_answer = _answer_features(answer, likelihood, belief)
            verdict = self.verdict(torch.cat([summary, of_answer, scene], dim=-1))
            log_radius, doubt_logits = answer.radius.log() + verdict[:, 0], verdict[:, 1:]
            return Analysis(
                location=_location(answer, log_radius, doubt_logits, nodes),
                log_radius=log_radius,
                doubt_logits=doubt_logits,
                closeness=closeness,
                pairs=pairs,
                first_distances=distances,
                coarse=coarse,
                likelihood=likelihood,
                peak=answer.peak,
                belief=belief,
            )

    def _listen(self, audio: Tensor, scene: Tensor) -> tuple[Tensor, Tensor]:
        """The whitened signals, and the first states: [batch, node, width]."""
        audio = audio - audio.mean(-1, keepdim=True)
        level = audio.norm(dim=-1, keepdim=True) / math.sqrt(audio.shape[-1]) + 1e-15
        signals, sound = taught_by_few(self.weighting, audio / level, TEACHING_ONE_IN)
        against_others = 4 * (sound - sound.mean(1, keepdim=True))
        median_level = level.quantile(0.5, 1, keepdim=True)
        loudness = 3 * bounded((level / median_level).log(), limit=2)
        features = [sound, against_others, loudness, _for_each_node(scene, audio)]
        with full_precision(audio):
            return signals, self.embed(torch.cat(features, dim=-1))

    def _pair_up(self, signals: Tensor, states: Tensor, closeness: Tensor, nodes: Nodes) -> Pairs:
        anchors = closeness.topk(min(signals.shape[1], self.options.anchors)).indices
        pairs = Pairs.correlate(signals, anchors, nodes)
        if not nodes.synchronized:
            return pairs
        return pairs._replace(chances=self.delays(pairs, nodes, states))

    def _coarse_map(
        self,
        pairs: Pairs,
        states: Tensor,
        distances: Distances,
        bearings: Bearings | None,
        nodes: Nodes,
        grid: CoarseGrid,
    ) -> Tensor:
        """[batch, point]: log-probabilities."""
        scores = distance_scores(distances, grid, nodes)
        if bearings is not None:
            scores = scores + bearings.scores(grid.points, nodes, grid.step).sum(1)
        if pairs.chances is not None:
            chances = pooled_chances(pairs.chances)
            of_node = states[:, :, None].expand(*pairs.distinct.shape, -1)
            of_anchor = pick(states, pairs.anchors)[:, None].expand_as(of_node)
            sharpness = torch.stack([chances.amax(-1), chances.square().sum(-1).log() / 2], dim=-1)
            outputs = self.pair_output(torch.cat([of_node, of_anchor, sharpness], dim=-1))
            scores = scores + delay_scores(pairs, chances, outputs, grid, nodes)
        return (scores + nodes.log_prior(grid.points)).log_softmax(1)

    def _refine(
        self,
        pairs: Pairs,
        echoes: Tensor,
        states: Tensor,
        distances: Distances,
        bearings: Bearings | None,
        nodes: Nodes,
        guess: Guess,
        grid: CoarseGrid,
    ) -> tuple[Tensor, Likelihood]:
        """A second round, in which each node also knows how well it fits the guess."""
        clues = echoes.new_zeros(*echoes.shape[:2], CLUES)
        if nodes.synchronized:
            point, timing, overruled = time_arrivals(pairs, nodes, guess.point, grid.step)
            guess, echoes = guess._replace(point=point), timing.echoes
            clues, log_support = timing.clues(pairs)
        if bearings is not None:
            states = states + self.bearings.fit(bearings, nodes, guess.point, grid.step)
        fit = _fit_features(guess, distances, nodes, grid)
        states = self.second_round(states + self.second_input(torch.cat([echoes, clues, fit], -1)))
        outputs = self.second_output(states)
        of_distances, of_arrivals = outputs.split([DISTANCE_OUTPUTS, ARRIVAL_OUTPUTS], dim=-1)
        distances = Distances.from_outputs(of_distances + self.first_output(states))
        if nodes.synchronized or nodes.arrays:
            distances = distances.bounded(grid.middle_metres)
        if not nodes.synchronized:
            return states, Likelihood(nodes, distances, None, bearings)
        arrivals = Arrivals.from_outputs(of_arrivals, timing.arrived, log_support, overruled)
        return states, Likelihood(nodes, distances, arrivals, None)


def _for_each_node(features: Tensor, like: Tensor) -> Tensor:
    return features[:, None].expand(-1, like.shape[1], -1)


def _scene_features(nodes: Nodes, grid: CoarseGrid) -> Tensor:
    """[batch, SCENE_FEATURES]: the clock, the node count, the position error and a cell's size."""
    ones = torch.ones_like(grid.step[:, 0])
    plan_error, height_error = nodes.error[:, :2].mean(1), nodes.error[:, 2]
    features = [
        ones * nodes.synchronized,
        ones * (math.log(nodes.mics.shape[1]) - 2.3),
        (plan_error + 0.005).log() / 2 + 1.5,
        (height_error + 0.005).log() / 2 + 1.5,
        grid.step[:, :2].mean(1).log() + 1.8,
    ]
    return torch.stack(features, dim=1)


def _fit_features(guess: Guess, distances: Distances, nodes: Nodes, grid: CoarseGrid) -> Tensor:
    """[batch, node, FIT_FEATURES]: where each node lies from the guess."""
    metres, variance = ranges(nodes, guess.point[:, None], grid.step)
    further_than_it_sounds = log_distance(metres) - distances.log_metres.detach()
    bearing = (nodes.mics - guess.point[:, None])[..., :2] / metres
    features = [metres.log(), 2 * further_than_it_sounds, bearing, variance.log() / 4 + 1]
    return torch.cat([*features, _for_each_node(guess.doubt, metres)], dim=-1)


def _answer_features(answer: Answer, likelihood: Likelihood, belief: Tensor) -> Tensor:
    """[batch, ANSWER_FEATURES]: how sure the maps are, and how well the arrivals fit their peak."""
    misfit = trust = torch.zeros_like(belief)
    if likelihood.arrivals is not None:
        at_peak = ranges(likelihood.nodes, answer.peak[:, None])
        squares, weights = likelihood.arrivals.misfit(*at_peak)
        misfit, trust = squares.log1p().mean((1, 2)), weights.log().mean((1, 2)) / 4
    return torch.stack([answer.radius.log(), belief / 4, misfit, trust], dim=1)


def _location(answer: Answer, log_radius: Tensor, doubt_logits: Tensor, nodes: Nodes) -> Location:
    radius = (log_radius.exp() - ERROR_FLOOR).clamp(min=ERROR_FLOOR / 2)
    diagonal = (nodes.high - nodes.low)[:, :2].norm(dim=1)
    doubts = doubt_logits.softmax(1)[:, 1:]
    height = answer.peak[:, 2]
    return Location(answer.position, radius.minimum(diagonal), answer.heatmap, doubts, height)

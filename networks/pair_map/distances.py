"""What the share of direct sound says of each node's distance from the talker."""

from typing import NamedTuple

from torch import Tensor

from .layers import bounded

NEAR_METRES = 0.1  # added before taking a logarithm, which a talker at a node would make infinite
# The most that distances count against any place, in nats, where there are arrival times too. One
# more node whose arrival agrees is worth more. In real rooms the share of direct sound also follows
# where the talker faces and what the microphone is mounted on.
DISTANCE_SAY = 3.0
TAIL = 8.0  # a miss whose square is over this, in variances, counts only logarithmically
DISTANCE_OUTPUTS = 3  # that the network gives for each node


def log_distance(metres: Tensor) -> Tensor:
    return (metres + NEAR_METRES).log()


def least_distance_score(scores: Tensor) -> Tensor:
    """scores [batch, point], over the whole search box -> [batch, 1]"""
    return scores.amax(1, keepdim=True) - DISTANCE_SAY


class Distances(NamedTuple):
    """All the nodes' estimates share one unknown factor, which the room and the talker set."""

    log_metres: Tensor  # [batch, node, 1]
    log_variance: Tensor  # [batch, node, 1]
    shared_weight: Tensor  # [batch, 1, 1]: the inverse variance of the log of that factor
    least_score: Tensor | None = None  # [batch, 1]

    @classmethod
    def from_outputs(cls, outputs: Tensor) -> "Distances":
        """[batch, node, DISTANCE_OUTPUTS]. Zeros say 2.6 m, give or take a factor of two."""
        mean, spread, shared = outputs.split(1, dim=-1)
        log_variance = bounded(2 * spread - 1, limit=7)
        shared_weight = bounded(1 + shared.mean(1, keepdim=True), limit=8).exp()
        return cls(1 + mean, log_variance, shared_weight)

    def bounded(self, metres: Tensor) -> "Distances":
        """With no more than DISTANCE_SAY. `metres` are those of points all over the search box."""
        return self._replace(least_score=least_distance_score(self.score(metres)))

    def score(self, metres: Tensor) -> Tensor:
        """metres [batch, node, point] -> the log-likelihood, [batch, point]."""
        weights = (-self.log_variance).exp()
        misses = log_distance(metres) - self.log_metres
        # The shared factor is set to what fits each point best.
        total_weight = weights.sum(1, keepdim=True) + self.shared_weight
        shared = (weights * misses).sum(1, keepdim=True) / total_weight
        squares = weights * (misses - shared).square()
        own_costs = TAIL * (squares / TAIL).log1p() + self.log_variance
        shared_cost = self.shared_weight * shared.square()
        shared_cost = shared_cost + (total_weight / self.shared_weight).log()
        score = -0.5 * (own_costs.sum(1) + shared_cost[:, 0])
        return score if self.least_score is None else score.logaddexp(self.least_score)

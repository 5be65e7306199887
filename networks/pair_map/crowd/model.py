"""How the search for several talkers fits together, scene by scene.

1. `drying` takes out late echoes, and `onsets` whitens each node.
2. `moments` correlates every pair in each 64 ms or so.
3. `search` proposes the places whose delays rule some of those moments.
4. `clues` describes each candidate, and how it relates to the others.
5. `judge` says which are talkers, where exactly, and within what radius.
"""

import torch
from torch import Tensor, nn

from ....acoustics import SAMPLE_RATE
from ...locating import CrowdExample, Nodes, Talkers
from ...network import full_precision
from ..onsets import OnsetWeighting
from .clues import find_clues
from .drying import dried
from .judge import Judge, Verdict
from .losses import hearing_loss, verdict_loss
from .search import Candidate, propose
from .space import Space

CHANNELS = 16
# Training scenes nearly all have some error in their positions or their speed of sound. With none,
# this share of the learned radius holds 90 % of validation talkers. It rises to 1 at TAPE_METRES.
EXACT_SHARE, TAPE_METRES = 0.58, 0.02
LEAST_RADIUS = 0.01  # metres: half a sample, since arrivals are whole ones


class Crowd(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weighting = OnsetWeighting(CHANNELS)
        self.judge = Judge()

    def forward(self, audio: Tensor, nodes: Nodes) -> Talkers:
        answers = []
        for scene, heard in enumerate(audio):
            _, found, verdict = self._analyse(heard, Space(nodes, scene))
            inexact = (nodes.error[scene].max() / TAPE_METRES).clamp(max=1)
            radius = (EXACT_SHARE + (1 - EXACT_SHARE) * inexact) * verdict.log_radius.exp()
            radius, chance = radius.clamp(min=LEAST_RADIUS), verdict.logit.sigmoid()
            answers.append((verdict.position, radius, chance, found.middle / SAMPLE_RATE))
        return Talkers(*map(torch.stack, zip(*answers, strict=True)))

    def loss(self, batch: CrowdExample) -> Tensor:
        losses = []
        for scene, heard in enumerate(batch.audio):
            space, present = Space(batch.nodes, scene), batch.talkers[scene, :, 0].isfinite()
            signals, found, verdict = self._analyse(heard, space)
            with full_precision(heard):
                talkers = batch.talkers[scene, present]
                metres = (batch.mics[scene, space.used, None] - talkers).norm(dim=-1)
                delays = space.differences(metres * space.rate).round().long()
                of_verdict = verdict_loss(verdict, found, talkers, delays, space)
                losses.append(hearing_loss(signals, delays, space) + of_verdict)
        return torch.stack(losses).mean()

    def _analyse(self, audio: Tensor, space: Space) -> tuple[Tensor, Candidate, Verdict]:
        """The whitened signals too."""
        with full_precision(audio):
            audio = _of_unit_power(audio[space.used])
            dry = _of_unit_power(dried(audio))
        signals, _ = self.weighting(dry)
        with full_precision(audio):
            found = propose(signals, space)
            clues = find_clues(found, audio, signals, space)
            return signals, found, self.judge(found, clues, space)


def _of_unit_power(audio: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(audio, -1, keepdim=True)
    return (audio - mean) / (deviation + 1e-15)

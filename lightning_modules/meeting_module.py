"""The meeting task's LightningModule."""

from functools import partial
from typing import Any

import torch

from ..acoustics import SAMPLE_RATE
from ..acoustics.recording import Recording
from ..inference.calibration import synchronize
from ..networks.meetings import MeetingExample, Voices
from .modules import TaskModule
from .scoring import MeetingScoring


class MeetingModule(TaskModule):
    task = "meeting"
    Scoring = MeetingScoring

    def forward(self, batch: Any) -> list[Voices]:
        """For each scene."""
        return [self.network(_example(batch, place)) for place in range(len(batch.scenes))]


def _example(batch: Any, place: int) -> MeetingExample:
    """Separate recorders are lined up first, for every row alike."""
    audio, truth = batch.mixture[place].cpu(), batch.talkers[place]
    layout = batch.scenes[place].layout.subset(slice(len(audio)))
    together = synchronize(Recording.from_array(audio, SAMPLE_RATE, layout), layout)
    audio = torch.from_numpy(next(together.recording.blocks(audio.shape[1])))
    assert together.layout
    return MeetingExample(
        audio, together.layout, truth.turns, truth.places, partial(batch.images, place)
    )

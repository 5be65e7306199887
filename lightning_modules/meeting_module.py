"""The meeting task's LightningModule."""

from typing import Any

from ..networks.meetings import MeetingExample, Voices
from .modules import TaskModule
from .scoring import MeetingScoring


class MeetingModule(TaskModule):
    task = "meeting"
    Scoring = MeetingScoring

    def forward(self, batch: Any) -> list[Voices]:
        """For each scene."""
        found = []
        for audio, scene, truth in zip(batch.mixture, batch.scenes, batch.talkers, strict=True):
            layout = scene.layout.subset(slice(len(audio)))
            found.append(
                self.network(MeetingExample(audio.cpu(), layout, truth.turns, truth.places))
            )
        return found

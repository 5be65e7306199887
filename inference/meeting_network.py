"""`soundfence meeting` as a row of the meeting task, beside those in `networks/meetings.py`."""

import math

import numpy as np
import torch

from ..acoustics import SAMPLE_RATE
from ..acoustics.recording import Recording
from ..networks import NETWORKS, MeetingExample, MeetingNetwork, Voices
from .meeting import hear_meeting


class ByPlace(MeetingNetwork):
    """It is registered here since it needs the shipped localizer, which `networks/` cannot load."""

    def forward(self, meeting: MeetingExample) -> Voices:
        recording = Recording.from_array(meeting.audio, SAMPLE_RATE, meeting.layout)
        recording.starts = (0.0,) * recording.channels  # it is lined up already
        found = hear_meeting(recording, meeting.layout)
        tracks = np.reshape([*found.tracks.values()], (-1, meeting.audio.shape[1]))
        return Voices(
            torch.from_numpy(tracks).float(),
            [np.array(talker.turns) for talker in found.talkers],
            np.reshape([one.position or (math.nan, math.nan) for one in found.talkers], (-1, 2)),
            np.array([talker.radius or 0.0 for talker in found.talkers]),
        )


NETWORKS["by-place"] = ByPlace

"""What the meeting task scores, and the rows that `soundfence meeting` is read against."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..acoustics import Layout
from .network import Network


class MeetingExample(NamedTuple):
    """One meeting on one clock. Only a row that says what it is `told` reads the truth."""

    audio: Tensor  # [mic, sample]
    layout: Layout
    turns: list[np.ndarray]  # the truth, for each talker
    places: np.ndarray  # the truth, [talker, 3]


class Voices(NamedTuple):
    """The people who were found. A row leaves out what it does not estimate."""

    tracks: Tensor  # [talker, sample]
    turns: list[np.ndarray] | None = None
    positions: np.ndarray | None = None  # [talker, 2]
    radii: np.ndarray | None = None  # [talker]


class MeetingNetwork(Network):
    """`forward` takes a `MeetingExample` and returns `Voices`."""

    task = "meeting"


class NearestMic(MeetingNetwork):
    """Gives each talker the microphone that is nearest to them, as it is."""

    told = "where each talker is"

    def forward(self, meeting: MeetingExample) -> Voices:
        distances = np.linalg.norm(meeting.places[:, None] - meeting.layout.mics, axis=-1)
        return Voices(meeting.audio[torch.from_numpy(distances.argmin(1))])

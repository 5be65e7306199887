"""What the meeting task scores, and the rows that `soundfence meeting` is read against."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..acoustics import SAMPLE_RATE, InputError, Layout
from ..acoustics.spectrogram import analyse
from ..processing.covariance import TINY, mean_power
from ..processing.stretch import Stretch
from .network import Network


class MeetingExample(NamedTuple):
    """One meeting on one clock. Only a row that says what it is `told` reads the truth."""

    audio: Tensor  # [mic, sample]
    layout: Layout
    turns: list[np.ndarray]  # the truth, for each talker
    places: np.ndarray  # the truth, [talker, 3]
    images: Callable[[], Tensor]  # the truth, [talker, mic, sample], at the first recorder's mics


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


class WpeAuxIva(MeetingNetwork):
    """nara-wpe (512/128, 10 taps, delay 3, two rounds), then pyroomacoustics' AuxIVA (2048/512)."""

    told = "how many talkers there are"

    def forward(self, meeting: MeetingExample) -> Voices:
        try:
            from nara_wpe import utils as nara
            from nara_wpe.wpe import wpe_v8
            from pyroomacoustics.bss import auxiva
        except ImportError:
            raise InputError(
                "wpe-auxiva runs other people's code, which is not installed; "
                "run 'pip install nara-wpe pyroomacoustics'."
            ) from None
        samples, count = meeting.audio.shape[1], min(len(meeting.turns), len(meeting.audio))
        heard = nara.stft(meeting.audio.double().numpy(), 512, 128).transpose(2, 0, 1)
        dry = wpe_v8(heard, taps=10, delay=3, iterations=2).transpose(1, 2, 0)
        spectra = nara.stft(nara.istft(dry, 512, 128), 2048, 512).transpose(1, 2, 0)
        tracks = nara.istft(auxiva(spectra, n_src=count).transpose(2, 0, 1), 2048, 512)
        return Voices(torch.from_numpy(tracks[:, :samples]).float().nan_to_num())


class OracleMasks(MeetingNetwork):
    """The filters of `soundfence meeting`, from each talker's true share of each bin."""

    told = "each talker's true turns and masks"

    def forward(self, meeting: MeetingExample) -> Voices:
        images = meeting.images()[:, : len(meeting.audio)]
        parts = [*images, meeting.audio[: images.shape[1]] - images.sum(0)]
        powers = torch.stack([mean_power(analyse(part, SAMPLE_RATE)) for part in parts], dim=1)
        stretch = Stretch(meeting.audio.numpy(), SAMPLE_RATE)
        stretch.take(
            powers / (powers.sum(1, keepdim=True) + TINY), [*meeting.turns, np.zeros((0, 2))]
        )
        arrivals = {talker: stretch.arrivals(talker) for talker in range(len(images))}
        return Voices(torch.from_numpy(stretch.tracks(arrivals)[:-1]))

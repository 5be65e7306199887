"""The meeting task's data: its samplers, its targets and its files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.signal import butter, sosfilt
from torch import Tensor

from ..acoustics import SAMPLE_RATE
from ..acoustics.audio import FRAME, frames_of
from ..acoustics.turns import joined, talk_seconds, turns_of
from ..simulators import Scene, SceneBatch, Source
from ..support.errors import require
from .corpus import SPEECH_RANGE_DB
from .meeting_samplers import Conversation
from .sampler import Sampler
from .scenes import Scenes, TaskFiles
from .settings import DEFAULT_SAMPLER

LOWEST_HZ = 150  # of the band in which speech is told from pauses
PLACE_STEP = 0.1  # seconds between the points of a path that a talker's place is the mean of


@dataclass
class Talkers:
    """The truth of one meeting, by the first recorder's clock."""

    speech: Tensor  # [talker, sample]: dry, and silent between their turns
    turns: list[np.ndarray]
    places: np.ndarray  # [talker, 3]: where each is, on average, while speaking

    @classmethod
    def of(cls, scene: Scene) -> "Talkers":
        start, sources = scene.recorders[0].offset, _talkers(scene)
        first = scene.lead_in + round(start * SAMPLE_RATE)
        speech = [
            one.emitted(scene.lead_in, SAMPLE_RATE)[first:][: scene.samples] for one in sources
        ]
        turns = [_spoken(signal) for signal in speech]
        places = []
        for source, own in zip(sources, turns, strict=True):
            moments = start + np.concatenate([np.arange(a, b, PLACE_STEP) for a, b in own])
            places.append(source.path.position(moments).mean(0))
        return cls(torch.from_numpy(np.array(speech)), turns, np.array(places))


def _spoken(speech: np.ndarray) -> np.ndarray:
    """The turns in a dry signal. A corpus's rumble and hum can fill a pause, but are no speech."""
    band = sosfilt(butter(4, LOWEST_HZ, "highpass", fs=SAMPLE_RATE, output="sos"), speech)
    power = frames_of(band * (speech != 0)).var(-1)
    return joined(
        turns_of(power > power.max() * 10 ** (-SPEECH_RANGE_DB / 10), FRAME / SAMPLE_RATE)
    )


def _talkers(scene: Scene) -> list[Source]:
    return [source for source in scene.sources if source.role == "talker"]


def _is_heard(source: Source, scene: Scene) -> bool:
    start, end = (np.reshape(source.active, (-1, 2)) - scene.recorders[0].offset).T
    return bool(((end > 0) & (start < scene.samples / SAMPLE_RATE)).any())


@dataclass
class MeetingBatch:
    mixture: Tensor  # [scene, mic, sample], each microphone by its own recorder's clock
    scenes: Sequence[Scene]
    talkers: list[Talkers]  # of each scene
    rendered: SceneBatch

    def images(self, place: int) -> Tensor:
        """[talker, mic, sample] of one scene, at its first recorder. They take time and memory."""
        scene = self.scenes[place]
        rows = [row for row, source in enumerate(scene.sources) if source.role == "talker"]
        return self.rendered.images[place, rows, : len(scene.recorders[0].mics)].cpu()

    def first_nodes(self, count: int) -> "MeetingBatch":
        """As if only those had recorded."""
        return replace(self, mixture=self.mixture[:, :count])


class MeetingScenes(Scenes):
    samplers: ClassVar[dict[str, type[Sampler]]] = {DEFAULT_SAMPLER: Conversation}

    def check(self, scene: Scene) -> None:
        talkers = _talkers(scene)
        require(
            talkers and all(_is_heard(source, scene) for source in talkers),
            "A meeting needs talkers, who each speak while the first recorder runs.",
        )
        require(
            not scene.recorders[0].needs_resampling(SAMPLE_RATE),
            "A meeting's times are the first recorder's, so that one must not drift, and must "
            "start on a whole sample.",
        )

    def with_targets(self, batch: SceneBatch) -> MeetingBatch:
        talkers = [Talkers.of(scene) for scene in batch.scenes]
        return MeetingBatch(batch.mixture, batch.scenes, talkers, batch)

    def files(self, batch: MeetingBatch) -> TaskFiles:
        scene, talkers = batch.scenes[0], batch.talkers[0]
        names = [f"talker{number + 1}" for number in range(len(talkers.turns))]
        truth: dict[str, Any] = {
            "talkers": [
                {
                    "name": name,
                    "position": place.tolist(),
                    "seconds": talk_seconds(turns),
                    "turns": turns.tolist(),
                }
                for name, place, turns in zip(names, talkers.places, talkers.turns, strict=True)
            ]
        }
        speech = talkers.speech * batch.mixture.abs().max().cpu() / talkers.speech.abs().max()
        audio = {f"dry/{name}.wav": signal for name, signal in zip(names, speech, strict=True)}
        if not scene.layout.synchronized:
            owners = [recorder for recorder in scene.recorders for _ in recorder.mics]
            truth["recorders"] = [
                {
                    "name": scene.layout.label(mic),
                    "offset_s": scene.recorders[0].offset - recorder.offset,
                    "drift_ppm": recorder.drift_ppm,
                }
                for mic, recorder in enumerate(owners)
            ]
            for mic, signal in enumerate(batch.mixture[0]):
                audio[f"recorders/{scene.layout.label(mic)}.wav"] = signal
        return TaskFiles(truth, audio, {})

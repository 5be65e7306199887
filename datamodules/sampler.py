"""The base of every kind of scene."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ..acoustics import SAMPLE_RATE, Layout
from ..simulators import Microphones, Recorder, RoomNoise, Scene, SensorNoise, Shoebox, Source
from .corpus import SPLITS, open_corpus
from .measured_room import MeasuredRoom
from .settings import DataConfig
from .sounds import noise_clip
from .spans import Span, draw, draw_count


class Sampler:
    """Draws one scene, which depends on the seed, its split and its index alone.

    A subclass writes `sample`, and takes all its randomness from `rng`. It may name a subclass of
    its task's `Settings`, whose fields are then `data.*` keys.
    """

    Settings: ClassVar[type[DataConfig]]
    reference_mics: ClassVar[int] = 1

    def __init__(
        self,
        settings: Any,
        seed: int,
        split: str,
        index: int,
        run: np.random.Generator,
        measured: MeasuredRoom | None = None,
    ) -> None:
        """`run` is the same for all the scenes of a run of `data.group_size`.

        `measured` is the room of `data.responses`, with the places of this split.
        """
        self.settings, self.seed, self.split, self.index = settings, seed, split, index
        self.rng = np.random.default_rng([seed, SPLITS.index(split), 0, index])
        self.mic_count = draw_count(run, self.mic_counts())
        self.measured = measured
        if measured:
            self.mic_count = min(self.mic_count, len(measured.layout.mics))
        seconds = (split == "train" and settings.train_seconds) or settings.seconds
        self.samples = round(seconds * SAMPLE_RATE)
        self.lead_in = round(settings.lead_in * SAMPLE_RATE)
        self.sounding = self.samples  # from time 0; more if recorders start at different times

    @property
    def sounding_seconds(self) -> tuple[float, float]:
        """When the dry signals begin and end."""
        return -self.lead_in / SAMPLE_RATE, self.sounding / SAMPLE_RATE

    def sample(self) -> Scene:
        raise NotImplementedError

    def mic_counts(self) -> Span:
        raise NotImplementedError

    def background(self, snr_db: float) -> RoomNoise | SensorNoise:
        raise NotImplementedError

    def room(self, rng: np.random.Generator, size: np.ndarray | None = None) -> Shoebox:
        return self.measured.room if self.measured else self.settings.draw_room(rng, size)

    def speech(self, rng: np.random.Generator, talkers: int = 1) -> np.ndarray:
        """[talker, sample]: dry signals of unit power, by different speakers of this split."""
        corpus = open_corpus(self.settings.speech)
        return corpus.clips(rng, self.split, talkers, self.lead_in + self.sounding)

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        """[sample]: a dry signal of unit power that is not speech."""
        return noise_clip(rng, self.settings.noise, self.split, self.sounding, self.lead_in)

    def scene(
        self,
        room: Shoebox,
        recorders: Sequence[Recorder],
        sources: Sequence[Source],
        layout: Layout,
        microphones: Microphones | None = None,
        snr_db: float | None = None,
        **more: Any,
    ) -> Scene:
        """Adds what the settings decide. `more` are other fields of `Scene`."""
        microphones = microphones or self.settings.draw_microphones(self.rng, len(layout.mics))
        snr_db = draw(self.rng, self.settings.snr_db) if snr_db is None else snr_db
        mics = np.concatenate([recorder.mics for recorder in recorders])
        more.setdefault("tables", self.settings.tables_under(mics))
        return Scene(
            room,
            recorders,
            sources,
            layout,
            self.samples,
            self.lead_in,
            microphones=microphones,
            noise=self.background(snr_db),
            reference_mics=self.reference_mics,
            **more,
        )

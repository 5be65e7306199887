"""Meetings: a gathering whose people take turns, on one recorder or on one for each node."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ..acoustics import SAMPLE_RATE
from ..acoustics.layout import MAX_MICS
from ..acoustics.turns import joined, talk_seconds
from ..simulators import Level, Recorder, RoomNoise, Scene, Source, Trajectory
from ..support.errors import require
from . import placement
from .gathering import GatheringData, draw_gathering
from .sampler import Sampler
from .settings import DataConfig, Sources
from .spans import Span, draw, ends, span

PAUSE_SECONDS = (0.1, 0.8)  # before a turn that waits for the last to end
OVERLAP_SHARE = (0.15, 0.7)  # of the shorter of two turns that overlap
SHORTEST_LAST_TURN = 0.5  # of the shortest turn; the end of the recording cuts the last one
CLOCK_MARGIN = 0.5  # seconds at either end, so that no drifting recorder runs past the scene


@dataclass
class MeetingData(DataConfig):
    """What every sampler of this task has."""

    nodes: Span = 8
    seconds: float = 40.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("nodes", within=(2, MAX_MICS), whole=True)


@dataclass
class ConversationData(Sources, GatheringData, MeetingData):
    """The default sampler's."""

    seconds: float = 40.0
    turn_seconds: Span = span(2.0, 5.0)
    overlapping: float = 0.5  # the share of turns that begin before the last has ended
    # With either of these, each node is its own recorder:
    start_spread: float = 0.0  # seconds between the earliest start and the latest, at the most
    drift_ppm: float = 0.0  # each clock runs fast or slow by up to this

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("turn_seconds", within=(0.25, 300))
        self.check("overlapping", within=(0, 1))
        self.check("start_spread", within=(0, 60))
        self.check("drift_ppm", within=(0, 500))
        most, shortest = ends(self.talkers)[1], ends(self.turn_seconds)[0]
        require(
            self.seconds >= most * (shortest + PAUSE_SECONDS[1]),
            f"{self.seconds:g} s are too few for {most} talkers to have a turn each; raise "
            "data.seconds, or lower data.talkers or data.turn_seconds.",
        )

    @property
    def synchronized(self) -> bool:
        return not (self.start_spread or self.drift_ppm)


class MeetingSampler(Sampler):
    """The base of this task's samplers. A talker's turns are found in the sound that it makes."""

    Settings: ClassVar[type[DataConfig]] = MeetingData
    reference_mics = 2  # those that every subset has

    def mic_counts(self) -> Span:
        return self.settings.nodes

    def background(self, snr_db: float) -> RoomNoise:
        return RoomNoise(snr_db)


class Conversation(MeetingSampler):
    Settings = ConversationData
    settings: ConversationData

    def sample(self) -> Scene:
        settings = self.settings
        talking, clocks, noisy = self.rng.spawn(3)
        if not settings.synchronized:
            self.sounding += math.ceil((settings.start_spread + 2 * CLOCK_MARGIN) * SAMPLE_RATE)
        room, mics, talkers, layout = draw_gathering(self)
        recorders = [Recorder(mics)] if settings.synchronized else self._phones(clocks, mics)
        if not settings.synchronized:
            names = tuple(f"phone{mic:0{len(str(len(mics)))}}" for mic in range(1, len(mics) + 1))
            layout = replace(layout, synchronized=False, names=names)

        people = draw_turns(talking, settings, len(talkers), self.samples / SAMPLE_RATE)
        sources = [
            replace(talker, active=(turns + recorders[0].offset).tolist())
            for talker, turns in zip(talkers, people, strict=True)
        ]
        # The renderer measures the first source over the whole scene, silences and all.
        silence_db = -10 * math.log10(talk_seconds(people[0]) * SAMPLE_RATE / self.sounding)
        snr_db, point_snr_db = draw(noisy, settings.snr_db), draw(noisy, settings.point_snr_db)
        if noisy.random() < settings.point_noise:
            place = placement.anywhere(noisy, room.size, [0, room.size[2]], settings.wall_margin)[0]
            level = Level(silence_db - point_snr_db, "first source")
            sources.append(Source(self.noise(noisy), Trajectory(place), "noise", level))
        return self.scene(room, recorders, sources, layout, snr_db=snr_db - silence_db)

    def _phones(self, rng: np.random.Generator, mics: np.ndarray) -> list[Recorder]:
        """The scene's clock runs as the first one's does, and has a sample where that starts."""
        starts = CLOCK_MARGIN + self.settings.start_spread * rng.random(MAX_MICS)
        starts[0] = round(starts[0] * SAMPLE_RATE) / SAMPLE_RATE
        drifts = self.settings.drift_ppm * rng.uniform(-1, 1, MAX_MICS)
        clocks = zip(mics, starts.tolist(), (drifts - drifts[0]).tolist(), strict=False)
        return [Recorder(mic[None], start, drift) for mic, start, drift in clocks]


def draw_turns(
    rng: np.random.Generator, settings: ConversationData, count: int, seconds: float
) -> list[np.ndarray]:
    """Each person's turns. All speak once before any speaks again, and never three at a time."""
    shortest, longest = ends(settings.turn_seconds)
    unheard = rng.permutation(count).tolist()
    people: list[list[tuple[float, float]]] = [[] for _ in range(count)]
    last, end, alone = None, 0.0, 0.0  # who spoke last, until when, and how long of that alone
    while True:
        others = [person for person in range(count) if person != last] or [0]
        person = unheard.pop() if unheard else int(rng.choice(others))
        length = rng.uniform(shortest, longest)
        overlaps = rng.random() < settings.overlapping and last not in (None, person)
        overlap = min(alone, length) * rng.uniform(*OVERLAP_SHARE) if overlaps else 0.0
        start = end - overlap if overlaps else end + rng.uniform(*PAUSE_SECONDS)
        length = min(length, seconds - start - len(unheard) * (shortest + PAUSE_SECONDS[1]))
        if length < SHORTEST_LAST_TURN * shortest:
            return [joined(turns) for turns in people]
        people[person].append((start, start + length))
        last, end, alone = person, start + length, length - overlap

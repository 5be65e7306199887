"""Scenes in which several people talk at once, and all of them are to be found."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter

from ..acoustics import SAMPLE_RATE, Layout
from ..acoustics.layout import MAX_MICS
from ..processing.search import beyond, widened
from ..simulators import Level, Recorder, Scene, Source, Trajectory
from ..simulators.rooms import clear_of
from . import placement
from .gathering import GatheringData, draw_gathering
from .localize_samplers import SHADE_DB, LocalizeSampler
from .localize_settings import LocalizeData
from .settings import Idle
from .spans import Span, draw, span

TURN_SHARE = (0.2, 0.7)  # of the clip
FAN_POLE = (0.0, 0.99)  # from a hiss to a rumble


@dataclass
class CrowdData(GatheringData, LocalizeData):
    brief: float = 0.0  # the share of talkers who talk for only part of the clip
    fans: float = 0.0  # the share of scenes with a steady noise from one place
    fan_snr_db: Span = span(0.0, 15.0)  # so far below the first talker
    shaded: Span = 0.0  # the share of the direct paths that are 3 to 15 dB down
    unmeasured: float = 0.0  # the share of layouts with no room, and of those with no talker height
    speed_error: float = 0.0  # the layout's speed of sound is off by up to this fraction

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("brief", "fans", "shaded", "unmeasured", within=(0, 1))
        self.check("speed_error", within=(0, 0.1))
        self.check("fan_snr_db", within=(-40, 200))

    def idle_keys(self) -> dict[str, Idle]:
        why = Idle("data.fans is 0", ("data.fans",))
        return super().idle_keys() | ({} if self.fans else {"fan_snr_db": why})


class CrowdSampler(LocalizeSampler):
    Settings = CrowdData
    settings: CrowdData

    def sample(self) -> Scene:
        room, mics, talkers, layout = draw_gathering(self)
        turns, furniture, noises, measuring = self.rng.spawn(4)
        sources = [self._shaded(furniture, self._for_a_while(turns, one)) for one in talkers]
        if noises.random() < self.settings.fans:
            sources.append(self._fan(noises, room.size))
            mics = clear_of(mics, sources[-1].path.points, room.size)
        return self.scene(room, [Recorder(mics)], sources, self._told(measuring, layout, talkers))

    def _told(self, rng: np.random.Generator, layout: Layout, talkers: list[Source]) -> Layout:
        """With no room, the search box is widened until it holds everyone."""
        lacks_room, lacks_height = rng.random(2) < self.settings.unmeasured
        room = None if lacks_room else layout.room
        heights = None if lacks_height else layout.source_height
        speed = layout.speed_of_sound * (1 + self.settings.speed_error * rng.triangular(-1, 0, 1))
        layout = replace(layout, room=room, source_height=heights, speed_of_sound=speed)
        while any(beyond(layout, talker.path.points).max() > 0 for talker in talkers):
            layout = widened(layout)
        return layout

    def _shaded(self, rng: np.random.Generator, talker: Source) -> Source:
        is_shaded = rng.random(MAX_MICS) < draw(rng, self.settings.shaded)
        shade_db = (is_shaded * rng.uniform(*SHADE_DB, MAX_MICS))[: self.mic_count]
        return replace(talker, direct_gains=10 ** (-shade_db / 20)) if shade_db.any() else talker

    def _for_a_while(self, rng: np.random.Generator, talker: Source) -> Source:
        if rng.random() >= self.settings.brief:
            return talker
        seconds = self.samples / SAMPLE_RATE
        length = seconds * rng.uniform(*TURN_SHARE)
        start = rng.uniform(0, seconds - length)
        return replace(talker, active=[(start, start + length)])

    def _fan(self, rng: np.random.Generator, size: np.ndarray) -> Source:
        place = placement.anywhere(rng, size, [0, size[2]], self.settings.wall_margin)[0]
        level = Level(-draw(rng, self.settings.fan_snr_db), "first source")
        white = rng.standard_normal(self.lead_in + self.sounding)
        sound = lfilter([1], [1, -rng.uniform(*FAN_POLE)], white).astype(np.float32)
        return Source(sound, Trajectory(place), "noise", level)

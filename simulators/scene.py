"""A scene: all that happens in a room, and what a model is told about it.

Times are seconds on the scene's own clock, which reads 0 at the end of the lead-in. Positions are
metres from a corner of the room, and directions are degrees counter-clockwise from +x.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ..acoustics import SAMPLE_RATE, Layout, Zone
from ..acoustics.audio import check_rate
from ..acoustics.nodes import DOUBTS
from ..support.errors import require, unknown
from .clocks import Recorder
from .microphones import Microphones
from .rooms import check_points
from .shoebox import Shoebox
from .sources import Source

AZIMUTH_DECIMALS = 9  # so that rounding cannot move a source across a zone's border


@dataclass(frozen=True)
class RoomNoise:
    """Diffuse white noise in the room, so many dB below the first source as it is heard."""

    snr_db: float
    against_dry: bool = False  # below that source before it travels, taken to be of unit power
    diffuse: ClassVar[bool] = True


@dataclass(frozen=True)
class SensorNoise:
    """White noise added to the microphones' output, so many dB below all that they give."""

    snr_db: float
    diffuse: bool = False  # otherwise independent between microphones


@dataclass(eq=False)
class Scene:
    room: Shoebox
    recorders: Sequence[Recorder]  # their microphones, in this order, are the channels
    sources: Sequence[Source]
    layout: Layout  # all that a model is told, which need not be true
    samples: int  # that each recorder takes
    lead_in: int = 0  # the samples of each dry signal that sound before time 0
    sample_rate: int = SAMPLE_RATE
    microphones: Microphones = field(default_factory=Microphones)
    noise: RoomNoise | SensorNoise | None = None
    reference_mics: int = 1  # levels are measured at the first so many
    centre: np.ndarray | None = None  # where zones are seen from; unset: amid the microphones
    mismatch: str | None = None  # which of DOUBTS a model should have about the layout
    index: int = 0  # its place in its split
    tables: np.ndarray | None = None  # [mic]: the height of the table that it lies on, or 0

    def __post_init__(self) -> None:
        require(self.recorders and self.sources, "A scene needs a recorder and a source.")
        check_rate(self.sample_rate)
        paths = [source.path.points for source in self.sources]
        for waypoint in range(max(map(len, paths))):
            points = np.array([path[min(waypoint, len(path) - 1)] for path in paths])
            check_points(self.room.size, points, self.mics)
        told = len(self.layout.mics)
        require(
            told == len(self.mics),
            f"The layout has {told} microphones, but the recorders have {len(self.mics)}.",
        )
        if self.tables is not None:
            self.tables = np.asarray(self.tables, float)
            require(
                self.tables.shape == (told,)
                and (self.tables.clip(0, self.mics[:, 2]) == self.tables).all(),
                "'tables' needs a height for each microphone, from 0 up to its own.",
            )
        needed = self.lead_in + self.samples
        lengths = sorted({len(source.dry) for source in self.sources})
        require(
            len(lengths) == 1 and lengths[0] >= needed,
            f"A scene's dry signals need one length of at least {needed} samples, not {lengths}.",
        )
        require(
            self.sources[0].level.against != "first source",
            "The first source's level cannot be set against itself.",
        )
        if self.mismatch not in (None, *DOUBTS):
            raise unknown("mismatch", self.mismatch, DOUBTS)

    @cached_property
    def mics(self) -> np.ndarray:
        """[mic, 3]: where they really are."""
        return np.concatenate([recorder.mics for recorder in self.recorders])

    @cached_property
    def positions(self) -> np.ndarray:
        """[source, 3], halfway through the recording. A source's `path` gives any other moment."""
        halfway = self.samples / self.sample_rate / 2
        return np.array([source.path.position(halfway) for source in self.sources])

    @property
    def talker(self) -> np.ndarray:
        """[3]: the position of the first source."""
        return self.positions[0]

    @property
    def zones(self) -> tuple[Zone, ...]:
        return self.layout.zones

    @cached_property
    def azimuths(self) -> np.ndarray:
        """[source], from 0 to 360, of the `positions` seen from the centre."""
        centre = self.mics.mean(0) if self.centre is None else self.centre
        x, y, _ = (self.positions - centre).T
        return (np.degrees(np.arctan2(y, x)) % 360).round(AZIMUTH_DECIMALS) % 360

    @property
    def source_zones(self) -> np.ndarray:
        """[source]: each talker's zone. Noise and talkers in none get the number of zones."""
        is_talker = np.array([source.role == "talker" for source in self.sources])
        places = np.full(len(self.sources), len(self.zones))
        for place, zone in enumerate(self.zones):
            places[is_talker & zone.contains(self.azimuths)] = place
        return places

    @property
    def shape(self) -> tuple[Any, ...]:
        """Scenes of one shape render as one batch. The first two multiply to the audio's size."""
        noise = type(self.noise), self.noise and self.noise.diffuse
        resampled = any(one.needs_resampling(self.sample_rate) for one in self.recorders)
        timing = self.samples, self.lead_in, self.sample_rate, resampled
        told = self.layout.synchronized, self.layout.recorders, len(self.zones)
        return len(self.mics), len(self.sources[0].dry), timing, told, noise, self.reference_mics

"""Fencing scenes: a compact array, talkers in and outside its zones, and noise."""

import math
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from ..acoustics import Layout, Zone
from ..acoustics.zones import mirror_axis
from ..simulators import Level, Recorder, Scene, SensorNoise, Source, Trajectory
from .fence_settings import NEAREST_TALKER, CompactArrayData, FenceData
from .sampler import Sampler
from .settings import DataConfig
from .spans import Span, draw, draw_count, draw_logarithmic, ends

SOURCE_WALL_MARGIN, ARRAY_WALL_MARGIN = 0.15, 0.7  # metres
TALKER_DBFS = 20 * math.log10(0.05)  # of a talker whose `level_db` is 0
DIRECTIONS = np.arange(0.125, 360, 0.25)  # degrees; none is on the border of a usual zone
WIDEST_MARGIN = 0.4  # of a zone's width, so that a narrow one keeps room for a talker
GAP_SHARE = 0.5  # of random zones; the others touch the next one


class FenceSampler(Sampler):
    """The base of this task's samplers. A zone's target is the talkers who stand in it."""

    Settings: ClassVar[type[DataConfig]] = FenceData

    def mic_counts(self) -> Span:
        return self.settings.mic_counts

    def background(self, snr_db: float) -> SensorNoise:
        return SensorNoise(snr_db, self.settings.diffuse_noise)


class Cue(NamedTuple):
    """A source, before it has a sound and a distance."""

    azimuth: float
    level_db: float = 0.0
    role: str = "talker"


class Stage(NamedTuple):
    """Where everything is in the room."""

    size: np.ndarray
    centre: np.ndarray  # the array's, from which zones are seen
    mics: np.ndarray
    cues: list[Cue]
    places: np.ndarray  # [cue, 3]


class CompactArray(FenceSampler):
    """The order of the draws from each generator is part of the published protocols."""

    Settings = CompactArrayData
    settings: CompactArrayData

    def sample(self) -> Scene:
        # Separate generators, so that another array leaves the room and the talkers as they were.
        hardware, placing, walls, voices, moving = self.rng.spawn(5)
        settings = self.settings
        microphones = settings.draw_microphones(hardware, self.mic_count)
        array = settings.draw_array(hardware, self.mic_count)
        layout = Layout(array, zones=settings.fixed_zones or self._random_zones())
        size, centre, mics, cues, places = self._stage(
            hardware, placing, layout, self._cues(layout)
        )

        room = self.room(walls, size)
        facings, directivities = settings.draw_radiation(walls, len(cues))
        snr_db = draw(walls, settings.snr_db)
        paths = [
            settings.draw_path(
                moving,
                place,
                facing,
                size,
                self.sounding_seconds,
                partial(_in_own_zone, layout, centre, cue),
            )
            if cue.role == "talker"
            else Trajectory(place, facings=facing)
            for cue, place, facing in zip(cues, places, facings, strict=True)
        ]
        sources = [
            Source(
                dry,
                paths[number],
                cue.role,
                Level(TALKER_DBFS + cue.level_db, "full scale"),
                directivity=directivities[number],
            )
            for number, (cue, dry) in enumerate(zip(cues, self._sounds(voices, cues), strict=True))
        ]
        return self.scene(
            room, [Recorder(mics)], sources, layout, microphones, snr_db, centre=centre
        )

    def _stage(
        self,
        hardware: np.random.Generator,
        placing: np.random.Generator,
        layout: Layout,
        cues: list[Cue],
    ) -> Stage:
        size = self.settings.draw_size(placing)
        centre = self._array_centre(placing, size)
        places = self._source_positions(placing, size, centre, [cue.azimuth for cue in cues])
        slip = draw(hardware, self.settings.misplaced) * hardware.uniform(-1, 1, layout.mics.shape)
        return Stage(size, centre, (centre + layout.mics + slip).clip(0, size), cues, places)

    def _random_zones(self) -> tuple[Zone, ...]:
        """One after another round the circle, each leaving room for those that follow."""
        rng, count = self.rng, self.settings.zones
        narrowest = ends(self.settings.zone_width)[0]
        zones, start, free = [], float(rng.integers(360)), 360.0
        for number in range(1, count + 1):
            available = free - narrowest * (count - number)
            width = min(round(draw_logarithmic(rng, self.settings.zone_width)), available)
            gap = round((available - width) * rng.random()) * (rng.random() < GAP_SHARE)
            zones.append(Zone(f"zone{number}", start, start + width))
            start, free = start + width + gap, free - width - gap
        return tuple(zones)

    def _cues(self, layout: Layout) -> list[Cue]:
        """The talkers, and then any noise source."""
        rng, settings = self.rng, self.settings
        if settings.lone_azimuths:
            return [Cue(settings.lone_azimuths[self.index % len(settings.lone_azimuths)])]
        *inside, outside = _directions(layout, settings.margin)
        cues = [
            Cue(rng.choice(directions), draw(rng, settings.level_db))
            for directions in inside
            for _ in range(draw_count(rng, settings.talkers))
        ]
        quietest_db = min((cue.level_db for cue in cues), default=0.0)
        cues += [
            Cue(rng.choice(outside), quietest_db + draw(rng, settings.outside_db))
            for _ in range(draw_count(rng, settings.outside_talkers) if len(outside) else 0)
        ]
        if not cues:
            in_a_zone = ends(settings.talkers)[1] or not len(outside)
            cues = [Cue(rng.choice(inside[0] if in_a_zone else outside))]
        if rng.random() < settings.single_talk:
            cues = [cues[rng.integers(len(cues))]]
            quietest_db = cues[0].level_db
        if rng.random() < settings.point_noise and len(outside):
            azimuth = rng.choice(outside)
            cues.append(Cue(azimuth, quietest_db - draw(rng, settings.point_snr_db), "noise"))
        return cues

    def _array_centre(self, rng: np.random.Generator, size: np.ndarray) -> np.ndarray:
        middle = size[:2] / 2
        shift = self.settings.off_centre * rng.uniform(-1, 1, 2) * (middle - ARRAY_WALL_MARGIN)
        return np.append(middle + shift, draw(rng, self.settings.array_height))

    def _source_positions(
        self, rng: np.random.Generator, size: np.ndarray, centre: np.ndarray, azimuths: list[float]
    ) -> np.ndarray:
        """[source, 3]. One who would be beyond a wall comes nearer."""
        turns = np.radians(azimuths)
        heading = np.stack([np.cos(turns), np.sin(turns)], axis=1)
        to_walls = np.where(heading > 0, size[:2] - centre[:2], centre[:2]) - SOURCE_WALL_MARGIN
        furthest = (to_walls / np.maximum(np.abs(heading), 1e-9)).min(1)
        distances = np.minimum(draw(rng, self.settings.distance, len(turns)), furthest)
        heights = draw(rng, self.settings.talker_height, len(turns))
        return np.column_stack([centre[:2] + distances[:, None] * heading, heights])

    def _sounds(self, rng: np.random.Generator, cues: list[Cue]) -> list[np.ndarray]:
        speech = self.speech(rng, sum(cue.role == "talker" for cue in cues))
        return [*speech, *(self.noise(rng) for _ in cues[len(speech) :])]


def zone_numbers(layout: Layout, azimuths: np.ndarray | float) -> np.ndarray:
    """From 1; 0 outside them all."""
    inside = [zone.contains(np.asarray(azimuths) % 360) for zone in layout.zones]
    return np.tensordot(np.arange(1, len(inside) + 1), inside, 1)


def _in_own_zone(layout: Layout, centre: np.ndarray, cue: Cue, points: np.ndarray) -> np.ndarray:
    """points [..., 3] -> [...]. A zone's target has all of a talker's speech, or none."""
    offsets = (points - centre) @ [1, 1j, 0]
    same = zone_numbers(layout, np.angle(offsets, deg=True)) == zone_numbers(layout, cue.azimuth)
    return same & (abs(offsets) >= NEAREST_TALKER)


def _directions(layout: Layout, margin: float) -> list[np.ndarray]:
    """The azimuths that sources may have: in each zone, and then outside them all."""
    zones = layout.zones
    allowed = [one.contains(DIRECTIONS, -min(margin, WIDEST_MARGIN * one.width)) for one in zones]
    allowed.append(~np.any([zone.contains(DIRECTIONS, margin) for zone in zones], axis=0))
    # A line hears a direction and its mirror image alike, so the two must not be in conflict.
    if (axis := mirror_axis(layout.mics)) is not None:
        images = [zone.contains(2 * axis - DIRECTIONS, margin) for zone in zones]
        for place, mask in enumerate(allowed):
            others = [image for zone, image in enumerate(images) if zone != place]
            clear = mask & ~np.any(others, axis=0)
            is_outside = place == len(zones)
            if clear.any() or is_outside:  # a zone must keep somewhere for its talker
                allowed[place] = clear
    return [DIRECTIONS[mask] for mask in allowed]

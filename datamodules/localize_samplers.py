"""Localization scenes: one talker, and nodes scattered round a room.

Everything about a node is drawn for the most nodes there can be, and then cut. So a scene with
fewer nodes is the same scene with its last nodes left out, as in the paper's Table III.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from ..acoustics import SAMPLE_RATE, SPEED_OF_SOUND, Grid, Layout
from ..acoustics.layout import MAX_MICS, MIN_NODES
from ..acoustics.nodes import DOUBTS
from ..processing.search import beyond, widened
from ..simulators import Level, Microphones, Recorder, RoomNoise, Scene, Source, Trajectory
from ..simulators.rooms import clear_of
from ..simulators.sources import ALWAYS
from . import placement
from .corpus import SPLITS
from .localize_settings import LocalizeData, ScatteredNodesData
from .placement import Survey
from .sampler import Sampler
from .settings import DataConfig
from .sounds import clap, noise_clip
from .spans import Span, draw, draw_logarithmic, ends

SIDE_LOSS = 1 / 3  # of `facing_db`
SHADE_DB = (3.0, 15.0)
RECORDED_SOUND_SHARE = 0.7  # of the other sounds, if there is a folder of noise
BRIEF_SHARE = (0.15, 0.8)  # of the clip
UNTOLD_CLOCK_MS = (10**0.5, 100.0)
SHUFFLED_SHARE = (0.5, 2.0)  # of the nodes, so mostly all of them
SWAPPED_SHARE, MISTYPED_METRES = 0.5, (0.3, 2.0)
OUTVOTING_NODES = 7  # this many can tell a misplaced node, and answer without it
INVERTED_SHARE, DEAD_SHARE, HISSING_SHARE = 0.2, 0.05, 0.05  # of a faulty scene's channels
HISS_DB = (-60.0, 10.0)


class LocalizeSampler(Sampler):
    """The base of this task's samplers. The first source is the one to locate."""

    Settings: ClassVar[type[DataConfig]] = LocalizeData
    reference_mics = MIN_NODES  # those that every subset has

    def mic_counts(self) -> Span:
        return (self.split == "train" and self.settings.train_nodes) or self.settings.nodes

    def background(self, snr_db: float) -> RoomNoise:
        return RoomNoise(snr_db, against_dry=self.settings.snr_against == "source")


class ScatteredNodes(LocalizeSampler):
    """The order of the draws from each generator is part of the published protocols."""

    Settings = ScatteredNodesData
    settings: ScatteredNodesData

    def sample(self) -> Scene:
        # Separate generators, so that one setting leaves the rest of the scene as it was.
        placing, hardware, walls, voices, furniture, typing, moving, turning = self.rng.spawn(8)
        settings = self.settings
        # The sound starts early and ends late, so that every clock hears it throughout.
        margin = round(ends(settings.clock_ms)[1] * SAMPLE_RATE / 1000)
        margin += math.ceil(ends(settings.drift_ppm)[1] * 1e-6 * self.samples)
        self.sounding += 2 * margin

        grid = Grid(np.zeros(3), self._room_size(), settings.cells)
        size, talker = grid.high, self._talker_position(grid)
        survey = self._nodes(placing, grid).first(self.mic_count)
        survey = placement.rings(turning, survey, size, settings)
        places = np.array([talker, *self._noise_positions(placing, size)])
        mics = clear_of(survey.true, places, size)

        room = self.room(walls, size)
        facings, directivities = settings.draw_radiation(walls, len(places))
        snr_db, point_snr_db = draw(walls, settings.snr_db), draw(walls, settings.point_snr_db)
        path = settings.draw_path(moving, talker, facings[0], size, self.sounding_seconds)
        dry, active = self._talker_sound(voices)
        gains = self._direct_gains(furniture, talker, mics)
        sources = [
            Source(dry, path, active=active, directivity=directivities[0], direct_gains=gains)
        ]
        if len(places) > 1:
            level = Level(-point_snr_db, "first source")
            noise, spot = self.noise(voices), Trajectory(places[1], facings=facings[1])
            sources.append(Source(noise, spot, "noise", level, directivity=directivities[1]))

        mismatch = self._mismatch()
        recorders = self._recorders(hardware, mics, margin, mismatch)
        if mismatch == "order":
            survey = survey._replace(told=_shuffled(hardware, survey.told))
        elif mismatch is None and typing.random() < settings.misplaced:
            survey = survey._replace(told=_misplaced(typing, survey.told, size))
            mismatch = "order" if len(mics) < OUTVOTING_NODES else None
        layout = self._layout(survey, size, path.position(self.samples / SAMPLE_RATE / 2))
        microphones = self._microphones(len(mics))
        return self.scene(room, recorders, sources, layout, microphones, snr_db, mismatch=mismatch)

    @property
    def _listed_rooms(self) -> list[list[float]]:
        return self.settings.test_rooms if self.split == "test" else self.settings.train_rooms

    def _room_size(self) -> np.ndarray:
        if rooms := self._listed_rooms:
            return np.array(rooms[self.index % len(rooms)], float)
        return self.settings.draw_size(self.rng)

    def _talker_position(self, grid: Grid) -> np.ndarray:
        heights = self.settings.talker_height
        if not self.settings.in_cells:
            return placement.anywhere(self.rng, grid.high, heights, self.settings.wall_margin)[0]
        turn, room = divmod(self.index, len(self._listed_rooms) or 1)
        # Shuffled, so that the first few scenes are already spread over the room.
        shuffling = np.random.default_rng([self.seed, room, SPLITS.index(self.split)])
        order = shuffling.permutation(grid.cells**2)
        return placement.in_cells(self.rng, grid, order[[turn % len(order)]], heights)[0]

    def _nodes(self, rng: np.random.Generator, grid: Grid) -> Survey:
        if self.settings.in_cells:
            return placement.nodes_in_cells(rng, grid, self.settings.node_height)
        return placement.nodes_anywhere(rng, grid.high, self.settings)

    def _noise_positions(self, rng: np.random.Generator, size: np.ndarray) -> list[np.ndarray]:
        """One or none."""
        if self.rng.random() >= self.settings.point_noise:
            return []
        return [placement.anywhere(rng, size, [0, size[2]], self.settings.wall_margin)[0]]

    def _talker_sound(
        self, rng: np.random.Generator
    ) -> tuple[np.ndarray, Sequence[tuple[float, float]]]:
        """The dry signal, and when it is active."""
        kind = rng.random()
        if 1 - kind <= self.settings.claps:
            return np.pad(clap(rng, self.sounding), (self.lead_in, 0)), ALWAYS
        if kind < self.settings.other_sounds:
            folder = self.settings.noise if rng.random() < RECORDED_SOUND_SHARE else None
            return noise_clip(rng, folder, self.split, self.sounding, self.lead_in), ALWAYS
        (speech,) = self.speech(rng)
        if rng.random() < self.settings.brief:
            last_sample = int(self.sounding * rng.uniform(*BRIEF_SHARE))
            return speech, [(-math.inf, last_sample / SAMPLE_RATE)]
        return speech, ALWAYS

    def _direct_gains(
        self, rng: np.random.Generator, talker: np.ndarray, mics: np.ndarray
    ) -> np.ndarray | None:
        """[mic]: by a facing of their own, and by what shades each node from the talker."""
        settings = self.settings
        if not np.any(
            [ends(key) for key in (settings.facing_db, settings.shaded, settings.blocked)]
        ):
            return None
        facing, towards = rng.uniform(0, 2 * np.pi), mics - talker
        ahead = towards @ [np.cos(facing), np.sin(facing), 0] / np.linalg.norm(towards, axis=1)
        facing_db = draw(rng, settings.facing_db) * (ahead - SIDE_LOSS)
        is_shaded = rng.random(MAX_MICS) < draw(rng, settings.shaded)
        shade_db = is_shaded * rng.uniform(*SHADE_DB, MAX_MICS)
        is_open = rng.random(MAX_MICS) >= draw(rng, settings.blocked)
        node = np.arange(len(mics)) // settings.node_mics
        return 10 ** ((facing_db - shade_db[node]) / 20) * is_open[node]

    def _mismatch(self) -> str | None:
        if self.rng.random() >= self.settings.mismatched:
            return None
        doubt = DOUBTS[self.rng.integers(len(DOUBTS))]
        # A layout that admits to separate clocks cannot be wrong about them.
        return doubt if self.settings.synchronized else "order"

    def _recorders(
        self, rng: np.random.Generator, mics: np.ndarray, margin: int, mismatch: str | None
    ) -> list[Recorder]:
        """One for all nodes, or one each. Unless they drift, they start whole samples apart."""
        offsets_ms = draw(rng, self.settings.clock_ms) * rng.uniform(-1, 1, MAX_MICS)
        if mismatch == "clocks":
            offsets_ms = draw_logarithmic(rng, UNTOLD_CLOCK_MS) * rng.uniform(-1, 1, MAX_MICS)
        elif self.settings.synchronized:
            return [Recorder(mics)]
        starts, drifts = margin + offsets_ms * SAMPLE_RATE / 1000, np.zeros(MAX_MICS)
        if ends(self.settings.drift_ppm)[1]:
            (crystals,) = rng.spawn(1)
            drifts = draw(crystals, self.settings.drift_ppm) * crystals.uniform(-1, 1, MAX_MICS)
        else:
            starts = starts.round()
        nodes = mics.reshape(self.mic_count, -1, 3)
        clocks = zip(nodes, (starts / SAMPLE_RATE).tolist(), drifts.tolist(), strict=False)
        return [Recorder(*clock) for clock in clocks]

    def _layout(self, survey: Survey, size: np.ndarray, talker: np.ndarray) -> Layout:
        """It may lack the room or the talker's height, but its search box holds the talker."""
        has_room, has_height = self.rng.random(2) >= self.settings.unmeasured
        heights = placement.heights_in(size, self.settings.talker_height)
        speed_error = self.settings.speed_error * self.rng.triangular(-1, 0, 1)
        names = [f"array{1 + mic // self.settings.node_mics}" for mic in range(len(survey.told))]
        layout = Layout(
            mics=survey.told,
            room=size if has_room else None,
            position_error=survey.error,
            source_height=heights if has_height else None,
            synchronized=self.settings.synchronized,
            speed_of_sound=SPEED_OF_SOUND * (1 + speed_error),
            recorders=tuple(names) if self.settings.node_mics > 1 else (),
        )
        low, high = layout.search_box()
        if not low[2] <= talker[2] <= high[2]:
            layout = replace(layout, source_height=heights)
        while beyond(layout, talker) > 0:
            layout = widened(layout)
        return layout

    def _microphones(self, count: int) -> Microphones:
        rng = self.rng
        microphones = self.settings.draw_microphones(rng, count)
        if rng.random() >= self.settings.faulty:
            return microphones
        inverted, dead, hissing = (
            rng.random(MAX_MICS)[:count] < share
            for share in (INVERTED_SHARE, DEAD_SHARE, HISSING_SHARE)
        )
        broken = (dead | hissing) & (np.arange(count) >= MIN_NODES)
        return replace(
            microphones,
            gains=microphones.gains * np.where(inverted, -1, 1) * ~broken,
            hiss=broken * hissing * 10 ** (rng.uniform(*HISS_DB) / 20),
        )


def _shuffled(rng: np.random.Generator, told: np.ndarray) -> np.ndarray:
    """The positions, with some or all passed on to another node."""
    order = rng.permutation(len(told))
    moved = order[: max(MIN_NODES, int(len(told) * rng.uniform(*SHUFFLED_SHARE)))]
    told = told.copy()
    told[moved] = told[np.roll(moved, 1)]
    return told


def _misplaced(rng: np.random.Generator, told: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The positions with two swapped, or with one mistyped along x or y."""
    told, pair = told.copy(), rng.permutation(len(told))[:2]
    if rng.random() < SWAPPED_SHARE:
        told[pair] = told[pair[::-1]]
    else:
        axis = rng.integers(2)
        towards_middle = np.sign(size[axis] / 2 - told[pair[0], axis])
        told[pair[0], axis] += towards_middle * rng.uniform(*MISTYPED_METRES)
    return told.clip(0, size)

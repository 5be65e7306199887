"""Localization scenes: one talker, and nodes scattered round a room.

Everything about a node is drawn for the most nodes there can be, and then cut. So a scene with
fewer nodes is the same scene with its last nodes left out, as in the paper's Table III.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor

from ..acoustics import SAMPLE_RATE, SPEED_OF_SOUND, Grid, Layout
from ..acoustics.layout import MAX_MICS, MIN_NODES
from ..acoustics.nodes import DOUBTS, Nodes
from ..processing.search import beyond, widened
from ..simulators import Room, diffuse_noise
from ..support.devices import to_device
from .corpus import SPLITS
from .localize_settings import LocalizeData
from .microphones import Microphones, Recorder
from .scenes import Scene, Scenes, rms
from .settings import draw, draw_count, ends
from .sounds import noise_clip

NEAREST_NODE = 0.05
EDGE = 0.01  # keeps points off the walls
TABLE_HEIGHT, GROUP_REACH = 0.75, (0.02, 0.4)
SHADE_DB, MISTYPED_METRES = (3.0, 15.0), (0.3, 2.0)
OUTVOTING_NODES = 7  # this many can tell a misplaced node, and answer without it


@dataclass
class LocalizeScene(Scene):
    talker: np.ndarray
    cells: int
    starts: np.ndarray  # [node]: the sample at which each node's recording begins
    samples: int
    snr_against_source: bool
    point_snr_db: float
    mismatch: int

    @property
    def shape(self) -> tuple[Any, ...]:
        return (*super().shape, self.samples)


@dataclass
class LocalizeBatch:
    audio: Tensor
    nodes: Nodes
    talker: Tensor
    distances: Tensor
    mismatch: Tensor
    scenes: Sequence[Any]

    @classmethod
    def of(cls, audio: Tensor, scenes: Sequence[Any], distances: np.ndarray) -> "LocalizeBatch":
        device = audio.device
        return cls(
            audio,
            Nodes.from_layouts([scene.layout for scene in scenes], device),
            to_device([scene.talker for scene in scenes], device),
            to_device(distances, device),
            to_device([scene.mismatch for scene in scenes], device, torch.int64),
            scenes,
        )

    def first_nodes(self, count: int) -> "LocalizeBatch":
        scenes = [
            dataclasses.replace(scene, layout=scene.layout.subset(slice(count)))
            for scene in self.scenes
        ]
        nodes = Nodes.from_layouts([scene.layout for scene in scenes], self.audio.device)
        audio, distances = self.audio[:, :count], self.distances[:, :count]
        return dataclasses.replace(
            self, audio=audio, nodes=nodes, distances=distances, scenes=scenes
        )


def _heights(span: Any, size: np.ndarray) -> tuple[float, float]:
    low, high = np.clip(ends(span), EDGE, size[2] - EDGE).tolist()
    return low, high


def _anywhere(
    rng: np.random.Generator, config: LocalizeData, size: np.ndarray, heights: Any
) -> np.ndarray:
    low, high = _heights(heights, size)
    margin = max(config.wall_margin, EDGE)
    return rng.uniform([margin, margin, low], [*size[:2] - margin, high], (MAX_MICS, 3))


def _in_cells(
    rng: np.random.Generator, grid: Grid, cells: np.ndarray, heights: tuple[float, float]
) -> np.ndarray:
    plan = grid.centre(cells) + 0.999 * grid.cell_size * rng.uniform(-0.5, 0.5, (len(cells), 2))
    return np.column_stack([plan, rng.uniform(*heights, len(cells))])


def _mounted(rng: np.random.Generator, size: np.ndarray) -> np.ndarray:
    """[MAX_MICS, 3]: groups of one to four, each flat on a wall, the ceiling or a table."""
    centres = rng.uniform([0, 0, 0.5], size - [0, 0, 0.3], (MAX_MICS, 3))
    normals = rng.integers(3, size=MAX_MICS)  # the axis that is at right angles to the surface
    surfaces = np.array([[0, size[0]], [0, size[1]], [TABLE_HEIGHT, size[2]]])
    centres[np.arange(MAX_MICS), normals] = surfaces[normals, rng.integers(2, size=MAX_MICS)]
    sizes = rng.integers(1, rng.integers(1, 5), MAX_MICS, endpoint=True)
    group = np.repeat(np.arange(MAX_MICS), sizes)[:MAX_MICS]
    along_surface = np.arange(3) != normals[group, None]
    offsets = rng.uniform(*GROUP_REACH) * rng.uniform(-1, 1, (MAX_MICS, 3)) * along_surface
    return (centres[group] + offsets).clip(EDGE, size - EDGE)


def _misplaced(rng: np.random.Generator, told: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The positions with two swapped, or with one mistyped along x or y."""
    told, pair = told.copy(), rng.permutation(len(told))[:2]
    if rng.random() < 0.5:
        told[pair] = told[pair[::-1]]
    else:
        axis = rng.integers(2)
        towards_middle = np.sign(size[axis] / 2 - told[pair[0], axis])
        told[pair[0], axis] += towards_middle * rng.uniform(*MISTYPED_METRES)
    return told.clip(0, size)


def _with_direct_gains(rng: np.random.Generator, config: LocalizeData, room: Room) -> Room:
    """Scales the talker's direct sound by where they face, and by what shades each node."""
    if not ends(config.facing_db)[1] and not ends(config.shaded)[1]:
        return room
    facing, towards = rng.uniform(0, 2 * np.pi), room.mics - room.sources[0]
    ahead = towards @ [np.cos(facing), np.sin(facing), 0] / np.linalg.norm(towards, axis=1)
    decibels = draw(rng, config.facing_db) * (ahead - 1 / 3)
    shade = (rng.random(MAX_MICS) < draw(rng, config.shaded)) * rng.uniform(*SHADE_DB, MAX_MICS)
    gains = np.ones((len(room.sources), len(room.mics)))
    gains[0] = 10 ** ((decibels - shade[: len(room.mics)]) / 20)
    return dataclasses.replace(room, direct_gains=gains)


def _clap(rng: np.random.Generator, samples: int) -> np.ndarray:
    """One burst of noise, bright or dull, that dies away within 0.2 to 20 ms. Of unit power."""
    decay = SAMPLE_RATE * 2e-4 * 100 ** rng.random()
    since = np.arange(samples) - rng.integers(int(0.2 * samples), int(0.85 * samples))
    noise = lfilter([1], [1, -rng.uniform(-0.3, 0.9)], rng.standard_normal(samples))
    burst = noise * np.exp(-since.clip(0) / decay) * ((since >= 0) & (since < 20 * decay))
    return (burst / burst.std()).astype(np.float32)


def _place_nodes(
    rng: np.random.Generator, config: LocalizeData, grid: Grid
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """True positions, the positions that models are told, and how far off those may be."""
    size = grid.high
    if config.in_cells:
        heights, cells = (
            _heights(config.node_height, size),
            rng.permutation(grid.cells**2)[:MAX_MICS],
        )
        told = np.column_stack([grid.centre(cells), np.full(len(cells), np.mean(heights))])
        return (
            _in_cells(rng, grid, cells, heights),
            told,
            np.append(grid.cell_size, np.ptp(heights)) / 2,
        )
    true = _anywhere(rng, config, size, config.node_height)
    if rng.random() < config.clustered:
        kept = np.append(rng.uniform(0.15, 0.8, 2), rng.choice([0.0, 1.0]))
        true = true[0] + (true - true[0]) * kept
    (mounting,) = rng.spawn(1)
    if mounting.random() < config.mounted:
        true = _mounted(mounting, size)
    low, high = ends(config.position_error)
    error = np.full(
        3, (low + 0.003) * ((high + 0.003) / (low + 0.003)) ** rng.random() - 0.003
    ).clip(0)
    if low == high:
        return true, (true + error * rng.uniform(-1, 1, true.shape)).clip(0, size), error
    # People often know heights less well, and often state a looser bound than they need.
    error[2] = rng.choice([error[2], rng.uniform(error[2], max(error[2], 0.75))], p=[0.8, 0.2])
    used = min(1.0, rng.uniform(0, 3))
    return true, (true + used * error * rng.uniform(-1, 1, true.shape)).clip(0, size), error


class LocalizeScenes(Scenes):
    def describe(
        self, index: int, config: LocalizeData, rng: np.random.Generator, run: np.random.Generator
    ) -> LocalizeScene:
        placing, hardware, walls, voices, furniture, typing = rng.spawn(6)
        count = draw_count(run, (self.training and config.train_nodes) or config.nodes)
        grid, talker = self._room_and_talker(index, config, rng)
        size = grid.high
        true, told, error = _place_nodes(placing, config, grid)
        sources = np.array([talker, _anywhere(placing, config, size, [0, size[2]])[0]])
        noisy = rng.random() < config.point_noise
        sources, true, told = sources[: 1 + noisy], true[:count], told[:count]
        for source in sources:
            touching = np.linalg.norm(true - source, axis=1) < NEAREST_NODE
            true[touching, 2] = source[2] + NEAREST_NODE * (1 if source[2] < size[2] / 2 else -1)
        room, t60 = self.build_room(walls, config, size, sources, true)
        room = _with_direct_gains(furniture, config, room)

        synchronized = ends(config.clock_ms)[1] == 0
        offsets = draw(hardware, config.clock_ms) * hardware.uniform(-1, 1, MAX_MICS)
        mismatch = 1 + int(rng.integers(len(DOUBTS))) if rng.random() < config.mismatched else 0
        if mismatch == 1 + DOUBTS.index("clocks") and synchronized:
            offsets = 100 ** hardware.uniform(0.25, 1) * hardware.uniform(-1, 1, MAX_MICS)
        elif mismatch:
            mismatch = 1 + DOUBTS.index("order")
            moved = hardware.permutation(count)[
                : max(MIN_NODES, int(count * hardware.uniform(0.5, 2)))
            ]
            told[moved] = told[np.roll(moved, 1)]
        elif typing.random() < config.misplaced:
            told = _misplaced(typing, told, size)
            mismatch = 0 if count >= OUTVOTING_NODES else 1 + DOUBTS.index("order")
        # With clock offsets the sound starts early, so that every node hears it throughout.
        lead = round(ends(config.clock_ms)[1] * SAMPLE_RATE / 1000)
        lead_in = round(config.lead_in * SAMPLE_RATE)
        starts = (lead + offsets[:count] * SAMPLE_RATE / 1000).round().astype(int)
        samples = self.samples(config)

        has_room, has_height = rng.random(2) >= config.unmeasured
        heights = _heights(config.talker_height, size) if has_height else None
        speed = SPEED_OF_SOUND * (1 + config.speed_error * rng.triangular(-1, 0, 1))
        layout = Layout(told, size if has_room else None, error, heights, synchronized, speed)
        low, high = layout.search_box()
        if not low[2] <= talker[2] <= high[2]:
            heights = _heights(config.talker_height, size)
            layout = dataclasses.replace(layout, source_height=heights)
        while beyond(layout, talker) > 0:
            layout = widened(layout)
        return LocalizeScene(
            index=index,
            layout=layout,
            room=room,
            t60=t60,
            dry=self._sounds(voices, config, lead_in, samples + 2 * lead, noisy),
            lead_in=lead_in,
            microphones=_microphones(rng, config, count),
            snr_db=draw(walls, config.snr_db),
            talker=talker,
            cells=config.cells,
            starts=starts,
            samples=samples,
            snr_against_source=config.snr_against == "source",
            point_snr_db=draw(walls, config.point_snr_db),
            mismatch=mismatch,
        )

    def _room_and_talker(
        self, index: int, config: LocalizeData, rng: np.random.Generator
    ) -> tuple[Grid, np.ndarray]:
        rooms = config.test_rooms if self.split == "test" else config.train_rooms
        size = np.array(rooms[index % len(rooms)], float) if rooms else config.draw_room(rng)
        grid = Grid(np.zeros(3), size, config.cells)
        if not config.in_cells:
            return grid, _anywhere(rng, config, size, config.talker_height)[0]
        turn, room = divmod(index, len(rooms) or 1)
        # Shuffled, so that the first few scenes are already spread over the room.
        shuffling = np.random.default_rng([self.seed, room, SPLITS.index(self.split)])
        order = shuffling.permutation(grid.cells**2)
        cell = order[[turn % len(order)]]
        return grid, _in_cells(rng, grid, cell, _heights(config.talker_height, size))[0]

    def _sounds(
        self, rng: np.random.Generator, config: LocalizeData, lead_in: int, heard: int, noisy: bool
    ) -> np.ndarray:
        kind, samples = rng.random(), lead_in + heard
        if 1 - kind <= config.claps:
            sounds = [np.pad(_clap(rng, heard), (lead_in, 0))]
        elif kind < config.other_sounds:
            folder = config.noise if rng.random() < 0.7 else None
            sounds = [noise_clip(rng, folder, self.split, heard, lead_in)]
        else:
            sounds = [self.speech.clips(rng, self.split, 1, samples)[0]]
            if rng.random() < config.brief:
                end = lead_in + int(heard * rng.uniform(0.15, 0.8))
                sounds[0] *= ((end - np.arange(samples)) / 160).clip(0, 1)
        if noisy:
            sounds.append(noise_clip(rng, config.noise, self.split, heard, lead_in))
        return np.array(sounds)

    def render(self, scenes: Sequence[LocalizeScene], device: torch.device) -> LocalizeBatch:
        wet, samples = self.reverberate(scenes, device), scenes[0].samples
        recorder = Recorder([scene.microphones for scene in scenes], device)
        mics = np.array([scene.room.mics for scene in scenes])
        noise = diffuse_noise(to_device(mics, device), recorder.seeds, wet.shape[-1])
        # Measured at the nodes that every subset has.
        levels = rms(wet[:, :, :MIN_NODES].flatten(2))[..., None, None]
        settings = [
            (s.snr_against_source, s.snr_db, s.point_snr_db if len(s.dry) > 1 else np.inf)
            for s in scenes
        ]
        against_source, snr_db, point_db = to_device(settings, device)[..., None, None].unbind(1)
        level = levels[:, 0].where(against_source == 0, 1.0)
        audio = wet[:, 0].addcmul(noise, level * 10 ** (-snr_db / 20))
        if wet.shape[1] > 1:
            audio.addcmul_(wet[:, 1], levels[:, 0] / levels[:, 1] * 10 ** (-point_db / 20))
        starts = np.array([scene.starts for scene in scenes])
        if starts.any() or audio.shape[-1] != samples:
            places = to_device(starts, device, torch.int64)[..., None]
            audio = audio.gather(
                2, (places + torch.arange(samples, device=device)) % audio.shape[-1]
            )
        distances = np.linalg.norm(mics - [scene.talker[None] for scene in scenes], axis=-1)
        return LocalizeBatch.of(recorder.record(recorder.respond(audio)), scenes, distances)


def _microphones(rng: np.random.Generator, config: LocalizeData, count: int) -> Microphones:
    microphones = Microphones.draw(rng, config, count)
    if rng.random() < config.faulty:
        inverted, dead, hissing = rng.random((3, MAX_MICS))[:, :count] < [[0.2], [0.05], [0.05]]
        broken = (dead | hissing) & (np.arange(count) >= MIN_NODES)
        microphones.gains = microphones.gains * np.where(inverted, -1, 1) * ~broken
        microphones.hiss = broken * hissing * 10 ** rng.uniform(-3, 0.5)
    return microphones

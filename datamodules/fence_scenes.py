"""Fencing scenes: a compact array, talkers in and outside its zones, and noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..acoustics import SAMPLE_RATE, Layout, Zone
from ..acoustics.arrays import Array, FenceExample
from ..acoustics.zones import mirror_axis
from ..simulators import diffuse_noise, white_noise
from ..support.devices import to_device
from .fence_settings import FenceData
from .microphones import Microphones, Recorder
from .scenes import Scene, Scenes, rms
from .settings import draw, draw_count, ends
from .sounds import noise_clip

WALL_MARGIN = 0.15
TALKER_LEVEL = 0.05  # RMS at 0 dB
DIRECTIONS = np.arange(0.125, 360, 0.25)


@dataclass
class FenceScene(Scene):
    azimuths: np.ndarray  # [source], degrees
    classes: np.ndarray  # [source]: its zone, or the number of zones if it is outside them all
    levels_db: np.ndarray  # [source], at the reference microphone
    diffuse: bool

    @property
    def shape(self) -> tuple[Any, ...]:
        return (*super().shape, len(self.layout.zones), self.diffuse)


@dataclass
class FenceBatch(FenceExample):
    scenes: Sequence[FenceScene]


def _random_zones(config: FenceData, rng: np.random.Generator) -> tuple[Zone, ...]:
    low, high = ends(config.zone_width)
    zones, start, free = [], float(rng.integers(360)), 360.0
    for number in range(config.zones):
        spare = free - low * (config.zones - number)
        width = min(round(low * (high / low) ** rng.random()), low + spare)
        gap = round((spare + low - width) * rng.random()) * (rng.random() < 0.5)
        zones.append(Zone(f"zone{number + 1}", start, start + width))
        start, free = start + width + gap, free - width - gap
    return tuple(zones)


def classes_of(zones: Sequence[Zone], azimuths: np.ndarray) -> np.ndarray:
    inside = [zone.contains(azimuths) for zone in zones]
    return np.argmax([*inside, np.ones(len(azimuths), bool)], axis=0)


def _directions(layout: Layout, margin: float) -> list[np.ndarray]:
    """The azimuths that sources may have: in each zone, and then outside them all."""
    zones = layout.zones
    allowed = [zone.contains(DIRECTIONS, -min(margin, 0.4 * zone.width)) for zone in zones]
    allowed.append(~np.any([zone.contains(DIRECTIONS, margin) for zone in zones], axis=0))
    # A line hears a direction and its mirror image alike, so the two must not be in conflict.
    if (axis := mirror_axis(layout.mics)) is not None:
        images = [zone.contains(2 * axis - DIRECTIONS, margin) for zone in zones]
        for place, mask in enumerate(allowed):
            clear = ~np.any([image for z, image in enumerate(images) if z != place], axis=0)
            allowed[place] = mask & clear if (mask & clear).any() or place == len(zones) else mask
    return [DIRECTIONS[mask] for mask in allowed]


class FenceScenes(Scenes):
    def describe(
        self, index: int, config: FenceData, rng: np.random.Generator, run: np.random.Generator
    ) -> FenceScene:
        # Separate streams, so that another array leaves the room and the talkers as they were.
        hardware, placing, walls, voices = rng.spawn(4)
        count = draw_count(run, config.mic_counts)
        microphones = Microphones.draw(hardware, config, count)
        array = config.draw_array(hardware, count)
        zones = config.fixed_zones or _random_zones(config, rng)
        layout = Layout(array, zones=zones)
        azimuths, levels, noisy = self._sources(index, config, layout, rng)

        size = config.draw_room(placing)
        shift = config.off_centre * placing.uniform(-1, 1, 2) * (size[:2] / 2 - 0.7)
        centre = np.append(size[:2] / 2 + shift, draw(placing, config.array_height))
        heading = np.stack([np.cos(np.radians(azimuths)), np.sin(np.radians(azimuths))], axis=1)
        to_wall = np.where(heading > 0, size[:2] - centre[:2], centre[:2]) - WALL_MARGIN
        furthest = (to_wall / np.maximum(np.abs(heading), 1e-9)).min(1)
        distances = np.minimum(draw(placing, config.distance, len(azimuths)), furthest)
        heights = draw(placing, config.talker_height, len(azimuths))
        sources = np.column_stack([centre[:2] + distances[:, None] * heading, heights])
        slip = draw(hardware, config.misplaced) * hardware.uniform(-1, 1, array.shape)
        mics = (centre + array + slip).clip(0, size)
        room, t60 = self.build_room(walls, config, size, sources, mics)

        lead_in = round(config.lead_in * SAMPLE_RATE)
        samples = self.samples(config)
        dry = self.speech.clips(voices, self.split, len(sources) - noisy, lead_in + samples)
        if noisy:
            dry = np.vstack([dry, noise_clip(voices, config.noise, self.split, samples, lead_in)])
        return FenceScene(
            index, layout, room, t60, dry, microphones, draw(walls, config.snr_db), lead_in,
            azimuths, classes_of(zones, azimuths), levels, config.diffuse_noise,
        )  # fmt: skip

    def _sources(
        self, index: int, config: FenceData, layout: Layout, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, bool]:
        """Azimuths and levels, and whether the last source is noise."""
        if config.lone_azimuths:
            azimuth = config.lone_azimuths[index % len(config.lone_azimuths)]
            return np.array([azimuth]), np.zeros(1), False
        *inside, outside = _directions(layout, config.margin)
        sources = [
            (rng.choice(directions), draw(rng, config.level_db))
            for directions in inside
            for _ in range(draw_count(rng, config.talkers))
        ]
        # Levels outside are relative to the quietest wanted talker.
        wanted = min((level for _, level in sources), default=0.0)
        sources += [
            (rng.choice(outside), wanted + draw(rng, config.outside_db))
            for _ in range(draw_count(rng, config.outside_talkers) if len(outside) else 0)
        ]
        if not sources:
            spoken = ends(config.talkers)[1] or not len(outside)
            sources = [(rng.choice(inside[0] if spoken else outside), 0.0)]
        if rng.random() < config.single_talk:
            sources = [sources[rng.integers(len(sources))]]
            wanted = sources[0][1]
        noisy = rng.random() < config.point_noise and len(outside) > 0
        if noisy:
            sources.append((rng.choice(outside), wanted - draw(rng, config.point_snr_db)))
        azimuths, levels = np.array(sources).T
        return azimuths, levels, noisy

    def render(self, scenes: Sequence[FenceScene], device: torch.device) -> FenceBatch:
        samples = scenes[0].dry.shape[1] - scenes[0].lead_in
        recorder = Recorder([scene.microphones for scene in scenes], device)
        if scenes[0].diffuse:
            mics = to_device([scene.room.mics for scene in scenes], device)
            noise = diffuse_noise(mics, recorder.seeds, samples)
        else:
            noise = white_noise(recorder.seeds, samples)
        wet = self.reverberate(scenes, device)
        levels = np.zeros((len(scenes), len(scenes[0].layout.zones) + 1, wet.shape[1]))
        for row, scene in zip(levels, scenes, strict=True):
            row[scene.classes, range(len(scene.dry))] = TALKER_LEVEL * 10 ** (scene.levels_db / 20)
        gains = to_device(levels, device) / rms(wet[:, None, :, 0])
        parts = recorder.respond((gains @ wet.flatten(2)).unflatten(2, wet.shape[2:]))
        mixture = parts.sum(1)
        shares = to_device([[10 ** (-scene.snr_db / 20)] for scene in scenes], device)
        mixture.addcmul_(recorder.limit_band(noise), (rms(mixture[:, :1]) * shares)[..., None])
        array = Array.from_layouts([scene.layout for scene in scenes], device)
        return FenceBatch(recorder.record(mixture), array, parts, scenes)

"""The renderer: scenes in, tensors out. It reads no value back, so a GPU never waits for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..acoustics.arrays import Array
from ..acoustics.nodes import Nodes
from ..support.devices import to_device
from ..support.errors import require
from .clocks import sample_by_clocks
from .microphones import distort, limit_band, respond
from .noise import diffuse_noise, white_noise
from .propagation import ImageMethod, Propagation, propagate
from .scene import RoomNoise, Scene, SensorNoise


@dataclass
class SceneBatch:
    """Rendered scenes. All but the mixture and its parts is worked out when it is first read."""

    scenes: Sequence[Scene]
    mixture: Tensor  # [scene, mic, sample]
    # [scene, zone + 1, mic, sample]: each zone's talkers, then the rest of the room's sound.
    # They add up to the mixture, but for sensor noise, hiss and clipping.
    parts: Tensor
    _wet: Tensor  # [scene, source, mic, any length]: at the dry level, by the scene's clock
    _gains: Tensor  # [scene, source]

    @cached_property
    def images(self) -> Tensor:
        """[scene, source, mic, sample]: each source as it is in the mixture; then silence."""
        return _picked_up(self._wet * self._gains[..., None, None], self.scenes)

    @cached_property
    def nodes(self) -> Nodes:
        """What a localizer is told."""
        return Nodes.from_layouts([scene.layout for scene in self.scenes], self.mixture.device)

    @cached_property
    def array(self) -> Array:
        """What a fence is told."""
        return Array.from_layouts([scene.layout for scene in self.scenes], self.mixture.device)

    @cached_property
    def mics(self) -> Tensor:
        """[scene, mic, 3]: where they really are."""
        return to_device([scene.mics for scene in self.scenes], self.mixture.device)

    @cached_property
    def positions(self) -> Tensor:
        """[scene, source, 3]: where each source is halfway through; then NaN."""
        positions = _by_source([scene.positions for scene in self.scenes], np.nan)
        return to_device(positions, self.mixture.device)


def render(
    scenes: Sequence[Scene],
    device: torch.device | str = "cpu",
    propagation: Propagation | None = None,
) -> SceneBatch:
    """Renders scenes of one `shape` together, by default with the exact image method."""
    require(len({scene.shape for scene in scenes}) == 1, "Render scenes of one shape together.")
    device, first = torch.device(device), scenes[0]
    microphones = [scene.microphones for scene in scenes]
    wet = _by_scene(propagate(scenes, propagation or ImageMethod(), device), scenes)
    noise = _unit_noise(scenes, wet.shape[-1], device)
    heard = _rms(wet[:, :, : first.reference_mics].flatten(2))
    gains = _gains(scenes, heard)

    parts = _mixed_by_zone(wet, gains, scenes)
    if isinstance(first.noise, RoomNoise):
        parts[:, -1].addcmul_(noise, _room_noise_levels(scenes, heard[:, 0], gains[:, 0]))
    parts = _picked_up(parts, scenes)

    mixture = reduce(torch.add, parts.unbind(1))  # faster than `sum`, and copies no lone part
    if isinstance(first.noise, SensorNoise):
        noise = limit_band(noise, microphones, first.sample_rate)
        mixture = mixture.addcmul(noise, _sensor_noise_levels(scenes, mixture))
    return SceneBatch(scenes, distort(mixture, microphones), parts, wet, gains)


def _rms(audio: Tensor) -> Tensor:
    return audio.norm(dim=-1) / audio.shape[-1] ** 0.5 + 1e-12


def _by_source(rows: Sequence[Any], fill: float) -> np.ndarray:
    """Each scene's [source, ...] -> [scene, source, ...], filled up to the most sources."""
    table = np.full((len(rows), max(map(len, rows)), *np.shape(rows[0])[1:]), float(fill))
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)] = row
    return table


def _by_scene(wet: Tensor, scenes: Sequence[Scene]) -> Tensor:
    """[source, mic, sample] -> [scene, source, mic, sample]. Spare places get a gain of 0 later."""
    counts = np.array([[len(scene.sources)] for scene in scenes])
    if np.ptp(counts):
        first_row = counts.cumsum(0) - counts  # [scene, 1]
        source = np.minimum(np.arange(counts.max()), counts - 1)  # repeats the last
        wet = wet.index_select(0, to_device((first_row + source).ravel(), wet.device, torch.int64))
    return wet.unflatten(0, (len(scenes), -1))


def _gains(scenes: Sequence[Scene], heard: Tensor) -> Tensor:
    """[scene, source]: what brings each source from the level that it is heard at to its own."""
    rows = [[source.level for source in scene.sources] for scene in scenes]
    table = [
        [(10 ** (one.db / 20), one.against == "dry", one.against == "first source") for one in row]
        for row in rows
    ]
    ratio, against_dry, against_first = to_device(_by_source(table, 0), heard.device).unbind(-1)
    levels = ratio * heard.where(against_dry.bool(), 1.0)
    levels = levels * levels[:, :1].where(against_first.bool(), 1.0)
    return levels / heard


def _mixed_by_zone(wet: Tensor, gains: Tensor, scenes: Sequence[Scene]) -> Tensor:
    """[scene, source, mic, sample] -> [scene, zone + 1, mic, sample]"""
    if not scenes[0].zones:  # a plain sum spares the copy that a matrix product needs
        gains = gains[..., None, None]
        total = wet[:, 0] * gains[:, 0]
        for source in range(1, wet.shape[1]):
            total.addcmul_(wet[:, source], gains[:, source])
        return total[:, None]
    source_zones = _by_source([scene.source_zones for scene in scenes], np.nan)
    belongs = source_zones[:, None] == np.arange(len(scenes[0].zones) + 1)[:, None]
    weights = to_device(belongs, wet.device) * gains[:, None]  # [scene, zone + 1, source]
    return (weights @ wet.flatten(2)).unflatten(2, wet.shape[2:])


def _picked_up(sound: Tensor, scenes: Sequence[Scene]) -> Tensor:
    """[scene, part, mic, sample] through the recorders' clocks and the microphones' responses."""
    samples, sample_rate = scenes[0].samples, scenes[0].sample_rate
    taken = sample_by_clocks(sound, [scene.recorders for scene in scenes], samples, sample_rate)
    return respond(taken, [scene.microphones for scene in scenes], sample_rate)


def _unit_noise(scenes: Sequence[Scene], wet_samples: int, device: torch.device) -> Tensor:
    """[scene, mic, sample]. Noise in the room lasts as long as the sources' sound does."""
    first = scenes[0]
    if first.noise is None:
        return torch.empty(0, device=device)
    count = len(first.mics)
    seeds = to_device([scene.microphones.seeds[:count] for scene in scenes], device, torch.int64)
    if not first.noise.diffuse:
        return white_noise(seeds, first.samples)
    samples = wet_samples if isinstance(first.noise, RoomNoise) else first.samples
    mics = to_device([scene.mics for scene in scenes], device)
    return diffuse_noise(mics, seeds, samples, first.sample_rate)


def _room_noise_levels(scenes: Sequence[Scene], heard: Tensor, gain: Tensor) -> Tensor:
    """heard and gain [scene], of the first source -> [scene, 1, 1]"""
    noises = [scene.noise for scene in scenes if isinstance(scene.noise, RoomNoise)]
    table = [(10 ** (-noise.snr_db / 20), noise.against_dry) for noise in noises]
    ratio, against_dry = to_device(table, heard.device).unbind(-1)
    return (ratio * gain * heard.masked_fill(against_dry.bool(), 1.0))[:, None, None]


def _sensor_noise_levels(scenes: Sequence[Scene], mixture: Tensor) -> Tensor:
    """mixture [scene, mic, sample] -> [scene, 1, 1]"""
    ratios = [10 ** (-scene.noise.snr_db / 20) for scene in scenes if scene.noise]
    level = _rms(mixture[:, : scenes[0].reference_mics].flatten(1))
    return (to_device(ratios, mixture.device) * level)[:, None, None]

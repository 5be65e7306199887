"""How sound travels from a scene's sources to its microphones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..acoustics import SPEED_OF_SOUND
from ..support.devices import to_device
from .responses import EXACT_OVERSAMPLE, SimulatorConfig, convolve, simulate
from .rooms import Room, wall_reflection
from .scene import Scene
from .sources import Level, Source, Trajectory

# m/s. A response lasts until sound this slow has crossed the room: in a large, dry one the direct
# sound may arrive after T60 has passed.
SLOW_CROSSING = 250
MAX_TURN_DEGREES = 10  # between two responses of a source that turns
STOPS_AT_ONCE = 32  # bounds the memory that a long walk takes


class Propagation(Protocol):
    def responses(self, scenes: Sequence[Scene], device: torch.device) -> Tensor:
        """[source, mic, tap]: scene by scene, from the first waypoint of each source."""


@dataclass(frozen=True)
class ImageMethod:
    """Simulated responses, from any of the backends."""

    config: SimulatorConfig = field(default_factory=SimulatorConfig)
    shortcuts: bool = False  # those that the config allows for training

    def responses(self, scenes: Sequence[Scene], device: torch.device) -> Tensor:
        return simulate(
            [self.room(scene) for scene in scenes],
            device,
            scenes[0].sample_rate,
            self.config.backend,
            self.config.high_pass,
            self.config.train_oversample if self.shortcuts else EXACT_OVERSAMPLE,
        )

    def room(self, scene: Scene) -> Room:
        size, t60, sources = scene.room.size, scene.room.t60, scene.sources
        reflection = wall_reflection(size, t60, self.config.absorption) ** scene.room.wall_losses
        seconds = t60 * (self.config.train_length if self.shortcuts else 1)
        seconds = max(seconds, float(np.linalg.norm(size)) / SLOW_CROSSING)
        points = np.array([source.path.points[0] for source in sources])
        aim = np.array([_aim(source) for source in sources])
        return Room(size, points, scene.mics, reflection, seconds, aim, _direct_gains(scene))


def _aim(source: Source) -> np.ndarray:
    turn = math.radians(source.path.facings[0])
    return source.directivity * np.array([math.cos(turn), math.sin(turn), 0])


def _direct_gains(scene: Scene) -> np.ndarray | None:
    given = [source.direct_gains for source in scene.sources]
    if all(gains is None for gains in given):
        return None
    return np.array([np.ones(len(scene.mics)) if gains is None else gains for gains in given])


def propagate(scenes: Sequence[Scene], propagation: Propagation, device: torch.device) -> Tensor:
    """[source, mic, sample]: scene by scene, each source's sound from time 0, at its dry level."""
    lead_in, sample_rate = scenes[0].lead_in, scenes[0].sample_rate
    sources = [(scene, source) for scene in scenes for source in scene.sources]
    emitted = to_device([source.emitted(lead_in, sample_rate) for _, source in sources], device)
    wet = convolve(emitted, propagation.responses(scenes, device), lead_in)
    for row, (scene, source) in enumerate(sources):
        if source.path.moves:
            wet[row] = _along_path(emitted[row], source, scene, propagation)[:, lead_in:]
    return wet


def _along_path(signal: Tensor, source: Source, scene: Scene, propagation: Propagation) -> Tensor:
    """signal [sample] -> [mic, sample]. It is cross-faded from each stop on the path to the next.

    The fade comes before the response, so echoes ring on from where their sound was made.
    """
    seconds = (np.arange(len(signal)) - scene.lead_in) / scene.sample_rate
    stops = _stops(source.path, seconds[0], seconds[-1], scene.sample_rate)
    wet = signal.new_zeros(len(scene.mics), len(signal))
    for first in range(0, len(stops), STOPS_AT_ONCE):
        standing = [_standing(source, moment) for moment in stops[first : first + STOPS_AT_ONCE]]
        responses = propagation.responses([replace(scene, sources=standing)], signal.device)
        for stop, response in enumerate(responses, first):
            neighbours = stops[max(stop - 1, 0) : stop + 2]
            start = int(seconds.searchsorted(neighbours[0], "left"))
            end = int(seconds.searchsorted(neighbours[-1], "right"))
            fade = np.interp(seconds[start:end], neighbours, neighbours == stops[stop])
            piece = signal[start:end] * to_device(fade, signal.device)
            with_tail = pad(piece, (0, min(response.shape[-1], len(signal) - end)))
            wet[:, start : start + len(with_tail)] += convolve(with_tail[None], response[None])[0]
    return wet


def _stops(path: Trajectory, first: float, last: float, sample_rate: float) -> np.ndarray:
    """The moments at which to take a response: both ends, the waypoints, and enough between."""
    # Responses that are at most a sample apart cancel each other at no frequency below Nyquist.
    max_step = SPEED_OF_SOUND / sample_rate
    corners = np.unique(np.clip([first, *path.times, last], first, last))
    metres = np.linalg.norm(np.diff(path.position(corners), axis=0), axis=1)
    degrees = np.abs(np.diff(path.facing(corners)))
    steps = np.ceil(np.maximum(metres / max_step, degrees / MAX_TURN_DEGREES)).clip(min=1)
    corner_stops = np.append(0, steps.cumsum())
    return np.interp(np.arange(corner_stops[-1] + 1), corner_stops, corners)


def _standing(source: Source, moment: float) -> Source:
    """As it is at that moment. Its level may refer to a source that is no longer beside it."""
    path = Trajectory(source.path.position(moment), facings=source.path.facing(moment))
    return replace(source, path=path, level=Level())

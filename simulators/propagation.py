"""How sound travels from a scene's sources to its microphones."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ..support.devices import to_device
from .furnished import FurnishedRoom
from .motion import along_path
from .responses import EXACT_OVERSAMPLE, Emitter, SimulatorConfig, convolve, equip, simulate
from .rooms import Room
from .scene import Scene
from .sources import Source, Trajectory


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

    def room(self, scene: Scene) -> Room | FurnishedRoom:
        seconds = scene.room.longest_t60 * (self.config.train_length if self.shortcuts else 1)
        seconds = max(seconds, scene.room.crossing_seconds)
        emitters = [
            Emitter(one.path.points[0], one.path.facings[0], one.directivity, one.direct_gains)
            for one in scene.sources
        ]
        absorption = self.config.absorption
        return equip(scene.room, emitters, scene.mics, seconds, absorption, scene.tables)


def propagate(scenes: Sequence[Scene], propagation: Propagation, device: torch.device) -> Tensor:
    """[source, mic, sample]: scene by scene, each source's sound from time 0, at its dry level."""
    lead_in, sample_rate = scenes[0].lead_in, scenes[0].sample_rate
    sources = [(scene, source) for scene in scenes for source in scene.sources]
    emitted = to_device([source.emitted(lead_in, sample_rate) for _, source in sources], device)
    still = [row for row, (_, source) in enumerate(sources) if not source.path.moves]
    if len(still) == len(sources):
        return convolve(emitted, propagation.responses(scenes, device), lead_in)

    wet = emitted.new_empty(len(sources), len(scenes[0].mics), emitted.shape[1] - lead_in)
    if still:
        alone = [_with_sources(scene, [source]) for scene, source in (sources[r] for r in still)]
        rows = to_device(still, device, torch.int64)
        wet[rows] = convolve(emitted[rows], propagation.responses(alone, device), lead_in)
    for row, (scene, source) in enumerate(sources):
        if source.path.moves:
            responses_at = partial(_responses_at, source, scene, propagation, device)
            wet[row] = along_path(emitted[row], source.path, scene, responses_at)[:, lead_in:]
    return wet


def _responses_at(
    source: Source,
    scene: Scene,
    propagation: Propagation,
    device: torch.device,
    points: np.ndarray,
    facings: np.ndarray,
) -> Tensor:
    """[point, mic, tap]: as if the source stood at each."""
    poses = zip(points, facings, strict=True)
    standing = [replace(source, path=Trajectory(at, facings=to)) for at, to in poses]
    return propagation.responses([_with_sources(scene, standing)], device)


def _with_sources(scene: Scene, sources: Sequence[Source]) -> Scene:
    """Without a new scene's checks, since a level may refer to a source that is left out."""
    changed = copy(scene)
    changed.sources = sources
    for worked_out in ("positions", "azimuths"):
        vars(changed).pop(worked_out, None)
    return changed

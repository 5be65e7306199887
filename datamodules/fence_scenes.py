"""The fencing task's data: its samplers, its targets and its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ..acoustics.arrays import FenceExample
from ..simulators import Scene, SceneBatch
from ..support.errors import require
from .fence_samplers import CompactArray
from .sampler import Sampler
from .scenes import Scenes, TaskFiles
from .settings import DEFAULT_SAMPLER


@dataclass
class FenceBatch(FenceExample):
    scenes: Sequence[Scene]


class FenceScenes(Scenes):
    samplers: ClassVar[dict[str, type[Sampler]]] = {DEFAULT_SAMPLER: CompactArray}

    def check(self, scene: Scene) -> None:
        require(scene.zones, "A fence needs a layout with at least one zone.")

    def with_targets(self, batch: SceneBatch) -> FenceBatch:
        return FenceBatch(batch.mixture, batch.array, batch.parts, batch.scenes)

    def files(self, batch: FenceBatch) -> TaskFiles:
        scene = batch.scenes[0]
        names = [zone.name for zone in scene.zones]
        truth = {
            "azimuths": scene.azimuths.tolist(),
            "zones": [[*names, None][place] for place in scene.source_zones],
        }
        targets = zip(names, batch.targets[0], strict=True)
        return TaskFiles(truth, {f"zones/{name}.wav": signal for name, signal in targets}, {})

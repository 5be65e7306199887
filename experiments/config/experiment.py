"""A checked config, and the parts that it builds."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from ...datamodules.module import SceneDataModule
from .tasks import TASKS, Task


@dataclass
class Config:
    task: str = "localize"
    seed: int = 0
    init: str | None = None  # a MODEL whose weights training starts from
    test: bool = True  # whether training ends by scoring the test scenes
    checkpoint_seconds: float = 60.0
    data: Any = None
    simulator: Any = None
    model: Any = field(default_factory=dict)  # its name, and its network's options
    optim: Any = None
    trainer: Any = field(default_factory=dict)
    wandb: Any = None

    @property
    def parts(self) -> Task:
        return TASKS[self.task]

    @property
    def options(self) -> dict[str, Any]:
        return {key: value for key, value in self.model.items() if key != "name"}

    def datamodule(self, training: bool = True, seen: Collection[str] = ()) -> SceneDataModule:
        return self.parts.DataModule(self.data, self.simulator, self.seed, training, seen)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

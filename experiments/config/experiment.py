"""A checked config, and the parts that it builds."""

import dataclasses
import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import torch

from ...datamodules.module import SceneDataModule
from ...inference.model_files import Model, load_model
from ...lightning_modules.modules import SEEN, TaskModule, seeded
from ...support.errors import require
from ..training.held_out import seen_by
from .tasks import TASKS, Task

log = logging.getLogger(__name__)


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

    def __post_init__(self) -> None:
        # Noted before the defaults are filled in: `init` keeps its own values of the others.
        self.stated_options = set(self.model) if isinstance(self.model, dict) else set()
        self.recipe_warning = ""

    @property
    def parts(self) -> Task:
        return TASKS[self.task]

    @property
    def options(self) -> dict[str, Any]:
        return {key: value for key, value in self.model.items() if key != "name"}

    def datamodule(
        self, training: bool = True, seen: Collection[str] | None = None
    ) -> SceneDataModule:
        if seen is None and training and self.init:
            seen = seen_by(load_model(self.init, self.task), self.data)
        return self.parts.DataModule(self.data, self.simulator, self.seed, training, seen or ())

    def module(self, fresh: bool = False) -> TaskModule:
        """With the weights of `init`, unless they are to be `fresh`, or else those of `seed`."""
        if self.recipe_warning:
            log.warning("%s", self.recipe_warning)
        optim = dataclasses.asdict(self.optim)
        with seeded(self.seed, torch.device("cpu")):
            start = self._init_model() if self.init and not fresh else None
            network = start.network.train() if start else self.model["name"]
            module = self.parts.Module(network, self.options, optim.pop("name"), **optim)
        module.budget["fine_tuned"] = self.init is not None
        if start:
            module.budget[SEEN] = sorted(seen_by(start, self.data))
        return module

    def _init_model(self) -> Model:
        assert self.init
        found = load_model(self.init, self.task).name
        require(found == self.model["name"], f"{self.init} is a {found}; set model.name to that.")
        chosen = self.stated_options | self.data.network_sizes().keys()
        changes = {key: value for key, value in self.options.items() if key in chosen}
        return load_model(self.init, self.task, changes)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

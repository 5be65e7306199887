"""The base of every figure, and the table of those that each task reports."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from ..support.errors import require, unknown
from ..support.plugins import register

Z_95 = 1.96
MAX_PIECES = 1000  # of a state; a tensor for each of a million scenes would take gigabytes
# What results and their tables call other things than figures.
RESERVED = {
    "scene", "scenes", "row", "room", "rooms", "model", "nodes", "zone", "split", "about", "told",
    "width", "depth", "across", "along", "radius_m", "azimuth", "gain_db", "double_talk",
    "listed_room", "talker", "talkers", "found",
}  # fmt: skip


class SceneMetric(Metric):
    """A figure with a value for each row: a scene, or one zone of a scene.

    A subclass's `update` names the inputs that it needs, and passes its values to `record`.
    NaN marks a row that does not have the figure.
    """

    full_state_update = False
    column: ClassVar[str | None] = None  # its name in scenes.csv, if that is not the figure's
    values: list[Tensor]

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("values", [], dist_reduce_fx="cat")

    def record(self, values: Any) -> None:
        self.values.append(torch.as_tensor(values).detach().flatten().to(self.device, self.dtype))
        if len(self.values) > MAX_PIECES:
            self.values = [torch.cat(self.values)]

    def recorded(self) -> np.ndarray:
        """[row]. Inside `sync_context`, those of all ranks."""
        if not len(self.values):
            return np.zeros(0)
        return dim_zero_cat(self.values).cpu().double().numpy()

    def compute(self) -> Tensor:
        return torch.tensor(self.figure(self.recorded()), dtype=self.dtype, device=self.device)

    def figure(self, values: np.ndarray) -> float:
        known = values[~np.isnan(values)]
        return float(self.summarize(known)) if len(known) else math.nan

    def summarize(self, values: np.ndarray) -> float:
        return values.mean()

    def interval(self, values: np.ndarray, scenes: np.ndarray) -> float:
        """Half the figure's 95 % interval. One that is not a mean has to bring its own."""
        is_mean = type(self).summarize is SceneMetric.summarize
        return interval_of_mean(values, scenes) if is_mean else math.nan


def interval_of_mean(values: np.ndarray, scenes: np.ndarray) -> float:
    """Rows of one scene are not independent, so their residuals are summed first."""
    known = ~np.isnan(values)
    names, scene = np.unique(scenes[known], return_inverse=True)
    count = len(names)
    if count < 2 or np.isinf(values).any():
        return math.nan
    residuals = np.bincount(scene, values[known] - values[known].mean())
    spread = np.sqrt((residuals**2).sum() * count / (count - 1))
    return float(Z_95 * spread / known.sum())


METRICS: dict[str, dict[str, type[SceneMetric]]] = {"localize": {}, "fence": {}, "meeting": {}}
Kind = TypeVar("Kind", bound=type[SceneMetric])


def register_metric(name: str, task: str) -> Callable[[Kind], Kind]:
    """Adds a figure to all that the task scores. The class is built with no arguments."""
    if task not in METRICS:
        raise unknown("task", task, METRICS)

    def decorate(kind: Kind) -> Kind:
        require(
            isinstance(kind, type) and issubclass(kind, SceneMetric),
            f"The metric '{name}' must be a subclass of SceneMetric, to have a value per scene.",
        )
        taken = RESERVED | {other.column for other in METRICS[task].values()}
        require(name not in taken, f"The metric name '{name}' is taken, by a column of results.")
        register(METRICS[task], "metric", name, kind)
        return kind

    return decorate

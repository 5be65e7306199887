"""The base of both tasks' metrics: a table with a place for every scene."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric


class SceneMetric(Metric):
    """Ranks fill different places and the tables are summed, so any number of them give one result.

    NaN marks a figure that a scene does not have.
    """

    COLUMNS: ClassVar[tuple[str, ...]]
    full_state_update = False
    table: Tensor
    filled: Tensor

    def __init__(self, scenes: int, rows_per_scene: int = 1) -> None:
        super().__init__()
        shape = (scenes, rows_per_scene)
        self.add_state("table", torch.zeros(*shape, len(self.COLUMNS)), dist_reduce_fx="sum")
        self.add_state("filled", torch.zeros(shape), dist_reduce_fx="sum")
        self.rows: list[dict[str, Any]] = []

    def record(self, scene: int, row: int, values: dict[str, float]) -> None:
        numbers = [float(values.get(column, np.nan)) for column in self.COLUMNS]
        self.table[scene, row] = torch.tensor(numbers)
        self.filled[scene, row] += 1

    def finish(self) -> None:
        """Waits for figures that are still being worked out. Call it before `compute`."""

    def compute(self) -> dict[str, Any]:
        """The summary. It also leaves the rows of all ranks in `rows`."""
        if (self.filled > 1).any():
            raise RuntimeError("A scene was scored twice.")
        places = self.filled.nonzero()[:, 0].tolist()
        values = self.table[self.filled > 0].cpu().double().numpy()
        self.rows = [
            {"scene": scene, **dict(zip(self.COLUMNS, row.round(5).tolist(), strict=True))}
            for scene, row in zip(places, values, strict=True)
        ]
        columns = {"scene": np.array(places), **dict(zip(self.COLUMNS, values.T, strict=True))}
        return {"scenes": len(set(places)), **self.summarize(columns)}

    def summarize(self, columns: dict[str, np.ndarray]) -> dict[str, Any]:
        raise NotImplementedError


def mean_with_interval(name: str, values: np.ndarray, scenes: np.ndarray) -> dict[str, float]:
    """The mean of the values that exist, and half its 95 % interval.

    Rows of one scene are not independent, so their residuals are summed first.
    """
    known = ~np.isnan(values)
    if not known.any():
        return {name: np.nan, f"{name}_ci": np.nan}
    mean = values[known].mean()
    _, scene = np.unique(scenes[known], return_inverse=True)
    residuals = np.bincount(scene, values[known] - mean)
    count = len(residuals)
    spread = np.sqrt((residuals**2).sum() * count / (count - 1)) if count > 1 else np.nan
    return {name: float(mean), f"{name}_ci": float(1.96 * spread / known.sum())}

"""How far a localizer's answers are from the talker.

`preds` and `target` are positions in metres, [scene, 2]. `low` and `high` are the corners of each
scene's floor plan, which is divided into `cells` × `cells`.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..acoustics import Grid
from .metrics import Z_95, SceneMetric, register_metric
from .scoreboard import Columns, Scoreboard

NEAR = 0.3
MAX_ROOMS = 20  # more than these mean nothing one by one


def error_m(preds: Tensor, target: Tensor) -> Tensor:
    """An answer that is not a number is as wrong as can be; it must not drop out of the mean."""
    return (preds[..., :2] - target[..., :2]).norm(dim=-1).nan_to_num(math.inf, math.inf)


def _on_grid(preds: Tensor, target: Tensor, low: Tensor, high: Tensor, cells: int) -> Any:
    """The grid, the answers' cells, and the talkers' positions."""
    found, talker, lows, highs = (x.double().numpy(force=True) for x in (preds, target, low, high))
    grid = Grid(lows, highs, cells)
    return grid, grid.index(np.nan_to_num(found)), talker[..., :2]


@register_metric("mae_m", "localize")
class MAE(SceneMetric):
    """The mean distance on the floor plan."""

    higher_is_better = False
    column = "error_m"

    def update(self, preds: Tensor, target: Tensor) -> None:
        self.record(error_m(preds, target))


@register_metric("accuracy", "localize")
class CellAccuracy(SceneMetric):
    """The E2ESL paper's ACC: the share of answers in the talker's own cell."""

    higher_is_better = True
    column = "in_cell"

    def update(self, preds: Tensor, target: Tensor, low: Tensor, high: Tensor, cells: int) -> None:
        grid, cell, talker = _on_grid(preds, target, low, high, cells)
        self.record(cell == grid.index(talker))


@register_metric("median_m", "localize")
class MedianError(MAE):
    def summarize(self, values: np.ndarray) -> float:
        return float(np.median(values))

    def interval(self, values: np.ndarray, scenes: np.ndarray) -> float:
        """The share of a sample that lies below the true median has a deviation of 1 / (2 √n)."""
        reach = Z_95 / (2 * math.sqrt(len(values)))
        if reach > 0.5:
            return math.nan
        low, high = np.quantile(values, [0.5 - reach, 0.5 + reach], method="nearest").tolist()
        return (high - low) / 2


@register_metric("within_30cm", "localize")
class Within30cm(SceneMetric):
    higher_is_better = True

    def update(self, preds: Tensor, target: Tensor) -> None:
        self.record(error_m(preds, target) <= NEAR)


@register_metric("snapped_mae_m", "localize")
class SnappedMAE(SceneMetric):
    """The MAE after each answer is moved to the centre of its cell, as in the paper."""

    higher_is_better = False
    column = "snapped_m"

    def update(self, preds: Tensor, target: Tensor, low: Tensor, high: Tensor, cells: int) -> None:
        grid, cell, talker = _on_grid(preds, target, low, high, cells)
        self.record(np.linalg.norm(grid.centre(cell) - talker, axis=-1))


@register_metric("inside_radius", "localize")
class InsideRadius(SceneMetric):
    """The share of talkers within the `radius` that was stated. NaN if none ever was."""

    higher_is_better = True

    def update(self, preds: Tensor, target: Tensor, radius: Tensor) -> None:
        inside = (error_m(preds, target) <= radius).float()
        self.record(inside.where(~radius.isnan(), torch.nan))

    def figure(self, values: np.ndarray) -> float:
        """A model that states radii has missed wherever it states none."""
        return super().figure(values if np.isnan(values).all() else np.nan_to_num(values))


class LocalizationScoreboard(Scoreboard):
    """A row for each scene, and figures for each listed room."""

    task = "localize"
    FACTS = ("scene", "width", "depth", "across", "along", "nodes", "radius_m", "listed_room")

    def read(self, batch: Any, output: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        # In double precision and on the CPU, so that a cell's border is the scene's own.
        boxes = np.array([scene.layout.search_box() for scene in batch.scenes])
        low, high = torch.from_numpy(boxes[..., :2]).unbind(1)
        talker = torch.from_numpy(np.array([scene.talker[:2] for scene in batch.scenes]))
        position, radius = output.position.cpu().double(), output.radius.cpu().double()
        inputs = {
            "preds": position,
            "target": talker,
            "radius": radius,
            "low": low,
            "high": high,
            "cells": batch.cells,
        }
        width, depth = (high - low).T
        across, along = ((talker - low) / (high - low)).T
        facts = {
            "scene": [scene.index for scene in batch.scenes],
            "width": width,
            "depth": depth,
            "across": across,
            "along": along,
            "nodes": [batch.audio.shape[1]] * len(talker),
            "radius_m": radius,
            "listed_room": batch.listed_rooms,
        }
        return inputs, facts

    def details(self, columns: Columns) -> dict[str, Any]:
        columns = {name: all_[columns["listed_room"] > 0] for name, all_ in columns.items()}
        sizes = np.stack([columns["width"], columns["depth"]], axis=1).round(2)
        rooms, room_of = np.unique(sizes, axis=0, return_inverse=True)
        if len(rooms) > min(MAX_ROOMS, max(5, len(sizes) // 2)):
            return {"rooms": {}}
        by_room = {
            f"{width:g}x{depth:g}": {name: all_[room_of == room] for name, all_ in columns.items()}
            for room, (width, depth) in enumerate(rooms)
        }
        return {"rooms": {name: self.figures(own) for name, own in by_room.items()}}

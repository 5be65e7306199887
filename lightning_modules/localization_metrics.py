"""How far a localizer's answers are from the talker.

`preds` and `target` are positions in metres, [scene, 2]. `low` and `high` are the corners of each
scene's floor plan, which is divided into `cells` × `cells`. `answers` and `talkers` are everyone's
positions, [scene, any number, 2], with NaN where a scene has fewer.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ..acoustics import Grid
from ..networks.locating import Talkers, from_position, pick
from .metrics import Z_95, SceneMetric, register_metric
from .scoreboard import Columns, Scoreboard, Scores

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


def matches(answers: Tensor, talkers: Tensor) -> list[tuple[int, int]]:
    """One scene's pairs of an answer and a talker within NEAR: as many as can be, each in one."""
    metres = error_m(answers[:, None], talkers).numpy(force=True)
    # No sum of near distances outweighs one pair that is not near.
    chosen = linear_sum_assignment(np.where(metres <= NEAR, metres, metres.size))
    return [(int(a), int(t)) for a, t in zip(*chosen, strict=True) if metres[a, t] <= NEAR]


class CrowdMetric(SceneMetric):
    """The mean over scenes of a figure that follows from three counts."""

    higher_is_better = True

    def update(self, answers: Tensor, talkers: Tensor) -> None:
        right = Tensor([len(matches(*scene)) for scene in zip(answers, talkers, strict=True)])
        given, present = (one[..., 0].isfinite().sum(1).cpu() for one in (answers, talkers))
        self.record(self.of_counts(right, given, present).where(present > 0, torch.nan))

    def of_counts(self, right: Tensor, given: Tensor, present: Tensor) -> Tensor:
        raise NotImplementedError


@register_metric("precision", "localize")
class TalkerPrecision(CrowdMetric):
    """The share of answers that have a talker of their own within 0.3 m. With none, it is 0."""

    def of_counts(self, right: Tensor, given: Tensor, present: Tensor) -> Tensor:
        return right / given.clamp(min=1)


@register_metric("recall", "localize")
class TalkerRecall(CrowdMetric):
    """The share of talkers who have an answer of their own within 0.3 m."""

    def of_counts(self, right: Tensor, given: Tensor, present: Tensor) -> Tensor:
        return right / present


@register_metric("count_accuracy", "localize")
class CountAccuracy(CrowdMetric):
    """The share of scenes with as many answers as talkers."""

    def of_counts(self, right: Tensor, given: Tensor, present: Tensor) -> Tensor:
        return (given == present).float()


class CrowdAnswer(NamedTuple):
    """The answer that is nearest to each scene's first talker, as in `Location`, and them all."""

    position: Tensor
    radius: Tensor
    heatmap: Tensor  # marks every answer
    answers: Tensor

    @classmethod
    def of(cls, batch: Any, found: Talkers) -> "CrowdAnswer":
        """Somebody talks in every scene, so the likeliest slot always counts."""
        counts = (found.chance > 0.5) | (found.chance == found.chance.amax(1, keepdim=True))
        answers = found.position.where(counts[..., None], torch.nan)
        nearest = error_m(answers, batch.talker[:, None]).argmin(1)
        marks = [from_position(slot, batch.nodes).heatmap for slot in found.position.unbind(1)]
        heatmap = (torch.stack(marks, dim=1) * counts[..., None, None]).sum(1)
        heatmap = heatmap / counts.sum(1)[:, None, None]
        return cls(pick(answers, nearest), pick(found.radius, nearest), heatmap, answers)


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
        if isinstance(output, CrowdAnswer):
            inputs["answers"] = output.answers.cpu().double()
            inputs["talkers"] = batch.talkers[..., :2].cpu().double()
        else:
            inputs |= dict.fromkeys(("answers", "talkers"), torch.zeros(len(talker), 0, 2))
        width, depth = (high - low).T
        across, along = ((talker - low) / (high - low)).T
        facts = {
            "scene": [scene.index for scene in batch.scenes],
            "width": width,
            "depth": depth,
            "across": across,
            "along": along,
            "nodes": [batch.node_count] * len(talker),
            "radius_m": radius,
            "listed_room": batch.listed_rooms,
        }
        return inputs, facts

    def compute(self, all_ranks: bool = True) -> Scores:
        """Scenes with one talker to find have no columns for a crowd."""
        summary, rows = super().compute(all_ranks)
        unused = {name for name in self.names if name not in summary}
        return Scores(summary, [{k: v for k, v in row.items() if k not in unused} for row in rows])

    def figures(self, columns: Columns) -> dict[str, float]:
        of_crowds = [name for name in self.names if isinstance(self.metrics[name], CrowdMetric)]
        unused = [name for name in of_crowds if np.isnan(columns[name]).all()]
        figures = super().figures(columns).items()
        return {key: value for key, value in figures if key.removesuffix("_ci") not in unused}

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

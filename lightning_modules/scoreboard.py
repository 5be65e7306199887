"""All of a task's metrics on one model's answers: a summary, and a row for each scene."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import nn
from torchmetrics import MetricCollection

from ..support.errors import require
from .metrics import METRICS, SceneMetric

Columns = dict[str, np.ndarray]


class Scores(NamedTuple):
    summary: dict[str, Any]
    rows: list[dict[str, Any]]


class Fact(SceneMetric):
    """A column that describes its rows, gathered from all ranks in the order of the metrics'."""

    def update(self, values: Any) -> None:
        self.record(values)


class Scoreboard(nn.Module):
    task: ClassVar[str]
    FACTS: ClassVar[tuple[str, ...]]

    def __init__(self) -> None:
        super().__init__()
        # Compute groups would join for good any two figures that agree on the first scene.
        metrics: Any = {name: kind() for name, kind in METRICS[self.task].items()}
        self.metrics: Any = MetricCollection(metrics, compute_groups=False)
        self.facts: Any = nn.ModuleDict({name: Fact() for name in self.FACTS})
        self.names = list(metrics)  # the collection sorts them

    def read(self, batch: Any, output: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The metrics' inputs and the FACTS, each with one item for each row."""
        raise NotImplementedError

    def details(self, columns: Columns) -> dict[str, Any]:
        """What the task adds to the summary."""
        raise NotImplementedError

    def update(self, batch: Any, output: Any) -> None:
        inputs, facts = self.read(batch, output)
        self.metrics.update(**inputs, batch=batch, output=output)
        for name, values in facts.items():
            self.facts[name].update(values)

    def compute(self, all_ranks: bool = True) -> Scores:
        columns = self._columns(all_ranks)
        scenes = columns["scene"].astype(int).tolist()
        summary = {"scenes": len(set(scenes)), **self.figures(columns), **self.details(columns)}
        table = {
            self._heading(name): np.where(np.isinf(values), np.nan, values).round(5).tolist()
            for name, values in columns.items()
        } | {"scene": scenes}
        rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
        return Scores(summary, rows)

    def figures(self, columns: Columns) -> dict[str, float]:
        figures = {}
        for name in self.names:
            figures[name] = self.metrics[name].figure(columns[name])
            figures[f"{name}_ci"] = self.metrics[name].interval(columns[name], columns["scene"])
        return figures

    def _heading(self, name: str) -> str:
        return name if name in self.FACTS else self.metrics[name].column or name

    def _columns(self, all_ranks: bool) -> Columns:
        """In the order of the scenes, so that any number of ranks gives the very same figures."""
        columns = {}
        for name in (*self.FACTS, *self.names):
            metric = self.facts[name] if name in self.FACTS else self.metrics[name]
            with metric.sync_context(should_sync=all_ranks):
                columns[name] = metric.recorded()
        count = len(columns["scene"])
        for name, values in columns.items():
            require(
                len(values) == count,
                f"The metric '{name}' recorded {len(values)} values for {count} rows.",
            )
        order = np.argsort(columns["scene"], kind="stable")
        return {name: values[order] for name, values in columns.items()}

"""MAE, median, ACC and the share within 0.3 m, overall and for each room."""

from typing import Any

import numpy as np

from ..acoustics import Grid
from .metrics import SceneMetric, mean_with_interval

NEAR = 0.3
MAX_ROOMS = 20  # more than these were drawn at random, and mean nothing one by one


class LocalizationMetrics(SceneMetric):
    COLUMNS = (
        "width", "depth", "across", "along", "nodes", "error_m", "snapped_m", "in_cell", "radius_m",
    )  # fmt: skip

    def update(self, batch: Any, found: Any) -> None:
        positions, radii = found.position.double().cpu().numpy(), found.radius.tolist()
        for scene, position, radius in zip(batch.scenes, positions, radii, strict=True):
            low, high = scene.layout.search_box()
            grid, talker = Grid(low, high, batch.cells), scene.talker[:2]
            size = (high - low)[:2]
            across, along = (talker - low[:2]) / size
            cell = grid.index(np.nan_to_num(position))
            row = {
                "width": size[0],
                "depth": size[1],
                "across": across,
                "along": along,
                "nodes": batch.audio.shape[1],
                "error_m": np.linalg.norm(position - talker),
                "snapped_m": np.linalg.norm(grid.centre(cell) - talker),
                "in_cell": cell == grid.index(talker),
                "radius_m": radius,
            }
            self.record(scene.index, 0, row)

    def summarize(self, columns: dict[str, np.ndarray]) -> dict[str, Any]:
        sizes = np.stack([columns["width"], columns["depth"]], axis=1).round(2)
        rooms, room_of = np.unique(sizes, axis=0, return_inverse=True)
        summary = _summary(columns)
        summary["rooms"] = {
            f"{width:g}x{depth:g}": _summary({k: v[room_of == room] for k, v in columns.items()})
            for room, (width, depth) in enumerate(rooms)
            if len(rooms) <= min(MAX_ROOMS, max(5, len(sizes) // 2))
        }
        return summary


def _summary(columns: dict[str, np.ndarray]) -> dict[str, Any]:
    # An answer that is not a number is as wrong as can be; it must not drop out of the mean.
    errors, radii = np.nan_to_num(columns["error_m"], nan=np.inf), columns["radius_m"]
    with np.errstate(invalid="ignore"):
        return {
            **mean_with_interval("mae_m", errors, columns["scene"]),
            **mean_with_interval("accuracy", columns["in_cell"], columns["scene"]),
            "median_m": float(np.median(errors)),
            "within_30cm": float(np.mean(errors <= NEAR)),
            "snapped_mae_m": float(columns["snapped_m"].mean()),
            "inside_radius": np.nan if np.isnan(radii).all() else float(np.mean(errors <= radii)),
        }

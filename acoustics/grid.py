"""The E2ESL paper's division of a room into cells."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Grid:
    """`cells` × `cells` equal cells, numbered along y first (the paper's equations 2 to 5)."""

    low: np.ndarray  # [..., 2 or more]: the corner of the floor plan
    high: np.ndarray
    cells: int

    @property
    def cell_size(self) -> np.ndarray:
        return (self.high - self.low)[..., :2] / self.cells

    def index(self, points: np.ndarray) -> np.ndarray:
        steps = (points[..., :2] - self.low[..., :2]) // self.cell_size
        steps = steps.clip(0, self.cells - 1).astype(int)
        return steps[..., 0] * self.cells + steps[..., 1]

    def centre(self, index: np.ndarray) -> np.ndarray:
        steps = np.stack(np.divmod(index, self.cells), axis=-1)
        return self.low[..., :2] + (steps + 0.5) * self.cell_size

"""Zones by floor area, for microphones that are spread round a room."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..support.errors import require
from .zones import check_zone_name

SMALLEST_AREA = 0.01  # square metres


@dataclass(frozen=True)
class Area:
    """A polygon on the floor plan, in metres. Areas may overlap."""

    name: str
    corners: tuple[tuple[float, float], ...]

    def __post_init__(self) -> None:
        check_zone_name(self.name)
        require(len(self.corners) >= 3, f"The area '{self.name}' needs at least three corners.")
        start, end = self._sides()
        # Two sides cross if each has the other's ends to its left and to its right.
        first, last = (
            ((tip[:, None] - start) / (end - start + 1e-12)).imag for tip in (start, end)
        )
        straddles = first * last < -1e-9
        require(
            not (straddles & straddles.T).any(),
            f"The sides of the area '{self.name}' cross; list its corners in order, round it.",
        )
        size = abs((start.conj() * end).imag.sum()) / 2
        require(size >= SMALLEST_AREA, f"The area '{self.name}' encloses next to nothing.")

    def _sides(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each starts and ends, as x + iy."""
        corners = np.array(self.corners) @ [1, 1j]
        return corners, np.roll(corners, -1)

    def contains(self, points: ArrayLike) -> np.ndarray:
        """[..., 2] -> [...]. Seen from inside, the corners go once all round."""
        seen_from = (np.asarray(points) @ [1, 1j])[..., None]
        start, end = self._sides()
        return abs(np.angle((end - seen_from) * (start - seen_from).conj()).sum(-1)) > np.pi

    def border_distance(self, point: ArrayLike) -> float:
        start, end = self._sides()
        offsets, sides = np.asarray(point) @ [1, 1j] - start, end - start + 1e-12
        return float(abs(offsets - sides * (offsets / sides).real.clip(0, 1)).min())

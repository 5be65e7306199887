"""What the localizer answers, and how answers for several clips become one."""

import cmath
import math
from dataclasses import dataclass, fields, replace

import numpy as np

from ..acoustics import Layout

Extent = tuple[float, float, float, float]  # lowest x, highest x, lowest y, highest y
ANSWER_KEYS = (
    "position", "radius", "azimuth", "azimuth_error", "mirror_azimuth", "origin", "warnings",
)  # fmt: skip
MOST_VOTERS = 1000
BEARING_METRES = 2.0  # directions are compared at about a talker's distance
AGREEING_METRES = 0.3


@dataclass(frozen=True)
class Found:
    position: tuple[float, float] | None  # None where the sound gives a direction but no distance
    radius: float  # the talker is within it 90 % of the time; NaN for models that cannot say
    heatmap: np.ndarray  # [y, x] over `extent`; sums to 1
    extent: Extent
    warnings: tuple[str, ...]
    azimuth: float  # degrees counter-clockwise from +x, seen from `origin`
    azimuth_error: float  # the talker is within this many degrees 90 % of the time
    mirror_azimuth: float | None = None  # the direction that a line cannot tell from `azimuth`
    # The microphones' centre or, for a direction alone, that of those in use.
    origin: tuple[float, float] = (0.0, 0.0)

    def warned(self, warnings: tuple[str, ...]) -> "Found":
        """With those before its own, and none twice."""
        return replace(self, warnings=tuple(dict.fromkeys(warnings + self.warnings)))


@dataclass(frozen=True)
class Talker:
    """One of several, with the answer as in `Found`."""

    name: str
    position: tuple[float, float] | None
    radius: float
    azimuth: float
    azimuth_error: float
    mirror_azimuth: float | None

    @classmethod
    def of(cls, number: int, found: Found) -> "Talker":
        answer = [getattr(found, field.name) for field in fields(cls)[1:]]
        return cls(f"talker{number}", *answer)


@dataclass(frozen=True)
class Window:
    """Seconds from the start, and the answer as in `Found`. All of that is None in silence.

    A window with sound but too few working channels has warnings alone.
    """

    start: float
    end: float
    position: tuple[float, float] | None = None
    radius: float | None = None
    azimuth: float | None = None
    azimuth_error: float | None = None
    mirror_azimuth: float | None = None
    origin: tuple[float, float] | None = None
    warnings: tuple[str, ...] = ()
    talkers: tuple[Talker, ...] = ()  # everyone; a name means one person in all the windows

    def answered(self, found: Found) -> "Window":
        return replace(self, **{key: getattr(found, key) for key in ANSWER_KEYS})


def extent_of(layout: Layout) -> Extent:
    low, high = (corner.tolist() for corner in layout.search_box())
    return low[0], high[0], low[1], high[1]


def cell_centres(extent: Extent, shape: tuple[int, ...]) -> np.ndarray:
    """[y, x]: those of a heat map's cells, as x + iy."""
    left, right, bottom, top = extent
    rows, columns = ((np.arange(count) + 0.5) / count for count in shape)
    return left + (right - left) * columns + 1j * (bottom + (top - bottom) * rows[:, None])


def place_of(found: Found) -> complex:
    """Where answers are compared, as x + iy."""
    if found.position:
        return complex(*found.position)
    return cmath.rect(BEARING_METRES, math.radians(found.azimuth))


def reach_of(found: Found) -> float:
    """The radius round `place_of`."""
    metres = found.radius if found.position else BEARING_METRES * math.radians(found.azimuth_error)
    return AGREEING_METRES if math.isnan(metres) else metres


def consensus(answers: list[Found]) -> Found:
    """The answer that most others agree with. With several talkers, that is one of them."""
    answers = [found for found in answers if found.position] or answers
    answers = answers[:: 1 + len(answers) // MOST_VOTERS]
    places = np.array([place_of(found) for found in answers])
    radii = np.array([reach_of(found) for found in answers])
    trust = 1 / (radii + AGREEING_METRES)
    costs = np.abs(places[:, None] - places).clip(max=1) @ trust
    return answers[int(np.argmin(costs + 1e-3 * radii))]


class HeatmapSum:
    """Adds up heat maps over nested extents, into one over the largest."""

    def __init__(self) -> None:
        self.sums: dict[tuple[Extent, tuple[int, ...]], np.ndarray] = {}

    def add(self, found: Found) -> None:
        grid = found.extent, found.heatmap.shape
        self.sums[grid] = self.sums.get(grid, 0) + found.heatmap

    def under(self, found: Found) -> Found:
        """That answer, with the sum as its heat map."""
        largest = max((e for e, _ in self.sums), key=lambda e: math.dist(e[::2], e[1::2]))
        coarsest = min(shape for _, shape in self.sums)
        total, ranges = np.zeros(coarsest), [largest[2:], largest[:2]]
        for (extent, shape), heatmap in self.sums.items():
            cells, weights = cell_centres(extent, shape).ravel(), heatmap.ravel()
            total += np.histogram2d(cells.imag, cells.real, coarsest, ranges, weights=weights)[0]
        return replace(found, heatmap=total / total.sum(), extent=largest)

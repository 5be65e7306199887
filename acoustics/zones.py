"""Zones: the directions, seen from an array's centre, that a fence passes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from .errors import require

MAX_ZONES, MAX_FENCE_MICS, MAX_FENCE_WIDTH = 8, 32, 0.9
_DEVICE_NAMES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Zone:
    """Runs counter-clockwise from `start` to `end`, in degrees from +x."""

    name: str
    start: float
    end: float

    def __post_init__(self) -> None:
        safe = re.fullmatch(r"\w([\w .+()'-]{0,58}[\w)])?", self.name)
        require(
            safe and not _DEVICE_NAMES.fullmatch(self.name),
            f"The zone name {self.name!r} is not a safe file name; "
            "use letters, digits, spaces, - and _.",
        )
        require(self.start != self.end, f"Zone '{self.name}' has no width.")
        require(abs(self.end - self.start) <= 360, f"Zone '{self.name}' is wider than 360°.")

    @property
    def width(self) -> float:
        return (self.end - self.start) % 360 or 360.0

    def contains(self, azimuth: ArrayLike, margin: float = 0.0) -> np.ndarray:
        """Whether each direction is in the zone, widened by `margin` on both sides."""
        return (np.asarray(azimuth) - self.start + margin) % 360 < self.width + 2 * margin

    def overlaps(self, other: "Zone") -> bool:
        touch = 1e-6
        return bool(self.contains(other.start + touch) or other.contains(self.start + touch))


def check_zones(zones: Sequence[Zone]) -> None:
    require(len(zones) <= MAX_ZONES, f"There are {len(zones)} zones; the limit is {MAX_ZONES}.")
    for a, b in combinations(zones, 2):
        pair = f"Zones '{a.name}' and '{b.name}'"
        require(a.name.casefold() != b.name.casefold(), f"{pair} would share a file name.")
        require(not a.overlaps(b), f"{pair} overlap (a zone runs counter-clockwise).")


def mirror_axis(mics: np.ndarray) -> float | None:
    """The direction, in degrees, of the line that the microphones form when seen from above."""
    _, spread, axes = np.linalg.svd(mics[:, :2] - mics[:, :2].mean(0))
    if spread[1] > 0.02 * spread[0]:
        return None
    return float(np.degrees(np.arctan2(axes[0, 1], axes[0, 0])))


def mirrored_zones(mics: np.ndarray, zones: Sequence[Zone]) -> list[tuple[Zone, Zone]]:
    """Each zone that the array cannot tell from its mirror image, with that image."""
    axis = mirror_axis(mics)
    if axis is None:
        return []
    pairs = []
    for zone in zones:
        start = (2 * axis - zone.start - zone.width) % 360
        if abs((start - zone.start + 180) % 360 - 180) > 1 and zone.width < 360:
            pairs.append((zone, Zone(zone.name, start, start + zone.width)))
    return pairs


def check_fence_array(mics: np.ndarray, zones: Sequence[Zone]) -> None:
    require(zones, "The layout needs zones, as in 'zones: {presenter: {azimuth: [0, 60]}}'.")
    require(
        len(mics) <= MAX_FENCE_MICS,
        f"The layout has {len(mics)} microphones; a fence takes up to {MAX_FENCE_MICS}.",
    )
    width = np.linalg.norm(mics[:, None] - mics, axis=-1).max()
    require(
        width <= MAX_FENCE_WIDTH,
        f"The array is {width:g} m wide and a fence takes up to {MAX_FENCE_WIDTH:g} m; "
        "if these are centimetres or millimetres, convert them to metres.",
    )
    require(np.ptp(mics[:, :2], axis=0).any(), "A vertical array cannot tell azimuths apart.")

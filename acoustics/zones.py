"""Zones: the directions, seen from an array's centre, that a fence passes."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from ..support.errors import InputError, require

MAX_ZONES, MAX_FENCE_MICS = 8, 32
MAX_FENCE_WIDTH = 0.9  # metres
# Past these, in metres and degrees, a fence still works, but less well.
SMALL_WIDTH, SPARSE_SPACING, SPARSE_LINE_SPACING = 0.015, 0.45, 0.3
LEVEL_PLANE_TILT, LEVEL_LINE_TILT = 20, 8
# Past these it loses talkers in the middle of a zone, or passes those far outside it.
MAX_PLANE_TILT, MAX_LINE_TILT = 50, 25
LINE_THICKNESS = 0.008  # an array that is thinner cannot tell its two sides apart
MAX_NAME_BYTES = 200  # file systems take 255, with the suffix and a partial file's prefix
_JOINERS = "\u200c\u200d"  # which Persian and the Indic scripts spell with
_DEVICE_NAMES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def _is_safe_file_name(name: str) -> bool:
    # To a regular expression, the marks that many scripts write their vowels with are no letters.
    letters = name[:1] + "".join(
        "a" if unicodedata.category(sign).startswith("M") or sign in _JOINERS else sign
        for sign in name[1:]
    )
    return bool(
        re.fullmatch(r"\w([\w .+()'-]{0,58}[\w)])?", letters)
        and not _DEVICE_NAMES.fullmatch(name)
        and len(name.encode()) <= MAX_NAME_BYTES
    )


def check_zone_name(name: str) -> None:
    require(
        _is_safe_file_name(name),
        f"The zone name {name!r} is not a safe file name; "
        "use up to 60 letters, digits, spaces, - and _.",
    )


def folded_name(name: str) -> str:
    """The same for all spellings that some file system takes for one name."""
    decomposed = unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).upper().casefold())
    return "".join(sign for sign in decomposed if sign not in _JOINERS)


@dataclass(frozen=True)
class Zone:
    """Runs counter-clockwise from `start` to `end`, in degrees from +x."""

    name: str
    start: float
    end: float

    def __post_init__(self) -> None:
        check_zone_name(self.name)
        require(round(self.end - self.start, 6), f"Zone '{self.name}' has no width.")
        require(
            round(abs(self.end - self.start), 6) <= 360, f"Zone '{self.name}' is wider than 360°."
        )

    @property
    def width(self) -> float:
        # Rounded, or a full turn from a fractional angle could come out as next to nothing.
        return round(self.end - self.start, 6) % 360 or 360.0

    def contains(self, azimuth: ArrayLike, margin: float = 0.0) -> np.ndarray:
        """Whether each direction is in the zone, widened by `margin` on both sides."""
        return (np.asarray(azimuth) - self.start + margin) % 360 < self.width + 2 * margin

    def overlaps(self, other: "Zone") -> bool:
        touch = 1e-6
        return bool(self.contains(other.start + touch) or other.contains(self.start + touch))


def check_zone_names(names: Sequence[str]) -> None:
    require(len(names) <= MAX_ZONES, f"There are {len(names)} zones; the limit is {MAX_ZONES}.")
    for a, b in combinations(names, 2):
        require(folded_name(a) != folded_name(b), f"Zones '{a}' and '{b}' would share a file name.")


def check_zones(zones: Sequence[Zone]) -> None:
    check_zone_names([zone.name for zone in zones])
    for a, b in combinations(zones, 2):
        require(
            not a.overlaps(b),
            f"Zones '{a.name}' and '{b.name}' overlap (a zone runs counter-clockwise).",
        )


def distances(points: np.ndarray) -> np.ndarray:
    """[point, axis] -> [point, point]"""
    return np.linalg.norm(points[:, None] - points, axis=-1)


def mirror_axis(mics: np.ndarray) -> float | None:
    """The direction, in degrees, of the line that the microphones form when seen from above."""
    _, _, axes = np.linalg.svd(mics[:, :2] - mics[:, :2].mean(0))
    length, thickness = np.ptp(mics[:, :2] @ axes.T, axis=0)
    if thickness > max(LINE_THICKNESS, 0.02 * length):
        return None
    return float(np.degrees(np.arctan2(axes[0, 1], axes[0, 0])))


def towards_plus_x(axis: float) -> float:
    """Of a line's two directions, the one from -90° up to 90°, whatever the rounding."""
    return (round(axis, 6) + 90) % 180 - 90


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


def merged_zones(mics: np.ndarray, zones: Sequence[Zone]) -> list[tuple[Zone, Zone]]:
    """Each zone whose mirror image takes in most of another, with that other."""
    steps = (np.arange(100) + 0.5) / 100
    return [
        (zone, other)
        for zone, image in mirrored_zones(mics, zones)
        for other in zones
        if other is not zone and image.contains(other.start + other.width * steps).mean() > 0.5
    ]


def _tilt(mics: np.ndarray) -> tuple[float, bool]:
    """Degrees from level, and whether that is of a slender array's length, and not of a plane.

    A tilted line or plane hears a change of elevation as one of azimuth. A solid array does not.
    """
    _, spread, axes = np.linalg.svd(mics - mics.mean(0))
    slopes = np.degrees(np.arcsin(abs(axes[:, 2]).clip(max=1))).round(3)
    if spread[1] < 0.15 * spread[0]:
        return slopes[0], True
    solid = spread[2] > 0.25 * spread[1]
    return 0.0 if solid else 90 - slopes[2], False


def is_level_line(mics: np.ndarray) -> bool:
    """Whether the microphones hear only the angle to one horizontal axis."""
    tilt, slender = _tilt(mics)
    return slender and tilt <= LEVEL_LINE_TILT and mirror_axis(mics) is not None


def level_mics(mics: np.ndarray) -> np.ndarray:
    """The microphones that a fence uses: all, or the widest level row of a steep array."""
    tilt, slender = _tilt(mics)
    if tilt <= (MAX_LINE_TILT if slender else MAX_PLANE_TILT):
        return np.arange(len(mics))
    x, y, z = (mics[:, None] - mics).T
    beside = np.degrees(np.arctan2(abs(z), np.hypot(x, y))) <= LEVEL_LINE_TILT
    return np.flatnonzero(beside[(beside * np.hypot(x, y)).max(1).argmax()])


def _spacings(points: np.ndarray) -> np.ndarray:
    """Of every pair, to a tenth of a millimetre."""
    return distances(points)[np.triu_indices(len(points), 1)].round(4)


def check_fence_array(mics: np.ndarray, zones: Sequence[Zone]) -> None:
    require(zones, "The layout needs zones, as in 'zones: {presenter: {azimuth: [0, 60]}}'.")
    require(
        len(mics) <= MAX_FENCE_MICS,
        f"The layout has {len(mics)} microphones; a fence takes up to {MAX_FENCE_MICS}.",
    )
    if (width := _spacings(mics).max()) > MAX_FENCE_WIDTH:
        raise InputError(_too_wide(mics, width))


def check_level(mics: np.ndarray) -> None:
    """For a fence that takes any array. One that is trained for a single array learns its tilt."""
    require(
        len(level_mics(mics)) > 1,
        "A vertical or tilted array cannot tell azimuth from elevation. A fence needs a plane "
        f"within {MAX_PLANE_TILT}° of level, a line within {MAX_LINE_TILT}°, or two microphones "
        f"within {LEVEL_LINE_TILT}°.",
    )


def weaknesses(mics: np.ndarray, zones: Sequence[Zone]) -> list[str]:
    """A sentence for each way in which these microphones serve the zones less well than most."""
    notes = []
    tilt, slender = _tilt(mics)
    if tilt > (LEVEL_LINE_TILT if slender else LEVEL_PLANE_TILT):
        notes.append(
            f"The array is tilted by {tilt:.0f}°, so a talker well above or below it may go to "
            "the wrong zone."
        )
    if (across := _spacings(mics[:, :2]).max()) < SMALL_WIDTH:
        notes.append(
            f"Seen from above, the array is only {100 * across:.2g} cm across, so it parts talkers "
            "poorly unless its microphones are closely matched. Positions are in metres."
        )
    nearest = _spacings(mics).min()
    if nearest > (SPARSE_SPACING if mirror_axis(mics) is None else SPARSE_LINE_SPACING):
        notes.append(
            f"The nearest two microphones are {nearest:.2f} m apart, so talkers outside a zone "
            "may be lowered only a little."
        )
    merged = merged_zones(mics, zones)
    for zone, image in mirrored_zones(mics, zones):
        others = "".join(f", and so most of '{other.name}'" for one, other in merged if one is zone)
        notes.append(
            f"The microphones lie on a line, so zone '{zone.name}' also passes its mirror "
            f"image, {image.start:.0f}° to {image.end % 360:.0f}°{others}."
        )
    return notes


def _too_wide(mics: np.ndarray, width: float) -> str:
    # A room's microphones are measured from a corner and are off the floor. A device's are measured
    # from its own centre or plane, and span 4 cm or more.
    in_a_room = width < 15 and (mics[:, :2] >= 0).all() and 0 < mics[:, 2].min() < 5
    cause = (
        f"The microphones are up to {width:.3g} m apart. A fence needs one compact array, up to "
        f"{MAX_FENCE_WIDTH:g} m across; for microphones spread round a room, give each zone an "
        "area, as in 'sofa: {area: [[0, 0], [2, 0], [2, 1.5], [0, 1.5]]}'."
    )
    if width < 4 or in_a_room:
        return cause
    return f"{cause} If these are centimetres or millimetres, convert them to metres."

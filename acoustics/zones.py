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
# Past these, in metres and degrees, the fence loses talkers in a zone or passes those outside it.
MIN_FENCE_WIDTH, MAX_FENCE_WIDTH = 0.015, 0.9
MAX_SPACING, MAX_LINE_SPACING = 0.45, 0.3
MAX_PLANE_TILT, MAX_LINE_TILT = 20, 8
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
        require(
            _is_safe_file_name(self.name),
            f"The zone name {self.name!r} is not a safe file name; "
            "use up to 60 letters, digits, spaces, - and _.",
        )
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


def check_zones(zones: Sequence[Zone]) -> None:
    require(len(zones) <= MAX_ZONES, f"There are {len(zones)} zones; the limit is {MAX_ZONES}.")
    for a, b in combinations(zones, 2):
        pair = f"Zones '{a.name}' and '{b.name}'"
        require(folded_name(a.name) != folded_name(b.name), f"{pair} would share a file name.")
        require(not a.overlaps(b), f"{pair} overlap (a zone runs counter-clockwise).")


def mirror_axis(mics: np.ndarray) -> float | None:
    """The direction, in degrees, of the line that the microphones form when seen from above."""
    _, _, axes = np.linalg.svd(mics[:, :2] - mics[:, :2].mean(0))
    length, thickness = np.ptp(mics[:, :2] @ axes.T, axis=0)
    if thickness > max(LINE_THICKNESS, 0.02 * length):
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


def check_mirror_images(mics: np.ndarray, zones: Sequence[Zone]) -> None:
    """Refuses a zone that would pass most of another one."""
    for zone, image in mirrored_zones(mics, zones):
        for other in zones:
            directions = other.start + other.width * (np.arange(100) + 0.5) / 100
            require(
                other is zone or image.contains(directions).mean() <= 0.5,
                f"The microphones lie on a line, which hears both of its sides alike, so zone "
                f"'{zone.name}' would also pass '{other.name}'; keep the zones on one side of it.",
            )


def level_mics(mics: np.ndarray) -> np.ndarray:
    """The microphones that a fence uses: all, or else the widest level row.

    A tilted line or plane hears a change of elevation as one of azimuth. A solid array does not.
    """
    _, spread, axes = np.linalg.svd(mics - mics.mean(0))
    slope = np.degrees(np.arcsin(abs(axes[:, 2]).clip(max=1))).round(3)
    if spread[1] < 0.15 * spread[0]:
        level = slope[0] <= MAX_LINE_TILT
    else:
        level = 90 - slope[2] <= MAX_PLANE_TILT or spread[2] > 0.25 * spread[1]
    if level:
        return np.arange(len(mics))
    x, y, z = (mics[:, None] - mics).T
    beside = np.degrees(np.arctan2(abs(z), np.hypot(x, y))) <= MAX_LINE_TILT
    return np.flatnonzero(beside[(beside * np.hypot(x, y)).max(1).argmax()])


def _distances(points: np.ndarray) -> np.ndarray:
    """Of every pair, to a tenth of a millimetre."""
    first, second = np.triu_indices(len(points), 1)
    return np.linalg.norm(points[first] - points[second], axis=1).round(4)


def check_fence_array(mics: np.ndarray, zones: Sequence[Zone]) -> None:
    require(zones, "The layout needs zones, as in 'zones: {presenter: {azimuth: [0, 60]}}'.")
    require(
        len(mics) <= MAX_FENCE_MICS,
        f"The layout has {len(mics)} microphones; a fence takes up to {MAX_FENCE_MICS}.",
    )
    if (width := _distances(mics).max()) > MAX_FENCE_WIDTH:
        raise InputError(_too_wide(mics, width))
    mics = mics[level_mics(mics)]
    require(
        len(mics) > 1,
        "A vertical or tilted array cannot tell azimuth from elevation. A fence needs "
        f"a plane within {MAX_PLANE_TILT}° of level, or two microphones within {MAX_LINE_TILT}°.",
    )
    metres, across = _distances(mics), _distances(mics[:, :2]).max()
    require(
        across >= MIN_FENCE_WIDTH,
        f"Seen from above, the array is {100 * across:.2g} cm across, too small to tell directions "
        f"apart; a fence needs {100 * MIN_FENCE_WIDTH:g} cm. Positions are in metres.",
    )
    most = MAX_SPACING if mirror_axis(mics) is None else MAX_LINE_SPACING
    require(
        metres.min() <= most,
        f"The nearest two microphones are {metres.min():.2f} m apart, too far to hear the same "
        f"sound; a fence needs two within {MAX_SPACING:g} m, or {MAX_LINE_SPACING:g} m on a line.",
    )


def _too_wide(mics: np.ndarray, width: float) -> str:
    # A room's microphones are measured from a corner and are off the floor. A device's are measured
    # from its own centre or plane, and span 4 cm or more.
    in_a_room = width < 15 and (mics[:, :2] >= 0).all() and 0 < mics[:, 2].min() < 5
    cause = (
        f"The microphones are up to {width:.3g} m apart. A fence needs one compact array, up to "
        f"{MAX_FENCE_WIDTH:g} m across; `soundfence locate` takes microphones spread round a room."
    )
    if width < 4 or in_a_room:
        return cause
    return f"{cause} If these are centimetres or millimetres, convert them to metres."

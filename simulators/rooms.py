"""A bare shoebox room, and the wall reflection that gives it a reverberation time."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..acoustics import SPEED_OF_SOUND
from ..acoustics.layout import MAX_ROOM_SIDE
from ..support.errors import InputError, require
from .measures import decay_time

MAX_T60 = 10.0
MAX_IMAGES = 2e9  # in one response
MIN_DISTANCE = 1e-3
CLEARANCE = 0.05  # metres that are kept between a microphone and a source that is placed at random
ABSORPTIONS = ("calibrated", "sabine")


@dataclass(frozen=True, eq=False)
class Room:
    """All that the image method needs to work out a room's responses."""

    size: np.ndarray  # [3]
    sources: np.ndarray  # [source, 3]
    mics: np.ndarray  # [mic, 3]
    reflection: np.ndarray  # [axis, 2]: pressure coefficient of the wall at 0 and of the far one
    seconds: float  # the length of its responses
    # [source, 3]: a source's gain towards u is 1 - |aim| + aim·u, so 0.5 long is a cardioid
    aim: np.ndarray | None = None
    direct_gains: np.ndarray | None = None  # [source, mic]: scale the direct sound alone


def shortest_t60(size: np.ndarray) -> float:
    """Sabine's reverberation time when the walls absorb everything."""
    x, y, z = size
    return float(24 * math.log(10) * x * y * z / (SPEED_OF_SOUND * 2 * (x * y + y * z + x * z)))


def mean_free_path(size: np.ndarray) -> float:
    """Metres between reflections: 4V/S."""
    return float(2 / (1 / size).sum())


def _name(size: np.ndarray) -> str:
    return " × ".join(f"{side:g}" for side in size)


def check_size(size: np.ndarray) -> None:
    require(
        size.shape == (3,) and (size > 0).all() and (size <= MAX_ROOM_SIDE).all(),
        f"A room needs three sides of up to {MAX_ROOM_SIDE:g} m, not {size.tolist()}.",
    )


def check_t60(size: np.ndarray, t60: float) -> None:
    shortest = shortest_t60(size)
    require(
        t60 >= shortest,
        f"A {_name(size)} m room cannot have a T60 of {t60:g} s; "
        f"the shortest possible is {math.ceil(shortest * 1000) / 1000:g} s.",
    )
    require(t60 <= MAX_T60, f"A T60 of {t60:g} s is over the limit of {MAX_T60:g} s.")


def check_image_count(size: np.ndarray, seconds: float) -> None:
    images = 4 / 3 * math.pi * (SPEED_OF_SOUND * seconds) ** 3 / size.prod()
    require(
        images <= MAX_IMAGES,
        f"A {seconds:g} s response in a {_name(size)} m room has {images:.1e} images; "
        f"the limit is {MAX_IMAGES:.0e}.",
    )


def check_points(size: np.ndarray, sources: np.ndarray, mics: np.ndarray) -> None:
    for kind, points in (("Source", sources), ("Microphone", mics)):
        require(len(points) and points.shape[1:] == (3,), f"{kind} positions must be [x, y, z].")
        for place in np.flatnonzero(~((points >= 0) & (points <= size)).all(1)):
            raise InputError(f"{kind} {place + 1} at {points[place].tolist()} is outside the room.")
    distances = np.linalg.norm(sources[:, None] - mics, axis=-1)
    for source, mic in np.argwhere(distances < MIN_DISTANCE):
        raise InputError(f"Source {source + 1} is on microphone {mic + 1}.")


def clear_of(points: np.ndarray, others: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The points, with any that touch one of the others moved up or down, towards the middle."""
    points = points.copy()
    for other in others:
        touching = np.linalg.norm(points - other, axis=1) < CLEARANCE
        points[touching, 2] = other[2] + CLEARANCE * (1 if other[2] < size[2] / 2 else -1)
    return points


def wall_reflection(size: np.ndarray, t60: float, absorption: str) -> np.ndarray:
    """[axis, 2] pressure reflection coefficients.

    Sabine's are the same for all six walls, so sound along a room's long side meets few of them
    and outlasts the T60. Calibrated walls absorb more the further apart they stand, -ln β ∝ L,
    which gives every shape of room the decay of a cube.
    """
    if absorption == "sabine":
        return np.full((3, 2), math.sqrt(1 - shortest_t60(size) / t60))
    return np.exp(-_decay_constant() * size / t60)[:, None].repeat(2, axis=1)


@cache
def _decay_constant() -> float:
    """K in T30 = K L / -ln β.

    Energy that travels along u meets |uᵢ|/Lᵢ walls of each pair a metre, and each leaves β² of
    it. The decay curve is the mean over directions.
    """
    count = 512
    height = (np.arange(count) + 0.5) / count
    turn = np.arange(count) * (math.sqrt(5) - 1) / 2 % 1 * math.pi / 2
    rates = 2 * SPEED_OF_SOUND * (height + np.sqrt(1 - height**2) * (np.cos(turn) + np.sin(turn)))
    times = np.linspace(0, 6 * math.log(10) / rates.mean(), 256)
    return decay_time(np.exp(-np.outer(times, rates)) @ (1 / rates), times[1])

"""How talkers move: they sway and turn in their place, or walk."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..simulators import Trajectory
from .settings import Group, Idle
from .spans import Span, draw, ends

SWAY_SECONDS = (1.5, 2.5)  # from one posture to the next
WALK_WALL_MARGIN = 0.5  # metres
TURN_SECONDS = 0.5  # that a walker takes to face along the next stretch
GOALS, CHECKS_A_STRETCH = 256, 32  # that are tried, for a walker who may not go everywhere
Allowed = Callable[[np.ndarray], np.ndarray]  # points [..., 3] -> whether a walker may be there


@dataclass
class Movement(Group):
    sway: Span = 0.0  # a talker's head strays up to this many metres from its place
    turning: Span = 0.0  # and turns up to this many degrees either way
    walking: Span = 0.0  # m/s, from one random place in the room to the next

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("sway", within=(0, 0.5))
        self.check("turning", within=(0, 180))
        self.check("walking", within=(0, 3))

    def idle_keys(self) -> dict[str, Idle]:
        why = Idle("the talkers walk", ("data.walking",))
        idle = dict.fromkeys(("sway", "turning"), why) if ends(self.walking)[0] else {}
        return super().idle_keys() | idle

    def simulated_keys(self) -> list[str]:
        return [*super().simulated_keys(), *Movement.key_names()]

    def draw_path(
        self,
        rng: np.random.Generator,
        place: np.ndarray,
        facing: float,
        size: np.ndarray,
        seconds: tuple[float, float],
        may_go: Allowed | None = None,
    ) -> Trajectory:
        """A talker's path from the first of `seconds` to the last, in a room of this size."""
        speed, metres, degrees = (draw(rng, key) for key in (self.walking, self.sway, self.turning))
        if speed:
            return walk(rng, place, size, seconds, speed, may_go)
        if metres or degrees:
            return sway(rng, place, facing, size, seconds, metres, degrees)
        return Trajectory(place, facings=facing)


def sway(
    rng: np.random.Generator,
    place: np.ndarray,
    facing: float,
    size: np.ndarray,
    seconds: tuple[float, float],
    metres: float,
    degrees: float,
) -> Trajectory:
    """From one posture to the next, each anywhere within so many metres and degrees."""
    first, last = seconds
    steps = rng.uniform(*SWAY_SECONDS, int((last - first) / SWAY_SECONDS[0]) + 3)
    times = first + steps.cumsum() - steps[0] - steps[1] * rng.random()
    directions = rng.standard_normal((len(times), 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    strays = metres * np.cbrt(rng.random((len(times), 1))) * directions
    facings = facing + degrees * rng.uniform(-1, 1, len(times))
    return Trajectory((place + strays).clip(0, size), times, facings)


def walk(
    rng: np.random.Generator,
    place: np.ndarray,
    size: np.ndarray,
    seconds: tuple[float, float],
    speed: float,
    may_go: Allowed | None = None,
) -> Trajectory:
    """Straight stretches at one speed and height, facing the way ahead."""
    margin = np.minimum(WALK_WALL_MARGIN, size[:2] / 4)
    points, times, facings = [place], [seconds[0]], []
    while times[-1] < seconds[1]:
        start = points[-1]
        goals = rng.uniform(
            [*margin, place[2]], [*size[:2] - margin, place[2]], (GOALS if may_go else 1, 3)
        )
        if may_go:
            goals = goals[may_go(np.linspace(start, goals, CHECKS_A_STRETCH)[1:]).all(0)]
        if not len(goals):
            break
        end = goals[0]
        taken = float(np.linalg.norm(end - start)) / speed
        turned = min(TURN_SECONDS / taken, 0.5)  # the share of the stretch
        points += [start + turned * (end - start), end]
        times += [times[-1] + turned * taken, times[-1] + taken]
        facings += 2 * [np.degrees(np.arctan2(*(end - start)[1::-1]))]
    return Trajectory(points, times, np.unwrap([*(facings[:1] or [0]), *facings], period=360))

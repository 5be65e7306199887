"""One robust least-squares fit of microphones, clocks and the places spoken from to arrivals.

    arrival[place, mic] = |place - mic| + instant[place] + offset[recorder] + slope[recorder] time

All lengths and times but `time` are in metres. Arrays begin with an axis of separate tries, since
the fit has several minima.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

ARRIVAL_ERROR = 0.012  # of the direct sound
ECHO_DEVIATIONS = 3.0  # an arrival further off than this is likely an echo, and counts ever less
KNOT_SECONDS = 1.2  # between the corners of a walker's path
PATH_ERROR = 0.05  # by which they stray from it
KNOT_ERROR = 3.0  # only holds still a corner that no moment fits
WALL_ERROR = 0.1  # by which a place may lie outside the box
DAMPING = 4.0  # per square metre, so that no step is much over half a metre
GRID = 16  # points along each side of the box
# As a share of the box. At half, places would start level with microphones of unknown height, and
# no step leads out of that plane.
START_HEIGHT = 0.6
# The arrivals' error is taken as large at first, and falls from step to step.
ROUGH, CLOSE = np.geomspace(0.4, 0.06, 12), np.geomspace(0.2, ARRIVAL_ERROR, 18)
SETTLED = np.r_[CLOSE, np.full(24, ARRIVAL_ERROR)]  # a walk's many places take longer to settle
LATE_SHARE = 0.4  # of that error, for late arrivals: echoes would otherwise swell the whole shape
# A microphone's distance goes as this power of its clarity, give or take this in its logarithm.
CLARITY_POWER, CLARITY_ERROR = -2.8, 0.7
NEAR_METRES = 0.3  # nearer than this, clarity grows no more
SPREAD = (0.4, 0.4, 0.29)  # of the places round the centre, as shares of the box
MOMENTS_A_PLACE = 20  # of a walker, in the three seconds that it takes to get somewhere else
CLARITY_PLACES = 4  # more count as this many, since the power differs from room to room


@dataclass(frozen=True, eq=False)
class Problem:
    arrivals: np.ndarray  # [place, mic]
    trust: np.ndarray  # [place, mic]
    clarity: np.ndarray  # [place, mic]
    times: np.ndarray  # [place], in seconds
    path: np.ndarray  # [place, axis, knot]: a walker's place from the knots; zero for a seat
    mics: np.ndarray  # [mic, 3], as stated
    bodies: np.ndarray  # [mic, body], 0 or 1: the microphones of one body move together
    recorders: np.ndarray  # [mic, recorder], 0 or 1
    # Standard deviations of the unknowns: each body's three moves, the offsets, the slopes.
    deviations: np.ndarray
    box: tuple[np.ndarray, np.ndarray]  # where the places are

    def first(self, places: int) -> "Problem":
        """So few moments say nothing of a path."""
        fields = ("arrivals", "trust", "clarity", "times")
        cut = {name: getattr(self, name)[:places] for name in fields}
        return replace(self, **cut, path=self.path[:places, :, :0])

    def split(self, unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[..., unknown] -> each microphone's move [..., mic, 3], offset and slope [..., mic]."""
        first = 3 * self.bodies.shape[1]
        moves, offsets, slopes = np.split(unknowns, [first, first + self.recorders.shape[1]], -1)
        moves = moves.reshape(*moves.shape[:-1], -1, 3)
        return self.bodies @ moves, offsets @ self.recorders.T, slopes @ self.recorders.T


class Fit(NamedTuple):
    unknowns: np.ndarray  # [try, unknown]
    places: np.ndarray  # [try, place, 4]: x, y, z and the instant
    knots: np.ndarray  # [try, knot]

    def some(self, tries: np.ndarray | list[int]) -> "Fit":
        return Fit(*(field[tries] for field in self))


def walking_path(times: np.ndarray, passing: np.ndarray) -> np.ndarray:
    """`Problem.path`: a walker keeps their height, and goes straight from one knot to the next."""
    knots = KNOT_SECONDS * np.unique(np.floor(times[passing] / KNOT_SECONDS)[:, None] + [0, 1])
    shares = (1 - abs(times[:, None] - knots) / KNOT_SECONDS).clip(0) * passing[:, None]
    path = np.zeros((len(times), 3, 2 * len(knots) + 1))
    path[:, 0, : len(knots)], path[:, 1, len(knots) : -1], path[:, 2, -1] = shares, shares, passing
    return path[..., path.any((0, 1))]


def _on_one_clock(problem: Problem, unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The microphones [try, mic, 3], and the arrivals [try, place, mic] less their clocks' part."""
    moves, offsets, slopes = problem.split(unknowns)
    clocks = offsets[:, None] + slopes[:, None] * problem.times[:, None]
    return problem.mics + moves, problem.arrivals - clocks


def _echo_likeness(misses: np.ndarray, error: np.ndarray | float) -> np.ndarray:
    """From 0 to 1: Geman and McClure's loss."""
    return misses**2 / (misses**2 + (ECHO_DEVIATIONS * error) ** 2)


def search_places(problem: Problem, unknowns: np.ndarray, error: float) -> Fit:
    """Puts each place at its best point of a grid."""
    low, high = problem.box
    sides = np.linspace(low[:2], high[:2], 2 * GRID + 1)[1::2].T
    points = np.stack(
        np.meshgrid(*sides, low[2] + START_HEIGHT * (high[2] - low[2])), axis=-1
    ).reshape(-1, 3)
    trust, places = problem.trust[:, None].astype(np.float32) + 1e-6, []
    for mics, arrivals in zip(*_on_one_clock(problem, unknowns), strict=True):
        early = (arrivals[:, None] - np.linalg.norm(points[:, None] - mics, axis=-1)).astype("f")
        weights = trust
        for _ in range(3):
            instants = (weights * early).sum(-1, keepdims=True) / weights.sum(-1, keepdims=True)
            losses = _echo_likeness(early - instants, error)  # [place, point, mic]
            weights = trust * (1 - losses) ** 2 + 1e-12
        best = (trust * losses).sum(-1).argmin(1)
        places.append(np.column_stack([points[best], instants[np.arange(len(best)), best]]))
    found, path = np.array(places), problem.path
    return Fit(unknowns, found, np.tensordot(found[..., :3], path, 2) / path.sum((0, 1)))


class Linearized:
    """The normal equations round a fit, with the places eliminated (Schur's complement)."""

    def __init__(self, problem: Problem, fit: Fit, error: float, damping: float = 0.0) -> None:
        mics, arrivals = _on_one_clock(problem, fit.unknowns)
        points, instants = fit.places[..., :3], fit.places[..., 3:]
        towards = points[:, :, None] - mics[:, None]  # [try, place, mic, 3]
        distances = np.sqrt(np.square(towards).sum(-1) + 1e-4)
        towards /= distances[..., None]
        misses = arrivals - instants - distances
        late_error = max(ARRIVAL_ERROR, LATE_SHARE * error) if problem.path.size else error
        self.losses = _echo_likeness(misses, np.where(misses > 0, late_error, error))
        weights = problem.trust * ((1 - self.losses) / error) ** 2

        by_place = np.concatenate([towards, np.ones_like(towards[..., :1])], axis=-1)
        by_move = -(problem.bodies[..., None] * towards[..., None, :]).reshape(*misses.shape, -1)
        by_offset = np.broadcast_to(problem.recorders, (*misses.shape, problem.recorders.shape[1]))
        by_slope = by_offset * problem.times[:, None, None]
        by_unknown = np.concatenate([by_move, by_offset, by_slope], axis=-1)

        deviations, unknowns = problem.deviations, fit.unknowns
        self.cost = ECHO_DEVIATIONS**2 / 2 * (problem.trust * self.losses).sum((1, 2))
        if knots := fit.knots.shape[1]:
            # Three more rows for each place: how far it strays from the path, along each axis.
            strays = np.inner(fit.knots, problem.path) - points
            leeway = max(PATH_ERROR, error)
            on_path, far = problem.path.sum(2), _echo_likeness(strays, leeway)
            self.cost += ECHO_DEVIATIONS**2 / 2 * (on_path * far).sum((1, 2))
            misses = np.concatenate([misses, strays], axis=2)
            weights = np.concatenate([weights, on_path * ((1 - far) / leeway) ** 2], axis=2)
            by_place = np.concatenate(
                [by_place, np.broadcast_to(np.eye(3, 4), (*strays.shape, 4))], axis=2
            )
            by_unknown = np.pad(by_unknown, [(0, 0), (0, 0), (0, 3), (0, knots)])
            by_unknown[:, :, -3:, -knots:] = -problem.path
            deviations = np.r_[deviations, np.full(knots, KNOT_ERROR)]
            unknowns = np.hstack([unknowns, 0 * fit.knots])

        weighted = by_place.swapaxes(-1, -2) * weights[:, :, None]  # [try, place, 4, row]
        stiffness, pull, cost = _place_priors(problem, points, distances, towards)
        self.place_covariance = np.linalg.inv(weighted @ by_place + stiffness + damping * np.eye(4))
        place_pull = weighted @ misses[..., None] + pull[..., None]
        self.place_step = self.place_covariance @ place_pull  # if nothing else moved
        self.giving_way = self.place_covariance @ weighted @ by_unknown  # [try, place, 4, unknown]

        rows = (len(misses), -1, by_unknown.shape[-1])
        left = (by_unknown * weights[..., None]).reshape(rows).swapaxes(1, 2)
        self.stiffness = left @ (by_unknown - by_place @ self.giving_way).reshape(rows)
        self.stiffness += np.diag(deviations**-2 + damping)
        unexplained = misses[..., None] - by_place @ self.place_step
        self.pull = left @ unexplained.reshape(len(misses), -1, 1)
        self.pull -= (unknowns / deviations**2)[..., None]
        self.cost += cost + np.square(unknowns / deviations).sum(1) / 2  # [try], in nats


def _place_priors(
    problem: Problem, points: np.ndarray, distances: np.ndarray, towards: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A place is in the box, and near the microphones that hear it most clearly.

    Returns the stiffness [try, place, 4, 4], the pull [try, place, 4] and the cost [try].
    """
    low, high = problem.box
    # A walker's moments are not independent: all have one height, and neighbours one place.
    walking = problem.path.sum(2)  # [place, axis], 0 or 1
    alike = np.maximum(1, walking * [MOMENTS_A_PLACE, MOMENTS_A_PLACE, walking[:, 2].sum()])
    spread = np.maximum((high - low) * SPREAD, ARRIVAL_ERROR) * np.sqrt(alike)
    to_centre, to_box = (low + high) / 2 - points, points.clip(low, high) - points
    stiffness, pull = np.zeros((*points.shape[:2], 4, 4)), np.zeros((*points.shape[:2], 4))
    stiffness[..., range(3), range(3)] = spread**-2 + (to_box != 0) / WALL_ERROR**2
    pull[..., :3] = to_centre / spread**2 + to_box / WALL_ERROR**2
    cost = (np.square(to_centre / spread) + np.square(to_box / WALL_ERROR)).sum((1, 2)) / 2

    weights = (
        problem.trust / CLARITY_ERROR**2 * min(1, CLARITY_PLACES / problem.trust.mean(1).sum())
    )
    shares = weights / (weights.sum(1, keepdims=True) + 1e-30)
    misses = CLARITY_POWER * np.log(problem.clarity.clip(0.01)) - np.log(distances + NEAR_METRES)
    misses -= (shares * misses).sum(-1, keepdims=True)
    slopes = towards / (distances[..., None] + NEAR_METRES)
    slopes -= (shares[..., None] * slopes).sum(-2, keepdims=True)
    weighted = slopes.swapaxes(-1, -2) * weights[:, None]
    stiffness[..., :3, :3] += weighted @ slopes
    pull[..., :3] += (weighted @ misses[..., None])[..., 0]
    stiffness[..., 3, 3] = 1e-6
    return stiffness, pull, cost + (weights * misses**2).sum((1, 2)) / 2


def descend(problem: Problem, fit: Fit, errors: np.ndarray) -> Fit:
    """A Gauss-Newton step for each of the arrivals' `errors`, which fall as the fit closes in."""
    for error in errors:
        equations = Linearized(problem, fit, error, DAMPING)
        step = np.linalg.solve(equations.stiffness, equations.pull)
        place_step = equations.place_step - equations.giving_way @ step[:, None]
        unknown_step, knot_step = np.split(step[..., 0], [fit.unknowns.shape[1]], axis=1)
        fit = Fit(
            fit.unknowns + unknown_step, fit.places + place_step[..., 0], fit.knots + knot_step
        )
    return fit


def guesses(problem: Problem, tries: int) -> np.ndarray:
    """[try, unknown]. If one place were known, its arrivals would give the offsets."""
    rng = np.random.default_rng(0)
    chances = problem.trust.mean(1) ** 4
    seeds = rng.choice(len(chances), tries, p=chances / chances.sum())
    points = rng.uniform(*problem.box, (tries, 3))
    late = problem.arrivals[seeds] - np.linalg.norm(points[:, None] - problem.mics, axis=-1)
    late -= np.median(late, axis=1, keepdims=True)
    offsets = (late * (problem.trust[seeds] > 0)) @ problem.recorders / problem.recorders.sum(0)
    return np.hstack([np.zeros((tries, 3 * problem.bodies.shape[1])), offsets, 0 * offsets])


def fit_from(problem: Problem, unknowns: np.ndarray, closing: np.ndarray = CLOSE) -> Fit:
    """Tries that begin at `unknowns` [try, unknown]. The best comes first."""
    for errors in (ROUGH, closing):
        fit = descend(problem, search_places(problem, unknowns, errors[0]), errors)
        unknowns = fit.unknowns
    return fit.some(Linearized(problem, fit, ARRIVAL_ERROR).cost.argsort())

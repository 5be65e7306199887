"""Where the microphones lay, and each recorder's exact offset, from the places spoken from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..acoustics import Layout
from .survey_fit import (
    ARRIVAL_ERROR,
    SETTLED,
    Fit,
    Linearized,
    Problem,
    fit_from,
    guesses,
    walking_path,
)
from .survey_places import Places

TRIES, FINAL_TRIES, QUICK_TRIES = 32, 4, 8
FIRST_PLACES = 16  # that every try is fitted to
MOST_ARRIVALS = 1600
RIGID_WIDTH = 0.5  # metres; a recorder's microphones within this are one device
OFFSET_ERROR, LEAST_ERROR, MISTYPED_ERROR = 10.0, 0.002, 1.5  # metres
EVEN_SPREAD = 3**0.5  # errors that are spread evenly within ± this have a deviation of 1
SUSPECT, SUSPECTS = 0.2, 3  # the doubt from which a mistake is sought, and in so many microphones
MISTAKE_NATS, MOST_MISTAKES = 9.0, 2  # a mistake must explain the arrivals this much better
# A layout that states no error claims a tape measure's. So often is that wrong, that little
# evidence is needed to take it for a rough one.
ROUGH_ERROR, ROUGH_NATS = 0.3, 1.0


class Mistake(NamedTuple):
    """One microphone far from where the layout has it, or two that it has the wrong way round.

    With none, they are all further off than its `position_error` allows.
    """

    mics: tuple[int, ...]
    problem: Problem  # with it mended
    nats: float = MISTAKE_NATS


@dataclass(frozen=True, eq=False)
class Survey:
    mics: np.ndarray  # [mic, 3]
    offsets: np.ndarray  # [mic]: the seconds by which each hears everything late, at time 0
    slopes: np.ndarray  # [mic]: and by which that grows in a second
    places: np.ndarray  # [place, 3]
    mistakes: tuple[tuple[int, ...], ...]  # the microphones of each
    misfit: float  # the share of arrivals that the fit takes for echoes
    # Standard deviations:
    mic_errors: np.ndarray  # [mic, 3], in metres
    offset_errors: np.ndarray  # [mic], in metres
    slope_errors: np.ndarray  # [mic], against the first microphone
    place_error: float  # metres on the floor plan, for a typical moment of speech


def survey(
    places: Places, layout: Layout, recorders: Sequence[str], slope_errors: np.ndarray
) -> Survey:
    """`recorders` and the standard deviations `slope_errors` have one entry for each microphone."""
    places = places.some(slice(max(FIRST_PLACES, MOST_ARRIVALS // len(recorders))))
    problem = _problem(places, layout, recorders, slope_errors)
    mistakes: list[tuple[int, ...]] = []
    fit = _solve(problem)
    while len(mistakes) < MOST_MISTAKES and (mistake := _mistake(problem, fit)):
        mistakes.append(mistake.mics)
        problem = mistake.problem
        fit = _solve(problem)
    return _summary(problem, fit, places, layout.speed_of_sound, tuple(mistakes))


def bodies_of(layout: Layout, recorders: Sequence[str]) -> np.ndarray:
    """[mic, body]: True where a microphone belongs to a device, which moves only as a whole."""
    _, owners = np.unique(recorders, return_inverse=True)
    widths = np.array([np.ptp(layout.mics[owners == one], axis=0).max() for one in owners])
    bodies = np.where(widths < RIGID_WIDTH, owners, len(owners) + np.arange(len(owners)))
    return bodies[:, None] == np.unique(bodies)


def _problem(
    places: Places, layout: Layout, recorders: Sequence[str], slope_errors: np.ndarray
) -> Problem:
    _, firsts, owners = np.unique(recorders, return_index=True, return_inverse=True)
    bodies, speed = bodies_of(layout, recorders), layout.speed_of_sound
    deviations = [
        np.tile(np.maximum(layout.position_error / EVEN_SPREAD, LEAST_ERROR), bodies.shape[1]),
        np.full(len(firsts), OFFSET_ERROR),
        speed * slope_errors[firsts].clip(1e-12),
    ]
    return Problem(
        speed * places.delays,
        places.trust,
        places.clarity,
        places.times - places.times.mean(),
        walking_path(places.times, places.moments == 1),
        layout.mics,
        bodies.astype(float),
        np.eye(len(firsts))[owners],
        np.concatenate(deviations),
        layout.search_box(),
    )


def _solve(problem: Problem) -> Fit:
    first = problem.first(FIRST_PLACES)
    fit = fit_from(first, guesses(first, TRIES))
    if len(problem.times) > FIRST_PLACES or problem.path.size:
        return fit_from(problem, fit.unknowns[:FINAL_TRIES], SETTLED)
    return fit


def _mistake(problem: Problem, fit: Fit) -> Mistake | None:
    """The one that best explains why some microphones fit badly, or moved too far to fit."""
    losses = Linearized(problem, fit.some([0]), ARRIVAL_ERROR).losses[0]
    misfits = (problem.trust * losses).sum(0) / (problem.trust.sum(0) + 1)
    strain = np.square(problem.split(fit.unknowns[0] / problem.deviations)[0]).sum(1)
    doubts = misfits + strain / 50
    suspects = [mic for mic in np.argsort(-doubts)[:SUSPECTS].tolist() if doubts[mic] > SUSPECT]
    if not (possible := list(_possible_mistakes(problem, suspects))):
        return None

    def surprise(one: Problem, tries: int = QUICK_TRIES) -> float:
        """Minus the logarithm of the evidence, by Laplace's approximation."""
        one = one.first(FIRST_PLACES)
        equations = Linearized(one, fit_from(one, guesses(one, tries)).some([0]), ARRIVAL_ERROR)
        freedom = np.linalg.slogdet(equations.stiffness[0])[1] / 2 + np.log(one.deviations).sum()
        return float(equations.cost[0] + freedom)

    scored = [(surprise(one.problem) + one.nats, one) for one in possible]
    least, best = min(scored, key=lambda pair: pair[0])
    return best if least < surprise(problem, TRIES) else None


def _possible_mistakes(problem: Problem, suspects: list[int]) -> Iterator[Mistake]:
    moves, rough = slice(3 * problem.bodies.shape[1]), ROUGH_ERROR / EVEN_SPREAD
    if problem.deviations[moves].min() < rough / 2:
        deviations = problem.deviations.copy()
        deviations[moves] = deviations[moves].clip(rough)
        yield Mistake((), replace(problem, deviations=deviations), ROUGH_NATS)
    single = [mic for mic in suspects if problem.bodies[:, problem.bodies[mic].argmax()].sum() == 1]
    for mic in suspects:
        deviations, body = problem.deviations.copy(), problem.bodies[mic].argmax()
        deviations[3 * body : 3 * body + 3] = MISTYPED_ERROR
        yield Mistake((mic,), replace(problem, deviations=deviations))
    for place, mic in enumerate(single):
        for other in single[place + 1 :]:
            mics = problem.mics.copy()
            mics[[mic, other]] = mics[[other, mic]]
            yield Mistake((min(mic, other), max(mic, other)), replace(problem, mics=mics))


def _summary(
    problem: Problem, fit: Fit, places: Places, speed: float, mistakes: tuple[tuple[int, ...], ...]
) -> Survey:
    """The best try. Its errors take in how far off the others are that fit nearly as well."""
    equations = Linearized(problem, fit, ARRIVAL_ERROR)
    chances = np.exp((equations.cost[0] - equations.cost) / 2)
    chances /= chances.sum()
    covariance = np.linalg.inv(equations.stiffness[0])
    count = len(problem.deviations)
    rivals = (fit.unknowns - fit.unknowns[0]) * np.sqrt(chances)[:, None]
    # Rows whose squares add up to the variance.
    moves, offsets, slopes = problem.split(
        np.vstack([np.linalg.cholesky(covariance[:count, :count]).T, rivals])
    )

    giving_way = equations.giving_way[0]
    of_places = equations.place_covariance[0] + giving_way @ covariance @ giving_way.mT
    variances = of_places[:, 0, 0] + of_places[:, 1, 1]
    variances += chances @ np.square(fit.places - fit.places[0])[..., :2].sum(-1)
    heard = places.moments * places.trust.mean(1)
    move, offset, slope = problem.split(fit.unknowns[0])
    return Survey(
        mics=problem.mics + move,
        offsets=(offset - slope * places.times.mean()) / speed,
        slopes=slope / speed,
        places=fit.places[0, :, :3],
        mistakes=mistakes,
        misfit=float(np.average(equations.losses[0], weights=problem.trust)),
        mic_errors=np.linalg.norm(moves, axis=0),
        offset_errors=np.linalg.norm(offsets - offsets.mean(1, keepdims=True), axis=0),
        slope_errors=np.linalg.norm(slopes - slopes[:, :1], axis=0) / speed,
        place_error=float(np.quantile(variances, 0.5, weights=heard, method="inverted_cdf") ** 0.5),
    )

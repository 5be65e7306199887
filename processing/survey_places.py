"""The places that speech came from, known so far only by their arrivals."""

from typing import NamedTuple

import numpy as np

from .survey_arrivals import Arrivals

# An arrival under the first is none; a place needs the second; one over the third is trusted.
LEAST_CLARITY, PLACE_CLARITY, SURE_CLARITY = 0.05, 0.12, 0.3
SAME_PLACE = 0.0003  # seconds; a sway of the head changes an arrival by less
# The share of microphones that agree with a seat: in its moments, and if the rest heard an echo.
SEAT_SHARE, ECHO_SHARE = 0.74, 0.45
COMMON_SHARE = 0.3  # of the votes for the commonest delay; an earlier one with so many is direct
SEAT_MOMENTS, MOST_MOMENTS = 12, 100
TURN_SECONDS = 1.0  # moments this near are of one turn
LEAST_MICS, ROUNDS = 4, 2
STEP_SECONDS, STEP = 0.6, 0.0012  # in so long, a walker changes an arrival by at most so much


class Places(NamedTuple):
    """Seats, and single moments of those who walk or say little. The best heard come first."""

    times: np.ndarray  # [place], in seconds
    delays: np.ndarray  # [place, mic]: seconds after an unknown instant
    trust: np.ndarray  # [place, mic], from 0 to 1: that a delay is the direct sound's
    clarity: np.ndarray  # [place, mic]
    moments: np.ndarray  # [place]: how many came from there

    def some(self, kept: np.ndarray | slice) -> "Places":
        return Places(*(field[kept] for field in self))


class _Place(NamedTuple):
    time: float
    delays: np.ndarray  # [mic]; NaN where it was not heard
    votes: np.ndarray  # [mic]: the summed clarity of the moments that have that delay
    clarity: np.ndarray
    moments: int


def find_places(arrivals: Arrivals) -> Places:
    """Pools the moments of each seat, which share their errors and so must count only once."""
    times, mics = arrivals.times, arrivals.delays.shape[2]
    clarity = arrivals.clarity * (arrivals.clarity > np.c_[[LEAST_CLARITY, LEAST_CLARITY / 2]])
    delays = np.where(clarity, arrivals.delays, np.nan)
    seats, free = _seats(times, delays[:, 1], clarity[:, 1])
    free &= _overall(clarity[:, 0]) > PLACE_CLARITY
    for seat in seats:
        free &= _against(delays[:, 0], seat.delays)[1] < ECHO_SHARE
    found = seats + _passing(times[free], delays[free, 0], clarity[free, 0])
    votes = np.reshape([place.votes for place in found], (-1, mics))
    places = Places(
        np.array([place.time for place in found]),
        np.nan_to_num(np.reshape([place.delays for place in found], (-1, mics))),
        (votes / SURE_CLARITY).clip(0, 1) ** 2,
        np.reshape([place.clarity for place in found], (-1, mics)),
        np.array([place.moments for place in found]),
    )
    return places.some(np.argsort(-places.moments * places.trust.mean(1), kind="stable"))


def _overall(clarity: np.ndarray) -> np.ndarray:
    """[moment]: the mean over the microphones that heard it, if they are enough."""
    heard = np.count_nonzero(clarity, axis=1)
    return clarity.sum(1) / heard.clip(1) * (heard >= min(LEAST_MICS, clarity.shape[1]))


def _seats(
    times: np.ndarray, delays: np.ndarray, clarity: np.ndarray
) -> tuple[list[_Place], np.ndarray]:
    """Also [moment]: True for those that came from none."""
    overall = _overall(clarity)
    groups, free = [], overall > 0
    for leader in np.argsort(-overall)[: np.count_nonzero(overall)]:
        centre = delays[leader]
        for _ in range(ROUNDS):
            shifted, shares = _against(delays, centre)
            members = free & (shares >= SEAT_SHARE)
            if not free[leader] or members.sum() < SEAT_MOMENTS // 2:
                break
            centre, _ = _direct(shifted[members], clarity[members])
        else:
            groups.append((centre, members))
            free &= ~members

    # Within one turn, some microphones hear now the direct sound and now an echo.
    merged: list[tuple[np.ndarray, np.ndarray]] = []
    for centre, members in sorted(groups, key=lambda group: -group[1].sum()):
        for larger, its_members in merged:
            gaps = abs(times[members, None] - times[its_members]).min(1)
            same_turns = np.median(gaps) < TURN_SECONDS
            if _against(centre[None], larger)[1] >= (ECHO_SHARE if same_turns else SEAT_SHARE):
                its_members |= members
                break
        else:
            merged.append((centre, members))

    seats, free = [], np.ones(len(times), bool)
    for centre, members in merged:
        if members.sum() >= SEAT_MOMENTS:
            direct, votes = _direct(_against(delays[members], centre)[0], clarity[members])
            mean = clarity[members].sum(0) / np.count_nonzero(clarity[members], axis=0).clip(1)
            seats.append(_Place(times[members].mean(), direct, votes, mean, members.sum()))
            free &= ~members
    return seats, free


def _passing(times: np.ndarray, delays: np.ndarray, clarity: np.ndarray) -> list[_Place]:
    """The moments that are a step from their neighbours in time. The others are noise."""
    found = []
    for moment, time in enumerate(times):
        near = abs(times - time) < STEP_SECONDS
        if (_against(delays[near], delays[moment], STEP)[1] >= SEAT_SHARE).sum() > 1:
            found.append(_Place(time, delays[moment], clarity[moment], clarity[moment], 1))
    return found


def _against(
    delays: np.ndarray, centre: np.ndarray, within: float = SAME_PLACE
) -> tuple[np.ndarray, np.ndarray]:
    """Each moment's delays from the same instant as `centre`, and the share that then agree."""
    later = delays - centre
    known = np.isfinite(later).sum(1, keepdims=True)
    middle = np.take_along_axis(np.sort(later, axis=1), known // 2, axis=1)  # NaNs sort last
    agreeing = (abs(later - middle) < within).sum(1) / known[:, 0].clip(
        min(LEAST_MICS, len(centre))
    )
    return delays - middle, agreeing


def _direct(delays: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[moment, mic] each -> [mic]: the earliest delay on which many agree, and their weight."""
    delays, weights = np.nan_to_num(delays[:MOST_MOMENTS]), weights[:MOST_MOMENTS]
    near = (abs(delays[:, None] - delays) < SAME_PLACE / 2) * weights  # [moment, other, mic]
    support = near.sum(1)
    common = support >= np.minimum(
        support.max(0), np.maximum(COMMON_SHARE * support.max(0), 2 * SURE_CLARITY)
    )
    earliest = np.where(common, delays, np.inf).min(0)
    best = (support * (delays <= earliest + SAME_PLACE)).argmax(0)
    votes = np.take_along_axis(near, best[None, None], axis=0)[0]
    total = votes.sum(0)
    return np.where(total, (votes * delays).sum(0) / (total + 1e-30), np.nan), total

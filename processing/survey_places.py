"""The places that speech came from, known so far only by their arrivals."""

from typing import NamedTuple

import numpy as np

from .survey_arrivals import Arrivals

# An arrival under the first is none; a place needs the second; one over the third is trusted.
LEAST_CLARITY, PLACE_CLARITY, SURE_CLARITY = 0.05, 0.15, 0.3
SAME_PLACE = 0.0003  # seconds; a sway of the head changes an arrival by less
# The share of microphones that agree with a seat: in its moments, and if the rest heard an echo.
SEAT_SHARE, ECHO_SHARE = 0.74, 0.45
COMMON_SHARE = 0.3  # of the votes for the commonest delay; an earlier one with so many is direct
SEAT_MOMENTS, MOST_MOMENTS = 7, 100
LEAST_MICS = 4


class Places(NamedTuple):
    """Seats, and single moments of those who walk or say little. The best heard come first."""

    times: np.ndarray  # [place], in seconds
    delays: np.ndarray  # [place, mic]: seconds after an unknown instant
    trust: np.ndarray  # [place, mic], from 0 to 1: that a delay is the direct sound's
    clarity: np.ndarray  # [place, mic]
    moments: np.ndarray  # [place]: how many came from there

    def some(self, kept: np.ndarray | slice) -> "Places":
        return Places(*(field[kept] for field in self))


def find_places(arrivals: Arrivals) -> Places:
    """Pools the moments of each seat, which share their errors and so must count only once."""
    clarity = arrivals.clarity * (arrivals.clarity > LEAST_CLARITY)
    delays = np.where(clarity, arrivals.delays, np.nan)
    heard = np.count_nonzero(clarity, axis=2)
    overall = clarity.sum(2) / heard.clip(1) * (heard >= min(LEAST_MICS, clarity.shape[2]))
    seats, free = [], overall[:, 1] > 0
    for leader in np.argsort(-overall[:, 1])[: np.count_nonzero(overall[:, 1] > PLACE_CLARITY / 2)]:
        if not free[leader]:
            continue
        centre = delays[leader, 1]
        for _ in range(2):
            shifted, shares = _against(delays[:, 1], centre)
            members = free & (shares >= SEAT_SHARE)
            if members.sum() < SEAT_MOMENTS:
                break
            centre, votes = _direct(shifted[members], clarity[members, 1])
        else:
            mean = clarity[members, 1].sum(0) / np.count_nonzero(clarity[members, 1], axis=0).clip(
                1
            )
            seats.append((arrivals.times[members].mean(), centre, votes, mean, members.sum()))
            free &= ~members

    seats.sort(key=lambda seat: -seat[-1])
    places: list[tuple] = []
    for seat in seats:
        if not any(
            _against(seat[1][None], big[1])[1] >= (ECHO_SHARE if 3 * seat[-1] < big[-1] else 0.6)
            for big in places
        ):
            places.append(seat)
    alone = free & (overall[:, 0] > PLACE_CLARITY)
    for _, centre, *_ in places:
        alone &= _against(delays[:, 0], centre)[1] < ECHO_SHARE
    places += [
        (arrivals.times[m], delays[m, 0], clarity[m, 0], clarity[m, 0], 1)
        for m in np.flatnonzero(alone)
    ]
    times, centres, votes, means, moments = (
        np.array([place[n] for place in places]) for n in range(5)
    )
    centres, votes, means = (one.reshape(-1, clarity.shape[2]) for one in (centres, votes, means))
    trust = (votes / SURE_CLARITY).clip(0, 1) ** 2
    found = Places(times, np.nan_to_num(centres), trust, means, moments)
    return found.some(np.argsort(-moments * trust.mean(1), kind="stable"))


def _against(delays: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each moment's delays from the same instant as `centre`, and the share that then agree."""
    later = delays - centre
    known = np.isfinite(later).sum(1, keepdims=True)
    middle = np.take_along_axis(np.sort(later, axis=1), known // 2, axis=1)  # NaNs sort last
    agreeing = (abs(later - middle) < SAME_PLACE).sum(1) / known[:, 0].clip(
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

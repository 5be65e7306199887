"""Who is who from window to window.

Answers are first chained as if anyone might walk. A chain is then cut where it jumps just once, as
it does when someone else takes a turn, and its pieces go to whoever was last heard there.
"""

from bisect import bisect
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .answers import AGREEING_METRES, Found, Talker, Window, consensus, reach_of
from .talkers import FURTHEST_SAME, Heard, same_reach

WALKING_SPEED, LONGEST_STEP = 1.6, 2.2  # m/s; metres between two answers
LONGEST_PAUSE = 2.5  # seconds, after which nobody is followed
LEAST_STEP = 0.12  # metres; a shorter one may be a sway
STEADY_PACE = 3.0  # a walker's speed changes less than this many times from step to step
WALKER_ERROR = 0.03  # metres that the moment of an answer adds to its radius
TURNING_STEPS = 3
SMEAR = 0.8  # metres of a walker's path that may come out as two talkers in one window
LONE_ODDS = 3.0  # that it takes to be named for one window alone
LOST_RADII = 2.0  # a vague answer may be moved by so many of its radii


class Sighting(NamedTuple):
    window: int
    rank: int  # 0 for the window's main answer
    heard: Heard


Chain = list[Sighting]


def follow(
    windows: list[Window], heard: dict[int, list[Heard]]
) -> tuple[list[Window], list[Talker]]:
    """The windows with their talkers, and everyone, by how long they were heard.

    `heard` has the talkers of each window with sound, the main one first.
    """
    sightings = [
        [Sighting(window, rank, one) for rank, one in enumerate(_without_smears(talkers))]
        for window, talkers in sorted(_bridged(heard).items())
    ]
    pieces = [piece for chain in _chains(sightings) for piece in _cut(chain)]
    people = _people([_at_middles(piece, windows) for piece in pieces])
    named = [person for person in people if len(person) > 1 or _stands_alone(person[0])]
    named = sorted(named or people[:1], key=len, reverse=True)

    mains = {one.window: one.heard.found for person in people for one in person if not one.rank}
    listed: dict[int, dict[int, Talker]] = {window: {} for window in heard}
    everyone = []
    for number, person in enumerate(named, 1):
        for window, rank, one in person:
            listed[window][rank] = Talker.of(number, one.found)
        everyone.append(Talker.of(number, consensus([one.heard.found for one in person])))
    track = list(windows)
    for window, by_rank in listed.items():
        talkers = tuple(by_rank[rank] for rank in sorted(by_rank))
        track[window] = replace(windows[window].answered(mains[window]), talkers=talkers)
    return track, everyone


def _bridged(heard: dict[int, list[Heard]]) -> dict[int, list[Heard]]:
    """A window with little but echoes has a vague answer, which may be metres off.

    If nobody could have walked there, it is put between the sure answers round it.
    """
    mains = {window: main for window, (main, *_) in heard.items() if main.found.position}
    sure = sorted(window for window, main in mains.items() if main.found.radius <= AGREEING_METRES)
    bridged = dict(heard)
    for window, main in mains.items():
        after = bisect(sure, window)
        around = [mains[other] for other in sure[max(0, after - 1) : after + 1]]
        around = [one for one in around if abs(one.seconds - main.seconds) <= LONGEST_PAUSE]
        is_vague = main.found.radius > FURTHEST_SAME and len(heard[window]) == 1
        if not (is_vague and around and _can_walk(around[0], around[-1], LONGEST_STEP)):
            continue
        seconds = np.array([one.seconds for one in around])
        place = complex(np.interp(main.seconds, seconds, [one.place for one in around]))
        walked = WALKING_SPEED * abs(seconds - main.seconds).min() + AGREEING_METRES
        if walked < abs(place - main.place) < LOST_RADII * main.found.radius:
            found = _moved(main.found, place, main.place)
            bridged[window] = [replace(main, found=found, place=place)]
    return bridged


def _stands_alone(sighting: Sighting) -> bool:
    heard = sighting.heard
    sure = reach_of(heard.found) <= AGREEING_METRES
    return sure and (not sighting.rank or heard.log_odds > LONE_ODDS)


def _can_walk(one: Heard, other: Heard, longest: float) -> bool:
    metres, reach = abs(one.place - other.place), same_reach(one.found, other.found)
    walked = WALKING_SPEED * abs(one.seconds - other.seconds)
    return reach > 0 and metres <= max(reach, min(longest, walked + reach))


def _without_smears(talkers: list[Heard]) -> list[Heard]:
    kept: list[Heard] = []
    for one in talkers:
        if not any(one.found.position and _can_walk(one, other, SMEAR) for other in kept):
            kept.append(one)
    return kept


def _chains(windows: list[list[Sighting]]) -> list[Chain]:
    chains: list[Chain] = []
    recent: list[Chain] = []
    for sightings in windows:
        now = min(one.heard.seconds for one in sightings)
        recent = [chain for chain in recent if now - chain[-1].heard.seconds <= LONGEST_PAUSE]
        steps = [
            (abs(chain[-1].heard.place - one.heard.place), place, one.rank)
            for place, chain in enumerate(recent)
            for one in sightings
            if _can_walk(chain[-1].heard, one.heard, LONGEST_STEP)
        ]
        unchained = dict(enumerate(sightings))
        for _, place, rank in sorted(steps):
            if rank in unchained and recent[place][-1].window < sightings[0].window:
                recent[place].append(unchained.pop(rank))
        begun = [[one] for one in unchained.values()]
        chains += begun
        recent += begun
    return chains


def _walks(chain: Chain) -> np.ndarray:
    """[step]: whether each, with one next to it, goes on at a steady pace without turning back."""
    steps = np.diff([one.heard.place for one in chain])
    speeds = abs(steps) / np.diff([one.heard.seconds for one in chain]).clip(min=0.05)
    reaches = np.array([reach_of(one.heard.found) for one in chain])
    moves = abs(steps) > np.maximum(LEAST_STEP, np.minimum(reaches[1:], reaches[:-1]))
    steady = np.maximum(speeds[1:], speeds[:-1]) < STEADY_PACE * np.minimum(speeds[1:], speeds[:-1])
    onward = abs(steps[1:] + steps[:-1]) > 0.7 * np.maximum(abs(steps[1:]), abs(steps[:-1]))
    strides = np.pad(moves[1:] & moves[:-1] & steady & onward, 1)
    return (strides[1:] | strides[:-1])[: len(steps)]


def _cut(chain: Chain) -> list[Chain]:
    """At each jump that is not within a few steps of a walk, as a walker's turn is."""
    walks = _walks(chain)
    near_a_walk = [
        walks[max(0, step - TURNING_STEPS) : step + TURNING_STEPS + 1].any()
        for step in range(len(walks))
    ]
    pieces = [chain[:1]]
    for (last, one), walking in zip(pairwise(chain), near_a_walk, strict=True):
        if not walking and not _stays(last.heard, one.heard):
            pieces.append([])
        pieces[-1].append(one)
    return pieces


def _stays(last: Heard, one: Heard) -> bool:
    return abs(last.place - one.place) <= same_reach(last.found, one.found)


def _at_middles(piece: Chain, windows: list[Window]) -> Chain:
    """A walker is heard at some moment of a window. This puts them where they are in its middle."""
    walks = np.pad(_walks(piece), 1)
    seconds = np.array([one.heard.seconds for one in piece])
    if not walks.any() or not piece[0].heard.found.position or (np.diff(seconds) <= 0).any():
        return piece
    places = np.array([one.heard.place for one in piece])
    moved = []
    for one, walking in zip(piece, walks[1:] | walks[:-1], strict=True):
        if walking:
            middle = (windows[one.window].start + windows[one.window].end) / 2
            found = _moved(one.heard.found, _on_path(middle, seconds, places), one.heard.place)
            one = one._replace(heard=replace(one.heard, found=found))
        moved.append(one)
    return moved


def _on_path(moment: float, seconds: np.ndarray, places: np.ndarray) -> complex:
    """Between the places before and after, or onward from the two at an end."""
    after = int(seconds.searchsorted(moment).clip(1, len(seconds) - 1))
    share = (moment - seconds[after - 1]) / (seconds[after] - seconds[after - 1])
    return complex(places[after - 1] + share.clip(-1, 2) * (places[after] - places[after - 1]))


def _moved(found: Found, place: complex, heard_at: complex) -> Found:
    """The path may have bent, so the radius grows by half of the move."""
    azimuth = float(np.angle(place - complex(*found.origin), deg=True) % 360)
    radius = found.radius + WALKER_ERROR + abs(place - heard_at) / 2
    return replace(found, position=(place.real, place.imag), azimuth=azimuth, radius=radius)


def _people(pieces: list[Chain]) -> list[Chain]:
    people: list[Chain] = []
    for piece in sorted(pieces, key=lambda piece: piece[0][:2]):
        first = piece[0]
        earlier = [person for person in people if person[-1].window < first.window]
        there = [person for person in earlier if _stays(person[-1].heard, first.heard)]
        if there:
            max(there, key=len).extend(piece)
        else:
            people.append(list(piece))
    return people

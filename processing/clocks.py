"""Each recorder's start, drift and jumps, from the sound that they all heard."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from ..support.progress import track
from .clock_drift import (
    SLIP_PIECE_SECONDS,
    USUAL_DRIFT_PPM,
    RoughLags,
    Stretch,
    find_slope,
    follow,
    join,
    slips,
)
from .clock_lags import FRAMES_A_SECOND, Rises, matching_runs, moment_of_jump
from .retiming import Clock, Jump
from .tapes import Tape

# Seconds. From one talker to the next, the delay between two recorders may change by nearly this.
CLEAR_JUMP = 0.05
SLIGHTEST_STEP = 0.0003  # seconds; less is the error of measuring it
SAME_MOMENT = 0.5  # seconds
BLOCK = 2**15


class _Reference:
    """A recorder whose clock is known, on the shared clock, with silence where it lost sound."""

    def __init__(self, sound: Tape, rises: Rises, clock: Clock) -> None:
        self.sound, self.rises, self.clock = sound, rises, clock.moved(-clock.start)
        self.start = clock.start
        if clock.drift_ppm or clock.jumps:
            firsts = range(0, round(self.clock.end * sound.rate), BLOCK)
            blocks = (
                self.clock.resample(sound.at, sound.rate, first, np.zeros((sound.channels, BLOCK)))
                for first in firsts
            )
            self.sound = Tape(blocks, sound.channels, sound.rate)
            self.rises = Rises(self.sound)

    def clock_of(self, sound: Tape, rises: Rises) -> Clock | None:
        """None if that recorder heard something else."""
        runs = matching_runs(rises, self.rises)
        if not runs:
            return None
        times = np.array([run.start for run in runs]) / FRAMES_A_SECOND
        lags = np.array([run.lag for run in runs]) / FRAMES_A_SECOND
        jumped = 1 + np.flatnonzero(abs(np.diff(lags)) > CLEAR_JUMP)
        for place in jumped:
            frame = moment_of_jump(rises.tape, self.rises.tape, runs[place - 1], runs[place])
            times[place] = frame / FRAMES_A_SECOND
        times = np.maximum.accumulate(times)
        cuts = times[jumped].tolist()
        # The size of the reference's own jumps may be a little off.
        for jump in self.clock.jumps:
            moment = jump.time - lags[max(0, np.searchsorted(times + lags, jump.time) - 1)]
            if all(abs(moment - cut) > SAME_MOMENT for cut in cuts):
                cuts.append(moment)
        return _exact_clock(sound, self.sound, RoughLags(times, lags), cuts).moved(self.start)


def _exact_clock(own: Tape, other: Tape, rough: RoughLags, cuts: list[float]) -> Clock:
    """`cuts` are the moments at which it may have jumped."""

    def spans(moments: list[float]) -> list[tuple[float, float]]:
        inner = {moment for moment in moments if 0 < moment < own.seconds}
        return list(pairwise([0.0, *sorted(inner), own.seconds]))

    @cache
    def slope_over(*parts: tuple[float, float]) -> tuple[float, float]:
        return find_slope(own, other, [piece for part in parts for piece in rough.pieces(*part)])

    slope, error = slope_over(*spans(cuts))
    if error < USUAL_DRIFT_PPM * 1e-6:  # fingerprints last, so the talkers sit
        for span in spans(cuts):
            cuts = cuts + slips(own, other, rough.pieces(*span, SLIP_PIECE_SECONDS), slope)
    while True:
        slope, error = slope_over(*spans(cuts))
        stretches = join([follow(own, other, rough.pieces(*span), slope) for span in spans(cuts)])
        cuts = [float(b.times[0]) for a, b in pairwise(stretches) if _has_jumped(a, b)]
        if len(cuts) == len(stretches) - 1:
            return _as_clock(stretches, error)


def _has_jumped(before: Stretch, after: Stretch) -> bool:
    least = SLIGHTEST_STEP if before.matched and after.matched else CLEAR_JUMP + 1 / FRAMES_A_SECOND
    return bool(abs(after.lags[0] - before.lags[-1]) >= least)


def _as_clock(stretches: Sequence[Stretch], slope_error: float) -> Clock:
    own = np.array([pair for one in stretches for pair in pairwise(one.times)])
    lags = np.array([pair for one in stretches for pair in pairwise(one.lags)])
    return Clock(own, own + lags, 1e6 * slope_error)


def _losses_of_reference(clocks: Sequence[Clock]) -> list[Jump]:
    """Where most recorders seem to have too much sound, it is the reference that lost some."""
    surplus = sorted(
        Jump(jump.time, -jump.lost) for clock in clocks for jump in clock.jumps if jump.lost < 0
    )
    times, sizes = np.reshape(surplus, (-1, 2)).T
    losses = []
    for votes in np.split(np.arange(len(times)), 1 + np.flatnonzero(np.diff(times) > SAME_MOMENT)):
        if len(votes):
            time = float(np.median(times[votes]))
            if 2 * len(votes) >= sum(clock.start < time < clock.end for clock in clocks):
                losses.append(Jump(time, float(np.median(sizes[votes]))))
    return losses


def _with_losses(seconds: float, losses: Sequence[Jump]) -> Clock:
    losses = [loss for loss in losses if 0 < loss.time < seconds]
    own = np.array(list(pairwise([0.0, *(loss.time for loss in losses), seconds])))
    return Clock(own, own + np.cumsum([0.0, *(loss.lost for loss in losses)])[:, None])


def find_clocks(sounds: Mapping[str, Tape]) -> dict[str, Clock]:
    """The clocks of the largest group of recorders that heard the same, by that of its first.

    A recorder's offset is right only to about 30 ms, since sound takes that long to cross a room.
    """
    rises = {name: Rises(sound) for name, sound in sounds.items()}
    left = sorted(sounds, key=lambda name: -sounds[name].seconds)
    largest: dict[str, Clock] = {}
    while len(left) > len(largest):
        group = _group_of(left, sounds, rises)
        largest = max(largest, group, key=len)
        left = [name for name in left if name not in group]
    names = [name for name in sounds if name in largest]
    return {name: largest[name].against(largest[names[0]]) for name in names}


def _group_of(
    names: Sequence[str], sounds: Mapping[str, Tape], rises: Mapping[str, Rises]
) -> dict[str, Clock]:
    """The first of `names`, and all who heard the same."""

    def against(name: str, clock: Clock, others: Sequence[str]) -> dict[str, Clock]:
        reference = _Reference(sounds[name], rises[name], clock)
        found = {
            one: reference.clock_of(sounds[one], rises[one]) for one in track(others, "Clocks")
        }
        return {one: clock for one, clock in found.items() if clock}

    hub, *others = names
    own = Clock.steady(sounds[hub].seconds)
    clocks = against(hub, own, others)
    if losses := _losses_of_reference(list(clocks.values())):
        own = _with_losses(sounds[hub].seconds, losses)
        clocks = against(hub, own, others)
    clocks[hub], asked = own, {hub}
    # One that ran only before or after the hub overlaps the earliest or the latest of the rest.
    while unplaced := [name for name in others if name not in clocks]:
        ends = min(clocks, key=lambda n: clocks[n].start), max(clocks, key=lambda n: clocks[n].end)
        if not (link := next((name for name in ends if name not in asked), None)):
            break
        asked.add(link)
        clocks |= against(link, clocks[link], unplaced)
    return clocks

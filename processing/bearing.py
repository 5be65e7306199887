"""The directions of sounds, from microphones too close together to tell their distance.

Each time-frequency bin where a sound begins votes for the directions that explain it.
"""

from typing import NamedTuple

import numpy as np

from ..acoustics import SAMPLE_RATE, Layout
from ..acoustics.nodes import COMPACT_METRES
from ..acoustics.zones import distances, is_level_line, mirror_axis, towards_plus_x
from ..support.errors import require
from .onsets import (
    Onsets,
    agreement,
    correlations,
    curvatures,
    extra_paths,
    find_onsets,
    lags_a_metre,
)

MOST_MICS, MOST_ONSETS = 16, 2000
SHARPNESS = 6.0  # the inverse of the variance of an onset's phases
AZIMUTH_STEP = 2.0
AZIMUTHS, ELEVATIONS = np.arange(0.0, 360, AZIMUTH_STEP), np.arange(-90.0, 91, 10)
FLAT_ELEVATIONS = np.arange(0.0, 91, 7.5)  # a flat array hears above and below alike
FLAT_METRES = 0.002
# Degrees round the best direction, in which the fit is sought.
FINE_TURNS, FINE_TILTS = np.arange(-2.0, 3), np.arange(-10.0, 11)
# The error has three parts: what resampling the clip's moments shows; what early echoes add to all
# of them alike, which grows as the contrast falls under 1; and a talker's height above a line.
MOMENT_FRAMES, RESAMPLINGS, SAME_TALKER = 25, 200, 25.0
ECHO_ERROR, LINE_ELEVATION = 2.5, 30.0
NO_SPACE_METRES = 0.3  # between a line and the wall behind it
# For several talkers. An instant is the onsets of so many frames, which are mostly one talker's.
INSTANT_FRAMES, ONSETS_A_SECOND = 4, 1000
FULL_VOTE = 10.0  # an instant counts for at most one, and for most of that if it votes this clearly
TALKER_DEGREES, OWN_DEGREES = 5.0, 12.0  # the deviation of a talker's instants, and their reach
# A talker has so many instants, and this share of those of the talker who has the most.
LEAST_INSTANTS, LEAST_SHARE = 2.5, 0.1
VALLEY = 0.7  # between two talkers, the instants thin out to this share of the lesser one's
ODDS_SLOPE = 3.0


class Bearing(NamedTuple):
    azimuth: float  # degrees, counter-clockwise from +x
    error: float  # the talker is within this many degrees 90 % of the time
    mirror: float | None  # the direction that a line cannot tell from `azimuth`
    contrast: float  # how far the votes favour it over other directions; near 0 for diffuse noise
    fit: float  # up to 1, where each pair of microphones has the delay that it implies


def is_compact(layout: Layout) -> bool:
    return bool(distances(layout.mics).max() <= COMPACT_METRES)


def angle_between(first: np.ndarray | float, second: np.ndarray | float) -> np.ndarray:
    return np.abs((np.subtract(first, second) + 180) % 360 - 180)


class Poll(NamedTuple):
    layout: Layout  # of the microphones in use
    onsets: Onsets
    elevations: np.ndarray
    votes: np.ndarray  # [onset, azimuth, elevation]

    def of(self, chosen: np.ndarray) -> "Poll":
        onsets = Onsets(*(values[chosen] for values in self.onsets))
        return self._replace(onsets=onsets, votes=self.votes[chosen])


def find_bearing(audio: np.ndarray, layout: Layout) -> Bearing:
    """Of the main sound in audio [mic, sample] at 16 kHz."""
    return _winner(_poll(audio, layout, MOST_ONSETS))


def find_bearings(audio: np.ndarray, layout: Layout) -> list[tuple[Bearing, float]]:
    """Of every talker, each with rough log-odds of being one.

    An echo follows its sound within an instant, and is fainter, so it seldom wins one.
    """
    poll = _poll(audio, layout, round(ONSETS_A_SECOND * audio.shape[1] / SAMPLE_RATE))
    _, instant_of = np.unique(poll.onsets.frames // INSTANT_FRAMES, return_inverse=True)
    members = (np.arange(instant_of.max() + 1)[:, None] == instant_of).astype(np.float32)
    votes = np.tensordot(members, poll.votes, 1).max(2)  # [instant, azimuth]
    if (axis := mirror_axis(poll.layout.mics)) is not None:
        votes = np.where((AZIMUTHS - axis) % 360 <= 180, votes, votes.mean(1, keepdims=True))
    choices, weights = votes.argmax(1), np.tanh((votes.max(1) - votes.mean(1)) / FULL_VOTE)
    apart = angle_between(AZIMUTHS[:, None], AZIMUTHS[choices])
    peaks = AZIMUTHS[_separate_peaks(np.exp(-0.5 * (apart / TALKER_DEGREES) ** 2) @ weights)]
    off = angle_between(AZIMUTHS[choices], peaks[:, None])  # [peak, instant]
    owned = (off <= OWN_DEGREES) & (off.argmin(0) == np.arange(len(peaks))[:, None])
    support = owned @ weights
    needed = max(LEAST_INSTANTS, LEAST_SHARE * support.max())
    return [
        (_winner(poll.of(own[instant_of])), ODDS_SLOPE * float(np.log(instants / needed)))
        for own, instants in zip(owned, support, strict=True)
        if instants > needed
    ]


def _separate_peaks(density: np.ndarray) -> np.ndarray:
    """[place], round a circle: whether a valley parts each from every higher one."""
    steps = np.arange(len(density))
    separate = np.ones(len(density), bool)
    for way in (1, -1):
        onward = density[(steps[:, None] + way * steps) % len(steps)]  # [place, step]
        before_valley = np.minimum.accumulate(onward, axis=1) >= VALLEY * density[:, None]
        separate &= ~(before_valley & (onward > density[:, None])).any(1)
    return separate


def _poll(audio: np.ndarray, layout: Layout, most_onsets: int) -> Poll:
    require(np.ptp(layout.mics[:, :2], axis=0).any(), "A vertical array cannot tell a direction.")
    used = np.unique(np.linspace(0, len(audio) - 1, MOST_MICS).round().astype(int))
    mics, onsets = layout.mics[used], find_onsets(audio[used], most_onsets)
    # A level line hears only the angle to its axis, which is taken to be all azimuth.
    level_line, flat = is_level_line(mics), np.ptp(mics[:, 2]) < FLAT_METRES
    elevations = np.zeros(1) if level_line else FLAT_ELEVATIONS if flat else ELEVATIONS
    directions = _directions(AZIMUTHS, elevations)
    leads = directions @ (mics - mics.mean(0)).T / layout.speed_of_sound
    # The share of all directions in space that each stands for, as diffuse sound fills them.
    pole = mics[-1] - mics[0] if level_line else np.array([0, 0, 1])
    areas = np.linalg.norm(np.cross(directions, pole), axis=-1)
    return Poll(layout.subset(used), onsets, elevations, _votes(onsets, leads, areas / areas.sum()))


def _winner(poll: Poll) -> Bearing:
    layout, onsets, elevations, votes = poll
    total = votes.sum(0)
    azimuth, elevation = _between_steps(total.max(1)), elevations[total.max(0).argmax()]
    fit = _fit(onsets, layout, azimuth, elevation)
    contrast = float((total.max() - total.mean()) / onsets.weights.sum()) + 1e-6
    # Towards the poles, a small change of direction is a large one of azimuth.
    echo_error = max(ECHO_ERROR, ECHO_ERROR / contrast) / np.cos(np.radians(elevation))
    error = min(180, np.hypot(_resampled_error(votes, onsets.frames, azimuth), echo_error))
    mirror = None
    if (axis := mirror_axis(layout.mics)) is not None:
        error = _line_error(error, azimuth, axis) if is_level_line(layout.mics) else error
        azimuth, mirror = _sides(azimuth, axis, layout)
        mirror = None if mirror is None or angle_between(azimuth, mirror) <= error else mirror
    return Bearing(azimuth, float(error), mirror, contrast, fit)


def _directions(azimuths: np.ndarray, elevations: np.ndarray) -> np.ndarray:
    """Unit vectors, [azimuth, elevation, 3]."""
    turn, tilt = np.meshgrid(np.radians(azimuths), np.radians(elevations), indexing="ij")
    return np.stack([np.cos(turn) * np.cos(tilt), np.sin(turn) * np.cos(tilt), np.sin(tilt)], -1)


def _votes(onsets: Onsets, leads: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """[onset, azimuth, elevation]: weighted log-likelihoods.

    leads [azimuth, elevation, mic]: the seconds by which each microphone hears a direction early.
    """
    mics = leads.shape[-1]
    turns = (2 * np.pi * leads).reshape(-1, mics).T.astype(np.float32)
    match = np.zeros((len(onsets.hertz), turns.shape[1]), np.float32)
    for hertz in np.unique(onsets.hertz).tolist():
        steering, rows = np.cos(hertz * turns) - 1j * np.sin(hertz * turns), onsets.hertz == hertz
        match[rows] = np.abs(onsets.phases[rows] @ steering / mics) ** 2
    likelihood = np.exp(SHARPNESS * match)
    # An onset is as likely to be an echo or another talker, so none can veto a direction.
    stray = likelihood @ shares.astype(np.float32).reshape(-1, 1)
    votes = np.log1p(likelihood / stray) * onsets.weights[:, None]
    return votes.reshape(-1, *leads.shape[:2])


def _between_steps(scores: np.ndarray) -> float:
    """The azimuth at the top of a parabola through the best score and its neighbours."""
    best = int(scores.argmax())
    before, peak, after = scores.take([best - 1, best, best + 1], mode="wrap").tolist()
    shift = (after - before) / (2 * (2 * peak - before - after) + 1e-12)
    return float(AZIMUTHS[best] + AZIMUTH_STEP * shift) % 360


def _resampled_error(votes: np.ndarray, frames: np.ndarray, azimuth: float) -> float:
    """How far the peak moves in 90 % of bootstrap draws of the clip's moments."""
    near = angle_between(AZIMUTHS, azimuth) <= SAME_TALKER
    moment = frames // MOMENT_FRAMES
    members = (np.unique(moment)[:, None] == moment).astype(np.float32)
    counts = np.random.default_rng(0).exponential(size=(RESAMPLINGS, len(members)))
    totals = np.tensordot(counts, np.tensordot(members, votes[:, near], 1), 1)
    return float(np.quantile(angle_between(AZIMUTHS[near][totals.max(2).argmax(1)], azimuth), 0.9))


def _line_error(error: float, azimuth: float, axis: float) -> float:
    """A line measures the cosine of the angle to its axis, which changes little near its ends."""
    cosine = abs(np.cos(np.radians(azimuth - axis)))
    nearest_end = min(1, cosine / np.cos(np.radians(LINE_ELEVATION)) + np.radians(error))
    return max(error, np.degrees(np.arccos(cosine) - np.arccos(nearest_end)))


def _sides(azimuth: float, axis: float, layout: Layout) -> tuple[float, float | None]:
    """A direction and its mirror image in a line: first the one with more of the room before it.

    With no room, that is the one towards +y, or +x. Behind a line on a wall there is nobody.
    """
    axis = towards_plus_x(axis)
    off_axis = float(angle_between(azimuth, axis))
    sides = [(axis + off_axis) % 360, (axis - off_axis) % 360]
    if layout.room is None:
        return sides[0], sides[1]
    centre = layout.mics.mean(0)[:2]
    normal = np.array([-np.sin(np.radians(axis)), np.cos(np.radians(axis))])
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * layout.room[:2]
    depths = [((corners - centre) @ way).max() for way in (normal, -normal)]
    first, second = sides if depths[0] >= depths[1] else sides[::-1]
    return first, second if min(depths) > NO_SPACE_METRES else None


def _fit(onsets: Onsets, layout: Layout, azimuth: float, elevation: float) -> float:
    """The pairs' correlations at the delays of a talker about there, over their highest ones."""
    mics, correlation = layout.mics - layout.mics.mean(0), correlations(onsets)
    directions = _directions(azimuth + FINE_TURNS, elevation + FINE_TILTS)[:, :, None]
    paths = extra_paths(mics, directions, curvatures(distances(mics).max()))
    highest = correlation.max(-1)[np.triu_indices(len(mics), 1)].mean()
    return float(agreement(correlation, paths * lags_a_metre(layout)).max() / highest)

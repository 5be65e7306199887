"""Sources that move: their sound is cross-faded between responses at stops along the path.

Each stop's share is first delayed by how much further from each microphone the source really is.
The direct sound is then exact at every moment, Doppler shift included, and stops may be far apart.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor
from torch.nn.functional import pad

from ..acoustics import SPEED_OF_SOUND
from ..support.devices import to_device
from .images import fft_size
from .rooms import CLEARANCE, clear_of
from .scene import Scene
from .sources import Trajectory

# Stops are this close, unless that would put them less than STOP_SECONDS apart.
STOP_METRES, STOP_DEGREES, STOP_SECONDS = 0.04, 15.0, 1.0
WIDEST_TURN = 120.0  # degrees between two stops, however quick
STOPS_AT_ONCE = 32  # bounds the memory that a long walk takes
UPSAMPLE, TAPS = 8, 32  # the dry signal is upsampled, and then interpolated linearly
KNOT = 64  # samples between those at which the delay is worked out
DIRECT_METRES = 0.5  # what arrives this soon after the direct sound moves with it
LEVEL_TOLERANCE = 0.06  # half a decibel
SPEECH_HZ = 500  # where most of its energy is


Responses = Callable[[np.ndarray, np.ndarray], Tensor]  # points and facings -> [stop, mic, tap]


def along_path(signal: Tensor, path: Trajectory, scene: Scene, responses_at: Responses) -> Tensor:
    """signal [sample], from the start of the lead-in -> [mic, sample].

    The fade comes before the response, so echoes ring on from where their sound was made.
    """
    knots = np.arange(0, len(signal) + KNOT, KNOT)
    moments = (knots - scene.lead_in) / scene.sample_rate
    points, facings = path.position(moments), path.facing(moments)
    progress = _progress(moments, points, facings)
    stops = np.unique(progress.searchsorted(np.arange(progress[-1] + 1)))  # as knots
    places = clear_of(points[stops], scene.mics, scene.room.size)
    distances, at_stops = (
        cdist(scene.mics, points),
        cdist(scene.mics, places),
    )  # [mic, knot or stop]
    faded_gains = np.array([np.interp(progress, progress[stops], 1 / row) for row in at_stops])
    shortfalls = 1 / distances.clip(min=CLEARANCE) / faded_gains - 1

    wet = signal.new_zeros(len(scene.mics), len(signal))
    samples_a_metre = scene.sample_rate / SPEED_OF_SOUND
    for stop, response in enumerate(_in_turn(places, facings[stops], responses_at)):
        near = slice(max(stop - 1, 0), stop + 2)
        span, metres = slice(stops[near][0], stops[near][-1] + 1), at_stops[:, [stop]]
        start = knots[span.start]
        fade = np.interp(progress[span], progress[stops[near]], stops[near] == stops[stop])
        piece = _delayed(signal, start, (distances[:, span] - metres) * samples_a_metre)
        piece *= _between_knots(fade, signal)

        first_echo = to_device((metres + DIRECT_METRES) * samples_a_metre, signal.device)
        direct = response * (torch.arange(response.shape[1], device=signal.device) < first_echo)
        whole = direct.lerp(response, _echo_gain(fade, places[near]))
        heard = _convolved(piece, whole[:, : len(signal) - start])[:, : len(signal) - start]
        # Where the source passes close by, its level does not run straight from stop to stop.
        if len(passed := np.flatnonzero(np.abs(shortfalls[:, span]).max(1) > LEVEL_TOLERANCE)):
            rows = to_device(passed, signal.device, torch.int64)
            lacking = piece[rows] * _between_knots(shortfalls[passed, span], signal)
            taps = math.ceil((metres[passed].max() + DIRECT_METRES) * samples_a_metre)
            more = _convolved(lacking, direct[rows, :taps])[:, : heard.shape[1]]
            heard[:, : more.shape[1]].index_add_(0, rows, more)
        wet[:, start : start + heard.shape[1]] += heard
    return wet


def _convolved(pieces: Tensor, responses: Tensor) -> Tensor:
    size = fft_size(pieces.shape[1] + responses.shape[1])
    return torch.fft.irfft(torch.fft.rfft(pieces, size).mul_(torch.fft.rfft(responses, size)), size)


def _progress(moments: np.ndarray, points: np.ndarray, facings: np.ndarray) -> np.ndarray:
    """[knot]: it rises from 0 as the source moves, and is a whole number at each stop."""
    metres, degrees = np.linalg.norm(np.diff(points, axis=0), axis=1), np.abs(np.diff(facings))
    steps = np.maximum(metres / STOP_METRES, degrees / STOP_DEGREES) + 1e-9
    most = np.maximum(np.diff(moments) / STOP_SECONDS, degrees / WIDEST_TURN)
    progress = np.append(0, np.minimum(steps, most).cumsum())
    return progress / progress[-1] * max(1, round(progress[-1]))


def _in_turn(places: np.ndarray, facings: np.ndarray, responses_at: Responses) -> Iterator[Tensor]:
    for first in range(0, len(places), STOPS_AT_ONCE):
        some = slice(first, first + STOPS_AT_ONCE)
        yield from responses_at(places[some], facings[some])


def _between_knots(values: np.ndarray, like: Tensor) -> Tensor:
    """[..., knot] -> [..., sample]"""
    at_knots = to_device(values, like.device)[..., None]
    shares = torch.arange(KNOT, device=like.device) / KNOT
    return torch.lerp(at_knots[..., :-1, :], at_knots[..., 1:, :], shares).flatten(-2)


def _delayed(signal: Tensor, start: int, delays: np.ndarray) -> Tensor:
    """[mic, sample]: the signal from `start` on, later by delays [mic, knot] in samples."""
    # The sound that is delayed to a moment was made a little earlier, and so somewhere else.
    delays = delays * (1 - np.gradient(delays, KNOT, axis=1))
    early = _between_knots(-UPSAMPLE * delays, signal)  # in places of the upsampled signal
    samples, margin = early.shape[1], math.ceil(np.abs(delays).max()) + 1
    fine = _upsampled(signal, start - margin, start + samples + margin)
    # Whole places are counted apart from the delays, since fp32 could not hold their sum.
    whole, steps = early.floor(), torch.arange(margin, margin + samples, device=signal.device)
    places = whole.int().add_(UPSAMPLE * steps.int()).flatten()
    before, after = (part.index_select(0, places).view_as(early) for part in (fine, fine[1:]))
    return before.lerp_(after, early.sub_(whole))


def _upsampled(signal: Tensor, start: int, end: int) -> Tensor:
    """That part, with silence beyond the signal's ends."""
    first, last = start - TAPS // 2 + 1, end + TAPS // 2
    part = pad(signal[max(first, 0) : last], (max(-first, 0), max(last - len(signal), 0)))
    return (part.unfold(0, TAPS, 1) @ _interpolator(signal.device)).flatten()


@cache
def _interpolator(device: torch.device) -> Tensor:
    """[tap, place]: a Hann-windowed sinc."""
    offsets = np.arange(TAPS)[:, None] - (TAPS // 2 - 1) - np.arange(UPSAMPLE) / UPSAMPLE
    return to_device(np.sinc(offsets) * np.cos(np.pi * offsets / TAPS) ** 2, device)


def _echo_gain(fade: np.ndarray, places: np.ndarray) -> float:
    """Echoes from stops far apart are unrelated, so a fade between them would lose some power."""
    apart = np.linalg.norm(np.diff(places, axis=0), axis=1).mean()
    coherence = max(0, np.sinc(2 * SPEECH_HZ * apart / SPEED_OF_SOUND))
    return math.sqrt(fade.sum() / (fade * (fade + coherence * (1 - fade))).sum())

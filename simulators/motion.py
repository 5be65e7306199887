"""Sources that move: their sound is cross-faded between responses at stops along the path.

Each stop's share is first delayed by how much further from each microphone the source really is.
The direct sound is then exact at every moment, Doppler shift included, and stops may be far apart.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..acoustics import SPEED_OF_SOUND
from ..support.devices import to_device
from .images import fft_size
from .scene import Scene
from .sources import Trajectory

# Stops are this close, unless that would put them less than STOP_SECONDS apart.
STOP_METRES, STOP_DEGREES, STOP_SECONDS = 0.04, 15.0, 1.0
WIDEST_TURN = 120.0  # degrees between two stops, however quick
STOPS_AT_ONCE = 32  # bounds the memory that a long walk takes
UPSAMPLE, TAPS = 8, 32  # the dry signal is upsampled, and then interpolated linearly
KNOT = 64  # samples between those at which the delay is worked out
DIRECT_METRES = 0.5  # what arrives this soon after the direct sound moves with it
SPEECH_HZ = 500  # where most of its energy is


def along_path(
    signal: Tensor, path: Trajectory, scene: Scene, responses_at: Callable[[np.ndarray], Tensor]
) -> Tensor:
    """signal [sample], from the start of the lead-in -> [mic, sample].

    `responses_at` takes moments [stop] and gives [stop, mic, tap]. The fade comes before the
    response, so echoes ring on from where their sound was made.
    """
    knots = np.arange(0, len(signal) + KNOT, KNOT)
    moments = (knots - scene.lead_in) / scene.sample_rate
    points = path.position(moments)
    distances = np.linalg.norm(points - scene.mics[:, None], axis=-1)  # [mic, knot]
    progress = _progress(moments, points, path.facing(moments))
    stops = progress.searchsorted(np.arange(progress[-1] + 1))  # as knots
    wet = signal.new_zeros(len(scene.mics), len(signal))
    for number, response in enumerate(_in_turn(moments[stops], responses_at)):
        stop, neighbours = stops[number], stops[max(number - 1, 0) : number + 2]
        span = slice(neighbours[0], neighbours[-1] + 1)
        start, end = knots[neighbours[[0, -1]]]
        further = distances[:, span] - distances[:, [stop]]
        piece = _delayed(signal, start, further * scene.sample_rate / SPEED_OF_SOUND)
        piece *= _between_knots(
            np.interp(progress[span], progress[neighbours], neighbours == stop), signal
        )
        apart = np.linalg.norm(np.diff(points[neighbours], axis=0), axis=1).mean()
        response = _with_even_echoes(response, distances[:, [stop]], apart, scene.sample_rate)
        taps = min(response.shape[-1], len(signal) - start)
        size = fft_size(end - start + taps)
        spectrum = torch.fft.rfft(piece, size).mul_(torch.fft.rfft(response[:, :taps], size))
        heard = torch.fft.irfft(spectrum, size)[:, : len(signal) - start]
        wet[:, start : start + heard.shape[1]] += heard
    return wet


def _progress(moments: np.ndarray, points: np.ndarray, facings: np.ndarray) -> np.ndarray:
    """[knot]: it rises from 0 as the source moves, and is a whole number at each stop."""
    metres, degrees = np.linalg.norm(np.diff(points, axis=0), axis=1), np.abs(np.diff(facings))
    steps = np.maximum(metres / STOP_METRES, degrees / STOP_DEGREES) + 1e-9
    most = np.maximum(np.diff(moments) / STOP_SECONDS, degrees / WIDEST_TURN)
    progress = np.append(0, np.minimum(steps, most).cumsum())
    return progress / progress[-1] * max(1, round(progress[-1]))


def _in_turn(stops: np.ndarray, responses_at: Callable[[np.ndarray], Tensor]) -> Iterator[Tensor]:
    for first in range(0, len(stops), STOPS_AT_ONCE):
        yield from responses_at(stops[first : first + STOPS_AT_ONCE])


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


def _with_even_echoes(response: Tensor, distances: np.ndarray, apart: float, rate: float) -> Tensor:
    """Echoes from stops far apart are unrelated, so a fade would lose a third of their power."""
    coherence = max(0, np.sinc(2 * SPEECH_HZ * apart / SPEED_OF_SOUND))
    first_echo = to_device((distances + DIRECT_METRES) * rate / SPEED_OF_SOUND, response.device)
    is_direct = torch.arange(response.shape[-1], device=response.device) < first_echo
    return response.where(is_direct, response * math.sqrt(3 / (2 + coherence)))

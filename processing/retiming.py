"""A recorder's clock against a shared one, and its sound resampled to the shared one."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..acoustics.recording import BLOCK_SECONDS, Recording, Source

TAPS, KAISER_BETA, PHASES = 32, 7.0, 1024  # flat to 0.85 of the Nyquist frequency
RUN = 64  # samples that share a filter; at 100 ppm each is then within 0.003 samples of its time
LEAST_JUMP = 0.002  # seconds; a smaller step is closed, but is not worth a report

Fetch = Callable[[int, int], np.ndarray]  # first sample, count -> [channel, count]


class Jump(NamedTuple):
    time: float  # on the shared clock
    lost: float  # seconds of sound; negative if the recorder has that much too many


@dataclass(frozen=True, eq=False)
class Clock:
    """A recorder's sound in pieces, each of which runs evenly. All times are seconds."""

    own: np.ndarray  # [piece, 2]: where each begins and ends in the recorder's file
    shared: np.ndarray  # [piece, 2]: and on the shared clock
    drift_error_ppm: float = 0.0  # a standard deviation

    @classmethod
    def steady(cls, seconds: float, start: float = 0.0, drift_error_ppm: float = 0.0) -> "Clock":
        own = np.array([[0.0, seconds]])
        return cls(own, own + start, drift_error_ppm)

    @property
    def start(self) -> float:
        return float(self.shared[0, 0])

    @property
    def end(self) -> float:
        return float(self.shared[-1, 1])

    @property
    def drift_ppm(self) -> float:
        """How many more samples it takes in a million."""
        return float(1e6 * (np.diff(self.own).sum() / np.diff(self.shared).sum() - 1))

    @property
    def jumps(self) -> list[Jump]:
        ends, starts = self.shared[:-1, 1].tolist(), self.shared[1:, 0].tolist()
        steps = [Jump(end, start - end) for end, start in zip(ends, starts, strict=True)]
        return [step for step in steps if abs(step.lost) >= LEAST_JUMP]

    def moved(self, seconds: float, slope: float = 0.0) -> "Clock":
        """Each shared time t becomes t + seconds + slope t."""
        return Clock(self.own, self.shared * (1 + slope) + seconds, self.drift_error_ppm)

    def against(self, other: "Clock") -> "Clock":
        """With `other` as the shared clock: from its first sample, and with its jumps closed."""
        lengths = np.diff(other.shared)[:, 0]
        gained = np.diff(other.own)[:, 0] - lengths
        ahead = np.column_stack([gained.cumsum() - gained, gained.cumsum()])
        inside = self.shared.clip(other.start, other.end)
        correction = np.interp(inside, np.maximum.accumulate(other.shared.ravel()), ahead.ravel())
        correction += (self.shared - inside) * 1e-6 * other.drift_ppm
        error = 0.0 if self is other else np.hypot(self.drift_error_ppm, other.drift_error_ppm)
        return Clock(self.own, self.shared - other.start + correction, float(error))

    def resample(self, fetch: Fetch, rate: float, first: int, out: np.ndarray) -> np.ndarray:
        """Fills `out` [channel, sample], which begins at the shared clock's sample `first`.

        Where the recorder heard nothing, `out` is left alone. `fetch` is asked in rising order.
        """
        edges = (np.ceil(self.shared * rate - 1e-3) - first).clip(0, out.shape[1]).astype(int)
        for piece in np.flatnonzero(edges[:, 0] < edges[:, 1]):
            own, shared, (start, stop) = self.own[piece], self.shared[piece], edges[piece]
            step = (own[1] - own[0]) / (shared[1] - shared[0])
            place = own[0] * rate + (first + start - shared[0] * rate) * step
            out[:, start:stop] = _interpolate(fetch, place, step, stop - start)
        return out


@cache
def _filters() -> np.ndarray:
    """[phase, tap]: windowed sincs that read phase / PHASES of a sample later."""
    distance = np.arange(TAPS) - (TAPS // 2 - 1) - np.arange(PHASES)[:, None] / PHASES
    window = np.i0(KAISER_BETA * np.sqrt(1 - (2 * distance / TAPS) ** 2)) / np.i0(KAISER_BETA)
    return (np.sinc(distance) * window).astype(np.float32)


def _interpolate(fetch: Fetch, place: float, step: float, count: int) -> np.ndarray:
    """[channel, count]: the sound at the samples place, place + step, and so on."""
    starts = np.arange(0, count, RUN)
    places = place + starts * step + (step - 1) * (RUN - 1) / 2
    whole, phases = np.divmod(np.round(places * PHASES).astype(int), PHASES)
    if not phases.any() and whole[-1] - whole[0] == starts[-1]:
        return fetch(int(whole[0]), count)
    span = RUN + TAPS - 1
    sound = fetch(int(whole[0]) - (TAPS // 2 - 1), int(whole[-1] - whole[0]) + span)
    runs = sliding_window_view(np.ascontiguousarray(sound), span, axis=1)[:, whole - whole[0]]
    taps = sliding_window_view(runs, TAPS, axis=2)  # [channel, run, sample, tap]
    return np.einsum("crst,rt->crs", taps, _filters()[phases]).reshape(len(sound), -1)[:, :count]


class _Reader:
    """A `Fetch` on a source that can only be read from its start."""

    def __init__(self, source: Source) -> None:
        self.blocks = source.read(int(BLOCK_SECONDS * source.rate))
        opening = next(self.blocks)
        # A DC offset would click wherever silence is put in.
        self.offset = opening.mean(1, keepdims=True)
        self.held, self.first = np.pad(opening - self.offset, ((0, 0), (TAPS, 0))), -TAPS

    def __call__(self, first: int, count: int) -> np.ndarray:
        while self.first + self.held.shape[1] < first + count:
            passed = np.clip(first - TAPS - self.first, 0, self.held.shape[1])
            block = next(self.blocks, np.repeat(self.offset, RUN + TAPS, axis=1)) - self.offset
            self.held = np.concatenate([self.held[:, passed:], block], axis=1)
            self.first += passed
        return self.held[:, first - self.first :][:, :count]


class _Retimed:
    def __init__(self, source: Source, clock: Clock) -> None:
        self.source, self.clock = source, clock
        self.rate, self.channels = source.rate, source.channels
        self.frames = max(0, round(clock.end * source.rate))

    def read(self, size: int) -> Iterator[np.ndarray]:
        fetch = _Reader(self.source)
        for first in range(0, self.frames, size):
            silence = np.zeros((self.channels, min(size, self.frames - first)), np.float32)
            yield self.clock.resample(fetch, self.rate, first, silence)


def retimed(recording: Recording, clocks: Mapping[str, Clock]) -> Recording:
    """A view on the shared clock, from its time 0. A channel is zero where it heard nothing."""
    recorders = recording.recorders
    edges = [0, *(c for c in range(1, len(recorders)) if recorders[c] != recorders[c - 1])]
    sources = [
        _Retimed(source, clocks[recorders[channels[0]]])
        for channels in np.split(np.arange(len(recorders)), edges[1:])
        for source in recording.select(channels).sources
    ]
    starts = [max(0.0, clocks[name].start) for name in recorders]
    return Recording(sources, recorders, recording.files, starts)

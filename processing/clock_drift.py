"""Step 2 of finding a clock: its drift and the size of its jumps, to a fraction of a sample.

The whitened cross-spectrum of two recorders is a fingerprint of where a talker sits, echoes and
all. When that talker speaks again, the fingerprint comes back, delayed by as much as the clocks
have slipped meanwhile. Nothing needs to know who talks when.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy  # it loads each part on first use, which spares the other commands
from numpy.lib.stride_tricks import sliding_window_view

from .tapes import Tape

BLOCK_SECONDS = 0.512  # two frames of this length, which overlap by half, make a block
BAND_HZ = (80, 3700)
HERTZ = np.arange(int(BAND_HZ[1] * BLOCK_SECONDS)) / BLOCK_SECONDS
DELAYS = 8192  # at which two fingerprints are compared, round one block's length
PIECE_SECONDS = 60.0  # that are added up to one fingerprint, at most
DRIFT_SECONDS = 600.0  # are enough to find the drift from
MOST_DRIFT_PPM, USUAL_DRIFT_PPM, DRIFT_STEP_PPM = 500.0, 60.0, 1.0
NEAREST_BLOCKS = 2  # nearer ones overlap
# A sway of the head moves the direct sound as a slip of the clock would, but moves the echoes
# every way. So no path counts for more than so many deviations of the correlation, and two blocks
# count by this power of their likeness, which is that of the postures.
LOUDEST_PATH, LIKENESS_POWER = 2.0, 4
SWAY_SECONDS = 12e-6  # by how much a talker's fingerprint moves when the clocks do not
# Deviations from chance. Half a minute gives 100 if the talkers sit, and up to 15 if they walk.
SURE, VERY_SURE, SEATED = 5.5, 9.0, 20.0
SEATED_SECONDS = 6.0  # a fingerprint that lasts this long is a sitter's, however faint
# How far from its expected lag a piece is sought: where it runs on, and after a jump.
WANDER_SECONDS, JUMP_ERROR_SECONDS = 0.001, 0.06
SLIP_PIECE_SECONDS = 4.0
LEAST_SLIP = 0.004  # seconds; a talker who shifts in their seat gives less
MEMORY = 0.98  # the share of the known fingerprints that is kept, with each new one
LOOK_AHEAD = 8  # stretches


class Piece(NamedTuple):
    """Seconds of a recorder's own time, and roughly how much later the other has the same."""

    start: float
    stop: float
    lag: float

    @property
    def middle(self) -> float:
        return (self.start + self.stop) / 2


class RoughLags(NamedTuple):
    times: np.ndarray  # from which each lag holds
    lags: np.ndarray

    def pieces(self, start: float, stop: float, longest: float = PIECE_SECONDS) -> list[Piece]:
        edges = np.linspace(start, stop, math.ceil((stop - start) / longest) + 1)
        moments = np.linspace(edges[:-1], edges[1:], 17)[1:-1]
        holding = (np.searchsorted(self.times, moments, "right") - 1).clip(0)
        lags = np.median(self.lags[holding], axis=0)
        return list(map(Piece, edges[:-1].tolist(), edges[1:].tolist(), lags.tolist()))


def _fingerprints(own: Tape, other: Tape, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
    """[block, bin], delayed by as much as the piece's lag is too short; and their times."""
    size, rate = round(BLOCK_SECONDS * own.rate), own.rate
    first, lag = round(piece.start * rate), round(piece.lag * rate)
    blocks = max(1, int((piece.stop - piece.start) / BLOCK_SECONDS - 0.25))
    window = np.hanning(size).astype(np.float32)

    def spectra(tape: Tape, start: int) -> np.ndarray:
        samples = tape.at(start, blocks * size + size // 2)[0]
        return scipy.fft.rfft(sliding_window_view(samples, size)[:: size // 2] * window)[
            :, : len(HERTZ)
        ]

    cross = spectra(other, first + lag) * spectra(own, first).conj()
    cross *= (BAND_HZ[0] <= HERTZ) / (np.abs(cross) + 1e-30).astype(np.float32)
    times = first / rate + (np.arange(blocks) + 0.75) * BLOCK_SECONDS
    paths = scipy.fft.irfft(cross[::2] + cross[1::2], size)
    most = LOUDEST_PATH * paths.std(1, keepdims=True)
    prints = scipy.fft.rfft(paths.clip(-most, most))[:, : len(HERTZ)]
    return prints * _advance(piece.lag - lag / rate), times


def _advance(seconds: np.ndarray | float) -> np.ndarray:
    """[..., bin]: times this, a fingerprint is so much earlier."""
    phases = np.multiply.outer(np.float32(seconds), (2 * np.pi * HERTZ).astype(np.float32))
    return np.cos(phases) + 1j * np.sin(phases)


def find_slope(own: Tape, other: Tape, pieces: Sequence[Piece]) -> tuple[float, float]:
    """The seconds by which the lag grows in a second, and that figure's standard deviation."""
    most = math.ceil(PIECE_SECONDS / BLOCK_SECONDS)
    repeats = np.zeros((most, len(HERTZ)), np.complex64)  # [blocks apart, bin]
    every = math.ceil(sum(piece.stop - piece.start for piece in pieces) / DRIFT_SECONDS)
    heard = [_fingerprints(own, other, piece) for piece in pieces[::every]]
    for prints, _ in heard:
        power = np.square(
            np.abs(scipy.fft.fft(prints, scipy.fft.next_fast_len(2 * len(prints)), axis=0))
        )
        repeats[: len(prints)] += scipy.fft.ifft(power, axis=0)[: len(prints)]
    repeats[:NEAREST_BLOCKS] = 0
    apart = np.flatnonzero(repeats.any(1))
    if not len(apart):
        return 0.0, 1e-6 * USUAL_DRIFT_PPM
    repeats, seconds = repeats[apart], apart * BLOCK_SECONDS

    slopes = 1e-6 * np.arange(-MOST_DRIFT_PPM, MOST_DRIFT_PPM, DRIFT_STEP_PPM)
    places = np.round(np.outer(seconds, slopes) * DELAYS / BLOCK_SECONDS).astype(int)
    table = scipy.fft.irfft(
        repeats * HERTZ, DELAYS
    )  # the bass of any two moments is alike, and says little
    matches = np.take_along_axis(table, places, axis=1)  # [blocks apart, slope]
    best = matches.sum(0).argmax()
    slope = _climb(repeats, seconds, slopes[best])

    # The longer a fingerprint lasts, the better it tells. That of a walking talker does not last.
    from_there_on = matches[::-1, best].cumsum() / table.var(1)[::-1].cumsum() ** 0.5
    lasting = seconds[::-1][from_there_on > VERY_SURE].max(initial=0)
    if from_there_on.max() < SEATED and lasting < min(SEATED_SECONDS, seconds[-1] / 2):
        return 0.0, 1e-6 * USUAL_DRIFT_PPM
    return slope + _slope_left(heard, slope), SWAY_SECONDS / lasting


def _slope_left(heard: Sequence[tuple[np.ndarray, np.ndarray]], slope: float) -> float:
    """One of Newton's steps, on the pairs of blocks in which a talker sat most alike."""
    speeds, pull, bend = (2 * np.pi * HERTZ).astype(np.float32), 0.0, 1e-30
    for prints, times in heard:
        turned = prints * _advance(slope * (times - times.mean()))
        likeness, first, second = ((turned * speeds**n) @ turned.conj().T for n in range(3))
        apart = times[:, None] - times
        far = abs(apart) > (NEAREST_BLOCKS - 0.5) * BLOCK_SECONDS
        weights = far * likeness.real.clip(0).astype(float) ** LIKENESS_POWER
        pull += (weights * apart * first.imag).sum()
        bend += (weights * apart**2 * second.real).sum()
    return -pull / bend


def _climb(spectra: np.ndarray, scales: np.ndarray, guess: float) -> float:
    """Newton's steps to the x at which spectra [row, bin], advanced by x scales [row], add up."""
    speeds = 2 * np.pi * np.outer(scales, HERTZ)
    for _ in range(3):
        turned = spectra * _advance(guess * scales)
        bend = (speeds**2 * turned.real).sum()
        if bend <= 0:
            break
        guess -= (speeds * turned.imag).sum() / bend
    return float(guess)


def _delay(new: np.ndarray, known: np.ndarray, reach: float) -> tuple[float, float]:
    """By how many seconds a fingerprint is later than the known ones, and how surely."""
    cross = new * known.conj()
    matches, steps = scipy.fft.irfft(cross, DELAYS), round(reach * DELAYS / BLOCK_SECONDS)
    places = np.arange(-steps, steps + 1)
    best = places[matches[places].argmax()]
    delay = _climb(cross[None], np.ones(1), best * BLOCK_SECONDS / DELAYS)
    return delay, float(matches[best] / (matches.std() + 1e-30))


def _steadied(own: Tape, other: Tape, piece: Piece, slope: float) -> tuple[np.ndarray, np.ndarray]:
    """A piece's fingerprints as they would be at its middle, and their times."""
    prints, times = _fingerprints(own, other, piece)
    return prints * _advance(slope * (times - piece.middle)), times


def slips(own: Tape, other: Tape, pieces: Sequence[Piece], slope: float) -> list[float]:
    """The moments from which known talkers are suddenly delayed, in short pieces that run on.

    These are the jumps that are too small for onsets to tell from a change of talker.
    """
    known, lag, found = np.zeros(len(HERTZ), np.complex64), pieces[0].lag, []
    last, last_times = known[None][:0], np.zeros(0)
    for before, piece in pairwise([pieces[0], *pieces]):
        lag += slope * (piece.middle - before.middle)
        prints, times = _steadied(own, other, piece._replace(lag=lag), slope)
        delay, sureness = _delay(prints.sum(0), known, JUMP_ERROR_SECONDS)
        delay *= sureness > VERY_SURE
        if abs(delay) > LEAST_SLIP:
            # No block may match itself.
            matches = np.vstack([last * (known - last).conj(), prints * known.conj()])
            as_before = (matches @ (1 - _advance(delay))).real.cumsum()
            found.append(float(np.r_[last_times, times][as_before.argmax()]) + BLOCK_SECONDS / 2)
            known[:], prints, times = 0, prints[times > found[-1]], times[times > found[-1]]
        last, last_times = prints * _advance(delay), times
        lag, known = lag + delay, MEMORY * known + last.sum(0)
    return found


class Stretch(NamedTuple):
    """Sound with no jump in it."""

    times: np.ndarray  # [knot], of the recorder's own, from the stretch's start to its end
    lags: np.ndarray  # [knot]
    fingerprint: np.ndarray  # of all its talkers, at those lags
    matched: bool = True  # False if its lags are still the rough ones


def follow(own: Tape, other: Tape, pieces: Sequence[Piece], slope: float) -> Stretch:
    """Pieces that run on from one another. The drift may change slowly, as with temperature."""
    known = np.zeros(len(HERTZ), np.complex64)
    times, lags = [pieces[0].middle], [pieces[0].lag]
    for piece in pieces:
        lag = lags[-1] + slope * (piece.middle - times[-1])
        new = _steadied(own, other, piece._replace(lag=lag), slope)[0].sum(0)
        delay, sureness = _delay(new, known, WANDER_SECONDS)
        if sureness > SURE:
            new = new * _advance(delay)
            times.append(piece.middle)
            lags.append(lag + delay)
        known = MEMORY * known + new
    start, stop = pieces[0].start, pieces[-1].stop
    lags = [lags[0] + slope * (start - times[0]), *lags, lags[-1] + slope * (stop - times[-1])]
    return Stretch(np.array([start, *times, stop]), np.array(lags), known)


def join(stretches: Sequence[Stretch]) -> list[Stretch]:
    """Moves each stretch's lags to where its talkers match those of the others.

    One whose talkers are all new waits, since a later stretch may have both them and known ones.
    """
    joined, known = list(stretches), stretches[0].fingerprint
    waiting = list(range(1, len(stretches)))
    while waiting:
        found = [
            _delay(stretches[place].fingerprint, known, JUMP_ERROR_SECONDS)
            for place in waiting[:LOOK_AHEAD]
        ]
        best = max(range(len(found)), key=lambda one: found[one][1])
        (delay, sureness), place = found[best], waiting.pop(best)
        delay *= sureness > SURE
        joined[place] = stretches[place]._replace(
            lags=stretches[place].lags + delay, matched=sureness > SURE
        )
        known = MEMORY * known + stretches[place].fingerprint * _advance(delay)
    return joined

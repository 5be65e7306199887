"""Step 1 of finding a clock: which moments of two recorders are the same, to about 30 ms.

It compares when sounds begin in each band, which neither gain nor echoes change much.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy  # it loads each part on first use, which spares the other commands
from numpy.lib.stride_tricks import sliding_window_view

from .tapes import Tape

FRAMES_A_SECOND, WINDOW_SECONDS = 50, 0.064
BAND_EDGES_HZ = np.linspace(125**0.5, 3750**0.5, 33) ** 2
RISE_FRAMES = 3
FLOOR = 0.1  # of a band's mean power; a rise below it does not count
OUTLINE_FRAMES, OUTLINE_BANDS = 2, 4  # are added up, to search a whole recording
BLOCK, SECTION = 12, 480  # frames: a block has one lag, and a section one search
REACH = 75  # frames to either side of a section's expected lag
GUESSES = 3  # from the search of the whole recording
# In deviations of a block's cosine: what chance often gives, and what it takes above that to jump.
CHANCE, JUMP_COST = 0.5, 4.0
SURE = 7.0  # deviations from chance
CLEARLY_BETTER = 1.5  # times the evidence that the expected lag has
PHRASE, LEAST_PHRASES = 100, 4  # frames; and how many phrases of one meeting match at the least
# A phrase matches if it has this cosine, and this share of the best one's.
LEAST_COSINE, MATCHING_COSINE = 0.1, 0.35
MATCHING_SHARE = 0.7  # of the phrases with speech
RUN_BLOCKS = (8, 16, 40)  # the lengths over which a match is sought


class Run(NamedTuple):
    """Frames of one recorder, and how many frames later the other has the same sound."""

    start: int
    stop: int
    lag: int


class Rises:
    """How fast the level rises in each band of a recorder's first channel."""

    def __init__(self, sound: Tape) -> None:
        outline = []

        def sections() -> Iterator[np.ndarray]:
            frames = int(sound.seconds * FRAMES_A_SECOND)
            for first in range(0, frames, SECTION):
                rises = _rises(sound, first, min(SECTION, frames - first))
                outline.append(_outline(rises))
                yield rises

        self.tape = Tape(sections(), len(BAND_EDGES_HZ) - 1, FRAMES_A_SECOND)
        self.outline = np.concatenate([np.zeros((OUTLINE_BANDS, 0), np.float32), *outline], axis=1)


def _rises(sound: Tape, first: int, count: int) -> np.ndarray:
    """[band, count], with a mean of zero."""
    hop, window = round(sound.rate / FRAMES_A_SECOND), round(sound.rate * WINDOW_SECONDS)
    samples = sound.at((first - RISE_FRAMES) * hop, (count + RISE_FRAMES - 1) * hop + window)[0]
    frames = sliding_window_view(samples, window)[::hop]
    spectra = scipy.fft.rfft((frames - frames[:, :1]) * np.hanning(window).astype(np.float32))
    edges = (BAND_EDGES_HZ * WINDOW_SECONDS).round().astype(int)
    power = np.add.reduceat(np.square(np.abs(spectra[:, : edges[-1]])), edges[:-1], axis=1).T
    levels = np.log(power + FLOOR * power.mean(1, keepdims=True) + 1e-30)
    rises = (levels[:, RISE_FRAMES:] - levels[:, :-RISE_FRAMES]).clip(0)
    rises[:, : RISE_FRAMES * (first == 0)] = 0  # every file begins with a rise from nothing
    return rises - rises.mean(1, keepdims=True)


def _outline(rises: np.ndarray) -> np.ndarray:
    count = rises.shape[1] // OUTLINE_FRAMES
    whole = rises[:, : count * OUTLINE_FRAMES]
    return whole.reshape(OUTLINE_BANDS, len(rises) // OUTLINE_BANDS, count, OUTLINE_FRAMES).sum(
        (1, 3)
    )


class _Search:
    """Where a part of one outline may lie in the whole of another."""

    def __init__(self, own: np.ndarray, other: np.ndarray) -> None:
        self.own, self.other_frames = own, other.shape[1]
        self.size = scipy.fft.next_fast_len(own.shape[1] + other.shape[1] + 1, real=True)
        self.spectrum = scipy.fft.rfft(other, self.size)

    def lags(self, start: int, stop: int) -> list[int]:
        """The likeliest for these frames, no two of them within REACH."""
        part = self.own[:, start // OUTLINE_FRAMES : stop // OUTLINE_FRAMES]
        fits = scipy.fft.irfft(
            (self.spectrum * scipy.fft.rfft(part, self.size).conj()).sum(0), self.size
        )
        places = np.arange(-part.shape[1], self.other_frames)
        fits, lags = fits[places], places * OUTLINE_FRAMES - start
        found = []
        for _ in range(GUESSES):
            found.append(int(lags[fits.argmax()]))
            fits[abs(lags - found[-1]) < REACH] = -np.inf
        return found


def _cosines(own: Tape, other: Tape, first: int, lag: int) -> np.ndarray:
    """[block, 2 REACH + 1]: each block of the section at `first` against the other's, round `lag`.

    The cosines are in deviations of chance, and NaN beyond the other's ends.
    """
    blocks = -(-min(SECTION, own.frames - first) // BLOCK)
    ours = own.at(first, blocks * BLOCK).T.reshape(blocks, BLOCK, -1)
    theirs = other.at(first + lag - REACH, blocks * BLOCK + 2 * REACH).T  # [frame, band]
    around = sliding_window_view(theirs, BLOCK + 2 * REACH, axis=0)[::BLOCK]
    products = sliding_window_view(ours @ around, BLOCK, axis=2)  # [block, frame, lag, frame]
    energies = np.convolve(np.square(theirs).sum(1), np.ones(BLOCK, np.float32), "valid")
    norms = sliding_window_view(energies, 2 * REACH + 1)[::BLOCK]
    norms = np.sqrt(norms * np.square(ours).sum((1, 2))[:, None])
    places = first + lag + np.arange(-REACH, REACH + 1) + BLOCK * np.arange(blocks)[:, None]
    inside = (places >= 0) & (places + BLOCK <= other.frames)
    cosines = np.einsum("bflf->bl", products) / (norms + 1e-6) * inside
    deviation = np.sqrt(np.square(cosines).sum() / max(1, np.count_nonzero(cosines))) + 1e-9
    return np.where(inside, cosines / deviation, np.nan)


def _evidence(cosines: np.ndarray) -> float:
    """The most deviations from chance by which a run of blocks matches at one lag."""
    cosines = np.nan_to_num(cosines)
    totals = np.pad((cosines - cosines.mean(1, keepdims=True)).cumsum(0), ((1, 0), (0, 0)))
    lengths = np.minimum(RUN_BLOCKS, len(cosines))
    return max((totals[n:] - totals[:-n]).max() / n**0.5 for n in lengths)


def matching_runs(own: Rises, other: Rises) -> list[Run]:
    """The stretches in which the other recorder heard the same. Empty if there are none."""
    ours, theirs = own.tape, other.tape
    shorter = min(ours.frames, theirs.frames)
    if shorter < RUN_BLOCKS[0] * BLOCK:
        return []
    search = _Search(own.outline, other.outline)
    near = range(-OUTLINE_FRAMES // 2, OUTLINE_FRAMES // 2 + 1)
    overall = [lag + step for lag in search.lags(0, ours.frames) for step in near]
    grams = {lag: _grams(ours, theirs, Run(0, ours.frames, lag)).sum(0) for lag in overall}
    # Where sound repeats, as music does, a closer match and a longer one both count.
    expected = max(grams, key=lambda lag: float(_cosine(grams[lag]) * grams[lag][0, 0] ** 0.4))
    anchored, path, matched = bool(_cosine(grams[expected]) > LEAST_COSINE), _Path(expected), False

    for first in range(0, ours.frames, SECTION):
        centre, cosines = expected, _cosines(ours, theirs, first, expected)
        evidence = _evidence(cosines)
        # Past the other's ends, nothing could match but a sound that repeats.
        inside = 0 <= first + expected <= theirs.frames - SECTION
        if evidence < 2 * SURE and (inside or not anchored):
            for lag in search.lags(first, first + SECTION):
                rival = _cosines(ours, theirs, first, lag)
                if (its := _evidence(rival)) > max(SURE, CLEARLY_BETTER * evidence):
                    centre, cosines, evidence = lag, rival, its
        path.extend(centre, cosines if evidence > SURE else np.zeros_like(cosines))
        if evidence > SURE:
            expected, anchored, matched = path.best, True, True

    runs = [run._replace(stop=min(run.stop, ours.frames)) for run in path.runs()]
    by_run = [_grams(ours, theirs, run) for run in runs]
    phrases = np.concatenate(by_run)
    if not matched or not _is_one_meeting(phrases, shorter):
        return []
    # Chance gives short runs, mostly at the ends.
    least = MATCHING_COSINE * phrases[:, 0, 1].mean()
    return [run for run, some in zip(runs, by_run, strict=True) if some[:, 0, 1].sum() > least]


def _is_one_meeting(grams: np.ndarray, shorter: int) -> bool:
    """Whenever both recorders hear speech, it must be the same: a stranger may share a sentence."""
    cosines = _cosine(grams)
    matching = cosines > max(LEAST_COSINE, MATCHING_COSINE * cosines.max(initial=0))
    if matching.sum() < min(LEAST_PHRASES, shorter / PHRASE / 3):
        return False
    energies = grams[:, [0, 1], [0, 1]]
    # Noise alone has at most the share of the energy that does not match.
    above_noise = 1 - 0.75 * np.median(cosines[matching])
    speaking = (energies > above_noise * np.median(energies[matching], axis=0)).all(1)
    return bool((matching & speaking).sum() >= MATCHING_SHARE * speaking.sum())


class _Path:
    """Viterbi's search for each block's lag, where any change of lag has one cost."""

    def __init__(self, centre: int) -> None:
        self.lags = centre + np.arange(-REACH, REACH + 1)
        self.scores = np.zeros(len(self.lags))
        self.since = np.zeros(len(self.lags), int)  # the block at which each lag was taken up
        self.leaders: list[tuple[int, int]] = []  # after each block: the best lag, and its `since`

    @property
    def best(self) -> int:
        return self.leaders[-1][0]

    def extend(self, centre: int, cosines: np.ndarray) -> None:
        moved, leading = centre - self.lags[REACH], self.scores.max()
        self.lags = self.lags + moved
        self.scores, self.since = np.roll(self.scores, -moved), np.roll(self.since, -moved)
        self.scores[abs(self.lags - centre + moved) > REACH] = -np.inf
        above_chance = np.fmax(cosines - CHANCE, 0)
        # A lag that runs past the other's end must not lose to what chance gives those that do not.
        for gains in np.where(np.isnan(cosines), above_chance.max(1, keepdims=True), above_chance):
            self.since[self.scores < leading - JUMP_COST] = len(self.leaders)
            self.scores = np.maximum(self.scores, leading - JUMP_COST) + gains
            best = self.scores.argmax()
            leading = self.scores[best]
            self.leaders.append((int(self.lags[best]), int(self.since[best])))

    def runs(self) -> list[Run]:
        runs, stop = [], len(self.leaders)
        while stop:
            lag, start = self.leaders[stop - 1]
            runs.append(Run(start * BLOCK, stop * BLOCK, lag))
            stop = start
        return runs[::-1]


def _products(own: Tape, other: Tape, start: int, stop: int, lag: int) -> np.ndarray:
    """[frame]"""
    edges = [*range(start, stop, SECTION), stop]
    parts = [(own.at(a, b - a) * other.at(a + lag, b - a)).sum(0) for a, b in pairwise(edges)]
    return np.concatenate([np.zeros(0), *parts])


def _grams(own: Tape, other: Tape, run: Run) -> np.ndarray:
    """[phrase, 2, 2]: the inner products of two recorders' rises, while both run."""
    grams = [np.zeros((0, 2, 2), np.float32)]
    start, stop = max(run.start, -run.lag), min(run.stop, other.frames - run.lag)
    for first in range(start, stop, 30 * PHRASE):
        count = min(30 * PHRASE, stop - first)
        both = np.stack([own.at(first, count).T, other.at(first + run.lag, count).T])
        both = np.pad(both, ((0, 0), (0, -count % PHRASE), (0, 0)))
        phrases = both.reshape(2, -1, PHRASE * own.channels).swapaxes(0, 1)
        grams.append(phrases @ phrases.mT)
    return np.concatenate(grams)


def _cosine(grams: np.ndarray) -> np.ndarray:
    return grams[..., 0, 1] / (np.sqrt(grams[..., 0, 0] * grams[..., 1, 1]) + 1e-30)


def moment_of_jump(own: Tape, other: Tape, before: Run, after: Run) -> int:
    """The frame up to which the first run's lag fits, and from which the second's does."""
    start = max(before.start + 1, before.stop - SECTION)
    stop = min(after.stop - 1, after.start + SECTION)
    missing = max(0, before.lag - after.lag)  # frames that the other recorder lost
    old = _products(own, other, start, stop, before.lag)
    new = _products(own, other, start + missing, stop + missing, after.lag)
    return start + int((old - new).cumsum().argmax())

"""The channel check that both tasks share.

Dead channels, copies and those out of step are left out. Polarity is mended in any array that a
fence takes. Gain is evened out where the microphones are close enough to hear the same low
frequencies; further apart, levels differ by nature.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..acoustics import InputError, Layout
from ..acoustics.zones import MAX_FENCE_MICS, MAX_FENCE_WIDTH
from . import channel_faults as signs
from .channel_faults import COHERENT, INCOHERENT, STEP
from .channel_timing import MOMENT_STEPS, Timing

LOUD_STEPS, QUIET_STEPS = 48, 16  # that stand for a long recording
GAIN_TOLERANCE_DB, MENDED_TOLERANCE_DB = 2.2, 0.3
# Across a smaller array than this, in metres, a slight mismatch outweighs the sound's direction.
SMALL_ARRAY, SMALL_ARRAY_TOLERANCE_DB = 0.034, 0.3
# A copy that is this far under its original, or any channel this far under its neighbours, is an
# open input that picks up the next one.
FAINT_COPY_DB, FAINT_CHANNEL_DB = 20, 30
MISSES = 3  # sounds that a channel must miss, unless its neighbours doubt it too


@dataclass(frozen=True, eq=False)
class Mending:
    kept: np.ndarray  # the microphones to use
    gains: np.ndarray  # [kept]; negative where a channel is inverted
    notes: tuple[str, ...] = ()  # a sentence for each fault

    def apply(self, audio: np.ndarray) -> np.ndarray:
        """[mic, sample] -> [kept, sample]"""
        if len(self.kept) == len(audio) and (self.gains == 1).all():
            return audio
        return audio[self.kept] * self.gains[:, None]

    def is_like(self, other: "Mending", tolerance: float = 0.0) -> bool:
        """Whether it keeps the same channels, with gains that differ by at most that share."""
        same = np.array_equal(self.kept, other.kept)
        return same and bool((abs(self.gains - other.gains) <= tolerance * abs(other.gains)).all())


def check_channels(blocks: Iterable[np.ndarray], layout: Layout, fewest: int) -> Mending:
    """One verdict on [mic, sample] blocks at 16 kHz. Refuses if under `fewest` can be used."""
    faults = Faults(layout)
    steps = _telling_steps(blocks, len(layout.mics))
    if len(steps):
        faults.update(signs.covariances(steps), recent=len(steps), silent_steps=len(steps))
    if faults.timing and (not faults.linked or faults.mending().notes):
        for first in range(0, len(steps), MOMENT_STEPS):
            faults.listen(np.concatenate(steps[first : first + MOMENT_STEPS], axis=1))
    faults.require(fewest)
    return faults.mending()


def _telling_steps(blocks: Iterable[np.ndarray], mics: int) -> np.ndarray:
    """[step, mic, STEP]: the loudest and the quietest steps, and each channel's own loudest."""
    steps: list[np.ndarray] = []
    levels: list[np.ndarray] = []
    rest = np.zeros((mics, 0), np.float32)

    def thin_out() -> None:
        levels.extend(np.log(step.var(1) + signs.TINY) for step in steps[len(levels) :])
        order = np.argsort(np.sum(levels, axis=1))
        chosen = sorted({*order[:QUIET_STEPS], *order[-LOUD_STEPS:], *np.argmax(levels, axis=0)})
        steps[:], levels[:] = [steps[i].copy() for i in chosen], [levels[i] for i in chosen]

    for block in blocks:
        rest = np.concatenate([rest, block], axis=1) if rest.size else block
        *whole, rest = np.split(rest, range(STEP, rest.shape[1] + 1, STEP), axis=1)
        steps += whole
        if len(steps) > 2 * (LOUD_STEPS + QUIET_STEPS) + mics:
            thin_out()
    if len(steps) > LOUD_STEPS + QUIET_STEPS:
        thin_out()
    return np.array(steps, np.float32)


class Faults:
    """What is known to be wrong with each channel. A finding stands until sound contradicts it."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.spacing = layout, signs.Spacing.of(layout)
        mics = len(layout.mics)
        self.silent, self.deaf, self.leaking = np.zeros((3, mics), bool)
        self.shifted, self.absent = np.zeros((2, mics), bool)  # at the onsets of sounds
        self.same = np.zeros((mics, mics), bool)
        self.polarity, self.excess_db = np.ones(mics), np.zeros(mics)
        self.heard = np.zeros(0, int)  # the steps that the last update compared neighbours in
        self.close = np.zeros((mics, mics))  # the neighbours' coherence there
        self.linked = False  # whether that told the polarity of all
        is_array = round(self.spacing.width, 4) <= MAX_FENCE_WIDTH and mics <= MAX_FENCE_MICS
        self.timing = Timing(layout) if is_array and layout.synchronized else None

    @property
    def usable(self) -> np.ndarray:
        return self._own & ~(self.deaf | self.shifted | self.absent)

    @property
    def _own(self) -> np.ndarray:
        """The channels that hold a signal of their own."""
        return ~(self.silent | self.leaking | self.same.any(1))

    def listen(self, moment: np.ndarray) -> bool:
        """Judges [mic, sample] audio by its onsets. False if they tell nothing."""
        own = np.flatnonzero(self._own)
        if not self.timing or len(own) < 2 or not self.timing.hear(moment, own):
            return False
        # Where half or more are out of step, nothing says which are right.
        shifted = self.timing.shifted & self._own
        self.shifted = shifted & (2 * shifted.sum() < len(own))
        self.deaf &= ~self.shifted
        doubted = self.deaf | self.absent | (self.polarity < 0)
        self.absent = self.timing.misses >= np.where(doubted, 1, MISSES)
        self.polarity[self.shifted | self.absent] = 1
        mics = np.flatnonzero(self.usable)
        if len(mics) > 1 and not self.linked:
            self.polarity[mics] = self.timing.polarity(mics, self.polarity[mics], self.close)
        return len(mics) > 1

    def update(self, covariance: np.ndarray, recent: int, silent_steps: int) -> None:
        """covariance [step, band, mic, mic]. The last `recent` steps with sound count most."""
        power, self.heard = signs.powers(covariance), self.heard[:0]
        if power[-silent_steps:].sum(1).max() <= signs.AUDIBLE:
            return
        self.silent = signs.silent(power[-silent_steps:])
        coherence = signs.neighbour_coherence(covariance, self.spacing)
        steady, deaf = signs.steady_and_deaf(power, abs(coherence.mean(0)).max(1) > COHERENT)
        # A channel with no neighbour to compare it with is back as soon as its level moves.
        alone = ~self.spacing.near[0, :, ~(self.silent | self.deaf)].any(0)
        self.deaf = deaf | self.deaf & (steady | ~alone)

        had_own = self._own
        self.same = signs.copies(covariance, self.spacing, recent)
        self.same &= ~(self.deaf | self.silent) & ~(self.deaf | self.silent)[:, None]
        self._find_leaks(10 * np.log10(power[-recent:].sum((0, 1)) + signs.TINY))

        mics = np.flatnonzero(self._own & ~(deaf | self.shifted | self.absent))
        if len(mics) > 1:
            self._compare_neighbours(power[..., mics], coherence[:, mics][..., mics], mics, recent)
        if (had_own & ~self._own).any():
            self.deaf &= deaf  # the others were judged by a copy's agreement with its original

    def _find_leaks(self, level_db: np.ndarray) -> None:
        under = level_db[:, None] < level_db - FAINT_COPY_DB  # [mic, louder mic]
        # If it is as loud as most of the others, it is the copy that was amplified.
        faint = under.any(1) & (2 * under[:, self._own].sum(1) >= self._own.sum())
        self.leaking = faint & (self.leaking | (self.same & under).any(1))
        self.same &= ~self.leaking & ~self.leaking[:, None]

    def _compare_neighbours(
        self, power: np.ndarray, coherence: np.ndarray, mics: np.ndarray, recent: int
    ) -> None:
        agreeing = abs(coherence).max(2) > COHERENT
        loudness = np.log10(power.sum(1) + signs.TINY).mean(1)
        heard = (2 * agreeing.sum(1) >= len(mics)) & (loudness > loudness.max() - 2)
        self.heard = np.flatnonzero(heard)[-recent:]
        if len(self.heard) < 2:
            return
        usual = np.median(coherence[self.heard], axis=0)
        best = np.median(abs(coherence[self.heard]), axis=0).max(1)
        if 2 * (best > COHERENT).sum() < len(mics):
            return
        witnessed = self.spacing.near[0, mics][:, mics[best > COHERENT]].any(1)
        least = np.where(self.deaf[mics], COHERENT, INCOHERENT)
        self.deaf[mics[witnessed]] = (best < least)[witnessed]
        self.close[np.ix_(mics, mics)] = usual
        live = ~self.deaf[mics]
        polarity = signs.polarities(usual[live][:, live])
        self.linked = polarity is not None
        if polarity is not None:
            self.polarity[mics[live]] = polarity
            self._compare_levels(power[self.heard][..., live], mics[live])

    def _compare_levels(self, power: np.ndarray, mics: np.ndarray) -> None:
        """A gain shifts every cell alike, whereas the room lifts some and lowers others."""
        offsets = np.sort(signs.level_offsets(power), axis=0)
        if len(offsets) < 6:
            return
        low, middle, high = offsets[[len(offsets) // 4, len(offsets) // 2, -1 - len(offsets) // 4]]
        # On a wide array, a talker a metre away is louder at its near end.
        nearer = 20 * np.log10(1 + max(self.spacing.width - 0.15, 0))
        small = self.spacing.width < SMALL_ARRAY
        least = SMALL_ARRAY_TOLERANCE_DB if small else GAIN_TOLERANCE_DB + nearer
        known = self.excess_db[mics]
        tolerance = np.where(known, MENDED_TOLERANCE_DB, least)
        moved = (low > known + tolerance) | (high < known - tolerance)
        found = np.where(abs(middle) > least / 2, middle, 0)
        self.excess_db[mics] = np.where(moved, found, known)
        self.leaking |= self.excess_db < -FAINT_CHANNEL_DB
        self.excess_db[self.leaking] = 0

    def _named(self, mics: np.ndarray, one: str, several: str) -> str:
        """Such as 'Channels 1, 2 and 4 are'."""
        *others, last = (self.layout.label(mic) for mic in np.flatnonzero(mics).tolist())
        if others:
            return f"Channels {', '.join(others)} and {last} {several}"
        return f"Channel {last} {one}"

    def _losses(self) -> list[str]:
        """Why channels cannot be used."""
        unheard = (self.deaf | self.absent) & self._own
        dead = {
            "no signal": self.silent,
            "only a faint trace of the others' sound": self.leaking & ~self.silent,
            "noise or some other sound, and not what the others hear": unheard,
        }
        losses = [
            f"{self._named(mics, 'is dead: it holds', 'are dead: they hold')} {cause}"
            for cause, mics in dead.items()
            if mics.any()
        ]
        if (shifted := self.shifted & self._own & ~unheard).any():
            losses.append(f"{self._named(shifted, 'is', 'are')} out of step with the others")
        left = self.same.any(1)
        while left.any():
            group = self.same[left.argmax()] | (np.arange(left.size) == left.argmax())
            losses.append(self._named(group, "", "are the same signal, duplicated"))
            left &= ~group
        return losses

    def require(self, fewest: int) -> None:
        count = self.usable.sum()
        if count < min(fewest, self.usable.size):
            causes = ". ".join(self._losses())
            raise InputError(f"{causes}. That leaves {count} to use, and {fewest} are needed.")

    def mending(self) -> Mending:
        usable = self.usable
        notes = [f"{loss}; left out." for loss in self._losses()]
        if (inverted := usable & (self.polarity < 0)).any():
            notes.append(f"{self._named(inverted, 'is', 'are')} inverted; turned back.")
        for mic in np.flatnonzero(usable & (abs(self.excess_db) > GAIN_TOLERANCE_DB)).tolist():
            excess = self.excess_db[mic]
            notes.append(
                f"Channel {self.layout.label(mic)} is {abs(excess):.0f} dB "
                f"{'louder' if excess > 0 else 'quieter'} than the others; evened out."
            )
        gains = (self.polarity * 10 ** (-self.excess_db / 20)).astype(np.float32)
        return Mending(np.flatnonzero(usable), gains[usable], tuple(notes))

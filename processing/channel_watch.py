"""The channel check over time, for faults that begin and end. Times are samples at 16 kHz."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..acoustics import SAMPLE_RATE, InputError, Layout
from ..acoustics.recording import Recording
from ..support.errors import require
from .channel_faults import STEP, covariances
from .channel_timing import MOMENT_STEPS, Fit
from .channels import Faults, Mending

# In steps: what is remembered, how many with sound a verdict rests on, and how long a channel is
# silent before it counts as dead.
HISTORY, RECENT, SILENT_STEPS = 24, 5, 2
SLIGHT_GAIN = 0.2  # a change that leaves what was learnt from the audio good
PATIENCE = 4  # steps for which the channels may be past mending
# The audio does not fit the layout when most of the last clear moments score poorly, and together
# fall short by so much. A wrong order misses by far more of the array's width than a tape measure.
FIT_MOMENTS, POOR_SCORE, SHORTFALL = 8, 0.9, 0.7
FAR_MISS, FAR_MOMENTS = 0.2, 4
SETTLED_MOMENTS = 8  # one of this many is judged while the onsets give no cause for doubt
MISFIT = (
    "The audio does not fit the layout: no talker could give its delays, so zones may be silent "
    "or wrong. Check the order of the channels, the microphones' positions, the sample rate, and "
    "that no channel is late."
)


def _from(sample: int) -> str:
    return f"From {sample / SAMPLE_RATE:.1f} s: "


def since(sample: int) -> str:
    """The start of a message about a fault that was not there in the first seconds."""
    return _from(sample) if sample > HISTORY * STEP else ""


class Change(NamedTuple):
    found: int
    began: int  # an estimate
    mending: Mending


class Outage(NamedTuple):
    began: int
    cause: str


class Fitting:
    """Whether the moments' delays are those of the layout."""

    def __init__(self) -> None:
        self.scores: deque[float] = deque(maxlen=FIT_MOMENTS)
        self.moments = self.far_moments = 0

    def add(self, fit: Fit, stands_for: int) -> None:
        self.scores.append(fit.score)
        self.moments += stands_for
        self.far_moments += fit.score < POOR_SCORE and fit.miss > FAR_MISS

    @property
    def is_in_doubt(self) -> bool:
        return min(self.scores, default=1) < POOR_SCORE

    @property
    def is_poor(self) -> bool:
        poor = [1 - score for score in self.scores if score < POOR_SCORE]
        return len(poor) > max(1, len(self.scores) / 2) and sum(poor) > SHORTFALL

    @property
    def is_hopeless(self) -> bool:
        return self.far_moments >= max(FAR_MOMENTS, 0.75 * self.moments)


class ChannelWatch:
    """Gives the same changes however the audio is cut into blocks."""

    def __init__(self, layout: Layout, fewest: int, check: Callable[[Layout], None]) -> None:
        """`check` raises InputError if the microphones that are left are of no use."""
        self.layout, self.fewest, self.check = layout, fewest, check
        self.faults = Faults(layout)
        self.mending = self.faults.mending()
        self.history: deque[np.ndarray] = deque(maxlen=HISTORY)
        self.waiting = np.zeros((len(layout.mics), 0), np.float32)
        self.now = self.last_return = 0
        self.sounds: deque[int] = deque(maxlen=RECENT + 2)  # when the last steps with sound ended
        self.moment: deque[np.ndarray] = deque(maxlen=MOMENT_STEPS)
        self.borne_out = 0  # when the onsets last spoke for the mending
        self.fitting, self.fits = Fitting(), True
        self.refusals = 0  # verdicts in a row that the channels are past mending
        self.outage = Outage(0, "")  # the last such stretch
        self.lost = 0  # samples, in those before it
        self.notices: list[str] = []  # for the user, beside the mendings' notes

    def hear(self, block: np.ndarray) -> Iterator[Change]:
        """block [mic, sample]. While the channels are past mending, their gains are zero."""
        waiting = np.concatenate([self.waiting, block], axis=1)
        whole = waiting.shape[1] // STEP * STEP
        self.waiting = waiting[:, whole:]
        for start in range(0, whole, STEP):
            self.moment.append(waiting[:, start : start + STEP])
            self.history.append(covariances(self.moment[-1][None])[0])
            self.now += STEP
            # A verdict costs more than the covariance, so a settled stream gets every other one.
            rests = len(self.history) == HISTORY and not self.refusals and self.now // STEP % 2
            if len(self.history) >= SILENT_STEPS and not rests and (change := self._judge()):
                yield change

    def require_usable(self, ended: bool = False) -> None:
        """Raises InputError if most of the audio so far has been past mending."""
        lost = self.lost
        if self.refusals > PATIENCE or (ended and self.refusals):
            lost += self.now - self.outage.began
        require(lost <= self.now / 2, since(self.outage.began) + self.outage.cause)
        require(not (ended and self.fitting.is_hopeless), MISFIT)

    def _judge(self) -> Change | None:
        self.faults.update(np.array(self.history), RECENT, SILENT_STEPS)
        ends = self.now - STEP * (len(self.history) - 1 - self.faults.heard)
        self.sounds.extend(ends[ends > max(self.sounds, default=0)].tolist())
        mending = self.faults.mending()
        every = self._moments_between_checks()
        is_due = self.now // STEP % (every * MOMENT_STEPS) == 0
        # To its neighbours a late channel seems dead or inverted, so the onsets get a say first.
        is_new = not mending.is_like(self.mending)
        if (is_due or is_new) and self.faults.listen(np.hstack(self.moment)):
            mending = self.faults.mending()
            if is_due and mending.is_like(self.mending):
                self._check_fit(mending.kept, every)
        if mending.is_like(self.mending):
            self.refusals = 0
            return None
        try:
            self._require_enough(mending)
        except InputError as error:
            return self._refuse(str(error))
        began = self._began(mending) if self.mending.gains.any() else self._resume()
        if not mending.is_like(self.mending, SLIGHT_GAIN):
            self.fitting = Fitting()
        self.mending, self.refusals = mending, 0
        return Change(self.now, began, mending)

    def _moments_between_checks(self) -> int:
        """Onsets cost more than neighbours do, so they rest where those tell the polarity."""
        faults = self.faults
        in_doubt = self.fitting.is_in_doubt or (faults.shifted | faults.absent).any()
        is_settled = faults.linked and self.fitting.moments >= FAR_MOMENTS and not in_doubt
        return SETTLED_MOMENTS if is_settled else 1

    def _check_fit(self, mics: np.ndarray, stands_for: int) -> None:
        timing, polarity = self.faults.timing, self.faults.polarity[mics]
        assert timing
        if timing.bears_out(mics, polarity):
            self.borne_out = self.now
        if fit := timing.fit(mics, polarity):
            self.fitting.add(fit, stands_for)
        # A coded copy does not fit either, and may take this long to find.
        if len(self.history) == HISTORY:
            self.notice_misfit()

    def notice_misfit(self) -> None:
        if self.fits and self.fitting.is_poor:
            self.fits = False
            self.notices.append(MISFIT)

    def _refuse(self, cause: str) -> Change | None:
        """Silences the channels: at once if some have no signal, which is beyond doubt."""
        is_sure, self.refusals = self.faults.silent.any(), self.refusals + 1
        if not self.mending.gains.any():
            return None
        if self.refusals == 1:
            unnoticed = SILENT_STEPS + 1 if is_sure else RECENT + 2
            self.outage = Outage(max(self.now - unnoticed * STEP, self.last_return), cause)
        if not is_sure and self.refusals <= PATIENCE:
            return None
        self.notices.append(
            f"{_from(self.outage.began)}{self.outage.cause} The zones are silent while that lasts."
        )
        self.mending = Mending(self.mending.kept, 0 * self.mending.gains)
        return Change(self.now, self.outage.began, self.mending)

    def _resume(self) -> int:
        self.lost += self.now - self.outage.began
        self.last_return = self.now
        self.notices.append(f"{_from(self.now)}The channels can be used again.")
        return self.now

    def _require_enough(self, mending: Mending) -> None:
        self.faults.require(self.fewest)
        try:
            self.check(self.layout.subset(mending.kept))
        except InputError as error:
            raise InputError(f"{' '.join(mending.notes)} The rest will not do. {error}") from None

    def _began(self, mending: Mending) -> int:
        lost = np.setdiff1d(self.mending.kept, mending.kept)
        if len(np.setdiff1d(mending.kept, self.mending.kept)):
            self.last_return = self.now
        if (self.faults.same.any(1) | self.faults.leaking)[lost].any():
            began = self.now - HISTORY * STEP
        elif self.faults.shifted[lost].any() or not self.faults.linked:
            began = self.borne_out
        elif len(self.sounds) < RECENT + 2:
            began = 0  # this is the first sound, so nothing says that it was ever otherwise
        else:
            # A verdict turns once most of the steps that it rests on have.
            began = self.sounds[-(RECENT // 2 + 2)]
        return max(began, self.last_return)


class Plan:
    """How the channels are mended from each sample on."""

    def __init__(self, layout: Layout) -> None:
        self.current, self.now = Faults(layout).mending(), 0
        self.ahead: deque[tuple[int, Mending]] = deque()

    @classmethod
    def of(cls, recording: Recording, watch: ChannelWatch) -> "Plan":
        """With hindsight: each fault is mended from when it began."""
        plan = cls(watch.layout)
        # In a folder of files, the longest may run on alone.
        left = round(sorted(recording.lengths)[-2] * SAMPLE_RATE)
        for block in recording.blocks(HISTORY * STEP):
            for change in watch.hear(block[:, : max(left - watch.now, 0)]):
                plan.add(change.began, change.mending)
        watch.require_usable(ended=True)
        watch.notice_misfit()
        return plan

    def add(self, start: int, mending: Mending) -> None:
        while self.ahead and self.ahead[-1][0] >= start:
            self.ahead.pop()
        self.ahead.append((start, mending))

    def advance(self, samples: int) -> Iterator[tuple[int, int, Mending]]:
        """The next samples as spans of one mending each, counted from the first of them."""
        first = 0
        while first < samples:
            while self.ahead and self.ahead[0][0] <= self.now + first:
                _, self.current = self.ahead.popleft()
            last = min(samples, self.ahead[0][0] - self.now) if self.ahead else samples
            yield first, last, self.current
            first = last
        self.now += samples

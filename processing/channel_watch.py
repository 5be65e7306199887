"""The channel check over time, for faults that begin and end. Times are samples at 16 kHz."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..acoustics import SAMPLE_RATE, InputError, Layout
from ..acoustics.recording import Recording
from .channel_faults import STEP, covariances
from .channels import Faults, Mending

# In steps: what is remembered, how many with sound a verdict rests on, and how long a channel is
# silent before it counts as dead.
HISTORY, RECENT, SILENT_STEPS = 24, 5, 2
PATIENCE = 4  # steps for which the channels may be past mending


def since(sample: int) -> str:
    """The start of a message about a fault that was not there in the first seconds."""
    return f"From {sample / SAMPLE_RATE:.1f} s: " if sample > HISTORY * STEP else ""


class Change(NamedTuple):
    found: int
    began: int  # an estimate
    mending: Mending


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
        self.refusals: list[InputError] = []

    def hear(self, block: np.ndarray) -> Iterator[Change]:
        """block [mic, sample]. Raises InputError when the channels stay past mending."""
        waiting = np.concatenate([self.waiting, block], axis=1)
        whole = waiting.shape[1] // STEP * STEP
        self.waiting = waiting[:, whole:]
        for start in range(0, whole, STEP):
            self.history.append(covariances(waiting[None, :, start : start + STEP])[0])
            self.now += STEP
            # A verdict costs more than the covariance, so a settled stream gets every other one.
            rests = len(self.history) == HISTORY and not self.refusals and self.now // STEP % 2
            if len(self.history) >= SILENT_STEPS and not rests and (change := self._judge()):
                yield change

    def _judge(self) -> Change | None:
        self.faults.update(np.array(self.history), RECENT, SILENT_STEPS)
        ends = self.now - STEP * (len(self.history) - 1 - self.faults.heard)
        self.sounds.extend(ends[ends > max(self.sounds, default=0)].tolist())
        mending = self.faults.mending()
        if mending.is_like(self.mending):
            self.refusals.clear()
            return None
        try:
            self._require_enough(mending)
        except InputError as error:
            self.refusals.append(InputError(f"{since(self.now - SILENT_STEPS * STEP)}{error}"))
            if len(self.refusals) > PATIENCE:
                raise self.refusals[0] from None
            return None
        change = Change(self.now, self._began(mending), mending)
        self.mending = mending
        self.refusals.clear()
        return change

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
        if self.faults.same[lost].any():
            began = self.now - HISTORY * STEP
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
        if watch.refusals and watch.now < HISTORY * STEP:
            raise watch.refusals[0]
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

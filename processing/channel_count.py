"""Noticing that raw PCM has more channels than it is read with.

Sound changes little from one sample to the next, so interleaved samples are smoothest when they are
taken at a stride of their true number of channels.
"""

import numpy as np

FRAMES, EVERY = 2048, 8192  # that are looked at, and how often
MOST_EXTRA = 16  # channels
SMOOTHER, VOTES = 1.5, 3  # by what factor, and how many times in a row


class ChannelCounter:
    def __init__(self, channels: int) -> None:
        self.channels = channels
        self.blocks: list[np.ndarray] = []
        self.waiting = 0  # samples
        self.votes: list[int] = []
        self.told = False

    def hear(self, samples: np.ndarray) -> int | None:
        """Takes the next interleaved samples. Returns another count once, when it is sure of it."""
        self.blocks.append(samples)
        self.waiting += len(samples)
        if self.waiting < EVERY * self.channels:
            return None
        last = np.concatenate(self.blocks)[-FRAMES * self.channels :].astype(np.float32)
        self.blocks, self.waiting = [], 0
        if not self.told and (stride := self._smoothest_stride(last)):
            self.votes = [*self.votes, stride][-VOTES:]
            self.told = stride != self.channels and self.votes == [stride] * VOTES
            return stride if self.told else None
        return None

    def _smoothest_stride(self, samples: np.ndarray) -> int | None:
        """The shortest of those that are about as smooth. None for silence and hiss."""
        strides = np.arange(self.channels, self.channels + MOST_EXTRA + 1)
        bends = (samples[: -2 * n] - 2 * samples[n:-n] + samples[2 * n :] for n in strides)
        roughness = np.array([np.square(bend).mean() for bend in bends])
        if roughness.min() >= samples.var():
            return None
        return int(strides[roughness <= SMOOTHER * roughness.min()][0])

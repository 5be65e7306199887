"""Signals that can be read from any point, however long, without being held in memory."""

import weakref
from collections.abc import Iterable
from tempfile import SpooledTemporaryFile

import numpy as np

MEMORY_BYTES = 2**22  # a longer tape moves to a temporary file


class Tape:
    """Float32 [channel, sample] blocks, joined."""

    def __init__(self, blocks: Iterable[np.ndarray], channels: int, rate: float) -> None:
        self.channels, self.rate, self.frames = channels, rate, 0
        self.file = SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        for block in blocks:
            self.file.write(block.T.astype(np.float32, copy=False).tobytes())
            self.frames += block.shape[1]

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def at(self, first: int, count: int) -> np.ndarray:
        """[channel, count], with zeros before the start and after the end."""
        samples = np.zeros((count, self.channels), np.float32)
        start, stop = max(first, 0), min(first + count, self.frames)
        if start < stop:
            self.file.seek(start * samples[0].nbytes)
            self.file.readinto(samples[start - first : stop - first].data)
        return samples.T

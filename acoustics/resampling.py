"""Changing the rate of audio that comes in blocks."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr


def resample_blocks(
    blocks: Iterable[np.ndarray], rate: float, new_rate: float, channels: int, samples: int
) -> Iterator[np.ndarray]:
    """[channel, sample] blocks, cut or padded to so many samples at the new rate."""
    for block in blocks if rate == new_rate else _resampled(blocks, rate, new_rate, channels):
        yield block[:, :samples]
        samples -= min(samples, block.shape[1])
    yield np.zeros((channels, samples), np.float32)


def _resampled(
    blocks: Iterable[np.ndarray], rate: float, new_rate: float, channels: int
) -> Iterator[np.ndarray]:
    stream = soxr.ResampleStream(rate, new_rate, channels)
    for block in blocks:
        yield stream.resample_chunk(np.ascontiguousarray(block.T)).T
    yield stream.resample_chunk(np.zeros((0, channels), np.float32), last=True).T

"""Recordings of any length and rate: an array, a multichannel file, or a file per microphone."""

import logging
from collections.abc import Iterator, Sequence
from copy import copy
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import soxr
from numpy.typing import ArrayLike

from ..support.audio_file import SURROUND_ORDERS, AudioFile
from ..support.errors import InputError
from .audio import SAMPLE_RATE, channel_rows, check_rate
from .folders import match_files
from .layout import Layout

BLOCK_SECONDS = 2

log = logging.getLogger(__name__)


class Source(Protocol):
    """Some of a recording's channels, at one rate."""

    @property
    def rate(self) -> float: ...
    @property
    def frames(self) -> int: ...
    @property
    def channels(self) -> int: ...

    def read(self, size: int) -> Iterator[np.ndarray]: ...


class _Array:
    def __init__(self, audio: np.ndarray, rate: float) -> None:
        self.audio, self.rate = audio, rate
        self.channels, self.frames = audio.shape

    def read(self, size: int) -> Iterator[np.ndarray]:
        return (self.audio[:, start : start + size] for start in range(0, self.frames, size))


class _Rows:
    """Some channels of another source, each times a gain."""

    def __init__(self, source: Source, rows: Sequence[int], gains: ArrayLike = 1.0) -> None:
        self.source, self.rows = source, list(rows)
        self.gains = np.asarray(gains, np.float32).reshape(-1, 1)
        self.rate, self.frames, self.channels = source.rate, source.frames, len(rows)

    def read(self, size: int) -> Iterator[np.ndarray]:
        return (self.gains * block[self.rows] for block in self.source.read(size))


def _mono(file: AudioFile) -> Source:
    """A recorder's file stands for one node, even if it was saved as stereo."""
    if file.channels == 1:
        return file
    energies = sum(block.var(1) for block in file.read(int(file.rate)))
    # The first channel, unless it was left unplugged.
    return _Rows(file, [int(np.argmax(energies >= 0.1 * np.max(energies)))])


def _unknown_order(file: AudioFile, mics: int) -> InputError:
    kept, moved = list(range(1, file.channels + 1)), SURROUND_ORDERS[file.channels]
    spare = f" Keep only the {mics} that are microphones." * (file.channels > mics)
    return InputError(
        f"Programs disagree on the order of {file.channels} channels in an Ogg file, so the "
        f"layout must give it for {file.path}. Add 'channels: {moved}' if it was written by "
        f"ffmpeg, oggenc or opusenc, or 'channels: {kept}' if by SoX or libsndfile.{spare}"
    )


class Recording:
    """A channel for each microphone. Read in blocks, so that memory does not grow with length."""

    def __init__(self, sources: Sequence[Source], files: Sequence[Path] = ()) -> None:
        for source in sources:
            check_rate(source.rate)
        self.sources, self.files = sources, files
        self.rate = sources[0].rate
        self.seconds = max(self.lengths)

    @property
    def channels(self) -> int:
        return sum(source.channels for source in self.sources)

    @property
    def lengths(self) -> list[float]:
        """The seconds after which each channel ends. `blocks` pads it from there to `seconds`."""
        return [one.frames / one.rate for one in self.sources for _ in range(one.channels)]

    @classmethod
    def from_array(cls, audio: Any, rate: float, layout: Layout) -> "Recording":
        return cls([_Array(layout.mic_signals(audio), rate)])

    @classmethod
    def open(cls, path: Path, layout: Layout, quiet: bool = False) -> "Recording":
        if path.is_dir():
            files = match_files(path, layout)
            if not quiet:
                pairs = (f"{layout.label(mic)} = {file.name}" for mic, file in enumerate(files))
                log.info("Microphones: %s", ", ".join(pairs))
            return cls([_mono(AudioFile.open(file)) for file in files], files)
        file = AudioFile.open(path)
        if file.surround and not layout.channels and file.channels >= len(layout.mics):
            raise _unknown_order(file, len(layout.mics))
        rows = channel_rows(path, file.channels, len(layout.mics), layout.channels)
        return cls([_Rows(file, rows) if layout.channels else file], [path])

    def select(self, kept: Sequence[int] | np.ndarray, gains: ArrayLike = 1.0) -> "Recording":
        """A view of the channels `kept` (from 0), as `Layout.subset` is of the microphones.

        `gains` has one for each kept channel. `rate` and `seconds` stay the whole recording's.
        """
        origins = [(source, row) for source in self.sources for row in range(source.channels)]
        channels = np.arange(self.channels)[np.asarray(kept)]
        gain_of = dict(zip(channels, np.broadcast_to(gains, len(channels)), strict=True))
        sources = []
        for source, group in groupby(channels, key=lambda channel: origins[channel][0]):
            run = list(group)
            sources.append(_Rows(source, [origins[c][1] for c in run], [gain_of[c] for c in run]))
        view = copy(self)
        view.sources = sources
        return view

    def blocks(self, size: int, skips: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        """[mic, size] at 16 kHz; the last may be shorter. Channels that end early are padded.

        Each channel begins `skips` samples in.
        """
        skips = skips or [0] * self.channels
        total = round(self.seconds * SAMPLE_RATE) - min(skips)
        queues, first = [], 0
        for source in self.sources:
            queues.append(_Queue(source, skips[first : first + source.channels]))
            first += source.channels
        for start in range(0, total, size):
            yield np.concatenate([queue.take(min(size, total - start)) for queue in queues])


class _Queue:
    def __init__(self, source: Source, skips: Sequence[int]) -> None:
        self.pieces = _resampled(source)
        self.held = np.zeros((source.channels, 0), np.float32)
        self.skips = np.array(skips) - min(skips)
        for start in range(0, min(skips), SAMPLE_RATE):
            self.take(min(SAMPLE_RATE, min(skips) - start))

    def take(self, count: int) -> np.ndarray:
        needed, parts = count + self.skips.max(), [self.held]
        while (missing := needed - sum(part.shape[1] for part in parts)) > 0:
            piece = next(self.pieces, None)
            if piece is None:
                # The last value, not zero: with a DC offset that would be a click on every channel.
                last = np.concatenate([np.zeros((len(self.held), 1), np.float32), *parts], 1)[
                    :, -1:
                ]
                piece = np.repeat(last, missing, axis=1)
            parts.append(piece)
        joined = np.concatenate(parts, axis=1)
        self.held = joined[:, count:]
        return np.stack(
            [row[skip : skip + count] for row, skip in zip(joined, self.skips, strict=True)]
        )


def _resampled(source: Source) -> Iterator[np.ndarray]:
    blocks = source.read(int(BLOCK_SECONDS * source.rate))
    if source.rate == SAMPLE_RATE:
        yield from blocks
        return
    stream = soxr.ResampleStream(source.rate, SAMPLE_RATE, source.channels)
    offset = None
    for block in blocks:
        # The resampler starts from silence, and would ring at a DC offset.
        offset = block.mean(1, keepdims=True) if offset is None else offset
        yield stream.resample_chunk(np.ascontiguousarray((block - offset).T)).T
    yield stream.resample_chunk(np.zeros((0, source.channels), np.float32), last=True).T

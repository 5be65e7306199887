"""Recordings of any length and rate: an array, a multichannel file, or a file per microphone."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import soxr

from .audio import SAMPLE_RATE, as_channels, check_rate, is_audio, open_audio, read_frames
from .errors import InputError, require
from .files import natural_key
from .layout import Layout

BLOCK_SECONDS = 2

log = logging.getLogger(__name__)


class Source(Protocol):
    """Some of a recording's channels, at one rate."""

    rate: float
    frames: int
    channels: int

    def read(self, size: int) -> Iterator[np.ndarray]: ...


class _Array:
    def __init__(self, audio: np.ndarray, rate: float) -> None:
        self.audio, self.rate = audio, rate
        self.channels, self.frames = audio.shape

    def read(self, size: int) -> Iterator[np.ndarray]:
        return (self.audio[:, start : start + size] for start in range(0, self.frames, size))


class _File:
    def __init__(self, path: Path) -> None:
        self.path = path
        with open_audio(path) as file:
            self.rate, self.frames, self.channels = file.samplerate, file.frames, file.channels

    def read(self, size: int) -> Iterator[np.ndarray]:
        with open_audio(self.path) as file:
            for start in range(0, self.frames, size):
                block = read_frames(file, size)
                require(
                    block.shape[1] == min(size, self.frames - start), f"{self.path} is truncated."
                )
                yield block


class _Mono(_File):
    """A recorder's file stands for one node, even if it was saved as stereo."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.loudest = 0
        if self.channels > 1:
            energies = sum(block.var(1) for block in super().read(int(self.rate)))
            # The first channel, unless it was left unplugged.
            self.loudest = int(np.argmax(energies >= 0.1 * np.max(energies)))
        self.channels = 1

    def read(self, size: int) -> Iterator[np.ndarray]:
        return (block[self.loudest, None] for block in super().read(size))


class Recording:
    """Read in blocks, so that memory does not grow with its length."""

    def __init__(self, sources: Sequence[Source], files: Sequence[Path] = ()) -> None:
        for source in sources:
            check_rate(source.rate)
        self.sources, self.files = sources, files
        self.rate = sources[0].rate
        self.seconds = max(source.frames / source.rate for source in sources)
        self.channels = sum(source.channels for source in sources)

    @classmethod
    def from_array(cls, audio: Any, rate: float, layout: Layout) -> "Recording":
        return cls([_Array(as_channels(audio, len(layout.mics)), rate)])

    @classmethod
    def open(cls, path: Path, layout: Layout, quiet: bool = False) -> "Recording":
        if path.is_dir():
            files = match_files(path, layout)
            if not quiet:
                pairs = (f"{layout.label(mic)} = {file.name}" for mic, file in enumerate(files))
                log.info("Microphones: %s", ", ".join(pairs))
            return cls([_Mono(file) for file in files], files)
        file = _File(path)
        require(
            file.channels == len(layout.mics),
            f"{path} has {file.channels} channel{'s' * (file.channels > 1)} "
            f"but the layout has {len(layout.mics)} microphones.",
        )
        return cls([file], [path])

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


def _words(name: str) -> list[str]:
    """'Mic_02' and 'mic2' have the same words."""
    words = re.findall(r"\d+|[^\W\d_]+", unicodedata.normalize("NFC", name).casefold())
    return [word.lstrip("0") or "0" for word in words]


def _named(name: str, files: list[Path]) -> list[Path]:
    wanted = _words(name)
    stems = {file: _words(file.stem) for file in files}
    exact = [file for file, words in stems.items() if words == wanted]
    return exact or [
        file
        for file, words in stems.items()
        if any(words[start : start + len(wanted)] == wanted for start in range(len(words)))
    ]


def match_files(folder: Path, layout: Layout) -> list[Path]:
    """A file for each microphone: by name, or else in natural order."""
    files = sorted(filter(is_audio, folder.iterdir()), key=lambda file: natural_key(file.name))
    count = len(layout.mics)
    matches = [_named(name, files) for name in layout.names]
    unique = [found[0] for found in matches if len(found) == 1]
    if len(set(unique)) == count:
        return unique
    # Stray audio, such as a mixdown, is named unlike the numbered series.
    series = defaultdict(list)
    for file in files:
        series[re.sub(r"\d+", "#", file.stem.casefold())].append(file)
    whole = [group for group in series.values() if len(group) == count]
    files = whole[0] if len(whole) == 1 else files
    if len(files) == count > 3 and sorted(map(len, series.values())) == [1, count - 1]:
        raise InputError(
            f"{folder} has {count - 1} numbered files and {min(series.values(), key=len)[0].name} "
            f"for {count} microphones; add the missing one, or number them all."
        )
    # Where some names do match, order must not contradict them.
    placed = len(files) == count and all(
        len(found) != 1 or found[0] == file or name.isdigit()
        for name, found, file in zip(layout.names, matches, files, strict=False)
    )
    if placed:
        return files
    for name, found in zip(layout.names, matches, strict=True):
        if len(found) != 1 and unique:
            problem = "several files" if found else "no file"
            raise InputError(f"{folder} has {problem} named after the microphone '{name}'.")
    raise InputError(
        f"{folder} has {len(files)} audio files but the layout has {count} microphones; "
        "name each file after its microphone."
    )

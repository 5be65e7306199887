"""Recordings of any length and rate: an array, a multichannel file, or a folder of files."""

import logging
from collections.abc import Iterator, Sequence
from copy import copy
from itertools import groupby, islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import soxr
from numpy.typing import ArrayLike

from ..support.audio_file import SURROUND_ORDERS
from ..support.errors import InputError, require
from ..support.media_file import open_sound
from .audio import MAX_MICS, SAMPLE_RATE, as_channels, channel_rows, check_rate
from .folders import match_files, recorder_files, sound_files
from .layout import Layout

BLOCK_SECONDS = 2
STEREO_SECONDS = 60  # of sound, to tell whether a stereo file's first channel is in use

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


def _mono(file: Source) -> Source:
    """A recorder's file stands for one node, even if it was saved as stereo."""
    if file.channels == 1:
        return file
    seconds = (block.var(1) for block in file.read(int(file.rate)))
    energies = sum(islice(filter(np.any, seconds), STEREO_SECONDS), np.zeros(file.channels))
    # The first channel, unless it was left unplugged.
    return _Rows(file, [int(np.argmax(energies >= 0.1 * np.max(energies)))])


def _ordered_file(path: Path, layout: Layout, mics: int) -> Source:
    """A file with a channel for each of `mics` microphones, whose order must be beyond doubt."""
    file = open_sound(path)
    if file.surround and not layout.channels and file.channels >= mics > 1:
        kept, moved = list(range(1, file.channels + 1)), SURROUND_ORDERS[file.channels]
        spare = f" Keep only the {mics} that are microphones." * (file.channels > mics)
        raise InputError(
            f"Programs disagree on the order of {file.channels} channels in an Ogg file, so the "
            f"layout must give it for {path}. Add 'channels: {moved}' if it was written by "
            f"ffmpeg, oggenc or opusenc, or 'channels: {kept}' if by SoX or libsndfile.{spare}"
        )
    return file


def _recorders_within(name: str, channels: int, layout: Layout | None) -> Sequence[str]:
    """The recorder of each channel of one file or array."""
    if layout and layout.recorders:
        return layout.recorders
    if layout and not layout.synchronized:
        return [layout.label(mic) for mic in range(channels)]
    return [name] * channels


def _file_names(files: Sequence[Path]) -> list[str]:
    stems = [file.stem for file in files]
    return stems if len(set(stems)) == len(files) else [file.name for file in files]


class Recording:
    """A channel for each microphone. Read in blocks, so that memory does not grow with length.

    `recorders` names each channel's recorder: the layout's, or else its file. Each channel of a
    file that a layout calls unsynchronized is a recorder. They may still share a clock, if the
    layout says so. Once separate recorders are lined up, `starts` has the seconds at which each
    channel's sound begins.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        recorders: Sequence[str],
        files: Sequence[Path] = (),
        starts: Sequence[float] = (),
    ) -> None:
        for source in sources:
            check_rate(source.rate)
        self.sources, self.recorders, self.files = sources, tuple(recorders), files
        self.rate, self.starts = sources[0].rate, tuple(starts)
        self.seconds = max(self.lengths)

    @property
    def channels(self) -> int:
        return sum(source.channels for source in self.sources)

    @property
    def lengths(self) -> list[float]:
        """The seconds after which each channel ends. `blocks` pads it from there to `seconds`."""
        return [one.frames / one.rate for one in self.sources for _ in range(one.channels)]

    def recorder_channels(self) -> dict[str, list[int]]:
        """Each recorder's channels, counted from 0."""
        return {
            name: [channel for channel, own in enumerate(self.recorders) if own == name]
            for name in dict.fromkeys(self.recorders)
        }

    @classmethod
    def from_array(cls, audio: Any, rate: float, layout: Layout | None) -> "Recording":
        """[channel, sample]. With no layout, all the channels, as one recorder's."""
        audio = layout.mic_signals(audio) if layout else as_channels(audio, None)
        return cls([_Array(audio, rate)], _recorders_within("audio", len(audio), layout))

    @classmethod
    def open(cls, path: Path, layout: Layout | None, quiet: bool = False) -> "Recording":
        """With no layout, a file is one recorder, and each file in a folder is its own."""
        if path.is_dir():
            return cls._of_folder(path, layout, quiet) if layout else cls._of_every_file(path)
        if layout is None:
            file: Source = open_sound(path)
            _check_count(path, file.channels)
        else:
            file = _ordered_file(path, layout, len(layout.mics))
            rows = channel_rows(path, file.channels, len(layout.mics), layout.channels)
            file = _Rows(file, rows) if layout.channels else file
        return cls([file], _recorders_within(path.stem, file.channels, layout), [path])

    @classmethod
    def _of_every_file(cls, folder: Path) -> "Recording":
        files = sound_files(folder)
        require(files, f"{folder} has no audio files.")
        _check_count(folder, len(files))
        sources = [file if file.channels > 2 else _mono(file) for file in map(open_sound, files)]
        recorders = np.repeat(_file_names(files), [source.channels for source in sources])
        _check_count(folder, len(recorders))
        return cls(sources, recorders.tolist(), files)

    @classmethod
    def _of_folder(cls, folder: Path, layout: Layout, quiet: bool) -> "Recording":
        if files := recorder_files(folder, layout):
            kind, names = "Recorders", list(layout.recorder_mics())
        else:
            files = match_files(folder, layout)
            kind, names = "Microphones", [layout.label(mic) for mic in range(len(files))]
        if not quiet:
            pairs = (f"{name} = {file.name}" for name, file in zip(names, files, strict=True))
            log.info("%s: %s", kind, ", ".join(pairs))
        if kind == "Recorders":
            return cls._of_recorders(folder, files, layout)
        recorders = layout.recorders or layout.names or _file_names(files)
        return cls([_mono(open_sound(file)) for file in files], recorders, files)

    @classmethod
    def _of_recorders(cls, folder: Path, files: list[Path], layout: Layout) -> "Recording":
        """The layout's `channels` count on from each recorder's file into the next."""
        members = layout.recorder_mics()
        sources, recorders = [], []
        for path, (name, mics) in zip(files, members.items(), strict=True):
            file = _ordered_file(path, layout, len(mics))
            if not layout.channels:
                file = _mono(file) if len(mics) == 1 else file
                require(
                    file.channels == len(mics),
                    f"{path} has {file.channels} channel{'s' * (file.channels != 1)} but the "
                    f"recorder '{name}' has {len(mics)} microphones.",
                )
            sources.append(file)
            recorders += [name] * file.channels
        if layout.channels:
            rows = channel_rows(folder, len(recorders), len(layout.mics), layout.channels)
        else:
            rows = np.argsort(np.concatenate(list(members.values()))).tolist()
        for row, name in zip(rows, layout.recorders, strict=True):
            require(
                recorders[row] == name,
                f"Channel {row + 1} is in the file of '{recorders[row]}', not of '{name}'. "
                "In a folder, 'channels' count on from one recorder's file into the next.",
            )
        return cls(sources, recorders, files).select(rows)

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
        view.sources, view.recorders = sources, tuple(self.recorders[c] for c in channels)
        view.starts = self.starts and tuple(self.starts[c] for c in channels)
        return view

    def blocks(
        self, size: int, skips: Sequence[int] | None = None, rate: float = SAMPLE_RATE
    ) -> Iterator[np.ndarray]:
        """[mic, size] at `rate`; the last may be shorter. Channels that end early are padded.

        Each channel begins `skips` samples in.
        """
        skips = skips or [0] * self.channels
        total = round(self.seconds * rate) - min(skips)
        queues, first = [], 0
        for source in self.sources:
            queues.append(_Queue(source, skips[first : first + source.channels], rate))
            first += source.channels
        for start in range(0, total, size):
            yield np.concatenate([queue.take(min(size, total - start)) for queue in queues])


def _check_count(path: Path, channels: int) -> None:
    require(channels <= MAX_MICS, f"{path} has {channels} channels; the limit is {MAX_MICS}.")


class _Queue:
    def __init__(self, source: Source, skips: Sequence[int], rate: float) -> None:
        self.pieces = _resampled(source, rate)
        self.held = np.zeros((source.channels, 0), np.float32)
        self.last = np.zeros((source.channels, 1), np.float32)
        self.skips = np.array(skips) - min(skips)
        for start in range(0, min(skips), SAMPLE_RATE):
            self.take(min(SAMPLE_RATE, min(skips) - start))

    def take(self, count: int) -> np.ndarray:
        needed, parts = count + self.skips.max(), [self.held]
        while (missing := needed - sum(part.shape[1] for part in parts)) > 0:
            piece = next(self.pieces, None)
            if piece is None:
                # The last value, not zero: with a DC offset that would be a click on every channel.
                piece = np.repeat(self.last, missing, axis=1)
            if piece.size:
                self.last = piece[:, -1:].copy()
            parts.append(piece)
        joined = np.concatenate(parts, axis=1)
        self.held = joined[:, count:]
        return np.stack(
            [row[skip : skip + count] for row, skip in zip(joined, self.skips, strict=True)]
        )


def _resampled(source: Source, rate: float) -> Iterator[np.ndarray]:
    blocks = source.read(int(BLOCK_SECONDS * source.rate))
    if source.rate == rate:
        yield from blocks
        return
    stream = soxr.ResampleStream(source.rate, rate, source.channels)
    offset = None
    for block in blocks:
        # The resampler starts from silence, and would ring at a DC offset.
        offset = block.mean(1, keepdims=True) if offset is None else offset
        yield stream.resample_chunk(np.ascontiguousarray((block - offset).T)).T
    yield stream.resample_chunk(np.zeros((0, source.channels), np.float32), last=True).T

"""Reading what phones save (m4a, AAC, the sound of a video), through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .audio_file import CONVERT, AudioFile, is_media
from .errors import InputError, require
from .file_parts import truncated

if TYPE_CHECKING:
    from av import AudioStream
    from av.container import InputContainer

# FFmpeg also reads playlists, which would make it open other files and addresses.
DEMUXERS = "mov,aac,matroska,asf,amr,ac3,eac3,wv,avi,mpeg,mpegts,wav,mp3,ogg,flac"
MISSING_SECONDS = 0.5  # a header's length may be this far out, since it is often rounded


@dataclass(frozen=True, slots=True)
class MediaFile:
    """The first sound track. FFmpeg drops the encoder's delay wherever the file states it."""

    path: Path
    rate: int
    channels: int
    frames: int
    surround = False  # FFmpeg restores the channels' order

    @classmethod
    def open(cls, path: Path) -> "MediaFile":
        with _sound_track(path) as (container, stream):
            # Only decoding tells the rate and channels of HE-AAC.
            first = next(container.decode(stream), None)
            require(first, f"{path} holds no samples.")
            assert first is not None
        with _sound_track(path) as (container, stream):
            assert stream.time_base is not None
            packets = (packet for packet in container.demux(stream) if packet.pts is not None)
            end = max((packet.pts or 0) + (packet.duration or 0) for packet in packets)
            seconds = (end - (first.pts or 0)) * stream.time_base
            stated = (stream.duration or 0) * stream.time_base
            if "mov" in container.format.name and seconds < stated - MISSING_SECONDS:
                raise truncated(path)
        return cls(path, first.rate, first.layout.nb_channels, round(seconds * first.rate))

    def read(self, size: int) -> Iterator[np.ndarray]:
        """Float32 [channel, at most `size`], which add up to `frames`."""
        decoded = self._decoded(size)
        for start in range(0, self.frames, size):
            count = min(size, self.frames - start)
            block = next(decoded, np.zeros((self.channels, 0), np.float32))[:, :count]
            require(np.isfinite(block).all(), f"{self.path} has NaN or infinite samples.")
            yield np.pad(block, ((0, 0), (0, count - block.shape[1])))

    def _decoded(self, size: int) -> Iterator[np.ndarray]:
        from av import AudioResampler

        gather = AudioResampler("flt", frame_size=size)
        with _sound_track(self.path) as (container, stream):
            for frame in chain(container.decode(stream), [None]):
                for block in gather.resample(frame):
                    yield block.to_ndarray().reshape(-1, self.channels).T


@contextmanager
def _sound_track(path: Path) -> Iterator[tuple["InputContainer", "AudioStream"]]:
    import av  # takes a tenth of a second, which other formats do without

    options = {"format_whitelist": DEMUXERS}
    try:
        # In a relative name such as 10:30.m4a, FFmpeg would take "10" for a protocol.
        with av.open(str(path.absolute()), "r", container_options=options) as container:
            require(container.streams.audio, f"{path} has no sound track.")
            yield container, container.streams.audio[0]
    except InputError:
        raise
    except (av.FFmpegError, ValueError):
        raise InputError(f"{path} is truncated or damaged; if it plays, {CONVERT}.") from None


def open_sound(path: Path) -> AudioFile | MediaFile:
    """Any file with sound in it. Some apps give an MP4 file another suffix."""
    require(path.is_file(), f"There is no file {path}.")
    with path.open("rb") as file:
        is_mp4 = file.read(8)[4:] == b"ftyp"
    return MediaFile.open(path) if is_mp4 or is_media(path) else AudioFile.open(path)

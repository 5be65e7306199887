"""Reading all the sound in an audio file, whatever length its header states."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import soundfile

from .errors import InputError, require
from .file_parts import Bytes, Part, truncated
from .mp3_frames import mp3_parts, starts_frames
from .pcm_headers import CONTAINERS, pcm_parts

SUFFIXES = {".wav", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".caf", ".sph"}
SUFFIXES |= {".flac", ".ogg", ".oga", ".opus", ".mp3"}
# libsndfile does not read these. `MediaFile` does, but cannot seek, as a corpus must.
MEDIA_SUFFIXES = {".m4a", ".m4b", ".aac", ".wma", ".amr", ".3gp", ".3gpp", ".ac3", ".wv", ".mka"}
MEDIA_SUFFIXES |= {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".mts", ".mpg"}
CONVERT = "convert it to WAV, as with 'ffmpeg -i IN -vn OUT.wav'"

FLAC_START = rb"fLaC[\0\x80]\0\0\x22"
FLAC_HEADER, LENGTH_BITS, CHECKSUM_BITS = 42, 36, 128  # the header's bytes, and its last fields
OGG_START = rb"OggS\0\x02"
# Where each channel of a WAV file goes in surround order (Vorbis I, 4.3.9; RFC 7845, 5.1.1.2).
# Four channels have the same order in both.
SURROUND_ORDERS = {
    3: [1, 3, 2],
    5: [1, 3, 2, 4, 5],
    6: [1, 3, 2, 6, 4, 5],
    7: [1, 3, 2, 7, 6, 4, 5],
    8: [1, 3, 2, 8, 6, 7, 4, 5],
}


def _has_suffix(path: Path, suffixes: set[str]) -> bool:
    return path.suffix.lower() in suffixes and not path.name.startswith(".") and path.is_file()


def is_audio(path: Path) -> bool:
    return _has_suffix(path, SUFFIXES)


def is_media(path: Path) -> bool:
    return _has_suffix(path, MEDIA_SUFFIXES)


@dataclass(frozen=True, slots=True)
class AudioFile:
    path: Path
    rate: int
    channels: int
    parts: tuple[Part, ...]
    surround: bool = False  # its writer may have put the channels in SURROUND_ORDERS

    @classmethod
    def open(cls, path: Path, trust_flac: bool = False) -> "AudioFile":
        """`trust_flac` believes a FLAC header that its writer finished, which saves a pass."""
        require(path.is_file(), f"There is no file {path}.")
        with path.open("rb") as file:
            content = Bytes(path, file)
            try:
                found = [_measured(path, part) for part in _parts(content, trust_flac)]
            except (soundfile.SoundFileError, TypeError):
                raise InputError(
                    f"{path} is not an audio file, or is damaged; if it plays, {CONVERT}."
                ) from None
            require(found, f"{path} holds no samples.")
            parts, rates, counts = zip(*found, strict=True)
            require(
                len(set(rates)) == len(set(counts)) == 1,
                f"{path} joins recordings of different sample rates or channel counts; split it.",
            )
            surround = counts[0] in SURROUND_ORDERS and _may_be_surround(content)
        return cls(path, rates[0], counts[0], parts, surround)

    @property
    def frames(self) -> int:
        return sum(part.frames or 0 for part in self.parts)

    def read(self, size: int, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        """Float32 [channel, at most `size`], from frame `start` up to `stop`."""
        stop = self.frames if stop is None else stop
        for part in self.parts:
            frames = part.frames or 0
            first, last = max(start, 0), min(stop, frames)
            if first < last:
                yield from self._read_part(part, size, first, last)
            start, stop = start - frames, stop - frames

    def _read_part(self, part: Part, size: int, first: int, last: int) -> Iterator[np.ndarray]:
        try:
            with part.open(self.path) as file:
                if first:
                    file.seek(first)
                for place in range(first, last, size):
                    count = min(size, last - place)
                    block = file.read(count, dtype="float32", always_2d=True).T
                    if block.shape[1] < count:
                        raise truncated(self.path)
                    require(np.isfinite(block).all(), f"{self.path} has NaN or infinite samples.")
                    yield block
        except soundfile.SoundFileError:
            raise _damaged(self.path) from None


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is truncated or damaged; if it plays, {CONVERT}.")


def _parts(content: Bytes, trust_flac: bool) -> Iterator[Part]:
    start = content.after_tags(0)
    head = content.at(start, 64)
    container = next((c for c in CONTAINERS if re.match(c.signature, head, re.DOTALL)), None)
    if re.match(rb"RIFF....WAVEfmt ....\x55\0", head, re.DOTALL):  # MP3 inside WAV
        yield from mp3_parts(content, start)
    elif container:
        yield from pcm_parts(content, start, container)
    elif re.match(FLAC_START, head):
        yield from _flac_parts(content, start, trust_flac)
    elif re.match(OGG_START, head):
        yield from _ogg_parts(content, start)
    elif starts_frames(content, start):
        yield from mp3_parts(content, start)
    else:
        whole = Part(0, content.size)
        with whole.open(content.path) as file:
            # A capture of a stream may begin in the middle of a frame.
            parts = list(mp3_parts(content, start)) if file.format == "MP3" else []
            count = re.search(rb"sample_count -i (\d+)", content.at(0, 1024))
            if file.format == "NIST" and count and int(count[1]) > file.frames:
                raise truncated(content.path)
        yield from parts or [whole]


def _measured(path: Path, part: Part) -> tuple[Part, int, int]:
    """The part with its length, then its rate and channel count."""
    with part.open(path) as file:
        # libsndfile reads what is left of a cut Ogg file, and says so only in its log.
        if re.search(r"(?i)last page lacks|without an end-of-stream", file.extra_info):
            raise InputError(f"{path} is truncated: its end is missing; if it plays, {CONVERT}.")
        frames = file.frames if part.frames is None else part.frames
        if file.format == "FLAC" and part.frames is None and not _has_frame(file, frames - 1):
            raise truncated(path)
        return replace(part, frames=frames), file.samplerate, file.channels


def _flac_parts(content: Bytes, start: int, trust: bool) -> Iterator[Part]:
    if trust and all(_flac_length_and_checksum(content.at(start, FLAC_HEADER))):
        yield Part(start, content.size)
        return
    for first, stop in pairwise([*content.find(FLAC_START, start), content.size]):
        header = content.at(first, FLAC_HEADER)
        stated, _ = _flac_length_and_checksum(header)
        no_length = (int.from_bytes(header) - (stated << CHECKSUM_BITS)).to_bytes(FLAC_HEADER)
        endless = Part(first + FLAC_HEADER, stop, no_length)
        with endless.open(content.path) as file:
            ends_as_stated = stated and not _has_frame(file, stated)
        if ends_as_stated:
            yield Part(first, stop)
        else:
            yield replace(endless, frames=_count_frames(content.path, endless))


def _flac_length_and_checksum(header: bytes) -> tuple[int, int]:
    """Both are 0 until the writer has finished."""
    return divmod(int.from_bytes(header) % 2 ** (LENGTH_BITS + CHECKSUM_BITS), 2**CHECKSUM_BITS)


def _has_frame(file: soundfile.SoundFile, frame: int) -> bool:
    try:
        file.seek(frame)
        return len(file.read(1)) == 1
    except soundfile.SoundFileError:
        return False


def _count_frames(path: Path, part: Part) -> int:
    with part.open(path) as file:
        try:
            return sum(iter(lambda: len(file.read(2**16, "int16")), 0))
        except soundfile.SoundFileError:
            raise _damaged(path) from None


def _ogg_parts(content: Bytes, start: int) -> Iterator[Part]:
    """libsndfile reads only the first of the streams that follow, or run beside, one another."""
    for first, stop in pairwise([*content.find(OGG_START, start), content.size]):
        require(
            next(content.find(b"OggS", first + 1, min(stop, first + 2**16)), None),
            f"{content.path} holds several tracks side by side, or is truncated; "
            "save each track as a WAV file.",
        )
        yield Part(first, stop)


def _may_be_surround(content: Bytes) -> bool:
    """True for Ogg, except for Opus of mapping family 255, whose channels have no meaning."""
    head = content.at(0, 64)
    return head.startswith(b"OggS") and not re.search(rb"OpusHead.{10}\xff", head, re.DOTALL)

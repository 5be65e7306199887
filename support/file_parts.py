"""Stretches of an audio file that libsndfile can read as files of their own."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import soundfile

from .errors import InputError

SCAN_BYTES = 2**22
ID3_HEADER = 10


class Bytes:
    """An open file's bytes, read as they are asked for."""

    def __init__(self, path: Path, file: io.BufferedReader) -> None:
        self.path, self.file, self.size = path, file, file.seek(0, io.SEEK_END)

    def at(self, start: int, count: int) -> bytes:
        self.file.seek(min(start, self.size))
        return self.file.read(count)

    def find(self, pattern: bytes, start: int, stop: int | None = None) -> Iterator[int]:
        """Where each match begins. The pattern matches at most 64 bytes."""
        stop = self.size if stop is None else stop
        for first in range(start, stop, SCAN_BYTES):
            count = min(SCAN_BYTES, stop - first)
            matches = re.finditer(pattern, self.at(first, count + 64), re.DOTALL)
            yield from (first + match.start() for match in matches if match.start() < count)

    def after_tags(self, start: int) -> int:
        """Passes over ID3v2 tags, whose sizes have 7 bits to the byte."""
        while re.match(rb"ID3[\2-\4]\0", header := self.at(start, ID3_HEADER)):
            size = sum(byte << 7 * place for place, byte in enumerate(reversed(header[6:])))
            start += ID3_HEADER + size
        return start


def truncated(path: Path) -> InputError:
    return InputError(f"{path} is truncated: it ends before its header says it should.")


@dataclass(frozen=True, slots=True)
class RawFormat:
    samplerate: int
    channels: int
    subtype: str
    endian: str


@dataclass(frozen=True, slots=True)
class Part:
    """Bytes `start` to `stop` of a file. The file itself is never changed."""

    start: int
    stop: int
    header: bytes = b""  # shown before them
    padding: int = 0  # zero bytes shown after them
    raw: RawFormat | None = None  # for samples with no header
    frames: int | None = None  # where the header cannot tell

    @contextmanager
    def open(self, path: Path) -> Iterator[soundfile.SoundFile]:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            content = Bytes(path, file)
            if self.raw:
                rate, channels = self.raw.samplerate, self.raw.channels
                view = _View(content, self)
                yield stack.enter_context(
                    _Sequential(view, "r", rate, channels, self.raw.subtype, self.raw.endian, "RAW")
                )
            else:
                # libsndfile is faster when it does the reading itself.
                whole = self == Part(0, content.size, frames=self.frames)
                yield stack.enter_context(_Sequential(path if whole else _View(content, self)))


class _Sequential(soundfile.SoundFile):
    """soundfile seeks after every read of a seekable file, which makes the MP3 decoder glitch."""

    def seekable(self) -> bool:
        return False


class _View:
    """A part as a file object."""

    def __init__(self, content: Bytes, part: Part) -> None:
        self.content, self.part, self.position = content, part, 0
        self.size = len(part.header) + part.stop - part.start + part.padding

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position

    def read(self, count: int) -> bytes:
        count = max(0, min(count, self.size - self.position))
        header = self.part.header[self.position : self.position + count]
        first = self.part.start + max(0, self.position - len(self.part.header))
        body = self.content.at(first, max(0, min(count - len(header), self.part.stop - first)))
        self.position += count
        return (header + body).ljust(count, b"\0")

"""Where the samples of a WAV, RF64, Wave64, AIFF, CAF or AU file really end.

A writer fills in their size last, so a crash or a pipe leaves it stale, zero or made up.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .errors import require
from .file_parts import Bytes, Part, RawFormat, truncated

METADATA = rb"LIST|list|[iI][dD]3 |bext|iXML|axml|_PMX|cue |smpl|JUNK|ANNO|COMT|MARK|NAME|info"
TAGS = rb"ID3[\x02-\x04]\0|TAG|APETAGEX"
ID3V1_BYTES, APE_HEADER = 128, 32
MAX_METADATA_BYTES = 2**24  # cover art included
MAX_STRAY_BYTES, MAX_PADDING_BYTES = 16, 4096
MAX_CHUNKS = 1000
RF64_SIZE_FIELD = 28  # in the ds64 chunk, which comes first
PLAIN_SAMPLES = ("PCM_", "FLOAT", "DOUBLE", "ULAW", "ALAW")


@dataclass(frozen=True)
class Container:
    """A header, then chunks, each of which has a name, a size and a body. Sizes are in bytes."""

    signature: bytes  # a pattern
    order: Literal["little", "big"]
    first_chunk: int
    samples_name: bytes = b"data"
    samples_prefix: int = 0  # between that chunk's size and the first sample
    name_bytes: int = 4
    size_bytes: int = 4
    size_counts_header: bool = False
    alignment: int = 2

    def number(self, content: Bytes, start: int, count: int) -> int:
        return int.from_bytes(content.at(start, count), self.order)

    def body(self, content: Bytes, chunk: int) -> tuple[int, int]:
        """Where a chunk's body starts, and its stated size."""
        header = self.name_bytes + self.size_bytes
        size = self.number(content, chunk + self.name_bytes, self.size_bytes)
        return chunk + header, max(0, size - header * self.size_counts_header)

    def padded(self, size: int) -> int:
        return size + -size % self.alignment


WAV = Container(rb"R(?:IFF|F64)....WAVE", "little", 12)
RIFX = Container(rb"RIFX....WAVE", "big", 12)
WAVE64 = Container(
    rb"riff\x2e\x91\xcf\x11",
    "little",
    40,
    name_bytes=16,
    size_bytes=8,
    size_counts_header=True,
    alignment=8,
)
AIFF = Container(rb"FORM....AIF[FC]", "big", 12, samples_name=b"SSND", samples_prefix=8)
CAF = Container(rb"caff\0\x01\0\0desc", "big", 8, samples_prefix=4, size_bytes=8, alignment=1)
AU = Container(rb"\.snd\0\0", "big", 0)
CONTAINERS = (WAV, RIFX, WAVE64, AIFF, CAF, AU)


def pcm_parts(content: Bytes, start: int, kind: Container) -> Iterator[Part]:
    """One part, unless files were joined or the writer repeated its header, as SoX does."""
    opening = start
    while start < content.size:
        found = _samples(content, start, kind)
        if not found:
            yield Part(start, content.size)
            return
        first, size = found
        if start > opening and first == content.size:
            return
        unknown = first + size > content.size
        if unknown and not _is_made_up(size):
            raise truncated(content.path)
        stated_end = first if unknown else first + size
        stop = next(content.find(kind.signature, stated_end), content.size)
        if size and not unknown and _holds_no_samples(content, stated_end, stop, kind, size):
            yield Part(start, stop)
        elif (end := _start_of_metadata(content, stated_end, stop, kind)) > first:
            yield Part(first, end, raw=_raw_format(content, start, first, kind))
        start = stop


def _samples(content: Bytes, start: int, kind: Container) -> tuple[int, int] | None:
    """Where the samples start, and their stated size."""
    if kind is AU:
        return start + kind.number(content, start + 4, 4), kind.number(content, start + 8, 4)
    chunk = start + kind.first_chunk
    for _ in range(MAX_CHUNKS):
        name, (body, size) = content.at(chunk, 4), kind.body(content, chunk)
        if body > content.size:
            break
        if name == kind.samples_name:
            if content.at(start + kind.first_chunk, 4) == b"ds64":
                size = kind.number(content, start + RF64_SIZE_FIELD, 8)
            prefix = kind.samples_prefix + (kind.number(content, body, 4) if kind is AIFF else 0)
            return body + prefix, max(0, size - prefix)
        chunk = body + kind.padded(size)
    return None


def _is_made_up(size: int) -> bool:
    """Writers to a pipe state about the largest size that fits, signed or unsigned."""
    return 0x7EFF0000 <= size <= 0x80010000 or 0xFFFF0000 <= size < 2**32 or size >= 2**60


def _holds_no_samples(content: Bytes, start: int, stop: int, kind: Container, size: int) -> bool:
    """Whether what follows `size` bytes of samples is padding and metadata alone."""
    # Some writers leave out the padding.
    return stop - start <= MAX_STRAY_BYTES or any(
        re.match(METADATA + b"|" + TAGS, content.at(place, 8))
        or _is_metadata(content, place, stop, kind)
        for place in (start + kind.padded(size) - size, start)
    )


def _is_metadata(content: Bytes, place: int, stop: int, kind: Container) -> bool:
    """Whether chunks and tags lead from `place` to `stop`, which samples do not do by chance."""
    for _ in range(MAX_CHUNKS):
        name, left = content.at(place, 8), stop - place
        if left <= MAX_PADDING_BYTES and not any(content.at(place, max(0, left))):
            return left > -kind.alignment
        if name.startswith(b"TAG") and left == ID3V1_BYTES:
            return True
        if name == b"APETAGEX":
            place += APE_HEADER + int.from_bytes(content.at(place + 12, 4), "little")
        elif (after := content.after_tags(place)) > place:
            place = after
        elif re.match(rb"[ -~]{4}", name):
            body, size = kind.body(content, place)
            place = body + kind.padded(size)
        else:
            break
    return False


def _start_of_metadata(content: Bytes, start: int, stop: int, kind: Container) -> int:
    names = content.find(METADATA + b"|" + TAGS, max(start, stop - MAX_METADATA_BYTES), stop)
    return next((place for place in names if _is_metadata(content, place, stop, kind)), stop)


def _raw_format(content: Bytes, start: int, first: int, kind: Container) -> RawFormat:
    """Has libsndfile read the header alone."""
    header = content.at(start, first - start)
    # It takes a 64-bit size as signed, and refuses the marks of an unknown one.
    if kind.size_bytes == 8 or header.startswith(b"RF64"):
        field = RF64_SIZE_FIELD if kind is WAV else len(header) - kind.samples_prefix - 8
        header = header[:field] + MAX_PADDING_BYTES.to_bytes(8, kind.order) + header[field + 8 :]
    with Part(0, 0, header, MAX_PADDING_BYTES).open(content.path) as file:
        require(
            file.subtype.startswith(PLAIN_SAMPLES),
            f"The header of {content.path} does not give its true length, and its samples are "
            "compressed; convert it to plain WAV.",
        )
        endian = kind.order.upper() if file.endian == "FILE" else file.endian
        return RawFormat(file.samplerate, file.channels, file.subtype, endian)

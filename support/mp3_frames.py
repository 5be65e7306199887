"""The true length of an MP3 file, from its frames (ISO/IEC 11172-3 and 13818-3).

libsndfile stops at the count in a Xing header, or else guesses from the first frame's bit rate.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from .errors import require
from .file_parts import Bytes, Part, truncated

SYNC = rb"\xff(?=[\xe2-\xff])"
MPEG1 = 3
RATES = {MPEG1: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
MPEG1_KBITS = {
    2: (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    3: (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
}
MPEG2_KBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
MAX_FRAME_BYTES = 1729
RUN = 3  # frames in a row, which other bytes do not resemble by chance


class Frame(NamedTuple):
    size: int  # bytes
    samples: int
    rate: int
    mono: bool
    xing_offset: int


@lru_cache(maxsize=1024)
def _frame(header: bytes) -> Frame | None:
    bits = int.from_bytes(header)
    version, layer = bits >> 19 & 3, 4 - (bits >> 17 & 3)
    kbit_index, rate_index, padding = bits >> 12 & 15, bits >> 10 & 3, bits >> 9 & 1
    synced = bits >> 21 == 0x7FF and version in RATES and layer in MPEG1_KBITS
    if not synced or kbit_index in (0, 15) or rate_index == 3:
        return None
    kbits = (MPEG1_KBITS[layer] if version == MPEG1 else MPEG2_KBITS)[kbit_index - 1]
    samples = 576 if layer == 3 and version != MPEG1 else 1152
    rate, mono = RATES[version][rate_index], bits >> 6 & 3 == 3
    side_information = ((32, 17) if version == MPEG1 else (17, 9))[mono]
    size = samples // 8 * 1000 * kbits // rate + padding
    return Frame(size, samples, rate, mono, len(header) + side_information)


def starts_frames(content: Bytes, place: int) -> bool:
    for _ in range(RUN):
        if not (frame := _frame(content.at(place, 4))):
            return False
        place += frame.size
    return True


def _stated_count(content: Bytes, place: int, frame: Frame) -> int | None:
    """None for a frame of sound. A Xing frame holds none, and may count the frames after it."""
    tag = content.at(place + frame.xing_offset, 12)
    if not tag.startswith((b"Xing", b"Info")):
        return None
    return int.from_bytes(tag[8:]) if int.from_bytes(tag[4:8]) & 1 else 0


def _next_frames(content: Bytes, place: int) -> int | None:
    place = content.after_tags(place)
    return next((at for at in content.find(SYNC, place) if starts_frames(content, at)), None)


def mp3_parts(content: Bytes, start: int) -> Iterator[Part]:
    """A part for each of the files that were joined into this one."""
    place = _next_frames(content, start)
    while place is not None:
        part = _part(content, place)
        yield part
        place = _next_frames(content, part.stop)
        if place is not None:
            gap = content.at(part.stop, min(place - part.stop, MAX_FRAME_BYTES))
            require(
                not gap or re.search(rb"ID3|TAG", gap),
                f"{content.path} is damaged: sound is missing after byte {part.stop:,}.",
            )


def _part(content: Bytes, start: int) -> Part:
    first = _frame(content.at(start, 4))
    assert first
    stated = _stated_count(content, start, first)
    sound = stop = start if stated is None else start + first.size
    count = 0
    while frame := _frame(content.at(stop, 4)):
        same = (frame.samples, frame.rate, frame.mono) == (first.samples, first.rate, first.mono)
        if not same or stop + frame.size > content.size:
            break
        if _stated_count(content, stop, frame) is not None:
            break
        stop, count = stop + frame.size, count + 1
    if count == stated:
        return Part(start, stop)
    # Some encoders count the Xing frame too.
    if stated and stated > count + 1:
        raise truncated(content.path)
    # The padding makes libsndfile guess a length beyond the true one.
    return Part(sound, stop, padding=count * MAX_FRAME_BYTES, frames=count * first.samples)

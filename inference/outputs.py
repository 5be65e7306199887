"""Telling an earlier output, which may be replaced, from anything else, and failed writes."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import soundfile

from ..support.errors import InputError, require

MARK_WITHIN = 16384  # bytes of a file's start or end, where formats keep their metadata
UNMARKED_HEADER_BYTES, IEEE_FLOAT = 56, 3  # of a WAV file


def require_replaceable(path: Path, mark: bytes, command: str) -> None:
    """Refuses unless `path` is free, an empty file, or a file with the command's mark."""
    if not os.path.lexists(path):
        return
    ours = path.is_file()
    if ours and (size := path.stat().st_size):
        with path.open("rb") as file:
            start = file.read(MARK_WITHIN)
            file.seek(max(size - MARK_WITHIN, 0))
            ours = mark in start or mark in file.read()
    require(
        ours,
        f"{path} exists and is not an earlier output of `soundfence {command}`; "
        "move it, or choose another --out.",
    )


def unmarked_outputs(files: list[Path], rate: int, samples: int) -> list[Path]:
    """Those of the fence's files that release 0.1.0 wrote, which put no mark in them.

    A zone's header is rare but no proof, so the file must also lie beside that release's picture,
    or be as long as the recording.
    """
    pictured = _is_unmarked_picture(picture := files[0].with_name("activity.png"))
    found = [picture] * pictured
    for file in files:
        length = _unmarked_zone_length(file)
        if length and (pictured or length == (rate, samples)):
            found.append(file)
    return found


def _start_of(path: Path, size: int) -> bytes:
    """Padded with zeros, which is all that a folder or a missing file gives."""
    if not path.is_file():
        return bytes(size)
    with path.open("rb") as file:
        return file.read(size).ljust(size, b"\0")


def _unmarked_zone_length(path: Path) -> tuple[int, int] | None:
    """The rate and the samples of a mono float WAV with no chunks but fmt, fact and data.

    libsndfile writes that only when a file is opened for reading too; otherwise it adds PEAK.
    """
    header = _start_of(path, UNMARKED_HEADER_BYTES)
    rate, samples = (int.from_bytes(field, "little") for field in (header[24:28], header[44:48]))
    ours = (
        header[8:24] == b"WAVEfmt " + struct.pack("<IHH", 16, IEEE_FLOAT, 1)  # size, kind, channels
        and (header[36:40], header[48:52]) == (b"fact", b"data")
        and path.stat().st_size == UNMARKED_HEADER_BYTES + 4 * samples
    )
    return (rate, samples) if ours else None


def _is_unmarked_picture(path: Path) -> bool:
    """Matplotlib's PNG, 960 pixels wide, and 108 high plus 120 for each zone."""
    start = _start_of(path, 64)
    width, height = struct.unpack(">II", start[16:24])
    return b"Software\0Matplotlib" in start and width == 960 and height % 120 == 108


@contextmanager
def writing_to(out: Path) -> Iterator[None]:
    """A failed write names no file. soundfile gives no cause either, or fails an assertion."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}.") from None
    except (soundfile.LibsndfileError, AssertionError):
        raise InputError(f"{out} cannot be written: the disk is full, or read-only.") from None

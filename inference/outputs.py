"""Telling an earlier output, which may be replaced, from anything else, and failed writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import soundfile

from ..support.errors import InputError, require

MARK_WITHIN = 16384  # bytes of a file's start or end, where formats keep their metadata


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


@contextmanager
def writing_to(out: Path) -> Iterator[None]:
    """A failed write names no file. soundfile gives no cause either, or fails an assertion."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}.") from None
    except (soundfile.LibsndfileError, AssertionError):
        raise InputError(f"{out} cannot be written: the disk is full, or read-only.") from None

"""Which file in a folder of recorders belongs to which microphone."""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from ..support.audio_file import is_audio, is_unread_format, unread_format
from ..support.errors import InputError, require
from ..support.files import natural_key
from .audio import channel_rows
from .layout import Layout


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


def _by_channels(folder: Path, tracks: list[Path], named: list[Path], layout: Layout) -> list[Path]:
    """Files numbered from 0 or 1 with no gap are the channels of one recording."""
    numbers = [map(int, re.findall(r"\d+", file.stem)) for file in tracks]
    counting = [tuple(range(first, first + len(tracks))) for first in (0, 1)]
    numbered = len(tracks) > 1 and any(run in counting for run in zip(*numbers, strict=False))
    if named and not (numbered and len(tracks) >= max(layout.channels)):
        return named
    require(
        numbered,
        f"The layout has 'channels', so the files in {folder} must be numbered from 0 or 1 with "
        "no gap, or else named after the microphones.",
    )
    rows = channel_rows(folder, len(tracks), len(layout.mics), layout.channels)
    files = [tracks[row] for row in rows]
    require(
        named in ([], files),
        f"The microphones' names and 'channels' pick different files in {folder}; "
        "leave 'channels' out, or rename the microphones.",
    )
    return files


def match_files(folder: Path, layout: Layout) -> list[Path]:
    """A file for each microphone: by `channels`, by name, or else in natural order."""
    files = sorted(filter(is_audio, folder.iterdir()), key=lambda file: natural_key(file.name))
    count = len(layout.mics)
    if len(files) < count and (unread := sorted(filter(is_unread_format, folder.iterdir()))):
        raise unread_format(unread[0])
    matches = [_named(name, files) for name in layout.names]
    unique = [found[0] for found in matches if len(found) == 1]
    named = unique if len(set(unique)) == count else []
    # Stray audio, such as a mixdown, is named unlike the numbered series.
    series = defaultdict(list)
    for file in files:
        series[re.sub(r"\d+", "#", file.stem.casefold())].append(file)
    if layout.channels:
        return _by_channels(folder, max(series.values(), key=len, default=[]), named, layout)
    if named:
        return named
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

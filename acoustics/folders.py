"""Which file in a folder of recorders belongs to which microphone or recorder."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..support.audio_file import is_audio, is_media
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


def sound_files(folder: Path, wanted: int | None = None) -> list[Path]:
    """In natural order. An m4a file or a video gives way to its converted copy, and is taken for
    a stray one if there are as many plain audio files as are `wanted`."""
    files = list(filter(is_audio, folder.iterdir()))
    if wanted is None or len(files) < wanted:
        converted = {name for file in files for name in (file.stem, Path(file.stem).stem)}
        media = filter(is_media, folder.iterdir())
        files += [file for file in media if file.stem not in converted]
    return sorted(files, key=lambda file: natural_key(file.name))


def recorder_files(folder: Path, layout: Layout) -> list[Path] | None:
    """A file for each of the layout's `recorders`. None if each microphone has its own."""
    names, mics = list(layout.recorder_mics()), len(layout.mics)
    if not names:
        return None
    files = sound_files(folder, len(names))
    if not _all_named(names, files) and len(sound_files(folder, mics)) >= mics:
        return None
    return _by_name_or_order(folder, files, names, len(names), "recorder")


def match_files(folder: Path, layout: Layout) -> list[Path]:
    """A file for each microphone: by `channels`, by name, or else in natural order."""
    files = sound_files(folder, len(layout.mics))
    if layout.channels:
        tracks = max(_series(files), key=len, default=[])
        return _by_channels(folder, tracks, _all_named(layout.names, files), layout)
    return _by_name_or_order(folder, files, layout.names, len(layout.mics), "microphone")


def _all_named(names: Sequence[str], files: list[Path]) -> list[Path]:
    """Each name's file. Empty unless every name has one of its own."""
    unique = [found[0] for name in names if len(found := _named(name, files)) == 1]
    return unique if len(set(unique)) == len(names) else []


def _series(files: list[Path]) -> list[list[Path]]:
    """Stray audio, such as a mixdown, is named unlike the numbered series."""
    series = defaultdict(list)
    for file in files:
        series[re.sub(r"\d+", "#", file.stem.casefold())].append(file)
    return list(series.values())


def _by_name_or_order(
    folder: Path, files: list[Path], names: Sequence[str], count: int, kind: str
) -> list[Path]:
    if named := _all_named(names, files):
        return named
    matches, series = [_named(name, files) for name in names], _series(files)
    whole = [group for group in series if len(group) == count]
    files = whole[0] if len(whole) == 1 else files
    if len(files) == count > 3 and sorted(map(len, series)) == [1, count - 1]:
        raise InputError(
            f"{folder} has {count - 1} numbered files and {min(series, key=len)[0].name} "
            f"for {count} {kind}s; add the missing one, or number them all."
        )
    # Where some names do match, order must not contradict them.
    placed = len(files) == count and all(
        len(found) != 1 or found[0] == file or name.isdigit()
        for name, found, file in zip(names, matches, files, strict=False)
    )
    if placed:
        return files
    for name, found in zip(names, matches, strict=True):
        if len(found) != 1 and 1 in map(len, matches):
            problem = "several files" if found else "no file"
            raise InputError(f"{folder} has {problem} named after the {kind} '{name}'.")
    raise InputError(
        f"{folder} has {len(files)} audio files but the layout has {count} {kind}s; "
        f"name each file after its {kind}."
    )

"""Who speaks in each file of a corpus, as far as its folders and file names tell."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from ..acoustics import InputError

MIN_SPEAKERS = 3  # one for each split
# Words for when, where or how something was recorded, and so not for who spoke.
OCCASION_WORD = re.compile(
    r"(day|date|week|month|year|session|sess?|take|part|batch|set|run|round|visit|trial|block"
    r"|dis[ck]|chapter|book|meeting|interview|task|rec|recording|utt|utterance|clip|segment"
    r"|file|sample|sentence|digit|word|prompt"
    r"|wav|wave|flac|mp|ogg|audio|data|speech|sound|raw|clean|noisy|original|processed|trimmed|khz"
    r"|mic|microphone|ch|channel|device|phone|headset|array|close|near|far|left|right"
    r"|room|site|lab|office|kitchen|studio|home|car|indoor|outdoor|morning|afternoon|evening"
    r"|read|spontaneous|whisper|normal|neutral|happy|sad|angry|surprise"
    r"|mon|tue|wed|thu|fri|sat|sun|(mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)s?"
)
DATE = re.compile(r"(19|20)\d\d[-_. ]?[01]\d[-_. ]?[0-3]\d|\d\d?[-_.]\d\d?[-_.](19|20)\d\d")
SPEAKER = re.compile(
    r"(speaker|spkr?|talker|subject|participant|actor|voice)(\b|[_\d]).*|(p|id)\d+"
)
BARE_LABEL = re.compile(r"[a-z]?[-_\d]*")  # 7, b or s01, which may count anything

Parts = tuple[str, ...]  # of a path, in lower case


class Naming(NamedTuple):
    names: list[str]  # one for each file
    source: str  # what they were taken from, for the user to check


def find_speakers(paths: list[Parts]) -> Naming | None:
    """The first folder level that tells files apart, unless the speakers recur under it."""
    paths = [tuple(p.lower() for p in parts if not _is_timit_region(p)) for parts in paths]
    levels = range(max(map(len, paths)) - 1)
    top = next((level for level in levels if len(set(_folders(paths, level)) - {""}) > 1), None)
    if top is None:
        return _from_file_names(paths)
    outer = [parts[min(top, len(parts) - 1)] for parts in paths]
    if _mostly(SPEAKER.fullmatch(name) for name in set(outer)):
        return _from_folders(outer)
    by_occasion = _mostly(map(_is_occasion, set(outer)))

    deeper = [_folders(paths, level) for level in levels[top + 1 :]]
    recurring = [(inner, _recurring(outer, inner)) for inner in deeper]
    for inner, names in recurring:
        if not all(map(BARE_LABEL.fullmatch, names)):
            if by_occasion or _mostly(map(SPEAKER.fullmatch, names)):
                return _from_inner_folders(outer, inner)
            return _from_either(outer, inner, names)
    if not by_occasion:
        return _from_folders(outer)
    for inner, names in recurring:
        if names:
            return _from_inner_folders(outer, inner)
    by_file = _from_file_names(paths)
    names = _recurring(outer, by_file.names) if by_file else set()
    people = _mostly(name.isalpha() or SPEAKER.fullmatch(name.replace(" ", "")) for name in names)
    return by_file if people else _from_folders(outer)


def _is_timit_region(name: str) -> bool:
    return bool(re.fullmatch(r"(?i)dr[1-8]", name))


def _is_occasion(name: str) -> bool:
    words = re.findall(r"[^\W\d_]{2,}", name)
    return all(map(OCCASION_WORD.fullmatch, words)) if words else bool(DATE.match(name))


def _mostly(answers: Iterable[object]) -> bool:
    votes = list(map(bool, answers))
    return 2 * sum(votes) > len(votes)


def _folders(paths: list[Parts], level: int) -> list[str]:
    """Empty for a file that does not lie so deep."""
    return [parts[level] if level < len(parts) - 1 else "" for parts in paths]


def _recurring(outer: list[str], inner: list[str]) -> set[str]:
    """The inner names that lie under several outer ones, and may be people's."""
    parents = defaultdict(set)
    for parent, name in zip(outer, inner, strict=True):
        parents[name].add(parent)
    return {name for name in parents if name and len(parents[name]) > 1 and not _is_occasion(name)}


def _examples(names: Iterable[str]) -> str:
    distinct = sorted(set(names) - {""})
    return ", ".join(distinct[:3]) + " and others" * (len(distinct) > 3)


def _from_folders(names: list[str]) -> Naming:
    return Naming(names, f"the folders {_examples(names)}")


def _from_inner_folders(outer: list[str], inner: list[str]) -> Naming:
    return _from_folders([name or parent for parent, name in zip(outer, inner, strict=True)])


def _from_either(outer: list[str], inner: list[str], recurring: set[str]) -> Naming:
    """Either level may be the speakers, so outer folders that share a name stay together."""
    groups, one_parent = DisjointSet(outer), dict(zip(inner, outer, strict=True))
    for parent, name in zip(outer, inner, strict=True):
        if name in recurring:
            groups.merge(parent, one_parent[name])
    if groups.n_subsets >= MIN_SPEAKERS:
        source = f"the folders {_examples(outer)}, joined where they share {_examples(recurring)}"
        return Naming([groups[parent] for parent in outer], source)
    # A corpus has more speakers than occasions.
    if len(set(inner)) > len(set(outer)):
        return _from_inner_folders(outer, inner)
    raise InputError(
        f"The speakers may be the folders {_examples(outer)} or those inside them, "
        f"{_examples(recurring)}; start the name of each speaker's folder with 'speaker_'."
    )


def _from_file_names(paths: list[Parts]) -> Naming | None:
    """The fewest words at the start of the files' names that tell some of them apart."""
    words = [re.findall(r"\d+|[^\W\d_]+", Path(parts[-1]).stem) for parts in paths]
    for count in range(1, max(map(len, words)) + 1):
        names = [" ".join(name[:count]) for name in words]
        if len(set(names)) > 1:
            found = Naming(names, f"the file names that start {_examples(names)}")
            return found if MIN_SPEAKERS <= len(set(names)) < len(names) else None
    return None

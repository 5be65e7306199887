"""A layout's `recorders`: which microphones share a clock."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..support.errors import require

EXAMPLE = "as in 'recorders: {table: [1, 2, 3, 4], shelf: [5, 6, 7, 8]}'"


def parse_recorders(content: Any, names: Sequence[str], count: int) -> tuple[str, ...]:
    """The recorder of each of `count` microphones, which may have `names`."""
    if content is None:
        return ()
    require(isinstance(content, Mapping), f"Give each recorder its microphones, {EXAMPLE}.")
    labels = list(names) or [str(mic + 1) for mic in range(count)]
    # A name comes before a number, since microphones may be named 0, 1, 2.
    places = {str(mic + 1): mic for mic in range(count)} | {n: m for m, n in enumerate(labels)}
    owners: dict[int, str] = {}
    for recorder, members in content.items():
        if isinstance(members, str) and members not in places:
            members = members.replace(",", " ").split()
        listed = members if isinstance(members, list | tuple | range) else [members]
        require(listed and members is not None, f"Recorder '{recorder}' has no microphones.")
        for member in map(str, listed):
            require(
                member in places,
                f"Recorder '{recorder}' lists '{member}', which is not a microphone; "
                f"give names, or numbers from 1 to {count}.",
            )
            require(places[member] not in owners, f"'recorders' lists microphone {member} twice.")
            owners[places[member]] = str(recorder)
    missing = [labels[mic] for mic in range(count) if mic not in owners]
    require(not missing, f"'recorders' must list every microphone; it lacks {', '.join(missing)}.")
    return tuple(owners[mic] for mic in range(count))

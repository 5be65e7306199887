"""Fencing by floor area: the meeting is separated, and each area gets the people who are in it."""

import warnings
from collections.abc import Iterator
from tempfile import TemporaryFile

import numpy as np

from ..acoustics import Layout
from ..acoustics.areas import Area
from ..acoustics.layout import MIN_NODES
from ..acoustics.nodes import COMPACT_METRES
from ..acoustics.recording import Recording
from ..processing.bearing import is_compact
from ..support.errors import require
from .meeting import Listener, Meeting, Participant

BLOCK = 2**16  # samples
NOTABLE_SECONDS = 0.5
FADE_SECONDS = 0.05  # as a walker crosses a border
NOT_LIVE = (
    "Zones by area need the whole recording, so they work on files, not live or as an export."
)


def check_area_layout(layout: Layout) -> None:
    require(
        not layout.zones,
        "A fence takes zones by azimuth, round one compact array, or by area, but not both.",
    )
    require(
        len(layout.mics) >= MIN_NODES and not is_compact(layout),
        f"Zones by area need {MIN_NODES} or more microphones, spread over more than "
        f"{COMPACT_METRES:g} m. One array tells only directions, so give its zones an azimuth.",
    )


def fence_areas(recording: Recording, layout: Layout) -> Iterator[np.ndarray]:
    """[area, sample] blocks at the recording's rate, which add up to its length."""
    listener = Listener(recording, layout)
    # Where people are is known only at the end, and their tracks may not fit in memory.
    with TemporaryFile() as spool:
        for block in listener.tracks():
            spool.write(block.T.astype(np.float32).tobytes())
        meeting, rows = listener.result()
        for note in (*meeting.warnings, *_doubts(meeting, layout.areas)):
            warnings.warn(note, stacklevel=2)
        spool.seek(0)
        for start in range(0, listener.samples, BLOCK):
            times = np.arange(start, min(start + BLOCK, listener.samples)) / recording.rate
            data = spool.read(4 * listener.count * len(times))
            tracks = np.frombuffer(data, np.float32).reshape(len(times), listener.count).T
            zones = np.zeros((len(layout.areas), len(times)), np.float32)
            for zone, area in zip(zones, layout.areas, strict=True):
                for talker, row in zip(meeting.talkers, rows, strict=True):
                    zone += _inside(talker, area, times) * tracks[row]
            yield zones


def _inside(talker: Participant, area: Area, times: np.ndarray) -> np.ndarray | float:
    """From 0 to 1, at each time. A walker is at the place of their path that is nearest then."""
    if len(talker.path) < 2:
        return float(talker.position is not None and area.contains(talker.position))
    path = np.array(talker.path)
    inside, halfway = area.contains(path[:, 1:]), (path[1:, 0] + path[:-1, 0]) / 2
    moments = (halfway[:, None] + [-FADE_SECONDS / 2, FADE_SECONDS / 2]).ravel()
    return np.interp(times, moments, np.repeat(inside, 2)[1:-1])


def _doubts(meeting: Meeting, areas: tuple[Area, ...]) -> Iterator[str]:
    if meeting.unassigned_seconds >= NOTABLE_SECONDS:
        yield f"{meeting.unassigned_seconds:.1f} s of sound is nobody's, and in no zone."
    for talker in meeting.talkers:
        who = f"Somebody who speaks for {talker.seconds:.1f} s"
        if talker.position is None:
            yield f"{who} could not be located, and is in no zone."
            continue
        x, y = talker.position
        for area in () if talker.moves else areas:
            if area.border_distance(talker.position) < (talker.radius or 0):
                side = "inside" if area.contains(talker.position) else "outside"
                yield (
                    f"{who} at ({x:.2f}, {y:.2f}) is too near the border of '{area.name}' to be "
                    f"sure, and was taken to be {side} it."
                )

"""Who spoke where and when in a meeting, and a clean track for each of them."""

import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..acoustics import Layout
from ..acoustics.recording import Recording
from ..acoustics.resampling import resample_blocks
from ..acoustics.spectrogram import FRAME_RATE, working_rate
from ..acoustics.turns import joined, talk_seconds, turns_of
from ..processing.activity import SCAN_BLOCK
from ..processing.channels import check_channels
from ..processing.fingerprints import WINDOW
from ..processing.overview import Overview, Span
from ..processing.seams import joined_tracks
from ..processing.seats import HEARD, NOBODY
from ..processing.stretch import Stretch
from ..support.errors import require
from ..support.progress import Meter
from .calibration import synchronize
from .whereabouts import Place, Whereabouts

MAX_TALKERS, MAX_HOURS, MIN_SECONDS = 12, 6, 1.0
MOST_MICS = 16  # of more, so many are used
OVERVIEW_SHARE = 0.1  # of the time that the work takes
CLOSEST_MICS = 0.03  # metres; without a layout, channels may be as alike as at this distance
SILENT = "Nobody speaks: the recording holds only silence or noise."
UNPLACED = "There is sound, but no voice that stays in a place for long enough to be somebody."


@dataclass(frozen=True)
class Participant:
    name: str
    turns: list[tuple[float, float]]  # seconds from the first recorder's first sample
    seconds: float  # of all their turns
    position: tuple[float, float] | None = None  # None where no distance is known
    radius: float | None = None  # they are within it 90 % of the time
    azimuth: float | None = None  # degrees counter-clockwise from +x, from amid the microphones
    azimuth_error: float | None = None
    mirror_azimuth: float | None = None  # the direction that a line cannot tell from `azimuth`
    moves: bool = False
    path: list[Place] = field(default_factory=list)  # of one who moves


@dataclass(frozen=True)
class Meeting:
    talkers: list[Participant]
    seconds: float
    unassigned: list[tuple[float, float]]  # the times of sound that went to no track
    warnings: list[str]
    tracks: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # by talker's name

    @property
    def unassigned_seconds(self) -> float:
        return round(talk_seconds(np.reshape(self.unassigned, (-1, 2))), 3)


def separate_meeting(
    audio: Any, sample_rate: float, layout: Layout | None = None, talkers: int | None = None
) -> Meeting:
    """[channel, sample] -> the talkers, with tracks of the same rate and length."""
    meeting = hear_meeting(Recording.from_array(audio, sample_rate, layout), layout, talkers)
    for note in meeting.warnings:
        warnings.warn(note, stacklevel=2)
    return meeting


def hear_meeting(
    recording: Recording, layout: Layout | None, talkers: int | None = None
) -> Meeting:
    """With its tracks, which are held in memory."""
    listener = Listener(recording, layout, talkers)
    tracks = np.concatenate(list(listener.tracks()), axis=1)
    meeting, rows = listener.result()
    names = [talker.name for talker in meeting.talkers]
    return replace(
        meeting, tracks={name: tracks[row] for name, row in zip(names, rows, strict=True)}
    )


class Listener:
    """Works through a recording in bounded memory: first take all of `tracks`, then `result`."""

    def __init__(
        self, recording: Recording, layout: Layout | None, talkers: int | None = None
    ) -> None:
        _check(recording, talkers)
        self.wanted, self.meter = talkers, Meter("Listening")
        self.recording, self.layout, self.notes = _usable(recording, layout)
        self.whereabouts = Whereabouts(self.layout)
        self.overview = Overview.of(
            self.recording,
            talkers,
            lambda: self.whereabouts.travel_times(self.recording),
            lambda done: self.meter.update(OVERVIEW_SHARE * done),
        )
        self.count = self.overview.seating.count
        require(
            self.count <= MAX_TALKERS,
            f"Speech comes from {self.count} places, and the limit is {MAX_TALKERS} talkers. "
            "If there are fewer people, give their number with --talkers.",
        )
        self.heard = 0.0  # the share of the recording
        self.rate = working_rate(self.recording.rate)
        self.samples = round(self.recording.seconds * self.recording.rate)
        frames = WINDOW * self.overview.recording.shape[1]
        self.speaking = np.zeros((self.count + 1, frames), bool)  # last, nobody
        # Of each seat: when it reaches each microphone, so that its track keeps time throughout.
        self.arrivals = np.full(
            (len(self.overview.seating.people), self.recording.channels), np.nan
        )

    def tracks(self) -> Iterator[np.ndarray]:
        """[person, sample] blocks at the recording's rate, which add up to its length."""
        blocks = joined_tracks(self.recording, self.rate, self.overview.spans(), self._hear)
        if self.count:
            yield from resample_blocks(
                blocks, self.rate, self.recording.rate, self.count, self.samples
            )
        else:
            deque(blocks, 0)  # there may still be sound that is nobody's
            yield np.zeros((0, self.samples), np.float32)
        self.meter.close()

    def _hear(self, span: Span, audio: np.ndarray) -> np.ndarray:
        """[person, sample] of all that is read. Notes who speaks, and where, in what is kept."""
        self.meter.update(OVERVIEW_SHARE + (1 - OVERVIEW_SHARE) * self.heard)
        self.heard += (span.kept.stop - span.kept.start) / self.overview.recording.shape[1]
        seating = self.overview.seating
        strengths = seating.strengths_in(span.read)
        seats = np.flatnonzero((strengths > HEARD).any(1))
        stretch = Stretch(audio, self.rate)
        stretch.listen(
            strengths[seats], np.repeat(seating.walking[span.read], WINDOW), seating.babble
        )
        seats = np.append(seats, len(strengths))  # the rest is the walker's
        first = WINDOW * span.read.start
        kept = slice(WINDOW * span.kept.start - first, WINDOW * span.kept.stop - first)
        speaking = self.speaking[:, first:][:, kept]
        speaking[NOBODY] = stretch.stray[kept]
        arrivals = {}
        for source in np.flatnonzero(stretch.speaking.any(1)).tolist():
            seat, person = seats[source], seating.people[seats[source]]
            speaking[person] |= stretch.speaking[source, kept]
            if source < len(seats) - 1:
                arrivals[source] = self._in_step(seat, span.mics, *stretch.arrivals(source))
            if person != NOBODY:
                self.whereabouts.hear(
                    person, self._moves(person), stretch, source, kept, first, span.mics
                )
        owners = seating.people[seats] == np.arange(self.count)[:, None]
        return owners.astype(np.float32) @ stretch.tracks(arrivals)

    def _moves(self, person: int) -> bool:
        return bool(person == self.overview.seating.people[-1])

    def _in_step(
        self, seat: int, mics: np.ndarray, seconds: np.ndarray, clarity: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        shifts = self.arrivals[seat, mics] - seconds
        if (known := ~np.isnan(shifts)).any():
            seconds = seconds + np.quantile(
                shifts[known], 0.5, weights=clarity[known], method="inverted_cdf"
            )
        self.arrivals[seat, mics[~known]] = seconds[~known]
        return seconds, clarity

    def result(self) -> tuple[Meeting, list[int]]:
        """The talkers in the order in which they first speak, and each one's row of `tracks`."""
        *people, unassigned = (self._turns(frames) for frames in self.speaking)
        rows = sorted((row for row in range(self.count) if people[row]), key=people.__getitem__)
        talkers, notes = [], list(self.notes)
        for number, row in enumerate(rows, 1):
            place, doubts = self.whereabouts.of(row, self.overview.seating)
            seconds = round(talk_seconds(np.array(people[row])), 3)
            talkers.append(
                Participant(
                    f"talker{number}", people[row], seconds, moves=self._moves(row), **place
                )
            )
            notes += doubts
        if not talkers:
            notes.append(UNPLACED if unassigned else SILENT)
        elif self.wanted and len(talkers) < self.wanted:
            notes.append(f"Only {len(talkers)} of the {self.wanted} talkers could be told apart.")
        return Meeting(
            talkers, self.recording.seconds, unassigned, list(dict.fromkeys(notes))
        ), rows

    def _turns(self, speaking: np.ndarray) -> list[tuple[float, float]]:
        turns = joined(turns_of(speaking, 1 / FRAME_RATE) - 0.5 / FRAME_RATE)
        return [
            (start, end)
            for start, end in turns.clip(0, self.recording.seconds).round(3).tolist()
            if start < end
        ]


def _check(recording: Recording, talkers: int | None) -> None:
    require(
        talkers is None or talkers in range(1, MAX_TALKERS + 1),
        f"The number of talkers must be from 1 to {MAX_TALKERS}, not {talkers}.",
    )
    require(
        recording.channels > 1,
        "The recording has one channel. People are told apart by where they are, which takes at "
        "least two microphones.",
    )
    require(
        recording.seconds >= MIN_SECONDS,
        f"The recording lasts {recording.seconds:.2f} s; a meeting needs {MIN_SECONDS:g} s.",
    )
    require(
        recording.seconds <= 3600 * MAX_HOURS,
        f"The recording lasts {recording.seconds / 3600:.1f} hours, and the limit is "
        f"{MAX_HOURS}; cut it into parts.",
    )


def _usable(
    recording: Recording, layout: Layout | None
) -> tuple[Recording, Layout | None, list[str]]:
    """The channels to use, on one clock; their microphones; and what was wrong."""
    together = synchronize(recording, layout)
    recording, layout = together.recording, together.layout
    row = CLOSEST_MICS * np.outer(np.arange(recording.channels), [1, 0, 0])
    mending = check_channels(
        recording.blocks(SCAN_BLOCK), layout or Layout(row, synchronized=False), 2
    )
    used = np.unique(np.linspace(0, len(mending.kept) - 1, MOST_MICS).round().astype(int))
    notes = [*together.notes, *mending.notes]
    if len(used) < len(mending.kept):
        notes.append(f"{MOST_MICS} of the {len(mending.kept)} channels are used, evenly chosen.")
    kept = mending.kept[used]
    return recording.select(kept, mending.gains[used]), layout and layout.subset(kept), notes

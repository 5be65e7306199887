"""Separate recorders made into one recording, and a layout made better by what they heard."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ..acoustics import SAMPLE_RATE, Layout
from ..acoustics.recording import Recording
from ..processing.clocks import find_clocks
from ..processing.retiming import Clock, retimed
from ..processing.survey import EVEN_SPREAD, ROUGH_ERROR, Survey, bodies_of, survey
from ..processing.survey_arrivals import Arrivals, find_arrivals
from ..processing.survey_fit import ARRIVAL_ERROR
from ..processing.survey_places import Places, find_places
from ..processing.tapes import Tape
from ..support.audio_file import is_media
from ..support.errors import require
from ..support.progress import track

LEAST_SECONDS = 3.0  # of every recorder's sound, to line it up by
STRANGER_SECONDS = 10.0  # a shorter recording is too little to call a file a stranger's
READ_BLOCK, EXCERPT = 10 * SAMPLE_RATE, 4 * SAMPLE_RATE
# Of a longer recording, so many excerpts are surveyed at its start, in between, and at its end.
EXCERPTS = (20, 25, 15)
OFFSET_SECONDS, LONGEST_DELAY = 0.03, 0.06  # the error of a first offset, and that plus the way
KNOWN_DRIFT_PPM = 5.0  # a drift whose error is larger is left for the survey to find
MOST_SLIP_SECONDS = 0.0015  # that a drift's error may add up to without a word
# Metres. With places known worse than this, one clock locates no better than separate ones do.
USEFUL_ERROR, USEFUL_ERROR_OF_ARRAYS = 0.8, 0.2
LEAST_SEATS, LEAST_PLACES = 2, 8
MOST_MISFIT = 0.35  # the share of arrivals that a survey may take for echoes
BOUND_DEVIATIONS = 2.0  # in a position_error
UNLIKE = (
    "The recorders cannot be lined up: too few of them have the same speech. "
    "Are the files from one meeting?"
)


@dataclass(frozen=True, eq=False)
class Calibration:
    recording: Recording  # on the first recorder's clock, from its first sample
    layout: Layout | None  # of that recording's channels
    notes: tuple[str, ...] = ()  # a sentence for each thing that was wrong
    clocks: Mapping[str, Clock] = field(default_factory=dict)  # of the recorders that were kept
    survey: Survey | None = None  # None if the sound did not tell the positions


def synchronize(recording: Recording, layout: Layout | None) -> Calibration:
    """Any recording, made ready for a task. Go on with the result's `recording` and `layout`, and
    pass its `notes` on to the user.

    A recording on one clock comes back as it is, at no cost. Separate recorders come back as
    `calibrate` gives them:

    - The recording is a view on the first recorder's clock, from its first sample until the last
      recorder stops. It is read in blocks at any rate, as any other is. A channel is zero before
      its `starts`, after its `lengths`, and where its recorder lost sound.
    - A recorder that heard something else is left out of both the recording and the layout.
    - If several places were spoken from, the layout is synchronized, with better positions. If
      not, it stays unsynchronized, and channels are in step only to a few milliseconds.

    Recorders that are too short or too unlike to be lined up come back as they are.
    """
    if not _has_several_clocks(recording, layout) or recording.seconds < LEAST_SECONDS:
        return Calibration(recording, layout)
    layout = layout and replace(layout, synchronized=False)
    tapes = _tapes(recording)
    clocks = find_clocks(tapes)
    least = len(tapes) if recording.seconds < STRANGER_SECONDS else max(2, len(tapes) // 2)
    if len(clocks) < least:
        return Calibration(recording, layout, (UNLIKE,) * (recording.seconds >= STRANGER_SECONDS))
    return _calibrated(recording, layout, tapes, clocks)


def calibrate(recording: Recording, layout: Layout | None = None) -> Calibration:
    """Finds each recorder's start, drift and jumps and, given a layout, where its microphones lay.

    Unlike `synchronize`, it takes the recorders for separate whatever the layout says, surveys a
    single recorder's microphones too, and refuses what cannot be lined up.
    """
    several = len(set(recording.recorders)) > 1
    require(
        several or layout,
        "One file is one recorder, so there is nothing to line up. Give a folder with a file from "
        "each recorder, or a layout.",
    )
    require(
        recording.seconds >= LEAST_SECONDS,
        f"The recording lasts {recording.seconds:.2f} s; calibrating needs {LEAST_SECONDS:g} s.",
    )
    tapes = _tapes(recording)
    clocks = find_clocks(tapes)
    require(len(clocks) > 1 or not several, UNLIKE)
    return _calibrated(
        recording, layout and replace(layout, synchronized=not several), tapes, clocks
    )


def _has_several_clocks(recording: Recording, layout: Layout | None) -> bool:
    if recording.starts or len(set(recording.recorders)) == 1:
        return False
    # Phones' files of different lengths share no clock, whatever a layout's default says.
    from_phones = any(map(is_media, recording.files)) and np.ptp(recording.lengths) > 0
    return layout is None or not layout.synchronized or bool(from_phones)


def _tapes(recording: Recording) -> dict[str, Tape]:
    """Each recorder at 16 kHz, so that its file is decoded only once."""
    tapes = {}
    for name, channels in track(recording.recorder_channels().items(), "Reading"):
        own = recording.select(channels)
        own.seconds = max(own.lengths)
        tapes[name] = Tape(own.blocks(READ_BLOCK), len(channels), SAMPLE_RATE)
    return tapes


def _calibrated(
    recording: Recording, layout: Layout | None, tapes: dict[str, Tape], clocks: dict[str, Clock]
) -> Calibration:
    notes = [
        f"{name} does not have the same speech as the others, so it is left out: it is from "
        "another meeting, or silent."
        for name in tapes
        if name not in clocks
    ]
    if notes:
        kept = [channel for channel, name in enumerate(recording.recorders) if name in clocks]
        recording, layout = recording.select(kept), layout and layout.subset(kept)
    layout = layout and replace(layout, channels=())
    places = find_places(_arrivals(recording, layout, tapes, clocks))
    found = _telling_survey(places, layout, recording, clocks) if layout else None
    if layout and found:
        notes += _mistake_notes(layout, found)
        layout = _surveyed(layout, found)
        clocks = _by_survey(clocks, recording, found)
    else:
        clocks = _centred(clocks, recording, places)
    first = clocks[recording.recorders[0]]
    clocks = {name: clock.against(first) for name, clock in clocks.items()}
    view = retimed(recording, clocks) if len(clocks) > 1 else recording
    return Calibration(view, layout, (*notes, *_clock_notes(clocks)), clocks, found)


def _arrivals(
    recording: Recording, layout: Layout | None, tapes: dict[str, Tape], clocks: dict[str, Clock]
) -> Arrivals:
    """From the time in which most recorders ran, by their clocks so far."""
    start, end = np.median([(clock.start, clock.end) for clock in clocks.values()], axis=0)
    firsts = np.arange(round(start * SAMPLE_RATE), round(end * SAMPLE_RATE), EXCERPT)
    opening, between, closing = EXCERPTS
    if len(firsts) > sum(EXCERPTS):
        spread = np.linspace(opening, len(firsts) - closing - 1, between).astype(int)
        firsts = firsts[[*range(opening), *spread, *range(-closing, 0)]]
    reach = LONGEST_DELAY
    if layout:
        way = np.linalg.norm(np.ptp(layout.mics, axis=0) + layout.position_error)
        reach = min(reach, float(way) / layout.speed_of_sound + OFFSET_SECONDS)
    parts = []
    for first in track(firsts.tolist() or [0], "Listening"):
        audio = np.zeros((recording.channels, EXCERPT), np.float32)
        for name, channels in recording.recorder_channels().items():
            audio[channels] = clocks[name].resample(
                tapes[name].at, SAMPLE_RATE, first, audio[channels]
            )
        part = find_arrivals(audio, SAMPLE_RATE, reach)
        parts.append(part._replace(times=part.times + first / SAMPLE_RATE))
    return Arrivals(*map(np.concatenate, zip(*parts, strict=True)))


def _telling_survey(
    places: Places, layout: Layout, recording: Recording, clocks: dict[str, Clock]
) -> Survey | None:
    """None if too few places were spoken from, or if they leave too much open."""
    bodies = bodies_of(layout, recording.recorders)
    seats = np.count_nonzero(places.moments > 1)
    if bodies.shape[1] < 2 or (seats < LEAST_SEATS and len(places.moments) < LEAST_PLACES):
        return None
    errors = np.array([clocks[name].drift_error_ppm for name in recording.recorders])
    # A drift is against the first recorder, whose own is as much in doubt as any.
    errors[0] = errors.max() if (errors[1:] > KNOWN_DRIFT_PPM).all() else 0
    found = survey(places, layout, recording.recorders, 1e-6 * errors * (errors > KNOWN_DRIFT_PPM))
    has_arrays = bodies.shape[1] < recording.channels and not layout.synchronized
    useful = USEFUL_ERROR_OF_ARRAYS if has_arrays else USEFUL_ERROR
    return found if found.place_error < useful and found.misfit < MOST_MISFIT else None


def _surveyed(layout: Layout, found: Survey) -> Layout:
    """A localizer takes a synchronized layout's clocks for exact. An offset's error misleads it as
    much as a position's, and so is added to that, as is a talker's sway."""
    of_mics = BOUND_DEVIATIONS * np.sqrt(np.square(found.mic_errors).mean(0))
    of_delays = EVEN_SPREAD * np.sqrt(np.square(found.offset_errors).mean() + ARRIVAL_ERROR**2)
    error = np.hypot(of_mics, of_delays)
    mics = found.mics.round(4)
    mics = mics if layout.room is None else mics.clip(0, layout.room)
    return replace(layout, mics=mics, position_error=error.round(3), synchronized=True)


def _by_survey(clocks: dict[str, Clock], recording: Recording, found: Survey) -> dict[str, Clock]:
    moved = {}
    for name, (mic, *_) in recording.recorder_channels().items():
        moved[name] = clocks[name].moved(-found.offsets[mic], -found.slopes[mic])
        if clocks[name].drift_error_ppm > KNOWN_DRIFT_PPM:
            moved[name] = replace(moved[name], drift_error_ppm=1e6 * float(found.slope_errors[mic]))
    return moved


def _centred(clocks: dict[str, Clock], recording: Recording, places: Places) -> dict[str, Clock]:
    """With no positions, the best guess is that the places are on average as far from each."""
    weights = places.trust * np.sqrt(places.moments)[:, None]
    instants = np.average(places.delays, axis=1, weights=weights + 1e-30, keepdims=True)
    late = (places.delays - instants) * weights
    return {
        name: clocks[name].moved(-late[:, channels].sum() / (weights[:, channels].sum() + 1e-30))
        for name, channels in recording.recorder_channels().items()
    }


def _mistake_notes(layout: Layout, found: Survey) -> list[str]:
    notes = []
    for mics in found.mistakes:
        if not mics:
            notes.append(
                "The microphones are further off than the layout's position_error allows, so "
                f"±{ROUGH_ERROR:g} m was taken for it."
            )
        elif len(mics) == 2:
            pair = " and ".join(map(layout.label, mics))
            notes.append(f"Microphones {pair} are swapped in the layout; they were changed back.")
        else:
            (mic,) = mics
            (x, y, z), metres = found.mics[mic], np.linalg.norm(found.mics[mic] - layout.mics[mic])
            notes.append(
                f"Microphone {layout.label(mic)} is {metres:.1f} m from where the layout has it, "
                f"near [{x:.1f}, {y:.1f}, {z:.1f}]; is it mistyped?"
            )
    return notes


def _clock_notes(clocks: dict[str, Clock]) -> list[str]:
    notes = []
    for name, clock in clocks.items():
        if lost := [jump for jump in clock.jumps if jump.lost > 0]:
            where = "at" if len(lost) == 1 else f"in {len(lost)} jumps, the first at"
            notes.append(
                f"{name} lost {sum(jump.lost for jump in lost):.2f} s of sound {where} "
                f"{lost[0].time:.1f} s; silence stands in for it."
            )
        if extra := [jump for jump in clock.jumps if jump.lost < 0]:
            notes.append(
                f"{name} has {-sum(jump.lost for jump in extra):.2f} s of sound too many, first at "
                f"{extra[0].time:.1f} s; that is left out."
            )
    vague = [
        name
        for name, clock in clocks.items()
        if 1e-6 * clock.drift_error_ppm * (clock.end - clock.start) > MOST_SLIP_SECONDS
    ]
    if vague:
        notes.append(
            f"The drift of {', '.join(vague)} could not be measured, so they may slip by "
            "milliseconds. That takes some seconds of speech from someone who keeps still."
        )
    first = next(iter(clocks))
    if (before := -np.median([clock.start for clock in clocks.values()])) > STRANGER_SECONDS:
        notes.append(
            f"Most recorders ran for {before:.0f} s before {first} started. Times follow the first "
            "recorder, so that is left out; put another first to keep it."
        )
    return notes

"""Where each person in a meeting is, by the localizer on clips of their own speech."""

import itertools
import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..acoustics import SAMPLE_RATE, InputError, Layout
from ..acoustics.layout import MIN_NODES
from ..acoustics.recording import Recording
from ..acoustics.spectrogram import FRAME_RATE
from ..processing.bearing import angle_between
from ..processing.seats import Seating
from ..processing.stretch import Stretch
from .answers import AGREEING_METRES, BEARING_METRES, Found, consensus
from .localizer import Localizer

CLIP_FRAMES, CLIPS = 125, 3  # of one who stays in their place
STEP_FRAMES, LEAST_WORTH = 64, 2.0  # of one who walks
SWAY_METRES = 0.05  # by which a head may differ from where it is on average
HEAD_METRES = 0.3  # above the microphones, where a layout does not say
WALK_QUANTILE = 0.9
TOO_FEW = f"Positions need {MIN_NODES} microphones, so there are none."


class Place(NamedTuple):
    time: float
    x: float
    y: float


class _Clip(NamedTuple):
    worth: tuple[int, float]  # first, how many microphones heard it
    mics: np.ndarray
    audio: np.ndarray


class Whereabouts:
    def __init__(self, layout: Layout | None) -> None:
        self.layout = layout
        self.localizer = Localizer.load()
        self.clips: dict[int, list[_Clip]] = defaultdict(list)  # each seated person's best
        self.steps: dict[int, list[tuple[float, Found]]] = defaultdict(list)
        self.everyone: list[Found] = []  # as `travel_times` found them

    def travel_times(self, recording: Recording) -> np.ndarray:
        """[talker, mic]: seconds, from everyone whom the localizer finds in the whole recording."""
        layout, places = self.layout, []
        if layout is None or not layout.synchronized:
            return np.zeros((0, recording.channels))
        centre = layout.mics.mean(0)
        with suppress(InputError):
            for found in self.localizer.locate_all_recording(recording, layout):
                if not found.warnings:
                    self.everyone.append(found)
                    towards = np.exp(1j * math.radians(found.azimuth)) * BEARING_METRES
                    x, y = found.position or (centre[0] + towards.real, centre[1] + towards.imag)
                    places.append([x, y, np.mean(layout.source_height or centre[2] + HEAD_METRES)])
        metres = np.linalg.norm(np.array(places).reshape(-1, 1, 3) - layout.mics, axis=-1)
        return metres / layout.speed_of_sound

    def hear(
        self,
        person: int,
        moves: bool,
        stretch: Stretch,
        source: int,
        kept: slice,
        first: int,
        mics: np.ndarray,
    ) -> None:
        """The person is that source of a stretch, which starts at the frame `first`."""
        if self.layout is None or len(mics) < MIN_NODES:
            return
        if not moves:
            for start, worth in itertools.islice(stretch.clips(source, CLIP_FRAMES, kept), CLIPS):
                audio = stretch.excerpt(source, slice(start, start + CLIP_FRAMES))
                self.clips[person].append(_Clip((len(mics), worth), mics, audio))
            self.clips[person] = sorted(self.clips[person], key=lambda clip: clip.worth)[-CLIPS:]
            return
        for start, worth in stretch.clips(source, STEP_FRAMES, kept):
            audio = stretch.excerpt(source, slice(start, start + STEP_FRAMES))
            for found in self._locate(audio, mics) if worth > LEAST_WORTH else ():
                self.steps[person].append(((first + start + STEP_FRAMES / 2) / FRAME_RATE, found))

    def _locate(self, audio: np.ndarray, mics: np.ndarray) -> list[Found]:
        """One answer, or none if the clip is too faint for it."""
        assert self.layout
        with suppress(InputError):
            found = self.localizer.locate(
                audio, SAMPLE_RATE, replace(self.layout.subset(mics), channels=())
            )
            return [replace(found, heatmap=np.zeros(0))]
        return []

    def of(self, person: int, seating: Seating) -> tuple[dict[str, Any], list[str]]:
        """The fields of a `Participant`, and warnings."""
        if self.layout and len(self.layout.mics) < MIN_NODES:
            return {}, [TOO_FEW]
        steps = sorted(self.steps[person], key=lambda step: step[0])
        answers = [found for _, found in steps]
        answers += [
            found for clip in self.clips[person] for found in self._locate(clip.audio, clip.mics)
        ]
        if seating.babble and len(self.everyone) >= seating.count:
            answers = [self.everyone[person]]  # the seat was started from it, and no clip is pure
        if not answers:
            return {}, []
        best = consensus(answers)
        fields = _of_walk(best, steps) if steps else _of_seat(best, answers)
        return {
            "azimuth": best.azimuth,
            "mirror_azimuth": best.mirror_azimuth,
        } | fields, [] if steps else list(best.warnings)


def _of_seat(best: Found, answers: list[Found]) -> dict[str, Any]:
    """The mean of the answers that agree with the best, since the head moves between clips."""
    if best.position is None:
        return {"azimuth_error": best.azimuth_error}
    near = [
        one
        for one in answers
        if one.position and math.dist(one.position, best.position) < AGREEING_METRES
    ]
    weights = [1 / (one.radius + SWAY_METRES) ** 2 for one in near]
    x, y = np.average(np.array([one.position for one in near]), 0, weights).tolist()
    # An answer that no other clip bears out may be an echo's, or a noise's.
    others = [
        math.dist(one.position, (x, y)) for one in answers if one.position and one is not best
    ]
    doubt = min(others, default=0) if len(near) == 1 else 0
    return {
        "position": (x, y),
        "radius": max(math.hypot(best.radius, SWAY_METRES), doubt),
        "azimuth_error": best.azimuth_error,
    }


def _of_walk(best: Found, steps: list[tuple[float, Found]]) -> dict[str, Any]:
    """The most usual place, with a radius that takes in most of the walk."""
    turned = angle_between(np.array([one.azimuth for _, one in steps]), best.azimuth)
    fields: dict[str, Any] = {
        "azimuth_error": max(best.azimuth_error, float(np.quantile(turned, WALK_QUANTILE)))
    }
    if best.position is None:
        return fields
    path = [Place(round(time, 3), *one.position) for time, one in steps if one.position]
    reach = np.quantile([math.dist(place[1:], best.position) for place in path], WALK_QUANTILE)
    return fields | {"position": best.position, "radius": best.radius + float(reach), "path": path}

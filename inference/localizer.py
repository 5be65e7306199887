"""Finding a talker in a recording."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..acoustics import Layout
from ..acoustics.layout import MIN_NODES
from ..acoustics.recording import Recording
from ..acoustics.zones import mirror_axis
from ..processing.activity import (
    CHANGE,
    FAINT,
    FRAMES_A_SECOND,
    change_in,
    has_new_sound,
    is_coherent,
    smoothed,
    sound_threshold,
    sounds_compact,
)
from ..processing.bearing import is_compact
from ..processing.channels import check_channels
from ..processing.takes import CLIP_FRAMES, MIN_SECONDS, SILENT, Take
from ..support.errors import InputError, require
from ..support.progress import Meter
from .answers import Found, HeatmapSum, Window, consensus
from .directions import find_direction
from .model_files import Model, load_model
from .positions import PositionFinder
from .rows import find_beside_row

TOO_ALIKE = "The channels are too alike for microphones so far apart: is the layout in metres?"


class Localizer:
    def __init__(self, model: Model, device: str | torch.device = "cpu") -> None:
        self.model, self.device = model, torch.device(device)
        model.network.to(self.device)

    @classmethod
    def load(cls, model: str | Path = "default", device: str | torch.device = "cpu") -> "Localizer":
        return cls(load_model(model, "localize"), device)

    def locate(self, audio: Any, sample_rate: float, layout: Layout) -> Found:
        """Where the main sound in [mic, sample] audio comes from, whenever it occurs."""
        return self.locate_recording(Recording.from_array(audio, sample_rate, layout), layout)

    def track(self, audio: Any, sample_rate: float, layout: Layout, window: float) -> list[Window]:
        """A position for every `window` seconds."""
        return self.track_recording(
            Recording.from_array(audio, sample_rate, layout), layout, window
        )[1]

    def locate_recording(self, recording: Recording, layout: Layout) -> Found:
        take = Take.of(recording, layout)
        found, notes = self._agreed(take.clips(take.main_starts()), take, layout)
        require(found, " ".join(notes) or SILENT)
        assert found is not None
        return found

    def track_recording(
        self, recording: Recording, layout: Layout, window: float
    ) -> tuple[Found, list[Window]]:
        """The answer that most windows agree on, with the heat map of them all, and the track."""
        require(MIN_SECONDS <= window < math.inf, f"The window must be at least {MIN_SECONDS} s.")
        take = Take.of(recording, layout)
        frames = min(round(window * FRAMES_A_SECOND), CLIP_FRAMES)
        track, starts = _windows(take, window, frames)
        clips = take.clips([start for some in starts.values() for start in some], frames)
        meter, answers, heatmaps = Meter("Locating"), [], HeatmapSum()
        for done, (place, some) in enumerate(starts.items()):
            meter.update(done / len(starts))
            found, notes = self._agreed(itertools.islice(clips, len(some)), take, layout)
            if found:
                track[place] = track[place].answered(found)
                heatmaps.add(found)
                answers.append(replace(found, heatmap=np.zeros(0)))
            else:
                track[place] = replace(track[place], warnings=notes)
        meter.close()
        require(answers, " ".join(max(span.warnings for span in track)) or SILENT)
        heatmap, extent = heatmaps.merged()
        return replace(consensus(answers), heatmap=heatmap, extent=extent), track

    def _agreed(
        self, clips: Iterable[np.ndarray], take: Take, whole: Layout
    ) -> tuple[Found | None, tuple[str, ...]]:
        """The answer that most clips agree on. With none, why they could not be used, if at all."""
        heard, reasons = [], []
        for clip in clips:
            try:
                heard.append(self._hear(clip, take.layout, whole))
            except InputError as error:
                reasons.append(str(error))
        if not any(heard):
            return None, tuple(reasons[:1])
        found = consensus([found for found in heard if found])
        return replace(found, warnings=take.notes + found.warnings), ()

    def _hear(self, clip: np.ndarray, layout: Layout, whole: Layout) -> Found | None:
        """None for background noise. A channel may fail, or a recorder stop, for just a while."""
        moving = np.ptp(clip, axis=1) > 0
        if not moving.any():
            return None
        found = self._place(clip, layout, whole) if moving.all() else None
        if moving.all() and not (found and found.warnings):
            return found
        mending = check_channels([clip], layout, MIN_NODES)
        if moving.all() and not mending.notes:
            return found
        found = self._place(mending.apply(clip), layout.subset(mending.kept), whole)
        return found and replace(found, warnings=mending.notes + found.warnings)

    def _place(self, clip: np.ndarray, layout: Layout, whole: Layout) -> Found | None:
        """A steady or faint sound counts only if it comes from one place."""
        clip = clip - clip.mean(1, keepdims=True)
        clip /= np.abs(clip).max()
        change = change_in(clip)
        if change <= CHANGE and not is_coherent(clip):
            return None
        faint, compact = change < FAINT, is_compact(layout)
        centre = (layout if compact else whole).mics.mean(0)
        finder = PositionFinder(self.model.network, self.device, centre)
        if compact:
            found = find_direction(clip, layout, faint)
        elif (axis := mirror_axis(layout.mics)) is not None:
            found = find_beside_row(finder, clip, layout, axis, faint)
        else:
            found = finder.find(clip, layout, faint)
        if not found:
            return None
        x, y, _ = centre.tolist()
        warnings = found.warnings
        if compact and not is_compact(whole):
            warnings += (
                f"The direction is seen from the microphones left, at ({x:.2f}, {y:.2f}).",
            )
        if layout.room is None and sounds_compact(clip, layout):
            warnings = (TOO_ALIKE, *warnings)
        return replace(found, origin=(x, y), warnings=warnings)


def _windows(take: Take, seconds: float, frames: int) -> tuple[list[Window], dict[int, list[int]]]:
    """Every window, still empty, and the first frames of the clips of those that have sound."""
    count = math.ceil(take.seconds / seconds - 1e-6)
    times = [place * seconds for place in range(count)] + [take.seconds]
    smooth, threshold = smoothed(take.power), sound_threshold(take.power)
    track, starts = [], {}
    for place, ends in enumerate(itertools.pairwise(times)):
        start, end = (round(take.start + time, 6) for time in ends)
        track.append(Window(start, end))
        span = slice(*(round(time * FRAMES_A_SECOND) for time in ends))
        if has_new_sound(take.power[span], smooth[span], threshold):
            starts[place] = take.main_starts(span, frames)
    return track, starts

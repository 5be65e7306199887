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
from ..processing.activity import (
    CHANGE,
    FAINT,
    FRAMES_A_SECOND,
    change_in,
    has_new_sound,
    is_coherent,
    smoothed,
    sound_threshold,
)
from ..processing.bearing import is_compact
from ..processing.takes import CLIP_FRAMES, MIN_SECONDS, SILENT, Take
from ..support.errors import require
from ..support.progress import Meter
from .answers import Extent, Found, Window, consensus, merged_heatmap
from .directions import find_direction
from .model_files import Model, load_model
from .positions import PositionFinder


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
        found = self._agreed(take.clips(take.main_starts()), take, layout)
        require(found, SILENT)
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
        meter, answers = Meter("Locating"), []
        heatmaps: dict[Extent, Any] = {}
        for done, (place, some) in enumerate(starts.items()):
            meter.update(done / len(starts))
            if found := self._agreed(itertools.islice(clips, len(some)), take, layout):
                track[place] = track[place].answered(found)
                heatmaps[found.extent] = heatmaps.get(found.extent, 0) + found.heatmap
                answers.append(replace(found, heatmap=np.zeros(0)))
        meter.close()
        require(answers, SILENT)
        heatmap, extent = merged_heatmap(heatmaps)
        return replace(consensus(answers), heatmap=heatmap, extent=extent), track

    def _agreed(self, clips: Iterable[np.ndarray], take: Take, whole: Layout) -> Found | None:
        answers = (self._hear(clip, take.layout, whole) for clip in clips)
        heard = [found for found in answers if found]
        if not heard:
            return None
        found = consensus(heard)
        return replace(found, warnings=take.notes + found.warnings)

    def _hear(self, clip: np.ndarray, layout: Layout, whole: Layout) -> Found | None:
        """None for background noise. A steady or faint sound counts only if it has a place."""
        # A recorder may be muted for a while, or have stopped.
        running = np.flatnonzero(np.ptp(clip, axis=1))
        if len(running) < MIN_NODES:
            return None
        if len(running) < len(clip):
            clip, layout = clip[running], layout.subset(running)
        clip = clip - clip.mean(1, keepdims=True)
        clip /= np.abs(clip).max()
        change = change_in(clip)
        if change <= CHANGE and not is_coherent(clip):
            return None
        faint = change < FAINT
        if is_compact(layout):
            return find_direction(clip, layout, faint)
        finder = PositionFinder(self.model.network, self.device, whole.mics.mean(0))
        return finder.find(clip, layout, faint)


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

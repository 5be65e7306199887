"""Finding the talkers in a recording."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from ..acoustics import Layout
from ..acoustics.layout import MIN_NODES
from ..acoustics.recording import Recording
from ..acoustics.zones import mirror_axis
from ..networks import LocalizerNetwork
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
from .answers import Found, HeatmapSum, Talker, Window, consensus
from .calibration import synchronize
from .directions import find_direction
from .model_files import Model, load_model
from .positions import PositionFinder
from .rows import find_beside_row
from .talkers import Heard, TalkerFinder, bear_out_layout, gathered, with_main
from .tracks import follow

TOO_ALIKE = "The channels are too alike for microphones so far apart: is the layout in metres?"
# Talkers are sought in clips of up to so many frames, and in up to so many clips, spread evenly.
CROWD_FRAMES, MOST_CROWD_CLIPS = round(4.5 * FRAMES_A_SECOND), 60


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

    def locate_all(self, audio: Any, sample_rate: float, layout: Layout) -> list[Found]:
        """Everyone who talks in [mic, sample] audio, at once or in turn."""
        take, layout = _ready(Recording.from_array(audio, sample_rate, layout), layout)
        (talkers,) = self._talkers(take, layout, [slice(0, len(take.power))])
        if len(talkers) > 1 and bear_out_layout(talkers):
            return [one.found for one in talkers]
        return self._main_first(talkers, take, layout)

    def track(self, audio: Any, sample_rate: float, layout: Layout, window: float) -> list[Window]:
        """The main position, and everyone's, for every `window` seconds."""
        return self.track_recording(
            Recording.from_array(audio, sample_rate, layout), layout, window
        )[1]

    def locate_recording(self, recording: Recording, layout: Layout) -> Found:
        return self._main_first([], *_ready(recording, layout))[0]

    def locate_all_recording(self, recording: Recording, layout: Layout) -> list[Found]:
        """Slower than `locate_all`, since the first is the one that `locate` finds, if any is."""
        take, layout = _ready(recording, layout)
        (talkers,) = self._talkers(take, layout, [slice(0, len(take.power))])
        return self._main_first(talkers, take, layout)

    def track_recording(
        self, recording: Recording, layout: Layout, window: float
    ) -> tuple[Found, list[Window], list[Talker]]:
        """The answer that most windows agree on, with all their heat maps; the track; everyone."""
        require(MIN_SECONDS <= window < math.inf, f"The window must be at least {MIN_SECONDS} s.")
        take, layout = _ready(recording, layout)
        frames = min(round(window * FRAMES_A_SECOND), CLIP_FRAMES)
        track, spans = _windows(take, window)
        starts = {place: take.main_starts(span, frames) for place, span in spans.items()}
        clips = take.clips([start for some in starts.values() for start in some], frames)
        crowds = self._talkers(take, layout, list(spans.values()))
        meter, heard, heatmaps = Meter("Locating"), {}, HeatmapSum()
        for done, ((place, some), talkers) in enumerate(zip(starts.items(), crowds, strict=True)):
            meter.update(done / len(starts))
            found, notes = self._agreed(itertools.islice(clips, len(some)), take, layout)
            middle = (track[place].start + track[place].end) / 2
            main = Heard.of(found, seconds=middle) if found else None
            if everyone := with_main(main, talkers, take.layout):
                heard[place] = [one.without_heatmap() for one in everyone]
            else:
                track[place] = replace(track[place], warnings=notes)
            for one in everyone:
                heatmaps.add(one.found)
        meter.close()
        require(heard, " ".join(max(span.warnings for span in track)) or SILENT)
        agreed = consensus([main.found for main, *_ in heard.values()])
        return heatmaps.under(agreed), *follow(track, heard)

    @property
    def _network(self) -> LocalizerNetwork:
        return cast(LocalizerNetwork, self.model.network)

    def _main_first(self, talkers: list[Heard], take: Take, whole: Layout) -> list[Found]:
        found, notes = self._agreed(take.clips(take.main_starts()), take, whole)
        everyone = with_main(Heard.of(found) if found else None, talkers, take.layout)
        require(everyone, " ".join(notes) or SILENT)
        return [one.found for one in everyone]

    def _talkers(self, take: Take, whole: Layout, spans: list[slice]) -> Iterator[list[Heard]]:
        """Those of each span of frames. There are none where they cannot be told apart."""
        finder = TalkerFinder(self._network, self.device, take, whole.mics.mean(0))
        longest = max((min(span.stop, len(take.power)) - span.start for span in spans), default=1)
        frames = longest // math.ceil(longest / CROWD_FRAMES)
        starts = [_tiles(take, span, frames) if finder.can_tell_apart else [] for span in spans]
        clips = take.clips([start for some in starts for start in some], frames)
        for some in starts:
            yield gathered([finder.find(next(clips), start) for start in some])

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
        return found.warned(take.notes), ()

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
        return found and found.warned(mending.notes)

    def _place(self, clip: np.ndarray, layout: Layout, whole: Layout) -> Found | None:
        """A steady or faint sound counts only if it comes from one place."""
        clip = clip - clip.mean(1, keepdims=True)
        clip /= np.abs(clip).max()
        change = change_in(clip)
        if change <= CHANGE and not is_coherent(clip):
            return None
        faint, compact = change < FAINT, is_compact(layout)
        centre = (layout if compact else whole).mics.mean(0)
        finder = PositionFinder(self._network, self.device, centre)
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


def _ready(recording: Recording, layout: Layout) -> tuple[Take, Layout]:
    """Separate recorders are lined up first, which may give them one clock and better positions."""
    lined_up = synchronize(recording, layout)
    assert lined_up.layout
    take = Take.of(lined_up.recording, lined_up.layout)
    return replace(take, notes=lined_up.notes + take.notes), lined_up.layout


def _windows(take: Take, seconds: float) -> tuple[list[Window], dict[int, slice]]:
    """Every window, still empty, and the frames of those that have sound."""
    count = math.ceil(take.seconds / seconds - 1e-6)
    times = [place * seconds for place in range(count)] + [take.seconds]
    edges = list(itertools.pairwise(times))
    track = [Window(round(take.start + a, 6), round(take.start + b, 6)) for a, b in edges]
    spans = [slice(*(round(time * FRAMES_A_SECOND) for time in ends)) for ends in edges]
    return track, _with_sound(take.power, spans)


def _tiles(take: Take, span: slice, frames: int) -> list[int]:
    """The first frames of clips that cover the sound in a span."""
    power, shortest = take.power[span], MIN_SECONDS * FRAMES_A_SECOND
    tiles = [slice(at, at + frames) for at in range(0, len(power) - int(shortest) + 1, frames)]
    sounding = list(_with_sound(power, tiles).values()) if len(tiles) > 1 else tiles
    count = min(MOST_CROWD_CLIPS, len(sounding))
    return [span.start + sounding[n * len(sounding) // count].start for n in range(count)]


def _with_sound(power: np.ndarray, spans: list[slice]) -> dict[int, slice]:
    """By their places in the list."""
    smooth, threshold = smoothed(power), sound_threshold(power)
    return {
        place: span
        for place, span in enumerate(spans)
        if has_new_sound(power[span], smooth[span], threshold)
    }

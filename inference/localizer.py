"""Finding a talker in a recording."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..acoustics import SAMPLE_RATE, Layout
from ..acoustics.audio import FRAME
from ..acoustics.errors import require
from ..acoustics.progress import Meter
from ..acoustics.recording import Recording
from ..networks.locating import MIN_NODES, Nodes
from .activity import (
    FRAMES_A_SECOND,
    has_new_sound,
    is_coherent,
    is_steady,
    loudest_stretches,
    loudness,
    sound_threshold,
    start_offsets,
    stretches,
)
from .model_files import Model, load_model

CLIP_SECONDS, MIN_SECONDS, MOST_CLIPS = 2.0, 0.25, 5
MOST_VOTERS = 1000
# The radius of an answer that knows nothing, as a share of the search box's diagonal, is over this.
LOST = 0.2
ADVICE = (
    "The channels may not be in the layout's order, or its positions may be wrong.",
    "The clocks may not be synchronized; for separate recorders, set 'synchronized: false'.",
)
UNSURE = "No position fits well: check the channel order, the positions and 'synchronized'."
SILENT = (
    "The recording holds only silence or steady background noise, so there is nothing to locate."
)


@dataclass(frozen=True)
class Found:
    position: tuple[float, float]
    radius: float  # the talker is within it 90 % of the time; NaN for models that cannot say
    heatmap: np.ndarray  # [y, x] over `extent`; sums to 1
    extent: tuple[float, float, float, float]  # lowest x, highest x, lowest y, highest y
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Window:
    """Seconds from the start. Position and radius are None in silence."""

    start: float
    end: float
    position: tuple[float, float] | None = None
    radius: float | None = None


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
        skips, power = scan(recording, layout)
        answers = (self._hear(clip, layout) for clip in main_clips(recording, power, skips))
        heard = [found for found in answers if found]
        require(heard, SILENT)
        return _consensus(heard)

    def track_recording(
        self, recording: Recording, layout: Layout, window: float
    ) -> tuple[Found, list[Window]]:
        """The position that most windows agree on, and the track."""
        require(MIN_SECONDS <= window < math.inf, f"The window must be at least {MIN_SECONDS} s.")
        skips, power = scan(recording, layout)
        frames = min(round(min(window, CLIP_SECONDS) * FRAMES_A_SECOND), len(power))
        smooth = np.convolve(power, np.ones(5) / 5, "same")
        threshold = sound_threshold(power)

        seconds = recording.seconds - (skips[0] / SAMPLE_RATE if skips else 0)
        count = math.ceil(seconds / window - 1e-6)
        times = [round(place * window, 6) for place in range(count)] + [seconds]
        track = [Window(start, end) for start, end in itertools.pairwise(times)]
        starts = {}
        for place, span in enumerate(track):
            first, last = (round(time * FRAMES_A_SECOND) for time in (span.start, span.end))
            if has_new_sound(power[first:last], smooth[first:last], threshold):
                start = first + loudest_stretches(power[first:last], frames, 1)[0]
                starts[place] = min(start, len(power) - frames) * FRAME

        meter, total, kept = Meter("Locating"), 0.0, []
        clips = stretches(recording, list(starts.values()), frames * FRAME, skips)
        for done, (place, clip) in enumerate(zip(starts, clips, strict=True)):
            meter.update(done / len(starts))
            if found := self._hear(clip, layout):
                track[place] = replace(track[place], position=found.position, radius=found.radius)
                total = total + found.heatmap
                kept.append(replace(found, heatmap=np.zeros(0)))
        meter.close()
        require(kept, SILENT)
        # Times are those of the first microphone's recording.
        late = recording.seconds - seconds
        track = [replace(span, start=span.start + late, end=span.end + late) for span in track]
        return replace(_consensus(kept), heatmap=np.asarray(total) / len(kept)), track

    @torch.inference_mode()
    def _hear(self, clip: np.ndarray, layout: Layout) -> Found | None:
        """None for background noise. A steady sound counts only if it comes from one place."""
        clip = clip - clip.mean(1, keepdims=True)
        steady = is_steady(clip)
        if steady and not is_coherent(clip):
            return None
        audio = torch.from_numpy(clip / max(np.abs(clip).max(), 1e-30))[None].to(self.device)
        answer = self.model.network(audio, Nodes.from_layouts([layout], self.device))
        low, high = (corner.tolist() for corner in layout.search_box())
        x, y = answer.position[0].tolist()
        heatmap = answer.heatmap[0].T.cpu().numpy()
        found = Found((x, y), float(answer.radius), heatmap, (low[0], high[0], low[1], high[1]))
        doubts = [0.0, 0.0] if answer.doubts is None else answer.doubts[0].tolist()
        if steady and (_lost(found) or sum(doubts) > 0.5):
            return None
        if sum(doubts) > 0.5:
            ranked = sorted(zip(doubts, ADVICE, strict=True), reverse=True)
            warnings = tuple(text for p, text in ranked if p > 0.15)
            return replace(found, warnings=warnings)
        return replace(found, warnings=(UNSURE,)) if _lost(found) else found


def scan(recording: Recording, layout: Layout) -> tuple[list[int] | None, np.ndarray]:
    """Checks a recording, lines up its channels if need be, and measures each frame's power."""
    require(len(layout.mics) >= MIN_NODES, f"Locating needs at least {MIN_NODES} microphones.")
    require(
        recording.seconds >= MIN_SECONDS,
        f"The recording lasts {recording.seconds:.2f} s; locating needs {MIN_SECONDS} s.",
    )
    skips = None if layout.synchronized else start_offsets(recording)
    power = loudness(recording, skips)
    require(power.max() > 1e-30, SILENT)
    return skips, power


def main_clips(
    recording: Recording, power: np.ndarray, skips: list[int] | None, most: int = MOST_CLIPS
) -> Iterator[np.ndarray]:
    frames = round(CLIP_SECONDS * FRAMES_A_SECOND)
    starts = [frame * FRAME for frame in loudest_stretches(power, frames, most)]
    return stretches(recording, starts, frames * FRAME, skips)


def _lost(found: Found) -> bool:
    left, right, bottom, top = found.extent
    return found.radius > LOST * math.hypot(right - left, top - bottom)


def _consensus(answers: list[Found]) -> Found:
    """The answer that most others agree with. With several talkers, that is one of them."""
    answers = answers[:: 1 + len(answers) // MOST_VOTERS]
    positions = np.array([found.position for found in answers])
    radii = np.nan_to_num([found.radius for found in answers], nan=0.3)
    trust = 1 / (radii + 0.3)
    costs = [trust @ np.linalg.norm(positions - one, axis=1).clip(max=1) for one in positions]
    return answers[int(np.argmin(costs + 1e-3 * radii))]

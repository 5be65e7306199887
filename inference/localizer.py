"""Finding a talker in a recording."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..acoustics import Layout
from ..acoustics.audio import FRAME, frames_of
from ..acoustics.errors import require
from ..acoustics.progress import Meter
from ..acoustics.recording import Recording
from ..networks.locating import MIN_NODES, Nodes
from .activity import FRAMES_A_SECOND, loudest_stretches, loudness, start_offsets, stretches
from .model_files import Model, load_model

CLIP_SECONDS, MIN_SECONDS, MOST_CLIPS = 2.0, 0.25, 5
MOST_VOTERS = 1000
ACTIVE_RANGE_DB = 30.0
CHANGE_DB = 3.0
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
        answers = [
            (self._hear(clip, layout), _steady(clip))
            for clip in main_clips(recording, power, skips)
        ]
        heard = [found for found, steady in answers if not (steady and _lost(found))]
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
        threshold = np.quantile(smooth, 0.99) * 10 ** (-ACTIVE_RANGE_DB / 10)
        # Steady background is not a talker, unless there is nothing else.
        if np.quantile(smooth, 0.99) > 10 * np.quantile(smooth, 0.05):
            threshold = max(threshold, 3 * np.quantile(smooth, 0.05))

        count = math.ceil(recording.seconds / window - 1e-6)
        times = [round(place * window, 6) for place in range(count)] + [recording.seconds]
        track = [Window(start, end) for start, end in itertools.pairwise(times)]
        starts = {}
        for place, span in enumerate(track):
            first, last = (round(time * FRAMES_A_SECOND) for time in (span.start, span.end))
            if _has_new_sound(power[first:last], smooth[first:last], threshold):
                start = first + loudest_stretches(power[first:last], frames, 1)[0]
                starts[place] = min(start, len(power) - frames) * FRAME

        meter, total, kept = Meter("Locating"), 0.0, []
        clips = stretches(recording, list(starts.values()), frames * FRAME, skips)
        for done, (place, clip) in enumerate(zip(starts, clips, strict=True)):
            meter.update(done / len(starts))
            found = self._hear(clip, layout)
            if not (_steady(clip) and _lost(found)):
                track[place] = replace(track[place], position=found.position, radius=found.radius)
                total = total + found.heatmap
                kept.append(replace(found, heatmap=np.zeros(0)))
        meter.close()
        require(kept, SILENT)
        return replace(_consensus(kept), heatmap=np.asarray(total) / len(kept)), track

    @torch.inference_mode()
    def _hear(self, clip: np.ndarray, layout: Layout) -> Found:
        clip = clip - clip.mean(1, keepdims=True)
        audio = torch.from_numpy(clip / max(np.abs(clip).max(), 1e-30))[None].to(self.device)
        answer = self.model.network(audio, Nodes.from_layouts([layout], self.device))
        low, high = (corner.tolist() for corner in layout.search_box())
        x, y = answer.position[0].tolist()
        heatmap = answer.heatmap[0].T.cpu().numpy()
        found = Found((x, y), float(answer.radius), heatmap, (low[0], high[0], low[1], high[1]))
        doubts = [0.0, 0.0] if answer.doubts is None else answer.doubts[0].tolist()
        if sum(doubts) > 0.5:
            warnings = tuple(text for text, p in zip(ADVICE, doubts, strict=True) if p > 0.15)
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


def _has_new_sound(power: np.ndarray, smooth: np.ndarray, threshold: float) -> bool:
    """False for background, and for the dying echo of the window before."""
    if (power > threshold).sum() < 5:
        return False
    quarter = len(power) // 4
    rise = (smooth / np.minimum.accumulate(smooth + 1e-300))[smooth > threshold].max(initial=0)
    return rise > 10 ** (CHANGE_DB / 10) or power[-quarter:].mean() > 0.1 * power[:quarter].mean()


def _steady(clip: np.ndarray) -> bool:
    power = np.median(np.diff(frames_of(clip), axis=-1).var(-1, dtype=np.float64), axis=0)
    return bool(power.max() <= np.quantile(power, 0.2) * 10 ** (CHANGE_DB / 10))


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

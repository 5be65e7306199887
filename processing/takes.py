"""A recording made ready for locating: its channels checked and lined up, and its sound found."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..acoustics import SAMPLE_RATE, Layout
from ..acoustics.audio import FRAME
from ..acoustics.layout import MIN_NODES
from ..acoustics.recording import Recording
from ..support.errors import require
from .activity import (
    FRAMES_A_SECOND,
    MAX_START_GAP,
    SCAN_BLOCK,
    loudness,
    main_stretches,
    start_offsets,
    stretches,
)
from .channels import check_channels

CLIP_SECONDS, MIN_SECONDS, MOST_CLIPS = 2.0, 0.25, 5
CLIP_FRAMES = round(CLIP_SECONDS * FRAMES_A_SECOND)
SILENT = (
    "The recording holds only silence or steady background noise, so there is nothing to locate."
)


@dataclass(frozen=True)
class Take:
    """Runs from when all the recorders have started until most have stopped."""

    recording: Recording  # the usable channels
    layout: Layout  # and their microphones
    notes: tuple[str, ...]  # what was wrong with the channels
    skips: list[int]  # [mic]: the samples before the take begins
    seconds: float
    power: np.ndarray  # [frame]

    @classmethod
    def of(cls, recording: Recording, layout: Layout) -> "Take":
        require(len(layout.mics) >= MIN_NODES, f"Locating needs at least {MIN_NODES} microphones.")
        _check_length(recording.seconds)
        mending = check_channels(recording.blocks(SCAN_BLOCK), layout, MIN_NODES)
        recording = recording.select(mending.kept, mending.gains)
        layout = layout.subset(mending.kept)
        skips = _skips(recording, layout)
        ends = np.sort(recording.lengths - np.divide(skips, SAMPLE_RATE))
        seconds = float(ends[-max(MIN_NODES, len(ends) // 2)])
        _check_length(seconds)
        power = loudness(recording, skips)[: int(seconds * FRAMES_A_SECOND + 1e-6)]
        require(power.max() > 1e-30, SILENT)
        notes = mending.notes
        if seconds < ends[-1] / 2:
            notes += (f"Most recorders stop after {seconds:.1f} s, so the rest is left out.",)
        return cls(recording, layout, notes, skips, seconds, power)

    @property
    def start(self) -> float:
        """In seconds of the first microphone's recording."""
        return self.skips[0] / SAMPLE_RATE

    def main_starts(
        self, span: slice = slice(0, None), frames: int = CLIP_FRAMES, most: int = MOST_CLIPS
    ) -> list[int]:
        """The first frames of the clips that stand for a span of frames."""
        latest = max(0, len(self.power) - math.ceil(MIN_SECONDS * FRAMES_A_SECOND))
        found = main_stretches(self.power[span], frames, most)
        return [min(span.start + start, latest) for start in found]

    def clips(self, starts: Sequence[int], frames: int = CLIP_FRAMES) -> Iterator[np.ndarray]:
        """[mic, sample] from each of the rising `starts`."""
        samples = min(frames * FRAME, round(self.seconds * SAMPLE_RATE))
        return stretches(self.recording, [start * FRAME for start in starts], samples, self.skips)


def _skips(recording: Recording, layout: Layout) -> list[int]:
    if recording.starts:
        # They are lined up already. One that joins much later is not waited for.
        starts = np.array(recording.starts)
        begins = starts[starts <= np.median(starts) + MAX_START_GAP].max()
        return [math.ceil(begins * FRAMES_A_SECOND) * FRAME] * recording.channels
    return [0] * recording.channels if layout.synchronized else start_offsets(recording)


def _check_length(seconds: float) -> None:
    require(
        seconds >= MIN_SECONDS,
        f"The recording lasts {seconds:.2f} s; locating needs {MIN_SECONDS} s.",
    )

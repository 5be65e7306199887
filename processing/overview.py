"""A first look at a whole meeting: who sits where, and the stretches to separate it in."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..acoustics import SAMPLE_RATE
from ..acoustics.recording import Recording
from ..acoustics.spectrogram import analyse, hop_at
from ..acoustics.turns import turns_of
from .babble import BABBLE_PARTS, seats_in_babble
from .fingerprints import BINS, SIZE, WINDOW, Fingerprinter, Fingerprints, echo_covariance
from .seats import NOBODY, Seating, find_seats

# Lengths are in windows, of about a quarter second.
LONGEST, MARGIN = 180, 8  # of a stretch, and what is read on either side of it
SHORTEST = 12  # microphones that start or stop within this of each other do so together
LEAST_READ = 80  # a shorter stretch's filters are fitted on its neighbours too
DROPOUT = 12  # a channel that stands still for this long, or at either end, is not recording
LONGEST_BABBLE = 2400  # its shorter windows take more memory


class Span(NamedTuple):
    kept: slice  # the windows that it answers for
    read: slice  # those that it looks at
    mics: np.ndarray  # that record throughout, or all if none does


@dataclass
class Overview:
    seating: Seating
    recording: np.ndarray  # [mic, window]: whether it records

    @classmethod
    def of(
        cls,
        recording: Recording,
        count: int | None,
        located: Callable[[], np.ndarray],
        progress: Callable[[float], None],
    ) -> "Overview":
        """Reads it twice. `count`: of the people, if known.

        `located` gives the seconds [talker, mic] that sound takes from those whom a layout shows.
        """
        windows = math.ceil(round(recording.seconds * SAMPLE_RATE) / window_samples(SAMPLE_RATE))
        spans = _evenly(0, windows)
        moving = np.zeros((recording.channels, windows), bool)

        def spectra(reading: int) -> Iterator[Tensor]:
            for span, audio in zip(spans, read_spans(recording, SAMPLE_RATE, spans), strict=True):
                progress((reading + span.start / windows) / 2)
                moving[:, span] = (
                    np.ptp(audio.reshape(len(audio), span.stop - span.start, -1), axis=2) > 0
                )
                centred = torch.from_numpy(audio - audio.mean(1, keepdims=True))
                yield analyse(centred, SAMPLE_RATE, BINS)[..., :-1]

        fingerprinter = Fingerprinter(echo_covariance(spectra(0)))
        records = _recording(moving)

        def fingerprints(parts: int) -> Fingerprints:
            size = parts * windows
            prints = Fingerprints(np.empty((size, SIZE), np.float32), *np.empty((3, size)))
            for span, block in zip(spans, spectra(1), strict=True):
                for whole, own in zip(prints, fingerprinter(block, WINDOW // parts), strict=True):
                    whole[parts * span.start : parts * span.stop] = own
            return prints

        seating = find_seats(fingerprints(1), records.sum(0), fingerprinter.same_place, count)
        # People who never stop talking over each other come out as one, or as too few.
        doubtful = seating.count < count if count else seating.people.tolist() == [0, NOBODY]
        if doubtful and seating.count and windows <= LONGEST_BABBLE:
            known = fingerprinter.of_direct_sound(located())
            if (count := count or len(known)) > 1:
                seating = seats_in_babble(fingerprints(BABBLE_PARTS), count, known) or seating
        return cls(seating, records)

    def spans(self) -> list[Span]:
        """They end where a microphone starts or stops, since a filter needs all of its own."""
        windows = self.recording.shape[1]
        changes = 1 + np.flatnonzero(np.diff(self.recording).any(0))
        cuts = [0]
        for change, later in itertools.pairwise([*changes, windows]):
            if max(change - cuts[-1], later - change) >= SHORTEST:
                cuts.append(int(change))
        kept = [span for ends in itertools.pairwise([*cuts, windows]) for span in _evenly(*ends)]
        return [self._span(span) for span in kept]

    def _span(self, kept: slice) -> Span:
        throughout = self.recording[:, kept].all(1)
        mics = np.flatnonzero(throughout | ~throughout.any())
        stops = np.flatnonzero(~self.recording[mics].all(0))
        first = stops[stops < kept.start].max(initial=-1) + 1
        last = stops[stops >= kept.stop].min(initial=self.recording.shape[1])
        margin = max(MARGIN, LEAST_READ - (kept.stop - kept.start))
        return Span(
            kept, slice(max(kept.start - margin, first), min(kept.stop + margin, last)), mics
        )


def _evenly(start: int, stop: int) -> list[slice]:
    cuts = np.linspace(start, stop, 1 + math.ceil((stop - start) / LONGEST)).round().astype(int)
    return [slice(*ends) for ends in itertools.pairwise(cuts.tolist())]


def _recording(moving: np.ndarray) -> np.ndarray:
    """[mic, window]. Silence on all channels at once is a pause, not a stop."""
    records = np.ones_like(moving)
    for own, still in zip(records, ~moving, strict=True):
        for start, end in turns_of(still, 1):
            missed = moving[:, start:end].any(0).sum()
            if missed >= (1 if start == 0 or end == len(still) else DROPOUT):
                own[max(start - 1, 0) : end + 1] = False  # it stopped or started in those too
    return records


def window_samples(rate: int) -> int:
    return WINDOW * hop_at(rate)


def read_spans(recording: Recording, rate: int, spans: Sequence[slice]) -> Iterator[np.ndarray]:
    """[mic, sample] of each span of windows, in one pass. The last window is filled up."""
    size = window_samples(rate)
    blocks = recording.blocks(size, rate=rate)
    held: dict[int, np.ndarray] = {}
    last, count = np.zeros((recording.channels, 1), np.float32), 0
    for place, span in enumerate(spans):
        for window in range(count, span.stop):
            last = next(blocks, last[:, -1:])
            held[window] = np.pad(last, ((0, 0), (0, size - last.shape[1])), "edge")
        count = max(count, span.stop)
        audio = np.concatenate([held[window] for window in range(span.start, span.stop)], axis=1)
        needed = min((later.start for later in spans[place + 1 :]), default=count)
        held = {window: block for window, block in held.items() if window >= needed}
        yield audio

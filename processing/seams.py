"""Makes one track of those from a meeting's stretches, which may have different microphones."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from ..acoustics.recording import Recording
from ..acoustics.spectrogram import FRAME_RATE, analyse, hop_at, synthesize
from ..acoustics.stft import power_of
from .covariance import TINY
from .overview import LEAST_READ, Span, read_spans, window_samples

PRIOR_FRAMES = 0.1 * FRAME_RATE  # for so many frames of its usual power, a track is right as it is


def joined_tracks(
    recording: Recording,
    rate: int,
    spans: Sequence[Span],
    hear: Callable[[Span, np.ndarray], np.ndarray],
) -> Iterator[np.ndarray]:
    """[person, sample] of each span in turn. `hear` makes them from all that a span reads.

    A short span with few microphones, as before the last phone has started, is made to sound like
    a neighbour with more. That one is heard first.
    """
    size, models = window_samples(rate), [_model_of(span, spans) for span in spans]
    wanted = [place for own, model in enumerate(models) for place in (model, own)]
    order = [place for place in dict.fromkeys(wanted) if place is not None]
    readings = zip(order, read_spans(recording, rate, [spans[n].read for n in order]), strict=True)
    heard: dict[int, np.ndarray] = {}
    fading = np.zeros((1, 0), np.float32)  # how the last span went on
    for own, (span, model) in enumerate(zip(spans, models, strict=True)):
        while own not in heard or model not in (None, *heard):
            place, audio = next(readings)
            heard[place] = hear(spans[place], audio[spans[place].mics])
        tracks = heard[own].copy()
        if model is not None:
            shared = _shared(span, spans[model])
            ours, theirs = (_samples(shared, spans[place], size) for place in (own, model))
            tracks = _matched(tracks, ours, heard[model][:, theirs], rate)
        heard = {n: kept for n, kept in heard.items() if n > own or n in models[own + 1 :]}
        kept = _samples(span.kept, span, size)
        seam = tracks[:, kept][:, : fading.shape[1]]
        seam += np.linspace(1, 0, seam.shape[1], dtype=np.float32) * (fading - seam)
        fading = tracks[:, kept.stop :][:, : hop_at(rate)]
        yield tracks[:, kept]


def _shared(one: Span, other: Span) -> slice:
    return slice(max(one.read.start, other.read.start), min(one.read.stop, other.read.stop))


def _samples(windows: slice, span: Span, size: int) -> slice:
    return slice(size * (windows.start - span.read.start), size * (windows.stop - span.read.start))


def _model_of(span: Span, spans: Sequence[Span]) -> int | None:
    """Of those with more microphones, the one that answers for most of what this one reads."""
    if span.kept.stop - span.kept.start >= LEAST_READ:
        return None
    windows = [
        (min(span.read.stop, other.kept.stop) - max(span.read.start, other.kept.start))
        * (len(other.mics) > len(span.mics))
        for other in spans
    ]
    return int(np.argmax(windows)) if max(windows) > 0 else None


def _matched(tracks: np.ndarray, shared: slice, model: np.ndarray, rate: int) -> np.ndarray:
    """[person, sample], each through the filter that best turns its `shared` part into `model`."""
    matched = np.zeros_like(tracks)
    for person in np.flatnonzero(tracks.any(1)):
        whole, ours, theirs = (
            analyse(torch.from_numpy(signal)[None], rate)[:, 0]
            for signal in (tracks[person], tracks[person, shared], model[person])
        )
        ours *= theirs.abs().sum(0) > 0
        prior = PRIOR_FRAMES * power_of(whole).mean(1) + TINY
        gains = ((theirs * ours.conj()).sum(1) + prior) / (power_of(ours).sum(1) + prior)
        matched[person] = synthesize(gains[:, None] * whole, rate, tracks.shape[1])
    return matched

"""PESQ and STOI, in worker processes: they are slow, and PESQ can crash its process."""

import math
import signal
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import numpy as np
from loky import BrokenProcessPool, get_reusable_executor
from pesq import PesqError, pesq
from pystoi import stoi

from ..acoustics import SAMPLE_RATE

PIECE_SECONDS = 20  # PESQ overruns its buffers on long clips
MAX_WAITING = 64
Scores = dict[str, float]


def perceptual_scores(clean: np.ndarray, heard: np.ndarray) -> Scores:
    """NaN where a measure has no answer, as for a silent clip."""
    count = math.ceil(len(clean) / (PIECE_SECONDS * SAMPLE_RATE))
    pieces = list(zip(np.array_split(clean, count), np.array_split(heard, count), strict=True))
    scores = {}
    for mode in ("nb", "wb"):
        scored = [value for piece in pieces if (value := _pesq(*piece, mode)) > 0]
        scores[f"pesq_{mode}"] = float(np.mean(scored)) if scored else math.nan
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        try:
            scores["stoi"] = float(stoi(clean, heard, SAMPLE_RATE))
        except (RuntimeWarning, ValueError):
            scores["stoi"] = math.nan
    return scores


def _pesq(clean: np.ndarray, heard: np.ndarray, mode: str) -> float:
    if not (clean.any() and heard.any() and np.isfinite(heard).all()):
        return math.nan
    try:
        return pesq(SAMPLE_RATE, clean, heard, mode)
    except (PesqError, ValueError):
        return math.nan


class Judges:
    """Scores clips in the background, and hands each back with the ticket that it came with."""

    def __init__(self, workers: int, score: Callable[..., Scores] = perceptual_scores) -> None:
        self.workers, self.score = workers, score
        self.waiting: deque[tuple[Any, tuple[np.ndarray, ...], Future]] = deque()

    def submit(self, ticket: Any, *clips: np.ndarray) -> None:
        self.waiting.append((ticket, clips, self._start(clips)))

    def collect(self, leave: int = 0) -> Iterator[tuple[Any, Scores]]:
        while len(self.waiting) > leave:
            ticket, clips, future = self.waiting.popleft()
            # A crash fails every waiting clip, so each gets a second try of its own.
            yield ticket, _result(future) or _result(self._start(clips))

    def _start(self, clips: tuple[np.ndarray, ...]) -> Future:
        single = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        try:
            with _deaf_to_time_limit():
                pool = get_reusable_executor(
                    self.workers, timeout=30, env=single, initializer=_ignore_ctrl_c
                )
                return pool.submit(self.score, *clips)
        except BrokenProcessPool as error:
            failed: Future = Future()
            failed.set_exception(error)
            return failed


@contextmanager
def _deaf_to_time_limit() -> Iterator[None]:
    """Processes started in here inherit a blocked SIGUSR1, which would kill loky's own helpers."""
    if not hasattr(signal, "SIGUSR1"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _ignore_ctrl_c() -> None:
    """A worker would hand its KeyboardInterrupt to the training process, before that has saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _result(future: Future) -> Scores:
    try:
        return future.result()
    except BrokenProcessPool:
        return {}

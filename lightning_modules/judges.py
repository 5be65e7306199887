"""Scores clips in worker processes: PESQ and STOI are slow, and PESQ can crash its process."""

import hashlib
import math
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from loky import BrokenProcessPool, get_reusable_executor

Measure = Callable[..., float]


class Judgement:
    """One clip's score, on its way."""

    def __init__(self, measure: Measure, *clips: np.ndarray) -> None:
        # Copies, since the caller may fill its tensors again before these are sent.
        self.measure, self.clips = measure, [clip.copy() for clip in clips]
        self.future = self._start()

    @cached_property
    def score(self) -> float:
        """NaN if it crashes. A crash fails every waiting clip, so each gets a try of its own."""
        with suppress(BrokenProcessPool):
            return self.future.result()
        with suppress(BrokenProcessPool):
            return self._start().result()
        return math.nan

    def _start(self) -> Future:
        single = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        try:
            with _deaf_to_time_limit():
                # A worker would hand its KeyboardInterrupt to training, before that has saved.
                pool = get_reusable_executor(
                    torch.get_num_threads(),
                    timeout=30,
                    env=single,
                    initializer=signal.signal,
                    initargs=(signal.SIGINT, signal.SIG_IGN),
                )
                return pool.submit(self.measure, *self.clips)
        except BrokenProcessPool as error:
            failed: Future = Future()
            failed.set_exception(error)
            return failed


_under_way: WeakValueDictionary[Any, Judgement] = WeakValueDictionary()


def judge(measure: Measure, *clips: np.ndarray) -> Judgement:
    """Metrics that ask the same question, as PESQ on its two scales does, share the answer."""
    question = (measure, *(hashlib.sha256(clip.tobytes()).digest() for clip in clips))
    judgement = _under_way[question] = _under_way.get(question) or Judgement(measure, *clips)
    return judgement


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

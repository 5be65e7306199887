"""How everything is timed."""

import os
import platform
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch

from ..config import Config

KEPT_BATCHES = 16


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def machine() -> str:
    cores = f"{torch.get_num_threads()} of {os.cpu_count()} {platform.machine()} cores"
    return f"{torch.cuda.get_device_name()}, {cores}" if torch.cuda.is_available() else cores


def seconds(work: Callable[[], object], repeats: int = 7, warm_up: bool = True) -> float:
    """The median wall time."""
    times = []
    for _ in range(repeats + warm_up):
        start = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def time_batches(config: Config, split: str, count: int) -> tuple[list[Any], float]:
    """The first few rendered batches, and the seconds that each of `count` later ones takes."""
    data = config.datamodule()
    data.epoch_batches = sys.maxsize
    loader = data.train_dataloader() if split == "train" else data.test_dataloader()
    batches = (batch.to(best_device()) for batch in loader)
    first = list(islice(batches, min(count, KEPT_BATCHES)))
    # Warming up for as long as the timing lasts also uses up what the workers made in advance.
    return first, seconds(lambda: deque(islice(batches, count), 0), 1) / count


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)

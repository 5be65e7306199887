"""Keeps freed memory for the next step, without letting it pile up. Only glibc needs this."""

import ctypes
import os
import platform
from typing import Any

from lightning import Callback, Trainer

GLIBC = platform.libc_ver()[0] == "glibc"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
CACHED_KERNELS = 128  # oneDNN's default is 1,024
STEPS_BETWEEN_RETURNS = 50  # each return costs about two steps, to fault the pages in again


def reuse_freed_memory() -> None:
    """glibc hands large blocks back to the system, and each step then faults its pages in anew."""
    if GLIBC:
        for option in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 2**30)
        # oneDNN and torch keep a kernel for each shape of input. Scattered over the heap, these
        # cut its free space into pieces too small to use again.
        for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(name, str(CACHED_KERNELS))


class ReturnMemory(Callback):
    """Now and then hands back what the largest batches have left free."""

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if GLIBC and trainer.global_step % STEPS_BETWEEN_RETURNS == 0:
            ctypes.CDLL(None).malloc_trim(0)

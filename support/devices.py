"""What the training device can do, and sending small arrays to it."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

CONTAINER_MEMORY = Path("/sys/fs/cgroup/memory.max")


def has_fast_bf16(accelerator: str) -> bool:
    if accelerator != "cpu" and torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cores = f", {torch.get_num_threads()} of {os.cpu_count()} cores" if device.type == "cpu" else ""
    return device.type.upper() + cores


def memory_bytes() -> float:
    """The host's memory, or its container's share. Infinite where the system does not say."""
    if not hasattr(os, "sysconf"):
        return math.inf
    share = CONTAINER_MEMORY.read_text().strip() if CONTAINER_MEMORY.exists() else "max"
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return installed if share == "max" else min(installed, int(share))


@contextmanager
def without_tf32() -> Iterator[None]:
    """By default, CUDA's fp32 convolutions and recurrent layers keep only three digits."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = cudnn.allow_tf32, matmul.allow_tf32
    cudnn.allow_tf32 = matmul.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.allow_tf32, matmul.allow_tf32 = before


def to_device(values: object, device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    tensor = torch.as_tensor(np.asarray(values), dtype=dtype)
    # Only a copy from pinned memory lets the host run ahead.
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)

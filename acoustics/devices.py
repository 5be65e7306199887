"""What the training device can do, and sending small arrays to it."""

import numpy as np
import torch
from torch import Tensor


def has_fast_bf16(accelerator: str) -> bool:
    if accelerator != "cpu" and torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def to_device(values: object, device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    tensor = torch.as_tensor(np.asarray(values), dtype=dtype)
    # Only a copy from pinned memory lets the host run ahead.
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)

"""Sending small arrays to the training device."""

import numpy as np
import torch
from torch import Tensor


def to_device(values: object, device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    tensor = torch.as_tensor(np.asarray(values), dtype=dtype)
    # Only a copy from pinned memory lets the host run ahead.
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)

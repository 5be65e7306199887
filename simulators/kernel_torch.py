"""The innermost loop in plain torch, for any device."""

import torch
from torch import Tensor

from .images import FIXED_POINT, Images

IMAGES_AT_ONCE = 2**24


def add_images(images: Images, samples: int) -> Tensor:
    out = torch.zeros(len(images.reach), samples, dtype=torch.int64, device=images.reach.device)
    # The axis with the fewest images is the one that Python walks.
    axes = sorted(range(3), key=images.counts.__getitem__)
    x, y, z = (torch.stack(images[:3])[:, :, axis, : images.counts[axis]] for axis in axes)
    chunk = max(1, IMAGES_AT_ONCE // (y.shape[2] * z.shape[2]))
    for start in range(0, len(out), chunk):
        part = slice(start, start + chunk)
        rows, columns = y[:, part, :, None], z[:, part, None, :]
        squares, _, leans = (rows + columns).flatten(2)
        gains = (rows[1] * columns[1]).flatten(1) * FIXED_POINT
        omni, reach = images.omni[part, None], images.reach[part, None]
        for square, gain, lean in x[:, part, :, None].unbind(2):
            distance = (square + squares).sqrt()
            weight = gain * gains / distance * (omni + (lean + leans) / distance)
            weight *= distance < reach
            late = weight * distance.frac()
            step = distance.long() % (samples - 1)
            out[part].scatter_add_(1, step, (weight - late).long())
            out[part].scatter_add_(1, step + 1, late.long())
    return out * (1 / FIXED_POINT)

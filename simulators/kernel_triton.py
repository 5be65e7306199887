"""The innermost loop on CUDA: one launch for all paths, with no copy to the host."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .images import FIXED_POINT, Images

TILE = 16


@triton.jit(do_not_specialize=["count", "x_count", "samples"])
def _add_images(
    squares: tl.tensor,
    gains: tl.tensor,
    leans: tl.tensor,
    omni: tl.tensor,
    reach: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    x_count: tl.tensor,
    samples: tl.tensor,
    SCALE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """A program takes one path and one image along x, and walks tiles of images along y and z."""
    # Programs that run together share a few paths, whose sums then stay in the GPU's cache.
    path, image = (tl.program_id(0) // x_count).to(tl.int64), tl.program_id(0) % x_count
    x = path * 3 * count + image
    y, z = (path * 3 + 1) * count, (path * 3 + 2) * count
    x_square, x_gain, x_lean = tl.load(squares + x), tl.load(gains + x) * SCALE, tl.load(leans + x)
    furthest = tl.load(reach + path)
    limit = furthest * furthest
    even = tl.load(omni + path)
    # Two neighbouring threads add an image to its two steps, which is mostly one memory request.
    # The tile is flat, because Triton's versions deal a 2D one to the threads in different ways.
    lane = tl.arange(0, 2 * TILE * TILE)
    down, along, late = lane // (2 * TILE), lane // 2 % TILE, lane % 2
    # The tables are sorted, so a tile's first image is its nearest and both loops end early.
    row, nearest_row = 0, x_square + tl.load(squares + y)
    while nearest_row < limit:
        rows = row + down
        xy_square = x_square + tl.load(squares + y + rows, rows < count, limit)
        xy_gain = x_gain * tl.load(gains + y + rows, rows < count, 0.0)
        xy_lean = x_lean + tl.load(leans + y + rows, rows < count, 0.0)
        column, nearest = 0, nearest_row + tl.load(squares + z)
        while nearest < limit:
            columns = column + along
            square = xy_square + tl.load(squares + z + columns, columns < count, limit)
            gain = xy_gain * tl.load(gains + z + columns, columns < count, 0.0)
            lean = xy_lean + tl.load(leans + z + columns, columns < count, 0.0)
            distance = tl.sqrt_rn(square)
            weight = gain / distance * (even + lean / distance)
            step = distance.to(tl.int32)
            fraction = distance - step.to(tl.float32)
            part = (weight * tl.where(late == 1, fraction, 1 - fraction)).to(tl.int64)
            tl.atomic_add(out + path * samples + step + late, part, square < limit, sem="relaxed")
            column += TILE
            nearest = nearest_row + tl.load(squares + z + column, column < count, limit)
        row += TILE
        nearest_row = x_square + tl.load(squares + y + row, row < count, limit)


def add_images(images: Images, samples: int) -> Tensor:
    paths, _, count = images.squares.shape
    out = torch.zeros(paths, samples, dtype=torch.int64, device=images.reach.device)
    with torch.cuda.device_of(out):
        tables, x_count = images.tables(), images.counts[0]
        _add_images[paths * x_count,](*tables, out, count, x_count, samples, FIXED_POINT, TILE)
    return out * (1 / FIXED_POINT)

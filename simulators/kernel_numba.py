"""The innermost loop on the CPU."""

import numba
import numpy as np
import torch
from torch import Tensor

from .images import Images

BUFFER = 1024


@numba.njit(fastmath=True, error_model="numpy", cache=True)
def _flush(
    out: np.ndarray,
    squares: np.ndarray,
    gains: np.ndarray,
    leans: np.ndarray,
    omni: float,
    steps: np.ndarray,
    count: int,
) -> None:
    """Two loops, because the first vectorizes and the scatter cannot."""
    for i in range(count):
        distance = np.sqrt(squares[i])
        inverse = np.float32(1) / distance
        gain = gains[i] * inverse * (omni + leans[i] * inverse)
        step = np.int32(distance)
        late = gain * (distance - np.float32(step))
        steps[i], gains[i], leans[i] = step, gain - late, late
    for i in range(count):
        place = np.uint64(steps[i])
        out[place] += gains[i]
        out[place + np.uint64(1)] += leans[i]


@numba.njit(parallel=True, fastmath=True, error_model="numpy", cache=True)
def _add_images(
    squares: np.ndarray,
    gains: np.ndarray,
    leans: np.ndarray,
    omni: np.ndarray,
    reach: np.ndarray,
    out: np.ndarray,
) -> None:
    images = squares.shape[2]
    for path in numba.prange(len(out)):
        out[path] = 0
        square = np.empty(BUFFER + images, np.float32)
        gain, lean = np.empty_like(square), np.empty_like(square)
        steps = np.empty(len(square), np.uint32)
        limit = reach[path] ** 2
        # The axis with the most images goes innermost.
        z = np.argmin(squares[path, :, images - 1])
        x, y = (z + 1) % 3, (z + 2) % 3
        z_squares, z_gains, z_leans = squares[path, z], gains[path, z], leans[path, z]
        held = 0
        for i in range(images):
            row = images
            for j in range(images):
                xy_square = squares[path, x, i] + squares[path, y, j]
                while row and xy_square + z_squares[row - 1] >= limit:
                    row -= 1
                if not row:
                    break
                xy_gain = gains[path, x, i] * gains[path, y, j]
                xy_lean = leans[path, x, i] + leans[path, y, j]
                for k in range(row):
                    place = np.uint64(held + k)
                    square[place] = xy_square + z_squares[k]
                    gain[place] = xy_gain * z_gains[k]
                    lean[place] = xy_lean + z_leans[k]
                held += row
                if held >= BUFFER:
                    _flush(out[path], square, gain, lean, omni[path], steps, held)
                    held = 0
        _flush(out[path], square, gain, lean, omni[path], steps, held)


def add_images(images: Images, samples: int) -> Tensor:
    out = torch.empty(len(images.reach), samples)
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    # Numba's first call resets the OpenMP thread count, which torch shares.
    torch.set_num_threads(threads)
    _add_images(*[table.cpu().numpy() for table in (*images.tables(), out)])
    return out.to(images.reach.device)

"""The innermost loop on the CPU."""

import os
from functools import cache

import numba
import numpy as np
import torch
from torch import Tensor

from .images import Images

BUFFER = 1024
Tables = tuple[np.ndarray, ...]  # `Images.tables`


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


@numba.njit(fastmath=True, error_model="numpy", cache=True)
def _add_path(path: int, tables: Tables, out: np.ndarray) -> None:
    squares, gains, leans, omni, reach = tables
    images = squares.shape[2]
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


@numba.njit(cache=True)
def _on_one_thread(tables: Tables, out: np.ndarray) -> None:
    """Without OpenMP, which numba refuses to enter in a forked process."""
    for path in range(len(out)):
        _add_path(path, tables, out)


@numba.njit(parallel=True, cache=True)
def _on_all_threads(tables: Tables, out: np.ndarray) -> None:
    for path in numba.prange(len(out)):
        _add_path(np.int64(path), tables, out)  # type: ignore[arg-type]


@cache
def _keep_forks_to_one_thread() -> None:
    """OpenMP's threads do not survive a fork, and a child that waited for them would hang."""

    def in_child() -> None:
        os.environ["OMP_NUM_THREADS"] = "1"  # or Lightning would give each rank several again
        torch.set_num_threads(1)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=in_child)


def add_images(images: Images, samples: int) -> Tensor:
    out = torch.empty(len(images.reach), samples)
    tables = tuple(table.cpu().numpy() for table in images.tables())
    threads = torch.get_num_threads()
    if threads == 1:
        _on_one_thread(tables, out.numpy())
    else:
        _keep_forks_to_one_thread()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        # Numba's first call resets the OpenMP thread count, which torch shares.
        torch.set_num_threads(threads)
        _on_all_threads(tables, out.numpy())
    return out.to(images.reach.device)

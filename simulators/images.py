"""The exact image method (Allen and Berkley, 1979) for a batch of different rooms.

An image's offset from the microphone and its gain both factor by axis, so three short tables
describe millions of images. A kernel adds each image to a time grid finer than the output, with
linear interpolation, and one FFT then band-limits and decimates. A path is a (source, mic) pair.
"""

import importlib.util
import math
import os
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from ..acoustics import SPEED_OF_SOUND
from ..support.devices import to_device
from ..support.errors import require
from .rooms import Room

SINC_TAPS = 128  # of the interpolating filter, in output samples
HIGH_PASS_HZ = 100.0
# Fine-grid values in work at once: a CPU wants them in its cache, a GPU wants large launches.
CPU_CHUNK, DEVICE_CHUNK = 2**20, 2**26
# GPU kernels add integers, whose sum does not depend on their order, so scenes are reproducible.
FIXED_POINT = 2.0**44


class Images(NamedTuple):
    """Distances are in steps of the fine grid. Along each axis the nearest image comes first."""

    squares: Tensor  # [path, axis, image]: the squared offset
    gains: Tensor  # [path, axis, image]
    leans: Tensor  # [path, axis, image]: the offset times the source's mirrored aim
    omni: Tensor  # [path]: the part of the source's gain that is the same in all directions
    reach: Tensor  # [path]: images from here on are left out
    counts: list[int]  # [axis]: no path reaches more images than these

    def tables(self) -> list[Tensor]:
        """The tensors, as compiled kernels take them."""
        tables = (self.squares, self.gains, self.leans, self.omni, self.reach)
        return [table.contiguous() for table in tables]


Kernel = Callable[[Images, int], Tensor]  # -> [path, fine sample]


def chosen_backend(backend: str, device: torch.device) -> str:
    # CUDA takes torch until the triton kernel has passed its tests on a GPU.
    return backend if backend != "auto" else "numba" if device.type == "cpu" else "torch"


def kernel_for(backend: str, device: torch.device) -> Kernel:
    backend = chosen_backend(backend, device)
    if backend == "triton":
        usable = device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"
        require(
            usable and importlib.util.find_spec("triton"),
            "The triton backend needs Triton and CUDA.",
        )
    return importlib.import_module(f".kernel_{backend}", __package__).add_images


def image_counts(size: np.ndarray, seconds: np.ndarray | float) -> np.ndarray:
    """How many images along each axis, the source in their middle, can be heard within the time."""
    return 2 * np.ceil(SPEED_OF_SOUND * seconds / size).astype(int) + 1


def describe_paths(
    size: np.ndarray,
    source: np.ndarray,
    mic: np.ndarray,
    aim: np.ndarray,
    reflection: np.ndarray,
    samples: int,
) -> np.ndarray:
    """[..., 7, axis]: size, source, mic, aim and both walls' reflection; then the length.

    `reflection` is [..., axis, 2], and the others are [..., axis].
    """
    rows = [size, source, mic, aim, reflection[..., 0], reflection[..., 1], np.full(3, samples)]
    return np.stack(np.broadcast_arrays(*rows), axis=-2)


def room_paths(room: Room, sample_rate: float) -> np.ndarray:
    """[path, 7, axis], source by source."""
    aim = np.zeros_like(room.sources) if room.aim is None else room.aim
    ends, samples = (room.sources[:, None], room.mics), round(room.seconds * sample_rate)
    return np.concatenate(describe_paths(room.size, *ends, aim[:, None], room.reflection, samples))


def _images(paths: Tensor, counts: list[int], steps_per_metre: float, oversample: int) -> Images:
    size, source, mic, aim, near, far, length = paths[..., None].unbind(1)
    # Image k lies in the k-th copy of the room. It has met |k| walls, and is mirrored if k is odd.
    k = torch.arange(max(counts), device=paths.device) - max(counts) // 2
    odd = k % 2
    offsets = ((k + odd) * size + (1 - 2 * odd) * source - mic) * steps_per_metre
    far_hits = (k + odd).abs() // 2
    gains = near ** (k.abs() - far_hits) * far**far_hits
    gains[:, 0] *= steps_per_metre / (4 * math.pi)
    squares, order = offsets.square().sort(dim=-1, stable=True)
    leans = (2 * odd - 1) * offsets * aim
    omni = 1 - aim.norm(dim=1)[:, 0]
    # Gains too small to matter would become denormal numbers, which are slow.
    gains = gains.gather(-1, order).clamp(min=1e-10)
    reach = length[:, 0, 0] * oversample
    return Images(squares, gains, leans.gather(-1, order), omni, reach, counts)


def high_pass_response(cycles: np.ndarray, sample_rate: float) -> np.ndarray:
    """Allen and Berkley's filter, at frequencies in cycles per sample."""
    corner = 2 * math.pi * HIGH_PASS_HZ / sample_rate
    radius, delay = math.exp(-corner), np.exp(-2j * math.pi * cycles)
    poles = 1 - 2 * radius * math.cos(corner) * delay + (radius * delay) ** 2
    return (1 - delay) * (1 - radius * delay) / poles


@lru_cache(maxsize=64)
def _decimator(
    size: int, oversample: int, sample_rate: float, high_pass: bool, device: torch.device
) -> Tensor:
    """A Hann-windowed sinc's spectrum, with the droop of linear interpolation undone.

    It reaches a little past the output's Nyquist frequency.
    """
    fine = size * oversample
    times = np.fft.fftfreq(fine, 1 / size)
    window = np.cos(math.pi * times / SINC_TAPS) ** 2 * (np.abs(times) < SINC_TAPS / 2)
    bins = size // 2 + 4 * size // SINC_TAPS + 1
    cycles = np.arange(bins) / size
    response = np.fft.rfft(np.sinc(times) * window)[:bins] / oversample
    response /= np.sinc(cycles / oversample) ** 2
    if high_pass:
        response *= high_pass_response(cycles, sample_rate)
    return to_device(response, device, torch.complex64)


def fft_size(samples: int) -> int:
    """A fast length from a short list, so that plans and filters are reused."""
    return 512 * next_fast_len(-(-samples // 512), real=True)


def path_responses(
    described: np.ndarray,
    sample_rate: float,
    device: torch.device,
    backend: str,
    oversample: int,
    high_pass: bool,
) -> Tensor:
    """[path, sample]: for paths from `describe_paths`, zero after each one's own length."""
    add_images = kernel_for(backend, device)
    paths, lengths = to_device(described, device), described[:, -1, 0].astype(int)
    counts = image_counts(described[:, 0], lengths[:, None] / sample_rate)
    responses = torch.zeros(len(paths), lengths.max(), device=device)
    budget = CPU_CHUNK if device.type == "cpu" else DEVICE_CHUNK
    threads = torch.get_num_threads()
    chunk = threads * max(1, budget // (oversample * lengths.max() * threads))
    steps_per_metre = oversample * sample_rate / SPEED_OF_SOUND
    for start in range(0, len(paths), chunk):
        part = slice(start, start + chunk)
        length = lengths[part].max()
        # The margin takes the filters' ringing, which would wrap round.
        size = fft_size(length + SINC_TAPS + math.ceil(2 * sample_rate / HIGH_PASS_HZ))
        images = _images(paths[part], counts[part].max(0).tolist(), steps_per_metre, oversample)
        decimator = _decimator(size, oversample, sample_rate, high_pass, device)
        fine = add_images(images, size * oversample)
        spectrum = torch.fft.rfft(fine)[:, : len(decimator)] * decimator
        aliases = spectrum[:, size // 2 :].flip(1).conj()
        spectrum = spectrum[:, : size // 2 + 1]
        spectrum[:, -aliases.shape[1] :] += aliases
        inside = torch.arange(length, device=device) < paths[part, -1, :1]
        responses[part, :length] = torch.fft.irfft(spectrum)[:, :length] * inside
    return responses

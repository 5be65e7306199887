"""gpuRIR as a backend, in our conventions.

gpuRIR ends the process on an error, so rooms are checked before they get here, and are split into
calls that fit its memory. Its diffuse tail is never used: it is independent between microphones.
"""

import importlib.util
import math
from collections.abc import Sequence
from types import ModuleType

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..acoustics import SPEED_OF_SOUND
from ..support.devices import to_device
from ..support.errors import require
from .images import fft_size, high_pass_response, image_counts
from .rooms import Room

IMAGES_A_CALL = 2**26  # over all its microphones
# It launches a block for each sample and for each 512 images, along axes that CUDA limits to
# 65,535 blocks, and keeps a call's microphones in 48 KB of shared memory.
MAX_SAMPLES, MAX_IMAGES, MICS_A_CALL = 65_532, 512 * 65_535, 4000
OFF_WALL = 1e-4  # it refuses points on a wall


def require_gpurir(device: torch.device) -> None:
    require(
        importlib.util.find_spec("gpuRIR"),
        "simulator.backend=gpurir needs gpuRIR, which is built from source: "
        "see https://github.com/DavidDiazGuerra/gpuRIR#installation",
    )
    require(device.type == "cuda", "simulator.backend=gpurir needs a CUDA device.")


def load_gpurir(device: torch.device) -> ModuleType:
    """Importing it starts CUDA, so this happens late, in each rank, on that rank's device."""
    require_gpurir(device)
    torch.cuda.set_device(torch.cuda.current_device() if device.index is None else device.index)
    return importlib.import_module("gpuRIR")


def room_responses(
    library: ModuleType, room: Room, sample_rate: float, exact_for: float = 1.0
) -> np.ndarray:
    """[source × mic, sample], with no high-pass. Benchmarks lower the share that is exact."""
    exact = exact_for * room.seconds
    counts = image_counts(room.size, exact).tolist()
    samples, images = round(room.seconds * sample_rate), math.prod(counts)
    require(
        samples <= MAX_SAMPLES and images <= MAX_IMAGES,
        f"gpuRIR takes responses of up to {MAX_SAMPLES:,} samples and {MAX_IMAGES:,} images, "
        f"not {samples:,} and {images:,}; use another backend.",
    )
    sources, mics = (
        points.clip(OFF_WALL, room.size - OFF_WALL) for points in (room.sources, room.mics)
    )
    groups = np.array_split(mics, math.ceil(len(mics) / min(IMAGES_A_CALL // images, MICS_A_CALL)))
    # It negates the coefficients that it is given.
    walls = (-room.reflection).ravel().tolist()

    def run(source: np.ndarray, **pattern: object) -> np.ndarray:
        calls = [
            library.simulateRIR(
                room.size.tolist(), walls, source[None], group, counts, room.seconds, sample_rate,
                Tdiff=exact, c=SPEED_OF_SOUND, **pattern,
            )[0]
            for group in groups
        ]  # fmt: skip
        return np.concatenate(calls)[:, :samples]

    responses = []
    for source, aim in zip(sources, 0 * sources if room.aim is None else room.aim, strict=True):
        response, lean = run(source), np.linalg.norm(aim)
        if lean:
            figure_of_eight = run(source, spkr_pattern="bidir", orV_src=aim[None] / lean)
            response = (1 - lean) * response + lean * figure_of_eight
        responses.append(response)
    return np.concatenate(responses)


def gpurir_responses(
    rooms: Sequence[Room], sample_rate: float, device: torch.device, high_pass: bool
) -> Tensor:
    """[path, sample]: room by room, source by source."""
    library = load_gpurir(device)
    parts = []
    for room in rooms:
        part = to_device(room_responses(library, room, sample_rate), device)
        if high_pass:
            size = fft_size(part.shape[1] + int(sample_rate) // 50)
            gain = to_device(
                high_pass_response(np.fft.rfftfreq(size), sample_rate), device, torch.complex64
            )
            part = torch.fft.irfft(torch.fft.rfft(part, size) * gain)[:, : part.shape[1]]
        parts.append(part)
    longest = max(part.shape[1] for part in parts)
    return torch.cat([pad(part, (0, longest - part.shape[1])) for part in parts])

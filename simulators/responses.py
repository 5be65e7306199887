"""Impulse responses. Every backend has one convention: gain 1/(4πd), arrival at d/c."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..acoustics import SAMPLE_RATE, SPEED_OF_SOUND
from ..acoustics.audio import check_rate
from ..support.devices import to_device
from ..support.errors import InputError, require, unknown
from .gpurir import gpurir_responses, require_gpurir
from .images import fft_size, image_responses, kernel_for
from .rooms import ABSORPTIONS, Room, check_points, check_room, wall_reflection

BACKENDS = ("auto", "numba", "torch", "triton", "gpurir")
EXACT_OVERSAMPLE = 8
RINGING_SECONDS = 0.02  # of the interpolating filter and the high-pass, after a sound arrives


@dataclass
class SimulatorConfig:
    backend: str = "auto"
    absorption: str = "calibrated"
    high_pass: bool = True
    # Shortcuts for training scenes only: the share of T60 that is simulated, and the time grid.
    train_length: float = 0.6
    train_oversample: int = 4

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise unknown("simulator.backend", self.backend, BACKENDS)
        if self.absorption not in ABSORPTIONS:
            raise unknown("simulator.absorption", self.absorption, ABSORPTIONS)
        require(0.1 <= self.train_length <= 1, "simulator.train_length must be 0.1 to 1.")
        require(2 <= self.train_oversample <= 16, "simulator.train_oversample must be 2 to 16.")


def check_backend(backend: str, device: torch.device) -> None:
    """Refuses a backend that cannot run here, without starting CUDA."""
    if backend == "gpurir":
        require_gpurir(device)
    else:
        kernel_for(backend, device)


def simulate(
    rooms: Sequence[Room],
    device: torch.device,
    sample_rate: float = SAMPLE_RATE,
    backend: str = "auto",
    high_pass: bool = True,
    oversample: int = EXACT_OVERSAMPLE,
) -> Tensor:
    """[source, mic, sample] for the sources of all the rooms, which have equally many mics."""

    def responses_of(rooms: Sequence[Room]) -> Tensor:
        if backend == "gpurir":
            paths = gpurir_responses(rooms, sample_rate, device, high_pass)
        else:
            paths = image_responses(rooms, sample_rate, device, backend, oversample, high_pass)
        return paths.unflatten(0, (-1, len(rooms[0].mics)))

    responses = responses_of(rooms)
    if any(room.direct_gains is not None for room in rooms):
        direct = responses_of([_without_walls(room) for room in rooms])
        extra = to_device(np.concatenate([_direct_gains(room) - 1 for room in rooms]), device)
        responses[..., : direct.shape[-1]] += extra[..., None] * direct
    return responses


def _without_walls(room: Room) -> Room:
    seconds = float(np.linalg.norm(room.size)) / SPEED_OF_SOUND + RINGING_SECONDS
    return replace(room, reflection=np.zeros((3, 2)), seconds=min(seconds, room.seconds))


def _direct_gains(room: Room) -> np.ndarray:
    unchanged = np.ones((len(room.sources), len(room.mics)))
    return unchanged if room.direct_gains is None else room.direct_gains


def room_impulse_responses(
    room: Any,
    sources: Any,
    mics: Any,
    t60: float,
    sample_rate: float = SAMPLE_RATE,
    seconds: float | None = None,
    absorption: str = "calibrated",
    high_pass: bool = True,
    device: torch.device | str | None = None,
    backend: str = "auto",
) -> Tensor:
    """[source, mic, sample] in a shoebox room, `t60` long unless `seconds` is given.

    room [3], sources [source, 3] and mics [mic, 3] are in metres. With "calibrated" absorption the
    responses measure `t60`; "sabine" takes the walls from Sabine's formula, as most papers do.
    """
    SimulatorConfig(backend, absorption)
    check_rate(sample_rate)
    size = _metres(room, "room")
    starts, ends = np.atleast_2d(_metres(sources, "sources"), _metres(mics, "mics"))
    seconds = t60 if seconds is None else seconds
    check_room(size, t60, seconds)
    require(seconds * sample_rate >= 1, "A response must be at least one sample long.")
    check_points(size, starts, ends)
    shoebox = Room(size, starts, ends, wall_reflection(size, t60, absorption), seconds)
    return simulate([shoebox], torch.device(device or "cpu"), sample_rate, backend, high_pass)


def _metres(values: Any, what: str) -> np.ndarray:
    try:
        return np.asarray(values.tolist() if isinstance(values, Tensor) else values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{what} must hold numbers in rows of [x, y, z].") from None


def convolve(signals: Tensor, responses: Tensor, lead_in: int = 0) -> Tensor:
    """[source, sample] through [source, mic, tap] -> [source, mic, sample].

    The first `lead_in` samples are left out, and so is the tail.
    """
    samples = signals.shape[-1]
    responses = responses[..., :samples]
    # The tail may wrap round onto the samples that are left out.
    size = fft_size(samples + max(0, responses.shape[-1] - lead_in))
    spectrum = torch.fft.rfft(responses, size)
    spectrum *= torch.fft.rfft(signals, size)[:, None]
    return torch.fft.irfft(spectrum, size)[..., lead_in:samples]

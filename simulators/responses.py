"""Impulse responses. Every backend has one convention: gain 1/(4πd), arrival at d/c."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..acoustics import SAMPLE_RATE, SPEED_OF_SOUND
from ..acoustics.audio import check_rate
from ..support.devices import to_device
from ..support.errors import InputError, require, unknown
from ..support.tables import number
from .bands import ByBand
from .directivity import Directivity, depends_on_frequency, directivity_by_band, heading
from .furnished import FurnishedRoom, furnished_responses
from .gpurir import gpurir_responses, require_gpurir
from .images import fft_size, kernel_for, path_responses, room_paths
from .rooms import ABSORPTIONS, MAX_T60, Room, check_image_count, check_points, wall_reflection
from .shoebox import Shoebox

BACKENDS = ("auto", "numba", "torch", "triton", "gpurir")
EXACT_OVERSAMPLE = 8
GPURIR_IS_BARE = (
    "gpuRIR simulates only bare rooms that are alike at all frequencies; "
    "for bands, scattering, tables or named directivities, use another backend."
)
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
    rooms: Sequence[Room | FurnishedRoom],
    device: torch.device,
    sample_rate: float = SAMPLE_RATE,
    backend: str = "auto",
    high_pass: bool = True,
    oversample: int = EXACT_OVERSAMPLE,
) -> Tensor:
    """[source, mic, sample] for the sources of all the rooms, which have equally many mics."""
    parts = []
    for is_bare, run in groupby(rooms, key=lambda room: isinstance(room, Room)):
        alike: list[Any] = list(run)
        if is_bare:
            parts.append(
                _bare_responses(alike, device, sample_rate, backend, high_pass, oversample)
            )
        else:
            require(backend != "gpurir", GPURIR_IS_BARE)
            paths = furnished_responses(alike, sample_rate, device, backend, high_pass)
            parts.append(paths.unflatten(0, (-1, len(rooms[0].mics))))
    if len(parts) == 1:
        return parts[0]
    longest = max(part.shape[-1] for part in parts)
    return torch.cat([pad(part, (0, longest - part.shape[-1])) for part in parts])


def _bare_responses(
    rooms: Sequence[Room],
    device: torch.device,
    sample_rate: float,
    backend: str,
    high_pass: bool,
    oversample: int,
) -> Tensor:
    def responses_of(rooms: Sequence[Room]) -> Tensor:
        if backend == "gpurir":
            paths = gpurir_responses(rooms, sample_rate, device, high_pass)
        else:
            described = np.concatenate([room_paths(room, sample_rate) for room in rooms])
            paths = path_responses(described, sample_rate, device, backend, oversample, high_pass)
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


class Emitter(NamedTuple):
    """A source at one moment."""

    position: np.ndarray  # [3]
    facing: float = 0.0
    directivity: Directivity = 0.0
    direct_gains: np.ndarray | None = None  # [mic]


def equip(
    shoebox: Shoebox,
    emitters: Sequence[Emitter],
    mics: np.ndarray,
    seconds: float,
    absorption: str,
    tables: np.ndarray | None = None,
) -> Room | FurnishedRoom:
    """The room with these in it. It stays bare, and so exact, if nothing asks for more."""
    size, points = shoebox.size, np.array([one.position for one in emitters])
    headings = np.array([heading(one.facing) for one in emitters])
    unshaded = np.ones(len(mics))
    gains = np.array([unshaded if g is None else g for *_, g in emitters])
    leans = [one.directivity for one in emitters]
    if shoebox.is_bare and tables is None and not any(map(depends_on_frequency, leans)):
        check_image_count(size, seconds)
        reflection = wall_reflection(size, shoebox.t60, absorption) ** shoebox.wall_losses
        aim = np.array(leans)[:, None] * headings
        return Room(
            size, points, mics, reflection, seconds, aim, gains if (gains != 1).any() else None
        )
    return FurnishedRoom(
        size,
        points,
        mics,
        shoebox.absorption(absorption),
        shoebox.air,
        shoebox.scattering,
        seconds,
        aim=np.array([directivity_by_band(lean) for lean in leans])[..., None] * headings[:, None],
        direct_gains=gains,
        tables=np.zeros(len(mics)) if tables is None else tables,
    )


def room_impulse_responses(
    room: Any,
    sources: Any,
    mics: Any,
    t60: ByBand | None = None,
    sample_rate: float = SAMPLE_RATE,
    seconds: float | None = None,
    absorption: str = "calibrated",
    high_pass: bool = True,
    device: torch.device | str | None = None,
    backend: str = "auto",
    *,
    materials: Any = None,
    scattering: float = 0.0,
    air: bool = False,
    directivity: Directivity = 0.0,
    facing: Any = 0.0,
) -> Tensor:
    """[source, mic, sample] in a shoebox room, its longest T60 long unless `seconds` is given.

    room [3], sources [source, 3] and mics [mic, 3] are in metres. With "calibrated" absorption the
    responses measure `t60`; "sabine" takes the walls from Sabine's formula, as most papers do.
    `t60` may be by frequency, as in {250: 0.8, 4000: 0.4}, or give way to `materials`. `facing` is
    in degrees, for all the sources or for each.
    """
    SimulatorConfig(backend, absorption)
    check_rate(sample_rate)
    shoebox = Shoebox(
        _metres(room, "room"), t60, materials=materials, scattering=scattering, air=air
    )
    starts, ends = np.atleast_2d(_metres(sources, "sources"), _metres(mics, "mics"))
    if seconds is None:
        seconds = max(shoebox.longest_t60, 0 if shoebox.is_bare else shoebox.crossing_seconds)
    require(0 < seconds <= MAX_T60, f"A response must be between 0 and {MAX_T60:g} s long.")
    require(seconds * sample_rate >= 1, "A response must be at least one sample long.")
    check_points(shoebox.size, starts, ends)
    directivity_by_band(directivity)
    facings = [number(degrees, "facing") for degrees in np.ravel(facing).tolist()]
    require(len(facings) in (1, len(starts)), "Give one facing, or one for each source.")
    emitters = [Emitter(at, to, directivity) for at, to in zip(starts, cycle(facings))]
    equipped = equip(shoebox, emitters, ends, seconds, absorption)
    return simulate([equipped], torch.device(device or "cpu"), sample_rate, backend, high_pass)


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

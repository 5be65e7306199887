"""Responses of rooms whose sound depends on frequency, or is scattered.

The early sound is the image method's, band by band. What each reflection scatters, and then all
that is left, goes to a diffuse field that decays as Eyring's formula says.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..acoustics import SPEED_OF_SOUND
from ..support.devices import to_device
from .bands import band_weights, octave_count
from .directivity import radiated_power
from .images import CPU_CHUNK, DEVICE_CHUNK, describe_paths, fft_size, path_responses
from .late_sound import LatePaths, late_sound
from .rooms import mean_free_path
from .shoebox import wall_rates

# Images are summed until sound has crossed the room's diagonal and so many mean free paths more.
# Over the last ones, they give way to the diffuse field.
EARLY_FREE_PATHS, FADING_FREE_PATHS = 3.0, 1.5
EARLY_OVERSAMPLE = 4
SCATTERED_ONSET = 0.5  # metres after the direct sound, over which the scattered sound builds up
CROSSOVER_SECONDS = 0.012  # for which the bands' filters ring
TABLE_REFLECTION = 0.95
MOUNTED_METRES = 0.1  # what shades a microphone also shades its image in a surface this near


@dataclass(frozen=True, eq=False)
class FurnishedRoom:
    """All that it takes to work out a room's responses. The bands are the OCTAVES."""

    size: np.ndarray  # [3]
    sources: np.ndarray  # [source, 3]
    mics: np.ndarray  # [mic, 3]
    absorption: np.ndarray  # [band, axis, 2]: of energy, by the surface at 0 and by the far one
    air: np.ndarray  # [band]: energy falls by e^(-air × metres)
    scattering: float
    seconds: float  # the length of its responses
    aim: np.ndarray  # [source, band, 3], as a `Room`'s
    direct_gains: np.ndarray  # [source, mic]: scale the direct sound alone
    tables: np.ndarray  # [mic]: the height of the table that it lies on, or 0


class _Paths(NamedTuple):
    """Each has a first axis of paths."""

    images: np.ndarray  # [path, band, ...], for the image method
    direct_gain: np.ndarray
    air: np.ndarray
    distance: np.ndarray
    free_path: np.ndarray
    scattering: np.ndarray
    samples: np.ndarray
    # As in LatePaths:
    ends: np.ndarray
    diagonal: np.ndarray
    power: np.ndarray
    rates: np.ndarray
    clearance: np.ndarray


def furnished_responses(
    rooms: Sequence[FurnishedRoom],
    sample_rate: float,
    device: torch.device,
    backend: str,
    high_pass: bool,
) -> Tensor:
    """[path, sample]: room by room, source by source, zero after each room's own length."""
    by_room = [_paths(room, sample_rate) for room in rooms]
    paths = _Paths(*map(np.concatenate, zip(*by_room, strict=True)))
    responses = torch.zeros(len(paths.samples), paths.samples.max(), device=device)
    budget = CPU_CHUNK if device.type == "cpu" else DEVICE_CHUNK
    chunk = max(1, budget // (6 * paths.samples.max()))
    for start in range(0, len(responses), chunk):
        some = _Paths(*(column[start : start + chunk] for column in paths))
        made = _responses(some, sample_rate, device, backend, high_pass)
        responses[start : start + chunk, : made.shape[1]] = made
    return responses


def _paths(room: FurnishedRoom, sample_rate: float) -> _Paths:
    bands = octave_count(sample_rate)
    source, mic = np.indices((len(room.sources), len(room.mics))).reshape(2, -1)
    sources, mics, aim = room.sources[source], room.mics[mic], room.aim[source, :bands]
    diagonal, free_path = float(np.linalg.norm(room.size)), mean_free_path(room.size)

    # To a microphone on a table, and a source above it, the table is the floor.
    table = np.where(sources[:, 2] > room.tables[mic], room.tables[mic], 0)
    raised = table[:, None] * [0, 0, 1]
    reflection = np.sqrt((1 - room.absorption[:bands]) * (1 - room.scattering))
    reflection = np.repeat(reflection[None], len(mic), axis=0)  # [path, band, axis, 2]
    reflection[table > 0, :, 2, 0] = TABLE_REFLECTION
    early = math.ceil((diagonal + EARLY_FREE_PATHS * free_path) * sample_rate / SPEED_OF_SOUND)
    size, start, end = ((points - raised)[:, None] for points in (room.size, sources, mics))

    def each(value: np.ndarray | float) -> np.ndarray:
        return np.broadcast_to(np.asarray(value), (len(mic), *np.shape(value)))

    return _Paths(
        images=describe_paths(size, start, end, aim, reflection, early),
        direct_gain=room.direct_gains.ravel(),
        air=each(room.air[:bands]),
        distance=np.linalg.norm(sources - mics, axis=1),
        free_path=each(free_path),
        scattering=each(room.scattering),
        samples=each(round(room.seconds * sample_rate)),
        ends=np.hstack([sources - room.size / 2, mics - room.size / 2]),
        diagonal=each(diagonal),
        # Each metre of travel adds 4πr²/V images, and each of those has a power of 1/(4πr)².
        power=radiated_power(np.linalg.norm(aim, axis=-1)) / (4 * math.pi * room.size.prod()),
        rates=each((wall_rates(room.size, room.absorption) + room.air)[:bands]),
        clearance=np.minimum(mics - raised, room.size - mics),
    )


def _responses(
    paths: _Paths, sample_rate: float, device: torch.device, backend: str, high_pass: bool
) -> Tensor:
    by_band = _early_bands(paths, sample_rate, device, backend, high_pass)
    late_paths = LatePaths(*(to_device(getattr(paths, key), device) for key in LatePaths._fields))
    samples = max(int(paths.samples.max()), by_band.shape[-1])
    responses = late_sound(late_paths, samples, paths.diagonal.max(), sample_rate, high_pass)

    columns = paths.distance, paths.free_path, 1 - paths.scattering, paths.samples
    distance, free_path, unscattered, length = to_device(np.stack(columns)[..., None], device)
    steps = torch.arange(samples, device=device)
    early = slice(by_band.shape[-1])
    metres = steps[early] * SPEED_OF_SOUND / sample_rate
    free_paths_left = EARLY_FREE_PATHS - (metres - late_paths.diagonal[:, None]) / free_path
    kept = (free_paths_left / FADING_FREE_PATHS).clamp(0, 1)  # of the images' energy
    diffuse = 1 - kept * unscattered ** (metres / free_path)
    begun = ((metres - distance) / SCATTERED_ONSET).clamp(0, 1)
    by_band *= (-0.5 * to_device(paths.air, device)[..., None] * metres).exp_()

    responses[:, early] *= (diffuse * begun).sqrt()
    responses[:, early] += _joined(by_band, sample_rate) * kept.sqrt()
    return responses.mul_(steps < length)[:, : paths.samples.max()]


def _early_bands(
    paths: _Paths, sample_rate: float, device: torch.device, backend: str, high_pass: bool
) -> Tensor:
    """[path, band, sample]: the images' response, as if all frequencies behaved like that band."""
    shaded = np.flatnonzero(paths.direct_gain != 1)
    direct = paths.images[shaded]
    size, _, mic, _, near, far, _ = np.moveaxis(direct, -2, 0)  # views
    near *= mic < MOUNTED_METRES
    far *= size - mic < MOUNTED_METRES

    described = np.concatenate([paths.images, direct])
    flat = described.reshape(-1, *described.shape[2:])
    made = path_responses(flat, sample_rate, device, backend, EARLY_OVERSAMPLE, high_pass)
    whole, alone = made.unflatten(0, described.shape[:2]).tensor_split([len(paths.images)])
    change = to_device(paths.direct_gain[shaded] - 1, device)[:, None, None]
    return whole.index_add_(0, to_device(shaded, device, torch.int64), change * alone)


def _joined(by_band: Tensor, sample_rate: float) -> Tensor:
    """[path, band, sample] -> [path, sample]. The filters delay nothing."""
    samples = by_band.shape[-1]
    size = fft_size(samples + round(CROSSOVER_SECONDS * sample_rate))
    spectra = torch.view_as_real(torch.fft.rfft(by_band, size))
    spectrum = spectra.mul_(_crossover(size, sample_rate, by_band.device)).sum(1)
    return torch.fft.irfft(torch.view_as_complex(spectrum), size)[:, :samples]


@lru_cache(maxsize=32)
def _crossover(size: int, sample_rate: float, device: torch.device) -> Tensor:
    """[band, bin, 2]: for the real and the imaginary part."""
    return to_device(band_weights(size, sample_rate)[..., None].repeat(2, axis=-1), device)

"""What a small array hears from each direction, and which direction a place lies in."""

import math
from functools import cache

import torch
from torch import Tensor

from ..acoustics.stft import stft
from .correlation import at_lags
from .locating import Nodes

FRAME = 256
FINE = 32  # lags to a sample: across 10 cm, one is a third of a degree
AZIMUTHS = 360
ELEVATIONS = (0, 10, -10, 20, -20, 30, -30, 40, -40, 50, -50, 62, -62, 75, -75)
MOST_MICS = 8  # of an array are used, since pairs grow with the square


def direction_map(signals: Tensor, nodes: Nodes, array: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The pairs' mean correlation, from -1 to 1, for a plane wave from each direction.

    signals [batch, node, sample] are whitened -> [batch, azimuth, elevation]. Also [batch], the
    mean of each pair's highest, which the map reaches if all pairs agree.
    """
    members = list(array[:: math.ceil(len(array) / MOST_MICS)])
    first, second = torch.triu_indices(len(members), len(members), 1, device=signals.device)
    spectra, mics = stft(signals[:, members], FRAME), nodes.mics[:, members]
    energy = torch.view_as_real(spectra).square().sum((2, 3, 4)) + 1e-20
    cross = (spectra[:, first] * spectra[:, second].conj()).sum(2)
    cross = cross * (energy[:, first] * energy[:, second]).rsqrt()[..., None]
    tables = torch.fft.irfft(cross / 2, FINE * FRAME, norm="forward").roll(FINE * FRAME // 2, -1)

    later = (mics[:, second] - mics[:, first]) @ _directions(signals.device)  # metres, the first
    lags = (later * FINE * nodes.samples_per_metre[:, None, None]).round().long()
    correlations = at_lags(tables, lags)  # [batch, pair, direction]
    return correlations.mean(1).unflatten(1, (AZIMUTHS, -1)), correlations.amax(2).mean(1)


@cache
def _directions(device: torch.device) -> Tensor:
    """[3, direction]: unit vectors, by azimuth and then by elevation."""
    with torch.inference_mode(False):
        turns = torch.arange(AZIMUTHS) * 2 * math.pi / AZIMUTHS
        turn, tilt = torch.cartesian_prod(turns, torch.tensor(ELEVATIONS).deg2rad()).T
        vectors = [turn.cos() * tilt.cos(), turn.sin() * tilt.cos(), tilt.sin()]
        return torch.stack(vectors).to(device)


def array_centres(nodes: Nodes) -> Tensor:
    """[batch, array, 3]"""
    return torch.stack([nodes.mics[:, list(array)].mean(1) for array in nodes.arrays], dim=1)


def seen_from(centres: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Azimuths from 0 to AZIMUTHS, and metres on the floor plan: both [batch, array, point]."""
    x, y = (points[:, None, :, :2] - centres[:, :, None, :2]).unbind(-1)
    return torch.atan2(y, x) * (AZIMUTHS / (2 * math.pi)) % AZIMUTHS, torch.hypot(x, y)

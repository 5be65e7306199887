"""One clip's answers from a compact array: directions with no distance, and zones for them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..acoustics import Layout
from ..acoustics.zones import MAX_ZONES, mirror_axis
from ..processing.bearing import Bearing, angle_between, find_bearing
from ..support.errors import require
from .answers import Found, Talker, cell_centres, extent_of

MAP_SHAPE = (120, 120)
DEVIATIONS_IN_ERROR = 1.645  # 90 % of a normal distribution
DIFFUSE_CONTRAST, POOR_FIT = 0.55, 0.8
ZONE_REACH = 45.0  # degrees to either side of a talker, at most
MISFIT = "No direction fits well: check the channel order and the positions."


def find_direction(clip: np.ndarray, layout: Layout, faint: bool) -> Found | None:
    """None if a `faint` clip, which may be background alone, comes from no one direction."""
    require(
        layout.synchronized,
        "Microphones this close together give only a direction, and that needs one clock.",
    )
    bearing = find_bearing(clip, layout)
    if faint and bearing.contrast < DIFFUSE_CONTRAST:
        return None
    return direction_answer(bearing, layout)


def direction_answer(bearing: Bearing, layout: Layout) -> Found:
    azimuth, error, mirror, _, fit = bearing
    warnings: tuple[str, ...] = ()
    if fit < POOR_FIT:
        error, mirror, warnings = 180.0, None, (MISFIT,)
    extent = extent_of(layout)
    x, y, _ = layout.mics.mean(0).tolist()
    cells = cell_centres(extent, MAP_SHAPE) - complex(x, y)
    sides = [azimuth] if mirror is None else [azimuth, mirror]
    off = np.min([angle_between(np.angle(cells, deg=True), side) for side in sides], axis=0)
    heatmap = np.exp(-0.5 * (DEVIATIONS_IN_ERROR * off / error) ** 2) + 1e-30
    heatmap /= heatmap.sum()
    return Found(None, math.inf, heatmap, extent, warnings, azimuth, error, mirror, (x, y))


def separating_zones(talkers: Sequence[Talker], layout: Layout) -> dict[str, Any]:
    """As a layout's `zones`: one for each talker, which ends halfway to the next.

    A line passes each zone's mirror image too, so its zones also end at the line.
    """
    talkers = talkers[:MAX_ZONES]
    azimuths = np.array([talker.azimuth for talker in talkers])
    if (axis := mirror_axis(layout.mics)) is not None:
        azimuths = np.append(azimuths, 2 * axis - azimuths)
    zones = {}
    for place, talker in enumerate(talkers):
        turns = np.delete(azimuths, place) - talker.azimuth
        before, after = (min(ZONE_REACH, (way * turns % 360).min() / 2) for way in (-1, 1))
        start, end = round(talker.azimuth - before), round(talker.azimuth + after)
        if start < end:
            zones[talker.name] = {"azimuth": [start, end]}
    return zones

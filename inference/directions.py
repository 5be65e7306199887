"""One clip's answer from a compact array: a direction, and no distance."""

import math

import numpy as np

from ..acoustics import Layout
from ..processing.bearing import angle_between, find_bearing
from ..support.errors import require
from .answers import Found, cell_centres, extent_of

MAP_SHAPE = (120, 120)
DEVIATIONS_IN_ERROR = 1.645  # 90 % of a normal distribution
DIFFUSE_CONTRAST, POOR_FIT = 0.55, 0.8
MISFIT = "No direction fits well: check the channel order and the positions."


def find_direction(clip: np.ndarray, layout: Layout, faint: bool) -> Found | None:
    """None if a `faint` clip, which may be background alone, comes from no one direction."""
    require(
        layout.synchronized,
        "Microphones this close together give only a direction, and that needs one clock.",
    )
    azimuth, error, mirror, contrast, fit = find_bearing(clip, layout)
    if faint and contrast < DIFFUSE_CONTRAST:
        return None
    warnings: tuple[str, ...] = ()
    if fit < POOR_FIT:
        error, mirror, warnings = 180.0, None, (MISFIT,)
    extent = extent_of(layout)
    cells = cell_centres(extent, MAP_SHAPE) - layout.mics.mean(0) @ [1, 1j, 0]
    sides = [azimuth] if mirror is None else [azimuth, mirror]
    off = np.min([angle_between(np.angle(cells, deg=True), side) for side in sides], axis=0)
    heatmap = np.exp(-0.5 * (DEVIATIONS_IN_ERROR * off / error) ** 2) + 1e-30
    return Found(None, math.inf, heatmap / heatmap.sum(), extent, warnings, azimuth, error, mirror)

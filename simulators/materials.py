"""What absorbs sound: a room's surfaces, and its air."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..support.errors import require, unknown
from .bands import OCTAVES, at_frequencies, by_octave

# The share of the energy that is absorbed at 125, 250, 500, 1000, 2000 and 4000 Hz: typical figures
# from reverberation chambers, as acoustics handbooks list them.
MATERIALS = {
    "concrete": (0.01, 0.01, 0.02, 0.02, 0.02, 0.03),
    "brick": (0.03, 0.03, 0.03, 0.04, 0.05, 0.07),
    "plasterboard": (0.29, 0.10, 0.05, 0.04, 0.07, 0.09),
    "glass": (0.35, 0.25, 0.18, 0.12, 0.07, 0.04),
    "wood": (0.15, 0.11, 0.10, 0.07, 0.06, 0.07),
    "carpet": (0.02, 0.06, 0.14, 0.37, 0.60, 0.65),
    "curtains": (0.07, 0.31, 0.49, 0.75, 0.70, 0.60),
    "acoustic-tiles": (0.70, 0.66, 0.72, 0.92, 0.88, 0.75),
    "upholstered-seats": (0.49, 0.66, 0.80, 0.88, 0.82, 0.70),
}
SURFACES = ("west", "east", "south", "north", "floor", "ceiling")  # at x = 0, the far x, y = 0, ...
WALLS = "walls"  # stands for any of the first four that is not named
# ISO 9613-1, at 20 °C and 50 % humidity, in each of the OCTAVES.
AIR_DB_A_KILOMETRE = np.array([0.44, 1.31, 2.73, 4.66, 9.86, 29.4, 104.0, 361.0])
AIR = AIR_DB_A_KILOMETRE / 1000 * math.log(10) / 10  # energy falls by e^(-AIR × metres)


def surface_absorption(materials: Any) -> np.ndarray:
    """[band, axis, 2], from one material for all six surfaces or from one for each.

    A material is a name, a coefficient, or coefficients by frequency.
    """
    by_surface = isinstance(materials, Mapping) and any(str(key).isalpha() for key in materials)
    given = dict(materials) if by_surface else dict.fromkeys(SURFACES, materials)
    for key in given.keys() - {*SURFACES, WALLS}:
        raise unknown("surface", key, (WALLS, *SURFACES))
    if WALLS in given:
        given = dict.fromkeys(SURFACES[:4], given[WALLS]) | given
    missing = [surface for surface in SURFACES if surface not in given]
    require(not missing, f"Every surface needs a material; there is none for {', '.join(missing)}.")
    return np.stack([_absorption(given[name]) for name in SURFACES], axis=1).reshape(-1, 3, 2)


def _absorption(material: Any) -> np.ndarray:
    if isinstance(material, str):
        if material not in MATERIALS:
            raise unknown("material", material, MATERIALS)
        listed = np.array(MATERIALS[material])
        return at_frequencies(OCTAVES, OCTAVES[: len(listed)], listed)
    shares = by_octave(material, "an absorption coefficient")
    require(((shares >= 0) & (shares <= 1)).all(), "An absorption coefficient must be 0 to 1.")
    return shares

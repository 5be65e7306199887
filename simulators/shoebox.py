"""A room as people describe it: by its reverberation time, or by what it is made of."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..acoustics import SPEED_OF_SOUND
from ..support.errors import require
from ..support.tables import number
from .bands import MIDDLE_HZ, OCTAVES, ByBand, at_frequencies, given_bands
from .materials import AIR, surface_absorption
from .rooms import MAX_T60, check_size, check_t60, mean_free_path, shortest_t60

SIXTY_DB = 6 * math.log(10)  # in nepers of energy
MOST_ABSORBED = 0.99
SLOW_CROSSING = 250  # m/s


class Shoebox:
    """Give a `t60`, which may be by frequency, or `materials`.

    `wall_losses` [axis, 2] make each surface absorb so many times what the T60 asks for.
    `scattering` is the share of its energy that a sound sends astray at each reflection.
    """

    def __init__(
        self,
        size: ArrayLike,
        t60: ByBand | None = None,
        wall_losses: ArrayLike = 1.0,
        *,
        materials: Any = None,
        scattering: float = 0.0,
        air: bool = False,
    ) -> None:
        require((t60 is None) != (materials is None), "A room needs a t60 or materials, not both.")
        scattering = number(scattering, "scattering")
        require(0 <= scattering <= 1, f"Scattering must be 0 to 1, not {scattering:g}.")
        self.size, self.scattering = np.asarray(size, float), scattering
        check_size(self.size)
        self.wall_losses = np.full((3, 2), wall_losses, float)
        self.air = AIR * bool(air)  # [band]
        self.is_bare = not (scattering or air or t60 is None or isinstance(t60, Mapping))
        if t60 is None:
            self.surfaces: np.ndarray | None = surface_absorption(materials)
            self.wall_rates = wall_rates(self.size, self.surfaces)
        else:
            self.surfaces = None
            self.wall_rates = self._rates_for(*given_bands(t60, "t60"))
        self.t60s = SIXTY_DB / SPEED_OF_SOUND / (self.wall_rates + self.air + 1e-12)  # [band]
        if isinstance(t60, Mapping) or t60 is None:
            t60 = at_frequencies(np.array(MIDDLE_HZ), OCTAVES, self.t60s).item()
            require(
                self.t60s.max() <= MAX_T60 + 1e-6,
                f"The room's T60 reaches {self.t60s.max():.3g} s; the limit is {MAX_T60:g} s. "
                "Give it a softer surface.",
            )
        self.t60 = float(t60)  # at 1 kHz
        self.longest_t60 = self.t60 if self.is_bare else min(float(self.t60s.max()), MAX_T60)

    @property
    def crossing_seconds(self) -> float:
        """A response lasts this long, since in a large, dry room sound may arrive after its T60."""
        return float(np.linalg.norm(self.size)) / SLOW_CROSSING

    def _rates_for(self, hertz: np.ndarray, t60s: np.ndarray) -> np.ndarray:
        """[band]: what the walls must take, a metre, so that with the air they give these T60s."""
        for t60 in t60s:
            check_t60(self.size, t60)
        rates = SIXTY_DB / SPEED_OF_SOUND / t60s - at_frequencies(hertz, OCTAVES, self.air)
        require(
            (rates > 0).all(),
            f"Air alone gives a T60 under {t60s[rates.argmin()]:g} s "
            f"at {hertz[rates.argmin()]:g} Hz.",
        )
        return 1 / at_frequencies(OCTAVES, hertz, 1 / rates)

    def absorption(self, formula: str) -> np.ndarray:
        """[band, axis, 2]. For a T60, by Eyring's formula, which it then meets, or by Sabine's."""
        if self.surfaces is not None:
            return self.surfaces
        if formula == "sabine":
            mean = shortest_t60(self.size) * self.wall_rates * SPEED_OF_SOUND / SIXTY_DB
        else:
            mean = -np.expm1(-self.wall_rates * mean_free_path(self.size))
        shares = self.wall_losses / _area_mean(self.size, self.wall_losses)
        return (mean[:, None, None] * shares).clip(max=MOST_ABSORBED)


def _area_mean(size: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[..., axis, 2] -> [...]"""
    return np.average(values.mean(-1), axis=-1, weights=1 / size)


def wall_rates(size: np.ndarray, absorption: np.ndarray) -> np.ndarray:
    """[band]: by Eyring's formula, the walls leave e^(-rate × metres) of a diffuse sound."""
    return -np.log1p(-_area_mean(size, absorption).clip(max=MOST_ABSORBED)) / mean_free_path(size)

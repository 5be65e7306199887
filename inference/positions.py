"""One clip's answer from spread microphones: the network's, sought as far out as the sound says."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..acoustics import Layout
from ..networks import Network
from ..networks.locating import Nodes
from ..processing.bearing import angle_between
from ..processing.search import beyond, widened
from .answers import Found, cell_centres, extent_of

WIDENINGS = 3  # each doubles the search box
# The radius of an answer that knows nothing, as a share of the search box's diagonal, is over this.
LOST = 0.2
SHARP_DEGREES = 15.0  # an answer with such a direction is not lost, however large its radius
NEAR_WALL, NEAR_EDGE, ECHO_METRES = 0.1, 1.2, 0.3  # metres
OUTSIDE_CHANCE = 0.85  # that it takes to overrule the room in a layout
ADVICE = (
    "The channels may not be in the layout's order, or its positions may be wrong.",
    "The clocks may not be synchronized; for separate recorders, set 'synchronized: false'.",
)
UNSURE = "No position fits well: check the channel order, the positions and 'synchronized'."
OUTSIDE = "The sound comes from outside the room in the layout: check the room's size and origin."


@dataclass
class PositionFinder:
    network: Network
    device: torch.device
    centre: np.ndarray  # from which directions are seen

    def find(self, clip: np.ndarray, layout: Layout, faint: bool) -> Found | None:
        """None if a `faint` clip, which may be background alone, comes from no one place."""
        found = self._ask(clip, layout)
        if faint and found.warnings:
            return None
        # With no shared clock there are only distances, which say nothing beyond the microphones.
        if not layout.synchronized:
            return found
        if wider := self._look_further(clip, layout, found):
            return wider if layout.room is None else _in_or_out(found, wider, layout)
        return found

    def _look_further(self, clip: np.ndarray, layout: Layout, found: Found) -> Found | None:
        """The answer in a box that is wide enough, if this one may not be and if that one fits."""
        fitting = None
        for _ in range(WIDENINGS):
            if not found.warnings and not _may_be_cut_off(found, layout):
                break
            layout = replace(widened(layout), room=None)
            found = self._ask(clip, layout)
            fitting = fitting if found.warnings else found
        return fitting

    @torch.inference_mode()
    def _ask(self, clip: np.ndarray, layout: Layout) -> Found:
        audio = torch.from_numpy(clip)[None].to(self.device)
        answer = self.network(audio, Nodes.from_layouts([layout], self.device))
        (x, y), radius = answer.position[0].tolist(), float(answer.radius)
        heatmap, extent = answer.heatmap[0].T.cpu().numpy(), extent_of(layout)
        centre = self.centre @ [1, 1j, 0]
        cells = cell_centres(extent, heatmap.shape) - centre
        azimuth, error = _direction(complex(x, y) - centre, radius, cells, heatmap)
        doubts = [0.0, 0.0] if answer.doubts is None else answer.doubts[0].tolist()
        warnings: tuple[str, ...] = ()
        if sum(doubts) > 0.5:
            ranked = sorted(zip(doubts, ADVICE, strict=True), reverse=True)
            warnings = tuple(text for chance, text in ranked if chance > 0.15)
        elif radius > LOST * math.dist(extent[::2], extent[1::2]) and error > SHARP_DEGREES:
            warnings = (UNSURE,)
        return Found((x, y), radius, heatmap, extent, warnings, azimuth, error)


def _direction(
    place: complex, radius: float, cells: np.ndarray, heatmap: np.ndarray
) -> tuple[float, float]:
    """The azimuth of a place, and its error. Far away, that is much less than the radius spans."""
    azimuth = float(np.angle(place, deg=True) % 360)
    if math.isnan(radius):
        return azimuth, math.nan
    spanned = math.degrees(math.asin(radius / abs(place))) if radius < abs(place) else 180.0
    half_cell = np.degrees(abs(cells[1, 1] - cells[0, 0]) / 2 / (abs(cells) + 1e-9))
    off = angle_between(np.angle(cells, deg=True), azimuth) + half_cell
    mapped = np.quantile(off, 0.9, weights=heatmap, method="inverted_cdf")
    return azimuth, min(spanned, float(mapped))


def _may_be_cut_off(found: Found, layout: Layout) -> bool:
    """Whether the talker may be beyond the search box. Walls are believed; a guessed box is not."""
    inside = -beyond(layout, np.array(found.position))
    near = NEAR_EDGE if layout.room is None else NEAR_WALL
    return bool(inside < near + np.nan_to_num(found.radius))


def _in_or_out(inside: Found, wider: Found, layout: Layout) -> Found:
    """Chooses between the answer within a stated room and the one that ignores its walls."""
    assert inside.position and wider.position and layout.room is not None
    # A wall's echo comes from outside too: from the talker's mirror image, or another direction.
    same_way = angle_between(inside.azimuth, wider.azimuth) < SHARP_DEGREES
    outside_by = beyond(layout, np.array(wider.position))
    mirrored = np.abs(wider.position) - 2 * (wider.position - layout.room[:2]).clip(0)
    echo = math.dist(mirrored, inside.position) < ECHO_METRES
    if echo or not same_way or outside_by < NEAR_WALL or math.isnan(wider.radius):
        return inside
    cells = cell_centres(wider.extent, wider.heatmap.shape)
    outside = beyond(layout, np.stack([cells.real, cells.imag], axis=-1)) > NEAR_WALL
    if outside_by > NEAR_WALL + wider.radius or wider.heatmap[outside].sum() > OUTSIDE_CHANCE:
        return replace(wider, warnings=(OUTSIDE,))
    return replace(inside, radius=inside.radius + math.dist(inside.position, wider.position))

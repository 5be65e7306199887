"""One clip's answer from spread microphones: the network's, sought as far out as the sound says."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..acoustics import Layout
from ..acoustics.layout import MIN_NODES
from ..acoustics.nodes import compact_arrays
from ..acoustics.zones import mirror_axis
from ..networks.locating import LocalizerNetwork, Nodes
from ..processing.activity import loudest_part
from ..processing.bearing import angle_between
from ..processing.search import beyond, heightened, widened
from .answers import Found, cell_centres, extent_of

WIDENINGS = 3  # each doubles the search box
# The radius of an answer that knows nothing, as a share of the search box's diagonal, is over this.
LOST = 0.2
SHARP_DEGREES = 15.0  # an answer with such a direction is not lost, however large its radius
SHARP_METRES = 0.3  # an answer with such a radius fits well
UNSURE_METRES = 0.2  # from this radius on, other heights are tried
NEAR_WALL, NEAR_EDGE, ECHO_METRES = 0.1, 1.2, 0.3  # metres
JUST_OUTSIDE = 0.5  # metres; as likely the echo of a talker who stands that near the wall
# The chances that it takes to overrule the room in a layout, and to cast doubt on it.
OUTSIDE_CHANCE, DOUBTING_CHANCE = 0.985, 0.95
THROUGH_WALL_CHANCE = 0.8  # is enough where the answer within the room is pressed against a wall
UNKNOWNS = 4  # x, y, z and the moment of speaking
MISTYPED_METRES, THREE_MIC_METRES = 1.0, 0.2  # the usual error of each
# When the layout is wrong, fewer may fit some place by chance, and so many may fit one loosely.
CHECKING_MICS, EXACT_METRES = 6, 0.05
CHECKING_SECONDS = 0.8  # of a clip are enough to see whether leaving one out moves the answer
ADVICE = (
    "The channels may not be in the layout's order, or its positions may be wrong.",
    "The clocks may not be synchronized; for separate recorders, set 'synchronized: false'.",
)
UNSURE = "No position fits well: check the channel order, the positions and 'synchronized'."
ONE_CLOCK = "This model needs one clock, and the recorders have their own: try the default model."
OUTSIDE = "The sound comes from outside the room in the layout: check the room's size and origin."


@dataclass
class PositionFinder:
    network: LocalizerNetwork
    device: torch.device
    centre: np.ndarray  # from which directions are seen

    def find(self, clip: np.ndarray, layout: Layout, faint: bool) -> Found | None:
        """None if a `faint` clip, which may be background alone, comes from no one place."""
        if spread := _spread_recorder(layout):
            clip, layout = clip[spread], replace(layout.subset(spread), synchronized=True)
        found, height = self._ask_with_height(clip, layout)
        if faint and found.warnings:
            return None
        if _may_be_higher_or_lower(found, height, layout):
            found, layout = self._look_up_and_down(clip, layout, found)
        # Distances alone say nothing beyond the microphones.
        has_more = layout.synchronized or _has_bearings(layout)
        if has_more and (wider := self._look_further(clip, layout, found)):
            found = wider if layout.room is None else self._in_or_out(found, wider, layout)
        if self.network.needs_one_clock and not layout.synchronized:
            found = found.warned((ONE_CLOCK,))
        return self._allow_for_a_mistake(clip, layout, found)

    def find_within(self, clip: np.ndarray, layout: Layout) -> Found:
        """Without looking beyond the layout's search box."""
        return self._allow_for_a_mistake(clip, layout, self._ask(clip, layout))

    @torch.inference_mode()
    def _allow_for_a_mistake(self, clip: np.ndarray, layout: Layout, found: Found) -> Found:
        """A few microphones fit some place even if one is mistyped, so none is relied on."""
        count = len(clip)
        checked = count > CHECKING_MICS or (count == CHECKING_MICS and found.radius < EXACT_METRES)
        if checked or math.isnan(found.radius) or _has_bearings(layout):
            return found
        if count == MIN_NODES:
            return self._at_least(found, MISTYPED_METRES)
        others = np.array([np.delete(np.arange(count), mic) for mic in range(count)])
        audio = torch.from_numpy(loudest_part(clip, CHECKING_SECONDS)[others]).to(self.device)
        nodes = Nodes.from_layouts([layout.subset(kept) for kept in others], self.device)
        places = self.network(audio, nodes).position
        furthest = np.linalg.norm(places.cpu().numpy() - found.position, axis=1).max()
        return self._at_least(found, float(furthest) + THREE_MIC_METRES * (count == UNKNOWNS))

    def _at_least(self, found: Found, radius: float) -> Found:
        """The same answer, with that radius if it is larger, and a direction to match."""
        assert found.position
        if radius <= found.radius:
            return found
        spanned = degrees_spanned(radius, math.dist(found.position, self.centre[:2]))
        return replace(found, radius=radius, azimuth_error=max(found.azimuth_error, spanned))

    def _look_up_and_down(
        self, clip: np.ndarray, layout: Layout, found: Found
    ) -> tuple[Found, Layout]:
        """A sound from the floor or the ceiling fits no place well at a talker's usual height."""
        taller = heightened(layout)
        other, height = self._ask_with_height(clip, taller)
        fits = not other.warnings and other.radius < max(found.radius, SHARP_METRES)
        unusual = _above_or_below(layout, height) > NEAR_WALL
        return (other, taller) if fits and unusual else (found, layout)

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

    def _in_or_out(self, inside: Found, wider: Found, layout: Layout) -> Found:
        """Chooses between the answer within a stated room and the one that ignores its walls."""
        assert inside.position and wider.position and layout.room is not None
        outside_by = beyond(layout, np.array(wider.position))
        # A wall's echo comes from outside too: from the talker's mirror image, or from elsewhere.
        mirrored = np.abs(wider.position) - 2 * (wider.position - layout.room[:2]).clip(0)
        is_echo = math.dist(mirrored, inside.position) < ECHO_METRES
        if is_echo or outside_by < NEAR_WALL or math.isnan(wider.radius):
            return inside
        cells = cell_centres(wider.extent, wider.heatmap.shape)
        is_outside = beyond(layout, np.stack([cells.real, cells.imag], axis=-1)) > NEAR_WALL
        chance = wider.heatmap[is_outside].sum()
        at_wall = beyond(layout, np.array(inside.position)) > -NEAR_WALL
        enough = THROUGH_WALL_CHANCE if at_wall else OUTSIDE_CHANCE
        sure = chance > enough or outside_by > NEAR_WALL + wider.radius
        same_way = angle_between(inside.azimuth, wider.azimuth) < SHARP_DEGREES
        only_fit = inside.warnings and len(layout.mics) >= CHECKING_MICS
        # A vague answer far outside is likely only because there is so much space there.
        is_better = at_wall or inside.warnings or wider.radius < inside.radius
        if sure and is_better and (same_way or only_fit) and outside_by > JUST_OUTSIDE:
            return replace(wider, warnings=(OUTSIDE,))
        if sure or (same_way and chance > DOUBTING_CHANCE):
            return self._at_least(
                inside, inside.radius + math.dist(inside.position, wider.position)
            )
        return inside

    def _ask(self, clip: np.ndarray, layout: Layout) -> Found:
        return self._ask_with_height(clip, layout)[0]

    @torch.inference_mode()
    def _ask_with_height(self, clip: np.ndarray, layout: Layout) -> tuple[Found, float]:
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
        height = math.nan if answer.height is None else float(answer.height)
        return Found((x, y), radius, heatmap, extent, warnings, azimuth, error), height


def _has_bearings(layout: Layout) -> bool:
    return not layout.synchronized and len(compact_arrays(layout)) > 1


def _spread_recorder(layout: Layout) -> list[int]:
    """The microphones of a recorder whose delays alone say more than all the nodes' distances."""
    if layout.synchronized or _has_bearings(layout):
        return []
    mics = max(layout.recorder_mics().values(), key=len, default=[])
    if len(mics) < UNKNOWNS or tuple(mics) in compact_arrays(layout):
        return []
    return mics if mirror_axis(layout.mics[mics]) is None else []


def _direction(
    place: complex, radius: float, cells: np.ndarray, heatmap: np.ndarray
) -> tuple[float, float]:
    """The azimuth of a place, and its error. Far away, that is much less than the radius spans."""
    azimuth = float(np.angle(place, deg=True) % 360)
    if math.isnan(radius):
        return azimuth, math.nan
    half_cell = np.degrees(abs(cells[1, 1] - cells[0, 0]) / 2 / (abs(cells) + 1e-9))
    off = angle_between(np.angle(cells, deg=True), azimuth) + half_cell
    mapped = np.quantile(off, 0.9, weights=heatmap, method="inverted_cdf")
    return azimuth, min(degrees_spanned(radius, abs(place)), float(mapped))


def degrees_spanned(radius: float, distance: float) -> float:
    """The degrees to either side that a circle covers."""
    return 180.0 if radius >= distance else math.degrees(math.asin(radius / distance))


def _above_or_below(layout: Layout, height: float) -> float:
    """Metres by which a height lies outside the search box; negative inside it."""
    low, high = layout.search_box()
    return float(max(low[2] - height, height - high[2]))


def _may_be_higher_or_lower(found: Found, height: float, layout: Layout) -> bool:
    """Stated heights are believed. It takes enough microphones on one clock to tell a height."""
    if layout.source_height or not layout.synchronized or len(layout.mics) <= UNKNOWNS:
        return False
    unsure = bool(found.warnings) or found.radius > UNSURE_METRES
    return unsure or _above_or_below(layout, height) > -NEAR_WALL


def _may_be_cut_off(found: Found, layout: Layout) -> bool:
    """Whether the talker may be beyond the search box. Walls are believed; a guessed box is not."""
    inside = -beyond(layout, np.array(found.position))
    near = NEAR_EDGE if layout.room is None else NEAR_WALL
    return bool(inside < near + np.nan_to_num(found.radius))

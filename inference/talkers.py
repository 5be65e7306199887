"""Everyone who talks: in one clip, in all of a recording's clips, and beside the main answer."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..acoustics import SAMPLE_RATE, Layout
from ..acoustics.layout import MIN_NODES
from ..networks.locating import LocalizerNetwork, Nodes
from ..processing.activity import CHANGE, FRAMES_A_SECOND, change_in
from ..processing.bearing import find_bearings, is_compact
from ..processing.search import beyond, widened
from ..processing.takes import Take
from .answers import AGREEING_METRES, Found, cell_centres, consensus, extent_of, place_of, reach_of
from .directions import direction_answer
from .positions import degrees_spanned
from .rows import BOTH_SIDES, possible_sides

SMALL_BOX = 6.0  # metres; with no room, a search box that is shorter is doubled
MAP_SHAPE = (80, 80)
DEVIATIONS_IN_RADIUS = 2.146  # 90 % of a round normal distribution
SURE_ODDS = 2.0
GHOST_ODDS = 3.5  # audio that does not fit its layout gives false talkers of up to these
# Every clip is a chance for a ghost, so a talker's log-odds must add up to this times the logarithm
# of the number of clips.
ODDS_A_CLIP = 1.5
FURTHEST_SAME = 1.0  # metres; answers further apart are two talkers, however unsure they are


@dataclass(frozen=True)
class Heard:
    found: Found
    log_odds: float  # that it is a talker
    seconds: float  # when a talker who moves was at `place`
    place: complex  # as from `place_of`

    @classmethod
    def of(cls, found: Found, log_odds: float = 0.0, seconds: float = 0.0) -> "Heard":
        return cls(found, log_odds, seconds, place_of(found))

    def without_heatmap(self) -> "Heard":
        """Those of a long track would fill the memory."""
        return replace(self, found=replace(self.found, heatmap=np.zeros(0)))


def same_reach(one: Found, other: Found) -> float:
    """How far apart two answers for one talker may be. A direction and a position never are one."""
    if (one.position is None) != (other.position is None):
        return -1.0
    return min(FURTHEST_SAME, max(AGREEING_METRES, reach_of(one) + reach_of(other)))


def are_same(one: Found, other: Found) -> bool:
    return abs(place_of(one) - place_of(other)) <= same_reach(one, other)


@dataclass
class TalkerFinder:
    network: LocalizerNetwork
    device: torch.device
    take: Take
    centre: np.ndarray  # from which directions to positions are seen

    @property
    def can_tell_apart(self) -> bool:
        """Only delays tell talkers apart, and those need one clock."""
        layout = self.take.layout
        return layout.synchronized and (is_compact(layout) or self.network.finds_all())

    def find(self, clip: np.ndarray, first_frame: int) -> list[Heard]:
        """Those in one of the take's clips."""
        heard = self._find(clip, self.take.start + first_frame / FRAMES_A_SECOND)
        return [replace(one, found=one.found.warned(self.take.notes)) for one in heard]

    def _find(self, clip: np.ndarray, start: float) -> list[Heard]:
        """A steady sound has no talkers."""
        working = np.flatnonzero(np.ptp(clip, axis=1) > 0)
        if len(working) < MIN_NODES:
            return []
        clip, layout = clip[working], self.take.layout.subset(working)
        clip = clip - clip.mean(1, keepdims=True)
        clip /= np.abs(clip).max()
        if change_in(clip) <= CHANGE:
            return []
        middle = start + clip.shape[1] / SAMPLE_RATE / 2
        if is_compact(layout):
            answers = [
                (direction_answer(one, layout), odds) for one, odds in find_bearings(clip, layout)
            ]
            # Channels in the wrong order scatter one talker over directions that fit badly.
            return [Heard.of(found, odds, middle) for found, odds in answers if not found.warnings]
        return self._positions(clip, layout, start, middle)

    @torch.inference_mode()
    def _positions(
        self, clip: np.ndarray, layout: Layout, start: float, middle: float
    ) -> list[Heard]:
        low, high = layout.search_box()
        if layout.room is None and (high - low)[:2].max() < SMALL_BOX:
            layout = widened(layout)
        audio = torch.from_numpy(clip)[None].to(self.device)
        slots = self.network.all_talkers(audio, Nodes.from_layouts([layout], self.device))
        heard: list[Heard] = []
        likeliest_first = slots.chance[0].argsort(descending=True, stable=True)
        for slot in likeliest_first[: int((slots.chance[0] > 0.5).sum())].tolist():
            place, radius = complex(*slots.position[0, slot].tolist()), float(slots.radius[0, slot])
            log_odds = float(slots.chance[0, slot].logit(1e-6))
            seconds = middle if slots.seconds is None else start + float(slots.seconds[0, slot])
            one = Heard.of(self._answer(place, radius, layout), log_odds, seconds)
            if all(abs(one.place - other.place) > AGREEING_METRES for other in heard):
                heard.append(one)
        return heard

    def _answer(self, place: complex, radius: float, layout: Layout) -> Found:
        origin, extent = complex(*self.centre[:2]), extent_of(layout)
        sides = np.array(possible_sides(place, radius, layout))
        cells = cell_centres(extent, MAP_SHAPE)
        deviation = np.fmax(radius / DEVIATIONS_IN_RADIUS, abs(cells[1, 1] - cells[0, 0]) / 2)
        heatmap = np.exp(-0.5 * (abs(cells[..., None] - sides) / deviation) ** 2).sum(-1) + 1e-30
        azimuth, *mirror = (np.angle(sides - origin, deg=True) % 360).tolist()
        return Found(
            position=(float(sides[0].real), float(sides[0].imag)),
            radius=radius + float(abs(sides[0] - sides[-1])),
            heatmap=heatmap / heatmap.sum(),
            extent=extent,
            warnings=(BOTH_SIDES,) * len(mirror),
            azimuth=azimuth,
            azimuth_error=degrees_spanned(radius, abs(place - origin)),
            mirror_azimuth=mirror[0] if mirror else None,
            origin=(origin.real, origin.imag),
        )


def gathered(clips: list[list[Heard]]) -> list[Heard]:
    """Each talker once, from those of many clips: first the one who is heard most."""
    groups: list[list[Heard]] = []
    for heard in clips:
        free = list(groups)  # one clip's talkers are all different people
        for one in sorted(heard, key=lambda one: -one.log_odds):
            near = [group for group in free if are_same(group[0].found, one.found)]
            if near:
                group = min(near, key=lambda group: abs(group[0].place - one.place))
                free = [other for other in free if other is not group]
                group.append(one)
                group.sort(key=lambda member: reach_of(member.found))
            else:
                groups.append([one])
    talkers = [_agreed(group) for group in groups]
    real = [one for one in talkers if one.log_odds > ODDS_A_CLIP * math.log(len(clips))]
    return sorted(real, key=lambda one: -one.log_odds)


def _agreed(group: list[Heard]) -> Heard:
    found = consensus([one.found for one in group])
    central = next(one for one in group if one.found is found)
    return replace(central, log_odds=sum(one.log_odds for one in group))


def with_main(main: Heard | None, talkers: list[Heard], layout: Layout) -> list[Heard]:
    """Everyone, the main one first. `main` is what the search for one sound found.

    That search looks further and checks more, so a lone talker gets its answer. In a crowd it may
    have mixed people up, and beside a fan it may have chosen the fan.
    """
    if main is None:
        return talkers
    same = [one for one in talkers if are_same(one.found, main.found)]
    if not same:
        if len(talkers) > 1 or (talkers and _overrules(talkers[0], main.found, layout)):
            return talkers if bear_out_layout(talkers) else _doubted(talkers, main.found)
        return [main]
    first = min(same, key=lambda one: abs(one.place - main.place))
    others = [one for one in talkers if one is not first]
    if not others:
        return [replace(first, found=main.found)]
    moved = abs(first.place - main.place)
    if main.found.position and moved <= first.found.radius:
        # The same place, but only the search for all knows how sure that is in a crowd.
        first = replace(first, found=replace(first.found, position=main.found.position))
    everyone = [first, *others]
    return everyone if bear_out_layout(talkers) else _doubted(everyone, main.found)


def bear_out_layout(talkers: list[Heard]) -> bool:
    return any(one.log_odds > GHOST_ODDS for one in talkers)


def _doubted(talkers: list[Heard], main: Found) -> list[Heard]:
    """Only the search for one sound can tell that the channels or the clocks are wrong."""
    return [replace(one, found=one.found.warned(main.warnings)) for one in talkers]


def _overrules(talker: Heard, main: Found, layout: Layout) -> bool:
    if main.position is None or beyond(layout, np.array(main.position)) > 0:
        return False
    return talker.log_odds > SURE_ODDS and talker.found.radius < AGREEING_METRES

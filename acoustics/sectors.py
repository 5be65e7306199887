"""Any zone as a sum of the sectors that beam-fence passes well. Angles are in degrees.

It passes up to 180°, and on a line of microphones only about 90° of one side. A wider zone is the
whole sound less the sectors that are not in it.
"""

from typing import NamedTuple

import numpy as np

from .zones import Zone, mirror_axis

NARROWEST = 16  # a talker in the middle of a narrower sector is sometimes lost
OVERSHOOT = 4  # the network passes this much beyond a border, so a gap is drawn in by it
NARROWEST_GAP = 10  # a narrower one cannot be blocked without the talkers beside it
LINE_WIDEST, LINE_CLEARANCE = 90, 40  # a wider sector works only this far from the line's ends


class Sector(NamedTuple):
    centre: float
    half_width: float


class Recipe(NamedTuple):
    whole: bool  # whether the sectors are taken from the whole sound, and not passed
    sectors: list[Sector]


def recipe(mics: np.ndarray, zone: Zone) -> Recipe:
    centre, half = zone.start + zone.width / 2, zone.width / 2
    as_given = Recipe(False, [Sector(centre, max(half, NARROWEST / 2))])
    axis = mirror_axis(mics)
    if axis is None:
        if half <= 90:
            return as_given
        gap = Sector(centre + 180, 180 - half - OVERSHOOT)
        return Recipe(True, [gap] if 360 - zone.width >= NARROWEST_GAP else [])
    # With its mirror image, the zone is all but a gap round each end of the line.
    ends = (axis, axis + 180)
    gaps = [Sector(end, max(abs((centre - end + 180) % 360 - 180) - half, 0)) for end in ends]
    narrow, wide = sorted(gaps, key=lambda gap: gap.half_width)
    if zone.width <= LINE_WIDEST or narrow.half_width >= LINE_CLEARANCE:
        return as_given
    if wide.half_width >= 90:
        return Recipe(False, [Sector(narrow.centre, 180 - wide.half_width)])
    # A line hears the cosine of the angle from its axis, which hardly changes towards its ends.
    cosines = np.cos(np.radians([gap.half_width for gap in gaps])) + np.radians(OVERSHOOT)
    drawn_in = map(Sector, ends, np.degrees(np.arccos(cosines.clip(max=1))))
    return Recipe(True, [gap for gap in drawn_in if 2 * gap.half_width >= NARROWEST_GAP])

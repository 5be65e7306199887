"""One clip's answer from spread microphones in a row, which hears both of its sides alike."""

import math
from dataclasses import replace

import numpy as np

from ..acoustics import Layout
from ..acoustics.zones import mirror_axis, towards_plus_x
from ..processing.search import beyond, widened
from .answers import Found, cell_centres, extent_of
from .positions import NEAR_WALL, PositionFinder

UNWALLED_METRES = 5.0  # how far from the row it searches where no room is given
MAP_SHAPE = (80, 80)
BOTH_SIDES = "Microphones in a row hear both sides alike, so the talker may be at its mirror image."


def find_beside_row(
    finder: PositionFinder, clip: np.ndarray, layout: Layout, axis: float, faint: bool
) -> Found | None:
    """Searches one side, and then asks which sides have room. `axis` is the row's direction."""
    centre, along = _row(layout, axis)
    turned = _one_side(layout, centre, along)
    found = replace(finder, centre=np.zeros(3)).find_within(clip, turned)
    if faint and found.warnings:
        return None
    assert found.position
    place = complex(*found.position)
    likelier, *mirror = possible_sides(centre + along * place, found.radius, layout)
    layout = _holding_both_sides(layout, likelier, axis)

    extent = extent_of(layout)
    cells = (cell_centres(extent, MAP_SHAPE) - centre) / along
    origin = finder.centre @ [1, 1j, 0]
    azimuth, *mirrored = (float(np.angle(s - origin, deg=True) % 360) for s in (likelier, *mirror))
    found = replace(
        found,
        position=(float(likelier.real), float(likelier.imag)),
        heatmap=_read_map(found, cells.real, np.abs(cells.imag)),
        extent=extent,
        azimuth=azimuth,
    )
    if not mirror:
        return found
    warnings = (*found.warnings, BOTH_SIDES)
    radius = found.radius + abs(likelier - mirror[0])
    return replace(found, radius=radius, mirror_azimuth=mirrored[0], warnings=warnings)


def possible_sides(place: complex, radius: float, layout: Layout) -> list[complex]:
    """The place or, beside a row, the sides that a talker may be on: the likelier first."""
    axis = mirror_axis(layout.mics)
    if axis is None:
        return [place]
    layout = _holding_both_sides(layout, place, axis)
    # The side deeper in the room or, as for a compact line, that towards +y.
    sides = sorted(_sides(layout, place, axis), key=lambda side: round(_beyond(layout, side), 2))
    is_one = _beyond(layout, sides[1]) > NEAR_WALL or abs(sides[0] - sides[1]) <= radius
    return sides[:1] if is_one else sides


def _row(layout: Layout, axis: float) -> tuple[complex, complex]:
    """Its centre and direction. Places are complex numbers here, so that turning is a product."""
    return layout.mics.mean(0) @ [1, 1j, 0], np.exp(1j * math.radians(towards_plus_x(axis)))


def _sides(layout: Layout, place: complex, axis: float) -> list[complex]:
    centre, along = _row(layout, axis)
    beside = (place - centre) / along
    return [complex(centre + along * (beside.real + way * abs(beside.imag))) for way in (1j, -1j)]


def _holding_both_sides(layout: Layout, place: complex, axis: float) -> Layout:
    sides = _sides(layout, place, axis)
    while layout.room is None and max(_beyond(layout, side) for side in sides) > 0:
        layout = widened(layout)
    return layout


def _beyond(layout: Layout, place: complex) -> float:
    return float(beyond(layout, np.array([place.real, place.imag])))


def _one_side(layout: Layout, centre: complex, along: complex) -> Layout:
    """The layout with its row on the x axis, and a search box on the side of +y."""
    low, high = layout.search_box()
    mics = (layout.mics @ [1, 1j, 0] - centre) / along
    corners = np.add.outer([low[0], high[0]], [1j * low[1], 1j * high[1]]).ravel()
    corners = (corners - centre) / along
    first, last, depth = corners.real.min(), corners.real.max(), np.abs(corners.imag).max()
    if layout.room is None:
        first, last = mics.real.min() - UNWALLED_METRES, mics.real.max() + UNWALLED_METRES
        depth = max(depth, UNWALLED_METRES)
    box = np.array([first, 0, low[2]]), np.array([last, depth, high[2]])
    on_axis = np.column_stack([mics.real, mics.imag, layout.mics[:, 2]])
    return replace(layout, mics=on_axis, room=None, box=box)


def _read_map(found: Found, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The heat map at these places, as a map of its own."""
    left, right, bottom, top = found.extent
    rows, columns = found.heatmap.shape
    row = ((y - bottom) / (top - bottom) * rows).astype(int).clip(0, rows - 1)
    column = ((x - left) / (right - left) * columns).astype(int).clip(0, columns - 1)
    heatmap = found.heatmap[row, column] + 1e-30
    return heatmap / heatmap.sum()

"""How far to look for a talker who may be beyond the space that a layout describes."""

from dataclasses import replace

import numpy as np

from ..acoustics import Layout

USUAL_CEILING = 3.5  # metres


def widened(layout: Layout) -> Layout:
    """The same layout, with a search box whose floor plan reaches half its length further out."""
    low, high = layout.search_box()
    margin = (high - low)[:2].max() / 2 * np.array([1, 1, 0])
    return replace(layout, box=(low - margin, high + margin))


def heightened(layout: Layout) -> Layout:
    """The same layout, with a search box from the floor to the ceiling."""
    low, high = layout.search_box()
    ceiling = max(USUAL_CEILING, high[2]) if layout.room is None else layout.room[2]
    return replace(layout, box=(np.append(low[:2], min(0, low[2])), np.append(high[:2], ceiling)))


def beyond(layout: Layout, points: np.ndarray) -> np.ndarray:
    """Metres by which points [..., axis] lie outside the search box's plan; negative inside it."""
    low, high = layout.search_box()
    return np.maximum(low[:2] - points[..., :2], points[..., :2] - high[:2]).max(-1)

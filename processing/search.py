"""How far to look for a talker who may be beyond the space that a layout describes."""

import math
from dataclasses import replace

import numpy as np

from ..acoustics import Layout

USUAL_MARGIN = 1.5  # metres


def usual_reach(layout: Layout) -> float:
    """How far from the microphones' centre talkers usually are. In a known room, anywhere."""
    if layout.room is not None:
        return math.inf
    offsets = (layout.mics - layout.mics.mean(0))[:, :2]
    return float(np.linalg.norm(offsets, axis=1).max()) + USUAL_MARGIN


def widened(layout: Layout) -> Layout:
    """The same layout, with a search box whose floor plan reaches half its length further out."""
    low, high = layout.search_box()
    margin = (high - low)[:2].max() / 2 * np.array([1, 1, 0])
    return replace(layout, box=(low - margin, high + margin))


def beyond(layout: Layout, points: np.ndarray) -> np.ndarray:
    """Metres by which points [..., axis] lie outside the search box's plan; negative inside it."""
    low, high = layout.search_box()
    return np.maximum(low[:2] - points[..., :2], points[..., :2] - high[:2]).max(-1)

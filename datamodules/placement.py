"""Where scattered nodes and their sources go, and where a layout says that the nodes are.

Each function draws for the most nodes there can be, so that fewer are a subset of more.
"""

from typing import NamedTuple

import numpy as np

from ..acoustics import Grid
from ..acoustics.layout import MAX_MICS, UNKNOWN_HEIGHT_ERROR
from .localize_settings import Heights, NodeArrays
from .spans import Span, draw, draw_logarithmic, ends

# Lengths are in metres.
EDGE = 0.01  # keeps points off the walls
CELL_FILL = 0.999  # of a cell's side; keeps points off its borders
CLUSTER_SHARE = (0.15, 0.8)  # of the room's side
TABLE_HEIGHT, LOWEST_MOUNT, MOUNT_HEADROOM = 0.75, 0.5, 0.3
LARGEST_GROUP, GROUP_REACH = 4, (0.02, 0.4)
FINEST_ERROR = 0.003  # lets a logarithmic scale of errors start at 0
VAGUE_HEIGHT_SHARE = 0.2  # of layouts: people often know heights less well
TIGHT_BOUND_SHARE = 2 / 3  # of layouts; the others state a looser bound than they need


class Survey(NamedTuple):
    true: np.ndarray  # [node, 3]
    told: np.ndarray  # [node, 3]
    error: np.ndarray  # [3]: how far off the layout says that it may be

    def first(self, count: int) -> "Survey":
        return Survey(self.true[:count], self.told[:count], self.error)


def heights_in(size: np.ndarray, heights: Span) -> tuple[float, float]:
    low, high = np.clip(ends(heights), EDGE, size[2] - EDGE).tolist()
    return low, high


def anywhere(
    rng: np.random.Generator, size: np.ndarray, heights: Span, wall_margin: float
) -> np.ndarray:
    """[MAX_MICS, 3]"""
    low, high = heights_in(size, heights)
    margin = max(wall_margin, EDGE)
    return rng.uniform([margin, margin, low], [*size[:2] - margin, high], (MAX_MICS, 3))


def in_cells(rng: np.random.Generator, grid: Grid, cells: np.ndarray, heights: Span) -> np.ndarray:
    """[cell, 3]: a point in each."""
    offsets = CELL_FILL * grid.cell_size * rng.uniform(-0.5, 0.5, (len(cells), 2))
    height = rng.uniform(*heights_in(grid.high, heights), len(cells))
    return np.column_stack([grid.centre(cells) + offsets, height])


def nodes_in_cells(rng: np.random.Generator, grid: Grid, heights: Span) -> Survey:
    """The E2ESL paper's nodes: in distinct cells, and known only by the cell."""
    cells = rng.permutation(grid.cells**2)[:MAX_MICS]
    low, high = heights_in(grid.high, heights)
    told = np.column_stack([grid.centre(cells), np.full(len(cells), (low + high) / 2)])
    error = np.append(grid.cell_size, high - low) / 2
    return Survey(in_cells(rng, grid, cells, heights), told, error)


def nodes_anywhere(rng: np.random.Generator, size: np.ndarray, settings: Heights) -> Survey:
    true = anywhere(rng, size, settings.node_height, settings.wall_margin)
    if rng.random() < settings.clustered:
        true = _clustered(rng, true)
    (mounting,) = rng.spawn(1)
    if mounting.random() < settings.mounted:
        true = _mounted(mounting, size)
    stated, actual = _errors(rng, settings.position_error)
    told = true + actual * rng.uniform(-1, 1, true.shape)
    return Survey(true, told.clip(0, size), stated)


def _clustered(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    """Drawn in towards the first, and half the time to its height."""
    scale = np.append(rng.uniform(*CLUSTER_SHARE, 2), rng.choice([0.0, 1.0]))
    return points[0] + (points - points[0]) * scale


def _mounted(rng: np.random.Generator, size: np.ndarray) -> np.ndarray:
    """[MAX_MICS, 3]: small groups, each flat on a wall, the ceiling or a table."""
    centres = rng.uniform([0, 0, LOWEST_MOUNT], size - [0, 0, MOUNT_HEADROOM], (MAX_MICS, 3))
    normals = rng.integers(3, size=MAX_MICS)  # the axis that is at right angles to the surface
    surfaces = np.array([[0, size[0]], [0, size[1]], [TABLE_HEIGHT, size[2]]])
    centres[np.arange(MAX_MICS), normals] = surfaces[normals, rng.integers(2, size=MAX_MICS)]
    largest = rng.integers(1, LARGEST_GROUP, endpoint=True)
    members = rng.integers(1, largest, MAX_MICS, endpoint=True)
    group = np.repeat(np.arange(MAX_MICS), members)[:MAX_MICS]
    along_surface = np.arange(3) != normals[group, None]
    offsets = rng.uniform(*GROUP_REACH) * rng.uniform(-1, 1, (MAX_MICS, 3)) * along_surface
    return (centres[group] + offsets).clip(EDGE, size - EDGE)


def _errors(rng: np.random.Generator, position_error: Span) -> tuple[np.ndarray, np.ndarray]:
    """[3] each: the bound that the layout states, and the one that its errors really have."""
    low, high = ends(position_error)
    metres = draw_logarithmic(rng, (low + FINEST_ERROR, high + FINEST_ERROR)) - FINEST_ERROR
    stated = np.full(3, max(metres, 0.0))
    if low == high:
        return stated, stated
    vague = rng.uniform(stated[2], max(stated[2], UNKNOWN_HEIGHT_ERROR))
    if rng.random() >= 1 - VAGUE_HEIGHT_SHARE:
        stated[2] = vague
    used = min(1.0, rng.random() / (1 - TIGHT_BOUND_SHARE))
    return stated, used * stated


def rings(
    rng: np.random.Generator, nodes: Survey, size: np.ndarray, settings: NodeArrays
) -> Survey:
    """Each node becomes a level ring, turned anyhow. The layout has its shape and turn right."""
    count, mics = len(nodes.true), settings.node_mics
    if mics == 1:
        return nodes
    radius = draw(rng, settings.node_diameter) / 2
    turns = 2 * np.pi * (rng.random((MAX_MICS, 1))[:count] + np.arange(mics) / mics)
    offsets = radius * np.stack([np.cos(turns), np.sin(turns), 0 * turns], axis=-1)
    margin = np.array([radius + EDGE, radius + EDGE, 0])
    true, told = (
        (centres.clip(margin, size - margin)[:, None] + offsets).reshape(-1, 3)
        for centres in (nodes.true, nodes.told)
    )
    return Survey(true, told, nodes.error)

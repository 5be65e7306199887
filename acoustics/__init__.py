"""The shared words: layouts, zones, grids and recordings. Importing them does not import torch."""

from ..support.errors import InputError
from .audio import SAMPLE_RATE
from .grid import Grid
from .layout import SPEED_OF_SOUND, Layout
from .zones import Zone

__all__ = ["SAMPLE_RATE", "SPEED_OF_SOUND", "Grid", "InputError", "Layout", "Zone"]

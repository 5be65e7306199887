"""pair-map: our own small localizer."""

from .model import PairMap

__all__ = ["PairMap"]

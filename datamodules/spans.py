"""Settings that are a number or a range, and drawing from them."""

from dataclasses import field
from typing import Any

import numpy as np

Span = Any  # a number, or [lowest, highest] to draw from


def span(low: float, high: float) -> Any:
    """A range as a field's default."""
    return field(default_factory=lambda: [low, high])


def ends(value: Span) -> tuple[float, float]:
    return (value[0], value[1]) if isinstance(value, list | tuple) else (value, value)


def draw(rng: np.random.Generator, value: Span, size: Any = None) -> Any:
    return rng.uniform(*ends(value), size)


def draw_count(rng: np.random.Generator, value: Span) -> int:
    low, high = ends(value)
    return int(low + rng.random() * (high - low + 1))


def draw_logarithmic(rng: np.random.Generator, value: Span) -> float:
    """Every doubling is as likely as any other."""
    low, high = ends(value)
    return low * (high / low) ** rng.random()

"""The data settings that both tasks share."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..acoustics.layout import MAX_ROOM_SIDE
from ..simulators.rooms import MAX_T60, check_room, shortest_t60
from ..support.errors import require, unknown

Span = Any  # a number, or [lowest, highest] to draw from
MAX_SECONDS, MAX_SCENES, MAX_TRAIN_SCENES = 300.0, 1_000_000, 1_000_000_000


def span(low: float, high: float) -> Any:
    return field(default_factory=lambda: [low, high])


def ends(value: Span) -> tuple[float, float]:
    return (value[0], value[1]) if isinstance(value, list | tuple) else (value, value)


def draw(rng: np.random.Generator, value: Span, size: Any = None) -> Any:
    return rng.uniform(*ends(value), size)


def draw_count(rng: np.random.Generator, value: Span) -> int:
    low, high = ends(value)
    return int(low + rng.random() * (high - low + 1))


@dataclass
class DataConfig:
    speech: str | None = None  # unset: the embedded synthetic corpus
    noise: str | None = None  # unset: generated noise
    seconds: float = 2.0
    train_seconds: float | None = None
    lead_in: float = 0.5  # seconds for which the room has been sounding at the first sample
    train_scenes: int | None = None  # unset: endless
    valid_scenes: int = 100
    test_scenes: int = 1000
    batch_size: int = 8  # for each rank
    # Training scenes share their variant and microphone count in runs, so that batches stack.
    group_size: int = 4
    eval_batch_size: int = 1
    workers: int | None = None  # unset: none on a CPU, and up to 8 on a GPU

    room_side: Span = span(3.0, 6.0)
    room_height: Span = span(2.5, 3.5)
    t60: Span = span(0.2, 1.0)
    snr_db: Span = span(15.0, 30.0)
    point_noise: float = 0.0  # the share of scenes with a noise source
    point_snr_db: Span = span(5.0, 20.0)

    wall_spread: float = 0.0  # each wall's -ln β is scaled by e^(±this)
    directivity: Span = 0.0  # 0: talkers radiate evenly; 0.5: cardioid
    gain_db: Span = 0.0  # each microphone's gain is off by up to this
    colour_db: Span = 0.0  # and its frequency response by about this
    clipped: float = 0.0  # the share of scenes
    band_limited: float = 0.0

    # name: {share: weight, other data keys...}. Each scene then follows one of them.
    variants: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.check("seconds", "train_seconds", within=(0.25, MAX_SECONDS), single=True)
        self.check("lead_in", within=(0, 10))
        self.check("valid_scenes", "test_scenes", within=(1, MAX_SCENES))
        self.check("train_scenes", within=(1, MAX_TRAIN_SCENES))
        self.check("batch_size", "group_size", "eval_batch_size", within=(1, 4096))
        self.check("workers", within=(0, 256))
        self.check("room_side", "room_height", within=(1.0, MAX_ROOM_SIDE))
        self.check("t60", within=(0.01, MAX_T60))
        self.check("snr_db", "point_snr_db", within=(-40, 200))
        self.check("point_noise", "clipped", "band_limited", "wall_spread", within=(0, 1))
        self.check("directivity", within=(0, 0.5))
        self.check("gain_db", "colour_db", within=(0, 40))
        for size in self.extreme_rooms():
            longest = ends(self.t60)[1]
            check_room(size, longest, longest)
        self.shares_and_variants()

    def check(
        self, *keys: str, within: tuple[float, float], whole: bool = False, single: bool = False
    ) -> None:
        for key in keys:
            value = getattr(self, key)
            if value is None and self.__dataclass_fields__[key].default is None:
                continue
            values = value if isinstance(value, list) and not single else [value, value]
            numbers = len(values) == 2 and all(
                type(v) in (int, int if whole else float) for v in values
            )
            kind = "a whole number" if whole else "a number"
            require(numbers, f"data.{key} must be {kind} or [lowest, highest], not {value}.")
            require(values[0] <= values[1], f"data.{key} must be [lowest, highest], not {value}.")
            require(
                within[0] <= values[0] and values[1] <= within[1],
                f"data.{key} is {value}; it must be from {within[0]:g} to {within[1]:g}.",
            )

    def extreme_rooms(self) -> list[np.ndarray]:
        sizes = zip(ends(self.room_side), ends(self.room_height), strict=True)
        return [np.array([side, side, height], float) for side, height in sizes]

    def shares_and_variants(self) -> tuple[np.ndarray, list[Any]]:
        keys = [item.name for item in dataclasses.fields(self)]
        shares, variants = [], []
        for name, variant in self.variants.items():
            require(isinstance(variant, dict), f"data.variants.{name} must hold data keys.")
            changes = dict(variant)
            shares.append(changes.pop("share", 1))
            positive = isinstance(shares[-1], int | float) and shares[-1] > 0
            require(positive, f"data.variants.{name}.share must be a positive number.")
            for key in changes.keys() - set(keys):
                raise unknown(f"key in data.variants.{name}:", key, keys)
            variants.append(dataclasses.replace(self, **{**changes, "variants": {}}))
        return np.array(shares or [1]) / (sum(shares) or 1), variants or [self]

    def draw_room(self, rng: np.random.Generator) -> np.ndarray:
        return np.append(draw(rng, self.room_side, 2), draw(rng, self.room_height))

    def draw_t60(self, rng: np.random.Generator, size: np.ndarray) -> float:
        low, high = ends(self.t60)
        return rng.uniform(min(high, max(low, 1.05 * shortest_t60(size))), high)

    @property
    def speech_name(self) -> str:
        return "recorded" if self.speech else "synthetic"

    def idle_keys(self) -> dict[str, str]:
        """The keys that other settings switch off, and why."""
        return {} if self.point_noise else {"point_snr_db": "data.point_noise is 0"}

    def network_sizes(self) -> dict[str, int | None]:
        """The model options that follow from the data. None: it varies between scenes."""
        return {}

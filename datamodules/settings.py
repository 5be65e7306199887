"""The data settings that every kind of scene has, in groups. Each field is a `data.*` key."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from ..acoustics.layout import MAX_MICS, MAX_ROOM_SIDE
from ..simulators import Microphones, Shoebox
from ..simulators.bands import MIDDLE_HZ
from ..simulators.directivity import directivity_by_band
from ..simulators.noise import draw_seeds
from ..simulators.rooms import MAX_T60, check_image_count, shortest_t60
from ..support.errors import InputError, require, unknown
from .spans import Span, draw, ends, span

DEFAULT_SAMPLER = "default"
MAX_SECONDS, MAX_SCENES, MAX_TRAIN_SCENES = 300.0, 1_000_000, 1_000_000_000
T60_HEADROOM = 1.05  # over the shortest that a room can have, whose walls would reflect nothing
SLOPED_HZ = np.array([250, 500, 1000, 2000, 4000])
TABLE_HEIGHTS, ABOVE_TABLE = (0.7, 0.8), 0.01  # metres
COLOUR_TERMS = 6
BAND_BOTTOM_HZ, BAND_TOPS_HZ = (20, 300), (3400, 3800, 3800, 5200, 7000)
CLIP_OVER_RMS = (2, 6)


class Idle(NamedTuple):
    """Why a key has no effect."""

    reason: str
    switches: tuple[str, ...]  # the keys that decide it


MEASURED = Idle("the room of data.responses decides it", ("data.responses",))


@dataclass
class Group:
    """Keys that belong together. A sampler's settings inherit from the groups that it reads."""

    def __post_init__(self) -> None:
        """Each group calls this through `super()`, and then checks its own keys."""

    @classmethod
    def key_names(cls) -> list[str]:
        return [item.name for item in dataclasses.fields(cls)]

    def is_default(self, key: str) -> bool:
        return getattr(self, key) == self.default(key)

    def default(self, key: str) -> Any:
        item = self.__dataclass_fields__[key]
        return item.default_factory() if callable(item.default_factory) else item.default

    def simulated_keys(self) -> list[str]:
        """Those that say what the room is like or where things stand, if it is not measured."""
        return []

    def idle_keys(self) -> dict[str, Idle]:
        """The keys that other settings switch off, and why."""
        return {}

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


@dataclass
class Loader(Group):
    train_scenes: int | None = None  # unset: endless
    valid_scenes: int = 100
    test_scenes: int = 1000
    batch_size: int = 8  # for each rank
    # Training scenes share their variant and microphone count in runs, so that batches stack.
    group_size: int = 4
    eval_batch_size: int = 1
    workers: int | None = None  # unset: none on a CPU, and up to 8 on a GPU

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("valid_scenes", "test_scenes", within=(1, MAX_SCENES))
        self.check("train_scenes", within=(1, MAX_TRAIN_SCENES))
        self.check("batch_size", "group_size", "eval_batch_size", within=(1, 4096))
        self.check("workers", within=(0, 256))


@dataclass
class Clips(Group):
    speech: str | None = None  # unset: the embedded synthetic corpus
    noise: str | None = None  # unset: generated noise
    seconds: float = 2.0
    train_seconds: float | None = None
    lead_in: float = 0.5  # seconds for which the room has been sounding at the first sample

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("seconds", "train_seconds", within=(0.25, MAX_SECONDS), single=True)
        self.check("lead_in", within=(0, 10))

    @property
    def speech_name(self) -> str:
        return "recorded" if self.speech else "synthetic"


@dataclass
class Rooms(Group):
    responses: str | None = None  # a folder of measured ones, in place of simulated rooms
    room_side: Span = span(3.0, 6.0)
    room_height: Span = span(2.5, 3.5)
    t60: Span = span(0.2, 1.0)  # at 1 kHz
    t60_slope: Span = 0.0  # from 250 Hz to 4 kHz, T60 goes as the frequency to minus this
    t60_bands: Any = None  # {Hz: seconds}, in place of those two
    materials: Any = None  # as for a `Shoebox`, in place of any T60
    wall_spread: float = 0.0  # each wall's absorption is scaled by e^(±this)
    scattering: Span = 0.0  # the share of its energy that a sound sends astray at a reflection
    air: bool = False  # whether it absorbs
    tables: bool = False  # microphones that are 0.7 to 0.8 m high lie on a table

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("room_side", "room_height", within=(1.0, MAX_ROOM_SIDE))
        self.check("t60", within=(0.01, MAX_T60))
        self.check("t60_slope", within=(-0.5, 0.5))
        self.check("wall_spread", "scattering", within=(0, 1))
        require(
            self.t60_bands is None or (isinstance(self.t60_bands, dict) and self.materials is None),
            "Give data.t60_bands, as in {250: 0.8, 4000: 0.4}, or data.materials.",
        )
        for size in self.extreme_rooms():
            for slope in ends(self.t60_slope):
                room = self._room(size, ends(self.t60)[1], slope, ends(self.scattering)[0])
                if room.is_bare:
                    check_image_count(size, room.t60)

    def idle_keys(self) -> dict[str, Idle]:
        idle = super().idle_keys()
        for key, unused in (("t60_bands", ()), ("materials", ("wall_spread",))):
            if getattr(self, key) is not None:
                why = Idle(f"data.{key} decides it", (f"data.{key}",))
                idle |= dict.fromkeys(("t60", "t60_slope", *unused), why)
        return idle | dict.fromkeys(self.simulated_keys() if self.responses else (), MEASURED)

    def simulated_keys(self) -> list[str]:
        return [
            *super().simulated_keys(),
            *(key for key in Rooms.key_names() if key != "responses"),
        ]

    def in_effect(self) -> Self:
        """Without what a config that this builds on says of a room that is measured here."""
        unread = self.simulated_keys() if self.responses else []
        return dataclasses.replace(self, **{key: self.default(key) for key in unread})

    @property
    def listed_rooms(self) -> list[Any]:
        """Those that get figures of their own, as [x, y, z]."""
        return []

    def extreme_rooms(self) -> list[np.ndarray]:
        sizes = zip(ends(self.room_side), ends(self.room_height), strict=True)
        return [np.array([side, side, height], float) for side, height in sizes]

    def draw_size(self, rng: np.random.Generator) -> np.ndarray:
        return np.append(draw(rng, self.room_side, 2), draw(rng, self.room_height))

    def draw_room(self, rng: np.random.Generator, size: np.ndarray | None = None) -> Shoebox:
        size = self.draw_size(rng) if size is None else size
        low, high = ends(self.t60)
        possible = max(low, T60_HEADROOM * shortest_t60(size))
        t60 = rng.uniform(min(possible, high), high)
        wall_losses = np.exp(self.wall_spread * rng.uniform(-1, 1, (3, 2)))
        if not np.any([*ends(self.t60_slope), *ends(self.scattering)]):
            return self._room(size, t60, 0, 0, wall_losses)
        (furnishing,) = rng.spawn(1)
        slope, scattering = draw(furnishing, self.t60_slope), draw(furnishing, self.scattering)
        return self._room(size, t60, slope, scattering, wall_losses)

    def _room(
        self, size: np.ndarray, t60: float, slope: float, scattering: float, losses: Any = 1.0
    ) -> Shoebox:
        decay = self.t60_bands or t60
        if slope and not self.t60_bands:
            sloped = t60 * (SLOPED_HZ / MIDDLE_HZ) ** -slope
            possible = sloped.clip(min(t60, T60_HEADROOM * shortest_t60(size)), MAX_T60)
            decay = dict(zip(SLOPED_HZ, possible, strict=True))
        if self.materials is not None:
            decay = None
        return Shoebox(
            size, decay, losses, materials=self.materials, scattering=scattering, air=self.air
        )

    def tables_under(self, mics: np.ndarray) -> np.ndarray | None:
        """As a scene's `tables`."""
        lying = (TABLE_HEIGHTS[0] <= mics[:, 2]) & (mics[:, 2] <= TABLE_HEIGHTS[1])
        return lying * (mics[:, 2] - ABOVE_TABLE) if self.tables else None


@dataclass
class Hardware(Group):
    snr_db: Span = span(15.0, 30.0)
    gain_db: Span = 0.0  # each microphone's gain is off by up to this
    colour_db: Span = 0.0  # and its frequency response by about this
    clipped: float = 0.0  # the share of scenes
    band_limited: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("snr_db", within=(-40, 200))
        self.check("gain_db", "colour_db", within=(0, 40))
        self.check("clipped", "band_limited", within=(0, 1))

    def draw_microphones(self, rng: np.random.Generator, count: int) -> Microphones:
        """Draws for the most microphones there can be, so that fewer are a subset of more."""
        gains = 10 ** (draw(rng, self.gain_db) * rng.uniform(-1, 1, MAX_MICS) / 20)
        ripples = rng.standard_normal((MAX_MICS, COLOUR_TERMS)) / np.arange(1, COLOUR_TERMS + 1)
        colours = ripples * draw(rng, self.colour_db) * math.log(10) / 20
        band = (rng.uniform(*BAND_BOTTOM_HZ), float(rng.choice(BAND_TOPS_HZ)))
        clip = rng.uniform(*CLIP_OVER_RMS)
        return Microphones(
            gains[:count],
            colours[:count],
            band if rng.random() < self.band_limited else None,
            clip if rng.random() < self.clipped else None,
            draw_seeds(rng),
        )


@dataclass
class Radiation(Group):
    # 0: sources radiate evenly; 0.5: cardioid. Or talker, loudspeaker, or a list of those two.
    directivity: Span = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for pattern in self.patterns:
            directivity_by_band(pattern)
        if not self.patterns:
            self.check("directivity", within=(0, 0.5))

    def simulated_keys(self) -> list[str]:
        return [*super().simulated_keys(), "directivity"]

    @property
    def patterns(self) -> list[str]:
        """The named ones to draw from."""
        given = self.directivity if isinstance(self.directivity, list) else [self.directivity]
        return given if all(isinstance(item, str) for item in given) else []

    def draw_radiation(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, list[Any]]:
        """Each source's facing and directivity."""
        facings = rng.uniform(0, 360, count)
        if self.patterns:
            return facings, [self.patterns[int(len(self.patterns) * u)] for u in rng.random(count)]
        return facings, draw(rng, self.directivity, count).tolist()


@dataclass
class Sources(Radiation):
    """What both of the default samplers do with their sources."""

    point_noise: float = 0.0  # the share of scenes with a noise source
    point_snr_db: Span = span(5.0, 20.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("point_noise", within=(0, 1))
        self.check("point_snr_db", within=(-40, 200))

    def idle_keys(self) -> dict[str, Idle]:
        why = Idle("data.point_noise is 0", ("data.point_noise",))
        idle = {} if self.point_noise else {"point_snr_db": why}
        return super().idle_keys() | idle


# One corpus serves all variants, since a speaker who is in two could otherwise be in two splits.
# All answers are scored on one grid of cells.
NOT_IN_VARIANTS = (
    *Loader.key_names(),
    "speech",
    "manifest",
    "responses",
    "cells",
    "scenes",
    "variants",
)


@dataclass
class DataConfig(Hardware, Rooms, Clips, Loader):
    scenes: str = DEFAULT_SAMPLER  # the name of one of the task's samplers
    # name: {share: weight, other data keys...}. Each scene then follows one of them.
    variants: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.shares_and_variants()

    def shares_and_variants(self) -> tuple[np.ndarray, list[Any]]:
        shares, variants = [], []
        for name, variant in self.variants.items():
            require(isinstance(variant, dict), f"data.variants.{name} must hold data keys.")
            changes = dict(variant)
            shares.append(changes.pop("share", 1))
            positive = isinstance(shares[-1], int | float) and shares[-1] > 0
            require(positive, f"data.variants.{name}.share must be a positive number.")
            for key in changes:
                self._check_variant_key(name, key)
            variants.append(dataclasses.replace(self, **changes, variants={}))
        return np.array(shares or [1]) / (sum(shares) or 1), variants or [self]

    def _check_variant_key(self, name: str, key: str) -> None:
        if key not in self.key_names():
            raise unknown(f"key in data.variants.{name}:", key, self.key_names())
        if key in NOT_IN_VARIANTS:
            raise InputError(
                f"data.variants.{name}.{key} cannot differ between variants; set data.{key}."
            )

    def keys_without_effect(self) -> dict[str, Idle]:
        """By their full names: the keys that no variant reads, and each variant's own idle keys."""
        variants = self.shares_and_variants()[1]
        idle = {"simulator": MEASURED} if self.responses else {}
        if not self.variants:
            return idle | {f"data.{key}": why for key, why in self.idle_keys().items()}
        unread = []  # by each variant
        for (name, changes), variant in zip(self.variants.items(), variants, strict=True):
            own = variant.idle_keys()
            # Variants share keys through YAML's anchors, so some hold defaults that they ignore.
            changed = [key for key in own if key in changes and not variant.is_default(key)]
            idle |= {f"data.variants.{name}.{key}": own[key] for key in changed}
            unread.append(dict.fromkeys(changes, Idle("the variants set their own", ())) | own)
        for key, why in unread[0].items():
            if all(key in one for one in unread):
                switches = tuple(switch for one in unread for switch in one[key].switches)
                idle[f"data.{key}"] = why._replace(switches=switches)
        return {
            key: Idle(why.reason, (*why.switches, "data.variants")) for key, why in idle.items()
        }

    def network_sizes(self) -> dict[str, int | None]:
        """The model options that follow from the data. None: it varies between scenes."""
        return {}

"""The settings of fencing scenes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..acoustics import Layout, Zone
from ..acoustics.layout import MAX_ROOM_SIDE, parse_zones
from ..acoustics.zones import MAX_FENCE_MICS, MAX_ZONES, check_fence_array
from ..support.errors import require, unknown
from .measured_room import open_measured_room
from .movement import Movement
from .settings import MEASURED, DataConfig, Group, Idle, Sources
from .spans import Span, draw, ends, span

ARRAYS = ("centred-ring", "ring", "line", "irregular")
USUAL_MICS = 9  # the poster's
# Of irregular arrays: the share of the disc that stays empty in the middle, the share of them that
# are not flat, and how far their microphones then lie above or below, in radii.
EMPTY_MIDDLE, UNEVEN_SHARE, UNEVEN_HEIGHT = 0.1, 0.3, 0.3
ANY_ZONE = (Zone("any", 0, 90),)  # stands for those that will be drawn
NEAREST_TALKER = 0.45  # metres from the array's centre
HEADROOM = 0.1  # metres from the floor and the ceiling


@dataclass
class FenceData(DataConfig):
    """What every sampler of this task has."""

    nodes: Span = None  # microphones; unset: 9, or all of the layout's
    diffuse_noise: bool = False  # in place of independent sensor noise
    seconds: float = 4.0
    test_scenes: int = 200
    valid_scenes: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("nodes", within=(2, MAX_FENCE_MICS), whole=True)

    @property
    def mic_counts(self) -> Span:
        return self.nodes or USUAL_MICS

    @property
    def fixed_zones(self) -> tuple[Zone, ...] | None:
        """The zones, if the settings give them."""
        return None

    def fixed_layout(self) -> dict[str, Any] | None:
        """The array and zones, if every scene has the same."""
        return None

    def network_sizes(self) -> dict[str, int | None]:
        layout = self.fixed_layout()
        return {key: len(layout[key]) if layout else None for key in ("mics", "zones")}


@dataclass
class DrawnArray(Group):
    array: Any = "centred-ring"  # one of ARRAYS, or a list to draw from
    radius: Span = 0.065  # half a line's length
    turned: bool = False  # turn the array at random; otherwise a line lies along y

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("radius", within=(0.005, 0.4))
        for shape in self.shapes:
            if shape not in ARRAYS:
                raise unknown("data.array", shape, ARRAYS)

    @property
    def shapes(self) -> list[str]:
        return self.array if isinstance(self.array, list) and self.array else [self.array]

    @property
    def array_varies(self) -> bool:
        shape_varies = len(self.shapes) > 1 or "irregular" in self.shapes
        return self.turned or shape_varies or len(set(ends(self.radius))) > 1

    def draw_shape(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """[mic, 3]"""
        shape, radius = rng.choice(self.shapes), draw(rng, self.radius)
        height = np.zeros(count)
        # Points on the floor plan are complex numbers, in radii.
        if shape == "line" or count == 2:
            points = 1j * np.linspace(-1, 1, count)
        elif shape == "irregular":
            reach = np.sqrt(rng.uniform(EMPTY_MIDDLE, 1, count))
            points = reach * np.exp(2j * np.pi * rng.random(count))
            height = rng.uniform(-UNEVEN_HEIGHT, UNEVEN_HEIGHT, count) * radius
            height *= rng.random() < UNEVEN_SHARE
        else:
            ring = count - (shape == "centred-ring" and count > 3)
            points = np.append(np.zeros(count - ring), np.exp(2j * np.pi * np.arange(ring) / ring))
        points = radius * points * np.exp(2j * np.pi * rng.random() * self.turned)
        return np.stack([points.real, points.imag, height], axis=1)


@dataclass
class Zones(Group):
    zones: Any = 2  # as in a layout, or the number of zones to draw at random
    zone_width: Span = span(30.0, 180.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("zone_width", within=(5, 360))


@dataclass
class Placement(Group):
    array_height: Span = 0.75
    off_centre: float = 0.0  # 0: in the middle of the room; 1: anywhere 0.7 m from the walls
    misplaced: Span = 0.0  # each microphone is up to this far from where the layout says
    margin: float = 15.0  # degrees between a talker and any zone's border
    distance: Span = span(1.2, 1.8)
    talker_height: Span = span(1.1, 1.7)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("off_centre", within=(0, 1))
        self.check("misplaced", within=(0, 0.02))
        self.check("margin", within=(0, 90))
        self.check("distance", within=(NEAREST_TALKER, 50))


@dataclass
class Talkers(Movement, Sources):
    talkers: Span = 1  # in each zone
    level_db: Span = span(-2.5, 2.5)  # at the reference microphone
    outside_talkers: Span = 0
    outside_db: Span = span(0.0, 10.0)  # against the quietest talker in a zone
    single_talk: float = 0.0  # the share of scenes in which only one of the talkers speaks
    lone_azimuths: list[float] = field(default_factory=list)  # one talker, from each in turn

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("talkers", "outside_talkers", within=(0, 16), whole=True)
        self.check("level_db", "outside_db", within=(-60, 60))
        self.check("single_talk", within=(0, 1))
        speaks = ends(self.talkers)[1] + ends(self.outside_talkers)[1]
        require(speaks, "data.talkers and data.outside_talkers cannot both be 0.")

    def idle_keys(self) -> dict[str, Idle]:
        why = Idle("data.outside_talkers is 0", ("data.outside_talkers",))
        idle = {} if ends(self.outside_talkers)[1] else {"outside_db": why}
        return super().idle_keys() | idle


@dataclass
class CompactArrayData(Talkers, Placement, Zones, DrawnArray, FenceData):
    """The default sampler's."""

    layout: str | None = None  # a layout file, in place of a drawn array and zones

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.layout != "" or self.responses,
            "This config needs data.layout=FILE, your array and zones.",
        )
        require(
            not (self.layout and self.responses),
            "Give data.layout or data.responses, not both: the folder's layout may hold zones.",
        )
        require(
            not (self.lone_azimuths and self.responses),
            "A lone talker at every azimuth needs a simulated room, not data.responses.",
        )
        self.check("room_side", within=(2.0, MAX_ROOM_SIDE))
        ceiling = ends(self.room_height)[0]
        self.check("array_height", "talker_height", within=(HEADROOM, ceiling - HEADROOM))
        if self.given:
            most, used = len(self.given.mics), int(ends(self.mic_counts)[1])
            require(used <= most or self.responses, f"{self.layout} has only {most} microphones.")
            zones = ANY_ZONE if self.fixed_zones is None else self.fixed_zones
            check_fence_array(self.given.mics[:used], zones)
        if self.fixed_zones is None:
            self.check("zones", within=(1, MAX_ZONES), whole=True)
            fit = self.zones * ends(self.zone_width)[0] <= 360
            require(fit, f"{self.zones} zones of data.zone_width do not fit in 360°.")
        else:
            require(self.fixed_zones, "data.zones needs at least one zone.")

    @cached_property
    def given(self) -> Layout | None:
        if self.responses:
            return open_measured_room(self.responses).layout
        return Layout.from_file(self.layout) if self.layout else None

    @property
    def zones_are_given(self) -> bool:
        return bool(self.given and (self.layout or self.given.zones))

    @cached_property
    def fixed_zones(self) -> tuple[Zone, ...] | None:
        if self.given and self.zones_are_given:
            return self.given.zones
        return None if isinstance(self.zones, int) else parse_zones(self.zones)

    @property
    def mic_counts(self) -> Span:
        return self.nodes or (len(self.given.mics) if self.given else USUAL_MICS)

    def draw_array(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """[mic, 3] about the array's centre."""
        mics = self.given.mics[:count] if self.given else self.draw_shape(rng, count)
        return mics - mics.mean(0)

    def fixed_layout(self) -> dict[str, Any] | None:
        fewest, most = ends(self.mic_counts)
        array_varies = fewest != most or (self.array_varies and not self.given)
        if array_varies or self.variants or not self.fixed_zones:
            return None
        mics = self.draw_array(np.random.default_rng(0), int(most))
        return Layout(mics, zones=self.fixed_zones).to_dict()

    def simulated_keys(self) -> list[str]:
        return [*super().simulated_keys(), *DrawnArray.key_names(), *Placement.key_names()]

    def idle_keys(self) -> dict[str, Idle]:
        idle = super().idle_keys()
        if self.zones_are_given:
            why = MEASURED if self.responses else Idle("data.layout decides it", ("data.layout",))
            idle |= dict.fromkeys((*DrawnArray.key_names(), *Zones.key_names()), why)
        elif self.fixed_zones:
            why = Idle("set data.zones to a number, for random zones", ("data.zones",))
            idle["zone_width"] = why
        return idle

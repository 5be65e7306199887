"""The settings of fencing scenes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..acoustics import Layout, Zone
from ..acoustics.layout import parse_zones
from ..acoustics.zones import MAX_FENCE_MICS, MAX_ZONES, check_fence_array
from ..support.errors import require, unknown
from .settings import DataConfig, Span, draw, ends, span

ARRAYS = ("centred-ring", "ring", "line", "irregular")


@dataclass
class FenceData(DataConfig):
    layout: str | None = None  # a layout file, in place of array, radius and zones
    array: Any = "centred-ring"  # one of ARRAYS, or a list to draw from
    nodes: Span = None  # microphones; unset: 9, or all of the layout's
    radius: Span = 0.065  # half a line's length
    turned: bool = False  # turn the array at random; otherwise a line lies along y
    array_height: Span = 0.75
    off_centre: float = 0.0  # 0: in the middle of the room; 1: anywhere 0.5 m from the walls
    misplaced: Span = 0.0  # each microphone is up to this far from where the layout says

    zones: Any = 2  # as in a layout, or the number of zones to draw at random
    zone_width: Span = span(30.0, 180.0)
    margin: float = 15.0  # degrees between a talker and any zone's border
    distance: Span = span(1.2, 1.8)
    talker_height: Span = span(1.1, 1.7)
    talkers: Span = 1  # in each zone
    level_db: Span = span(-2.5, 2.5)  # at the reference microphone
    outside_talkers: Span = 0
    outside_db: Span = span(0.0, 10.0)
    single_talk: float = 0.0  # the share of scenes in which only one of the talkers speaks
    diffuse_noise: bool = False  # in place of independent sensor noise
    seconds: float = 4.0
    test_scenes: int = 200
    valid_scenes: int = 16
    lone_azimuths: list[float] = field(default_factory=list)  # one talker, from each in turn

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.layout != "", "This config needs data.layout=FILE, your array and zones.")
        self.check("nodes", within=(2, MAX_FENCE_MICS), whole=True)
        self.check("talkers", "outside_talkers", within=(0, 16), whole=True)
        self.check("radius", within=(0.005, 0.4))
        self.check("misplaced", within=(0, 0.02))
        self.check("off_centre", "single_talk", within=(0, 1))
        self.check("margin", within=(0, 90))
        self.check("distance", within=(0.45, 50))
        self.check("level_db", "outside_db", within=(-60, 60))
        self.check("room_side", within=(2.0, 100))
        self.check("array_height", "talker_height", within=(0.1, ends(self.room_height)[0] - 0.1))
        self.check("zone_width", within=(5, 360))
        for shape in self.shapes:
            if shape not in ARRAYS:
                raise unknown("data.array", shape, ARRAYS)
        speaks = ends(self.talkers)[1] + ends(self.outside_talkers)[1]
        require(speaks, "data.talkers and data.outside_talkers cannot both be 0.")
        if self.given:
            check_fence_array(self.given.mics, self.given.zones)
            most = len(self.given.mics)
            require(ends(self.nodes or 2)[1] <= most, f"{self.layout} has only {most} microphones.")
        if self.fixed_zones is None:
            self.check("zones", within=(1, MAX_ZONES), whole=True)
            fit = self.zones * ends(self.zone_width)[0] <= 360
            require(fit, f"{self.zones} zones of data.zone_width do not fit in 360°.")
        else:
            require(self.fixed_zones, "data.zones needs at least one zone.")

    @property
    def shapes(self) -> list[str]:
        return self.array if isinstance(self.array, list) and self.array else [self.array]

    @cached_property
    def given(self) -> Layout | None:
        return Layout.from_file(self.layout) if self.layout else None

    @cached_property
    def fixed_zones(self) -> tuple[Zone, ...] | None:
        if self.given:
            return self.given.zones
        return None if isinstance(self.zones, int) else parse_zones(self.zones)

    @property
    def mic_counts(self) -> Span:
        return self.nodes or (len(self.given.mics) if self.given else 9)

    def draw_array(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """[mic, 3] about the array's centre."""
        if self.given:
            return self.given.mics[:count] - self.given.mics[:count].mean(0)
        shape, radius = rng.choice(self.shapes), draw(rng, self.radius)
        height = np.zeros(count)
        if shape == "line" or count == 2:
            points = 1j * np.linspace(-1, 1, count)
        elif shape == "irregular":
            points = np.sqrt(rng.uniform(0.1, 1, count)) * np.exp(2j * np.pi * rng.random(count))
            height = rng.uniform(-0.3, 0.3, count) * radius * (rng.random() < 0.3)
        else:
            ring = count - (shape == "centred-ring" and count > 3)
            points = np.append(np.zeros(count - ring), np.exp(2j * np.pi * np.arange(ring) / ring))
        points = radius * points * np.exp(2j * np.pi * rng.random() * self.turned)
        mics = np.stack([points.real, points.imag, height], axis=1)
        return mics - mics.mean(0)

    def fixed_layout(self) -> dict[str, Any] | None:
        """The array and zones, if every scene has the same."""
        low, high = ends(self.mic_counts)
        drawn = self.turned or len(self.shapes) > 1 or "irregular" in self.shapes
        drawn = not self.given and (drawn or len(set(ends(self.radius))) > 1)
        if drawn or low != high or self.variants or not self.fixed_zones:
            return None
        mics = self.draw_array(np.random.default_rng(0), int(low))
        return Layout(mics, zones=self.fixed_zones).to_dict()

    def idle_keys(self) -> dict[str, str]:
        idle = super().idle_keys()
        if self.given:
            idle |= dict.fromkeys(("array", "radius", "turned", "zones"), "data.layout decides it")
        if self.fixed_zones:
            idle["zone_width"] = "set data.zones to a number, for random zones"
        if not ends(self.outside_talkers)[1]:
            idle["outside_db"] = "data.outside_talkers is 0"
        return idle

    def network_sizes(self) -> dict[str, int | None]:
        layout = self.fixed_layout()
        return {key: len(layout[key]) if layout else None for key in ("mics", "zones")}

"""The settings of localization scenes."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ..acoustics.layout import MAX_MICS, MAX_ROOM_SIDE, MIN_NODES
from ..simulators.clocks import MAX_DRIFT_PPM
from ..support.errors import require
from .movement import Movement
from .settings import DEFAULT_SAMPLER, DataConfig, Group, Idle, Rooms, Sources
from .spans import Span, ends, span

WIDEST_MARGIN = 0.45  # of a room's shorter side
READ_WITH_MANIFEST = (
    "manifest", "scenes", "nodes", "train_nodes", "cells",
    "train_scenes", "batch_size", "eval_batch_size", "workers",
)  # fmt: skip


@dataclass
class LocalizeData(DataConfig):
    """What every sampler of this task has."""

    manifest: str | None = None  # a CSV of real recordings, in place of simulated scenes
    nodes: Span = 30
    train_nodes: Span = None  # unset: as `nodes`
    cells: int = 15  # along each side of the room
    snr_against: str = "received"  # or "source": the dry speech, before the 1/(4πd) loss

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.manifest != "", "This config needs data.manifest=FILE, a CSV of recordings.")
        require(
            not self.manifest or self.scenes == DEFAULT_SAMPLER,
            "Give data.manifest or data.scenes, not both.",
        )
        require(
            not (self.manifest and self.responses),
            "Give data.manifest or data.responses, not both.",
        )
        self.check("nodes", "train_nodes", within=self.node_limits, whole=True)
        self.check("cells", within=(1, 64))
        against = self.snr_against in ("received", "source")
        require(against, "data.snr_against must be received or source.")

    @property
    def node_limits(self) -> tuple[int, int]:
        return MIN_NODES, MAX_MICS

    @property
    def speech_name(self) -> str:
        return "recorded" if self.manifest else super().speech_name

    def keys_without_effect(self) -> dict[str, Idle]:
        if not self.manifest:
            return super().keys_without_effect()
        unread = [f"data.{key}" for key in self.key_names() if key not in READ_WITH_MANIFEST]
        why = Idle(
            "the rows of data.manifest take the place of simulated scenes", ("data.manifest",)
        )
        return dict.fromkeys([*unread, "simulator"], why)

    def network_sizes(self) -> dict[str, int | None]:
        return {"cells": self.cells}


@dataclass
class ListedRooms(Rooms):
    # Rooms as [x, y, z], taken in turn, with the talker in each cell in turn. Empty: random rooms.
    train_rooms: list[Any] = field(default_factory=list)  # for validation too
    test_rooms: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        for room in self.listed_rooms:
            numbers = isinstance(room, list) and all(type(side) in (int, float) for side in room)
            require(numbers and len(room) == 3, f"A room must be [x, y, z] in metres, not {room}.")
        super().__post_init__()

    @property
    def listed_rooms(self) -> list[Any]:
        return [*self.train_rooms, *self.test_rooms]

    def extreme_rooms(self) -> list[np.ndarray]:
        listed = [np.array(room, float) for room in self.listed_rooms]
        return listed + ([] if self.train_rooms and self.test_rooms else super().extreme_rooms())

    def idle_keys(self) -> dict[str, Idle]:
        unused = ("room_side", "room_height") if self.train_rooms and self.test_rooms else ()
        switches = ("data.train_rooms", "data.test_rooms")
        why = Idle("set data.train_rooms=[] and data.test_rooms=[]", switches)
        return super().idle_keys() | dict.fromkeys(unused, why)


@dataclass
class Anywhere(Group):
    """The placement of nodes that are not in cells."""

    position_error: Span = 0.0  # models are told the nodes' positions to within this
    wall_margin: float = 0.3
    # Shares of the scenes:
    clustered: float = 0.0  # the nodes cover only part of the room, often at one height
    mounted: float = 0.0  # the nodes are in small groups on the walls, the ceiling and tables

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("position_error", within=(0, 2))
        self.check("clustered", "mounted", within=(0, 1))


@dataclass
class Heights(Anywhere):
    node_height: Span = span(1.0, 2.0)
    talker_height: Span = span(1.0, 2.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("node_height", "talker_height", within=(0, MAX_ROOM_SIDE))

    def check_fit(self, sizes: np.ndarray) -> None:
        """sizes [room, 3]"""
        self.check("wall_margin", within=(0, WIDEST_MARGIN * sizes[:, :2].min()))
        highest = max(ends(self.node_height)[1], ends(self.talker_height)[1])
        require(highest <= sizes[:, 2].max(), f"A height of {highest:g} m is above the ceiling.")


@dataclass
class Placement(Heights):
    in_cells: bool = False  # nodes lie in distinct cells, and models are told only the cell

    def idle_keys(self) -> dict[str, Idle]:
        unused = Anywhere.key_names() if self.in_cells else []
        why = Idle("set data.in_cells=false", ("data.in_cells",))
        return super().idle_keys() | dict.fromkeys(unused, why)


@dataclass
class Talker(Movement, Sources):
    # The direct sound is a third of this quieter to the talker's side, and this much louder ahead
    # and quieter behind than that.
    facing_db: Span = 0.0
    shaded: Span = 0.0  # the share of the nodes whose direct sound is a further 3 to 15 dB down
    blocked: Span = 0.0  # and of those that hear none
    # Shares of the scenes:
    other_sounds: float = 0.0  # the source is not speech
    claps: float = 0.0  # the source is one short burst
    brief: float = 0.0  # the source sounds for only part of the clip

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("facing_db", within=(0, 30))
        self.check("shaded", "blocked", "other_sounds", "claps", "brief", within=(0, 1))


@dataclass
class Faults(Group):
    clock_ms: Span = 0.0  # each node's clock is off by up to this
    drift_ppm: Span = 0.0  # and runs fast or slow by up to this
    speed_error: float = 0.0  # the layout's speed of sound is off by up to this fraction
    # Shares of the scenes:
    faulty: float = 0.0  # some channels are inverted, dead, or only hiss
    misplaced: float = 0.0  # one node is 0.3 to 2 m from where the layout says, or two are swapped
    unmeasured: float = 0.0  # the layout gives no room, or no talker height
    mismatched: float = 0.0  # channels are shuffled, or clocks are off, and the layout is silent

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("clock_ms", within=(0, 1000))
        self.check("drift_ppm", within=(0, MAX_DRIFT_PPM))
        self.check("speed_error", within=(0, 0.1))
        self.check("faulty", "misplaced", "unmeasured", "mismatched", within=(0, 1))

    @property
    def synchronized(self) -> bool:
        return ends(self.clock_ms)[1] == ends(self.drift_ppm)[1] == 0


@dataclass
class NodeArrays(Group):
    node_mics: int = 1  # each node is a level ring of so many microphones, on one clock
    node_diameter: Span = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("node_mics", within=(1, 16), whole=True)
        self.check("node_diameter", within=(0.02, 0.5))

    def idle_keys(self) -> dict[str, Idle]:
        why = Idle("data.node_mics is 1", ("data.node_mics",))
        return super().idle_keys() | ({"node_diameter": why} if self.node_mics == 1 else {})


@dataclass
class ScatteredNodesData(NodeArrays, Faults, Talker, Placement, ListedRooms, LocalizeData):
    """The default sampler's."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_fit(np.array(self.extreme_rooms()))
        most = max(ends(self.nodes)[1], ends(self.train_nodes or 0)[1])
        require(
            not self.in_cells or most <= self.cells**2,
            f"{most} nodes do not fit in distinct cells of a {self.cells} × {self.cells} grid.",
        )

    def simulated_keys(self) -> list[str]:
        placed = [*Placement.key_names(), *NodeArrays.key_names(), "train_rooms", "test_rooms"]
        sound_paths = ["facing_db", "shaded", "blocked"]
        return [*super().simulated_keys(), *placed, *sound_paths, "unmeasured", "speed_error"]

    def in_effect(self) -> Self:
        """In a measured room each microphone is a node, so arrays become so many on one clock."""
        if not self.responses or self.node_mics == 1:
            return super().in_effect()
        nodes, train_nodes = (
            count and [int(end) * self.node_mics for end in ends(count)]
            for count in (self.nodes, self.train_nodes)
        )
        single: dict[str, Any] = {"node_mics": 1, "clock_ms": 0.0, "drift_ppm": 0.0}
        return replace(self, nodes=nodes, train_nodes=train_nodes, **single).in_effect()

    @property
    def node_limits(self) -> tuple[int, int]:
        """Two arrays' bearings cross."""
        return (2, MAX_MICS // self.node_mics) if self.node_mics > 1 else super().node_limits

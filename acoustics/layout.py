"""What a user knows about their room and microphones."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..support.errors import InputError, require, unknown
from ..support.files import beside, read_yaml
from ..support.tables import Row, number, read_positions
from .areas import Area
from .audio import MAX_MICS, as_channels
from .recorders import parse_recorders
from .zones import Zone, check_zone_names, check_zones

SPEED_OF_SOUND = 343.0
MIN_NODES = 3  # to locate a talker
MAX_ROOM_SIDE = 100.0
TAPE_MEASURE_ERROR = 0.02
# A microphone without a height is taken to be between a table and a raised hand.
UNKNOWN_HEIGHT, UNKNOWN_HEIGHT_ERROR = 1.25, 0.75
KEYS = (
    "room",
    "mics",
    "channels",
    "position_error",
    "source_height",
    "recorders",
    "synchronized",
    "speed_of_sound",
    "zones",
)
NAME_WORDS = ("name", "label", "mic", "node", "id")


@dataclass(frozen=True, eq=False)
class Layout:
    """Metres and degrees. Build one with `from_file` or `from_dict`, which check it."""

    mics: np.ndarray  # [mic, 3]
    room: np.ndarray | None = None  # [3]
    position_error: np.ndarray = field(default_factory=lambda: np.full(3, TAPE_MEASURE_ERROR))
    source_height: tuple[float, float] | None = None
    synchronized: bool = True
    speed_of_sound: float = SPEED_OF_SOUND
    zones: tuple[Zone, ...] = ()
    names: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()  # where it was read from
    box: tuple[np.ndarray, np.ndarray] | None = None  # a subset's search box: the whole layout's
    channels: tuple[int, ...] = ()  # each microphone's channel of a recording, from 1
    labels: tuple[str, ...] = ()  # what a subset's microphones are called in the whole layout
    # The name of each microphone's recorder. Those of one recorder always share a clock.
    recorders: tuple[str, ...] = ()
    areas: tuple[Area, ...] = ()  # the zones that are given by floor area; `zones` are by azimuth

    @classmethod
    def from_file(cls, path: str | Path) -> "Layout":
        """Reads a YAML layout, or a CSV of microphone positions alone."""
        path = Path(path)
        content = {"mics": path.name} if path.suffix.lower() == ".csv" else read_yaml(path)
        return cls.from_dict(content, path)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any], file: Path = Path("layout")) -> "Layout":
        given = {key.strip().lower(): value for key, value in content.items() if value is not None}
        for key in given.keys() - set(KEYS):
            raise unknown("layout key", key, KEYS)
        require("mics" in given, "The layout needs 'mics', the microphones' positions.")
        files = [file]
        if isinstance(given["mics"], str | Path):
            files.append(beside(file, given["mics"]))
            given["mics"] = files[-1]
        names, points = _microphones(given["mics"])

        error = np.full(3, TAPE_MEASURE_ERROR)
        if points.shape[1] == 2:
            points = np.column_stack([points, np.full(len(points), UNKNOWN_HEIGHT)])
            error[2] = UNKNOWN_HEIGHT_ERROR
        if "position_error" in given:
            stated = _numbers(given["position_error"], "position_error", (1, 2, 3))
            require((stated >= 0).all(), "position_error cannot be negative.")
            if len(stated) == 1:
                stated = np.repeat(stated, 2 if error[2] == UNKNOWN_HEIGHT_ERROR else 3)
            error[: len(stated)] = stated

        room = None
        if "room" in given:
            room = _numbers(given["room"], "room", (2, 3))
            room = np.append(room, max(3.0, points[:, 2].max()))[:3]
        heights = None
        if "source_height" in given:
            span = _numbers(given["source_height"], "source_height", (1, 2))
            heights = (float(span.min()), float(span.max()))
        recorders = parse_recorders(given.get("recorders"), names, len(points))
        synchronized = given.get("synchronized", len(set(recorders)) <= 1)
        require(isinstance(synchronized, bool), "synchronized must be true or false.")
        speed = number(given.get("speed_of_sound", SPEED_OF_SOUND), "speed_of_sound")
        zones, areas = _zones_and_areas(given.get("zones", {}))
        layout = cls(points, room, error, heights, synchronized, speed, zones, names, tuple(files))
        layout = replace(layout, recorders=recorders, areas=areas)
        if "channels" in given:
            layout = replace(layout, channels=_channels(given["channels"], len(points)))
        layout._check()
        return layout

    def to_dict(self) -> dict[str, Any]:
        points = self.mics.round(6).tolist()
        content = {
            "room": None if self.room is None else self.room.round(6).tolist(),
            "mics": dict(zip(self.names, points, strict=True)) if self.names else points,
            "channels": list(self.channels) or None,
            "position_error": self.position_error.round(6).tolist(),
            "source_height": self.source_height and [float(z) for z in self.source_height],
            "recorders": {
                name: [self.names[mic] if self.names else mic + 1 for mic in mics]
                for name, mics in self.recorder_mics().items()
            }
            or None,
            "synchronized": self.synchronized,
            "speed_of_sound": float(self.speed_of_sound),
            "zones": {z.name: {"azimuth": [float(z.start), float(z.end)]} for z in self.zones}
            | {area.name: {"area": list(map(list, area.corners))} for area in self.areas}
            or None,
        }
        return {key: value for key, value in content.items() if value is not None}

    def subset(self, mics: Sequence[int] | np.ndarray | slice) -> "Layout":
        """Some of the microphones, on the same floor plan and under the same labels."""
        kept = np.arange(len(self.mics))[mics if isinstance(mics, slice) else np.asarray(mics)]
        return replace(
            self,
            mics=self.mics[kept],
            names=self.names and tuple(self.names[mic] for mic in kept),
            channels=self.channels and tuple(self.channels[mic] for mic in kept),
            labels=tuple(self.label(mic) for mic in kept),
            recorders=self.recorders and tuple(self.recorders[mic] for mic in kept),
            box=self.search_box(),
        )

    def recorder_mics(self) -> dict[str, list[int]]:
        """Each recorder's microphones, counted from 0. Empty if the layout names no recorders."""
        return {
            name: [mic for mic, own in enumerate(self.recorders) if own == name]
            for name in dict.fromkeys(self.recorders)
        }

    def label(self, mic: int) -> str:
        """What messages and plots call a microphone."""
        labels = self.names or self.labels
        return labels[mic] if labels else str(mic + 1)

    def mic_signals(self, audio: Any) -> np.ndarray:
        """A caller's [channel, sample], checked -> float32 [mic, sample], by `channels`."""
        return as_channels(audio, len(self.mics), self.channels)

    def search_box(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest corner of the space where a talker may be."""
        if self.box:
            return self.box
        first, last = self.mics.min(0), self.mics.max(0)
        if self.room is None:
            margin = max(1.5, 0.25 * (last - first)[:2].max())
            low, high = first - margin, last + margin
        else:
            low, high = np.zeros(3), self.room.astype(float)
        usual = min(0.5, first[2]), max(2.0, last[2])
        low[2], top = self.source_height or usual
        high[2] = top if self.room is None else min(top, self.room[2])
        return low, high

    def _check(self) -> None:
        require(
            300 <= self.speed_of_sound <= 400,
            f"speed_of_sound is {self.speed_of_sound:g}; give 300 to 400 m/s.",
        )
        extent = np.ptp(self.mics, axis=0) if self.room is None else self.room
        require(
            max(extent.max(), self.position_error.max()) <= MAX_ROOM_SIDE,
            f"The layout spans {max(extent.max(), self.position_error.max()):g} m and the limit is "
            f"{MAX_ROOM_SIDE:g} m; convert centimetres or millimetres to metres.",
        )
        require(np.ptp(self.mics, axis=0).any(), "All the microphones are at the same position.")
        ceiling = MAX_ROOM_SIDE / 5 if self.room is None else self.room[2]
        if self.source_height:
            require(self.source_height[0] <= ceiling, "source_height is above the ceiling.")
        if self.room is None:
            return
        for area in self.areas:
            corners = np.array(area.corners)
            require(
                (corners.min(0) < self.room[:2]).all() and (corners.max(0) > 0).all(),
                f"The area '{area.name}' is outside the room; its corners are in metres.",
            )
        require((self.room > 0).all(), "The room's sides must be positive.")
        outside = ((self.mics < 0) | (self.mics > self.room)).any(1)
        if outside.any():
            mic = int(outside.argmax())
            fits = (self.mics >= 0).all() and (self.mics[:, :2] / 100 <= self.room[:2]).all()
            far = (self.mics > 5 * self.room).any()
            hint = "; if these are centimetres, convert them to metres" if fits and far else ""
            raise InputError(
                f"Microphone {self.label(mic)} at {self.mics[mic].tolist()} is outside the room "
                f"{self.room.tolist()}{hint}."
            )


def _numbers(value: Any, what: str, lengths: tuple[int, ...]) -> np.ndarray:
    if isinstance(value, Mapping):
        axes = {str(key).lower(): item for key, item in value.items()}
        require(set(axes) in ({"x", "y"}, {"x", "y", "z"}), f"{what} needs x, y and optionally z.")
        value = [axes[axis] for axis in sorted(axes)]
    elif isinstance(value, str) and 1 not in lengths:
        value = value.strip("()").replace(", ", " ").split()
    values = list(value) if isinstance(value, list | tuple | np.ndarray) else [value]
    expected = " or ".join(map(str, lengths))
    require(len(values) in lengths, f"{what} needs {expected} numbers, not {len(values)}.")
    return np.array([number(item, what) for item in values])


def _channels(value: Any, mics: int) -> tuple[int, ...]:
    if isinstance(value, str):
        value = value.strip("()").replace(",", " ").split()
    require(
        isinstance(value, list | tuple | range | np.ndarray),
        f"'channels' must be a list, as in {list(range(1, mics + 1))}, not '{value}'.",
    )
    for item in value:
        require(
            re.fullmatch(r"0*[1-9]\d{0,3}(\.0+)?", str(item)),
            f"'channels' are whole numbers counted from 1, so '{item}' is not one.",
        )
    channels = [int(float(item)) for item in value]
    require(
        len(channels) == mics,
        f"'channels' lists {len(channels)} but the layout has {mics} microphones; "
        "give one for each, in the order of 'mics'.",
    )
    ((commonest, times),) = Counter(channels).most_common(1)
    require(times == 1, f"'channels' gives channel {commonest} to more than one microphone.")
    return tuple(channels)


def _name_column(rows: list[Row]) -> list[str]:
    """The column whose heading suggests names, or else the first that tells every row apart."""
    columns = {heading: [row.fields[heading] for row in rows] for heading in rows[0].fields}
    telling = [key for key, cells in columns.items() if all(cells) and len(set(cells)) == len(rows)]
    likely = [key for word in NAME_WORDS for key in telling if word in key]
    return next((columns[key] for key in (*likely, *telling)), [])


def _microphones(mics: Any) -> tuple[tuple[str, ...], np.ndarray]:
    names: list[str] = []
    if isinstance(mics, Path):
        rows = read_positions(mics)
        names = _name_column(rows)
        mics = [row.position for row in rows]
    elif isinstance(mics, Mapping):
        names, mics = list(map(str, mics)), list(mics.values())
    require(isinstance(mics, list | tuple | np.ndarray), "mics must be a list of positions.")
    if len(mics) and all(isinstance(mic, Mapping) and len(mic) == 1 for mic in mics):
        names = [str(name) for mic in mics for name in mic]
        mics = [point for mic in mics for point in mic.values()]
    require(
        2 <= len(mics) <= MAX_MICS,
        f"The layout has {len(mics)} microphones; it needs 2 to {MAX_MICS}.",
    )
    names = names if all(names) else []
    require(len(set(names)) == len(names), "Two microphones have the same name.")
    points = [
        _numbers(mic, f"Microphone {names[place] if names else place + 1}", (2, 3))
        for place, mic in enumerate(mics)
    ]
    require(len(set(map(len, points))) == 1, "Give a height for every microphone or for none.")
    return tuple(names), np.array(points)


def _zones_and_areas(content: Any) -> tuple[tuple[Zone, ...], tuple[Area, ...]]:
    if not isinstance(content, Mapping):
        return parse_zones(content), ()
    by_azimuth, areas = {}, []
    for name, zone in content.items():
        if not isinstance(zone, Mapping) or [str(key).lower() for key in zone] != ["area"]:
            by_azimuth[name] = zone
            continue
        (corners,) = zone.values()
        is_list = isinstance(corners, list | tuple | np.ndarray)
        require(is_list, f"The area '{name}' needs its corners, as in [[0, 0], [2, 0], [2, 1.5]].")
        points = [
            _numbers(corner, f"A corner of the area '{name}'", (2,)).tolist() for corner in corners
        ]
        areas.append(Area(str(name), tuple(map(tuple, points))))
    zones = parse_zones(by_azimuth)
    check_zone_names(list(map(str, content)))
    return zones, tuple(areas)


def parse_zones(content: Any) -> tuple[Zone, ...]:
    example = "as in 'presenter: {azimuth: [0, 60]}'"
    require(isinstance(content, Mapping), f"Each zone needs a name and two angles, {example}.")
    zones = []
    for name, zone in content.items():
        if isinstance(zone, Mapping):
            keys = [str(key).lower() for key in zone]
            require(
                keys == ["azimuth"],
                f"Zone '{name}' takes only an azimuth, {example}, or in a layout an area.",
            )
            (zone,) = zone.values()
        zones.append(Zone(str(name), *_numbers(zone, f"Zone '{name}'", (2,)).tolist()))
    check_zones(zones)
    return tuple(zones)

"""meeting.html: a floor plan, talk time and a timeline that plays the files beside it."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment

from ..acoustics import Layout
from ..processing.bearing import is_compact
from .meeting import Meeting, Participant

TEMPLATE = Path(__file__).parent / "meeting.html"
ROOM_FILE = "room.flac"
# Okabe and Ito's, which colour-blind readers tell apart, and then Tol's.
COLOURS = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9",
    "#332288", "#882255", "#999933", "#117733", "#AA4499", "#44AA99",
)  # fmt: skip
PLAN_SIZE, PLAN_MARGIN = 360, 22  # pixels
ROOMLESS_MARGIN, BEARING_METRES = 0.5, 1.5


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def describe_place(talker: Participant) -> str:
    if talker.position:
        x, y = talker.position
        place = f"({x:.2f}, {y:.2f}) m, within {talker.radius:.2f} m"
    elif talker.azimuth is not None:
        sides = [side for side in (talker.azimuth, talker.mirror_azimuth) if side is not None]
        directions = " or ".join(f"{round(side) % 360}°" for side in sides)
        place = f"{directions}, within {talker.azimuth_error:.0f}°"
    else:
        return "moves about" * talker.moves
    return "moves round " * talker.moves + place


def render_page(meeting: Meeting, layout: Layout | None, title: str, mark: str) -> str:
    spoken = sum(talker.seconds for talker in meeting.talkers)
    people = [
        {
            "name": talker.name,
            "colour": colour,
            "file": f"{talker.name}.wav",
            "turns": talker.turns,
            "time": clock(talker.seconds),
            "share": round(100 * talker.seconds / spoken),
            "place": describe_place(talker),
        }
        for talker, colour in zip(meeting.talkers, COLOURS, strict=False)
    ]
    template = Environment(autoescape=True).from_string(TEMPLATE.read_text(encoding="utf-8"))
    return template.render(
        title=title,
        mark=mark,
        meeting=meeting,
        length=clock(meeting.seconds),
        people=people,
        room_file=ROOM_FILE,
        plan=layout and _plan(meeting.talkers, layout),
    )


def _plan(talkers: list[Participant], layout: Layout) -> dict[str, Any]:
    """In pixels, with y down."""
    mics = layout.mics[:, :2]
    centre = mics.mean(0)

    def towards(azimuth: float) -> np.ndarray:
        turn = math.radians(azimuth)
        return centre + BEARING_METRES * np.array([math.cos(turn), math.sin(turn)])

    places = {
        number: np.array(one.position) if one.position else towards(one.azimuth)
        for number, one in enumerate(talkers)
        if one.azimuth is not None
    }
    paths = [np.array(one.path).reshape(-1, 3)[:, 1:] for one in talkers]
    shown = np.vstack([mics, *places.values(), *paths, *(area.corners for area in layout.areas)])
    walls = (
        None
        if layout.room is None
        else np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * layout.room[:2]
    )
    bounds = [shown - ROOMLESS_MARGIN, shown + ROOMLESS_MARGIN] if walls is None else [shown, walls]
    low, high = np.vstack(bounds).min(0), np.vstack(bounds).max(0)
    scale = (PLAN_SIZE - 2 * PLAN_MARGIN) / (high - low).max()

    def pixels(points: Any) -> Any:
        return (
            (PLAN_MARGIN + scale * (np.subtract(points, [low[0], high[1]]) * [1, -1]))
            .round(1)
            .tolist()
        )

    width, height = (scale * (high - low) + 2 * PLAN_MARGIN).round().tolist()
    labels = [""] * len(mics) if is_compact(layout) else map(layout.label, range(len(mics)))
    return {
        "width": width,
        "height": height,
        "metre": round(scale, 1),
        "walls": None if walls is None else pixels(walls),
        "centre": pixels(centre),
        "mics": list(zip(labels, pixels(mics), strict=True)),
        "areas": [
            (area.name, pixels(area.corners), pixels(np.mean(area.corners, 0)))
            for area in layout.areas
        ],
        "talkers": [
            {
                "number": number,
                "at": pixels(place),
                "is_bearing": talkers[number].position is None,
                "radius": 0
                if talkers[number].moves
                else round(scale * (talkers[number].radius or 0), 1),
                "path": pixels(paths[number]),
            }
            for number, place in places.items()
        ],
    }

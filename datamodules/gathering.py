"""Several people in a room with scattered nodes: what crowds and meetings have in common."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..acoustics import Layout
from ..simulators import Level, Shoebox, Source
from ..simulators.rooms import clear_of
from ..support.errors import InputError
from . import placement
from .localize_settings import Heights
from .movement import Movement
from .sampler import Sampler
from .settings import Radiation, Rooms
from .spans import Span, draw, draw_count, span

MOST_TALKERS = 12
SEATING_TRIES = 50  # each offers MAX_MICS places


@dataclass
class GatheringData(Movement, Radiation, Heights, Rooms):
    room_side: Span = span(4.5, 8.0)
    t60: Span = span(0.3, 0.7)
    node_height: Span = span(0.7, 1.6)
    talker_height: Span = span(1.1, 1.8)
    talkers: Span = span(2, 5)
    spacing: float = 1.0  # metres between any two talkers' places, on the floor plan
    level_db: Span = span(-3.0, 3.0)  # of each talker's dry speech

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("talkers", within=(1, MOST_TALKERS), whole=True)
        self.check("spacing", within=(0, 10))
        self.check("level_db", within=(-60, 60))
        self.check_fit(np.array(self.extreme_rooms()))

    def simulated_keys(self) -> list[str]:
        return [*super().simulated_keys(), *Heights.key_names(), "spacing"]


class Gathering(NamedTuple):
    room: Shoebox
    mics: np.ndarray  # [node, 3]: where they really are
    talkers: list[Source]  # who all talk throughout
    layout: Layout  # with one clock


def draw_gathering(sampler: Sampler) -> Gathering:
    """With fewer nodes, it is the same gathering with its last nodes left out."""
    settings: GatheringData = sampler.settings
    seating, placing, walls, voices, moving = sampler.rng.spawn(5)
    room, measured = sampler.room(walls), sampler.measured
    if measured:
        places = seating.permutation(measured.places)[: draw_count(seating, settings.talkers)]
        mics = placing.permutation(measured.layout.mics)[: sampler.mic_count]
        layout = measured.told(mics)
    else:
        places = _places(seating, settings, room.size)
        survey = placement.nodes_anywhere(placing, room.size, settings).first(sampler.mic_count)
        mics = clear_of(survey.true, places, room.size)
        heights = placement.heights_in(room.size, settings.talker_height)
        layout = Layout(survey.told, room.size, survey.error, heights)
    facings, directivities = settings.draw_radiation(seating, len(places))
    talkers = [
        Source(
            speech,
            settings.draw_path(moving, place, facing, room.size, sampler.sounding_seconds),
            level=Level(draw(seating, settings.level_db)),
            directivity=directivity,
        )
        for speech, place, facing, directivity in zip(
            sampler.speech(voices, len(places)), places, facings, directivities, strict=True
        )
    ]
    return Gathering(room, mics, talkers, layout)


def _places(rng: np.random.Generator, settings: GatheringData, size: np.ndarray) -> np.ndarray:
    """[talker, 3]"""
    count = draw_count(rng, settings.talkers)
    for _ in range(SEATING_TRIES):
        taken: list[np.ndarray] = []
        for place in placement.anywhere(rng, size, settings.talker_height, settings.wall_margin):
            if all(np.linalg.norm((place - other)[:2]) >= settings.spacing for other in taken):
                taken.append(place)
            if len(taken) == count:
                return np.array(taken)
    raise InputError(
        f"{count} talkers do not fit {settings.spacing:g} m apart in a room of "
        f"{size[0]:.1f} × {size[1]:.1f} m; lower data.talkers or data.spacing."
    )

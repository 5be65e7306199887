"""The default samplers, in a room that was measured: everyone stands where a response was taken."""

from dataclasses import replace

import numpy as np

from ..acoustics import Grid, Layout
from .fence_samplers import CompactArray, Cue, Stage, zone_numbers
from .localize_samplers import ScatteredNodes
from .measured_room import MeasuredRoom
from .placement import Survey
from .sampler import Sampler


class MeasuredNodes(ScatteredNodes):
    """The talker takes the places in turn, and the nodes are some of the measured ones."""

    measured: MeasuredRoom

    def _room_size(self) -> np.ndarray:
        return self.measured.room.size

    def _talker_position(self, grid: Grid) -> np.ndarray:
        return self.measured.places[self.index % len(self.measured.places)]

    def _nodes(self, rng: np.random.Generator, grid: Grid) -> Survey:
        layout = self.measured.layout
        mics = rng.permutation(layout.mics)
        return Survey(mics, mics, layout.position_error)

    def _noise_positions(self, rng: np.random.Generator, size: np.ndarray) -> list[np.ndarray]:
        places = self.measured.places
        others = places[(places != places[self.index % len(places)]).any(1)]
        return list(rng.permutation(others)[: len(super()._noise_positions(rng, size))])

    def _layout(self, survey: Survey, size: np.ndarray, talker: np.ndarray) -> Layout:
        return replace(self.measured.told(survey.told), synchronized=self.settings.synchronized)


class MeasuredArray(CompactArray):
    """Each source takes a free place in its zone, and is left out if there is none."""

    measured: MeasuredRoom

    def _stage(
        self,
        hardware: np.random.Generator,
        placing: np.random.Generator,
        layout: Layout,
        cues: list[Cue],
    ) -> Stage:
        mics, places = self.measured.layout.mics[: self.mic_count], self.measured.places
        zones = zone_numbers(layout, np.angle((places - mics.mean(0)) @ [1, 1j, 0], deg=True))
        free, cast = placing.permutation(len(places)).tolist(), {}
        for cue in cues:
            own = [one for one in free if zones[one] == zone_numbers(layout, cue.azimuth)]
            if own:
                cast[own[0]] = cue
                free.remove(own[0])
        cast = cast or {free[0]: cues[0]}
        return Stage(
            self.measured.room.size, mics.mean(0), mics, list(cast.values()), places[list(cast)]
        )


IN_MEASURED_ROOM: dict[type[Sampler], type[Sampler]] = {
    ScatteredNodes: MeasuredNodes,
    CompactArray: MeasuredArray,
}

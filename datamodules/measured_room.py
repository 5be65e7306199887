"""A folder of measured responses: layout.yaml, sources.csv, and a recording for each source."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from ..acoustics import SAMPLE_RATE, Layout
from ..acoustics.recording import Recording
from ..processing.search import beyond, widened
from ..simulators import MeasuredResponses, Shoebox
from ..simulators.measures import measure_noisy_t60
from ..simulators.rooms import MAX_T60, check_points, shortest_t60
from ..support.errors import require
from ..support.files import beside
from ..support.tables import Row, read_positions
from .columns import recording_name, split_of
from .corpus import SPLITS
from .fingerprints import digest

LAYOUT_FILE, SOURCES_FILE = "layout.yaml", "sources.csv"
MOST_SAMPLES = 2**29  # of all the responses, which are held in memory
ONSET_SHARE = 0.2  # of a response's peak
KEPT_LATENCY = SAMPLE_RATE // 50  # since what seems to come first may be an echo
WALL_MARGIN = 1.0  # metres round everything, where the layout gives no room
# With no split column, places are dealt out in turn, as the microphones see them round a circle.
DEALING = ("train", "test", "valid", "train", "train")


@dataclass(frozen=True, eq=False)
class MeasuredRoom:
    table: Path
    layout: Layout  # if it gives no room, it is moved into `room`
    room: Shoebox
    responses: MeasuredResponses
    splits: tuple[str | None, ...]  # [source]: as the table gives them

    @property
    def places(self) -> np.ndarray:
        """[source, 3]"""
        return self.responses.sources

    @property
    def marks(self) -> list[str]:
        """[source]: fingerprints of where it and the microphones stood, to the millimetre."""
        mics = sorted(np.rint(1000 * self.layout.mics).tolist())
        return [digest([np.rint(1000 * place).tolist(), mics]) for place in self.places]

    @property
    def fingerprint(self) -> str:
        return digest([self.marks, self.splits, self.responses.taps.argmax(-1).tolist()])

    def told(self, mics: np.ndarray) -> Layout:
        """What a model is told of some of the microphones. Its search box holds every place."""
        layout = replace(self.layout, mics=mics, synchronized=True, zones=())
        layout = replace(layout, names=(), channels=(), recorders=(), files=())
        while beyond(layout, self.places).max() > 0:
            layout = widened(layout)
        return layout

    def in_split(self, split: str, training: bool, seen: Collection[str]) -> "MeasuredRoom":
        """With no split column, training holds some places out, and evaluation takes them all.

        A place that a model has `seen` is never tested, since a network can learn its echoes.
        """
        splits = np.array(self.splits if any(self.splits) else self._dealt(training))
        kept = splits == split
        if split == "test":
            kept &= [mark not in seen for mark in self.marks]
        require(
            kept.any() or not (training or split == "test"),
            f"{self.table} has no {split} source"
            f"{' that the model has not learnt from' * (split == 'test' and bool(seen))}; "
            f"training needs one for each of {', '.join(SPLITS)}.",
        )
        responses = replace(
            self.responses, sources=self.places[kept], taps=self.responses.taps[kept]
        )
        return replace(self, responses=responses, splits=(split,) * kept.sum())

    def _dealt(self, training: bool) -> list[str]:
        if not training:
            return ["test"] * len(self.places)
        # Places that were measured twice, facing different ways, stay together.
        distinct, source = np.unique(self.places, axis=0, return_inverse=True)
        turns = np.angle((distinct - self.layout.mics.mean(0)) @ [1, 1j, 0])
        return [DEALING[rank % len(DEALING)] for rank in turns.argsort().argsort()[source]]


@lru_cache(maxsize=4)
def open_measured_room(folder: str) -> MeasuredRoom:
    for name in (LAYOUT_FILE, SOURCES_FILE):
        require(Path(folder, name).is_file(), f"data.responses needs a file {Path(folder, name)}.")
    layout, table = Layout.from_file(Path(folder, LAYOUT_FILE)), Path(folder, SOURCES_FILE)
    rows = read_positions(table)
    require(len(rows[0].position) == 3, f"{table} needs each source's height, in a column 'z'.")
    splits = tuple(split_of(row) for row in rows)
    require(all(splits) or not any(splits), f"Give every row of {table} a split.")
    places, size = np.array([row.position for row in rows]), layout.room
    if size is None:
        points = np.concatenate([places, layout.mics])
        shift = np.maximum(0, [WALL_MARGIN, WALL_MARGIN, 0] - points.min(0))
        heights = layout.source_height and tuple(np.add(layout.source_height, shift[2]))
        layout = replace(layout, mics=layout.mics + shift, source_height=heights)
        places, size = places + shift, points.max(0) + shift + WALL_MARGIN
    check_points(size, places, layout.mics)

    taps = _read(table, rows, layout)
    metres = np.linalg.norm(places[:, None] - layout.mics, axis=-1)
    taps = _without_latency(taps, metres * SAMPLE_RATE / layout.speed_of_sound)
    # On the simulator's scale, where a direct sound's gain is 1/(4πd).
    taps /= np.quantile(np.abs(taps).max(-1) * 4 * np.pi * metres, 0.5, method="higher")
    t60 = np.median(
        [measure_noisy_t60(one, SAMPLE_RATE) for one in map(np.trim_zeros, taps[0]) if len(one)]
    )
    room = Shoebox(size, np.clip(np.nan_to_num(t60), shortest_t60(size), MAX_T60))
    return MeasuredRoom(table, layout, room, MeasuredResponses(places, layout.mics, taps), splits)


def _without_latency(taps: np.ndarray, travel: np.ndarray) -> np.ndarray:
    """A deconvolved sweep may begin with seconds of silence. travel [source, mic], in samples."""
    sizes = np.abs(taps)
    onsets = (sizes > ONSET_SHARE * sizes.max(-1, keepdims=True)).argmax(-1)
    latencies = (np.median(onsets - travel, axis=1) - KEPT_LATENCY).clip(0).astype(int)
    cut = np.zeros_like(taps[..., latencies.min() :])
    for whole, rest, latency in zip(taps, cut, latencies, strict=True):
        rest[:, : whole.shape[1] - latency] = whole[:, latency:]
    return cut


def _read(table: Path, rows: list[Row], layout: Layout) -> np.ndarray:
    """[source, mic, tap]"""
    paths = [beside(table, recording_name(row, table)) for row in rows]
    recordings = [Recording.open(path, layout, quiet=True) for path in paths]
    for path, recording in zip(paths, recordings, strict=True):
        require(
            recording.seconds <= MAX_T60,
            f"{path} lasts {recording.seconds:.0f} s; an impulse response may last {MAX_T60:g} s.",
        )
    longest = round(max(recording.seconds for recording in recordings) * SAMPLE_RATE)
    require(
        len(rows) * len(layout.mics) * longest <= MOST_SAMPLES,
        f"The responses of {table} hold over {MOST_SAMPLES:,} samples; cut their silent ends.",
    )
    taps = np.zeros((len(rows), len(layout.mics), longest), np.float32)
    for path, recording, response in zip(paths, recordings, taps, strict=True):
        for block in recording.blocks(longest):  # the only one
            response[:, : block.shape[1]] = block
        require(response.any(1).mean() > 0.5, f"Most channels of {path} are silent.")
    return taps

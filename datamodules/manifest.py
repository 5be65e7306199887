"""Real recordings with known talker positions, in place of simulated scenes."""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..acoustics import InputError, Layout
from ..acoustics.nodes import Nodes
from ..acoustics.recording import Recording
from ..processing.takes import Take
from ..support.devices import to_device
from ..support.errors import require
from ..support.files import beside
from ..support.tables import Row, read_positions
from .columns import recording_name, split_of
from .corpus import SPLITS
from .fingerprints import digest, files_fingerprint
from .localize_scenes import LocalizeBatch
from .localize_settings import LocalizeData
from .spans import draw_count

HELD_OUT = 0.15


@dataclass(frozen=True, eq=False)
class Entry:
    path: Path
    layout: Layout
    talker: tuple[float, ...]
    split: str | None
    sound: str  # a fingerprint of the recording

    @property
    def place(self) -> str:
        """A fingerprint of where the talker and the microphones stood, to the millimetre."""
        points = [self.talker[:2], *sorted(self.layout.mics[:, :2].tolist())]
        return digest(np.rint(1000 * np.array(points)).astype(int).tolist())

    def is_among(self, seen: Collection[str]) -> bool:
        """Another take at the same place counts, unless the manifest's author has set it apart."""
        return self.sound in seen or (not self.split and self.place in seen)


@dataclass
class RecordedScene:
    index: int
    layout: Layout
    audio: np.ndarray
    talker: np.ndarray  # its height is NaN if the manifest has none

    @property
    def shape(self) -> tuple[Any, ...]:
        return (*self.audio.shape, self.layout.synchronized, self.layout.recorders)


def _entry(manifest: Path, row: Row, layouts: dict[Path, Layout]) -> Entry:
    name = recording_name(row, manifest)
    file = beside(manifest, row.fields.get("layout") or "layout.yaml")
    if file not in layouts:
        layouts[file] = Layout.from_file(file)
    path, layout = beside(manifest, name), layouts[file]
    sound = files_fingerprint(Recording.open(path, layout, quiet=True).files)
    low, high = layout.search_box()
    inside = (low[:2] <= row.position[:2]).all() and (row.position[:2] <= high[:2]).all()
    require(inside, f"The talker of {name} at {row.position} is outside its layout's room.")
    return Entry(path, layout, (*row.position, np.nan)[:3], split_of(row), sound)


def _hold_out(entries: list[Entry], seen: Collection[str]) -> tuple[list[Entry], list[Entry]]:
    """The rows that stay, and those at a share of the talker's positions, new ones first."""
    known = {entry.talker[:2] for entry in entries if entry.is_among(seen)}
    places = sorted(
        {entry.talker[:2] for entry in entries},
        key=lambda place: (place in known, zlib.crc32(repr(place).encode())),
    )
    held = set(places[: max(1, round(HELD_OUT * len(places)))])
    staying = [entry for entry in entries if entry.talker[:2] not in held]
    return staying, [entry for entry in entries if entry.talker[:2] in held]


class Manifest:
    def __init__(self, file: Path) -> None:
        layouts: dict[Path, Layout] = {}
        self.file = file
        self.entries = [_entry(file, row, layouts) for row in read_positions(file)]
        named = [entry.split is not None for entry in self.entries]
        require(all(named) or not any(named), f"Give every row of {file} a split.")

    @property
    def fingerprint(self) -> str:
        return digest([(entry.sound, entry.place, entry.split) for entry in self.entries])

    def splits(self, training: bool, seen: Collection[str] = ()) -> dict[str, list[Entry]]:
        """With no split column, training holds some positions out, and evaluation takes all rows.

        Rows that a model has `seen` are never among the test rows.
        """
        splits = {split: [e for e in self.entries if e.split == split] for split in SPLITS}
        if not any(splits.values()):
            splits["train" if training else "test"] = self.entries
        for split in ("test", "valid"):
            if training and not splits[split]:
                splits["train"], splits[split] = _hold_out(splits["train"], seen)
                require(
                    splits["train"], f"{self.file} has too few talker positions to hold some out."
                )
        require(splits["train"] or not training, f"{self.file} has no train rows.")
        candidates = splits["test"] or splits["valid"]
        if not splits["test"] and any(entry.is_among(seen) for entry in splits["train"]):
            candidates = self.entries  # training held its test rows out of the train split
        require(candidates, f"{self.file} has no valid or test rows to score.")
        splits["test"] = [entry for entry in candidates if not entry.is_among(seen)]
        require(
            splits["test"],
            f"No row of {self.file} is left to score: the model has learnt from each recording, or "
            "from its position. A split column can set new takes apart as test rows.",
        )
        return splits

    def marks(self, seen: Collection[str] = ()) -> set[str]:
        """What a model has seen once it is trained on this. Validation rows choose its settings."""
        splits = self.splits(True, seen)
        rows = [*splits["train"], *splits["valid"]]
        sounds = {row.sound for row in rows} - {row.sound for row in splits["test"]}
        return {*seen, *sounds, *(row.place for row in rows)}


@lru_cache(maxsize=128)
def _clips(entry: Entry, most: int) -> list[tuple[np.ndarray, Layout]]:
    try:
        take = Take.of(Recording.open(entry.path, entry.layout, quiet=True), entry.layout)
    except InputError as error:
        raise InputError(f"{entry.path}: {error}") from None
    return [(clip.copy(), take.layout) for clip in take.clips(take.main_starts(most=most))]


class RecordedScenes(torch.utils.data.Dataset):
    """A scene is a recording's clip with the most sound; training also draws among the next."""

    def __init__(self, config: LocalizeData, entries: list[Entry], seed: int, split: str) -> None:
        self.config, self.entries, self.seed, self.training = (
            config,
            entries,
            seed,
            split == "train",
        )
        self.count = None if self.training else len(entries)

    def __getitem__(self, index: int) -> RecordedScene:
        rng = np.random.default_rng([self.seed, self.training, index])
        entry = self.entries[rng.integers(len(self.entries)) if self.training else index]
        clips = _clips(entry, 4 if self.training else 1)
        audio, usable = clips[rng.integers(len(clips))]
        count = draw_count(rng, (self.training and self.config.train_nodes) or self.config.nodes)
        kept = rng.permutation(len(audio))[:count]
        layout = usable.subset(kept)
        return RecordedScene(index, layout, audio[kept], np.array(entry.talker))

    def render(self, scenes: Sequence[RecordedScene], device: torch.device) -> LocalizeBatch:
        audio = to_device([scene.audio for scene in scenes], device)
        return LocalizeBatch(
            audio=audio,
            nodes=Nodes.from_layouts([scene.layout for scene in scenes], device),
            talker=to_device([scene.talker for scene in scenes], device),
            distances=audio.new_full(audio.shape[:2], torch.nan),
            mismatch=audio.new_zeros(len(scenes), dtype=torch.int64),
            scenes=scenes,
            cells=self.config.cells,
            listed_rooms=[scene.layout.room is not None for scene in scenes],
        )

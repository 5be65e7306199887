"""Folders of speech or noise, split by speaker and read as they are needed."""

import hashlib
import logging
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from ..acoustics import SAMPLE_RATE, InputError
from ..acoustics.audio import is_audio, open_audio, read_frames, remove_silence, resample
from ..acoustics.errors import require
from ..acoustics.progress import track

EMBEDDED = Path(__file__).parent / "speech"
SPLITS = ("train", "valid", "test")
SPLIT_FOLDERS = {"train": "train(ing)?", "valid": "dev|val|valid(ation)?", "test": "test(ing)?"}
MIN_SECONDS, PIECE_SECONDS = 0.25, 20
SILENT_POWER = 1e-13
CACHED_PIECES = 768  # at most 1 GB

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Piece:
    path: Path
    start: int
    frames: int


Speakers = dict[str, list[Piece]]


class Corpus:
    """Draws clips of unit power. For noise, each file is its own "speaker" and pauses are kept."""

    def __init__(self, folder: Path, is_speech: bool) -> None:
        self.folder, self.is_speech = folder, is_speech
        found = _index(folder, is_speech)
        self.splits = {split: dict(sorted(found[split].items())) for split in SPLITS}
        self._pieces = {split: list(self.splits[split].values()) for split in SPLITS}

    def clips(self, rng: np.random.Generator, split: str, count: int, samples: int) -> np.ndarray:
        """[count, sample], from different speakers while there are enough."""
        speakers = self._pieces[split]
        order = rng.permutation(len(speakers))
        clips = np.zeros((count, samples), np.float32)
        for place, child in enumerate(rng.spawn(count)):
            for attempt in range(50):
                speaker = speakers[order[(place + attempt // 5) % len(order)]]
                clips[place] = self._clip(child, speaker, samples)
                if clips[place].any():
                    break
            else:
                raise InputError(f"The {split} audio in {self.folder} is silent or unreadable.")
        return clips

    def _clip(self, rng: np.random.Generator, pieces: list[Piece], samples: int) -> np.ndarray:
        parts: list[np.ndarray] = []
        place = rng.integers(len(pieces))
        while sum(map(len, parts)) < samples:
            parts.append(_load(pieces[(place + len(parts)) % len(pieces)], self.is_speech))
            if not len(parts[-1]):
                return np.zeros(samples)
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
        start = rng.integers(len(joined) - samples + 1)
        clip = joined[start : start + samples]
        # Pieces have unit power, so this is a pause between the events of a noise recording.
        return clip / clip.std() if clip.var() > 0.02 else np.zeros(samples)


@cache
def open_corpus(folder: str | None, is_speech: bool = True) -> Corpus:
    return Corpus(Path(folder).expanduser() if folder else EMBEDDED, is_speech)


@lru_cache(maxsize=CACHED_PIECES)
def _load(piece: Piece, is_speech: bool) -> np.ndarray:
    try:
        with open_audio(piece.path) as file:
            file.seek(piece.start)
            channels = read_frames(file, piece.frames)
            signal = resample(channels[channels.var(1).argmax()], file.samplerate)
    except (InputError, RuntimeError):
        log.warning("Skipping a damaged part of %s.", piece.path)
        return np.zeros(0, np.float32)
    signal = remove_silence(signal) if is_speech else signal
    if len(signal) < SAMPLE_RATE // 50 or signal.var() < SILENT_POWER:
        return np.zeros(0, np.float32)
    return (signal - signal.mean()) / signal.std()


def _inspect(path: Path, notes: Counter[str]) -> list[Piece]:
    """A file's pieces, or none if it is of no use. Reads as little of it as will tell."""
    try:
        with open_audio(path) as file:
            rate, frames = file.samplerate, file.frames
            if frames < MIN_SECONDS * rate:
                notes["too short, skipped"] += 1
                return []
            blocks = (read_frames(file, 2048) for _ in range(frames // 2048))
            if not any(block.var(1).max() > SILENT_POWER for block in blocks if block.size):
                notes["silent, skipped"] += 1
                return []
            file.seek(frames - 1)
            read_frames(file, 1)
            if file.channels > 1 or rate != SAMPLE_RATE:
                notes["converted to 16 kHz mono"] += 1
    except (InputError, RuntimeError):
        notes["broken, skipped"] += 1
        return []
    count = -(-frames // (PIECE_SECONDS * rate))
    return [Piece(path, place * (frames // count), frames // count) for place in range(count)]


def _audio_files(folder: Path) -> list[Path]:
    """Each utterance once: some TIMIT copies keep SA1.WAV.wav beside SA1.WAV."""
    found = [*folder.rglob("*")]
    found += [path for link in found if link.is_symlink() for path in link.rglob("*")]
    files = {str(path).lower(): path for path in sorted(found) if is_audio(path)}
    return [path for name, path in sorted(files.items()) if name.rpartition(".")[0] not in files]


def _split_and_rest(parts: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    for place, part in enumerate(parts[:-1]):
        for split, pattern in SPLIT_FOLDERS.items():
            if re.fullmatch(rf"({pattern})([-_].*)?", part, re.IGNORECASE):
                return split, parts[place + 1 :]
    return "train", parts


def _speakers(paths: list[tuple[str, ...]]) -> list[str] | None:
    """The first folder level that tells files apart, or else the start of the file's name."""
    paths = [tuple(p for p in parts if not re.fullmatch(r"(?i)dr[1-8]", p)) for parts in paths]
    for level in range(max(map(len, paths)) - 1):
        names = [parts[min(level, len(parts) - 1)].lower() for parts in paths]
        if len({parts[level] for parts in paths if len(parts) > level + 1}) > 1:
            return names
    words = [re.findall(r"\d+|[^\W\d_]+", Path(parts[-1]).stem.lower()) for parts in paths]
    for count in range(1, max(map(len, words)) + 1):
        names = [" ".join(name[:count]) for name in words]
        if len(set(names)) > 1:
            return names if len(SPLITS) <= len(set(names)) < len(names) else None
    return None


def _index(folder: Path, is_speech: bool) -> dict[str, Speakers]:
    require(folder.is_dir(), f"There is no folder {folder}.")
    notes: Counter[str] = Counter()
    files = {path: _inspect(path, notes) for path in track(_audio_files(folder), "Reading corpus")}
    total, files = len(files), {path: pieces for path, pieces in files.items() if pieces}
    require(files, f"{folder} has no usable audio files.")

    placed = [_split_and_rest(path.relative_to(folder).parts) for path in files]
    speakers = _speakers([rest for _, rest in placed]) if is_speech else None
    names = speakers or [path.relative_to(folder).as_posix() for path in files]
    # A speaker who is in several splits goes wholly into the last of them.
    home: dict[str, str] = {}
    for name, (split, _) in zip(names, placed, strict=True):
        home[name] = max(home.get(name, split), split, key=SPLITS.index)
    splits: dict[str, Speakers] = {split: defaultdict(list) for split in SPLITS}
    for name, pieces in zip(names, files.values(), strict=True):
        splits[home[name]][name] += pieces
    if not is_speech and len(files) < len(SPLITS):
        parts = [piece for pieces in files.values() for piece in pieces] * len(SPLITS)
        count = max(len(SPLITS), len(parts) // len(SPLITS))
        splits = {"train": {str(n): [parts[n]] for n in range(count)}, "valid": {}, "test": {}}
    _fill_missing_splits(splits)
    require(
        all(splits.values()),
        f"{folder} needs at least three speakers (sub-folders) or files, "
        "to keep training, validation and test apart.",
    )
    if folder != EMBEDDED:
        counts = "; ".join(f"{count} {note}" for note, count in sorted(notes.items()))
        sizes = "/".join(str(len(found)) for found in splits.values())
        unit = "speaker" if speakers else "file"
        log.info(
            "%s: %d files%s, split %s by %s.", folder, total, counts and f" ({counts})", sizes, unit
        )
    return splits


def _fill_missing_splits(splits: dict[str, Speakers]) -> None:
    def move(source: str, target: str, share: float) -> None:
        names = sorted(splits[source], key=lambda name: hashlib.sha256(name.encode()).digest())
        for name in names[: min(len(names) - 1, max(1, round(share * len(names))))]:
            splits[target][name] = splits[source].pop(name)

    if not splits["train"]:
        spare = "valid" if splits["valid"] else "test"
        splits["train"], splits[spare] = splits[spare], {}
    # The E2ESL paper halves TIMIT's test speakers.
    elif not splits["valid"] and len(splits["test"]) > 1:
        move("test", "valid", 0.5)
    for split in ("test", "valid"):
        if not splits[split]:
            move("train", split, 0.1)

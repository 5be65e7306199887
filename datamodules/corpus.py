"""Folders of speech or noise, split by speaker and read as they are needed."""

import hashlib
import logging
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import librosa
import numpy as np

from ..acoustics import SAMPLE_RATE, InputError
from ..acoustics.audio import FRAME, resample
from ..support.audio_file import CONVERT, AudioFile, is_audio, is_media
from ..support.errors import require
from ..support.progress import track
from .speakers import find_speakers

EMBEDDED = Path(__file__).parent / "speech"
SPLITS = ("train", "valid", "test")
SPLIT_FOLDERS = {"train": "train(ing)?", "valid": "dev|val|valid(ation)?", "test": "test(ing)?"}
MIN_SECONDS, PIECE_SECONDS = 0.25, 20
SILENT_POWER = 1e-13
SPEECH_RANGE_DB = 35.0
CACHED_PIECES = 768  # at most 1 GB

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Piece:
    file: AudioFile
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


def remove_silence(signal: np.ndarray) -> np.ndarray:
    """Drops the 20 ms frames that, with their two neighbours, are far below the loudest."""
    if len(signal) < FRAME or signal.var() < SILENT_POWER:
        return signal[:0]
    # librosa takes any level under -100 dB for the same, and an offset for sound.
    scaled = (signal - signal.mean()) / signal.std()
    spoken = librosa.effects.split(
        scaled, top_db=SPEECH_RANGE_DB, frame_length=3 * FRAME, hop_length=FRAME
    )
    return np.concatenate([signal[start:end] for start, end in spoken])


@lru_cache(maxsize=CACHED_PIECES)
def _load(piece: Piece, is_speech: bool) -> np.ndarray:
    try:
        blocks = piece.file.read(piece.frames, piece.start, piece.start + piece.frames)
        channels = np.concatenate(list(blocks), axis=1)
        signal = resample(channels[channels.var(1).argmax()], piece.file.rate)
    except (InputError, OSError):
        log.warning("Skipping a damaged part of %s.", piece.file.path)
        return np.zeros(0, np.float32)
    signal = remove_silence(signal) if is_speech else signal
    if len(signal) < SAMPLE_RATE // 50 or signal.var() < SILENT_POWER:
        return np.zeros(0, np.float32)
    return (signal - signal.mean()) / signal.std()


def _inspect(path: Path, notes: Counter[str]) -> tuple[AudioFile, bytes] | None:
    """A usable file and a fingerprint of its sound. Reads as little of it as will tell."""
    if is_media(path):
        notes[f"in {path.suffix.lower()}, which is not read, skipped"] += 1
        return None
    try:
        file = AudioFile.open(path, trust_flac=True)
        if file.frames < MIN_SECONDS * file.rate:
            notes["too short, skipped"] += 1
            return None
        sound = next((b for b in file.read(2048) if b.var(1).max() > SILENT_POWER), None)
        if sound is None:
            notes["silent, skipped"] += 1
            return None
    except (InputError, OSError):
        notes["broken, skipped"] += 1
        return None
    if file.channels > 1 or file.rate != SAMPLE_RATE:
        notes["converted to 16 kHz mono"] += 1
    return file, hashlib.sha256(sound.tobytes() + file.frames.to_bytes(8)).digest()


def _pieces(file: AudioFile, at_least: int = 1) -> list[Piece]:
    count = max(at_least, -(-file.frames // (PIECE_SECONDS * file.rate)))
    frames = file.frames // count
    return [Piece(file, place * frames, frames) for place in range(count)]


def _audio_files(folder: Path) -> list[Path]:
    """Each utterance once: some TIMIT copies keep SA1.WAV.wav beside SA1.WAV."""
    found = [*folder.rglob("*")]
    found += [path for link in found if link.is_symlink() for path in link.rglob("*")]
    files = {str(path).lower(): path for path in sorted(found) if is_audio(path)}
    once = [path for name, path in sorted(files.items()) if name.rpartition(".")[0] not in files]
    return once + sorted(filter(is_media, found))


def _split_and_rest(folder: Path, file: AudioFile) -> tuple[str, tuple[str, ...]]:
    parts = file.path.relative_to(folder).parts
    for place, part in enumerate(parts[:-1]):
        for split, pattern in SPLIT_FOLDERS.items():
            if re.fullmatch(rf"({pattern})([-_].*)?", part, re.IGNORECASE):
                return split, parts[place + 1 :]
    return "train", parts


def _index(folder: Path, is_speech: bool) -> dict[str, Speakers]:
    require(folder.is_dir(), f"There is no folder {folder}.")
    notes: Counter[str] = Counter()
    paths = _audio_files(folder)
    prints = dict(filter(None, (_inspect(path, notes) for path in track(paths, "Reading corpus"))))
    if not prints and paths and is_media(paths[-1]):
        raise InputError(f"{paths[-1]} is in a format that is not read in a corpus; {CONVERT}.")
    require(prints, f"{folder} has no usable audio files.")
    files = list(prints) if is_speech else _without_copies(folder, prints, notes)

    if is_speech or len(files) >= len(SPLITS):
        splits, unit = _split_by_name(folder, files, is_speech)
    else:
        splits, unit = _split_in_time(folder, files), "time"
    _fill_missing_splits(splits)
    require(
        all(splits.values()),
        f"{folder} needs at least three speakers (sub-folders) or files, "
        "to keep training, validation and test apart.",
    )
    if folder != EMBEDDED:
        counts = "; ".join(f"{count} {note}" for note, count in sorted(notes.items()))
        sizes = "/".join(str(len(found)) for found in splits.values())
        remarks = counts and f" ({counts})"
        log.info("%s: %d files%s, split %s by %s.", folder, len(paths), remarks, sizes, unit)
    return splits


def _without_copies(
    folder: Path, prints: dict[AudioFile, bytes], notes: Counter[str]
) -> list[AudioFile]:
    """Of the files with the same sound, the one in the last split."""
    by_split = sorted(prints, key=lambda file: SPLITS.index(_split_and_rest(folder, file)[0]))
    kept = {prints[file]: file for file in by_split}
    if len(kept) < len(prints):
        notes["copied from another, skipped"] = len(prints) - len(kept)
    return [file for file in prints if kept[prints[file]] is file]


def _split_by_name(
    folder: Path, files: list[AudioFile], is_speech: bool
) -> tuple[dict[str, Speakers], str]:
    """The splits, and what they keep apart."""
    placed = [_split_and_rest(folder, file) for file in files]
    if folder == EMBEDDED:
        # Three voices are too few to hold one out, so each sentence stands for a speaker.
        names, unit = [file.path.parent.name for file in files], "sentence"
    elif is_speech and (speakers := find_speakers([rest for _, rest in placed])):
        names, unit = speakers.names, f"speaker, taken to be {speakers.source}"
    else:
        names, unit = [file.path.relative_to(folder).as_posix() for file in files], "file"
    # A speaker who is in several splits goes wholly into the last of them.
    home: dict[str, str] = {}
    for name, (split, _) in zip(names, placed, strict=True):
        home[name] = max(home.get(name, split), split, key=SPLITS.index)
    splits: dict[str, Speakers] = {split: defaultdict(list) for split in SPLITS}
    for name, file in zip(names, files, strict=True):
        splits[home[name]][name] += _pieces(file)
    return splits, unit


def _split_in_time(folder: Path, files: list[AudioFile]) -> dict[str, Speakers]:
    """For one or two recordings of noise: each stretch of them stands for a file."""
    pieces = [piece for file in files for piece in _pieces(file)]
    if len(pieces) < len(SPLITS):
        pieces = [piece for file in files for piece in _pieces(file, at_least=len(SPLITS))]
    pieces = [piece for piece in pieces if piece.frames >= MIN_SECONDS * piece.file.rate]
    require(
        len(pieces) >= len(SPLITS),
        f"{folder} has too little noise to keep training, validation and test apart; give three "
        f"different files, or one of at least {len(SPLITS) * MIN_SECONDS} s.",
    )
    return {"train": {str(n): [piece] for n, piece in enumerate(pieces)}, "valid": {}, "test": {}}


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
